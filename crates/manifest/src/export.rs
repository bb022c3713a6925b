//! Takes out of an exported object what belongs to the cluster that it came from.

use candor_api::Problem;
use serde_json::Value;

use crate::node::Node;

/// Owners are named by uid, so a copied object would be collected as soon as it was made.
const SET_BY_SERVER: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "selfLink",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "ownerReferences",
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const CLAIM_BINDING: [&str; 5] = [
    BOUND_BY_CONTROLLER,
    "pv.kubernetes.io/bind-completed",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
];

pub(crate) fn drop_server_fields(object: &mut Value) {
    let metadata = &object["metadata"];
    let is_export = metadata.get("uid").or(metadata.get("resourceVersion")).is_some();
    let was_bound = metadata["annotations"].get(BOUND_BY_CONTROLLER).is_some();
    match object["kind"].as_str().filter(|_| object["apiVersion"] == "v1") {
        Some("Service") if is_export && object["spec"]["clusterIP"] != "None" => {
            remove(object, "/spec", &["clusterIP", "clusterIPs", "portalIP"]);
        }
        Some("PersistentVolumeClaim") if was_bound => {
            remove(object, "/spec", &["volumeName"]);
            remove(object, "/metadata/annotations", &CLAIM_BINDING);
        }
        _ => {}
    }
    // Kubernetes once wrote this into Services, and now refuses it.
    if object["spec"]["deprecatedPublicIPs"].as_array().is_some_and(Vec::is_empty) {
        remove(object, "/spec", &["deprecatedPublicIPs"]);
    }
    remove(object, "", &["status"]);
    remove(object, "/metadata", &SET_BY_SERVER);
    remove(object, "/metadata/annotations", &[LAST_APPLIED]);
    // Only Kubeless's controller would ever lift its finalizers.
    if let Some(Value::Array(finalizers)) = object.pointer_mut("/metadata/finalizers") {
        finalizers
            .retain(|name| !name.as_str().is_some_and(|name| name.starts_with("kubeless.io/")));
    }
}

fn remove(object: &mut Value, parent: &str, keys: &[&str]) {
    if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Whether it is a revision that Candor stored, or holds the code or the versions of one.
pub fn is_history(object: &Value) -> bool {
    let metadata = &object["metadata"];
    !metadata["labels"]["candor.run/managed"].is_null()
        && match object["kind"].as_str() {
            Some("ControllerRevision" | "ReplicationController") => true,
            // A Function's name has no dot, and the ConfigMap of that name is made again.
            Some("ConfigMap") => metadata["name"].as_str().is_some_and(|name| name.contains('.')),
            _ => false,
        }
}

/// `get all` lists what controllers made too, which would run a second time or collide with their own.
pub(crate) fn left_to_its_owner(object: &Node) -> Option<Problem> {
    let owners = object.get("metadata")?.get("ownerReferences")?.items().iter();
    let kind = object.text_of("kind")?;
    if is_history(&object.to_json()) {
        return None;
    }
    let owner = owners.filter_map(|owner| owner.text_of("kind")).find(|owner| match *owner {
        "DeploymentConfig" | "ReplicationController" | "Build" => {
            matches!(kind, "Pod" | "ReplicationController")
        }
        // A trigger names its function as its owner too, but someone wrote it.
        "Function" | "HTTPTrigger" | "CronJobTrigger" | "NATSTrigger" | "SeldonDeployment" => {
            matches!(kind, "Deployment" | "Service" | "Ingress" | "CronJob")
                || matches!(kind, "HorizontalPodAutoscaler" | "PodDisruptionBudget")
                || (kind == "ConfigMap" && *owner == "Function")
        }
        _ => false,
    })?;
    let message = format!("this {kind} is skipped, since a {owner} made it");
    Some(Problem::warning("kind", message).hint("remove it from the export"))
}
