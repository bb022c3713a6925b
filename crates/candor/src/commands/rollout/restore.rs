//! What an undo makes of a workload. It does no I/O.

use std::collections::BTreeMap;

use candor_api::Kind;
use candor_api::history::{Manifest, is_setting, replica_fields};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::delivery::stamps;

/// From this, `kubectl apply` works out which fields to remove.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Puts back the manifest of a function or model, whose stored fields must be in its spec.
pub(super) fn manifest(kind: Kind, workload: &mut DynamicObject, earlier: &Manifest) {
    with_last_applied(workload, |object| {
        let spec = with_replicas(kind, earlier.spec.clone(), &object.data["spec"]);
        replace(object, "/spec", spec);
        pairs(object.labels_mut(), &earlier.labels);
        pairs(object.annotations_mut(), &earlier.annotations);
    });
}

/// Puts back the pod template of a config.
pub(super) fn template(config: &mut DynamicObject, earlier: &Value) {
    with_last_applied(config, |object| replace(object, "/spec/template", earlier.clone()));
}

pub(super) fn is_same(one: &DynamicObject, other: &DynamicObject) -> bool {
    let annotations = |object: &DynamicObject| {
        let mut annotations = object.annotations().clone();
        annotations.remove(LAST_APPLIED);
        annotations
    };
    one.data["spec"] == other.data["spec"]
        && one.labels() == other.labels()
        && annotations(one) == annotations(other)
}

fn with_last_applied(workload: &mut DynamicObject, change: impl Fn(&mut DynamicObject)) {
    change(workload);
    if let Some(text) = workload.annotations_mut().get_mut(LAST_APPLIED)
        && let Ok(mut applied) = serde_json::from_str::<DynamicObject>(text)
    {
        change(&mut applied);
        *text = json!(applied).to_string();
    }
}

fn replace(object: &mut DynamicObject, pointer: &str, value: Value) {
    json_patch::merge(&mut object.data, &stamps::nested(pointer, json!({})));
    if let Some(place) = object.data.pointer_mut(pointer) {
        *place = value;
    }
}

/// Those that say who manages the workload stay as they are.
fn pairs(present: &mut BTreeMap<String, String>, earlier: &BTreeMap<String, String>) {
    let is_restored = |key: &str| {
        (candor_operator::is_inherited(key) || is_setting(key))
            && key != "app.kubernetes.io/managed-by"
            && !key.starts_with("helm.toolkit.fluxcd.io/")
    };
    present.retain(|key, _| !is_restored(key));
    present.extend(earlier.clone().into_iter().filter(|(key, _)| is_restored(key)));
}

/// A predictor keeps its counts wherever it stands in the list.
fn with_replicas(kind: Kind, mut spec: Value, present: &Value) -> Value {
    for field in replica_fields(kind, present) {
        let count = present.pointer(&field).cloned().unwrap_or_default();
        if let Some((holder, rest)) = holder(&mut spec, present, &field) {
            json_patch::merge(holder, &stamps::nested(rest, count));
        }
    }
    spec
}

/// The item of `spec` that answers to the last one on the way to a `field` of the `present` spec,
/// and the rest of that way.
fn holder<'a, 'b>(
    spec: &'a mut Value,
    present: &Value,
    field: &'b str,
) -> Option<(&'a mut Value, &'b str)> {
    let Some(rest) = field.strip_prefix("/predictors/") else { return Some((spec, field)) };
    let (index, rest) = rest.split_once('/')?;
    let name = &present["predictors"][index.parse::<usize>().ok()?]["name"];
    let predictors = spec.get_mut("predictors")?.as_array_mut()?;
    let predictor = predictors.iter_mut().find(|predictor| predictor["name"] == *name)?;
    let Some(rest) = rest.strip_prefix("componentSpecs/") else { return Some((predictor, rest)) };
    let (index, rest) = rest.split_once('/')?;
    Some((predictor.pointer_mut(&format!("/componentSpecs/{index}"))?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROJECT_LABEL: &str = "candor.run/project";

    #[test]
    fn present_replicas_stay_with_their_predictor() {
        let present = json!({"replicas": 2, "predictors": [
            {"name": "new", "replicas": 7},
            {"name": "main", "replicas": 3, "svcOrchSpec": {"replicas": 4}, "componentSpecs": [{"replicas": 5}, {"replicas": 6}]},
        ]});
        let earlier =
            json!({"predictors": [{"name": "main", "componentSpecs": [{}]}, {"name": "old"}]});
        let main = json!({"name": "main", "replicas": 3, "svcOrchSpec": {"replicas": 4}, "componentSpecs": [{"replicas": 5}]});
        assert_eq!(
            with_replicas(Kind::SeldonDeployment, earlier, &present),
            json!({"replicas": 2, "predictors": [main, {"name": "old"}]})
        );
    }

    #[test]
    fn marks_of_management_stay_and_kubectl_learns_of_the_change() {
        let applied = json!({"metadata": {"name": "f"}, "spec": {"function": "new"}}).to_string();
        let labels = json!({PROJECT_LABEL: "shop", "tier": "new", "added": "later"});
        let annotations = json!({LAST_APPLIED: applied, "meta.helm.sh/release-name": "a"});
        let scaled = json!({"spec": {"replicas": 3}});
        let mut function: DynamicObject = serde_json::from_value(json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"function": "new", "timeout": "5", "deployment": scaled},
        }))
        .unwrap();
        let earlier = json!({"labels": {"tier": "old"}, "spec": {"function": "old", "deps": "x"}});
        manifest(Kind::Function, &mut function, &serde_json::from_value(earlier).unwrap());
        assert_eq!(
            function.data["spec"],
            json!({"function": "old", "deps": "x", "deployment": scaled})
        );
        assert_eq!(json!(function.labels()), json!({PROJECT_LABEL: "shop", "tier": "old"}));
        assert_eq!(function.annotations()["meta.helm.sh/release-name"], "a");
        let applied: Value = serde_json::from_str(&function.annotations()[LAST_APPLIED]).unwrap();
        assert_eq!(applied["spec"], json!({"function": "old", "deps": "x"}));
    }
}
