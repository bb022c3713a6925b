//! The metrics of executors, under Seldon's names, and those of splitters.

use std::sync::OnceLock;
use std::time::Instant;

use candor_api::model::{Graph, Node, Protocol, UnitStep};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::exchange::{Exchange, Fault, Operation};
use super::paths;
use crate::metrics::{BUCKETS, Labels};

type Durations = Family<Labels, Histogram, fn() -> Histogram>;

/// By their codes, as Go's gRPC spells them.
const GRPC_CODES: [&str; 17] = [
    "OK",
    "Canceled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];

/// They outlast a reload.
#[derive(Clone)]
pub(crate) struct Metrics {
    /// Added to the splitter's series, where one process has several.
    labels: Labels,
    server: Durations,
    client: Durations,
    split: Family<Labels, Counter>,
    shadow: Family<Labels, Counter>,
    logs: Family<Labels, Counter>,
}

/// What became of the things that are sent in the background.
#[derive(Clone)]
pub(super) struct Outcomes {
    pub(super) delivered: Counter,
    pub(super) failed: Counter,
    pub(super) dropped: Counter,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let durations = || Durations::new_with_constructor(|| Histogram::new(BUCKETS));
        let (server, client) = (durations(), durations());
        let [split, shadow, logs] = std::array::from_fn(|_| Family::default());
        let name = |side| format!("seldon_api_executor_{side}_requests_seconds");
        registry.register(name("server"), "Time to answer a call", server.clone());
        registry.register(name("client"), "Time that a unit took", client.clone());
        registry.register("candor_split_calls", "Calls given to a predictor", split.clone());
        registry.register("candor_shadow_calls", "Copies meant for a shadow", shadow.clone());
        registry.register("candor_payload_logs", "Payloads meant for a logger", logs.clone());
        Self { labels: Vec::new(), server, client, split, shadow, logs }
    }

    pub(crate) fn of_deployment(&self, name: &str) -> Self {
        Self { labels: vec![("deployment_name", escaped(name))], ..self.clone() }
    }

    pub(super) fn server(&self, graph: &Graph) -> Meter {
        Meter::new(&self.server, graph_labels(graph), None)
    }

    pub(super) fn client(&self, graph: &Graph, unit: &Node) -> Meter {
        let image = unit.image.as_deref().unwrap_or_default();
        let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (image, version) = tagged.unwrap_or((image, ""));
        let mut labels = graph_labels(graph);
        labels.extend(
            [("model_name", &*unit.name), ("model_image", image), ("model_version", version)]
                .map(|(name, value)| (name, escaped(value))),
        );
        Meter::new(&self.client, labels, Some(unit.name.clone()))
    }

    pub(super) fn split_calls(&self, predictor: &str) -> Counter {
        self.split.get_or_create_owned(&self.predictor_labels(predictor))
    }

    pub(super) fn shadow_calls(&self, predictor: &str) -> Outcomes {
        outcomes(&self.shadow, &self.predictor_labels(predictor))
    }

    pub(super) fn payload_logs(&self, graph: &Graph) -> Outcomes {
        outcomes(&self.logs, &graph_labels(graph))
    }

    fn predictor_labels(&self, predictor: &str) -> Labels {
        [self.labels.clone(), vec![("predictor_name", escaped(predictor))]].concat()
    }
}

fn outcomes(family: &Family<Labels, Counter>, labels: &Labels) -> Outcomes {
    let [delivered, failed, dropped] = ["delivered", "failed", "dropped"].map(|outcome| {
        family.get_or_create_owned(&[labels.clone(), vec![("outcome", outcome.into())]].concat())
    });
    Outcomes { delivered, failed, dropped }
}

fn graph_labels(graph: &Graph) -> Labels {
    vec![
        ("deployment_name", escaped(&graph.deployment)),
        ("predictor_name", escaped(&graph.predictor)),
        ("predictor_version", escaped(&graph.version)),
    ]
}

/// The encoder writes values as they are.
fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// Times the calls to a graph or to a unit. The series of successes are looked up only once.
pub(super) struct Meter {
    family: Durations,
    labels: Labels,
    unit: Option<String>,
    /// By protocol, transport and step.
    successes: Box<[[[OnceLock<Histogram>; 6]; 2]; 3]>,
}

