//! What serves goes on serving, whatever happens to a rollout or to the operator.

use serde_json::{Value, json};

use super::{
    condition, deploy, expose, hook, shop, under_load, wait_for_phase, wait_for_pods, with_image,
};
use crate::harness::{Namespace, eventually};

const EXPORTED: &str = include_str!("../../../../manifest/tests/load/cases/exported-config.yaml");

fn wait_until_no_pods(ns: &Namespace, number: u32) {
    eventually(&format!("the pods of revision {number} to be gone"), || {
        let left =
            ns.kubectl(["get", "pods", "-oname", &format!("-ldeployment=shop-{number}")]).ok();
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
}

#[test]
fn an_exported_config_rolls_out_in_a_bare_namespace() {
    let ns = Namespace::new();
    ns.write("shop.yaml", EXPORTED);
    ns.candor(["deploy", "shop.yaml"]).ok();
    let controller = ns.get("rc/shop-1").unwrap();
    assert_eq!(controller["status"]["readyReplicas"], 1);
    assert_eq!(ns.kubectl(["get", "rolebindings", "-oname"]).ok(), "");
    let config = ns.get("dc/shop").unwrap();
    assert_eq!(condition(&config, "Progressing")["reason"], "NewReplicationControllerAvailable");
    assert_eq!(condition(&config, "Available")["status"], "True");

    // What `oc` writes into a template is no change.
    let empty =
        json!([{"op": "add", "path": "/spec/template/spec/containers/0/resources", "value": {}}]);
    ns.kubectl(["patch", "dc/shop", "--type=json", "-p", &empty.to_string()]).ok();
    assert_eq!(ns.wait_until_ready("dc/shop")["status"]["latestVersion"], 1);
}

#[test]
fn no_call_is_lost_to_an_update_a_bad_image_or_a_failing_hook() {
    let ns = Namespace::new();
    deploy(&ns, &shop("one", 3, json!({}))).ok();
    let url = expose(&ns, "one");

    let answers = under_load(&url, || {
        deploy(&ns, &shop("two", 3, json!({}))).ok();
        wait_until_no_pods(&ns, 1);
    });
    assert_eq!([answers.first().unwrap(), answers.last().unwrap()], ["one", "two"]);

    let answers = under_load(&url, || {
        let absent = with_image(shop("three", 3, json!({})), "busybox:absent");
        deploy(&ns, &absent).fails(1, &["ImageNotFound", "busybox:absent"]);

        ns.kubectl(["create", "secret", "generic", "db", "--from-literal=key=correct-horse"]).ok();
        let script = "echo migrating to $VERSION with $KEY; echo no table orders; exit 3";
        let (mut migration, key) = (hook("Abort", script), json!({"name": "db", "key": "key"}));
        migration["execNewPod"]["env"] =
            json!([{"name": "KEY", "valueFrom": {"secretKeyRef": key}}]);
        let config = shop("four", 3, json!({"rollingParams": {"pre": migration}}));
        deploy(&ns, &config).fails(1, &["HookFailed", "to four with REDACTED", "no table orders"]);
        wait_for_pods(&ns, 3, 0);
    });
    assert!(answers.iter().all(|answer| answer == "two"), "{answers:?}");
    wait_for_pods(&ns, 2, 3);

    ns.kubectl(["delete", "pod/shop-4-hook-pre"]).ok();
    let why = ns.candor(["why", "dc/shop"]);
    assert!(why.code == Some(1) && why.stdout.contains("no table orders"), "{why:?}");
    let config = ns.get("dc/shop").unwrap();
    let progress = condition(&config, "Progressing");
    assert_eq!(progress["reason"], "ProgressDeadlineExceeded");
    assert!(progress["message"].as_str().unwrap().contains("no table orders"), "{progress}");
}

#[test]
fn the_operators_troubles_cost_only_time() {
    let ns = Namespace::exclusive();
    a_missing_permission_is_named(&ns.another());

    deploy(&ns, &shop("one", 3, json!({}))).ok();
    let url = expose(&ns, "one");
    let params =
        json!({"maxSurge": 1, "pre": hook("Abort", "sleep 1"), "post": hook("Abort", "true")});
    let answers = under_load(&url, || {
        ns.put(&[shop("two", 3, json!({"rollingParams": params}))]);
        ns.wait_for("pod/shop-2-hook-pre", "to exist", |_| true);
        assert!(ns.kill_operator());
        ns.wait_for("rc/shop-2", "to grow", |it| it["spec"]["replicas"] != 0);
        // A kubelet waits longer before each restart, which a new pod spares us.
        ns.kubectl(["delete", "pods", "--all", "-n", "candor-system"]).ok();
        wait_for_phase(&ns, 2, "Complete");
        wait_until_no_pods(&ns, 1);
    });
    assert_eq!(answers.last().unwrap(), "two");
    assert_eq!(ns.wait_until_ready("dc/shop")["status"]["latestVersion"], 2);
    let before = ns.operator_writes();
    let is_launch =
        |line: &&String| line.contains(r#""verb":"create""#) && line.contains("/pods\"");
    assert_eq!(before.iter().filter(is_launch).count(), 2);

    // Settled, it has nothing to write.
    ns.wait_for("events --field-selector=reason=Ready", "to be recorded", |list| {
        list["items"][1].is_object()
    });
    let before = ns.operator_writes();
    for round in 0..2 {
        let looks = ns.operator_metric("reconciles_total");
        ns.kubectl(["annotate", "dc/shop", &format!("candor.run/look-{round}=now")]).ok();
        eventually("another look", || {
            (ns.operator_metric("reconciles_total") > looks).then_some(()).ok_or(String::new())
        });
    }
    assert_eq!(ns.operator_writes()[before.len()..], [""; 0]);
}

fn a_missing_permission_is_named(ns: &Namespace) {
    let rules = ns.get("clusterrole/candor-operator").unwrap()["rules"].take();
    let mut fewer: Vec<Value> = serde_json::from_value(rules.clone()).unwrap();
    for resources in fewer.iter_mut().filter_map(|rule| rule["resources"].as_array_mut()) {
        resources.retain(|resource| resource != "replicationcontrollers");
    }
    fewer.retain(|rule| rule["resources"] != json!([]));
    let reading = ["get", "list", "watch"];
    fewer.push(
        json!({"apiGroups": [""], "resources": ["replicationcontrollers"], "verbs": reading}),
    );
    // Under the installer's name, so that it finds the field to be its own.
    let grant = |rules: Value| {
        let patch = json!({"rules": rules}).to_string();
        let role = "clusterrole/candor-operator";
        ns.kubectl(["patch", role, "--field-manager=candor", "--type=merge", "-p", &patch]).ok();
    };
    grant(json!(fewer));
    let account = "--as=system:serviceaccount:candor-system:candor-operator";
    eventually("the right to be gone", || {
        let answer = ns.kubectl(["auth", "can-i", "create", "rc", account]);
        (answer.stdout.trim() == "no").then_some(()).ok_or(format!("{answer:?}"))
    });

    ns.write("shop.yaml", EXPORTED);
    let words = "may not create replicationcontrollers";
    ns.candor(["deploy", "shop.yaml"]).fails(1, &["PermissionMissing", words]);
    assert!(ns.wait_for_lasting_cause("dc/shop", "PermissionMissing").contains(words));
    let config = ns.get("dc/shop").unwrap();
    assert_eq!(condition(&config, "Progressing")["reason"], "ReplicationControllerCreateError");

    grant(rules);
    ns.wait_for("rc/shop-1", "to be made once it may be", |_| true);
    ns.kubectl(["delete", "dc/shop"]).ok();
}
