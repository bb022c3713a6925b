//! What adoption and an upgrade keep: limits, labels, users, and the pods of triggers.

use candor_api::Settings;

use super::resources::{Role, complete, reads};
use super::*;
use crate::json::merged;
use crate::plan::Need;
use crate::revisions::Turn;

/// The cluster around one object.
#[derive(Default)]
struct Scene {
    image: &'static str,
    observed: Vec<(Key, Value)>,
    children: Vec<Value>,
    /// Answers every fresh read of its kind.
    foreign: Option<Value>,
    has_turn: bool,
}

impl Scene {
    fn plan(&self, parent: &Value) -> Plan {
        let settings = Settings::default();
        let mut world = World::new(self.image, &settings, parent, jiff::Timestamp::UNIX_EPOCH);
        world
            .observed
            .extend(self.observed.iter().map(|(key, it)| (key.clone(), vec![it.clone()])));
        world.answers.children = Some(self.children.clone());
        world.answers.family = Some(self.children.clone());
        world.answers.upgrade_turn = Some(self.has_turn);
        let planner = planner(candor_api::decode(parent).object.unwrap());
        loop {
            let mut plan = planner.plan(&world);
            match plan.need.take() {
                None => return plan,
                Some(Need::Fresh(key)) => {
                    let found = self.foreign.clone().filter(|it| it["kind"] == key.resource.kind);
                    world.answers.fresh.insert(key, found);
                }
                Some(Need::FreshPods(labels)) => {
                    drop(world.answers.fresh_pods.insert(labels, vec![]))
                }
                Some(other) => panic!("{other:?}"),
            }
        }
    }

    fn child(&self, parent: &Value, resource: Resource, name: &str) -> Value {
        let body = self.plan(parent).body(resource, name).unwrap().clone();
        merged(body, json!({"kind": resource.kind, "metadata": {"name": name}}))
    }
}

fn object(kind: &str, spec: Value) -> Value {
    let api_version = if kind == "SeldonDeployment" {
        "machinelearning.seldon.io/v1"
    } else {
        "kubeless.io/v1beta1"
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": "shop"}, "spec": spec})
}

fn function(pod: Value) -> Value {
    let deployment = json!({"spec": {"template": {"spec": pod}}});
    object(
        "Function",
        json!({"runtime": "python3.12", "handler": "a.b", "function": "c", "deployment": deployment}),
    )
}

fn model() -> Value {
    let containers = json!([{"name": "r", "image": "r"}, {"name": "m", "image": "m"}]);
    let graph = json!({"name": "r", "type": "ROUTER", "children": [{"name": "m"}]});
    let predictor = json!({"name": "p", "graph": graph, "componentSpecs": [{"spec": {"containers": containers}}]});
    object("SeldonDeployment", json!({"predictors": [predictor]}))
}

#[test]
fn a_limit_is_added_only_where_it_is_set_or_demanded() {
    let quota =
        |more| json!({"quota": {"spec": merged(more, json!({"hard": {"limits.memory": "9Gi"}}))}});
    let scoped = |operator: &str| {
        let expression =
            json!({"scopeName": "PriorityClass", "operator": operator, "values": ["high"]});
        quota(json!({"scopeSelector": {"matchExpressions": [expression]}}))
    };
    let range = |limit| json!({"range": {"spec": {"limits": [merged(limit, json!({"type": "Container"}))]}}});
    let high = json!({"pod": {"priorityClassName": "high"}});
    let by_default = json!({"class": {"metadata": {"name": "high"}, "globalDefault": true}});
    let far = json!({"pod": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["b"]}]}}}});
    let cross = quota(json!({"scopes": ["CrossNamespacePodAffinity"]}));
    for (given, expected) in [
        (json!({}), "64Mi none"),
        (json!({"setting": "2Gi"}), "64Mi 2Gi"),
        (json!({"written": {"limits": {"memory": "32Mi"}}}), "none 32Mi"),
        (json!({"quota": {"spec": {"hard": {"limits.cpu": "1", "memory": "1Gi"}}}}), "64Mi none"),
        (quota(json!({})), "64Mi 512Mi"),
        (merged(quota(json!({})), json!({"setting": ""})), "64Mi none"),
        (merged(quota(json!({})), json!({"written": {"requests": {"memory": "2Gi"}}})), "2Gi 2Gi"),
        (quota(json!({"scopes": ["NotTerminating", "NotBestEffort"]})), "64Mi 512Mi"),
        (quota(json!({"scopes": ["Terminating", "NotBestEffort"]})), "64Mi none"),
        (scoped("In"), "64Mi none"),
        (scoped("NotIn"), "64Mi 512Mi"),
        (merged(scoped("In"), high.clone()), "64Mi 512Mi"),
        (merged(scoped("In"), by_default), "64Mi 512Mi"),
        (merged(scoped("DoesNotExist"), high), "64Mi none"),
        (cross.clone(), "64Mi none"),
        (merged(cross, far), "64Mi 512Mi"),
        (merged(quota(json!({})), range(json!({"default": {"memory": "1Gi"}}))), "none none"),
        (merged(quota(json!({})), range(json!({"defaultRequest": {"memory": "1Gi"}}))), "none 1Gi"),
        (range(json!({"type": "Pod", "max": {"memory": "4Gi"}})), "64Mi 512Mi"),
    ] {
        let set = given["setting"].as_str().map(|it| ("function.limits.memory".into(), it.into()));
        let (settings, parent) =
            (Settings::parse(set.into_iter().collect()).0, function(json!({})));
        let mut world = World::new("", &settings, &parent, jiff::Timestamp::UNIX_EPOCH);
        let objects =
            ["range", "quota", "class"].map(|name| Vec::from_iter(given.get(name).cloned()));
        world.observed.extend(reads(Some("shop")).into_iter().zip(objects));
        let got = complete(given["written"].clone(), Role::Function, &given["pod"], &world);
        let got = ["requests", "limits"].map(|it| got[it]["memory"].as_str().unwrap_or("none"));
        assert_eq!(got.join(" "), expected, "{given}");
    }
}

