//! What every reconcile shares: the server, the cache kept in step with our writes, and the queue.

use std::sync::Arc;

use candor_api::{Kind, Settings};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

use crate::cache::{Cache, Live};
use crate::key::{Key, Resource};
use crate::queue::Queue;
use crate::resolver::Resolver;
use crate::revisions::Upgrades;
use crate::server::{ApiError, Server};
use crate::status::clipped;
use crate::telemetry::Telemetry;

/// The API server's limit for an Event's message.
const LONGEST_NOTICE: usize = 1024;

pub(crate) struct Context {
    pub(crate) server: Server,
    pub(crate) image: String,
    pub(crate) telemetry: Arc<Telemetry>,
    /// Signalled when the queue has grown or a watch has spoken.
    pub(crate) news: Notify,
    settings: Mutex<Option<Arc<Settings>>>,
    cache: Mutex<Cache>,
    queue: Mutex<Queue>,
    resolver: Mutex<Resolver>,
    upgrades: Mutex<Upgrades>,
    /// The streams for which the resolver has a new answer.
    answered: tokio::sync::Mutex<mpsc::UnboundedReceiver<Key>>,
}

/// The content of an Event.
#[derive(Debug, PartialEq)]
pub(crate) struct Notice {
    pub(crate) is_warning: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl Notice {
    pub(crate) fn normal(reason: &str, message: String) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), message }
    }
}

impl Context {
    pub(crate) fn new(server: Server, image: String, telemetry: Arc<Telemetry>) -> Self {
        let (sender, answered) = mpsc::unbounded_channel();
        Self {
            resolver: Resolver::new(server.clone(), sender).into(),
            answered: answered.into(),
            server,
            image,
            telemetry,
            news: Notify::new(),
            settings: Mutex::default(),
            cache: Mutex::default(),
            queue: Mutex::default(),
            upgrades: Mutex::default(),
        }
    }

    pub(crate) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock()
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    pub(crate) fn resolver(&self) -> MutexGuard<'_, Resolver> {
        self.resolver.lock()
    }

    pub(crate) fn upgrades(&self) -> MutexGuard<'_, Upgrades> {
        self.upgrades.lock()
    }

    /// Wakes the workloads that wait for their upgrade, as far as more may roll.
    pub(crate) fn pass_upgrade_turns(&self, looked_at: &Key) {
        let workloads = || {
            let cache = self.cache();
            let kinds = [Kind::Function, Kind::SeldonDeployment].map(Resource::of);
            kinds.into_iter().flat_map(|kind| cache.keys(kind, None)).cloned().collect()
        };
        self.upgrades().looked_at(looked_at, workloads);
        let next = std::iter::from_fn(|| self.upgrades().next_in_line()).collect();
        self.wake(next);
    }

    /// Wakes each stream as a registry answers for it, for ever.
    pub(crate) async fn relay_answers(&self) {
        while let Some(stream) = self.answered.lock().await.recv().await {
            self.wake(vec![stream]);
        }
    }

    pub(crate) fn wake(&self, parents: Vec<Key>) {
        let mut queue = self.queue();
        parents.into_iter().for_each(|parent| queue.wake(parent));
        self.news.notify_one();
    }

    /// None until they have been read. Planning with defaults before that would roll every pod.
    pub(crate) fn settings(&self) -> Option<Arc<Settings>> {
        self.settings.lock().clone()
    }

    pub(crate) fn set_settings(&self, settings: Settings) {
        if self
            .settings
            .lock()
            .replace(Arc::new(settings.clone()))
            .is_none_or(|earlier| *earlier != settings)
        {
            self.wake_all();
        }
    }

    pub(crate) fn wake_all(&self) {
        let cache = self.cache();
        self.wake(Resource::served().flat_map(|kind| cache.keys(kind, None)).cloned().collect());
    }

    /// The cache holds only what has our label, and may lag, so a miss proves nothing.
    pub(crate) async fn look_up(&self, key: &Key) -> Result<Option<Live>, ApiError> {
        let cached = self.cache().get(key);
        match cached {
            Some(live) => Ok(Some(live)),
            None => Ok(self.server.get(key).await?.map(Live::new)),
        }
    }

    pub(crate) async fn apply(&self, key: &Key, object: &Value) -> Result<Live, ApiError> {
        self.note_write("apply", key);
        let object = self.server.apply(key, object).await?;
        self.cache().wrote(key, &object);
        Ok(Live::new(object))
    }

    pub(crate) async fn apply_status(&self, key: &Key, object: &Value) -> Result<(), ApiError> {
        self.telemetry.count_write("status", key.resource);
        let object = self.server.apply_status(key, object).await?;
        let concerned = self.cache().wrote(key, &object);
        self.wake(concerned.into_iter().filter(|reader| reader != key).collect());
        Ok(())
    }

    pub(crate) async fn create(&self, key: &Key, object: &Value) -> Result<(), ApiError> {
        self.note_write("create", key);
        let object = self.server.create(key.resource, &key.namespace, object).await?;
        self.announce(key, &object);
        Ok(())
    }

    pub(crate) async fn patch(&self, key: &Key, patch: &Value) -> Result<Value, ApiError> {
        self.note_write("patch", key);
        let object = self.server.merge(key, patch).await?;
        self.announce(key, &object);
        Ok(object)
    }

    fn announce(&self, key: &Key, written: &Value) {
        let concerned = self.cache().wrote(key, written);
        self.wake(concerned);
    }

    /// Sends the merge patch that `patch_for` gives, if it gives one.
    pub(crate) async fn amend(
        &self,
        key: &Key,
        object: Value,
        patch_for: impl Fn(&Value) -> Option<Value>,
    ) -> Result<Value, ApiError> {
        let Some(patch) = patch_for(&object) else { return Ok(object) };
        self.note_write("patch", key);
        self.server.merge(key, &patch).await
    }

    pub(crate) async fn delete(&self, key: &Key, seen: &Value) -> Result<(), ApiError> {
        self.note_write("delete", key);
        self.server.delete(key, seen).await?;
        // A pod runs on for a while, and the watch will tell when it has gone.
        if key.resource != Resource::POD {
            self.cache().deleted(key);
        }
        Ok(())
    }

    /// Logs a notice and records it as an Event. The status is what counts, so a failure is only logged.
    pub(crate) async fn tell(&self, key: &Key, object: &Value, notice: Notice) {
        let Notice { is_warning, reason, message } = notice;
        let message = clipped(&message, LONGEST_NOTICE);
        tracing::info!(namespace = key.namespace, object = %key, reason, "{message}");
        let now = Timestamp::now();
        let event = json!({
            "metadata": {"generateName": format!("{}-", key.resource.kind.to_lowercase())},
            "involvedObject": {
                "apiVersion": key.resource.api_version(), "kind": key.resource.kind,
                "namespace": key.namespace, "name": key.name, "uid": object["metadata"]["uid"],
            },
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": {"component": "candor"},
            "reportingComponent": "candor",
            "firstTimestamp": format!("{now:.0}"), "lastTimestamp": format!("{now:.0}"), "count": 1,
        });
        self.telemetry.count_write("create", Resource::EVENT);
        if let Err(error) = self.server.create(Resource::EVENT, &key.namespace, &event).await {
            tracing::warn!(namespace = key.namespace, object = %key, "{error}");
        }
    }

    fn note_write(&self, verb: &'static str, key: &Key) {
        tracing::info!(namespace = key.namespace, object = %key, verb, "writing");
        self.telemetry.count_write(verb, key.resource);
    }
}
