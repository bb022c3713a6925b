//! Writes and deletes one object of any kind.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::Duration;

use candor_api::Kind;
use candor_api::history::DEPLOYED;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::core::GroupVersion;
use kube::discovery::{self, Scope};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::plan::{Item, PROJECT_LABEL, Plan};
use super::{chosen, ownership, secrets};
use crate::cluster::{failed, resource};
use crate::failure::Failure;
use crate::output;

pub(crate) const FIELD_MANAGER: &str = "candor-cli";

/// How long a CustomResourceDefinition may take to be served.
const ESTABLISHING: Duration = Duration::from_secs(10);

/// An object as the server returned it after a write.
pub(crate) struct Applied {
    pub(crate) object: DynamicObject,
    pub(crate) kind: Option<Kind>,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Change {
    Created,
    Updated,
    Unchanged,
}

impl Change {
    pub(crate) fn between(before: &DynamicObject, after: &DynamicObject) -> Self {
        let annotations = |object: &DynamicObject| {
            let mut annotations = object.annotations().clone();
            annotations.remove(DEPLOYED);
            annotations
        };
        // A Deployment's generation also moves with its annotations.
        let is_same_spec = before.metadata.generation == after.metadata.generation
            || (before.annotations() != after.annotations() && before.data == after.data);
        // The resource version also moves with the status.
        let is_same = match after.metadata.generation {
            Some(_) => {
                is_same_spec
                    && before.labels() == after.labels()
                    && annotations(before) == annotations(after)
            }
            None => before.resource_version() == after.resource_version(),
        };
        if is_same { Self::Unchanged } else { Self::Updated }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
        })
    }
}

impl Applied {
    pub(super) fn kind_name(&self) -> &str {
        self.object.types.as_ref().map_or("", |types| &types.kind)
    }
}

impl Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind_name().to_lowercase(), self.object.name_any())
    }
}

/// Finds where the cluster serves other kinds, asking once for each.
#[derive(Default)]
pub(super) struct Discovery {
    found: Mutex<HashMap<(String, String), (ApiResource, Scope)>>,
    patience: Duration,
}

impl Discovery {
    pub(super) fn new(plan: &Plan) -> Self {
        let defines_kinds =
            plan.items().iter().any(|item| item.kind_name() == "CustomResourceDefinition");
        Self {
            patience: if defines_kinds { ESTABLISHING } else { Duration::ZERO },
            ..Self::default()
        }
    }

    /// None if the cluster does not serve the item's kind.
    pub(super) async fn api(
        &self,
        client: &Client,
        item: &Item,
    ) -> Result<Option<Api<DynamicObject>>, Failure> {
        let found = match item.kind {
            Some(kind) => Some((resource(kind), Scope::Namespaced)),
            None => self.find(client, item).await?,
        };
        let namespace = item.namespace(client.default_namespace());
        Ok(found.map(|(resource, scope)| match scope {
            Scope::Namespaced => Api::namespaced_with(client.clone(), namespace, &resource),
            Scope::Cluster => Api::all_with(client.clone(), &resource),
        }))
    }

