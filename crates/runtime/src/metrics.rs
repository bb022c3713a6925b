//! A function's metrics, under Kubeless's names.

mod scrape;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use candor_api::Language;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::process::Command;

use self::scrape::Workers;
use crate::log::Log;
use crate::server::{Response, plain};

/// The Python client's defaults, which existing dashboards were built on.
pub(crate) const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
/// Callers can invent methods, so the rest share the last label.
const METHODS: [&str; 8] = ["POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "OTHER"];
/// A status code has three digits.
const STATUS_CODES: usize = 1000;

pub(crate) type Labels = Vec<(&'static str, String)>;

/// The metrics of every function in this process. They outlast a reload.
pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    responses: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    workers: Workers,
}

impl Metrics {
    pub(crate) fn new() -> Arc<Self> {
        let mut metrics = Self {
            registry: Registry::default(),
            calls: Family::default(),
            failures: Family::default(),
            responses: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            workers: Workers::default(),
        };
        let Self { registry, calls, failures, responses, durations, .. } = &mut metrics;
        registry.register("function_calls", "Calls to the function", calls.clone());
        registry.register("function_failures", "Calls that failed or timed out", failures.clone());
        registry.register("function_responses", "Answers, by status code", responses.clone());
        registry.register("function_duration_seconds", "Time to answer a call", durations.clone());
        Arc::new(metrics)
    }

    /// Has [`Self::scrape`] include the series of each worker that `command` starts.
    pub(crate) fn watch<C: Fn() -> Command + Send>(
        self: &Arc<Self>,
        command: C,
        language: Language,
        labels: &Labels,
        log: &Log,
    ) -> impl Fn() -> Command + Send + use<C> {
        let (metrics, labels, log) = (Arc::clone(self), labels.clone(), log.clone());
        move || {
            let mut command = command();
            if language == Language::Python
                && let Err(error) = metrics.workers.add(&mut command, &labels, &log)
            {
                log.warning(format!("/metrics will lack the series of a new worker: {error}"));
            }
            command
        }
    }

    pub(crate) async fn scrape(&self) -> Response {
        respond(&self.registry, &self.workers.scrape().await)
    }
}

pub(crate) fn render(registry: &Registry) -> Response {
    respond(registry, &[])
}

fn respond(registry: &Registry, scraped: &[String]) -> Response {
    let mut text = String::new();
    if let Err(error) = prometheus_client::encoding::text::encode(&mut text, registry) {
        return plain(StatusCode::INTERNAL_SERVER_ERROR, format!("Cannot write metrics: {error}"));
    }
    if !scraped.is_empty() {
        text = scrape::merge([&text].into_iter().chain(scraped).map(String::as_str));
    }
    let mut response = plain(StatusCode::OK, text);
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
    response
}

/// One function's part of the [`Metrics`], looked up once for each method.
pub(crate) struct Meter {
    metrics: Arc<Metrics>,
    labels: Labels,
    method_prefix: String,
    series: [OnceLock<Series>; METHODS.len()],
    /// By status code.
    responses: Box<[OnceLock<Counter>]>,
}

struct Series {
    calls: Counter,
    failures: Counter,
    durations: Histogram,
}

impl Meter {
    pub(crate) fn new(metrics: Arc<Metrics>, labels: Labels, method_prefix: String) -> Self {
        let responses = vec![OnceLock::new(); STATUS_CODES].into();
        Self { metrics, labels, method_prefix, series: Default::default(), responses }
    }

    pub(crate) fn count_response(&self, status: StatusCode) {
        let counter = self.responses[usize::from(status.as_u16())].get_or_init(|| {
            let mut labels = self.labels.clone();
            labels.push(("code", status.as_str().to_owned()));
            self.metrics.responses.get_or_create_owned(&labels)
        });
        counter.inc();
    }

    pub(crate) fn begin(&self, method: &Method) -> Measurement<'_> {
        let index =
            METHODS.iter().position(|known| *known == method.as_str()).unwrap_or(METHODS.len() - 1);
        let series = self.series[index].get_or_init(|| {
            let mut labels = self.labels.clone();
            labels.push(("method", format!("{}{}", self.method_prefix, METHODS[index])));
            Series {
                calls: self.metrics.calls.get_or_create_owned(&labels),
                failures: self.metrics.failures.get_or_create_owned(&labels),
                durations: self.metrics.durations.get_or_create_owned(&labels),
            }
        });
        series.calls.inc();
        Measurement { series, started: Instant::now() }
    }
}

/// A call under way. It is timed until dropped, so that one whose caller hangs up counts too.
pub(crate) struct Measurement<'a> {
    series: &'a Series,
    started: Instant,
}

impl Measurement<'_> {
    pub(crate) fn end(self, failed: bool) {
        if failed {
            self.series.failures.inc();
        }
    }
}

impl Drop for Measurement<'_> {
    fn drop(&mut self) {
        self.series.durations.observe(self.started.elapsed().as_secs_f64());
    }
}
