//! Pulls that go through a node's mirror.

use candor_api::Code;
use candor_why::{Finding, PULL_PROGRESS, State};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::Scenario;

/// The finding once the pull has run for `began` seconds, `reported` seconds after the last figures.
fn finding(began: i64, reported: i64) -> Option<Finding> {
    let mut scenario = Scenario::named("slow-pull-through-mirror");
    let now = scenario.now();
    for (reason, age) in [("Pulling", began), (PULL_PROGRESS, reported)] {
        let is_it = |it: &&mut Value| {
            it["reason"] == reason && it["involvedObject"]["fieldPath"] == "spec.containers{main}"
        };
        let event = scenario.objects().iter_mut().find(is_it).unwrap();
        event["lastTimestamp"] = json!(now - SignedDuration::from_secs(age));
    }
    let report = scenario.report();
    assert_eq!(report.state, State::Progressing);
    report.findings.into_iter().next()
}

#[test]
fn figures_show_at_once_and_only_while_they_are_current() {
    for (began, reported, has_figures) in [
        (4, 1, Some(true)),
        (300, 20, Some(true)),
        // The mirror has died, and containerd pulls from the registry.
        (300, 60, Some(false)),
        // They are of an earlier attempt.
        (35, 40, Some(false)),
        (4, 10, None),
    ] {
        let found = finding(began, reported).map(|finding| {
            assert!(finding.code == Code::ImagePullSlow && finding.clears_by_itself());
            finding.key_evidence().unwrap().contains("MB/s from")
        });
        assert_eq!(found, has_figures, "{began} {reported}");
    }
}

#[test]
fn a_mirror_that_is_down_is_not_taken_for_the_registry() {
    let mut scenario = Scenario::named("image-tag-not-found");
    // What containerd 1.6 says of an absent tag then.
    let message = r#"failed to resolve reference "docker.io/library/busybox:absent": failed to do request: Head "http://127.0.0.1:5050/v2/library/busybox/manifests/absent?ns=docker.io": dial tcp 127.0.0.1:5050: connect: connection refused"#;
    for pod in scenario.objects().iter_mut().filter(|object| object["kind"] == "Pod") {
        pod["status"]["containerStatuses"][0]["state"] =
            json!({"waiting": {"reason": "ErrImagePull", "message": message}});
    }
    let finding = scenario.report().findings.remove(0);
    assert!(finding.code == Code::CauseUnknown && finding.fix.contains("mirror"), "{finding}");
}

#[test]
fn an_images_name_is_not_read_as_the_error() {
    let mut scenario = Scenario::named("image-tag-not-found");
    let pod = scenario.first("Pod");
    let image = "registry.example/x509-exporter:1";
    let message = format!(
        "rpc error: code = NotFound desc = failed to resolve reference: {image}: not found"
    );
    pod["spec"]["containers"][0]["image"] = json!(image);
    pod["status"]["containerStatuses"][0]["state"] =
        json!({"waiting": {"reason": "ErrImagePull", "message": message}});
    assert_eq!(scenario.report().findings[0].code, Code::ImageNotFound);
}
