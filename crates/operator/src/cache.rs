//! The watched objects, and which parents each one concerns.
//!
//! Objects are held as JSON text, a tenth the size of a parsed tree, and parsed one by one when
//! needed, so that a malformed one disturbs no other.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fields::{fingerprint, takeover};
use crate::json::remove;
use crate::key::{Key, Resource, text};
use crate::plan::Cause;
use crate::scale;

/// An object as the server last showed it.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    pub(crate) object: Value,
    /// Of the fields that we own.
    pub(crate) fingerprint: String,
}

impl Live {
    pub(crate) fn new(object: Value) -> Self {
        Self { fingerprint: fingerprint(&object), object }
    }
}

struct Entry {
    version: u64,
    owner: Option<Key>,
    fingerprint: String,
    json: Box<str>,
}

#[derive(Default)]
struct Watch {
    has_listed: bool,
    /// The newest version that the watch has delivered.
    version: u64,
    error: Option<Cause>,
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: BTreeMap<Key, Entry>,
    watches: BTreeMap<Resource, Watch>,
    owned: Relation,
    /// From a function or model to the autoscalers that aim at it.
    autoscalers: Relation,
    /// From what is read to the parents that read it, and back.
    readers: Relation,
    reads: BTreeMap<Key, Vec<Key>>,
}

impl Cache {
    /// None for an object that is absent, lacks our label, or is of a kind that is not watched.
    pub(crate) fn get(&self, key: &Key) -> Option<Live> {
        let entry = self.entries.get(key)?;
        Some(Live {
            object: serde_json::from_str(&entry.json).ok()?,
            fingerprint: entry.fingerprint.clone(),
        })
    }

