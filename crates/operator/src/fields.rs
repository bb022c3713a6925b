//! Who owns an object and its fields, as the API server records it.

use candor_api::checksum;
use serde_json::{Map, Value, json};

use crate::key::{items, text};

pub(crate) const MANAGER: &str = "candor";
/// The server's name for whoever wrote an object before it kept records.
const UNRECORDED: &str = "before-first-apply";
const KUBELESS_FINALIZER: &str = "kubeless.io/";

/// A short digest of a value. Maps are sorted, so equal values have equal digests.
pub(crate) fn digest(value: &Value) -> String {
    checksum(value.to_string().as_bytes()).trim_start_matches("sha256:").chars().take(16).collect()
}

/// A digest of the fields that we own, with the values that the server holds for them.
///
/// It changes when someone edits or removes one of them. It does not change for status, for the
/// server's defaults, or for fields that others add.
pub(crate) fn fingerprint(object: &Value) -> String {
    let ours = entries(object).find(|entry| is_ours(entry));
    digest(&ours.map_or(Value::Null, |entry| project(object, &entry["fieldsV1"])))
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/metadata/managedFields").iter().filter(|entry| entry["subresource"].is_null())
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

/// A field set names fields as `f:NAME` and list items as `k:KEYS`. The others, `v:VALUE` and `.`,
/// say all there is to say by being present.
fn project(value: &Value, fields: &Value) -> Value {
    let Some(fields) = fields.as_object().filter(|fields| !fields.is_empty()) else {
        return value.clone();
    };
    let part = |step: &str| match step.split_once(':')? {
        ("f", name) => value.get(name),
        ("k", keys) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
            value
                .as_array()?
                .iter()
                .find(|item| keys.iter().all(|(key, wanted)| item[key] == *wanted))
        }
        _ => None,
    };
    let projected = |(step, below): (&String, _)| {
        (step.clone(), json!(part(step).map(|part| project(part, below))))
    };
    Value::Object(fields.iter().map(projected).collect())
}

/// The merge patch that makes ours the fields that Kubeless wrote, if there are any. Without it,
/// the next apply would leave behind each one that we do not set.
pub(crate) fn takeover(object: &Value) -> Option<Value> {
    let is_new_to_us = !entries(object).any(is_ours);
    let is_former = |entry: &&Value| {
        // Kubeless's controllers go by several names, but each set the owner.
        let made_it = entry.pointer("/fieldsV1/f:metadata/f:ownerReferences").is_some();
        let manager = text(entry, "/manager");
        [UNRECORDED, MANAGER].contains(&manager)
            || (is_new_to_us && (made_it || manager.contains("kubeless")))
    };
    let taken: Vec<_> =
        entries(object).filter(|entry| is_former(entry) || is_ours(entry)).collect();
    if taken.iter().all(|entry| is_ours(entry)) {
        return None;
    }
    let mut fields = json!({});
    // The field names of another version may mean nothing in this one.
    for entry in taken.iter().filter(|entry| entry["apiVersion"] == object["apiVersion"]) {
        crate::json::fill(&mut fields, entry["fieldsV1"].clone());
    }
    let ours = json!({
        "manager": MANAGER, "operation": "Apply", "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    let others =
        items(object, "/metadata/managedFields").iter().filter(|entry| !taken.contains(entry));
    let managed: Vec<_> = others.chain([&ours]).collect();
    Some(
        json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "managedFields": managed}}),
    )
}

/// The merge patch that gives up the fields of `spec` that our patch `written` has set.
pub(crate) fn disown(object: &Value, written: &Value) -> Option<Value> {
    let mut managed = items(object, "/metadata/managedFields").to_vec();
    let is_patch = |entry: &&mut Value| {
        entry["manager"] == MANAGER && !is_ours(entry) && entry["subresource"].is_null()
    };
    let fields = managed.iter_mut().find(is_patch)?.get_mut("fieldsV1")?;
    let spec = fields.get_mut("f:spec")?.as_object_mut()?;
    for name in written["spec"].as_object()?.keys() {
        spec.remove(&format!("f:{name}"));
    }
    if spec.is_empty() {
        crate::json::remove(fields, "f:spec");
    }
    let version = &object["metadata"]["resourceVersion"];
    Some(json!({"metadata": {"resourceVersion": version, "managedFields": managed}}))
}

