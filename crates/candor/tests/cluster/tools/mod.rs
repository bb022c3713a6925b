//! The tools that wait on a status, rename objects or scale them.

mod argocd;
mod helm;
mod kustomize;
mod scale;
mod stalls;

use serde_json::{Value, json};

const INTEGRATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../integrations");
const HANDLER: &str = "def main(event, context):\n    return 'up'\n";
/// Code that cannot load until the Service `db` answers.
const NEEDS_DATABASE: &str = "import socket\nsocket.create_connection(('db', 5432), 2).close()\n";

/// A function that runs `prelude` as it loads.
fn function(name: &str, prelude: &str) -> Value {
    let code = format!("{prelude}{HANDLER}");
    json!({
        "apiVersion": "kubeless.io/v1beta1", "kind": "Function", "metadata": {"name": name},
        "spec": {"runtime": "python3.12", "handler": "app.main", "function": code},
    })
}

fn reading_secret(mut function: Value, name: &str) -> Value {
    let pod = json!({"containers": [{"envFrom": [{"secretRef": {"name": name}}]}]});
    function["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
    function
}

fn secret(name: &str) -> Value {
    let data = json!({"DB_PASSWORD": "correct-horse"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// A server behind the Service `db`, which starts more slowly than a function does.
fn database() -> [Value; 2] {
    let (metadata, labels) = (json!({"name": "db"}), json!({"app": "db"}));
    let container = json!({
        "name": "db", "image": "busybox", "command": ["sh", "-c", "sleep 7; httpd -f -p 5432"],
        "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
    });
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let pods = json!({"selector": {"matchLabels": labels}, "template": template});
    let service = json!({"selector": labels, "ports": [{"port": 5432}]});
    [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": pods}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
    ]
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}
