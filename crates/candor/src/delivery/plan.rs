//! What is sent to a cluster, where, and in which order.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use candor_api::{Kind, Served, checksum};
use candor_manifest::Document;
use serde_json::Value;

use crate::failure::Failure;

pub(crate) const PROJECT_LABEL: &str = "candor.run/project";

/// The kinds that others need, each stage before the next. Other kinds follow, and triggers last.
const FIRST: [&[&str]; 3] = [
    &["Namespace", "CustomResourceDefinition", "PriorityClass", "StorageClass", "IngressClass"],
    &["ResourceQuota", "LimitRange", "NetworkPolicy", "ServiceAccount", "Role", "ClusterRole"],
    &[
        "Secret",
        "ConfigMap",
        "PersistentVolume",
        "PersistentVolumeClaim",
        "RoleBinding",
        "ClusterRoleBinding",
        "Service",
        "ImageStream",
    ],
];

pub(crate) struct Plan {
    items: Vec<Item>,
    superseded: Vec<Item>,
}

pub(crate) struct Item {
    pub(super) value: Value,
    /// None for a kind that Candor only passes on.
    pub(super) kind: Option<Kind>,
    /// The value of [`PROJECT_LABEL`].
    pub(super) project: Option<String>,
}

impl Plan {
    /// `namespace` is the one that the user asked for, if any.
    pub(crate) fn new(documents: Vec<Document>, namespace: Option<&str>) -> Result<Self, Failure> {
        let mut items = Vec::new();
        for Document { mut value, served, project, .. } in documents {
            let project = project.as_deref().map(label_value);
            if let Some(project) = &project {
                value["metadata"]["labels"][PROJECT_LABEL] = project.as_str().into();
            }
            let item = Item { value, kind: served.as_ref().map(Served::kind), project };
            if let Some((asked, written)) = namespace.zip(item.written_namespace())
                && asked != written
            {
                return Err(Failure::unable(format!(
                    "{item} names the namespace {written}, but -n names {asked}\n  hint: leave one of them out"
                )));
            }
            items.push(item);
        }
        items.sort_by_key(Item::stage);
        Ok(Self { items, superseded: Vec::new() })
    }

    /// Adds what is to be removed, if an earlier deploy of the input made it.
    pub(crate) fn superseding(self, objects: Vec<Value>) -> Self {
        let item = |value| Item { value, kind: None, project: None };
        Self { superseded: objects.into_iter().map(item).collect(), ..self }
    }

    /// Without what the plan also writes, under another spelling of its namespace.
    pub(super) fn superseded<'a>(&'a self, default: &'a str) -> impl Iterator<Item = &'a Item> {
        let identity =
            move |item: &'a Item| (item.kind_name(), item.namespace(default), item.name());
        let written: BTreeSet<_> = self.items.iter().map(identity).collect();
        self.superseded.iter().filter(move |item| !written.contains(&identity(item)))
    }

    pub(crate) fn items(&self) -> &[Item] {
        &self.items
    }

    /// Each project with each namespace that it writes to.
    pub(super) fn projects<'a>(
        &'a self,
        default_namespace: &'a str,
    ) -> BTreeSet<(&'a str, &'a str)> {
        let project =
            |item: &'a Item| Some((item.project.as_deref()?, item.namespace(default_namespace)));
        self.items.iter().filter_map(project).collect()
    }

    /// Groups whose members do not depend on each other.
    pub(super) fn stages(&self) -> impl Iterator<Item = &[Item]> {
        self.items.chunk_by(|a, b| a.stage() == b.stage())
    }
}

impl Item {
    pub(super) fn kind_name(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub(super) fn is_ingress(&self) -> bool {
        self.kind_name() == "Ingress"
    }

    pub(super) fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    /// None if the server is to generate one.
    pub(super) fn name(&self) -> Option<&str> {
        self.value["metadata"]["name"].as_str()
    }

    pub(super) fn namespace<'a>(&'a self, default: &'a str) -> &'a str {
        self.written_namespace().unwrap_or(default)
    }

    fn written_namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|name| !name.is_empty())
    }

    fn stage(&self) -> usize {
        // Generated values are recorded before anything holds them.
        if self.value["metadata"]["labels"].get(super::generated::LABEL).is_some() {
            return 1;
        }
        // A workload that finds no history starts another.
        if candor_manifest::is_history(&self.value) {
            return FIRST.len() - 1;
        }
        let is_trigger = self.kind.is_some() && self.kind_name().ends_with("Trigger");
        let first = FIRST.iter().position(|kinds| kinds.contains(&self.kind_name()));
        first.unwrap_or(FIRST.len() + usize::from(is_trigger))
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().or(self.value["metadata"]["generateName"].as_str());
        write!(f, "{}/{}", self.kind_name().to_lowercase(), name.unwrap_or_default())
    }
}

/// Refuses code that the cluster could not hand to a pod.
pub(crate) fn check_size(object: &Served) -> Result<(), Failure> {
    let Served::Function(function) = object else { return Ok(()) };
    let Some(problem) = function.spec.check_size() else { return Ok(()) };
    let (name, hint) = (function.name(), problem.hint.unwrap_or_default());
    Err(Failure::workload(format!(
        "cannot deploy function/{name}: {}\n  hint: {hint}",
        problem.message
    )))
}

/// A project's name, or a digest of it if it cannot be a label's value.
fn label_value(project: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_valid = project.len() <= 63
        && project.starts_with(is_plain)
        && project.ends_with(is_plain)
        && project.chars().all(|c| is_plain(c) || "-_.".contains(c));
    if is_valid {
        return project.to_owned();
    }
    checksum(project.as_bytes()).replace(':', "-").chars().take(40).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn document(kind: &str, spec: Value) -> Document {
        let value = json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let served = candor_api::decode(&value).object;
        Document { value, served, project: None, origin: "-".into() }
    }

    #[test]
    fn what_is_needed_comes_before_what_needs_it() {
        let documents = vec![
            document("HTTPTrigger", json!({"function-name": "a"})),
            document("Deployment", json!({})),
            document("Secret", json!({})),
            document("ResourceQuota", json!({})),
            document("Namespace", json!({})),
        ];
        let plan = Plan::new(documents, None).unwrap();
        let kinds: Vec<_> = plan.stages().map(|stage| stage[0].kind_name()).collect();
        assert_eq!(kinds, ["Namespace", "ResourceQuota", "Secret", "Deployment", "HTTPTrigger"]);
    }

    #[test]
    fn projects_with_unusual_names_keep_apart() {
        assert_eq!(label_value("My_shop.v2"), "My_shop.v2");
        let labels = ["a b", "a,b", "é", &"a".repeat(64), &"a".repeat(65)].map(label_value);
        assert!(labels.iter().all(|label| label_value(label) == *label));
        assert_eq!(labels.iter().collect::<std::collections::HashSet<_>>().len(), labels.len());
    }
}
