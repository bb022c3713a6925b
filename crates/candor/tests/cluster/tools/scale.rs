//! The scale subresource.

use serde_json::{Value, json};

use super::function;
use crate::harness::Namespace;

fn wait_for_replicas(ns: &Namespace, count: u32) {
    ns.wait_for("deployments", &format!("to want {count} pods"), |list| {
        list["items"][0]["spec"]["replicas"] == count
    });
}

/// What an autoscaler reads.
fn scale_of(ns: &Namespace, object: &str) -> Value {
    let ran = ns.kubectl(["get", object, "--subresource=scale", "-ojson"]);
    serde_json::from_str(&ran.ok()).unwrap()
}

#[test]
fn a_function_is_scaled_by_an_autoscaler_and_by_hand_within_one_revision() {
    let ns = Namespace::new();
    ns.put(&[function("orders", "")]);
    ns.wait_until_ready("function/orders");
    let target = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "name": "orders"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2});
    ns.put(&[json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"}, "spec": spec})]);
    wait_for_replicas(&ns, 2);
    let selector = scale_of(&ns, "function/orders")["status"]["selector"].take();
    let pods = format!("pods -l{}", selector.as_str().unwrap());
    ns.wait_for(&pods, "to be two", |list| list["items"][1].is_object());

    ns.kubectl(["delete", "hpa", "a"]).ok();
    ns.kubectl(["scale", "function/orders", "--replicas=0"]).ok();
    wait_for_replicas(&ns, 0);
    assert_eq!(ns.wait_until_ready("function/orders")["status"]["revision"], 1);
}

#[test]
fn a_scale_outranks_a_predictors_replicas_until_the_manifest_changes_them() {
    let ns = Namespace::new();
    let put = |replicas: u32| {
        let pod = json!({"containers": [{"name": "m", "image": "busybox"}], "nodeSelector": {"no": "node"}});
        let predictor = json!({"name": "main", "replicas": replicas, "graph": {"name": "m"}, "componentSpecs": [{"spec": pod}]});
        ns.put(&[json!({"apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment", "metadata": {"name": "m"}, "spec": {"predictors": [predictor]}})]);
    };
    put(1);
    wait_for_replicas(&ns, 1);
    for stated in [2, 1] {
        ns.kubectl(["scale", "sdep/m", "--replicas=3"]).ok();
        wait_for_replicas(&ns, 3);
        assert!(scale_of(&ns, "sdep/m")["status"]["selector"].is_string());
        put(stated);
        wait_for_replicas(&ns, stated);
        ns.wait_for("sdep/m", "to forget the scale", |it| {
            it["spec"]["replicas"].is_null() && it["status"]["statedReplicas"] == json!([stated])
        });
    }
}
