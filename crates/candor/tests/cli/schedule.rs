//! `candor pod call`, when the function answers with a redirect.

#![cfg(test)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

/// Redirects `/STATUS/URL` to that URL, and `/loop` to itself. Otherwise it echoes the request.
fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let mut request = String::new();
            while stream.read_line(&mut request).unwrap() > 2 {}
            let length = request.lines().find_map(|it| it.strip_prefix("content-length: "));
            let length = length.map_or(0, |it| it.parse().unwrap());
            stream.by_ref().take(length).read_to_string(&mut request).unwrap();
            let (status, location, body) = match request.split(' ').nth(1).unwrap() {
                "/loop" => ("302", "/loop", ""),
                path => {
                    path[1..].split_once('/').map_or(("200", "", &*request), |(a, b)| (a, b, ""))
                }
            };
            let head = format!("HTTP/1.1 {status} X\r\nlocation: {location}\r\nconnection: close");
            write!(stream.get_mut(), "{head}\r\n\r\n{body}").unwrap();
        }
    });
    address
}

#[test]
fn a_schedule_follows_redirects_and_passes_on_no_credential() {
    let (first, second, folder) = (serve(), serve(), tempfile::tempdir().unwrap());
    let call = |path: &str| {
        let url = format!("http://me:hunter2@{first}/{path}");
        let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
        command.args(["pod", "call", &url, "--timeout=60", "--payload=[1]", "--termination-log"]);
        let output = command.arg(folder.path().join("words")).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.success(), stdout, stderr)
    };
    for (status, start, end) in [(302, "GET /next", "\r\n\r\n"), (307, "POST /next", "[1]")] {
        let (is_ok, echo, said) = call(&format!("{status}/http://{second}/next?key=abc"));
        assert!(is_ok && echo.starts_with(start) && echo.ends_with(end), "{echo} {said}");
        assert!(!echo.contains("authorization") && !echo.contains("referer"), "{echo}");
        assert!(said.ends_with(&format!("after a redirect to http://{second}\n")), "{said}");
        assert!(!said.contains("hunter2"), "{said}");
    }
    let (is_ok, _, said) = call("loop");
    assert!(!is_ok && said.contains("too many redirects"), "{said}");
}
