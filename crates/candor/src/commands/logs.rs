//! `candor logs`: the output of every container of an object's pods.

mod pods;

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use candor_api::{Kind, causes, printable};
use futures::stream::FuturesUnordered;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ListParams, LogParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use self::pods::{Run, Scope, runs};
use crate::cluster::{self, Cluster, Phase, State, Target, failed};
use crate::failure::Failure;
use crate::output;

const MANAGED: &str = "candor.run/managed=true";
/// A longer line is printed in parts.
const MAX_LINE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor logs orders -f
  candor logs cronjobtrigger/nightly --tail 20
  candor logs orders --since 10m --timestamps
  candor logs dc/shop --version 3

Each line starts with its pod and container. Init containers are included, and so is the last run
of a container that crashed. A DeploymentConfig gives its pods, and the hooks of its latest revision.")]
#[group(skip)]
pub(crate) struct Logs {
    /// Whose pods to read
    #[arg(value_name = "[KIND/]NAME")]
    target: Target,

    /// Keep printing, also from pods that start later
    #[arg(short, long)]
    follow: bool,

    /// Start this many lines from the end of each container's log
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,

    /// Only lines newer than a duration such as 10m, or a time such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "DURATION|TIME", value_parser = parse_since)]
    since: Option<Since>,

    /// Put the time before each line
    #[arg(long)]
    timestamps: bool,

    /// Only the pods and hooks of this revision of a DeploymentConfig
    #[arg(long, value_name = "NUMBER")]
    version: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Since {
    /// By the node's clock, so that ours may be wrong.
    Seconds(i64),
    Time(jiff::Timestamp),
}

fn parse_since(text: &str) -> Result<Since, &'static str> {
    let seconds = |it: Duration| i32::try_from(it.as_millis().div_ceil(1000)).ok();
    let duration = humantime::parse_duration(text).ok().and_then(seconds).filter(|it| *it > 0);
    let since = duration.map(|it| Since::Seconds(it.into())).or(text.parse().ok().map(Since::Time));
    since.ok_or(
        "write a duration such as 10m, or a time with its offset such as 2030-01-31T09:00:00Z",
    )
}

/// Why printing ends early.
enum Stop {
    ReaderLeft,
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Logs {
    pub(crate) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        let client = cluster.connect().await?;
        let mut object = self.target.get(&client).await?;
        // A route has no pods of its own.
        if self.target.kind == Kind::HttpTrigger {
            let function = object.data["spec"]["function-name"].as_str().unwrap_or_default();
            object = Target::new(Kind::Function, function).get(&client).await?;
        }
        let state = State::of(&object);
        let scope = self.scope(&object, &state)?;
        if let Some(failure) = recorded_failure(&object) {
            output::warning(format!("{}: {failure}", self.target));
        }
        let pods = Api::default_namespaced(client);
        let outcome = match self.follow {
            true => self.follow(&pods, &scope).await,
            false => self.print_all(&pods, &scope, &state).await,
        };
        match outcome {
            Ok(()) | Err(Stop::ReaderLeft) => Ok(()),
            Err(Stop::Failed(failure)) => Err(failure),
        }
    }

    fn scope<'a>(&'a self, object: &'a DynamicObject, state: &State) -> Result<Scope<'a>, Failure> {
        let Self { target, version, .. } = self;
        let latest = object.data["status"]["latestVersion"].as_i64().unwrap_or(0);
        let (name, children) = (&target.name, Vec::from_iter(cluster::children(object)));
        match (target.kind, version.map(i64::from)) {
            (Kind::DeploymentConfig, Some(number)) if (1..=latest).contains(&number) => {
                Ok(Scope::Revision { name, number })
            }
            (Kind::DeploymentConfig, Some(number)) => Err(Failure::workload(format!(
                "{target} has no revision {number}; its latest is {latest}"
            ))),
            (Kind::DeploymentConfig, None) => Ok(Scope::Config { name, latest }),
            (_, Some(_)) => Err(Failure::unable("--version is for a DeploymentConfig")),
            (Kind::ImageStream, _) => Err(Failure::unable(format!(
                "an ImageStream has no pods\n  hint: `candor list {target}` shows its state"
            ))),
            _ if children.is_empty() => {
                Err(Failure::workload(format!("{target} has no pods: {}", state.explanation())))
            }
            _ => Ok(Scope::Workloads(children)),
        }
    }

