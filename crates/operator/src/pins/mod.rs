//! Gives every pod of a revision the packages, model and code that its first ready pod resolved.
//!
//! A planner calls [`mark`] on each init container that resolves something, and [`hold`] before it
//! rolls its Deployments out. Each such container mounts a ConfigMap that is named by what it
//! resolves, and that is made once a ready pod has reported a [`Pin`]. So the template never
//! changes, and the history keeps the ConfigMap with the revision. It does no I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use candor_api::pin::{FILE_VARIABLE, ID_VARIABLE, Pin, RESTART_ANNOTATION, RESTART_VARIABLE};
use serde_json::{Value, json};

use crate::apply::is_ending;
use crate::fields::digest;
use crate::json::unique_by;
use crate::key::{Resource, items, text};
use crate::kinds::shortened;
use crate::plan::{Child, Need, Plan, Wish, World};
use crate::revisions::find;

const FOLDER: &str = "/candor-pin";
const KEY: &str = "pin";
/// Repeats the ConfigMap's data, which the cache drops.
const ANNOTATION: &str = "candor.run/pin";

/// Has an init container pinned for as long as `inputs` stay the same. They must come from the
/// manifest, or an upgrade of Candor would resolve afresh.
pub(crate) fn mark(container: &mut Value, inputs: &Value) {
    set_variable(container, ID_VARIABLE, &digest(inputs));
}

pub(crate) fn hold(plan: &mut Plan, deployments: &[String], world: &World<'_>) -> Result<(), Need> {
    let mut ids = BTreeSet::new();
    for name in deployments {
        if let Some(body) = plan.body(Resource::DEPLOYMENT, name) {
            ids.extend(mount(&mut body["spec"]["template"], name, world));
        }
    }
    let mut differing = Vec::new();
    for id in &ids {
        let (key, family) = (world.key(Resource::CONFIG_MAP, &name(id, world)), world.family()?);
        let reports = reports(family, id);
        let mut stored = find(family, Resource::CONFIG_MAP, &key.name);
        let first = reports.iter().find(|report| report.ready_since.is_some());
        if stored.is_none() && first.is_some() {
            // One that was restored from a backup has no owner.
            stored = world.fresh(&key)?;
        }
        let kept = stored.and_then(|it| it["metadata"]["annotations"][ANNOTATION].as_str());
        let Some(pin) = kept.and_then(Pin::parse).or(first.map(|it| it.pin.clone())) else {
            continue;
        };
        let is_served = reports.iter().any(|it| it.ready_since.is_some() && it.agrees_with(&pin));
        for Report { pod, .. } in reports.iter().filter(|report| !report.agrees_with(&pin)) {
            // A pod that was made after the pin and still differs would be followed by another.
            let is_early = stored.is_some_and(|stored| created(pod) <= created(stored));
            differing.push((*pod, is_served && is_early));
        }
        let pin = pin.to_string();
        let body = json!({"metadata": {"annotations": {ANNOTATION: pin}}, "data": {KEY: pin}});
        plan.children.insert(0, Child { key, wish: Wish::Apply(body) });
    }
    replace_one(plan, &differing, world)
}

/// Warns of the pods that differ, and replaces one of those that may go.
fn replace_one(plan: &mut Plan, pods: &[(&Value, bool)], world: &World<'_>) -> Result<(), Need> {
    let Some((first, _)) = pods.first() else { return Ok(()) };
    plan.warnings.push(format!(
        "pod/{} has other packages or files than the first ready pod of its revision; delete it if it stays",
        text(first, "/metadata/name")
    ));
    let is_calm = !world.family()?.iter().any(is_ending);
    if let Some((pod, _)) = pods.iter().find(|(_, may_go)| is_calm && *may_go) {
        plan.children.push(Child { key: Resource::POD.key_of(pod), wish: Wish::Replace });
    }
    Ok(())
}

/// Gives each marked container its final id and its ConfigMap, and returns the ids.
fn mount(template: &mut Value, deployment: &str, world: &World<'_>) -> Vec<String> {
    let restart = template["metadata"]["annotations"].get(RESTART_ANNOTATION).map(digest);
    let (mut ids, mut volumes) = (Vec::new(), Vec::new());
    let containers = template.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut);
    for container in containers.into_iter().flatten() {
        let Some(inputs) = id_of(container) else { continue };
        let id = digest(&json!([world.parent["kind"], deployment, inputs, restart]));
        set_variable(container, ID_VARIABLE, &id);
        set_variable(container, FILE_VARIABLE, &format!("{FOLDER}/{KEY}"));
        if let Some(restart) = &restart {
            set_variable(container, RESTART_VARIABLE, restart);
        }
        let volume = format!("candor-pin-{}", volumes.len());
        let mount = json!({"name": volume, "mountPath": FOLDER, "readOnly": true});
        extend(container, "volumeMounts", "mountPath", [mount]);
        let source = json!({"name": name(&id, world), "optional": true});
        volumes.push(json!({"name": volume, "configMap": source}));
        ids.push(id);
    }
    if !volumes.is_empty() {
        extend(&mut template["spec"], "volumes", "name", volumes);
    }
    ids
}

fn name(id: &str, world: &World<'_>) -> String {
    format!("{}.pin-{id}", shortened(text(world.parent, "/metadata/name").to_owned(), 200))
}

/// What one pod's container resolved.
struct Report<'a> {
    pod: &'a Value,
    pin: Pin,
    ready_since: Option<&'a str>,
}

impl Report<'_> {
    fn agrees_with(&self, pin: &Pin) -> bool {
        self.pin.digest == pin.digest
    }
}

/// Those of ready pods are in the order in which they became so.
fn reports<'a>(family: &'a [Value], id: &str) -> Vec<Report<'a>> {
    let report = |pod: &'a Value| {
        let mut containers = items(pod, "/spec/initContainers").iter();
        let container = containers.find(|container| id_of(container) == Some(id))?;
        let mut statuses = items(pod, "/status/initContainerStatuses").iter();
        let end = &statuses.find(|it| it["name"] == container["name"])?["state"]["terminated"];
        let pin = Pin::parse(text(end, "/message")).filter(|_| end["exitCode"] == 0)?;
        Some(Report { pod, pin, ready_since: ready_since(pod) })
    };
    let mut reports: Vec<_> =
        family.iter().filter(|it| !is_ending(it)).filter_map(report).collect();
    reports.sort_by_key(|report| report.ready_since);
    reports
}

pub(crate) fn ready_since(pod: &Value) -> Option<&str> {
    let mut conditions = items(pod, "/status/conditions").iter();
    let ready = conditions.find(|it| it["type"] == "Ready" && it["status"] == "True")?;
    Some(text(ready, "/lastTransitionTime"))
}

fn created(object: &Value) -> &str {
    text(object, "/metadata/creationTimestamp")
}

fn id_of(container: &Value) -> Option<&str> {
    items(container, "/env").iter().find(|it| it["name"] == ID_VARIABLE)?["value"].as_str()
}

fn set_variable(container: &mut Value, name: &str, value: &str) {
    extend(container, "env", "name", [json!({"name": name, "value": value})]);
}

fn extend(holder: &mut Value, list: &str, key: &str, more: impl IntoIterator<Item = Value>) {
    holder[list] = json!(unique_by(key, items(&holder[list], "").iter().cloned().chain(more)));
}
