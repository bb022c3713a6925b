//! `candor install` and `candor uninstall`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Namespace, Ran, binary, eventually, install_arguments, run, setting};

const OPERATOR: &str = "deployment/candor-operator -n candor-system";
const SETTINGS: &str = "configmap/candor-config -n candor-system";
const CRD: &str = "crd/functions.kubeless.io";
const FUNCTION: &str = r#"
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: kept}
spec:
  runtime: python3.12
  handler: kept.hello
  function: "def hello(event, context): return 'still here'"
"#;

/// Installs as the suite does, with more arguments.
fn install(ns: &Namespace, more: &str) -> Ran {
    let usual = install_arguments();
    ns.candor(usual.iter().map(String::as_str).chain(more.split_whitespace()))
}

fn kubectl(ns: &Namespace, line: &str) -> Ran {
    ns.kubectl(line.split(' '))
}

fn image(ns: &Namespace) -> String {
    let operator = ns.get(OPERATOR).unwrap();
    operator["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().into()
}

fn assert_serves(ns: &Namespace) {
    let path = format!("/api/v1/namespaces/{}/services/kept:8080/proxy/", ns.name);
    eventually("the function to answer", || {
        let ran = ns.kubectl(["get", "--raw", &path]);
        if ran.stdout == "still here" { Ok(()) } else { Err(format!("{ran:?}")) }
    });
}

#[test]
fn installing_again_changes_nothing_and_a_dry_run_shows_the_same() {
    let ns = Namespace::new();
    ns.write("all.yaml", install(&ns, "--dry-run").ok());
    // The operator's status may move by itself, so its generation stands for it.
    let versions = || -> Vec<Value> {
        let all = ns.get("-f all.yaml").unwrap();
        let version = |object: &Value| {
            let field =
                if object["kind"] == "Deployment" { "generation" } else { "resourceVersion" };
            json!([object["metadata"]["name"], object["metadata"][field]])
        };
        all["items"].as_array().unwrap().iter().map(version).collect()
    };
    let before = versions();
    let printed = fs::read_to_string(ns.folder().join("all.yaml")).unwrap();
    assert_eq!(before.len(), printed.lines().filter(|line| line.starts_with("kind: ")).count());
    assert!(install(&ns, "").ok().contains("/candor@sha256:"));
    assert_eq!(versions(), before);
    assert!(printed.contains(&image(&ns)));
}

#[test]
fn an_upgrade_keeps_settings_and_functions_and_a_failed_one_says_why() {
    let ns = Namespace::exclusive();
    ns.apply(FUNCTION);
    install(&ns, "--set installer-env.COLOUR=red").ok();
    let (old_image, uid) = (image(&ns), ns.get(OPERATOR).unwrap()["metadata"]["uid"].take());

    ns.write("next", [fs::read(binary()).unwrap(), b"next".into()].concat());
    install(&ns, "--binary next").ok();
    assert_ne!(image(&ns), old_image);
    assert_eq!(ns.get(OPERATOR).unwrap()["metadata"]["uid"], uid);
    assert_eq!(ns.get(SETTINGS).unwrap()["data"]["installer-env.COLOUR"], "red");
    ns.wait_until_ready("function/kept");
    assert_serves(&ns);

    let absent = format!("{}/absent:1", setting("REGISTRY"));
    let ran = ns.candor(["install", "--image", &absent, "--unset", "installer-env.COLOUR"]);
    let ran = ran.fails(1, &["absent:1", "not found"]);
    assert!(!ran.stderr.contains("after 180 s"), "{ran:?}");
    assert_eq!(ns.get(OPERATOR).unwrap()["status"]["readyReplicas"], 1);
    assert_eq!(ns.get(SETTINGS).unwrap()["data"].get("installer-env.COLOUR"), None);
}

#[test]
fn what_cannot_work_is_refused_before_any_change() {
    let ns = Namespace::new();
    let before = ns.get(OPERATOR).unwrap()["spec"].take();
    let mut foreign = fs::read(binary()).unwrap();
    // The ELF header's machine: arm64 in place of amd64, or the reverse.
    foreign[18] = if foreign[18] == 62 { 183 } else { 62 };
    ns.write("foreign", foreign);
    ns.write("script", "#!/bin/sh\n");
    for (file, reason) in [
        ("/bin/ls", "dynamically linked"),
        ("script", "not a Linux executable"),
        ("foreign", "and the nodes are"),
        ("absent", "No such file"),
    ] {
        install(&ns, &format!("--binary {file}")).fails(2, &[reason, "--binary", "--image"]);
    }
    install(&ns, "--set function.limit.cpu=1").fails(2, &["function.limits.cpu"]);
    install(&ns, "--set function.limits.memory=1GB").fails(2, &["1GB"]);
    install(&ns, "-n elsewhere").fails(2, &["candor-system"]);
    ns.candor(["install", "--registry", &setting("REGISTRY")]).fails(2, &["--plain-http"]);
    assert_eq!(ns.get(OPERATOR).unwrap()["spec"], before);
}

#[test]
fn a_private_registry_takes_dockers_credentials_and_a_pull_secret() {
    let ns = Namespace::exclusive();
    let host = setting("PRIVATE_REGISTRY");
    let registry = format!("--registry={host}/{}", ns.name);
    let install =
        |more: &[&str]| ns.candor([&["install", "--plain-http", &registry], more].concat());
    install(&[]).fails(2, &[&format!("docker login {host}")]);

    // "lab:lab", as `docker login` stores it.
    ns.write(
        ".docker/config.json",
        json!({"auths": {&host: {"auth": "bGFiOmxhYg=="}}}).to_string(),
    );
    install(&[]).fails(1, &["--pull-secret"]);
    install(&["--pull-secret", &ns.name]).fails(2, &["kubectl create secret docker-registry"]);

    let create = "create secret docker-registry --from-file=.dockerconfigjson=.docker/config.json";
    for namespace in ["candor-system", &ns.name] {
        kubectl(&ns, &format!("{create} {} -n {namespace}", ns.name)).ok();
    }
    install(&["--pull-secret", &ns.name]).ok();
    assert!(image(&ns).starts_with(&host));
    ns.apply(FUNCTION);
    ns.wait_until_ready("function/kept");
    assert_serves(&ns);
    kubectl(&ns, &format!("delete secret {} -n candor-system", ns.name)).ok();
}

#[test]
fn a_live_controllers_crds_are_taken_over_only_when_told() {
    let ns = Namespace::exclusive();
    let disown = || kubectl(&ns, &format!("label {CRD} app.kubernetes.io/managed-by-")).ok();
    let name = &ns.name;
    // Nothing but its role gives this one away.
    kubectl(&ns, &format!("create clusterrole {name} --verb=watch,update --resource=functions"))
        .ok();
    let bind = format!("--clusterrole={name} --serviceaccount={name}:default");
    kubectl(&ns, &format!("create clusterrolebinding {name} {bind}")).ok();
    kubectl(&ns, "create deployment rival --image=busybox -- sleep inf").ok();
    ns.wait_for("deployment/rival", "to run", |it| it["status"]["readyReplicas"] == 1);

    disown();
    let stop = format!("kubectl scale deployment/rival -n {name} --replicas=0");
    let refused = install(&ns, "");
    let label = ns.get(CRD).unwrap()["metadata"]["labels"].take();
    let forced = install(&ns, "--take-over");
    refused.fails(2, &["functions.kubeless.io", "--take-over", &stop]);
    assert_eq!(label, Value::Null);
    assert!(forced.stderr.contains(&stop), "{forced:?}");
    forced.ok();

    disown();
    kubectl(&ns, stop.trim_start_matches("kubectl ")).ok();
    ns.wait_for("deployment/rival", "to stop", |it| it["status"]["readyReplicas"].is_null());
    install(&ns, "").ok();
    kubectl(&ns, &format!("delete clusterrole,clusterrolebinding {name}")).ok();
}

#[test]
fn uninstall_keeps_users_objects_unless_purging() {
    let ns = Namespace::exclusive();
    ns.apply(FUNCTION);
    ns.wait_until_ready("function/kept");

    ns.candor(["uninstall"]).ok();
    for gone in [OPERATOR, "clusterrole/candor-operator", "cm/kubeless-config -n kubeless"] {
        assert_eq!(ns.get(gone), None, "{gone}");
    }
    let store = "deployment,service,clusterrole,clusterrolebinding candor-store -n candor-system";
    assert_eq!(ns.get(store), None);
    assert!(ns.get("function/kept").is_some() && ns.get(SETTINGS).is_some());
    assert_serves(&ns);
    assert_eq!(ns.candor(["uninstall"]).ok(), "Candor is not installed");

    // With no operator to write a status, the default shows.
    ns.apply(&FUNCTION.replace("{name: kept}", "{name: unseen}"));
    assert_eq!(ns.get("function/unseen").unwrap()["status"], json!({"observedGeneration": -1}));

    ns.candor(["uninstall", "--purge"]).ok();
    assert_eq!((ns.get(CRD), ns.get("namespace/candor-system")), (None, None));
    ns.wait_until_gone("deployment/kept");
}

#[test]
fn the_crds_prune_nothing() {
    let ns = Namespace::new();
    // The scale subresource needs maps on the way to `replicas`, and nothing more.
    let deployment = json!({"spec": {"template": "text"}});
    let spec =
        json!({"handler": 7, "novel": {"empty": [], "nothing": null}, "deployment": deployment});
    let function = json!({
        "apiVersion": "kubeless.io/v1beta1", "kind": "Function",
        "metadata": {"name": "odd"}, "spec": spec, "beside": true,
    });
    ns.write("odd.json", function.to_string());
    kubectl(&ns, "create -f odd.json").ok();
    let stored = ns.get("fn/odd").unwrap();
    assert_eq!((&stored["spec"], &stored["beside"]), (&spec, &json!(true)));
    let table = kubectl(&ns, "get candor -o wide").ok();
    let columns: Vec<_> = table.split_whitespace().take(5).collect();
    assert_eq!(columns, ["NAME", "READY", "REASON", "AGE", "MESSAGE"]);
}

#[test]
fn each_role_gets_what_it_needs_and_no_more() {
    let ns = Namespace::new();
    for role in ["view", "edit", "admin"] {
        kubectl(&ns, &format!("create rolebinding {role} --clusterrole={role} --user={role}")).ok();
    }
    let operator = "system:serviceaccount:candor-system:candor-operator";
    let store = "system:serviceaccount:candor-system:candor-store";
    let activator = "system:serviceaccount:candor-system:candor-activator";
    for (user, action, answer) in [
        (activator, "patch deployments --subresource=scale", "yes"),
        (activator, "patch deployments", "no"),
        (activator, "get secrets", "no"),
        (store, "create tokenreviews", "yes"),
        (store, "get secrets", "no"),
        (operator, "create tokenreviews", "no"),
        ("view", "list functions", "yes"),
        ("edit", "create httptriggers", "yes"),
        ("admin", "delete cronjobtriggers", "yes"),
        ("stranger", "get configmap/kubeless-config -n kubeless", "yes"),
        (operator, "get secrets", "yes"),
        (operator, "get serviceaccount/default", "yes"),
        (operator, "delete httptriggers", "yes"),
        (operator, "delete cronjobtriggers", "yes"),
        // To fill in an absent `replicas`.
        (operator, "patch deploymentconfigs", "yes"),
        (operator, "patch seldondeployments", "yes"),
        (operator, "get serviceaccount/builder", "no"),
        (operator, "delete deploymentconfigs", "no"),
        (operator, "delete seldondeployments", "no"),
        ("view", "create functions", "no"),
        ("edit", "patch functions --subresource=status", "no"),
        ("stranger", "list functions", "no"),
        ("stranger", "list configmaps -n kubeless", "no"),
        (operator, "list secrets", "no"),
        (operator, "create rolebindings", "no"),
        (operator, "delete functions", "no"),
        (operator, "update leases", "no"),
    ] {
        eventually(&format!("'{answer}' to whether {user} can {action}"), || {
            let ran = run(ns
                .command("kubectl")
                .args(["auth", "can-i", "--as", user])
                .args(action.split(' ')));
            if ran.stdout.trim() == answer { Ok(()) } else { Err(format!("{ran:?}")) }
        });
    }
}

/// Makes the cluster look as if it served DeploymentConfigs and Routes itself, until dropped.
struct AsOpenShift<'a>(&'a Namespace);

