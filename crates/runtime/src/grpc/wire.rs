//! How gRPC uses HTTP/2: framing, metadata, deadlines and statuses.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::model::exchange::Fault;

pub(super) const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
pub(super) const STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(super) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// Before each message: whether it is compressed, and its length.
pub(super) const PREFIX: usize = 5;
pub(super) const LIMIT_SETTING: &str = "the annotation seldon.io/grpc-max-message-size";
pub(crate) const DEFAULT_LIMIT: usize = 100 << 20;
/// Clients drop a status whose headers pass 8 KiB, and escaping triples a byte.
const MAX_STATUS_TEXT: usize = 2000;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Headers about one connection or one body, which are not metadata.
const LOCAL_HEADERS: [&str; 17] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "grpc-accept-encoding",
    "grpc-encoding",
    "grpc-message",
    "grpc-status",
    "grpc-timeout",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The largest message. Protobuf itself ends at 2 GiB.
pub(super) fn limit(setting: Option<usize>) -> usize {
    setting.unwrap_or(DEFAULT_LIMIT).min(i32::MAX as usize)
}

pub(super) fn too_large(what: &str, limit: usize) -> Fault {
    let message = format!("{what} is over the limit of {limit} bytes, which {LIMIT_SETTING} sets");
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Frames one message. Protobuf merges parts that follow each other, and later fields win.
pub(super) fn frame(parts: &[&[u8]]) -> Bytes {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut framed = Vec::with_capacity(PREFIX + length);
    framed.push(0);
    framed.extend((length as u32).to_be_bytes());
    parts.iter().for_each(|part| framed.extend_from_slice(part));
    framed.into()
}

/// Of the message that begins with these bytes.
pub(super) fn length(start: &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(*start.get(1..)?.first_chunk()?) as usize)
}

pub(super) fn unframe(mut body: Bytes) -> Result<Bytes, Fault> {
    match (body.try_get_u8(), body.try_get_u32()) {
        (Ok(0), Ok(length)) if length as usize == body.len() => Ok(body),
        (Ok(1), Ok(_)) => Err(Fault::new(
            StatusCode::NOT_IMPLEMENTED,
            "the message is compressed; turn gRPC compression off",
        )),
        _ => Err(Fault::from_grpc(13, "the body is not exactly one gRPC message")),
    }
}

/// The headers that gRPC can carry from one hop to the next. Its values are ASCII.
pub(super) fn metadata(headers: &HeaderMap) -> HeaderMap {
    let carried = headers
        .iter()
        .filter(|(name, value)| !LOCAL_HEADERS.contains(&name.as_str()) && value.to_str().is_ok());
    carried.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) fn parse_timeout(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

pub(super) fn write_status(fault: &Fault, headers: &mut HeaderMap) {
    let text = fault.to_string();
    let text = &text[..text.floor_char_boundary(MAX_STATUS_TEXT)];
    headers.insert(STATUS, u16::from(fault.code).into());
    // What a header cannot hold has been escaped.
    if let Ok(text) = HeaderValue::try_from(utf8_percent_encode(text, ESCAPED).to_string()) {
        headers.insert(MESSAGE, text);
    }
}

/// `None` if these headers hold no status.
pub(super) fn read_status(headers: &HeaderMap) -> Option<Result<(), Fault>> {
    const UNKNOWN: u8 = 2;
    let code = headers.get(STATUS)?.to_str().ok().and_then(|code| code.parse().ok());
    Some(match (code.unwrap_or(UNKNOWN), headers.get(MESSAGE)) {
        (0, _) => Ok(()),
        (code, None) => Err(Fault::from_grpc(code, format!("it answered with gRPC code {code}"))),
        (code, Some(text)) => {
            Err(Fault::from_grpc(code, percent_decode(text.as_bytes()).decode_utf8_lossy()))
        }
    })
}
