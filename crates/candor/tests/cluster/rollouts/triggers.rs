//! What starts a revision. These need no pods, so each revision rests in `Pending`.

use serde_json::{Value, json};

use super::{CONTAINER, note, shop, wait_for_phase, with_image};
use crate::harness::Namespace;

fn image(version: char) -> String {
    format!("registry.example/shop@sha256:{}", version.to_string().repeat(64))
}

fn tag(ns: &Namespace, version: char) {
    let from = json!({"kind": "DockerImage", "name": image(version)});
    ns.put(&[json!({
        "apiVersion": "image.openshift.io/v1", "kind": "ImageStream",
        "metadata": {"name": "shop"}, "spec": {"tags": [{"name": "latest", "from": from}]},
    })]);
}

fn following(from: Value, version: &str, strategy: Value) -> Value {
    let mut config = with_image(shop(version, 0, strategy), " ");
    let params = json!({"automatic": true, "containerNames": ["web"], "from": from});
    config["spec"]["triggers"] =
        json!([{"type": "ConfigChange"}, {"type": "ImageChange", "imageChangeParams": params}]);
    config
}

#[track_caller]
fn assert_revision(ns: &Namespace, number: u32, reason: &str, version: char) {
    let controller = wait_for_phase(ns, number, "Pending");
    assert_eq!(note(&controller, "openshift.io/deployment.status-reason"), reason);
    assert_eq!(controller.pointer(CONTAINER).unwrap()["image"], image(version));
}

#[test]
fn a_tag_starts_revisions_and_never_touches_the_spec() {
    let ns = Namespace::new();
    let foreign = json!({"name": "shop:latest", "namespace": "kube-system"});
    ns.put(&[following(foreign, "one", json!({}))]);
    assert!(
        ns.wait_for_lasting_cause("dc/shop", "ImageTriggerUnresolved").contains("does not share")
    );

    let to = json!({"kind": "ImageStreamTag", "name": "released:latest"});
    let promote =
        json!({"rollingParams": {"post": {"failurePolicy": "Abort", "tagImages": [{"to": to}]}}});
    let config = |version| following(json!({"name": "shop:latest"}), version, promote.clone());
    ns.put(&[config("one")]);
    let message = ns.wait_for_lasting_cause("dc/shop", "ImageTriggerUnresolved");
    assert!(message.contains("candor tag IMAGE shop:latest"), "{message}");

    tag(&ns, 'a');
    assert_revision(&ns, 1, "image change", 'a');
    tag(&ns, 'b');
    assert_revision(&ns, 2, "image change", 'b');
    let released = ns.get("imagestream/released").unwrap();
    assert_eq!(released["spec"]["tags"][0]["from"]["name"], image('b'));
    assert_eq!(ns.wait_until_ready("dc/shop").pointer(CONTAINER).unwrap()["image"], " ");

    ns.kubectl(["annotate", "dc/shop", "candor.run/revision=3", "candor.run/undo=3=1"]).ok();
    assert_revision(&ns, 3, "undo to revision 1", 'a');
    ns.put(&[config("two")]);
    assert_revision(&ns, 4, "config change", 'a');
    tag(&ns, 'c');
    assert_revision(&ns, 5, "image change", 'c');
}

#[test]
fn what_looks_like_a_hang_is_explained_and_history_is_kept_within_its_limit() {
    let ns = Namespace::new();
    let manual = |version| {
        let mut config = shop(version, 0, json!({}));
        (config["spec"]["triggers"], config["spec"]["revisionHistoryLimit"]) =
            (json!([]), json!(1));
        config
    };
    let request = |number: u32| {
        ns.kubectl([
            "annotate",
            "--overwrite",
            "dc/shop",
            &format!("candor.run/revision={number}"),
        ])
        .ok();
    };
    ns.put(&[manual("one")]);
    assert!(ns.wait_for_lasting_cause("dc/shop", "RolloutNotTriggered").contains("rollout latest"));
    request(1);
    let warnings = ns.wait_until_ready("dc/shop")["status"]["warnings"].to_string();
    assert!(warnings.contains("spec.replicas is 0"), "{warnings}");

    ns.merge("dc/shop", json!({"spec": {"paused": true}}));
    request(2);
    ns.wait_for_lasting_cause("dc/shop", "RolloutPaused");
    assert!(ns.get("rc/shop-2").is_none());
    ns.merge("dc/shop", json!({"spec": {"paused": false}}));
    wait_for_phase(&ns, 2, "Pending");
    request(3);
    wait_for_phase(&ns, 3, "Pending");
    ns.wait_until_gone("rc/shop-1");

    // A config that is made again takes up the revisions that it left behind.
    ns.kubectl(["delete", "dc/shop", "--cascade=orphan"]).ok();
    ns.put(&[manual("one")]);
    let config = ns.wait_until_ready("dc/shop");
    assert_eq!(config["status"]["latestVersion"], 3);
    let owner = &ns.get("rc/shop-2").unwrap()["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], config["metadata"]["uid"]);
}

#[test]
fn a_trigger_that_is_not_automatic_waits_for_a_request_or_an_edit_of_the_image() {
    let ns = Namespace::new();
    let mut config = following(json!({"name": "shop:latest"}), "one", json!({}));
    config["spec"]["triggers"][1]["imageChangeParams"]["automatic"] = json!(false);
    tag(&ns, 'a');
    ns.put(&[config.clone()]);
    assert!(
        ns.wait_for_lasting_cause("dc/shop", "RolloutNotTriggered").contains("automatic: false")
    );
    ns.candor(["rollout", "latest", "dc/shop"]).ok();
    assert_revision(&ns, 1, "manual change", 'a');

    tag(&ns, 'b');
    ns.put(&[with_image(config, &image('c'))]);
    assert_revision(&ns, 2, "image change", 'c');
    ns.candor(["rollout", "undo", "dc/shop", "--to-revision=1"]).ok();
    assert_revision(&ns, 3, "undo to revision 1", 'a');
    assert_eq!(ns.wait_until_ready("dc/shop")["status"]["latestVersion"], 3);
}