    pub(crate) fn keys(
        &self,
        resource: Resource,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = &Key> {
        let from = self
            .entries
            .range(resource.key(namespace.unwrap_or_default(), "")..)
            .map(|(key, _)| key);
        from.take_while(move |key| {
            key.resource == resource && namespace.is_none_or(|namespace| key.namespace == namespace)
        })
    }

    /// Whether an autoscaler aims at this function or model itself.
    pub(crate) fn is_autoscaled(&self, parent: &Key) -> bool {
        self.autoscalers.of(parent).next().is_some()
    }

    /// A parent's children, or a workload's pods.
    pub(crate) fn owned_by(&self, owner: &Key) -> impl Iterator<Item = &Key> {
        self.owned.of(owner)
    }

    /// Why nothing is known of a kind, if that is so.
    pub(crate) fn check_listed(&self, resource: Resource) -> Result<(), Cause> {
        let watch = self.watches.get(&resource).filter(|watch| !watch.has_listed);
        watch.and_then(|watch| watch.error.clone()).map_or(Ok(()), Err)
    }

    /// How many kinds have been listed, or have failed to be.
    pub(crate) fn kinds_heard_from(&self) -> usize {
        self.watches.values().filter(|watch| watch.has_listed || watch.error.is_some()).count()
    }

    /// Whether `parent` has subscribed to anything, as it does when it is planned.
    pub(crate) fn has_planned(&self, parent: &Key) -> bool {
        self.reads.contains_key(parent)
    }

    /// Replaces the objects whose changes should wake `parent`.
    pub(crate) fn subscribe(&mut self, parent: &Key, reads: Vec<Key>) {
        for read in self.reads.remove(parent).unwrap_or_default() {
            self.readers.remove(&read, parent);
        }
        reads.iter().for_each(|read| self.readers.add(read, parent));
        if !reads.is_empty() {
            self.reads.insert(parent.clone(), reads);
        }
    }

    /// Takes in what a watch reports, and returns the parents to look at.
    pub(crate) fn observe(&mut self, key: &Key, object: Value, is_deleted: bool) -> Vec<Key> {
        let version = version_of(&object);
        self.watches.entry(key.resource).or_default().version = version;
        if self.entries.get(key).is_some_and(|entry| {
            entry.version > version || (entry.version == version && !is_deleted)
        }) {
            return Vec::new();
        }
        self.replace(key, (!is_deleted).then_some(object))
    }

    /// Takes in an item of a full list, which overrules whatever was known.
    pub(crate) fn listed(&mut self, key: &Key, object: Value) -> Vec<Key> {
        let is_known =
            self.entries.get(key).is_some_and(|entry| entry.version == version_of(&object));
        if is_known { Vec::new() } else { self.replace(key, Some(object)) }
    }

    pub(crate) fn list_ended(&mut self, resource: Resource, present: &BTreeSet<Key>) -> Vec<Key> {
        self.watches.insert(resource, Watch { has_listed: true, version: 0, error: None });
        let gone: Vec<_> =
            self.keys(resource, None).filter(|key| !present.contains(key)).cloned().collect();
        gone.iter().flat_map(|key| self.replace(key, None)).collect()
    }

    /// Returns whether the cause is a new one.
    pub(crate) fn watch_failed(&mut self, resource: Resource, cause: Cause) -> bool {
        self.watches.entry(resource).or_default().error.replace(cause.clone()) != Some(cause)
    }

    /// What was listed no longer counts, as when the kind's definition has been deleted.
    pub(crate) fn watch_ended(&mut self, resource: Resource) {
        self.watches.entry(resource).or_default().has_listed = false;
    }

    /// Takes in the answer to our own write, so that the next look does not see the state before it.
    /// The watch's echo of it will be no news, so this returns the parents that it concerns.
    pub(crate) fn wrote(&mut self, key: &Key, object: &Value) -> Vec<Key> {
        // A watch that is further on may have seen the object deleted since.
        if self
            .watches
            .get(&key.resource)
            .is_some_and(|watch| watch.has_listed && watch.version < version_of(object))
        {
            return self.replace(key, Some(object.clone()));
        }
        Vec::new()
    }

    pub(crate) fn deleted(&mut self, key: &Key) {
        self.replace(key, None);
    }

    /// Notes what an autoscaler now aims at, and returns it.
    fn aim(&mut self, key: &Key, object: Option<&Value>) -> Option<Key> {
        if key.resource != Resource::AUTOSCALER {
            return None;
        }
        if let Some(former) = self.get(key).and_then(|live| scale::target(&live.object)) {
            self.autoscalers.remove(&former, key);
        }
        scale::target(object?).inspect(|target| self.autoscalers.add(target, key))
    }

    fn replace(&mut self, key: &Key, object: Option<Value>) -> Vec<Key> {
        // A quota's status changes with every pod, and only its spec matters to a plan.
        if key.resource == Resource::QUOTA
            && let Some((former, object)) = self.get(key).zip(object.as_ref())
            && former.object["spec"] == object["spec"]
        {
            return Vec::new();
        }
        let scaled = self.aim(key, object.as_ref());
        let former_owner = self.entries.remove(key).and_then(|entry| entry.owner);
        former_owner.iter().for_each(|owner| self.owned.remove(owner, key));
        let entry = object.map(|object| Entry::new(key.resource, object));
        let owner = entry.as_ref().and_then(|entry| entry.owner.clone());
        owner.iter().for_each(|owner| self.owned.add(owner, key));
        self.entries.extend(entry.map(|entry| (key.clone(), entry)));

        let parent_behind = |owner: Key| match owner.resource.is_served() {
            true => Some(owner),
            false => self.entries.get(&owner)?.owner.clone(),
        };
        let parents = former_owner.into_iter().chain(owner).filter_map(parent_behind).chain(scaled);
        let whole_kind = key.resource.key(&key.namespace, "");
        let readers = self.readers.of(key).chain(self.readers.of(&whole_kind)).cloned();
        parents.chain(readers).chain(key.resource.is_served().then(|| key.clone())).collect()
    }
}

impl Entry {
    fn new(resource: Resource, mut object: Value) -> Self {
        let owner = match resource {
            Resource::POD => Key::config_of_task(&object)
                .or_else(|| Key::parent_of(&object))
                .or_else(|| Key::workload_of(&object))
                .or_else(|| Key::cron_job_of(&object)),
            Resource::JOB => Key::cron_job_of(&object),
            Resource::REPLICATION_CONTROLLER => Key::config_of(&object),
            Resource::REVISION => Key::subject_of(&object),
            _ if resource.is_served() => None,
            _ => Key::parent_of(&object),
        };
        let (version, fingerprint) = (version_of(&object), fingerprint(&object));
        // The largest parts are seldom needed again.
        if !Resource::CHILDREN.contains(&resource) || takeover(&object).is_none() {
            let is_scaled = resource.is_served() && scale::is_scaled(&object);
            remove(&mut object["metadata"], "managedFields");
            if is_scaled {
                object["metadata"]["managedFields"] = scale::managers();
            }
        }
        remove(
            &mut object["metadata"]["annotations"],
            "kubectl.kubernetes.io/last-applied-configuration",
        );
        remove(&mut object, "data");
        Self { version, owner, fingerprint, json: object.to_string().into() }
    }
}

/// Within one kind, later versions are larger numbers.
fn version_of(object: &Value) -> u64 {
    text(object, "/metadata/resourceVersion").parse().unwrap_or_default()
}

#[derive(Default)]
struct Relation(BTreeMap<Key, BTreeSet<Key>>);

impl Relation {
    fn of(&self, from: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        self.0.get(from).into_iter().flatten()
    }

