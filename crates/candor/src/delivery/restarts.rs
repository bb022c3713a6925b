//! Restarts the workloads whose pods read, at their start, a Secret or ConfigMap that a deploy changes.
//!
//! The write that changes the data also notes the change on it. The note goes once every reader
//! has been stamped with its time, so that the next deploy finishes what one that failed began.

use std::collections::{BTreeMap, BTreeSet};

use candor_api::Kind;
use candor_manifest::MODEL_LABEL;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plan::{Item, Plan};
use super::readers::{self, CONFIG_MAP, SECRET, items};
use super::{Applied, CONCURRENCY, Change, STANDING_MANAGER, apply, generated, stamps};
use crate::cluster::{self, Phase, State, failed};
use crate::failure::Failure;
use crate::output;

/// An annotation of a Secret or ConfigMap: a [`Note`].
const PENDING: &str = "candor.run/restart-pending";

#[derive(Default, Serialize, Deserialize)]
struct Note {
    time: String,
    keys: BTreeSet<String>,
}

struct Changed<'a> {
    item: &'a Item,
    namespace: &'a str,
    note: Note,
    is_new: bool,
}

/// A workload as the cluster has it.
struct Workload {
    resource: ApiResource,
    kind: Option<Kind>,
    value: Value,
}

#[derive(Default)]
pub(super) struct Restarts<'a> {
    changed: Vec<Changed<'a>>,
    /// Each with the merge patch that stamps it.
    readers: Vec<(Workload, Value)>,
}

impl<'a> Restarts<'a> {
    /// Looks at the cluster before anything is written.
    pub(super) async fn find(client: &'a Client, plan: &'a Plan) -> Result<Self, Failure> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for item in plan.items().iter().filter(|item| is_configuration(item)) {
            by_namespace.entry(item.namespace(client.default_namespace())).or_default().push(item);
        }
        let (mut all, now) = (Self::default(), stamps::now());
        for (namespace, configuration) in by_namespace {
            let workloads = workloads(client, namespace).await?;
            let reads = workloads.iter().flat_map(|it| readers::reads(&it.value));
            let read: BTreeSet<_> =
                reads.filter(|it| it.is_at_start).map(|it| (it.kind, Some(it.name))).collect();
            let is_read = |item: &&Item| read.contains(&(item.kind_name(), item.name()));
            let changed: Vec<_> = stream::iter(configuration.into_iter().filter(is_read))
                .map(|item| Changed::find(client, plan, item, &now))
                .buffered(CONCURRENCY)
                .try_filter_map(async |changed| Ok(changed))
                .try_collect()
                .await?;
            for workload in workloads {
                let patch = workload.stamp(&changed);
                all.readers.extend(patch.map(|patch| (workload, patch)));
            }
            all.changed.extend(changed);
        }
        Ok(all)
    }

    /// A merge patch for an item: its note or its stamp. A workload that changes too rolls once.
    pub(super) fn addition(&self, item: &Item, default_namespace: &str) -> Option<Value> {
        if let Some(changed) = self.changed.iter().find(|it| std::ptr::eq(it.item, item)) {
            return Some(pending(json!(json!(changed.note).to_string())));
        }
        let reader = self.readers.iter().find(|(it, _)| it.is(item, default_namespace));
        reader.map(|(_, patch)| patch.clone())
    }

    /// Stamps the readers that the plan did not write, and gives them. Then it removes the notes.
    pub(super) async fn finish(
        &self,
        client: &Client,
        plan: &Plan,
    ) -> Result<Vec<Applied>, Failure> {
        let params =
            PatchParams { field_manager: Some(STANDING_MANAGER.into()), ..Default::default() };
        let mut applied = Vec::new();
        for (workload, patch) in &self.readers {
            let (name, namespace) = (workload.text("name"), workload.text("namespace"));
            let label = workload.label();
            if !plan.items().iter().any(|item| workload.is(item, client.default_namespace())) {
                let api = Api::namespaced_with(client.clone(), namespace, &workload.resource);
                let object = match api.patch(name, &params, &Patch::Merge(patch)).await {
                    Err(kube::Error::Api(status)) if status.code == 404 => continue,
                    outcome => outcome.map_err(|it| failed(format!("restart {label}"), &it))?,
                };
                applied.push(Applied { object, kind: workload.kind, change: Change::Updated });
            }
            output::progress(format!(
                "{label} restarts: a Secret or ConfigMap that it reads has changed"
            ));
        }
        for Changed { item, namespace, .. } in &self.changed {
            let (api, name) = (api(client, item, namespace), item.name().unwrap_or_default());
            let cleared = api.patch(name, &params, &Patch::Merge(pending(Value::Null))).await;
            cleared.map_err(|error| failed(format!("remove {PENDING} from {item}"), &error))?;
        }
        Ok(applied)
    }
}

fn pending(note: Value) -> Value {
    json!({"metadata": {"annotations": {PENDING: note}}})
}

/// A model's shipped files are named after their content, and no pod reads generated values.
fn is_configuration(item: &Item) -> bool {
    let labels = &item.value["metadata"]["labels"];
    item.api_version() == "v1"
        && [SECRET, CONFIG_MAP].contains(&item.kind_name())
        && [MODEL_LABEL, generated::LABEL].iter().all(|label| labels[label].is_null())
}

fn api(client: &Client, item: &Item, namespace: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", item.kind_name()));
    Api::namespaced_with(client.clone(), namespace, &resource)
}

