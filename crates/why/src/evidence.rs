//! What has been read from a cluster, and what has not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Json, carries, plain};
use crate::kinds::{BUILT_IN, Resource, unqualified};
use crate::object::{Object, Subject};
use crate::redact::Secrets;

/// The objects, events and logs from which to diagnose. What was never read is unknown, not absent.
#[derive(Debug)]
pub struct Evidence {
    pub(crate) notes: Notes,
    pub(crate) objects: Vec<Object>,
    secrets: Secrets,
    by_name: BTreeMap<Subject, usize>,
    by_link: HashMap<Link, Vec<usize>>,
}

/// All that is known apart from objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub(crate) now: Timestamp,
    /// The needs that were met, so that what they did not bring is absent.
    pub(crate) read: BTreeSet<Need>,
    /// The needs that could not be met, and why.
    #[serde(with = "as_pairs")]
    pub(crate) unread: BTreeMap<Need, String>,
    #[serde(with = "as_pairs")]
    pub(crate) logs: BTreeMap<Need, String>,
    pub(crate) allowed: BTreeSet<Access>,
    pub(crate) discovered: Vec<Resource>,
}

/// One read that a rule would like made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Need {
    /// The kinds that the cluster serves.
    Kinds,
    Object(Subject),
    /// An empty namespace means all of them, and an empty selector everything.
    List {
        kind: String,
        namespace: String,
        selector: String,
    },
    Events(Subject),
    Log {
        pod: Subject,
        container: String,
        previous: bool,
    },
    Review(Access),
}

/// A request that someone may or may not make.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) user: String,
    pub(crate) verb: String,
    pub(crate) group: String,
    /// With any subresource after a slash.
    pub(crate) resource: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Link {
    Owner { uid: String },
    Event { kind: String, namespace: String, name: String },
    PodLabel { namespace: String, key: String, value: String },
}

impl Link {
    fn event(kind: &str, namespace: &str, name: &str) -> Self {
        Self::Event { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    fn label(namespace: &str, (key, value): (&str, &Value)) -> Self {
        Self::PodLabel { namespace: namespace.into(), key: key.into(), value: plain(value) }
    }
}

impl Evidence {
    /// No evidence yet. Ages are measured up to `now`.
    pub fn new(now: Timestamp) -> Self {
        Self {
            notes: Notes { now, ..Notes::default() },
            objects: Vec::new(),
            secrets: Secrets::default(),
            by_name: BTreeMap::new(),
            by_link: HashMap::new(),
        }
    }

    /// Adds an object or a core Event, which must carry `apiVersion` and `kind`. Of two with one
    /// name, the first stays. A Secret's values serve only to hide them where they are repeated.
    pub fn add(&mut self, mut object: Value) {
        let id = Subject::of(&object);
        if self.by_name.contains_key(&id) {
            return;
        }
        if id.kind == "Secret" {
            self.secrets.add_values_of(&object);
        }
        crate::trim::trim(&id.kind, &mut object);
        let owners = object.items("metadata.ownerReferences").iter();
        let mut links: Vec<_> =
            owners.map(|owner| Link::Owner { uid: owner.text("uid").to_owned() }).collect();
        if id.kind == "Event" {
            let about = object.at("involvedObject");
            links.push(Link::event(
                about.text("kind"),
                about.text("namespace"),
                about.text("name"),
            ));
        } else if id.kind == "Pod" {
            links
                .extend(object.entries("metadata.labels").map(|it| Link::label(&id.namespace, it)));
        }
        for link in links {
            self.by_link.entry(link).or_default().push(self.objects.len());
        }
        self.by_name.insert(id.clone(), self.objects.len());
        self.objects.push(Object { id, json: object });
    }

    /// The values of the Secrets that were read. One that is also a name, as a host's is, is public.
    pub(crate) fn secrets(&self) -> Secrets {
        let names = self.by_name.keys().flat_map(|id| [&*id.name, &*id.namespace]);
        let containers = self.objects.iter().flat_map(|it| it.items("spec.containers"));
        self.secrets.clone().without(names.chain(containers.map(|it| it.text("name"))))
    }

    pub(crate) fn get(&self, id: &Subject) -> Option<&Object> {
        self.objects.get(*self.by_name.get(id)?)
    }

    /// In order of name. An empty namespace means all of them.
    pub(crate) fn all(&self, kind: &str, namespace: &str) -> Vec<&Object> {
        let within =
            |id: &Subject| id.kind == kind && (namespace.is_empty() || id.namespace == namespace);
        let found = self.by_name.range(Subject::new(kind, namespace, "")..);
        let found = found.take_while(|(id, _)| within(id));
        found.filter_map(|(_, &index)| self.objects.get(index)).collect()
    }

    /// In order of name.
    pub(crate) fn children(&self, owner: &Object) -> Vec<&Object> {
        let link = Link::Owner { uid: owner.text("metadata.uid").to_owned() };
        let mut children: Vec<_> = self.linked(&link).collect();
        children.sort_by_key(|child| &child.id);
        children
    }

    pub(crate) fn pods_with(&self, namespace: &str, labels: &Value) -> Vec<&Object> {
        let links = labels.entries("").map(|label| Link::label(namespace, label));
        let rarest = links.min_by_key(|link| self.by_link.get(link).map_or(0, Vec::len));
        let pods = rarest.iter().flat_map(|link| self.linked(link));
        pods.filter(|pod| carries(pod.labels(), labels)).collect()
    }

    /// The newest first, without those of an earlier object of the same name.
    pub(crate) fn events(&self, about: &Object) -> Vec<&Object> {
        let link = Link::event(unqualified(&about.id.kind), about.namespace(), about.name());
        let uid = about.text("metadata.uid");
        let is_its_own = |event: &&Object| {
            uid.is_empty() || ["", uid].contains(&event.text("involvedObject.uid"))
        };
        let mut events: Vec<_> = self.linked(&link).filter(is_its_own).collect();
        events.sort_by_cached_key(|event| std::cmp::Reverse((event.last_seen(), &event.id)));
        events
    }

    fn linked<'a>(&'a self, link: &Link) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.by_link.get(link).into_iter().flatten().filter_map(|&index| self.objects.get(index))
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        BUILT_IN.iter().chain(&self.notes.discovered)
    }