    fn add(&mut self, from: &Key, to: &Key) {
        self.0.entry(from.clone()).or_default().insert(to.clone());
    }

    fn remove(&mut self, from: &Key, to: &Key) {
        if self.0.get_mut(from).is_some_and(|targets| targets.remove(to) && targets.is_empty()) {
            self.0.remove(from);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(version: u64) -> Value {
        let owner = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "name": "f"});
        json!({"metadata": {"namespace": "ns", "name": "f", "resourceVersion": version.to_string(), "ownerReferences": [owner]}})
    }

    fn listed() -> (Cache, Key) {
        let mut cache = Cache::default();
        cache.list_ended(Resource::DEPLOYMENT, &BTreeSet::new());
        (cache, Resource::DEPLOYMENT.key("ns", "f"))
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let (mut cache, key) = listed();
        cache.wrote(&key, &deployment(5));
        assert_eq!(cache.observe(&key, deployment(4), true), []);
        assert_eq!(cache.observe(&key, deployment(5), false), []);
        assert_eq!(version_of(&cache.get(&key).unwrap().object), 5);
    }

    #[test]
    fn a_late_answer_does_not_revive_a_deleted_object() {
        let (mut cache, key) = listed();
        cache.observe(&key, deployment(5), false);
        assert_eq!(cache.observe(&key, deployment(6), true), [Resource::FUNCTION.key("ns", "f")]);
        cache.wrote(&key, &deployment(5));
        assert!(cache.get(&key).is_none());
    }

    #[test]
    fn only_the_spec_of_a_quota_wakes_its_readers() {
        let (mut cache, function) = (Cache::default(), Resource::FUNCTION.key("ns", "f"));
        cache.subscribe(&function, vec![Resource::QUOTA.key("ns", "")]);
        let versions = [(1, "2", false), (2, "2", false), (3, "4", false), (4, "4", true)];
        let woken = versions.map(|(version, pods, is_deleted)| {
            let quota = json!({
                "metadata": {"resourceVersion": version.to_string()},
                "spec": {"hard": {"pods": pods}}, "status": {"used": {"pods": version}},
            });
            cache.observe(&Resource::QUOTA.key("ns", "team"), quota, is_deleted).len()
        });
        assert_eq!(woken, [1, 0, 1, 1]);
    }

    #[test]
    fn a_pod_wakes_the_parent_of_its_deployment() {
        let (mut cache, key) = listed();
        cache.observe(&key, deployment(1), false);
        let pod = json!({"metadata": {
            "namespace": "ns", "name": "f-77-x", "resourceVersion": "2",
            "labels": {"pod-template-hash": "77"}, "ownerReferences": [{"name": "f-77"}],
        }});
        assert_eq!(
            cache.observe(&Resource::POD.key_of(&pod), pod, false),
            [Resource::FUNCTION.key("ns", "f")]
        );
        assert_eq!(cache.owned_by(&key).count(), 1);
    }
}
