//! When a trigger's route is closed or unclaimed, and what its pods are given.

use candor_api::Settings;
use candor_api::ingress::{CLASS, NGINX, TRAEFIK};

use super::ingress_class::Classes;
use super::*;
use crate::json::merged;
use crate::plan::{Child, Need, Wish};

const LIST: &str = "nginx.ingress.kubernetes.io/whitelist-source-range";

fn trigger(kind: &str, spec: Value, annotations: Value) -> Value {
    let metadata = json!({"name": "t", "namespace": "shop", "annotations": annotations});
    json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn route(spec: Value, annotations: Value) -> Value {
    trigger("HTTPTrigger", merged(spec, json!({"function-name": "app"})), annotations)
}

fn class(name: &str, controller: &str, is_default: bool) -> Value {
    let annotations =
        json!({"ingressclass.kubernetes.io/is-default-class": is_default.to_string()});
    json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"controller": controller}})
}

/// `other` stands for the trigger's Ingress, and for any Secret that is asked for afresh.
fn plan(parent: &Value, classes: &[Value], other: Option<Value>) -> Plan {
    let settings = Settings::default();
    let annotations = json!({"sidecar.istio.io/inject": "false", "team": "a", "container.apparmor.security.beta.kubernetes.io/app": "x"});
    let function = json!({"metadata": {"name": "app", "annotations": annotations}});
    let mut world = World::new("", &settings, parent, jiff::Timestamp::UNIX_EPOCH);
    world.observed.extend([
        (Resource::FUNCTION.key("shop", "app"), vec![function.clone()]),
        (Resource::FUNCTION.key("shop", ""), vec![function]),
        (Resource::SECRET.key("shop", "staff"), vec![json!({"data": {"auth": "eA=="}})]),
        (Resource::INGRESS.key("shop", "t"), Vec::from_iter(other.clone())),
        (Classes::key(), classes.to_vec()),
    ]);
    let planner = match candor_api::decode(parent).object {
        Some(object) => planner(object),
        None => fallback(&Resource::of(Kind::HttpTrigger).key_of(parent), parent),
    };
    loop {
        let mut plan = planner.plan(&world);
        match plan.need.take() {
            Some(Need::Fresh(key)) => drop(world.answers.fresh.insert(key, other.clone())),
            Some(Need::FreshPods(labels)) => drop(world.answers.fresh_pods.insert(labels, vec![])),
            Some(Need::Children) => world.answers.children = Some(Vec::new()),
            Some(Need::Family) => world.answers.family = Some(Vec::new()),
            _ => return plan,
        }
    }
}

fn applied(plan: &Plan) -> Option<&Value> {
    match plan.children.last()? {
        Child { wish: Wish::Apply(body) | Wish::ApplyOrDelete(body), .. } => Some(body),
        _ => None,
    }
}

#[test]
fn an_annotated_guard_opens_a_route_only_under_a_class_that_enforces_it() {
    let (nginx, list) = (json!({"gateway": "nginx"}), json!({LIST: "10.0.0.0/8"}));
    let (real, other) = (class("nginx", NGINX, false), class("nginx", TRAEFIK, true));
    let password = json!({"gateway": "traefik", "basic-auth-secret": "staff"});
    let certificate = json!({"nginx.ingress.kubernetes.io/auth-tls-secret": "shop/ca"});
    let tls = json!({"gateway": "nginx", "host-name": "a.example", "tls": true});
    for (spec, annotations, classes, is_open) in [
        (&nginx, &list, vec![real.clone()], true),
        (&nginx, &list, vec![other.clone()], false),
        (&nginx, &list, vec![], false),
        (&json!({}), &list, vec![real.clone()], false),
        (&json!({}), &list, vec![other], false),
        (&json!({}), &list, vec![class("nginx", NGINX, true)], true),
        (&password, &list, vec![class("traefik", TRAEFIK, true)], false),
        (&nginx, &certificate, vec![real.clone()], false),
        (&tls, &certificate, vec![real], true),
    ] {
        let plan = plan(&route(spec.clone(), annotations.clone()), &classes, None);
        let code = plan.obstacle.as_ref().map(|cause| cause.code);
        let class = applied(&plan).map(|it| it["metadata"]["annotations"][CLASS].clone());
        let expected = if is_open {
            (None, Some(json!("nginx")))
        } else {
            (Some(Code::AuthUnenforceable), None)
        };
        assert_eq!((code, class), expected, "{spec} {annotations} {classes:?}");
    }
}

