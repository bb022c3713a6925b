use candor_api::Settings;

use super::*;
use crate::key::items;
use crate::plan::{Answers, Need, Wish};

fn world<'a>(
    settings: &'a Settings,
    observed: impl IntoIterator<Item = (Key, Value)>,
) -> World<'a> {
    let observed = observed.into_iter().map(|(key, object)| (key, vec![object])).collect();
    let now = jiff::Timestamp::UNIX_EPOCH;
    World { observed, ..World::new("registry.example/candor:1", settings, &Value::Null, now) }
}

/// The plan for an object that has no children yet.
fn first_plan(parent: &Value, world: World<'_>) -> Plan {
    let decoded = candor_api::decode(parent);
    let planner = planner(decoded.object.unwrap_or_else(|| panic!("{:?}", decoded.problems)));
    let answers = Answers { children: Some(vec![]), family: Some(vec![]), ..Answers::default() };
    let mut world = World { parent, answers, ..world };
    loop {
        let plan = planner.plan(&world);
        match plan.need {
            None => return plan,
            Some(Need::Fresh(key)) => drop(world.answers.fresh.insert(key, None)),
            Some(other) => panic!("{other:?}"),
        }
    }
}

fn manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": {"name": name, "namespace": "shop", "uid": "7"}, "spec": spec})
}

fn function(name: &str, more: Value) -> Value {
    let spec = json!({"runtime": "python3.12", "handler": "app.main", "function": "code"});
    manifest("Function", name, crate::json::merged(more, spec))
}

/// The children as they are sent, by kind.
fn children(parent: &Value) -> BTreeMap<&'static str, Value> {
    let kind = Resource::served().find(|served| parent["kind"] == served.kind).unwrap();
    let settings = Settings::default();
    let target = (
        Resource::FUNCTION.key("shop", "app"),
        function("app", json!({"service": {"ports": [{"port": 80, "targetPort": 9000}]}})),
    );
    let plan = first_plan(parent, world(&settings, [target]));
    let applied = plan.children.iter().filter_map(|child| match &child.wish {
        Wish::Apply(body) | Wish::ApplyOrDelete(body) => {
            Some((child.key.resource.kind, crate::apply::complete(&child.key, body, kind, parent)))
        }
        _ => None,
    });
    applied.collect()
}

fn pod_of(name: &str, pod: Value) -> Value {
    let parent =
        function(name, json!({"deps": "six", "deployment": {"spec": {"template": {"spec": pod}}}}));
    children(&parent)["Deployment"]["spec"]["template"]["spec"].clone()
}

#[test]
fn a_plain_function() {
    insta::assert_snapshot!(format!("{:#}", json!(children(&function("app", json!({}))))));
}

#[test]
fn triggers_use_the_services_port_and_not_the_containers() {
    let route = children(&manifest("HTTPTrigger", "t", json!({"function-name": "app"})));
    assert_eq!(
        route["Ingress"]["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"],
        80
    );
    let schedule = children(&manifest(
        "CronJobTrigger",
        "t",
        json!({"function-name": "app", "schedule": "@daily"}),
    ));
    assert!(schedule["CronJob"].to_string().contains("http://app.shop.svc:80\""));
}

