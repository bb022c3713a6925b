//! Serving in a pod, which proxies go on calling for a while after it is told to stop.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use candor_api::model::stop::{DRAINED_PATH, LONGEST_LINGER};
use candor_api::scaling::Routes;
use futures::FutureExt;
use futures::future::join_all;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, sleep_until};

use crate::load::Counter;
use crate::log::Log;
use crate::server::{self, Aged, Request, Responder, Response, plain};

/// A pod that has had no new call for this long has left every router.
const QUIET: Duration = Duration::from_secs(2);
/// The kubelet asks for a unit whether we have drained, and tells us to stop, in either order.
const SIGNAL_DELAY: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(100);

/// Where and for how long a pod serves.
pub struct Serving<S> {
    pub listeners: Vec<TcpListener>,
    pub stop: S,
    /// The least that it goes on after `stop`, since proxies learn late that a pod is leaving.
    pub linger: Duration,
    pub log: Log,
}

impl<S: Future<Output = ()>> Serving<S> {
    /// Serves until `stop`, then until calls stop coming, and then until the last has its answer.
    pub(crate) async fn run(self, responder: Arc<impl Responder>) {
        let Self { listeners, stop, linger, log } = self;
        let (reporter, counter) = Counter::if_asked_for(&log).unzip();
        let front =
            Arc::new(Lingering { responder, counter: counter.clone(), leave: Leave::default() });
        let stop = async {
            stop.await;
            log.progress(format!("stopping in {linger:?}, after the calls under way"));
            front.leave.linger(linger).await;
        }
        .shared();
        let serve = |listener| server::serve(listener, Arc::clone(&front), &log, stop.clone());
        let report = |(listener, counter)| server::serve(listener, counter, &log, stop.clone());
        let reports = join_all(reporter.zip(counter).map(report));
        tokio::join!(join_all(listeners.into_iter().map(serve)), reports);
    }
}

/// How far a pod has come in stopping.
#[derive(Default)]
struct Leave {
    has_begun: AtomicBool,
    is_closed: AtomicBool,
    /// Of those that a router sent after it began.
    last_call: Mutex<Option<Instant>>,
    in_flight: AtomicUsize,
}

struct InFlight<'a>(&'a Leave);

impl Leave {
    async fn linger(&self, least: Duration) {
        self.has_begun.store(true, Relaxed);
        let latest = Instant::now() + least.saturating_mul(3).min(LONGEST_LINGER);
        sleep(least).await;
        let end = || self.last_call.lock().map(|last| latest.min(last + QUIET));
        while let Some(end) = end().filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
        self.is_closed.store(true, Relaxed);
    }

    fn begin_call(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self)
    }

    /// A unit that is only being restarted asks too, and then there is nothing to wait for.
    async fn drained(&self) {
        let signal_due = Instant::now() + SIGNAL_DELAY;
        loop {
            let was_closed = self.is_closed.load(Relaxed);
            sleep(DRAIN_POLL).await;
            let is_staying = !self.has_begun.load(Relaxed) && Instant::now() > signal_due;
            if is_staying || (was_closed && self.in_flight.load(Relaxed) == 0) {
                return;
            }
        }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// Once leaving, it is not ready, and asks each caller to connect anew, and so to another pod.
struct Lingering<R> {
    responder: Arc<R>,
    counter: Option<Arc<Counter>>,
    leave: Leave,
}

impl<R: Responder> Lingering<R> {
    async fn answer(&self, request: Request, peer: &str) -> Response {
        let path = request.uri().path();
        if R::ROUTES == Routes::Model && path == DRAINED_PATH {
            Box::pin(self.leave.drained()).await;
            return plain(StatusCode::OK, "OK");
        }
        let is_call = || R::ROUTES.is_call(request.method().as_str(), path);
        if self.leave.has_begun.load(Relaxed) {
            if !is_call() && (path == "/healthz" || path.ends_with("/ready")) {
                return plain(StatusCode::SERVICE_UNAVAILABLE, "the pod is stopping\n");
            }
            // A connection that is old says nothing of where routers send new ones.
            if is_call() && request.extensions().get::<Aged>().is_none() {
                *self.leave.last_call.lock() = Some(Instant::now());
            }
        }
        let _counted = self.counter.as_deref().filter(|_| is_call()).map(Counter::begin);
        let _in_flight = (R::ROUTES == Routes::Model).then(|| self.leave.begin_call());
        self.responder.respond(request, peer).await
    }
}

impl<R: Responder> Responder for Lingering<R> {
    const SPEAKS_HTTP2: bool = R::SPEAKS_HTTP2;
    const CONNECTION_AGE: Option<Duration> = R::CONNECTION_AGE;

    async fn respond(&self, request: Request, peer: &str) -> Response {
        let mut response = self.answer(request, peer).await;
        if self.leave.has_begun.load(Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
