//! Takes one prediction, or one piece of feedback, through a graph.

use candor_api::model::{Protocol, UnitStep};
use futures::future::{BoxFuture, join_all, try_join_all};
use http::StatusCode;
use parking_lot::Mutex;

use super::{Executor, Unit, Worker};
use crate::grpc::{Kind, to_protobuf};
use crate::model::builtin::{self, Builtin};
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use crate::model::logger::Event;
use crate::model::message::{self, PREDICT, Routing};
use crate::model::trace::Span;

const ALL_CHILDREN: i64 = -1;
const NO_CHILD: i64 = -2;

pub(super) struct Walk<'a, E> {
    executor: &'a Executor<E>,
    call: Exchange,
    span: Option<&'a Span>,
    routing: Mutex<Routing>,
}

/// What flows from unit to unit.
#[derive(Clone)]
struct Flow<'a> {
    message: Answer,
    /// The unit whose answer this is. Without one, it has the form of a request.
    author: Option<&'a str>,
}

impl<'a, E: Endpoint> Walk<'a, E> {
    pub(super) async fn predict(
        executor: &'a Executor<E>,
        call: Exchange,
        span: Option<&'a Span>,
    ) -> Result<Answer, Fault> {
        let input = Flow { message: call.payload.clone().into(), author: None };
        let walk = Self { executor, call, span, routing: Mutex::default() };
        let output = walk.visit(&executor.root, input).await?;
        let Answer { headers, mut payload } = walk.as_answer(&executor.root, output)?;
        if executor.injects_routing && walk.call.protocol == Protocol::Seldon {
            let routing = walk.routing.into_inner();
            payload = message::with_routing(payload, &routing)
                .map_err(|fault| fault.in_unit(&executor.root.name))?;
        }
        Ok(Answer { headers, payload })
    }

    pub(super) async fn feedback(
        executor: &'a Executor<E>,
        mut call: Exchange,
        span: Option<&'a Span>,
    ) -> Result<Answer, Fault> {
        let routing = match executor.root.children.is_empty() {
            true => Routing::new(),
            false => message::recorded_routing(call.protocol, call.payload.clone())?,
        };
        // TensorFlow graphs take their feedback at Seldon's path.
        if executor.graph.protocol == Protocol::Tensorflow && !call.payload.is_protobuf() {
            call.protocol = Protocol::Tensorflow;
        }
        // Checked first, so that feedback which is refused has reached no unit.
        check_routes(&executor.root, &routing)?;
        let walk = Self { executor, call, span, routing: Mutex::default() };
        let answer = walk.reward(&executor.root, &routing).await?;
        Ok(answer.unwrap_or_else(|| Payload::json("{}").into()))
    }

