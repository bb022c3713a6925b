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
use super::named::{self, absent};
use super::reply::ReplyHeaders;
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
    reply_headers: Option<ReplyHeaders>,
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
            reply_headers: None,
        })
    }

    pub(crate) fn replying_with(self, headers: ReplyHeaders) -> Self {
        Self { reply_headers: Some(headers), ..self }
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

    /// A built-in holds no model besides itself.
    fn check_name(&self, unit: &Unit<E>, call: &Exchange) -> Result<(), Fault> {
        match (&call.model, &call.version) {
            (Some(name), _) if !self.owns(name) => {
                Err(absent("model", name, [&*unit.name].into_iter()))
            }
            (_, Some(version)) if version != named::VERSION => {
                Err(absent("version", version, [named::VERSION].into_iter()))
            }
            _ => Ok(()),
        }
    }

    /// Sets the name by which a unit is asked. Gives the one to try next, if it has no such model.
    fn address(&self, unit: &Unit<E>, exchange: &mut Exchange) -> Option<String> {
        match &mut exchange.model {
            name if exchange.protocol == Protocol::Seldon => *name = None,
            name @ None => *name = Some(unit.name.clone()),
            Some(name) if *name == unit.name || !self.owns(name) => {}
            // Two units may share a server, which would answer to the other's name too.
            Some(name) if self.root.all().iter().any(|other| other.name == *name) => {
                return Some(std::mem::replace(name, unit.name.clone()));
            }
            Some(_) => return Some(unit.name.clone()),
        }
        None
    }

    /// One call to one unit.
    async fn hop(
        &self,
        unit: &Unit<E>,
        endpoint: &E,
        mut exchange: Exchange,
        parent: Option<&Span>,
    ) -> Result<Answer, Fault> {
        let other_name = self.address(unit, &mut exchange);
        let span = parent.map(|parent| parent.hop(&unit.name, &mut exchange));
        let timing = unit.meter.begin(&exchange);
        let (limit, annotation) = match exchange.payload.is_protobuf() || self.graph.calls_by_grpc()
        {
            true => (self.graph.grpc_timeout_ms, "seldon.io/grpc-timeout"),
            false => (self.graph.rest_timeout_ms, "seldon.io/rest-timeout"),
        };
        let outcome = match limit.filter(|limit| *limit > 0).map(Duration::from_millis) {
            None if other_name.is_none() => endpoint.answer(exchange).await,
            None => Box::pin(ask(endpoint, exchange, other_name)).await,
            Some(limit) => {
                let asked = ask(endpoint, exchange, other_name);
                let answered = Box::pin(tokio::time::timeout(limit, asked));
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

/// A server that lacks the model has not run it, so the call can be sent again by another name.
async fn ask(
    endpoint: &impl Endpoint,
    exchange: Exchange,
    other_name: Option<String>,
) -> Result<Answer, Fault> {
    let second = other_name.map(|name| Exchange { model: Some(name), ..exchange.clone() });
    match (endpoint.answer(exchange).await, second) {
        (Err(first), Some(second)) if lacks_model(&first, second.operation) => {
            let operation = second.operation;
            let outcome = endpoint.answer(second).await;
            outcome.map_err(|fault| if lacks_model(&fault, operation) { first } else { fault })
        }
        (outcome, _) => outcome,
    }
}

/// Triton says so with other statuses, and calls such a model not ready.
fn lacks_model(fault: &Fault, operation: Operation) -> bool {
    fault.status == StatusCode::NOT_FOUND
        || fault.message.contains("Request for unknown model")
        || (operation == Operation::Ready && !fault.is_unsent)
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

    fn reply_headers(&self) -> Option<&ReplyHeaders> {
        self.reply_headers.as_ref()
    }
}