    async fn find(
        &self,
        client: &Client,
        item: &Item,
    ) -> Result<Option<(ApiResource, Scope)>, Failure> {
        let key = (item.api_version().to_owned(), item.kind_name().to_owned());
        let mut found = self.found.lock().await;
        let Ok(version) = item.api_version().parse::<GroupVersion>() else { return Ok(None) };
        let (kind, deadline) =
            (version.with_kind(item.kind_name()), Instant::now() + self.patience);
        while !found.contains_key(&key) {
            match discovery::pinned_kind(client, &kind).await {
                Ok((resource, capabilities)) => {
                    found.insert(key.clone(), (resource, capabilities.scope));
                }
                Err(error) if !is_absent(&error) => {
                    return Err(failed(format!("look up the kind of {item}"), &error));
                }
                Err(_) if Instant::now() >= deadline => break,
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
        Ok(found.get(&key).cloned())
    }
}

fn is_absent(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Discovery(_))
        || matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// Refuses to overwrite what another project made.
pub(super) async fn check_project(client: &Client, item: &Item) -> Result<(), Failure> {
    let (Some(project), Some(kind), Some(name)) = (&item.project, item.kind, item.name()) else {
        return Ok(());
    };
    let namespace = item.namespace(client.default_namespace());
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource(kind));
    let existing = api.get_metadata_opt(name).await;
    let existing =
        existing.map_err(|error| failed(format!("read {item} in {namespace}"), &error))?;
    match existing.as_ref().and_then(|existing| existing.labels().get(PROJECT_LABEL)) {
        Some(other) if other != project => Err(Failure::workload(format!(
            "{item} in {namespace} belongs to the project {other}\n  hint: rename the function, or \
             hand it over with `kubectl label -n {namespace} {item} {PROJECT_LABEL}-`"
        ))),
        _ => Ok(()),
    }
}

pub(super) async fn apply(
    client: &Client,
    discovery: &Discovery,
    plan: &Plan,
    item: &Item,
    addition: Option<Value>,
) -> Result<Applied, Failure> {
    let api = discovery.api(client, item).await?.ok_or_else(|| {
        Failure::workload(format!(
            "cannot apply {item}: the cluster has no kind {} in {}\n  hint: compare `apiVersion` and `kind` with `kubectl api-resources`",
            item.kind_name(),
            item.api_version()
        ))
    })?;
    let written = write(&api, item, addition.as_ref()).await;
    let (object, change) = written.map_err(|error| refused(plan, item, error))?;
    Ok(Applied { object, kind: item.kind, change })
}

pub(super) fn refused(plan: &Plan, item: &Item, error: kube::Error) -> Failure {
    let error = secrets::conceal(error, plan.items().iter().map(|it| &it.value));
    failed(format!("apply {item}"), &error)
}

/// An object as it is, and as an apply would leave it. None if it does not exist.
pub(super) async fn preview(
    api: &Api<DynamicObject>,
    item: &Item,
) -> kube::Result<Option<[DynamicObject; 2]>> {
    let name = item.name().unwrap_or_default();
    let Some(before) = take_over(api, name, item).await? else { return Ok(None) };
    let params = PatchParams::apply(FIELD_MANAGER).force().dry_run();
    Ok(Some([before, api.patch(name, &params, &Patch::Apply(&item.value)).await?]))
}

/// `addition` is a merge patch for the manifest.
async fn write(
    api: &Api<DynamicObject>,
    item: &Item,
    addition: Option<&Value>,
) -> kube::Result<(DynamicObject, Change)> {
    let Some(name) = item.name() else {
        let object = serde_json::from_value(item.value.clone()).map_err(kube::Error::SerdeError)?;
        return Ok((api.create(&Default::default(), &object).await?, Change::Created));
    };
    // A backup fills gaps in a history, and must not set back the state of a rollout.
    if candor_manifest::is_history(&item.value)
        && let Some(present) = api.get_opt(name).await?
    {
        return Ok((present, Change::Unchanged));
    }
    let (params, mut retries) = (PatchParams::apply(FIELD_MANAGER).force(), 0..5);
    let (before, after) = loop {
        let (before, mut manifest) = (take_over(api, name, item).await?, item.value.clone());
        let kept = chosen::keep(&mut manifest, &json!(before));
        addition.inspect(|addition| json_patch::merge(&mut manifest, addition));
        match api.patch(name, &params, &Patch::Apply(manifest)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && retries.next().is_some() => {}
            outcome => {
                let after = outcome?;
                kept.iter().for_each(|line| output::progress(format!("{item} {line}")));
                break (before, after);
            }
        }
    };
    if after.metadata.deletion_timestamp.is_some() {
        output::warning(format!("{item} is being deleted; deploy it again once it is gone"));
    }
    let change = before.map_or(Change::Created, |before| Change::between(&before, &after));
    Ok((after, change))
}

/// Returns the object as it stands before the apply.
async fn take_over(
    api: &Api<DynamicObject>,
    name: &str,
    item: &Item,
) -> kube::Result<Option<DynamicObject>> {
    let mut retries = 0..5;
    loop {
        let Some(object) = api.get_opt(name).await? else { return Ok(None) };
        let entries =
            ownership::take_over(object.managed_fields(), item.api_version(), item.kind.is_some());
        let Some(entries) = entries else { return Ok(Some(object)) };
        let metadata =
            json!({"resourceVersion": object.resource_version(), "managedFields": entries});
        match api
            .patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_conflict() && retries.next().is_some() => {}
            outcome => return outcome.map(Some),
        }
    }
}

/// Deletes a plan's objects, last first. One that is already gone is no mistake.
pub(crate) async fn delete(client: &Client, plan: &Plan) -> Result<(), Failure> {
    let discovery = Discovery::default();
    for item in plan.items().iter().rev() {
        let Some(name) = item.name() else {
            output::warning(format!("{item} has a generated name, so it is not deleted"));
            continue;
        };
        let deleted = match discovery.api(client, item).await? {
            Some(api) => api.delete_opt(name, &DeleteParams::background()).await,
            None => Ok(None),
        };
        match deleted.map_err(|error| failed(format!("delete {item}"), &error))? {
            Some(_) => output::result(format!("{item} deleted"))?,
            None => output::progress(format!("{item} is not there")),
        }
    }
    Ok(())
}
