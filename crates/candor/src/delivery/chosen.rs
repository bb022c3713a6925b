//! Keeps what an autoscaler or a command chose, until the manifest changes that field. No I/O.
//!
//! The annotation [`DEPLOYED`] has what the last manifest said. Earlier releases wrote none, and
//! their manifest counts as unchanged.

use candor_api::history::DEPLOYED;
use candor_api::rollout::DELETED_TAGS;
use serde_json::{Map, Value, json};

use super::readers::items;
use super::{FIELD_MANAGER, stamps};

/// What `candor tag` sets of a tag.
const TAG_FIELDS: [&str; 4] = ["from", "generation", "reference", "importPolicy"];

/// Makes of a manifest what is to be applied over the `live` object, which is null if absent.
/// Gives a line for each place where that now differs from what the manifest says.
pub(super) fn keep(manifest: &mut Value, live: &Value) -> Vec<String> {
    let stamps = stamps::all(live);
    if !stamps.is_empty() {
        json_patch::merge(manifest, &stamps::patch(live, json!(stamps)));
    }
    let last = live["metadata"]["annotations"][DEPLOYED].as_str();
    let last: Option<Value> = last.and_then(|text| serde_json::from_str(text).ok());
    let group = manifest["apiVersion"].as_str().and_then(|it| it.split('/').next());
    let (pointer, is_app) = match (group.unwrap_or_default(), manifest["kind"].as_str()) {
        ("image.openshift.io", Some("ImageStream")) => return tags(manifest, live, last),
        ("kubeless.io", Some("Function")) => ("/spec/deployment/spec/replicas", false),
        ("machinelearning.seldon.io", Some("SeldonDeployment")) => ("/spec/replicas", false),
        ("apps.openshift.io", Some("DeploymentConfig"))
        | ("apps", Some("Deployment" | "StatefulSet" | "ReplicaSet"))
        | ("v1", Some("ReplicationController")) => ("/spec/replicas", true),
        _ => return Vec::new(),
    };
    replicas(manifest, live, last, pointer, is_app).into_iter().collect()
}

fn record(manifest: &mut Value, said: &Value) {
    let annotations = json!({DEPLOYED: said.to_string()});
    json_patch::merge(manifest, &json!({"metadata": {"annotations": annotations}}));
}

fn replicas(
    manifest: &mut Value,
    live: &Value,
    last: Option<Value>,
    pointer: &str,
    is_app: bool,
) -> Option<String> {
    let written = manifest.pointer(pointer).cloned().unwrap_or_default();
    record(manifest, &json!({"replicas": written}));
    let present = live.pointer(pointer)?;
    let field = pointer.replace('/', "/f:");
    let owners = items(&live["metadata"]["managedFields"]).iter();
    let mut owners = owners.filter(|entry| entry["fieldsV1"].pointer(&field).is_some());
    let is_scaled = owners.clone().any(|entry| entry["subresource"] == "scale");
    let is_edited = last.is_some_and(|last| last["replicas"] != written);
    if written.is_null() {
        // The server would put its default in place of a count that nobody owns any more.
        let is_ours = owners.any(|entry| entry["manager"] == FIELD_MANAGER);
        if is_app && is_ours && !is_scaled && *present != 0 {
            json_patch::merge(manifest, &stamps::nested(pointer, present.clone()));
        }
        return None;
    }
    if is_edited || !is_scaled {
        return None;
    }
    // Left out, it stays with whoever scaled, even if they do so again at this moment.
    json_patch::merge(manifest, &stamps::nested(pointer, Value::Null));
    (*present != written).then(|| {
        format!("stays scaled to {present}, until the manifest's `replicas: {written}` changes")
    })
}

