//! Hands a workload's replicas to the activator, and takes them back.

use candor_api::Code;
use candor_api::scaling::{LABEL, LOAD_PORT, LOAD_PORT_VARIABLE, MIN_REPLICAS, Scaling};
use serde_json::{Value, json};

use super::model::SPLITTER_LABEL;
use super::pods::literal_variable;
use crate::fields::digest;
use crate::json::{remove, unique_by};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, Child, Plan, Wish, World};
use crate::revisions;
use crate::status::Health;

/// A digest of the pod template, by which to tell a new version.
const VERSION: &str = "candor.run/version";
/// The replicas that we gave this version, until the activator changes them.
const FIRST_REPLICAS: &str = "candor.run/first-replicas";

/// A function, or one predictor of a model.
pub(super) struct Workload<'a> {
    pub(super) scaling: Scaling,
    pub(super) service: &'a str,
    pub(super) deployments: Vec<&'a str>,
    /// The Deployment that takes the calls, and the container in it that counts them.
    pub(super) entrance: (&'a str, &'a str),
}

pub(super) fn autoscalers(namespace: Option<&str>) -> Key {
    Resource::AUTOSCALER.key(namespace.unwrap_or_default(), "")
}

/// The scaling for a Deployment whose manifest asks for none any more. While it has no pod, only
/// the activator can hold its calls, so it stays on demand until it has woken.
pub(super) fn until_awake(
    deployment: &str,
    children: &[Value],
    plan: &mut Plan,
) -> Option<Scaling> {
    let present = revisions::find(children, Resource::DEPLOYMENT, deployment)?;
    if !is_on_demand(present) || present["status"]["availableReplicas"].as_i64() > Some(0) {
        return None;
    }
    let awaited = format!("deployment/{deployment} is waking before it stops scaling on demand");
    plan.rollout.health = Some(Health::Progressing(awaited));
    Scaling::of([&[(MIN_REPLICAS.to_owned(), "1".to_owned())].into()])
}

impl Workload<'_> {
    /// Labels its children for the activator, unless an autoscaler has a claim on them.
    pub(super) fn mark(&self, plan: &mut Plan, world: &World<'_>) {
        let conflict = self.conflict(world);
        let is_main = |key: &Key| key.resource == Resource::SERVICE && key.name == self.service;
        let main = bodies(plan).find(|(key, _)| is_main(key));
        let selector = main.map(|(_, service)| service["spec"]["selector"].clone());
        for (key, body) in bodies(plan) {
            let is_ours = key.resource == Resource::DEPLOYMENT
                && self.deployments.contains(&key.name.as_str());
            let wakes = key.resource == Resource::SERVICE
                && selector.as_ref() == Some(&body["spec"]["selector"]);
            if is_ours {
                remove(&mut body["spec"], "replicas");
            }
            if conflict.is_some() || !(is_ours || wakes) {
                continue;
            }
            body["metadata"]["labels"][LABEL] = json!(self.service);
            if is_main(key) {
                for (name, value) in self.scaling.annotations() {
                    body["metadata"]["annotations"][name] = json!(value);
                }
            } else if is_ours {
                body["spec"]["replicas"] = json!(self.scaling.min_replicas.max(1));
                if key.name == self.entrance.0 {
                    self.count_calls(&mut body["spec"]["template"]);
                }
            }
        }
        plan.obstacle = plan.obstacle.take().or(conflict);
    }

    fn count_calls(&self, template: &mut Value) {
        template["metadata"]["labels"][LABEL] = json!(self.service);
        let containers = template["spec"]["containers"].as_array_mut().into_iter().flatten();
        for container in containers.filter(|container| container["name"] == self.entrance.1) {
            let ours = literal_variable(LOAD_PORT_VARIABLE, &LOAD_PORT.to_string());
            let variables = items(container, "/env").iter().cloned().chain([ours]);
            container["env"] = json!(unique_by("name", variables));
        }
    }

    /// One that is the object's own child is about to be pruned.
    fn conflict(&self, world: &World<'_>) -> Option<Cause> {
        let parent = world.parent;
        let is_rival = |autoscaler: &&Value| {
            let target = &autoscaler["spec"]["scaleTargetRef"];
            let mut owners = items(autoscaler, "/metadata/ownerReferences").iter();
            let aims_here = match text(target, "/kind") {
                "Deployment" => self.deployments.contains(&text(target, "/name")),
                kind => parent["kind"] == kind && parent["metadata"]["name"] == target["name"],
            };
            aims_here && !owners.any(|owner| owner["uid"] == parent["metadata"]["uid"])
        };
        let all = world.all(&autoscalers(parent["metadata"]["namespace"].as_str()));
        let rival = Resource::AUTOSCALER.key_of(all.iter().find(is_rival)?);
        Some(Cause::lasting(
            Code::AutoscalerConflict,
            format_args!("{rival} sets its replicas, so it does not scale on demand"),
            format_args!("delete {rival}, or remove the candor.run annotations for scaling"),
        ))
    }
}

