//! The last good revision outlives whatever is done to the next one.

use std::process::Command;

use serde_json::{Value, json};

use super::{
    CONTAINER, SERVER, deploy, expose, hook, note, shop, wait_for_phase, wait_for_pods, with_image,
};
use crate::harness::{Namespace, eventually, registry_host, run, run_with_input};
use crate::operator::await_answer;

fn crashing(replicas: u32, strategy: Value) -> Value {
    let mut config = shop("broken", replicas, strategy);
    config.pointer_mut(CONTAINER).unwrap()["command"] = json!(["sh", "-c", "echo no luck; exit 1"]);
    config
}

fn scale(ns: &Namespace, replicas: u32) {
    ns.kubectl(["scale", "dc/shop", &format!("--replicas={replicas}")]).ok();
}

#[test]
fn a_revision_that_was_scaled_to_zero_proves_nothing() {
    let ns = Namespace::new();
    deploy(&ns, &shop("one", 1, json!({}))).ok();
    let url = expose(&ns, "one");
    ns.put(&[crashing(1, json!({}))]);
    ns.wait_for("rc/shop-2", "to have a pod", |it| it["status"]["replicas"] == 1);
    scale(&ns, 0);
    wait_for_phase(&ns, 2, "Pending");
    assert_eq!(ns.wait_until_ready("dc/shop")["status"]["lastGoodRevision"], 1);
    run(ns.command("oc").args(["rollout", "status", "dc/shop", "--timeout=1m"])).ok();
    ns.candor(["why", "dc/shop"]).ok();

    scale(&ns, 2);
    wait_for_pods(&ns, 1, 2);
    await_answer(&url, &[], 200, "one");
    ns.put(&[shop("three", 2, json!({}))]);
    wait_for_phase(&ns, 3, "Complete");
    ns.candor(["rollout", "undo", "dc/shop"]).ok();
    wait_for_phase(&ns, 4, "Complete");
    await_answer(&url, &[], 200, "one");
}

#[test]
fn recreate_goes_back_from_crashes_even_while_the_spec_is_invalid() {
    let ns = Namespace::new();
    let strategy = json!({"type": "Recreate"});
    deploy(&ns, &shop("one", 1, strategy.clone())).ok();
    ns.put(&[crashing(1, strategy)]);
    wait_for_phase(&ns, 2, "Running");
    ns.merge("dc/shop", json!({"spec": {"strategy": {"type": "Sideways"}}}));
    ns.wait_for_lasting_cause("dc/shop", "InvalidSpec");

    let failed = wait_for_phase(&ns, 2, "Failed");
    assert!(note(&failed, "candor.run/failure").contains("no luck"), "{failed:#}");
    wait_for_pods(&ns, 1, 1);
    assert_eq!(ns.kubectl(["get", "pods", "-oname", "-ldeployment=shop-2"]).ok(), "");
}

#[test]
fn a_certain_failure_ends_a_rolling_update_at_once() {
    let ns = Namespace::new();
    deploy(&ns, &shop("one", 1, json!({}))).ok();
    let mut config = shop("two", 1, json!({}));
    config.pointer_mut(CONTAINER).unwrap()["command"] = json!(["/absent"]);
    deploy(&ns, &config).fails(1, &["CommandNotFound"]);
    wait_for_phase(&ns, 2, "Failed");
    wait_for_pods(&ns, 2, 0);
    wait_for_pods(&ns, 1, 1);
}

