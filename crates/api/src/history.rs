//! The revisions of a Function or a SeldonDeployment, as they are stored.
//!
//! Each is a ControllerRevision in the workload's namespace. Its `data` is a [`Snapshot`], which
//! never changes, and its annotation [`ANNOTATION`] is a [`Record`] of how its rollout went.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Code, Kind, checksum, model, scaling};

pub const ANNOTATION: &str = "candor.run/revision";
/// An annotation of a workload: what the last deployed manifest said of the fields that others may
/// choose too. Like the replicas that it holds, it is no part of a revision.
pub const DEPLOYED: &str = "candor.run/deployed";
/// Selects the revisions of one workload, by the value of [`label`].
pub const LABEL: &str = "candor.run/revision-of";
/// Marks the Deployment and the pod that try a revision beside the one that serves.
pub const TRIAL_LABEL: &str = "candor.run/trial";
/// A pod's annotation, with the digest that its revision's record has for its Deployment.
pub const TEMPLATE: &str = "candor.run/template";
/// How many revisions are kept, besides the one that serves.
pub const LIMIT: usize = 10;

/// Whether an annotation of Candor's own changes the workload's pods, and so is part of a revision.
pub fn is_setting(annotation: &str) -> bool {
    scaling::ANNOTATIONS.contains(&annotation) || annotation == model::annotation::SERVER
}

/// A digest, since a workload's name may be too long for a label.
pub fn label(kind: Kind, name: &str) -> String {
    let sum = checksum(format!("{}/{name}", kind.names().kind).as_bytes());
    sum.trim_start_matches("sha256:").chars().take(16).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// An upgrade that waits for its turn, or for the workload to have pods.
    Pending,
    /// The workload's Deployments are rolling it out, and no pod of it has been ready yet.
    Progressing,
    /// The last good revision has the Deployments, and one pod beside them tries this one.
    Trial,
    /// A pod of it has been ready, which makes it good.
    Complete,
    /// It cannot work, and has no pods.
    Failed,
}

/// Why a revision was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Its pods were serving before the workload had a history.
    Adopted,
    Manifest,
    /// The manifest is the same, but Candor, its settings or the namespace's limits are not.
    Upgrade,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The workload's, by which a revision that has lost its owner is found.
    pub kind: String,
    pub name: String,
    pub change: Change,
    pub phase: Phase,
    /// A digest of the manifest without its replicas. None if adopted pods came from another.
    pub manifest: Option<String>,
    /// A digest of each Deployment's pods.
    pub templates: BTreeMap<String, String>,
    /// Those that its pods or its snapshot name. They must stay as long as it does.
    pub config_maps: BTreeSet<String>,
    /// For each Deployment, what each tag stood for in its first ready pod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, BTreeMap<String, Image>>,
    /// What ended or interrupted its rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Record {
    pub fn of(revision: &Value) -> Option<Self> {
        serde_json::from_str(revision["metadata"]["annotations"][ANNOTATION].as_str()?).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// The `imageID` that the kubelet reported.
    pub id: String,
    /// The tag has moved, so pods name the image by its digest.
    pub is_enforced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    pub message: String,
    #[serde(default)]
    pub evidence: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// None if adopted pods came from a manifest that is gone.
    pub manifest: Option<Manifest>,
    pub deployments: BTreeMap<String, Pods>,
}

/// What `candor rollout undo` puts back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Less those by which tools track objects, as are the annotations.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Without its replicas, and without the fields that are `stored`.
    pub spec: Value,
    /// Fields of the spec that are large, and that a ConfigMap holds already.
    pub stored: BTreeMap<String, StoredField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredField {
    pub config_map: String,
    pub key: String,
}

/// The parts of a Deployment that make its pods what they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pods {
    pub selector: Value,
    pub template: Value,
}

/// JSON pointers to the replica counts that a spec holds. They are no part of a revision.
pub fn replica_fields(kind: Kind, spec: &Value) -> Vec<String> {
    let indexes = |list: &Value| 0..list.as_array().map_or(0, Vec::len);
    let mut holders = Vec::new();
    if kind == Kind::Function {
        holders.push("/deployment/spec".to_owned());
    } else {
        holders.push(String::new());
        for index in indexes(&spec["predictors"]) {
            let predictor = format!("/predictors/{index}");
            let components = indexes(&spec["predictors"][index]["componentSpecs"]);
            holders.extend(components.map(|index| format!("{predictor}/componentSpecs/{index}")));
            holders.extend([format!("{predictor}/svcOrchSpec"), predictor]);
        }
    }
    let fields = holders.into_iter().map(|holder| holder + "/replicas");
    fields.filter(|field| spec.pointer(field).is_some()).collect()
}
