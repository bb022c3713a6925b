//! `candor pod model`. These models do without numpy, so nothing is installed.

#![cfg(test)]

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use candor_api::{Code, LastWords};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::run::server::{Project, Server};

const JSON: &str = "application/json";

fn command(project: &Project, mut parameters: Value) -> Command {
    parameters["numpy"] = false.into();
    let unit = json!({
        "name": "unit",
        "provider": {"server": "PYTHON_SERVER"},
        "parameters": parameters,
        "timeoutMs": 1000,
        "address": {"host": "localhost", "httpPort": 0, "grpcPort": 0},
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
    command.args(["pod", "model", "--model-dir=project", "--linger=0", "--termination-log=words"]);
    command.current_dir(project.scratch("")).env("CANDOR_UNIT", unit.to_string());
    command.env("CANDOR_CACHE_DIR", project.scratch("cache")).env("PIP_NO_INDEX", "1");
    command
}

fn serve_with(code: &str, parameters: Value, env: &[(&str, &str)]) -> Server {
    let project = Project::new(&[("Model.py", code)]);
    let log = File::create(project.scratch("log")).unwrap();
    let mut command = command(&project, parameters);
    command.envs(env.iter().copied()).stdout(log.try_clone().unwrap()).stderr(log);
    let mut server = Server::new(project, command.spawn().unwrap());
    server.await_log("for gRPC");
    let log = server.log();
    let port = log.split("serving on port ").nth(1).unwrap().split(' ').next().unwrap();
    server.address = format!("127.0.0.1:{port}");
    server
}

fn serve(code: &str, parameters: Value) -> Server {
    serve_with(code, parameters, &[])
}

fn send(server: &Server, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let answer = server.request("POST", path, headers, body);
    let (status, text) = answer.parts();
    (status, text.parse().unwrap_or_else(|_| panic!("{status} {text}")))
}

fn post(server: &Server, path: &str, body: &Value) -> (u16, Value) {
    send(server, path, &[("content-type", JSON)], &body.to_string())
}

fn rows(rows: Value) -> Value {
    json!({"data": {"ndarray": rows}})
}

const ECHO: &str = "class Model:\n    def predict(self, X, names): return X\n";

#[test]
fn each_payload_comes_back_in_its_own_form() {
    let mut server = serve(ECHO, json!({}));
    let tensor = json!({"shape": [2, 1], "values": [1, 2.5]});
    for (request, mut expected) in [
        (rows(json!([[1, 2]])), json!({"data": {"names": ["t:0", "t:1"], "ndarray": [[1, 2]]}})),
        (
            json!({"data": {"tensor": tensor}}),
            json!({"data": {"names": ["t:0"], "tensor": tensor}}),
        ),
        (json!({"jsonData": ["a"]}), json!({"data": {"names": [], "ndarray": ["a"]}})),
        (json!({"jsonData": {"a": 1}}), json!({"jsonData": {"a": 1}})),
        (json!({"strData": "é"}), json!({"strData": "é"})),
        (json!({"binData": "/wA="}), json!({"binData": "/wA="})),
    ] {
        expected["meta"] = json!({});
        assert_eq!(post(&server, "/predict", &request), (200, expected));
    }

    let part = "--b\r\nContent-Disposition: form-data; name=\"binData\"; filename=\"f\"\r\n\r\nhi";
    let multipart = [("content-type", "multipart/form-data; boundary=b")];
    let answer = send(&server, "/predict", &multipart, &format!("{part}\r\n--b--\r\n"));
    assert_eq!(answer.1["binData"], "aGk=");
    let field = "json=%7B%22strData%22:%22a%22%7D";
    let form = [("content-type", "application/x-www-form-urlencoded")];
    assert_eq!(send(&server, "/predict", &form, field).1["strData"], "a");
    assert_eq!(send(&server, &format!("/predict?{field}"), &[], "").1["strData"], "a");

    assert!(server.get("/health/status").ok().contains("healthy"));
    server.signal(Signal::TERM);
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_class_without_predict_answers_as_on_seldon_and_says_why() {
    let server = serve(&ECHO.replace("predict", "score"), json!({}));
    let (status, answer) = post(&server, "/predict", &rows(json!([[1]])));
    assert_eq!((status, &answer["data"]["ndarray"]), (200, &json!([])));
    server.await_log("Model has no method predict");
}

#[test]
fn a_component_takes_every_step_with_tags_and_metrics() {
    let code = r#"
class Unit:
    def __init__(self, child): self.child = child
    def load(self): self.seen = "nothing"
    def predict(self, X, names, meta=None):
        self.names = names
        return X
    def metrics(self):
        took, self.took = getattr(self, "took", 20), 0
        return ({"key": "took", "type": "TIMER", "value": took},)
    def route(self, X, names): return self.child
    def aggregate(self, Xs, names): return Xs[0] + Xs[1]
    def transform_output_raw(self, message): return {"strData": message["strData"] * 2}
    def send_feedback(self, X, names, reward, truth, routing):
        self.seen = repr((X, reward, truth, routing))
    def health_status(self): return self.seen
    def class_names(self): return ["c"]
    def tags(self): return {"own": 1, "names": self.names}
    def init_metadata(self): return {"name": "mine", "platform": "a"}
"#;
    let env = [("PREDICTIVE_UNIT_IMAGE", "image:2"), ("MODEL_METADATA", r#"{"platform": "b"}"#)];
    let server = serve_with(code, json!({"class": "Model.Unit", "child": 1}), &env);
    let meta = json!({"puid": "p", "tags": {"theirs": 2}});
    let request = json!({"data": {"names": ["x"], "ndarray": [[1]]}, "meta": meta});
    let expected = json!({
        "data": {"names": ["c"], "ndarray": [[1]]},
        "meta": {
            "metrics": [{"key": "took", "type": "TIMER", "value": 20}],
            "puid": "p",
            "requestPath": {"unit": "image:2"},
            "tags": {"names": ["x"], "own": 1, "theirs": 2},
        },
    });
    assert_eq!(post(&server, "/predict", &request), (200, expected));
    let one = rows(json!([[7]]));
    for (path, request, place, expected) in [
        ("/route", one.clone(), "/data/ndarray", json!([[1]])),
        ("/aggregate", json!([one, one]), "/data/ndarray", json!([[7], [7]])),
        ("/transform-input", one.clone(), "/data/ndarray", json!([[7]])),
        ("/transform-output", json!({"strData": "a"}), "", json!({"strData": "aa"})),
    ] {
        assert_eq!(post(&server, path, &request).1.pointer(place), Some(&expected), "{path}");
    }

    let response = json!({"meta": {"routing": {"unit": 1}}});
    let feedback = json!({"request": one, "response": response, "reward": 0.5});
    assert_eq!(post(&server, "/send-feedback", &feedback).1["data"], json!({"ndarray": []}));
    assert!(server.get("/health/status").ok().contains("([[7.0]], 0.5, [], 1)"));
    let metadata: Value = server.get("/metadata").ok().parse().unwrap();
    assert_eq!(
        json!(["name", "platform", "versions"].map(|it| &metadata[it])),
        json!(["mine", "b", ["2"]])
    );
    let metrics = server.get("/prometheus").ok();
    for (name, value) in [("took_sum", "0.02"), ("seldon_api_model_feedback_reward_total", "0.5")] {
        let line = metrics.lines().find(|line| line.starts_with(name)).unwrap();
        assert!(line.contains(r#"model_name="unit""#) && line.ends_with(value), "{line}");
    }
}

#[test]
fn errors_have_seldons_bodies_and_the_model_outlives_them() {
    let code = r#"
import os
class Model:
    def predict(self, X, names):
        assert X != "assert"
        if X == "key": return {}["age"]
        if X == "die": os._exit(3)
        return X if X == "fine" else 1 / 0
"#;
    let server = serve(code, json!({}));
    for (body, status, info, reason) in [
        ("{", 400, "Can't find JSON in data", "MICROSERVICE_BAD_DATA"),
        ("{}", 400, "Invalid request data type: {}", "MICROSERVICE_BAD_DATA"),
        (r#"{"strData": "assert"}"#, 500, "AssertionError", "MICROSERVICE_INTERNAL_ERROR"),
        (r#"{"strData": "key"}"#, 500, "KeyError: 'age'", "MICROSERVICE_INTERNAL_ERROR"),
        (r#"{"strData": ""}"#, 500, "division by zero", "MICROSERVICE_INTERNAL_ERROR"),
    ] {
        let expected = json!({"status": {"code": -1, "info": info, "reason": reason, "status": 1}});
        assert_eq!(send(&server, "/predict", &[("content-type", JSON)], body), (status, expected));
    }
    server.await_log("Model.py\", line 8, in predict");
    assert_eq!(post(&server, "/predict", &json!({"strData": "die"})).0, 500);
    assert_eq!(post(&server, "/predict", &json!({"strData": "fine"})).0, 200);
}

#[test]
fn v2_takes_json_and_binary_tensors() {
    let server = serve(ECHO, json!({}));
    let path = "/v2/models/unit/infer";
    let tensor = |name, datatype, data| json!({"name": name, "datatype": datatype, "shape": [1, 2], "data": data});
    let both = [tensor("a", "FP64", json!([0.5, 1.5])), tensor("b", "BYTES", json!(["x", "y"]))];
    let expected = json!({"id": "7", "model_name": "unit", "outputs": both});
    assert_eq!(post(&server, path, &json!({"id": "7", "inputs": both})), (200, expected));

    let whole = json!({"inputs": [tensor("a", "INT32", json!([1.0, -2]))]});
    assert_eq!(post(&server, path, &whole).1["outputs"][0]["data"], json!([1, -2]));

    let odd = json!({"inputs": [tensor("a", "FP64", json!([null, "-Infinity"]))]});
    assert_eq!(post(&server, path, &odd).1["outputs"][0]["data"], json!([null, "-Infinity"]));

    let size = json!({"binary_data_size": 2});
    let input = json!({"name": "a", "datatype": "UINT8", "shape": [1, 2], "parameters": size});
    let head = json!({"inputs": [input]}).to_string();
    let length = head.len().to_string();
    let headers = [("inference-header-content-length", &*length)];
    assert_eq!(
        send(&server, path, &headers, &format!("{head}AB")).1["outputs"][0]["data"],
        json!([65, 66])
    );
    assert_eq!(send(&server, path, &headers, &format!("{head}A")).0, 400);

    for (request, complaint) in [
        (json!({}), "no \"inputs\""),
        (json!({"inputs": [tensor("a", "FP64", json!([1]))]}), "input a does not fit"),
        (json!({"inputs": [tensor("a", "INT32", json!([1.7, 2.9]))]}), "1.7 is not a whole"),
        (json!({"inputs": [tensor("a", "INT64", json!([[1, 2.5]]))]}), "2.5 is not a whole"),
        (json!({"inputs": [tensor("a", "UINT8", json!([1, 256]))]}), "input a does not fit"),
        (json!({"inputs": [tensor("a", "BOOL", json!([true, "false"]))]}), "true or false"),
        (json!({"inputs": [both[0], both[0]]}), "more than once: a"),
        (json!({"inputs": [tensor("a", "REAL", json!([1, 2]))]}), "the datatype REAL"),
        (json!({"inputs": both, "outputs": [{"name": "c"}]}), "there is no output c"),
    ] {
        let (status, answer) = post(&server, path, &request);
        assert!(status == 400 && answer["error"].as_str().unwrap().contains(complaint), "{answer}");
    }
    assert!(server.get("/v2/models/unit").ok().contains(r#""name": "unit""#));
    server.get("/v2/models/unit/ready").ok();
    assert_eq!(server.get("/v2/models/other/ready").parts().0, 404);
}

fn post_at_once(server: &Server, calls: &[Value]) -> Vec<(u16, Value)> {
    std::thread::scope(|scope| {
        let call = |call| scope.spawn(move || post(server, "/predict", &rows(call)));
        let threads: Vec<_> = calls.iter().cloned().map(call).collect();
        let answers = threads.into_iter().map(|thread| thread.join().unwrap());
        answers.map(|(status, answer)| (status, answer["data"]["ndarray"].clone())).collect()
    })
}

#[test]
fn a_batch_joins_calls_of_one_shape_and_a_bad_call_fails_alone() {
    let code =
        "class Model:\n    def predict(self, X, names): return [[12 // r[0], len(X)] for r in X]";
    let server = serve(code, json!({"max_batch_size": 3, "max_batch_time": 60}));
    assert_eq!(
        post_at_once(&server, &[json!([[1], [2]]), json!([[3]]), json!([[4, 0]])]),
        [(200, json!([[12, 3], [6, 3]])), (200, json!([[4, 3]])), (200, json!([[3, 1]]))]
    );
    assert_eq!(
        post_at_once(&server, &[json!([[1]]), json!([[0]]), json!([[2]])]),
        [(200, json!([[12, 1]])), (500, Value::Null), (200, json!([[6, 1]]))]
    );
    server.get("/health/status").ok();

    let server = serve(code, json!({"max_batch_size": 3}));
    for _ in 0..3 {
        assert_eq!(post_at_once(&server, &[json!([[1]])]), [(200, json!([[12, 1]]))]);
    }
}

fn metas_of_a_batch(server: &Server) -> [Value; 3] {
    let call = |row| post(server, "/predict", &rows(json!([[row]]))).1["meta"].take();
    std::thread::scope(|scope| {
        [0, 1, 2].map(|row| scope.spawn(move || call(row))).map(|it| it.join().unwrap())
    })
}

#[test]
fn no_caller_sees_tags_or_metrics_of_anothers_rows() {
    let code = r#"
class Model:
    seen = []
    def predict(self, X, names): self.seen = X; return X
    def tags(self): return {"version": 1}
    def metrics(self): return [{"type": "COUNTER", "key": "rows", "value": len(self.seen)}]
"#;
    let batching = json!({"max_batch_size": 3, "max_batch_time": 60});
    let server = serve(code, batching.clone());
    assert_eq!(metas_of_a_batch(&server), [(); 3].map(|()| json!({"tags": {"version": 1}})));
    assert!(server.get("/prometheus").ok().contains("} 3.0"));

    let server = serve(&code.replace(r#""version": 1"#, r#""seen": self.seen"#), batching);
    for (row, meta) in metas_of_a_batch(&server).iter().enumerate() {
        assert_eq!(meta["tags"], json!({"seen": [[row]]}));
        assert_eq!(meta["metrics"][0]["value"], 1);
    }
    server.await_log("calls run singly from now on");
}

#[test]
fn async_methods_share_a_loop_and_info_is_logged() {
    let code = r#"
import asyncio, logging
class Model:
    async def load(self): self.loop = asyncio.get_running_loop()
    async def predict(self, X, names):
        logging.getLogger(__name__).info("scoring")
        return [self.loop is asyncio.get_running_loop()]
"#;
    for threads in ["1", "2"] {
        let server = serve_with(code, json!({}), &[("GUNICORN_THREADS", threads)]);
        assert_eq!(post_at_once(&server, &[json!([1])]), [(200, json!([true]))]);
        server.await_log("INFO Model: scoring");
    }
}

#[test]
fn a_binary_upload_reaches_a_raw_method_or_is_told_where_to_go() {
    let raw = "class Model:\n    def predict_raw(self, m): return {'jsonData': list(m['photo'])}";
    let head = b"--b\r\nContent-Disposition: form-data; name=\"photo\"; filename=\"f\"\r\n\r\n";
    let body = [&head[..], b"\x89\xff\r\n--b--\r\n"].concat();
    for (code, status, words) in [(raw, 200, "[137, 255]"), (ECHO, 400, "the field binData")] {
        let server = serve(code, json!({}));
        let mut stream = TcpStream::connect(&server.address).unwrap();
        let headers = "content-type: multipart/form-data; boundary=b\r\ncontent-length";
        write!(stream, "POST /predict HTTP/1.0\r\n{headers}: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(answer.contains(&format!(" {status} ")) && answer.contains(words), "{answer}");
    }
}

#[test]
fn a_worker_that_hangs_is_unready_and_is_replaced_once_its_caller_has_gone() {
    let code = "import time\nclass Model:\n    def predict(self, X, names):\n        \
                if X == 'hang': print('hanging'); time.sleep(1e6)\n        return X";
    let server = serve(code, json!({}));
    let mut stream = TcpStream::connect(&server.address).unwrap();
    let body = r#"{"strData": "hang"}"#;
    let head = format!("POST /predict HTTP/1.1\r\nhost: h\r\ncontent-length: {}", body.len());
    write!(stream, "{head}\r\n\r\n{body}").unwrap();
    server.await_log("hanging");
    server.await_log("not ready until it ends");
    for path in ["/ready", "/v2/health/ready"] {
        assert_eq!(server.get(path).parts().0, 503);
    }
    drop(stream);
    server.await_log("its worker is being replaced");
    assert_eq!(post(&server, "/predict", &json!({"strData": "fine"})).0, 200);
    server.get("/ready").ok();
}

#[test]
fn threads_let_calls_overlap() {
    let code = "import threading\nboth = threading.Barrier(2)\n\
                class Model:\n    def predict(self, X, names): both.wait(); return X";
    let server = serve_with(code, json!({}), &[("GUNICORN_THREADS", "2")]);
    let answers = post_at_once(&server, &[json!([1]), json!([2])]);
    assert_eq!(answers, [(200, json!([1])), (200, json!([2]))]);
}

#[test]
fn a_failed_start_is_the_pods_last_words() {
    let unpickles =
        "import pickle\nclass Model:\n    def load(self): pickle.loads(b'cgone\\nA\\n.')";
    for (code, parameters, expected) in [
        (unpickles, json!({}), "No module named 'gone'"),
        (unpickles, json!({}), "line 3, in load"),
        (ECHO, json!({"class": "Other"}), "no class named Other; it defines: Model"),
        (ECHO, json!({"class": "Other.Other"}), "there is no Other.py; the model's files are"),
        (ECHO, json!({"max_batch_size": "many"}), "its parameter max_batch_size is"),
    ] {
        let project = Project::new(&[("Model.py", code)]);
        assert_eq!(command(&project, parameters).output().unwrap().status.code(), Some(1));
        let text = fs::read_to_string(project.scratch("words")).unwrap();
        assert_eq!(text.parse::<LastWords>().unwrap().code, Code::ApplicationCrashed);
        assert!(text.contains(expected) && !text.contains("candor_worker"), "{text}");
    }
}
