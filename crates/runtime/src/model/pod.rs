//! An executor or a splitter on ports of its own, as its pod serves it.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use candor_api::model::stop::CONNECTION_AGE;
use candor_api::model::{Graph, Node, Share, Split};
use candor_api::scaling::Routes;
use futures::FutureExt;
use futures::future::{join_all, pending};
use http::Version;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::exchange::Endpoint;
use super::executor::Executor;
use super::forward::ModelService;
use super::link::{Link, Sizes};
use super::paths::split_prefix;
use super::predictor::Predictor;
use super::reply::{Cors, ReplyHeaders};
use super::rest::{Rest, payload_limit};
use super::split::{Branch, Splitter};
use super::{Settings, Telemetry};
use crate::grpc;
pub use crate::linger::Serving;
use crate::server::{Aged, Request, Responder, Response};

/// How long a new splitter waits to reach all predictors that have a share, and to reach any.
const WAIT_FOR_ALL: Duration = Duration::from_secs(3);
const WAIT_FOR_ANY: Duration = Duration::from_secs(15);
const WAIT_PAUSE: Duration = Duration::from_millis(20);
/// Of the grace period, this much is left for saying what is lost.
const LAST_WORDS: Duration = Duration::from_secs(2);

impl<S: Future<Output = ()>> Serving<S> {
    /// `grace` is the time from `stop` until it is killed. An error tells which setting is wrong.
    pub async fn execute(self, graph: &Graph, grace: Duration) -> Result<(), String> {
        let sizes = Sizes { rest: payload_limit()?, grpc: graph.grpc_max_message_size };
        let reach = |node: &Node| match &node.address {
            Some(address) => Link::to(address, graph.calls_by_grpc(), sizes),
            None => Err(format!("unit {} has no address", node.name)),
        };
        let telemetry = Telemetry::traced(self.log.clone())?;
        let settings = Settings::read(|name| std::env::var(name).ok());
        let executor = Executor::new(graph, &settings, &telemetry, &reach)?;
        let headers = reply_headers(&graph.namespace, &graph.deployment)?;
        let service = Some(ModelService::new(graph, sizes)?);
        let front =
            Arc::new(Front::new(executor.replying_with(headers), service, telemetry, sizes));

        let Self { listeners, stop, linger, log } = self;
        let (stop, is_closed) = (stop.shared(), Cell::new(false));
        let close = || async {
            if !is_closed.replace(true) {
                front.telemetry.close().await;
            }
        };
        let served = async {
            Serving { listeners, stop: stop.clone(), linger, log }.serve(&front).await;
            front.telemetry.logs.emptied().await;
        };
        // Calls go on to the last moment, but what is lost must be said before that.
        let killed = async {
            stop.clone().await;
            sleep(grace.saturating_sub(LAST_WORDS)).await;
            close().await;
            sleep(LAST_WORDS).await;
        };
        tokio::select! {
            () = served => close().await,
            () = killed => {}
        }
        Ok(())
    }

    /// An error tells which setting is wrong.
    pub async fn split(self, split: &Split) -> Result<(), String> {
        let rest = payload_limit()?;
        // Each predictor keeps to its own limit for gRPC.
        let sizes = Sizes { rest, grpc: Some(rest.bytes) };
        let branch = |share: &Share| {
            let endpoint = Arc::new(Predictor::new(share, sizes)?);
            Ok(Branch { name: share.predictor.clone(), percent: share.percent, endpoint })
        };
        let live: Vec<_> = split.live.iter().map(branch).collect::<Result<_, String>>()?;
        let shadow = split.shadow.as_ref().map(branch).transpose()?;
        let endpoint = |branch: &Branch<Predictor>| Arc::clone(&branch.endpoint);
        // One without a share is probed too, which tells its executors that there is a splitter.
        let all: Vec<_> = live.iter().chain(&shadow).map(endpoint).collect();
        let awaited: Vec<_> = live.iter().filter(|it| it.percent > 0).map(endpoint).collect();
        let log = self.log.clone();
        let telemetry = Telemetry::new(log.clone());
        let splitter = Splitter::new(live, shadow, &telemetry.metrics)
            .replying_with(reply_headers(&split.namespace, &split.deployment)?);
        let served = async {
            await_predictors(&awaited).await;
            self.serve(&Arc::new(Front::new(splitter, None, telemetry, sizes))).await;
        };
        let followed = join_all(all.iter().map(|it| it.follow(&log))).then(|_| pending());
        tokio::select! {
            () = served => Ok(()),
            never = followed => never,
        }
    }