    fn visit<'s>(
        &'s self,
        unit: &'a Unit<E>,
        mut flow: Flow<'a>,
    ) -> BoxFuture<'s, Result<Flow<'a>, Fault>> {
        let steps = async move {
            if unit.log.is_some() {
                flow = self.as_request(flow)?;
                self.log(unit, Event::Request, &flow.message.payload);
            }
            let first = [UnitStep::TransformInput, UnitStep::Predict];
            let first = first.into_iter().find(|step| unit.does(*step));
            if let Some(step) = first {
                self.record(unit, ALL_CHILDREN);
                flow = self.step(unit, step, self.as_request(flow)?.message.payload).await?;
                self.log(unit, Event::Response, &flow.message.payload);
            }
            if !unit.children.is_empty() {
                flow = self.descend(unit, self.as_request(flow)?).await?;
            }
            if unit.does(UnitStep::TransformOutput) {
                let request = self.as_request(flow)?.message.payload;
                flow = self.step(unit, UnitStep::TransformOutput, request).await?;
            }
            if first.is_none() {
                self.log(unit, Event::Response, &flow.message.payload);
            }
            Ok(flow)
        };
        Box::pin(async move { steps.await.map_err(|fault: Fault| fault.in_unit(&unit.name)) })
    }

    async fn descend(&self, unit: &'a Unit<E>, request: Flow<'a>) -> Result<Flow<'a>, Fault> {
        let route = match &unit.worker {
            Worker::Builtin(builtin) => builtin.route().unwrap_or(ALL_CHILDREN),
            Worker::Endpoint(_) if unit.does(UnitStep::Route) => {
                let flow =
                    self.step(unit, UnitStep::Route, request.message.payload.clone()).await?;
                message::route(self.call.protocol, flow.message.payload)?
            }
            Worker::Endpoint(_) => ALL_CHILDREN,
        };
        let children =
            chosen(unit, route).map_err(|text| Fault::new(StatusCode::BAD_GATEWAY, text))?;
        self.record(unit, route);
        let visits = children.iter().map(|child| self.visit(child, request.clone()));
        let flows = try_join_all(visits).await?;
        let averages = matches!(unit.worker, Worker::Builtin(Builtin::AverageCombiner));
        if flows.is_empty() || !(averages || unit.does(UnitStep::Aggregate)) {
            return Ok(flows.into_iter().next().unwrap_or(request));
        }
        let items = children.iter().zip(flows).map(|(child, flow)| {
            let answer = self.as_answer(child, flow)?.payload;
            message::list_item(self.call.protocol, answer).map_err(|it| it.in_unit(&child.name))
        });
        let list = message::list(&items.collect::<Result<Vec<_>, _>>()?);
        self.step(unit, UnitStep::Aggregate, list).await
    }

    /// Children hear first. Gives the answer of the topmost unit that takes feedback.
    fn reward<'s>(
        &'s self,
        unit: &'a Unit<E>,
        routing: &'s Routing,
    ) -> BoxFuture<'s, Result<Option<Answer>, Fault>> {
        Box::pin(async move {
            self.log(unit, Event::Feedback, &self.call.payload);
            let children = recorded(unit, routing)?.iter();
            // One child's failure must not keep the others from learning.
            let answers = join_all(children.map(|child| self.reward(child, routing))).await;
            let answers = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
            if !(unit.does(UnitStep::Feedback) && matches!(unit.worker, Worker::Endpoint(_))) {
                return Ok(answers.into_iter().flatten().next());
            }
            Ok(Some(self.step(unit, UnitStep::Feedback, self.call.payload.clone()).await?.message))
        })
    }

    async fn step(
        &self,
        unit: &'a Unit<E>,
        step: UnitStep,
        request: Payload,
    ) -> Result<Flow<'a>, Fault> {
        let (protocol, operation) = (self.call.protocol, Operation::Step(step));
        let message = match (&unit.worker, step) {
            (Worker::Builtin(Builtin::SimpleModel), UnitStep::Predict) => {
                self.executor.check_name(unit, &self.call)?;
                Payload::from(&builtin::simple_prediction(protocol, &unit.name)).into()
            }
            (Worker::Builtin(Builtin::AverageCombiner), UnitStep::Aggregate) => {
                let answers = message::read_answer(protocol, PREDICT, request)?;
                Payload::from(&builtin::average(protocol, answers)?).into()
            }
            (Worker::Builtin(builtin), _) => {
                let text = format!("{builtin:?} has no step {step:?}; remove the unit's type");
                return Err(Fault::new(StatusCode::NOT_IMPLEMENTED, text));
            }
            (Worker::Endpoint(endpoint), _) => {
                // Units are called as the graph was, but V2's gRPC can only infer.
                let has_method = protocol == Protocol::Seldon
                    || !matches!(step, UnitStep::Route | UnitStep::Aggregate);
                let payload = match self.call.payload.is_protobuf() && has_method {
                    true => to_protobuf(Kind::request(protocol, operation), request)?,
                    false => message::request_as_json(protocol, operation, request)?,
                };
                let exchange = Exchange { operation, payload, ..self.call.clone() };
                self.executor.hop(unit, endpoint, exchange, self.span).await?
            }
        };
        Ok(Flow { message, author: Some(&unit.name) })
    }

    fn as_request(&self, flow: Flow<'a>) -> Result<Flow<'a>, Fault> {
        let Some(author) = flow.author else { return Ok(flow) };
        let request = message::chain(self.call.protocol, flow.message.payload);
        Ok(Flow { message: request.map_err(|fault| fault.in_unit(author))?.into(), author: None })
    }

    fn as_answer(&self, unit: &Unit<E>, Flow { message, author }: Flow) -> Result<Answer, Fault> {
        match author {
            Some(_) => Ok(message),
            None => Ok(message::echo(self.call.protocol, &unit.name, message.payload)?.into()),
        }
    }

    fn record(&self, unit: &Unit<E>, route: i64) {
        if self.executor.injects_routing {
            let mut routing = self.routing.lock();
            routing.insert(unit.name.clone(), route);
        }
    }

    fn log(&self, unit: &Unit<E>, event: Event, payload: &Payload) {
        if let Some(log) = &unit.log {
            log.offer(event, &self.call, payload);
        }
    }
}

fn chosen<E>(unit: &Unit<E>, route: i64) -> Result<&[Unit<E>], String> {
    let child = usize::try_from(route).ok().and_then(|index| unit.children.get(index));
    match (route, child) {
        (ALL_CHILDREN, _) => Ok(&unit.children),
        (NO_CHILD, _) => Ok(&[]),
        (_, Some(child)) => Ok(std::slice::from_ref(child)),
        (_, None) => Err(format!(
            "the route {route} leads nowhere; use 0 to {} for a child, -1 for all or -2 for none",
            unit.children.len().saturating_sub(1)
        )),
    }
}

fn recorded<'a, E>(unit: &'a Unit<E>, routing: &Routing) -> Result<&'a [Unit<E>], Fault> {
    let route = routing.get(&unit.name).filter(|_| !unit.children.is_empty());
    chosen(unit, route.copied().unwrap_or(ALL_CHILDREN))
        .map_err(|text| Fault::bad_request(text).in_unit(&unit.name))
}

fn check_routes<E>(unit: &Unit<E>, routing: &Routing) -> Result<(), Fault> {
    recorded(unit, routing)?.iter().try_for_each(|child| check_routes(child, routing))
}
