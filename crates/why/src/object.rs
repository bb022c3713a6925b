//! An object as evidence, and the name by which a finding refers to it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Json;
use crate::kinds;

/// Names an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject {
    /// `Deployment`, or with its group for a kind that the rules do not know: `Queue.example.com`.
    pub(crate) kind: String,
    /// Empty for an object of the whole cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Subject {
    /// The name of an object that has `apiVersion`, `kind` and `metadata`.
    pub fn of(object: &Value) -> Self {
        let kind = kinds::qualified(object.text("apiVersion"), object.text("kind"));
        Self::new(&kind, object.text("metadata.namespace"), object.text("metadata.name"))
    }

    pub(crate) fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The object that an owner reference, or the like, names.
    pub(crate) fn referred(reference: &Value, namespace: &str) -> Self {
        let kind = kinds::qualified(reference.text("apiVersion"), reference.text("kind"));
        Self::new(&kind, namespace, reference.text("name"))
    }

    /// The arguments that name it to kubectl, or to `candor why`.
    pub(crate) fn arguments(&self) -> String {
        let object = shell_word(&format!("{}/{}", self.kind.to_lowercase(), self.name));
        match self.namespace.as_str() {
            "" => object,
            namespace => format!("{object} -n {}", shell_word(namespace)),
        }
    }
}

/// Text from the cluster as one word of a command that the reader may paste.
pub(crate) fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", kinds::unqualified(&self.kind).to_lowercase(), self.name)
    }
}

#[derive(Debug)]
pub(crate) struct Object {
    pub(crate) id: Subject,
    pub(crate) json: Value,
}

impl Json for Object {
    fn at(&self, path: &str) -> &Value {
        self.json.at(path)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(formatter)
    }
}

impl Object {
    pub(crate) fn name(&self) -> &str {
        &self.id.name
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.id.namespace
    }

    pub(crate) fn labels(&self) -> &Value {
        self.at("metadata.labels")
    }

    pub(crate) fn annotation(&self, key: &str) -> &str {
        self.at("metadata.annotations")[key].text("")
    }

    pub(crate) fn created(&self) -> Option<Timestamp> {
        self.time("metadata.creationTimestamp")
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }

    /// The condition of this type, if it has this status.
    pub(crate) fn condition(&self, name: &str, status: bool) -> Option<&Value> {
        let status = if status { "True" } else { "False" };
        let mut conditions = self.items("status.conditions").iter();
        conditions.find(|found| found.text("type") == name && found.text("status") == status)
    }

    /// Whether the status describes an earlier spec.
    pub(crate) fn lags(&self) -> bool {
        let observed = self.number("status.observedGeneration");
        observed.is_some_and(|observed| observed < self.count("metadata.generation"))
    }

    /// Whether this pod has run to its end, well or not.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.text("status.phase"), "Succeeded" | "Failed")
    }

    /// When this event last happened.
    pub(crate) fn last_seen(&self) -> Option<Timestamp> {
        let paths = ["series.lastObservedTime", "lastTimestamp", "eventTime"];
        paths.iter().find_map(|path| self.time(path)).or_else(|| self.created())
    }
}
