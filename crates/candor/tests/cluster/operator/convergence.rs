//! The children depend on the spec alone, and once they match it the operator is silent.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::{Running, await_answer, fetch, function, http, idle_function, object};
use crate::harness::{Namespace, audit_log, eventually, restart_api, run, setting};

const OPERATORS: &str = "-lapp.kubernetes.io/name=candor-operator";
const PARENTS: &str = "functions,httptriggers,cronjobtriggers";
const CHILDREN: &str =
    "configmaps,services,deployments,hpa,ingresses,cronjobs -l candor.run/managed";

fn draw<T>(runner: &mut TestRunner, strategy: impl Strategy<Value = T>) -> T {
    strategy.new_tree(runner).unwrap().current()
}

/// A function and its two triggers, each field drawn from a few choices. Null leaves it out.
fn any_objects(runner: &mut TestRunner, name: &str) -> [Value; 3] {
    let mut pick =
        |choices: Value| choices[draw(runner, 0..choices.as_array().unwrap().len())].clone();
    let mut metadata = || json!({"name": name, "labels": pick(json!([null, {"team": "a"}, {"tier": "b"}])), "annotations": pick(json!([null, {"a": "1"}, {"b": "2"}]))});
    let metadata = [metadata(), metadata(), metadata()];
    let node_name = json!({"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    let container = json!({
        "env": pick(json!([null, [], [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}], [node_name]])),
        "resources": pick(json!([null, {"limits": {"cpu": 0.5}}, {"requests": {"memory": "1Gi"}}])),
        "readinessProbe": pick(json!([null, {"tcpSocket": {"port": 8080}}, {"periodSeconds": 7}])),
        "image": pick(json!([null, null, "busybox"])),
    });
    let pod = json!({
        "containers": pick(json!([[container], [container, {"name": "side", "image": "busybox"}]])),
        "initContainers": pick(json!([null, [{"resources": {"limits": {"memory": "1Gi"}}}]])),
        "volumes": pick(json!([null, [], [{"name": "v", "emptyDir": {}}], [{"name": "v", "secret": {"secretName": "staff"}}]])),
        "serviceAccountName": pick(json!([null, "other"])),
        // No pod is ever scheduled.
        "nodeSelector": pick(json!([{"no": "node"}, {"none": "either"}])),
    });
    let runtime = pick(json!(["python3.12", "nodejs22"]));
    let deps = if runtime == "nodejs22" { r#"{"dependencies": {"ms": "2"}}"# } else { "six" };
    let function = json!({
        "runtime": runtime,
        "handler": pick(json!(["app.main", "other.main"])),
        "function": pick(json!(["one", "two"])),
        "deps": pick(json!([null, "", deps])),
        "timeout": pick(json!([null, "90", 120])),
        "service": pick(json!([null, {"ports": [{"port": 80, "targetPort": 9000}]}, {"ports": [{"port": 8080}], "clusterIP": "None"}, {"ports": [{"port": 8080}], "type": "NodePort"}])),
        "horizontalPodAutoscaler": pick(json!([null, {"spec": {"maxReplicas": 3}}, {"metadata": {"name": format!("{name}-x")}, "spec": {"maxReplicas": 4, "targetCPUUtilizationPercentage": 50}}])),
        "deployment": {"spec": {
            "replicas": pick(json!([null, 0, 1])),
            "strategy": pick(json!([null, {"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 2}}])),
            "selector": pick(json!([null, null, {"matchLabels": {"extra": "x"}}])),
            "template": {"spec": pod},
        }},
    });
    let route = json!({
        "function-name": name,
        "gateway": pick(json!([null, "nginx", "nginx", "kong"])),
        "host-name": pick(json!([null, "a.test"])),
        "path": pick(json!([null, "a", "/b"])),
        "tls-secret": pick(json!([null, "cert"])),
        "cors-enable": pick(json!([null, true])),
    });
    let schedule = json!({"function-name": name, "schedule": pick(json!(["0 0 1 1 *", "0 0 2 1 *"])), "payload": pick(json!([null, {"a": 1}, "b"]))});
    let mut objects = [
        object("Function", name, function),
        object("HTTPTrigger", name, route),
        object("CronJobTrigger", name, schedule),
    ];
    if objects[1]["spec"]["gateway"] == "nginx" {
        objects[1]["spec"]["basic-auth-secret"] = pick(json!([null, "staff", "absent"]));
    }
    objects.iter_mut().zip(metadata).for_each(|(object, metadata)| object["metadata"] = metadata);
    objects
}

fn items(list: Option<Value>) -> Vec<Value> {
    list.and_then(|mut list| serde_json::from_value(list["items"].take()).ok()).unwrap_or_default()
}

fn id(object: &Value) -> String {
    format!("{}/{}", object["kind"], object["metadata"]["name"])
}

impl Namespace {
    /// Waits until the operator has seen every parent's spec.
    fn wait_until_observed(&self) -> Vec<Value> {
        let is_observed = |parent: &Value| {
            parent["status"]["observedGeneration"] == parent["metadata"]["generation"]
        };
        items(Some(self.wait_for(PARENTS, "to be observed", |list| {
            list["items"].as_array().unwrap().iter().all(is_observed)
        })))
    }

    /// The children, without what differs between any two objects.
    fn children(&self) -> BTreeMap<String, Value> {
        let comparable = |mut child: Value| {
            for pointer in [
                "/spec/clusterIPs",
                "/spec/ports/0/nodePort",
                "/metadata/annotations/deployment.kubernetes.io~1revision",
            ] {
                child.pointer_mut(pointer).map(Value::take);
            }
            child
                .pointer_mut("/spec/clusterIP")
                .filter(|address| *address != "None")
                .map(Value::take);
            let kept = json!([
                child["metadata"]["labels"],
                child["metadata"]["annotations"],
                child["spec"],
                child["data"]
            ]);
            (
                id(&child),
                serde_json::from_str(&kept.to_string().replace(&self.name, "NAMESPACE")).unwrap(),
            )
        };
        let all = items(self.get(CHILDREN));
        // The code of earlier revisions is kept for an undo, so only what is mounted is compared.
        let pods = json!(Vec::from_iter(all.iter().map(|child| &child["spec"]))).to_string();
        let is_current = |child: &Value| {
            let name = child["metadata"]["name"].as_str().unwrap();
            !name.contains(".code-") || pods.contains(name)
        };
        all.into_iter().filter(is_current).map(comparable).collect()
    }

    fn wait_until_children_match(&self, other: &Self) {
        eventually("the children of both namespaces to match", || {
            let (ours, theirs) = (self.children(), other.children());
            let differing =
                ours.keys().chain(theirs.keys()).find(|id| ours.get(*id) != theirs.get(*id));
            differing.map_or(Ok(()), |id| {
                Err(format!(
                    "{id}\n{:?}\n{:?}",
                    ours.get(id).map(Value::to_string),
                    theirs.get(id).map(Value::to_string)
                ))
            })
        });
    }

    fn operator_pod(&self) -> Value {
        eventually("one running operator", || {
            let pods = items(self.get(&format!("pods -n candor-system {OPERATORS}")));
            match &pods[..] {
                [pod] if pod["status"]["containerStatuses"][0]["ready"] == true => Ok(pod.clone()),
                _ => Err(format!("{} pods", pods.len())),
            }
        })
    }

    pub(crate) fn operator_metric(&self, name: &str) -> u64 {
        let url = format!(
            "http://{}:8080/metrics",
            self.operator_pod()["status"]["podIP"].as_str().unwrap()
        );
        let (_, metrics) = eventually("the operator's metrics", || fetch(&http(), &url, &[]));
        let series =
            metrics.lines().filter(|line| line.starts_with(&format!("candor_operator_{name}")));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    pub(crate) fn operator_writes(&self) -> Vec<String> {
        let log = fs::read_to_string(audit_log()).unwrap();
        let is_ours = |line: &&str| {
            line.contains(r#""username":"system:serviceaccount:candor-system:candor-operator""#)
        };
        log.lines()
            .filter(is_ours)
            .filter(|line| line.contains(&format!("/namespaces/{}/", self.name)))
            .map(String::from)
            .collect()
    }

    /// Sends SIGKILL to the operator's process, if there is one at this moment.
    pub(crate) fn kill_operator(&self) -> bool {
        let pod = self.operator_pod();
        let container = pod["status"]["containerStatuses"][0]["containerID"]
            .as_str()
            .unwrap()
            .trim_start_matches("containerd://");
        let node = pod["spec"]["nodeName"].as_str().unwrap().trim_start_matches("node");
        let kill = ["node", node, "ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", container];
        run(Command::new(setting("LAB")).args(kill)).code == Some(0)
    }
}

#[test]
fn applying_one_spec_over_another_gives_the_children_of_the_second_alone() {
    let (edited, mut runner) = (Namespace::new(), TestRunner::deterministic());
    let fresh = edited.another();
    let mut specs = || {
        (0..12).flat_map(|case| any_objects(&mut runner, &format!("f{case}"))).collect::<Vec<_>>()
    };
    let (first, second) = (specs(), specs());
    [&edited, &fresh].iter().for_each(|ns| ns.add_staff_secret());
    edited.put(&first);
    edited.wait_until_observed();
    for ns in [&edited, &fresh] {
        ns.put(&second);
        for parent in ns.wait_until_observed() {
            let reason = &super::ready(&parent)["reason"];
            assert!(
                reason != "InvalidSpec" && reason != "ChildRejected",
                "{}",
                super::ready(&parent)
            );
        }
    }
    edited.wait_until_children_match(&fresh);
    assert!(fresh.children().len() > 48);
}

/// Starts a webhook that changes the Deployments of one namespace.
fn start_webhook(ns: &Namespace) -> Running {
    let host = setting("HOST");
    let certificate = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=webhook -addext subjectAltName=IP:{host} -keyout tls.key -out tls.crt"
    );
    run(ns.command("openssl").args(certificate.split(' '))).ok();
    let mut python = ns.command("python3");
    python
        .args(["-c", include_str!("fixtures/webhook.py"), &host])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut webhook = Running(python.spawn().unwrap());
    let port = BufReader::new(webhook.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let namespace = ns.get(&format!("namespace/{}", ns.name)).unwrap();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": ns.name, "uid": namespace["metadata"]["uid"]});
    let ca = run(ns.command("openssl").args(["base64", "-A", "-in", "tls.crt"])).ok();
    ns.put(&[json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": ns.name, "ownerReferences": [owner]},
        "webhooks": [{
            "name": "mesh.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://{host}:{port}/"), "caBundle": ca},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]}],
        }],
    })]);
    webhook
}

