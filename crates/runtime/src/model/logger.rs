//! Sends payloads to a logger as CloudEvents, without ever holding up a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use candor_api::causes;
use candor_api::model::{Graph, Node, Protocol, UnitStep};
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Url};
use tokio::sync::Semaphore;

use super::Telemetry;
use super::exchange::{Exchange, Format, Operation, Payload};
use super::headers::{PUID, skips_logging, unique_id};
use super::message::{PREDICT, answer_as_json, request_as_json};
use super::metrics::Outcomes;
use crate::log::Log;

/// What the waiting events may hold between them, and the least that each counts for.
const QUEUE_BYTES: usize = 64 << 20;
const QUEUE_EVENTS: usize = 4096;
/// For each unit, so that a slow logger cannot keep another waiting.
const CONNECTIONS: usize = 8;
pub(super) const SEND_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Event {
    Request,
    Response,
    Feedback,
}

/// The room that all of a process's events share.
pub(super) struct Queue {
    room: Arc<Semaphore>,
    /// Those that are waiting, and those that are lost.
    undelivered: AtomicU64,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self { room: Arc::new(Semaphore::new(QUEUE_BYTES)), undelivered: 0.into() }
    }

    pub(super) async fn emptied(&self) {
        drop(self.room.acquire_many(QUEUE_BYTES as u32).await);
    }

    pub(super) fn undelivered(&self) -> u64 {
        self.undelivered.load(Ordering::Relaxed)
    }
}

/// One unit's logger.
pub(super) struct Subscription {
    requests: bool,
    responses: bool,
    sink: Arc<Sink>,
}

struct Sink {
    unit: String,
    queue: Arc<Queue>,
    url: Url,
    client: reqwest::Client,
    /// Those that every event has.
    attributes: HeaderMap,
    connections: Semaphore,
    outcomes: Outcomes,
    is_failing: AtomicBool,
    log: Log,
}

/// For a client that must work in an image without a CA store.
pub(super) fn public_roots() -> impl Iterator<Item = Certificate> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().flat_map(|der| Certificate::from_der(der))
}

impl Subscription {
    pub(super) fn new(
        graph: &Graph,
        node: &Node,
        default_url: Option<&str>,
        telemetry: &Telemetry,
    ) -> Result<Option<Self>, String> {
        let (Some(wanted), unit) = (&node.logger, &node.name) else { return Ok(None) };
        let Some(url) = wanted.url.as_deref().filter(|url| !url.is_empty()).or(default_url) else {
            telemetry.log.warning(format!(
                "the payloads of unit {unit} are not logged; give its logger a url, or set REQUEST_LOGGER_DEFAULT_ENDPOINT in svcOrchSpec.env"
            ));
            return Ok(None);
        };
        // The URL is not quoted, as it may hold a password.
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(format!("the logger of unit {unit} needs an http or https URL"))?;
        let client = reqwest::Client::builder().tls_certs_merge(public_roots()).timeout(SEND_LIMIT);
        let unusable = |cause: String| format!("cannot log the payloads of unit {unit}: {cause}");
        let source = format!("/seldon/{}/{}", graph.namespace, graph.deployment);
        let protocol = format!("{:?}", graph.protocol).to_lowercase();
        let attributes = [
            ("ce-specversion", "1.0"),
            ("ce-source", &source),
            ("ce-modelid", unit),
            ("ce-inferenceservicename", &graph.deployment),
            ("ce-namespace", &graph.namespace),
            ("ce-endpoint", &graph.predictor),
            ("ce-protocol", &protocol),
        ]
        .into_iter()
        .map(|(name, value)| Ok((HeaderName::from_static(name), HeaderValue::from_str(value)?)));
        let attributes: Result<_, http::Error> = attributes.collect();
        let sink = Sink {
            unit: unit.clone(),
            queue: Arc::clone(&telemetry.logs),
            url,
            client: client.build().map_err(|error| unusable(causes(&error)))?,
            attributes: attributes.map_err(|error| unusable(error.to_string()))?,
            connections: Semaphore::new(CONNECTIONS),
            outcomes: telemetry.metrics.payload_logs(graph),
            is_failing: false.into(),
            log: telemetry.log.clone(),
        };
        Ok(Some(Self {
            requests: wanted.requests,
            responses: wanted.responses,
            sink: Arc::new(sink),
        }))
    }

    pub(super) fn offer(&self, event: Event, call: &Exchange, payload: &Payload) {
        // Seldon counts feedback among the responses.
        let is_wanted = if event == Event::Request { self.requests } else { self.responses };
        if !is_wanted || skips_logging(&call.headers) {
            return;
        }
        let size = payload.bytes.len().clamp(QUEUE_BYTES / QUEUE_EVENTS, QUEUE_BYTES);
        self.sink.queue.undelivered.fetch_add(1, Ordering::Relaxed);
        let Ok(room) = Arc::clone(&self.sink.queue.room).try_acquire_many_owned(size as u32) else {
            self.sink.outcomes.dropped.inc();
            return self.sink.complain("the queue is full");
        };
        let (sink, payload, protocol) = (Arc::clone(&self.sink), payload.clone(), call.protocol);
        let (id, time) = (call.headers.get(PUID).cloned(), jiff::Timestamp::now());
        tokio::spawn(async move {
            let _turn = (sink.connections.acquire().await, room);
            match Box::pin(sink.send(event, protocol, payload, id, time)).await {
                Ok(()) => {
                    sink.queue.undelivered.fetch_sub(1, Ordering::Relaxed);
                    sink.outcomes.delivered.inc()
                }
                Err(cause) => {
                    sink.complain(&cause);
                    sink.outcomes.failed.inc()
                }
            };
        });
    }
}

impl Sink {
    async fn send(
        &self,
        event: Event,
        protocol: Protocol,
        payload: Payload,
        request_id: Option<HeaderValue>,
        time: jiff::Timestamp,
    ) -> Result<(), String> {
        let (kind, payload) = match event {
            Event::Request => ("inference.request", request_as_json(protocol, PREDICT, payload)),
            Event::Response => ("inference.response", answer_as_json(protocol, PREDICT, payload)),
            Event::Feedback => (
                "feedback",
                request_as_json(protocol, Operation::Step(UnitStep::Feedback), payload),
            ),
        };
        let Payload { bytes, format } = payload.map_err(|fault| fault.to_string())?;
        let mut headers = self.attributes.clone();
        headers.extend(request_id.map(|id| (HeaderName::from_static("ce-requestid"), id)));
        if let Format::Rest(about) = format {
            about.put(&mut headers);
        }
        let request = (self.client.post(self.url.clone()).headers(headers).body(bytes))
            .header("ce-id", unique_id())
            .header("ce-type", format!("io.seldon.serving.{kind}"))
            .header("ce-time", time.to_string());
        let delivery = async {
            let mut reply = request.send().await?.error_for_status()?;
            // Read to its end, so that the connection can be used again.
            while reply.chunk().await?.is_some() {}
            Ok(())
        };
        delivery.await.map_err(|error: reqwest::Error| causes(&error.without_url()))
    }

    /// Only once: the metric tells the rest.
    fn complain(&self, cause: &str) {
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            self.log.warning(format!(
                "a payload of unit {} was not logged: {cause}; check its logger. candor_payload_logs_total counts further losses",
                self.unit
            ));
        }
    }
}
