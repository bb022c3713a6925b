//! A container's resources: from the manifest, then a LimitRange, then the cluster's defaults.

use candor_api::Quantity;
use serde_json::{Value, json};

use crate::json::fill;
use crate::key::{Key, Resource, items, text};
use crate::plan::World;

/// What a container is for, as the settings call it.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Function,
    Install,
    Model,
    Executor,
    Trigger,
}

/// What [`complete`] looks at.
pub(super) fn reads(namespace: Option<&str>) -> [Key; 3] {
    let namespace = namespace.unwrap_or_default();
    [
        Resource::LIMIT_RANGE.key(namespace, ""),
        Resource::QUOTA.key(namespace, ""),
        Resource::PRIORITY_CLASS.key("", ""),
    ]
}

/// Adds a request wherever neither the manifest nor Kubernetes would set one. A limit is added only
/// if an administrator set it, or if `pod` would be refused without it.
pub(super) fn complete(mut resources: Value, role: Role, pod: &Value, world: &World<'_>) -> Value {
    let role = match role {
        Role::Function => "function",
        Role::Install => "install",
        Role::Model => "model",
        Role::Executor => "executor",
        Role::Trigger => "trigger",
    };
    let [ranges, quotas, classes] =
        reads(world.parent["metadata"]["namespace"].as_str()).map(|key| world.all(&key));
    let ranges = || ranges.iter().flat_map(|range| items(range, "/spec/limits"));
    let class = priority_class(pod, classes);
    for name in ["cpu", "memory"] {
        let of_containers = || ranges().filter(|range| range["type"] == "Container");
        let ranged = |field: &str| of_containers().find_map(|range| range[field][name].as_str());
        // With a limit and no request, Kubernetes requests the limit.
        if !resources["limits"][name].is_null() || ranged("default").is_some() {
            continue;
        }
        let [request, limit] = ["requests", "limits"].map(|bound| format!("{role}.{bound}.{name}"));
        let given = resources["requests"][name].as_str().or(ranged("defaultRequest"));
        let added = if given.is_none() { world.settings.resource(&request) } else { None };

        let counts_it = |quota: &Value| !quota["spec"]["hard"][format!("limits.{name}")].is_null();
        let bounds_it = |range: &Value| {
            !range["max"][name].is_null() || !range["maxLimitRequestRatio"][name].is_null()
        };
        let is_demanded = quotas.iter().any(|quota| counts_it(quota) && covers(quota, pod, class))
            || ranges().any(bounds_it);
        let amount = |text: &&str| text.parse::<Quantity>().ok();
        let limit = (is_demanded || world.settings.is_set(&limit))
            .then(|| world.settings.resource(&limit))
            .flatten()
            .and_then(|limit| given.or(added).into_iter().chain([limit]).max_by_key(amount));
        let additions = [("requests", added), ("limits", limit)]
            .map(|(bound, value)| value.map(|value| json!({bound: {name: value}})));
        additions.into_iter().flatten().for_each(|addition| fill(&mut resources, addition));
    }
    resources
}

/// The one that the pod names, or else the one that admission would give it.
fn priority_class<'a>(pod: &'a Value, classes: &'a [Value]) -> Option<&'a str> {
    let defaults = classes.iter().filter(|class| class["globalDefault"] == true);
    let default = defaults.min_by_key(|class| class["value"].as_i64());
    let named = pod["priorityClassName"].as_str().filter(|name| !name.is_empty());
    named.or(default.map(|class| text(class, "/metadata/name")))
}

/// Whether the pod is within all of a quota's scopes. No pod of ours has a deadline of its own.
fn covers(quota: &Value, pod: &Value, class: Option<&str>) -> bool {
    let matches = |scope: &str, expression: &Value| match scope {
        "Terminating" | "BestEffort" => false,
        "CrossNamespacePodAffinity" => looks_at_other_namespaces(&pod["affinity"]),
        "PriorityClass" => {
            let is_listed = items(expression, "/values").iter().any(|it| it.as_str() == class);
            match text(expression, "/operator") {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => class.is_none(),
                _ => class.is_some(),
            }
        }
        _ => true,
    };
    let expressions = items(quota, "/spec/scopeSelector/matchExpressions");
    items(quota, "/spec/scopes").iter().all(|scope| matches(text(scope, ""), &Value::Null))
        && expressions.iter().all(|it| matches(text(it, "/scopeName"), it))
}

fn looks_at_other_namespaces(affinity: &Value) -> bool {
    let mut terms = ["podAffinity", "podAntiAffinity"].into_iter().flat_map(|kind| {
        let preferred = items(&affinity[kind], "/preferredDuringSchedulingIgnoredDuringExecution");
        let required = items(&affinity[kind], "/requiredDuringSchedulingIgnoredDuringExecution");
        preferred.iter().map(|it| &it["podAffinityTerm"]).chain(required)
    });
    terms.any(|it| !items(it, "/namespaces").is_empty() || it["namespaceSelector"].is_object())
}
