//! `candor rollout history`.

use std::collections::{BTreeMap, BTreeSet};

use candor_api::Kind;
use candor_api::history::{Change, Phase, Pods, TEMPLATE};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::no_revision;
use super::revisions::Revision;
use crate::cluster::{Target, failed};
use crate::delivery::{Stored, stamps};
use crate::failure::Failure;
use crate::format::{self, Format};
use crate::output;

/// A revision of any kind of workload.
struct Entry {
    number: i64,
    phase: String,
    cause: String,
    metadata: ObjectMeta,
    replicas: i64,
    ready_replicas: i64,
    /// Those of its pods, by the name of what runs them.
    templates: BTreeMap<String, Value>,
    /// The spec that an undo puts back, where that is more than the template.
    spec: Option<Value>,
    failure: Option<Problem>,
}

#[derive(serde::Serialize)]
struct Problem {
    code: String,
    message: String,
    evidence: Vec<String>,
    fix: Option<String>,
}

pub(super) async fn print(
    client: &Client,
    target: &Target,
    only: Option<i64>,
    format: Option<Format>,
) -> Result<(), Failure> {
    target.get(client).await?;
    let all = match target.kind {
        Kind::DeploymentConfig => {
            Revision::all(client, target).await?.iter().map(Entry::of_config).collect()
        }
        _ => stored(client, target).await?,
    };
    let find = |number| {
        all.iter().find(|entry| entry.number == number).ok_or_else(|| no_revision(target, number))
    };
    match (only.map(find).transpose()?, format) {
        (Some(entry), None) => entry.describe(),
        (Some(entry), Some(format)) => {
            let mut summary = entry.summary();
            summary["template"] = json!(entry.templates.values().next());
            summary["templates"] = json!(entry.templates);
            summary["spec"] = json!(entry.spec);
            format.print(&summary)
        }
        (None, Some(format)) => format.print(&Vec::from_iter(all.iter().map(Entry::summary))),
        (None, None) => {
            let headings = ["REVISION", "STATUS", "PODS", "AGE", "CAUSE", "FAILURE"];
            let things = format!("revisions of {target}; `candor why {target}` says why");
            format::print_table(&headings, all.iter().map(Entry::row).collect(), &things)
        }
    }
}

async fn stored(client: &Client, target: &Target) -> Result<Vec<Entry>, Failure> {
    let all = Stored::all(client, client.default_namespace(), target.kind, &target.name).await?;
    let mut entries: Vec<_> = all.iter().map(|it| Entry::of_stored(it, &all)).collect();
    let selectors: BTreeSet<_> =
        all.iter().flat_map(|it| it.snapshot.deployments.values()).map(selector).collect();
    let (api, mut counted) = (Api::<Pod>::default_namespaced(client.clone()), BTreeSet::new());
    let last_good = all.iter().rposition(Stored::is_good);
    for labels in selectors {
        let pods = api.list(&ListParams::default().labels(&labels)).await;
        let pods = pods.map_err(|error| failed(format!("list the pods of {target}"), &error))?;
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            let mark = pod.annotations().get(TEMPLATE).map(String::as_str);
            let runs = |pods: &Pods| {
                selector(pods) == labels
                    && pods.template["metadata"]["annotations"][TEMPLATE].as_str() == mark
            };
            let has_pod = |index: &usize| all[*index].snapshot.deployments.values().any(runs);
            // Revisions share the pods of a predictor that did not change.
            let owner = last_good.into_iter().chain((0..all.len()).rev()).find(has_pod);
            if let Some(index) = owner.filter(|_| counted.insert(pod.name_any())) {
                entries[index].replicas += 1;
                entries[index].ready_replicas += i64::from(is_ready(pod));
            }
        }
    }
    Ok(entries)
}

