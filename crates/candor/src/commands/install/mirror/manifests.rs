//! The objects of the mirror.

use std::path::Path;

use serde_json::{Value, json};

use super::{NAME, SETTINGS, Settings};
use crate::commands::install::manifests::{
    Manifest, NAME_LABEL, Operator, Stays, USER, binding, role, rule,
};
use crate::commands::node::{HOST, SHARED, STORE};

/// The annotation by which a pod shows the template that it came from.
pub(super) const TEMPLATE: &str = "candor.run/template";

/// In the order in which they are applied.
pub(super) fn all(operator: &Operator, settings: &Settings) -> Vec<Manifest> {
    // It may hold the user's pull secret.
    let namespace = Manifest::new("v1", "Namespace", NAME, json!({})).staying(Stays::UntilPurge);
    let levels = ["enforce", "audit", "warn"].iter();
    let namespace = levels.fold(namespace, |namespace, level| {
        namespace.labelled(&format!("pod-security.kubernetes.io/{level}"), "privileged")
    });
    let account = json!({"kind": "ServiceAccount", "name": NAME, "namespace": NAME});
    let find_peers = [rule("discovery.k8s.io", &["endpointslices"], &["list", "watch"])];
    let report = [rule("", &["pods"], &["list"]), rule("", &["events"], &["create", "patch"])];
    let ports = json!([{"name": "http", "port": settings.port}]);
    let peers =
        json!({"spec": {"clusterIP": "None", "selector": {NAME_LABEL: NAME}, "ports": ports}});
    // The highest that is not the system's own, whose classes some clusters ration.
    let priority = json!({"value": 1_000_000_000, "description": "Candor's image mirror"});
    vec![
        namespace,
        Manifest::new("v1", "ServiceAccount", NAME, json!({})).within(NAME),
        role("Role", NAME, &find_peers).within(NAME),
        binding("Role", NAME, &account).within(NAME),
        role("ClusterRole", NAME, &report),
        binding("ClusterRole", NAME, &account),
        Manifest::new("scheduling.k8s.io/v1", "PriorityClass", NAME, priority),
        Manifest::new("v1", "Service", NAME, peers).within(NAME),
        daemon_set(operator, settings),
    ]
}

/// A strategic merge patch, after which the pods only restore their nodes.
pub(super) fn restoring() -> Value {
    let pod = json!({
        "initContainers": [{"name": "prepare", "args": null}],
        "containers": [{"name": "mirror", "$patch": "delete"}],
    });
    json!({
        "metadata": {"annotations": {SETTINGS: null}},
        "spec": {
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
            "template": {"metadata": {"annotations": {TEMPLATE: "restoring"}}, "spec": pod},
        },
    })
}

fn daemon_set(operator: &Operator, settings: &Settings) -> Manifest {
    let (labels, pod) = (json!({NAME_LABEL: NAME}), pod(operator, settings));
    let annotations = json!({
        TEMPLATE: candor_api::checksum(pod.to_string().as_bytes()),
        "kubectl.kubernetes.io/default-container": "mirror",
        "prometheus.io/scrape": "true",
        "prometheus.io/port": settings.port.to_string(),
    });
    let set = json!({
        "metadata": {"annotations": {SETTINGS: json!(settings).to_string()}},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    });
    Manifest::new("apps/v1", "DaemonSet", NAME, set).within(NAME)
}

fn pod(operator: &Operator, settings: &Settings) -> Value {
    let (image, config) = (&operator.image, &settings.containerd_config);
    let home = Path::new(config).parent().unwrap_or(config.as_ref()).display().to_string();
    let flags = [format!("--containerd-config={config}"), format!("--port={}", settings.port)];
    let mut prepare = as_root(container(image, "prepare", &flags), &home);
    prepare["env"] = json!([field("NODE_NAME", "spec.nodeName")]);
    prepare["args"] = json!(settings.upstreams(image));
    let mut pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": NAME,
        // So that it works on a new node before the pod network and cluster DNS do.
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "tolerations": [{"operator": "Exists"}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [prepare],
        "containers": [mirror(image, settings), as_root(container(image, "keep", &[]), &home)],
        "volumes": [
            {"name": "etc", "hostPath": {"path": "/etc", "type": "Directory"}},
            {"name": "containerd", "hostPath": {"path": home, "type": "DirectoryOrCreate"}},
            {"name": "shared", "emptyDir": {}},
            {"name": "store", "emptyDir": {}},
        ],
    });
    operator.suit(&mut pod);
    pod
}

fn container(image: &str, name: &str, flags: &[String]) -> Value {
    let command = ["/candor", "node", name].into_iter().chain(flags.iter().map(String::as_str));
    json!({
        "name": name,
        "image": image,
        // It must start again while the registry is away.
        "imagePullPolicy": "IfNotPresent",
        "command": command.collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {"memory": "128Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
}

/// `/etc` is there for what containerd also reads, such as /etc/docker/certs.d.
fn as_root(mut container: Value, home: &str) -> Value {
    let security = &mut container["securityContext"];
    security["runAsUser"] = 0.into();
    security["capabilities"]["add"] = json!(["CHOWN", "DAC_OVERRIDE"]);
    security["seLinuxOptions"] = json!({"type": "spc_t"});
    container["volumeMounts"] = json!([
        {"name": "etc", "mountPath": format!("{HOST}/etc"), "readOnly": true},
        {"name": "containerd", "mountPath": format!("{HOST}{home}")},
        {"name": "shared", "mountPath": SHARED},
    ]);
    container
}

fn mirror(image: &str, settings: &Settings) -> Value {
    let Settings { port, store_bytes, .. } = settings;
    let mut flags = vec![format!("--port={port}"), format!("--store-bytes={store_bytes}")];
    flags.extend(settings.allowed_hosts.iter().map(|host| format!("--allow-host={host}")));
    let probe = |path, seconds| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": seconds, "timeoutSeconds": 5});
    let mut mirror = container(image, "mirror", &flags);
    mirror["env"] =
        json!([field("NODE_NAME", "spec.nodeName"), field("NODE_ADDRESS", "status.hostIP")]);
    mirror["ports"] = json!([{"name": "http", "containerPort": port, "hostPort": port}]);
    mirror["readinessProbe"] = probe("/readyz", 2);
    mirror["livenessProbe"] = probe("/healthz", 10);
    mirror["resources"] =
        json!({"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}});
    mirror["securityContext"]["runAsUser"] = USER.into();
    mirror["securityContext"]["runAsNonRoot"] = true.into();
    mirror["volumeMounts"] = json!([
        {"name": "shared", "mountPath": SHARED, "readOnly": true},
        {"name": "store", "mountPath": STORE},
    ]);
    mirror
}
