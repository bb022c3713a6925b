//! Which cluster and namespace a command works on, chosen as kubectl chooses them.

mod groups;
mod poll;
mod proxy;
mod refusal;
pub(crate) mod sleepers;
mod state;
mod stream;
mod target;

use std::path::PathBuf;

use candor_api::causes;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub(crate) use self::groups::{Server, served_kinds, server_of};
pub(crate) use self::poll::{Look, PATIENCE, until};
pub(crate) use self::proxy::proxy;
pub(crate) use self::refusal::{failed, interrupted};
pub(crate) use self::state::{Cause, Phase, State, children};
pub(crate) use self::stream::{TagStatus, streams};
pub(crate) use self::target::{Target, list, parse_kind, parse_name, resource};
use crate::failure::Failure;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = parse_name)]
    pub(crate) namespace: Option<String>,

    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    /// The client's default namespace is the one to work in.
    pub(crate) async fn connect(&self) -> Result<Client, Failure> {
        Client::try_from(self.config().await?).map_err(unusable)
    }

    /// For requests that must not be sent twice, as a 429, 503 or 504 otherwise makes them.
    pub(crate) async fn connect_without_retries(&self) -> Result<Client, Failure> {
        let mut config = self.config().await?;
        config.default_retry = false;
        Client::try_from(config).map_err(unusable)
    }

    async fn config(&self) -> Result<Config, Failure> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                let file = Kubeconfig::read_from(file).map_err(unusable)?;
                Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(unusable)?,
            (None, None) => Config::infer().await.map_err(|error| {
                // Outside a pod, what a pod's account lacks is beside the point.
                let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
                let kubeconfig = std::error::Error::source(&error).filter(|_| !is_in_pod);
                no_cluster(kubeconfig.unwrap_or(&error))
            })?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }
}

fn unusable(error: impl std::error::Error + 'static) -> Failure {
    no_cluster(&error)
}

fn no_cluster(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::unable(format!(
        "cannot tell which cluster to use: {}\n  hint: choose one with --kubeconfig, --context or KUBECONFIG",
        causes(error)
    ))
}
