//! `candor rollout undo`: chooses an earlier revision, and writes its spec over the present one.

use candor_api::history::Manifest;
use candor_api::{Kind, revision};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::revisions::Revision;
use super::{history, latest, manager, no_revision, outcome, restore, start};
use crate::cluster::{self, Look, PATIENCE, Phase, State, Target, failed};
use crate::delivery::{self, Stored, UNDO_MANAGER, stamps};
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

/// What a revision puts back.
enum Earlier {
    Template(serde_json::Value),
    Manifest(Manifest),
}

pub(super) async fn undo(
    client: &Client,
    target: &Target,
    named: Option<i64>,
    is_dry_run: bool,
    format: Option<Format>,
) -> Result<(), Failure> {
    let mut present = start::observed(client, target).await?;
    let (restored, earlier) = match target.kind {
        Kind::DeploymentConfig => choose_template(client, target, &present, named).await?,
        _ => choose_manifest(client, target, &present, named).await?,
    };
    if let Some(warning) = manager::warning(&present) {
        output::warning(format!("{target} {warning}"));
    }
    if is_dry_run {
        return history::print(client, target, Some(restored), format).await;
    }
    let change = |workload: &mut DynamicObject| {
        present = workload.clone();
        match &earlier {
            Earlier::Manifest(manifest) => restore::manifest(target.kind, workload, manifest),
            Earlier::Template(template) => {
                restore::template(workload, template);
                start::request(target, workload, Some(restored))?;
            }
        }
        Ok(())
    };
    let written = target.edit(client, UNDO_MANAGER, None, change).await?;
    let hand_back = |workload: &mut DynamicObject| {
        let entries = delivery::hand_back(present.managed_fields(), workload.managed_fields());
        workload.metadata.managed_fields = entries.or(workload.metadata.managed_fields.take());
        Ok(())
    };
    target.edit(client, UNDO_MANAGER, None, hand_back).await?;
    let (before, after) = (json!(present), json!(written));
    let is_lost = |(stamp, time): (&&str, &&str)| {
        stamps::is_reconfigured(stamp) && stamps::all(&after).get(stamp) != Some(time)
    };
    if stamps::all(&before).iter().any(is_lost) {
        output::warning(format!(
            "a Secret or ConfigMap of {target} has changed since revision {restored}, and is not put back\n  \
             hint: deploy its earlier content"
        ));
    }

    let number = match earlier {
        Earlier::Template(_) => start::begun(client, target, &written).await?,
        Earlier::Manifest(_) => taken_up(client, target, &present, &written).await?,
    };
    match format {
        Some(format) => {
            let mut outcome = outcome(target, number);
            outcome["restoredRevision"] = json!(restored);
            format.print(&outcome)
        }
        None if number == restored => output::result(format!("{target} is at revision {number}")),
        None => output::result(format!(
            "{target} is returning to revision {restored}, as revision {number}"
        )),
    }
}

/// The latest revision's number, once the operator has seen an undo. That makes no revision if the
/// edit which it takes back made none, as an invalid one does not.
async fn taken_up(
    client: &Client,
    target: &Target,
    before: &DynamicObject,
    written: &DynamicObject,
) -> Result<i64, Failure> {
    let moves_generation = before.metadata.generation != written.metadata.generation;
    let look = async || {
        let now = target.get(client).await?;
        let is_seen = match moves_generation || restore::is_same(before, written) {
            true => State::of(&now).phase != Phase::Pending,
            false => now.data["status"] != written.data["status"],
        };
        Ok(match is_seen {
            true => Look::Done(latest(target, &now)),
            false => Look::Awaiting(format!("the operator to look at {target}")),
        })
    };
    cluster::until(PATIENCE, look).await
}

async fn choose_template(
    client: &Client,
    target: &Target,
    config: &DynamicObject,
    named: Option<i64>,
) -> Result<(i64, Earlier), Failure> {
    let all = Revision::all(client, target).await?;
    // An edit that is invalid, or that nothing triggers, has made no revision.
    let is_before_edit = |it: &Revision| {
        State::of(config).phase != Phase::Ready
            && it.written_template().as_ref() != Some(&config.data["spec"]["template"])
    };
    let is_earlier = |it: &&Revision| it.number < latest(target, config) || is_before_edit(it);
    let mut good = all.iter().filter(|it| it.phase() == revision::Phase::Complete);
    let chosen = match named {
        Some(number) => Revision::find(&all, target, number)?,
        None => good.rfind(is_earlier).ok_or_else(|| nothing_earlier(target))?,
    };
    let template = chosen.written_template().ok_or_else(|| {
        let why = format!("it has no readable annotation {}", revision::ENCODED_CONFIG);
        unusable(target, chosen.number, &why)
    })?;
    Ok((chosen.number, Earlier::Template(template)))
}

async fn choose_manifest(
    client: &Client,
    target: &Target,
    present: &DynamicObject,
    named: Option<i64>,
) -> Result<(i64, Earlier), Failure> {
    let all = Stored::all(client, client.default_namespace(), target.kind, &target.name).await?;
    if let Some(number) = named {
        let chosen = all.iter().find(|it| it.number == number);
        let chosen = chosen.ok_or_else(|| no_revision(target, number))?;
        return Ok((number, Earlier::Manifest(whole(client, target, chosen).await?)));
    }
    for good in all.iter().rev().filter(|it| it.is_good() && it.snapshot.manifest.is_some()) {
        let (manifest, mut restored) = (whole(client, target, good).await?, present.clone());
        restore::manifest(target.kind, &mut restored, &manifest);
        if !restore::is_same(present, &restored) {
            return Ok((good.number, Earlier::Manifest(manifest)));
        }
    }
    Err(nothing_earlier(target))
}

/// A revision's manifest, with the fields that ConfigMaps hold for it.
async fn whole(client: &Client, target: &Target, revision: &Stored) -> Result<Manifest, Failure> {
    let mut manifest = revision.snapshot.manifest.clone().ok_or_else(|| {
        unusable(target, revision.number, "its manifest was replaced before a history was kept")
    })?;
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    for (field, place) in &manifest.stored {
        let name = &place.config_map;
        let map = maps.get_opt(name).await;
        let map = map.map_err(|error| failed(format!("read configmap/{name}"), &error))?;
        let text = map.and_then(|map| map.data?.remove(&place.key)).ok_or_else(|| {
            let why = format!("configmap/{name}, which held its spec.{field}, is gone");
            unusable(target, revision.number, &why)
        })?;
        json_patch::merge(&mut manifest.spec, &json!({field: text}));
    }
    Ok(manifest)
}

fn nothing_earlier(target: &Target) -> Failure {
    Failure::workload(format!(
        "{target} has no complete revision to return to\n  hint: see `candor rollout history {target}`, and name one with --to-revision"
    ))
}

fn unusable(target: &Target, number: i64, why: &str) -> Failure {
    Failure::workload(format!(
        "cannot return {target} to revision {number}: {why}\n  hint: choose another with --to-revision"
    ))
}
