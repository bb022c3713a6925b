//! The pod annotations by which a command restarts a workload. Each holds a time.

use std::collections::BTreeMap;

use candor_api::model::annotation::RECONFIGURED_PREDICTOR;
use serde_json::{Value, json};

/// Set by `candor rollout restart`.
pub(crate) const RESTARTED: &str = "candor.run/restarted-at";
const RECONFIGURED: &str = "candor.run/config-changed-at";

/// The one that a deploy sets when it changes a Secret or ConfigMap that the pods read.
pub(super) fn reconfigured(predictor: Option<&str>) -> String {
    predictor.map_or(RECONFIGURED.into(), |name| format!("{RECONFIGURED_PREDICTOR}{name}"))
}

pub(crate) fn is_reconfigured(key: &str) -> bool {
    key == RECONFIGURED || key.starts_with(RECONFIGURED_PREDICTOR)
}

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

/// Those that a workload has.
pub(crate) fn all(object: &Value) -> BTreeMap<&str, &str> {
    place(object).and_then(|place| object.pointer(place)).map(among).unwrap_or_default()
}

pub(crate) fn among(annotations: &Value) -> BTreeMap<&str, &str> {
    let pairs = annotations.as_object().into_iter().flatten();
    let stamps = pairs.filter(|(key, _)| *key == RESTARTED || is_reconfigured(key));
    stamps.filter_map(|(key, time)| Some((key.as_str(), time.as_str()?))).collect()
}

/// A merge patch that gives the object a map of stamps. It is empty for what is not a workload.
pub(crate) fn patch(object: &Value, stamps: Value) -> Value {
    place(object).map_or(json!({}), |place| nested(place, stamps))
}

/// A merge patch that sets what a JSON pointer through maps leads to.
pub(crate) fn nested(pointer: &str, value: Value) -> Value {
    let fields = pointer.rsplit('/').filter(|field| !field.is_empty());
    fields.fold(value, |inner, field| json!({field: inner}))
}
