//! What a rollout waits for and why it failed, as people read it.

use candor_api::revision::Step;
use candor_api::rollout::Strategy;
use candor_api::{Code, DeploymentConfig, LastWords};
use candor_why::Report;

use super::decision::{Verdict, Wait};
use super::state::stage;
use super::{revision, tasks};

pub(super) fn command(config: &DeploymentConfig, verb: &str) -> String {
    let namespace = config.namespace().unwrap_or_default();
    format!("candor rollout {verb} dc/{} -n {namespace}", config.name())
}

pub(super) fn task(step: Step) -> String {
    stage(step).map_or("Custom strategy".to_owned(), |stage| format!("{stage} hook"))
}

/// Reads after "waiting for", with revision `number` as the subject.
pub(super) fn awaited(config: &DeploymentConfig, number: i64, wait: Wait) -> String {
    let pod = |number, step| tasks::pod_name(&revision::name(config.name(), number), step);
    match wait {
        Wait::Leftover(earlier, step) => format!("the earlier pod/{} to stop", pod(earlier, step)),
        Wait::Task(step) => format!("its {}, pod/{}", task(step), pod(number, step)),
        Wait::OldPods(old) if old == number => "its surplus pods to stop".to_owned(),
        Wait::OldPods(old) => format!("the pods of revision {old} to stop"),
        Wait::NewPods { available, wanted, .. } => {
            format!("its pods: {available} of {wanted} available")
        }
    }
}

/// `diagnosis` is that of what the rollout was waiting for. `refusal` is the last that the API
/// server said against one of our writes, which is all there is to go on if no pod was made.
pub(super) fn failure(
    config: &DeploymentConfig,
    strategy: &Strategy,
    (number, verdict): (i64, Verdict),
    diagnosis: Option<&Report>,
    refusal: Option<LastWords>,
) -> LastWords {
    let retry = command(config, "retry");
    let task_code =
        |step| if step == Step::Custom { Code::StrategyFailed } else { Code::HookFailed };
    let late = |how: String, wait| {
        let what = format!("{how} waiting for {}", awaited(config, number, wait));
        (Code::RolloutTimedOut, what)
    };
    let (code, what) = match verdict {
        Verdict::Cancelled => (Code::RolloutCancelled, "was cancelled".to_owned()),
        Verdict::Superseded => (Code::RolloutCancelled, "gave way to a newer one".to_owned()),
        Verdict::TaskFailed(step) => (task_code(step), "failed".to_owned()),
        Verdict::TaskLost(step) => {
            (task_code(step), format!("failed: the pod of its {} was deleted", task(step)))
        }
        Verdict::Hopeless(_) => (Code::CauseUnknown, "failed".to_owned()),
        Verdict::NoProgress(wait) => {
            late(format!("timed out after {}s of", strategy.timeout().as_secs()), wait)
        }
        Verdict::PastDeadline(wait) => {
            late(format!("passed its deadline of {}s,", strategy.active_deadline().as_secs()), wait)
        }
    };
    let summary = format!("revision {number} {what}");
    let found = diagnosis.and_then(|report| report.findings.first()).map(|found| LastWords {
        code: found.code,
        summary: found.summary.clone(),
        evidence: found.evidence.clone(),
        fix: found.fix.clone(),
    });
    let refusal = refusal.filter(|_| matches!(verdict, Verdict::PastDeadline(Wait::Task(_))));
    match found.or(refusal) {
        Some(cause) if cause.code != Code::CauseUnknown => {
            let place = match verdict {
                Verdict::TaskFailed(step) if cause.code != code => {
                    format!(" in its {}", task(step))
                }
                _ => String::new(),
            };
            let fix = format!("{}. If the config stays as it is: {retry}", cause.fix);
            LastWords { summary: format!("{summary}{place}: {}", cause.summary), fix, ..cause }
        }
        unknown => {
            let mut evidence = unknown.map(|it| it.evidence).unwrap_or_default();
            evidence.extend(diagnosis.into_iter().flat_map(|report| report.waiting.clone()));
            let raise = |limit| format!("raise {limit} if it needs longer; otherwise: {retry}");
            let fix = match verdict {
                Verdict::NoProgress(_) => raise("timeoutSeconds"),
                Verdict::PastDeadline(_) => raise("activeDeadlineSeconds"),
                // Only the latest revision can be retried.
                Verdict::Superseded => {
                    format!("to go back to it: {} --to-revision {number}", command(config, "undo"))
                }
                _ => retry,
            };
            LastWords { code, summary, evidence, fix }
        }
    }
}
