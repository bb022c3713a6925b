//! Converts payloads between protobuf and the JSON of the REST protocols.

use bytes::Bytes;
use candor_api::model::{Protocol, UnitStep};
use http::StatusCode;
use prost::Message;
use serde_json::{Value, json};

use super::json::{Json, Mismatch, Result};
use super::v2::Tensors;
use super::{seldon, v2};
use crate::model::exchange::{Fault, Format, Operation, Payload};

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
    match kind.schema()? {
        Schema::Query | Schema::Health => Ok(Payload::default()),
        _ => to_value(kind, &payload).map(|value| Payload::from(&value)),
    }
}

/// Reads a payload of either format.
pub(crate) fn to_value(kind: Kind, payload: &Payload) -> std::result::Result<Value, Fault> {
    let Format::Rest(headers) = &payload.format else {
        let value = decode(kind.schema()?, payload.bytes.clone());
        return value.map_err(|error| kind.fault("cannot be converted from protobuf", error));
    };
    serde_json::from_slice(&payload.bytes).map_err(|error| {
        if headers.content_encoding.is_some() {
            kind.fault("must be read, but is compressed", "send it without Content-Encoding")
        } else if headers.json_length.is_some() {
            kind.fault("must be read, but has binary tensors", "send them as JSON, or use gRPC")
        } else {
            kind.fault("is not JSON", error)
        }
    })
}

/// Leaves a protobuf payload as it is.
pub(crate) fn to_protobuf(kind: Kind, payload: Payload) -> std::result::Result<Payload, Fault> {
    if payload.is_protobuf() {
        return Ok(payload);
    }
    let schema = kind.schema()?;
    let value = match schema {
        Schema::Query | Schema::Health => Value::Null,
        _ => to_value(kind, &payload)?,
    };
    let bytes = encode(schema, value);
    bytes.map(Payload::protobuf).map_err(|error| kind.fault("cannot be sent by gRPC", error))
}

/// Gives a V2 answer raw contents, which are all that some clients read.
pub(super) fn with_raw_outputs(answer: Bytes) -> Result<Bytes> {
    Ok(tensors::<v2::Response>(answer)?.raw()?.encode_to_vec().into())
}

fn decode(schema: Schema, bytes: Bytes) -> Result<Value> {
    match schema {
        Schema::Query | Schema::Health => Ok(json!({})),
        Schema::Message => parse::<seldon::Message>(bytes)?.into_json(),
        Schema::MessageList => {
            within_limit(parse::<MessageCount>(bytes.clone())?.messages.len())?;
            parse::<seldon::MessageList>(bytes)?.messages.into_json()
        }
        Schema::Feedback => parse::<seldon::Feedback>(bytes)?.into_json(),
        Schema::SeldonMetadata => parse::<seldon::Metadata>(bytes)?.into_json(),
        Schema::GraphMetadata => parse::<seldon::GraphMetadata>(bytes)?.into_json(),
        Schema::InferRequest => tensors::<v2::Request>(bytes)?.typed()?.into_json(),
        Schema::InferResponse => tensors::<v2::Response>(bytes)?.typed()?.into_json(),
        Schema::ModelMetadata => parse::<v2::Metadata>(bytes)?.into_json(),
        Schema::ServerMetadata => parse::<v2::ServerMetadata>(bytes)?.into_json(),
    }
}

fn encode(schema: Schema, value: Value) -> Result<Vec<u8>> {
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
        Schema::InferRequest => v2::Request::from_json(value)?.sendable()?.encode_to_vec(),
        Schema::InferResponse => v2::Response::from_json(value)?.sendable()?.encode_to_vec(),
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
