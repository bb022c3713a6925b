//! Which headers travel with a call, and which belong to one connection.

use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::exchange::BodyHeaders;

pub(super) const PUID: HeaderName = HeaderName::from_static("seldon-puid");
const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// `Accept-Encoding` is among them, as the next unit may have to read the answer.
fn stays_behind(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "accept-encoding"
            | "connection"
            | "content-encoding"
            | "content-length"
            | "content-type"
            | "expect"
            | "host"
            | "http2-settings"
            | "inference-header-content-length"
            | "keep-alive"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

impl BodyHeaders {
    /// Takes them out of `headers`, and drops those about the connection.
    pub(super) fn take(headers: &mut HeaderMap) -> Self {
        let mut body = Self::default();
        while let Some(name) = headers.keys().find(|name| stays_behind(name)).cloned() {
            let value = headers.remove(&name);
            if name == CONTENT_TYPE {
                body.content_type = value;
            } else if name == CONTENT_ENCODING {
                body.content_encoding = value;
            } else if name == JSON_LENGTH {
                body.json_length = value;
            } else if name == CONNECTION {
                let listed = value.iter().flat_map(|value| value.to_str());
                for name in listed.flat_map(|names| names.split(',')) {
                    headers.remove(name.trim());
                }
            }
        }
        body
    }

    pub(super) fn put(self, headers: &mut HeaderMap) {
        if let Some(value) = self.content_type {
            headers.insert(CONTENT_TYPE, value);
        }
        if let Some(value) = self.content_encoding {
            headers.insert(CONTENT_ENCODING, value);
        }
        if let Some(value) = self.json_length {
            headers.insert(JSON_LENGTH, value);
        }
    }
}

/// The call's id, which is added if the caller gave none.
pub(super) fn puid(headers: &mut HeaderMap) -> &HeaderValue {
    headers.entry(PUID).or_insert_with(unique_id)
}

/// Whether the caller keeps its payloads from every logger. A proxy may have joined the values.
pub(super) fn skips_logging(headers: &HeaderMap) -> bool {
    let values = headers.get_all("seldon-skip-logging").into_iter().flat_map(HeaderValue::to_str);
    let mut words = values.flat_map(|value| value.split(',')).map(str::trim);
    words.any(|word| ["true", "on", "1"].iter().any(|yes| word.eq_ignore_ascii_case(yes)))
}

/// A random UUID. It need not be secret, which saves a system call.
pub(super) fn unique_id() -> HeaderValue {
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()))
        .unwrap_or(HeaderValue::from_static(""))
}
