//! A config's revisions, read from its ReplicationControllers.

use candor_api::LastWords;
use candor_api::revision::{self, Phase};
use k8s_openapi::api::core::v1::ReplicationController;
use kube::api::{DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::no_revision;
use crate::cluster::{Target, failed};
use crate::delivery::STANDING_MANAGER;
use crate::failure::Failure;

pub(super) struct Revision {
    pub(super) number: i64,
    pub(super) controller: DynamicObject,
}

impl Revision {
    /// The oldest first.
    pub(super) async fn all(client: &Client, target: &Target) -> Result<Vec<Self>, Failure> {
        let selector = format!("{}={}", revision::CONFIG_NAME, target.name);
        let listed = api(client).list(&ListParams::default().labels(&selector)).await;
        let listed =
            listed.map_err(|error| failed(format!("list the revisions of {target}"), &error))?;
        let numbered = listed.into_iter().filter_map(|controller| {
            let number = controller.annotations().get(revision::NUMBER)?.parse().ok()?;
            Some(Self { number, controller })
        });
        let mut all: Vec<_> = numbered.collect();
        all.sort_by_key(|revision| revision.number);
        Ok(all)
    }

    pub(super) fn find<'a>(
        all: &'a [Self],
        target: &Target,
        number: i64,
    ) -> Result<&'a Self, Failure> {
        all.iter().find(|it| it.number == number).ok_or_else(|| no_revision(target, number))
    }

    fn annotation(&self, key: &str) -> &str {
        self.controller.annotations().get(key).map_or("", String::as_str)
    }

    pub(super) fn phase(&self) -> Phase {
        serde_json::from_value(self.annotation(revision::PHASE).into()).unwrap_or(Phase::New)
    }

    /// Why it was made, or cancelled.
    pub(super) fn cause(&self) -> &str {
        self.annotation(revision::STATUS_REASON)
    }

    pub(super) fn failure(&self) -> Option<LastWords> {
        self.annotation(revision::FAILURE).parse().ok().filter(|_| self.phase() == Phase::Failed)
    }

    /// The template of its pods.
    pub(super) fn template(&self) -> &Value {
        &self.controller.data["spec"]["template"]
    }

    /// The config's template as it was written, before triggers filled in images.
    pub(super) fn written_template(&self) -> Option<Value> {
        let config: Value = serde_json::from_str(self.annotation(revision::ENCODED_CONFIG)).ok()?;
        config.pointer("/spec/template").filter(|template| template.is_object()).cloned()
    }

    /// Merges in annotations. False if the revision has changed since it was read.
    pub(super) async fn annotate(
        &self,
        client: &Client,
        annotations: Value,
    ) -> Result<bool, Failure> {
        let (name, version) = (self.controller.name_any(), self.controller.resource_version());
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let params =
            PatchParams { field_manager: Some(STANDING_MANAGER.into()), ..Default::default() };
        match api(client).patch(&name, &params, &Patch::Merge(patch)).await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            Err(error) => Err(failed(format!("change replicationcontroller/{name}"), &error)),
        }
    }
}

fn api(client: &Client) -> Api<DynamicObject> {
    let resource = kube::api::ApiResource::erase::<ReplicationController>(&());
    Api::default_namespaced_with(client.clone(), &resource)
}
