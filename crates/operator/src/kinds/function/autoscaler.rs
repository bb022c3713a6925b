//! A function's autoscaler.

use candor_api::Function;
use serde_json::{Value, json};

use super::labels;
use crate::json::{map_at, merged};
use crate::key::text;

/// Gives the autoscaler's name and body.
pub(super) fn plan<'a>(
    function: &'a Function,
    warnings: &mut Vec<String>,
) -> Option<(&'a str, Value)> {
    let written = function.spec.horizontal_pod_autoscaler.as_ref()?;
    if !function.spec.has_autoscaler() {
        return None;
    }
    let spec = map_at(written, "/spec");
    let target = text(&spec, "/scaleTargetRef/name");
    if !target.is_empty() && target != function.name() {
        warnings.push(format!(
            "the autoscaler scales this function, not {}",
            candor_api::quoted(target)
        ));
    }
    let spec = crate::kinds::autoscaler::spec(spec, function.name());

    let name = Some(text(written, "/metadata/name"))
        .filter(|name| !name.is_empty())
        .unwrap_or(function.name());
    let metadata = json!({
        "labels": merged(map_at(written, "/metadata/labels"), labels(function)),
        "annotations": map_at(written, "/metadata/annotations"),
    });
    Some((name, json!({"metadata": metadata, "spec": spec})))
}
