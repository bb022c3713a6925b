//! Waits for the operator, and says why it is not ready.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use candor_api::{Code, SYSTEM_NAMESPACE};
use candor_why::{Evidence, Finding, Report, Subject, diagnose};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::is_absent;
use super::manifests::{NAME_LABEL, OPERATOR};
use crate::cluster::{causes, failed};
use crate::failure::Failure;
use crate::output;

pub(super) const POLL: Duration = Duration::from_millis(400);

/// Shows causes that may clear by themselves, and ends at the first that will not.
pub(super) async fn until_ready(client: &Client, timeout: Duration) -> Result<(), Failure> {
    output::progress("waiting for the operator");
    let started = Instant::now();
    let mut shown = HashSet::new();
    loop {
        let state = match observe(client).await {
            Ok(None) => return Ok(()),
            Ok(Some(report)) => {
                for finding in &report.findings {
                    if !finding.clears_by_itself() && finding.code != Code::CauseUnknown {
                        return Err(stuck(finding));
                    }
                    if shown.insert(finding.summary.clone()) {
                        output::progress(format!("still waiting: {}", finding.summary));
                    }
                }
                report.to_string()
            }
            Err(error) => format!("its state cannot be read: {}", causes(&error)),
        };
        if started.elapsed() > timeout {
            return Err(Failure::workload(format!(
                "the operator is not ready after {} s\n\n{state}\n\n  hint: follow it with `candor why deployment/{OPERATOR} -n {SYSTEM_NAMESPACE}`",
                timeout.as_secs()
            )));
        }
        sleep(POLL).await;
    }
}

fn stuck(finding: &Finding) -> Failure {
    let hint = match finding.code {
        Code::ImagePullDenied => "\n  hint: name a Secret for the registry with --pull-secret",
        _ => "",
    };
    Failure::workload(format!("{finding}{hint}"))
}

/// Deletes pods that an earlier attempt left failing. They would back off for minutes, and
/// meanwhile report a cause that may have been repaired.
pub(super) async fn retry_failing_pods(client: &Client) -> Result<(), Failure> {
    let pods = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let listed = pods.list(&operators()).await;
    for pod in listed.map_err(|error| failed("list the operator's pods", &error))? {
        let containers = pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
        let mut reasons =
            containers.filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        if reasons.any(|reason| reason != "ContainerCreating")
            && let Err(error) = pods.delete(&pod.name_any(), &DeleteParams::default()).await
            && !is_absent(&error)
        {
            return Err(failed(format!("replace the failing pod {}", pod.name_any()), &error));
        }
    }
    Ok(())
}

fn operators() -> ListParams {
    ListParams::default().labels(&format!("{NAME_LABEL}={OPERATOR}"))
}

/// What holds the operator up, or None once it is ready.
async fn observe(client: &Client) -> kube::Result<Option<Report>> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let deployment = deployments.get(OPERATOR).await?;
    if is_rolled_out(&deployment) {
        return Ok(None);
    }
    let mut evidence = Evidence::new(Timestamp::now());
    // Until Kubernetes has seen the change, the pods are those of the last attempt.
    if is_observed(&deployment) {
        gather::<ReplicaSet>(client, &operators(), &mut evidence).await?;
        gather::<Pod>(client, &operators(), &mut evidence).await?;
        gather::<Event>(client, &ListParams::default(), &mut evidence).await?;
    }
    let deployment = json!(deployment);
    let subject = Subject::of(&deployment);
    evidence.add(deployment);
    Ok(Some(diagnose(&evidence, &subject)))
}

async fn gather<K>(client: &Client, which: &ListParams, into: &mut Evidence) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let listed = Api::<K>::namespaced(client.clone(), SYSTEM_NAMESPACE).list(which).await?;
    listed.iter().for_each(|object| into.add(json!(object)));
    Ok(())
}

fn is_observed(deployment: &Deployment) -> bool {
    let observed = deployment.status.as_ref().and_then(|status| status.observed_generation);
    observed >= deployment.metadata.generation
}

/// Whether every pod is of the newest version, and ready.
fn is_rolled_out(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    let counts = [status.replicas, status.updated_replicas, status.available_replicas];
    is_observed(deployment) && counts == [spec.replicas; 3]
}
