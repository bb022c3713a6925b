//! The operator's metrics and health endpoints.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::key::Resource;

type Counters = Family<Vec<(&'static str, &'static str)>, Counter>;

pub(crate) struct Telemetry {
    registry: Registry,
    reconciles: Counters,
    durations: Histogram,
    writes: Counters,
    watch_errors: Counters,
    pub(crate) waiting: Gauge,
    pub(crate) leading: Gauge,
}

impl Telemetry {
    pub(crate) fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("candor_operator"),
            reconciles: Counters::default(),
            durations: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            writes: Counters::default(),
            watch_errors: Counters::default(),
            waiting: Gauge::default(),
            leading: Gauge::default(),
        };
        all.registry.register("reconciles", "Looks at an object", all.reconciles.clone());
        all.registry.register(
            "reconcile_duration_seconds",
            "Time for one look",
            all.durations.clone(),
        );
        all.registry.register(
            "writes",
            "Writes to the API server, the lease aside",
            all.writes.clone(),
        );
        all.registry.register("watch_errors", "Watches that failed", all.watch_errors.clone());
        all.registry.register("queue_depth", "Objects waiting for a look", all.waiting.clone());
        all.registry.register("leader", "1 while this process leads", all.leading.clone());
        all
    }

    pub(crate) fn count_reconcile(&self, resource: Resource, failed: bool, took: Duration) {
        self.reconciles
            .get_or_create(&vec![
                ("kind", resource.kind),
                ("result", if failed { "retry" } else { "ok" }),
            ])
            .inc();
        self.durations.observe(took.as_secs_f64());
    }

    pub(crate) fn count_write(&self, verb: &'static str, resource: Resource) {
        self.writes.get_or_create(&vec![("kind", resource.kind), ("verb", verb)]).inc();
    }

    pub(crate) fn count_watch_error(&self, resource: Resource) {
        self.watch_errors.get_or_create(&vec![("kind", resource.kind)]).inc();
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let telemetry = Arc::clone(&self);
                    let service = service_fn(move |request| {
                        std::future::ready(telemetry.answer(request.uri().path()))
                    });
                    // An error on the connection is the caller's own.
                    tokio::spawn(
                        http1::Builder::new()
                            .timer(TokioTimer::new())
                            .serve_connection(TokioIo::new(stream), service),
                    );
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// A standby is ready too, or an upgrade would wait for ever on the leader that it replaces.
    fn answer(&self, path: &str) -> http::Result<Response<String>> {
        let (response, mut text) = (Response::builder(), String::new());
        match path {
            "/healthz" | "/readyz" => response.body("OK".into()),
            "/metrics" => {
                match prometheus_client::encoding::text::encode(&mut text, &self.registry) {
                    Ok(()) => response
                        .header(
                            "content-type",
                            "application/openmetrics-text; version=1.0.0; charset=utf-8",
                        )
                        .body(text),
                    Err(error) => {
                        response.status(StatusCode::INTERNAL_SERVER_ERROR).body(error.to_string())
                    }
                }
            }
            _ => response
                .status(StatusCode::NOT_FOUND)
                .body("Try /metrics, /healthz or /readyz".into()),
        }
    }
}
