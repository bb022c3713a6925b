//! The commands for DeploymentConfigs and ImageStreams, Candor's and oc's.

mod oc;
mod rollout;
mod tag;

use std::fs;

use serde_json::{Value, json};

use super::candor;
use crate::harness::{Namespace, registry_host, run};

/// One pod, which stops at once.
fn config(version: &str) -> Value {
    let container = json!({
        "name": "web", "image": "busybox", "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", format!("echo serving {version}; trap exit TERM; sleep 999 & wait")],
    });
    let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [container]});
    json!({
        "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": "shop"},
        "spec": {"replicas": 1, "template": {"metadata": {"labels": {"app": "shop"}}, "spec": pod}},
    })
}

fn with_hook(mut config: Value, script: &str) -> Value {
    let hook = json!({"failurePolicy": "Abort", "execNewPod": {"command": ["sh", "-c", script]}});
    config["spec"]["strategy"] = json!({"type": "Rolling", "rollingParams": {"pre": hook}});
    config
}

/// Pushes busybox as `image`, and gives it by its digest. Each `format` has another digest.
fn push(ns: &Namespace, image: &str, format: &str) -> String {
    let flags = "copy -q --src-tls-verify=false --dest-tls-verify=false --dest-creds=lab:lab --digestfile=digest";
    let (from, to) =
        (format!("docker://{}/library/busybox", registry_host()), format!("docker://{image}"));
    run(ns.command("skopeo").args(flags.split(' ')).args(["--format", format, &from, &to])).ok();
    let digest = fs::read_to_string(ns.folder().join("digest")).unwrap();
    format!("{}@{digest}", image.rsplit_once(':').unwrap().0)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(words.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn the_example_deploys_step_by_step_and_answers() {
    let ns = Namespace::new();
    ns.write("app/app.yaml", include_str!("../../../../../../examples/app/app.yaml"));
    let deployed = candor(&ns, &format!("deploy app -p IMAGE={}/library/busybox", registry_host()));
    assert_has(&deployed.stderr, &["revision 1", "pre hook"]);
    deployed.ok();
    assert_eq!(candor(&ns, "call dc/shop").ok(), "Hello, world!");
    candor(&ns, "call dc/shop --path /absent").fails(1, &["404"]);
    let listed = candor(&ns, "list").ok();
    assert_has(
        &listed,
        &["deploymentconfig/shop ready 2/2", "revision 1", "imagestream/shop ready"],
    );
    assert_has(
        &candor(&ns, "logs dc/shop").ok(),
        &["[shop-1-hook-pre/lifecycle] preparing to say Hello", "/web]"],
    );
    candor(&ns, "delete dc/shop is/shop").ok();
    ns.wait_until_gone("rc/shop-1");
}
