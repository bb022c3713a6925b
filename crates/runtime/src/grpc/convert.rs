//! Converts payloads between protobuf and the JSON of the REST protocols.

use bytes::Bytes;
use candor_api::model::{Protocol, UnitStep};
use http::{HeaderValue, StatusCode};
use prost::Message;
use serde_json::Value;

use super::json::{Json, Mismatch, Result};
use super::v2::Tensors;
use super::{seldon, v2};
use crate::model::exchange::{BodyHeaders, Fault, Format, Operation, Payload};
use crate::model::nonfinite;

/// Of the tensors in a V2 message, and the messages in a Seldon list. An empty one is two bytes on
/// the wire and hundreds in memory.
const MAX_PARTS: usize = 65_536;

/// Which message a payload holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    protocol: Protocol,
    operation: Operation,
    is_answer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Schema {
    /// A request without a body in REST.
    Query,
    Message,
    MessageList,
    Feedback,
    SeldonMetadata,
    GraphMetadata,
    InferRequest,
    InferResponse,
    ModelMetadata,
    ServerMetadata,
    /// One boolean, which REST tells by its status.
    Health,
}

impl Kind {
    pub(crate) fn request(protocol: Protocol, operation: Operation) -> Self {
        Self { protocol, operation, is_answer: false }
    }

    pub(crate) fn answer(protocol: Protocol, operation: Operation) -> Self {
        Self { protocol, operation, is_answer: true }
    }

    fn schema(self) -> std::result::Result<Schema, Fault> {
        use Operation::{
            GraphMetadata, Metadata, Ready, ServerLive, ServerMetadata, ServerReady, Step,
        };
        use Protocol::{Seldon, Tensorflow, V2};
        Ok(match (self.protocol, self.operation, self.is_answer) {
            (Tensorflow, ..) | (V2, Step(UnitStep::Aggregate | UnitStep::Feedback), false) => {
                return Err(super::method::missing(self.protocol, self.operation));
            }
            (Seldon, Step(UnitStep::Aggregate), false) => Schema::MessageList,
            (Seldon, Step(UnitStep::Feedback), false) => Schema::Feedback,
            (Seldon, Step(_), _) => Schema::Message,
            (V2, Step(_), false) => Schema::InferRequest,
            (V2, Step(_), true) => Schema::InferResponse,
            (_, _, false) => Schema::Query,
            (Seldon, Metadata, _) => Schema::SeldonMetadata,
            (V2, Metadata, _) => Schema::ModelMetadata,
            (_, GraphMetadata, _) => Schema::GraphMetadata,
            (_, ServerMetadata, _) => Schema::ServerMetadata,
            (_, Ready | ServerLive | ServerReady, _) => Schema::Health,
        })
    }

    /// A bad request is the caller's fault, and a bad answer is not.
    pub(super) fn fault(self, failure: &str, cause: impl std::fmt::Display) -> Fault {
        if self.is_answer {
            Fault::new(StatusCode::BAD_GATEWAY, format!("the answer {failure}: {cause}"))
        } else {
            Fault::bad_request(format!("the request {failure}: {cause}"))
        }
    }
}

/// Leaves a REST payload as it is.
pub(crate) fn to_json(kind: Kind, payload: Payload) -> std::result::Result<Payload, Fault> {
    if !payload.is_protobuf() {
        return Ok(payload);
    }
    let converted = decode(kind.schema()?, payload.bytes);
    converted.map_err(|error| kind.fault("cannot be converted from protobuf", error))
}

/// Leaves a protobuf payload as it is.
pub(crate) fn to_protobuf(kind: Kind, payload: Payload) -> std::result::Result<Payload, Fault> {
    let Format::Rest(headers) = &payload.format else { return Ok(payload) };
    let converted = encode(kind.schema()?, headers, payload.bytes);
    converted.map(Payload::protobuf).map_err(|error| kind.fault("cannot be sent by gRPC", error))
}

/// Gives a V2 answer raw contents, which are all that some clients read.
pub(super) fn with_raw_outputs(answer: Bytes) -> Result<Bytes> {
    Ok(tensors::<v2::Response>(answer)?.raw()?.encode_to_vec().into())
}

/// Makes a V2 answer in protobuf the next unit's request, with its tensors as they are.
pub(crate) fn chain(answer: Bytes) -> std::result::Result<Payload, Fault> {
    let kind = Kind::answer(Protocol::V2, Operation::Step(UnitStep::Predict));
    let answer = tensors::<v2::Response>(answer).map_err(|it| kind.fault("is malformed", it))?;
    Ok(Payload::protobuf(v2::Request::from(answer).encode_to_vec()))
}

