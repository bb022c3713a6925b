//! No message is lost while each party dies in the middle of its calls.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use serde_json::json;

use super::broker::Broker;
use super::project;
use crate::harness::{Namespace, eventually, run, setting};

const MESSAGES: usize = 10_000;
const POISON_EVERY: usize = 500;

/// It asks the witness for leave before it counts a message, so a call can be caught under way.
const HANDLER: &str = "
import socket, threading
own = threading.local()
def main(event: dict, context: dict) -> None:
    number = int(event['data'])
    if number % POISON_EVERY == 0:
        raise ValueError(number)
    if not hasattr(own, 'line'):
        own.line = socket.create_connection(WITNESS)
        own.line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    own.line.sendall(b'may I\\n')
    own.line.recv(1)
    own.line.sendall(b'%d\\n' % number)
";

#[derive(Default)]
struct Tally {
    seen: BTreeSet<usize>,
    /// Calls are held once this many messages are seen.
    limit: usize,
    held: usize,
}

#[derive(Default)]
struct Witness {
    tally: Mutex<Tally>,
    raised: Condvar,
}

impl Witness {
    fn attend(&self, mut stream: TcpStream) {
        for line in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok) {
            let mut tally = self.tally.lock().unwrap();
            if let Ok(number) = line.parse() {
                tally.seen.insert(number);
                continue;
            }
            tally.held += 1;
            self.raised.wait_while(tally, |it| it.seen.len() >= it.limit).unwrap().held -= 1;
            if stream.write_all(b"y").is_err() {
                return;
            }
        }
    }

    fn allow(&self, limit: usize) {
        self.tally.lock().unwrap().limit = limit;
        self.raised.notify_all();
    }

    fn hold_at(&self, limit: usize) {
        self.allow(limit);
        eventually(&format!("a call to be held after {limit} messages"), || {
            let Tally { seen, held, .. } = &*self.tally.lock().unwrap();
            if seen.len() >= limit && *held > 0 {
                Ok(())
            } else {
                Err(format!("{} seen", seen.len()))
            }
        });
    }
}

/// SIGKILL. Even a forced deletion would start with SIGTERM.
fn kill(ns: &Namespace, label: &str) {
    let pod = ns.get(&format!("pods -l {label}")).unwrap()["items"][0].take();
    let node = pod["spec"]["nodeName"].as_str().unwrap().trim_start_matches("node");
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
    let kill = "ctr -n k8s.io tasks kill --all --signal SIGKILL".split(' ');
    let id = id.trim_start_matches("containerd://");
    run(Command::new(setting("LAB")).args(["node", node]).args(kill).arg(id)).ok();
    ns.kubectl(["delete", "pod", "--wait=false", pod["metadata"]["name"].as_str().unwrap()]).ok();
}

#[test]
fn ten_thousand_messages_survive_the_death_of_function_consumer_and_broker() {
    let (ns, host) = (Namespace::new(), setting("HOST"));
    let (listener, witness) = (TcpListener::bind((&*host, 0)).unwrap(), Arc::<Witness>::default());
    let address = format!("('{host}', {})", listener.local_addr().unwrap().port());
    let shared = Arc::clone(&witness);
    thread::spawn(move || {
        for stream in listener.incoming() {
            let witness = Arc::clone(&shared);
            thread::spawn(move || witness.attend(stream.unwrap()));
        }
    });
    let mut broker = Broker::on(&host);
    let mut client = broker.start();
    client.add_stream("ORDERS", "orders.>");
    client.add_stream("DEAD", "dead");
    let code =
        HANDLER.replace("WITNESS", &address).replace("POISON_EVERY", &POISON_EVERY.to_string());
    ns.put(&project(&code, &broker, json!({"max-attempts": 3, "concurrency": 16})));
    client.store("orders.new", &Vec::from_iter((0..MESSAGES).map(|number| number.to_string())));

    witness.hold_at(1000);
    kill(&ns, "candor.run/consumer");
    witness.hold_at(3000);
    kill(&ns, "function=ship");
    witness.hold_at(5000);
    broker.kill();
    witness.allow(usize::MAX);
    let mut client = broker.start();
    client.wait_until_settled("ORDERS");

    let dead = client.stored("DEAD").into_iter().map(|(_, body)| body.parse().unwrap());
    let dead: BTreeSet<usize> = dead.collect();
    let seen = witness.tally.lock().unwrap().seen.clone();
    let lost = Vec::from_iter((0..MESSAGES).filter(|it| !seen.contains(it) && !dead.contains(it)));
    assert!(lost.is_empty(), "{lost:?}");
    // Only the calls under way at a death spend an attempt, and not the wait that follows.
    let innocent = Vec::from_iter(dead.iter().filter(|number| *number % POISON_EVERY != 0));
    assert!(innocent.len() <= 16, "{innocent:?}");
}