#[test]
fn the_users_pod_is_merged_and_their_own_containers_are_left_as_written() {
    let (sidecar, own_init) = (
        json!({"name": "side", "image": "s", "imagePullPolicy": "Never"}),
        json!({"name": "wait", "image": "w", "imagePullPolicy": "Never"}),
    );
    let env = json!([{"name": "A", "value": "1"}, {"name": "HOME", "value": "/home"}, {"name": "A", "value": "2"}]);
    let resources = json!({"limits": {"cpu": "2", "memory": "1Gi"}});
    let written = json!({
        "securityContext": {"runAsUser": 0},
        "containers": [{"env": env}, sidecar],
        "initContainers": [{"resources": resources}, own_init],
    });
    let pod = pod_of("install", written);
    let names = |list: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|each| each["name"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(names(&pod["initContainers"]), "prepare candor-install wait");
    assert_eq!((&pod["containers"][1], &pod["initContainers"][2]), (&sidecar, &own_init));
    assert_eq!(pod["initContainers"][1]["resources"], resources);
    let main = &pod["containers"][0];
    assert!(names(&main["env"]).starts_with("CANDOR_CACHE_DIR HOME A MOD_NAME"), "{}", main["env"]);
    assert_eq!(
        (&main["env"][1]["value"], &main["env"][2]["value"]),
        (&json!("/home"), &json!("2"))
    );
    assert!(
        main["securityContext"]["runAsUser"].is_null()
            && main["securityContext"]["runAsNonRoot"].is_null()
    );

    let own_image = pod_of("app", json!({"containers": [{"image": "mine"}]}));
    assert!(
        own_image["initContainers"].is_null()
            && own_image["containers"][0]["securityContext"].is_null()
    );
}

#[test]
fn old_autoscalers_are_converted() {
    let service = json!({"kind": "Service", "name": "app"});
    let current = json!({"type": "Pods", "pods": {"metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": "1"}}});
    for (old, new) in [
        (
            json!({"type": "Pods", "pods": {"metricName": "m", "targetAverageValue": "1"}}),
            current.clone(),
        ),
        (current.clone(), current),
        (
            json!({"type": "Object", "object": {"metricName": "function_calls", "targetValue": "2k", "target": service}}),
            json!({"type": "Object", "object": {"metric": {"name": "function_calls"}, "describedObject": service, "target": {"type": "Value", "value": "2k"}}}),
        ),
    ] {
        let parent = function(
            "app",
            json!({"horizontalPodAutoscaler": {"spec": {"maxReplicas": 2, "metrics": [old]}}}),
        );
        assert_eq!(children(&parent)["HorizontalPodAutoscaler"]["spec"]["metrics"], json!([new]));
    }
    let blank = json!({"metadata": {}, "spec": {"maxReplicas": 0, "scaleTargetRef": {"kind": "", "name": ""}}});
    assert!(
        !children(&function("app", json!({"horizontalPodAutoscaler": blank})))
            .contains_key("HorizontalPodAutoscaler")
    );
}

#[test]
fn long_names_stay_distinct_and_valid() {
    let [first, second] =
        ["a", "b"].map(|end| shortened(format!("{}-{}{end}", "x".repeat(42), "y".repeat(20)), 52));
    assert!(first != second && first.len() <= 52 && !first.contains("--"), "{first} {second}");
    assert_eq!(shortened("x".repeat(52), 52), "x".repeat(52));
}

/// A canary whose name is too long for a Service, and whose pods get one second to stop.
fn canary(share: u32) -> Vec<(Key, Value)> {
    let predictor = |name, traffic| {
        let pod = json!({"containers": [{"name": "m", "image": "m:1"}], "terminationGracePeriodSeconds": 1});
        let executor =
            json!({"env": [{"name": "CORS_ALLOWED_ORIGINS", "value": "https://shop.example"}]});
        json!({"name": name, "traffic": traffic, "graph": {"name": "m"}, "componentSpecs": [{"spec": pod}], "svcOrchSpec": executor})
    };
    let model = json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": "x".repeat(70), "namespace": "shop"},
        "spec": {"predictors": [predictor("main", 100 - share), predictor("canary", share)]},
    });
    let plan = first_plan(&model, world(&Settings::default(), []));
    let applied = plan.children.into_iter().filter_map(|child| match child.wish {
        Wish::Apply(body) => Some((child.key, body)),
        _ => None,
    });
    applied.collect()
}

#[test]
fn weights_reach_only_the_splitter_which_keeps_the_predictors_origins() {
    let (before, after) = (canary(10), canary(50));
    let changed: Vec<_> = after.iter().filter(|child| !before.contains(child)).collect();
    let [(_, splitter)] = changed[..] else { panic!("{changed:#?}") };
    let container = &splitter["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&container["name"], &container["env"][0]["value"]),
        (&json!("split"), &json!("https://shop.example"))
    );
}

