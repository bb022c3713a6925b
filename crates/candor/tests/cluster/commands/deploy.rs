//! `deploy` when it succeeds, with `call`, `list` and `delete`.

use serde_json::json;

use super::{ECHO, candor, function, idle_function, json_of, project};
use crate::harness::{Namespace, binary, run_with_input};

#[test]
fn python_and_node_answer_with_their_dependencies_in_a_restricted_namespace() {
    let ns = Namespace::new();
    ns.kubectl(["label", "namespace", &ns.name, "pod-security.kubernetes.io/enforce=restricted"])
        .ok();
    let hard = "--hard=requests.cpu=1,requests.memory=1Gi,limits.cpu=4,limits.memory=2Gi";
    ns.kubectl(["create", "quota", "small", hard]).ok();
    project(&ns, "py", json!({"snake": {"handler": "app.run"}}));
    ns.write(
        "py/app.py",
        "import greeting\ndef run(event, context): return 'py ' + greeting.VALUE",
    );
    ns.write("py/requirements.txt", "greeting==1.0.0");
    project(&ns, "js", json!({"node": {"handler": "index.run", "runtime": "nodejs22"}}));
    ns.write("js/index.js", "exports.run = (event) => `${event.data.who} ${require('greeting')}`");
    ns.write("js/package.json", r#"{"dependencies": {"greeting": "1.0.0"}}"#);

    let addresses = candor(&ns, "deploy py js").ok();
    for name in ["snake", "node"] {
        assert!(addresses.contains(&format!("http://{name}.{}.svc", ns.name)), "{addresses}");
    }
    assert_eq!(candor(&ns, "call snake").ok(), "py greeting");
    assert_eq!(candor(&ns, r#"call fn/node -d {"who":"js"}"#).ok(), "js greeting");

    let again = json_of(&ns, "deploy py -o json");
    assert_eq!(
        (&again["ready"], &again["objects"][0]["change"]),
        (&json!(true), &json!("unchanged"))
    );
    assert!(candor(&ns, "list").ok().contains("function/snake   ready   1/1"));
    let everywhere = json_of(&ns, "list fn/snake -A -o json");
    assert_eq!(
        (&everywhere[0]["namespace"], &everywhere[0]["state"]),
        (&json!(ns.name), &json!("ready"))
    );

    assert_eq!(
        candor(&ns, "delete ./py node").ok(),
        "function/snake deleted\nfunction/node deleted"
    );
    assert_eq!(json_of(&ns, "list -o json"), json!([]));
    candor(&ns, "delete node").fails(1, &["not found"]);
    candor(&ns, "delete node ./py --ignore-not-found").ok();
}

#[test]
fn a_call_is_sent_once_and_byte_for_byte() {
    let ns = Namespace::new();
    let code = "\
exports.run = (event) => {
  console.log('turned away');
  event.extensions.response.status(503).send('later');
};";
    let mut busy = function("busy", code);
    busy["spec"]["runtime"] = "nodejs22".into();
    let hex =
        "def run(event, context): return event['event-namespace'] + ' ' + event['data'].hex()";
    ns.write("f.json", json!([busy, function("bytes", hex)]).to_string());
    ns.write("data", [0, 255, 10]);
    candor(&ns, "deploy f.json").ok();
    assert_eq!(candor(&ns, "call bytes -d @data").ok(), "cli.kubeless.io 00ff0a");
    let piped = run_with_input(ns.command(binary()).args(["call", "bytes", "-d", "-"]), "a\n");
    assert_eq!(piped.ok(), "cli.kubeless.io 610a");
    assert_eq!(candor(&ns, "call busy -d once").fails(1, &["503"]).stdout, "later");
    crate::harness::eventually("one line in the log", || match candor(&ns, "logs busy").ok() {
        log if log.matches("turned away").count() == 1 => Ok(()),
        log => Err(log),
    });
}

#[test]
fn a_project_loses_what_it_no_longer_has_and_touches_no_other() {
    let (ns, route) = (Namespace::new(), json!([{"http": {"path": "/a"}}]));
    let stage = ns.another();
    let handler = json!({"handler": "app.run"});
    project(&ns, "shop", json!({"kept": {"handler": "app.run", "events": route}, "old": handler}));
    project(&ns, "other", json!({"foreign": handler}));
    candor(&ns, "deploy shop other --timeout 0").ok();
    candor(&ns, &format!("deploy shop --timeout 0 -n {}", stage.name)).ok();
    ns.wait_for("ingress/kept", "to exist", |_| true);

    project(&ns, "shop", json!({"kept": handler, "foreign": handler}));
    candor(&ns, "deploy shop").fails(1, &["belongs to the project other"]);
    assert!(ns.get("function/old").is_some());

    // The server refuses this object, and the route must close all the same.
    ns.write("bad.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name}}");
    project(&ns, "shop", json!({"kept": handler}));
    candor(&ns, "deploy shop bad.yaml").fails(1, &["Not_A_Name", "httptrigger/kept removed"]);
    ns.wait_until_gone("ingress/kept");
    assert!(ns.get("function/old").is_some(), "a function goes only once its successors work");
    candor(&ns, "deploy shop --timeout 0").ok();
    assert_eq!(ns.get("function/old"), None);
    assert!(ns.get("function/kept").is_some() && ns.get("function/foreign").is_some());
    assert!(stage.get("function/old").is_some() && stage.get("httptrigger/kept").is_some());
}

#[test]
fn a_removed_field_goes_whoever_wrote_it_first() {
    let ns = Namespace::new();
    for (name, first) in [
        ("applied", "apply"),
        ("server-side", "apply --server-side"),
        ("plugin", "create --field-manager=unknown"),
    ] {
        let mut function = idle_function(name);
        let mut config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{name}-data")}, "data": {"a": "1"}});
        let later = json!([function, config]);
        function["spec"]["timeout"] = "7".into();
        function["metadata"]["labels"] = json!({"dropped": "yes"});
        config["data"]["b"] = "2".into();
        ns.write("first.json", format!("{function}\n{config}"));
        ns.kubectl(first.split(' ').chain(["-f", "first.json"])).ok();
        ns.kubectl(["label", "function", name, "team=blue"]).ok();

        ns.write("later.json", later.to_string());
        candor(&ns, "deploy later.json").ok();
        let stored = ns.get(&format!("function/{name}")).unwrap();
        assert_eq!(stored["spec"], later[0]["spec"], "{name}");
        assert_eq!(stored["metadata"]["labels"], json!({"team": "blue"}), "{name}");
        // On other kinds, an unknown writer may be a controller.
        let data = if name == "plugin" { &config["data"] } else { &later[1]["data"] };
        assert_eq!(&ns.get(&format!("configmap/{name}-data")).unwrap()["data"], data, "{name}");
    }
}

#[test]
fn other_kinds_are_applied_before_what_needs_them() {
    let ns = Namespace::new();
    let (inner, group) = (format!("{}-inner", ns.name), format!("{}.example.com", ns.name));
    let mut function = function("inner", ECHO);
    function["metadata"]["namespace"] = inner.as_str().into();
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let objects = json!([
        {"apiVersion": format!("{group}/v1"), "kind": "Mouse", "metadata": {"name": "m", "namespace": inner}},
        function,
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": inner}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": inner}},
        {
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("mice.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Mouse", "plural": "mice"}, "versions": [version]},
        },
    ]);
    ns.write("all.json", objects.to_string());
    let deployed = candor(&ns, "deploy all.json --timeout 0 -o json");
    let deleted = candor(&ns, "delete all.json");
    let report: serde_json::Value = serde_json::from_str(&deployed.ok()).unwrap();
    let kinds: Vec<_> =
        report["objects"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(kinds, ["Namespace", "CustomResourceDefinition", "Secret", "Mouse", "Function"]);
    assert_eq!(deleted.ok().matches(" deleted").count(), 5);
}

