//! SeldonDeployments: their state, their graphs across pods, and canaries.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use serde_json::{Value, json};

use super::http;
use crate::harness::{Namespace, eventually};

pub(super) fn model(name: &str, predictors: Value) -> Value {
    json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": name}, "spec": {"predictors": predictors},
    })
}

/// A unit that adds its name to the text that it is sent, after `delay` seconds.
pub(super) fn container(name: &str, delay: u32) -> Value {
    let command = ["python", "-c", include_str!("fixtures/unit.py"), &delay.to_string()];
    json!({"name": name, "image": "python:3.12-slim", "command": command})
}

pub(super) fn predictor(name: &str, traffic: u32, delay: u32) -> Value {
    let pod = json!({"spec": {"containers": [container(name, delay)], "terminationGracePeriodSeconds": 12}});
    json!({"name": name, "traffic": traffic, "graph": {"name": name, "type": "MODEL"}, "componentSpecs": [pod]})
}

pub(super) fn predict(agent: &ureq::Agent, service: &str) -> Result<String, String> {
    let request =
        agent.post(format!("{service}api/v1.0/predictions")).content_type("application/json");
    let mut response = request.send(r#"{"strData": ""}"#).map_err(|error| error.to_string())?;
    let body = response.body_mut().read_to_string().map_err(|error| error.to_string())?;
    let answer = serde_json::from_str::<Value>(&body).ok().filter(|_| response.status() == 200);
    answer.and_then(|answer| Some(answer["strData"].as_str()?.to_owned())).ok_or(body)
}

#[track_caller]
fn await_prediction(service: &str, expected: &str) {
    eventually(&format!("{service} to answer {expected:?}"), || {
        predict(&http(), service).and_then(|text| if text == expected { Ok(()) } else { Err(text) })
    });
}

#[test]
fn a_field_reference_becomes_available_and_then_causes_no_writes() {
    let ns = Namespace::new();
    ns.apply(include_str!("fixtures/field-reference.yaml"));
    let status = ns.wait_until_ready("sdep/scorer")["status"].take();
    assert_eq!(status["state"], "Available");
    assert_eq!(
        status["deploymentStatus"],
        json!({"scorer-main-0-model": {"replicas": 1, "availableReplicas": 1}})
    );
    assert_eq!(
        status["serviceStatus"]["scorer-main"]["grpcEndpoint"],
        format!("scorer-main.{}:5001", ns.name)
    );
    let node = ns.get("pods").unwrap()["items"][0]["status"]["hostIP"].take();
    for service in ["scorer", "scorer-main"] {
        await_prediction(&ns.address_of(service), node.as_str().unwrap());
    }

    // The operator puts the Service back only after it has looked at every other child.
    ns.wait_for_event("Ready");
    let before = ns.operator_writes().len();
    ns.merge("service/scorer", json!({"spec": {"selector": {"seldon-app": "other"}}}));
    ns.wait_for_event("Restored");
    let writes = ns.operator_writes().split_off(before);
    assert!(
        writes.iter().all(|write| write.contains("/services/scorer?") || write.contains("/events")),
        "{writes:#?}"
    );

    ns.kubectl(["scale", "sdep/scorer", "--replicas=0"]).ok();
    ns.kubectl([
        "patch",
        "sdep/scorer",
        "--type=json",
        "-p",
        r#"[{"op": "remove", "path": "/spec/predictors/0/replicas"}]"#,
    ])
    .ok();
    let status = ns.wait_until_ready("sdep/scorer")["status"].take();
    assert_eq!((&status["state"], &status["replicas"]), (&json!("Available"), &json!(0)));
}

#[test]
fn a_graph_spans_pods_and_a_broken_edit_fails_while_the_old_pods_serve() {
    let ns = Namespace::new();
    let chain = |second: Value| {
        let graph = json!({"name": "first", "type": "TRANSFORMER", "children": [{"name": second["name"], "type": "MODEL"}]});
        let scaled = json!({"spec": {"containers": [second]}, "hpaSpec": {"maxReplicas": 2}, "pdbSpec": {"maxUnavailable": 1}});
        model(
            "chain",
            json!([{"name": "p", "graph": graph, "componentSpecs": [{"spec": {"containers": [container("first", 0)]}}, scaled]}]),
        )
    };
    ns.put(&[chain(container("second", 0))]);
    ns.wait_until_ready("sdep/chain");
    let service = ns.address_of("chain");
    await_prediction(&service, "/first/second");
    assert!(ns.get("hpa/chain-p-1-second").is_some() && ns.get("pdb/chain-p-1-second").is_some());

    let mut broken = container("second", 0);
    broken["image"] = json!("python:absent");
    ns.put(&[chain(broken)]);
    let message = ns.wait_for_lasting_cause("sdep/chain", "ImageNotFound");
    let status = ns.get("sdep/chain").unwrap()["status"].take();
    assert_eq!((&status["state"], &status["description"]), (&json!("Creating"), &json!(message)));
    await_prediction(&service, "/first/second");

    ns.put(&[chain(container("third", 0))]);
    await_prediction(&service, "/first/third");
    for gone in ["deployment/chain-p-1-second", "service/chain-p-second", "hpa/chain-p-1-second"] {
        ns.wait_until_gone(gone);
    }
}

#[test]
fn a_canary_gets_its_share_and_moves_without_a_lost_call_or_a_restart() {
    let ns = Namespace::new();
    let mut shadow = predictor("slow", 0, 600);
    shadow["shadow"] = json!(true);
    let canary = |share| {
        model(
            "shop",
            json!([predictor("main", 100 - share, 0), predictor("canary", share, 0), shadow]),
        )
    };
    ns.put(&[model("shop", json!([predictor("main", 100, 0)]))]);
    ns.wait_until_ready("sdep/shop");
    let service = ns.address_of("shop");
    await_prediction(&service, "/main");

    let canary_percent = |calls: u32| {
        let (agent, mut counts) = (http(), BTreeMap::<_, u32>::new());
        (0..calls)
            .for_each(|_| *counts.entry(predict(&agent, &service).unwrap()).or_default() += 1);
        assert!(!counts.contains_key("/slow"));
        f64::from(counts.get("/canary").copied().unwrap_or(0)) * 100.0 / f64::from(calls)
    };
    let model_pods = || {
        ns.kubectl([
            "get",
            "pods",
            "-l",
            "seldon-app",
            "-o",
            "jsonpath={..metadata.uid} {..restartCount}",
        ])
        .ok()
    };
    let done = AtomicBool::new(false);
    scope(|threads| {
        threads.spawn(|| {
            let kept_alive = http();
            while !done.load(Ordering::Relaxed) {
                predict(&kept_alive, &service).unwrap();
                predict(&http(), &service).unwrap();
            }
        });
        let edits = threads.spawn(|| {
            ns.put(&[canary(10)]);
            ns.wait_until_ready("sdep/shop");
            for name in ["shop-canary", "shop"] {
                await_prediction(&ns.address_of(name), "/canary");
            }
            let (share, pods) = (canary_percent(5000), model_pods());
            assert!((8.0..=12.0).contains(&share), "{share}");
            assert!(
                ns.kubectl(["logs", "deployment/shop-slow-0-slow", "-c", "slow"])
                    .ok()
                    .contains("called")
            );

            ns.put(&[canary(50)]);
            ns.wait_until_ready("sdep/shop");
            ns.wait_for("pods -l candor.run/splits", "to be only the new ones", |pods| {
                pods["items"][2].is_null()
            });
            let share = canary_percent(500);
            assert!((44.0..=56.0).contains(&share), "{share}");
            assert_eq!(model_pods(), pods);

            ns.put(&[model("shop", json!([predictor("main", 100, 0)]))]);
            ns.wait_until_gone("pods -l candor.run/splits");
            assert_eq!(canary_percent(50), 0.0);
        });
        let edited = edits.join();
        done.store(true, Ordering::Relaxed);
        edited.unwrap();
    });
}
