//! One gRPC hop, to a unit or to a predictor's executor.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use candor_api::root_cause;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use prost::Message;

use super::convert::{Kind, to_protobuf};
use super::{method, v2, wire};
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Payload};
use crate::model::intake::Intake;
use crate::model::resolver::Resolver;

/// A Service balances connections and not calls, so a single one would load a single pod.
const CONNECTIONS: usize = 8;
const CONNECT_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Client {
    authority: String,
    limit: usize,
    /// Each connects on its first call, and again after a break.
    connections: [legacy::Client<HttpConnector<Resolver>, Full<Bytes>>; CONNECTIONS],
    turn: AtomicUsize,
}

impl Client {
    /// `authority` is `HOST:PORT`.
    pub(crate) fn new(authority: impl Into<String>, max_message_size: Option<usize>) -> Self {
        let mut connector = HttpConnector::new_with_resolver(Resolver);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_LIMIT));
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        // An answer that waits for room must not use up the window of those beside it.
        builder.http2_only(true).http2_initial_connection_window_size(i32::MAX as u32);
        Self {
            authority: authority.into(),
            limit: wire::limit(max_message_size),
            connections: std::array::from_fn(|_| builder.build(connector.clone())),
            turn: AtomicUsize::new(0),
        }
    }

    fn request(&self, exchange: Exchange) -> Result<Request<Full<Bytes>>, Fault> {
        let Exchange { protocol, operation, model, version, headers, payload } = exchange;
        let path = method::path(protocol, operation)?;
        let message = to_protobuf(Kind::request(protocol, operation), payload)?.bytes;
        if message.len() > self.limit {
            return Err(wire::too_large("the request", self.limit));
        }
        // Appended, it renames the model of a message that is never parsed.
        let mut target = Vec::new();
        if method::has_target(protocol, operation) {
            target = v2::Target { name: model, version }.encode_to_vec();
        }
        let mut request = Request::post(format!("http://{}{path}", self.authority))
            .body(Full::new(wire::frame(&[&message, &target])))
            .map_err(|error| Fault::unsent(format!("{} is no address: {error}", self.authority)))?;
        let sent = request.headers_mut();
        *sent = wire::metadata(&headers);
        sent.insert(CONTENT_TYPE, wire::MEDIA_TYPE);
        sent.insert(TE, HeaderValue::from_static("trailers"));
        Ok(request)
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Answer, Fault> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed) % CONNECTIONS;
        let connection = &self.connections[turn];
        let response = match connection.request(request.clone()).await {
            Err(error) if was_turned_away(&error) => Box::pin(connection.request(request)).await,
            response => response,
        };
        let response = response
            .map_err(|error| Fault { is_unsent: error.is_connect(), ..self.broken(&error) })?;
        let (head, mut body) = response.into_parts();
        let status = wire::read_status(&head.headers).transpose();
        status.map_err(|fault| fault.unsent_if_unwoken(&head.headers))?;
        if head.status != StatusCode::OK {
            let message = format!("{} answered gRPC with HTTP {}", self.authority, head.status);
            return Err(Fault::new(StatusCode::BAD_GATEWAY, message));
        }
        let (mut framed, mut trailers) = (BytesMut::new(), None);
        let mut intake = Intake::default();
        while let Some(frame) = body.frame().await {
            match frame.map_err(|error| self.broken(&error))?.into_data() {
                Ok(piece) if framed.len() + piece.len() > wire::PREFIX + self.limit => {
                    return Err(wire::too_large("the answer", self.limit));
                }
                Ok(piece) => framed.extend_from_slice(&piece),
                Err(frame) => trailers = frame.into_trailers().ok(),
            }
            intake.admit(framed.len(), wire::length(&framed)).await;
        }
        trailers.as_ref().and_then(wire::read_status).unwrap_or_else(|| {
            let message = format!("{} gave no gRPC status; is it the gRPC port?", self.authority);
            Err(Fault::new(StatusCode::BAD_GATEWAY, message))
        })?;
        let payload = Payload::protobuf(wire::unframe(framed.freeze())?);
        Ok(Answer { headers: wire::metadata(&head.headers), payload })
    }

    fn broken(&self, error: &(dyn Error + 'static)) -> Fault {
        let cause = root_cause(error);
        let message = format!("cannot call {} by gRPC: {cause}", self.authority);
        Fault::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

/// A server that ends a connection in good order says which calls it has not begun.
fn was_turned_away(error: &(dyn Error + 'static)) -> bool {
    let mut chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.find_map(|error| error.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let reason =
            if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}

impl Endpoint for Client {
    /// Takes a payload of either format, and answers in protobuf. Dropping the future cancels the
    /// call, which is how a deadline reaches the other side.
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        let is_health = method::is_health(exchange.operation);
        let answer = self.send(self.request(exchange)?).await?;
        if is_health && bool::decode(answer.payload.bytes.clone()) != Ok(true) {
            let message = format!("{} says that it is not ready", self.authority);
            return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        Ok(answer)
    }
}