impl<'a> AsOpenShift<'a> {
    const CONFIGS: &'static str = "crd/deploymentconfigs.apps.openshift.io";

    fn new(ns: &'a Namespace) -> Self {
        let (cluster, schema) =
            (Self(ns), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        let routes = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "routes.route.openshift.io"},
            "spec": {
                "group": "route.openshift.io", "scope": "Namespaced",
                "names": {"kind": "Route", "plural": "routes"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        ns.apply(&routes.to_string());
        cluster.mark(None).ok();
        cluster.await_discovery("apps", false);
        cluster.await_discovery("route", false);
        cluster
    }

    fn await_discovery(&self, group: &str, is_ours: bool) {
        eventually("discovery to show the change", || {
            let ran = kubectl(self.0, &format!("get --raw /apis/{group}.openshift.io/v1"));
            let has_changed = ran.code == Some(0) && ran.stdout.contains("candor") == is_ours;
            if has_changed { Ok(()) } else { Err(format!("{ran:?}")) }
        });
    }

    fn mark(&self, owner: Option<&str>) -> Ran {
        let patch = json!({
            "metadata": {"labels": {"app.kubernetes.io/managed-by": owner}},
            "spec": {"names": {"categories": Vec::from_iter(["all"].into_iter().chain(owner))}},
        });
        kubectl(self.0, &format!("patch {} --type=merge -p {patch}", Self::CONFIGS))
    }
}

impl Drop for AsOpenShift<'_> {
    fn drop(&mut self) {
        if self.mark(Some("candor")).code == Some(0) {
            self.await_discovery("apps", true);
        }
        kubectl(self.0, "delete crd/routes.route.openshift.io");
    }
}

#[test]
fn a_cluster_that_serves_openshifts_kinds_keeps_them() {
    const OBJECTS: &str = "
{apiVersion: v1, kind: DeploymentConfig, metadata: {name: theirs}, spec: {replicas: 0, selector: {a: b},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: busybox}]}}}}
---
{apiVersion: v1, kind: Route, metadata: {name: theirs}, spec: {to: {name: a}, tls: {termination: passthrough}}}
---
{apiVersion: v1, kind: ImageStream, metadata: {name: ours}}
";
    let ns = Namespace::exclusive();
    let _cluster = AsOpenShift::new(&ns);
    let definition = || ns.get(AsOpenShift::CONFIGS).unwrap()["metadata"]["resourceVersion"].take();
    let before = definition();
    let ran = install(&ns, "--take-over");
    assert!(ran.stderr.contains("leaving DeploymentConfig to the cluster"), "{ran:?}");
    ran.ok();
    let rights = ns.get("clusterrole/candor-operator").unwrap()["rules"].to_string();
    assert!(!rights.contains("deploymentconfigs") && !rights.contains("replicationcontrollers"));

    ns.write("objects.yaml", OBJECTS);
    let awaited = ns.candor(["deploy", "objects.yaml"]).ok();
    assert_eq!(Vec::from_iter(awaited.split_whitespace()), ["imagestream/ours", "ready"]);
    assert_eq!(ns.get("route/theirs").unwrap()["spec"]["tls"]["termination"], "passthrough");
    assert_eq!(ns.get("dc/theirs").unwrap()["status"]["observedGeneration"], -1);
    assert!(!ns.candor(["list"]).ok().contains("theirs"));

    ns.candor(["uninstall", "--purge"]).ok();
    assert_eq!((definition(), ns.get("crd/imagestreams.image.openshift.io")), (before, None));
    assert!(ns.get("dc/theirs").is_some());
}
