//! The planner on whole objects. `simulation` tests the machine behind it.

use candor_api::{Served, Settings};
use jiff::Timestamp;

use super::state::Record;
use super::*;
use crate::json::merged;

fn config(spec: Value) -> Value {
    let container = json!({
        "name": "web", "image": "shop:1", "workingDir": "/app",
        "env": [{"name": "HOST", "value": "db"}, {"name": "URL", "value": "sql://$(HOST)"}],
        "envFrom": [{"secretRef": {"name": "all"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "tls", "mountPath": "/tls"}],
    });
    let pod = json!({
        "containers": [container], "serviceAccountName": "shop", "nodeSelector": {"disk": "ssd"},
        "volumes": [{"name": "data", "emptyDir": {}}, {"name": "tls", "emptyDir": {}}],
    });
    let template = json!({"metadata": {"labels": {"app": "shop"}}, "spec": pod});
    json!({
        "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig",
        "metadata": {"name": "shop", "namespace": "store", "uid": "7", "labels": {"team": "a"}},
        "spec": merged(spec, json!({"replicas": 2, "template": template})),
    })
}

fn plan(parent: &Value, family: &[Value]) -> Plan {
    let Some(Served::DeploymentConfig(config)) = candor_api::decode(parent).object else {
        panic!("{:?}", candor_api::decode(parent).problems)
    };
    let settings = Settings::default();
    let mut world = World::new("", &settings, parent, Timestamp::from_second(1000).unwrap());
    world.answers.family = Some(family.to_vec());
    config.plan(&world)
}

/// The last child of a plan, as it is sent.
fn created(parent: &Value, family: &[Value]) -> Value {
    match plan(parent, family).children.pop() {
        Some(Child { key, wish: Wish::Create(body) }) => {
            crate::apply::complete(&key, &body, Resource::DEPLOYMENT_CONFIG, parent)
        }
        other => panic!("{other:?}"),
    }
}

fn written(controller: &Value, record: Record) -> Value {
    let patch = Controller::of("shop", controller).unwrap().patch(record, None);
    merged(patch, controller.clone())
}

fn with_pre_hook() -> Value {
    let env = json!([{"name": "HOST", "value": "primary"}]);
    let action = json!({"command": ["migrate"], "env": env, "volumes": ["data"]});
    let pre = json!({"failurePolicy": "Abort", "execNewPod": action});
    config(json!({"strategy": {"rollingParams": {"pre": pre}, "labels": {"role": "hook"}}}))
}

#[test]
fn a_revision_and_its_hook() {
    let parent = with_pre_hook();
    let controller = created(&parent, &[]);
    let hook = created(&parent, std::slice::from_ref(&controller));
    insta::assert_snapshot!(format!("{:#}", json!([controller, hook])));
}

#[test]
fn a_record_is_read_as_it_was_written() {
    let record = Record {
        replicas: 3,
        wanted: 4,
        phase: Phase::Running,
        step: Some(Step::MidHook),
        is_launched: true,
        began: 100,
        progressed: 200,
    };
    let controller = written(&created(&config(json!({})), &[]), record);
    assert_eq!(Controller::of("shop", &controller).unwrap().record(), record);
}

#[test]
fn only_the_server_can_say_that_a_hook_has_vanished() {
    let (parent, step) = (with_pre_hook(), Some(Step::PreHook));
    let record = Record { phase: Phase::Running, step, is_launched: true, ..Record::new(2) };
    let controller = written(&created(&parent, &[]), record);
    let pod = Resource::POD.key("store", "shop-1-hook-pre");
    assert_eq!(plan(&parent, &[controller]).need, Some(Need::Fresh(pod)));
}

#[test]
fn a_deleted_revision_is_made_again_under_its_number() {
    let parent = merged(config(json!({"triggers": []})), json!({"status": {"latestVersion": 4}}));
    assert_eq!(created(&parent, &[])["metadata"]["name"], "shop-4");
}

#[test]
fn a_hook_may_not_tag_in_another_namespace() {
    let to = json!({"kind": "ImageStreamTag", "name": "shop:live", "namespace": "production"});
    let post = json!({"failurePolicy": "Abort", "tagImages": [{"to": to}]});
    let parent = config(json!({"strategy": {"rollingParams": {"post": post}}}));
    let plan = plan(&parent, &[]);
    assert!(plan.children.is_empty());
    assert!(plan.obstacle.unwrap().message.contains("production/shop:live"));
}

#[test]
fn a_test_config_gives_up_its_pods_once_complete() {
    let parent = config(json!({"test": true}));
    let record = Record { replicas: 2, phase: Phase::Complete, ..Record::new(2) };
    let plan = plan(&parent, &[written(&created(&parent, &[]), record)]);
    let [Child { wish: Wish::Patch(patch), .. }] = &plan.children[..] else { panic!("{plan:?}") };
    assert_eq!(patch["spec"]["replicas"], 0);
}