#[test]
fn settled_objects_cause_no_writes_even_after_a_restart() {
    let ns = Namespace::exclusive();
    let _webhook = start_webhook(&ns);
    ns.add_staff_secret();
    let mut app = function("app", "return 1");
    let container = json!({
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "resources": {"limits": {"cpu": 0.5}}, "volumeMounts": [], "args": [],
    });
    app["spec"]["deployment"] = json!({"spec": {"template": {"spec": {"containers": [container], "volumes": [], "tolerations": []}}}});
    let route = object(
        "HTTPTrigger",
        "app",
        json!({"function-name": "app", "gateway": "nginx", "basic-auth-secret": "staff"}),
    );
    let schedule = object(
        "CronJobTrigger",
        "app",
        json!({"function-name": "app", "schedule": "0 0 1 1 *", "payload": {}}),
    );
    ns.put(&[app, route, schedule, object("Function", "malformed", json!({"handler": []}))]);
    for parent in ["function/app", "httptrigger/app", "cronjobtrigger/app"] {
        ns.wait_until_ready(parent);
    }
    ns.wait_for("events --field-selector=reason=Ready", "to be recorded for all", |list| {
        list["items"][2].is_object()
    });
    assert_eq!(
        ns.get("deployment/app").unwrap()["spec"]["template"]["spec"]["terminationGracePeriodSeconds"],
        7
    );

    let before = ns.operator_writes();
    assert!(before.len() > 5);
    let look_again = |round: u32| {
        eventually("the operator to lead", || {
            (ns.operator_metric("leader") == 1).then_some(()).ok_or(String::new())
        });
        let looks = ns.operator_metric("reconciles_total");
        ns.kubectl(["annotate", PARENTS, "--all", &format!("candor.run/look-{round}=now")]).ok();
        eventually("another look at each", || {
            (ns.operator_metric("reconciles_total") >= looks + 6).then_some(()).ok_or(String::new())
        });
    };
    look_again(1);
    ns.kubectl(["delete", "pods", OPERATORS, "-n", "candor-system"]).ok();
    look_again(2);
    assert_eq!(ns.operator_writes()[before.len()..], [""; 0]);
}

