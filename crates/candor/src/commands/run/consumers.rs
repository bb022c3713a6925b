//! Runs NATSTriggers as their pods would, against the functions that are served here.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use candor_api::messages::Subscription;
use candor_api::{Function, NatsTrigger};
use candor_messages::nats::Consumer;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::environment::{Source, Sources};
use super::function_log;
use crate::output;

const LOCAL_BROKER: &str = "nats://127.0.0.1:4222";
const KEYS: [&str; 7] = ["user", "username", "password", "token", "ca.crt", "tls.crt", "tls.key"];

#[derive(Clone, PartialEq)]
pub(super) struct Wanted {
    trigger: NatsTrigger,
    functions: Vec<(String, std::time::Duration)>,
    credentials: Option<BTreeMap<String, String>>,
}

impl Wanted {
    /// Gives the reason if the trigger cannot run here.
    pub(super) fn new(
        trigger: &NatsTrigger,
        functions: &[&Function],
        sources: &Sources<'_>,
    ) -> Result<Self, String> {
        let selected = functions.iter().filter(|function| {
            let is_elsewhere =
                function.namespace().zip(trigger.namespace()).is_some_and(|(a, b)| a != b);
            !is_elsewhere && trigger.spec.selects(&function.metadata)
        });
        let functions =
            Vec::from_iter(selected.map(|it| (it.name().to_owned(), it.spec.timeout())));
        if functions.is_empty() {
            return Err("its selector matches no function that runs here".into());
        }
        let secret = trigger.spec.credentials_secret.as_ref();
        let credentials =
            secret.map(|name| sources.data(Source::Secret, name, trigger.namespace()));
        Ok(Self { trigger: trigger.clone(), functions, credentials: credentials.transpose()? })
    }

    fn subscription(&self, mut site: SocketAddr) -> Subscription {
        if site.ip().is_unspecified() {
            site.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        // A manifest's address is usually one that only a cluster resolves.
        let url = std::env::var("NATS_URL").ok().filter(|url| !url.is_empty());
        let url = url.as_deref().or(self.trigger.spec.url.as_deref()).unwrap_or(LOCAL_BROKER);
        let functions = self.functions.iter().map(|(name, timeout)| {
            (name.clone(), format!("http://{site}/functions/{name}"), *timeout)
        });
        self.trigger.subscription(url, functions)
    }

    /// The credentials as a pod has them, in a folder that only this user can read.
    fn mount(&self) -> io::Result<Option<TempDir>> {
        use std::os::unix::fs::PermissionsExt;

        let Some(data) = &self.credentials else { return Ok(None) };
        let private = std::fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("candor-").permissions(private).tempdir()?;
        for (key, value) in data.iter().filter(|(key, _)| KEYS.contains(&key.as_str())) {
            std::fs::write(folder.path().join(key), value)?;
        }
        Ok(Some(folder))
    }
}

#[derive(Default)]
pub(super) struct Consumers {
    /// Dropping a sender stops its consumer.
    running: Vec<(Wanted, oneshot::Sender<()>)>,
    tasks: FuturesUnordered<JoinHandle<()>>,
}

impl Consumers {
    /// Leaves alone what has not changed. A function that is not served would fail every message.
    pub(super) fn apply(
        &mut self,
        mut wanted: Vec<Wanted>,
        is_served: impl Fn(&str) -> bool,
        site: SocketAddr,
    ) {
        wanted.iter_mut().for_each(|it| it.functions.retain(|(name, _)| is_served(name)));
        wanted.retain(|it| !it.functions.is_empty());
        self.running.retain(|(running, _)| wanted.contains(running));
        wanted.retain(|it| self.running.iter().all(|(running, _)| running != it));
        for wanted in wanted {
            let name = format!("natstrigger/{}", wanted.trigger.name());
            let folder = match wanted.mount() {
                Ok(folder) => folder,
                Err(error) => {
                    output::warning(format!(
                        "{name} is left out: cannot store its credentials: {error}"
                    ));
                    continue;
                }
            };
            let (subscription, (stop, stopped)) = (wanted.subscription(site), oneshot::channel());
            self.running.push((wanted, stop));
            self.tasks.push(tokio::spawn(async move {
                let credentials = folder.as_ref().map(TempDir::path);
                let consumer =
                    Consumer { subscription: &subscription, credentials, log: function_log(&name) };
                consumer.run(async { _ = stopped.await }, |_| {}).await;
            }));
        }
    }

    /// Lets the calls under way finish, for which the site must still be serving.
    pub(super) async fn stop(mut self) {
        self.running.clear();
        while let Some(ended) = self.tasks.next().await {
            if let Err(error) = ended {
                output::warning(format!("a consumer failed: {error}"));
            }
        }
    }
}
