//! Runs a predictor's graph.

mod inspect;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use candor_api::model::{Graph, Node, Protocol, UnitStep};
use http::StatusCode;
use serde_json::json;

use self::walk::Walk;
use super::Telemetry;
use super::builtin::Builtin;
use super::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use super::headers::{PUID, puid};
use super::logger::Subscription;
use super::metrics::Meter;
use super::trace::{Span, Tracer};

/// What the executor's environment may change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    injects_routing: bool,
    default_logger: Option<String>,
}

impl Settings {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name| variable(name).filter(|value| !value.is_empty());
        Self {
            injects_routing: set("SELDON_ENABLE_ROUTING_INJECTION").is_some(),
            default_logger: set("REQUEST_LOGGER_DEFAULT_ENDPOINT"),
        }
    }
}

pub(crate) struct Executor<E> {
    graph: Graph,
    root: Unit<E>,
    injects_routing: bool,
    meter: Meter,
    tracer: Option<Arc<Tracer>>,
}

struct Unit<E> {
    name: String,
    steps: Vec<UnitStep>,
    worker: Worker<E>,
    meter: Meter,
    log: Option<Subscription>,
    children: Vec<Self>,
}

enum Worker<E> {
    Builtin(Builtin),
    Endpoint(E),
}

impl<E> Unit<E> {
    fn does(&self, step: UnitStep) -> bool {
        self.steps.contains(&step)
    }

    /// This unit and all below it, parents first.
    fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::all)).collect()
    }
}

struct Builder<'a, E> {
    graph: &'a Graph,
    settings: &'a Settings,
    telemetry: &'a Telemetry,
    reach: &'a dyn Fn(&Node) -> Result<E, String>,
}

impl<E> Builder<'_, E> {
    fn unit(&self, node: &Node) -> Result<Unit<E>, String> {
        let Self { graph, settings, telemetry, reach } = self;
        let children = node.children.iter().map(|child| self.unit(child));
        Ok(Unit {
            name: node.name.clone(),
            steps: node.steps.clone(),
            worker: match Builtin::of(node)? {
                Some(builtin) => Worker::Builtin(builtin),
                None => Worker::Endpoint(reach(node)?),
            },
            meter: telemetry.metrics.client(graph, node),
            log: Subscription::new(graph, node, settings.default_logger.as_deref(), telemetry)?,
            children: children.collect::<Result<_, _>>()?,
        })
    }
}

impl<E: Endpoint> Executor<E> {
    /// `reach` gives what answers for a unit that is not built in.
    pub(crate) fn new(
        graph: &Graph,
        settings: &Settings,
        telemetry: &Telemetry,
        reach: &dyn Fn(&Node) -> Result<E, String>,
    ) -> Result<Self, String> {
        Ok(Self {
            root: Builder { graph, settings, telemetry, reach }.unit(&graph.root)?,
            graph: graph.clone(),
            injects_routing: settings.injects_routing,
            meter: telemetry.metrics.server(graph),
            tracer: telemetry.tracer.clone(),
        })
    }

    /// The one unit, if a prediction needs nothing but to be handed to it.
    fn lone_model(&self) -> Option<&E> {
        let Unit { worker: Worker::Endpoint(endpoint), steps, log: None, children, .. } =
            &self.root
        else {
            return None;
        };
        let only_predicts =
            matches!(steps[..], [UnitStep::Predict] | [UnitStep::Predict, UnitStep::Feedback]);
        (only_predicts && children.is_empty() && !self.injects_routing).then_some(endpoint)
    }

    /// Whether a name stands for the graph or a part of it. Any other is that of a model inside
    /// the units, and is passed on to them.
    fn owns(&self, name: &str) -> bool {
        [&self.root.name, &self.graph.deployment, &self.graph.predictor]
            .iter()
            .any(|it| *it == name)
            || self.root.all().iter().any(|unit| unit.name == name)
    }

