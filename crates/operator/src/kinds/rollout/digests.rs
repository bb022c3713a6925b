//! Keeps a revision's pods on one image, wherever its tag moves.
//!
//! The digest is the one that a ready pod reports, so no registry is asked. A ReplicationController
//! gives a changed template only to new pods, so pinning restarts nothing.

use std::collections::{BTreeMap, BTreeSet};

use candor_registry::{Image, Reference};
use serde_json::{Value, json};

use super::revision::{Controller, Images, PINNED};
use super::template::edit_containers;
use crate::key::{items, text};

/// The merge patch that pins the images that are not pinned yet, if a ready pod tells their digests.
pub(super) fn patch(revision: Controller<'_>, pods: &[&Value]) -> Option<Value> {
    let mut pinned = revision.pinned()?;
    let ready = pods.iter().filter(|pod| is_ready(pod));
    let pod = ready.min_by_key(|pod| text(pod, "/metadata/creationTimestamp"))?;
    let mut template = revision.template().clone();
    edit_containers(&mut template, |container| {
        let name = text(container, "/name").to_owned();
        let status = statuses(pod).find(|status| status["name"] == name);
        if let Some(digest) = status.and_then(|it| digest(container, text(it, "/imageID"))) {
            pin(container, &digest);
            pinned.insert(name, digest);
        }
    });
    let metadata = json!({
        "resourceVersion": revision.object["metadata"]["resourceVersion"],
        "annotations": {PINNED: json!(pinned).to_string()},
    });
    (template != *revision.template())
        .then(|| json!({"metadata": metadata, "spec": {"template": template}}))
}

/// The tag stays, for people to read.
pub(super) fn pin(container: &mut Value, digest: &str) {
    container["image"] = json!(format!("{}@{digest}", text(container, "/image")));
}

/// None unless another node could pull by it, which rules out images loaded onto a node by hand.
fn digest(container: &Value, image_id: &str) -> Option<String> {
    let written: Image = text(container, "/image").parse().ok()?;
    let running: Image = image_id.trim_start_matches("docker-pullable://").parse().ok()?;
    let is_pulled =
        container["imagePullPolicy"] != "Never" && written.repository == running.repository;
    match (written.reference, running.reference) {
        (Reference::Tag(_), Reference::Digest(digest)) if is_pulled => Some(digest.to_string()),
        _ => None,
    }
}

/// The containers whose pods differ, each with the digests that they run.
pub(super) fn differences(pods: &[&Value]) -> Images {
    let mut running = BTreeMap::<_, BTreeSet<_>>::new();
    for status in pods.iter().flat_map(|pod| statuses(pod)) {
        let digest = text(status, "/imageID").split_once('@').map(|(_, digest)| digest);
        running.entry(text(status, "/name")).or_default().extend(digest);
    }
    let mixed = running.into_iter().filter(|(_, digests)| digests.len() > 1);
    mixed.map(|(name, digests)| (name.to_owned(), Vec::from_iter(digests).join(", "))).collect()
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let list = |pointer| items(pod, pointer);
    list("/status/initContainerStatuses").iter().chain(list("/status/containerStatuses"))
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = items(pod, "/status/conditions").iter();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_digest_that_the_registry_knows_is_pinned() {
        let sum = format!("sha256:{}", "a".repeat(64));
        for (image, policy, id, is_pinned) in [
            ("shop:1", "Always", "docker.io/library/shop@SUM", true),
            ("r.test:5000/shop", "IfNotPresent", "docker-pullable://r.test:5000/shop@SUM", true),
            ("shop:1", "Never", "docker.io/library/shop@SUM", false),
            ("shop:1", "IfNotPresent", "docker.io/library/import-2026-01-01@SUM", false),
            ("shop:1", "IfNotPresent", "SUM", false),
            ("shop:1", "Always", "", false),
            ("shop:1@SUM", "Always", "docker.io/library/shop@SUM", false),
        ] {
            let container = json!({"image": image.replace("SUM", &sum), "imagePullPolicy": policy});
            let found = digest(&container, &id.replace("SUM", &sum));
            assert_eq!(found, is_pinned.then(|| sum.clone()), "{image} {policy} {id}");
        }
    }
}
