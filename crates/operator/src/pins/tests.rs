use candor_api::Settings;

use super::*;

/// Plans a Deployment whose one init container is marked, and returns its template too.
fn plan(annotations: Value, family: Vec<Value>) -> (Plan, Value) {
    let parent = json!({"kind": "Function", "metadata": {"namespace": "shop", "name": "f"}});
    let settings = Settings::default();
    let mut world = World::new("candor", &settings, &parent, jiff::Timestamp::UNIX_EPOCH);
    world.answers.family = Some(family);
    let mut install = json!({"name": "install"});
    mark(&mut install, &json!("six"));
    let template =
        json!({"metadata": {"annotations": annotations}, "spec": {"initContainers": [install]}});
    loop {
        let wish = Wish::Apply(json!({"spec": {"template": template}}));
        let children = vec![Child { key: world.key(Resource::DEPLOYMENT, "f"), wish }];
        let mut plan = Plan { children, ..Plan::default() };
        match hold(&mut plan, &["f".to_owned()], &world) {
            Err(Need::Fresh(key)) => drop(world.answers.fresh.insert(key, None)),
            outcome => {
                outcome.unwrap();
                let body = plan.body(Resource::DEPLOYMENT, "f").unwrap().clone();
                return (plan, body["spec"]["template"].clone());
            }
        }
    }
}

/// Times are single digits, which sort as real ones do.
fn pod(digest: &str, created: &str, ready: Option<&str>) -> Value {
    let end = json!({"exitCode": 0, "message": format!("pinned {digest}\n")});
    let ready =
        ready.map(|at| [json!({"type": "Ready", "status": "True", "lastTransitionTime": at})]);
    json!({
        "kind": "Pod",
        "metadata": {"name": digest, "creationTimestamp": created},
        "spec": plan(json!({}), Vec::new()).1["spec"],
        "status": {"conditions": ready, "initContainerStatuses": [{"name": "install", "state": {"terminated": end}}]},
    })
}

#[test]
fn the_first_ready_pod_is_pinned_and_those_that_started_with_it_and_differ_are_replaced() {
    let name = &plan(json!({}), Vec::new()).1["spec"]["volumes"][0]["configMap"]["name"];
    let metadata =
        json!({"name": name, "creationTimestamp": "5", "annotations": {ANNOTATION: "pinned a\n"}});
    let stored = || json!({"kind": "ConfigMap", "metadata": metadata});
    let ready = |digest, since| pod(digest, "1", Some(since));
    for (family, expected) in [
        (vec![pod("a", "1", None)], ""),
        (vec![ready("b", "3"), ready("a", "2")], "pinned a, warned"),
        (vec![stored()], "pinned a"),
        (vec![stored(), ready("a", "2"), ready("a", "3")], "pinned a"),
        (
            vec![stored(), ready("b", "2"), ready("c", "2"), ready("a", "3")],
            "pinned a, replaced b, warned",
        ),
        (vec![stored(), ready("b", "2")], "pinned a, warned"),
        (vec![stored(), ready("a", "2"), pod("b", "6", None)], "pinned a, warned"),
    ] {
        let (plan, _) = plan(json!({}), family);
        let told = |child: &Child| match &child.wish {
            Wish::Apply(body) => body["data"][KEY].as_str().map(|pin| pin.trim().to_owned()),
            _ => Some(format!("replaced {}", child.key.name)),
        };
        let warned = plan.warnings.first().map(|_| "warned".to_owned());
        let told: Vec<_> = plan.children.iter().filter_map(told).chain(warned).collect();
        assert_eq!(told.join(", "), expected);
    }
}

#[test]
fn only_a_restart_gives_the_same_inputs_another_pin() {
    let volumes = |annotations| plan(annotations, Vec::new()).1["spec"]["volumes"].clone();
    assert_eq!(volumes(json!({})), volumes(json!({"team": "shop"})));
    assert_ne!(volumes(json!({})), volumes(json!({RESTART_ANNOTATION: "now"})));
}
