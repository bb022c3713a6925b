//! Argo CD's health checks, run by Lua 5.1 on what the operator writes.

use candor_api::Kind;
use serde_json::{Value, json};

use super::{INTEGRATIONS, function};
use crate::harness::{Namespace, run_with_input};

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[====[{text}]====]"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(map) => table(
            map.iter().map(|(key, it)| format!("[ [====[{key}]====] ]={}", lua(it))).collect(),
        ),
        other => other.to_string(),
    }
}

#[test]
fn every_kind_has_a_health_check_that_follows_the_conditions() {
    let ns = Namespace::new();
    ns.kubectl(["create", "configmap", "argocd-cm"]).ok();
    let patch = format!("--patch-file={INTEGRATIONS}/argocd/health.yaml");
    ns.kubectl(["patch", "configmap/argocd-cm", "--type=merge", &patch]).ok();
    let checks = ns.get("configmap/argocd-cm").unwrap()["data"].take();

    let (mut idle, mut invalid) = (function("idle", ""), function("invalid", ""));
    idle["spec"]["deployment"] = json!({"spec": {"replicas": 0}});
    invalid["spec"]["handler"] = json!(7);
    let spec = json!({"function-name": "late", "schedule": "0 0 1 1 *"});
    let early = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "CronJobTrigger", "metadata": {"name": "early"}, "spec": spec});
    ns.put(&[idle, invalid, early]);
    let ready = ns.wait_until_ready("function/idle");
    let stuck = |object, code| {
        ns.wait_for_lasting_cause(object, code);
        ns.get(object).unwrap()
    };
    let invalid = stuck("function/invalid", "InvalidSpec");
    let (mut edited, mut failing) = (invalid.clone(), ready.clone());
    edited["metadata"]["generation"] = json!(2);
    let degraded = json!({"type": "Degraded", "status": "True", "message": "its calls fail"});
    failing["status"]["conditions"].as_array_mut().unwrap().insert(0, degraded);
    let cases = [
        (ready, "Healthy", ""),
        (invalid, "Degraded", "spec.handler"),
        (edited, "Progressing", "not looked at it"),
        (failing, "Degraded", "its calls fail"),
        (stuck("cronjobtrigger/early", "FunctionMissing"), "Progressing", "function/late"),
        (json!({"metadata": {"generation": 1}}), "Progressing", "not looked at it"),
    ];

    for names in Kind::ALL.iter().map(|kind| kind.names()) {
        let key = format!("resource.customizations.health.{}_{}", names.group, names.kind);
        for (object, health, words) in &cases {
            // By default, Argo CD gives a check none of the string library.
            let program = format!(
                "local check = assert(loadstring({}))\n\
                 local found = setfenv(check, {{obj = {}, ipairs = ipairs}})()\n\
                 print(found.status, found.message)",
                lua(&checks[&key]),
                lua(object)
            );
            let said = run_with_input(ns.command("lua5.1").arg("-"), &program).ok();
            assert!(said.starts_with(health) && said.contains(words), "{key}: {said}");
        }
    }
}
