//! Routes behind a real Traefik.

use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use super::candor;
use crate::harness::{Namespace, eventually, run};
use crate::operator::Running;

const TEMPLATE: &str = r#"
apiVersion: template.openshift.io/v1
kind: Template
metadata: {name: site}
parameters: [{name: NAME}, {name: HOST}, {name: TLS, value: "null"}]
objects:
  - apiVersion: v1
    kind: DeploymentConfig
    metadata: {name: "${NAME}"}
    spec:
      replicas: 1
      template:
        metadata: {labels: {app: "${NAME}"}}
        spec:
          terminationGracePeriodSeconds: 0
          containers:
            - name: web
              image: busybox
              imagePullPolicy: IfNotPresent
              command: [sh, -c, "echo ${NAME} >/tmp/index.html; httpd -f -p 8080 -h /tmp"]
  - apiVersion: v1
    kind: Service
    metadata: {name: "${NAME}"}
    spec: {selector: {app: "${NAME}"}, ports: [{port: 80, targetPort: 8080}]}
  - apiVersion: v1
    kind: Route
    metadata: {name: "${NAME}"}
    spec: {host: "${HOST}", to: {name: "${NAME}"}, port: {targetPort: 8080}, tls: "${{TLS}}"}
"#;

#[test]
fn routes_without_hosts_get_only_their_own_calls() {
    let ns = Namespace::new();
    ns.write("site.yaml", TEMPLATE);
    let (shop, bank) =
        (format!("shop-{}.localhost", ns.name), format!("bank-{}.apps.test", ns.name));
    candor(&ns, "deploy site.yaml -p NAME=shop --timeout 0").ok();
    let edge = r#"-p TLS={"termination":"edge"} --route-domain *.Apps.test"#;
    let deployed = candor(&ns, &format!("deploy site.yaml -p NAME=bank {edge}"));
    assert!(deployed.stderr.contains(&format!("is for https://{bank}/")), "{deployed:?}");

    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [plain, secure] = listeners.map(|listener| listener.local_addr().unwrap());
    let mut traefik = ns.command("traefik");
    traefik.args([
        "--global.checknewversion=false",
        &format!("--entrypoints.web.address={plain}"),
        &format!("--entrypoints.websecure.address={secure}"),
        &format!("--providers.kubernetesingress.namespaces={}", ns.name),
    ]);
    let _traefik = Running(traefik.stdout(Stdio::null()).spawn().unwrap());

    let (plain, secure) = (format!("http://{plain}"), format!("https://{secure}"));
    for (url, host, expected) in [
        (&plain, shop.as_str(), "shop"),
        (&secure, &bank, "bank"),
        (&plain, &bank, "404 page not found"),
        (&plain, "other.test", "404 page not found"),
        (&secure, "other.test", "404 page not found"),
    ] {
        eventually(&format!("{host} at {url} to answer {expected:?}"), || {
            let call = ["-sSk", "--noproxy", "*", "-m20", "-H", &format!("host: {host}"), url];
            let answer = run(ns.command("curl").args(call));
            (answer.stdout.trim() == expected).then_some(()).ok_or(format!("{answer:?}"))
        });
    }
}

#[test]
fn a_route_that_can_no_longer_be_served_as_written_closes() {
    let ns = Namespace::new();
    let deploy = |annotations: Value, tls: Value| {
        let spec = json!({"host": "a.test", "to": {"name": "web"}, "tls": tls});
        let metadata = json!({"name": "shop", "annotations": annotations});
        let route =
            json!({"apiVersion": "v1", "kind": "Route", "metadata": metadata, "spec": spec});
        ns.write("route.json", route.to_string());
        candor(&ns, "deploy route.json").ok();
        ns.get("ingress/shop")
    };
    // The Service is on the cluster, and not in the input.
    ns.kubectl(["create", "service", "clusterip", "web", "--tcp=80:8080"]).ok();
    let listed = |class: &str| json!({"haproxy.router.openshift.io/ip_whitelist": "192.0.2.1", "kubernetes.io/ingress.class": class});
    for (annotations, tls) in [
        (listed(""), json!(null)),
        (listed("absent"), json!(null)),
        (json!({}), json!({"termination": "passthrough"})),
        (json!({}), json!({"termination": "reencrypt"})),
    ] {
        assert!(deploy(json!({}), json!({"certificate": "c", "key": "k"})).is_some());
        assert!(ns.get("secret/shop-route-tls").is_some());
        assert_eq!(deploy(annotations, tls), None);
        assert_eq!(ns.get("secret/shop-route-tls"), None);
    }

    ns.kubectl(["create", "ingress", "shop", "--rule=a.test/=web:80"]).ok();
    assert!(deploy(listed(""), json!(null)).is_some(), "an Ingress that someone wrote stays");
}

#[test]
fn traefik_enforces_an_allow_list_and_keeps_sessions() {
    let ns = Namespace::new();
    ns.install_traefiks_kinds();
    let class = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": ns.name},
        "spec": {"controller": "traefik.io/ingress-controller"},
    });
    ns.apply(&class.to_string());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut traefik = ns.command("traefik");
    traefik
        .args(["--global.checknewversion=false", &format!("--entrypoints.web.address={address}")]);
    traefik.args(
        ["ingress", "crd"].map(|it| format!("--providers.kubernetes{it}.namespaces={}", ns.name)),
    );
    let _traefik = Running(traefik.stdout(Stdio::null()).spawn().unwrap());

    for (list, expected) in
        [("", "set-cookie"), ("192.0.2.0/24", " 403 "), ("192.0.2.1 127.0.0.1", " 200 ")]
    {
        let annotations = json!({"haproxy.router.openshift.io/ip_allowlist": list, "kubernetes.io/ingress.class": ns.name});
        let annotations = if list.is_empty() { json!({}) } else { annotations };
        let head = "kind: Route\n    metadata: {";
        ns.write(
            "site.yaml",
            TEMPLATE.replace(head, &format!("{head}annotations: {annotations}, ")),
        );
        candor(&ns, "deploy site.yaml -p NAME=shop -p HOST=a.test").ok();
        eventually(&format!("an answer with {expected:?}"), || {
            let call = [
                "-sSi",
                "--noproxy",
                "*",
                "-m20",
                "-H",
                "host: a.test",
                &format!("http://{address}"),
            ];
            let answer = run(ns.command("curl").args(call));
            answer
                .stdout
                .to_lowercase()
                .contains(expected)
                .then_some(())
                .ok_or(format!("{answer:?}"))
        });
    }
    ns.kubectl(["delete", "ingressclass", &ns.name]).ok();
}