#[test]
fn an_orphaned_hook_is_kept_or_replaced() {
    let ns = Namespace::new();
    let config = shop("one", 1, json!({"rollingParams": {"pre": hook("Abort", "true")}}));
    let hook_id = || ns.get("pod/shop-1-hook-pre").unwrap()["metadata"]["uid"].take();
    deploy(&ns, &config).ok();
    let first = hook_id();
    ns.kubectl(["delete", "dc/shop", "--cascade=orphan"]).ok();
    deploy(&ns, &config).ok();
    assert_eq!(hook_id(), first);

    ns.kubectl(["delete", "dc/shop", "--cascade=foreground"]).ok();
    deploy(&ns, &config).ok();
    assert_ne!(hook_id(), first);

    // One that no longer says whose it is cannot be deleted, so the status names it.
    ns.kubectl(["delete", "dc/shop", "--cascade=orphan"]).ok();
    ns.kubectl(["delete", "rc/shop-1"]).ok();
    ns.kubectl(["label", "pod/shop-1-hook-pre", "openshift.io/deployer-pod-for.name-"]).ok();
    ns.put(&[config]);
    ns.wait_for("dc/shop", "to name the pod", |it| {
        it["status"]["conditions"][0]["reason"] == "ChildConflict"
    });
    let why = ns.candor(["why", "dc/shop"]);
    assert!(why.stdout.contains("kubectl delete pod/shop-1-hook-pre"), "{why:?}");
    assert!(!why.stdout.contains("ControllerAbsent"), "{why:?}");
}

#[test]
fn a_manifest_without_replicas_keeps_the_count_and_can_take_it_back() {
    let ns = Namespace::new();
    let apply_and_expect = |replicas: Option<u32>, count: u32| {
        let mut config = shop("one", replicas.unwrap_or(0), json!({}));
        if replicas.is_none() {
            config["spec"].as_object_mut().unwrap().remove("replicas");
        }
        let apply = ["apply", "--server-side", "-f", "-"];
        run_with_input(ns.command("kubectl").args(apply), &config.to_string()).ok();
        ns.wait_until_ready("dc/shop");
        assert_eq!(ns.get("dc/shop --subresource=scale").unwrap()["spec"]["replicas"], count);
        wait_for_pods(&ns, 1, count);
    };
    apply_and_expect(None, 1);
    apply_and_expect(Some(2), 2);
    apply_and_expect(None, 2);
}

#[test]
fn a_revision_keeps_its_image_when_the_tag_moves() {
    let ns = Namespace::new();
    let image = format!("{}/{}/shop:live", registry_host(), ns.name);
    let point_tag_at = |source: &str| {
        let source = format!("docker://{}/library/{source}", registry_host());
        let copy = ["copy", "--src-tls-verify=false", "--dest-tls-verify=false", &source];
        run(Command::new("skopeo").args(copy).arg(format!("docker://{image}"))).ok();
    };
    let running = |number: u32| {
        eventually("one pod to run", || {
            let pods = ns.get(&format!("pods -ldeployment=shop-{number}")).ok_or("none")?;
            let status = &pods["items"][0]["status"]["containerStatuses"][0];
            let is_alone = pods["items"][1].is_null() && status["ready"] == true;
            let digest = status["imageID"].as_str().and_then(|id| id.split_once('@'));
            digest.filter(|_| is_alone).map(|it| it.1.to_owned()).ok_or(format!("{pods:#}"))
        })
    };
    point_tag_at("busybox:latest");
    // A pod that has Python is slow to be ready, so one that missed the first image can be replaced.
    let mut config = with_image(shop("one", 1, json!({"type": "Recreate"})), &image);
    let script = &mut config.pointer_mut(CONTAINER).unwrap()["command"][2];
    *script = json!(format!("trap exit TERM; which python && sleep 5; {SERVER}"));
    config.pointer_mut(CONTAINER).unwrap()["imagePullPolicy"] = json!("Always");
    deploy(&ns, &config).ok();
    let first = running(1);
    ns.wait_for("rc/shop-1", "to note its image", |it| {
        note(it, "candor.run/image-ids").contains("sha256:")
    });

    point_tag_at("python:3.12-slim");
    ns.kubectl(["delete", "pods", "-ldeployment=shop-1"]).ok();
    eventually("the first image to be back", || {
        (running(1) == first).then_some(()).ok_or("the pod has another".into())
    });
    ns.candor(["rollout", "latest", "dc/shop"]).ok();
    assert_ne!(running(2), first);
    wait_for_phase(&ns, 2, "Complete");
    ns.candor(["rollout", "undo", "dc/shop"]).ok();
    assert_eq!(running(3), first);
}
