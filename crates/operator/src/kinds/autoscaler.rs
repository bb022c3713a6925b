//! Brings an autoscaler of any older version to autoscaling/v2.

use serde_json::{Value, json};

use crate::json::remove;
use crate::key::items;

pub(super) fn spec(mut spec: Value, deployment: &str) -> Value {
    spec["scaleTargetRef"] =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment});
    let first_version = remove(&mut spec, "targetCPUUtilizationPercentage")
        .map(|percent| json!({"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": percent}}));
    let metrics: Vec<_> =
        items(&spec, "/metrics").iter().cloned().chain(first_version).map(modernise).collect();
    spec["metrics"] = json!((!metrics.is_empty()).then_some(metrics));
    spec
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
