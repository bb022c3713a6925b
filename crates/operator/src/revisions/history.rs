//! A workload's stored revisions: reading them, and the writes that add, update and keep them.

use std::collections::{BTreeMap, BTreeSet};

use candor_api::history::{ANNOTATION, LABEL, LIMIT, Phase, Pods, Record, Snapshot, label};
use candor_api::{Code, Kind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::apply::owner_reference;
use crate::key::{Key, Resource, items, text};
use crate::kinds::shortened;
use crate::plan::{Cause, Child, Need, Wish, World};

#[derive(Clone, Debug)]
pub(super) struct Revision {
    pub(super) number: i64,
    pub(super) record: Record,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    /// As the cache has it, which is without its snapshot.
    Stored(Value),
    New(Snapshot),
}

impl Revision {
    /// The Deployments as this revision had them.
    pub(super) fn deployments(
        &self,
        world: &World<'_>,
    ) -> Result<Result<BTreeMap<String, Pods>, Cause>, Need> {
        let key = match &self.origin {
            Origin::New(snapshot) => return Ok(Ok(snapshot.deployments.clone())),
            Origin::Stored(object) => Resource::REVISION.key_of(object),
        };
        let snapshot = world.fresh(&key)?.and_then(|it| Snapshot::deserialize(&it["data"]).ok());
        Ok(snapshot.map(|snapshot| snapshot.deployments).ok_or_else(|| {
            Cause::lasting(
                Code::ChildRejected,
                format_args!("{key}, its last good revision, cannot be read"),
                format_args!("delete {key}"),
            )
        }))
    }
}

pub(super) struct History<'a> {
    kind: Kind,
    parent: &'a Value,
    /// Oldest first.
    revisions: Vec<Revision>,
    last_number: i64,
}

impl<'a> History<'a> {
    pub(super) fn read(kind: Kind, parent: &'a Value, children: &[Value]) -> Self {
        let stored = children.iter().filter(|child| child["kind"] == Resource::REVISION.kind);
        let number = |object: &Value| object["revision"].as_i64().unwrap_or(0);
        let read = |object: &Value| {
            let origin = Origin::Stored(object.clone());
            Some(Revision { number: number(object), record: Record::of(object)?, origin })
        };
        let mut revisions: Vec<_> = stored.clone().filter_map(read).collect();
        revisions.sort_by_key(|revision| revision.number);
        Self { kind, parent, revisions, last_number: stored.map(number).max().unwrap_or(0) }
    }

    pub(super) fn latest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub(super) fn last_good(&self) -> Option<&Revision> {
        self.revisions.iter().rfind(|revision| revision.record.phase == Phase::Complete)
    }

    pub(super) fn add(&mut self, record: Record, snapshot: Snapshot) {
        self.last_number = self.last_number.saturating_add(1);
        let origin = Origin::New(snapshot);
        self.revisions.push(Revision { number: self.last_number, record, origin });
    }

    /// Oldest first.
    pub(super) fn records_mut(&mut self) -> impl Iterator<Item = &mut Record> {
        self.revisions.iter_mut().map(|revision| &mut revision.record)
    }

    pub(super) fn update_latest(&mut self, record: Record) {
        if let Some(latest) = self.revisions.last_mut() {
            latest.record = record;
        }
    }

    /// The newest few, and the last good one however old it is.
    fn kept(&self) -> impl Iterator<Item = &Revision> {
        let first_recent = self.revisions.len().saturating_sub(LIMIT);
        let good = self.last_good().map(|good| good.number);
        let all = self.revisions.iter().enumerate();
        all.filter(move |(index, it)| *index >= first_recent || Some(it.number) == good)
            .map(|(_, revision)| revision)
    }

    pub(super) fn config_maps(&self) -> BTreeSet<&str> {
        self.kept().flat_map(|it| &it.record.config_maps).map(String::as_str).collect()
    }

    /// A child for each revision that is kept, so that the others are pruned.
    pub(super) fn children(&self) -> Vec<Child> {
        self.kept().map(|revision| self.child(revision)).collect()
    }

    fn child(&self, Revision { number, record, origin }: &Revision) -> Child {
        let annotations = json!({ANNOTATION: json!(record).to_string()});
        match origin {
            Origin::New(snapshot) => {
                let labels = json!({LABEL: label(self.kind, &record.name)});
                let metadata = json!({"labels": labels, "annotations": annotations});
                let body = json!({"metadata": metadata, "revision": number, "data": snapshot});
                Child { key: self.key(*number), wish: Wish::Create(body) }
            }
            Origin::Stored(object) => {
                // One that was restored from a backup has no owner, or a former one.
                let owners = [owner_reference(Resource::of(self.kind), self.parent)];
                let is_current = Record::of(object).as_ref() == Some(record)
                    && items(object, "/metadata/ownerReferences") == owners;
                let patch = json!({"metadata": {
                    "resourceVersion": object["metadata"]["resourceVersion"],
                    "annotations": annotations, "ownerReferences": owners,
                }});
                let wish = if is_current { Wish::Keep } else { Wish::Patch(patch) };
                Child { key: Resource::REVISION.key_of(object), wish }
            }
        }
    }

    /// The dots keep the name apart from those of a StatefulSet's revisions.
    fn key(&self, number: i64) -> Key {
        let name = shortened(text(self.parent, "/metadata/name").to_owned(), 200);
        let name = format!("{}.{name}.{number}", self.kind.names().kind.to_lowercase());
        Resource::REVISION.key(text(self.parent, "/metadata/namespace"), &name)
    }
}
