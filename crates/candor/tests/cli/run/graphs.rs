//! Models, with units on loopback and in Python files.

mod parity;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::server::{Answer, Project, Server};

const PREDICTIONS: &str = "/api/v1.0/predictions";

/// A REST server that keeps each request, with its head in lower case.
struct Peer {
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Peer {
    /// `reply` makes a status line's end, any headers and a body of a request's body. Without
    /// one, the peer hangs up.
    fn start(reply: fn(&str) -> Option<(&str, String)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = Arc::clone(&peer.requests);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, requests) = (BufReader::new(stream.unwrap()), requests.clone());
                std::thread::spawn(move || {
                    while let Some((head, body)) = read_request(&mut stream) {
                        requests.lock().unwrap().push(format!("{head}{body}"));
                        let Some((status, body)) = reply(&body) else { break };
                        let length = body.len();
                        let text =
                            format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n{body}");
                        stream.get_mut().write_all(text.as_bytes()).unwrap();
                        if status.ends_with("close") {
                            break;
                        }
                    }
                });
            }
        });
        peer
    }

    fn echo() -> Self {
        Self::start(|body| match body {
            "crash" => None,
            "bad" => {
                Some(("400 Bad", json!({"status": {"info": "no", "reason": "R"}}).to_string()))
            }
            "later" => Some(("202 Accepted", json!({"error": "none"}).to_string())),
            "open" => Some(("200 OK\r\nAccess-Control-Allow-Origin: *", body.to_owned())),
            "close" => Some(("200 OK\r\nConnection: close", body.to_owned())),
            _ => Some(("200 OK", body.to_owned())),
        })
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn with(&self, text: &str) -> Vec<String> {
        self.requests.lock().unwrap().iter().filter(|it| it.contains(text)).cloned().collect()
    }
}

fn read_request(stream: &mut BufReader<TcpStream>) -> Option<(String, String)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    Some((head, String::from_utf8_lossy(&body).into_owned()))
}

fn manifest(predictors: Value) -> String {
    json!({
        "apiVersion": "machinelearning.seldon.io/v1",
        "kind": "SeldonDeployment",
        "metadata": {"name": "iris"},
        "spec": {"predictors": predictors},
    })
    .to_string()
}

fn container(logger: Value) -> Project {
    let pod = json!({"spec": {"containers": [{"name": "m", "image": "example.test/m:1.2"}]}});
    let graph = json!({"name": "m", "logger": logger});
    let predictors = json!([{"name": "main", "graph": graph, "componentSpecs": [pod]}]);
    Project::new(&[("model.yaml", &manifest(predictors))])
}

fn supplied(project: &Project, unit: &str) -> Command {
    let mut command = project.command();
    command.args(["--unit", unit]);
    command
}

fn serve(project: Project, unit: &str, env: &[(&str, &str)]) -> Server {
    let mut command = supplied(&project, unit);
    command.envs(env.iter().copied()).env("NO_PROXY", "127.0.0.1");
    project.serve_by(command)
}

fn predict(server: &Server, body: &str) -> Answer {
    server.request("POST", PREDICTIONS, &[("content-type", "application/json")], body)
}