/// A call under way. One that is dropped before its end counts as given up by the caller.
pub(super) struct Timing<'a> {
    meter: &'a Meter,
    protocol: Protocol,
    operation: Operation,
    is_grpc: bool,
    started: Instant,
    /// The HTTP status and the gRPC code, unless it succeeded.
    failure: Option<(u16, u8)>,
}

impl Meter {
    fn new(family: &Durations, labels: Labels, unit: Option<String>) -> Self {
        Self { family: family.clone(), labels, unit, successes: Box::default() }
    }

    pub(super) fn begin(&self, exchange: &Exchange) -> Timing<'_> {
        Timing {
            meter: self,
            protocol: exchange.protocol,
            operation: exchange.operation,
            is_grpc: exchange.payload.is_protobuf(),
            started: Instant::now(),
            failure: Some((499, 1)),
        }
    }
}

impl Timing<'_> {
    pub(super) fn end(mut self, fault: Option<&Fault>) {
        self.failure = fault.map(|fault| (fault.status.as_u16(), fault.code));
    }

    fn series(&self) -> Histogram {
        let (status, code) = self.failure.unwrap_or((200, 0));
        let (method, code) = match (self.is_grpc, self.operation) {
            (true, _) => ("unary", GRPC_CODES.get(usize::from(code)).unwrap_or(&"").to_string()),
            (false, Operation::Step(_)) => ("post", status.to_string()),
            (false, _) => ("get", status.to_string()),
        };
        let own = vec![("service", self.service()), ("method", method.into()), ("code", code)];
        self.meter.family.get_or_create_owned(&[self.meter.labels.clone(), own].concat())
    }

    fn service(&self) -> String {
        let unit = self.meter.unit.as_deref();
        if self.is_grpc {
            return grpc_method(self.protocol, self.operation, unit.is_some());
        }
        match (unit, self.operation) {
            (Some(_), operation) => {
                let model = unit.filter(|_| self.protocol != Protocol::Seldon);
                let path = paths::write(self.protocol, operation, model, None);
                path.map(|path| path.to_string()).unwrap_or_default()
            }
            (_, Operation::Step(UnitStep::Feedback)) => "feedback".into(),
            (_, Operation::Step(_)) => "predictions".into(),
            (_, Operation::Ready | Operation::ServerReady | Operation::ServerLive) => {
                "status".into()
            }
            _ => "metadata".into(),
        }
    }
}

fn grpc_method(protocol: Protocol, operation: Operation, is_unit: bool) -> String {
    let own = if is_unit { "Model" } else { "Seldon" };
    let (service, method) = match operation {
        _ if protocol == Protocol::V2 => {
            let method = match operation {
                Operation::Step(_) => "ModelInfer".to_owned(),
                Operation::Metadata | Operation::Ready => format!("Model{operation:?}"),
                _ => format!("{operation:?}"),
            };
            return format!("/inference.GRPCInferenceService/{method}");
        }
        Operation::Step(UnitStep::Predict) => (own, "Predict"),
        Operation::Step(UnitStep::Feedback) => (own, "SendFeedback"),
        Operation::Step(UnitStep::TransformInput) => ("Transformer", "TransformInput"),
        Operation::Step(UnitStep::Route) => ("Router", "Route"),
        Operation::Step(UnitStep::Aggregate) => ("Combiner", "Aggregate"),
        Operation::Step(UnitStep::TransformOutput) => ("OutputTransformer", "TransformOutput"),
        Operation::GraphMetadata => (own, "GraphMetadata"),
        _ => (own, if is_unit { "Metadata" } else { "ModelMetadata" }),
    };
    format!("/seldon.protos.{service}/{method}")
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        match (self.failure, self.operation) {
            (None, Operation::Step(step)) => {
                let steps =
                    &self.meter.successes[self.protocol as usize][usize::from(self.is_grpc)];
                steps[step as usize].get_or_init(|| self.series()).observe(seconds);
            }
            _ => self.series().observe(seconds),
        }
    }
}
