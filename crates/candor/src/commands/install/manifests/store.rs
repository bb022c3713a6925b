//! The objects of the store of installed dependencies.

use candor_api::SYSTEM_NAMESPACE;
use candor_api::store::{NAME, PORT, Volume};
use serde_json::json;

use super::{Manifest, NAME_LABEL, Operator, Stays, USER, binding, pod, role, rule};

const FOLDER: &str = "/store";
/// The Deployment that tries the claim before the store moves onto it.
pub(in crate::commands::install) const TRIAL: &str = "candor-store-trial";

/// How the store runs.
#[derive(Default)]
pub(in crate::commands::install) struct Store {
    /// The size of its claim. None for an emptyDir.
    pub(in crate::commands::install) claim_bytes: Option<u64>,
    /// That of an earlier install, which it keeps.
    pub(in crate::commands::install) image: Option<String>,
}

pub(super) fn all(operator: &Operator) -> [Manifest; 5] {
    let account = json!({"kind": "ServiceAccount", "name": NAME, "namespace": SYSTEM_NAMESPACE});
    let port = json!({"name": "http", "port": PORT, "targetPort": "http"});
    let service = json!({"spec": {"selector": {NAME_LABEL: NAME}, "ports": [port]}});
    [
        Manifest::new("v1", "ServiceAccount", NAME, json!({})).within(SYSTEM_NAMESPACE),
        role("ClusterRole", NAME, &[rule("authentication.k8s.io", &["tokenreviews"], &["create"])]),
        binding("ClusterRole", NAME, &account),
        Manifest::new("v1", "Service", NAME, service).within(SYSTEM_NAMESPACE),
        operator.store.deployment(NAME, operator),
    ]
}

/// What a claim needs for the store's capacity, since the file system takes some of it.
pub(in crate::commands::install) fn wanted_bytes(operator: &Operator) -> u64 {
    let capacity = operator.parsed_settings().store_capacity().unwrap_or_default();
    capacity.div_ceil(8 << 20).saturating_mul(9 << 20)
}

pub(in crate::commands::install) fn claim(class: &str, operator: &Operator) -> Manifest {
    let size = format!("{}Mi", wanted_bytes(operator) >> 20);
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": size}},
    });
    let claim = Manifest::new("v1", "PersistentVolumeClaim", NAME, json!({"spec": spec}));
    claim.within(SYSTEM_NAMESPACE).staying(Stays::UntilPurge)
}

/// For manifests that are only printed: puts the store on a claim if the settings name its class.
pub(in crate::commands::install) fn use_named_class(operator: &mut Operator) -> Option<Manifest> {
    let settings = operator.parsed_settings();
    let Volume::Class(class) = settings.store_volume() else { return None };
    operator.store.claim_bytes = Some(wanted_bytes(operator));
    Some(claim(class, operator))
}

impl Store {
    pub(in crate::commands::install) fn command(&self, operator: &Operator) -> [String; 6] {
        let capacity = operator.parsed_settings().store_capacity().unwrap_or_default();
        let bytes = self.claim_bytes.map_or(capacity, |claim| capacity.min(claim / 9 * 8));
        ["/candor", "store", "--folder", FOLDER, "--capacity", &bytes.to_string()].map(String::from)
    }

    /// On an emptyDir, any change to this template costs existing installations their entries.
    pub(in crate::commands::install) fn deployment(
        &self,
        name: &str,
        operator: &Operator,
    ) -> Manifest {
        let container = json!({
            "name": "store",
            "command": self.command(operator),
            "ports": [{"name": "http", "containerPort": PORT}],
            // The kernel answers this, so a store that is busy does not lose its callers.
            "readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 2, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "100m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
            "volumeMounts": [{"name": "store", "mountPath": FOLDER}],
        });
        let mut pod = pod(operator, NAME, container);
        if let Some(image) = &self.image {
            pod["containers"][0]["image"] = json!(image);
        }
        pod["volumes"] = json!([{"name": "store", "emptyDir": {}}]);
        let mut strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}});
        if self.claim_bytes.is_some() {
            pod["volumes"] =
                json!([{"name": "store", "persistentVolumeClaim": {"claimName": NAME}}]);
            // OpenShift, which serves some kinds itself, assigns a group and refuses any other.
            if operator.without.is_empty() {
                pod["securityContext"]["fsGroup"] = json!(USER);
            }
            // A second pod could not attach the volume on another node.
            strategy = json!({"type": "Recreate"});
        }

        let labels = json!({NAME_LABEL: name});
        let annotations = json!({
            "prometheus.io/scrape": "true",
            "prometheus.io/port": PORT.to_string(),
            // Or its volume would keep the cluster autoscaler from removing the node.
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        });
        let spec = json!({
            // Never more: each would hold other entries, and know of other installs.
            "replicas": i32::from(operator.parsed_settings().store_capacity().is_some()),
            "selector": {"matchLabels": labels},
            "strategy": strategy,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        });
        Manifest::new("apps/v1", "Deployment", name, json!({"spec": spec})).within(SYSTEM_NAMESPACE)
    }
}