#[test]
fn everything_converges_whenever_the_operator_is_killed() {
    let (ns, mut runner) = (Namespace::exclusive(), TestRunner::deterministic());
    ns.add_staff_secret();
    ns.put(&[function("steady", "return 'up'")]);
    ns.wait_until_ready("function/steady");
    let url = ns.address_of("steady");
    await_answer(&url, &[], 200, "up");

    let (mut wanted, mut kills) = (BTreeMap::new(), 0);
    let kill_at: BTreeSet<u32> = draw(&mut runner, proptest::collection::btree_set(1..50u32, 4));
    for step in 0..50 {
        let name = format!("f{}", draw(&mut runner, 0..8));
        if draw(&mut runner, proptest::bool::weighted(0.25)) {
            ns.kubectl(["delete", PARENTS, &name, "--ignore-not-found"]).ok();
            wanted.remove(&name);
        } else {
            let objects = any_objects(&mut runner, &name);
            ns.put(&objects);
            wanted.insert(name, objects);
        }
        if kill_at.contains(&step) {
            kills += u32::from(ns.kill_operator());
            // A kubelet waits longer before each restart, which a new pod spares us.
            if kills % 2 == 0 {
                ns.kubectl(["delete", "pods", OPERATORS, "-n", "candor-system"]).ok();
            }
        }
        assert_eq!(fetch(&http(), &url, &[]).unwrap().0, 200);
    }
    assert!(kills >= 3);

    let fresh = ns.another();
    fresh.add_staff_secret();
    fresh.put(
        &wanted
            .into_values()
            .flatten()
            .chain([function("steady", "return 'up'")])
            .collect::<Vec<_>>(),
    );
    fresh.wait_until_observed();
    ns.wait_until_children_match(&fresh);
}

#[test]
fn it_recovers_from_a_restart_of_the_api_server() {
    let ns = Namespace::exclusive();
    ns.put(&[idle_function("before")]);
    ns.wait_until_ready("function/before");
    let restarts = || ns.operator_pod()["status"]["containerStatuses"][0]["restartCount"].clone();
    let before = restarts();
    restart_api();
    ns.put(&[idle_function("after")]);
    ns.kubectl(["delete", "service/before"]).ok();
    ns.wait_until_ready("function/after");
    ns.wait_for("service/before", "to come back", |_| true);
    assert_eq!(restarts(), before);
}
