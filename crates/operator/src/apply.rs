//! Makes the children match a plan, and writes only where something has changed.

use std::collections::BTreeSet;
use std::time::Duration;

use candor_api::Code;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cache::Live;
use crate::context::{Context, Notice};
use crate::fields::{digest, disown, release, takeover};
use crate::json::{drop_nulls, merged};
use crate::key::{Key, Resource, items, text};
use crate::kinds::MANAGED_LABEL;
use crate::plan::{Cause, Child, Plan, Wish};
use crate::revisions::is_trial;
use crate::server::ApiError;

/// Slows the fight, should another controller insist on one of our fields.
const REPAIR_PAUSE: Duration = Duration::from_millis(200);
/// How long a watch may take to bring a new object, or the garbage collector to remove an old one.
const NEWS_DELAY: Duration = Duration::from_secs(10);

/// What we last asked for a child, and what the server made of it. Records are kept in the
/// parent's status, so a new operator process has nothing to write either.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    api_version: String,
    kind: String,
    name: String,
    /// A digest of what we applied.
    wish: String,
    /// The fingerprint of the server's answer. It is never compared with `wish`, since the server
    /// adds defaults and webhooks make changes.
    seen: String,
}

impl Record {
    pub(crate) fn key(&self, namespace: &str) -> Option<Key> {
        Resource::CHILDREN
            .iter()
            .find(|resource| resource.kind == self.kind)
            .map(|resource| resource.key(namespace, &self.name))
    }
}

#[derive(Debug)]
pub(crate) enum Setback {
    Api(ApiError),
    Blocked(Cause),
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl Setback {
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }

    pub(crate) fn cause(&self) -> Cause {
        match self {
            Self::Api(error) => error.cause(),
            Self::Blocked(cause) => cause.clone(),
        }
    }
}

pub(crate) struct Applier<'a> {
    context: &'a Context,
    key: &'a Key,
    parent: &'a Value,
    pub(crate) records: Vec<Record>,
    /// The children that the plan asked for, as they now are.
    pub(crate) children: Vec<Value>,
    /// It has created or patched something, so the plan's account of things is out of date.
    pub(crate) has_moved_on: bool,
}

impl<'a> Applier<'a> {
    pub(crate) fn new(context: &'a Context, key: &'a Key, parent: &'a Value) -> Self {
        let records = items(parent, "/status/children")
            .iter()
            .filter_map(|record| Record::deserialize(record).ok());
        let records = records.collect();
        Self { context, key, parent, records, children: Vec::new(), has_moved_on: false }
    }

    pub(crate) async fn carry_out(&mut self, plan: &Plan) -> Result<(), Setback> {
        for (index, child) in plan.children.iter().enumerate() {
            let result = match &child.wish {
                Wish::Apply(body) | Wish::ApplyOrDelete(body) => self.apply(&child.key, body).await,
                Wish::Create(body) => {
                    let object = complete(&child.key, body, self.key.resource, self.parent);
                    self.create(&child.key, &object).await
                }
                Wish::CreateUnowned(body) => {
                    self.create(&child.key, &merged(identity(&child.key), body.clone())).await
                }
                Wish::Patch(patch) => self.patch(&child.key, patch).await,
                Wish::Fill(patch) => self.fill(&child.key, patch).await,
                Wish::Replace => self.replace(&child.key).await.map_err(Setback::from),
                Wish::Keep => self.keep(&child.key).await.map_err(Setback::from),
                Wish::KeepOrDelete if self.is_untouched(&child.key) => Ok(()),
                Wish::KeepOrDelete | Wish::Absent => {
                    self.delete(&child.key).await.map_err(Setback::from)
                }
            };
            if let Err(setback) = result {
                if !setback.is_conflict() {
                    self.fail_closed(&plan.children[index..]).await?;
                }
                return Err(setback);
            }
        }
        Ok(())
    }

