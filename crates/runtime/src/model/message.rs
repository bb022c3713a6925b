//! Reads and rewrites payloads, for the steps that need to. Tensors are kept as they were written.

use std::collections::BTreeMap;

use bytes::Bytes;
use candor_api::model::{Protocol, UnitStep};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::exchange::{BodyHeaders, Fault, Format, Operation, Payload};
use super::nonfinite;
use crate::grpc::{self, Kind, to_json};

pub(super) const PREDICT: Operation = Operation::Step(UnitStep::Predict);

/// The child that each unit chose, by the unit's name.
pub(super) type Routing = BTreeMap<String, i64>;
type Fields = BTreeMap<String, Box<RawValue>>;

pub(super) fn request_as_json(
    protocol: Protocol,
    operation: Operation,
    request: Payload,
) -> Result<Payload, Fault> {
    to_json(Kind::request(protocol, operation), request)
}

pub(super) fn answer_as_json(
    protocol: Protocol,
    operation: Operation,
    answer: Payload,
) -> Result<Payload, Fault> {
    to_json(Kind::answer(protocol, operation), answer)
}

/// A REST payload's JSON, and any binary tensors that follow it.
fn split(payload: &Payload) -> Result<(Bytes, Bytes), String> {
    let Format::Rest(about) = &payload.format else { return Err("it is not JSON".to_owned()) };
    if let Some(encoding) = about.content_encoding.as_ref().filter(|it| *it != "identity") {
        return Err(format!("its Content-Encoding is {encoding:?}; send it uncompressed"));
    }
    let mut json = payload.bytes.clone();
    let length = match &about.json_length {
        None => json.len(),
        Some(text) => (text.to_str().ok().and_then(|text| text.parse().ok()))
            .filter(|length| *length <= json.len())
            .ok_or("its Inference-Header-Content-Length is not a place in it")?,
    };
    let tensors = json.split_off(length);
    Ok((json, tensors))
}

fn parse<T: DeserializeOwned>(payload: &Payload) -> Result<T, String> {
    from_json(&split(payload)?.0)
}

fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    nonfinite::parse(json).map_err(|error| error.to_string())
}

fn unreadable(cause: impl std::fmt::Display) -> Fault {
    Fault::new(StatusCode::BAD_GATEWAY, format!("its answer cannot be read: {cause}"))
}

pub(super) fn read_answer<T: DeserializeOwned>(
    protocol: Protocol,
    operation: Operation,
    answer: Payload,
) -> Result<T, Fault> {
    parse(&answer_as_json(protocol, operation, answer)?).map_err(unreadable)
}

/// Changes the top-level fields of a REST payload.
fn edit(
    payload: &Payload,
    change: impl FnOnce(&mut Fields) -> Result<(), String>,
) -> Result<Payload, String> {
    let (json, tensors) = split(payload)?;
    let mut fields = from_json(&json)?;
    change(&mut fields)?;
    let json = serde_json::to_string(&fields).map_err(|error| error.to_string())?;
    let json = nonfinite::restore(json);
    match &payload.format {
        Format::Rest(about) if about.json_length.is_some() => Ok(Payload {
            format: Format::Rest(BodyHeaders {
                json_length: Some(json.len().into()),
                ..about.clone()
            }),
            bytes: [json.as_bytes(), &tensors].concat().into(),
        }),
        _ => Ok(Payload::json(json)),
    }
}

fn raw(value: &impl serde::Serialize) -> Result<Box<RawValue>, String> {
    to_raw_value(value).map_err(|error| error.to_string())
}

