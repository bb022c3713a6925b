//! What a revision holds: of the manifest, of the planned children, or of pods that came before.

use std::collections::{BTreeMap, BTreeSet};

use candor_api::Kind;
use candor_api::history::{
    Change, Manifest, Phase, Pods, Record, Snapshot, StoredField, TEMPLATE, is_setting,
    replica_fields,
};
use serde_json::{Value, json};

use crate::fields::digest;
use crate::health::awaited;
use crate::json::{drop_nulls, remove};
use crate::key::{items, text};
use crate::kinds::is_inherited;
use crate::kinds::scaling::is_on_demand;
use crate::status::is_true;

/// A revision before it is stored.
pub(super) struct Draft {
    pub(super) record: Record,
    pub(super) snapshot: Snapshot,
}

impl Draft {
    /// The revision that the manifest asks for. Its pods are marked with their digests.
    pub(super) fn wanted(
        kind: Kind,
        parent: &Value,
        stored: BTreeMap<String, StoredField>,
        mut deployments: BTreeMap<String, Pods>,
    ) -> Self {
        let templates = digests(&mut deployments);
        for (pods, digest) in deployments.values_mut().zip(templates.values()) {
            pods.template["metadata"]["annotations"][TEMPLATE] = json!(digest);
        }
        let manifest = manifest(kind, parent, stored);
        let record = Record {
            kind: kind.names().kind.to_owned(),
            name: text(parent, "/metadata/name").to_owned(),
            change: Change::Manifest,
            phase: Phase::Progressing,
            manifest: Some(digest(&json!(manifest))),
            templates,
            config_maps: config_maps(&deployments),
            images: BTreeMap::new(),
            failure: None,
        };
        Self { record, snapshot: Snapshot { manifest: Some(manifest), deployments } }
    }

    /// The revision of Deployments that were made without a history, if they are known to work.
    pub(super) fn adopted(&self, parent: &Value, present: &[&Value]) -> Option<Self> {
        let status = &parent["status"];
        let was_ready = is_true(parent, "Ready");
        let works = |deployment: &&Value| {
            let has_pods = deployment["status"]["availableReplicas"].as_i64() > Some(0);
            awaited(deployment).is_none() && (has_pods || is_on_demand(deployment))
        };
        if present.is_empty() || !present.iter().all(works) {
            return None;
        }
        let named = |it: &&Value| (text(it, "/metadata/name").to_owned(), pods_of(it));
        let mut deployments = present.iter().map(named).collect();
        let mut templates = digests(&mut deployments);
        // Pods that we marked keep their digest, so that a lost history restarts none.
        for (pods, digest) in deployments.values().zip(templates.values_mut()) {
            if let Some(mark) = pods.template["metadata"]["annotations"][TEMPLATE].as_str() {
                *digest = mark.to_owned();
            }
        }
        let is_of_this_manifest =
            was_ready && status["observedGeneration"] == parent["metadata"]["generation"];
        let manifest = self.snapshot.manifest.clone().filter(|_| is_of_this_manifest);
        let stored = manifest.iter().flat_map(|manifest| manifest.stored.values());
        let mut config_maps = config_maps(&deployments);
        config_maps.extend(stored.map(|field| field.config_map.clone()));
        let record = Record {
            change: Change::Adopted,
            phase: Phase::Complete,
            manifest: self.record.manifest.clone().filter(|_| is_of_this_manifest),
            templates,
            config_maps,
            ..self.record.clone()
        };
        Some(Self { record, snapshot: Snapshot { manifest, deployments } })
    }
}

pub(super) fn pods_of(deployment: &Value) -> Pods {
    let spec = &deployment["spec"];
    Pods { selector: spec["selector"].clone(), template: spec["template"].clone() }
}

fn digests(deployments: &mut BTreeMap<String, Pods>) -> BTreeMap<String, String> {
    let digest = |(name, pods): (&String, &mut Pods)| {
        drop_nulls(&mut pods.template);
        (name.clone(), digest(&json!(pods)))
    };
    deployments.iter_mut().map(digest).collect()
}

fn manifest(kind: Kind, parent: &Value, stored: BTreeMap<String, StoredField>) -> Manifest {
    let mut spec = parent["spec"].clone();
    for field in replica_fields(kind, &spec) {
        remove_at(&mut spec, &field);
    }
    for field in stored.keys() {
        remove(&mut spec, field);
    }
    let own = |field: &str| {
        let pairs = parent["metadata"][field].as_object().into_iter().flatten();
        let own = pairs.filter(|(key, _)| is_inherited(key) || is_setting(key));
        own.map(|(key, value)| (key.clone(), text(value, "").to_owned())).collect()
    };
    Manifest { labels: own("labels"), annotations: own("annotations"), spec, stored }
}

/// Also removes the maps that held nothing else, which `kubectl scale` makes.
fn remove_at(value: &mut Value, pointer: &str) {
    let Some((holder, field)) = pointer.rsplit_once('/') else { return };
    let Some(map) = value.pointer_mut(holder) else { return };
    if remove(map, field).is_some() && *map == json!({}) {
        remove_at(value, holder);
    }
}

fn config_maps(deployments: &BTreeMap<String, Pods>) -> BTreeSet<String> {
    let volumes = deployments.values().flat_map(|pods| items(&pods.template, "/spec/volumes"));
    let needed = volumes.filter(|volume| volume["name"] != candor_api::calls::STATUS_VOLUME);
    needed.filter_map(|volume| volume["configMap"]["name"].as_str()).map(Into::into).collect()
}
