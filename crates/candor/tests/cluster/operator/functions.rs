//! Functions: their pods, their status, and what clients rely on.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::scope;

use serde_json::{Value, json};

use super::{await_answer, fetch, function, http, idle_function, ready};
use crate::harness::{Namespace, eventually, index, run_with_input};

#[test]
fn the_serverless_plugin_finds_all_that_it_needs() {
    let ns = Namespace::new();
    let config = ns.get("configmap/kubeless-config -n kubeless").unwrap();
    let runtimes: Value =
        serde_json::from_str(config["data"]["runtime-images"].as_str().unwrap()).unwrap();
    assert!(
        runtimes
            .as_array()
            .unwrap()
            .iter()
            .any(|each| each["ID"] == "python" && each["depName"] == "requirements.txt")
    );

    index().publish_wheel("six", "1.17.0", "");
    ns.kubectl(["create", "secret", "generic", "rates", "--from-literal=a=b"]).ok();
    ns.write(
        "objects.yaml",
        include_str!("../../../../manifest/tests/load/cases/plugin-objects.yaml"),
    );
    let objects = ns.kubectl(["create", "-f", "objects.yaml", "--dry-run=client", "-ojson"]).ok();
    for object in
        serde_json::Deserializer::from_str(&objects).into_iter::<Value>().map(Result::unwrap)
    {
        let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
        // The plugin posts to the path with a final slash.
        let path = format!("/apis/kubeless.io/v1beta1/namespaces/{}/{plural}/", ns.name);
        run_with_input(
            ns.command("kubectl").args(["create", "--raw", &path, "-f", "-"]),
            &object.to_string(),
        )
        .ok();
    }
    let stored = ns.wait_until_ready("function/quote");
    assert_eq!(
        stored["spec"]["deployment"]["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
            ["cpu"],
        0.5
    );
    ns.wait_until_ready("cronjobtrigger/sweep");
    ns.wait_until_ready("function/sweep");
    ns.kubectl(["create", "job", "once", "--from=cronjob/trigger-sweep"]).ok();
    ns.wait_for("job/once", "to succeed", |job| job["status"]["succeeded"] == 1);

    for name in ["quote", "sweep"] {
        let pods = ns.get(&format!("pods -l function={name}")).unwrap();
        let [pod] = &pods["items"].as_array().unwrap()[..] else { panic!("{pods:#}") };
        let [container] = &pod["status"]["containerStatuses"].as_array().unwrap()[..] else {
            panic!("{pod:#}")
        };
        assert_eq!((&container["name"], &container["ready"]), (&json!(name), &json!(true)));
        let services = ns.get(&format!("services -l function={name}")).unwrap();
        assert_eq!(services["items"].as_array().unwrap().len(), 1);

        let core = format!("/api/v1/namespaces/{}", ns.name);
        ns.kubectl([
            "get",
            "--raw",
            &format!("{core}/pods/{}/log", pod["metadata"]["name"].as_str().unwrap()),
        ])
        .ok();
        let health = format!("{core}/services/{name}:http-function-port/proxy/healthz");
        assert_eq!(ns.kubectl(["get", "--raw", &health]).ok(), "OK");
    }
    ns.merge("function/quote", json!({"spec": {"timeout": "11"}}));
    ns.wait_for("deployment/quote", "to follow a merge patch", |found| {
        found["spec"].to_string().contains(r#""value":"11""#)
    });

    ns.kubectl(["delete", "function", "quote", "sweep"]).ok();
    for gone in [
        "deployment/quote",
        "service/quote",
        "configmap/quote",
        "httptrigger/quote",
        "cronjobtrigger/sweep",
        "cronjob/trigger-sweep",
    ] {
        ns.wait_until_gone(gone);
    }
}

#[test]
fn a_malformed_function_is_named_keeps_its_children_and_harms_no_other() {
    let ns = Namespace::new();
    ns.put(&[idle_function("echo")]);
    ns.wait_until_ready("function/echo");
    let before = ns.get("deployment/echo").unwrap();

    ns.write(
        "echo.yaml",
        include_str!("../../../../manifest/tests/load/cases/containers-as-map.yaml"),
    );
    ns.kubectl(["apply", "--validate=warn", "-f", "echo.yaml"]).ok();
    let message = ns.wait_for_lasting_cause("function/echo", "InvalidSpec");
    assert!(
        message.starts_with("spec.deployment.spec.template.spec.containers: ")
            && message.contains("must be a list"),
        "{message}"
    );
    assert_eq!(ns.get("deployment/echo").unwrap()["spec"], before["spec"]);
    ns.wait_for_event("InvalidSpec");
    assert!(ns.kubectl(["get", "functions"]).ok().contains("InvalidSpec"));

    ns.put(&[idle_function("other"), idle_function("echo")]);
    ns.kubectl([
        "wait",
        "--for=condition=Ready",
        "function/other",
        "function/echo",
        "--timeout=120s",
    ])
    .ok();
}

#[test]
fn a_code_update_loses_no_call_and_a_broken_one_is_not_ready() {
    let ns = Namespace::new();
    let version =
        |word: &str| function("app", &format!("import time; time.sleep(0.02); return '{word}'"));
    ns.put(&[version("one")]);
    ns.wait_until_ready("function/app");
    let url = ns.address_of("app");
    await_answer(&url, &[], 200, "one");

    let (done, calls) = (AtomicBool::new(false), AtomicUsize::new(0));
    scope(|threads| {
        for headers in [&[][..], &[], &[("connection", "close")], &[("connection", "close")]] {
            let (url, done, calls) = (&url, &done, &calls);
            threads.spawn(move || {
                let agent = http();
                while !done.load(Ordering::Relaxed) {
                    assert_eq!(fetch(&agent, url, headers).unwrap().0, 200);
                    calls.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        let updates = threads.spawn(|| {
            let mut broken = version("two");
            broken["spec"]["function"] = json!("import absent_module\n");
            ns.put(&[broken]);
            let message = ns.wait_for_lasting_cause("function/app", "ApplicationCrashed");
            assert!(message.contains("No module named 'absent_module'"), "{message}");
            await_answer(&url, &[], 200, "one");

            ns.put(&[version("three")]);
            ns.wait_until_ready("function/app");
            ns.wait_for("pods -l function=app", "to be only the new one", |pods| {
                pods["items"][1].is_null()
            });
            await_answer(&url, &[], 200, "three");
        });
        let updated = updates.join();
        done.store(true, Ordering::Relaxed);
        updated.unwrap();
    });
    assert!(calls.into_inner() > 100);
}

#[test]
fn failures_in_pods_reach_the_status() {
    let ns = Namespace::new();
    let with_pod = |name, pod: Value| {
        let mut function = function(name, "return 1");
        function["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
        function
    };
    let mut download = function("download", "");
    download["spec"]["function-content-type"] = json!("url");
    download["spec"]["function"] = json!(format!("{}/absent.py?token=hush", index().url));
    let secret =
        json!([{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "api"}}}]);
    let cases = [
        (
            with_pod("image", json!({"containers": [{"image": "busybox:absent"}]})),
            "ImageNotFound",
            "busybox:absent",
        ),
        (with_pod("placed", json!({"nodeSelector": {"disk": "tape"}})), "NoMatchingNode", "disk"),
        (
            with_pod("account", json!({"serviceAccountName": "absent"})),
            "ServiceAccountMissing",
            "absent",
        ),
        (with_pod("secret", json!({"containers": [{"env": secret}]})), "ConfigMissing", "keys"),
        (download, "InitFailed", "404"),
    ];
    ns.put(&cases.clone().map(|(function, ..)| function));
    for (function, reason, word) in cases {
        let object = format!("function/{}", function["metadata"]["name"].as_str().unwrap());
        let found = ns.wait_for(&object, reason, |found| ready(found)["reason"] == reason);
        let message = ready(&found)["message"].as_str().unwrap();
        assert!(message.contains(word) && !message.contains("hush"), "{message}");
    }
}

#[test]
fn a_quota_is_named_and_the_function_recovers_once_it_is_raised() {
    let ns = Namespace::new();
    ns.kubectl(["create", "quota", "team", "--hard=limits.memory=100Mi,services=0"]).ok();
    ns.wait_for("quota/team", "to count", |quota| quota["status"]["used"].is_object());
    ns.put(&[function("app", "return 1")]);
    for (word, raised) in [
        ("service/app", json!({"services": "1"})),
        ("limits.memory", json!({"limits.memory": "1Gi"})),
    ] {
        eventually(word, || {
            Some(ns.wait_for_lasting_cause("function/app", "QuotaExceeded"))
                .filter(|it| it.contains(word))
                .ok_or("another message".into())
        });
        ns.merge("quota/team", json!({"spec": {"hard": raised}}));
    }
    ns.wait_until_ready("function/app");
}
