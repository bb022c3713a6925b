//! A DeploymentConfig's revisions, and the pods of its hooks and Custom strategies.

use candor_api::revision::{CONFIG_NAME, FAILURE, PHASE, POD_FOR, STEP};
use candor_api::{Code, LastWords};
use serde_json::json;

use super::{pod, workload};
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::object::Object;
use crate::report::{Finding, Report, State};

pub(super) const CONFIG: &str = "DeploymentConfig.apps.openshift.io";
const CONTROLLER: &str = "ReplicationController";

/// The latest revision, and after a failure the one that took its place. The rest are history.
pub(super) fn revisions<'a>(ask: &Inquiry<'a>, config: &'a Object) -> Report {
    ask.need_labelled(CONTROLLER, config.namespace(), &json!({CONFIG_NAME: config.name()}));
    let mut revisions = ask.evidence.children(config);
    revisions.retain(|child| child.id.kind == CONTROLLER);
    revisions.sort_by_key(|revision| (revision.name().len(), revision.name()));
    let Some(latest) = revisions.last() else { return Report::healthy() };
    let restored = revisions.iter().rfind(|revision| revision.annotation(PHASE) == "Complete");
    let restored = restored.filter(|_| latest.annotation(PHASE) == "Failed");
    let mut report: Report =
        [latest].into_iter().chain(restored).map(|it| ask.examine(it)).collect();
    // Having no replicas looks like a hang.
    if report.state == State::Asleep {
        report.waiting.extend(config.texts("status.warnings").map(|it| format!("{config}: {it}")));
    }
    report
}

/// Any ReplicationController. One that is no revision has none of these annotations.
pub(super) fn revision<'a>(ask: &Inquiry<'a>, controller: &'a Object) -> Report {
    let failure = controller.annotation(FAILURE).parse();
    match (controller.annotation(PHASE), failure) {
        ("Failed", Ok(LastWords { code, summary, evidence, fix })) => {
            Finding::new(code, summary).quote_all(evidence).fix(fix).into()
        }
        // It waits for nothing but to be scaled up.
        ("Pending", _) if !controller.annotation(STEP).is_empty() => Report::asleep(),
        ("New" | "Pending" | "Running", _) => {
            let pods = workload::replica_set(ask, controller);
            let report = task_of(ask, controller).map(|task| ask.examine(task)).unwrap_or_default();
            match report.and(pods) {
                report if report.is_well() => {
                    Report::progressing(match controller.annotation(STEP) {
                        "" => format!("{controller} is being rolled out"),
                        step => {
                            format!("{controller} is being rolled out, and is at the step {step}")
                        }
                    })
                }
                report => report,
            }
        }
        _ => workload::replica_set(ask, controller),
    }
}

fn task_of<'a>(ask: &Inquiry<'a>, controller: &Object) -> Option<&'a Object> {
    let suffix = match controller.annotation(STEP) {
        "Custom" => "deploy".to_owned(),
        step => format!("hook-{}", step.strip_suffix("Hook")?.to_lowercase()),
    };
    ask.get("Pod", controller.namespace(), &format!("{}-{suffix}", controller.name())).found()
}

pub(super) fn is_task(pod: &Object) -> bool {
    pod.labels()[POD_FOR].is_string()
}

/// As any pod, but a plain crash is named for what the pod is there to do.
pub(super) fn task<'a>(ask: &Inquiry<'a>, task: &'a Object) -> Report {
    let (code, what) = match task.name().rsplit_once("-hook-") {
        Some((_, stage @ ("pre" | "mid" | "post"))) => (Code::HookFailed, format!("{stage} hook")),
        _ => (Code::StrategyFailed, "strategy's pod".to_owned()),
    };
    let is_retried = task.text("spec.restartPolicy") == "OnFailure";
    let rename = |found: Finding| match found.code {
        _ if !found.subject.name.is_empty() => found,
        Code::ApplicationCrashed => {
            let how =
                if is_retried { "fails, and is being retried" } else { "exited with an error" };
            let mut found = found.transient_if(is_retried);
            (found.code, found.summary) = (code, format!("its {what} {how}"));
            found
                .fix(format!("fix the quoted error; its log: kubectl logs {}", task.id.arguments()))
        }
        // Such a hook is often waiting for a database that was deployed with it.
        Code::DnsFailing => found.transient_if(is_retried),
        _ => found,
    };
    let mut report = pod::examine(ask, task);
    report.findings = report.findings.into_iter().map(rename).collect();
    report
}
