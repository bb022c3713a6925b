//! What the operator relies on. It has a Deployment, its ReplicaSets, pods and events, and no more.

use candor_api::{Code, LastWords, Origin};
use candor_why::{Evidence, Finding, Subject, diagnose, refusal};
use serde_json::{Value, json};

use crate::Scenario;

fn first_finding(scenario: &mut Scenario) -> Option<Finding> {
    let mut evidence = Evidence::new(scenario.now());
    let subject = Subject::of(scenario.first("Deployment"));
    for object in scenario.objects() {
        if ["Deployment", "ReplicaSet", "Pod", "Event"].iter().any(|kind| object["kind"] == *kind) {
            evidence.add(object.clone());
        }
    }
    diagnose(&evidence, &subject).findings.into_iter().next()
}

#[test]
fn pods_are_explained_without_logs_nodes_or_secrets() {
    for (name, code, clears) in [
        ("image-tag-not-found", Code::ImageNotFound, false),
        ("cpu-request-too-large", Code::InsufficientResources, true),
        ("pod-security-rejects-pods", Code::PodSecurityDenied, false),
        ("default-request-exceeds-quota", Code::QuotaExceeded, false),
        ("configmap-key-missing", Code::ConfigMissing, false),
        ("ingress-to-missing-secret-key", Code::ConfigMissing, false),
        ("memory-limit-exceeded", Code::OutOfMemory, false),
        ("slow-pull-through-mirror", Code::ImagePullSlow, true),
        ("liveness-before-start", Code::LivenessKillsStartup, false),
    ] {
        let finding = first_finding(&mut Scenario::named(name)).expect(name);
        assert_eq!((finding.code, finding.clears_by_itself()), (code, clears), "{name}");
    }
}

#[test]
fn a_cause_is_certain_only_if_nothing_outside_the_revision_could_mend_it() {
    for (name, is_certain) in [
        ("command-not-in-image", true),
        ("image-tag-not-found", false),
        ("configmap-key-missing", false),
        ("default-request-exceeds-quota", false),
        ("application-throws-at-start", false),
        ("memory-limit-exceeded", false),
    ] {
        assert_eq!(first_finding(&mut Scenario::named(name)).unwrap().is_certain(), is_certain);
    }
    let secret = json!([{"secretRef": {"name": "db"}}]);
    for (origin, sources, is_certain) in [
        (Origin::Revision, &secret, true),
        (Origin::RevisionOrConfig, &secret, false),
        (Origin::RevisionOrConfig, &json!([]), true),
        (Origin::Unknown, &json!([]), false),
    ] {
        let mut scenario = Scenario::named("application-throws-at-start");
        let message = format!("[ApplicationCrashed] it failed\nfix: mend it\n{}", origin.line());
        let pod = scenario.first("Pod");
        pod["spec"]["containers"][0] = json!({"name": "billing", "envFrom": sources});
        pod["status"]["containerStatuses"][0]["state"] =
            json!({"terminated": {"exitCode": 1, "message": message}});
        assert_eq!(first_finding(&mut scenario).unwrap().is_certain(), is_certain, "{origin:?}");
    }
}

#[test]
fn an_earlier_revision_is_not_held_against_the_current_one() {
    let mut scenario = Scenario::named("image-tag-not-found");
    scenario.first("Deployment")["metadata"]["generation"] = json!(99);
    assert_eq!(first_finding(&mut scenario), None);

    let mut scenario = Scenario::named("image-tag-not-found");
    let annotations = &mut scenario.first("Deployment")["metadata"]["annotations"];
    annotations["deployment.kubernetes.io/revision"] = json!("1");
    assert_eq!(first_finding(&mut scenario), None);
}

#[test]
fn last_words_hold_through_every_state_of_a_crash_loop() {
    let words = LastWords {
        code: Code::DnsFailing,
        summary: "its dependencies cannot be installed".into(),
        evidence: vec!["Temporary failure in name resolution".into()],
        fix: "repair DNS".into(),
    };
    let mut scenario = Scenario::named("application-throws-at-start");
    let now = scenario.now();
    let ended = json!({"terminated": {
        "exitCode": 1, "message": words.to_string(), "startedAt": now, "finishedAt": now,
    }});
    for (restarts, state, last) in [
        (0, ended.clone(), Value::Null),
        (1, json!({"waiting": {"reason": "CrashLoopBackOff"}}), ended.clone()),
        (2, json!({"running": {"startedAt": now}}), ended.clone()),
    ] {
        scenario.first("Pod")["status"]["containerStatuses"][0] = json!({
            "name": "billing", "restartCount": restarts, "state": state, "lastState": last,
        });
        let finding = first_finding(&mut scenario).unwrap();
        assert_eq!((finding.code, &finding.summary), (words.code, &words.summary));
        assert_eq!(finding.key_evidence(), Some("Temporary failure in name resolution"));
        assert!(!finding.clears_by_itself());
    }
}

#[test]
fn the_fix_in_last_words_is_kept_whatever_else_is_known_of_dns() {
    let words = LastWords {
        code: Code::DnsFailing,
        summary: "its dependencies cannot be installed".into(),
        evidence: Vec::new(),
        fix: "check the host in PIP_INDEX_URL".into(),
    };
    let mut scenario = Scenario::named("application-throws-at-start");
    scenario.first("Pod")["status"]["containerStatuses"][0]["state"] =
        json!({"terminated": {"exitCode": 1, "message": words.to_string()}});
    scenario.objects().push(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "closed", "namespace": "scenario"},
        "spec": {"podSelector": {}, "policyTypes": ["Egress"]},
    }));
    for (policy, added) in [("Default", "dnsPolicy"), ("ClusterFirst", "port 53")] {
        scenario.first("Pod")["spec"]["dnsPolicy"] = json!(policy);
        let fix = scenario.report().findings.remove(0).fix;
        assert!(fix.contains(&words.fix) && fix.contains(added), "{fix}");
    }
}

#[test]
fn a_refusal_is_explained_by_its_message_alone() {
    for (message, code) in [
        (
            r#"deployments.apps "a" is forbidden: User "system:serviceaccount:n:s" cannot patch resource "deployments" in API group "apps" in the namespace "n""#,
            Some(Code::PermissionMissing),
        ),
        (
            r#"services "a" is forbidden: exceeded quota: q, requested: services=1, used: services=0, limited: services=0"#,
            Some(Code::QuotaExceeded),
        ),
        (
            r#"admission webhook "a.example.com" denied the request: exceeded quota"#,
            Some(Code::PolicyDenied),
        ),
        (
            r#"Internal error occurred: failed calling webhook "a.example.com": EOF"#,
            Some(Code::WebhookUnreachable),
        ),
        (
            r#"Service "a" is invalid: spec.ports[0].port: Invalid value: 0"#,
            Some(Code::ChildRejected),
        ),
        ("etcdserver: request timed out", None),
    ] {
        assert_eq!(refusal(message).map(|finding| finding.code), code, "{message}");
    }
}
