//! Evidence as files: our own snapshots, and what kubectl prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::evidence::{Evidence, Need, Notes};
use crate::inquiry::{runs_of, secrets_of};
use crate::json::{Json, join};
use crate::kinds::{self, Resource};
use crate::object::{Object, Subject};
use crate::question::Error;
use crate::redact::Redactor;
use crate::{logs, redact, trim};

/// The field of a snapshot that holds all but the objects.
const NOTES: &str = "candor";

impl Evidence {
    /// A Kubernetes `List` in JSON, one object to a line, with the logs and what was read.
    pub fn snapshot(&self) -> String {
        let mut hidden = self.secrets();
        let pods = self.all("Pod", "").into_iter();
        let withheld: BTreeMap<_, _> =
            pods.filter_map(|pod| Some((&pod.id, self.unknown_secret(pod)?))).collect();
        let mut objects: Vec<_> = self.objects.iter().collect();
        objects.sort_by_key(|object| &object.id);
        let mut redacted = |object: &Object| {
            let mut json = object.json.clone();
            if let Some(Value::Object(annotations)) = json.pointer_mut("/metadata/annotations") {
                annotations.remove(trim::LAST_APPLIED);
            }
            // Only a controller's own ConfigMaps are compared by value.
            if object.id.kind == "ConfigMap" && !object.has("metadata.ownerReferences") {
                trim::blank(&mut json, "data");
            }
            if withheld.contains_key(&object.id) {
                for list in ["initContainerStatuses", "containerStatuses"] {
                    for run in ["state", "lastState"] {
                        trim::remove(&mut json, &format!("status.{list}.{run}.terminated.message"));
                    }
                }
            }
            redact::object(&mut json, &mut hidden);
            json
        };
        let mut items: Vec<_> = objects.into_iter().map(&mut redacted).collect();

        let mut notes = self.notes.clone();
        notes.discovered.retain(|it| !self.all(&it.kind, "").is_empty());
        let hidden = hidden.redactor();
        notes.logs.retain(|need, log| {
            hidden.hide_in(log);
            let Need::Log { pod, .. } = need else { return true };
            let Some(secret) = withheld.get(pod) else { return true };
            let reason = format!("left out, as they may repeat unknown values of {secret}");
            notes.unread.insert(need.clone(), reason);
            false
        });
        items.iter_mut().for_each(|item| hide_in_text(item, "", &hidden));
        let (notes, items) = (json!(notes), join(items, ",\n"));
        format!(
            "{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"{NOTES}\":{notes},\"items\":[\n{items}\n]}}\n"
        )
    }

    /// A Secret of the pod whose values cannot be hidden: it was not read, or has changed since.
    fn unknown_secret(&self, pod: &Object) -> Option<Subject> {
        let started = runs_of(&pod.json).filter_map(|run| run.time("startedAt")).min();
        let mut ids =
            secrets_of(&pod.json).map(|name| Subject::new("Secret", pod.namespace(), name));
        ids.find(|id| match self.get(id) {
            Some(secret) => {
                let writes = secret.items("metadata.managedFields").iter();
                started.is_some() && writes.filter_map(|it| it.time("time")).max() > started
            }
            None => !self.covers(&Need::Object(id.clone())),
        })
    }

    /// Reads snapshots, `kubectl get` as YAML or JSON, and `kubectl cluster-info dump`. Each file
    /// comes with its name, for errors. Unless they say when they were taken, that is `now`.
    ///
    /// kubectl's output does not tell what was asked for. A kind that occurs in a namespace is taken
    /// to be complete there, except for ConfigMaps and Secrets, which people save one by one.
    pub fn from_files(files: &[(String, String)], now: Timestamp) -> Result<Self, Error> {
        let mut evidence = Self::new(now);
        let mut is_ours = false;
        for (name, text) in files {
            let malformed = |reason: String| Error::Malformed { file: name.clone(), reason };
            let rest = evidence.take_logs(text.trim_start_matches('\u{feff}'));
            for document in documents(&rest).map_err(malformed)? {
                if document.has(NOTES) {
                    let notes = Notes::deserialize(&document[NOTES]);
                    evidence.notes = notes.map_err(|error| malformed(error.to_string()))?;
                    is_ours = true;
                }
                evidence.add_document(document);
            }
        }
        if !is_ours {
            if evidence.objects.is_empty() {
                let file = join(files.iter().map(|(name, _)| name), ", ");
                return Err(Error::Malformed { file, reason: "it holds no objects".to_owned() });
            }
            evidence.assume_complete();
        }
        Ok(evidence)
    }

