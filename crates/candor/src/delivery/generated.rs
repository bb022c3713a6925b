//! Keeps the values that a Template generated in a Secret, so that a second deploy changes no password.
//!
//! The Secret lists the objects that hold the values, and is found by them. So a Template may be
//! renamed or edited, or used twice in one namespace under two names. A value that it lacks is
//! looked for in the objects on the cluster before a new one is drawn.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_manifest::{Document, Holder, Template};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::apply::Discovery;
use super::plan::Item;
use super::readers::{CONFIG_MAP, SECRET, items};
use super::recovery::{self, Found};
use super::{FIELD_MANAGER, short_digest};
use crate::cluster::{failed, parse_name};
use crate::failure::Failure;
use crate::output;

pub(super) const LABEL: &str = "candor.run/generated-values";
const HOLDERS: &str = "candor.run/held-by";
/// The Template's name, and the parameters that its objects are named after.
const ORIGIN: &str = "candor.run/generated-for";

/// The Secret of one Template.
#[derive(Default)]
pub(crate) struct Kept {
    name: String,
    namespace: String,
    values: BTreeMap<String, String>,
    /// Each object whose values would be replaced, with their names.
    endangered: BTreeMap<String, BTreeSet<String>>,
}

impl Kept {
    /// One for each Template. The documents are those that were made with them.
    pub(crate) async fn find(
        client: &Client,
        templates: &[Template],
        documents: &[Document],
    ) -> Result<Vec<Self>, Failure> {
        let mut all: Vec<Self> = Vec::new();
        for template in templates {
            let Some(first) = template.holders.first() else {
                all.push(Self::default());
                continue;
            };
            let records = records(client, template).await?;
            let mut kept = Self::among(&records, template, namespace(client, &first.namespace));
            if !kept.missing(template).is_empty() {
                kept.recover(&Survey::of(client, template, documents).await?, &records, template);
            }
            // A Template that was split in two leaves its values to both halves.
            if all.iter().any(|it| (&it.name, &it.namespace) == (&kept.name, &kept.namespace)) {
                kept.name = new_name(template);
            }
            all.push(kept);
        }
        Ok(all)
    }

    /// Of the records that share holders with the Template, the one that shares most counts first.
    fn among(records: &[Secret], template: &Template, namespace: &str) -> Self {
        let ids = holder_ids(template);
        let shared = |record: &&Secret| listed(record).filter(|id| ids.contains(id)).count();
        let mut found: Vec<_> = records.iter().filter(|record| shared(record) > 0).collect();
        found.sort_by_key(shared);
        let own = found.last();
        Self {
            name: own.map_or_else(|| new_name(template), |it| it.name_any()),
            namespace: own.and_then(|it| it.namespace()).unwrap_or_else(|| namespace.to_owned()),
            values: found.into_iter().flat_map(values).collect(),
            endangered: BTreeMap::new(),
        }
    }

