//! The labels by which Seldon's PodMonitors, dashboards and users' policies select a model's parts.

use candor_api::model::{Predictor, Unit};
use serde_json::{Value, json};

/// Of the Deployment whose pods run a predictor's executor.
pub(super) const HAS_EXECUTOR: &str = "seldon-deployment-contains-svcorch";

/// For a pod or a Service that has these units of the predictor.
pub(super) fn of<'a>(predictor: &Predictor, units: impl IntoIterator<Item = &'a Unit>) -> Value {
    let mut labels = json!({"app.kubernetes.io/managed-by": "seldon-core"});
    for role in units.into_iter().filter_map(role).chain(predictor.shadow.then_some("shadow")) {
        labels[format!("seldon.io/{role}")] = json!("true");
    }
    labels
}

fn role(unit: &Unit) -> Option<&'static str> {
    match unit.r#type.as_deref() {
        None if unit.methods.is_empty() => Some("model"),
        Some("MODEL") => Some("model"),
        Some("ROUTER") => Some("router"),
        Some("COMBINER") => Some("combiner"),
        Some("TRANSFORMER") => Some("transformer"),
        Some("OUTPUT_TRANSFORMER") => Some("output-transformer"),
        _ => None,
    }
}
