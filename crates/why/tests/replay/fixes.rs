//! No fix loses data on a guess.

use candor_api::Code;
use candor_why::{Question, Report, State, refusal};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{Scenario, load};

fn about(objects: &[Value]) -> Report {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (kind, name) = (text(&objects[0]["kind"]), text(&objects[0]["metadata"]["name"]));
    let question = Question::Object { kind, name, namespace: "shop".into() };
    question.answer(&load(&json!({"items": objects}).to_string())).unwrap()
}

#[test]
fn no_scenario_is_told_to_delete_what_holds_data_or_anything_on_a_guess() {
    let mut deletions = 0;
    for scenario in Scenario::all() {
        for found in scenario.report().findings {
            let (name, fix) = (&scenario.name, &found.fix);
            assert!(!fix.contains("--force") && !fix.contains(":null"), "{name}: {fix}");
            if fix.contains("delete ") || fix.contains(r#""op":"remove""#) {
                assert_eq!(json!(found)["confidence"], "confirmed", "{name}: {fix}");
                for kind in ["persistentvolume", "statefulset/", "namespace/", "secret/", "job/"] {
                    assert!(!fix.contains(kind), "{name}: {fix}");
                }
                deletions += 1;
            }
        }
    }
    assert!(deletions > 0);
}

#[test]
fn a_claim_that_has_not_grown_is_not_to_be_deleted() {
    let written =
        |time| json!([{"manager": "a", "time": time, "fieldsV1": {"f:spec": {"f:storage": {}}}}]);
    let database = json!({
        "apiVersion": "example.com/v1", "kind": "Database", "spec": {"storage": "20Gi"},
        "metadata": {
            "name": "db", "namespace": "shop", "uid": "1", "generation": 2,
            "managedFields": written("2020-01-02T00:00:00Z"),
        },
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Bound"},
        "metadata": {
            "name": "db-data", "namespace": "shop", "ownerReferences": [{"uid": "1"}],
            "managedFields": written("2020-01-01T00:00:00Z"),
        },
        "spec": {"resources": {"requests": {"storage": "10Gi"}}},
    });
    let found = about(&[database, claim]).findings.remove(0);
    assert_eq!(found.code, Code::ChildStale);
    assert!(found.fix.ends_with("kubectl edit persistentvolumeclaim/db-data -n shop"), "{found}");
}

#[test]
fn an_immutable_field_costs_no_data() {
    for (kind, may_go) in [
        ("Deployment.apps", true),
        ("StatefulSet.apps", false),
        ("PersistentVolumeClaim", false),
        ("Secret", false),
        ("Database.example.com", false),
    ] {
        let fix =
            refusal(&format!(r#"{kind} "a" is invalid: spec: field is immutable"#)).unwrap().fix;
        assert_eq!(fix.contains("delete"), may_go, "{fix}");
    }
}

#[test]
fn a_cleanup_gets_ten_minutes_and_no_advice_to_skip_it() {
    let balancer = "service.kubernetes.io/load-balancer-cleanup";
    for (finalizer, seconds, state, findings) in [
        (balancer, 15, State::Progressing, 0),
        (balancer, 400, State::Progressing, 0),
        (balancer, 700, State::Stuck, 1),
        ("example.com/archive", 15, State::Progressing, 1),
        ("example.com/archive", 700, State::Stuck, 1),
    ] {
        let deleted = Timestamp::now() - SignedDuration::from_secs(seconds);
        let report = about(&[json!({
            "apiVersion": "v1", "kind": "Service", "spec": {"type": "LoadBalancer"},
            "metadata": {"name": "web", "namespace": "shop", "deletionTimestamp": deleted, "finalizers": [finalizer]},
        })]);
        assert_eq!((report.state, report.findings.len()), (state, findings), "{report}");
        let text = json!(report).to_string();
        assert!(!text.contains("kubectl") && !text.contains("confirmed"), "{report}");
    }
}

#[test]
fn only_the_finalizer_of_a_controller_that_is_down_may_be_removed() {
    let fix = Scenario::named("finalizer-controller-crashing").report().findings.remove(0).fix;
    let test = r#"{"op":"test","path":"/metadata/finalizers/0","value":"#;
    assert!(fix.starts_with("restore deployment/") && fix.contains(test), "{fix}");
}
