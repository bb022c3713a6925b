//! Follows objects until they are ready, one is stuck, or time is up.

use std::collections::HashMap;
use std::time::Duration;

use candor_api::{Kind, OPERATOR, SYSTEM_NAMESPACE, causes, printable};
use futures::future::join_all;
use futures::stream::{self, LocalBoxStream};
use futures::{FutureExt, StreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::DynamicObject;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::tracker::{Tracker, lacks_controller};
use super::{Applied, triggers, workload};
use crate::cluster::{self, Phase, State, Target};
use crate::failure::Failure;
use crate::output;

/// How long the operator may say nothing before we look into it.
const SILENCE: Duration = Duration::from_secs(3);
/// How many late objects are looked into at a timeout.
const MOST_INQUIRIES: usize = 5;

/// News of the tracker's entry with some index, or why there is none.
pub(super) enum Update {
    State(usize, State),
    Deleted(String),
    Interrupted(watcher::Error),
}

pub(super) type Updates = LocalBoxStream<'static, Update>;

pub(super) async fn wait(
    client: &Client,
    tracker: &mut Tracker,
    limit: Duration,
) -> Result<(), Failure> {
    let deadline = Instant::now() + limit;
    for index in 0..tracker.entries().len() {
        let applied = &tracker.entries()[index].applied;
        if let Some(state) = triggers::catch_up(client, applied, deadline).await? {
            tracker.observe(index, state);
        }
    }
    let mut updates = stream::select_all(sources(client, tracker));
    let mut silence = std::pin::pin!(sleep(SILENCE).fuse());
    let progress = Progress::new();
    let mut last_error = None;
    let steps =
        tracker.unready().filter(|(it, state)| has_steps(it) && state.phase == Phase::Progressing);
    steps.for_each(|(object, state)| progress.note(object, state));
    while !tracker.is_settled() {
        progress.show(tracker);
        let verdict_at = tracker.verdict_at();
        tokio::select! {
            Some(update) = updates.next() => match update {
                Update::State(index, state) => {
                    last_error = None;
                    let before = tracker.entries()[index].state.as_ref().map(State::summary);
                    let news = tracker.observe(index, state.clone());
                    if let Some(entry) = news.filter(|_| before != Some(state.summary())) {
                        progress.note(&entry.applied, &state);
                    }
                }
                Update::Deleted(object) => return Err(Failure::workload(format!(
                    "{object} was deleted before it was ready\n  hint: find out what deleted it, and deploy it again"
                ))),
                Update::Interrupted(error) => {
                    let text = cluster::interrupted("follow the objects' status", error)?;
                    if last_error.replace(text.clone()).as_ref() != Some(&text) {
                        progress.warn(&text);
                    }
                }
            },
            () = &mut silence => if is_unanswered(tracker) {
                match operator(client).await {
                    Operator::Absent => return Err(Failure::unable(Operator::Absent)),
                    operator => progress.warn(&operator.to_string()),
                }
            },
            () = sleep_until(verdict_at.unwrap_or(deadline).min(deadline)) => {
                return Err(match verdict_at {
                    Some(_) => stuck(tracker),
                    None => timed_out(client, tracker, limit, last_error).await,
                });
            }
        }
    }
    for (object, state) in tracker.unready() {
        progress.warn(&format!("{object} is not ready: {}", state.explanation()));
    }
    Ok(())
}

/// One watch for each served kind and namespace, and one inquiry for each other workload.
fn sources(client: &Client, tracker: &Tracker) -> Vec<Updates> {
    let mut sources = Vec::new();
    let mut groups = HashMap::<_, HashMap<_, _>>::new();
    for (index, entry) in tracker.entries().iter().enumerate() {
        let object = &entry.applied.object;
        if let Some((kind, namespace)) = entry.applied.kind.zip(object.namespace()) {
            groups.entry((kind, namespace)).or_default().insert(object.name_any(), index);
        } else if entry.state.is_some() {
            sources.push(workload::follow(client, index, object));
        }
    }
    for ((kind, namespace), names) in groups {
        sources.push(watch(client, kind, &namespace, names));
    }
    sources
}

fn watch(client: &Client, kind: Kind, namespace: &str, names: HashMap<String, usize>) -> Updates {
    let api =
        Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &cluster::resource(kind));
    let config = match Vec::from_iter(names.keys())[..] {
        [name] => watcher::Config::default().fields(&format!("metadata.name={name}")),
        _ => watcher::Config::default(),
    };
    let update = move |event: Result<watcher::Event<DynamicObject>, _>| match event {
        Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
            Some(Update::State(*names.get(&object.name_any())?, State::of(&object)))
        }
        Ok(watcher::Event::Delete(object)) if names.contains_key(&object.name_any()) => {
            Some(Update::Deleted(Target::new(kind, &object.name_any()).to_string()))
        }
        Ok(_) => None,
        Err(error) => Some(Update::Interrupted(error)),
    };
    watcher(api, config).default_backoff().map(update).filter_map(std::future::ready).boxed_local()
}

