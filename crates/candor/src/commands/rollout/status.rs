//! `candor rollout status`.

use std::time::{Duration, Instant};

use kube::Client;
use kube::api::DynamicObject;
use serde_json::json;

use super::{latest, outcome};
use crate::cluster::{Phase, State, Target};
use crate::delivery;
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

pub(super) struct Wait {
    pub(super) limit: Duration,
    /// A cause that may yet clear does not end it.
    pub(super) until_stalled: bool,
}

pub(super) async fn print(
    client: &Client,
    target: &Target,
    pinned: Option<i64>,
    wait: Option<Wait>,
    format: Option<Format>,
) -> Result<(), Failure> {
    let mut workload = target.get(client).await?;
    check_pin(target, &workload, pinned, wait.is_none())?;
    let mut waited = Ok(());
    if let Some(Wait { limit: mut left, until_stalled }) = wait {
        // Another revision may begin between the end of the wait and the next read.
        loop {
            let began = Instant::now();
            waited =
                delivery::follow(client, target.kind, workload.clone(), left, until_stalled).await;
            if waited.is_err() && format.is_none() {
                return waited;
            }
            workload = target.get(client).await?;
            check_pin(target, &workload, pinned, waited.is_ok())?;
            if waited.is_err() || State::of(&workload).phase == Phase::Ready {
                break;
            }
            left = Duration::from_secs(left.saturating_sub(began.elapsed()).as_secs());
        }
    }
    let (state, number) = (State::of(&workload), latest(target, &workload));
    let serving = delivery::older_serving(&workload);
    match (format, state.phase) {
        (Some(format), _) => {
            let mut summary = outcome(target, number);
            json_patch::merge(&mut summary, &json!(state));
            summary["cause"] = json!(state.cause);
            summary["servingRevision"] = json!(serving.or(state.cause.is_none().then_some(number)));
            format.print(&summary)?;
        }
        (None, Phase::Ready) => {
            state.warnings.iter().for_each(|text| output::warning(format!("{target}: {text}")));
            let number = serving.unwrap_or(number);
            output::result(format!("{target} has rolled out revision {number}"))?;
        }
        (None, Phase::Stuck) => {}
        (None, _) => output::result(format!("{target}: {}", state.summary()))?,
    }
    waited?;
    match state.phase {
        Phase::Stuck => {
            Err(Failure::workload(format!("{target} is stuck: {}", state.explanation())))
        }
        _ => Ok(()),
    }
}

/// Until the look `is_final`, an edit that the operator has not seen may make the pinned revision.
fn check_pin(
    target: &Target,
    workload: &DynamicObject,
    pinned: Option<i64>,
    is_final: bool,
) -> Result<(), Failure> {
    let latest = latest(target, workload);
    match pinned {
        Some(pinned) if pinned < latest || (is_final && pinned > latest) => {
            Err(Failure::workload(format!(
                "the latest revision of {target} is {latest}, not {pinned}\n  hint: see `candor rollout history {target}`"
            )))
        }
        _ => Ok(()),
    }
}
