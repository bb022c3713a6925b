//! Candor's own kinds, whose status lists their children and names what only the operator knows.

use candor_api::scaling::ACTIVATOR;
use candor_api::{Code, Kind, OPERATOR, SYSTEM_NAMESPACE};

use crate::inquiry::{Inquiry, Lookup};
use crate::json::Json;
use crate::kinds::qualified;
use crate::object::{Object, Subject};
use crate::report::{Finding, Report};
use crate::rules::{REACTION, condition_line, rollout, unexplained};

/// Nothing, unless Candor serves this object.
pub(super) fn examine<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Option<Report> {
    let id = |kind: Kind| qualified(&kind.names().api_version(), kind.names().kind);
    Kind::ALL.iter().find(|kind| id(**kind) == object.id.kind)?;
    let ready = object.condition("Ready", true).or(object.condition("Ready", false));
    let Some(ready) = ready.filter(|_| !object.lags()) else { return unanswered(ask, object) };

    let children = object.items("status.children").iter();
    let mut related: Vec<_> =
        children.map(|it| Subject::referred(it, object.namespace())).collect();
    related.retain(|child| child.kind != "ConfigMap" && !child.kind.contains('.'));
    related.sort_by_key(|child| child.kind != "Deployment");
    let selected = object.items("status.functions").iter();
    for function in selected.chain([object.at("spec.function-name")]).filter_map(|it| it.as_str()) {
        related.insert(0, Subject::new(&id(Kind::Function), object.namespace(), function));
    }
    let related = related.iter().filter_map(|it| ask.lookup(it).found());
    let below = match object.id.kind.as_str() {
        rollout::CONFIG => rollout::revisions(ask, object),
        _ => related.map(|child| ask.examine(child)).collect(),
    };
    let below = held_back(object).iter().fold(below, Report::noting);
    if ready.text("status") == "True" {
        if let Some(finding) = unscaled(ask, object) {
            return Some(Report::from(finding).and(below));
        }
        if let Some(finding) = super::failing::examine(ask, object) {
            return Some(Report::from(finding).and(below));
        }
        // Its Services and budgets are in order, and its last pod may still be leaving.
        if object.is("status.asleep") && below.is_well() {
            return Some(Report::asleep());
        }
        return Some(below);
    }
    let Ok(code) = ready.text("reason").parse::<Code>() else {
        let waited = ask.since(ready.time("lastTransitionTime"));
        let report = || unexplained(ask, object, waited, &condition_line(ready));
        return Some(if below.is_well() { report() } else { below });
    };
    // The same rules have more to go on here than in the operator, which reads no logs.
    let is_about_pods = code < Code::ChildRejected || code == Code::CauseUnknown;
    let is_found_below = below.findings.first().is_some_and(|found| found.code == code);
    // The pods of a revision that has failed are gone, so any that are stuck have another cause.
    if (is_found_below || (is_about_pods && !object.has("status.evidence"))) && below.is_stuck() {
        return Some(below);
    }
    let message = ready.text("message");
    let (cause, fix) = message.rsplit_once("; fix: ").unwrap_or((message, code.usual_fix()));
    let evidence = object.items("status.evidence").iter().filter_map(|line| line.as_str());
    // The message goes on with one of these lines, and with which revision serves.
    let summary = evidence.clone().find_map(|line| Some(cause.split_once(&format!(": {line}"))?.0));
    let finding = Finding::new(code, summary.unwrap_or(cause))
        .quote_all(evidence)
        .quote_all(summary.and(held_back(object)))
        .quote(format!("the operator reports Ready=False: {code}"))
        .fix(fix)
        .transient_if(
            object.condition("Stalled", true).is_none()
                && object.at("status.cause.clearsByItself") != false,
        );
    Some(Report::from(finding).and(below))
}

/// Which revision serves, if that is not the latest.
fn held_back(object: &Object) -> Option<String> {
    let (latest, good) =
        (object.number("status.revision")?, object.number("status.lastGoodRevision")?);
    (latest != good)
        .then(|| format!("revision {latest} is not ready, and revision {good} still serves"))
}

/// Without the activator, a workload that scales on demand can neither wake nor grow.
fn unscaled<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Option<Finding> {
    object.at("status.asleep").as_bool()?;
    let activator = ask.get("Deployment", SYSTEM_NAMESPACE, ACTIVATOR).found()?;
    if activator.count("status.readyReplicas") > 0 {
        return None;
    }
    let summary = "it scales on demand, but Candor's activator is not running";
    let finding = Finding::new(Code::ControllerAbsent, summary)
        .quote(format!("{activator} in {SYSTEM_NAMESPACE} has no ready pod"))
        .because(&ask.examine(activator));
    Some(finding.fix(format!("start it: candor why {}", activator.id.arguments())))
}

fn unanswered<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Option<Report> {
    let operator = match ask.get("Deployment", SYSTEM_NAMESPACE, OPERATOR) {
        Lookup::Found(operator) => operator,
        // Another controller may serve this kind here.
        Lookup::Absent | Lookup::Unknown => return None,
    };
    let report = ask.examine(operator);
    if report.state == crate::State::Healthy
        && ask.since(super::drift::last_edit(object)) < REACTION
    {
        return Some(Report::progressing(format!(
            "{object}: the operator has not seen the latest change yet"
        )));
    }
    let finding = Finding::new(Code::ControllerAbsent, "Candor's operator has not acted on it")
        .quote(format!("{operator} in {SYSTEM_NAMESPACE} is {}", report.state))
        .because(&report)
        .fix(format!("read its log, or start it: kubectl logs {}", operator.id.arguments()));
    Some(finding.into())
}
