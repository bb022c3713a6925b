//! Names for the kinds and objects that the operator deals with.

use std::fmt::{self, Display};

use candor_api::Kind;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resource {
    pub(crate) kind: &'static str,
    pub(crate) group: &'static str,
    pub(crate) version: &'static str,
    pub(crate) plural: &'static str,
}

impl Resource {
    pub(crate) const AUTOSCALER: Self =
        Self::new("HorizontalPodAutoscaler", "autoscaling", "v2", "horizontalpodautoscalers");
    pub(crate) const CONFIG_MAP: Self = Self::new("ConfigMap", "", "v1", "configmaps");
    pub(crate) const CRON_JOB: Self = Self::new("CronJob", "batch", "v1", "cronjobs");
    pub(crate) const DEPLOYMENT: Self = Self::new("Deployment", "apps", "v1", "deployments");
    pub(crate) const DEPLOYMENT_CONFIG: Self = Self::of(Kind::DeploymentConfig);
    pub(crate) const DISRUPTION_BUDGET: Self =
        Self::new("PodDisruptionBudget", "policy", "v1", "poddisruptionbudgets");
    pub(crate) const EVENT: Self = Self::new("Event", "", "v1", "events");
    pub(crate) const FUNCTION: Self = Self::of(Kind::Function);
    pub(crate) const IMAGE_STREAM: Self = Self::of(Kind::ImageStream);
    pub(crate) const INGRESS: Self = Self::new("Ingress", "networking.k8s.io", "v1", "ingresses");
    pub(crate) const INGRESS_CLASS: Self =
        Self::new("IngressClass", "networking.k8s.io", "v1", "ingressclasses");
    pub(crate) const JOB: Self = Self::new("Job", "batch", "v1", "jobs");
    pub(crate) const LIMIT_RANGE: Self = Self::new("LimitRange", "", "v1", "limitranges");
    pub(crate) const MIDDLEWARE: Self =
        Self::new("Middleware", "traefik.io", "v1alpha1", "middlewares");
    pub(crate) const POD: Self = Self::new("Pod", "", "v1", "pods");
    pub(crate) const PRIORITY_CLASS: Self =
        Self::new("PriorityClass", "scheduling.k8s.io", "v1", "priorityclasses");
    pub(crate) const QUOTA: Self = Self::new("ResourceQuota", "", "v1", "resourcequotas");
    pub(crate) const REPLICA_SET: Self = Self::new("ReplicaSet", "apps", "v1", "replicasets");
    pub(crate) const REPLICATION_CONTROLLER: Self =
        Self::new("ReplicationController", "", "v1", "replicationcontrollers");
    pub(crate) const REVISION: Self =
        Self::new("ControllerRevision", "apps", "v1", "controllerrevisions");
    pub(crate) const SECRET: Self = Self::new("Secret", "", "v1", "secrets");
    pub(crate) const SERVICE: Self = Self::new("Service", "", "v1", "services");
    pub(crate) const SERVICE_ACCOUNT: Self =
        Self::new("ServiceAccount", "", "v1", "serviceaccounts");

    /// The kinds that planners may have applied.
    pub(crate) const CHILDREN: [Self; 8] = [
        Self::AUTOSCALER,
        Self::CONFIG_MAP,
        Self::CRON_JOB,
        Self::DEPLOYMENT,
        Self::DISRUPTION_BUDGET,
        Self::INGRESS,
        Self::MIDDLEWARE,
        Self::SERVICE,
    ];

    const fn new(
        kind: &'static str,
        group: &'static str,
        version: &'static str,
        plural: &'static str,
    ) -> Self {
        Self { kind, group, version, plural }
    }

    pub(crate) const fn of(kind: Kind) -> Self {
        let names = kind.names();
        Self::new(names.kind, names.group, names.version, names.plural)
    }

    pub(crate) fn served() -> impl Iterator<Item = Self> {
        Kind::ALL.iter().copied().map(Self::of)
    }

    pub(crate) fn is_served(self) -> bool {
        Self::served().any(|served| served == self)
    }

    pub(crate) fn api_version(self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// An empty namespace is for a kind that has none, and an empty name stands for every name.
    pub(crate) fn key(self, namespace: &str, name: &str) -> Key {
        Key { resource: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn key_of(self, object: &Value) -> Key {
        self.key(text(object, "/metadata/namespace"), text(object, "/metadata/name"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) resource: Resource,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    /// The served object that owns `child`. Uids are not compared, so that an object that was
    /// deleted and made again keeps the children that the garbage collector has not reached.
    pub(crate) fn parent_of(child: &Value) -> Option<Self> {
        items(child, "/metadata/ownerReferences").iter().find_map(|owner| {
            let group = text(owner, "/apiVersion").split('/').next();
            let resource = Resource::served()
                .find(|served| owner["kind"] == served.kind && group == Some(served.group))?;
            Some(resource.key(text(child, "/metadata/namespace"), text(owner, "/name")))
        })
    }

    /// The config of a revision. One that has lost its owner still has the label.
    pub(crate) fn config_of(revision: &Value) -> Option<Self> {
        if !items(revision, "/metadata/ownerReferences").is_empty() {
            return Self::parent_of(revision);
        }
        let name = revision["metadata"]["labels"][candor_api::revision::CONFIG_NAME].as_str()?;
        Some(Resource::DEPLOYMENT_CONFIG.key(text(revision, "/metadata/namespace"), name))
    }

    /// The config of a hook's pod that has lost its owner, and still names its revision.
    pub(crate) fn config_of_task(pod: &Value) -> Option<Self> {
        let revision = pod["metadata"]["labels"][candor_api::revision::POD_FOR].as_str()?;
        let (name, _number) = revision.rsplit_once('-')?;
        let is_orphan = items(pod, "/metadata/ownerReferences").is_empty();
        is_orphan.then(|| Resource::DEPLOYMENT_CONFIG.key(text(pod, "/metadata/namespace"), name))
    }

    /// The function or model of a revision. One that has lost its owner still has its record.
    pub(crate) fn subject_of(revision: &Value) -> Option<Self> {
        let record = candor_api::history::Record::of(revision)?;
        let resource = Resource::served().find(|served| served.kind == record.kind)?;
        Some(resource.key(text(revision, "/metadata/namespace"), &record.name))
    }

    /// The CronJob of a trigger's Job or of its pod, also of a Job that was started by hand.
    pub(crate) fn cron_job_of(run: &Value) -> Option<Self> {
        let name = run["metadata"]["labels"][candor_api::calls::CRON_JOB_LABEL].as_str()?;
        Some(Resource::CRON_JOB.key(text(run, "/metadata/namespace"), name))
    }

    /// A pod's ReplicationController, or else its Deployment, after which its ReplicaSet is named.
    pub(crate) fn workload_of(pod: &Value) -> Option<Self> {
        let owner = items(pod, "/metadata/ownerReferences").first()?;
        if owner["kind"] == Resource::REPLICATION_CONTROLLER.kind {
            let namespace = text(pod, "/metadata/namespace");
            return Some(Resource::REPLICATION_CONTROLLER.key(namespace, text(owner, "/name")));
        }
        let hash = text(pod, "/metadata/labels/pod-template-hash");
        let name = text(owner, "/name").strip_suffix(hash)?.strip_suffix('-')?;
        Some(Resource::DEPLOYMENT.key(text(pod, "/metadata/namespace"), name))
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str(self.resource.plural),
            name => write!(f, "{}/{name}", self.resource.kind.to_lowercase()),
        }
    }
}

/// The string at a JSON pointer, or an empty one.
pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The list at a JSON pointer, or an empty one.
pub(crate) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
