//! A function's autoscaler.

use candor_api::Function;
use serde_json::{Value, json};

use super::labels;
use crate::json::{map_at, merged};
use crate::key::text;

/// Gives the autoscaler's name and body.
pub(super) fn plan(function: &Function) -> Option<(&str, Value)> {
    let written = function.spec.horizontal_pod_autoscaler.as_ref()?;
    if !function.spec.has_autoscaler() {
        return None;
    }
    let spec = crate::kinds::autoscaler::spec(map_at(written, "/spec"), function.name());

    let name = Some(text(written, "/metadata/name"))
        .filter(|name| !name.is_empty())
        .unwrap_or(function.name());
    let metadata = json!({
        "labels": merged(map_at(written, "/metadata/labels"), labels(function)),
        "annotations": map_at(written, "/metadata/annotations"),
    });
    Some((name, json!({"metadata": metadata, "spec": spec})))
}
