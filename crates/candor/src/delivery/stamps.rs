//! The pod annotations by which a command restarts a workload. Each holds a time.

use serde_json::{Value, json};

/// Set by `candor rollout restart`.
pub(crate) const RESTARTED: &str = "candor.run/restarted-at";
/// Set by a deploy that changes a Secret or ConfigMap that the pods read at their start.
pub(crate) const RECONFIGURED: &str = "candor.run/config-changed-at";

/// Finer than a second, so that two restarts in a row differ.
pub(crate) fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// A JSON pointer to the annotations that a workload gives its pods.
fn place(object: &Value) -> Option<&'static str> {
    let group = object["apiVersion"].as_str()?.split('/').next()?;
    match (group, object["kind"].as_str()?) {
        ("kubeless.io", "Function") => Some("/spec/deployment/spec/template/metadata/annotations"),
        ("machinelearning.seldon.io", "SeldonDeployment") => Some("/spec/annotations"),
        ("apps.openshift.io", "DeploymentConfig")
        | ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => {
            Some("/spec/template/metadata/annotations")
        }
        _ => None,
    }
}

pub(crate) fn get<'a>(object: &'a Value, stamp: &str) -> Option<&'a str> {
    object.pointer(place(object)?)?[stamp].as_str()
}

/// A merge patch that stamps the object. It is empty for what is not a workload.
pub(crate) fn patch(object: &Value, stamp: &str, time: &str) -> Value {
    place(object).map_or(json!({}), |place| nested(place, json!({stamp: time})))
}

/// A merge patch that sets what a JSON pointer through maps leads to.
pub(crate) fn nested(pointer: &str, value: Value) -> Value {
    let fields = pointer.rsplit('/').filter(|field| !field.is_empty());
    fields.fold(value, |inner, field| json!({field: inner}))
}
