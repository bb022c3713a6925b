//! Everything in a namespace, or in the cluster.

use std::collections::HashSet;

use crate::evidence::Need;
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::kinds::WORKLOADS;
use crate::object::{Object, Subject};
use crate::report::{Report, State};

/// Workloads come first, so that a cause is told from its own workload and not from a Service.
const OTHERS: [&str; 9] = [
    "CronJob",
    "Job",
    "ReplicationController",
    "ReplicaSet",
    "Pod",
    "PersistentVolumeClaim",
    "Service",
    "Ingress",
    "HorizontalPodAutoscaler",
];

/// An empty namespace means all of them.
pub(crate) fn survey(ask: &Inquiry, namespace: &str) -> Report {
    let custom = ask.discovered().iter().filter(|it| it.is_custom() && it.has_status);
    let custom = custom.filter(|it| it.namespaced || namespace.is_empty());
    let mut kinds: Vec<_> =
        custom.map(|it| it.kind.as_str()).chain(WORKLOADS).chain(OTHERS).collect();
    if namespace.is_empty() {
        kinds.extend(["Namespace", "APIService"]);
    }
    let objects: Vec<_> = kinds.iter().flat_map(|kind| ask.known(kind, namespace)).collect();
    let is_root = |object: &&&Object| {
        let owners = object.items("metadata.ownerReferences").iter();
        let mut owners = owners.map(|owner| Subject::referred(owner, object.namespace()));
        // A custom resource that claims to be ready does not speak for its children. A
        // DeploymentConfig must, since only it knows which of them are history.
        let speaks = |Subject { kind, .. }: &Subject| {
            kind == super::rollout::CONFIG || (!kind.contains('.') && kind != "Node")
        };
        object.is_deleted() || !owners.any(|it| speaks(&it) && ask.evidence.get(&it).is_some())
    };
    // Custom resources that have had no answer share one cause, if any, so one speaks for all.
    let mut unanswered = HashSet::new();
    let is_news = |object: &&&Object| {
        let is_silent =
            object.id.kind.contains('.') && !object.has("status") && !object.is_deleted();
        !is_silent || unanswered.insert((object.id.kind.clone(), object.namespace().to_owned()))
    };
    let report: Report =
        objects.iter().filter(is_root).filter(is_news).map(|object| ask.examine(object)).collect();
    let pods = Need::list("Pod", namespace);
    match report.state {
        State::Asleep | State::Healthy if objects.is_empty() && !ask.evidence.covers(&pods) => {
            Report::unknown(format!("{pods} were not read"))
        }
        State::Asleep => Report { state: State::Healthy, ..report },
        _ => report,
    }
}