fn bodies(plan: &mut Plan) -> impl Iterator<Item = (&Key, &mut Value)> {
    plan.children.iter_mut().filter_map(|Child { key, wish }| match wish {
        Wish::Apply(body) => Some((&*key, body)),
        _ => None,
    })
}

pub(crate) fn is_on_demand(deployment: &Value) -> bool {
    !deployment["metadata"]["labels"][LABEL].is_null()
}

/// The status field `asleep`, for an object that scales on demand. A model's splitter never sleeps.
pub(super) fn asleep(children: &[Value]) -> Option<bool> {
    let deployments = children.iter().filter(|child| {
        child["kind"] == Resource::DEPLOYMENT.kind
            && child["spec"]["selector"]["matchLabels"][SPLITTER_LABEL].is_null()
    });
    let sleeps =
        |deployment: &Value| is_on_demand(deployment) && deployment["spec"]["replicas"] == 0;
    deployments.clone().any(is_on_demand).then(|| deployments.into_iter().all(sleeps))
}

/// Settles who sets each Deployment's replicas, given how it is now.
///
/// We state them for an unproven version, in the same write, so it starts even if the last slept.
/// We go on until the activator has changed them, since the server resets a field that nobody owns.
pub(crate) fn share_replicas(plan: &mut Plan, present: impl Fn(&Key) -> Option<Value>) {
    let is_unproven = plan.rollout.is_unproven;
    for (key, body) in bodies(plan).filter(|(key, _)| key.resource == Resource::DEPLOYMENT) {
        let present = present(key).unwrap_or_default();
        let replicas = present["spec"]["replicas"].as_u64();
        if !is_on_demand(body) {
            // Nobody would wake it again, and it may have gone to sleep since we last saw it.
            if is_on_demand(&present) && body["spec"]["replicas"].is_null() {
                body["spec"]["replicas"] = json!(replicas.max(Some(1)));
            }
            continue;
        }
        let (version, notes) =
            (digest(&body["spec"]["template"]), &present["metadata"]["annotations"]);
        let stated = match is_on_demand(&present) && (notes[VERSION] == version || !is_unproven) {
            true => replicas.filter(|now| text(&notes[FIRST_REPLICAS], "").parse() == Ok(*now)),
            false => replicas.max(body["spec"]["replicas"].as_u64()),
        };
        body["spec"]["replicas"] = json!(stated);
        body["metadata"]["annotations"][FIRST_REPLICAS] = json!(stated.map(|it| it.to_string()));
        body["metadata"]["annotations"][VERSION] = json!(version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::drop_nulls;

    /// Applies a version as the server would, and gives the replicas that were stated.
    fn apply(present: &mut Value, image: &str, label: Option<&str>) -> Option<u64> {
        let spec = json!({"replicas": label.map(|_| 1), "template": {"image": image}});
        let wish = Wish::Apply(json!({"metadata": {"labels": {LABEL: label}}, "spec": spec}));
        let children = vec![Child { key: Resource::DEPLOYMENT.key("ns", "f"), wish }];
        let mut plan = Plan { children, ..Plan::default() };
        plan.rollout.is_unproven = image != "proven";
        share_replicas(&mut plan, |_| Some(present.clone()));
        let mut body = bodies(&mut plan).next().unwrap().1.take();
        drop_nulls(&mut body);
        let stated = body["spec"]["replicas"].as_u64();
        body["spec"]["replicas"] = json!(stated.or(present["spec"]["replicas"].as_u64()));
        *present = body;
        stated
    }

    #[test]
    fn replicas_are_ours_from_a_new_version_until_the_activator_changes_them() {
        let mut present = json!({"spec": {"replicas": 6}});
        for (what, scaled_to, image, label, stated) in [
            ("opting in loses no pod", None, "a", Some("f"), Some(6)),
            ("nor does the next look", None, "a", Some("f"), Some(6)),
            ("the activator takes over", Some(2), "a", Some("f"), None),
            ("for good", Some(6), "a", Some("f"), None),
            ("it may sleep", Some(0), "a", Some("f"), None),
            ("a proven version wakes nothing", None, "proven", Some("f"), None),
            ("a new version starts", None, "b", Some("f"), Some(1)),
            ("opting out wakes it", Some(0), "b", None, Some(1)),
            ("and then nothing is stated", None, "b", None, None),
            ("it opts in again", None, "b", Some("f"), Some(1)),
            ("and out, while the activator may be scaling down", None, "b", None, Some(1)),
        ] {
            scaled_to.into_iter().for_each(|count| present["spec"]["replicas"] = json!(count));
            assert_eq!(apply(&mut present, image, label), stated, "{what}");
        }
    }
}
