//! `candor uninstall`.

use std::time::Duration;

use candor_activator::MANAGED_BY;
use candor_api::scaling::LABEL;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep};

use super::manifests::{self, Manifest, Operator, Stays};
use super::{is_absent, mirror, refuse_other_namespace, wait};
use crate::cluster::{Cluster, failed, sleepers};
use crate::delivery::parse_duration;
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor uninstall --context staging")]
pub(crate) struct Uninstall {
    /// Also delete the CRDs, and with them every object of their kinds, and the settings
    #[arg(long)]
    purge: bool,

    /// How long to wait for the deletions
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    cluster: Cluster,
}

impl Uninstall {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        refuse_other_namespace(&self.cluster)?;
        let client = self.cluster.connect().await?;
        let reach = if self.purge { Stays::UntilPurge } else { Stays::UntilUninstall };
        let removal = Removal::new(&client, reach, self.timeout);
        let mut deleted = mirror::remove(&removal).await?;
        deleted |= removal.delete_all(&manifests::all(&Operator::default())).await?;
        if !self.purge {
            do_without_activator(&client).await?;
        }
        output::result(match (deleted, self.purge) {
            (false, _) => "Candor is not installed",
            (true, true) => "Candor is uninstalled, with its CRDs, their objects and its settings",
            (true, false) => {
                "Candor is uninstalled. Functions keep serving; --purge deletes them, the CRDs and the settings"
            }
        })
    }
}

/// Nothing is left to wake a workload, and another pod may get the activator's address.
async fn do_without_activator(client: &Client) -> Result<(), Failure> {
    sleepers::wake(client, None, |_| true).await?;
    let ours = ListParams::default().labels(&format!("{LABEL},{}={}", MANAGED_BY.0, MANAGED_BY.1));
    let slices = Api::<EndpointSlice>::all(client.clone()).list_metadata(&ours).await;
    for slice in slices.map_err(|error| failed("list the activator's endpoints", &error))? {
        let (namespace, name) = (slice.namespace().unwrap_or_default(), slice.name_any());
        let api = Api::<EndpointSlice>::namespaced(client.clone(), &namespace);
        if let Err(error) = api.delete(&name, &DeleteParams::default()).await
            && !is_absent(&error)
        {
            return Err(failed(format!("delete endpointslice/{name} in {namespace}"), &error));
        }
    }
    Ok(())
}

pub(super) struct Removal<'a> {
    pub(super) client: &'a Client,
    reach: Stays,
    started: Instant,
    pub(super) timeout: Duration,
}

impl<'a> Removal<'a> {
    pub(super) fn new(client: &'a Client, reach: Stays, timeout: Duration) -> Self {
        Self { client, reach, started: Instant::now(), timeout }
    }

    /// Deletes, in reverse, those that are within reach. False if there was none.
    pub(super) async fn delete_all(&self, manifests: &[Manifest]) -> Result<bool, Failure> {
        let mut deleted = false;
        for manifest in manifests.iter().rev().filter(|manifest| manifest.stays <= self.reach) {
            deleted |= self.delete(manifest).await?;
        }
        Ok(deleted)
    }

    /// Deletes the object if it is ours, and waits until it is gone. False if there was none.
    async fn delete(&self, manifest: &Manifest) -> Result<bool, Failure> {
        let (api, name) = (manifest.api(self.client), manifest.name());
        let read = async || {
            let stored = api.get_metadata_opt(name).await;
            stored.map_err(|error| failed(format!("read {manifest}"), &error))
        };
        let Some(stored) = read().await? else { return Ok(false) };
        if !manifests::is_ours(&stored.metadata) {
            output::progress(format!("keeping {manifest}, which Candor did not install"));
            return Ok(false);
        }
        output::progress(format!("deleting {manifest}"));
        // In the foreground, so that the operator has given up its lease before its rights go.
        let how = match manifest.value()["kind"].as_str() {
            Some("Deployment") => DeleteParams::foreground(),
            _ => DeleteParams::background(),
        };
        if let Err(error) = api.delete(name, &how).await
            && !is_absent(&error)
        {
            return Err(failed(format!("delete {manifest}"), &error));
        }
        while let Some(left) = read().await? {
            if self.started.elapsed() > self.timeout {
                return Err(Failure::unable(format!(
                    "{manifest} is still being deleted after {} s, with the finalizers {:?}\n  hint: `kubectl describe` says what holds it; then run this again",
                    self.timeout.as_secs(),
                    left.finalizers()
                )));
            }
            sleep(wait::POLL).await;
        }
        Ok(true)
    }
}
