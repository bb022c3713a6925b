use candor_api::Settings;
use jiff::Timestamp;

use super::*;

fn pod(uid: &str, template: &str) -> Value {
    let metadata = json!({"uid": uid, "labels": {"pod-template-hash": template}});
    json!({"kind": "Pod", "metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

fn event(time: &str, pod: &str, report: &CallReport) -> Value {
    let about = json!({"uid": pod, "fieldPath": "spec.containers{app}"});
    json!({"lastTimestamp": time, "involvedObject": about, "message": format!("Readiness probe warning: {report}")})
}

fn failing(time: &str, pod: &str, error: &str) -> Value {
    event(time, pod, &CallReport::Failing { error: vec![error.to_owned()] })
}

/// Takes each look with the status that the last one left, and compares the evidence.
fn follow(
    judge: impl Fn(&World<'_>) -> Result<Option<Failure>, Need>,
    looks: Vec<(&str, Vec<Value>, Vec<Value>, &str)>,
) {
    let settings = Settings::default();
    let mut parent = json!({"metadata": {"name": "nightly", "namespace": "shop"}});
    for (case, family, events, expected) in looks {
        let mut world = World::new("", &settings, &parent, Timestamp::UNIX_EPOCH);
        world.answers.family = Some(family);
        world.observed.insert(reports_in(Some("shop")), events);
        let failure = judge(&world).unwrap();
        assert_eq!(
            failure.as_ref().map_or(String::new(), |it| it.evidence.join("|")),
            expected,
            "{case}"
        );
        parent["status"] = json!({FIELD: failure});
    }
}

#[test]
fn a_functions_error_lasts_until_a_success_or_another_revision() {
    let (a, b, c) = (|| pod("a", "old"), || pod("b", "old"), || pod("c", "new"));
    let success = || event("T3", "b", &CallReport::Succeeding);
    follow(
        |world| of_function("app", world),
        vec![
            ("another's pod", vec![a()], vec![failing("T1", "x", "one")], ""),
            ("it fails", vec![a()], vec![failing("T1", "a", "one")], "one"),
            ("anew", vec![a()], vec![failing("T2", "a", "two"), failing("T1", "a", "one")], "two"),
            ("it sleeps", vec![], vec![], "two"),
            ("it wakes", vec![b()], vec![], "two"),
            ("it succeeds", vec![a(), b()], vec![failing("T2", "a", "two"), success()], ""),
            ("that pod goes", vec![a()], vec![failing("T2", "a", "two"), success()], ""),
            ("it fails again", vec![a()], vec![failing("T4", "a", "three"), success()], "three"),
            ("a rollout begins", vec![a(), c()], vec![], "three"),
            ("and ends", vec![c()], vec![failing("T5", "a", "late")], ""),
        ],
    );
}

#[test]
fn a_triggers_error_lasts_until_a_run_succeeds() {
    let job = |time: &str, how: &str| {
        let ended = json!({"type": how, "status": "True", "lastTransitionTime": time, "reason": "DeadlineExceeded"});
        json!({
            "kind": "Job", "metadata": {"name": time, "uid": time},
            "spec": {"activeDeadlineSeconds": 60}, "status": {"conditions": [ended]},
        })
    };
    let end = json!({"state": {"terminated": {"message": "[ApplicationCrashed] it answered 500"}}});
    let caller = json!({"kind": "Pod", "metadata": {"ownerReferences": [{"uid": "T1"}]}, "status": {"containerStatuses": [end]}});
    let run = || vec![job("T1", "Failed"), caller.clone()];
    let report = |trigger: &str| {
        let error = vec!["KeyError".to_owned()];
        vec![event("T1", "a", &CallReport::RunFailed { trigger: trigger.into(), error })]
    };
    let error = vec!["Old".to_owned(), "line".to_owned()];
    let earlier =
        vec![event("T0", "a", &CallReport::RunFailed { trigger: "nightly".into(), error })];
    let remembered = json!({"status": {"lastSuccessfulTime": "T2"}});
    follow(
        |world| of_trigger(&Resource::FUNCTION.key("shop", "app"), world),
        vec![
            ("no run", vec![], vec![], ""),
            ("a run fails", run(), report("other"), "it answered 500"),
            ("its pod is deleted", vec![job("T1", "Failed")], vec![], "it answered 500"),
            ("an earlier run's error", run(), earlier, "Old|line|it answered 500"),
            ("the function reports", run(), report("nightly"), "KeyError|it answered 500"),
            ("the report expires", run(), vec![], "KeyError|it answered 500"),
            ("the Job is deleted", vec![], vec![], "KeyError|it answered 500"),
            ("a run succeeds", vec![job("T1", "Failed"), job("T2", "Complete")], vec![], ""),
            ("its Job is deleted", vec![job("T1", "Failed"), remembered], vec![], ""),
            ("one overruns", vec![job("T3", "Failed")], vec![], "job/T3 did not end in 60 s"),
        ],
    );
}