    fn missing<'a>(&self, template: &'a Template) -> BTreeSet<&'a String> {
        drawn(template).into_iter().filter(|name| !self.values.contains_key(*name)).collect()
    }

    fn recover(&mut self, survey: &Survey<'_>, records: &[Secret], template: &Template) {
        let is_of_former_holder = |record: &&Secret| {
            survey.holders.iter().any(|(_, _, live)| listed(record).any(|id| id == id_of(live)))
        };
        let is_of_this_use = |record: &&Secret| {
            self.values.is_empty() && survey.is_known && is_for(record, template)
        };
        let newest = |record: &&Secret| record.creation_timestamp();
        let earlier = records.iter().filter(is_of_former_holder).max_by_key(newest);
        let earlier = earlier.or_else(|| records.iter().filter(is_of_this_use).max_by_key(newest));
        for (name, value) in earlier.into_iter().flat_map(values) {
            self.values.entry(name).or_insert(value);
        }
        let has_record = !self.values.is_empty();
        let dropped =
            self.values.iter().filter(|(name, _)| !template.generated.contains_key(*name));
        let dropped: Vec<_> = dropped.map(|(_, value)| value.clone()).collect();
        for name in self.missing(template) {
            let drawn = template.generated.get(name).map_or("", String::as_str);
            let (mut found, mut endangered) = (Found::default(), Vec::new());
            let mut is_foreign = false;
            for (holder, manifest, live) in
                survey.holders.iter().filter(|it| it.0.drawn.contains(name))
            {
                let mut here = Found::default();
                here.search(drawn, manifest, live);
                found.search(drawn, manifest, live);
                // With a record, it is a new parameter, unless it takes the place of one that went.
                let text = live.to_string();
                let is_in_doubt = !has_record || dropped.iter().any(|value| text.contains(value));
                let is_same = live["metadata"]["name"] == holder.name;
                let is_anothers = !has_record && !is_ours(live) && (is_same || here.is_taken);
                let is_at_stake =
                    here.is_taken || (is_same && recovery::loses_keys(manifest, live));
                if is_anothers || here.is_whole() || (is_in_doubt && is_at_stake) {
                    endangered.push(id_of(live).to_lowercase());
                }
                is_foreign |= is_anothers;
            }
            match found.value().filter(|_| !is_foreign && !endangered.is_empty()) {
                Some(value) => drop(self.values.insert(name.clone(), value.clone())),
                None => endangered.into_iter().for_each(|object| {
                    self.endangered.entry(object).or_default().insert(name.clone());
                }),
            }
        }
    }

    pub(crate) fn values(&self) -> BTreeMap<String, String> {
        self.values.clone()
    }

    /// It keeps the value of a parameter that the Template has dropped, which may come back.
    pub(crate) fn document(&self, template: &Template) -> Option<Document> {
        template.holders.first()?;
        let values = self.values.iter().chain(&template.generated);
        let data: BTreeMap<_, _> =
            values.map(|(key, it)| (key, BASE64_STANDARD.encode(it))).collect();
        let origin = json!({"template": template.name, "parameters": template.naming});
        let value = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name,
                "namespace": self.namespace,
                "labels": {LABEL: "true"},
                "annotations": {
                    HOLDERS: Vec::from_iter(holder_ids(template)).join("\n"),
                    ORIGIN: origin.to_string(),
                },
            },
            "data": data,
        });
        Some(Document { value, served: None, project: None, origin: "-".into() })
    }

    /// Refuses to replace passwords, as a database would keep the old.
    pub(crate) fn check_replacement(&self) -> Result<(), Failure> {
        let Some((object, names)) = self.endangered.first_key_value() else { return Ok(()) };
        Err(Failure::workload(format!(
            "{object} exists already, and this would replace its values of {} with newly generated ones\n  \
             hint: pass its present values once, or new ones of your own, with -p NAME=VALUE or --param-file; they are kept from then on",
            joined(names)
        )))
    }

    /// Says which values are new. It comes first, since a deploy that then fails has stored them too.
    pub(crate) fn announce_new(template: &Template) {
        let names = drawn(template);
        if !names.is_empty() {
            output::progress(format!("generating new values of {}", joined(names)));
        }
    }

    /// Prints the Template's message, and how to read the values that it leaves out.
    pub(crate) fn announce(&self, template: &Template) {
        if let Some(message) =
            template.message.as_deref().map(str::trim).filter(|it| !it.is_empty())
        {
            output::progress(format!("\n{message}\n"));
        }
        if template.holders.is_empty() {
            return;
        }
        let Self { name, namespace, values, .. } = self;
        let (same, new): (Vec<_>, Vec<_>) = (template.generated.keys())
            .partition(|name| values.get(*name) == template.generated.get(*name));
        let parts = [("keeps", same), ("has new values of", new)].into_iter();
        let parts = parts.filter(|(_, names)| !names.is_empty());
        let parts = Vec::from_iter(parts.map(|(verb, names)| format!("{verb} {}", joined(names))));
        output::progress(format!(
            "secret/{name} {}; to read one:\n  \
             kubectl get secret {name} -n {namespace} -o jsonpath='{{.data.NAME}}' | base64 -d",
            parts.join(", and ")
        ));
    }
}

/// What the cluster has of a Template's objects.
struct Survey<'a> {
    /// Each holder with its manifest, and with itself or what it replaces as the cluster has that.
    holders: Vec<(&'a Holder, &'a Value, Value)>,
    /// Some of its objects exist, or it has only Secrets and ConfigMaps, which may all be renamed.
    is_known: bool,
}

