//! HTTP/1.1 for requests without a body.
//!
//! This is not hyper, which cannot hand a file to the kernel. With `sendfile`, a reader costs no
//! buffer however slow it is, and a blob is never copied through this process.

mod body;
mod range;
mod refusal;
mod routes;

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Method, StatusCode, Version};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::body::{Body, write_all};
use self::refusal::Refusal;
use crate::Node;

type Request = http::Request<()>;
type Response = http::Response<Body>;

/// More wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;
/// More wait, which takes moments.
const MAX_MANIFESTS_READ: usize = 4;
/// More are refused, as these last as long as their readers like.
const MAX_PASSING_THROUGH: usize = 32;
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
/// Longer than peers and containerd keep an idle connection, so that they close it first.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// Out of descriptors, accepting again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Turns at the two kinds of work that hold content in memory.
pub(crate) struct Buffers {
    manifests: Semaphore,
    passing_through: Arc<Semaphore>,
}

impl Default for Buffers {
    fn default() -> Self {
        Self {
            manifests: Semaphore::new(MAX_MANIFESTS_READ),
            passing_through: Arc::new(Semaphore::new(MAX_PASSING_THROUGH)),
        }
    }
}

pub(crate) async fn serve(node: &Arc<Node>, listener: TcpListener) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = Arc::clone(&places).acquire_owned().await;
        match listener.accept().await {
            Ok((stream, client)) => {
                let node = Arc::clone(node);
                tokio::spawn(async move {
                    // The caller hung up or stalled, or a transfer failed and has said why.
                    if let Err(error) = converse(&node, Arc::new(stream)).await {
                        tracing::debug!(%client, "a connection broke off: {error}");
                    }
                    drop(place);
                });
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}; see `ulimit -n`");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn converse(node: &Arc<Node>, stream: Arc<TcpStream>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut unread = Vec::new();
    loop {
        let request = match timeout(IDLE_LIMIT, receive(&stream, &mut unread)).await? {
            Ok(Some(request)) => request,
            Ok(None) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                let refusal = Refusal::new(StatusCode::BAD_REQUEST, "UNSUPPORTED", error);
                return send(&stream, refusal.into(), &Method::GET, true).await;
            }
            Err(error) => return Err(error),
        };
        let is_last = is_last(&request);
        send(&stream, routes::respond(node, &request).await, request.method(), is_last).await?;
        if is_last {
            return Ok(());
        }
    }
}

/// `None` when the caller has closed the connection.
async fn receive(stream: &TcpStream, unread: &mut Vec<u8>) -> io::Result<Option<Request>> {
    loop {
        if let Some((request, length)) = parse(unread)? {
            unread.drain(..length);
            return Ok(Some(request));
        }
        if unread.len() > MAX_HEAD_BYTES {
            return Err(malformed(format!("its head is over {MAX_HEAD_BYTES} bytes")));
        }
        stream.readable().await?;
        unread.reserve(1024);
        match stream.try_read_buf(unread) {
            Ok(0) => return Ok(None),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
}

/// The request and its length, once its head is complete.
fn parse(bytes: &[u8]) -> io::Result<Option<(Request, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(bytes).map_err(malformed)? else {
        return Ok(None);
    };
    let request = http::Request::builder()
        .method(head.method.unwrap_or_default())
        .uri(head.path.unwrap_or_default())
        .version(if head.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 });
    let request = head.headers.iter().fold(request, |all, one| all.header(one.name, one.value));
    Ok(Some((request.body(()).map_err(malformed)?, length)))
}

fn malformed(reason: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("cannot read the request as HTTP/1: {reason}"))
}

/// A body is never read, so it must not be taken for the next request.
fn is_last(request: &Request) -> bool {
    let headers = request.headers();
    let closes = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
    request.version() != Version::HTTP_11
        || headers.get_all(CONNECTION).iter().any(closes)
        || headers.contains_key(TRANSFER_ENCODING)
        || headers.get_all(CONTENT_LENGTH).iter().any(|length| length != "0")
}

async fn send(
    stream: &Arc<TcpStream>,
    response: Response,
    method: &Method,
    is_last: bool,
) -> io::Result<()> {
    let (mut head, body) = response.into_parts();
    if head.status != StatusCode::NO_CONTENT {
        head.headers.insert(CONTENT_LENGTH, body.length().into());
    }
    if is_last {
        head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let mut bytes = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
    for (name, value) in &head.headers {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    bytes.extend(b"\r\n");
    write_all(stream, &bytes).await?;
    if method == Method::HEAD { Ok(()) } else { body.send(stream).await }
}
