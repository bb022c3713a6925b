//! `rollout`, and `logs` of a config.

use serde_json::{Value, json};

use super::super::{deploy, json_of};
use super::{assert_has, candor, config, with_hook};
use crate::harness::Namespace;

fn phases(ns: &Namespace) -> Value {
    let history = json_of(ns, "rollout history shop -o json");
    history.as_array().unwrap().iter().map(|revision| revision["phase"].clone()).collect()
}

#[test]
fn undo_restores_the_whole_template_and_a_pause_outlasts_a_deploy() {
    let ns = Namespace::new();
    let mut first = config("one");
    first["spec"]["triggers"] = json!([]);
    deploy(&ns, &first, "--timeout 0").ok();
    candor(&ns, "rollout status shop").fails(1, &["RolloutNotTriggered"]);
    candor(&ns, "rollout undo shop").fails(1, &["no complete revision"]);
    assert_eq!(candor(&ns, "rollout latest shop -o revision").ok(), "1");
    assert_has(&candor(&ns, "rollout status shop --revision 1").ok(), &["rolled out revision 1"]);

    candor(&ns, "rollout pause dc/shop").ok();
    let mut second = config("two");
    second["spec"]["template"]["metadata"]["annotations"] = json!({"added": "later"});
    deploy(&ns, &second, "").fails(1, &["RolloutPaused"]);
    candor(&ns, "rollout latest shop").fails(1, &["candor rollout resume"]);
    candor(&ns, "rollout resume dc/shop").ok();
    assert_has(&candor(&ns, "rollout status shop").ok(), &["revision 2"]);
    candor(&ns, "rollout status shop --revision 1").fails(1, &["is 2, not 1"]);

    candor(&ns, "rollout undo shop --to-revision 9").fails(1, &["no revision 9"]);
    assert_has(&candor(&ns, "rollout undo shop --dry-run").ok(), &["revision 1", "serving one"]);
    assert_eq!(phases(&ns), json!(["Complete", "Complete"]));
    candor(&ns, "rollout undo shop").ok();
    candor(&ns, "rollout status shop --revision 3").ok();
    assert_eq!(ns.get("dc/shop").unwrap()["spec"]["template"], first["spec"]["template"]);
    assert_has(&candor(&ns, "logs dc/shop --version 3").ok(), &["serving one"]);
    assert_has(
        &candor(&ns, "rollout history shop").ok(),
        &["3 Complete 1/1", "undo to revision 1"],
    );
}

#[test]
fn a_rollout_is_cancelled_and_retried_and_its_hook_is_heard() {
    let ns = Namespace::new();
    deploy(&ns, &config("one"), "").ok();
    candor(&ns, "rollout retry shop").fails(1, &["revision 1 is Complete"]);
    assert_has(&candor(&ns, "rollout cancel shop").ok(), &["no rollout to cancel"]);

    // Each try reads the ConfigMap anew.
    let order = |script: &str| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "hook"}, "data": {"script": script}});
        ns.apply(&map.to_string());
    };
    let mut second = with_hook(config("two"), "eval \"$SCRIPT\"");
    let script = json!({"name": "SCRIPT", "valueFrom": {"configMapKeyRef": {"name": "hook", "key": "script"}}});
    second["spec"]["strategy"]["rollingParams"]["pre"]["execNewPod"]["env"] = json!([script]);
    order("trap 'exit 1' TERM; sleep 999 & wait");
    deploy(&ns, &second, "--timeout 0").ok();
    ns.wait_for("pod/shop-2-hook-pre", "to run", |pod| pod["status"]["phase"] == "Running");
    assert_has(&candor(&ns, "rollout status shop --watch=false").ok(), &["pre hook"]);
    candor(&ns, "rollout status shop --timeout 1s").fails(1, &["timed out", "pre hook"]);
    candor(&ns, "rollout cancel shop").ok();
    candor(&ns, "rollout status shop --watch=false").fails(1, &["RolloutCancelled"]);

    order("echo 'error: no table orders'; exit 3");
    candor(&ns, "rollout retry shop").ok();
    candor(&ns, "rollout status shop").fails(1, &["HookFailed", "no table orders"]);
    let logs = candor(&ns, "logs dc/shop").ok();
    assert_has(&logs, &["serving one", "[shop-2-hook-pre/lifecycle] error: no table orders"]);
    assert_has(
        &candor(&ns, "rollout history shop --revision 2").ok(),
        &["Failed", "no table orders"],
    );

    order("true");
    candor(&ns, "rollout retry shop").ok();
    candor(&ns, "rollout status shop").ok();
    assert_eq!(phases(&ns), json!(["Complete", "Complete"]));
}

#[test]
fn a_restart_outlasts_a_deploy_and_an_undo_takes_back_an_invalid_edit() {
    let ns = Namespace::new();
    deploy(&ns, &config("one"), "").ok();
    assert_eq!(json_of(&ns, "rollout restart shop -o json")["revision"], 2);
    assert_eq!(json_of(&ns, "rollout status shop -o json")["state"], "ready");
    deploy(&ns, &config("one"), "").ok();
    assert_eq!(phases(&ns), json!(["Complete", "Complete"]));

    let invalid = r#"{"spec":{"template":{"spec":{"containers":[]}}}}"#;
    ns.kubectl(["patch", "dc/shop", "--type=merge", "-p", invalid]).ok();
    candor(&ns, "rollout status shop").fails(1, &["InvalidSpec"]);
    assert_eq!(json_of(&ns, "rollout undo shop -o json")["restoredRevision"], 2);
    candor(&ns, "rollout status shop").ok();
}
