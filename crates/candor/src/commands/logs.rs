//! `candor logs`: the output of every container of an object's pods.

use std::collections::HashSet;
use std::io::{self, Write};

use candor_api::printable;
use futures::stream::FuturesUnordered;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::api::{ListParams, LogParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use crate::cluster::{self, Cluster, State, Target, failed};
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

Each line starts with its pod and container. Init containers are included, and so is the last run
of a container that crashed.")]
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
}

/// One run of one container.
#[derive(Debug, PartialEq)]
struct Run {
    id: String,
    pod: String,
    container: String,
    is_previous: bool,
    is_live: bool,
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
        if self.target.kind == candor_api::Kind::HttpTrigger {
            let function = object.data["spec"]["function-name"].as_str().unwrap_or_default();
            object = Target::new(candor_api::Kind::Function, function).get(&client).await?;
        }
        let (children, state) = (Vec::from_iter(cluster::children(&object)), State::of(&object));
        if children.is_empty() {
            return Err(Failure::workload(format!(
                "{} has no pods: {}",
                self.target,
                state.explanation()
            )));
        }
        let pods = Api::default_namespaced(client);
        let outcome = match self.follow {
            true => self.follow(&pods, &children).await,
            false => self.print_all(&pods, &children, &state).await,
        };
        match outcome {
            Ok(()) | Err(Stop::ReaderLeft) => Ok(()),
            Err(Stop::Failed(failure)) => Err(failure),
        }
    }

    async fn print_all(
        &self,
        pods: &Api<Pod>,
        children: &[(&str, &str)],
        state: &State,
    ) -> Result<(), Stop> {
        let listed = pods.list(&ListParams::default().labels(MANAGED)).await;
        let mut listed = listed
            .map_err(|error| failed(format!("list the pods of {}", self.target), &error))?
            .items;
        listed.sort_by_key(ResourceExt::creation_timestamp);
        let runs: Vec<_> =
            listed.iter().filter(|pod| belongs(pod, children)).flat_map(runs).collect();
        if runs.is_empty() {
            output::progress(format!(
                "no container of {} has run; its state: {}",
                self.target,
                state.explanation()
            ));
        }
        for run in runs {
            self.print(pods, run).await?;
        }
        Ok(())
    }

    async fn follow(&self, pods: &Api<Pod>, children: &[(&str, &str)]) -> Result<(), Stop> {
        let changes = watcher(pods.clone(), watcher::Config::default().labels(MANAGED));
        let mut changes = std::pin::pin!(changes.default_backoff().applied_objects());
        let (mut seen, mut live) = (HashSet::new(), FuturesUnordered::new());
        loop {
            tokio::select! {
                Some(outcome) = live.next() => outcome?,
                Some(change) = changes.next() => match change {
                    Ok(pod) if belongs(&pod, children) => {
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
        let params = LogParams {
            container: Some(run.container),
            follow: self.follow && run.is_live,
            previous: run.is_previous,
            tail_lines: self.tail.map(i64::from),
            ..LogParams::default()
        };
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
                    output::warning(format!(
                        "the log of {source} broke off: {}",
                        cluster::causes(&error)
                    ));
                    return Ok(());
                }
            }
        }
    }
}

fn write_line(source: &str, line: &[u8]) -> Result<(), Stop> {
    let line = String::from_utf8_lossy(line);
    let line = printable(line.trim_end_matches(['\r', '\n']));
    writeln!(io::stdout(), "[{source}] {line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Stop::ReaderLeft,
        _ => Failure::unable(format!("cannot write to standard output: {error}")).into(),
    })
}

/// Whether a pod comes from one of these workloads. ReplicaSets and Jobs add one word to the name
/// of what made them.
fn belongs(pod: &Pod, children: &[(&str, &str)]) -> bool {
    pod.owner_references().iter().any(|owner| {
        let maker = owner.name.rsplit_once('-').unwrap_or_default().0;
        children.contains(&match owner.kind.as_str() {
            "ReplicaSet" => ("Deployment", maker),
            "Job" => ("CronJob", maker),
            kind => (kind, &owner.name),
        })
    })
}

/// The runs whose logs the node still has, oldest first.
fn runs(pod: &Pod) -> Vec<Run> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let runs_of = |status: &ContainerStatus| {
        let state = status.state.clone().unwrap_or_default();
        let run = |id, is_previous| Run {
            id,
            pod: pod.name_any(),
            container: status.name.clone(),
            is_previous,
            is_live: !is_previous && state.running.is_some(),
        };
        let current = status
            .container_id
            .clone()
            .filter(|_| state.running.is_some() || state.terminated.is_some());
        // A node keeps one dead container, which is the current one if that has ended.
        let previous = status
            .last_state
            .clone()
            .and_then(|last| last.terminated?.container_id)
            .filter(|_| state.terminated.is_none());
        [previous.map(|id| run(id, true)), current.map(|id| run(id, false))]
    };
    lists.flatten().flatten().flat_map(runs_of).flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_belongs_to_its_own_workload_alone() {
        for (kind, name, expected) in [
            ("ReplicaSet", "shop-7dfb", true),
            ("ReplicaSet", "shop-front-7dfb", false),
            ("Job", "shop-2901", false),
            ("Job", "trigger-shop-2901", true),
        ] {
            let owner = json!({"apiVersion": "v1", "uid": "1", "kind": kind, "name": name});
            let pod =
                serde_json::from_value(json!({"metadata": {"ownerReferences": [owner]}})).unwrap();
            assert_eq!(
                belongs(&pod, &[("Deployment", "shop"), ("CronJob", "trigger-shop")]),
                expected,
                "{name}"
            );
        }
    }
}