    /// Whether this need was met, by itself or by a wider list.
    pub(crate) fn covers(&self, need: &Need) -> bool {
        let read = &self.notes.read;
        let is_listed = |(kind, namespace)| {
            [namespace, ""].iter().any(|namespace| read.contains(&Need::list(kind, namespace)))
        };
        read.contains(need) || need.scope().is_some_and(is_listed)
    }
}

impl Access {
    /// The namespace and name of a user that is a service account.
    pub(crate) fn account(&self) -> Option<(&str, &str)> {
        self.user.strip_prefix("system:serviceaccount:")?.split_once(':')
    }
}

impl Need {
    /// The kind and namespace of a list that would meet this need.
    pub(crate) fn scope(&self) -> Option<(&str, &str)> {
        match self {
            Self::Object(id) => Some((&id.kind, &id.namespace)),
            Self::List { kind, namespace, .. } => Some((kind, namespace)),
            Self::Events(id) => Some(("Event", &id.namespace)),
            Self::Kinds | Self::Log { .. } | Self::Review(_) => None,
        }
    }

    pub(crate) fn list(kind: &str, namespace: &str) -> Self {
        Self::List { kind: kind.into(), namespace: namespace.into(), selector: String::new() }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (what, namespace) = match self {
            Self::Kinds => ("the cluster's kinds".to_owned(), ""),
            Self::Object(id) => (id.to_string(), &*id.namespace),
            Self::List { kind, namespace, .. } => (format!("{kind} objects"), &**namespace),
            Self::Events(id) => ("Event objects".to_owned(), &*id.namespace),
            Self::Log { pod, .. } => (format!("the logs of {pod}"), &*pod.namespace),
            Self::Review(access) => (format!("the permissions of {}", access.user), ""),
        };
        match namespace {
            "" => formatter.write_str(&what),
            _ => write!(formatter, "{what} in {namespace}"),
        }
    }
}

/// JSON has only strings for keys.
mod as_pairs {
    use super::{BTreeMap, Deserialize, Need};

    type Map = BTreeMap<Need, String>;

    pub(super) fn serialize<S: serde::Serializer>(map: &Map, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(super) fn deserialize<'a, D: serde::Deserializer<'a>>(from: D) -> Result<Map, D::Error> {
        Vec::<(Need, String)>::deserialize(from).map(Map::from_iter)
    }
}
