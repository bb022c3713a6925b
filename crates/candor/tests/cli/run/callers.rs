//! Callers that are careless, slow or many.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::server::{Project, Server};

fn send(server: &Server, requests: &str) -> TcpStream {
    let mut caller = TcpStream::connect(&server.address).unwrap();
    caller.write_all(requests.as_bytes()).unwrap();
    caller
}

#[test]
fn bare_quotes_reach_the_handler_in_every_request_of_a_connection() {
    let code = "exports.main = (e) => e.extensions.request.query.q + e.data + ';';";
    let server = Project::function("handler.js", code, "").serve();
    let post = |rest| format!("POST /functions/f?q={{\"a\":<1>}} HTTP/1.1\r\n{rest}");
    let requests = post("transfer-encoding: chunked\r\n\r\n3\r\n\"x\"\r\n0\r\n\r\n")
        + &post("connection: close\r\ncontent-length: 3\r\n\r\n<y>");
    let mut answers = String::new();
    send(&server, &requests).read_to_string(&mut answers).unwrap();
    assert!(answers.contains(r#"{"a":<1>}"x";HTTP/1.1 200"#), "{answers}");
    assert!(answers.ends_with(r#"{"a":<1>}<y>;"#), "{answers}");
}

#[test]
fn json_with_a_charset_is_json_in_every_language() {
    for (file, code) in [
        ("handler.py", "def main(event, context): return event['data']['name']"),
        ("handler.js", "exports.main = (event) => event.data.name;"),
    ] {
        let server = Project::function(file, code, "").serve();
        for declared in ["application/json; charset=utf-8", "Application/JSON ;charset=UTF-8"] {
            let headers = [("content-type", declared)];
            assert_eq!(
                server.request("POST", "/functions/f", &headers, r#"{"name":"é"}"#).ok(),
                "é"
            );
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn callers_that_do_not_read_are_cut_off_before_they_fill_the_memory() {
    let code = "BODY = b'x' * (10 << 20)\ndef main(event, context): return BODY";
    let server = Project::function("handler.py", code, "").serve();
    let request = "GET /functions/f HTTP/1.1\r\n\r\n";
    let mut idle: Vec<_> = (0..70).map(|_| send(&server, request)).collect();
    idle.iter_mut().for_each(|caller| caller.read_exact(&mut [0; 12]).unwrap());
    server.await_log("closed the connection of 127.0.0.1, which read none of its answer for 2s");
    assert_eq!(server.call("").ok().len(), 10 << 20);

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(peak.parse::<usize>().unwrap() >> 10 < 450, "{peak} KiB");
}

#[test]
fn a_low_soft_limit_of_open_files_is_raised() {
    let project = Project::function("handler.js", "exports.main = () => 'fine';", "");
    let command = project.command_through(&["sh", "-c", r#"ulimit -Sn 64 && exec "$@""#, "sh"]);
    let server = project.serve_by(command);
    let _idle: Vec<_> = (0..200).map(|_| send(&server, "")).collect();
    assert_eq!(server.call("").ok(), "fine");
}
