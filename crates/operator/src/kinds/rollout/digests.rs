//! Keeps a revision's pods on one image, wherever its tag moves.
//!
//! The image is the one that its first ready pod reports, so no registry is asked. A
//! ReplicationController gives a changed template only to new pods, so pinning restarts nothing.

use std::collections::{BTreeMap, BTreeSet};

use candor_registry::{Image, Reference};
use serde_json::{Value, json};

use super::revision::{Controller, IMAGE_IDS, Images};
use super::template::{containers, edit_containers};
use crate::key::{Resource, items, text};
use crate::pins::ready_since;
use crate::plan::{Child, Wish};

/// When the digest of an image's id may be added to its tag.
#[derive(Debug, PartialEq)]
enum Pinning {
    AtOnce,
    /// A node that knows an image by several names may report another's digest. A copy nearly
    /// always has the same, but that is relied on only once the tag has moved.
    WhenMoved,
    /// No other node could pull it, as with an image that was loaded by hand.
    Never,
}

/// The next write that holds a revision to its images, if one is needed.
pub(super) fn hold(revision: Controller<'_>, pods: &[&Value]) -> Option<Child> {
    let known = revision.image_ids()?;
    let (mut ids, mut template) = (known.clone(), revision.template().clone());
    let first = pods.iter().filter_map(|pod| Some((ready_since(pod)?, pod))).min_by_key(|it| it.0);
    edit_containers(&mut template, |container| {
        let name = text(container, "/name").to_owned();
        if text(container, "/image").contains('@') {
            return;
        }
        if let Some(id) = first.and_then(|(_, pod)| id_under_tag(pod, &name)) {
            ids.entry(name.clone()).or_insert_with(|| id.to_owned());
        }
        let Some(id) = ids.get(&name) else { return };
        match pinning(container, id) {
            Pinning::AtOnce => pin(container, id),
            Pinning::WhenMoved if pods.iter().any(|it| misses(it, &name, id)) => pin(container, id),
            Pinning::WhenMoved | Pinning::Never => {}
        }
    });
    if ids == known && template == *revision.template() {
        let pod = replaceable(&template, &ids, pods)?;
        return Some(Child { key: Resource::POD.key_of(pod), wish: Wish::Replace });
    }
    let metadata = json!({
        "resourceVersion": revision.object["metadata"]["resourceVersion"],
        "annotations": {IMAGE_IDS: json!(ids).to_string()},
    });
    let wish = Wish::Patch(json!({"metadata": metadata, "spec": {"template": template}}));
    Some(Child { key: revision.key(), wish })
}

/// A pod that got another image before the pin. One that serves goes only while all the others
/// serve too and one has the right image, since its successor may fail to pull that.
fn replaceable<'a>(template: &Value, ids: &Images, pods: &[&'a Value]) -> Option<&'a Value> {
    let is_odd = |pod: &Value| {
        let mut pinned = containers(template).filter(|it| text(it, "/image").contains('@'));
        pinned.any(|it| {
            ids.get_key_value(text(it, "/name")).is_some_and(|(name, id)| misses(pod, name, id))
        })
    };
    let is_ready = |pod: &Value| ready_since(pod).is_some();
    let has_spare = pods.iter().all(|pod| is_ready(pod)) && pods.iter().any(|pod| !is_odd(pod));
    pods.iter().copied().find(|pod| is_odd(pod) && (has_spare || !is_ready(pod)))
}

/// For an undo: the id of each image that can be pinned, by its container's name and its tag.
pub(super) fn restorable(revision: Controller<'_>) -> BTreeMap<(String, String), String> {
    let mut ids = revision.image_ids().unwrap_or_default();
    let pins = containers(revision.template()).filter_map(|container| {
        let (name, id) = ids.remove_entry(text(container, "/name"))?;
        let key = (name, revision.image(container).to_owned());
        (pinning(container, &id) != Pinning::Never).then_some((key, id))
    });
    pins.collect()
}

/// The tag stays, for people to read.
pub(super) fn pin(container: &mut Value, id: &str) {
    if let Some(digest) = digest(id) {
        container["image"] = json!(format!("{}@{digest}", text(container, "/image")));
    }
}