fn decode(schema: Schema, bytes: Bytes) -> Result<Payload> {
    let value = match schema {
        Schema::Query | Schema::Health => return Ok(Payload::default()),
        Schema::Message => parse::<seldon::Message>(bytes)?.into_json(),
        Schema::MessageList => {
            within_limit(parse::<MessageCount>(bytes.clone())?.messages.len())?;
            parse::<seldon::MessageList>(bytes)?.messages.into_json()
        }
        Schema::Feedback => parse::<seldon::Feedback>(bytes)?.into_json(),
        Schema::SeldonMetadata => parse::<seldon::Metadata>(bytes)?.into_json(),
        Schema::GraphMetadata => parse::<seldon::GraphMetadata>(bytes)?.into_json(),
        Schema::InferRequest => return with_binary(tensors::<v2::Request>(bytes)?),
        Schema::InferResponse => return with_binary(tensors::<v2::Response>(bytes)?),
        Schema::ModelMetadata => parse::<v2::Metadata>(bytes)?.into_json(),
        Schema::ServerMetadata => parse::<v2::ServerMetadata>(bytes)?.into_json(),
    };
    Ok(Payload::from(&value?))
}

/// The JSON of a V2 message, and after it the tensors that JSON cannot hold.
fn with_binary(message: impl Tensors) -> Result<Payload> {
    let mut message = message.typed()?;
    let binary = message.detach_binary()?;
    let json = message.into_text()?;
    if binary.is_empty() {
        return Ok(Payload::json(json));
    }
    let headers = BodyHeaders {
        content_type: Some(HeaderValue::from_static("application/octet-stream")),
        content_encoding: None,
        json_length: Some(json.len().into()),
    };
    Ok(Payload { bytes: [json.as_bytes(), &binary].concat().into(), format: Format::Rest(headers) })
}

/// A REST body's JSON, and any binary tensors that follow it.
fn read_rest(headers: &BodyHeaders, mut body: Bytes) -> Result<(Value, Bytes)> {
    if headers.content_encoding.as_ref().is_some_and(|encoding| encoding != "identity") {
        return Err(Mismatch::new("it is compressed; send it without a Content-Encoding"));
    }
    let length = headers.json_length.as_ref().map(|length| length.to_str().ok()?.parse().ok());
    let length = length.unwrap_or(Some(body.len())).filter(|length| *length <= body.len());
    let misplaced = || Mismatch::new("its Inference-Header-Content-Length is not a place in it");
    let json = nonfinite::parse(&body.split_to(length.ok_or_else(misplaced)?));
    Ok((json.map_err(|error| Mismatch::new(format!("it is not JSON: {error}")))?, body))
}

fn encode(schema: Schema, headers: &BodyHeaders, body: Bytes) -> Result<Vec<u8>> {
    let (value, binary) = match schema {
        Schema::Query | Schema::Health => Default::default(),
        _ => read_rest(headers, body)?,
    };
    Ok(match schema {
        Schema::Query => Vec::new(),
        Schema::Health => true.encode_to_vec(),
        Schema::Message => seldon::Message::from_json(value)?.encode_to_vec(),
        Schema::MessageList if value.is_array() => {
            seldon::MessageList { messages: Json::from_json(value)? }.encode_to_vec()
        }
        Schema::MessageList => seldon::MessageList::from_json(value)?.encode_to_vec(),
        Schema::Feedback => seldon::Feedback::from_json(value)?.encode_to_vec(),
        Schema::SeldonMetadata => seldon::Metadata::from_json(value)?.encode_to_vec(),
        Schema::GraphMetadata => seldon::GraphMetadata::from_json(value)?.encode_to_vec(),
        Schema::InferRequest => v2::Request::from_json(value)?.sendable(binary)?.encode_to_vec(),
        Schema::InferResponse => v2::Response::from_json(value)?.sendable(binary)?.encode_to_vec(),
        Schema::ModelMetadata => v2::Metadata::from_json(value)?.encode_to_vec(),
        Schema::ServerMetadata => v2::ServerMetadata::from_json(value)?.encode_to_vec(),
    })
}

/// Counts the messages of a list, without allocating for them.
#[derive(Clone, PartialEq, prost::Message)]
struct MessageCount {
    #[prost(message, repeated, tag = "1")]
    messages: Vec<()>,
}

fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(Mismatch::new)
}

fn tensors<M: Message + Default + Tensors>(bytes: Bytes) -> Result<M> {
    within_limit(parse::<v2::TensorCount>(bytes.clone())?.tensors.len())?;
    parse(bytes)
}

fn within_limit(parts: usize) -> Result<()> {
    if parts > MAX_PARTS {
        return Err(Mismatch::new(format!("it has {parts} parts, and the limit is {MAX_PARTS}")));
    }
    Ok(())
}
