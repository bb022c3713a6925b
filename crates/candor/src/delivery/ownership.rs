//! Takes over the fields that another client wrote from an earlier copy of a manifest.
//!
//! Server-side apply removes a field only when its last manager drops it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::json;

use super::FIELD_MANAGER;

/// The manager of what outlasts a manifest that does not mention it: a pause, and a pipeline's tags.
pub(crate) const STANDING_MANAGER: &str = "candor-command";

/// The manager of what an undo writes, until [`hand_back`] has passed it on.
pub(crate) const UNDO_MANAGER: &str = "candor-undo";

const MANIFEST_WRITERS: [&str; 5] =
    [FIELD_MANAGER, "kubectl", "kubectl-client-side-apply", "kubectl-create", "before-first-apply"];

/// The entries with those of earlier writers merged into ours. None if there is nothing to take.
pub(super) fn take_over(
    entries: &[ManagedFieldsEntry],
    api_version: &str,
    is_served: bool,
) -> Option<Vec<ManagedFieldsEntry>> {
    let (taken, mut kept): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(|entry| {
        // The Serverless plugin's name depends on its HTTP library, so it is known by what it wrote.
        let wrote_spec =
            entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:spec").is_some());
        let is_writer = MANIFEST_WRITERS.contains(&entry.manager.as_deref().unwrap_or_default());
        // Every version of a served kind has the same fields.
        entry.subresource.as_deref().unwrap_or_default().is_empty()
            && entry.manager.as_deref() != Some(STANDING_MANAGER)
            && (is_served || entry.api_version.as_deref() == Some(api_version))
            && (is_writer || (is_served && wrote_spec))
    });
    if taken.iter().all(is_ours) {
        return None;
    }
    let mut fields = json!({});
    for entry in taken.iter().filter_map(|entry| entry.fields_v1.as_ref()) {
        json_patch::merge(&mut fields, &entry.0);
    }
    kept.retain(|entry| !is_ours(entry));
    kept.push(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: Some(api_version.into()),
        fields_v1: Some(FieldsV1(fields)),
        ..taken.into_iter().next()?
    });
    Some(kept)
}

/// The entries with an undo's fields given to whoever wrote most of the spec `before` it. That
/// tool's next server-side apply then meets no conflict, and removes what its manifest lacks.
pub(crate) fn hand_back(
    before: &[ManagedFieldsEntry],
    after: &[ManagedFieldsEntry],
) -> Option<Vec<ManagedFieldsEntry>> {
    let is_undo = |entry: &ManagedFieldsEntry| entry.manager.as_deref() == Some(UNDO_MANAGER);
    let undone = after.iter().find(|entry| is_undo(entry))?.fields_v1.as_ref()?;
    let share = |entry: &ManagedFieldsEntry| {
        let spec = entry.fields_v1.as_ref()?.0.get("f:spec")?;
        let is_writer = entry.subresource.as_deref().unwrap_or_default().is_empty()
            && entry.manager.as_deref() != Some(STANDING_MANAGER)
            && !is_undo(entry);
        // Only an apply can conflict.
        is_writer.then(|| (entry.operation.as_deref() == Some("Apply"), spec.to_string().len()))
    };
    let writer = before.iter().filter(|entry| share(entry).is_some()).max_by_key(|it| share(it))?;
    let is_writer = |entry: &ManagedFieldsEntry| {
        (&entry.manager, &entry.operation, &entry.subresource)
            == (&writer.manager, &writer.operation, &writer.subresource)
    };
    let held = after.iter().find(|entry| is_writer(entry)).and_then(|it| it.fields_v1.clone());
    let mut fields = held.map_or(json!({}), |held| held.0);
    json_patch::merge(&mut fields, &undone.0);
    let others = after.iter().filter(|entry| !is_undo(entry) && !is_writer(entry)).cloned();
    let writer = ManagedFieldsEntry { fields_v1: Some(FieldsV1(fields)), ..writer.clone() };
    Some(others.chain([writer]).collect())
}

fn is_ours(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writers_of_the_manifest_are_taken_over() {
        for (manager, operation, field, subresource, is_served, is_taken) in [
            ("kubectl-client-side-apply", "Update", "f:data", "", false, true),
            ("kubectl", "Apply", "f:spec", "", false, true),
            ("kubectl", "Update", "f:spec", "scale", false, false),
            ("unknown", "Update", "f:spec", "", true, true),
            ("kube-controller-manager", "Update", "f:spec", "", false, false),
            (STANDING_MANAGER, "Update", "f:spec", "", true, false),
            ("kubectl-label", "Update", "f:metadata", "", true, false),
            (FIELD_MANAGER, "Update", "f:metadata", "", true, true),
            (FIELD_MANAGER, "Apply", "f:spec", "", true, false),
        ] {
            let entry = json!({
                "manager": manager, "operation": operation, "subresource": subresource,
                "apiVersion": "v1", "fieldsV1": {field: {}},
            });
            let entries = take_over(&[serde_json::from_value(entry).unwrap()], "v1", is_served);
            assert_eq!(entries.is_some(), is_taken, "{manager} {operation}");
            assert!(entries.iter().flatten().all(is_ours));
        }
    }
}
