//! The cause shows at once, and `Stalled` only when waiting cannot help or has not helped.

use serde_json::{Value, json};

use super::{NEEDS_DATABASE, condition, database, function, reading_secret, secret};
use crate::harness::{Namespace, eventually};

fn is_stalled(object: &Value) -> bool {
    condition(object, "Stalled")["status"] == "True"
}

#[test]
fn a_trigger_gives_its_function_the_stated_time() {
    let ns = Namespace::new();
    let spec = json!({"function-name": "late", "schedule": "0 0 1 1 *"});
    let mut trigger = json!({"apiVersion": "kubeless.io/v1beta1", "kind": "CronJobTrigger", "metadata": {"name": "t"}, "spec": spec});
    ns.put(&[trigger.clone()]);
    ns.wait_for_lasting_cause("cronjobtrigger/t", "FunctionMissing");
    assert!(!is_stalled(&ns.get("cronjobtrigger/t").unwrap()));

    trigger["metadata"]["annotations"] = json!({"candor.run/stalled-after": "4s"});
    trigger["spec"]["function-name"] = json!("later");
    ns.put(&[trigger]);
    let stalled = ns.wait_for("cronjobtrigger/t", "to stall with no further news", is_stalled);
    let time = |it: &Value| it.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let since = time(&stalled["status"]["cause"]["since"]);
    assert!(time(&condition(&stalled, "Stalled")["lastTransitionTime"]) >= since + 4, "{stalled}");
}

#[test]
fn deploy_waits_for_a_database_that_comes_with_it_and_blames_no_code() {
    let ns = Namespace::new();
    let function = function("orders", NEEDS_DATABASE);
    ns.put(std::slice::from_ref(&function));
    let message = ns.wait_for_lasting_cause("function/orders", "UpstreamUnavailable");
    assert!(message.contains("start that service") && !message.contains("the code"), "{message}");
    let [pods, service] = database();
    ns.write("all.json", json!([function, pods, service]).to_string());
    ns.candor(["deploy", "all.json"]).ok();
}

#[test]
fn a_quota_that_its_own_draining_pod_fills_fails_no_deploy() {
    let ns = Namespace::new();
    ns.kubectl(["create", "quota", "two", "--hard=pods=2"]).ok();
    for version in 1..=3 {
        ns.write("f.json", function("orders", &format!("# {version}\n")).to_string());
        ns.candor(["deploy", "f.json"]).ok();
    }
}

#[test]
fn why_names_what_a_sleeper_will_lack() {
    let ns = Namespace::new();
    let mut sleeper = reading_secret(function("orders", ""), "login");
    sleeper["metadata"]["annotations"] = json!({"candor.run/idle-timeout": "1s"});
    ns.put(&[secret("login"), sleeper]);
    ns.wait_for("function/orders", "to sleep", |it| it["status"]["asleep"] == true);
    ns.candor(["why", "function/orders"]).ok();
    ns.kubectl(["delete", "secret", "login"]).ok();
    let said = ns.candor(["why", "function/orders"]).fails(1, &[]).stdout;
    assert!(said.contains("secret/login does not exist"), "{said}");
}

#[test]
fn why_names_the_cause_of_a_held_back_revision_and_the_one_that_serves() {
    let ns = Namespace::new();
    ns.put(&[function("orders", "")]);
    ns.wait_until_ready("function/orders");
    // Once it has stalled, a trial pod tries it.
    let mut on_trial = reading_secret(function("orders", ""), "login");
    on_trial["metadata"]["annotations"] = json!({"candor.run/stalled-after": "1s"});
    for (edit, code, evidence) in [
        (function("orders", "import absent\n"), "ApplicationCrashed", "import absent"),
        (on_trial, "ConfigMissing", "secret/login"),
    ] {
        ns.put(&[edit]);
        ns.wait_for_lasting_cause("function/orders", code);
        ns.wait_for("function/orders", "to stall", is_stalled);
        eventually("why to tell it", || {
            let said = ns.candor(["why", "function/orders"]).stdout;
            let words = [code, evidence, "revision 1 still serves"];
            if words.iter().all(|word| said.contains(word)) { Ok(()) } else { Err(said) }
        });
    }
    ns.wait_for("deployment/orders.trial", "to exist", |_| true);
    assert!(is_stalled(&ns.get("function/orders").unwrap()));
}