    async fn serve(self, front: &Arc<Front<impl Endpoint + 'static>>) {
        let ports = self.listeners.iter().flat_map(TcpListener::local_addr);
        let ports: Vec<_> = ports.map(|address| address.port().to_string()).collect();
        self.log.progress(format!("serving on port {}", ports.join(" and ")));
        self.run(Arc::clone(front)).await;
    }
}

/// Callers are moved to a splitter once it serves, which may be before DNS and its node know a
/// new Service. It serves in the end without them, since predictors may be scaled to zero.
async fn await_predictors(predictors: &[Arc<Predictor>]) {
    let started = Instant::now();
    loop {
        let ready = predictors.iter().filter(|it| it.was_ready()).count();
        let limit = if ready == 0 { WAIT_FOR_ANY } else { WAIT_FOR_ALL };
        if ready == predictors.len() || started.elapsed() > limit {
            return;
        }
        sleep(WAIT_PAUSE).await;
    }
}

/// As in Seldon, any page that can reach a cluster's model may read it, unless origins are named.
fn reply_headers(namespace: &str, name: &str) -> Result<ReplyHeaders, String> {
    let default = |name: &str| (name == "CORS_ALLOWED_ORIGINS").then(|| "*".to_owned());
    let cors = Cors::read(|name| std::env::var(name).ok().or_else(|| default(name)))?;
    ReplyHeaders::new(namespace, name, cors)
}

struct Front<E> {
    endpoint: E,
    rest: Rest,
    grpc: grpc::Front,
    /// Absent for a splitter, which is what that Service leads to.
    service: Option<ModelService>,
    telemetry: Telemetry,
}

impl<E: Endpoint> Front<E> {
    fn new(endpoint: E, service: Option<ModelService>, telemetry: Telemetry, sizes: Sizes) -> Self {
        let (rest, grpc) = (Rest::new(sizes.rest), grpc::Front::new(sizes.grpc));
        Self { endpoint, rest, grpc, service, telemetry }
    }

    async fn respond_on_old_connection(&self, request: Request, skip: usize) -> Response {
        let is_call = Routes::Model.is_call(request.method().as_str(), request.uri().path());
        match &self.service {
            Some(service) if is_call && service.is_bypassed_by(request.headers()).await => {
                self.rest.respond(&service.or(&self.endpoint), request, skip).await
            }
            _ => self.rest.respond(&self.endpoint, request, skip).await,
        }
    }
}

impl<E: Endpoint + 'static> Responder for Front<E> {
    const SPEAKS_HTTP2: bool = true;
    const ROUTES: Routes = Routes::Model;
    const CONNECTION_AGE: Option<Duration> = Some(CONNECTION_AGE);

    async fn respond(&self, request: Request, _peer: &str) -> Response {
        let is_http2 = request.version() == Version::HTTP_2;
        if is_http2 && grpc::is_grpc(request.headers()) {
            return Box::pin(self.grpc.respond(&self.endpoint, request)).await;
        }
        let path = request.uri().path();
        let route = split_prefix(path).map_or(path, |(_, _, route)| route);
        let skip = path.len() - route.len();
        if let (Some(service), "/ready") = (&self.service, route) {
            service.note_probe(request.headers());
        }
        match route {
            "/prometheus" | "/metrics" => self.telemetry.render(),
            _ if request.extensions().get::<Aged>().is_some() => {
                Box::pin(self.respond_on_old_connection(request, skip)).await
            }
            _ => self.rest.respond(&self.endpoint, request, skip).await,
        }
    }
}
