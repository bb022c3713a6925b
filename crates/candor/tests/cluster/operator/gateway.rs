//! Triggers behind a real Traefik.

use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{PASSWORD, Running, await_answer, fetch, function, http, object};
use crate::harness::{Namespace, eventually};

/// Traefik's provider starts only if all of its kinds exist.
fn definitions() -> Vec<Value> {
    let kinds = [
        "Middleware",
        "MiddlewareTCP",
        "IngressRoute",
        "IngressRouteTCP",
        "IngressRouteUDP",
        "ServersTransport",
        "ServersTransportTCP",
        "TLSOption",
        "TLSStore",
        "TraefikService",
    ];
    let definition = |kind: &str| {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.traefik.io")},
            "spec": {
                "group": "traefik.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        })
    };
    kinds.map(definition).into()
}

impl Namespace {
    pub(crate) fn install_traefiks_kinds(&self) {
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _alone = INSTALLING.lock();
        self.put(&definitions());
    }
}

#[test]
fn traefik_routes_a_trigger_and_never_lets_a_stranger_in() {
    let ns = Namespace::new();
    ns.add_staff_secret();
    let spec = json!({"function-name": "app", "gateway": "traefik", "host-name": "parcels.test", "path": "quote", "basic-auth-secret": "staff", "cors-enable": true});
    ns.put(&[function("app", "return 'priced'"), object("HTTPTrigger", "quote.2", spec)]);
    ns.install_traefiks_kinds();
    ns.wait_until_ready("httptrigger/quote.2");

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut traefik = ns.command("traefik");
    traefik
        .args(["--global.checknewversion=false", &format!("--entrypoints.web.address={address}")]);
    traefik.args(
        ["ingress", "crd"]
            .map(|provider| format!("--providers.kubernetes{provider}.namespaces={}", ns.name)),
    );
    let _traefik = Running(traefik.stdout(Stdio::null()).spawn().unwrap());

    let (url, host) = (format!("http://{address}/quote"), ("host", "parcels.test"));
    await_answer(&url, &[host, PASSWORD], 200, "priced");
    let as_stranger = || fetch(&http(), &url, &[host]).unwrap().0;
    assert_eq!(as_stranger(), 401);
    let preflight = http().options(&url).header(host.0, host.1).header("origin", "http://a.test");
    let preflight = preflight.header("access-control-request-method", "POST").call().unwrap();
    assert_eq!(preflight.headers()["access-control-allow-origin"], "*");

    ns.kubectl(["delete", "secret", "staff"]).ok();
    eventually("the route to close", || {
        let statuses = [(); 20].map(|()| as_stranger());
        assert!(!statuses.contains(&200));
        (statuses == [404; 20] && ns.get("ingress/quote.2").is_none())
            .then_some(())
            .ok_or(format!("{statuses:?}"))
    });
    assert!(
        ns.wait_for_lasting_cause("httptrigger/quote.2", "ConfigMissing")
            .contains("secret/staff does not exist")
    );

    ns.add_staff_secret();
    await_answer(&url, &[host, PASSWORD], 200, "priced");
    ns.merge(
        "httptrigger/quote.2",
        json!({"spec": {"basic-auth-secret": null, "cors-enable": null}}),
    );
    await_answer(&url, &[host], 200, "priced");
    ns.wait_until_gone("middlewares");
}

fn nginx_provider(ns: &Namespace) -> (Running, SocketAddr) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut traefik = ns.command("traefik");
    traefik
        .args(["--global.checknewversion=false", &format!("--entrypoints.web.address={address}")]);
    traefik.arg(format!("--providers.kubernetesingressnginx.watchnamespace={}", ns.name));
    (Running(traefik.stdout(Stdio::null()).spawn().unwrap()), address)
}

/// That provider routes to a pod that is being deleted, for as long as its readiness probe passes.
#[test]
fn behind_traefiks_nginx_provider_a_rollout_loses_no_call() {
    let ns = Namespace::new();
    let version =
        |name: &str| function("app", &format!("import time; time.sleep(0.2); return '{name}'"));
    let route = json!({"function-name": "app", "gateway": "nginx"});
    ns.put(&[version("one"), object("HTTPTrigger", "app", route)]);
    let (_traefik, address) = nginx_provider(&ns);
    let url = format!("http://{address}/");
    await_answer(&url, &[], 200, "one");
    let old = ns.kubectl(["get", "pods", "-oname"]).ok();

    let is_over = Arc::new(AtomicBool::new(false));
    let callers = [(); 4].map(|()| {
        let (url, is_over, agent) = (url.clone(), Arc::clone(&is_over), http());
        thread::spawn(move || {
            let mut lost = Vec::new();
            while !is_over.load(Relaxed) {
                lost.extend(
                    Some(fetch(&agent, &url, &[])).filter(|it| !matches!(it, Ok((200, _)))),
                );
                thread::sleep(Duration::from_millis(10));
            }
            lost
        })
    });
    ns.put(&[version("two")]);
    ns.wait_until_gone(&old);
    await_answer(&url, &[], 200, "two");
    is_over.store(true, Relaxed);
    assert_eq!(callers.map(|caller| caller.join().unwrap()).concat(), []);
}

#[test]
fn behind_traefiks_nginx_provider_a_handler_gets_its_subpath_and_an_allow_list_holds() {
    let ns = Namespace::new();
    let route = |name, path| {
        object(
            "HTTPTrigger",
            name,
            json!({"function-name": "app", "gateway": "nginx", "path": path}),
        )
    };
    let mut private = route("private", "private");
    private["metadata"]["annotations"] =
        json!({"nginx.ingress.kubernetes.io/whitelist-source-range": "192.0.2.0/24"});
    // Bottle's own `path` would hide a doubled slash.
    let code = "module.exports = {main: (event) => `<${event.extensions.request.url}>`}";
    let app = json!({"runtime": "nodejs22", "handler": "app.main", "function": code});
    ns.put(&[object("Function", "app", app), route("orders", "v1.0/orders"), private]);
    ns.wait_until_ready("httptrigger/private");

    let (_traefik, address) = nginx_provider(&ns);
    for (path, status, text) in [
        ("/v1.0/orders/a/b?c=d", 200, "</a/b?c=d>"),
        ("/v1.0/orders", 200, "</>"),
        ("/v1.0/orders/", 200, "</>"),
        ("/v1.0/orders/v1.0/orders", 200, "</v1.0/orders>"),
        ("/v1.0/orders2", 404, ""),
        ("/v100/orders", 404, ""),
        ("/private", 403, ""),
    ] {
        await_answer(&format!("http://{address}{path}"), &[], status, text);
    }
}
