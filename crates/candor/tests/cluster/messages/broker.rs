//! A real nats-server, and enough of a client to drive it without the code under test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::eventually;

pub(crate) const PASSWORD: &str = "never-to-be-shown";

pub(crate) struct Broker {
    address: SocketAddr,
    folder: TempDir,
    process: Option<Child>,
}

impl Broker {
    /// One that has not started. Its user `app` may subscribe to anything but `forbidden`.
    pub(crate) fn on(host: &str) -> Self {
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let permissions = json!({"subscribe": {"deny": ["forbidden"]}});
        let config = json!({
            "listen": address.to_string(),
            "jetstream": {"store_dir": folder.path()},
            "authorization": {"users": [{"user": "app", "password": PASSWORD, "permissions": permissions}]},
        });
        std::fs::write(folder.path().join("config"), format!("{config:#}\n")).unwrap();
        Self { address, folder, process: None }
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    pub(crate) fn start(&mut self) -> Client {
        let mut server = Command::new("/usr/sbin/nats-server");
        server.arg("-c").arg(self.folder.path().join("config")).stderr(Stdio::null());
        self.process = Some(server.spawn().expect("`lab/lab up` installs nats-server"));
        let stream = eventually("the broker to listen", || {
            TcpStream::connect(self.address).map_err(|error| error.to_string())
        });
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut client = Client(BufReader::new(stream));
        let login = json!({"user": "app", "pass": PASSWORD, "verbose": false, "headers": true});
        client.send(&format!("CONNECT {login}\r\nSUB reply 1"));
        client
    }

    pub(super) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) struct Client(BufReader<TcpStream>);

impl Client {
    pub(super) fn send(&mut self, line: &str) {
        self.0.get_mut().write_all(format!("{line}\r\n").as_bytes()).unwrap();
    }

    pub(crate) fn publish(&mut self, subject: &str, body: &str) {
        self.send(&format!("PUB {subject} {}\r\n{body}", body.len()));
    }

    /// The next message, with any headers before its body.
    pub(super) fn receive(&mut self) -> String {
        loop {
            let mut line = String::new();
            assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the broker hung up");
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["PING"] => self.send("PONG"),
                ["MSG" | "HMSG", .., size] => {
                    let mut message = vec![0; size.parse::<usize>().unwrap() + 2];
                    self.0.read_exact(&mut message).unwrap();
                    return String::from_utf8(message).unwrap().trim_end().to_owned();
                }
                _ => assert!(!line.starts_with("-ERR"), "{line}"),
            }
        }
    }

    pub(super) fn ask(&mut self, api: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.publish(&format!("$JS.API.{api} reply"), &body);
        let answer: Value = self.receive().parse().unwrap();
        assert!(answer["error"].is_null(), "{api}: {answer}");
        answer
    }

    pub(super) fn add_stream(&mut self, name: &str, subject: &str) {
        self.ask(&format!("STREAM.CREATE.{name}"), json!({"name": name, "subjects": [subject]}));
    }

    /// Returns once a stream has confirmed each.
    pub(super) fn store(&mut self, subject: &str, bodies: &[String]) {
        for batch in bodies.chunks(500) {
            batch.iter().for_each(|body| self.publish(&format!("{subject} reply"), body));
            batch.iter().for_each(|_| assert!(!self.receive().contains("error")));
        }
    }

    /// The headers and the body of every message in a stream.
    pub(super) fn stored(&mut self, stream: &str) -> Vec<(String, String)> {
        use base64::prelude::{BASE64_STANDARD, Engine};

        let state = self.ask(&format!("STREAM.INFO.{stream}"), Value::Null)["state"].take();
        let read = |sequence| {
            let found = self.ask(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": sequence}));
            let part = |name| BASE64_STANDARD.decode(found["message"][name].as_str().unwrap());
            ["hdrs", "data"].map(|name| String::from_utf8(part(name).unwrap()).unwrap()).into()
        };
        (1..=state["messages"].as_u64().unwrap()).map(read).collect()
    }

    /// How many messages the stream's only consumer has yet to acknowledge.
    pub(super) fn unsettled(&mut self, stream: &str) -> u64 {
        let listed = self.ask(&format!("CONSUMER.LIST.{stream}"), Value::Null);
        let count = |field| listed["consumers"][0][field].as_u64().unwrap();
        count("num_pending") + count("num_ack_pending")
    }

    pub(super) fn wait_until_settled(&mut self, stream: &str) {
        eventually("every message to be acknowledged", || match self.unsettled(stream) {
            0 => Ok(()),
            left => Err(format!("{left} are left")),
        });
    }
}
