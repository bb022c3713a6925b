//! Triggers never go stale.

use serde_json::{Value, json};

use super::{function, idle_function, object};
use crate::harness::Namespace;

const SECRET: &str = "nginx.ingress.kubernetes.io/auth-secret";
const LIST: &str = "nginx.ingress.kubernetes.io/whitelist-source-range";

#[test]
fn every_edit_of_a_trigger_reaches_its_child() {
    let ns = Namespace::new();
    ns.add_staff_secret();
    ns.apply(include_str!("../../../../manifest/tests/load/cases/trigger-edit.yaml"));
    ns.put(&[idle_function("other")]);
    let annotation = |name: &str| format!("/metadata/annotations/{}", name.replace('/', "~1"));
    let nginx = |name: &str| annotation(&format!("nginx.ingress.kubernetes.io/{name}"));
    let (path, caller) =
        ("/spec/rules/0/http/paths/0", "/spec/jobTemplate/spec/template/spec/containers/0");
    let route = [
        (json!({}), nginx("auth-secret"), json!("staff")),
        (json!({"path": "v2"}), format!("{path}/path"), json!("/v2(/|$)(.*)")),
        (json!({"host-name": null}), "/spec/rules/0/host".into(), Value::Null),
        (json!({"cors-enable": true}), nginx("enable-cors"), json!("true")),
        (json!({"cors-enable": null}), nginx("enable-cors"), Value::Null),
        (json!({"tls": true}), "/spec/tls/0/secretName".into(), json!("public-tls")),
        (
            json!({"tls": null, "tls-secret": "own"}),
            annotation("kubernetes.io/tls-acme"),
            Value::Null,
        ),
        (json!({"tls-secret": null}), "/spec/tls".into(), Value::Null),
        (json!({"basic-auth-secret": null}), nginx("auth-secret"), Value::Null),
        (json!({"gateway": "kong"}), nginx("rewrite-target"), Value::Null),
        (json!({"function-name": "other"}), format!("{path}/backend/service/name"), json!("other")),
    ];
    let schedule = [
        (json!({"schedule": "5 4 * * 0"}), "/spec/schedule".into(), json!("5 4 * * 0")),
        (
            json!({"payload": {"scope": 1}}),
            format!("{caller}/env/0/value"),
            json!(r#"{"scope":1}"#),
        ),
        (json!({"payload": null}), format!("{caller}/env"), Value::Null),
        (
            json!({"function-name": "other"}),
            format!("{caller}/command/3"),
            json!(format!("http://other.{}.svc:8080", ns.name)),
        ),
    ];
    for (trigger, child, edits) in [
        ("httptrigger/public", "ingress/public", &route[..]),
        ("cronjobtrigger/nightly", "cronjob/trigger-nightly", &schedule),
    ] {
        for (edit, pointer, expected) in edits {
            ns.merge(trigger, json!({"spec": edit}));
            ns.wait_for(child, &format!("to follow {edit}"), |found| {
                found.pointer(pointer).unwrap_or(&Value::Null) == expected
            });
        }
        ns.kubectl(["annotate", trigger, "note=a"]).ok();
        ns.wait_for(child, "to gain an annotation", |found| {
            found["metadata"]["annotations"]["note"] == "a"
        });
        ns.kubectl(["annotate", trigger, "note-"]).ok();
        ns.wait_for(child, "to lose it", |found| {
            found["metadata"]["annotations"]["note"].is_null()
        });
        assert_eq!(ns.wait_until_ready(trigger)["status"]["function"], "other");
    }
}

#[test]
fn two_schedules_both_call_and_a_job_fails_with_its_function() {
    let ns = Namespace::new();
    let long = "a-name-that-is-much-too-long-for-the-name-of-a-cron-job";
    let trigger = |name, payload| {
        object(
            "CronJobTrigger",
            name,
            json!({"function-name": "app", "schedule": "0 0 1 1 *", "payload": payload}),
        )
    };
    let payload = json!("it's $(HOME) $$ `all`");
    ns.put(&[
        function("app", "print('got', event['data']); assert event['data']"),
        trigger(long, payload),
        trigger("empty", Value::Null),
    ]);
    ns.wait_until_ready("function/app");
    super::await_answer(
        &format!("http://app.{}.svc.cluster.local:8080/healthz", ns.name),
        &[],
        200,
        "OK",
    );
    for (name, outcome) in [(long, "succeeded"), ("empty", "failed")] {
        let trigger = ns.wait_until_ready(&format!("cronjobtrigger/{name}"));
        let cron_job = trigger["status"]["children"][0]["name"].as_str().unwrap();
        ns.kubectl(["create", "job", outcome, &format!("--from=cronjob/{cron_job}")]).ok();
        ns.wait_for(&format!("job/{outcome}"), "to end so", |job| job["status"][outcome] == 1);
    }
    assert!(ns.kubectl(["logs", "deployment/app"]).ok().contains("got it's $(HOME) $$ `all`"));
}

#[test]
fn a_route_that_cannot_be_guarded_is_closed() {
    let ns = Namespace::new();
    ns.add_staff_secret();
    ns.kubectl(["create", "secret", "generic", "keyless", "--from-literal=other=x"]).ok();
    let open = object("HTTPTrigger", "route", json!({"function-name": "app", "gateway": "nginx"}));
    ns.put(&[idle_function("app"), open]);
    let class = |class| json!({"annotations": {"kubernetes.io/ingress.class": class}});
    let listed = json!({"annotations": {LIST: "10.0.0.0/8"}});
    for (edit, reason) in [
        (json!({"spec": {"basic-auth-secret": "absent"}}), "ConfigMissing"),
        (json!({"spec": {"basic-auth-secret": "keyless"}}), "ConfigMissing"),
        (json!({"spec": {"basic-auth-secret": "staff", "gateway": null}}), "AuthUnenforceable"),
        (
            json!({"spec": {"basic-auth-secret": "staff"}, "metadata": class("alb")}),
            "AuthUnenforceable",
        ),
        (json!({"spec": {"basic-auth-secret": "staff", "gateway": "kong"}}), "InvalidSpec"),
        (json!({"spec": {"basic-auth-secret": "staff", "tls": "maybe"}}), "InvalidSpec"),
        (json!({"spec": {"basic-auth-secret": "default/staff"}}), "InvalidSpec"),
        (json!({"spec": {"basic-auth-secret": ["staff"]}}), "InvalidSpec"),
        (json!({"spec": {"basicAuthSecret": "staff"}}), "InvalidSpec"),
        (json!({"spec": {"auth": "staff"}}), "InvalidSpec"),
        (json!({"metadata": listed, "spec": {"gateway": null}}), "AuthUnenforceable"),
        (json!({"metadata": listed, "spec": {"gateway": "kong"}}), "AuthUnenforceable"),
        (json!({"metadata": listed, "spec": {"tls": "maybe"}}), "InvalidSpec"),
        (json!({"metadata": {"annotations": {SECRET: "absent"}}}), "ConfigMissing"),
        (json!({"metadata": {"annotations": {SECRET: "default/staff"}}}), "InvalidSpec"),
    ] {
        let reset = json!({"gateway": "nginx", "basic-auth-secret": null, "basicAuthSecret": null, "auth": null, "tls": null});
        let annotations = json!({"kubernetes.io/ingress.class": null, SECRET: null, LIST: null});
        ns.merge(
            "httptrigger/route",
            json!({"spec": reset, "metadata": {"annotations": annotations}}),
        );
        ns.wait_for("ingress/route", "to be open", |_| true);
        ns.merge("httptrigger/route", edit.clone());
        ns.wait_for_lasting_cause("httptrigger/route", reason);
        assert_eq!(ns.get("ingress/route"), None, "{edit}");
    }

    // A guarded route survives a malformed edit, but not the loss of its guard as well.
    let guarded = json!({"metadata": {"annotations": null}, "spec": {"basic-auth-secret": "staff", "tls": null}});
    for loss in
        [["annotate", "ingress/route", &format!("{SECRET}-")], ["delete", "secret", "staff"]]
    {
        ns.merge("httptrigger/route", guarded.clone());
        ns.wait_until_ready("httptrigger/route");
        ns.merge("httptrigger/route", json!({"spec": {"tls": "maybe"}}));
        ns.wait_for_lasting_cause("httptrigger/route", "InvalidSpec");
        assert!(ns.get("ingress/route").is_some());
        ns.kubectl(loss).ok();
        ns.wait_until_gone("ingress/route");
    }
}

#[test]
fn a_route_follows_what_serves_and_an_orphaned_one_is_closed_too() {
    let ns = Namespace::new();
    let mut app = idle_function("app");
    app["spec"]["service"] = json!({"ports": [{"port": 81}]});
    ns.put(&[app]);
    ns.wait_until_ready("function/app");
    ns.merge(
        "function/app",
        json!({"spec": {"timeout": [1], "service": {"ports": [{"port": 99}]}}}),
    );
    let mut route =
        object("HTTPTrigger", "route", json!({"function-name": "app", "gateway": "nginx"}));
    ns.put(&[route.clone()]);
    let ingress = ns.wait_for("ingress/route", "to exist", |_| true);
    assert_eq!(
        ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"],
        81
    );

    ns.kubectl(["delete", "httptrigger/route", "--cascade=orphan"]).ok();
    route["spec"]["basic-auth-secret"] = json!("absent");
    ns.put(&[route]);
    ns.wait_for_lasting_cause("httptrigger/route", "ConfigMissing");
    assert_eq!(ns.get("ingress/route"), None);
}
