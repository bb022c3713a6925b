//! What the last release made comes through `candor install` of this one, and through a restore.

mod restore;
mod shop;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::restore::Backup;
use self::shop::{function, object};
use crate::harness::{Namespace, binary, eventually, index, install_arguments, run, setting};
use crate::messages::broker::{Broker, PASSWORD};
use crate::operator::{http, ready};
use crate::soak::Finally;

/// These start only while `GATE` says so, and are the first in line.
const FRAGILE: [&str; 3] = ["a1", "a2", "a3"];
const GATE: &str = "/upgrade/gate";
const PACKAGE: &str = "upgraded";

#[test]
fn the_last_releases_workloads_come_through_an_upgrade() {
    let (ns, release, began) = (Namespace::exclusive(), setting("RELEASE"), Instant::now());
    let announce = |what: &str| println!("{:>4.0?} {what}", began.elapsed());
    // An upgrade may leave the release's store running, which later tests must not meet.
    let store = ["delete", "deployment/candor-store", "-ncandor-system"];
    let _store = Finally(|| drop(ns.kubectl(store)));
    run(ns.command(&release).args(install_arguments())).ok();
    announce("the release is installed");
    let (full, mut broker) = (ns.another(), Broker::on(&setting("HOST")));
    let _client = broker.start();
    full.kubectl(["create", "quota", "team", "--hard=pods=1,limits.cpu=4"]).ok();
    full.put(&[function("tight", "tight")]);
    add_functions(&ns, &broker);
    shop::create(&ns, &release);
    for object in
        ["function/a1", "function/a2", "function/a3", "function/deps", "natstrigger/orders"]
    {
        ns.wait_until_ready(object);
    }
    full.wait_until_ready("function/tight");
    ns.wait_for("function/sleeper", "to sleep", |it| it["status"]["asleep"] == true);
    let (backup, password) = (Backup::take(&ns, "-lteam=shop"), shop::password(&ns));
    let asleep = ns.get("deployment/sleeper").unwrap()["spec"].take();
    let old = operators_image(&ns);
    let has_old = |object: &str| ns.get(object).unwrap()["spec"].to_string().contains(&old);
    let followers =
        ["cronjob/trigger-yearly", "deployment/nats-trigger-orders", "deployment/model-split"];
    announce("its workloads are ready");

    let is_over = AtomicBool::new(false);
    let urls = ["a1", "deps", "plain", "busy", "model", "app"].map(|name| shop::url(&ns, name));
    let urls = Vec::from_iter(urls.into_iter().chain([shop::url(&full, "tight")]));
    thread::scope(|scope| {
        let stop = Finally(|| is_over.store(true, Ordering::Relaxed));
        let callers = urls.iter().map(|url| scope.spawn(|| failed_calls(url, &is_over, began)));
        let callers = Vec::from_iter(callers);
        let most_at_once = scope.spawn(|| most_starting_at_once(&ns, &old, &is_over));

        index().put(&format!("/{PACKAGE}/"), "");
        index().put(GATE, "closed");
        let installed = ns.candor(install_arguments());
        assert!(installed.stderr.contains("three at a time"), "{installed:?}");
        installed.ok();
        announce("this version is installed");
        for name in FRAGILE {
            let held = ns.wait_for(&format!("function/{name}"), "to tell of its upgrade", |it| {
                it["status"]["warnings"].to_string().contains("its upgrade fails")
            });
            assert_eq!(held["status"]["lastGoodRevision"], 1);
            ns.wait_until_ready(&format!("function/{name}"));
        }
        for workload in ["function/plain", "sdep/model"] {
            assert_eq!(shop::history(&ns, workload, "phase"), json!(["Complete", "Pending"]));
            ns.wait_until_ready(workload);
        }
        assert_eq!(followers.map(has_old), [true; 3]);

        announce("the upgrade has stopped, and its obstacle goes");
        index().put(GATE, "open");
        ns.kubectl(["delete", "pods", "-lcandor.run/trial", "--wait=false"]).ok();
        for workload in [
            "function/a1",
            "function/a2",
            "function/a3",
            "function/plain",
            "function/busy",
            "sdep/model",
        ] {
            wait_until_upgraded(&ns, workload);
        }
        for follower in followers {
            eventually(follower, || (!has_old(follower)).then_some(()).ok_or("old".into()));
        }
        ns.wait_until_ready("sdep/model");
        ns.wait_until_ready("natstrigger/orders");
        let held = full.wait_for("function/tight", "to name the quota", |it| {
            it["status"]["warnings"].to_string().contains("quota")
        });
        assert_eq!(ready(&held)["status"], "True", "{held:#}");
        announce("all that have room are upgraded");

        drop(stop);
        let failures = Vec::from_iter(callers.into_iter().flat_map(|it| it.join().unwrap()));
        assert!(failures.is_empty(), "{} calls failed: {failures:#?}", failures.len());
        assert_eq!(most_at_once.join().unwrap(), 3);
    });

    assert_eq!(ns.get("deployment/sleeper").unwrap()["spec"], asleep);
    assert_eq!(shop::call(&patient(), &shop::url(&ns, "sleeper")).unwrap(), "awake");
    full.merge("quota/team", json!({"spec": {"hard": {"pods": "3"}}}));
    let new = ns.another();
    backup.deploy(&new);
    ns.merge("function/plain", json!({"spec": function("plain", "two")["spec"]}));
    shop::wait_until_serving(&ns, "two", 2);
    ns.candor(["rollout", "undo", "function/plain", "--to-revision=1"]).ok();
    shop::undo(&ns, &["dc/app"]);
    shop::undo(&new, &["dc/app"]);
    shop::wait_until_serving(&ns, "one", 1);
    shop::wait_until_serving(&new, "one", 1);
    shop::deploy_app(&ns, &binary(), 1);
    assert_eq!(shop::password(&ns), password);
    assert!(ns.get("httptrigger/route").unwrap()["metadata"]["ownerReferences"].is_null());
    // The index still lacks their package.
    wait_until_upgraded(&ns, "function/deps");
    wait_until_upgraded(&ns, "function/sleeper");
    wait_until_upgraded(&full, "function/tight");
    let has_limits =
        |ns: &Namespace, name| ns.get(name).unwrap()["spec"].to_string().contains("limits");
    assert!(has_limits(&full, "deployment/tight") && !has_limits(&ns, "deployment/plain"));
    announce("all is well");
}

