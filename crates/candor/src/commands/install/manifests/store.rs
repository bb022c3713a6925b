//! The objects of the store of installed dependencies.

use candor_api::store::{NAME, PORT};
use candor_api::{SYSTEM_NAMESPACE, Settings};
use serde_json::json;

use super::{Manifest, NAME_LABEL, Operator, binding, pod, role, rule};

const FOLDER: &str = "/store";

pub(super) fn all(operator: &Operator) -> [Manifest; 5] {
    let account = json!({"kind": "ServiceAccount", "name": NAME, "namespace": SYSTEM_NAMESPACE});
    let port = json!({"name": "http", "port": PORT, "targetPort": "http"});
    let service = json!({"spec": {"selector": {NAME_LABEL: NAME}, "ports": [port]}});
    [
        Manifest::new("v1", "ServiceAccount", NAME, json!({})).within(SYSTEM_NAMESPACE),
        role("ClusterRole", NAME, &[rule("authentication.k8s.io", &["tokenreviews"], &["create"])]),
        binding("ClusterRole", NAME, &account),
        Manifest::new("v1", "Service", NAME, service).within(SYSTEM_NAMESPACE),
        deployment(operator),
    ]
}

fn deployment(operator: &Operator) -> Manifest {
    let capacity = Settings::parse(operator.settings.clone()).0.store_capacity();
    let bytes = capacity.unwrap_or_default().to_string();
    let container = json!({
        "name": "store",
        "command": ["/candor", "store", "--folder", FOLDER, "--capacity", bytes],
        "ports": [{"name": "http", "containerPort": PORT}],
        // The kernel answers this, so a store that is busy does not lose its callers.
        "readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 2, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "100m", "memory": "32Mi"}, "limits": {"memory": "512Mi"}},
        "volumeMounts": [{"name": "store", "mountPath": FOLDER}],
    });
    let mut pod = pod(operator, NAME, container);
    pod["volumes"] = json!([{"name": "store", "emptyDir": {}}]);

    let labels = json!({NAME_LABEL: NAME});
    let annotations = json!({
        "prometheus.io/scrape": "true",
        "prometheus.io/port": PORT.to_string(),
        // Or its volume would keep the cluster autoscaler from removing the node.
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    });
    let spec = json!({
        // Never more: each would hold other entries, and know of other installs.
        "replicas": i32::from(capacity.is_some()),
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    });
    Manifest::new("apps/v1", "Deployment", NAME, json!({"spec": spec})).within(SYSTEM_NAMESPACE)
}
