//! `candor function`.

use candor_api::Kind;
use kube::ResourceExt;
use serde_json::json;

use super::function_flags::Flags;
use super::top::Top;
use super::{Listing, Removal, Write, cell};
use crate::cluster::{Cluster, State, Target};
use crate::commands::{call, logs};
use crate::failure::Failure;
use crate::format::{self, Format};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor function deploy hello -r python3.12 -f hello.py --handler hello.greet
  candor function call hello -d world")]
pub(crate) struct Function {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a function, and wait until it is ready
    #[command(
        after_help = "Examples:\n  candor function deploy hello -r python3.12 -f hello.py --handler hello.greet -d requirements.txt"
    )]
    Deploy {
        #[command(flatten)]
        write: Write,
        #[command(flatten)]
        flags: Flags,
        /// Also call it on this cron schedule
        #[arg(long)]
        schedule: Option<String>,
    },
    /// Change what the flags name, and nothing else
    #[command(after_help = "Examples:\n  candor function update hello -f hello.py -e LEVEL=debug")]
    Update {
        #[command(flatten)]
        write: Write,
        #[command(flatten)]
        flags: Flags,
    },
    /// Call a function, and print its answer
    #[command(after_help = "Example:\n  candor function call hello -d world")]
    Call(call::Call),
    /// Print a function's logs
    #[command(after_help = "Example:\n  candor function logs hello -f")]
    Logs(logs::Logs),
    /// List functions
    #[command(visible_alias = "ls")]
    #[command(after_help = "Example:\n  candor function list -A")]
    List(Listing),
    /// Show one function
    #[command(after_help = "Examples:\n  candor function describe hello -o yaml")]
    Describe {
        /// The function
        #[arg(value_name = "NAME")]
        target: Target,
        /// Print the whole object
        #[arg(short, long = "output", visible_alias = "out", value_name = "FORMAT")]
        out: Option<Format>,
    },
    /// Show how often functions were called, and how they fared
    #[command(visible_alias = "stats")]
    Top(Top),
    /// Delete a function and its triggers
    #[command(after_help = "Example:\n  candor function delete hello")]
    Delete(Removal),
}

impl Function {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        const KIND: Kind = Kind::Function;
        let cluster = &self.cluster;
        match self.verb {
            Verb::Deploy { write, flags, schedule } => {
                let mut function = write.blank(KIND, cluster);
                function["metadata"]["labels"]["function"] = write.name.as_str().into();
                flags.edit(&flags.read_files()?, &mut function);
                let trigger = schedule.map(|schedule| {
                    let mut trigger = write.blank(Kind::CronJobTrigger, cluster);
                    trigger["spec"] = json!({"function-name": write.name, "schedule": schedule});
                    trigger
                });
                write.create(cluster, [function].into_iter().chain(trigger).collect()).await
            }
            Verb::Update { write, flags } => {
                let files = flags.read_files()?;
                let edit = |function: &mut _| {
                    flags.edit(&files, function);
                    Ok(())
                };
                write.update(cluster, KIND, edit).await
            }
            Verb::Call(call) => call.run(cluster).await,
            Verb::Logs(logs) => logs.run(cluster).await,
            Verb::List(listing) => {
                let columns = [
                    ("HANDLER", "/spec/handler"),
                    ("RUNTIME", "/spec/runtime"),
                    ("READY", "/status/readyReplicas"),
                ];
                listing.run(cluster, KIND, &columns).await
            }
            Verb::Describe { target, out } => describe(cluster, &target, out).await,
            Verb::Top(top) => top.run(cluster).await,
            Verb::Delete(removal) => removal.run(cluster, KIND).await,
        }
    }
}

async fn describe(cluster: &Cluster, target: &Target, out: Option<Format>) -> Result<(), Failure> {
    let mut object = target.get(&cluster.connect().await?).await?;
    object.metadata.managed_fields = None;
    if let Some(format) = out {
        return format.print(&object);
    }
    let (state, text) = (State::of(&object), |pointer: &str| cell(object.data.pointer(pointer)));
    let container = "/spec/deployment/spec/template/spec/containers/0";
    let labels = object.labels().iter().map(|(key, value)| format!("{key}={value}"));
    // Values may be secret, and this view gets pasted around.
    let variables = object.data.pointer(&format!("{container}/env")).and_then(|env| env.as_array());
    let variables = variables.into_iter().flatten().map(|variable| cell(variable.get("name")));
    let rows = [
        ("Name:", object.name_any()),
        ("Namespace:", object.namespace().unwrap_or_default()),
        ("Handler:", text("/spec/handler")),
        ("Runtime:", text("/spec/runtime")),
        ("Image:", text(&format!("{container}/image"))),
        ("Labels:", Vec::from_iter(labels).join(", ")),
        ("Variables:", Vec::from_iter(variables).join(", ")),
        ("Memory:", text(&format!("{container}/resources/limits/memory"))),
        ("Dependencies:", text("/spec/deps")),
        ("Address:", text("/status/url")),
        ("State:", state.summary()),
        ("Fix:", state.cause.and_then(|cause| cause.fix).unwrap_or_default()),
        ("Warnings:", text("/status/warnings")),
    ];
    let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
    output::result(format::table(rows.map(|(name, value)| vec![name.to_owned(), value])))
}
