//! Which model a request is for.

use std::sync::Arc;

use http::{StatusCode, Version};

use crate::body::BodyLimit;
use crate::grpc;
use crate::model::Telemetry;
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Operation};
use crate::model::executor::Executor;
use crate::model::link::Link;
use crate::model::paths::split_prefix;
use crate::model::rest::{Rest, is_route};
use crate::model::split::Splitter;
use crate::server::{Request, Response};

pub(super) struct Served {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) units: Vec<String>,
    pub(super) grpc_limit: Option<usize>,
    pub(super) splitter: Splitter<Executor<Link>>,
}

/// The models that are served at one moment. Holding it keeps them running.
pub(super) struct Hosted {
    models: Vec<Arc<Served>>,
    rest: Rest,
    grpc: grpc::Front,
    telemetry: Arc<Telemetry>,
}

pub(super) enum Claim<'a> {
    Grpc,
    Metrics,
    /// With the length of the path's prefix.
    Rest(&'a Served, usize),
}

impl Hosted {
    pub(super) fn new(
        models: Vec<Arc<Served>>,
        telemetry: Arc<Telemetry>,
        limit: BodyLimit,
    ) -> Self {
        let limits = models.iter().map(|model| model.grpc_limit.unwrap_or(grpc::DEFAULT_LIMIT));
        let grpc = grpc::Front::new(limits.max());
        Self { models, rest: Rest::new(limit), grpc, telemetry }
    }

    /// A path without a model's prefix is claimed only if it `is_free` of triggers.
    pub(super) fn claim(&self, request: &Request, is_free: impl Fn() -> bool) -> Option<Claim<'_>> {
        if request.version() == Version::HTTP_2 && grpc::is_grpc(request.headers()) {
            return Some(Claim::Grpc);
        }
        let path = request.uri().path();
        match (split_prefix(path), &self.models[..]) {
            (Some((namespace, name, route)), models) => {
                let model =
                    models.iter().find(|it| it.namespace == namespace && it.name == name)?;
                Some(match route {
                    "/prometheus" => Claim::Metrics,
                    _ => Claim::Rest(model, path.len() - route.len()),
                })
            }
            (None, _) if path == "/prometheus" && is_free() => Some(Claim::Metrics),
            (None, [model]) if is_route(path) && is_free() => Some(Claim::Rest(model, 0)),
            (None, _) => None,
        }
    }

    pub(super) async fn respond(&self, claim: Claim<'_>, request: Request) -> Response {
        match claim {
            Claim::Grpc => Box::pin(self.grpc.respond(self, request)).await,
            Claim::Metrics => self.telemetry.render(),
            Claim::Rest(model, skip) => self.rest.respond(&model.splitter, request, skip).await,
        }
    }

    pub(super) fn prefixes(&self) -> impl Iterator<Item = String> {
        self.models.iter().map(|model| format!("/seldon/{}/{}/", model.namespace, model.name))
    }

    /// By the metadata that Seldon's gateways match, or else by the name in the message.
    fn choose(&self, exchange: &Exchange) -> Option<&Served> {
        let agrees = |key, own: &str| exchange.headers.get(key).is_none_or(|value| value == own);
        let fits =
            |it: &&Arc<Served>| agrees("seldon", &it.name) && agrees("namespace", &it.namespace);
        let only = |test: &dyn Fn(&Served) -> bool| {
            let mut found = self.models.iter().filter(fits).filter(|model| test(model));
            found.next().filter(|_| found.next().is_none()).map(|model| &**model)
        };
        let named = exchange.model.as_ref();
        only(&|_| true)
            .or_else(|| only(&|model| named == Some(&model.name)))
            .or_else(|| only(&|model| named.is_some_and(|name| model.units.contains(name))))
    }
}

/// For gRPC, whose paths name no model.
impl Endpoint for Hosted {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        match (self.choose(&exchange), exchange.operation, self.models.split_first()) {
            (Some(model), ..) => model.splitter.answer(exchange).await,
            // A question about the server is about all of them.
            (
                None,
                Operation::ServerLive | Operation::ServerReady | Operation::ServerMetadata,
                Some((first, others)),
            ) => {
                for model in others {
                    model.splitter.answer(exchange.clone()).await?;
                }
                first.splitter.answer(exchange).await
            }
            (None, ..) => {
                let names = self.models.iter().map(|it| format!("{} in {}", it.name, it.namespace));
                let message = format!(
                    "the call names no single model; set the metadata `seldon` and `namespace` to one of: {}",
                    names.collect::<Vec<_>>().join(", ")
                );
                Err(Fault::new(StatusCode::NOT_FOUND, message))
            }
        }
    }
}
