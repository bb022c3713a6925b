//! Calls and runs that fail, while every pod is ready.

use serde_json::{Value, json};

use super::{await_answer, fetch, function, http, object, ready};
use crate::harness::{Namespace, eventually};

const PASSWORD: &str = "tr0ub4dor-and-3";

impl Namespace {
    /// Waits for a failure whose first line has `error`, and gives the whole object.
    #[track_caller]
    fn wait_for_failure(&self, object: &str, error: &str) -> Value {
        self.wait_for(object, &format!("to report {error}"), |found| {
            found["status"]["failure"]["evidence"][0].as_str().is_some_and(|it| it.contains(error))
        })
    }

    #[track_caller]
    fn wait_for_no_failure(&self, object: &str) {
        self.wait_for(object, "to report no failure", |it| {
            !it["status"].to_string().contains("Failing")
        });
    }

    fn words(&self, line: &str) -> crate::harness::Ran {
        self.candor(line.split(' '))
    }
}

#[test]
fn a_functions_error_outlives_its_pod_until_a_call_succeeds_or_it_is_replaced() {
    let ns = Namespace::new();
    ns.kubectl(["create", "secret", "generic", "db", &format!("--from-literal=KEY={PASSWORD}")])
        .ok();
    let deploy = |body: &str| {
        let mut app = function("app", body);
        let container = json!({"envFrom": [{"secretRef": {"name": "db"}}]});
        let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
        app["spec"]["deployment"] = json!({"spec": {"template": {"spec": pod}}});
        app["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "5s"});
        ns.write("app.json", app.to_string());
        ns.words("deploy app.json").ok();
    };
    let failing =
        "import os; assert event['extensions']['request'].query.ok, 'denied: ' + os.environ['KEY']";
    deploy(failing);
    let url = ns.address_of("app");
    await_answer(&url, &[], 500, "Internal Server Error");
    let app = ns.wait_for_failure("function/app", "AssertionError: denied");
    assert_eq!(ready(&app)["status"], "True");
    ns.wait_for_event("CallsFailing");

    ns.wait_until_gone("pods");
    let why = ns.words("why function/app");
    assert_eq!(why.code, Some(1), "{why:?}");
    assert!(why.stdout.contains("CallsFailing") && why.stdout.contains("app.py"), "{why:?}");
    assert!(ns.words("logs function/app").stderr.contains("AssertionError"));
    let everything = ns.kubectl(["get", "functions,events", "-oyaml"]).ok() + &why.stdout;
    assert!(everything.contains("denied") && !everything.contains(PASSWORD));

    // The pod that this wakes has never failed, and must still say that it succeeds.
    await_answer(&format!("{url}?ok=1"), &[], 200, "");
    ns.wait_for_no_failure("function/app");

    eventually("the function to fail again", || {
        fetch(&http(), &url, &[])?;
        let status = ns.get("function/app").unwrap()["status"].take();
        status["failure"].is_object().then_some(()).ok_or(status.to_string())
    });
    deploy("return 'repaired'");
    ns.wait_for_no_failure("function/app");
    ns.words("why function/app").ok();
}

#[test]
fn a_triggers_error_outlives_its_pods_until_a_run_succeeds() {
    let ns = Namespace::new();
    let spec = json!({
        "function-name": "app", "schedule": "* * * * *", "payload": {"day": 1},
        "suspend": true, "timeZone": "Asia/Tokyo", "concurrencyPolicy": "Forbid",
    });
    let mut app = function("app", "return event['event-namespace'] + event['data']['scope']");
    app["spec"]["deployment"] =
        json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}});
    ns.put(&[app, object("CronJobTrigger", "nightly", spec.clone())]);
    ns.wait_until_ready("function/app");
    ns.wait_until_ready("cronjobtrigger/nightly");
    let cron_job = ns.get("cronjob/trigger-nightly").unwrap();
    for field in ["suspend", "timeZone", "concurrencyPolicy"] {
        assert_eq!(cron_job["spec"][field], spec[field]);
    }
    // Other callers succeed, so the function itself is not failing.
    assert_eq!(ns.words(r#"call app -d {"scope":"!"}"#).ok(), "cli.kubeless.io!");
    await_answer(&format!("http://app.{}.svc.cluster.local:8080/healthz", ns.name), &[], 200, "OK");

    ns.words("trigger cronjob run nightly").fails(1, &["answered 500"]);
    let trigger = ns.wait_for_failure("cronjobtrigger/nightly", "KeyError: 'scope'");
    assert_eq!(ready(&trigger)["status"], "True");
    assert!(ns.get("function/app").unwrap()["status"]["failure"].is_null());
    assert!(ns.words("logs cronjobtrigger/nightly").ok().contains("answered 500"));

    let log = ns.words("logs app --since 1h --timestamps").ok();
    let call = log.lines().find(|line| line.contains(r#""POST / HTTP/1.1" 500"#)).expect(&log);
    call.split(' ').nth(1).unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(ns.words("logs app --since 2200-01-01T00:00:00Z").ok(), "");

    ns.kubectl(["delete", "jobs,pods", "--all"]).ok();
    let why = ns.words("why cronjobtrigger/nightly");
    assert!(why.stdout.contains("RunsFailing") && why.stdout.contains("KeyError"), "{why:?}");

    ns.words(r#"trigger cronjob update nightly -p {"scope":"/all"} --time-zone="#).ok();
    assert!(ns.get("cronjob/trigger-nightly").unwrap()["spec"]["timeZone"].is_null());
    ns.wait_until_ready("function/app");
    assert_eq!(ns.words("call cronjobtrigger/nightly").ok(), "cronjobtrigger.kubeless.io/all");
    await_answer(&format!("{}healthz", ns.address_of("app")), &[], 200, "OK");
    ns.words("trigger cronjob run nightly").ok();
    ns.wait_for_no_failure("cronjobtrigger/nightly");
}

#[test]
fn logs_reach_a_revision_on_trial() {
    let ns = Namespace::new();
    let mut app = function("app", "return 'good'");
    // A workload that scales on demand puts a revision on trial at its first trouble.
    app["metadata"]["annotations"] = json!({"candor.run/min-replicas": "1"});
    ns.put(&[app.clone()]);
    ns.wait_until_ready("function/app");
    app["spec"]["function"] =
        json!("print('on trial'); raise ConnectionRefusedError('no database')");
    ns.put(&[app]);
    eventually("the trial's log", || {
        let log = ns.words("logs function/app").stdout;
        let is_its = |line: &str| line.starts_with("[app.trial-") && line.ends_with("on trial");
        log.lines().any(is_its).then_some(()).ok_or(log.clone())
    });
}

#[test]
fn a_run_by_hand_follows_the_concurrency_policy() {
    let ns = Namespace::new();
    // No pod may start, so no run ends.
    ns.kubectl(["create", "quota", "none", "--hard=pods=0"]).ok();
    ns.put(&[super::idle_function("app")]);
    ns.words(
        "trigger cronjob create t --function app --schedule @yearly --concurrency-policy Forbid",
    )
    .ok();
    ns.words("trigger cronjob run t --no-wait").ok();
    ns.words("trigger cronjob run t").fails(1, &["has not ended"]);
    let jobs = || ns.kubectl(["get", "jobs", "-oname"]).ok();
    let first = jobs();
    ns.words("trigger cronjob update t --concurrency-policy Replace").ok();
    ns.words("trigger cronjob run t --no-wait").ok();
    assert!(jobs().lines().count() == 1 && jobs() != first);
}
