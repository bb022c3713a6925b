//! The scale subresource of functions and models, which `kubectl scale` and autoscalers use.

use std::borrow::Cow;

use candor_api::Kind;
use candor_api::history::replica_fields;
use serde_json::{Value, json};

use crate::key::{Key, Resource, items, text};

/// The status field with the counts that a model's predictors stated at the last look.
pub(crate) const STATED: &str = "statedReplicas";

/// Whether a model's `spec.replicas` came through the subresource, and not from a manifest. The
/// API server records no manager for such a write unless the field had one.
pub(crate) fn is_scaled(parent: &Value) -> bool {
    let managers = items(parent, "/metadata/managedFields");
    let is_manifest = |entry: &Value| {
        entry["subresource"].is_null() && entry["fieldsV1"]["f:spec"]["f:replicas"].is_object()
    };
    parent["spec"]["replicas"].is_u64() && !managers.is_empty() && !managers.iter().any(is_manifest)
}

/// The least `managedFields` for which [`is_scaled`] holds.
pub(crate) fn managers() -> Value {
    json!([{"subresource": "scale"}])
}

/// The function or model that an autoscaler aims at.
pub(crate) fn target(autoscaler: &Value) -> Option<Key> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let mut kinds = [Kind::Function, Kind::SeldonDeployment].into_iter().map(Resource::of);
    let resource = kinds.find(|resource| target["kind"] == resource.kind)?;
    Some(resource.key(text(autoscaler, "/metadata/namespace"), text(target, "/name")))
}

/// The object as it is to be planned. A count that was given to the subresource outranks those of
/// a model's predictors, until the manifest changes one of them.
pub(crate) fn in_effect(parent: &Value) -> Cow<'_, Value> {
    let mut object = Cow::Borrowed(parent);
    if !is_scaled(parent) || is_outdated(parent) {
        return object;
    }
    for field in predictors_fields(parent) {
        if let Some(count) = object.to_mut()["spec"].pointer_mut(&field) {
            *count = parent["spec"]["replicas"].clone();
        }
    }
    object
}

/// The value of the status field [`STATED`]. It stands until an outdated count has been removed.
pub(crate) fn stated(parent: &Value) -> Value {
    if is_scaled(parent) && is_outdated(parent) {
        return parent["status"][STATED].clone();
    }
    counts(parent)
}

/// A merge patch that keeps the subresource in working order, if one is needed.
pub(crate) fn repair(parent: &Value, has_autoscaler: bool) -> Option<Value> {
    let is_function = parent["kind"] == Resource::FUNCTION.kind;
    let holder = if is_function { &parent["spec"]["deployment"]["spec"] } else { &parent["spec"] };
    let count = if is_scaled(parent) && is_outdated(parent) {
        // Otherwise, scaling to the same count again would change nothing.
        Value::Null
    } else if has_autoscaler && holder["replicas"].is_null() {
        // The API server refuses to read the subresource while the field is absent.
        json!(parent["status"]["replicas"].as_u64().filter(|count| *count > 0)?)
    } else {
        return None;
    };
    let spec = json!({"replicas": count});
    let spec = if is_function { json!({"deployment": {"spec": spec}}) } else { spec };
    let metadata = json!({"resourceVersion": parent["metadata"]["resourceVersion"]});
    Some(json!({"metadata": metadata, "spec": spec}))
}

/// The status field `selector`, by which an autoscaler finds the pods that `replicas` counts.
pub(crate) fn selector(deployment: &Value) -> Option<String> {
    let labels = deployment["spec"]["selector"]["matchLabels"].as_object()?.iter();
    let pairs: Vec<_> = labels.map(|(name, value)| format!("{name}={}", text(value, ""))).collect();
    Some(pairs.join(","))
}

fn is_outdated(parent: &Value) -> bool {
    let (counts, earlier) = (counts(parent), &parent["status"][STATED]);
    !counts.is_null() && !earlier.is_null() && counts != *earlier
}

fn counts(parent: &Value) -> Value {
    let fields = predictors_fields(parent).into_iter();
    let counts: Vec<_> = fields.filter_map(|field| parent["spec"].pointer(&field)).collect();
    if counts.is_empty() { Value::Null } else { json!(counts) }
}

fn predictors_fields(parent: &Value) -> Vec<String> {
    let mut fields = replica_fields(Kind::SeldonDeployment, &parent["spec"]);
    fields.retain(|field| field.starts_with("/predictors/"));
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_of_a_scale_and_an_edit_sets_a_predictors_replicas() {
        let applied = json!([{"fieldsV1": {"f:spec": {"f:replicas": {}}}}]);
        let unowned = json!([{"fieldsV1": {"f:spec": {"f:predictors": {}}}}]);
        for (managers, stated_before, planned, is_repaired) in [
            (applied, json!([2]), 2, false),
            (json!(null), json!([2]), 2, false),
            (unowned, json!([2]), 5, false),
            (managers(), json!([2]), 5, false),
            (managers(), json!(null), 5, false),
            (managers(), json!([1]), 2, true),
        ] {
            let model = json!({
                "metadata": {"managedFields": managers},
                "spec": {"replicas": 5, "predictors": [{"replicas": 2}]},
                "status": {STATED: stated_before},
            });
            assert_eq!(in_effect(&model)["spec"]["predictors"][0]["replicas"], planned);
            assert_eq!(repair(&model, false).is_some(), is_repaired);
        }
    }

    #[test]
    fn an_absent_count_is_filled_in_only_for_an_autoscaler() {
        let function = json!({"kind": "Function", "spec": {}, "status": {"replicas": 3}});
        assert_eq!(repair(&function, false), None);
        assert_eq!(repair(&function, true).unwrap()["spec"]["deployment"]["spec"]["replicas"], 3);
    }
}
