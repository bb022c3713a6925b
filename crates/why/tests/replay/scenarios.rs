use candor_api::Code;
use candor_why::State;
use serde_json::{Value, json};

use crate::{Scenario, load, path};

#[test]
fn each_scenario_gets_its_cause_and_no_healthy_one_gets_any() {
    let mut wrong = Vec::new();
    for scenario in Scenario::all() {
        let report = scenario.report();
        let first = report.findings.first();
        let code = first.map_or("Healthy", |finding| finding.code.as_str());
        let text = json!(first).to_string();
        if !scenario.header("expect")[0].split('|').any(|expected| expected == code)
            || !scenario.header("mention").iter().all(|mention| text.contains(mention))
        {
            wrong.push(format!("{}:\n{report}", scenario.name));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn each_code_is_found_in_real_evidence() {
    let reports: Vec<_> = Scenario::all().iter().map(Scenario::report).collect();
    let found: Vec<_> = reports.iter().filter_map(|it| Some(it.findings.first()?.code)).collect();
    // Only the operator gives these, and its own tests provoke them.
    let ours = Code::ALL.iter().filter(|code| code.layer() != Code::InvalidSpec.layer());
    // Only Candor's own containers give these, which the cluster tests provoke.
    let ours =
        ours.filter(|code| !matches!(code, Code::ContentChanged | Code::UpstreamUnavailable));
    let untested: Vec<_> = ours.filter(|code| !found.contains(code)).collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn the_manual_lists_each_code_as_the_code_does() {
    let manual = std::fs::read_to_string(path("../../docs/causes.md")).unwrap();
    let mut tables = String::new();
    for layer in Code::ALL.chunk_by(|one, next| one.layer() == next.layer()) {
        tables += &format!(
            "\n## {}\n\n| Code | Meaning | Usual fix |\n|---|---|---|\n",
            layer[0].layer()
        );
        for code in layer {
            tables += &format!("| `{code}` | {} | {} |\n", code.meaning(), code.usual_fix());
        }
    }
    assert!(manual.ends_with(&tables), "docs/causes.md should end with:\n{tables}");
}

#[test]
fn a_survey_finds_a_controllers_fault_and_raises_no_false_alarm() {
    for scenario in Scenario::all() {
        let evidence = load(&scenario.snapshot.to_string());
        let report = candor_why::Question::Namespace("scenario".into()).answer(&evidence).unwrap();
        match scenario.header("expect")[0] {
            "Healthy" => assert_eq!(report.findings, [], "{}", scenario.name),
            "ObjectUndecodable" => assert_eq!(report.findings[0].code, Code::ObjectUndecodable),
            _ => {}
        }
    }
}

#[test]
fn reports_read_well() {
    for name in ["ingress-to-missing-secret-key", "deployer-may-not-update", "healthy-long-init"] {
        insta::assert_snapshot!(name, Scenario::named(name).report());
    }
    let report = Scenario::named("service-selector-differs").report();
    insta::assert_snapshot!("json", format!("{:#}", json!(report)));
}

#[test]
fn causes_that_objects_show_outlast_their_events() {
    for (name, code) in [
        ("ingress-to-missing-secret-key", Code::ConfigMissing),
        ("memory-limit-in-thousandths", Code::MemoryLimitTooSmall),
        ("claim-template-class-absent", Code::ClaimUnprovisioned),
        ("readiness-probes-wrong-port", Code::ProbeTargetWrong),
        ("default-request-exceeds-quota", Code::QuotaExceeded),
        ("cron-run-never-ends", Code::PreviousRunActive),
    ] {
        let mut scenario = Scenario::named(name);
        scenario.objects().retain(|object| object["kind"] != "Event");
        assert_eq!(scenario.report().findings.first().map(|it| it.code), Some(code), "{name}");
    }
}

#[test]
fn what_stays_unready_is_never_called_healthy() {
    let mut scenario = Scenario::named("healthy-long-init");
    assert_eq!(scenario.report().state, State::Progressing);
    scenario.snapshot["candor"]["now"] =
        json!(scenario.now() + jiff::SignedDuration::from_hours(1));
    let report = scenario.report();
    assert_eq!((report.state, report.findings[0].code), (State::Unknown, Code::CauseUnknown));
}

#[test]
fn text_from_the_cluster_cannot_steer_a_terminal() {
    let mut scenario = Scenario::named("command-not-in-image");
    let hostile = scenario.snapshot.to_string().replace("bash", r"ba\u001b[2Jsh");
    scenario.snapshot = hostile.parse().unwrap();
    let text = scenario.report().to_string();
    assert!(text.contains(r"ba\u{1b}[2Jsh") && !text.contains('\u{1b}'), "{text}");
}

/// Replaces every `step`th value below `value`.
fn damage(value: &mut Value, with: &Value, step: usize, seen: &mut usize) {
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(map) => map.values_mut().collect(),
        _ => return,
    };
    for value in inner {
        *seen += 1;
        if seen.is_multiple_of(step) {
            *value = with.clone()
        } else {
            damage(value, with, step, seen)
        }
    }
}

#[test]
fn no_malformed_object_causes_a_panic() {
    let junk =
        [json!(null), json!("é"), json!(i64::MAX), json!([{}]), json!("-009999-01-02T12:00:00Z")];
    for mut scenario in Scenario::all() {
        let intact = scenario.snapshot.clone();
        for (with, step) in junk.iter().zip([17, 19, 23, 29, 31]) {
            damage(&mut scenario.snapshot["items"], with, step, &mut 0);
            let evidence = load(&scenario.snapshot.to_string());
            let report = candor_why::Question::Cluster.answer(&evidence).unwrap();
            assert!(!report.to_string().is_empty());
            scenario.snapshot = intact.clone();
        }
    }
}
