//! Serves gRPC for any endpoint.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use candor_api::model::Protocol;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use prost::Message;

use super::convert::{Kind, to_protobuf, with_raw_outputs};
use super::{method, v2, wire};
use crate::body::{BodyError, BodyLimit, Budget, Held};
use crate::model::exchange::{Endpoint, Exchange, Fault, Operation, Payload};
use crate::server::{Request, Response};

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    matches!(media_type, Some(b"application/grpc" | b"application/grpc+proto"))
}

/// The response of a call that failed.
fn refusal(fault: &Fault) -> Response {
    let mut headers = HeaderMap::new();
    wire::write_status(fault, &mut headers);
    response(headers, Bytes::new())
}

/// Ends a successful gRPC response with its status, and leaves any other as it is. A server passes
/// every HTTP/2 response through this.
pub(crate) fn with_trailers(
    response: Response,
) -> http::Response<impl Body<Data = Bytes, Error = Box<dyn std::error::Error + Send + Sync>>> {
    if !is_grpc(response.headers()) || response.headers().contains_key(wire::STATUS) {
        return response.map(Either::Left);
    }
    let trailers = HeaderMap::from_iter([(wire::STATUS, HeaderValue::from_static("0"))]);
    let trailers = ready(Some(Ok::<_, Infallible>(trailers)));
    response.map(|body| Either::Right(body.with_trailers(trailers)))
}

fn response(mut headers: HeaderMap, body: Bytes) -> Response {
    headers.insert(CONTENT_TYPE, wire::MEDIA_TYPE);
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    let mut response = Response::new(Full::new(body));
    *response.headers_mut() = headers;
    response
}

pub(crate) struct Front {
    limit: usize,
    budget: Budget,
}

impl Front {
    pub(crate) fn new(max_message_size: Option<usize>) -> Self {
        let limit = wire::limit(max_message_size);
        Self { limit, budget: Budget::new(limit) }
    }

    pub(crate) async fn respond(&self, endpoint: &impl Endpoint, request: Request) -> Response {
        let deadline = request.headers().get(wire::TIMEOUT).map(wire::parse_timeout);
        let call = self.call(endpoint, request);
        let outcome = match deadline {
            None => call.await,
            Some(None) => Err(Fault::bad_request("grpc-timeout is not a duration, such as 250m")),
            // Dropping the call cancels the hops that are under way.
            Some(Some(wait)) => tokio::time::timeout(wait, call).await.unwrap_or_else(|_| {
                let message = format!("the model did not answer in the caller's {wait:?}");
                Err(Fault::new(StatusCode::GATEWAY_TIMEOUT, message))
            }),
        };
        outcome.unwrap_or_else(|fault| refusal(&fault))
    }

    async fn call(&self, endpoint: &impl Endpoint, request: Request) -> Result<Response, Fault> {
        let (head, mut body) = request.into_parts();
        let (protocol, operation) = method::at(head.uri.path())?;
        let held = self.read(&mut body).await?;
        let message = wire::unframe(held.bytes.clone())?;

        let malformed = |error| Kind::request(protocol, operation).fault("is malformed", error);
        let mut target = v2::Target::default();
        if method::has_target(protocol, operation) {
            target.merge(message.clone()).map_err(malformed)?;
        }
        let is_raw = matches!((protocol, operation), (Protocol::V2, Operation::Step(_)))
            && v2::RawInputs::decode(message.clone()).map_err(malformed)?.last.is_some();

        let exchange = Exchange {
            protocol,
            operation,
            model: target.name.filter(|name| !name.is_empty()),
            version: target.version.filter(|version| !version.is_empty()),
            headers: wire::metadata(&head.headers),
            payload: Payload::protobuf(message),
        };
        let answer = match endpoint.answer(exchange).await {
            Err(fault)
                if method::is_health(operation)
                    && fault.status == StatusCode::SERVICE_UNAVAILABLE =>
            {
                Payload::protobuf(false.encode_to_vec()).into()
            }
            outcome => outcome?,
        };

        let kind = Kind::answer(protocol, operation);
        let mut message = to_protobuf(kind, answer.payload)?.bytes;
        if is_raw {
            message = with_raw_outputs(message).map_err(|e| kind.fault("cannot be made raw", e))?;
        }
        if message.len() > self.limit {
            return Err(wire::too_large("the answer", self.limit));
        }
        Ok(response(wire::metadata(&answer.headers), wire::frame(&[&message])))
    }

    async fn read(&self, body: &mut Incoming) -> Result<Held<'_>, Fault> {
        let limit = BodyLimit { bytes: wire::PREFIX + self.limit, variable: wire::LIMIT_SETTING };
        self.budget.read(body, limit).await.map_err(|error| match error {
            BodyError::TooLarge(_) => wire::too_large("the request", self.limit),
            BodyError::OverBudget => Fault::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
            BodyError::Stalled => Fault::new(StatusCode::REQUEST_TIMEOUT, error.to_string()),
            BodyError::Broken(_) => Fault::bad_request(error.to_string()),
        })
    }
}
