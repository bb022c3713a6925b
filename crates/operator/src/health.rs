//! Whether the children's pods are serving, and if not, why. The rules are those of `candor why`.

use std::collections::BTreeSet;
use std::time::Duration;

use candor_api::Code;
use candor_why::{Report, Subject, diagnose};
use jiff::Timestamp;
use serde_json::Value;

use crate::context::Context;
use crate::key::{Key, Resource, text};
use crate::kinds::scaling::is_on_demand;
use crate::plan::Cause;
use crate::redaction;
use crate::status::{Health, is_true};

/// Some causes show only in Events or with time, and no watch of ours reports those.
pub(crate) const WHILE_PROGRESSING: Duration = Duration::from_secs(2);
pub(crate) const WHILE_STALLED: Duration = Duration::from_secs(10);
/// Listing Events is costly, and a younger pod's own status tells all that they would.
const EVENTS_AFTER: Duration = Duration::from_secs(3);
/// Pods of one workload are nearly always stuck alike.
const PODS_WITH_EVENTS: usize = 3;

/// Health comes from what is observed, and never from comparing it with what we asked for.
pub(crate) async fn assess(context: &Context, children: &[Value]) -> Health {
    let mut health = Health::Ready;
    for deployment in children.iter().filter(|child| child["kind"] == Resource::DEPLOYMENT.kind) {
        let Some(awaited) = awaited(deployment) else { continue };
        let cause = match is_observed(deployment) {
            true => explain(context, deployment).await.unwrap_or_else(Some),
            false => None,
        };
        // Of several Deployments, the one in the most trouble speaks.
        health = match (cause, health) {
            (Some(cause), _) if !cause.clears_by_itself => return Health::Failing(cause),
            (Some(cause), Health::Ready | Health::Progressing(_)) => Health::Failing(cause),
            (None, Health::Ready) => Health::Progressing(awaited),
            (_, earlier) => earlier,
        };
    }
    health
}

fn is_observed(deployment: &Value) -> bool {
    deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
}

/// What a Deployment's rollout still waits for.
pub(crate) fn awaited(deployment: &Value) -> Option<String> {
    let count = |field: &str| deployment["status"][field].as_i64().unwrap_or(0);
    let (name, wanted) =
        (text(deployment, "/metadata/name"), deployment["spec"]["replicas"].as_i64().unwrap_or(1));
    let (all, updated, available) =
        (count("replicas"), count("updatedReplicas"), count("availableReplicas"));
    let waiting = if wanted == 0 && (all == 0 || is_on_demand(deployment)) {
        return None;
    } else if !is_observed(deployment) {
        "Kubernetes to take up the change".to_owned()
    } else if deployment["spec"]["paused"] == true && updated < all.max(wanted) {
        "its rollout to be resumed".to_owned()
    } else if updated < all {
        format!("new pods to replace the old: {} old left", all - updated)
    } else if all > wanted {
        format!("its pods to go down from {all} to {wanted}")
    } else if available < wanted || updated < wanted {
        format!("its pods: {available} of {wanted} ready")
    } else {
        return None;
    };
    Some(format!("deployment/{name} is waiting for {waiting}"))
}

async fn explain(context: &Context, deployment: &Value) -> Result<Option<Cause>, Cause> {
    let key = Resource::DEPLOYMENT.key_of(deployment);
    let selector = crate::scale::selector(deployment).unwrap_or_default();
    let selector = ("labelSelector", selector.as_str());
    let sets = context.server.list(Resource::REPLICA_SET, &key.namespace, selector).await;
    let sets = sets.map_err(|error| error.cause())?;
    let report = diagnose_with_pods(context, &key, deployment, sets).await?;
    Ok(report.findings.first().map(Cause::from))
}

/// Diagnoses a ReplicationController or a pod. Of one that has just gone, there is nothing to say.
pub(crate) async fn examine(context: &Context, key: &Key) -> Result<Report, Cause> {
    let live = context.look_up(key).await.map_err(|error| error.cause())?;
    let Some(object) = live.map(|live| live.object) else { return Ok(Report::default()) };
    diagnose_with_pods(context, key, &object, Vec::new()).await
}