/// The server replaces a stream's tags as a whole, so they are merged here.
fn tags(manifest: &mut Value, live: &Value, last: Option<Value>) -> Vec<String> {
    let name = |tag: &Value| tag["name"].as_str().unwrap_or_default().to_owned();
    let source = |tag: &Value| json!(TAG_FIELDS.map(|field| &tag[field]));
    let digest = |tag: &Value| json!(super::short_digest(&source(tag).to_string()));
    let written = items(&manifest["spec"]["tags"]).to_vec();
    record(manifest, &json!(Map::from_iter(written.iter().map(|it| (name(it), digest(it))))));
    if !live["spec"]["tags"].is_array() {
        return Vec::new();
    }
    // Without a record, only the list's owner shows that someone else has written to it.
    let mut owners = items(&live["metadata"]["managedFields"]).iter();
    let is_ours = owners.any(|entry| {
        entry["manager"] == FIELD_MANAGER && entry["fieldsV1"]["f:spec"]["f:tags"].is_object()
    });
    let deleted = live["metadata"]["annotations"][DELETED_TAGS].as_str().unwrap_or_default();
    let (mut tags, mut lines) = (items(&live["spec"]["tags"]).to_vec(), Vec::new());
    tags.retain(|tag| {
        let was_written = last.as_ref().map_or(is_ours, |last| !last[name(tag)].is_null());
        !was_written || written.iter().any(|it| name(it) == name(tag))
    });
    for mut tag in written {
        let name = name(&tag);
        let is_edited = last.as_ref().map_or(is_ours, |last| last[&name] != digest(&tag));
        let Some(present) = tags.iter_mut().find(|it| it["name"] == name) else {
            if !is_edited && deleted.split(',').any(|it| it == name) {
                lines.push(format!("stays without its tag {name}, until the manifest changes it"));
            } else {
                tags.push(tag);
            }
            continue;
        };
        if !is_edited {
            if present["from"] != tag["from"] && !tag["from"].is_null() {
                let image = present["from"]["name"].as_str().unwrap_or("nothing");
                lines.push(format!(
                    "keeps its tag {name} at {image}, until the manifest changes it"
                ));
            }
            for field in TAG_FIELDS {
                json_patch::merge(&mut tag, &json!({field: null}));
                json_patch::merge(&mut tag, &json!({field: present[field]}));
            }
        }
        *present = tag;
    }
    // The write must fail if a tag has been set since they were read.
    let version = &live["metadata"]["resourceVersion"];
    let merged = json!({"metadata": {"resourceVersion": version}, "spec": {"tags": tags}});
    json_patch::merge(manifest, &merged);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(object: &mut Value, manager: &str, subresource: &str, field: &str) {
        let fields = json!({"f:spec": {field: {}}});
        let entry = json!({"manager": manager, "subresource": subresource, "fieldsV1": fields});
        object["metadata"]["managedFields"] = json!([entry]);
    }

    #[test]
    fn a_scale_lasts_until_the_manifest_changes_the_count() {
        let config = |replicas: Option<i32>| json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "spec": {"replicas": replicas}});
        // The last manifest if it is on record, whether 5 was chosen by a scale, and this manifest.
        for (last, is_scaled, written, applied) in [
            (Some(Some(2)), true, Some(2), None),
            (Some(Some(2)), true, Some(3), Some(3)),
            (Some(None), true, Some(2), Some(2)),
            (Some(Some(2)), true, None, None),
            (Some(Some(5)), false, None, Some(5)),
            (Some(Some(5)), false, Some(2), Some(2)),
            (None, true, Some(2), None),
            (None, false, Some(2), Some(2)),
            (None, false, None, Some(5)),
        ] {
            let mut live = config(last.flatten());
            if last.is_some() {
                keep(&mut live, &Value::Null);
            }
            live["spec"]["replicas"] = json!(5);
            let (manager, subresource) =
                if is_scaled { ("hpa", "scale") } else { (FIELD_MANAGER, "") };
            owned(&mut live, manager, subresource, "f:replicas");
            let mut manifest = config(written);
            keep(&mut manifest, &live);
            assert_eq!(
                manifest["spec"]["replicas"],
                json!(applied),
                "{last:?} {is_scaled} {written:?}"
            );
        }
    }

    #[test]
    fn a_moved_tag_lasts_until_the_manifest_changes_it() {
        let stream = |tags: &str| {
            let tags = tags.split(' ').filter_map(|tag| tag.split_once('='));
            let tags = tags.map(|(name, image)| json!({"name": name, "from": {"name": image}}));
            json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "spec": {"tags": Vec::from_iter(tags)}})
        };
        for (last, owner, present, written, applied) in [
            (Some("a=1 b=1"), "tag", "a=2 b=1 c=9", "a=1 b=3", "a=2 b=3 c=9"),
            (Some("a=1 b=1"), "tag", "a=2 b=1", "a=3", "a=3"),
            (Some("a=1"), FIELD_MANAGER, "a=2 c=9", "a=1", "a=2 c=9"),
            (Some("a=1 gone=1"), "tag", "a=1", "a=1 gone=1", "a=1"),
            (Some("a=1 gone=1"), "tag", "a=1", "a=1 gone=2", "a=1 gone=2"),
            (Some(""), "tag", "c=9", "c=1", "c=1"),
            (None, "tag", "a=2 c=9", "a=1 b=1", "a=2 c=9 b=1"),
            (None, FIELD_MANAGER, "a=1 b=1", "a=2", "a=2"),
        ] {
            let mut live = stream(last.unwrap_or_default());
            if last.is_some() {
                keep(&mut live, &Value::Null);
            }
            live["spec"] = stream(present)["spec"].take();
            live["metadata"]["annotations"][DELETED_TAGS] = json!("gone");
            owned(&mut live, owner, "", "f:tags");
            let mut manifest = stream(written);
            keep(&mut manifest, &live);
            assert_eq!(manifest["spec"], stream(applied)["spec"], "{last:?} {present} {written}");
        }
    }
}