#[test]
fn a_unit_that_is_missing_names_its_flag() {
    let project = container(Value::Null);
    let (code, said) = project.fail();
    assert!(code == 1 && said.contains("add --unit m=http://HOST:PORT"), "{said}");
    for (unit, expected) in [("n=a.py", "the input has main/m, m"), ("m=grpc://a", "write NAME=")] {
        let said = String::from_utf8(supplied(&project, unit).output().unwrap().stderr).unwrap();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn calls_reach_a_unit_once_and_as_they_were_sent() {
    let unit = Peer::echo();
    let limit = [("CANDOR_MAX_PAYLOAD_BYTES", "100")];
    let server = serve(container(Value::Null), &format!("m={}", unit.url()), &limit);
    let headers =
        [("seldon-puid", "p1"), ("b3", "1"), ("uber-trace-id", "2"), ("traceparent", "3")];
    let path = format!("/seldon/default/iris{PREDICTIONS}");
    let answer = server.request("POST", &path, &headers, "not json");
    assert_eq!((answer.ok().as_str(), answer.header("seldon-puid")), ("not json", "p1"));
    for (name, value) in headers {
        assert_eq!(unit.with(&format!("\n{name}: {value}\r")).len(), 1, "{name}");
    }
    for body in ["close", "close", "open"] {
        assert_eq!(predict(&server, body).ok(), body);
    }

    let crashed = predict(&server, "crash");
    assert!(matches!(crashed.parts(), (502, text) if text.contains("unit m: the call to")));
    assert_eq!((unit.with("crash").len(), crashed.header("seldon-puid").len()), (1, 36));
    assert_eq!(
        predict(&server, "bad").parts(),
        (400, r#"{"status":{"info":"unit m: no","reason":"R"}}"#)
    );
    assert_eq!(predict(&server, &"x".repeat(101)).parts().0, 413);
    assert_eq!(server.get(PREDICTIONS).parts().0, 405);
    assert_eq!(server.get("/seldon/default/other/ready").parts().0, 404);
    server.get("/ready").ok();

    let metrics = server.get("/prometheus").ok();
    let graph = r#"deployment_name="iris",predictor_name="main",predictor_version="main""#;
    let image = r#"model_name="m",model_image="example.test/m",model_version="1.2""#;
    for series in [
        format!(
            r#"server_requests_seconds_count{{{graph},service="predictions",method="post",code="200"}} 4"#
        ),
        format!(
            r#"client_requests_seconds_count{{{graph},{image},service="/predict",method="post",code="400"}} 1"#
        ),
    ] {
        assert!(metrics.contains(&format!("seldon_api_executor_{series}\n")), "{metrics}");
    }
}

#[test]
fn payloads_and_spans_reach_their_collectors() {
    let (unit, sink) = (Peer::echo(), Peer::start(|_| Some(("200 OK", String::new()))));
    let project = container(json!({"url": sink.url(), "mode": "all"}));
    let env = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*sink.url()), ("OTEL_BSP_SCHEDULE_DELAY", "10")];
    let server = serve(project, &format!("m={}", unit.url()), &env);
    // In hexadecimal, the trace's id is the text `0123456789abcdef`.
    let trace = "traceparent: 00-30313233343536373839616263646566";
    let parent = format!("{}-00000000000000aa-01", &trace[13..]);
    let headers = [("traceparent", &*parent), ("seldon-puid", "p1")];
    server.request("POST", PREDICTIONS, &headers, "[7]").ok();
    assert_eq!((unit.with(trace).len(), unit.with(&parent).len()), (1, 0));

    for kind in ["request", "response"] {
        let events = || sink.with(&format!("ce-type: io.seldon.serving.inference.{kind}"));
        server.wait_until(kind, || !events().is_empty());
        assert!(events()[0].contains("ce-requestid: p1") && events()[0].ends_with("[7]"));
    }
    for span in ["predictions", "m/predict"] {
        let is_ours = |batch: &String| batch.contains(span) && batch.contains("0123456789abcdef");
        server.wait_until(span, || sink.with("post /v1/traces").iter().any(is_ours));
    }
}

fn class(word: &str) -> String {
    format!(
        "print('loading {word}')\nclass Model:\n    def predict(self, X, names): return '{word}'"
    )
}

fn canary(traffic: u8) -> String {
    let predictor = |name: &str, traffic| {
        let parameters = json!([{"name": "numpy", "value": "false", "type": "BOOL"}]);
        let graph = json!({"name": name, "implementation": "PYTHON_SERVER", "modelUri": name, "parameters": parameters});
        json!({"name": name, "traffic": traffic, "graph": graph})
    };
    manifest(json!([predictor("old", 100 - traffic), predictor("new", traffic)]))
}

fn word(server: &Server) -> String {
    let answer: Value = predict(server, r#"{"strData": "x"}"#).ok().parse().unwrap();
    answer["strData"].as_str().unwrap().to_owned()
}

#[test]
fn saves_move_traffic_and_reload_one_model_without_losing_a_call() {
    let project = Project::new(&[("model.yaml", &canary(10)), ("old/Model.py", &class("old"))]);
    project.save("new/Model.py", &class("unused"));
    project.save("../outside/Model.py", &class("new"));
    let server = serve(project, "new=outside/Model.py", &[]);
    let share = |wanted: &str| (0..100).filter(|_| word(&server) == wanted).count();
    assert_eq!(share("new"), 10);

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.wait_until("the saves", || {
                !word(&server).is_empty() && is_done.load(Ordering::Relaxed)
            })
        });
        server.project.save("model.yaml", &canary(50));
        server.await_log("Reloaded seldondeployment/iris");
        server.project.save("../outside/Model.py", "broken(");
        server.await_log("is still serving");
        server.project.save("../outside/Model.py", &class("newer"));
        server.await_log("serving again");
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(share("newer"), 50);
    assert_eq!(server.log().matches("loading old").count(), 1);

    server.project.save("old/Model.py", &class("older"));
    server.wait_until("the folder's reload", || word(&server) == "older");
    let by_grpc = serve(container(Value::Null), &format!("m=grpc://{}", server.address), &[]);
    let mut words = [word(&by_grpc), word(&by_grpc)];
    words.sort();
    assert_eq!(words, ["newer", "older"]);
}

#[test]
fn a_splitter_passes_calls_to_an_executor_that_is_up() {
    let unit = Peer::echo();
    let start = |step: &str, variable: &str, value: Value| {
        let project = Project::new(&[]);
        let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
        command.args(["pod", step, "--port=0", "--grpc-port=0"]).env(variable, value.to_string());
        let log = std::fs::File::create(project.scratch("log")).unwrap();
        let mut server = Server::new(project, command.stderr(log).spawn().unwrap());
        server.await_log("\n");
        let port: u16 = server.log().split_whitespace().nth(3).unwrap().parse().unwrap();
        server.address = format!("127.0.0.1:{port}");
        (server, port)
    };
    let at = |port| json!({"host": "127.0.0.1", "httpPort": port, "grpcPort": port});
    let graph = json!({"root": {"name": "m", "steps": ["predict"], "address": at(unit.port)}});
    let (_executor, up) = start("execute", "CANDOR_GRAPH", graph.clone());
    let (leaving, down) = start("execute", "CANDOR_GRAPH", graph);
    let live = [up, down].map(|port| json!({"predictor": "p", "percent": 50, "address": at(port)}));
    let (splitter, _) = start("split", "CANDOR_SPLIT", json!({"live": live}));
    drop(leaving);
    for path in ["/seldon/a/b/api/v1.0/predictions", "/v2/models/infer", "/v1/models:predict"] {
        assert_eq!(splitter.request("POST", path, &[], "[1]").ok(), "[1]");
    }
    for path in ["/predict", "/v2/models/m/infer", "/v1/models/m:predict"] {
        assert_eq!(unit.with(&format!("post {path} ")).len(), 1, "{path}");
    }
    assert!(predict(&splitter, "bad").parts().1.contains(r#""unit m: no""#));
}
