//! `candor rollout`: the verbs of `oc rollout`, for a DeploymentConfig.

mod history;
mod revisions;
mod start;
mod steer;

use std::time::{Duration, Instant};

use candor_api::Kind;
use clap::ArgAction;
use kube::Client;
use kube::api::DynamicObject;

use crate::cluster::{self, Cluster, Phase, State, Target};
use crate::delivery::{self, LONGEST_WAIT};
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor rollout undo dc/shop && candor rollout status dc/shop")]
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
        config: Config,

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
    },
    /// List the revisions, with why each was made and how it ended
    #[command(after_help = "Example:\n  candor rollout history dc/shop --revision 3")]
    History {
        #[command(flatten)]
        config: Config,

        /// Show this revision alone, with its pod template
        #[arg(long, value_name = "NUMBER", default_value_t = 0, hide_default_value = true)]
        revision: u32,

        /// Print the revisions for programs
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Start a revision from the present template and tags
    #[command(after_help = "Example:\n  candor rollout latest dc/shop")]
    Latest {
        #[command(flatten)]
        config: Config,

        /// Print only the new revision's number
        #[arg(short, long, value_name = "FORMAT", value_parser = ["revision"])]
        output: Option<String>,
    },
    /// Start a revision with the template and images of an earlier one
    #[command(after_help = "Example:\n  candor rollout undo dc/shop --to-revision 3")]
    Undo {
        #[command(flatten)]
        config: Config,

        /// The revision to return to [default: the last complete one before the latest]
        #[arg(long, value_name = "NUMBER", default_value_t = 0, hide_default_value = true)]
        to_revision: u32,

        /// Show that revision, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Hold back new revisions and scaling
    #[command(after_help = "Example:\n  candor rollout pause dc/shop")]
    Pause(Config),
    /// End a pause
    #[command(after_help = "Example:\n  candor rollout resume dc/shop")]
    Resume(Config),
    /// Stop the rollout that is under way, and restore the last complete revision
    #[command(after_help = "Example:\n  candor rollout cancel dc/shop")]
    Cancel(Config),
    /// Roll out the latest revision again after it has failed, hooks included
    #[command(after_help = "Example:\n  candor rollout retry dc/shop")]
    Retry(Config),
}

#[derive(clap::Args)]
struct Config {
    /// The DeploymentConfig
    #[arg(value_name = "[dc/]NAME", value_parser = parse_config)]
    target: Target,
}

fn parse_config(text: &str) -> Result<Target, String> {
    let (kind, name) = text.split_once('/').unwrap_or(("dc", text));
    if cluster::parse_kind(kind) != Ok(Kind::DeploymentConfig) {
        return Err(
            "this takes a DeploymentConfig; `kubectl rollout` takes Kubernetes's own kinds".into(),
        );
    }
    Ok(Target::new(Kind::DeploymentConfig, &cluster::parse_name(name)?))
}

impl Rollout {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let client = &self.cluster.connect().await?;
        // As with oc, revision 0 means that none is named.
        let named = |revision: u32| (revision > 0).then_some(i64::from(revision));
        match self.verb {
            Verb::Status { config, watch, revision, timeout } => {
                let limit = if timeout.is_zero() { LONGEST_WAIT } else { timeout };
                status(client, &config.target, named(revision), watch.then_some(limit)).await
            }
            Verb::History { config, revision, output } => {
                history::print(client, &config.target, named(revision), output).await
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
            Verb::Undo { config, to_revision, dry_run } => {
                start::undo(client, &config.target, named(to_revision), dry_run).await
            }
            Verb::Pause(config) => steer::set_paused(client, &config.target, true).await,
            Verb::Resume(config) => steer::set_paused(client, &config.target, false).await,
            Verb::Cancel(config) => steer::cancel(client, &config.target).await,
            Verb::Retry(config) => steer::retry(client, &config.target).await,
        }
    }
}

async fn status(
    client: &Client,
    target: &Target,
    pinned: Option<i64>,
    limit: Option<Duration>,
) -> Result<(), Failure> {
    let mut config = target.get(client).await?;
    // An edit that the operator has not yet seen may be about to make the pinned revision.
    let check_pin = |config: &DynamicObject, is_final: bool| match pinned {
        Some(pinned) if pinned < latest(config) || (is_final && pinned > latest(config)) => {
            Err(Failure::workload(format!(
                "the latest revision of {target} is {}, not {pinned}\n  hint: see `candor rollout history {target}`",
                latest(config)
            )))
        }
        _ => Ok(()),
    };
    check_pin(&config, limit.is_none())?;
    if let Some(mut left) = limit {
        // Another revision may begin between the end of the wait and the next read.
        loop {
            let began = Instant::now();
            delivery::follow(client, target.kind, config, left).await?;
            config = target.get(client).await?;
            check_pin(&config, true)?;
            if State::of(&config).phase == Phase::Ready {
                break;
            }
            left = Duration::from_secs(left.saturating_sub(began.elapsed()).as_secs());
        }
    }
    let state = State::of(&config);
    match state.phase {
        Phase::Ready => {
            output::result(format!("{target} has rolled out revision {}", latest(&config)))
        }
        Phase::Stuck => {
            Err(Failure::workload(format!("{target} is stuck: {}", state.explanation())))
        }
        Phase::Pending | Phase::Progressing => {
            output::result(format!("{target}: {}", state.summary()))
        }
    }
}

/// The number of a config's latest revision. 0 before the first.
fn latest(config: &DynamicObject) -> i64 {
    config.data["status"]["latestVersion"].as_i64().unwrap_or(0)
}
