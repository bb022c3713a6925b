//! Sends a call to the splitter if its connection was made before there was one.
//!
//! A busy connection is ended as it ages. An idle one cannot be, as a call might be on its way, so
//! its next call comes here however late that is, and must not get around the weights.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use candor_api::model::{Address, GRPC_PORT, Graph, HTTP_PORT, child_name};
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::exchange::{Answer, Endpoint, Exchange, Fault};
use super::link::{Link, Sizes};
use super::reply::ReplyHeaders;
use super::resolver::resolve;

/// On a splitter's probes, by which an executor knows that there is one.
pub(super) const FROM_SPLITTER: HeaderName = HeaderName::from_static("candor-splitter");
/// Each probe reaches just one of a predictor's pods.
const REMEMBERED: Duration = Duration::from_secs(60);
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);

/// The Service named after the model, as one of its executors sees it.
pub(super) struct ModelService {
    /// `NAME.NAMESPACE`.
    host: String,
    link: Link,
    last_probed: Mutex<Option<Instant>>,
}

impl ModelService {
    pub(super) fn new(graph: &Graph, sizes: Sizes) -> Result<Self, String> {
        let host = format!("{}.{}", child_name(&graph.deployment), graph.namespace);
        let address = Address { host, http_port: HTTP_PORT, grpc_port: GRPC_PORT };
        let link = Link::to(&address, false, sizes)?;
        Ok(Self { host: address.host, link, last_probed: Mutex::default() })
    }

    pub(super) fn note_probe(&self, headers: &HeaderMap) {
        if headers.contains_key(FROM_SPLITTER) {
            *self.last_probed.lock() = Some(Instant::now());
        }
    }

    /// Whether a call was meant for the whole model, which now has a splitter.
    pub(super) async fn is_bypassed_by(&self, headers: &HeaderMap) -> bool {
        let is_split = self.last_probed.lock().is_some_and(|last| last.elapsed() < REMEMBERED);
        let authority = headers.get(HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
        let Some(authority) = authority.filter(|_| is_split) else { return false };
        let Ok(called) = authority.host().trim_matches(['[', ']']).parse::<IpAddr>() else {
            return is_name_of(&self.host, authority.host());
        };
        match timeout(LOOKUP_LIMIT, resolve(&format!("{}:{HTTP_PORT}", self.host))).await {
            Ok(Ok(addresses)) => addresses.iter().any(|address| address.ip() == called),
            // The Service could not be called either, so the call is best answered here.
            Ok(Err(_)) | Err(_) => false,
        }
    }

    pub(super) fn or<'a, E>(&'a self, executor: &'a E) -> Forward<'a, E> {
        Forward { service: &self.link, executor }
    }
}

/// A caller may leave out the namespace, or add the cluster's domain.
fn is_name_of(service: &str, called: &str) -> bool {
    service
        .split('.')
        .zip(called.split('.'))
        .all(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
}

/// The model's Service or, if that takes no connection, the executor itself.
pub(super) struct Forward<'a, E> {
    service: &'a Link,
    executor: &'a E,
}

impl<E: Endpoint> Endpoint for Forward<'_, E> {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        match self.service.answer(exchange.clone()).await {
            Err(fault) if fault.is_unsent => self.executor.answer(exchange).await,
            outcome => outcome,
        }
    }

    fn reply_headers(&self) -> Option<&ReplyHeaders> {
        self.executor.reply_headers()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_predictors_own_service_is_not_the_models() {
        for (called, is_it) in [
            ("shop", true),
            ("Shop.prod", true),
            ("shop.prod.svc.cluster.local", true),
            ("shop-main.prod", false),
            ("shop.example.com", false),
        ] {
            assert_eq!(is_name_of("shop.prod", called), is_it, "{called}");
        }
    }
}
