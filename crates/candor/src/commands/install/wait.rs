//! Waits for the operator, and says why it is not ready.

use std::time::Duration;

use candor_api::SYSTEM_NAMESPACE;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::jiff::SignedDuration;
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::manifests::OPERATOR;
use crate::cluster::failed;
use crate::failure::Failure;
use crate::output;

pub(super) const POLL: Duration = Duration::from_millis(250);

pub(super) fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|it| it.try_into().ok());
    duration.ok_or("write it with a unit, as in 90s or 5m")
}

pub(super) async fn until_ready(client: &Client, timeout: Duration) -> Result<(), Failure> {
    output::progress("waiting for the operator");
    let deployments = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let started = Instant::now();
    loop {
        let deployment = deployments.get(OPERATOR).await;
        let deployment = deployment.map_err(|error| failed("read the operator's state", &error))?;
        if is_rolled_out(&deployment) {
            return Ok(());
        }
        if started.elapsed() > timeout {
            return Err(Failure::workload(format!(
                "the operator is not ready after {} s\n  hint: candor why deployment/{OPERATOR} -n {SYSTEM_NAMESPACE}",
                timeout.as_secs()
            )));
        }
        sleep(POLL).await;
    }
}

/// Whether every pod is of the newest version, and ready.
fn is_rolled_out(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    status.observed_generation >= deployment.metadata.generation && counts == [spec.replicas; 3]
}
