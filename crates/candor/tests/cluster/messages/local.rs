//! `candor run` as the consumer. These need nats-server, and no cluster.

use std::fs::{self, File};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::broker::{Broker, PASSWORD};
use super::{manifest, project, secret};
use crate::harness::{binary, eventually};

const HANDLER: &str = "
import time
def main(event: dict, context: dict) -> None:
    topic = event['extensions']['request'].get_header('event-topic')
    words = [event['data'], topic, event['event-type'], event['event-namespace'], event['event-id']]
    print('got ' + ' '.join(map(str, words)) + '\\n', end='')  # One write, as calls overlap.
    if event['data'] == b'poison':
        raise ValueError()
    if event['data'] == b'slow':
        time.sleep(18)  # Longer than the broker waits without a sign of life.
";

struct Run {
    folder: TempDir,
    process: Child,
}

impl Run {
    fn start(objects: &[Value]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("project")).unwrap();
        fs::write(folder.path().join("project/all.json"), manifest(objects)).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(binary());
        command.args(["run", "project/all.json", "--listen", "0"]).current_dir(&folder);
        command.env_remove("NATS_URL").stdout(log.try_clone().unwrap()).stderr(log);
        Self { process: command.spawn().unwrap(), folder }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    #[track_caller]
    fn await_log(&self, words: &str) {
        eventually(words, || if self.log().contains(words) { Ok(()) } else { Err(self.log()) });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn core_messages_are_shared_in_kubelesss_group_and_never_retried() {
    let mut broker = Broker::on("127.0.0.1");
    let run = Run::start(&project(HANDLER, &broker, json!({})));
    run.await_log("[BrokerUnreachable]");
    let mut client = broker.start();
    run.await_log("delivering orders.* at most once");
    client.publish("orders.new", r#"{"id": 7}"#);
    run.await_log("got {'id': 7} orders.new application/json natstriggers.kubeless.io");
    client.publish("orders.old", "poison");
    run.await_log("got b'poison' orders.old application/x-www-form-urlencoded");
    run.await_log("is dropped: it answered 500");

    // In another group, each of us would get every message.
    client.send("SUB orders.* default_orders_ship_orders.* 2");
    (0..60).for_each(|number| client.publish("orders.new", &format!("n{number}")));
    client.publish("reply", "end");
    let ours = std::iter::repeat_with(|| client.receive()).take_while(|it| it != "end").count();
    assert!((1..60).contains(&ours), "{ours}");
    eventually("the rest to arrive", || match run.log().matches("got b'n").count() {
        theirs if theirs + ours == 60 => Ok(()),
        _ => Err(run.log()),
    });
    assert_eq!(run.log().matches("got b'poison'").count(), 1);
}

#[test]
fn a_streams_message_is_kept_until_it_succeeds_or_is_stored_as_dead() {
    let mut broker = Broker::on("127.0.0.1");
    let mut client = broker.start();
    client.add_stream("ORDERS", "orders.>");
    client.store("orders.new", &["poison".into()]);
    let mut run = Run::start(&project(HANDLER, &broker, json!({"max-attempts": 2})));
    run.await_log("no stream keeps the dead-letter subject dead");
    run.await_log("the next is in 1s");
    run.await_log("it cannot become a dead letter");
    assert_eq!(client.unsettled("ORDERS"), 1);

    client.add_stream("DEAD", "dead");
    client.wait_until_settled("ORDERS");
    let [(headers, body)] = &client.stored("DEAD")[..] else { panic!("{}", run.log()) };
    assert_eq!(body, "poison");
    for line in
        ["Candor-Topic: orders.new", "Candor-Function: ship", "Candor-Error: it answered 500"]
    {
        assert!(headers.contains(line), "{headers}");
    }
    let log = run.log();
    let calls =
        std::collections::BTreeSet::from_iter(log.lines().filter(|it| it.contains("| got")));
    assert_eq!(calls.len(), 1, "every attempt has the same event-id: {log}");

    // A pull of ours would be given the message if its deadline passed.
    client.store("orders.new", &["slow".into()]);
    run.await_log("got b'slow'");
    let name = client.ask("CONSUMER.NAMES.ORDERS", Value::Null)["consumers"][0].take();
    kill_process(Pid::from_child(&run.process), Signal::TERM).unwrap();
    let pull = format!("$JS.API.CONSUMER.MSG.NEXT.ORDERS.{} reply", name.as_str().unwrap());
    client.publish(&pull, "1");
    assert!(run.process.wait().unwrap().success(), "{}", run.log());
    client.publish("reply", "nothing else");
    assert_eq!((client.receive(), client.unsettled("ORDERS")), ("nothing else".into(), 0));
}

#[test]
fn a_message_that_kills_the_worker_is_the_only_dead_letter() {
    // The poison strikes once the others have had time to start, and before they end.
    let handler = "
import os, time
def main(event, context):
    time.sleep(0.2 if event['data'] == b'poison' else 0.5)
    if event['data'] == b'poison':
        os._exit(1)
";
    for attempts in [1, 2] {
        let mut broker = Broker::on("127.0.0.1");
        let mut client = broker.start();
        client.add_stream("ORDERS", "orders.>");
        client.add_stream("DEAD", "dead");
        client.store("orders.new", &["a", "poison", "b", "c"].map(Into::into));
        let run = Run::start(&project(handler, &broker, json!({"max-attempts": attempts})));
        run.await_log("it is now a dead letter");
        client.wait_until_settled("ORDERS");
        let dead: Vec<_> = client.stored("DEAD").into_iter().map(|(_, body)| body).collect();
        assert_eq!(dead, ["poison"], "{}", run.log());
    }
}

#[test]
fn a_refusal_is_named_and_quotes_no_password() {
    let mut broker = Broker::on("127.0.0.1");
    broker.start();
    let mut wrong = project(HANDLER, &broker, json!({}));
    wrong[1] = secret("login", &format!("{PASSWORD}!"), &broker);
    let forbidden = project(HANDLER, &broker, json!({"topic": "forbidden"}));
    for (objects, words) in [(wrong, "refuses the login"), (forbidden, "Permissions Violation")] {
        let run = Run::start(&objects);
        run.await_log(words);
        let log = run.log();
        assert!(log.contains("[BrokerRefused]") && !log.contains(PASSWORD), "{log}");
    }
}
