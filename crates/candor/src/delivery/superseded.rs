//! Removes what an earlier deploy made of a Route, and this one does not.

use candor_manifest::ROUTE_ANNOTATION;
use kube::Client;
use kube::api::{DeleteParams, ObjectMeta, Preconditions};
use serde_json::{Value, json};

use super::FIELD_MANAGER;
use super::apply::Discovery;
use super::plan::Item;
use crate::cluster::failed;
use crate::failure::Failure;
use crate::output;

/// Returns the kind, namespace and name of what was removed.
pub(super) async fn remove(
    client: &Client,
    items: impl Iterator<Item = &Item>,
) -> Result<Vec<Value>, Failure> {
    let (discovery, mut removed) = (Discovery::default(), Vec::new());
    for item in items {
        let (Some(api), Some(name)) = (discovery.api(client, item).await?, item.name()) else {
            continue;
        };
        let existing = match api.get_metadata_opt(name).await {
            // Whoever may not read the kind did not deploy it, but someone else may have.
            Err(kube::Error::Api(status)) if status.code == 403 => {
                if item.is_ingress() {
                    output::warning(format!(
                        "you may not read {item}, so an earlier one would still be served; ask an administrator to look"
                    ));
                }
                None
            }
            outcome => {
                outcome.map_err(|error| failed(format!("look for an earlier {item}"), &error))?
            }
        };
        let Some(metadata) = existing.map(|it| it.metadata) else { continue };
        if !is_from_route(&metadata, item.is_ingress()) {
            if item.is_ingress() {
                output::warning(format!(
                    "{item} is still served, since it was not made from the skipped Route"
                ));
            }
            continue;
        }
        let same = Preconditions { uid: metadata.uid, resource_version: None };
        let deleted = api.delete_opt(name, &DeleteParams::background().preconditions(same)).await;
        deleted.map_err(|error| failed(format!("remove {item}"), &error))?;
        output::progress(format!("{item} removed: the input no longer gives it"));
        let namespace = item.namespace(client.default_namespace());
        removed.push(json!({"kind": item.kind_name(), "namespace": namespace, "name": name}));
    }
    Ok(removed)
}

/// Earlier releases left no mark. An Ingress that replaces a Route by hand is told from theirs by
/// the annotations for its controller, which are the reason to write one.
fn is_from_route(metadata: &ObjectMeta, is_ingress: bool) -> bool {
    const TRANSLATED: [&str; 3] = ["ssl-redirect", "/router.tls", "/ingress.class"];
    let mut keys = metadata.annotations.iter().flat_map(|all| all.keys());
    let is_for_controller = |key: &String| {
        ["ingress", "nginx.org", "haproxy.org", "konghq.com"].iter().any(|word| key.contains(word))
            && !TRANSLATED.iter().any(|ending| key.ends_with(ending))
    };
    let mut managers = metadata.managed_fields.iter().flatten().map(|it| it.manager.as_deref());
    keys.clone().any(|key| key == ROUTE_ANNOTATION)
        || (is_ingress
            && managers.any(|it| it == Some(FIELD_MANAGER))
            && !keys.any(is_for_controller))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_route_gave_is_removed() {
        for (manager, annotation, is_ingress, expected) in [
            ("kubectl", ROUTE_ANNOTATION, false, true),
            (FIELD_MANAGER, "nginx.ingress.kubernetes.io/force-ssl-redirect", true, true),
            (FIELD_MANAGER, "nginx.ingress.kubernetes.io/ssl-passthrough", true, false),
            (FIELD_MANAGER, "team", false, false),
            ("helm", "team", true, false),
        ] {
            let metadata =
                json!({"annotations": {annotation: "a"}, "managedFields": [{"manager": manager}]});
            let metadata = serde_json::from_value(metadata).unwrap();
            assert_eq!(is_from_route(&metadata, is_ingress), expected, "{manager} {annotation}");
        }
    }
}