#[test]
fn a_model_has_seldons_labels_but_not_in_its_selector() {
    let deployment = Scene::default().child(&model(), Resource::DEPLOYMENT, "a-p-0-r-m");
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    assert_eq!(labels["app.kubernetes.io/managed-by"], "seldon-core");
    for name in ["seldon.io/router", "seldon.io/model", "fluentd"] {
        assert_eq!(labels[name], "true", "{name}");
    }
    assert!(labels["seldon.io/shadow"].is_null() && !deployment.to_string().contains("limits"));
    let selector = deployment["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let selected = ["seldon-app", "seldon-app-svc-m", "seldon-app-svc-r", "seldon-deployment-id"];
    assert_eq!(Vec::from_iter(selector.keys()), selected);
}

#[test]
fn only_an_adopted_workload_gets_its_former_user() {
    let own_image = function(json!({"containers": [{"image": "mine"}]}));
    let user_of = |it: &Value| it["spec"]["template"]["spec"]["securityContext"].clone();
    for (parent, name, user) in [
        (own_image, "a", json!({"runAsUser": 1000, "fsGroup": 1000})),
        (model(), "a-p-0-r-m", json!({"runAsUser": 8888})),
    ] {
        let plan = |scene: Scene| scene.child(&parent, Resource::DEPLOYMENT, name);
        let ours = plan(Scene::default());
        assert_eq!(user_of(&ours), Value::Null);
        assert_eq!(user_of(&plan(Scene { children: vec![ours], ..Scene::default() })), Value::Null);

        let owner =
            json!({"apiVersion": parent["apiVersion"], "kind": parent["kind"], "name": "a"});
        let theirs = json!({
            "kind": "Deployment", "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"template": {"spec": {"securityContext": user}}},
        });
        let adopted = plan(Scene { foreign: Some(theirs), ..Scene::default() });
        assert_eq!(user_of(&adopted), user);
        assert_eq!(user_of(&plan(Scene { children: vec![adopted], ..Scene::default() })), user);
    }
}

#[test]
fn a_functions_own_affinity_replaces_the_default() {
    let affinity = |pod| {
        let deployment = Scene::default().child(&function(pod), Resource::DEPLOYMENT, "a");
        deployment["spec"]["template"]["spec"]["affinity"].clone()
    };
    assert!(affinity(json!({}))["podAntiAffinity"].is_object());
    let own = json!({"nodeAffinity": {}});
    assert_eq!(affinity(json!({"affinity": own})), own);
}

#[test]
fn a_trigger_is_deleted_only_after_a_function_that_it_was_seen_with() {
    let orphan = (Resource::SERVICE.key("shop", "f"), json!({"metadata": {}}));
    let back = Some(json!({"kind": "Function"}));
    for (seen_with, scene, is_deleted) in [
        (Some("f"), Scene::default(), true),
        (None, Scene::default(), false),
        (Some("former"), Scene::default(), false),
        (Some("f"), Scene { observed: vec![orphan], ..Scene::default() }, false),
        (Some("f"), Scene { foreign: back, ..Scene::default() }, false),
    ] {
        let mut trigger = object("HTTPTrigger", json!({"function-name": "f"}));
        trigger["status"] = json!({"function": seen_with});
        assert_eq!(scene.plan(&trigger).deletes_parent, is_deleted, "{seen_with:?}");
    }
}

#[test]
fn a_triggers_pods_wait_for_their_turn_unless_it_is_edited() {
    let target = merged(function(json!({})), json!({"metadata": {"labels": {"x": "y"}}}));
    let scene = |image, has_turn, children: &[Value]| {
        let pods = Scene { image: if has_turn { image } else { "old" }, ..Scene::default() };
        let counts = json!({"status": {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "observedGeneration": 1}, "metadata": {"generation": 1}});
        let pods = merged(pods.child(&target, Resource::DEPLOYMENT, "a"), counts.clone());
        let observed = vec![
            (Resource::FUNCTION.key("shop", "a"), target.clone()),
            (Resource::FUNCTION.key("shop", ""), target.clone()),
            (Resource::DEPLOYMENT.key("shop", "a"), pods),
        ];
        let children = children.iter().map(|it| merged(it.clone(), counts.clone())).collect();
        Scene { image, observed, children, has_turn, foreign: None }
    };
    let schedule = object("CronJobTrigger", json!({"function-name": "a", "schedule": "@daily"}));
    let consumer = object(
        "NATSTrigger",
        json!({"topic": "t", "functionSelector": {"matchLabels": {"x": "y"}}}),
    );
    for (trigger, resource, name, edit) in [
        (&schedule, Resource::CRON_JOB, "trigger-a", json!({"payload": 1})),
        (&consumer, Resource::DEPLOYMENT, "nats-trigger-a", json!({"topic": "u"})),
    ] {
        let old = [scene("old", false, &[]).child(trigger, resource, name)];
        let is_new = |trigger: &Value, has_turn| {
            let child = scene("new", has_turn, &old).child(trigger, resource, name);
            child.to_string().contains(r#""image":"new""#)
        };
        let edited = merged(json!({"spec": edit}), trigger.clone());
        let moves = [is_new(trigger, false), is_new(trigger, true), is_new(&edited, false)];
        assert_eq!(moves, [false, true, true], "{name}");
        if resource == Resource::DEPLOYMENT {
            assert_eq!(scene("new", false, &old).plan(trigger).rollout.turn, Turn::Awaited);
        }
    }
}
