//! Waits for the DaemonSet's pods, on the nodes that are up.

use std::collections::BTreeSet;
use std::time::Duration;

use candor_api::causes;
use candor_why::{Question, Report};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use super::manifests::TEMPLATE;
use super::{NAME, daemon_sets};
use crate::commands::install::wait;
use crate::failure::Failure;

const NODES_NAMED: usize = 10;

#[derive(Debug, PartialEq)]
enum Rollout {
    /// But for these nodes, which are not ready.
    Done(Vec<String>),
    /// With the kind and name of what to ask about.
    Awaiting(&'static str, String),
}

/// Names the nodes that it did not wait for.
pub(super) async fn finish(client: &Client, timeout: Duration) -> Result<String, Failure> {
    wait::retry_failing_pods(client, NAME, &wait::named(&[NAME])).await?;
    let mut away = Vec::new();
    let look = async || match observe(client).await.map_err(|error| causes(&error))? {
        Rollout::Done(nodes) => {
            away = nodes;
            Ok(None)
        }
        Rollout::Awaiting(kind, name) => explain(client, kind, name).await.map(Some),
    };
    let object = format!("daemonset/{NAME} -n {NAME}");
    wait::until("the mirror's DaemonSet", &object, Instant::now(), timeout, look).await?;
    if let more @ 1.. = away.len().saturating_sub(NODES_NAMED) {
        away.splice(NODES_NAMED.., [format!("and {more} more")]);
    }
    Ok(away.join(", "))
}

async fn explain(client: &Client, kind: &str, name: String) -> Result<Report, String> {
    let question = Question::Object { kind: kind.into(), name, namespace: NAME.into() };
    Ok(question.investigate(client).await.map_err(|error| error.to_string())?.0)
}

async fn observe(client: &Client) -> kube::Result<Rollout> {
    let set = daemon_sets(client).get(NAME).await?;
    let pods = Api::<Pod>::namespaced(client.clone(), NAME).list(&wait::named(&[NAME])).await?;
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default().match_any()).await?;
    let is_ready = |node: &&Node| {
        let mut conditions = node.status.iter().flat_map(|it| it.conditions.iter().flatten());
        conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    };
    Ok(judge(&set, &pods.items, &nodes.iter().filter(is_ready).map(Node::name_any).collect()))
}

/// The DaemonSet's own counts would wait for ever on a node that is down.
fn judge(set: &DaemonSet, pods: &[Pod], ready_nodes: &BTreeSet<String>) -> Rollout {
    let template = set.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
    let wanted = template.and_then(|it| it.annotations.as_ref()?.get(TEMPLATE));
    let is_current = |pod: &Pod| {
        pod.annotations().get(TEMPLATE) == wanted && pod.metadata.deletion_timestamp.is_none()
    };
    let is_done = |pod: &Pod| {
        let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
        is_current(pod) && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    };
    let (mut away, mut awaited) = (Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| !is_done(pod)) {
        match pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) {
            Some(node) if !ready_nodes.contains(node) => away.push(node.clone()),
            _ => awaited.push(pod),
        }
    }
    let are_all_there = set.status.as_ref().is_some_and(|status| {
        status.observed_generation >= set.metadata.generation
            && usize::try_from(status.desired_number_scheduled).is_ok_and(|it| it <= pods.len())
    });
    let oldest =
        awaited.iter().filter(|pod| is_current(pod)).min_by_key(|pod| pod.creation_timestamp());
    match oldest {
        Some(pod) => Rollout::Awaiting("pod", pod.name_any()),
        None if are_all_there && awaited.is_empty() => Rollout::Done(away),
        None => Rollout::Awaiting("daemonset", NAME.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_ready_node_needs_a_ready_pod_of_the_newest_template() {
        let set = json!({
            "metadata": {"generation": 2},
            "spec": {"template": {"metadata": {"annotations": {TEMPLATE: "new"}}}},
            "status": {"observedGeneration": 2, "desiredNumberScheduled": 2},
        });
        let pod = |(node, template, ready): (&str, &str, &str)| {
            let pod = json!({
                "metadata": {"name": node, "annotations": {TEMPLATE: template}},
                "spec": {"nodeName": node},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            });
            from_value(pod).unwrap()
        };
        let (set, nodes) = (from_value(set).unwrap(), ["a", "b"].map(String::from).into());
        for (second, expected) in [
            (Some(("b", "new", "True")), Rollout::Done(vec![])),
            (Some(("down", "old", "True")), Rollout::Done(vec!["down".into()])),
            (Some(("b", "new", "False")), Rollout::Awaiting("pod", "b".into())),
            (Some(("b", "old", "True")), Rollout::Awaiting("daemonset", NAME.into())),
            (None, Rollout::Awaiting("daemonset", NAME.into())),
        ] {
            let pods: Vec<_> = [("a", "new", "True")].into_iter().chain(second).map(pod).collect();
            assert_eq!(judge(&set, &pods, &nodes), expected);
        }
    }
}
