//! An executor or a splitter on ports of its own, as its pod serves it.

use std::sync::Arc;
use std::time::Duration;

use candor_api::model::{Graph, Node, Share, Split};
use candor_api::scaling::Routes;
use http::Version;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::{Instant, sleep};

use super::exchange::Endpoint;
use super::executor::Executor;
use super::link::{Link, Sizes};
use super::paths::split_prefix;
use super::reply::{Cors, ReplyHeaders};
use super::rest::{Rest, payload_limit};
use super::split::{Branch, Splitter};
use super::{Settings, Telemetry};
use crate::grpc;
pub use crate::linger::Serving;
use crate::server::{Request, Responder, Response};

/// How long a splitter waits for DNS to know a predictor, and how often it asks.
const DNS_LIMIT: Duration = Duration::from_secs(15);
const DNS_PAUSE: Duration = Duration::from_millis(200);

impl<S: Future<Output = ()>> Serving<S> {
    /// An error tells which setting is wrong.
    pub async fn execute(self, graph: &Graph) -> Result<(), String> {
        let sizes = Sizes { rest: payload_limit()?, grpc: graph.grpc_max_message_size };
        let reach = |node: &Node| match &node.address {
            Some(address) => Link::to(address, graph.calls_by_grpc(), sizes),
            None => Err(format!("unit {} has no address", node.name)),
        };
        let telemetry = Telemetry::traced(self.log.clone())?;
        let settings = Settings::read(|name| std::env::var(name).ok());
        let executor = Executor::new(graph, &settings, &telemetry, &reach)?;
        let headers = reply_headers(&graph.namespace, &graph.deployment)?;
        self.serve(executor.replying_with(headers), telemetry, sizes).await
    }

    /// An error tells which setting is wrong.
    pub async fn split(self, split: &Split) -> Result<(), String> {
        let rest = payload_limit()?;
        // Each predictor keeps to its own limit for gRPC.
        let sizes = Sizes { rest, grpc: Some(rest.bytes) };
        let branch = |share: &Share| {
            let endpoint = Arc::new(Link::to(&share.address, false, sizes)?);
            Ok(Branch { name: share.predictor.clone(), percent: share.percent, endpoint })
        };
        let live = split.live.iter().map(branch).collect::<Result<_, String>>()?;
        let shadow = split.shadow.as_ref().map(branch).transpose()?;
        let telemetry = Telemetry::new(self.log.clone());
        let splitter = Splitter::new(live, shadow, &telemetry.metrics);
        let headers = reply_headers(&split.namespace, &split.deployment)?;
        if let Err(cause) = await_names(&split.live).await {
            self.log.warning(format!(
                "no predictor's name was found in {DNS_LIMIT:?} ({cause}), so calls may fail; check the cluster's DNS"
            ));
        }
        self.serve(splitter.replying_with(headers), telemetry, sizes).await
    }

    async fn serve(
        self,
        endpoint: impl Endpoint,
        telemetry: Telemetry,
        sizes: Sizes,
    ) -> Result<(), String> {
        let front = Arc::new(Front {
            endpoint,
            rest: Rest::new(sizes.rest),
            grpc: grpc::Front::new(sizes.grpc),
            telemetry,
        });
        let ports = self.listeners.iter().flat_map(TcpListener::local_addr);
        let ports: Vec<_> = ports.map(|address| address.port().to_string()).collect();
        self.log.progress(format!("serving on port {}", ports.join(" and ")));
        self.run(Arc::clone(&front)).await;
        front.telemetry.finish().await;
        Ok(())
    }
}

/// Callers are moved to a splitter once it serves, which may be before DNS has a new Service.
async fn await_names(live: &[Share]) -> Result<(), String> {
    let deadline = Instant::now() + DNS_LIMIT;
    for Share { address, .. } in live.iter().filter(|share| share.percent > 0).cycle() {
        let Err(error) = lookup_host((&*address.host, address.http_port)).await else { break };
        if Instant::now() >= deadline {
            return Err(format!("{}: {error}", address.host));
        }
        sleep(DNS_PAUSE).await;
    }
    Ok(())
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
    telemetry: Telemetry,
}

impl<E: Endpoint> Responder for Front<E> {
    const SPEAKS_HTTP2: bool = true;
    const ROUTES: Routes = Routes::Model;

    async fn respond(&self, request: Request, _peer: &str) -> Response {
        let is_http2 = request.version() == Version::HTTP_2;
        if is_http2 && grpc::is_grpc(request.headers()) {
            return Box::pin(self.grpc.respond(&self.endpoint, request)).await;
        }
        let path = request.uri().path();
        let route = split_prefix(path).map_or(path, |(_, _, route)| route);
        let skip = path.len() - route.len();
        match route {
            "/prometheus" | "/metrics" => self.telemetry.render(),
            _ => self.rest.respond(&self.endpoint, request, skip).await,
        }
    }
}
