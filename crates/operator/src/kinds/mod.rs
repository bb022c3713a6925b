//! A planner for each served kind, and what they share.

mod cron_trigger;
mod function;
mod gateway;
mod http_trigger;
mod resources;

use std::collections::BTreeMap;

use candor_api::{Code, Served, checksum};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::json::fill;
use crate::key::{Key, Resource, text};
use crate::plan::{Cause, Plan, Planner, World};

/// The label by which the operator's watches find its children and their pods.
pub(crate) const MANAGED_LABEL: &str = "candor.run/managed";

pub(crate) fn planner(object: Served) -> Box<dyn Planner> {
    match object {
        Served::Function(function) => Box::new(function),
        Served::HttpTrigger(trigger) => Box::new(trigger),
        Served::CronJobTrigger(trigger) => Box::new(trigger),
    }
}

/// The planner for an object that is malformed, or whose reads have failed.
pub(crate) fn fallback(key: &Key, object: &Value) -> Box<dyn Planner> {
    match http_trigger::Unplanned::asking_for_a_password(key, object) {
        Some(trigger) => Box::new(trigger),
        None => Box::new(KeepChildren),
    }
}

struct KeepChildren;

impl Planner for KeepChildren {
    fn reads(&self) -> Vec<Key> {
        Vec::new()
    }

    fn plan(&self, _: &World<'_>) -> Plan {
        Plan { keeps_others: true, ..Plan::default() }
    }
}

fn key(resource: Resource, beside: &ObjectMeta, name: &str) -> Key {
    resource.key(beside.namespace.as_deref().unwrap_or_default(), name)
}

/// A parent's labels or annotations, less those by which tools track the objects that they made.
fn inherited(pairs: Option<&BTreeMap<String, String>>) -> Value {
    const TRACKING: [&str; 6] = [
        "applyset.kubernetes.io/",
        "argocd.argoproj.io/",
        "candor.run/",
        "kubectl.kubernetes.io/",
        "kustomize.toolkit.fluxcd.io/",
        "meta.helm.sh/",
    ];
    let is_inherited = |key: &str| !TRACKING.iter().any(|prefix| key.starts_with(prefix));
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
    /// A malformed Function may still be serving, so whatever can be read of it is used.
    fn find(world: &World<'_>, key: &Key) -> Result<Self, Cause> {
        let function = world.get(key).ok_or_else(|| {
            Cause::lasting(
                Code::FunctionMissing,
                format_args!("there is no {key} in the namespace {}", key.namespace),
                "deploy that function, or correct spec.function-name",
            )
        })?;
        let spec = serde_json::from_value(candor_api::decode(function).value["spec"].take())
            .unwrap_or_default();
        Ok(Self { port: function::Ports::of(&spec).service, timeout: spec.timeout() })
    }
}

/// `name` if it is short enough, else its start and a digest of the whole.
fn shortened(name: String, longest: usize) -> String {
    if name.len() <= longest { name } else { with_digest(&name, &name, longest) }
}

fn with_digest(start: &str, of: &str, longest: usize) -> String {
    let digest: String =
        checksum(of.as_bytes()).trim_start_matches("sha256:").chars().take(8).collect();
    let start: String = start.chars().take(longest - digest.len() - 1).collect();
    format!("{}-{digest}", start.trim_end_matches(['-', '.']))
}

/// A variable whose value the kubelet must not expand: it reads `$(NAME)` as a reference.
fn literal_variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

/// What the `restricted` Pod Security level asks of a container, with Kubeless's user.
fn restricted() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// States the defaults that the server derives from other fields. It fills them in only once, so
/// they would outlast an edit of the image or the removal of the service account.
fn with_derived_defaults(mut pod: Value) -> Value {
    for list in ["containers", "initContainers"] {
        for container in pod[list].as_array_mut().into_iter().flatten() {
            let (name, digest) = match text(container, "/image").split_once('@') {
                Some((name, _)) => (name, true),
                None => (text(container, "/image"), false),
            };
            let tag = name.rsplit('/').next().and_then(|last| last.split_once(':'));
            let floats = tag.map_or(!digest, |(_, tag)| tag == "latest");
            fill(
                container,
                json!({"imagePullPolicy": if floats { "Always" } else { "IfNotPresent" }}),
            );
        }
    }
    let names = ["serviceAccountName", "serviceAccount"];
    let account = names.iter().find_map(|name| {
        pod[name].as_str().filter(|account| !account.is_empty()).map(str::to_owned)
    });
    names.iter().for_each(|name| pod[name] = json!(account));
    pod
}

fn pull_secret(world: &World<'_>) -> Option<Value> {
    world.settings.pull_secret().map(|name| json!({"name": name}))
}

#[cfg(test)]
mod tests;
