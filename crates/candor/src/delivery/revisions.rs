//! Reads the stored revisions of a function or a model.

use candor_api::history::{self, Record, Snapshot};
use candor_api::{Code, Kind};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use super::{Applied, Change};
use crate::cluster::{Phase, State, Target, failed};
use crate::failure::Failure;
use crate::output;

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

/// The number of a workload's last good revision, if that is not what its spec asks for.
pub(crate) fn older_serving(workload: &DynamicObject) -> Option<i64> {
    let status = &workload.data["status"];
    let latest = status["revision"].as_i64().or(status["latestVersion"].as_i64())?;
    // An invalid edit makes no revision.
    let is_invalid =
        State::of(workload).cause.is_some_and(|it| it.code == Code::InvalidSpec.as_str());
    status["lastGoodRevision"].as_i64().filter(|good| *good < latest || is_invalid)
}

/// An unchanged manifest makes no revision, so a deploy does not try a failed one again.
pub(super) async fn warn_if_failed(client: &Client, applied: &Applied) -> Result<(), Failure> {
    let Applied { object, kind: Some(kind), change: Change::Unchanged } = applied else {
        return Ok(());
    };
    let (status, namespace) = (&object.data["status"], object.namespace().unwrap_or_default());
    let failed = match kind {
        _ if State::of(object).phase != Phase::Stuck => None,
        Kind::DeploymentConfig if status["rollout"]["phase"] == "Failed" => {
            status["rollout"]["revision"].as_i64()
        }
        _ if older_serving(object).is_some() => {
            let latest = Stored::all(client, &namespace, *kind, &object.name_any()).await?.pop();
            latest.filter(|it| it.record.phase == history::Phase::Failed).map(|it| it.number)
        }
        _ => None,
    };
    if let Some(number) = failed {
        output::warning(format!(
            "revision {number} of {applied} has failed, and the same manifest does not try it again\n  \
             hint: change the manifest, or run `candor rollout restart {applied} -n {namespace}`"
        ));
    }
    Ok(())
}