/// The fragile ones, two with dependencies, two that scale on demand, and a NATS trigger.
fn add_functions(ns: &Namespace, broker: &Broker) {
    index().publish_wheel(PACKAGE, "1.0.0", "");
    index().put(GATE, "open");
    let code = format!(
        "from urllib.request import urlopen\nassert urlopen('{}{GATE}').read() == b'open'\n\
         def main(event, context):\n    return 'started'\n",
        index().url
    );
    let mut objects = Vec::from(FRAGILE.map(|name| function(name, "")));
    for fragile in &mut objects {
        fragile["spec"]["function"] = json!(code);
    }
    let [mut deps, mut sleeper, mut busy] =
        ["deps", "sleeper", "busy"].map(|it| function(it, "awake"));
    deps["spec"]["deps"] = json!(PACKAGE);
    sleeper["spec"]["deps"] = json!(PACKAGE);
    sleeper["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "5s"});
    busy["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "10m"});
    objects.extend([deps, sleeper, busy]);
    let metadata = json!({"name": "login", "annotations": {"candor.run/nats-url": broker.url()}});
    let login = json!({"user": "app", "password": PASSWORD});
    objects.push(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}),
    );
    let spec = json!({
        "topic": "orders", "functionSelector": {"matchLabels": {"team": "shop"}},
        "url": broker.url(), "credentials-secret": "login",
    });
    objects.push(object("NATSTrigger", "orders", spec));
    ns.put(&objects);
}

fn operators_image(ns: &Namespace) -> String {
    let operator = ns.get("deployment/candor-operator -n candor-system").unwrap();
    operator["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().into()
}

#[track_caller]
fn wait_until_upgraded(ns: &Namespace, workload: &str) {
    ns.wait_for(workload, "to be upgraded", |it| it["status"]["lastGoodRevision"] == 2);
}

/// For a call that waits for a pod to start.
fn patient() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(90))).build().into()
}

/// Calls over one kept connection, and never retries.
fn failed_calls(url: &str, is_over: &AtomicBool, began: Instant) -> Vec<String> {
    let (agent, mut failures) = (http(), Vec::new());
    while !is_over.load(Ordering::Relaxed) {
        let failure = shop::call(&agent, url).err();
        failures.extend(failure.map(|error| format!("{:.1?} {url}: {error}", began.elapsed())));
        thread::sleep(Duration::from_millis(100));
    }
    failures
}

/// Counts the workloads that have a pod of the new Candor which is not ready yet.
fn most_starting_at_once(ns: &Namespace, old_image: &str, is_over: &AtomicBool) -> usize {
    let is_starting = |pod: &&Value| {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        pod["metadata"]["deletionTimestamp"].is_null()
            && !pod["spec"].to_string().contains(old_image)
            && !conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    let mut most = 0;
    while !is_over.load(Ordering::Relaxed) {
        let pods = ns.get("pods").unwrap();
        let starting = pods["items"].as_array().unwrap().iter().filter(is_starting);
        let workloads = starting.filter_map(|pod| {
            let names = ["function", "seldon-deployment-id", "candor.run/consumer"];
            names.iter().find_map(|name| pod["metadata"]["labels"][name].as_str())
        });
        most = most.max(BTreeSet::from_iter(workloads).len());
        thread::sleep(Duration::from_secs(1));
    }
    most
}
