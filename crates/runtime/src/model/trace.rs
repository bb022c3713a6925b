//! Exports a span for each call and each hop, by OTLP over HTTP.

use candor_api::causes;
use candor_api::model::{Graph, UnitStep};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer as _, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData};

use super::exchange::{Exchange, Fault, Operation};
use super::headers::PUID;
use super::logger::{SEND_LIMIT, public_roots};
use super::paths;
use crate::log::Log;

pub(super) struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// Boxed, so that it takes no room in a call when tracing is off.
pub(super) struct Span(Box<(SdkTracer, Context)>);

/// The value of a variable that has one for traces and one for all signals.
fn setting(suffix: &str) -> Option<String> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"));
    names.iter().find_map(|name| variable(name))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Tracer {
    /// None, unless the environment names an endpoint.
    pub(super) fn from_environment(log: &Log) -> Result<Option<Self>, String> {
        let is_off = variable("OTEL_SDK_DISABLED")
            .is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|it| it == "none");
        if is_off || setting("ENDPOINT").is_none() {
            return Ok(None);
        }
        if let Some(protocol) = setting("PROTOCOL").filter(|it| it != "http/protobuf") {
            log.warning(format!(
                "no spans are exported, as OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}; set it to http/protobuf, with the collector's HTTP port (usually 4318)"
            ));
            return Ok(None);
        }
        let unusable = |cause| {
            format!("cannot export spans: {cause}; check the OTEL_EXPORTER_OTLP_* variables")
        };
        // A blocking client cannot be made on a thread that runs async code.
        let client = std::thread::spawn(|| {
            let builder = reqwest::blocking::Client::builder().tls_certs_merge(public_roots());
            builder.timeout(SEND_LIMIT).build().map_err(|error| causes(&error))
        });
        let client = client.join().unwrap_or(Err("no HTTP client".to_owned())).map_err(unusable)?;
        let exporter = SpanExporter::builder().with_http().with_http_client(client).build();
        let exporter = exporter.map_err(|error| {
            // The error quotes the URL, which may hold a password.
            let urls = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
            let urls = urls.into_iter().filter_map(variable);
            unusable(urls.fold(error.to_string(), |text, url| text.replace(url.trim(), "...")))
        })?;
        let mut resource = Resource::builder();
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
        if variable("OTEL_SERVICE_NAME").is_none() && !attributes.contains("service.name=") {
            resource = resource.with_service_name("executor");
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(Watched { exporter, log: log.clone(), is_failing: false.into() })
            .build();
        Ok(Some(Self { tracer: provider.tracer("candor"), provider }))
    }

    /// Probes and questions get no span.
    pub(super) fn call(&self, graph: &Graph, exchange: &Exchange) -> Option<Span> {
        let name = match exchange.operation {
            Operation::Step(UnitStep::Feedback) => "feedback",
            Operation::Step(_) => "predictions",
            _ => return None,
        };
        let id = exchange.headers.get(PUID).and_then(|id| id.to_str().ok()).unwrap_or_default();
        let attributes = [
            ("seldon.deployment", &*graph.deployment),
            ("seldon.predictor", &graph.predictor),
            ("seldon.puid", id),
        ]
        .map(|(key, value)| KeyValue::new(key, value.to_owned()));
        let parent = TraceContextPropagator::new().extract(&HeaderExtractor(&exchange.headers));
        let builder = self.tracer.span_builder(name).with_kind(SpanKind::Server);
        let span = builder.with_attributes(attributes).start_with_context(&self.tracer, &parent);
        Some(Span(Box::new((self.tracer.clone(), parent.with_span(span)))))
    }

    /// Sends the last spans. It blocks meanwhile.
    pub(super) fn finish(&self) -> OTelSdkResult {
        self.provider.shutdown()
    }
}

impl Span {
    /// Starts a hop's span, and makes it the parent of the unit's own.
    pub(super) fn hop(&self, unit: &str, exchange: &mut Exchange) -> Self {
        let (tracer, parent) = &*self.0;
        let name = match exchange.operation {
            Operation::Step(step) => format!("{unit}{}", paths::microservice(step)),
            _ => unit.to_owned(),
        };
        let builder = tracer.span_builder(name).with_kind(SpanKind::Client);
        let builder = builder.with_attributes([KeyValue::new("seldon.unit", unit.to_owned())]);
        let context = parent.with_span(builder.start_with_context(tracer, parent));
        let headers = &mut HeaderInjector(&mut exchange.headers);
        TraceContextPropagator::new().inject_context(&context, headers);
        Self(Box::new((tracer.clone(), context)))
    }

    pub(super) fn end(self, fault: Option<&Fault>) {
        let span = self.0.1.span();
        if let Some(fault) = fault {
            span.set_status(Status::error(fault.to_string()));
        }
        span.end();
    }
}

/// An exporter that says when it begins to fail, which the SDK keeps to itself.
struct Watched {
    exporter: SpanExporter,
    log: Log,
    is_failing: std::sync::atomic::AtomicBool,
}

impl std::fmt::Debug for Watched {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.exporter.fmt(formatter)
    }
}

impl opentelemetry_sdk::trace::SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        let was_failing =
            self.is_failing.swap(outcome.is_err(), std::sync::atomic::Ordering::Relaxed);
        if let (Err(error), false) = (&outcome, was_failing) {
            self.log.warning(format!("spans are being lost: {error}; check the collector"));
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
