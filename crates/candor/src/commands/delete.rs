//! `candor delete`: removes objects by name, or everything that manifests describe.

use std::path::Path;

use kube::Client;
use kube::api::DeleteParams;

use crate::cluster::{Cluster, Target};
use crate::delivery::{self, Plan};
use crate::failure::Failure;
use crate::input::{Fitted, Input};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor delete orders httptrigger/checkout
  candor delete ./shop -p stage=prod

Deleting a function deletes its triggers too.")]
#[command(mut_arg("paths", |paths| paths
    .value_name("[KIND/]NAME|PATH")
    .help("Objects, or manifests and projects as `deploy` takes them")))]
pub(crate) struct Delete {
    #[command(flatten)]
    input: Input,

    /// Succeed even if a named object does not exist
    #[arg(long)]
    ignore_not_found: bool,

    #[command(flatten)]
    cluster: Cluster,
}

impl Delete {
    pub(crate) async fn run(mut self) -> Result<(), Failure> {
        let mut targets = Vec::new();
        for argument in std::mem::take(&mut self.input.paths) {
            match as_target(&argument)? {
                Some(target) => targets.push(target),
                None => self.input.paths.push(argument),
            }
        }
        let Fitted { documents, superseded, .. } = self.input.load_for(&self.cluster).await?;
        let plan = Plan::new(documents, self.cluster.namespace.as_deref())?.superseding(superseded);
        let client = self.cluster.connect().await?;
        delivery::prune_callers(&client, &plan).await?;
        delivery::prune_workloads(&client, &plan).await?;
        delivery::delete(&client, &plan).await?;
        // Triggers first, since they would vanish with their function and then seem to be missing.
        targets.sort_by_key(|target| target.kind == candor_api::Kind::Function);
        for target in &targets {
            delete(&client, target, self.ignore_not_found).await?;
        }
        Ok(())
    }
}

pub(super) async fn delete(
    client: &Client,
    target: &Target,
    may_be_absent: bool,
) -> Result<(), Failure> {
    match target.api(client).delete(&target.name, &DeleteParams::background()).await {
        Ok(_) => output::result(format!("{target} deleted")),
        Err(kube::Error::Api(status)) if may_be_absent && status.is_not_found() => Ok(()),
        Err(error) => {
            let action = format!("delete {target} in {}", client.default_namespace());
            Err(target.refused(client, action, &error).await)
        }
    }
}

/// None for a path. What could be either is refused, as a wrong guess would delete the wrong things.
fn as_target(argument: &Path) -> Result<Option<Target>, Failure> {
    let Some(text) = argument.to_str() else { return Ok(None) };
    let Ok(target) = text.parse::<Target>() else { return Ok(None) };
    if target.kind == candor_api::Kind::Function && target.name.contains('.') {
        return Ok(None);
    }
    if !argument.exists() {
        return Ok(Some(target));
    }
    Err(Failure::unable(format!(
        "{text} is both a path and the name of an object\n  hint: write ./{text} for the path, or {}/{} for the object",
        target.kind, target.name
    )))
}
