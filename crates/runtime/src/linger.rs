//! Serving in a pod, which proxies go on calling for a while after it is told to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use http::{HeaderValue, Version, header};
use tokio::net::TcpListener;

use crate::load::Counter;
use crate::log::Log;
use crate::server::{self, Request, Responder, Response};

/// Where and for how long a pod serves.
pub struct Serving<S> {
    pub listeners: Vec<TcpListener>,
    pub stop: S,
    /// How long it goes on after `stop`, since proxies learn late that a pod is leaving.
    pub linger: Duration,
    pub log: Log,
}

impl<S: Future<Output = ()>> Serving<S> {
    /// Serves until `linger` after `stop`, and then until the last call has its answer.
    pub(crate) async fn run(self, responder: Arc<impl Responder>) {
        let Self { listeners, stop, linger, log } = self;
        let (reporter, counter) = Counter::if_asked_for(&log).unzip();
        let is_leaving = AtomicBool::new(false);
        let front = Arc::new(Lingering { responder, is_leaving, counter: counter.clone() });
        let stop = async {
            stop.await;
            front.is_leaving.store(true, Ordering::Relaxed);
            log.progress(format!("stopping in {linger:?}, after the calls under way"));
            tokio::time::sleep(linger).await;
        }
        .shared();
        let serve = |listener| server::serve(listener, Arc::clone(&front), &log, stop.clone());
        let report = |(listener, counter)| server::serve(listener, counter, &log, stop.clone());
        let reports = join_all(reporter.zip(counter).map(report));
        tokio::join!(join_all(listeners.into_iter().map(serve)), reports);
    }
}

/// Once leaving, it asks each caller to connect anew, and so to another pod.
struct Lingering<R> {
    responder: Arc<R>,
    is_leaving: AtomicBool,
    counter: Option<Arc<Counter>>,
}

impl<R: Responder> Responder for Lingering<R> {
    const SPEAKS_HTTP2: bool = R::SPEAKS_HTTP2;

    async fn respond(&self, request: Request, peer: &str) -> Response {
        let is_http2 = request.version() == Version::HTTP_2;
        let is_call = |_: &_| R::ROUTES.is_call(request.method().as_str(), request.uri().path());
        let _in_flight = self.counter.as_deref().filter(is_call).map(Counter::begin);
        let mut response = self.responder.respond(request, peer).await;
        if !is_http2 && self.is_leaving.load(Ordering::Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
