//! DeploymentConfigs, rolled out by the operator.

mod last_good;
mod resilience;
mod strategies;
mod triggers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Namespace, Ran};
use crate::operator::{await_answer, fetch, http};

/// Like most servers, it stops listening the moment that it is told to.
const SERVER: &str =
    "trap 'exit 0' TERM; echo $VERSION >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait";
const CONTAINER: &str = "/spec/template/spec/containers/0";

/// The config `shop`, whose pods answer with `version`.
fn shop(version: &str, replicas: u32, strategy: Value) -> Value {
    let container = json!({
        "name": "web", "image": "busybox", "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", SERVER],
        "env": [{"name": "VERSION", "value": version}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
    });
    let template =
        json!({"metadata": {"labels": {"app": "shop"}}, "spec": {"containers": [container]}});
    json!({
        "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig",
        "metadata": {"name": "shop"},
        "spec": {"replicas": replicas, "strategy": strategy, "template": template},
    })
}

fn with_image(mut config: Value, image: &str) -> Value {
    config.pointer_mut(CONTAINER).unwrap()["image"] = json!(image);
    config
}

fn hook(policy: &str, script: &str) -> Value {
    json!({"failurePolicy": policy, "execNewPod": {"command": ["sh", "-c", script]}})
}

fn deploy(ns: &Namespace, config: &Value) -> Ran {
    ns.write("shop.yaml", config.to_string());
    ns.candor(["deploy", "shop.yaml", "--timeout=2m"])
}

/// Gives `shop` a Service, and returns its address once it answers.
fn expose(ns: &Namespace, version: &str) -> String {
    let spec = json!({"selector": {"app": "shop"}, "ports": [{"port": 8080}]});
    ns.put(&[
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}, "spec": spec}),
    ]);
    let url = ns.address_of("shop");
    await_answer(&url, &[], 200, version);
    url
}

fn note<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

#[track_caller]
fn wait_for_phase(ns: &Namespace, number: u32, phase: &str) -> Value {
    ns.wait_for(&format!("rc/shop-{number}"), &format!("to be {phase}"), |controller| {
        note(controller, "openshift.io/deployment.phase") == phase
    })
}

#[track_caller]
fn wait_for_pods(ns: &Namespace, number: u32, count: u32) {
    ns.wait_for(&format!("rc/shop-{number}"), &format!("to have {count} pods"), |controller| {
        let status = &controller["status"];
        controller["spec"]["replicas"] == count
            && status["replicas"] == count
            && status["availableReplicas"].as_u64().unwrap_or(0) == u64::from(count)
    });
}

fn condition<'a>(config: &'a Value, kind: &str) -> &'a Value {
    config["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap()
}

/// Calls `url` over fresh connections for as long as `work` takes. Asserts that every call
/// succeeds, and gives the answers in order.
#[track_caller]
fn under_load(url: &str, work: impl FnOnce()) -> Vec<String> {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    let calls = thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let (agent, mut calls) = (http(), Vec::new());
            while !is_done.load(Ordering::Relaxed) {
                calls.push(fetch(&agent, url, &[("connection", "close")]));
                thread::sleep(Duration::from_millis(10));
            }
            calls
        });
        let finish = Finish(&is_done);
        work();
        drop(finish);
        caller.join().unwrap()
    });
    let lost: Vec<_> = calls.iter().filter(|call| !matches!(call, Ok((200, _)))).collect();
    assert!(lost.is_empty() && !calls.is_empty(), "of {} calls, lost {lost:?}", calls.len());
    calls.into_iter().flatten().map(|(_, body)| body.trim().to_owned()).collect()
}
