//! The kinds that the rules know, so that asking about one of them needs no discovery.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// A kind, and where the API serves it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Resource {
    pub(crate) api_version: String,
    /// As in [`Subject::kind`](crate::Subject::kind).
    pub(crate) kind: String,
    pub(crate) plural: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) namespaced: bool,
    pub(crate) has_status: bool,
}

const NAMESPACED: &[[&str; 4]] = &[
    ["v1", "Pod", "pods", "po"],
    ["v1", "Service", "services", "svc"],
    ["v1", "ConfigMap", "configmaps", "cm"],
    ["v1", "Secret", "secrets", ""],
    ["v1", "ServiceAccount", "serviceaccounts", "sa"],
    ["v1", "Event", "events", "ev"],
    ["v1", "LimitRange", "limitranges", "limits"],
    ["v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc"],
    ["v1", "ReplicationController", "replicationcontrollers", "rc"],
    ["apps/v1", "Deployment", "deployments", "deploy"],
    ["apps/v1", "ReplicaSet", "replicasets", "rs"],
    ["apps/v1", "StatefulSet", "statefulsets", "sts"],
    ["apps/v1", "DaemonSet", "daemonsets", "ds"],
    ["batch/v1", "Job", "jobs", ""],
    ["batch/v1", "CronJob", "cronjobs", "cj"],
    ["autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa"],
    ["coordination.k8s.io/v1", "Lease", "leases", ""],
    ["discovery.k8s.io/v1", "EndpointSlice", "endpointslices", ""],
    ["networking.k8s.io/v1", "Ingress", "ingresses", "ing"],
    ["networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "netpol"],
    ["rbac.authorization.k8s.io/v1", "Role", "roles", ""],
    ["rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", ""],
];

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const CLUSTER_WIDE: &[[&str; 4]] = &[
    ["v1", "Namespace", "namespaces", "ns"],
    ["v1", "Node", "nodes", "no"],
    ["v1", "PersistentVolume", "persistentvolumes", "pv"],
    [ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", ""],
    [ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", ""],
    ["apiregistration.k8s.io/v1", "APIService", "apiservices", ""],
    ["networking.k8s.io/v1", "IngressClass", "ingressclasses", ""],
    ["rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", ""],
    ["rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", ""],
    ["storage.k8s.io/v1", "StorageClass", "storageclasses", "sc"],
];

pub(crate) static BUILT_IN: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let resource = |&[api_version, kind, plural, short]: &[&str; 4], namespaced| Resource {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        plural: plural.to_owned(),
        short_names: short.split_whitespace().map(str::to_owned).collect(),
        namespaced,
        has_status: false,
    };
    let namespaced = NAMESPACED.iter().map(|row| resource(row, true));
    namespaced.chain(CLUSTER_WIDE.iter().map(|row| resource(row, false))).collect()
});

/// The kinds that keep pods running from a template.
pub(crate) const WORKLOADS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The kind with its group, unless it is built in: anyone may define another `Service`.
pub(crate) fn qualified(api_version: &str, kind: &str) -> String {
    let group = group_of(api_version);
    let built_in = BUILT_IN.iter().any(|known| known.kind == kind && known.group() == group);
    if built_in || group.is_empty() { kind.to_owned() } else { format!("{kind}.{group}") }
}

pub(crate) fn unqualified(kind: &str) -> &str {
    kind.split_once('.').map_or(kind, |(kind, _)| kind)
}

impl Resource {
    /// Whether it comes from an operator, and not from Kubernetes itself.
    pub(crate) fn is_custom(&self) -> bool {
        let group = self.group();
        let is_extension = group.ends_with("gateway.networking.k8s.io");
        is_extension || (group.contains('.') && !group.ends_with(".k8s.io"))
    }

    pub(crate) fn group(&self) -> &str {
        group_of(&self.api_version)
    }
}