    /// Deletes the children that the plan no longer names.
    pub(crate) async fn prune(&mut self, plan: &Plan, is_ready: bool) -> Result<(), ApiError> {
        let mut others: BTreeSet<_> = self.context.cache().owned_by(self.key).cloned().collect();
        others.extend(self.records.iter().filter_map(|record| record.key(&self.key.namespace)));
        let serves = |key: &Key| [Resource::DEPLOYMENT, Resource::SERVICE].contains(&key.resource);
        let stays = |key: &Key| {
            plan.keeps_others
                || (plan.prunes_once_ready && !is_ready && serves(key))
                || plan.children.iter().any(|child| child.key == *key)
        };
        for other in others.iter().filter(|other| !stays(other)) {
            self.delete(other).await?;
        }
        Ok(())
    }

    async fn keep(&mut self, key: &Key) -> Result<(), ApiError> {
        let Some(Live { object, .. }) = self.context.cache().get(key) else { return Ok(()) };
        // The code of an earlier revision has no owner after a restore, and would never be pruned.
        let adopt = |it: &Value| {
            let owners = [owner_reference(self.key.resource, self.parent)];
            let metadata = json!({"resourceVersion": it["metadata"]["resourceVersion"], "ownerReferences": owners});
            let is_orphan = items(it, "/metadata/ownerReferences").is_empty();
            (key.resource == Resource::CONFIG_MAP && is_orphan)
                .then(|| json!({"metadata": metadata}))
        };
        let kept = self.context.amend(key, object, adopt).await?;
        self.children.push(kept);
        Ok(())
    }

    fn is_untouched(&self, key: &Key) -> bool {
        let record =
            self.records.iter().find(|record| record.key(&key.namespace).as_ref() == Some(key));
        record
            .zip(self.context.cache().get(key))
            .is_some_and(|(record, live)| record.seen == live.fingerprint)
    }

