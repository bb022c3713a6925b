//! The workload that a verb's argument names.

use candor_api::Kind;
use futures::future::join_all;
use kube::Client;

use crate::cluster::{self, Target, failed};
use crate::failure::Failure;

/// The kinds that have revisions. Of namesakes, a bare name means the first.
const KINDS: [Kind; 3] = [Kind::DeploymentConfig, Kind::Function, Kind::SeldonDeployment];

#[derive(clap::Args)]
pub(super) struct Workload {
    /// A function, SeldonDeployment or DeploymentConfig
    #[arg(value_name = "[KIND/]NAME", value_parser = parse_workload)]
    named: Named,
}

#[derive(Clone)]
struct Named {
    kind: Option<Kind>,
    name: String,
}

#[derive(clap::Args)]
pub(super) struct Config {
    /// The DeploymentConfig
    #[arg(value_name = "[dc/]NAME", value_parser = parse_config)]
    pub(super) target: Target,
}

fn parse_workload(text: &str) -> Result<Named, String> {
    let Some((kind, name)) = text.split_once('/') else {
        return Ok(Named { kind: None, name: cluster::parse_name(text)? });
    };
    match cluster::parse_kind(kind) {
        Ok(kind) if KINDS.contains(&kind) => {
            Ok(Named { kind: Some(kind), name: cluster::parse_name(name)? })
        }
        Ok(kind) => Err(format!("the kind {kind} has no revisions; `candor list` shows its state")),
        Err(_) => Err("this takes a function, SeldonDeployment or DeploymentConfig; \
                       `kubectl rollout` takes Kubernetes's own kinds"
            .into()),
    }
}

fn parse_config(text: &str) -> Result<Target, String> {
    let Named { kind, name } = parse_workload(text)?;
    match kind {
        None | Some(Kind::DeploymentConfig) => Ok(Target::new(Kind::DeploymentConfig, &name)),
        Some(kind) => Err(format!(
            "this takes a DeploymentConfig; a {kind} has `status`, `history`, `undo` and `restart`"
        )),
    }
}

impl Workload {
    pub(super) async fn find(&self, client: &Client) -> Result<Target, Failure> {
        let Named { kind, name } = &self.named;
        if let Some(kind) = kind {
            return Ok(Target::new(*kind, name));
        }
        let look = async |kind| {
            let target = Target::new(kind, name);
            match target.api(client).get_metadata(name).await {
                Ok(_) => Ok(Some(target)),
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                Err(error) => Err(failed(format!("look for {target}"), &error)),
            }
        };
        let mut found = Vec::new();
        for outcome in join_all(KINDS.map(look)).await {
            match outcome? {
                Some(config) if config.kind == Kind::DeploymentConfig => return Ok(config),
                other => found.extend(other),
            }
        }
        match &found[..] {
            [] => Err(Target::new(Kind::DeploymentConfig, name).absent(client).await),
            [only] => Ok(only.clone()),
            [first, second, ..] => Err(Failure::unable(format!(
                "{name} is the name of two workloads\n  hint: write {first} or {second}"
            ))),
        }
    }
}