/// The merge patch that drops Kubeless's finalizers, which nothing is left to honour.
pub(crate) fn release(object: &Value) -> Option<Value> {
    let is_kubeless = |finalizer: &&Value| text(finalizer, "").starts_with(KUBELESS_FINALIZER);
    let (dropped, kept): (Vec<_>, Vec<_>) =
        items(object, "/metadata/finalizers").iter().partition(is_kubeless);
    let version = &object["metadata"]["resourceVersion"];
    (!dropped.is_empty())
        .then(|| json!({"metadata": {"resourceVersion": version, "finalizers": kept}}))
}

/// The merge patch that frees a trigger of the Function that an earlier Candor made its owner.
/// Restored with that reference, it would be deleted by the garbage collector.
pub(crate) fn without_function_owner(object: &Value) -> Option<Value> {
    let is_ours = |owner: &&Value| owner["kind"] == "Function" && owner["controller"] != true;
    let (dropped, kept): (Vec<_>, Vec<_>) =
        items(object, "/metadata/ownerReferences").iter().partition(is_ours);
    let version = &object["metadata"]["resourceVersion"];
    (text(object, "/kind").ends_with("Trigger") && !dropped.is_empty())
        .then(|| json!({"metadata": {"resourceVersion": version, "ownerReferences": kept}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment() -> Value {
        json!({
            "apiVersion": "apps/v1",
            "metadata": {"managedFields": [{
                "manager": "candor", "operation": "Apply", "apiVersion": "apps/v1",
                "fieldsV1": {"f:spec": {"f:containers": {"k:{\"name\":\"a\"}": {".": {}, "f:image": {}, "f:args": {}}}}},
            }]},
            "spec": {"replicas": 1, "containers": [{"name": "mesh", "image": "m"}, {"name": "a", "image": "i", "args": ["x"], "tty": false}]},
        })
    }

    #[test]
    fn the_fingerprint_follows_only_our_fields() {
        for (pointer, value, changes) in [
            ("/spec/containers/1/image", json!("other"), true),
            ("/spec/containers/1/args", json!(["x", "y"]), true),
            ("/spec/containers/1/name", json!("renamed"), true),
            ("/metadata/managedFields/0/manager", json!("kubectl"), true),
            ("/spec/containers/1/tty", json!(true), false),
            ("/spec/containers/0/image", json!("other"), false),
            ("/spec/replicas", json!(9), false),
        ] {
            let mut edited = deployment();
            *edited.pointer_mut(pointer).unwrap() = value;
            assert_eq!(fingerprint(&edited) != fingerprint(&deployment()), changes, "{pointer}");
        }
    }

    #[test]
    fn only_the_former_controllers_fields_are_taken_over() {
        assert_eq!(takeover(&deployment()), None);
        let entry = |manager, fields| json!({"manager": manager, "operation": "Update", "apiVersion": "v1", "fieldsV1": fields});
        let made = json!({"f:metadata": {"f:ownerReferences": {}}, "f:data": {"f:old": {}}});
        let mesh = entry("mesh", json!({"f:metadata": {"f:annotations": {}}}));
        let object = json!({"apiVersion": "v1", "metadata": {"managedFields": [entry("http-controller", made.clone()), mesh]}});
        let patch = takeover(&object).unwrap();
        let managed = items(&patch, "/metadata/managedFields");
        assert_eq!((managed.len(), &managed[0]), (2, &mesh));
        assert!(is_ours(&managed[1]) && managed[1]["fieldsV1"] == made);
    }
}
