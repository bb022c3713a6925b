use serde_json::{Value, json};

use super::{
    CONTAINER, condition, deploy, hook, note, shop, wait_for_phase, wait_for_pods, with_image,
};
use crate::harness::Namespace;

/// Fails unless it may scale its revision.
const DEPLOYER: &str = r#"
import os, ssl, sys, json, urllib.error, urllib.request as web
account, env = "/var/run/secrets/kubernetes.io/serviceaccount/", os.environ
url = "https://{KUBERNETES_SERVICE_HOST}/api/v1/namespaces/{OPENSHIFT_DEPLOYMENT_NAMESPACE}/replicationcontrollers/{OPENSHIFT_DEPLOYMENT_NAME}".format(**env)
headers = {"Authorization": "Bearer " + open(account + "token").read(), "Content-Type": "application/merge-patch+json"}
request = web.Request(url, b'{"spec": {"replicas": 1}}', headers, method="PATCH")
try:
    web.urlopen(request, context=ssl.create_default_context(cafile=account + "ca.crt"))
except urllib.error.HTTPError as error:
    sys.exit(json.load(error)["message"])
"#;

fn retry(ns: &Namespace, number: u32) {
    let notes =
        json!({"openshift.io/deployment.phase": "New", "openshift.io/deployment.cancelled": null});
    ns.merge(&format!("rc/shop-{number}"), json!({"metadata": {"annotations": notes}}));
}

#[test]
fn recreate_runs_its_hooks_around_a_gap_and_comes_back_from_a_bad_image() {
    let ns = Namespace::new();
    deploy(&ns, &shop("one", 2, json!({"type": "Recreate"}))).ok();

    let mut mid = hook("Abort", "echo $VERSION $OPENSHIFT_DEPLOYMENT_NAME; sleep 2");
    mid["execNewPod"]["env"] = json!([{"name": "VERSION", "value": "own"}]);
    // It fails only the first time, which the volume remembers.
    let mut post = hook("Retry", "test -e /state/tried || { touch /state/tried; exit 1; }");
    post["execNewPod"]["volumes"] = json!(["state"]);
    let params = json!({"pre": hook("Ignore", "exit 1"), "mid": mid, "post": post});
    let mut config = shop("two", 2, json!({"type": "Recreate", "recreateParams": params}));
    config["spec"]["template"]["spec"]["volumes"] = json!([{"name": "state", "emptyDir": {}}]);
    config.pointer_mut(CONTAINER).unwrap()["volumeMounts"] =
        json!([{"name": "state", "mountPath": "/state"}]);
    ns.put(&[config]);
    ns.wait_for("pod/shop-2-hook-mid", "to exist", |_| true);
    let running = ["get", "pods", "-oname", "--field-selector=status.phase=Running"];
    assert_eq!(ns.kubectl(running.into_iter().chain(["-ldeployment=shop-1"])).ok(), "");
    wait_for_phase(&ns, 2, "Complete");
    assert_eq!(ns.kubectl(["logs", "shop-2-hook-mid"]).ok(), "own shop-2");
    let post = ns.get("pod/shop-2-hook-post").unwrap();
    assert_eq!(post["status"]["containerStatuses"][0]["restartCount"], 1);
    let warnings = ns.wait_until_ready("dc/shop")["status"]["warnings"].to_string();
    assert!(warnings.contains("the pre hook failed"), "{warnings}");

    ns.put(&[with_image(shop("three", 2, json!({"type": "Recreate"})), "busybox:absent")]);
    wait_for_phase(&ns, 3, "Failed");
    wait_for_pods(&ns, 2, 2);
    assert!(ns.wait_for_lasting_cause("dc/shop", "ImageNotFound").contains("busybox:absent"));
}

#[test]
fn a_custom_strategy_has_the_rights_of_the_deployer_account_and_no_more() {
    let ns = Namespace::new();
    let params = json!({"image": "python:3.12-slim", "command": ["python", "-c", DEPLOYER]});
    ns.put(&[shop("one", 1, json!({"type": "Custom", "customParams": params}))]);
    assert!(ns.wait_for_lasting_cause("dc/shop", "ServiceAccountMissing").contains("deployer"));

    ns.kubectl(["create", "serviceaccount", "deployer"]).ok();
    let message = ns.wait_for_lasting_cause("dc/shop", "PermissionMissing");
    assert!(message.contains(r#""deployer" may not patch replicationcontrollers"#), "{message}");
    wait_for_phase(&ns, 1, "Failed");

    let account = format!("--serviceaccount={}:deployer", ns.name);
    ns.kubectl(["create", "role", "scale", "--verb=patch", "--resource=rc"]).ok();
    ns.kubectl(["create", "rolebinding", "scale", "--role=scale", &account]).ok();
    retry(&ns, 1);
    wait_for_phase(&ns, 1, "Complete");
    ns.wait_until_ready("dc/shop");
}

#[test]
fn a_timeout_or_a_cancellation_restores_the_last_complete_revision() {
    let ns = Namespace::new();
    deploy(&ns, &shop("one", 1, json!({}))).ok();
    let never_ready = |params: Value| {
        let mut config = shop("two", 1, json!({"rollingParams": params}));
        config["spec"]["template"]["spec"]["nodeSelector"] = json!({"disk": "none"});
        config
    };
    ns.put(&[never_ready(json!({"timeoutSeconds": 5}))]);
    wait_for_phase(&ns, 2, "Failed");
    wait_for_pods(&ns, 2, 0);
    let message = ns.wait_for_lasting_cause("dc/shop", "NoMatchingNode");
    for words in ["timed out after 5s", "0 of 1 available", "disk", "revision 1 is"] {
        assert!(message.contains(words), "{message}");
    }

    // After a failure, a change to the strategy alone is a new attempt.
    ns.put(&[never_ready(json!({"pre": hook("Abort", "trap exit TERM; sleep 600 & wait")}))]);
    ns.wait_for("pod/shop-3-hook-pre", "to exist", |_| true);
    ns.kubectl(["scale", "dc/shop", "--replicas=2"]).ok();
    wait_for_pods(&ns, 1, 2);
    ns.kubectl(["annotate", "rc/shop-3", "openshift.io/deployment.cancelled=true"]).ok();
    ns.wait_for_lasting_cause("dc/shop", "RolloutCancelled");
    ns.wait_until_gone("pod/shop-3-hook-pre");
    assert_eq!(condition(&ns.get("dc/shop").unwrap(), "Progressing")["reason"], "RolloutCancelled");

    retry(&ns, 3);
    assert_eq!(note(&wait_for_phase(&ns, 3, "Running"), "candor.run/failure"), "");
    ns.wait_for("pod/shop-3-hook-pre", "to run again", |_| true);
}
