//! Calls one REST peer over pooled connections, and never sends a call twice.

use std::collections::VecDeque;
use std::error::Error;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use candor_api::causes;
use http::header::{CONNECTION, HOST};
use http::{HeaderValue, Method, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::exchange::{Answer, BodyHeaders, Exchange, Fault, Format, Operation, Payload};
use super::forward::FROM_SPLITTER;
use super::intake::Intake;
use super::resolver::resolve;
use super::{paths, rest};
use crate::body::BodyLimit;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Shorter than Gunicorn's two seconds, so that no call meets a connection as it is closed.
const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// A Service balances connections, so only new ones reach new pods. It is less than
/// the age at which our own servers end a connection.
pub(super) const AGE_LIMIT: Duration = Duration::from_secs(4);
/// How much is quoted of an error that has no known form.
const QUOTED_BYTES: usize = 500;

pub(super) struct Client {
    /// `host:port`.
    pub(super) authority: String,
    host: HeaderValue,
    limit: BodyLimit,
    /// The most recently used comes last.
    idle: Mutex<VecDeque<Connection>>,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    opened: Instant,
    used: Instant,
}

impl Client {
    pub(super) fn new(authority: String, limit: BodyLimit) -> Result<Self, String> {
        let host = HeaderValue::from_str(&authority)
            .map_err(|_| format!("{authority:?} is not a host with a port"))?;
        Ok(Self { authority, host, limit, idle: Mutex::default() })
    }

    /// The payload must be a REST one.
    pub(super) async fn call(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let Exchange { protocol, operation, model, version, mut headers, payload } = exchange;
        let path = paths::write(protocol, operation, model.as_deref(), version.as_deref())?;
        let mut request = http::Request::new(Full::default());
        if let (Operation::Step(_), Format::Rest(about)) = (operation, payload.format) {
            about.put(&mut headers);
            *request.method_mut() = Method::POST;
            *request.body_mut() = Full::new(payload.bytes);
        }
        headers.insert(HOST, self.host.clone());
        (*request.uri_mut(), *request.headers_mut()) = (path, headers);

        let (connection, response) = loop {
            let (mut connection, is_new) = match self.take_idle() {
                Some(connection) => (connection, false),
                None => (Box::pin(self.open()).await?, true),
            };
            if connection.sender.ready().await.is_err() && !is_new {
                continue;
            }
            match connection.sender.try_send_request(request).await {
                Ok(response) => break (connection, response),
                // hyper hands a request back only if none of it was written.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if !is_new => request = unsent,
                    _ => return Err(self.broken(&error.into_error())),
                },
            }
        };
        let (mut head, body) = response.into_parts();
        let bytes = self.read(body).await?;
        if head.headers.get(CONNECTION).is_none_or(|value| value != "close") {
            self.idle.lock().push_back(Connection { used: Instant::now(), ..connection });
        }
        let payload = Payload { bytes, format: Format::Rest(BodyHeaders::take(&mut head.headers)) };
        // As in Seldon, a step that answers anything but 200 ends the graph.
        let is_step = matches!(operation, Operation::Step(_));
        match if is_step { head.status == StatusCode::OK } else { head.status.is_success() } {
            true => Ok(Answer { headers: head.headers, payload }),
            false => Err(refused(head.status, payload).unsent_if_unwoken(&head.headers)),
        }
    }

    /// Asks an executor, or the activator in its place, whether a new connection can take calls.
    pub(super) async fn ask_if_ready(&self) -> Result<(), Fault> {
        let mut request = http::Request::new(Full::default());
        *request.uri_mut() = Uri::from_static("/ready");
        request
            .headers_mut()
            .extend([(HOST, self.host.clone()), (FROM_SPLITTER, HeaderValue::from(1))]);
        let response = self.open().await?.sender.send_request(request).await;
        match response.map_err(|error| self.broken(&error))?.status() {
            StatusCode::OK => Ok(()),
            status => Err(Fault::unsent(format!("{}/ready answered {status}", self.authority))),
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let (now, mut idle) = (Instant::now(), self.idle.lock());
        while idle.pop_front_if(|oldest| now - oldest.used > IDLE_LIMIT).is_some() {}
        std::iter::from_fn(|| idle.pop_back()).find(|it| now - it.opened < AGE_LIMIT)
    }

    async fn open(&self) -> Result<Connection, Fault> {
        let stream = connect(&self.authority).await?;
        stream.set_nodelay(true).map_err(|error| self.broken(&error))?;
        let (sender, driver) =
            handshake(TokioIo::new(stream)).await.map_err(|error| self.broken(&error))?;
        // Its errors reach the call that they concern.
        tokio::spawn(driver);
        let now = Instant::now();
        Ok(Connection { sender, opened: now, used: now })
    }

    async fn read(&self, mut body: Incoming) -> Result<Bytes, Fault> {
        let (mut joined, mut intake) = (BytesMut::new(), Intake::default());
        let length = body.size_hint().exact().map(|length| length as usize);
        while let Some(frame) = body.frame().await {
            let Ok(piece) = frame.map_err(|error| self.broken(&error))?.into_data() else { break };
            let BodyLimit { bytes, variable } = self.limit;
            let to_come = body.size_hint().lower();
            if to_come.saturating_add((joined.len() + piece.len()) as u64) > bytes as u64 {
                let message = format!(
                    "its answer is over the limit of {bytes} bytes, which {variable} raises"
                );
                return Err(Fault::new(StatusCode::BAD_GATEWAY, message));
            }
            intake.admit(joined.len() + piece.len(), length).await;
            // Most answers are one piece, which needs no copy.
            if joined.is_empty() && body.is_end_stream() {
                return Ok(piece);
            }
            joined.reserve(piece.len() + to_come as usize);
            joined.extend_from_slice(&piece);
        }
        Ok(joined.freeze())
    }

    fn broken(&self, error: &(dyn Error + 'static)) -> Fault {
        let message = format!(
            "the call to {} broke off, and was not sent again: {}; its log may say why",
            self.authority,
            causes(error)
        );
        Fault::new(StatusCode::BAD_GATEWAY, message)
    }
}

pub(super) async fn connect(authority: &str) -> Result<TcpStream, Fault> {
    let connected = async { TcpStream::connect(&*resolve(authority).await?).await };
    let cause = match tokio::time::timeout(CONNECT_LIMIT, connected).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {CONNECT_LIMIT:?}"),
    };
    Err(Fault::unsent(format!("cannot connect to {authority}: {cause}; check that it is running")))
}

fn refused(status: StatusCode, reply: Payload) -> Fault {
    let message = rest::error_text(&reply.bytes).unwrap_or_else(|| {
        let quoted = String::from_utf8_lossy(&reply.bytes[..reply.bytes.len().min(QUOTED_BYTES)]);
        format!("it answered {status}: {}", quoted.trim())
    });
    // A redirect leads to a place that only we can reach.
    let is_final = !status.is_redirection() && !status.is_informational();
    let status = if is_final { status } else { StatusCode::BAD_GATEWAY };
    Fault { reply: Some(Box::new(reply)), ..Fault::new(status, message) }
}