#[test]
fn a_models_service_can_wake_the_old_predictor_until_the_new_one_serves() {
    use candor_api::scaling::{LABEL, MIN_REPLICAS};

    let predictor =
        json!({"name": "new", "graph": {"name": "m", "implementation": "SIMPLE_MODEL"}});
    let model = json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": "m", "namespace": "shop", "annotations": {MIN_REPLICAS: "0"}},
        "spec": {"predictors": [predictor]},
    });
    let (front, settings) = (Resource::SERVICE.key("shop", "m"), Settings::default());
    let present = json!({"metadata": {"labels": {LABEL: "m-old"}}, "spec": {"selector": {"seldon-app": "m-old"}}});
    let world = world(&settings, [(front.clone(), present)]);
    let plan = first_plan(&model, world);
    let wish = &plan.children.iter().find(|child| child.key == front).unwrap().wish;
    let Wish::Apply(service) = wish else { panic!("it is not applied") };
    assert_eq!(service["spec"]["selector"]["seldon-app"], "m-old");
    assert_eq!(service["metadata"]["labels"][LABEL], "m-old");
}

#[test]
fn a_models_children_keep_within_the_servers_limits() {
    let children = canary(10);
    assert!(children.iter().all(|(key, _)| key.name.len() <= 63));
    let grace = "/spec/template/spec/terminationGracePeriodSeconds";
    let graces: Vec<_> = children.iter().filter_map(|(_, child)| child.pointer(grace)).collect();
    assert_eq!(graces, [1, 1, 200]);
}

/// The names of the containers that mount the store's token.
fn token_holders(pod: &Value) -> Vec<&str> {
    let volumes = items(pod, "/volumes").iter();
    let tokens = volumes.filter_map(|it| it.pointer("/projected/sources/0/serviceAccountToken"));
    assert_eq!(tokens.map(|token| &token["audience"]).collect::<Vec<_>>(), ["candor.run/store"]);
    let containers = items(pod, "/initContainers").iter().chain(items(pod, "/containers"));
    let holds = |it: &&Value| {
        let mounts = |name: &str| items(it, "/volumeMounts").iter().any(|it| it["name"] == name);
        let once = json!(format!("--once=/candor-finished/{}", it["name"].as_str().unwrap()));
        let runs_once = [mounts("candor-finished"), items(it, "/command").contains(&once)];
        assert_eq!(runs_once, [mounts("candor-store"); 2], "{it}");
        mounts("candor-store")
    };
    containers.filter(holds).map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn only_installers_get_the_stores_token_and_only_while_there_is_a_store() {
    let unit = json!({"name": "m", "implementation": "PYTHON_SERVER", "modelUri": "s3://a/b"});
    let model = json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": "scores", "namespace": "shop"},
        "spec": {"predictors": [{"name": "main", "graph": unit}]},
    });
    let off = Settings::parse([("store.capacity".into(), "0".into())].into()).0;
    for (parent, holders) in
        [(function("app", json!({"deps": "six"})), "install"), (model, "m-model-fetcher m-install")]
    {
        let pod = &children(&parent)["Deployment"]["spec"]["template"]["spec"];
        assert_eq!(token_holders(pod).join(" "), holders);
        let plan = first_plan(&parent, world(&off, []));
        assert!(!format!("{plan:?}").contains("candor-store"));
    }
}

#[test]
fn a_native_server_is_asked_whether_it_is_ready() {
    let unit = json!({"name": "m", "implementation": "PYTHON_SERVER", "modelUri": "s3://a/b"});
    let model = json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment",
        "metadata": {"name": "scores", "namespace": "shop"},
        "spec": {"predictors": [{"name": "main", "graph": unit}]},
    });
    let server = &children(&model)["Deployment"]["spec"]["template"]["spec"]["containers"][0];
    let port = items(server, "/ports").iter().find(|port| port["name"] == "http").unwrap();
    let asked = json!({"path": "/ready", "port": port["containerPort"]});
    assert_eq!((&server["name"], &server["readinessProbe"]["httpGet"]), (&json!("m"), &asked));
}
