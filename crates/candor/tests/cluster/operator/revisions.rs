//! The last good revision of a function serves until a new one has had a ready pod.

use serde_json::{Value, json};

use super::{await_answer, fetch, function, http, ready};
use crate::harness::Namespace;

const SYNTAX_ERROR: &str = "return (";

fn with_pod(mut function: Value, replicas: u32, container: Value) -> Value {
    let template = json!({"spec": {"containers": [container]}});
    function["spec"]["deployment"] = json!({"spec": {"replicas": replicas, "template": template}});
    function
}

fn on_demand(mut function: Value) -> Value {
    function["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "1s"});
    function
}

impl Namespace {
    /// Waits for the revisions to have these phases, oldest first.
    #[track_caller]
    fn wait_for_phases(&self, expected: &[&str]) {
        self.wait_for("controllerrevisions", &format!("to be {expected:?}"), |list| {
            let mut revisions = list["items"].as_array().unwrap().clone();
            revisions.sort_by_key(|revision| revision["revision"].as_i64());
            let phase = |it| format!("{:?}", candor_api::history::Record::of(it).unwrap().phase);
            revisions.iter().map(phase).eq(expected.iter().copied())
        });
    }

    fn delete_pods(&self) {
        self.kubectl(["delete", "pods", "--all", "--grace-period=1"]).ok();
    }
}

#[test]
fn a_broken_update_ends_and_the_good_code_survives_its_pods_and_a_scale_up() {
    let ns = Namespace::new();
    ns.put(&[function("app", "return 'one'")]);
    ns.wait_until_ready("function/app");
    let url = ns.address_of("app");

    ns.put(&[function("app", SYNTAX_ERROR)]);
    ns.wait_for_phases(&["Complete", "Failed"]);
    ns.wait_for("function/app", "to say what serves", |found| {
        ready(found)["message"].to_string().contains("revision 1 still serves")
    });
    let message = ns.wait_for_lasting_cause("function/app", "ApplicationCrashed");
    assert!(message.contains("SyntaxError"), "{message}");

    ns.delete_pods();
    ns.put(&[with_pod(function("app", SYNTAX_ERROR), 2, json!({}))]);
    ns.wait_for("deployment/app", "to have two pods, both good", |found| {
        found["status"]["replicas"] == 2 && found["status"]["availableReplicas"] == 2
    });
    await_answer(&url, &[], 200, "one");
    ns.candor(["why", "function/app"]).fails(1, &[]);

    ns.put(&[function("app", "return 'two'")]);
    let status = ns.wait_until_ready("function/app")["status"].take();
    assert_eq!(status["revision"], status["lastGoodRevision"]);
    await_answer(&url, &[], 200, "two");
}

#[test]
fn a_sleeper_wakes_as_the_good_revision_until_the_new_one_gets_its_secret() {
    let ns = Namespace::new();
    let is_asleep = |found: &Value| found["status"]["asleep"] == true;
    ns.put(&[on_demand(function("app", "return 'one'"))]);
    ns.wait_for("function/app", "to sleep", is_asleep);
    let url = ns.address_of("app");

    let mut update = on_demand(function("app", "return 'two'"));
    let container = json!({"envFrom": [{"secretRef": {"name": "late"}}]});
    update["spec"]["deployment"] =
        json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    ns.put(&[update]);
    ns.wait_for("function/app", "to name the cause", |it| ready(it)["reason"] == "ConfigMissing");
    ns.wait_for_phases(&["Complete", "Trial"]);
    assert_eq!(fetch(&http(), &url, &[]), Ok((200, "one".into())));
    ns.wait_for("function/app", "to sleep again", is_asleep);

    ns.kubectl(["create", "secret", "generic", "late"]).ok();
    ns.wait_for_phases(&["Complete", "Complete"]);
    ns.wait_until_gone("deployment/app.trial");
    assert_eq!(fetch(&http(), &url, &[]), Ok((200, "two".into())));
}

#[test]
fn recreate_goes_back_without_ever_running_two_revisions() {
    let ns = Namespace::new();
    let recreated = |code: &str| {
        let mut function = function("app", "return 'one'");
        let source = format!("{code}\n{}", function["spec"]["function"].as_str().unwrap());
        function["spec"]["function"] = json!(source);
        function["spec"]["deployment"] = json!({"spec": {"strategy": {"type": "Recreate"}}});
        function
    };
    ns.put(&[recreated("")]);
    ns.wait_until_ready("function/app");
    ns.put(&[recreated("import os; os._exit(3)")]);
    ns.wait_for_phases(&["Complete", "Failed"]);
    await_answer(&ns.address_of("app"), &[], 200, "one");
    assert!(ns.operator_writes().iter().all(|write| !write.contains("app.trial")));
}

#[test]
fn history_is_bounded_and_takes_its_code_with_it_but_keeps_the_good_revision() {
    let ns = Namespace::new();
    ns.put(&[function("app", "return 'good'")]);
    ns.wait_until_ready("function/app");
    for number in 2..=13 {
        ns.put(&[with_pod(function("app", &format!("return {number}")), 0, json!({}))]);
        ns.wait_for("function/app", "to see it", |found| found["status"]["revision"] == number);
    }
    let count = |list: &Value| list["items"].as_array().unwrap().len();
    ns.wait_for("controllerrevisions", "to be ten and the good one", |list| count(list) == 11);
    ns.get("controllerrevision/function.app.1").unwrap();
    ns.wait_for("configmaps", "to hold their code alone", |list| {
        let names =
            list["items"].as_array().unwrap().iter().map(|it| it["metadata"]["name"].to_string());
        names.filter(|name| name.contains("app.code-")).count() == 11
    });
}

#[test]
fn turning_scaling_off_while_asleep_fails_no_call() {
    let ns = Namespace::new();
    ns.put(&[on_demand(function("app", "return 'fine'"))]);
    ns.wait_for("function/app", "to sleep", |found| found["status"]["asleep"] == true);
    ns.wait_until_gone("pods -l function=app");
    let url = ns.address_of("app");

    ns.put(&[function("app", "return 'fine'")]);
    std::thread::scope(|threads| {
        let settled = threads.spawn(|| {
            ns.wait_for("function/app", "to be an ordinary function", |found| {
                found["status"]["asleep"].is_null() && ready(found)["status"] == "True"
            });
            ns.wait_until_gone("pods -l candor.run/scaled=app");
        });
        while !settled.is_finished() {
            assert_eq!(fetch(&http(), &url, &[]), Ok((200, "fine".into())));
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
}

#[test]
fn a_broken_edit_of_the_selector_deletes_no_good_pod() {
    let ns = Namespace::new();
    ns.put(&[function("app", "return 'one'")]);
    ns.wait_until_ready("function/app");
    let uid = || ns.get("deployment/app").unwrap()["metadata"]["uid"].take();
    let before = uid();
    let mut broken = function("app", SYNTAX_ERROR);
    broken["spec"]["deployment"] = json!({"spec": {"selector": {"matchLabels": {"tier": "web"}}}});
    ns.put(&[broken]);
    ns.wait_for_phases(&["Complete", "Failed"]);
    assert_eq!(uid(), before);
    await_answer(&ns.address_of("app"), &[], 200, "one");
}
