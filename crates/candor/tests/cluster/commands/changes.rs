//! What a second `deploy` restarts, and what it leaves as others chose it.

use serde_json::{Value, json};

use super::{as_editor, candor, deploy, function, idle_function, json_of};
use crate::harness::{Namespace, eventually};

fn secret(a: &str, b: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"A": a, "B": b}})
}

fn variable(key: &str) -> Value {
    json!([{"name": "VALUE", "valueFrom": {"secretKeyRef": {"name": "s", "key": key}}}])
}

/// An app without pods, since only its spec matters.
fn app(api_version: &str, kind: &str, name: &str, env: Value) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"containers": [{"name": "web", "image": "busybox", "env": env}]});
    let selector =
        if kind == "Deployment" { json!({"matchLabels": labels}) } else { labels.clone() };
    json!({
        "apiVersion": api_version, "kind": kind, "metadata": {"name": name},
        "spec": {"replicas": 0, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn stamp(ns: &Namespace, app: &str) -> Value {
    let mut app = ns.get(app).unwrap();
    app["spec"]["template"]["metadata"]["annotations"]["candor.run/config-changed-at"].take()
}

#[test]
fn a_changed_secret_restarts_its_readers_even_after_a_deploy_that_failed() {
    let ns = Namespace::new();
    let editor = as_editor(&ns);
    let mut reader =
        function("f", "import os\ndef run(event, context): return os.environ['VALUE']");
    let pod = json!({"containers": [{"env": variable("A")}]});
    reader["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
    let answers = |word: &str| {
        eventually(&format!("the answer {word}"), || match candor(&ns, "call f") {
            ran if ran.stdout.trim() == word => Ok(()),
            ran => Err(format!("{ran:?}")),
        });
    };
    let revision = || ns.get("function/f").unwrap()["status"]["revision"].take();
    // Neither Candor nor this input has deployed these.
    ns.apply(&secret("one", "b").to_string());
    ns.apply(&app("apps.openshift.io/v1", "DeploymentConfig", "a", variable("A")).to_string());
    ns.apply(&app("apps/v1", "Deployment", "b", variable("B")).to_string());
    deploy(&ns, &json!([secret("one", "b"), reader]), &editor).ok();
    assert_eq!([stamp(&ns, "dc/a"), stamp(&ns, "deployment/b")], [Value::Null, Value::Null]);

    let waited = deploy(&ns, &json!([secret("two", "b"), reader]), &editor).ok();
    assert!(waited.contains("deploymentconfig/a") && !waited.contains("deployment/b"), "{waited}");
    answers("two");
    let stamped = stamp(&ns, "dc/a");
    assert!(stamped.is_string());
    deploy(&ns, &json!([secret("two", "b"), reader]), &editor).ok();
    assert_eq!((revision(), stamp(&ns, "dc/a")), (json!(2), stamped));

    let refused = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "no-spec"}});
    deploy(&ns, &json!([secret("three", "c"), refused]), &editor).fails(1, &["no-spec"]);
    deploy(&ns, &secret("three", "c"), &editor).ok();
    answers("three");
    assert!(stamp(&ns, "deployment/b").is_string());
    assert!(
        !ns.get("secret/s").unwrap()["metadata"]["annotations"].to_string().contains("pending")
    );
    deploy(&ns, &json!([secret("three", "c"), reader]), &editor).ok();
    assert_eq!(revision(), 3);
}

#[test]
fn only_the_predictor_that_reads_a_changed_secret_restarts() {
    let ns = Namespace::new();
    let predictor = |name: &str, env: Value| {
        let pod = json!({"containers": [{"name": "m", "image": "busybox", "env": env}]});
        json!({"name": name, "traffic": 50, "replicas": 0, "graph": {"name": "m", "type": "MODEL"}, "componentSpecs": [{"spec": pod}]})
    };
    let model = json!({
        "apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment", "metadata": {"name": "m"},
        "spec": {"predictors": [predictor("a", variable("A")), predictor("b", variable("B"))]},
    });
    let templates = |revision: u32| {
        ns.wait_for("sdep/m", "to have the revision", |it| it["status"]["revision"] == revision);
        json_of(&ns, &format!("rollout history m --revision {revision} -o json"))["templates"]
            .take()
    };
    deploy(&ns, &json!([secret("one", "b"), model]), "--timeout 0").ok();
    let before = templates(1);
    deploy(&ns, &json!([secret("two", "b"), model]), "--timeout 0").ok();
    let after = templates(2);
    let changed = before.as_object().unwrap().keys().filter(|name| before[name] != after[name]);
    assert_eq!(Vec::from_iter(changed), ["m-a-0-m"]);
}

#[test]
fn a_scale_lasts_until_the_manifest_changes_the_count() {
    let ns = Namespace::new();
    let mut function = idle_function("f");
    function["spec"]["deployment"]["spec"]["template"] =
        json!({"spec": {"nodeSelector": {"no": "node"}}});
    let [mut config, mut deployment] =
        [("apps.openshift.io/v1", "DeploymentConfig"), ("apps/v1", "Deployment")]
            .map(|(version, kind)| app(version, kind, "a", json!([])));
    config["spec"]["paused"] = true.into();
    deployment["spec"]["paused"] = true.into();
    for (name, mut manifest, holder) in [
        ("function/f", function, "/spec/deployment/spec"),
        ("dc/a", config, "/spec"),
        ("deployment/a", deployment, "/spec"),
    ] {
        let mut deployed = |replicas: Option<i32>| {
            let spec = manifest.pointer_mut(holder).unwrap().as_object_mut().unwrap();
            spec.remove("replicas");
            spec.extend(replicas.map(|count| ("replicas".to_owned(), json!(count))));
            deploy(&ns, &manifest, "--timeout 0").ok();
            ns.get(name).unwrap().pointer(holder).unwrap()["replicas"].clone()
        };
        assert_eq!(deployed(Some(0)), 0, "{name}");
        // As the last release left it.
        ns.kubectl(["annotate", name, "candor.run/deployed-"]).ok();
        ns.kubectl(["scale", name, "--replicas=3"]).ok();
        assert_eq!([deployed(Some(0)), deployed(Some(0))], [3, 3], "{name}");
        assert_eq!(deployed(Some(2)), 2, "{name}");
        if name != "function/f" {
            assert_eq!([deployed(None), deployed(None)], [2, 2], "{name}");
        }
        ns.kubectl(["scale", name, "--replicas=0"]).ok();
        assert_eq!(deployed(None), 0, "{name}");
    }
}

#[test]
fn a_tag_lasts_until_the_manifest_changes_it() {
    let ns = Namespace::new();
    let deployed = |image: &str| {
        let tag = json!({"name": "live", "reference": true, "from": {"kind": "DockerImage", "name": image}});
        let stream = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": {"name": "shop"}, "spec": {"tags": [tag]}});
        deploy(&ns, &stream, "").ok();
        let tags = ns.get("is/shop").unwrap()["spec"]["tags"].take();
        tags.as_array().unwrap().iter().map(|tag| tag["from"]["name"].clone()).collect::<Value>()
    };
    assert_eq!(deployed("shop.test/a:1"), json!(["shop.test/a:1"]));
    candor(&ns, "tag --reference shop.test/a:2 shop:live").ok();
    candor(&ns, "tag --reference shop.test/b:1 shop:other").ok();
    for _ in 0..2 {
        assert_eq!(deployed("shop.test/a:1"), json!(["shop.test/a:2", "shop.test/b:1"]));
    }
    assert_eq!(deployed("shop.test/a:3"), json!(["shop.test/a:3", "shop.test/b:1"]));
}
