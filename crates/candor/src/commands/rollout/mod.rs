//! `candor rollout`: the revisions of any workload, and the other verbs of `oc rollout`.

mod history;
mod manager;
mod restore;
mod revisions;
mod start;
mod status;
mod steer;
mod undo;
mod workload;

use std::time::Duration;

use candor_api::Kind;
use clap::ArgAction;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use self::workload::{Config, Workload};
use crate::cluster::{Cluster, Target};
use crate::delivery::{self, LONGEST_WAIT};
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  candor rollout undo function/orders && candor rollout status function/orders"
)]
pub(crate) struct Rollout {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Follow the latest rollout, and end when it is complete or its cause is clear
    #[command(after_help = "Example:\n  candor rollout status dc/shop --timeout 10m")]
    Status {
        #[command(flatten)]
        workload: Workload,

        /// With false, print the present state and do not wait
        #[arg(short, long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,

        /// Fail unless this revision is the latest
        #[arg(long, value_name = "NUMBER", default_value_t = 0, hide_default_value = true)]
        revision: u32,

        /// How long to wait; 0 sets no limit
        #[arg(long, value_name = "DURATION", default_value = "0", value_parser = delivery::parse_duration)]
        timeout: Duration,

        /// Give up only once it is Stalled, for a hook that runs while a database or Secret may be on its way
        #[arg(long)]
        until_stalled: bool,

        /// Print the state for programs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// List the revisions, with why each was made and how it ended
    #[command(after_help = "Example:\n  candor rollout history dc/shop --revision 3")]
    History {
        #[command(flatten)]
        workload: Workload,

        /// Show this revision alone, with its pod template
        #[arg(long, value_name = "NUMBER", default_value_t = 0, hide_default_value = true)]
        revision: u32,

        /// Print the revisions for programs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Start a revision of a DeploymentConfig from its present template and tags
    #[command(after_help = "Example:\n  candor rollout latest dc/shop")]
    Latest {
        #[command(flatten)]
        config: Config,

        /// Print only the new revision's number
        #[arg(short, long, value_name = "FORMAT", value_parser = ["revision"])]
        output: Option<String>,
    },
    /// Put back the spec of an earlier revision
    #[command(after_help = "Example:\n  candor rollout undo dc/shop --to-revision 3")]
    Undo {
        #[command(flatten)]
        workload: Workload,

        /// The revision to return to [default: the last good one that differs from the spec]
        #[arg(long, value_name = "NUMBER", default_value_t = 0, hide_default_value = true)]
        to_revision: u32,

        /// Show that revision, and change nothing
        #[arg(long)]
        dry_run: bool,

        /// Print the outcome for programs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Replace the pods, or try a revision that has failed again
    #[command(after_help = "Example:\n  candor rollout restart function/orders")]
    Restart {
        #[command(flatten)]
        workload: Workload,

        /// Print the outcome for programs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Hold back a DeploymentConfig's new revisions and scaling
    #[command(after_help = "Example:\n  candor rollout pause dc/shop")]
    Pause(Config),
    /// End a pause
    #[command(after_help = "Example:\n  candor rollout resume dc/shop")]
    Resume(Config),
    /// Stop a DeploymentConfig's rollout, and restore its last complete revision
    #[command(after_help = "Example:\n  candor rollout cancel dc/shop")]
    Cancel(Config),
    /// Roll out a DeploymentConfig's failed revision again, hooks included
    #[command(after_help = "Example:\n  candor rollout retry dc/shop")]
    Retry(Config),
}

impl Rollout {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let client = &self.cluster.connect().await?;
        // As with oc, revision 0 means that none is named.
        let named = |revision: u32| (revision > 0).then_some(i64::from(revision));
        match self.verb {
            Verb::Status { workload, watch, revision, timeout, until_stalled, output } => {
                let limit = if timeout.is_zero() { LONGEST_WAIT } else { timeout };
                let target = workload.find(client).await?;
                let wait = watch.then_some(status::Wait { limit, until_stalled });
                status::print(client, &target, named(revision), wait, output).await
            }
            Verb::History { workload, revision, output } => {
                history::print(client, &workload.find(client).await?, named(revision), output).await
            }
            Verb::Undo { workload, to_revision, dry_run, output } => {
                let target = workload.find(client).await?;
                undo::undo(client, &target, named(to_revision), dry_run, output).await
            }
            Verb::Restart { workload, output } => {
                let target = workload.find(client).await?;
                let number = start::restart(client, &target).await?;
                match output {
                    Some(format) => format.print(&outcome(&target, number)),
                    None => output::result(format!("{target} is restarting, as revision {number}")),
                }
            }
            Verb::Latest { config, output } => {
                let number = start::latest(client, &config.target).await?;
                match output {
                    Some(_) => output::result(number),
                    None => output::result(format!(
                        "{} is rolling out revision {number}",
                        config.target
                    )),
                }
            }
            Verb::Pause(config) => steer::set_paused(client, &config.target, true).await,
            Verb::Resume(config) => steer::set_paused(client, &config.target, false).await,
            Verb::Cancel(config) => steer::cancel(client, &config.target).await,
            Verb::Retry(config) => steer::retry(client, &config.target).await,
        }
    }
}

/// The number of a workload's latest revision. 0 before the first.
fn latest(target: &Target, workload: &DynamicObject) -> i64 {
    let field = if target.kind == Kind::DeploymentConfig { "latestVersion" } else { "revision" };
    workload.data["status"][field].as_i64().unwrap_or(0)
}

/// What `--output` prints of a workload at the least.
fn outcome(target: &Target, revision: i64) -> Value {
    json!({"kind": target.kind.names().kind, "name": target.name, "revision": revision})
}

fn no_revision(target: &Target, number: i64) -> Failure {
    Failure::workload(format!(
        "{target} has no revision {number}\n  hint: `candor rollout history {target}` shows those that are kept"
    ))
}
