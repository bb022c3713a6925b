//! Snapshots, and what kubectl writes.

use candor_api::Code;
use candor_why::{Evidence, Question};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Scenario, load};

#[test]
fn a_snapshot_holds_no_credentials() {
    let variable = |name, value| json!({"name": name, "value": value});
    let container = json!({
        "name": "main",
        "args": ["--password=hidden-1", "--api-token", "hidden-2", "--region", "shown-1"],
        "env": [
            variable("DB_PASSWORD", "hidden-3"),
            variable("DB_URL", "postgres://shown-2:hidden-4@db/shop"),
            variable("TOKEN_FILE", "shown-3"),
        ],
    });
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "hidden-5"});
    let metadata = json!({"name": "a", "namespace": "n", "annotations": applied});
    let objects = json!({"items": [
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"shown-4": "hidden-6"}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "hidden-7"}},
        {"apiVersion": "example.com/v1", "kind": "Site", "metadata": metadata, "spec": {"apiKey": "hidden-8"}},
    ]});
    let log = "==== START logs for container main of pod n/a ====\nshown-5 hidden-3\n==== END logs for container main of pod n/a ====";
    let snapshot = load(&format!("{objects}\n{log}\n")).snapshot();
    assert!(!snapshot.contains("hidden-"), "{snapshot}");
    assert!((1..=5).all(|number| snapshot.contains(&format!("shown-{number}"))), "{snapshot}");
}

#[test]
fn a_secret_that_a_program_prints_is_hidden() {
    let mut scenario = Scenario::named("application-throws-at-start");
    let pod = scenario.first("Pod");
    pod["status"]["containerStatuses"][0]["lastState"] = Value::Null;
    pod["status"]["containerStatuses"][0]["state"] =
        json!({"terminated": {"exitCode": 1, "message": "cannot log in to scenario: hidden-1"}});
    let place =
        format!("container billing of pod scenario/{}", pod["metadata"]["name"].as_str().unwrap());
    scenario.objects().push(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "scenario"},
        "data": {"pin": "aGlkZGVuLTE="},
        "stringData": {"file": "hidden-2\nhidden-2-and-more\n", "host": "scenario"},
    }));
    let said = "\u{1b}[31mERROR\u{1b}[0m hidden-2-and-more {\"token\": \"hidden-3\"}";
    let objects = json!({"items": scenario.objects()});
    let evidence = load(&format!(
        "{objects}\n==== START logs for {place} ====\n{said}\n==== END logs for {place} ====\n"
    ));
    let report = scenario.question().answer(&evidence).unwrap();
    assert_eq!(
        report.findings[0].evidence[..2],
        ["cannot log in to scenario: REDACTED", r#"log: ERROR REDACTED {"token": "REDACTED"}"#]
    );
    assert!(!evidence.snapshot().contains("hidden-"));
}

#[test]
fn a_snapshot_has_what_a_pod_printed_only_if_its_secrets_can_be_hidden() {
    let metadata = json!({"name": "a", "namespace": "n"});
    let run = json!({"startedAt": "2020-01-02T00:00:00Z", "message": "said: b'p\\xc3\\xa4ss'"});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"containers": [{"name": "main", "args": ["päss"], "envFrom": [{"secretRef": {"name": "a"}}]}]},
        "status": {"containerStatuses": [{"name": "main", "lastState": {"terminated": run}}]},
    });
    let secret = |written| {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"pin": "päss"}});
        secret["metadata"]["managedFields"] = json!([{"time": written}]);
        secret
    };
    let place = "container main of pod n/a";
    let log = format!(
        "==== START logs for {place} ====\nsaid: p%C3%A4ss\n==== END logs for {place} ===="
    );
    let snapshot =
        |secret| load(&format!("{}\n{log}\n", json!({"items": [pod, secret]}))).snapshot();

    let saved = snapshot(secret("2020-01-01T00:00:00Z"));
    assert!(
        saved.contains("said: b'REDACTED'")
            && saved.contains("said: REDACTED")
            && !saved.contains("päss"),
        "{saved}"
    );
    // It was changed after the container had started, or was not read.
    for saved in [secret("2020-01-03T00:00:00Z"), Value::Null].map(snapshot) {
        assert!(!saved.contains("said") && saved.contains("unknown values of secret/a"), "{saved}");
    }
}

#[test]
fn an_owner_that_a_dump_lacks_points_to_its_pod() {
    let mut scenario = Scenario::named("statefulset-pinned-after-revert");
    scenario.objects().retain(|object| object["kind"] == "Pod");
    let evidence = load(&json!({"items": scenario.objects()}).to_string());
    let report = scenario.question().answer(&evidence).unwrap();
    assert!(report.waiting[0].contains("was not read; ask about its pod/"), "{report}");
}

#[test]
fn yaml_from_kubectl_is_enough_and_proves_nothing_absent_that_it_lacks() {
    let mut scenario = Scenario::named("ingress-to-missing-secret-key");
    scenario.objects().retain(|object| object["kind"] != "Secret");
    let documents: Vec<_> = scenario.objects().iter().map(|it| format!("---\n{it}\n")).collect();
    let report = scenario.question().answer(&load(&documents.concat())).unwrap();
    assert_eq!(report.findings[0].summary, r#"secret/signing has no key "private.pem""#);
}

#[test]
fn many_pods_with_one_cause_give_one_finding() {
    let mut pod = Scenario::named("cpu-request-too-large").first("Pod").take();
    pod["metadata"]["ownerReferences"] = Value::Null;
    let mut evidence = Evidence::new(Timestamp::now());
    for number in 0..50 {
        pod["metadata"]["name"] = json!(format!("p{number:02}"));
        evidence.add(pod.clone());
    }
    let findings = Question::Cluster.answer(&evidence).unwrap().findings;
    assert_eq!(
        findings.iter().map(|it| it.code).collect::<Vec<_>>(),
        [Code::InsufficientResources]
    );
    assert_eq!(findings[0].evidence.last().unwrap(), "the same holds for pod/p01 and 48 more");
}

#[test]
fn other_files_are_refused_by_name() {
    for text in ["", "just words", "{\"kind\": ", "a: [", "{\"candor\": 1}"] {
        let error = Evidence::from_files(&[("odd.txt".into(), text.into())], Timestamp::now());
        assert!(error.unwrap_err().to_string().starts_with("cannot read odd.txt: "), "{text}");
    }
}