#[test]
fn a_kustomization_is_built_and_runs_no_plugin() {
    let ns = Namespace::new();
    ns.write("app/base/f.json", idle_function("f").to_string());
    ns.write("app/base/kustomization.yaml", "resources: [f.json]");
    let overlay = "resources: [../base]\nnamePrefix: staging-\nconfigMapGenerator: [{name: c, literals: [a=b]}]";
    ns.write("app/staging/kustomization.yaml", overlay);
    let deployed = json_of(&ns, "deploy app --timeout 0 -o json");
    let names =
        deployed["objects"].as_array().unwrap().iter().map(|it| &it["name"].as_str().unwrap()[..9]);
    assert_eq!(Vec::from_iter(names), ["staging-c", "staging-f"]);

    ns.write("app/prod/kustomization.yaml", "resources: [../base]\ngenerators: [plugin.yaml]");
    candor(&ns, "check app").fails(1, &["build on the same base"]);
    let annotations = json!({"config.kubernetes.io/function": "exec: {path: ./plugin}"});
    let plugin = json!({"apiVersion": "a.test/v1", "kind": "P", "metadata": {"name": "p", "annotations": annotations}});
    ns.write("app/prod/plugin.yaml", plugin.to_string());
    candor(&ns, "check app/prod/kustomization.yaml").fails(1, &["external plugins disabled"]);
}

#[test]
fn a_refusal_shows_no_secret() {
    let ns = Namespace::new();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hunter 2"}});
    let labelled = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "labels": {"a": "hunter 2"}}});
    ns.write("a.json", format!("{secret}\n{labelled}"));
    let refused = candor(&ns, "deploy a.json").fails(1, &[r#"Invalid value: "***""#]);
    assert!(!refused.stderr.contains("hunter"), "{refused:?}");
}
