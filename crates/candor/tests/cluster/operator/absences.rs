//! A cluster that lacks one of the kinds, or an ingress controller.

use serde_json::json;

use super::{idle_function, object, ready};
use crate::harness::Namespace;

#[test]
fn an_absent_kind_or_controller_halts_nothing_else_and_is_noticed_when_it_comes() {
    let ns = Namespace::exclusive();
    let serve_streams = |is_served: bool| {
        let patch =
            json!([{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]);
        let crd = "crd/imagestreams.image.openshift.io";
        ns.kubectl(["patch", crd, "--type=json", "-p", &patch.to_string()]).ok();
    };
    serve_streams(false);
    ns.kubectl(["delete", "crd/middlewares.traefik.io", "--ignore-not-found"]).ok();
    ns.kubectl(["delete", "ingressclass", "--all"]).ok();
    ns.kubectl(["delete", "pod", "-ncandor-system", "-lapp.kubernetes.io/name=candor-operator"])
        .ok();

    let params = json!({"automatic": true, "containerNames": ["web"], "from": {"name": "shop:1"}});
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web"}]}});
    let config = json!({
        "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": "shop"},
        "spec": {"replicas": 0, "template": template, "triggers": [{"type": "ImageChange", "imageChangeParams": params}]},
    });
    let route = object("HTTPTrigger", "route", json!({"function-name": "app", "gateway": "nginx"}));
    ns.put(&[idle_function("app"), config, route]);
    ns.wait_until_ready("function/app");
    assert!(ns.wait_for_lasting_cause("dc/shop", "ApiError").contains("does not serve"));
    serve_streams(true);
    ns.wait_for_lasting_cause("dc/shop", "ImageTriggerUnresolved");

    let message = ns.wait_for_lasting_cause("httptrigger/route", "IngressUnclaimed");
    assert!(message.contains("install an ingress controller"), "{message}");
    ns.candor(["init", "python", "hello"]).ok();
    ns.candor(["deploy", "hello"])
        .fails(0, &["httptrigger/hello", "install an ingress controller"]);
    assert!(ns.candor(["call", "hello"]).ok().contains("Hello"));

    let address =
        json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}).to_string();
    ns.kubectl(["patch", "ingress/route", "--subresource=status", "--type=merge", "-p", &address])
        .ok();
    ns.wait_until_ready("httptrigger/route");
    assert_eq!(ready(&ns.get("httptrigger/hello").unwrap())["reason"], "IngressUnclaimed");
    ns.add_ingress_classes().ok();
    ns.wait_until_ready("httptrigger/hello");

    ns.add_staff_secret();
    let spec = json!({"function-name": "app", "gateway": "traefik", "basic-auth-secret": "staff"});
    ns.put(&[object("HTTPTrigger", "staff", spec)]);
    assert!(
        ns.wait_for_lasting_cause("httptrigger/staff", "AuthUnenforceable")
            .contains("Traefik's CRDs")
    );
    assert_eq!(ns.get("ingress/staff"), None);
    ns.install_traefiks_kinds();
    ns.wait_until_ready("httptrigger/staff");

    // The server gives the default class to an Ingress with none, and a later gateway replaces it.
    let default = "ingressclass.kubernetes.io/is-default-class";
    ns.kubectl(["annotate", "ingressclass/traefik", &format!("{default}=true")]).ok();
    ns.put(&[object("HTTPTrigger", "plain", json!({"function-name": "app"}))]);
    let plain = ns.wait_for("ingress/plain", "to exist", |_| true);
    ns.kubectl(["annotate", "ingressclass/traefik", &format!("{default}-")]).ok();
    assert_eq!(plain["spec"]["ingressClassName"], "traefik");
    ns.merge("httptrigger/plain", json!({"spec": {"gateway": "nginx"}}));
    ns.wait_for("ingress/plain", "to change its class", |it| {
        it["spec"]["ingressClassName"] == "nginx"
    });
}