fn is_unanswered(tracker: &Tracker) -> bool {
    tracker.unready().any(|(_, state)| state.phase == Phase::Pending)
}

fn stuck(tracker: &Tracker) -> Failure {
    let stuck = tracker
        .unready()
        .filter(|(_, state)| state.phase == Phase::Stuck && !lacks_controller(state));
    let lines: Vec<_> = stuck
        .map(|(object, state)| format!("{object} is stuck: {}", state.explanation()))
        .collect();
    Failure::workload(lines.join("\n"))
}

async fn timed_out(
    client: &Client,
    tracker: &Tracker,
    limit: Duration,
    last_error: Option<String>,
) -> Failure {
    let mut message = format!("timed out after {}", humantime::format_duration(limit));
    for (object, state) in tracker.unready() {
        message += &format!("\n  {object} is not ready: {}", state.explanation());
    }
    if let Some(error) = last_error {
        return Failure::unable(format!("{message}\n{error}"));
    }
    let served = tracker.unready().filter(|(object, _)| object.kind.is_some());
    let inquiries =
        served.take(MOST_INQUIRIES).map(|(it, _)| workload::last_seen(client, &it.object));
    // The timeout is the news, so it is told even if these details do not come.
    for line in timeout(SILENCE, join_all(inquiries)).await.into_iter().flatten().flatten() {
        message += &format!("\n  {line}");
    }
    // An operator that died midway leaves a status that only seems to be progressing.
    let is_operators = tracker.unready().any(|(object, _)| object.kind.is_some());
    let operator = operator(client).await;
    if is_unanswered(tracker)
        || (is_operators && matches!(operator, Operator::Absent | Operator::Down))
    {
        return Failure::unable(format!("{message}\n{operator}"));
    }
    Failure::workload(
        message + "\n  hint: the objects stay on the cluster, and may still become ready",
    )
}

/// Why the operator may not have answered.
#[derive(Debug, thiserror::Error)]
enum Operator {
    #[error(
        "the operator is not installed, so nothing acts on the objects\n  hint: run `candor install`"
    )]
    Absent,
    #[error(
        "the operator has no ready pod\n  hint: run `candor why deployment/{OPERATOR} -n {SYSTEM_NAMESPACE}`"
    )]
    Down,
    #[error(
        "the operator is running, but silent\n  hint: read `kubectl logs deployment/{OPERATOR} -n {SYSTEM_NAMESPACE}`"
    )]
    Silent,
    #[error(
        "the operator is silent, and its Deployment cannot be read: {0}\n  hint: ask an administrator to check deployment/{OPERATOR} in {SYSTEM_NAMESPACE}"
    )]
    Unknown(String),
}

async fn operator(client: &Client) -> Operator {
    let api = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    match timeout(SILENCE, api.get_opt(OPERATOR)).await {
        Ok(Ok(None)) => Operator::Absent,
        Ok(Ok(Some(deployment))) => {
            match deployment.status.and_then(|status| status.ready_replicas) {
                Some(1..) => Operator::Silent,
                _ => Operator::Down,
            }
        }
        Ok(Err(kube::Error::Api(status))) => Operator::Unknown(status.message),
        Ok(Err(error)) => Operator::Unknown(causes(&error)),
        Err(_) => Operator::Unknown("the cluster did not answer".into()),
    }
}

/// Whether its progress is a story, which should stay on the screen.
fn has_steps(object: &Applied) -> bool {
    object.kind == Some(Kind::DeploymentConfig)
}

/// A live line in a terminal, and a line for each change elsewhere.
struct Progress(ProgressBar);

impl Progress {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let line = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !line.is_hidden() {
            line.enable_steady_tick(Duration::from_millis(100));
        }
        Self(line)
    }

    fn show(&self, tracker: &Tracker) {
        let mut unready = tracker.unready();
        if let Some((object, state)) = unready.next().filter(|_| !self.0.is_hidden()) {
            let others = match unready.count() {
                0 => String::new(),
                count => format!(" (and {count} more)"),
            };
            let line = format!("{object}{others}: {}", state.summary());
            self.0.set_message(printable(&line).replace(['\n', '\t'], " "));
        }
    }

    fn note(&self, object: &Applied, state: &State) {
        if self.0.is_hidden() || has_steps(object) {
            self.0.suspend(|| output::progress(format!("{object}: {}", state.summary())));
        }
    }

    fn warn(&self, text: &str) {
        self.0.suspend(|| output::warning(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
