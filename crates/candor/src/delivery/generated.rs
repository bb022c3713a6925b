//! Keeps the values that a Template generated in a Secret, so that a second deploy changes no password.
//!
//! The Secret lists the objects that hold the values, and is found by them. So a Template may be
//! renamed or edited, or used twice in one namespace under two names.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::checksum;
use candor_manifest::{Document, Template};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::apply::Discovery;
use super::{FIELD_MANAGER, Plan};
use crate::cluster::failed;
use crate::failure::Failure;
use crate::output;

pub(super) const LABEL: &str = "candor.run/generated-values";
const HOLDERS: &str = "candor.run/held-by";

/// The Secret of one Template.
#[derive(Default)]
pub(crate) struct Kept {
    name: String,
    namespace: String,
    /// None if it does not exist yet.
    values: Option<BTreeMap<String, String>>,
}

impl Kept {
    /// One for each Template.
    pub(crate) async fn find(
        client: &Client,
        templates: &[Template],
    ) -> Result<Vec<Self>, Failure> {
        let mut all: Vec<Self> = Vec::new();
        for template in templates {
            let Some(first) = template.holders.first() else {
                all.push(Self::default());
                continue;
            };
            let namespace = first.namespace.as_deref().unwrap_or(client.default_namespace());
            let api = Api::<Secret>::namespaced(client.clone(), namespace);
            let secrets =
                api.list(&ListParams::default().labels(LABEL)).await.map_err(|error| {
                    failed(
                        format!("look for the Template's generated values in {namespace}"),
                        &error,
                    )
                })?;
            let mut kept = Self::among(&secrets.items, template, namespace);
            // A Template that was split in two leaves its values to both halves.
            if all.iter().any(|it| (&it.name, &it.namespace) == (&kept.name, &kept.namespace)) {
                kept.name = new_name(template);
            }
            all.push(kept);
        }
        Ok(all)
    }

    fn among(secrets: &[Secret], template: &Template, namespace: &str) -> Self {
        let ids = holder_ids(template);
        let shared = |secret: &&Secret| {
            let listed = secret.annotations().get(HOLDERS).into_iter().flat_map(|it| it.lines());
            listed.filter(|id| ids.contains(id)).count()
        };
        let found = secrets.iter().max_by_key(shared).filter(|secret| shared(secret) > 0);
        let values = found.map(|secret| {
            let data = secret.data.iter().flatten();
            data.map(|(key, it)| (key.clone(), String::from_utf8_lossy(&it.0).into())).collect()
        });
        let name = found.map_or_else(|| new_name(template), ResourceExt::name_any);
        Self { name, namespace: namespace.to_owned(), values }
    }

    pub(crate) fn values(&self) -> BTreeMap<String, String> {
        self.values.clone().unwrap_or_default()
    }

    /// It keeps the value of a parameter that the Template has dropped, which may come back.
    pub(crate) fn document(&self, template: &Template) -> Option<Document> {
        template.holders.first()?;
        let values = self.values.iter().flatten().chain(&template.generated);
        let data: BTreeMap<_, _> =
            values.map(|(key, it)| (key, BASE64_STANDARD.encode(it))).collect();
        let value = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name,
                "namespace": self.namespace,
                "labels": {LABEL: "true"},
                "annotations": {HOLDERS: Vec::from_iter(holder_ids(template)).join("\n")},
            },
            "data": data,
        });
        Some(Document { value, served: None, project: None, origin: "-".into() })
    }

    /// Refuses to replace passwords that another tool generated, as a database would keep the old.
    pub(crate) async fn check_replacement(
        &self,
        client: &Client,
        template: &Template,
        plan: &Plan,
    ) -> Result<(), Failure> {
        let discovery = Discovery::default();
        let holders = template.holders.iter().filter(|_| self.values.is_none());
        for holder in holders.filter(|holder| !holder.drawn.is_empty()) {
            let mut items = plan.items().iter();
            let item =
                items.find(|it| it.kind_name() == holder.kind && it.name() == Some(&holder.name));
            let Some(item) = item else { continue };
            let Some(api) = discovery.api(client, item).await? else { continue };
            let existing = api.get_metadata_opt(&holder.name).await;
            let existing = existing.map_err(|error| failed(format!("read {item}"), &error))?;
            let Some(existing) = existing else { continue };
            let names = Vec::from_iter(holder.drawn.iter().map(String::as_str)).join(", ");
            let mut managers = existing.managed_fields().iter().map(|it| it.manager.as_deref());
            if !managers.any(|manager| manager == Some(FIELD_MANAGER)) {
                return Err(Failure::workload(format!(
                    "{item} exists already, and this would replace its values of {names} with newly generated ones\n  \
                     hint: pass its present values once, with -p NAME=VALUE or --param-file; they are kept from then on"
                )));
            }
            output::warning(format!("{item} gets new values of {names}, as none were kept"));
        }
        Ok(())
    }

    /// Prints the Template's message, and how to read the values that it leaves out.
    pub(crate) fn announce(&self, template: &Template) {
        if let Some(message) =
            template.message.as_deref().map(str::trim).filter(|it| !it.is_empty())
        {
            output::progress(format!("\n{message}\n"));
        }
        if !template.holders.is_empty() {
            let Self { name, namespace, .. } = self;
            let names = Vec::from_iter(template.generated.keys().map(String::as_str)).join(", ");
            output::progress(format!(
                "secret/{name} keeps {names}; to read one:\n  \
                 kubectl get secret {name} -n {namespace} -o jsonpath='{{.data.NAME}}' | base64 -d"
            ));
        }
    }
}

fn holder_ids(template: &Template) -> BTreeSet<&str> {
    template.holders.iter().map(|holder| holder.id.as_str()).collect()
}

fn new_name(template: &Template) -> String {
    let digest = checksum(Vec::from_iter(holder_ids(template)).join("\n").as_bytes());
    let digest: String = digest.trim_start_matches("sha256:").chars().take(10).collect();
    format!("candor-generated-{digest}")
}