fn pinning(container: &Value, id: &str) -> Pinning {
    let repository = |image: &str| {
        let image: Image = image.trim_start_matches("docker-pullable://").parse().ok()?;
        Some((image.repository, image.reference))
    };
    let policy = text(container, "/imagePullPolicy");
    match (repository(text(container, "/image")), repository(id)) {
        _ if policy == "Never" => Pinning::Never,
        (Some((own, _)), Some((known, Reference::Digest(_)))) if own == known => Pinning::AtOnce,
        (Some(_), Some((_, Reference::Digest(_)))) if policy == "Always" => Pinning::WhenMoved,
        _ => Pinning::Never,
    }
}

/// The containers that have run more than one image, each with the digests.
pub(super) fn differences(revision: Controller<'_>, pods: &[&Value]) -> Images {
    let ids = revision.image_ids().unwrap_or_default();
    let differing = containers(revision.template()).filter_map(|container| {
        let name = text(container, "/name");
        let running = pods.iter().filter_map(|pod| id_under_tag(pod, name));
        let all = running.chain(ids.get(name).map(String::as_str));
        let digests: BTreeSet<_> = all.filter_map(digest).collect();
        (digests.len() > 1).then(|| (name.to_owned(), Vec::from_iter(digests).join(", ")))
    });
    differing.collect()
}

fn misses(pod: &Value, container: &str, id: &str) -> bool {
    id_under_tag(pod, container).is_some_and(|own| digest(own) != digest(id))
}

/// None for a container that names its image by digest, and so cannot have got another.
fn id_under_tag<'a>(pod: &'a Value, container: &str) -> Option<&'a str> {
    let is_it = |it: &&Value| it["name"] == container;
    containers(pod).find(is_it).filter(|it| !text(it, "/image").contains('@'))?;
    let lists = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let status = lists.into_iter().flat_map(|list| items(pod, list)).find(is_it)?;
    Some(text(status, "/imageID")).filter(|id| digest(id).is_some())
}

fn digest(id: &str) -> Option<&str> {
    id.split_once('@').map(|(_, digest)| digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_digest_that_the_registry_knows_is_pinned() {
        use Pinning::{AtOnce, Never, WhenMoved};
        let sum = format!("sha256:{}", "a".repeat(64));
        for (image, policy, id, expected) in [
            ("shop:1", "Always", "docker.io/library/shop@SUM", AtOnce),
            ("r.test:5000/shop", "IfNotPresent", "docker-pullable://r.test:5000/shop@SUM", AtOnce),
            ("r.test/live/shop", "Always", "r.test/staging/shop@SUM", WhenMoved),
            ("shop:1", "Never", "docker.io/library/shop@SUM", Never),
            ("shop:1", "IfNotPresent", "docker.io/library/import-2026-01-01@SUM", Never),
            ("shop:1", "Always", "SUM", Never),
        ] {
            let container = json!({"image": image, "imagePullPolicy": policy});
            assert_eq!(pinning(&container, &id.replace("SUM", &sum)), expected, "{image} {id}");
        }
    }

    #[test]
    fn a_pod_with_another_image_is_replaced_only_where_that_costs_no_service() {
        let template = json!({"spec": {"containers": [{"name": "web", "image": "shop@a"}]}});
        let ids = Images::from([("web".into(), "shop@a".into())]);
        let pod = |&(digest, is_ready): &(&str, &str)| {
            let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let status = json!({"name": "web", "imageID": format!("shop@{digest}")});
            json!({
                "spec": {"containers": [{"name": "web", "image": "shop"}]},
                "status": {"conditions": [ready], "containerStatuses": [status]},
            })
        };
        for (pods, is_replaced) in [
            (vec![("b", "False")], true),
            (vec![("b", "True")], false),
            (vec![("b", "True"), ("b", "True")], false),
            (vec![("b", "True"), ("a", "False")], false),
            (vec![("b", "True"), ("a", "True")], true),
            (vec![("a", "False"), ("a", "True")], false),
        ] {
            let pods: Vec<_> = pods.iter().map(pod).collect();
            let found = replaceable(&template, &ids, &Vec::from_iter(&pods));
            assert_eq!(found, is_replaced.then(|| &pods[0]), "{pods:?}");
        }
    }
}
