//! The commands that work on a cluster.

mod apps;
mod changes;
mod deploy;
mod failures;
mod kubeless;
mod logs;
mod models;
mod npm;
mod rollout;
mod routes;
mod templates;

use serde_json::{Value, json};

use crate::harness::{Namespace, Ran, eventually};

const ECHO: &str = "def run(event, context):\n    return event['data'] or 'nothing'\n";

/// Runs a command line that needs no quoting.
fn candor(ns: &Namespace, line: &str) -> Ran {
    ns.candor(line.split(' '))
}

fn deploy(ns: &Namespace, manifest: &Value, flags: &str) -> Ran {
    ns.write("manifest.json", manifest.to_string());
    candor(ns, format!("deploy manifest.json {flags}").trim())
}

/// The flag with which a command runs as a user who has only the role `edit`.
fn as_editor(ns: &Namespace) -> String {
    ns.kubectl(["create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor"]).ok();
    let config = std::fs::read_to_string(ns.kubeconfig()).unwrap();
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["users"][0]["user"]["as"] = "editor".into();
    ns.write(".editor", config.to_string());
    let flag = "--kubeconfig=.editor";
    eventually("the role to take effect", || match ns.kubectl([flag, "get", "functions"]) {
        ran if ran.code == Some(0) => Ok(()),
        ran => Err(format!("{ran:?}")),
    });
    flag.to_owned()
}

#[track_caller]
fn json_of(ns: &Namespace, line: &str) -> Value {
    serde_json::from_str(&candor(ns, line).ok()).unwrap()
}

fn function(name: &str, code: &str) -> Value {
    json!({
        "apiVersion": "kubeless.io/v1beta1", "kind": "Function", "metadata": {"name": name},
        "spec": {"runtime": "python3.12", "handler": "app.run", "function": code},
    })
}

/// A function that is ready without a pod.
fn idle_function(name: &str) -> Value {
    let mut function = function(name, ECHO);
    function["spec"]["deployment"] = json!({"spec": {"replicas": 0}});
    function
}

/// Writes a Python project into the folder of its name.
fn project(ns: &Namespace, name: &str, functions: Value) {
    let provider = json!({"name": "kubeless", "runtime": "python3.12"});
    let project = json!({"service": name, "provider": provider, "functions": functions});
    ns.write(&format!("{name}/serverless.yml"), project.to_string());
    ns.write(&format!("{name}/app.py"), ECHO);
}
