//! Holds a revision's pods to the images that its first ready pod ran.
//!
//! A template keeps its tags, so that nothing rolls twice and images that were loaded onto the nodes
//! go on working. Only when a pod gets another image, or none, does the digest take the tag's place.

use std::collections::BTreeMap;

use candor_api::history::{Change, Image, Record, TEMPLATE};
use serde_json::{Value, json};

use super::history::History;
use crate::apply::is_ending;
use crate::key::{Resource, items, text};
use crate::pins::ready_since;
use crate::plan::{Child, Need, Plan, Wish, World};

const LISTS: [(&str, &str); 2] =
    [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")];

pub(super) fn hold(
    plan: &mut Plan,
    history: &mut History<'_>,
    world: &World<'_>,
) -> Result<(), Need> {
    let mut records: Vec<_> = history.records_mut().collect();
    for Child { key, wish } in &mut plan.children {
        let (Resource::DEPLOYMENT, Wish::Apply(body)) = (key.resource, wish) else { continue };
        let mark = |it: &Value| it["metadata"]["annotations"][TEMPLATE].as_str().map(str::to_owned);
        let Some(digest) = mark(&body["spec"]["template"]) else { continue };
        let has_it = |record: &&mut Record| record.templates.get(&key.name) == Some(&digest);
        let Some(at) = records.iter().rposition(has_it) else { continue };
        let Some((record, earlier)) = records[..=at].split_last_mut() else { continue };

        // An undo has the images of the revision that it returns to, and an upgrade keeps them.
        let is_source = |it: &&&mut Record| has_it(it) || record.change == Change::Upgrade;
        let sources = earlier.iter().rev().filter(is_source);
        let known = [&*record].into_iter().chain(sources).find_map(|it| it.images.get(&key.name));
        let mut images = known.cloned().unwrap_or_default();

        let is_of_it = |pod: &&Value| mark(pod).as_ref() == Some(&digest) && !is_ending(pod);
        let pods: Vec<_> = world.family()?.iter().filter(is_of_it).collect();
        // A change of its template would stop every pod.
        let may_roll = body["spec"]["strategy"]["type"] != "Recreate";
        plan.warnings.extend(follow(&mut body["spec"]["template"], &pods, &mut images, may_roll));
        if !images.is_empty() {
            record.images.insert(key.name.clone(), images);
        }
    }
    Ok(())
}

/// Notes the images of the template's first ready pod, and names by digest each that another pod
/// has missed. Returns warnings.
fn follow(
    template: &mut Value,
    pods: &[&Value],
    images: &mut BTreeMap<String, Image>,
    may_roll: bool,
) -> Vec<String> {
    let first = pods.iter().filter_map(|pod| Some((ready_since(pod)?, *pod))).min_by_key(|it| it.0);
    let mut seen = BTreeMap::<String, Vec<&Value>>::new();
    for (list, statuses) in LISTS {
        for container in items(&template["spec"][list], "") {
            let tag = text(container, "/image");
            if tag.contains('@') {
                continue;
            }
            let status = |pod| status_of(pod, statuses, &container["name"]);
            let id = first.and_then(|(_, pod)| status(pod)).map(|it| text(it, "/imageID"));
            if let Some(id) = id.filter(|id| digest_of(id).is_some()) {
                images.entry(tag.into()).or_insert(Image { id: id.into(), is_enforced: false });
            }
            seen.entry(tag.into()).or_default().extend(pods.iter().copied().filter_map(status));
        }
    }
    images.retain(|tag, _| seen.contains_key(tag));

    let mut warnings = Vec::new();
    for (tag, image) in images {
        let statuses = || seen.get(tag).into_iter().flatten();
        let differs = statuses().any(|it| are_different(text(it, "/imageID"), &image.id));
        let reference = by_digest(tag, &image.id).filter(|_| may_roll || image.is_enforced);
        image.is_enforced |= reference.is_some() && (differs || statuses().any(|it| is_gone(it)));
        let state = match reference.filter(|_| image.is_enforced) {
            Some(reference) => {
                rename(template, tag, &reference);
                format!("the tag {tag} has moved, so this revision runs {reference}")
            }
            None if differs => format!("its pods run different images under the tag {tag}"),
            None => continue,
        };
        warnings.push(format!("{state}; `candor rollout restart` takes the tag's present image"));
    }
    warnings
}

fn status_of<'a>(pod: &'a Value, list: &str, name: &Value) -> Option<&'a Value> {
    items(&pod["status"][list], "").iter().find(|status| status["name"] == *name)
}

