//! Accepts connections, and drains them at the end.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use candor_api::scaling::Routes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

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

pub(crate) trait Responder: Send + Sync + 'static {
    /// Whether a connection may open with HTTP/2, as those of gRPC do.
    const SPEAKS_HTTP2: bool = false;
    /// By which to tell calls from probes.
    const ROUTES: Routes = Routes::Function;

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
                tokio::spawn(converse(
                    stream,
                    address.ip(),
                    Arc::clone(&responder),
                    draining.clone(),
                ));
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

async fn converse<R: Responder>(
    stream: TcpStream,
    address: IpAddr,
    responder: Arc<R>,
    mut draining: watch::Receiver<()>,
) {
    // This fails only on a connection that has been reset, which the first read reports too.
    let _ = stream.set_nodelay(true);
    let peer = address.to_canonical().to_string();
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
            return Box::pin(converse_in_http2(stream, peer.into(), responder, draining)).await;
        }
    }
    let (responder, peer) = (&*responder, &*peer);
    let service =
        service_fn(
            |request| async move { Ok::<_, Infallible>(responder.respond(request, peer).await) },
        );
    let connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_LIMIT)
            .serve_connection(TokioIo::new(stream), service)
    );
    drive(connection, http1::Connection::graceful_shutdown, &mut draining).await;
}

async fn converse_in_http2(
    stream: TcpStream,
    peer: Arc<str>,
    responder: Arc<impl Responder>,
    mut draining: watch::Receiver<()>,
) {
    let service = service_fn(move |request| {
        let (responder, peer) = (Arc::clone(&responder), Arc::clone(&peer));
        async move { Ok::<_, Infallible>(with_trailers(responder.respond(request, &peer).await)) }
    });
    let connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_LIMIT)
            .max_concurrent_streams(STREAMS)
            .serve_connection(TokioIo::new(stream), service)
    );
    drive(connection, http2::Connection::graceful_shutdown, &mut draining).await;
}

/// Runs a connection to its end, and has it `close` after its current requests once we drain.
async fn drive<C: Future>(
    mut connection: Pin<&mut C>,
    close: fn(Pin<&mut C>),
    draining: &mut watch::Receiver<()>,
) {
    // An error here is the caller's: it hung up, or hyper has told it what was malformed.
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = draining.changed() => close(connection.as_mut()),
    }
    connection.await;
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
