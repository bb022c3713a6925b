//! The objects of the activator, which scales workloads on demand.

use candor_activator::READY_PORT;
use candor_api::scaling::ACTIVATOR;
use candor_api::{Kind, SYSTEM_NAMESPACE};
use serde_json::json;

use super::{Manifest, NAME_LABEL, Operator, binding, pod, role, rule, served_rules};

pub(super) fn all(operator: &Operator) -> [Manifest; 4] {
    let account =
        json!({"kind": "ServiceAccount", "name": ACTIVATOR, "namespace": SYSTEM_NAMESPACE});
    let mut rules = vec![
        rule("", &["namespaces", "pods", "services"], &["list", "watch"]),
        rule("networking.k8s.io", &["networkpolicies"], &["list", "watch"]),
        rule("apps", &["deployments"], &["list", "watch"]),
        rule("apps", &["deployments/scale"], &["patch"]),
        rule(
            "discovery.k8s.io",
            &["endpointslices"],
            &["list", "watch", "create", "patch", "delete"],
        ),
    ];
    // For the cause in their status.
    rules.extend(served_rules(&[Kind::Function, Kind::SeldonDeployment], "", &["get"]));
    [
        Manifest::new("v1", "ServiceAccount", ACTIVATOR, json!({})).within(SYSTEM_NAMESPACE),
        role("ClusterRole", ACTIVATOR, &rules),
        binding("ClusterRole", ACTIVATOR, &account),
        deployment(operator),
    ]
}

fn deployment(operator: &Operator) -> Manifest {
    let container = json!({
        "name": "activator",
        "command": ["/candor", "activator"],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}],
        "ports": [{"name": "ready", "containerPort": READY_PORT}],
        "readinessProbe": {"tcpSocket": {"port": "ready"}, "periodSeconds": 2, "timeoutSeconds": 5},
        "resources": {"requests": {"cpu": "100m", "memory": "32Mi"}, "limits": {"memory": "1Gi"}},
    });
    let mut pod = pod(operator, ACTIVATOR, container);
    // Time to hand over, and to answer the calls that it holds.
    pod["terminationGracePeriodSeconds"] = json!(180);

    let labels = json!({NAME_LABEL: ACTIVATOR});
    // The replicas are left to the administrator, who may add a standby.
    let spec = json!({
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    Manifest::new("apps/v1", "Deployment", ACTIVATOR, json!({"spec": spec}))
        .within(SYSTEM_NAMESPACE)
}
