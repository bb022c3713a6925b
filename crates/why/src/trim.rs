//! Drops what no rule reads, as soon as an object arrives: bulk, and the values of Secrets.

use serde_json::Value;

use crate::json::Json;

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

const OF_ANY: &[&str] = &["metadata.resourceVersion", "metadata.generateName"];
const OF_A_POD: &[&str] = &[
    "metadata.annotations",
    "metadata.managedFields",
    "spec.preemptionPolicy",
    "spec.priority",
    "spec.schedulerName",
    "spec.serviceAccount",
    "spec.containers.terminationMessagePath",
    "spec.containers.terminationMessagePolicy",
    "status.conditions.lastProbeTime",
    "status.containerStatuses.allocatedResources",
    "status.containerStatuses.containerID",
    "status.containerStatuses.image",
    "status.containerStatuses.imageID",
    "status.containerStatuses.resources",
    "status.containerStatuses.user",
    "status.containerStatuses.volumeMounts",
    "status.initContainerStatuses.image",
    "status.initContainerStatuses.imageID",
    "status.initContainerStatuses.volumeMounts",
    "status.hostIPs",
    "status.podIPs",
];

pub(crate) fn trim(kind: &str, object: &mut Value) {
    let unread: &[&str] = match kind {
        "Pod" => OF_A_POD,
        "Node" => &["metadata.annotations", "metadata.managedFields", "status.images"],
        "Event" | "EndpointSlice" | "Role" | "ClusterRole" | "RoleBinding"
        | "ClusterRoleBinding" => &["metadata.annotations", "metadata.managedFields"],
        "Secret" => &["metadata.annotations", "metadata.managedFields.fieldsV1", "stringData"],
        "ReplicaSet" if object.count("spec.replicas") == 0 => {
            &["metadata.managedFields", "spec.template"]
        }
        _ if kind.contains('.') => &[],
        _ => &["metadata.managedFields.fieldsV1"],
    };
    OF_ANY.iter().chain(unread).for_each(|path| remove(object, path));
    // A custom resource's earlier spec shows which edit failed to reach its children.
    if !kind.contains('.')
        && let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations")
    {
        annotations.remove(LAST_APPLIED);
        // As text, the passwords in its variables would escape redaction.
        annotations.remove(candor_api::revision::ENCODED_CONFIG);
    }
    match kind {
        "Secret" => blank(object, "data"),
        "ConfigMap" => blank(object, "binaryData"),
        "Pod" => drop_injected(object),
        _ => {}
    }
}

/// Removes a dotted path, from every item of the lists on the way.
pub(crate) fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('.')) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| remove(item, path)),
        (Value::Object(map), None) => drop(map.remove(path)),
        (Value::Object(map), Some((key, rest))) => {
            map.get_mut(key).into_iter().for_each(|value| remove(value, rest));
        }
        _ => {}
    }
}

/// Keeps only the keys of a map.
pub(crate) fn blank(object: &mut Value, field: &str) {
    match object.get_mut(field) {
        Some(Value::Object(map)) => map.values_mut().for_each(|value| *value = "".into()),
        Some(other) => *other = Value::Null,
        None => {}
    }
}

/// The token volume and the tolerations that admission gives every pod are half of its size.
fn drop_injected(pod: &mut Value) {
    if let Some(Value::Array(volumes)) = pod.pointer_mut("/spec/volumes") {
        volumes.retain(|volume| !volume.text("name").starts_with("kube-api-access-"));
    }
    if let Some(Value::Array(tolerations)) = pod.pointer_mut("/spec/tolerations") {
        tolerations.retain(|toleration| !toleration.has("tolerationSeconds"));
    }
    if let Some(Value::Array(containers)) = pod.pointer_mut("/spec/containers") {
        let mounts = containers.iter_mut().filter_map(|it| it.get_mut("volumeMounts"));
        for mounts in mounts.filter_map(Value::as_array_mut) {
            mounts.retain(|mount| !mount.text("name").starts_with("kube-api-access-"));
        }
    }
}
