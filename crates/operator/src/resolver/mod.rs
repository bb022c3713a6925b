//! Asks registries for digests, beside the loop, so that a slow one holds up no object.
//!
//! Each lookup that a planner wants has a task, which asks, wakes the stream, and asks again when
//! that is due. The task ends once the planner no longer wants it.

mod credentials;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use candor_api::{AllowedRegistry, Code, Settings};
use candor_registry::{Client, Error, Image, Upstream};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use self::credentials::Keyring;
use crate::key::Key;
use crate::plan::Cause;
use crate::server::Server;

const AT_ONCE_FOR_A_REGISTRY: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A question for a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lookup {
    pub(crate) tag: String,
    pub(crate) image: String,
    /// A higher one asks the same question afresh.
    pub(crate) generation: i64,
    pub(crate) is_scheduled: bool,
    /// Those that the stream names, beside the default service account's.
    pub(crate) pull_secrets: Vec<String>,
}

/// The image by its digest, or why that is not known.
pub(crate) type Answer = Result<String, Cause>;

pub(crate) struct Resolver {
    server: Server,
    answered: UnboundedSender<Key>,
    registries: Option<Arc<Registries>>,
    tasks: BTreeMap<Key, BTreeMap<Lookup, Task>>,
}

struct Task {
    answer: watch::Receiver<Option<Answer>>,
    handle: AbortHandle,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Resolver {
    /// `answered` is sent each stream for which there is a new answer.
    pub(crate) fn new(server: Server, answered: UnboundedSender<Key>) -> Self {
        Self { server, answered, registries: None, tasks: BTreeMap::new() }
    }

    /// Replaces the lookups of `stream`, and gives the answers so far.
    pub(crate) fn answers(
        &mut self,
        stream: &Key,
        wanted: Vec<Lookup>,
        settings: &Settings,
    ) -> BTreeMap<Lookup, Answer> {
        if wanted.is_empty() {
            self.forget(stream);
            return BTreeMap::new();
        }
        let registries = self.registries(settings);
        let mut running = self.tasks.remove(stream).unwrap_or_default();
        let (mut tasks, mut answers) = (BTreeMap::new(), BTreeMap::new());
        for lookup in wanted {
            let task =
                running.remove(&lookup).unwrap_or_else(|| self.start(stream, &lookup, &registries));
            answers.extend(task.answer.borrow().clone().map(|answer| (lookup.clone(), answer)));
            tasks.insert(lookup, task);
        }
        self.tasks.insert(stream.clone(), tasks);
        answers
    }

    pub(crate) fn forget(&mut self, stream: &Key) {
        self.tasks.remove(stream);
    }

    /// Changed settings end every task. They also wake every stream, which starts its own again.
    fn registries(&mut self, settings: &Settings) -> Arc<Registries> {
        let policy = Policy {
            allowed: settings.allowed_registries(),
            certificates: settings.registry_certificates().to_owned(),
            interval: settings.image_poll_interval(),
        };
        if self.registries.take_if(|it| it.policy != policy).is_some() {
            self.tasks.clear();
        }
        Arc::clone(self.registries.get_or_insert_with(|| Registries::new(policy).into()))
    }

    fn start(&self, stream: &Key, lookup: &Lookup, registries: &Arc<Registries>) -> Task {
        let (latest, answer) = watch::channel(None);
        let (server, answered) = (self.server.clone(), self.answered.clone());
        let (stream, lookup, registries) = (stream.clone(), lookup.clone(), Arc::clone(registries));
        let task = tokio::spawn(async move {
            let mut failures = 0;
            loop {
                let answer = registries.ask(&server, &stream.namespace, &lookup).await;
                failures = if answer.is_ok() { 0 } else { failures + 1 };
                // One lost packet should not fail a pipeline.
                let is_blip = failures == 1
                    && answer.as_ref().is_err_and(|it| it.code == Code::RegistryUnreachable);
                let is_news = !is_blip && latest.send_replace(Some(answer.clone())) != Some(answer);
                if is_news && answered.send(stream.clone()).is_err() {
                    return;
                }
                match pause(failures, lookup.is_scheduled, registries.policy.interval) {
                    Some(pause) => sleep(pause).await,
                    None => return,
                }
            }
        });
        Task { answer, handle: task.abort_handle() }
    }
}

/// How long until the next question, after so many failures in a row. None if there is none.
fn pause(failures: u32, is_scheduled: bool, interval: Duration) -> Option<Duration> {
    match failures.checked_sub(1) {
        None => is_scheduled.then_some(interval),
        Some(earlier) => Some((FIRST_RETRY * (1 << earlier.min(16))).min(LONGEST_RETRY)),
    }
}

/// The settings that lookups depend on.
#[derive(PartialEq)]
struct Policy {
    allowed: Vec<AllowedRegistry>,
    certificates: String,
    interval: Duration,
}

/// The registries that may be asked.
struct Registries {
    policy: Policy,
    client: Result<Client, String>,
    turns: BTreeMap<String, Semaphore>,
}

impl Registries {
    fn new(policy: Policy) -> Self {
        let Policy { allowed, certificates, .. } = &policy;
        let upstream = |AllowedRegistry { host, is_plain_http, .. }: &AllowedRegistry| {
            let text = if *is_plain_http { format!("{host}=http://{host}") } else { host.clone() };
            text.parse::<Upstream>().map_err(|error| error.to_string())
        };
        let upstreams = allowed.iter().map(upstream).collect::<Result<Vec<_>, _>>();
        let client = upstreams.and_then(|all| {
            Client::trusting(all, Vec::new(), certificates).map_err(|error| error.to_string())
        });
        let turns =
            allowed.iter().map(|it| (it.host.clone(), Semaphore::new(AT_ONCE_FOR_A_REGISTRY)));
        Self { turns: turns.collect(), policy, client }
    }

