//! Reads the stored revisions of a function or a model.

use candor_api::Kind;
use candor_api::history::{self, Record, Snapshot};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use crate::cluster::{Target, failed};
use crate::failure::Failure;

pub(crate) struct Stored {
    pub(crate) number: i64,
    pub(crate) metadata: ObjectMeta,
    pub(crate) record: Record,
    pub(crate) snapshot: Snapshot,
}

impl Stored {
    /// The oldest first. Like the operator, it passes over what has no readable record.
    pub(crate) async fn all(
        client: &Client,
        namespace: &str,
        kind: Kind,
        name: &str,
    ) -> Result<Vec<Self>, Failure> {
        let selector = format!("{}={}", history::LABEL, history::label(kind, name));
        let api = Api::<ControllerRevision>::namespaced(client.clone(), namespace);
        let listed = api.list(&ListParams::default().labels(&selector)).await.map_err(|error| {
            failed(format!("list the revisions of {}", Target::new(kind, name)), &error)
        })?;
        let mut all: Vec<_> = listed.into_iter().filter_map(Self::read).collect();
        all.sort_by_key(|revision| revision.number);
        Ok(all)
    }

    fn read(revision: ControllerRevision) -> Option<Self> {
        let record = serde_json::from_str(revision.annotations().get(history::ANNOTATION)?).ok()?;
        let snapshot = Snapshot::deserialize(&revision.data?.0).ok()?;
        Some(Self { number: revision.revision, metadata: revision.metadata, record, snapshot })
    }

    pub(crate) fn is_good(&self) -> bool {
        self.record.phase == history::Phase::Complete
    }
}

/// The number of a workload's last good revision, if that is not its latest.
pub(crate) fn older_serving(workload: &DynamicObject) -> Option<i64> {
    let status = &workload.data["status"];
    let latest = status["revision"].as_i64().or(status["latestVersion"].as_i64())?;
    status["lastGoodRevision"].as_i64().filter(|good| *good < latest)
}
