//! `deploy` ends with the cause.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::{ECHO, candor, function, idle_function};
use crate::harness::{Namespace, eventually, index, setting};

const PROJECT: &str = include_str!("cases/dependencies/serverless.yml");

/// Writes the case into `stock`, set to use this index.
fn stock_project(ns: &Namespace, index: &str) {
    let environment = format!("provider:\n  environment: {{PIP_INDEX_URL: '{index}'}}");
    ns.write("stock/serverless.yml", PROJECT.replace("provider:", &environment));
    ns.write("stock/handler.py", include_str!("cases/dependencies/handler.py"));
    ns.write("stock/requirements.txt", include_str!("cases/dependencies/requirements.txt"));
}

#[test]
fn the_dependencies_case_answers_with_an_index() {
    let ns = Namespace::new();
    index().publish_wheel("six", "1.16.0", "");
    stock_project(&ns, &index().url);
    let ran =
        candor(&ns, "deploy stock").fails(0, &["is retired", "serverless-python-requirements"]);
    assert_eq!(ran.stderr.matches("warning:").count(), 2, "{ran:?}");
    assert_eq!(candor(&ns, "call stock-check").ok(), "ready");
}

#[test]
fn the_dependencies_case_quotes_the_installer_without_an_index() {
    let ns = Namespace::new();
    let closed = TcpListener::bind((setting("HOST"), 0)).unwrap().local_addr().unwrap();
    stock_project(&ns, &format!("https://{closed}"));
    candor(&ns, "deploy stock").fails(
        1,
        &[
            "function/stock-check is stuck",
            "[InitFailed]",
            "Connection refused",
            "\n  fix: ",
            "--pip-index-url",
        ],
    );
    candor(&ns, "call stock-check").fails(1, &["no pod to answer", "Connection refused"]);
    let log = candor(&ns, "logs stock-check").ok();
    assert!(log.contains("/install") && log.contains("Connection refused"), "{log}");
}

#[test]
fn the_dependencies_case_names_dns_when_its_packets_are_dropped() {
    // A name server's port is always 53, which the host's own DNS has, so this one gets a pod.
    const SILENT: &str = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53))\n\
        while True: print(s.recv(512), flush=True)";
    let ns = Namespace::new();
    ns.wait_for("serviceaccount/default", "to exist", |_| true);
    ns.kubectl([
        "run",
        "silent",
        "--image=python:3.12-slim",
        "--command",
        "--",
        "python",
        "-c",
        SILENT,
    ])
    .ok();
    let silent = ns.wait_for("pod/silent", "to run", |it| it["status"]["phase"] == "Running");
    stock_project(&ns, "https://index.example.test");
    ns.write("stock.yaml", candor(&ns, "check stock -o yaml").ok());
    let pod =
        json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": [silent["status"]["podIP"]]}});
    let patch = json!({"spec": {"deployment": {"spec": {"template": {"spec": pod}}}}}).to_string();
    ns.write(
        "stock.yaml",
        ns.kubectl(["patch", "--local", "-fstock.yaml", "--type=merge", "-oyaml", "-p", &patch])
            .ok(),
    );

    candor(&ns, "deploy stock.yaml")
        .fails(1, &["function/stock-check is stuck", "[DnsFailing]", "\n  fix: "]);
    assert!(ns.kubectl(["logs", "silent"]).ok().contains("example"));
}

#[test]
fn a_failed_import_is_quoted_and_its_repair_succeeds() {
    let ns = Namespace::new();
    ns.write("f.json", function("broken", "import absent_module").to_string());
    let ran = candor(&ns, "deploy f.json -o json").fails(1, &["is stuck", "absent_module"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(report["ready"], false);
    assert_eq!(report["objects"][0]["cause"]["code"], "ApplicationCrashed");
    assert!(candor(&ns, "list").ok().contains("[ApplicationCrashed]"));
    assert!(candor(&ns, "logs broken").ok().contains("absent_module"));

    ns.write("f.json", function("broken", ECHO).to_string());
    candor(&ns, "deploy f.json").ok();
    assert_eq!(candor(&ns, "call broken").ok(), "nothing");
}

#[test]
fn a_secret_that_comes_with_the_deploy_clears_an_earlier_cause() {
    let ns = Namespace::new();
    let spec = json!({"function-name": "idle", "gateway": "nginx", "basic-auth-secret": "staff"});
    let route = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "HTTPTrigger", "metadata": {"name": "door"}, "spec": spec});
    ns.write("f.json", json!([route, idle_function("idle")]).to_string());
    candor(&ns, "deploy f.json").fails(1, &["httptrigger/door is stuck", "staff"]);
    ns.write("s.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: staff}, stringData: {auth: 'a:{SHA}hvfkN/qlp/zhXR3cuerq6jd2Z7g='}}");
    candor(&ns, "deploy f.json s.yaml").ok();
}