fn selector(pods: &Pods) -> String {
    let labels = pods.selector["matchLabels"].as_object().into_iter().flatten();
    let terms = labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
    Vec::from_iter(terms).join(",")
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Why a revision was made, as far as a comparison with those before it shows.
fn cause(revision: &Stored, all: &[Stored]) -> String {
    let mut before = all.iter().rev().filter(|it| it.number < revision.number).peekable();
    let earlier = before.peek().copied().map(stamps_of);
    let now = stamps_of(revision);
    let new = Vec::from_iter(earlier.iter().flat_map(|earlier| now.difference(earlier)));
    let same = before.find(|it| it.record.manifest == revision.record.manifest);
    match (revision.record.change, same) {
        (Change::Adopted, _) => "adopted".into(),
        (Change::Upgrade, _) => "upgrade".into(),
        (_, Some(same)) => format!("back to revision {}", same.number),
        _ if new.iter().any(|(stamp, _)| *stamp == stamps::RESTARTED) => "restart".into(),
        _ if !new.is_empty() => "Secret or ConfigMap change".into(),
        _ => "config change".into(),
    }
}

fn stamps_of(revision: &Stored) -> BTreeSet<(&str, &str)> {
    let templates = revision.snapshot.deployments.values().map(|pods| &pods.template);
    templates.flat_map(|template| stamps::among(&template["metadata"]["annotations"])).collect()
}

impl Entry {
    fn of_config(revision: &Revision) -> Self {
        let controller = &revision.controller;
        let count = |field: &str| controller.data["status"][field].as_i64().unwrap_or(0);
        Self {
            number: revision.number,
            phase: format!("{:?}", revision.phase()),
            cause: revision.cause().to_owned(),
            metadata: controller.metadata.clone(),
            replicas: count("replicas"),
            ready_replicas: count("readyReplicas"),
            templates: BTreeMap::from([(controller.name_any(), revision.template().clone())]),
            spec: None,
            failure: revision.failure().map(|it| Problem {
                code: it.code.to_string(),
                message: it.summary,
                evidence: it.evidence,
                fix: it.fix.into(),
            }),
        }
    }

    /// Its pods are yet to be counted.
    fn of_stored(revision: &Stored, all: &[Stored]) -> Self {
        let Stored { number, metadata, record, snapshot } = revision;
        let templates = snapshot.deployments.iter();
        let is_latest = all.iter().all(|other| other.number <= *number);
        Self {
            number: *number,
            phase: match record.phase {
                // A record keeps the phase at which a later edit overtook it.
                Phase::Pending | Phase::Progressing | Phase::Trial if !is_latest => {
                    "Superseded".to_owned()
                }
                phase => format!("{phase:?}"),
            },
            cause: cause(revision, all),
            metadata: metadata.clone(),
            replicas: 0,
            ready_replicas: 0,
            templates: templates.map(|(name, it)| (name.clone(), it.template.clone())).collect(),
            spec: snapshot.manifest.as_ref().map(|manifest| manifest.spec.clone()),
            failure: record.failure.as_ref().map(|it| {
                let parts = it.message.rsplit_once("; fix: ");
                Problem {
                    code: it.code.to_string(),
                    message: parts.map_or(it.message.as_str(), |(message, _)| message).to_owned(),
                    evidence: it.evidence.clone(),
                    fix: parts.map(|(_, fix)| fix.to_owned()),
                }
            }),
        }
    }

    fn describe(&self) -> Result<(), Failure> {
        let Self { number, cause, phase, .. } = self;
        output::result(format!("revision {number} ({cause}) is {phase}"))?;
        if let Some(Problem { code, message, evidence, fix }) = &self.failure {
            output::result(format!("{message}  [{code}]"))?;
            evidence.iter().try_for_each(|line| output::result(format!("  {line}")))?;
            fix.iter().try_for_each(|fix| output::result(format!("  fix: {fix}")))?;
        }
        output::result("")?;
        Format::Yaml.print(&self.spec.as_ref().or(self.templates.values().next()))
    }

    fn row(&self) -> Vec<String> {
        let failure = self.failure.as_ref().map(|it| format!("{} [{}]", it.message, it.code));
        vec![
            self.number.to_string(),
            self.phase.clone(),
            format!("{}/{}", self.ready_replicas, self.replicas),
            format::age(&self.metadata),
            self.cause.clone(),
            failure.unwrap_or_default(),
        ]
    }

    fn summary(&self) -> Value {
        let pods = self.templates.values().map(|template| &template["spec"]);
        let lists = pods.flat_map(|pod| [&pod["initContainers"], &pod["containers"]]);
        let images = lists.filter_map(Value::as_array).flatten().filter_map(|container| {
            Some((container["name"].as_str()?.to_owned(), container["image"].clone()))
        });
        json!({
            "revision": self.number,
            "phase": self.phase,
            "cause": self.cause,
            "created": self.metadata.creation_timestamp,
            "replicas": self.replicas,
            "readyReplicas": self.ready_replicas,
            "images": Value::Object(images.collect()),
            "failure": self.failure,
        })
    }
}
