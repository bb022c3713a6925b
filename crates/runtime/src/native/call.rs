//! A model's calls and replies on the worker's channel.
//!
//! A call's flags are twice its operation's number, plus one for V2. Its head is empty for plain
//! JSON, and otherwise two lines: the content type, and where V2's binary tensors begin. A V2
//! call that came by gRPC has that content type, as it can take binary outputs. A reply's head is
//! empty, or says where those begin.

use bytes::Bytes;
use candor_api::model::{Protocol, UnitStep};
use http::{HeaderValue, StatusCode};
use serde_json::Value;

use crate::frame::Call;
use crate::model::exchange::{BodyHeaders, Fault, Format, Operation, Payload};
use crate::pool::{CallError, Outcome};

const METRICS: u8 = 8;

/// Gives nothing for an operation that is not the worker's.
pub(super) fn encode(
    protocol: Protocol,
    operation: Operation,
    payload: Payload,
    is_grpc: bool,
) -> Result<Option<Call>, Fault> {
    let number = match operation {
        Operation::Step(UnitStep::Predict) => 0,
        Operation::Step(UnitStep::TransformInput) => 1,
        Operation::Step(UnitStep::Route) => 2,
        Operation::Step(UnitStep::Aggregate) => 3,
        Operation::Step(UnitStep::TransformOutput) => 4,
        Operation::Step(UnitStep::Feedback) => 5,
        Operation::Metadata => 6,
        Operation::Ready => 7,
        _ => return Ok(None),
    };
    if protocol == Protocol::Tensorflow {
        let message = "it speaks the Seldon and V2 protocols, not TensorFlow's";
        return Err(Fault::new(StatusCode::NOT_IMPLEMENTED, message));
    }
    let flags = number * 2 + u8::from(protocol == Protocol::V2);
    if !matches!(operation, Operation::Step(_)) {
        return Ok(Some(Call { flags, ..Call::default() }));
    }
    let unreadable = |message| Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    let Format::Rest(headers) = &payload.format else { return unreadable("it takes JSON") };
    if headers.content_encoding.as_ref().is_some_and(|encoding| encoding != "identity") {
        return unreadable("it reads no compressed body; send one without Content-Encoding");
    }
    let mut lines = [&headers.content_type, &headers.json_length]
        .map(|value| value.as_ref().map_or(&[][..], HeaderValue::as_bytes));
    if is_grpc && protocol == Protocol::V2 {
        lines[0] = b"application/grpc";
    }
    let head = match lines {
        [b"" | b"application/json", b""] => Vec::new(),
        _ => lines.join(&b'\n'),
    };
    Ok(Some(Call { flags, head, body: payload.bytes }))
}

pub(super) fn metrics() -> Call {
    Call { flags: METRICS * 2, ..Call::default() }
}

pub(super) fn decode(outcome: Outcome) -> Result<Payload, Fault> {
    let reply = outcome.map_err(|error| match error {
        CallError::Raised(_) | CallError::WorkerDied(_) => Fault::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "its worker stopped during the call; its log says why",
        ),
        CallError::TimedOut(limit) => {
            Fault::new(StatusCode::GATEWAY_TIMEOUT, format!("it gave no answer in {limit:?}"))
        }
        CallError::QueueFull(count) => Fault::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("it is busy: {count} calls are waiting already"),
        ),
        CallError::NoWorker => no_worker(),
    })?;
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if status == StatusCode::OK {
        if reply.head.is_empty() {
            return Ok(Payload::json(reply.body));
        }
        let headers = BodyHeaders {
            content_type: Some(HeaderValue::from_static("application/octet-stream")),
            json_length: HeaderValue::from_bytes(&reply.head).ok(),
            ..BodyHeaders::default()
        };
        return Ok(Payload { bytes: reply.body, format: Format::Rest(headers) });
    }
    let fault =
        Fault::new(status, complaint(&reply.body).unwrap_or(format!("it answered {status}")));
    Err(Fault { reply: Some(Box::new(Payload::json(reply.body))), ..fault })
}

pub(super) fn no_worker() -> Fault {
    Fault::new(StatusCode::SERVICE_UNAVAILABLE, "it cannot be loaded again; its log says why")
}

/// The words in an error body of either protocol.
fn complaint(body: &Bytes) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    Some(body.pointer("/status/info").or(body.get("error"))?.as_str()?.to_owned())
}