    async fn ask(&self, server: &Server, namespace: &str, lookup: &Lookup) -> Answer {
        let client = self.client.as_ref().map_err(|error| {
            Cause::lasting(
                Code::RegistryNotAllowed,
                error,
                "have an administrator correct the setting registry-certificates or allowed-registries",
            )
        })?;
        let image = parse(&lookup.image)?;
        let registry = image.repository.registry();
        let _turn = self.turns.get(registry).ok_or_else(|| not_allowed(registry))?.acquire().await;
        let keyring = Keyring::read(server, namespace, &lookup.pull_secrets, &image).await?;
        let mut credentials = keyring.credentials().peekable();
        loop {
            match client.resolve(&image, credentials.next()).await {
                Ok(found) => return Ok(format!("{}@{}", image.repository, found.digest)),
                // Some registries hide what a user may not see.
                Err(Error::Denied { .. } | Error::NotFound { .. })
                    if credentials.peek().is_some() => {}
                Err(error) => {
                    return Err(keyring.hide_in(explain(&error, registry, namespace, &keyring)));
                }
            }
        }
    }
}

pub(crate) fn parse(image: &str) -> Result<Image, Cause> {
    image.parse::<Image>().map_err(|error| {
        Cause::lasting(Code::InvalidSpec, error, "write it as in registry.example.com/team/app:1.2")
    })
}

pub(crate) fn not_allowed(registry: &str) -> Cause {
    Cause::lasting(
        Code::RegistryNotAllowed,
        format_args!("the operator may not ask the registry {registry}"),
        format_args!(
            "have an administrator add {registry} to the setting allowed-registries (`kubectl edit configmap candor-config -n candor-system`), or name the image by its digest"
        ),
    )
}

fn explain(error: &Error, registry: &str, namespace: &str, keyring: &Keyring) -> Cause {
    match error {
        Error::Refused { .. } => Cause::lasting(
            Code::RegistryNotAllowed,
            error,
            "if that host is to be trusted, have an administrator add it to the setting allowed-registries",
        ),
        Error::NotFound { .. } => {
            Cause::lasting(Code::ImageNotFound, error, Code::ImageNotFound.usual_fix())
        }
        Error::Denied { .. } => Cause::lasting(
            Code::ImagePullDenied,
            format_args!("{error} ({keyring})"),
            format_args!(
                "check the image's name, and give serviceaccount/default in {namespace} a pull secret for {registry}"
            ),
        ),
        Error::Unavailable { reason, .. } if reason.contains("invalid peer certificate") => {
            Cause::lasting(
                Code::RegistryUnreachable,
                error,
                "if its authority is a private one, have an administrator add that to the setting registry-certificates",
            )
        }
        _ => Cause::lasting(
            Code::RegistryUnreachable,
            error,
            format_args!(
                "check that the operator's pod can reach {registry}; a registry without TLS must be allowed as http://{registry}"
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_retried_ever_more_slowly_and_successes_only_on_a_schedule() {
        for (failures, is_scheduled, seconds) in [
            (0, false, None),
            (0, true, Some(900)),
            (1, false, Some(1)),
            (4, true, Some(8)),
            (u32::MAX, false, Some(60)),
        ] {
            let pause = pause(failures, is_scheduled, Duration::from_secs(900));
            assert_eq!(pause.map(|pause| pause.as_secs()), seconds, "{failures}");
        }
    }
}
