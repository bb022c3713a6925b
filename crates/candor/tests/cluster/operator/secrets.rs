//! The values of Secrets stay where they were given.

use serde_json::{Value, json};

use super::{idle_function, object, ready};
use crate::harness::{Namespace, setting};

fn secret(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"token": value}})
}

#[test]
fn a_crash_spreads_no_secret_even_once_that_is_changed_or_deleted() {
    const VALUES: [&str; 2] = ["correct-horse", "battery-staple"];
    let ns = Namespace::new();
    let containers = json!([{"envFrom": [{"secretRef": {"name": "login"}}]}]);
    let spec = json!({
        "runtime": "python3.12", "handler": "app.main", "function": "import os\nint(os.environ['token'])\n",
        "deployment": {"spec": {"template": {"spec": {"containers": containers}}}},
    });
    ns.put(&[secret(VALUES[0]), object("Function", "app", spec)]);
    let await_words = |words: &str| {
        ns.wait_for("function/app", &format!("to say {words}"), |found| {
            assert!(!VALUES.iter().any(|value| found.to_string().contains(value)), "{found}");
            ready(found)["message"].as_str().is_some_and(|it| it.contains(words))
        })
    };
    await_words("REDACTED");
    // The kubelet's pause before the fourth start outlasts the operator's between two looks.
    ns.wait_for("pods", "to restart twice", |it| {
        it["items"][0]["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(2)
    });
    ns.put(&[secret(VALUES[1])]);
    await_words("secret/login has changed");
    ns.kubectl(["delete", "secret/login"]).ok();
    ns.wait_for("function/app", "to miss the Secret", |found| {
        assert!(!VALUES.iter().any(|value| found.to_string().contains(value)), "{found}");
        ready(found)["reason"] == "ConfigMissing" || found.to_string().contains("is absent")
    });

    let events = ns.kubectl(["get", "events", "-ojson"]).ok();
    let log = ns.kubectl(["logs", "deployment/candor-operator", "-ncandor-system"]).ok();
    for said in [events, log] {
        assert!(said.contains("REDACTED") && !VALUES.iter().any(|it| said.contains(it)), "{said}");
    }
}

#[test]
fn a_trigger_sends_a_secret_only_to_a_broker_that_the_secret_names() {
    let ns = Namespace::new();
    let listener = std::net::TcpListener::bind((setting("HOST"), 0)).unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let spec = json!({"topic": "a", "functionSelector": {"matchLabels": {"function": "app"}}, "url": url, "credentials-secret": "login"});
    ns.put(&[idle_function("app"), secret("correct-horse"), object("NATSTrigger", "t", spec)]);
    let message = ns.wait_for_lasting_cause("natstrigger/t", "ConfigMissing");
    assert_eq!(ns.get("deployment/nats-trigger-t"), None);

    ns.kubectl(message.split_once("kubectl ").unwrap().1.split(' ')).ok();
    ns.wait_for("deployment/nats-trigger-t", "to exist", |_| true);
    ns.merge("natstrigger/t", json!({"spec": {"url": "elsewhere.test"}}));
    ns.wait_for_lasting_cause("natstrigger/t", "ConfigMissing");
    assert!(!ns.get("deployment/nats-trigger-t").unwrap().to_string().contains("elsewhere"));
}
