//! A revision's pod template: when two are the same, and what Candor adds.

use candor_api::Quantity;
use serde_json::{Value, json};

use crate::json::fill;

/// Long enough for proxies and ingress controllers to hear that a pod is leaving.
const STOP_DELAY_SECONDS: i64 = 5;
const DEFAULT_GRACE_SECONDS: i64 = 30;

/// Fields whose zero differs from their absence. Clients drop every other zero, or write it in.
const TELLING_ZEROS: [&str; 16] = [
    "allowPrivilegeEscalation",
    "automountServiceAccountToken",
    "defaultMode",
    "enableServiceLinks",
    "fsGroup",
    "hostUsers",
    "labelSelector",
    "mode",
    "namespaceSelector",
    "priority",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "storageClassName",
    "terminationGracePeriodSeconds",
    "tolerationSeconds",
];

/// The template without what a round trip through a typed client changes. For comparing only.
pub(super) fn normalised(template: &Value) -> Value {
    let mut template = template.clone();
    normalise("", &mut template);
    template
}

/// Returns whether the field says anything.
fn normalise(field: &str, value: &mut Value) -> bool {
    match (field, &mut *value) {
        // An empty label is a label.
        ("labels" | "annotations" | "nodeSelector" | "matchLabels", Value::Object(map)) => {
            return !map.is_empty();
        }
        ("limits" | "requests", Value::Object(map)) => map.values_mut().for_each(as_amount),
        ("sizeLimit" | "divisor", _) => as_amount(value),
        (_, Value::Object(map)) => map.retain(|field, value| normalise(field, value)),
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| _ = normalise("", item)),
        _ => {}
    }
    let is_zero = match value {
        Value::Null => return false,
        Value::Bool(flag) => !*flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    };
    !is_zero || TELLING_ZEROS.contains(&field)
}

fn as_amount(value: &mut Value) {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Ok(quantity) = text.parse::<Quantity>() {
        *value = json!(quantity.millis());
    }
}

pub(super) fn containers(template: &Value) -> impl Iterator<Item = &Value> {
    let list = |pointer| crate::key::items(template, pointer);
    list("/spec/initContainers").iter().chain(list("/spec/containers"))
}

pub(super) fn edit_containers(template: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut);
        containers.into_iter().flatten().filter(|it| it.is_object()).for_each(&mut edit);
    }
}

/// Kubernetes signals a pod at the moment that it starts to take it out of its Services, so a
/// program that stops promptly refuses the calls that are still sent to it. This holds the signal
/// back, and adds the delay to the time that the program has to stop.
pub(super) fn delay_stop(pod: &mut Value) {
    let grace = pod["terminationGracePeriodSeconds"].as_i64().unwrap_or(DEFAULT_GRACE_SECONDS);
    let containers = pod["containers"].as_array_mut().into_iter().flatten();
    let mut prompt = containers.filter(|it| it["lifecycle"]["preStop"].is_null()).peekable();
    if grace <= 0 || prompt.peek().is_none() {
        return;
    }
    let delay = json!({"lifecycle": {"preStop": {"sleep": {"seconds": STOP_DELAY_SECONDS}}}});
    prompt.for_each(|container| fill(container, delay.clone()));
    pod["terminationGracePeriodSeconds"] = json!(grace.saturating_add(STOP_DELAY_SECONDS));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_of_meaning_tells_templates_apart() {
        for (one, other, is_same) in [
            (json!({}), json!({"resources": {}, "creationTimestamp": null, "env": []}), true),
            (json!({"env": [{"name": "A", "value": ""}]}), json!({"env": [{"name": "A"}]}), true),
            (json!({"tty": false, "probe": {"initialDelaySeconds": 0}}), json!({}), true),
            (json!({"limits": {"cpu": 0.5}}), json!({"limits": {"cpu": "500m"}}), true),
            (json!({"limits": {"memory": "1024Mi"}}), json!({"limits": {"memory": "1Gi"}}), true),
            (json!({"divisor": "0", "labels": {}}), json!({}), true),
            (json!({"limits": {"cpu": "1"}}), json!({"limits": {"cpu": "2"}}), false),
            (json!({"args": [""]}), json!({}), false),
            (json!({"labels": {"canary": ""}}), json!({}), false),
            (json!({"securityContext": {"runAsUser": 0}}), json!({}), false),
            (json!({"automountServiceAccountToken": false}), json!({}), false),
            (json!({"namespaceSelector": {}}), json!({}), false),
        ] {
            assert_eq!(normalised(&one) == normalised(&other), is_same, "{one} {other}");
        }
    }

    #[test]
    fn the_delay_takes_no_time_from_the_program_and_yields_to_its_own() {
        let own = json!({"lifecycle": {"preStop": {"exec": {"command": ["drain"]}}}});
        let mut pod = json!({"containers": [{}, own], "terminationGracePeriodSeconds": 2});
        delay_stop(&mut pod);
        assert_eq!(pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"], 5);
        assert_eq!(
            (&pod["containers"][1], &pod["terminationGracePeriodSeconds"]),
            (&own, &json!(7))
        );

        let at_once = json!({"containers": [{}], "terminationGracePeriodSeconds": 0});
        for written in [at_once, json!({"containers": [own]})] {
            let mut pod = written.clone();
            delay_stop(&mut pod);
            assert_eq!(pod, written);
        }
    }
}