    /// One call to one unit.
    async fn hop(
        &self,
        unit: &Unit<E>,
        endpoint: &E,
        mut exchange: Exchange,
        parent: Option<&Span>,
    ) -> Result<Answer, Fault> {
        if exchange.protocol == Protocol::Seldon {
            exchange.model = None;
        } else if exchange.model.as_ref().is_none_or(|name| *name != unit.name && self.owns(name)) {
            exchange.model = Some(unit.name.clone());
        }
        let span = parent.map(|parent| parent.hop(&unit.name, &mut exchange));
        let timing = unit.meter.begin(&exchange);
        let (limit, annotation) = match exchange.payload.is_protobuf() || self.graph.grpc_only {
            true => (self.graph.grpc_timeout_ms, "seldon.io/grpc-timeout"),
            false => (self.graph.rest_timeout_ms, "seldon.io/rest-timeout"),
        };
        let outcome = match limit.filter(|limit| *limit > 0).map(Duration::from_millis) {
            None => endpoint.answer(exchange).await,
            Some(limit) => {
                let answered = Box::pin(tokio::time::timeout(limit, endpoint.answer(exchange)));
                answered.await.unwrap_or_else(|_| {
                    let message = format!("no answer in {limit:?}, the limit set by {annotation}");
                    Err(Fault::new(StatusCode::GATEWAY_TIMEOUT, message))
                })
            }
        };
        timing.end(outcome.as_ref().err());
        if let Some(span) = span {
            span.end(outcome.as_ref().err());
        }
        // Other units may have had the call, so it must not be tried elsewhere.
        outcome.map_err(|fault| Fault { is_unsent: false, ..fault.in_unit(&unit.name) })
    }

    async fn run(&self, exchange: Exchange, span: Option<&Span>) -> Result<Answer, Fault> {
        let says = |fact: &str| Answer::from(Payload::from(&json!({fact: true})));
        match exchange.operation {
            Operation::Step(UnitStep::Predict) => Walk::predict(self, exchange, span).await,
            Operation::Step(UnitStep::Feedback) => Walk::feedback(self, exchange, span).await,
            Operation::Step(step) => Err(Fault::new(
                StatusCode::NOT_FOUND,
                format!("a graph takes predictions and feedback; only a unit takes {step:?}"),
            )),
            Operation::Ready if exchange.model.is_some() => self.status(exchange).await,
            Operation::Ready | Operation::ServerReady => self.probe().await.map(|()| says("ready")),
            Operation::ServerLive => Ok(says("live")),
            Operation::Metadata => self.metadata(exchange).await,
            Operation::GraphMetadata => self.graph_metadata(exchange).await,
            Operation::ServerMetadata => {
                let version = env!("CARGO_PKG_VERSION");
                let about = json!({"name": "candor", "version": version, "extensions": []});
                Ok(Payload::from(&about).into())
            }
        }
    }
}

impl<E: Endpoint> Endpoint for Executor<E> {
    async fn answer(&self, mut exchange: Exchange) -> Result<Answer, Fault> {
        let timing = self.meter.begin(&exchange);
        // The REST front sees to the id itself, so that errors have it too.
        let id = exchange.payload.is_protobuf().then(|| puid(&mut exchange.headers).clone());
        let span = self.tracer.as_ref().and_then(|tracer| tracer.call(&self.graph, &exchange));
        let mut outcome = match (exchange.operation, self.lone_model()) {
            (Operation::Step(UnitStep::Predict), Some(endpoint)) => {
                self.hop(&self.root, endpoint, exchange, span.as_ref()).await
            }
            // Boxed, to keep the common call's state small.
            _ => Box::pin(self.run(exchange, span.as_ref())).await,
        };
        timing.end(outcome.as_ref().err());
        if let Some(span) = span {
            span.end(outcome.as_ref().err());
        }
        if let (Ok(answer), Some(id)) = (&mut outcome, id) {
            answer.headers.insert(PUID, id);
        }
        outcome
    }

    async fn probe(&self) -> Result<(), Fault> {
        self.root.probe().await
    }
}