impl<'a> Survey<'a> {
    async fn of(
        client: &Client,
        template: &'a Template,
        documents: &'a [Document],
    ) -> Result<Self, Failure> {
        let discovery = Discovery::default();
        let read = async |manifest: &Value, name: &str| {
            let metadata = json!({"name": name, "namespace": manifest["metadata"]["namespace"]});
            let value = json!({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata});
            let item = Item { value, kind: None, project: None };
            let api = discovery.api(client, &item).await?.filter(|_| parse_name(name).is_ok());
            let Some(api) = api else { return Ok(None) };
            let live = api.get_opt(name).await.map_err(|it| failed(format!("read {item}"), &it))?;
            Ok::<_, Failure>(live.map(|live| recovery::decoded(json!(live))))
        };
        let mut members = Vec::new();
        for (kind, name) in &template.members {
            let mut manifests = documents.iter().map(|document| &document.value);
            if let Some(found) =
                manifests.find(|it| it["kind"] == *kind && it["metadata"]["name"] == *name)
            {
                members.push((id_of(found), found, read(found, name).await?));
            }
        }
        let mut holders = Vec::new();
        for holder @ Holder { kind, name, .. } in &template.holders {
            let own = members.iter().find(|(id, ..)| *id == format!("{kind}/{name}"));
            let Some((_, manifest, live)) = own else { continue };
            if let Some(live) = live {
                holders.push((holder, *manifest, live.clone()));
                continue;
            }
            let workloads = members.iter().filter_map(|(_, new, old)| Some((new, old.as_ref()?)));
            let former = workloads.flat_map(|(new, old)| recovery::replaced(kind, name, new, old));
            for name in former.collect::<BTreeSet<_>>() {
                holders.extend(read(manifest, name).await?.map(|live| (holder, *manifest, live)));
            }
        }
        let is_known = members.iter().any(|(.., live)| live.is_some())
            || members.iter().all(|(_, it, _)| it["kind"] == SECRET || it["kind"] == CONFIG_MAP);
        Ok(Self { holders, is_known })
    }
}

/// Those in any holder's namespace, so that the order of the objects does not matter.
async fn records(client: &Client, template: &Template) -> Result<Vec<Secret>, Failure> {
    let namespaces = template.holders.iter().map(|holder| namespace(client, &holder.namespace));
    let mut records = Vec::new();
    for namespace in namespaces.collect::<BTreeSet<_>>() {
        let api = Api::<Secret>::namespaced(client.clone(), namespace);
        records.extend(api.list(&ListParams::default().labels(LABEL)).await.map_err(|error| {
            failed(format!("look for the Template's generated values in {namespace}"), &error)
        })?);
    }
    Ok(records)
}

fn namespace<'a>(client: &'a Client, written: &'a Option<String>) -> &'a str {
    written.as_deref().unwrap_or(client.default_namespace())
}

fn listed(record: &Secret) -> impl Iterator<Item = &str> {
    record.annotations().get(HOLDERS).into_iter().flat_map(|it| it.lines())
}

fn values(record: &Secret) -> impl Iterator<Item = (String, String)> {
    let data = record.data.iter().flatten();
    data.map(|(key, it)| (key.clone(), String::from_utf8_lossy(&it.0).into()))
}

/// Whether the record is of this Template, and no parameter has given its objects other names.
fn is_for(record: &Secret, template: &Template) -> bool {
    let origin = record.annotations().get(ORIGIN).and_then(|it| serde_json::from_str(it).ok());
    let origin: Value = origin.unwrap_or_default();
    let agrees = |(name, value): (&String, &String)| {
        origin["parameters"].get(name).is_none_or(|earlier| earlier == value)
    };
    !template.name.is_empty()
        && origin["template"] == template.name
        && template.naming.iter().all(agrees)
}

fn is_ours(live: &Value) -> bool {
    items(&live["metadata"]["managedFields"]).iter().any(|it| it["manager"] == FIELD_MANAGER)
}

fn id_of(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn drawn(template: &Template) -> BTreeSet<&String> {
    template.holders.iter().flat_map(|holder| &holder.drawn).collect()
}

fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(String::as_str)).join(", ")
}

fn holder_ids(template: &Template) -> BTreeSet<&str> {
    template.holders.iter().map(|holder| holder.id.as_str()).collect()
}

fn new_name(template: &Template) -> String {
    format!("candor-generated-{}", short_digest(&Vec::from_iter(holder_ids(template)).join("\n")))
}
