//! Serves models: runs a predictor's graph, and shares calls among predictors.

mod builtin;
mod client;
pub(crate) mod exchange;
pub(crate) mod executor;
mod forward;
mod headers;
pub(crate) mod intake;
pub(crate) mod link;
mod logger;
mod message;
mod metrics;
pub(crate) mod named;
pub(crate) mod nonfinite;
pub(crate) mod paths;
pub mod pod;
mod predictor;
pub(crate) mod reply;
pub(crate) mod resolver;
pub(crate) mod rest;
pub(crate) mod split;
mod trace;

use std::sync::Arc;

use prometheus_client::registry::Registry;

pub use self::executor::Settings;
use self::metrics::Metrics;
pub use self::reply::Cors;
pub use self::rest::prediction_path;
use self::trace::Tracer;
use crate::log::Log;
use crate::server::Response;

/// Where the executors of one process report: metrics, payload logs and spans.
pub(crate) struct Telemetry {
    registry: Registry,
    pub(crate) metrics: Metrics,
    logs: Arc<logger::Queue>,
    tracer: Option<Arc<Tracer>>,
    log: Log,
}

impl Telemetry {
    pub(crate) fn new(log: Log) -> Self {
        let mut registry = Registry::default();
        let metrics = Metrics::new(&mut registry);
        Self { registry, metrics, logs: Arc::new(logger::Queue::new()), tracer: None, log }
    }

    /// With spans too, if the environment asks for them.
    pub(crate) fn traced(log: Log) -> Result<Self, String> {
        Ok(Self { tracer: Tracer::from_environment(&log)?.map(Arc::new), ..Self::new(log) })
    }

    pub(crate) fn render(&self) -> Response {
        crate::metrics::render(&self.registry)
    }

    /// Sends what is still waiting, for a process that has no grace period to use.
    pub(crate) async fn finish(&self) {
        drop(tokio::time::timeout(logger::SEND_LIMIT, self.logs.emptied()).await);
        self.close().await;
    }

    /// Says how many payload logs are lost if the process ends now, and sends the last spans.
    async fn close(&self) {
        let lost = self.logs.undelivered();
        if lost > 0 {
            self.log.warning(format!(
                "{lost} payload logs are lost, as their logger failed or was too slow; check it, or on a cluster raise terminationGracePeriodSeconds"
            ));
        }
        if let Some(tracer) = self.tracer.clone()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || tracer.finish()).await
        {
            self.log.warning(format!("the last spans are lost: {error}"));
        }
    }
}
