//! A function's autoscaler, brought from any version that Kubeless took to autoscaling/v2.

use candor_api::Function;
use serde_json::{Value, json};

use super::labels;
use crate::json::{map_at, merged, remove};
use crate::key::{items, text};

/// Gives the autoscaler's name and body.
pub(super) fn plan<'a>(
    function: &'a Function,
    warnings: &mut Vec<String>,
) -> Option<(&'a str, Value)> {
    let written = function.spec.horizontal_pod_autoscaler.as_ref()?;
    let mut spec = map_at(written, "/spec");
    // Kubeless's command line writes an empty autoscaler into every function.
    let is_set = |key: &str| !spec[key].is_null() && spec[key] != 0;
    if !["maxReplicas", "minReplicas", "metrics"].into_iter().any(is_set) {
        return None;
    }
    let target = text(&spec, "/scaleTargetRef/name");
    if !target.is_empty() && target != function.name() {
        warnings.push(format!(
            "the autoscaler scales this function, not {}",
            candor_api::quoted(target)
        ));
    }
    spec["scaleTargetRef"] =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": function.name()});
    let first_version = remove(&mut spec, "targetCPUUtilizationPercentage")
        .map(|percent| json!({"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": percent}}));
    let metrics: Vec<_> =
        items(&spec, "/metrics").iter().cloned().chain(first_version).map(modernise).collect();
    spec["metrics"] = json!((!metrics.is_empty()).then_some(metrics));

    let name = Some(text(written, "/metadata/name"))
        .filter(|name| !name.is_empty())
        .unwrap_or(function.name());
    let metadata = json!({
        "labels": merged(map_at(written, "/metadata/labels"), labels(function)),
        "annotations": map_at(written, "/metadata/annotations"),
    });
    Some((name, json!({"metadata": metadata, "spec": spec})))
}

/// Rewrites a v2beta1 metric, and leaves a v2 one as it is.
fn modernise(mut metric: Value) -> Value {
    let sources = metric.as_object_mut().into_iter().flat_map(|metric| metric.values_mut());
    for source in sources.filter(|source| source.is_object()) {
        if let Some(name) = remove(source, "metricName") {
            let selector = remove(source, "selector").or_else(|| remove(source, "metricSelector"));
            source["metric"] = json!({"name": name, "selector": selector});
            // In v2beta1, `target` is the object that the metric describes.
            source["describedObject"] = json!(remove(source, "target"));
        }
        for (old, kind, new) in [
            ("targetValue", "Value", "value"),
            ("averageValue", "AverageValue", "averageValue"),
            ("targetAverageValue", "AverageValue", "averageValue"),
            ("targetAverageUtilization", "Utilization", "averageUtilization"),
        ] {
            if let Some(amount) = remove(source, old).filter(|amount| !amount.is_null()) {
                source["target"] = json!({"type": kind, new: amount});
            }
        }
    }
    metric
}
