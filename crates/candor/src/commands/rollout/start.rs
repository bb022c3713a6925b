//! `latest` and `undo`, which ask the operator for a new revision by its number.

use candor_api::Code;
use candor_api::revision::{self, Phase};
use kube::api::DynamicObject;
use kube::{Client, ResourceExt};

use super::revisions::Revision;
use super::{history, latest as latest_of};
use crate::cluster::{self, Look, PATIENCE, State, Target};
use crate::delivery::FIELD_MANAGER;
use crate::failure::Failure;
use crate::output;

/// Gives the new revision's number.
pub(super) async fn latest(client: &Client, target: &Target) -> Result<i64, Failure> {
    request(client, target, |_, _| ()).await
}

pub(super) async fn undo(
    client: &Client,
    target: &Target,
    named: Option<i64>,
    is_dry_run: bool,
) -> Result<(), Failure> {
    let latest = latest_of(&observed(client, target).await?);
    let all = Revision::all(client, target).await?;
    let earlier = choose(&all, target, latest, named)?;
    if is_dry_run {
        return history::describe(earlier);
    }
    let template = earlier.written_template().ok_or_else(|| {
        Failure::workload(format!(
            "revision {} of {target} has no readable annotation {}\n  hint: choose another with --to-revision",
            earlier.number,
            revision::ENCODED_CONFIG
        ))
    })?;
    let restore = |config: &mut DynamicObject, number| {
        json_patch::merge(&mut config.data, &serde_json::json!({"spec": {"template": null}}));
        config.data["spec"]["template"] = template.clone();
        config
            .annotations_mut()
            .insert(revision::UNDO.into(), format!("{number}={}", earlier.number));
    };
    let number = request(client, target, restore).await?;
    output::result(format!(
        "{target} is returning to revision {}, as revision {number}",
        earlier.number
    ))
}

fn choose<'a>(
    all: &'a [Revision],
    target: &Target,
    latest: i64,
    named: Option<i64>,
) -> Result<&'a Revision, Failure> {
    match named {
        Some(number) => Revision::find(all, target, number),
        None => all.iter().rfind(|it| it.number < latest && it.phase() == Phase::Complete).ok_or_else(|| {
            Failure::workload(format!(
                "{target} has no complete revision before its latest\n  hint: see `candor rollout history {target}`, and name one with --to-revision"
            ))
        }),
    }
}

/// The config, once its status counts the revision that its last edit may have started.
async fn observed(client: &Client, target: &Target) -> Result<DynamicObject, Failure> {
    let look = async || {
        let config = target.get(client).await?;
        Ok(match State::of(&config).phase {
            cluster::Phase::Pending => Look::Awaiting(format!("the operator to look at {target}")),
            _ => Look::Done(config),
        })
    };
    cluster::until(PATIENCE, look).await
}

/// Asks for the next revision in one write with `change`, and waits until it has begun.
async fn request(
    client: &Client,
    target: &Target,
    change: impl Fn(&mut DynamicObject, i64),
) -> Result<i64, Failure> {
    observed(client, target).await?;
    let mut number = 0;
    let ask = |config: &mut DynamicObject| {
        if config.data["spec"]["paused"] == true {
            return Err(Failure::workload(format!(
                "{target} is paused\n  hint: run `candor rollout resume {target}` first"
            )));
        }
        number = latest_of(config).saturating_add(1);
        config.annotations_mut().insert(revision::REQUEST.into(), number.to_string());
        config.annotations_mut().remove(revision::UNDO);
        change(config, number);
        Ok(())
    };
    target.edit(client, FIELD_MANAGER, None, ask).await?;

    let look = async || {
        let config = target.get(client).await?;
        let state = State::of(&config);
        if latest_of(&config) >= number {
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