    /// The items of a typed list, such as a `PodList`, do not repeat their kind.
    fn add_document(&mut self, mut document: Value) {
        let kind = json!(document.text("kind").strip_suffix("List"));
        let version = document.at("apiVersion").clone();
        let items = document.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
        let items = items.unwrap_or_else(|| vec![document]);
        for mut item in items.into_iter().filter(|item| item.has("metadata.name")) {
            if !item.has("kind") {
                (item["apiVersion"], item["kind"]) = (version.clone(), kind.clone());
            }
            self.add(item);
        }
    }

    /// Adds the logs in text that `kubectl cluster-info dump` wrote, and returns the other lines.
    fn take_logs(&mut self, dump: &str) -> String {
        let mut rest = String::new();
        let mut open: Option<Need> = None;
        for line in dump.split_inclusive('\n') {
            let heading = line.trim_end().strip_prefix("==== START logs for container ");
            let heading = heading.and_then(|it| it.strip_suffix(" ====")?.split_once(" of pod "));
            if let Some((container, (namespace, pod))) =
                heading.and_then(|(it, pod)| Some((it, pod.split_once('/')?)))
            {
                let pod = Subject::new("Pod", namespace, pod);
                open = Some(Need::Log { pod, container: container.to_owned(), previous: false });
            } else if let Some(need) = &open {
                // A last line without a newline runs into the marker.
                let (line, end) = line.split_once("==== END logs for ").unwrap_or((line, ""));
                self.notes.logs.entry(need.clone()).or_default().push_str(&logs::clean(line));
                open = open.filter(|_| end.is_empty());
            } else {
                rest.push_str(line);
            }
        }
        rest
    }

    fn assume_complete(&mut self) {
        for object in &self.objects {
            let Subject { kind, namespace, .. } = &object.id;
            if kind != "ConfigMap" && kind != "Secret" && kind != "Namespace" {
                self.notes.read.insert(Need::list(kind, namespace));
            }
            if !self.resources().any(|known| known.kind == *kind) {
                self.notes.discovered.push(Resource {
                    api_version: object.text("apiVersion").to_owned(),
                    kind: kind.clone(),
                    plural: format!("{}s", kinds::unqualified(kind).to_lowercase()),
                    short_names: Vec::new(),
                    namespaced: !namespace.is_empty(),
                    has_status: object.has("status"),
                });
            }
        }
    }
}

fn documents(text: &str) -> Result<Vec<Value>, String> {
    if text.trim_start().starts_with('{') {
        let documents = serde_json::Deserializer::from_str(text).into_iter();
        return documents.collect::<Result<_, _>>().map_err(|error| error.to_string());
    }
    // A dump of a cluster is far larger than the parser's default budget.
    let budget = serde_saphyr::budget! {
        max_events: usize::MAX,
        max_nodes: usize::MAX,
        max_documents: usize::MAX,
        max_total_scalar_bytes: 1 << 31,
    };
    // A snippet of the text could show a Secret's value.
    let options =
        serde_saphyr::options! { budget: budget, with_snippet: false, strict_booleans: true };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())
}

/// Hides Secrets in all that is free text. Names, labels and states stay, as the rules follow them.
fn hide_in_text(value: &mut Value, key: &str, hidden: &Redactor) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| hide_in_text(it, key, hidden)),
        Value::Object(map) => {
            let is_text = matches!(key, "data" | "annotations");
            for (field, value) in map {
                hide_in_text(value, if is_text { "value" } else { field }, hidden);
            }
        }
        Value::String(text) => {
            let is_text = matches!(key, "message" | "value" | "args" | "command")
                || logs::says(key, &["error", "url", "uri"])
                || text.contains([' ', '\n', '=']);
            if is_text {
                hidden.hide_in(text);
            }
        }
        _ => {}
    }
}