fn rename(template: &mut Value, from: &str, to: &str) {
    for (list, _) in LISTS {
        let containers = template["spec"].get_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten().filter(|it| it["image"] == from) {
            container["image"] = json!(to);
        }
    }
}

/// Whether the registry has said that it has no such tag.
fn is_gone(status: &Value) -> bool {
    let waiting = &status["state"]["waiting"];
    ["ErrImagePull", "ImagePullBackOff"].contains(&text(waiting, "/reason"))
        && ["not found", "manifest unknown"].iter().any(|it| text(waiting, "/message").contains(it))
}

fn digest_of(id: &str) -> Option<&str> {
    let (_, digest) = id.rsplit_once("sha256:")?;
    (digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digest)
}

/// An id without a repository is the digest of an image's configuration and not of its manifest,
/// so the two kinds cannot be compared.
fn are_different(one: &str, other: &str) -> bool {
    one.contains('@') == other.contains('@')
        && digest_of(one).zip(digest_of(other)).is_some_and(|(one, other)| one != other)
}

/// None unless the id is of the tag's own repository, as that of an imported image is not.
fn by_digest(tag: &str, id: &str) -> Option<String> {
    let last_name = |image: &str| Some(image.rsplit('/').next()?.split(':').next()?.to_owned());
    let (repository, _) = id.split_once('@')?;
    let digest = digest_of(id).filter(|_| last_name(repository) == last_name(tag))?;
    Some(format!("{tag}@sha256:{digest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_gives_way_to_its_first_digest_only_when_a_pod_misses_it() {
        let id = |prefix: &str, digit: &str| format!("{prefix}sha256:{}", digit.repeat(64));
        let pod = |since: &str, status: Value| {
            let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": since});
            let status = crate::json::merged(status, json!({"name": "app"}));
            json!({"status": {"conditions": [ready], "containerStatuses": [status]}})
        };
        let runs = |id: String| json!({"imageID": id});
        let fails = |why| json!({"state": {"waiting": {"reason": "ErrImagePull", "message": why}}});
        let (pulled, imported, pinned) = ("r.example/app@", "import-2026@", id("app:1@", "a"));
        for (first, second, may_roll, image, is_warned) in [
            (pulled, runs(id(pulled, "a")), true, "app:1", false),
            (pulled, runs(id(imported, "a")), true, "app:1", false),
            (pulled, runs(id("", "b")), true, "app:1", false),
            (pulled, fails("i/o timeout"), true, "app:1", false),
            (pulled, fails("app:1: not found"), true, &pinned, true),
            (pulled, runs(id(pulled, "b")), true, &pinned, true),
            (pulled, runs(id(pulled, "b")), false, "app:1", true),
            (imported, runs(id(imported, "b")), true, "app:1", true),
            ("", runs(id("", "b")), true, "app:1", true),
        ] {
            let pods = [pod("2", second), pod("1", runs(id(first, "a")))];
            let mut template = json!({"spec": {"containers": [{"name": "app", "image": "app:1"}]}});
            let warnings = follow(&mut template, &pods.each_ref(), &mut BTreeMap::new(), may_roll);
            let found = (text(&template, "/spec/containers/0/image"), !warnings.is_empty());
            assert_eq!(found, (image, is_warned), "{pods:?}");
        }
    }
}
