//! The ways to reach a unit or a predictor.

use std::sync::Arc;
use std::time::Instant;

use candor_api::model::{Address, Graph};
use parking_lot::Mutex;

use super::client::{AGE_LIMIT, Client, connect};
use super::exchange::{Answer, Endpoint, Exchange, Fault};
use super::message::request_as_json;
use super::named::Named;
use crate::body::BodyLimit;
use crate::grpc::{self, Kind, to_protobuf};
use crate::native;

pub(crate) struct Link(Way);

enum Way {
    Rest(Client),
    Grpc(Channel),
    /// By the transport that the payload is made for.
    Either(Client, Channel),
    /// In this process.
    Native(Named<native::Model>),
    /// In this process, with the conversions that its call by gRPC has on a cluster.
    NativeByGrpc(Named<native::Model>),
}

/// The largest messages that a link carries.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) rest: BodyLimit,
    pub(crate) grpc: Option<usize>,
}

/// A gRPC client that is replaced as it ages, so that its connections reach new pods.
struct Channel {
    authority: String,
    limit: Option<usize>,
    current: Mutex<Option<(Instant, Arc<grpc::Client>)>>,
}

impl Channel {
    fn new(authority: &str, sizes: Sizes) -> Self {
        Self { authority: authority.to_owned(), limit: sizes.grpc, current: Mutex::default() }
    }

    fn client(&self) -> Arc<grpc::Client> {
        let mut current = self.current.lock();
        current.take_if(|(made, _)| made.elapsed() > AGE_LIMIT);
        let (_, client) = current.get_or_insert_with(|| {
            (Instant::now(), Arc::new(grpc::Client::new(&self.authority, self.limit)))
        });
        Arc::clone(client)
    }
}

impl Link {
    pub(crate) fn rest(authority: &str, sizes: Sizes) -> Result<Self, String> {
        Ok(Self(Way::Rest(Client::new(authority.to_owned(), sizes.rest)?)))
    }

    pub(crate) fn grpc(authority: &str, sizes: Sizes) -> Self {
        Self(Way::Grpc(Channel::new(authority, sizes)))
    }

    pub(crate) fn native(model: Arc<native::Model>, graph: &Graph, unit: &str) -> Self {
        let names = [unit, &graph.deployment, &graph.predictor].map(str::to_owned);
        let model = Named::new(model, names.into());
        Self(if graph.calls_by_grpc() { Way::NativeByGrpc(model) } else { Way::Native(model) })
    }

    pub(super) fn to(address: &Address, grpc_only: bool, sizes: Sizes) -> Result<Self, String> {
        let [rest, grpc] =
            [address.http_port, address.grpc_port].map(|port| format!("{}:{port}", address.host));
        Ok(match grpc_only {
            true => Self::grpc(&grpc, sizes),
            false => Self(Way::Either(Client::new(rest, sizes.rest)?, Channel::new(&grpc, sizes))),
        })
    }
}

fn as_json(mut exchange: Exchange) -> Result<Exchange, Fault> {
    let payload = std::mem::take(&mut exchange.payload);
    exchange.payload = request_as_json(exchange.protocol, exchange.operation, payload)?;
    Ok(exchange)
}

async fn as_by_grpc(model: &impl Endpoint, mut exchange: Exchange) -> Result<Answer, Fault> {
    let (protocol, operation) = (exchange.protocol, exchange.operation);
    exchange.payload = to_protobuf(Kind::request(protocol, operation), exchange.payload)?;
    let Answer { headers, payload } = model.answer(exchange).await?;
    Ok(Answer { headers, payload: to_protobuf(Kind::answer(protocol, operation), payload)? })
}

impl Endpoint for Link {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let rest = match &self.0 {
            Way::Either(rest, _) if !exchange.payload.is_protobuf() => rest,
            Way::Rest(rest) => rest,
            Way::Either(_, grpc) | Way::Grpc(grpc) => {
                return Box::pin(grpc.client().answer(exchange)).await;
            }
            Way::Native(model) => return Box::pin(model.answer(exchange)).await,
            Way::NativeByGrpc(model) => return Box::pin(as_by_grpc(model, exchange)).await,
        };
        rest.call(as_json(exchange)?).await
    }

    async fn probe(&self) -> Result<(), Fault> {
        match &self.0 {
            Way::Rest(rest) | Way::Either(rest, _) => connect(&rest.authority).await.map(drop),
            Way::Grpc(grpc) => connect(&grpc.authority).await.map(drop),
            Way::Native(model) | Way::NativeByGrpc(model) => model.probe().await,
        }
    }
}
