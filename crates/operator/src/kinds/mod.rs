//! A planner for each served kind, and what they share.

mod autoscaler;
mod cron_trigger;
mod failure;
mod former_user;
mod function;
mod gateway;
mod http_trigger;
mod image_stream;
mod ingress_class;
mod model;
mod nats_trigger;
mod pods;
mod resources;
mod rollout;
pub(crate) mod scaling;
mod store;
pub(crate) mod trigger;

use std::collections::BTreeMap;

use candor_api::{Code, Kind, Served, checksum};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::key::{Key, Resource};
use crate::plan::{Cause, Plan, Planner, World};
use crate::status::{Description, Health};

/// The label by which the operator's watches find its children and their pods.
pub(crate) const MANAGED_LABEL: &str = "candor.run/managed";

#[deny(clippy::wildcard_enum_match_arm, reason = "every kind has a planner")]
pub(crate) fn planner(object: Served) -> Box<dyn Planner> {
    match object {
        Served::Function(function) => Box::new(function),
        Served::HttpTrigger(trigger) => Box::new(http_trigger::with_annotated_guard(trigger)),
        Served::CronJobTrigger(trigger) => Box::new(trigger),
        Served::NatsTrigger(trigger) => Box::new(trigger),
        Served::SeldonDeployment(model) => Box::new(model),
        Served::ImageStream(stream) => Box::new(stream),
        Served::DeploymentConfig(config) => Box::new(config),
        _ => Box::new(KeepChildren),
    }
}

/// The planner for an object that is malformed, or whose reads have failed.
pub(crate) fn fallback(key: &Key, object: &Value) -> Box<dyn Planner> {
    match http_trigger::Unplanned::asking_for_a_guard(key, object) {
        Some(trigger) => Box::new(trigger),
        None if key.resource == Resource::DEPLOYMENT_CONFIG => Box::new(rollout::Unplanned),
        None if key.resource == Resource::IMAGE_STREAM => Box::new(image_stream::KeepTags),
        None => Box::new(KeepChildren),
    }
}

/// A kind's own account of how its children are doing.
pub(crate) fn describe(
    kind: Resource,
    health: &Health,
    is_stalled: bool,
    is_applied: bool,
    children: &[Value],
) -> Description {
    if kind == Resource::of(Kind::SeldonDeployment) {
        return model::describe(health, is_stalled, is_applied, children);
    }
    let deployment = children.iter().find(|child| child["kind"] == Resource::DEPLOYMENT.kind);
    let count = |field: &str| deployment.map(|pods| pods["status"][field].as_i64().unwrap_or(0));
    let fields = json!({
        "replicas": count("replicas"), "readyReplicas": count("readyReplicas"),
        "selector": deployment.filter(|_| kind == Resource::FUNCTION).and_then(crate::scale::selector),
        "asleep": scaling::asleep(children),
    });
    Description { fields, conditions: Vec::new() }
}

struct KeepChildren;

impl Planner for KeepChildren {
    fn reads(&self) -> Vec<Key> {
        Vec::new()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let earlier = |field: &str| (field.to_owned(), world.parent["status"][field].clone());
        let status =
            ["revision", "lastGoodRevision", trigger::BOUND].map(earlier).into_iter().collect();
        let mut plan = Plan { keeps_others: true, status, ..Plan::default() };
        if let Some(failure) = failure::Failure::recorded(world.parent) {
            failure.report(&mut plan);
        }
        plan
    }
}

fn key(resource: Resource, beside: &ObjectMeta, name: &str) -> Key {
    resource.key(beside.namespace.as_deref().unwrap_or_default(), name)
}

/// Whether a label or annotation reaches children. Those by which tools track objects do not.
pub fn is_inherited(key: &str) -> bool {
    const TRACKING: [&str; 6] = [
        "applyset.kubernetes.io/",
        "argocd.argoproj.io/",
        "candor.run/",
        "kubectl.kubernetes.io/",
        "kustomize.toolkit.fluxcd.io/",
        "meta.helm.sh/",
    ];
    !TRACKING.iter().any(|prefix| key.starts_with(prefix))
}

fn inherited(pairs: Option<&BTreeMap<String, String>>) -> Value {
    Value::Object(
        pairs
            .into_iter()
            .flatten()
            .filter(|(key, _)| is_inherited(key))
            .map(|(key, value)| (key.clone(), json!(value)))
            .collect(),
    )
}

/// The labels of a trigger's children. Clients take whatever has the label `function` for the function itself.
fn trigger_labels(trigger: &ObjectMeta) -> Value {
    let mut labels = inherited(trigger.labels.as_ref());
    crate::json::remove(&mut labels, "function");
    labels["created-by"] = json!("kubeless");
    labels
}

/// The Function that a trigger calls.
struct Target {
    port: u16,
    timeout: std::time::Duration,
}

impl Target {
    fn reads(trigger: &ObjectMeta, function: &str) -> [Key; 2] {
        [Resource::FUNCTION, Resource::SERVICE].map(|resource| key(resource, trigger, function))
    }

    fn find(world: &World<'_>, key: &Key) -> Result<Self, Cause> {
        let function = world.get(key).ok_or_else(|| {
            Cause::lasting(
                Code::FunctionMissing,
                format_args!("there is no {key} in the namespace {}", key.namespace),
                "deploy that function, or correct spec.function-name",
            )
        })?;
        Ok(Self::of(function, world.get(&Resource::SERVICE.key(&key.namespace, &key.name))))
    }

    /// A Function with a bad edit still serves as it did before, so its Service has the last word.
    fn of(function: &Value, service: Option<&Value>) -> Self {
        let spec = serde_json::from_value(candor_api::decode(function).value["spec"].take())
            .unwrap_or_default();
        let served = service
            .and_then(|service| u16::try_from(service["spec"]["ports"][0]["port"].as_u64()?).ok());
        Self { port: served.unwrap_or(function::Ports::of(&spec).service), timeout: spec.timeout() }
    }
}

/// `name` if it is short enough, else its start and a digest of the whole.
pub(crate) fn shortened(name: String, longest: usize) -> String {
    if name.len() <= longest { name } else { with_digest(&name, &name, longest) }
}

fn with_digest(start: &str, of: &str, longest: usize) -> String {
    let digest: String =
        checksum(of.as_bytes()).trim_start_matches("sha256:").chars().take(8).collect();
    let start: String = start.chars().take(longest - digest.len() - 1).collect();
    format!("{}-{digest}", start.trim_end_matches(['-', '.']))
}

#[cfg(test)]
mod adoption_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod trigger_tests;