    async fn fail_closed(&mut self, unapplied: &[Child]) -> Result<(), ApiError> {
        for child in unapplied.iter().filter(|child| matches!(child.wish, Wish::ApplyOrDelete(_))) {
            self.delete(&child.key).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, key: &Key, body: &Value) -> Result<(), Setback> {
        // Without a watch, nothing would tell us what becomes of it.
        self.context.cache().check_listed(key.resource).map_err(Setback::Blocked)?;
        let object = complete(key, body, self.key.resource, self.parent);
        let wish = digest(&object);
        let earlier =
            self.records.iter().position(|record| record.key(&key.namespace).as_ref() == Some(key));
        let same_wish =
            earlier.map(|index| &self.records[index]).filter(|record| record.wish == wish);
        let live = match self.context.look_up(key).await? {
            None => self.context.apply(key, &object).await?,
            Some(live) if !is_child(&live.object, self.key) => {
                return Err(Setback::Blocked(conflict(key, &live.object)));
            }
            Some(live) if is_ending(&live.object) => {
                self.context.amend(key, live.object.clone(), release).await?;
                return Err(Setback::Blocked(ending(key, &live.object)));
            }
            Some(live) if same_wish.is_some_and(|record| record.seen == live.fingerprint) => live,
            Some(live) => {
                let updated = self.update(key, &object, live.object).await?;
                if same_wish.is_some() && updated.fingerprint != live.fingerprint {
                    self.tell(Notice::normal(
                        "Restored",
                        format!("put back the fields of {key} that someone changed"),
                    ))
                    .await;
                    tokio::time::sleep(REPAIR_PAUSE).await;
                }
                updated
            }
        };
        let (api_version, kind) = (key.resource.api_version(), key.resource.kind.to_owned());
        let record =
            Record { api_version, kind, name: key.name.clone(), wish, seen: live.fingerprint };
        match earlier {
            Some(index) => self.records[index] = record,
            None => self.records.push(record),
        }
        // A trial's pod is none of the workload's replicas.
        self.children.extend(Some(live.object).filter(|child| !is_trial(child)));
        Ok(())
    }

    async fn create(&mut self, key: &Key, object: &Value) -> Result<(), Setback> {
        let Err(error) = self.context.create(key, object).await else {
            // The plan has counted on its revision already, and each Event is one more write.
            if key.resource != Resource::REVISION {
                self.has_moved_on = true;
                self.tell(Notice::normal("Created", format!("created {key}"))).await;
            }
            return Ok(());
        };
        if !error.is_conflict() || Key::parent_of(object).is_none() {
            return Err(error.into());
        }
        // Our own child is news that the watch is about to bring. Another's would never be.
        let is_watched = |live: &Value| !live["metadata"]["labels"][MANAGED_LABEL].is_null();
        Err(match self.context.server.get(key).await? {
            Some(live) if !is_child(&live, self.key) || !is_watched(&live) => {
                Setback::Blocked(conflict(key, &live))
            }
            Some(live) if is_ending(&live) && live["metadata"]["finalizers"].is_array() => {
                Setback::Blocked(ending(key, &live))
            }
            Some(live) if is_old(&live) => Setback::Blocked(left_over(key)),
            _ => error.into(),
        })
    }

    async fn fill(&mut self, key: &Key, patch: &Value) -> Result<(), Setback> {
        let filled = self.context.patch(key, patch).await?;
        self.has_moved_on = true;
        self.context.amend(key, filled, |filled| disown(filled, patch)).await?;
        Ok(())
    }

    async fn patch(&mut self, key: &Key, patch: &Value) -> Result<(), Setback> {
        let patched = self.context.patch(key, patch).await?;
        let version = |object| text(object, "/metadata/resourceVersion");
        self.has_moved_on |= version(&patched) != version(patch);
        Ok(())
    }

    async fn update(&self, key: &Key, object: &Value, live: Value) -> Result<Live, ApiError> {
        let context = self.context;
        let was_kubeless =
            live["metadata"]["labels"][MANAGED_LABEL].is_null() && takeover(&live).is_some();
        let live = context.amend(key, context.amend(key, live, release).await?, takeover).await?;
        if was_kubeless {
            self.tell(Notice::normal("Adopted", format!("took over {key}"))).await;
        }
        // The server keeps a Service's address when we stop asking for it, even if it is `None`.
        let stays_headless = is_headless(&live) && !is_headless(object);
        let kept = stays_headless.then_some("spec.clusterIP");
        let mut applied = context.apply(key, object).await;
        // A port's number is its key, so an edited port is another's, and has our port's name.
        if key.resource == Resource::SERVICE && applied.as_ref().is_err_and(ApiError::is_duplicate)
        {
            let ours = |_: &Value| Some(json!({"spec": {"ports": object["spec"]["ports"]}}));
            context.amend(key, live.clone(), ours).await?;
            applied = context.apply(key, object).await;
        }
        let why = match applied {
            Err(error) if error.is_immutable(kept) => error.to_string(),
            Err(error) => return Err(error),
            Ok(now) if stays_headless && is_headless(&now.object) => {
                "it is no longer headless".to_owned()
            }
            // Fields that we have patched, or that are older than server-side apply, are not ours yet.
            Ok(now) if takeover(&now.object).is_some() => {
                context.amend(key, now.object, takeover).await?;
                return context.apply(key, object).await;
            }
            Ok(now) => return Ok(now),
        };
        context.delete(key, &live).await?;
        self.tell(Notice::normal(
            "Recreated",
            format!("made {key} anew, since it cannot be changed in place: {why}"),
        ))
        .await;
        context.apply(key, object).await
    }

    async fn delete(&mut self, key: &Key) -> Result<(), ApiError> {
        // An orphan of another name may be waiting for another parent.
        let is_ours = |live: &Live| match key.name == self.key.name {
            true => is_child(&live.object, self.key),
            false => [Key::parent_of, Key::config_of_task]
                .iter()
                .any(|owner_of| owner_of(&live.object).as_ref() == Some(self.key)),
        };
        if let Some(live) = self.context.look_up(key).await?.filter(is_ours) {
            let live = self.context.amend(key, live.object, release).await?;
            if !is_ending(&live) {
                self.context.delete(key, &live).await?;
                self.tell(Notice::normal("Deleted", format!("deleted {key}"))).await;
            }
        }
        self.records.retain(|record| record.key(&key.namespace).as_ref() != Some(key));
        Ok(())
    }

    async fn replace(&self, key: &Key) -> Result<(), ApiError> {
        let Some(live) = self.context.cache().get(key) else { return Ok(()) };
        self.context.delete(key, &live.object).await?;
        self.tell(Notice::normal(
            "Replaced",
            format!("deleted {key}, which was unlike the others"),
        ))
        .await;
        Ok(())
    }

    async fn tell(&self, notice: Notice) {
        self.context.tell(self.key, self.parent, notice).await;
    }
}

pub(crate) fn owner_reference(parent_kind: Resource, parent: &Value) -> Value {
    json!({
        "apiVersion": parent_kind.api_version(), "kind": parent_kind.kind,
        "name": parent["metadata"]["name"], "uid": parent["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    })
}

fn identity(key: &Key) -> Value {
    json!({
        "apiVersion": key.resource.api_version(),
        "kind": key.resource.kind,
        "metadata": {"name": key.name, "namespace": key.namespace},
    })
}

/// Adds to a planned child what every child has.
pub(crate) fn complete(key: &Key, body: &Value, parent_kind: Resource, parent: &Value) -> Value {
    let owners = [owner_reference(parent_kind, parent)];
    let common =
        json!({"metadata": {"labels": {MANAGED_LABEL: "true"}, "ownerReferences": owners}});
    let mut object = merged(merged(identity(key), common), body.clone());
    drop_nulls(&mut object);
    // An empty map would claim all of it, the annotations of others included.
    if object["metadata"]["annotations"] == json!({}) {
        crate::json::remove(&mut object["metadata"], "annotations");
    }
    object
}

/// A child that has our label and has lost its owner is ours too.
fn is_child(object: &Value, parent: &Key) -> bool {
    let is_orphan = items(object, "/metadata/ownerReferences").is_empty()
        && !object["metadata"]["labels"][MANAGED_LABEL].is_null();
    is_orphan || Key::parent_of(object).as_ref() == Some(parent)
}

pub(crate) fn is_ending(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None" || service["spec"]["clusterIPs"][0] == "None"
}

fn conflict(key: &Key, foreign: &Value) -> Cause {
    let whose = match items(foreign, "/metadata/ownerReferences").first() {
        Some(owner) => {
            format!("belongs to {}/{}", text(owner, "/kind").to_lowercase(), text(owner, "/name"))
        }
        None => "was made by someone else".to_owned(),
    };
    Cause::lasting(
        Code::ChildConflict,
        format_args!("{key} exists already and {whose}"),
        format_args!("delete {key}, or choose another name"),
    )
}

fn is_old(object: &Value) -> bool {
    let created = text(object, "/metadata/creationTimestamp").parse::<Timestamp>();
    created.is_ok_and(|created| created < Timestamp::now() - NEWS_DELAY)
}

fn left_over(key: &Key) -> Cause {
    let cause = Cause::lasting(
        Code::ChildConflict,
        format_args!("{key} cannot be made, since an earlier one has not gone yet"),
        format_args!("if this lasts: kubectl delete {key} -n {}", key.namespace),
    );
    Cause { clears_by_itself: true, ..cause }
}

fn ending(key: &Key, child: &Value) -> Cause {
    let finalizers: Vec<_> =
        items(child, "/metadata/finalizers").iter().filter_map(Value::as_str).collect();
    let summary =
        format!("{key} is being deleted, and waits for the finalizers {}", finalizers.join(", "));
    Cause {
        clears_by_itself: true,
        ..Cause::lasting(
            Code::FinalizerUnhandled,
            summary,
            "if this lasts, check the controllers behind them",
        )
    }
}