#[test]
fn a_volume_that_was_made_since_is_not_called_missing() {
    let ns = Namespace::new();
    let mut mounts = function("mounts", ECHO);
    let volumes = json!([{"name": "a", "secret": {"secretName": "db"}}, {"name": "b", "configMap": {"name": "rates"}}]);
    let at = json!([{"name": "a", "mountPath": "/a"}, {"name": "b", "mountPath": "/b"}]);
    let pod = json!({"volumes": volumes, "containers": [{"volumeMounts": at}]});
    mounts["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
    ns.write("f.json", mounts.to_string());
    candor(&ns, "deploy f.json").fails(1, &["does not exist", "[ConfigMissing]"]);
    ns.kubectl(["create", "secret", "generic", "db"]).ok();
    ns.kubectl(["create", "configmap", "rates"]).ok();
    candor(&ns, "deploy f.json").ok();
    candor(&ns, "call sdep/mounts -d {}").fails(1, &["did you mean function/mounts?"]);
    candor(&ns, "call mounts").ok();
}

#[test]
fn a_plain_deployment_is_awaited_too() {
    let ns = Namespace::new();
    let deploy = |image: &str| {
        let create =
            format!("create deployment plain --image={image} --dry-run=client -oyaml -- sleep inf");
        ns.write("plain.yaml", ns.kubectl(create.split(' ')).ok());
        candor(&ns, "deploy plain.yaml")
    };
    let absent = format!("{}/absent:1", setting("REGISTRY"));
    deploy(&absent).fails(1, &["deployment/plain is stuck", "[ImageNotFound]", "\n  fix: "]);
    assert_eq!(deploy("busybox").ok(), "deployment/plain   ready");
    assert_eq!(ns.get("deployment/plain").unwrap()["status"]["availableReplicas"], 1);
}

#[test]
fn a_timeout_names_what_was_awaited() {
    let ns = Namespace::new();
    ns.write("f.json", function("slow", "import time; time.sleep(100)").to_string());
    candor(&ns, "deploy f.json --timeout 0").ok();
    ns.wait_for("function/slow", "to be seen", |it| it["status"]["observedGeneration"] == 1);
    candor(&ns, "deploy f.json --timeout 1s")
        .fails(1, &["timed out after 1s", "function/slow is not ready: "]);
}

#[test]
fn an_app_on_the_wrong_port_is_led_to_its_probe_and_to_its_service() {
    let ns = Namespace::new();
    let write = |probed: u16| {
        let probe = json!({"tcpSocket": {"port": probed}, "periodSeconds": 1});
        let command = ["httpd", "-f", "-p", "8080"];
        let web =
            json!({"name": "web", "image": "busybox", "command": command, "readinessProbe": probe});
        let pod = json!({"containers": [web], "terminationGracePeriodSeconds": 0});
        let template = json!({"metadata": {"labels": {"app": "shop"}}, "spec": pod});
        let (metadata, front) = (
            json!({"name": "shop"}),
            json!({"selector": {"app": "shop"}, "ports": [{"port": 80}]}),
        );
        let objects = json!([
            {"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": metadata, "spec": {"replicas": 1, "template": template}},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": front},
        ]);
        ns.write("app.json", objects.to_string());
    };
    write(8000);
    candor(&ns, "deploy app.json --timeout 0").ok();
    eventually("the timeout to quote the probe", || {
        let ran = candor(&ns, "deploy app.json --timeout 1s").fails(1, &["timed out"]);
        if ran.stderr.contains("Readiness probe failed") { Ok(()) } else { Err(ran.stderr) }
    });
    write(8080);
    candor(&ns, "deploy app.json").ok();
    candor(&ns, "call dc/shop").fails(1, &["connection refused", "targetPort of service/shop"]);
}

#[test]
fn refusals_come_with_the_next_step() {
    let ns = Namespace::new();
    ns.write("f.json", idle_function("a").to_string());
    candor(&ns, "deploy f.json -n absent").fails(2, &["kubectl create namespace absent"]);
    candor(&ns, "call absent").fails(1, &["not found", "check the name"]);
    ns.write("odd.yaml", "{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: a}}");
    candor(&ns, "deploy odd.yaml").fails(1, &["no kind Deploymnet in apps/v1"]);

    let mut config: Value =
        serde_json::from_slice(&std::fs::read(ns.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "stranger".into();
    ns.write("stranger", config.to_string());
    candor(&ns, "list fn --kubeconfig stranger").fails(2, &["the right to list functions"]);
    config["users"][0]["user"] = json!({"token": "expired"});
    ns.write("expired", config.to_string());
    candor(&ns, "list --kubeconfig expired").fails(2, &["sign in"]);
}

#[test]
fn an_operator_that_is_down_or_absent_is_named() {
    let ns = Namespace::exclusive();
    ns.write("f.json", idle_function("a").to_string());
    let operator = "deployment/candor-operator -n candor-system";
    ns.kubectl(format!("scale {operator} --replicas=0").split(' ')).ok();
    ns.wait_until_gone("pods -n candor-system -lapp.kubernetes.io/name=candor-operator");
    candor(&ns, "deploy f.json --timeout 1s")
        .fails(2, &["has not looked at it", "the operator has no ready pod"]);
    ns.kubectl(format!("delete {operator}").split(' ')).ok();
    candor(&ns, "deploy f.json").fails(2, &["the operator is not installed", "candor install"]);
}
