//! The planner on whole objects. `simulation` tests the machine behind it.

use candor_api::revision::{REQUEST, UNDO};
use candor_api::{Served, Settings};
use jiff::Timestamp;

use super::state::Record;
use super::*;
use crate::json::merged;
use crate::plan::Answers;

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
    plan_with(parent, family, Answers::default())
}

fn plan_with(parent: &Value, family: &[Value], answers: Answers) -> Plan {
    let Some(Served::DeploymentConfig(config)) = candor_api::decode(parent).object else {
        panic!("{:?}", candor_api::decode(parent).problems)
    };
    let settings = Settings::default();
    let mut world = World::new("", &settings, parent, Timestamp::from_second(1000).unwrap());
    world.answers = Answers { family: Some(family.to_vec()), ..answers };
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
    let family = [controller];
    assert_eq!(plan(&parent, &family).need, Some(Need::Fresh(pod.clone())));

    let labels = json!({POD_FOR: "shop-1"});
    let running = json!({"metadata": {"name": pod.name, "labels": labels}});
    for (found, fails) in [(Some(running), false), (None, true)] {
        let fresh = [(pod.clone(), found)].into();
        let diagnoses = [(pod.clone(), Report::default())].into();
        let plan = plan_with(&parent, &family, Answers { fresh, diagnoses, ..Answers::default() });
        assert_eq!(format!("{plan:?}").contains("its pre hook was deleted"), fails, "{plan:?}");
    }
}

#[test]
fn recreate_waits_for_a_pod_or_a_controller_that_the_cache_shows_as_gone() {
    let parent = config(json!({"strategy": {"type": "Recreate"}}));
    let new = created(&merged(json!({"status": {"latestVersion": 2}}), parent.clone()), &[]);
    let (step, began, progressed) = (Some(Step::StopOld), 999, 999);
    let new =
        written(&new, Record { phase: Phase::Running, step, began, progressed, ..Record::new(2) });
    let old = written(&created(&parent, &[]), Record { phase: Phase::Complete, ..Record::new(2) });
    let unseen = json!({"metadata": {"labels": {"deployment": "shop-1"}}});
    for (observed, pods, goes_on) in
        [(3, vec![], true), (3, vec![unseen], false), (2, vec![], false)]
    {
        let status =
            json!({"metadata": {"generation": 3}, "status": {"observedGeneration": observed}});
        let fresh_pods = [("deploymentconfig=shop".to_owned(), pods)].into();
        let family = [merged(status, old.clone()), new.clone()];
        let plan = plan_with(&parent, &family, Answers { fresh_pods, ..Answers::default() });
        assert_eq!((plan.need, !plan.children.is_empty()), (None, goes_on), "{observed}");
    }
}

#[test]
fn a_superseded_revision_is_not_sent_to_retry() {
    let parent = config(json!({}));
    let second = created(&merged(json!({"status": {"latestVersion": 2}}), parent.clone()), &[]);
    let plan = plan(&parent, &[created(&parent, &[]), second]);
    let [Child { wish: Wish::Patch(patch), .. }] = &plan.children[..] else { panic!("{plan:?}") };
    let fix = Controller { number: 1, object: patch }.failure().unwrap().fix;
    assert!(fix.ends_with("rollout undo dc/shop -n store --to-revision 1"), "{fix}");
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

fn pod_of(revision: &str, digest: &str) -> Value {
    let container = json!({"name": "web", "imageID": format!("docker.io/library/shop@{digest}")});
    json!({
        "kind": "Pod", "metadata": {"labels": {"deployment": revision}},
        "spec": {"containers": [{"name": "web", "image": "shop:1"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}], "containerStatuses": [container]},
    })
}

/// Revision 1, complete and with both of its pods.
fn serving(parent: &Value) -> Value {
    let record = Record { replicas: 2, phase: Phase::Complete, ..Record::new(2) };
    let status = json!({"status": {"replicas": 2, "availableReplicas": 2}});
    merged(status, written(&created(parent, &[]), record))
}

#[test]
fn a_revision_keeps_the_digest_of_its_first_ready_pod_and_an_undo_gets_it_back() {
    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    let [first, moved] = ["a", "b"].map(|it| format!("sha256:{}", it.repeat(64)));
    let parent = config(json!({}));
    let pinning = plan(&parent, &[serving(&parent), pod_of("shop-1", &first)]);
    let [Child { wish: Wish::Patch(patch), .. }] = &pinning.children[..] else { panic!() };
    assert_eq!(text(patch, IMAGE), format!("shop:1@{first}"));

    let pinned = merged(patch.clone(), serving(&parent));
    let family = [pinned, pod_of("shop-1", &first), pod_of("shop-1", &moved)];
    let settled = plan(&parent, &family);
    assert!(matches!(settled.children[..], [Child { wish: Wish::Replace, .. }]), "{settled:?}");
    assert_eq!(settled.status["images"], json!({"web": "shop:1"}));
    assert!(settled.warnings[0].contains(&format!("({first}, {moved})")), "{settled:?}");

    for (notes, image) in [
        (json!({REQUEST: "2"}), "shop:1".to_owned()),
        (json!({REQUEST: "2", UNDO: "2=1"}), format!("shop:1@{first}")),
    ] {
        let asking = merged(json!({"metadata": {"annotations": notes}}), parent.clone());
        assert_eq!(text(&created(&asking, &family), IMAGE), image);
    }
}

#[test]
fn a_revision_from_before_digests_were_pinned_is_left_as_it_is() {
    let parent = config(json!({}));
    let mut old = serving(&parent);
    old["metadata"]["annotations"][revision::IMAGE_IDS].take();
    let plan = plan(&parent, &[old, pod_of("shop-1", &format!("sha256:{}", "a".repeat(64)))]);
    assert!(plan.children.is_empty() && plan.awaited.is_none(), "{plan:?}");
}

#[test]
fn an_absent_count_is_the_present_one_or_else_one() {
    let mut parent = config(json!({}));
    let running = serving(&parent);
    parent["spec"]["replicas"].take();
    for (family, count) in [(vec![], 1), (vec![running], 2)] {
        let last = plan(&parent, &family).children.pop();
        let Some(Child { wish: Wish::Fill(patch), .. }) = last else { panic!("{last:?}") };
        assert_eq!(patch["spec"], json!({"replicas": count}));
    }
}

#[test]
fn an_invalid_edit_leaves_the_rollout_and_scaling_going() {
    let mut parent = config(json!({}));
    let family = vec![created(&parent, &[])];
    parent["spec"]["strategy"] = json!({"type": "Sideways"});
    parent["spec"]["replicas"] = json!(3);
    parent["status"] = json!({"latestVersion": 1, "inheritedGeneration": 4});
    let settings = Settings::default();
    let mut world = World::new("", &settings, &parent, Timestamp::from_second(1000).unwrap());
    assert_eq!(Unplanned.plan(&world).status["latestVersion"], 1);

    world.answers.family = Some(family);
    let plan = Unplanned.plan(&world);
    let [Child { wish: Wish::Patch(patch), .. }] = &plan.children[..] else { panic!("{plan:?}") };
    assert_eq!(patch["spec"]["replicas"], 3);
    assert_eq!(plan.status["inheritedGeneration"], 4);
}
