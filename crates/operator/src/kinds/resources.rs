//! A container's resources: from the manifest, then a LimitRange, then the cluster's defaults.

use candor_api::Quantity;
use serde_json::{Value, json};

use crate::json::fill;
use crate::key::{Key, Resource, items};
use crate::plan::World;

/// What a container is for, as the settings call it.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Function,
    Install,
    Model,
    Executor,
}

pub(super) fn limit_ranges(namespace: Option<&str>) -> Key {
    Resource::LIMIT_RANGE.key(namespace.unwrap_or_default(), "")
}

/// Adds a default wherever neither the manifest nor Kubernetes would set a value, so that a quota
/// that demands one is satisfied.
pub(super) fn complete(
    mut resources: Value,
    role: Role,
    namespace: Option<&str>,
    world: &World<'_>,
) -> Value {
    let role = match role {
        Role::Function => "function",
        Role::Install => "install",
        Role::Model => "model",
        Role::Executor => "executor",
    };
    let ranges =
        world.all(&limit_ranges(namespace)).iter().flat_map(|range| items(range, "/spec/limits"));
    let ranges: Vec<_> = ranges.filter(|range| range["type"] == "Container").collect();
    for name in ["cpu", "memory"] {
        let ranged = |field: &str| ranges.iter().find_map(|range| range[field][name].as_str());
        let default = |bound: &str| world.settings.resource(&format!("{role}.{bound}.{name}"));
        // With a limit and no request, Kubernetes requests the limit.
        if !resources["limits"][name].is_null() || ranged("default").is_some() {
            continue;
        }
        let given = resources["requests"][name].as_str().or(ranged("defaultRequest"));
        let added = if given.is_none() { default("requests") } else { None };
        let amount = |text: &&str| text.parse::<Quantity>().ok();
        let limit = default("limits")
            .and_then(|limit| given.or(added).into_iter().chain([limit]).max_by_key(amount));
        let additions = [("requests", added), ("limits", limit)]
            .map(|(bound, value)| value.map(|value| json!({bound: {name: value}})));
        additions.into_iter().flatten().for_each(|addition| fill(&mut resources, addition));
    }
    resources
}
