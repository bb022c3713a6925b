//! What Seldon's executor does around a call, and what a laptop must do as a cluster does.

use serde_json::{Value, json};

use super::{PREDICTIONS, Peer, Project, Server, container, manifest, predict, serve, word};

/// One unit `m`, with more fields in its predictor.
fn predictor(graph: Value, more: Value) -> Project {
    let mut predictor = more;
    let pod = json!({"spec": {"containers": [{"name": "m", "image": "example.test/m:1"}]}});
    (predictor["name"], predictor["graph"]) = (json!("main"), graph);
    predictor["componentSpecs"] = json!([pod]);
    Project::new(&[("model.yaml", &manifest(json!([predictor])))])
}

fn python(name: &str, kind: &str, children: Value) -> Value {
    let parameters = json!([{"name": "numpy", "value": "false", "type": "BOOL"}]);
    json!({"name": name, "type": kind, "implementation": "PYTHON_SERVER", "modelUri": "unit",
        "parameters": parameters, "children": children})
}

fn with_class(graph: Value, class: &str) -> Project {
    let predictors = json!([{"name": "main", "graph": graph}]);
    Project::new(&[("model.yaml", &manifest(predictors)), ("unit/Model.py", class)])
}

fn start(project: Project) -> Server {
    let command = project.command();
    project.serve_by(command)
}

