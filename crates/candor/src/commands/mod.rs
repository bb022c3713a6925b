//! One module for each command.

mod about;
mod activator;
mod call;
mod check;
mod delete;
mod deploy;
mod init;
mod install;
mod kubeless;
mod list;
mod logs;
mod mirror;
mod node;
mod operator;
mod pod;
mod rollout;
mod run;
mod store;
mod tag;
mod why;

use crate::cluster::Cluster;
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a small working project
    Init(init::Init),
    /// Serve functions and models on this machine, and reload them on save
    Run(run::Run),
    /// Find the mistakes in manifests, without a cluster
    Check(check::Check),
    /// Install or upgrade the operator on a cluster
    Install(Box<install::Install>),
    /// Remove the operator, and keep what it runs
    Uninstall(install::Uninstall),
    /// Apply manifests, and end with their addresses or with what is wrong
    Deploy(deploy::Deploy),
    /// Name the root cause of whatever is stuck, on any cluster
    Why(why::Why),
    /// Show what is on a cluster, and its state
    #[command(visible_alias = "ls")]
    List(list::List),
    /// Print the logs of an object's pods
    Logs {
        #[command(flatten)]
        logs: logs::Logs,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Call a function, a model or an app, and print its answer
    Call {
        #[command(flatten)]
        call: call::Call,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Delete objects, by name or by manifest
    Delete(delete::Delete),
    /// Follow, list, undo or restart the revisions of a function, model or app
    Rollout(rollout::Rollout),
    /// Point a tag of an ImageStream at an image
    Tag(tag::Tag),
    /// Manage a function with flags, as with Kubeless
    Function(Box<kubeless::Function>),
    /// Manage a route, a schedule or a subscription with flags, as with Kubeless
    Trigger(kubeless::Trigger),
    /// Scale a function by a metric, as with Kubeless
    Autoscale(kubeless::Autoscale),
    /// Serve images as one node of a peer-to-peer registry mirror
    Mirror(mirror::Mirror),
    /// Print the runtimes that a cluster offers
    GetServerConfig(about::ServerConfig),
    /// Print a shell's completion script
    Completion(about::Completion),
    /// Print this binary's version
    Version(about::Version),
    /// What the containers of a function run
    #[command(hide = true)]
    Pod(pod::Pod),
    /// What `install` runs on the cluster
    #[command(hide = true)]
    Operator(operator::Operator),
    /// What `install --mirror` runs on each node
    #[command(hide = true, subcommand)]
    Node(node::Node),
    /// What keeps installed dependencies on the cluster
    #[command(hide = true)]
    Store(store::Store),
    /// What scales workloads on demand on the cluster
    #[command(hide = true)]
    Activator(activator::Activator),
}

impl Command {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Init(init) => init.run(),
            Self::Pod(pod) => pod.run().await,
            Self::Operator(operator) => operator.run().await,
            Self::Activator(activator) => activator.run().await,
            Self::Store(store) => store.run().await,
            Self::Node(node) => node.run().await,
            Self::Run(run) => run.run().await,
            Self::Check(check) => check.run(),
            Self::Install(install) => install.run().await,
            Self::Uninstall(uninstall) => uninstall.run().await,
            Self::Deploy(deploy) => deploy.run().await,
            Self::Why(why) => why.run().await,
            Self::List(list) => list.run().await,
            Self::Logs { logs, cluster } => logs.run(&cluster).await,
            Self::Call { call, cluster } => call.run(&cluster).await,
            Self::Delete(delete) => delete.run().await,
            Self::Rollout(rollout) => rollout.run().await,
            Self::Tag(tag) => tag.run().await,
            Self::Function(function) => function.run().await,
            Self::Trigger(trigger) => trigger.run().await,
            Self::Autoscale(autoscale) => autoscale.run().await,
            Self::Mirror(mirror) => mirror.run().await,
            Self::GetServerConfig(config) => config.run().await,
            Self::Completion(completion) => completion.run(),
            Self::Version(version) => version.run(),
        }
    }
}
