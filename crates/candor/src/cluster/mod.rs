//! Which cluster and namespace a command works on, chosen as kubectl chooses them.

mod refusal;

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub(crate) use self::refusal::{causes, failed};
use crate::failure::Failure;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true)]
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
        let unusable = |error: &dyn std::error::Error| {
            Failure::unable(format!(
                "cannot tell which cluster to use: {error}\n  hint: choose one with --kubeconfig, --context or KUBECONFIG"
            ))
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(file), _) => {
                let file = Kubeconfig::read_from(file).map_err(|error| unusable(&error))?;
                Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(|error| unusable(&error))?
            }
            (None, Some(_)) => {
                Config::from_kubeconfig(&options).await.map_err(|error| unusable(&error))?
            }
            (None, None) => Config::infer().await.map_err(|error| unusable(&error))?,
        };
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Client::try_from(config).map_err(|error| unusable(&error))
    }
}