#[test]
fn replies_have_seldons_headers_and_a_units_own_status() {
    let unit = Peer::echo();
    let graph = json!({"name": "m", "children": [{"name": "s", "implementation": "SIMPLE_MODEL"}]});
    let project = predictor(graph, json!({"annotations": {"version": "v7"}}));
    let server = serve(project, &format!("m={}", unit.url()), &[]);
    assert_eq!(predict(&server, "later").parts(), (202, r#"{"error":"none"}"#));
    for body in ["{}", "bad"] {
        let event = [("ce-specversion", "1.0"), ("seldon-puid", "p1")];
        let reply = server.request("POST", PREDICTIONS, &event, body);
        for (name, value) in [
            ("ce-id", "p1"),
            ("ce-specversion", "0.3"),
            ("ce-type", "seldon.iris.default.response"),
            ("ce-source", "seldon.iris"),
            ("ce-path", PREDICTIONS),
            ("x-content-type-options", "nosniff"),
        ] {
            assert_eq!(reply.header(name), value);
        }
    }
    assert_eq!(predict(&server, "{}").header("ce-id"), "");
    assert!(server.get("/prometheus").ok().contains(r#"predictor_version="v7""#));
}

#[test]
fn only_the_manifest_lets_a_page_read_a_model() {
    let unit = Peer::echo();
    let allowed = |server: &Server, method, origin| {
        let reply = server.request(method, PREDICTIONS, &[("origin", origin)], "open");
        reply.header("access-control-allow-origin").to_owned()
    };
    let flag = format!("m={}", unit.url());
    let closed = serve(container(Value::Null), &flag, &[("CORS_ALLOWED_ORIGINS", "*")]);
    let env = json!([{"name": "CORS_ALLOWED_ORIGINS", "value": "https://a.test, https://b.test"}]);
    let open =
        serve(predictor(json!({"name": "m"}), json!({"svcOrchSpec": {"env": env}})), &flag, &[]);
    for method in ["OPTIONS", "POST"] {
        assert_eq!(allowed(&closed, method, "https://b.test"), "");
        assert_eq!(allowed(&open, method, "https://b.test"), "https://b.test");
        assert_eq!(allowed(&open, method, "https://c.test"), "");
    }
}

#[test]
fn a_logger_gets_only_what_seldon_would_send_it() {
    let (unit, sink) = (Peer::echo(), Peer::start(|_| Some(("200 OK", String::new()))));
    let logger = |mode| container(json!({"url": sink.url(), "mode": mode}));
    let responses = serve(logger("response"), &format!("m={}", unit.url()), &[]);
    let requests = serve(logger("request"), &format!("m={}", unit.url()), &[]);
    let by_grpc = serve(container(Value::Null), &format!("m=grpc://{}", requests.address), &[]);
    for (server, value) in [(&responses, "TRUE"), (&requests, "1"), (&by_grpc, "on")] {
        let skip = [("seldon-skip-logging", value)];
        server.request("POST", PREDICTIONS, &skip, r#"{"strData": "private"}"#).ok();
    }
    requests.request("POST", "/api/v1.0/feedback", &[], "private").ok();
    responses.request("POST", "/api/v1.0/feedback", &[], "feedback-1").ok();
    let headers = [("authorization", "private"), ("seldon-skip-logging", "false")];
    requests.request("GET", &format!("{PREDICTIONS}?key=private&json=2"), &headers, "").ok();
    for (server, wanted) in [(&responses, "feedback-1"), (&requests, "json=2")] {
        server.wait_until(wanted, || !sink.with(wanted).is_empty());
    }
    assert_eq!((sink.with("").len(), sink.with("private")), (2, Vec::new()));
}

#[test]
fn a_python_unit_acts_as_its_type() {
    let class = "class Model:
    def transform_input(self, X, names): return [[2 * X[0][0]]]
    def route(self, X, names): return 0
    def predict(self, X, names): return [[X[0][0] + 1]]
    def aggregate(self, Xs, names): return [[10 * Xs[0][0][0]]]
    def transform_output(self, X, names): return [[-X[0][0]]]";
    let kinds = ["MODEL", "ROUTER", "COMBINER", "TRANSFORMER", "OUTPUT_TRANSFORMER"];
    let above = |children, (index, kind)| json!([python(&format!("u{index}"), kind, children)]);
    let graph = kinds.into_iter().enumerate().fold(json!([]), above)[0].take();
    let server = start(with_class(graph, class));
    let answer: Value = predict(&server, r#"{"data": {"ndarray": [[3]]}}"#).ok().parse().unwrap();
    assert_eq!(answer["data"]["ndarray"], json!([[-70]]));

    let status = |path| server.get(path).parts().0;
    let paths = ["/v2/models/iris/ready", "/v2/models/other/ready", "/v2/models/u0/versions/9"];
    assert_eq!(paths.map(status), [200, 404, 404]);
}

#[test]
fn a_file_that_stands_in_for_a_server_gets_its_model() {
    let class = "import os
class Serve:
    def __init__(self, model_uri): self.files = os.listdir(model_uri)
    def predict(self, X, names): return self.files[0]";
    let mut graph = python("m", "MODEL", json!([]));
    graph["implementation"] = json!("MLFLOW_SERVER");
    let project = with_class(graph, "");
    project.save("../outside/Serve.py", class);
    assert_eq!(word(&serve(project, "m=outside/Serve.py", &[])), "Model.py");
}

#[test]
fn what_a_load_writes_reloads_the_model_at_most_once() {
    let class = "import os, pathlib
class Model:
    def load(self):
        print('loading')
        pathlib.Path('optimized').write_bytes(os.urandom(8))
        self.word = pathlib.Path('weights').read_text()
    def predict(self, X, names): return self.word";
    let project = with_class(python("m", "MODEL", json!([])), class);
    project.save("unit/weights", "first");
    let server = start(project);
    server.await_log("changes whenever the model loads");
    server.await_log("Reloaded");
    assert_eq!(server.log().matches("| loading").count(), 2);
    // A save just after a load is taken for its output, and saves without a pause are one burst.
    let mut saved: Option<std::time::Instant> = None;
    server.wait_until("new weights", || {
        if saved.is_none_or(|at| at.elapsed().as_secs() >= 3) {
            server.project.save("unit/weights", "second");
            saved = Some(std::time::Instant::now());
        }
        word(&server) == "second"
    });
}

#[test]
fn a_collectors_password_is_not_quoted() {
    let project = predictor(json!({"name": "m"}), json!({}));
    let mut command = super::supplied(&project, "m=http://127.0.0.1:1");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://user:private word@127.0.0.1:1");
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(said.contains("cannot export spans") && !said.contains("private"), "{said}");
}
