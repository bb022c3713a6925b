//! Routes behind a real Traefik.

use std::net::TcpListener;
use std::process::Stdio;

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