/// Makes one unit's answer the next one's request.
pub(super) fn chain(protocol: Protocol, answer: Payload) -> Result<Payload, Fault> {
    let renames: &[_] = match protocol {
        Protocol::Seldon => return Ok(answer),
        Protocol::V2 if answer.is_protobuf() => return grpc::chain(answer.bytes),
        Protocol::V2 => &[("outputs", "inputs")],
        Protocol::Tensorflow => &[("predictions", "instances"), ("outputs", "inputs")],
    };
    let rename = |fields: &mut Fields| {
        if renames.iter().any(|(_, to)| fields.contains_key(*to)) {
            return Ok(());
        }
        let found = renames.iter().find_map(|(from, to)| Some((to, fields.remove(*from)?)));
        let (to, tensors) = found.ok_or(format!("it has no `{}` to pass on", renames[0].0))?;
        fields.insert((*to).to_owned(), tensors);
        Ok(())
    };
    edit(&answer_as_json(protocol, PREDICT, answer)?, rename).map_err(unreadable)
}

/// Makes an answer of a request that no unit took. Only V2 has different messages for the two.
pub(super) fn echo(protocol: Protocol, unit: &str, request: Payload) -> Result<Payload, Fault> {
    if protocol != Protocol::V2 {
        return Ok(request);
    }
    let rename = |fields: &mut Fields| {
        let tensors = fields.remove("inputs").ok_or("it has no `inputs`")?;
        fields.extend([("outputs".to_owned(), tensors), ("model_name".to_owned(), raw(&unit)?)]);
        Ok(())
    };
    edit(&request_as_json(protocol, PREDICT, request)?, rename)
        .map_err(|cause| Fault::bad_request(format!("the request cannot be read: {cause}")))
}

/// The JSON of an answer, which has no binary tensors, as one of a list for a combiner.
pub(super) fn list_item(protocol: Protocol, answer: Payload) -> Result<Bytes, Fault> {
    match split(&answer_as_json(protocol, PREDICT, answer)?).map_err(unreadable)? {
        (json, tensors) if tensors.is_empty() => Ok(json),
        _ => Err(unreadable("a combiner takes no binary tensors; ask for `binary_data: false`")),
    }
}

pub(super) fn list(items: &[Bytes]) -> Payload {
    Payload::json([b"[", &items.join(&b","[..])[..], b"]"].concat())
}

/// The first number in a router's answer.
pub(super) fn route(protocol: Protocol, answer: Payload) -> Result<i64, Fault> {
    let answer: Value = read_answer(protocol, Operation::Step(UnitStep::Route), answer)?;
    let places = ["/data/ndarray", "/data/tensor/values", "/outputs/0/data", "/predictions"];
    let numbers = places.into_iter().find_map(|place| answer.pointer(place)).unwrap_or(&answer);
    let first = std::iter::successors(Some(numbers), |value| value.get(0)).last();
    let whole = first.and_then(Value::as_f64).filter(|number| number.fract() == 0.0);
    whole.map(|number| number as i64).ok_or_else(|| unreadable("a route must be a whole number"))
}

/// The routes in the response that feedback is about.
pub(super) fn recorded_routing(protocol: Protocol, feedback: Payload) -> Result<Routing, Fault> {
    let feedback = request_as_json(protocol, Operation::Step(UnitStep::Feedback), feedback)?;
    let read = || match parse::<Value>(&feedback)?.pointer("/response/meta/routing") {
        None | Some(Value::Null) => Ok(Routing::new()),
        Some(routing) => serde_json::from_value(routing.clone())
            .map_err(|error| format!("response.meta.routing: {error}")),
    };
    read().map_err(|cause| Fault::bad_request(format!("the feedback cannot be read: {cause}")))
}

pub(super) fn with_routing(answer: Payload, routing: &Routing) -> Result<Payload, Fault> {
    let inject = |fields: &mut Fields| {
        let meta = fields.get("meta").map_or("null", |meta| meta.get());
        let meta: Option<Fields> = serde_json::from_str(meta).map_err(|it| it.to_string())?;
        let mut meta = meta.unwrap_or_default();
        meta.insert("routing".to_owned(), raw(routing)?);
        fields.insert("meta".to_owned(), raw(&meta)?);
        Ok(())
    };
    edit(&answer_as_json(Protocol::Seldon, PREDICT, answer)?, inject).map_err(unreadable)
}
