//! Every pod of a revision has the same packages, model, code and images.

use std::sync::PoisonError;

use serde_json::{Value, json};

use super::store::{CONTENTS, own_index};
use super::{await_answer, function, object};
use crate::harness::packages::{Server, wheel};
use crate::harness::{Namespace, registry_host, run, setting};

impl Namespace {
    /// The store knows an account by its uid, so this loses its entries and no other test's.
    fn lose_store_entries(&self) {
        self.kubectl(["delete", "serviceaccount", "default"]).ok();
        self.wait_for("serviceaccount/default", "to be made again", |_| true);
    }

    /// Waits for this many ready pods, and asks each.
    #[track_caller]
    fn assert_pods_answer(&self, count: usize, path: &str, text: &str) {
        for pod in self.ready_pods(count) {
            let address = pod["status"]["podIP"].as_str().unwrap();
            await_answer(&format!("http://{address}:{path}"), &[], 200, text);
        }
    }

    fn scale_function(&self, replicas: u32) {
        self.merge("function/f", json!({"spec": {"deployment": {"spec": {"replicas": replicas}}}}));
    }
}

fn with_containers(mut function: Value, containers: Value) -> Value {
    let pod = json!({"containers": containers, "terminationGracePeriodSeconds": 1});
    function["spec"]["deployment"] = json!({"spec": {"replicas": 1, "template": {"spec": pod}}});
    function
}

#[test]
fn packages_keep_their_versions_without_the_store_until_a_restart() {
    let ns = Namespace::new();
    let (index, env) = own_index();
    let offer = |versions: &[&str]| {
        let mut page = "<!DOCTYPE html>".to_owned();
        for version in versions {
            let file = format!("/greeting-{version}-py3-none-any.whl");
            index.put(&file, wheel("greeting", version, "", &format!("version {version}")));
            page += &format!("<a href='{file}'>x</a>");
        }
        index.put("/greeting/", page);
    };
    let greeter = function("f", "import greeting; return greeting.VALUE");
    let mut greeter = with_containers(greeter, json!([{"env": env}]));
    greeter["spec"]["deps"] = json!("greeting");
    offer(&["1"]);
    ns.put(&[greeter]);
    ns.wait_until_ready("function/f");

    offer(&["1", "2"]);
    ns.lose_store_entries();
    ns.scale_function(2);
    ns.assert_pods_answer(2, "8080/", "version 1");

    ns.candor(["rollout", "restart", "function/f"]).ok();
    ns.wait_until_ready("function/f");
    ns.assert_pods_answer(2, "8080/", "version 2");
    ns.candor(["rollout", "undo", "function/f"]).ok();
    ns.wait_until_ready("function/f");
    ns.assert_pods_answer(2, "8080/", "version 1");

    offer(&["2"]);
    ns.lose_store_entries();
    ns.scale_function(3);
    let message = ns.wait_for_lasting_cause("function/f", "ContentChanged");
    assert!(message.contains("greeting") && message.contains("rollout restart"), "{message}");
}

#[test]
fn a_model_that_is_overwritten_comes_from_the_store_or_is_refused() {
    let (ns, files) = (Namespace::new(), Server::start_on(&setting("HOST")));
    let publish = |name: &str| {
        let methods = format!(
            "def predict(self, X, names=None): return X\n def health_status(self): return '{name}'"
        );
        files.put("/Model.py", format!("class Model:\n {methods}\n"));
    };
    let parameters = json!([{"name": "numpy", "value": "false", "type": "BOOL"}]);
    let uri = format!("{}/Model.py", files.url);
    let unit = json!({"name": "m", "implementation": "PYTHON_SERVER", "modelUri": uri, "parameters": parameters});
    let pod = json!({"containers": [{"name": "m"}], "terminationGracePeriodSeconds": 1});
    let scale = |replicas: u32| {
        let predictor = json!({"name": "main", "replicas": replicas, "graph": unit, "componentSpecs": [{"spec": pod}]});
        ns.put(&[json!({
            "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
            "metadata": {"name": "scores"}, "spec": {"predictors": [predictor]},
        })]);
    };
    let _contents = CONTENTS.read().unwrap_or_else(PoisonError::into_inner);
    ns.store_url();
    publish("first");
    scale(1);
    ns.wait_until_ready("sdep/scores");

    publish("second");
    scale(2);
    ns.assert_pods_answer(2, "9000/health/status", "first");

    ns.lose_store_entries();
    scale(3);
    let message = ns.wait_for_lasting_cause("sdep/scores", "ContentChanged");
    assert!(message.contains("no copy") && message.contains("rollout restart"), "{message}");

    scale(1);
    ns.candor(["rollout", "restart", "sdep/scores"]).ok();
    ns.wait_until_ready("sdep/scores");
    ns.assert_pods_answer(1, "9000/health/status", "second");
}

#[test]
fn a_pod_that_downloaded_other_code_than_the_first_ready_one_is_replaced() {
    let (ns, files) = (Namespace::new(), Server::start_on(&setting("HOST")));
    files.put("/app.py", "import time; time.sleep(600)");
    let spec = json!({
        "runtime": "python3.12", "handler": "app.main",
        "function": format!("{}/app.py", files.url), "function-content-type": "url",
    });
    ns.put(&[with_containers(object("Function", "f", spec), json!([{}]))]);
    ns.wait_for("pods", "to have downloaded", |list| {
        list["items"][0]["status"]["phase"] == "Running"
    });

    files.put("/app.py", "def main(event, context): return 'second'");
    ns.scale_function(2);
    ns.assert_pods_answer(2, "8080/", "second");
}

#[test]
fn pods_keep_their_image_when_its_tag_moves() {
    let ns = Namespace::new();
    let image = format!("{}/{}:1", setting("REGISTRY"), ns.name);
    let tag = |source: &str| {
        let source = format!("docker://{}/library/{source}", registry_host());
        let flags = "copy -q --src-tls-verify=false --dest-tls-verify=false".split(' ');
        run(ns.command("skopeo").args(flags).args([source, format!("docker://{image}")])).ok();
    };
    let beside = json!({"name": "beside", "image": image, "imagePullPolicy": "Always", "command": ["sleep", "600"]});
    let id_of = |pod: &Value| pod["status"]["containerStatuses"][0]["imageID"].clone();
    tag("busybox");
    ns.put(&[with_containers(function("f", "return 1"), json!([{}, beside]))]);
    ns.wait_until_ready("function/f");
    let first = id_of(&ns.ready_pods(1)[0]);
    assert_eq!(ns.get("replicasets").unwrap()["items"].as_array().unwrap().len(), 1);

    tag("python:3.12-slim");
    ns.scale_function(2);
    let found = ns.wait_for("function/f", "to tell of the tag", |function| {
        function["status"]["warnings"].to_string().contains("has moved")
    });
    assert_eq!(found["status"]["revision"], 1);
    ns.wait_until_ready("function/f");
    assert_eq!(Vec::from_iter(ns.ready_pods(2).iter().map(id_of)), [first.clone(), first]);
}
