//! `pause`, `resume`, `cancel` and `retry`, which make no revision.

use candor_api::revision::{self, Phase};
use kube::Client;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::revisions::Revision;
use crate::cluster::{self, Look, PATIENCE, Target};
use crate::delivery::STANDING_MANAGER;
use crate::failure::Failure;
use crate::output;

pub(super) async fn set_paused(
    client: &Client,
    target: &Target,
    is_paused: bool,
) -> Result<(), Failure> {
    let mut was_paused = false;
    let change = |config: &mut DynamicObject| {
        was_paused = config.data["spec"]["paused"] == true;
        json_patch::merge(
            &mut config.data,
            &json!({"spec": {"paused": is_paused.then_some(true)}}),
        );
        Ok(())
    };
    target.edit(client, STANDING_MANAGER, None, change).await?;
    let outcome = match (was_paused, is_paused) {
        (false, true) => "is paused",
        (true, true) => "was paused already",
        (true, false) => "is resumed",
        (false, false) => "was not paused",
    };
    output::result(format!("{target} {outcome}"))
}

pub(super) async fn cancel(client: &Client, target: &Target) -> Result<(), Failure> {
    let marks =
        json!({revision::CANCELLED: "true", revision::STATUS_REASON: "cancelled by the user"});
    let number = match mark_latest(client, target, marks, |phase| !phase.has_ended()).await? {
        Ok(number) => number,
        Err(state) => return output::result(format!("{target} has no rollout to cancel: {state}")),
    };
    match reach(client, target, number, Phase::has_ended).await? {
        Phase::Complete => Err(Failure::workload(format!(
            "revision {number} of {target} was complete before it could be cancelled\n  hint: run `candor rollout undo {target}`"
        ))),
        _ => output::result(format!("revision {number} of {target} is cancelled")),
    }
}

pub(super) async fn retry(client: &Client, target: &Target) -> Result<(), Failure> {
    let marks = json!({revision::PHASE: Phase::New, revision::CANCELLED: null, revision::STATUS_REASON: "retried by the user"});
    let marked = mark_latest(client, target, marks, |phase| phase == Phase::Failed).await?;
    let number = marked.map_err(|state| {
        Failure::workload(format!(
            "{target} has no failed rollout to retry: {state}\n  hint: `candor rollout latest {target}` starts a new one"
        ))
    })?;
    reach(client, target, number, |phase| phase != Phase::New).await?;
    output::result(format!("{target} is retrying revision {number}"))
}

/// Annotates the latest revision if its phase `suits`, and gives its number. Else says how it stands.
async fn mark_latest(
    client: &Client,
    target: &Target,
    marks: Value,
    suits: impl Fn(Phase) -> bool,
) -> Result<Result<i64, String>, Failure> {
    target.get(client).await?;
    let attempt = async || {
        let Some(latest) = Revision::all(client, target).await?.pop() else {
            return Ok(Look::Done(Err("it has no revision".to_owned())));
        };
        let (number, phase) = (latest.number, latest.phase());
        if !suits(phase) {
            return Ok(Look::Done(Err(format!("revision {number} is {phase:?}"))));
        }
        Ok(match latest.annotate(client, marks.clone()).await? {
            true => Look::Done(Ok(number)),
            false => Look::Awaiting(format!("a moment at which revision {number} is not changing")),
        })
    };
    cluster::until(PATIENCE, attempt).await
}

/// Waits for such a phase, and for the config's status to show it, as the next command reads that.
async fn reach(
    client: &Client,
    target: &Target,
    number: i64,
    is_reached: impl Fn(Phase) -> bool,
) -> Result<Phase, Failure> {
    let look = async || {
        let phase = Revision::find(&Revision::all(client, target).await?, target, number)?.phase();
        let config = target.get(client).await?;
        let shown = &config.data["status"]["rollout"];
        let is_shown = shown["revision"] != number || shown["phase"] == json!(phase);
        Ok(match is_reached(phase) && is_shown {
            true => Look::Done(phase),
            false => {
                Look::Awaiting(format!("the operator to act on revision {number} of {target}"))
            }
        })
    };
    cluster::until(PATIENCE, look).await
}
