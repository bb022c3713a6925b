//! One call to a model, whatever carried it, and what may come of it.

use std::fmt;

use bytes::Bytes;
use candor_api::model::{Protocol, UnitStep};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;

use super::nonfinite;
use super::reply::ReplyHeaders;

/// Whatever answers calls to a model: an executor, a splitter, or a model of our own.
pub(crate) trait Endpoint: Send + Sync {
    fn answer(&self, exchange: Exchange) -> impl Future<Output = Result<Answer, Fault>> + Send;

    /// Whether it accepts calls, which is what `/ready` reports.
    fn probe(&self) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    /// Whether it was ready when last asked. A splitter passes over one that was not.
    fn was_ready(&self) -> bool {
        true
    }

    /// What its REST replies say about their origin, if it stands for a whole SeldonDeployment.
    fn reply_headers(&self) -> Option<&ReplyHeaders> {
        None
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    pub(crate) protocol: Protocol,
    pub(crate) operation: Operation,
    /// The model or unit that the caller named, if any.
    pub(crate) model: Option<String>,
    pub(crate) version: Option<String>,
    /// The caller's headers or gRPC metadata, without those about the connection or the body.
    pub(crate) headers: HeaderMap,
    /// Its format tells which transport the caller used, even when it is empty.
    pub(crate) payload: Payload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Asked of a whole graph, `Predict` runs all of it and `Feedback` follows the route.
    Step(UnitStep),
    /// Of one model.
    Metadata,
    /// Of one model: its status in the Seldon and TensorFlow protocols.
    Ready,
    GraphMetadata,
    ServerMetadata,
    ServerLive,
    ServerReady,
}

/// A body, which is converted only when its receiver needs the other format or must read it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Payload {
    pub(crate) bytes: Bytes,
    pub(crate) format: Format,
}

#[derive(Clone, Debug)]
pub(crate) enum Format {
    Rest(BodyHeaders),
    /// One message, without gRPC's five bytes of framing.
    Protobuf,
}

/// The headers without which a REST body cannot be read.
#[derive(Clone, Debug, Default)]
pub(crate) struct BodyHeaders {
    pub(crate) content_type: Option<HeaderValue>,
    pub(crate) content_encoding: Option<HeaderValue>,
    /// V2's `Inference-Header-Content-Length`: where the JSON ends and binary tensors begin.
    pub(crate) json_length: Option<HeaderValue>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    /// Without those about the connection or the body.
    pub(crate) headers: HeaderMap,
    /// In either format. A front converts it to the caller's.
    pub(crate) payload: Payload,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) status: StatusCode,
    /// The gRPC status code.
    pub(crate) code: u8,
    pub(crate) unit: Option<String>,
    pub(crate) message: String,
    /// The unit's own REST reply. If it is an error, a REST caller gets it with the unit's name added.
    pub(crate) reply: Option<Box<Payload>>,
    /// No pod got the call, so it can safely go elsewhere.
    pub(crate) is_unsent: bool,
}

impl Default for Format {
    fn default() -> Self {
        Self::Rest(BodyHeaders::default())
    }
}

impl Payload {
    pub(crate) fn json(bytes: impl Into<Bytes>) -> Self {
        let content_type = Some(HeaderValue::from_static("application/json"));
        let format = Format::Rest(BodyHeaders { content_type, ..BodyHeaders::default() });
        Self { bytes: bytes.into(), format }
    }

    pub(crate) fn protobuf(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), format: Format::Protobuf }
    }

    pub(crate) fn is_protobuf(&self) -> bool {
        matches!(self.format, Format::Protobuf)
    }
}

impl From<&Value> for Payload {
    fn from(value: &Value) -> Self {
        Self::json(nonfinite::restore(value.to_string()))
    }
}

impl From<Payload> for Answer {
    fn from(payload: Payload) -> Self {
        Self { headers: HeaderMap::new(), payload }
    }
}

/// HTTP statuses and their gRPC codes. The first match wins, in either direction.
const STATUSES: [(StatusCode, u8); 16] = [
    (StatusCode::BAD_REQUEST, 3),
    (StatusCode::GATEWAY_TIMEOUT, 4),
    (StatusCode::NOT_FOUND, 5),
    (StatusCode::FORBIDDEN, 7),
    (StatusCode::TOO_MANY_REQUESTS, 8),
    (StatusCode::CONFLICT, 10),
    (StatusCode::NOT_IMPLEMENTED, 12),
    (StatusCode::INTERNAL_SERVER_ERROR, 13),
    (StatusCode::SERVICE_UNAVAILABLE, 14),
    (StatusCode::UNAUTHORIZED, 16),
    (StatusCode::UNPROCESSABLE_ENTITY, 3),
    (StatusCode::REQUEST_TIMEOUT, 4),
    (StatusCode::PAYLOAD_TOO_LARGE, 8),
    (StatusCode::BAD_REQUEST, 9),
    (StatusCode::BAD_REQUEST, 11),
    (StatusCode::BAD_GATEWAY, 13),
];
const UNKNOWN: u8 = 2;

impl Fault {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = STATUSES.iter().find(|pair| pair.0 == status).map_or(UNKNOWN, |pair| pair.1);
        Self { status, code, unit: None, message: message.into(), reply: None, is_unsent: false }
    }

    pub(crate) fn from_grpc(code: u8, message: impl Into<String>) -> Self {
        let pair = STATUSES.iter().find(|pair| pair.1 == code);
        let status = pair.map_or(StatusCode::INTERNAL_SERVER_ERROR, |pair| pair.0);
        Self { code, ..Self::new(status, message) }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// A connection could not be made.
    pub(crate) fn unsent(message: impl Into<String>) -> Self {
        Self { is_unsent: true, ..Self::new(StatusCode::SERVICE_UNAVAILABLE, message) }
    }

    pub(crate) fn unsent_if_unwoken(self, headers: &HeaderMap) -> Self {
        Self { is_unsent: headers.contains_key(candor_api::scaling::CAUSE_HEADER), ..self }
    }

    /// Names the unit that failed, unless one further down is named already.
    pub(crate) fn in_unit(mut self, unit: &str) -> Self {
        self.unit.get_or_insert_with(|| unit.to_owned());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.unit {
            Some(unit) => write!(f, "unit {unit}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Fault {}