async fn diagnose_with_pods(
    context: &Context,
    key: &Key,
    subject: &Value,
    related: Vec<Value>,
) -> Result<Report, Cause> {
    let now = Timestamp::now();
    let mut pods: Vec<_> = {
        let cache = context.cache();
        cache.check_listed(Resource::POD)?;
        cache.owned_by(key).filter_map(|pod| cache.get(pod)).map(|live| live.object).collect()
    };
    pods.extend((key.resource == Resource::POD).then(|| subject.clone()));
    // The rules look into the oldest pod of the newest revision.
    let owner = |pod: &Value| text(pod, "/metadata/ownerReferences/0/uid").to_owned();
    let newest = pods.iter().max_by_key(|pod| created(pod)).map(owner);
    pods.sort_by_cached_key(|pod| {
        (Some(owner(pod)) != newest, created(pod), text(pod, "/metadata/name").to_owned())
    });
    let is_stuck = |pod: &Value| {
        !is_true(pod, "Ready") && created(pod).is_some_and(|created| created <= now - EVENTS_AFTER)
    };
    let (mut sources, mut with_events, mut stuck) = (BTreeSet::new(), Vec::new(), 0);
    for pod in pods {
        let mut events = Vec::new();
        if stuck < PODS_WITH_EVENTS && is_stuck(&pod) {
            stuck += 1;
            sources.extend(sources_of(&key.namespace, &pod));
            let selector = format!("involvedObject.uid={}", text(&pod, "/metadata/uid"));
            let listed =
                context.server.list(Resource::EVENT, &key.namespace, ("fieldSelector", &selector));
            events = listed.await.map_err(|error| error.cause())?;
        }
        with_events.push((pod, events));
    }

    let mut evidence = redaction::evidence(&context.server, with_events, now).await;
    let workload = (key.resource != Resource::POD).then(|| subject.clone());
    related.into_iter().chain(workload).for_each(|object| evidence.add(object));
    let report = diagnose(&evidence, &Subject::of(subject));
    if !report.findings.iter().any(|finding| finding.code == Code::ConfigMissing) {
        return Ok(report);
    }
    // The kubelet's complaint stands until its next try, up to two minutes after the repair.
    for source in &sources {
        let found = context.server.get(source).await.map_err(|error| error.cause())?;
        found.into_iter().for_each(|object| evidence.add(object));
    }
    Ok(diagnose(&evidence, &Subject::of(subject)))
}

/// The Secrets and ConfigMaps that a pod names.
fn sources_of(namespace: &str, pod: &Value) -> Vec<Key> {
    let secrets = candor_why::secrets_of(pod).map(|name| Resource::SECRET.key(namespace, name));
    let maps = candor_why::config_maps_of(pod).map(|it| Resource::CONFIG_MAP.key(namespace, it));
    secrets.chain(maps).collect()
}

fn created(object: &Value) -> Option<Timestamp> {
    text(object, "/metadata/creationTimestamp").parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_is_over_only_when_every_pod_is_new_and_available() {
        // Wanted, observed generation, and pods: all, updated, available.
        for (wanted, observed, [all, updated, available], is_over) in [
            (2, 5, [2, 2, 2], true),
            (0, 0, [0, 0, 0], true),
            (2, 4, [2, 2, 2], false),
            (2, 5, [3, 1, 2], false),
            (1, 5, [2, 1, 1], false),
            (2, 5, [2, 2, 1], false),
            (1, 5, [1, 0, 1], false),
            (1, 5, [0, 0, 0], false),
            (0, 5, [1, 1, 1], false),
        ] {
            let deployment = json!({
                "metadata": {"generation": 5},
                "spec": {"replicas": wanted},
                "status": {"observedGeneration": observed, "replicas": all, "updatedReplicas": updated, "availableReplicas": available},
            });
            assert_eq!(awaited(&deployment).is_none(), is_over, "{deployment}");
        }
    }
}
