//! NATS triggers, against a real nats-server.

pub(crate) mod broker;
mod chaos;
mod local;

use serde_json::{Value, json};

use self::broker::{Broker, PASSWORD};
use crate::harness::{Namespace, eventually, setting};
use crate::operator::ready;

/// The Function `ship`, a Secret, and the trigger `orders` with `more` in its spec.
fn project(code: &str, broker: &Broker, more: Value) -> [Value; 3] {
    let object = |kind, name, spec| json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let mut spec = json!({
        "topic": "orders.*", "functionSelector": {"matchLabels": {"function": "ship"}},
        "url": broker.url(), "credentials-secret": "login", "dead-letter-topic": "dead",
    });
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let function = json!({"runtime": "python3.12", "handler": "app.main", "function": code});
    [
        object("Function", "ship", function),
        secret("login", PASSWORD, broker),
        object("NATSTrigger", "orders", spec),
    ]
}

fn secret(name: &str, password: &str, broker: &Broker) -> Value {
    let metadata = json!({"name": name, "annotations": {"candor.run/nats-url": broker.url()}});
    let data = json!({"user": "app", "password": format!("{password}\n")});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}

fn manifest(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

#[test]
fn the_status_follows_the_broker() {
    const TRIGGER: &str = "natstrigger/orders";
    let (ns, mut broker) = (Namespace::new(), Broker::on(&setting("HOST")));
    let candor = |line: &str| ns.candor(line.split(' '));
    let code = "def main(event, context):\n    print(f\"got {event['data']}\")\n";
    let [function, login, _] = project(code, &broker, json!({}));
    let create = format!(
        "trigger nats create orders --trigger-topic orders.* --function-selector function=ship --url {} --credentials-secret wrong",
        broker.url()
    );
    let created = candor(&create).fails(1, &[]);
    assert!(format!("{created:?}").contains("FunctionMissing"), "{created:?}");

    ns.put(&[function, login, secret("wrong", &format!("{PASSWORD}!"), &broker)]);
    ns.wait_for(TRIGGER, "to miss its broker", |it| ready(it)["reason"] == "BrokerUnreachable");
    let mut client = broker.start();
    ns.wait_for_lasting_cause(TRIGGER, "BrokerRefused");
    let updated = candor("trigger nats update orders --credentials-secret wrong").fails(1, &[]);
    assert!(format!("{updated:?}").contains("BrokerRefused"), "{updated:?}");
    let why = candor("why natstrigger/orders").fails(1, &[]).stdout;
    assert!(why.contains("refuses the login  [BrokerRefused]"), "{why}");
    let said = ns.kubectl(["get", "natstriggers,deployments,pods,events", "-ojson"]).ok();
    assert!(!(said + &why + &candor("logs natstrigger/orders").ok()).contains(PASSWORD));

    candor("trigger nats update orders --credentials-secret login").ok();
    assert!(candor("trigger nats list").ok().contains("AtMostOnce"));
    ns.wait_until_ready("function/ship");
    ns.write("login/user", "app");
    ns.write("login/password", PASSWORD);
    let publish = format!(
        "trigger nats publish --url {} --topic orders.new --credentials login --message",
        broker.url()
    );
    let deliver = |body: &str, told: &str| {
        candor(&format!("{publish} {body}")).fails(0, &[told]);
        eventually("the message to arrive", || {
            let log = candor("logs ship").ok();
            if log.contains(&format!("got b'{body}'")) { Ok(()) } else { Err(log) }
        });
    };
    deliver("first", "which no stream stores");

    client.add_stream("ORDERS", "orders.>");
    deliver("second", "stored in the stream ORDERS");
    let settled = ns.wait_for(TRIGGER, "to promise more", |it| {
        it["status"]["delivery"]["guarantee"] == "AtLeastOnce"
    });
    assert!(settled["status"]["warnings"][0].as_str().unwrap().contains("no stream keeps"));
    ns.wait_until_ready(TRIGGER);
    assert!(candor("list").ok().contains("at least once, from the stream ORDERS"));

    // The trigger reads every Function, so this has it planned again. A later edit proves that it was.
    let versions = || {
        [TRIGGER, "deployment/nats-trigger-orders"]
            .map(|object| ns.get(object).unwrap()["metadata"]["resourceVersion"].take())
    };
    let before = eventually("the consumer to be ready", || {
        let (before, pods) = (versions(), ns.get("pods -l candor.run/consumer").unwrap());
        let consumer = &pods["items"][0]["status"]["containerStatuses"][0];
        let is_back = consumer["ready"] == true && consumer["restartCount"] == 1;
        let is_seen = ready(&ns.get(TRIGGER).unwrap())["status"] == "True";
        if is_back && is_seen && before == versions() { Ok(before) } else { Err(pods.to_string()) }
    });
    ns.merge("function/ship", json!({"spec": {"deployment": {"spec": {"replicas": 0}}}}));
    ns.wait_until_ready("function/ship");
    assert_eq!(versions(), before);

    candor("trigger nats delete orders").ok();
    ns.wait_until_gone("deployment/nats-trigger-orders");
}