    async fn print_all(
        &self,
        pods: &Api<Pod>,
        scope: &Scope<'_>,
        state: &State,
    ) -> Result<(), Stop> {
        let listed = pods.list(&ListParams::default().labels(MANAGED)).await;
        let mut listed = listed
            .map_err(|error| failed(format!("list the pods of {}", self.target), &error))?
            .items;
        listed.sort_by_key(ResourceExt::creation_timestamp);
        let runs: Vec<_> = listed.iter().filter(|pod| scope.has(pod)).flat_map(runs).collect();
        if runs.is_empty() {
            output::progress(format!(
                "{} has no container with a log; its state: {}",
                self.target,
                state.explanation()
            ));
        } else if matches!(scope, Scope::Config { .. }) && state.phase == Phase::Stuck {
            // The pods of a failed revision are gone, and those that serve would tell nothing.
            output::warning(format!("{} is stuck: {}", self.target, state.explanation()));
        }
        for run in runs {
            self.print(pods, run).await?;
        }
        Ok(())
    }

    async fn follow(&self, pods: &Api<Pod>, scope: &Scope<'_>) -> Result<(), Stop> {
        let changes = watcher(pods.clone(), watcher::Config::default().labels(MANAGED));
        let mut changes = std::pin::pin!(changes.default_backoff().applied_objects());
        let (mut seen, mut live) = (HashSet::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some(outcome) = live.next() => outcome?,
                Some(change) = changes.next() => match change {
                    Ok(pod) if scope.has(&pod) => {
                        for run in runs(&pod).into_iter().filter(|run| seen.insert(run.id.clone())) {
                            match run.is_live {
                                true => live.push(self.print(pods, run)),
                                false => self.print(pods, run).await?,
                            }
                        }
                    }
                    Ok(_) => {}
                    Err(error) => output::warning(cluster::interrupted("follow the pods", error)?),
                },
                else => return Ok(()),
            }
        }
    }

    /// A log that is gone or cut short is a warning, so that it does not hide the others.
    async fn print(&self, pods: &Api<Pod>, run: Run) -> Result<(), Stop> {
        let source = format!(
            "{}/{}{}",
            run.pod,
            run.container,
            if run.is_previous { " (previous)" } else { "" }
        );
        let mut params = LogParams {
            container: Some(run.container),
            follow: self.follow && run.is_live,
            previous: run.is_previous,
            tail_lines: self.tail.map(i64::from),
            timestamps: self.timestamps,
            ..LogParams::default()
        };
        match self.since {
            Some(Since::Seconds(seconds)) => params.since_seconds = Some(seconds),
            Some(Since::Time(time)) => params.since_time = Some(time),
            None => {}
        }
        let mut log = match pods.log_stream(&run.pod, &params).await {
            Ok(log) => Box::pin(log),
            Err(kube::Error::Api(status)) if !matches!(status.code, 401 | 403) => {
                output::warning(format!("cannot read the log of {source}: {}", status.message));
                return Ok(());
            }
            Err(error) => return Err(failed(format!("read the log of {source}"), &error).into()),
        };
        loop {
            let mut line = Vec::new();
            match (&mut log).take(MAX_LINE).read_until(b'\n', &mut line).await {
                Ok(0) => return Ok(()),
                Ok(_) => write_line(&source, &line)?,
                Err(error) => {
                    output::warning(format!("the log of {source} broke off: {}", causes(&error)));
                    return Ok(());
                }
            }
        }
    }
}

/// The error that the status has kept, which may be in no log any more.
fn recorded_failure(object: &DynamicObject) -> Option<String> {
    let status = &object.data["status"];
    let (what, evidence) = match status["failure"]["message"].as_str() {
        Some(message) => (message, &status["failure"]["evidence"]),
        None => ("its latest revision has failed", &status["evidence"]),
    };
    let lines = evidence.as_array()?.iter().filter_map(|line| line.as_str());
    Some(Vec::from_iter([what].into_iter().chain(lines)).join("\n  "))
}

fn write_line(source: &str, line: &[u8]) -> Result<(), Stop> {
    let line = String::from_utf8_lossy(line);
    let line = printable(line.trim_end_matches(['\r', '\n']));
    writeln!(io::stdout(), "[{source}] {line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Stop::ReaderLeft,
        _ => Failure::unable(format!("cannot write to standard output: {error}")).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_a_duration_or_a_time_with_its_offset() {
        let time = Since::Time("2030-01-31T08:00:00Z".parse().unwrap());
        for (text, expected) in [
            ("1h30m", Some(Since::Seconds(5400))),
            ("200ms", Some(Since::Seconds(1))),
            ("2030-01-31T09:00:00+01:00", Some(time)),
            ("2030-01-31T09:00:00", None),
            ("10", None),
            ("0s", None),
            ("900years", None),
        ] {
            assert_eq!(parse_since(text).ok(), expected, "{text}");
        }
    }
}
