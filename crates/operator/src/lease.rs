//! Leader election on a Lease. A leader that cannot renew stops before another may start.

use std::time::{Duration, Instant};

use candor_api::{OPERATOR, SYSTEM_NAMESPACE};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

const DURATION: Duration = Duration::from_secs(15);
/// Shorter than the duration, so that two leaders never overlap.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Election {
    api: Api<Lease>,
    identity: String,
    /// The Lease's last version, and when we first saw it. Expiry goes by our own clock alone.
    seen: Option<(Option<String>, Instant)>,
}

impl Election {
    pub(crate) fn new(client: Client, identity: String) -> Self {
        Self { api: Api::namespaced(client, SYSTEM_NAMESPACE), identity, seen: None }
    }

    /// Resolves once we lead.
    pub(crate) async fn win(&mut self) {
        while self.attempt(GIVE_UP_AFTER).await != Some(true) {
            sleep(RETRY_EVERY).await;
        }
    }

    /// Resolves once we no longer lead.
    pub(crate) async fn hold(&mut self) {
        let (mut deadline, mut pause) = (Instant::now() + GIVE_UP_AFTER, RENEW_EVERY);
        loop {
            sleep(pause).await;
            let began = Instant::now();
            match self.attempt(deadline.saturating_duration_since(began)).await {
                Some(true) => (deadline, pause) = (began + GIVE_UP_AFTER, RENEW_EVERY),
                None if Instant::now() < deadline => pause = RETRY_EVERY,
                Some(false) | None => return,
            }
        }
    }

    /// Lets the next leader start at once.
    pub(crate) async fn resign(&self) {
        let resign = async {
            let mut lease = self.api.get(OPERATOR).await?;
            if lease.spec.as_mut().and_then(|spec| spec.holder_identity.take()).as_ref()
                == Some(&self.identity)
            {
                self.api.replace(OPERATOR, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        self.logged("release", RENEW_EVERY, resign).await;
    }

    /// Whether we hold the Lease now. None if the server could not say.
    async fn attempt(&mut self, limit: Duration) -> Option<bool> {
        let mut seen = self.seen.take();
        let held = self.logged("take", limit, self.take(&mut seen)).await;
        self.seen = seen;
        held
    }

    async fn take(&self, seen: &mut Option<(Option<String>, Instant)>) -> kube::Result<bool> {
        let unwritten = || Lease {
            metadata: ObjectMeta { name: Some(OPERATOR.into()), ..Default::default() },
            spec: None,
        };
        let mut lease = self.api.get_opt(OPERATOR).await?.unwrap_or_else(unwritten);
        let version = lease.metadata.resource_version.clone();
        seen.take_if(|(earlier, _)| *earlier != version);
        let (_, since) = seen.get_or_insert((version.clone(), Instant::now()));

        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.replace(self.identity.clone()).unwrap_or_default();
        if holder != self.identity {
            if !holder.is_empty() && since.elapsed() < DURATION {
                return Ok(false);
            }
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) =
            (Some(now), Some(DURATION.as_secs() as i32));
        // Either write fails if a rival has written since our read.
        match version {
            Some(_) => self.api.replace(OPERATOR, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    async fn logged<T>(
        &self,
        verb: &str,
        limit: Duration,
        work: impl Future<Output = kube::Result<T>>,
    ) -> Option<T> {
        let why = match timeout(limit, work).await {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return None,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("the API server did not answer within {limit:.1?}"),
        };
        tracing::warn!("cannot {verb} lease/{OPERATOR}: {why}");
        None
    }
}
