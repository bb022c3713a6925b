//! Waits for what was installed, and says why it is not ready.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use candor_api::scaling::ACTIVATOR;
use candor_api::store::NAME as STORE;
use candor_api::{Code, OPERATOR, SYSTEM_NAMESPACE, causes};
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
use super::manifests::NAME_LABEL;
use crate::cluster::failed;
use crate::failure::Failure;
use crate::output;

pub(super) const POLL: Duration = Duration::from_millis(400);

pub(super) async fn until_ready(client: &Client, timeout: Duration) -> Result<(), Failure> {
    retry_failing_pods(client, SYSTEM_NAMESPACE, &named(&[OPERATOR, STORE, ACTIVATOR])).await?;
    let started = Instant::now();
    for (name, what) in [
        (OPERATOR, "the operator"),
        (STORE, "the store of dependencies"),
        (ACTIVATOR, "the activator"),
    ] {
        let look = async || observe(client, name).await.map_err(|error| causes(&error));
        let object = format!("deployment/{name} -n {SYSTEM_NAMESPACE}");
        until(what, &object, started, timeout, look).await?;
    }
    Ok(())
}

/// Waits for one of Candor's own Deployments.
pub(super) async fn until_available(
    client: &Client,
    name: &str,
    what: &str,
    timeout: Duration,
) -> Result<(), Failure> {
    let look = async || observe(client, name).await.map_err(|error| causes(&error));
    let object = format!("deployment/{name} -n {SYSTEM_NAMESPACE}");
    until(what, &object, Instant::now(), timeout, look).await
}

/// Shows causes that may clear by themselves, and ends at the first that will not.
/// `look` gives None once `what` is ready, and `object` names it to `candor why`.
pub(super) async fn until(
    what: &str,
    object: &str,
    started: Instant,
    timeout: Duration,
    mut look: impl AsyncFnMut() -> Result<Option<Report>, String>,
) -> Result<(), Failure> {
    output::progress(format!("waiting for {what}"));
    let mut shown = HashSet::new();
    loop {
        let state = match look().await {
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
            Err(error) => format!("its state cannot be read: {error}"),
        };
        if started.elapsed() > timeout {
            return Err(Failure::workload(format!(
                "{what} is not ready after {} s\n\n{state}\n\n  hint: follow it with `candor why {object}`",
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
pub(super) async fn retry_failing_pods(
    client: &Client,
    namespace: &str,
    which: &ListParams,
) -> Result<(), Failure> {
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    for pod in pods.list(which).await.map_err(|error| failed("list Candor's pods", &error))? {
        if is_failing(&pod)
            && let Err(error) = pods.delete(&pod.name_any(), &DeleteParams::default()).await
            && !is_absent(&error)
        {
            return Err(failed(format!("replace the failing pod {}", pod.name_any()), &error));
        }
    }
    Ok(())
}

fn is_failing(pod: &Pod) -> bool {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten().filter_map(|container| container.state.as_ref()).any(|state| {
        let waiting = state.waiting.as_ref().and_then(|it| it.reason.as_deref());
        waiting.is_some_and(|reason| !matches!(reason, "ContainerCreating" | "PodInitializing"))
            || state.terminated.as_ref().is_some_and(|it| it.exit_code != 0)
    })
}

pub(super) fn named(names: &[&str]) -> ListParams {
    ListParams::default().labels(&format!("{NAME_LABEL} in ({})", names.join(",")))
}

/// What holds the Deployment up, or None once it is ready.
async fn observe(client: &Client, name: &str) -> kube::Result<Option<Report>> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let deployment = deployments.get(name).await?;
    if is_rolled_out(&deployment) {
        return Ok(None);
    }
    let mut evidence = Evidence::new(Timestamp::now());
    // Until Kubernetes has seen the change, the pods are those of the last attempt.
    if is_observed(&deployment) {
        gather::<ReplicaSet>(client, &named(&[name]), &mut evidence).await?;
        gather::<Pod>(client, &named(&[name]), &mut evidence).await?;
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
    is_observed(deployment) && counts.iter().all(|count| count.or(Some(0)) == spec.replicas)
}
