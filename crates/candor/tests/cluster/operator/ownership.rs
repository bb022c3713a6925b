//! Whose fields and objects are whose.

use serde_json::{Value, json};

use super::{idle_function, object};
use crate::harness::{Namespace, run_with_input};

#[test]
fn our_fields_are_put_back_and_those_of_others_are_left() {
    let ns = Namespace::new();
    let mut function = idle_function("app");
    let metric =
        json!({"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 70}});
    function["spec"]["deployment"] =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}});
    function["spec"]["horizontalPodAutoscaler"] = json!({
        "apiVersion": "autoscaling/v2beta1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "app"},
        "spec": {"maxReplicas": 5, "metrics": [metric], "scaleTargetRef": {"apiVersion": "apps/v1beta1", "kind": "Deployment", "name": "app"}},
    });
    ns.put(&[function]);
    let autoscaler = ns.wait_for("hpa/app", "to exist", |_| true);
    assert_eq!(
        autoscaler["spec"]["metrics"][0]["resource"]["target"],
        json!({"type": "Utilization", "averageUtilization": 70})
    );

    ns.kubectl(["scale", "deployment/app", "--replicas=3"]).ok();
    ns.kubectl(["annotate", "deployment/app", "mesh.example/id=7"]).ok();
    ns.kubectl(["set", "image", "deployment/app", "app=busybox"]).ok();
    let deployment = ns.wait_for("deployment/app", "to get its image back", |found| {
        found["spec"]["template"]["spec"]["containers"][0]["image"] == "python:3.12-slim"
    });
    assert_eq!(
        (
            &deployment["spec"]["replicas"],
            &deployment["metadata"]["annotations"]["mesh.example/id"]
        ),
        (&json!(3), &json!("7"))
    );

    ns.merge("configmap/app", json!({"data": {"app.py": null}, "metadata": {"labels": null, "ownerReferences": [{
        "apiVersion": "kubeless.io/v1beta1", "kind": "Function", "name": "app", "uid": deployment["metadata"]["ownerReferences"][0]["uid"],
    }]}}));
    ns.wait_for("configmap/app", "to get its code back", |found| {
        found["data"]["app.py"].is_string()
    });
    ns.merge(
        "service/app",
        json!({"spec": {"ports": [{"name": "http-function-port", "port": 9090}]}}),
    );
    ns.wait_for("service/app", "to get its port back", |found| {
        found["spec"]["ports"][0]["port"] == 8080
    });
    ns.merge(
        "function/app",
        json!({"spec": {"service": {"ports": [{"name": "web", "port": 80}]}}}),
    );
    let service = ns.wait_for("service/app", "to follow the next edit", |found| {
        found.to_string().contains("web")
    });
    assert_eq!(service["spec"]["ports"].as_array().unwrap().len(), 1);
    ns.kubectl(["delete", "service/app"]).ok();
    ns.wait_for("service/app", "to come back", |_| true);
    ns.wait_for_event("Restored");
}

#[test]
fn an_object_of_someone_else_is_a_conflict_and_is_not_touched() {
    let ns = Namespace::new();
    ns.kubectl(["create", "service", "clusterip", "app", "--tcp=80"]).ok();
    let before = ns.get("service/app").unwrap();
    ns.put(&[idle_function("app")]);
    assert!(
        ns.wait_for_lasting_cause("function/app", "ChildConflict")
            .contains("service/app exists already")
    );
    assert_eq!(ns.get("service/app").unwrap(), before);
    ns.kubectl(["delete", "service/app"]).ok();
    ns.wait_until_ready("function/app");
}

#[test]
fn an_immutable_change_recreates_the_child_and_an_invalid_one_does_not() {
    let ns = Namespace::new();
    ns.put(&[idle_function("app")]);
    ns.wait_until_ready("function/app");
    let uid = || ns.get("deployment/app").unwrap()["metadata"]["uid"].clone();
    let first = uid();

    let selector = json!({"matchLabels": {"tier": "a"}});
    ns.merge(
        "function/app",
        json!({"spec": {"deployment": {"spec": {"selector": selector, "minReadySeconds": -1}}}}),
    );
    assert!(ns.wait_for_lasting_cause("function/app", "ChildRejected").contains("minReadySeconds"));
    assert_eq!(uid(), first);

    ns.merge("function/app", json!({"spec": {"deployment": {"spec": {"minReadySeconds": null}}}}));
    ns.wait_until_ready("function/app");
    assert_ne!(uid(), first);
    ns.wait_for_event("Recreated");
}

#[test]
fn what_kubeless_left_is_adopted() {
    let ns = Namespace::new();
    // Being malformed keeps the operator away until Kubeless's children are in place.
    let mut parents = [
        idle_function("app"),
        object("CronJobTrigger", "nightly", json!({"function-name": "app", "schedule": "never"})),
    ];
    parents[0]["spec"]["runtime"] = json!("cobol");
    ns.put(&parents);
    let metadata = |name: &str, parent: &str| {
        let parent = ns.get(parent).unwrap();
        let owner = json!({"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": parent["metadata"]["name"], "uid": parent["metadata"]["uid"]});
        json!({"name": name, "labels": {"created-by": "kubeless", "stale": "yes"}, "ownerReferences": [owner], "finalizers": ["kubeless.io/function"]})
    };
    let labels = json!({"created-by": "kubeless", "function": "app"});
    let container = json!({"name": "app", "image": "kubeless/python", "livenessProbe": {"httpGet": {"path": "/healthz", "port": 8080}}});
    let pod = |restart| json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": restart, "containers": [container], "initContainers": [{"name": "compile", "image": "old"}]}});
    let children: [Value; 2] = [
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("app", "function/app"),
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod("Always")}}),
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata("trigger-app", "cronjobtrigger/nightly"),
            "spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": pod("Never")}}}}),
    ];
    for child in children {
        run_with_input(
            ns.command("kubectl").args([
                "create",
                "--field-manager=function-controller",
                "-f",
                "-",
            ]),
            &child.to_string(),
        )
        .ok();
    }
    let uid = ns.get("deployment/app").unwrap()["metadata"]["uid"].clone();

    ns.merge("function/app", json!({"metadata": {"finalizers": ["kubeless.io/function"]}, "spec": {"runtime": "python3.7"}}));
    ns.merge("cronjobtrigger/nightly", json!({"spec": {"schedule": "0 0 1 1 *"}}));
    assert!(ns.wait_until_ready("function/app")["metadata"]["finalizers"].is_null());
    let adopted = ns.get("deployment/app").unwrap();
    assert_eq!(adopted["metadata"]["uid"], uid);
    for leftover in ["stale", "compile", "livenessProbe", "kubeless.io/function\""] {
        assert!(!adopted.to_string().contains(leftover), "{leftover} is in {adopted:#}");
    }
    ns.wait_until_ready("cronjobtrigger/nightly");
    ns.wait_until_gone("cronjob/trigger-app");
}

#[test]
fn a_permission_that_the_operator_lacks_is_named() {
    let ns = Namespace::exclusive();
    let mut role = ns.get("clusterrole/candor-operator").unwrap();
    for rule in role["rules"].as_array_mut().unwrap() {
        if rule["resources"].as_array().unwrap().contains(&json!("deployments")) {
            rule["verbs"] = json!(["get", "list", "watch"]);
        }
    }
    ns.merge("clusterrole/candor-operator", json!({"rules": role["rules"]}));
    ns.put(&[idle_function("app")]);
    let message = ns.wait_for_lasting_cause("function/app", "PermissionMissing");
    assert!(message.contains("patch") && message.contains("deployments"), "{message}");
}
