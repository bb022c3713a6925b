//! Accepts connections, and drains them at the end.

mod escape;
mod socket;
pub(crate) mod unsent;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use candor_api::scaling::Routes;
use futures::FutureExt;
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};

use self::escape::Escaper;
use self::socket::Socket;
use self::unsent::Outbox;
use crate::grpc::with_trailers;
use crate::log::Log;

pub(crate) type Request = http::Request<Incoming>;
pub(crate) type Response = http::Response<Full<Bytes>>;

/// How long a connection may take to send a request's head. It is longer than proxies keep an
/// idle connection, so that they close it first and lose no call.
const IDLE_LIMIT: Duration = Duration::from_secs(620);
/// Out of descriptors, accepting again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections that may wait to be accepted. A burst past this is delayed by a second.
const BACKLOG: u32 = 4096;
/// The calls that one HTTP/2 connection may have under way.
const STREAMS: u32 = 1024;
/// An HTTP/2 connection lasts this long, so that a caller who is sent back to us does not spin.
const LEAST_AGE: Duration = Duration::from_secs(1);

/// Marks a request whose connection had passed its responder's `CONNECTION_AGE`.
#[derive(Clone, Copy)]
pub(crate) struct Aged;

pub(crate) trait Responder: Send + Sync + 'static {
    /// Whether a connection may open with HTTP/2, as those of gRPC do.
    const SPEAKS_HTTP2: bool = false;
    /// By which to tell calls from probes.
    const ROUTES: Routes = Routes::Function;
    /// When a caller is asked to connect anew. An answer with `Connection: close` asks sooner.
    const CONNECTION_AGE: Option<Duration> = None;

    /// `peer` is the caller's IP address.
    fn respond(&self, request: Request, peer: &str) -> impl Future<Output = Response> + Send;
}

/// Gives the listener with the address that it got.
pub fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

/// Serves until `stop` resolves, and then until every request under way has its answer.
pub(crate) async fn serve(
    listener: TcpListener,
    responder: Arc<impl Responder>,
    log: &Log,
    stop: impl Future<Output = ()>,
) {
    let (drain, draining) = watch::channel(());
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            biased;
            () = &mut stop => break,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, address)) => {
                let peer = address.ip().to_canonical().to_string();
                let caller = Caller {
                    peer: peer.into(),
                    opened: Instant::now(),
                    outbox: Arc::default(),
                    log: log.clone(),
                };
                tokio::spawn(converse(stream, caller, Arc::clone(&responder), draining.clone()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log.warning(format!("cannot accept a connection: {error}; see `ulimit -n`"));
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop((listener, draining));
    drain.send_replace(());
    drain.closed().await;
}

#[derive(Clone)]
struct Caller {
    peer: Arc<str>,
    opened: Instant,
    outbox: Arc<Outbox>,
    log: Log,
}

impl Caller {
    /// An idle HTTP/1 connection is never closed for its age, since a call might be on its way.
    async fn answer<R: Responder>(&self, mut request: Request, responder: &R) -> Response {
        let is_aged = || R::CONNECTION_AGE.is_some_and(|age| self.opened.elapsed() > age);
        if is_aged() {
            request.extensions_mut().insert(Aged);
        }
        let mut response = responder.respond(request, &self.peer).await;
        if is_aged() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.outbox.track(response)
    }

    /// Runs a connection to its end, and has it `close` after its current requests once it is `due`.
    async fn drive<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
        close: fn(Pin<&mut C>),
        due: impl Future,
    ) {
        // An error here is the caller's: it hung up, or hyper has told it what was malformed.
        let served = async {
            tokio::select! {
                biased;
                _ = connection.as_mut() => return,
                _ = due => close(connection.as_mut()),
            }
            connection.await;
        };
        tokio::select! {
            biased;
            () = served => {}
            pause = self.outbox.stalled() => self.log.warning(format!(
                "closed the connection of {}, which read none of its answer for {pause:?}",
                self.peer
            )),
        }
    }
}

async fn converse<R: Responder>(
    stream: TcpStream,
    caller: Caller,
    responder: Arc<R>,
    mut draining: watch::Receiver<()>,
) {
    // This fails only on a connection that has been reset, which the first read reports too.
    let _ = stream.set_nodelay(true);
    if R::SPEAKS_HTTP2 {
        // HTTP/2 opens with `PRI`, which is no method of HTTP/1.
        let mut opening = [0; 3];
        tokio::select! {
            biased;
            peeked = tokio::time::timeout(IDLE_LIMIT, stream.peek(&mut opening)) => {
                let Ok(Ok(_)) = peeked else { return };
            }
            _ = draining.changed() => return,
        }
        if opening == *b"PRI" {
            return Box::pin(converse_in_http2(stream, caller, responder, draining)).await;
        }
    }
    let (responder, caller) = (&*responder, &caller);
    let service = service_fn(|request| caller.answer(request, responder).map(Ok::<_, Infallible>));
    let socket = Socket::new(stream, &caller.outbox, Some(Escaper::default()));
    let connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .serve_connection(TokioIo::new(socket), service)
    );
    caller.drive(connection, http1::Connection::graceful_shutdown, draining.changed()).await;
}

async fn converse_in_http2<R: Responder>(
    stream: TcpStream,
    caller: Caller,
    responder: Arc<R>,
    mut draining: watch::Receiver<()>,
) {
    let closing = Arc::new(Notify::new());
    let service = service_fn(|request| {
        let (responder, caller, closing) =
            (Arc::clone(&responder), caller.clone(), Arc::clone(&closing));
        async move {
            let mut response = caller.answer(request, &*responder).await;
            // HTTP/2 has no such header, and says the same with GOAWAY.
            if response.headers_mut().remove(CONNECTION).is_some_and(|it| it == "close")
                && caller.opened.elapsed() > LEAST_AGE
            {
                closing.notify_one();
            }
            Ok::<_, Infallible>(with_trailers(response))
        }
    });
    let socket = Socket::new(stream, &caller.outbox, None);
    let connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_LIMIT)
            .max_concurrent_streams(STREAMS)
            .serve_connection(TokioIo::new(socket), service)
    );
    let due = async {
        tokio::select! {
            _ = draining.changed() => {}
            () = closing.notified() => {}
            () = tokio::time::sleep(R::CONNECTION_AGE.unwrap_or_default()), if R::CONNECTION_AGE.is_some() => {}
        }
    };
    caller.drive(connection, http2::Connection::graceful_shutdown, due).await;
}

/// An answer of the front's own.
pub(crate) fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(text.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
