use serde_json::{Value, json};

use super::*;
use crate::{Served, decode};

fn config(more: Value) -> Value {
    let pod = json!({"containers": [{"name": "web", "image": "shop"}]});
    let mut spec =
        json!({"replicas": 1, "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod}});
    for (key, value) in more.as_object().unwrap() {
        spec[key] = value.clone();
    }
    json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": "a"}, "spec": spec})
}

fn spec(more: Value) -> DeploymentConfigSpec {
    let decoded = decode(&config(more));
    let Some(Served::DeploymentConfig(config)) = decoded.object else { panic!("{decoded:?}") };
    config.spec
}

fn rolling(params: Value) -> Value {
    json!({"strategy": {"rollingParams": params}})
}

fn image_trigger(automatic: bool, container: &str, from: Value) -> Value {
    let params = json!({"automatic": automatic, "containerNames": [container], "from": from});
    json!({"triggers": [{"type": "ImageChange", "imageChangeParams": params}]})
}

#[track_caller]
fn assert_one_problem(object: &Value, expected: &str) {
    let problems = decode(object).problems;
    let found: Vec<_> = problems.iter().map(|it| format!("{:?} {it}", it.severity)).collect();
    assert!(matches!(&found[..], [only] if only.contains(expected)), "{expected}: {found:#?}");
}

#[test]
fn surge_and_unavailability_have_openshifts_defaults_and_rounding() {
    for (params, replicas, surge, unavailable) in [
        (json!({}), 10, 3, 2),
        (json!({}), 1, 1, 0),
        (json!({"maxSurge": 0}), 10, 0, 2),
        (json!({"maxSurge": "0%"}), 1, 0, 1),
        (json!({"maxUnavailable": 0}), 10, 3, 0),
        (json!({"maxSurge": 2}), 10, 2, 0),
        (json!({"maxUnavailable": "50%"}), 5, 0, 2),
        (json!({"maxSurge": "4000000000%"}), 100, i32::MAX - 100, 0),
    ] {
        let limits = spec(rolling(params.clone())).strategy.limits(replicas);
        assert_eq!(limits, Limits { surge, unavailable }, "{params}");
    }
}

#[test]
fn absent_triggers_differ_from_empty_ones() {
    let tag = || json!({"name": "shop"});
    for (more, triggered_by, is_manual) in [
        (json!({}), "config", false),
        (json!({"triggers": null}), "config", false),
        (json!({"triggers": []}), "", true),
        (image_trigger(true, "web", tag()), "image(shop:latest)", false),
        (image_trigger(false, "web", tag()), "", true),
    ] {
        let spec = spec(more);
        assert_eq!(
            (spec.triggered_by().as_str(), spec.awaits_first_request()),
            (triggered_by, is_manual)
        );
    }
}

#[test]
fn each_mistake_in_a_config_is_named_once() {
    let pod = |spec| json!({"template": {"metadata": {"labels": {"app": "a"}}, "spec": spec}});
    let pre = |exec| rolling(json!({"pre": {"failurePolicy": "Abort", "execNewPod": exec}}));
    for (more, expected) in [
        (json!({"replicas": -1}), "Error spec.replicas"),
        (json!({"triggers": []}), "Warning spec.triggers: no trigger"),
        (image_trigger(false, "web", json!({"name": "a:1"})), "Warning spec.triggers: an image"),
        (json!({"template": null}), "Error spec.template: `template` is missing"),
        (json!({"selector": {"app": "b"}}), "Error spec.selector.app: the pods lack"),
        (json!({"selector": {"matchLabels": {"app": "a"}}}), "move the labels up"),
        (json!({"minReadySeconds": 600}), "Error spec.minReadySeconds"),
        (pod(json!({"containers": [{"name": "web", "image": " "}]})), "containers[0].image"),
        (json!({"strategy": {"type": "rolling"}}), "did you mean `Rolling`?"),
        (json!({"strategy": {"type": "RollingUpdate"}}), "choose from Rolling, Recreate, Custom"),
        (json!({"strategy": {"type": "Custom"}}), "Error spec.strategy.customParams.image"),
        (json!({"strategy": {"activeDeadlineSeconds": 60}}), "before its timeout of 600 s"),
        (json!({"strategy": {"recreateParams": {}}}), "Warning spec.strategy.recreateParams"),
        (rolling(json!({"maxSurge": 0, "maxUnavailable": "0%"})), "both 0"),
        (rolling(json!({"maxSurge": "1"})), "Error spec.strategy.rollingParams.maxSurge"),
        (rolling(json!({"maxUnavailable": "101%"})), "up to 100%"),
        (rolling(json!({"timeoutSeconds": 0})), "`timeoutSeconds` cannot be 0"),
        (rolling(json!({"mid": {}})), "Warning spec.strategy.rollingParams.mid: unknown field"),
        (rolling(json!({"pre": {"failurePolicy": "Abort"}})), "exactly one action"),
        (rolling(json!({"post": {"execNewPod": {"command": ["x"]}}})), "post.failurePolicy"),
        (pre(json!({})), "pre.execNewPod.command"),
        (pre(json!({"command": ["x"], "containerName": "wbe"})), "did you mean `web`?"),
        (pre(json!({"command": ["x"], "volumes": ["data"]})), "has no volume `data`"),
        (image_trigger(true, "db", json!({"name": "a:1"})), "containerNames[0]"),
        (image_trigger(true, "web", json!({"name": "quay.io/a:1"})), "from.name"),
        (image_trigger(true, "web", json!({"kind": "DockerImage", "name": "a"})), "from.kind"),
    ] {
        assert_one_problem(&config(more), expected);
    }
}

#[test]
fn a_hook_that_tags_in_another_namespace_has_a_warning() {
    let to = json!({"name": "shop:live", "namespace": "production"});
    let mut config =
        config(rolling(json!({"post": {"failurePolicy": "Abort", "tagImages": [{"to": to}]}})));
    config["metadata"]["namespace"] = json!("staging");
    assert_one_problem(&config, "Warning spec.strategy: a hook may not set `production/shop:live`");
}

#[test]
fn each_mistake_in_a_stream_is_named_once() {
    let from = |kind, name| json!({"tags": [{"name": "a", "from": {"kind": kind, "name": name}}]});
    let policy = |policy| json!({"tags": [{"name": "a", "importPolicy": policy}]});
    for (spec, expected) in [
        (json!({"tags": [{"name": "a"}, {"name": "a"}]}), "Error spec.tags[1].name: two tags"),
        (json!({"tags": [{"name": "a/b"}]}), "not a valid tag"),
        (json!({"lookupPolicy": {"local": true}}), "Warning spec.lookupPolicy.local"),
        (policy(json!({"insecure": true})), "Warning spec.tags[0].importPolicy.insecure"),
        (policy(json!({"scheduled": true})), "Warning spec.tags[0].importPolicy.scheduled"),
        (policy(json!({"importMode": "One"})), "Warning spec.tags[0].importPolicy.importMode"),
        (from("DockerImage", "https://quay.io/a"), "not a valid image"),
        (from("ImageStreamTag", "quay.io/a"), "needs `kind: DockerImage`"),
        (from("ImageStreamImage", "a@sha256:00"), "Warning spec.tags[0].from"),
    ] {
        let stream = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": {"name": "a"}, "spec": spec});
        assert_one_problem(&stream, expected);
    }
}
