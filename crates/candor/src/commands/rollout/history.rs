//! `candor rollout history`.

use kube::Client;
use serde_json::{Value, json};

use super::revisions::Revision;
use crate::cluster::Target;
use crate::failure::Failure;
use crate::format::{self, Format};
use crate::output;

pub(super) async fn print(
    client: &Client,
    target: &Target,
    only: Option<i64>,
    format: Option<Format>,
) -> Result<(), Failure> {
    target.get(client).await?;
    let all = Revision::all(client, target).await?;
    let only = only.map(|number| Revision::find(&all, target, number)).transpose()?;
    match (only, format) {
        (Some(revision), None) => describe(revision),
        (Some(revision), Some(format)) => {
            let mut summary = summary(revision);
            summary["template"] = revision.template().clone();
            format.print(&summary)
        }
        (None, Some(format)) => format.print(&Vec::from_iter(all.iter().map(summary))),
        (None, None) => {
            let headings = ["REVISION", "STATUS", "PODS", "AGE", "CAUSE", "FAILURE"];
            let things = format!("revisions of {target}; `candor why {target}` says why");
            format::print_table(&headings, all.iter().map(row).collect(), &things)
        }
    }
}

pub(super) fn describe(revision: &Revision) -> Result<(), Failure> {
    let Revision { number, .. } = revision;
    output::result(format!("revision {number} ({}) is {:?}", revision.cause(), revision.phase()))?;
    if let Some(failure) = revision.failure() {
        output::result(failure.to_string().trim_end())?;
    }
    output::result("")?;
    Format::Yaml.print(revision.template())
}

fn count(revision: &Revision, field: &str) -> i64 {
    revision.controller.data["status"][field].as_i64().unwrap_or(0)
}

fn row(revision: &Revision) -> Vec<String> {
    vec![
        revision.number.to_string(),
        format!("{:?}", revision.phase()),
        format!("{}/{}", count(revision, "readyReplicas"), count(revision, "replicas")),
        format::age(&revision.controller.metadata),
        revision.cause().to_owned(),
        revision.failure().map(|it| format!("{} [{}]", it.summary, it.code)).unwrap_or_default(),
    ]
}

fn summary(revision: &Revision) -> Value {
    let pod = &revision.template()["spec"];
    let containers = [&pod["initContainers"], &pod["containers"]].map(Value::as_array);
    let images = containers.into_iter().flatten().flatten().filter_map(|container| {
        Some((container["name"].as_str()?.to_owned(), container["image"].clone()))
    });
    let failure = revision.failure().map(|it| {
        json!({"code": it.code, "message": it.summary, "evidence": it.evidence, "fix": it.fix})
    });
    json!({
        "revision": revision.number,
        "phase": revision.phase(),
        "cause": revision.cause(),
        "created": revision.controller.metadata.creation_timestamp,
        "replicas": count(revision, "replicas"),
        "readyReplicas": count(revision, "readyReplicas"),
        "images": Value::Object(images.collect()),
        "failure": failure,
    })
}
