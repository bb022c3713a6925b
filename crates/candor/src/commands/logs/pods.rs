//! Which pods are an object's, and which of their containers have a log.

use candor_api::calls::CRON_JOB_LABEL;
use candor_api::revision;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

/// Which pods to read.
pub(super) enum Scope<'a> {
    /// Those of the workloads with these kinds and names.
    Workloads(Vec<(&'a str, &'a str)>),
    /// Those of a config, with the hooks of the revisions from `latest` on.
    Config {
        name: &'a str,
        latest: i64,
    },
    Revision {
        name: &'a str,
        number: i64,
    },
}

impl Scope<'_> {
    pub(super) fn has(&self, pod: &Pod) -> bool {
        let hook_of = pod.labels().get(revision::POD_FOR);
        let controllers =
            pod.owner_references().iter().filter(|it| it.kind == "ReplicationController");
        let number = |config: &str| {
            let revision = hook_of.or(controllers.clone().next().map(|owner| &owner.name))?;
            revision.strip_prefix(config)?.strip_prefix('-')?.parse::<u32>().ok().map(i64::from)
        };
        match *self {
            Self::Workloads(ref children) => belongs(pod, children),
            Self::Config { name, latest } => {
                number(name).is_some_and(|it| hook_of.is_none() || it >= latest)
            }
            Self::Revision { name, number: wanted } => number(name) == Some(wanted),
        }
    }
}

/// One run of one container.
#[derive(Debug, PartialEq)]
pub(super) struct Run {
    pub(super) id: String,
    pub(super) pod: String,
    pub(super) container: String,
    pub(super) is_previous: bool,
    pub(super) is_live: bool,
}

/// Whether a pod comes from one of these workloads. A ReplicaSet adds one word to the name of its
/// Deployment. The pod of a trial that has failed outlasts that Deployment for a moment.
fn belongs(pod: &Pod, children: &[(&str, &str)]) -> bool {
    if let Some(cron_job) = pod.labels().get(CRON_JOB_LABEL) {
        return children.contains(&("CronJob", cron_job));
    }
    pod.owner_references().iter().any(|owner| {
        let maker = owner.name.rsplit_once('-').unwrap_or_default().0;
        match owner.kind.as_str() {
            "ReplicaSet" => [maker, maker.trim_end_matches(".trial")]
                .iter()
                .any(|name| children.contains(&("Deployment", name))),
            kind => children.contains(&(kind, &owner.name)),
        }
    })
}

/// The runs whose logs the node still has, oldest first.
pub(super) fn runs(pod: &Pod) -> Vec<Run> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let runs_of = |status: &ContainerStatus| {
        let state = status.state.clone().unwrap_or_default();
        let run = |id, is_previous| Run {
            id,
            pod: pod.name_any(),
            container: status.name.clone(),
            is_previous,
            is_live: !is_previous && state.running.is_some(),
        };
        let current = status
            .container_id
            .clone()
            .filter(|_| state.running.is_some() || state.terminated.is_some());
        // A node keeps one dead container, which is the current one if that has ended.
        let previous = status
            .last_state
            .clone()
            .and_then(|last| last.terminated?.container_id)
            .filter(|_| state.terminated.is_none());
        [previous.map(|id| run(id, true)), current.map(|id| run(id, false))]
    };
    lists.flatten().flatten().flat_map(runs_of).flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_shows_all_its_pods_and_its_latest_hooks() {
        let scopes = [
            Scope::Config { name: "shop", latest: 2 },
            Scope::Revision { name: "shop", number: 1 },
        ];
        for (revision, is_hook, expected) in [
            ("shop-1", false, [true, true]),
            ("shop-1", true, [false, true]),
            ("shop-3", true, [true, false]),
            ("shop-1-2", false, [false, false]),
            ("shop--1", false, [false, false]),
            ("shopping-2", true, [false, false]),
        ] {
            let owner = json!({"apiVersion": "v1", "uid": "1", "kind": "ReplicationController", "name": revision});
            let metadata = match is_hook {
                true => json!({"labels": {revision::POD_FOR: revision}}),
                false => json!({"ownerReferences": [owner]}),
            };
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(scopes.each_ref().map(|scope| scope.has(&pod)), expected, "{revision}");
        }
    }

    #[test]
    fn a_pod_belongs_to_its_own_workload_alone() {
        for (kind, name, expected) in [
            ("ReplicaSet", "shop-7dfb", true),
            ("ReplicaSet", "shop-front-7dfb", false),
            ("ReplicaSet", "shop.trial-7dfb", true),
            ("Job", "shop", false),
            ("Job", "trigger-shop", true),
        ] {
            let owner = json!({"apiVersion": "v1", "uid": "1", "kind": kind, "name": name});
            let labels = (kind == "Job").then(|| json!({CRON_JOB_LABEL: name}));
            let metadata = json!({"ownerReferences": [owner], "labels": labels});
            let pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            assert_eq!(
                belongs(&pod, &[("Deployment", "shop"), ("CronJob", "trigger-shop")]),
                expected,
                "{name}"
            );
        }
    }
}