#[test]
fn a_malformed_edit_keeps_a_route_only_if_it_has_the_guard_that_is_asked_for() {
    let malformed = route(json!({"gateway": "nginx", "tls": "maybe"}), json!({LIST: "10.0.0.0/8"}));
    for (list, controller, stays) in [
        (Some("10.0.0.0/8"), NGINX, true),
        (Some("10.0.0.0/7"), NGINX, false),
        (None, NGINX, false),
        (Some("10.0.0.0/8"), TRAEFIK, false),
    ] {
        let live = json!({"metadata": {"annotations": {CLASS: "nginx", LIST: list}}});
        let plan = plan(&malformed, &[class("nginx", controller, false)], Some(live));
        assert_eq!(!matches!(plan.children[0].wish, Wish::Absent), stays, "{list:?} {controller}");
    }
}

#[test]
fn an_ingress_is_claimed_by_an_address_or_a_class() {
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    let served =
        |class| Some(json!({"metadata": {"annotations": {CLASS: class}}, "status": status}));
    let traefik = || vec![class("edge", TRAEFIK, false)];
    for (gateway, classes, live, words) in [
        ("nginx", vec![], None, Some("install an ingress controller")),
        ("nginx", vec![], served("nginx"), None),
        ("nginx", vec![], served("kong"), Some("no address")),
        ("nginx", vec![class("nginx", NGINX, false)], None, None),
        ("nginx", traefik(), None, Some("serverless.yml, to edge")),
        ("traefik", traefik(), None, None),
        ("", traefik(), None, None),
        ("", vec![class("nginx", NGINX, false)], None, Some("is the default")),
        ("", vec![class("nginx", NGINX, true)], None, None),
    ] {
        let plan = plan(&route(json!({"gateway": gateway}), json!({})), &classes, live);
        assert!(applied(&plan).is_some());
        let said = plan.obstacle.map(|cause| cause.message);
        assert_eq!(
            said.as_ref().map(|it| words.is_some_and(|words| it.contains(words))),
            words.map(|_| true),
            "{gateway} {said:?}"
        );
    }
}

#[test]
fn a_class_that_the_server_filled_in_gives_way_to_the_triggers() {
    let live = json!({"spec": {"ingressClassName": "traefik"}});
    let plan = plan(&route(json!({"gateway": "nginx"}), json!({})), &[], Some(live));
    assert_eq!(applied(&plan).unwrap()["spec"]["ingressClassName"], "nginx");
}

#[test]
fn only_ingress_nginx_gets_a_pattern_for_a_path() {
    let own = json!({"nginx.ingress.kubernetes.io/rewrite-target": "/x"});
    for (path, controller, annotations, expected) in [
        ("v1.0/a+b/", NGINX, json!({}), r"/v1\.0/a\+b(/|$)(.*)"),
        ("/", NGINX, json!({}), "/"),
        ("a", NGINX, own, "/a"),
        ("a", "nginx.org/ingress-controller", json!({}), "/a"),
    ] {
        let trigger = route(json!({"gateway": "nginx", "path": path}), annotations);
        let plan = plan(&trigger, &[class("nginx", controller, false)], None);
        assert_eq!(
            applied(&plan).unwrap()["spec"]["rules"][0]["http"]["paths"][0]["path"],
            expected
        );
    }
}

#[test]
fn a_secret_goes_only_to_the_clusters_broker_or_to_one_that_it_names() {
    let naming = |url| Some(json!({"metadata": {"annotations": {"candor.run/nats-url": url}}}));
    for (url, secret, is_sent) in [
        ("", None, true),
        ("nats.nats-io.svc.cluster.local", None, true),
        ("nats.nats-io.svc.cluster.local,other", naming("other:1"), false),
        ("other", None, false),
        ("other", Some(json!({})), false),
        ("other", naming("nats://other:4222"), true),
    ] {
        let spec = json!({"topic": "a", "functionSelector": {"matchLabels": {"function": "app"}}, "url": url, "credentials-secret": "login"});
        let plan = plan(&trigger("NATSTrigger", spec, json!({})), &[], secret);
        assert_eq!(
            (applied(&plan).is_some(), plan.obstacle.is_none()),
            (is_sent, is_sent),
            "{url}"
        );
    }
}

#[test]
fn a_schedules_pod_has_the_functions_annotations_under_the_triggers() {
    let spec = json!({"function-name": "app", "schedule": "@daily"});
    let plan = plan(&trigger("CronJobTrigger", spec, json!({"team": "b"})), &[], None);
    let pod = &applied(&plan).unwrap()["spec"]["jobTemplate"]["spec"]["template"];
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"sidecar.istio.io/inject": "false", "team": "b"})
    );
}
