//! The rules, grouped by layer. Each is a pure function of what an [`Inquiry`] can tell it.

mod autoscaler;
mod batch;
mod custom;
mod deletion;
mod dependency;
mod network;
mod permission;
mod pod;
pub(crate) mod refusal;
mod rollout;
mod survey;
mod volume;
mod workload;

use candor_api::Code;

pub(crate) use self::survey::survey;
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::object::Object;
use crate::report::{Finding, Report};

/// Seconds in which any controller should have reacted to a change.
const REACTION: i64 = 15;
/// Seconds after which something that is not ready, for no known cause, is worth a finding.
const PATIENCE: i64 = 180;

pub(crate) fn examine<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Report {
    match object.id.kind.as_str() {
        _ if object.is_deleted() => deletion::examine(ask, object),
        "Pod" if rollout::is_task(object) => rollout::task(ask, object),
        "Pod" => pod::examine(ask, object),
        "Deployment" => workload::deployment(ask, object),
        "ReplicaSet" => workload::replica_set(ask, object),
        "ReplicationController" => rollout::revision(ask, object),
        "StatefulSet" => workload::stateful_set(ask, object),
        "DaemonSet" => workload::daemon_set(ask, object),
        "PersistentVolumeClaim" => volume::claim(ask, object),
        "Job" => batch::job(ask, object),
        "CronJob" => batch::cron_job(ask, object),
        "Service" => network::service(ask, object),
        "Ingress" => network::ingress(ask, object),
        "APIService" => network::api_service(ask, object),
        "HorizontalPodAutoscaler" => autoscaler::examine(ask, object),
        _ => custom::examine(ask, object),
    }
}

/// For an object that has been unready for `seconds`, and that no rule explains.
fn unexplained(ask: &Inquiry, object: &Object, seconds: i64, what: &str) -> Report {
    let finding = cause_unknown(ask, object, what);
    if seconds >= PATIENCE {
        return finding.transient().into();
    }
    let warning = finding.evidence.get(1).map(|line| format!("; {line}")).unwrap_or_default();
    Report::progressing(format!("{object}: {what}{warning}"))
}

fn cause_unknown(ask: &Inquiry, object: &Object, what: &str) -> Finding {
    let warnings = ask.events(object).into_iter().filter(|event| event.text("type") == "Warning");
    Finding::new(Code::CauseUnknown, "no rule explains why")
        .quote(what)
        .quote_all(warnings.take(3).map(event_line))
        .inferred()
}

fn event_line(event: &Object) -> String {
    format!("event {}: {}", event.text("reason"), event.text("message"))
}

fn condition_line(condition: &serde_json::Value) -> String {
    let state = format!("{}={}", condition.text("type"), condition.text("status"));
    let parts = [state.as_str(), condition.text("reason"), condition.text("message")];
    crate::json::join(parts.iter().filter(|part| !part.is_empty()), ": ")
}

fn log_line(line: &str) -> String {
    format!("log: {}", line.trim())
}

/// "; did you mean X?", if one of the candidates is close to what was written.
fn suggestion<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = candor_api::nearest(written, candidates);
    nearest.map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default()
}
