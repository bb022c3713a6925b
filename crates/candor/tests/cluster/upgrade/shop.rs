//! What a team has made before an upgrade or a backup, and how it is checked afterwards.

use serde_json::{Value, json};

use crate::harness::{Namespace, eventually, index, run};
use crate::operator::http;

const MODEL: &str = "class Model:\n    def predict(self, rows, names):\n        return 'score'\n";
const TEMPLATE: &str = r#"
apiVersion: template.openshift.io/v1
kind: Template
metadata: {name: app}
labels: {team: shop}
parameters:
  - {name: VERSION, required: true}
  - {name: CODE, required: true}
  - {name: PASSWORD, generate: expression, from: "[a-z0-9]{20}"}
objects:
  - {apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {password: "${PASSWORD}"}}
  - {apiVersion: v1, kind: Service, metadata: {name: app}, spec: {selector: {app: app}, ports: [{port: 8080}]}}
  - apiVersion: apps.openshift.io/v1
    kind: DeploymentConfig
    metadata: {name: app}
    spec:
      replicas: 1
      template:
        metadata: {labels: {app: app}}
        spec:
          containers:
            - name: web
              image: python:3.12-slim
              command: [python, -c, "${CODE}"]
              env: [{name: VERSION, value: "${VERSION}"}]
              readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
"#;

pub(super) fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub(super) fn function(name: &str, answer: &str) -> Value {
    let code = format!("def main(event, context):\n    return '{answer}'\n");
    object(
        "Function",
        name,
        json!({"runtime": "python3.12", "handler": "app.main", "function": code}),
    )
}

/// The function `plain` with two triggers, a model with a canary, and an app at its second revision.
pub(super) fn create(ns: &Namespace, candor: &str) {
    index().put("/upgrade/Model.py", MODEL);
    let predictor = |name: &str, traffic: u32| {
        let graph = json!({
            "name": "unit", "implementation": "PYTHON_SERVER",
            "modelUri": format!("{}/upgrade/Model.py", index().url),
            "parameters": [{"name": "numpy", "type": "BOOL", "value": "false"}],
        });
        json!({"name": name, "traffic": traffic, "graph": graph})
    };
    let spec = json!({"predictors": [predictor("main", 80), predictor("canary", 20)]});
    let mut model = object("SeldonDeployment", "model", spec);
    model["apiVersion"] = json!("machinelearning.seldon.io/v1");
    let route = json!({"function-name": "plain", "host-name": ns.name, "gateway": "nginx"});
    let mut objects = [
        function("plain", "one"),
        object("HTTPTrigger", "route", route),
        object(
            "CronJobTrigger",
            "yearly",
            json!({"function-name": "plain", "schedule": "@yearly"}),
        ),
        model,
    ];
    for object in &mut objects {
        object["metadata"]["labels"] = json!({"team": "shop"});
    }
    ns.put(&objects);
    deploy_app(ns, candor, 1);
    deploy_app(ns, candor, 2);
    wait_until_serving(ns, "one", 2);
}

pub(super) fn deploy_app(ns: &Namespace, candor: &str, version: u32) {
    ns.write("app.yaml", TEMPLATE);
    let code = format!("-pCODE={}", include_str!("../soak/app.py"));
    run(ns.command(candor).args(["deploy", "app.yaml", &format!("-pVERSION={version}"), &code]))
        .ok();
}

pub(super) fn wait_until_serving(ns: &Namespace, answer: &str, version: u32) {
    for object in
        ["function/plain", "httptrigger/route", "cronjobtrigger/yearly", "sdep/model", "dc/app"]
    {
        ns.wait_until_ready(object);
    }
    for (service, answer) in
        [("plain", answer), ("model", "score"), ("app", &format!("version {version} "))]
    {
        let url = url(ns, service);
        eventually(&format!("{service} to answer {answer}"), || {
            call(&http(), &url).and_then(|got| got.contains(answer).then_some(()).ok_or(got))
        });
    }
}

pub(super) fn url(ns: &Namespace, service: &str) -> String {
    ns.address_of(service) + if service == "model" { "api/v1.0/predictions" } else { "" }
}

pub(super) fn call(agent: &ureq::Agent, url: &str) -> Result<String, String> {
    let sent = agent.post(url).content_type("application/json").send(r#"{"strData": "call"}"#);
    let mut response = sent.map_err(|error| error.to_string())?;
    let body = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    if response.status() == 200 { Ok(body) } else { Err(format!("{} {body}", response.status())) }
}

/// One field of each revision, as `rollout history` shows it.
pub(super) fn history(ns: &Namespace, workload: &str, field: &str) -> Value {
    let shown = ns.candor(["rollout", "history", workload, "-o", "json"]).ok();
    let revisions: Vec<Value> = serde_json::from_str(&shown).unwrap();
    revisions.iter().map(|revision| revision[field].clone()).collect()
}

pub(super) fn undo(ns: &Namespace, workloads: &[&str]) {
    for workload in workloads {
        ns.candor(["rollout", "undo", workload]).ok();
    }
}

pub(super) fn password(ns: &Namespace) -> String {
    ns.get("secret/app").unwrap()["data"]["password"].as_str().unwrap().to_owned()
}