impl<'a> Changed<'a> {
    async fn find(
        client: &'a Client,
        plan: &Plan,
        item: &'a Item,
        now: &str,
    ) -> Result<Option<Self>, Failure> {
        let namespace = item.namespace(client.default_namespace());
        let versions = apply::preview(&api(client, item, namespace), item).await;
        let versions = versions.map_err(|error| apply::refused(plan, item, error))?;
        let left = versions.as_ref().and_then(|[before, _]| before.annotations().get(PENDING));
        let mut note: Note = left.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let keys = match &versions {
            Some([before, after]) => changed_keys(&before.data, &after.data),
            None => changed_keys(&Value::Null, &item.value),
        };
        if !keys.is_empty() {
            note.time = now.to_owned();
            note.keys.extend(keys);
        }
        let is_new = versions.is_none();
        Ok((!note.keys.is_empty()).then_some(Self { item, namespace, note, is_new }))
    }
}

fn changed_keys(before: &Value, after: &Value) -> BTreeSet<String> {
    let of_field = |field: &str| {
        let (before, after) = (&before[field], &after[field]);
        let keys =
            [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        Vec::from_iter(keys.filter(|key| before[key] != after[key]).cloned())
    };
    ["data", "binaryData", "stringData"].into_iter().flat_map(of_field).collect()
}

/// Without those that a controller has made, as it would undo a stamp.
async fn workloads(client: &Client, namespace: &str) -> Result<Vec<Workload>, Failure> {
    let served = [Kind::Function, Kind::SeldonDeployment, Kind::DeploymentConfig];
    let served = served.map(|kind| (cluster::resource(kind), Some(kind)));
    let native = ["Deployment", "StatefulSet", "DaemonSet"]
        .map(|kind| (ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind)), None));
    let list = async |(resource, kind): (ApiResource, Option<Kind>)| {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        let action = format!("list {} in {namespace}", resource.plural);
        let listed = match api.list(&Default::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            Err(kube::Error::Api(status)) if status.code == 403 => {
                output::warning(format!(
                    "you may not {action}, so none restarts if a Secret or ConfigMap has changed"
                ));
                Vec::new()
            }
            listed => listed.map_err(|error| failed(action, &error))?.items,
        };
        let is_free = |object: &DynamicObject| {
            object.metadata.deletion_timestamp.is_none()
                && object.owner_references().iter().all(|it| it.controller != Some(true))
        };
        let workload = |object| {
            let mut value = json!(object);
            // The items of a list of Kubernetes's own kinds do not say what they are.
            value["apiVersion"] = json!(resource.api_version);
            value["kind"] = json!(resource.kind);
            Workload { resource: resource.clone(), kind, value }
        };
        Ok::<_, Failure>(Vec::from_iter(listed.into_iter().filter(is_free).map(workload)))
    };
    let lists = try_join_all(served.into_iter().chain(native).map(list)).await?;
    Ok(lists.into_iter().flatten().collect())
}

impl Workload {
    fn text(&self, field: &str) -> &str {
        self.value["metadata"][field].as_str().unwrap_or_default()
    }

    fn label(&self) -> String {
        format!("{}/{}", self.resource.kind.to_lowercase(), self.text("name"))
    }

    fn is(&self, item: &Item, default_namespace: &str) -> bool {
        item.kind_name() == self.resource.kind
            && item.name() == Some(self.text("name"))
            && item.namespace(default_namespace) == self.text("namespace")
    }

    /// The merge patch that restarts the pods which read something changed, if any do.
    fn stamp(&self, changed: &[Changed<'_>]) -> Option<Value> {
        let mut times = BTreeMap::<_, &str>::new();
        for read in readers::reads(&self.value).into_iter().filter(|read| read.is_at_start) {
            let is_read = |it: &&Changed<'_>| {
                (it.item.kind_name(), it.item.name()) == (read.kind, Some(read.name))
                    && read.key.is_none_or(|key| it.note.keys.contains(key))
                    // Pods that have been waiting for it start by themselves.
                    && (!it.is_new || self.has_started())
            };
            for found in changed.iter().filter(is_read) {
                let time = times.entry(stamps::reconfigured(read.predictor)).or_default();
                *time = found.note.time.as_str().max(time);
            }
        }
        times.retain(|stamp, time| stamps::all(&self.value).get(stamp.as_str()) != Some(&*time));
        if times.is_empty() {
            return None;
        }
        if self.is_manual() {
            let label = self.label();
            output::warning(format!(
                "{label} keeps the old values of a Secret or ConfigMap, as it is paused or has no ConfigChange trigger\n  \
                 hint: run `{} rollout restart {label}` when it may roll out",
                if self.kind.is_some() { "candor" } else { "kubectl" }
            ));
            return None;
        }
        Some(stamps::patch(&self.value, json!(times)))
    }

    fn has_started(&self) -> bool {
        let is_ready = |object| State::of(&object).phase == Phase::Ready;
        let mut counts = ["readyReplicas", "numberReady"].iter();
        counts.any(|count| self.value["status"][count].as_i64() > Some(0))
            || DynamicObject::deserialize(&self.value).is_ok_and(is_ready)
    }

    /// Whether its owner has said that an edit is to start no rollout.
    fn is_manual(&self) -> bool {
        let spec = &self.value["spec"];
        let is_triggered = items(&spec["triggers"]).iter().any(|it| it["type"] == "ConfigChange");
        spec["paused"] == true || (spec["triggers"].is_array() && !is_triggered)
    }
}
