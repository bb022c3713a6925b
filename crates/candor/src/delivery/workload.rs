//! Follows a Deployment or the like, whose own status never says why it is stuck.

use std::time::Duration;

use candor_why::{Error, Question, Report};
use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use tokio::time::sleep;

use super::wait::{Update, Updates};
use crate::cluster::{Cause, Phase, State};

/// A Job is left out, as it may rightly run for hours.
const AWAITED: [(&str, &str); 5] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "ReplicaSet"),
    ("v1", "ReplicationController"),
];
const PAUSE: Duration = Duration::from_millis(500);

pub(super) fn is_awaited(object: &DynamicObject) -> bool {
    object.types.as_ref().is_some_and(|it| AWAITED.contains(&(&it.api_version, &it.kind)))
}

/// Asks about the tracker's entry `index` again and again, until it is ready.
pub(super) fn follow(client: &Client, index: usize, object: &DynamicObject) -> Updates {
    let kind = object.types.clone().unwrap_or_default().kind.to_lowercase();
    let (name, namespace) = (object.name_any(), object.namespace().unwrap_or_default());
    let label = format!("{kind}/{name}");
    let (client, question) = (client.clone(), Question::Object { kind, name, namespace });
    let ask = move |pause: Option<Duration>| {
        let (client, question, label) = (client.clone(), question.clone(), label.clone());
        async move {
            sleep(pause?).await;
            let state = match question.investigate(&client).await {
                Ok((report, _)) => state(&report),
                Err(Error::NotFound(_)) => return Some((Update::Deleted(label), None)),
                Err(error) => waiting(error.to_string()),
            };
            let pause = (state.phase != Phase::Ready).then_some(PAUSE);
            Some((Update::State(index, state), pause))
        }
    };
    stream::unfold(Some(Duration::ZERO), ask).boxed_local()
}

/// What a late object's pods wait for, such as a probe that fails. Its status has only counts.
pub(super) async fn last_seen(client: &Client, object: &DynamicObject) -> Vec<String> {
    const MOST_LINES: usize = 3;
    let types = object.types.clone().unwrap_or_default();
    let group = types.api_version.split('/').next().unwrap_or_default();
    let (name, namespace) = (object.name_any(), object.namespace().unwrap_or_default());
    let question = Question::Object { kind: format!("{}.{group}", types.kind), name, namespace };
    match question.investigate(client).await {
        Ok((report, _)) => report.waiting.into_iter().take(MOST_LINES).collect(),
        Err(error) => vec![error.to_string()],
    }
}

fn state(report: &Report) -> State {
    if report.state <= candor_why::State::Healthy {
        return State { phase: Phase::Ready, ..State::default() };
    }
    let is_stuck = report.state == candor_why::State::Stuck;
    let lasting = report.findings.iter().find(|found| is_stuck && !found.clears_by_itself());
    let Some(finding) = lasting.or(report.findings.first()) else {
        return waiting([&report.waiting[..], &report.unread].concat().join("; "));
    };
    let message = match finding.key_evidence() {
        Some(evidence) => format!("{}: {evidence}", finding.summary),
        None => finding.summary.clone(),
    };
    State {
        is_final: finding.is_certain(),
        phase: if lasting.is_some() { Phase::Stuck } else { Phase::Progressing },
        cause: Some(Cause {
            code: finding.code.to_string(),
            message,
            fix: Some(finding.fix.clone()),
        }),
        ..State::default()
    }
}

pub(super) fn waiting(message: String) -> State {
    let cause = Cause { code: "Progressing".into(), message, fix: None };
    State { phase: Phase::Progressing, cause: Some(cause), ..State::default() }
}
