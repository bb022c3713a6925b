//! Edits that start a revision: `latest`, `restart`, and the write of an `undo`.

use candor_api::{Code, Kind, revision};
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};
use serde_json::json;

use super::latest as latest_of;
use crate::cluster::{self, Look, PATIENCE, Phase, State, Target};
use crate::delivery::{FIELD_MANAGER, STANDING_MANAGER, stamps};
use crate::failure::Failure;

/// Gives the new revision's number.
pub(super) async fn latest(client: &Client, target: &Target) -> Result<i64, Failure> {
    observed(client, target).await?;
    let ask = |config: &mut DynamicObject| request(target, config, None);
    begun(client, target, &target.edit(client, FIELD_MANAGER, None, ask).await?).await
}

/// Gives the new revision's number.
pub(super) async fn restart(client: &Client, target: &Target) -> Result<i64, Failure> {
    observed(client, target).await?;
    let stamp = |workload: &mut DynamicObject| {
        let patch = stamps::patch(&json!(workload), json!({stamps::RESTARTED: stamps::now()}));
        json_patch::merge(&mut workload.data, &patch);
        if target.kind == Kind::DeploymentConfig {
            request(target, workload, None)?;
            let number = latest_of(target, workload).saturating_add(1);
            workload.annotations_mut().insert(revision::RESTART.into(), number.to_string());
        }
        Ok(())
    };
    begun(client, target, &target.edit(client, STANDING_MANAGER, None, stamp).await?).await
}

/// The workload, once its status counts the revision that its last edit may have started.
pub(super) async fn observed(client: &Client, target: &Target) -> Result<DynamicObject, Failure> {
    let look = async || {
        let workload = target.get(client).await?;
        Ok(match State::of(&workload).phase {
            Phase::Pending => Look::Awaiting(format!("the operator to look at {target}")),
            _ => Look::Done(workload),
        })
    };
    cluster::until(PATIENCE, look).await
}

/// Has a config ask for its next revision, with the images of an earlier one or of its tags.
pub(super) fn request(
    target: &Target,
    config: &mut DynamicObject,
    images_of: Option<i64>,
) -> Result<(), Failure> {
    if config.data["spec"]["paused"] == true {
        return Err(Failure::workload(format!(
            "{target} is paused\n  hint: run `candor rollout resume {target}` first"
        )));
    }
    let number = latest_of(target, config).saturating_add(1);
    let annotations = config.annotations_mut();
    annotations.insert(revision::REQUEST.into(), number.to_string());
    match images_of {
        Some(earlier) => annotations.insert(revision::UNDO.into(), format!("{number}={earlier}")),
        None => annotations.remove(revision::UNDO),
    };
    Ok(())
}

/// Waits for the revision that follows from what was `written`, and gives its number.
pub(super) async fn begun(
    client: &Client,
    target: &Target,
    written: &DynamicObject,
) -> Result<i64, Failure> {
    let number = latest_of(target, written).saturating_add(1);
    let look = async || {
        let workload = target.get(client).await?;
        let state = State::of(&workload);
        if latest_of(target, &workload) >= number {
            return Ok(Look::Done(number));
        }
        if is_in_the_way(&state) {
            return Err(Failure::workload(format!(
                "revision {number} of {target} starts once this is put right: {}",
                state.explanation()
            )));
        }
        Ok(Look::Awaiting(format!("revision {number} of {target} to start: {}", state.summary())))
    };
    cluster::until(PATIENCE, look).await
}

/// Other causes are those of the revision before, which the new one may well cure.
fn is_in_the_way(state: &State) -> bool {
    let code = state.cause.as_ref().and_then(|cause| cause.code.parse().ok());
    matches!(code, Some(Code::InvalidSpec | Code::ImageTriggerUnresolved | Code::ChildConflict))
}
