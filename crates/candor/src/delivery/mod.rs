//! The one path by which objects reach a cluster: plan, apply, wait, prune and report.

mod apply;
mod chosen;
mod generated;
mod model_files;
mod ownership;
mod patience;
mod plan;
mod prune;
mod readers;
mod recovery;
mod restarts;
mod revisions;
mod secrets;
pub(crate) mod stamps;
mod superseded;
mod tracker;
mod triggers;
mod wait;
mod workload;

use std::time::Duration;

use candor_api::Kind;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::DynamicObject;
use serde_json::json;

pub(crate) use self::apply::{Applied, Change, FIELD_MANAGER, delete};
pub(crate) use self::generated::Kept;
pub(crate) use self::ownership::{STANDING_MANAGER, UNDO_MANAGER, hand_back};
pub(crate) use self::plan::{Plan, check_size};
pub(crate) use self::prune::{prune_callers, prune_workloads};
use self::restarts::Restarts;
pub(crate) use self::revisions::{Stored, older_serving};
use self::tracker::Tracker;
use crate::failure::Failure;
use crate::format::{self, Format};
use crate::output;

/// How many requests are under way at once.
const CONCURRENCY: usize = 16;
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Tells texts apart. It is never given a secret.
fn short_digest(text: &str) -> String {
    let digest = candor_api::checksum(text.as_bytes());
    digest.trim_start_matches("sha256:").chars().take(10).collect()
}

/// How a command that writes objects ends.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// Zero means not to wait.
    pub(crate) timeout: Duration,
    pub(crate) format: Option<Format>,
}

/// A duration such as `90s` or `2m30s`. A bare number is in seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let duration = duration.ok().filter(|duration| *duration <= LONGEST_WAIT);
    duration.ok_or_else(|| "write a duration of up to 7 days, such as 90s or 5m".to_owned())
}

pub(crate) async fn deliver(client: &Client, plan: &Plan, ending: Ending) -> Result<(), Failure> {
    stream::iter(plan.items())
        .map(|item| apply::check_project(client, item))
        .buffer_unordered(CONCURRENCY)
        .try_collect::<()>()
        .await?;
    let applied = apply_all(client, plan).await;
    // A route that was taken out of the input closes even if something else was refused.
    let (applied, mut removed) = match (applied, prune_callers(client, plan).await) {
        (Ok(applied), Ok(removed)) => (applied, removed),
        (Err(first), Err(second)) => {
            first.report();
            return Err(second);
        }
        (Err(failure), _) | (_, Err(failure)) => return Err(failure),
    };
    let models = model_files::models(&applied);
    let (tracker, mut outcome) = settle(client, applied, ending).await;
    if outcome.is_ok() {
        outcome = prune_workloads(client, plan).await.map(|more| removed.extend(more));
    }
    conclude(&tracker, &removed, ending, outcome)?;
    // Without a wait, pods that read the earlier files may still be serving.
    for model in models.iter().filter(|_| !ending.timeout.is_zero()) {
        model_files::prune(client, model).await;
    }
    Ok(())
}

async fn apply_all(client: &Client, plan: &Plan) -> Result<Vec<Applied>, Failure> {
    let mut applied = Vec::new();
    let discovery = apply::Discovery::new(plan);
    let restarts = Restarts::find(client, plan).await?;
    for stage in plan.stages() {
        let mut writes = stream::iter(stage)
            .map(|item| {
                let addition = restarts.addition(item, client.default_namespace());
                apply::apply(client, &discovery, plan, item, addition)
            })
            .buffered(CONCURRENCY);
        while let Some(object) = writes.try_next().await? {
            output::progress(format!("{object} {}", object.change));
            if object.kind == Some(Kind::SeldonDeployment) {
                model_files::send_again(client, plan, &object.object).await?;
            }
            revisions::warn_if_failed(client, &object).await?;
            applied.push(object);
        }
    }
    applied.extend(restarts.finish(client, plan).await?);
    Ok(applied)
}

/// Waits for an object as if it had just been written.
pub(crate) async fn follow(
    client: &Client,
    kind: Kind,
    object: DynamicObject,
    timeout: Duration,
    until_stalled: bool,
) -> Result<(), Failure> {
    let applied = Applied { object, kind: Some(kind), change: Change::Unchanged };
    let mut tracker = Tracker::new(vec![applied]);
    tracker.waits_until_stalled = until_stalled;
    wait::wait(client, &mut tracker, timeout).await
}

/// Waits for what was written, and prints the addresses or the cause.
pub(crate) async fn finish(
    client: &Client,
    applied: Vec<Applied>,
    removed: &[serde_json::Value],
    ending: Ending,
) -> Result<(), Failure> {
    let (tracker, outcome) = settle(client, applied, ending).await;
    conclude(&tracker, removed, ending, outcome)
}

async fn settle(
    client: &Client,
    applied: Vec<Applied>,
    ending: Ending,
) -> (Tracker, Result<(), Failure>) {
    let mut tracker = Tracker::new(applied);
    let outcome = match ending.timeout {
        Duration::ZERO => Ok(()),
        timeout => wait::wait(client, &mut tracker, timeout).await,
    };
    (tracker, outcome)
}

fn conclude(
    tracker: &Tracker,
    removed: &[serde_json::Value],
    ending: Ending,
    outcome: Result<(), Failure>,
) -> Result<(), Failure> {
    for entry in tracker.entries() {
        entry.new_warnings().for_each(|text| output::warning(format!("{}: {text}", entry.applied)));
    }
    if let Some(format) = ending.format {
        let objects: Vec<_> = tracker.entries().iter().map(tracker::Entry::to_json).collect();
        format
            .print(&json!({"ready": tracker.is_ready(), "objects": objects, "removed": removed}))?;
    } else if outcome.is_ok() {
        let rows = tracker.entries().iter().filter_map(|entry| {
            let state = entry.state.as_ref()?;
            let url = state.url.clone().unwrap_or_default();
            Some(vec![entry.applied.to_string(), state.phase.to_string(), url])
        });
        match format::table(rows) {
            table if table.is_empty() => {}
            table => output::result(table)?,
        }
    }
    outcome
}
