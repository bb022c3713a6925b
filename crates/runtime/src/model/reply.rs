//! The headers that Seldon's executor adds to its REST replies.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ORIGIN, VARY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::headers::PUID;

const USUAL_HEADERS: &str =
    "Accept, Accept-Encoding, Authorization, Content-Length, Content-Type, X-CSRF-Token";
const EVENT_VERSION: HeaderName = HeaderName::from_static("ce-specversion");

/// The web pages that may read a model's answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Cors {
    origins: HeaderValue,
    headers: HeaderValue,
}

impl Cors {
    /// Gives nothing if no variable names an origin. An error tells which one is wrong.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let header = |name| {
            let unfit = |_| format!("{name} does not fit in a header; write it on one line");
            variable(name).map(HeaderValue::try_from).transpose().map_err(unfit)
        };
        let headers = header("CORS_ALLOWED_HEADERS")?;
        let headers = headers.unwrap_or(HeaderValue::from_static(USUAL_HEADERS));
        Ok(header("CORS_ALLOWED_ORIGINS")?.map(|origins| Self { origins, headers }))
    }

    /// A browser takes one origin or `*`, so a list is answered with the caller's own.
    fn grant(&self, origin: &HeaderValue) -> Option<HeaderValue> {
        let mut listed = self.origins.to_str().ok()?.split(',').map(str::trim);
        HeaderValue::from_str(listed.find(|it| *it == "*" || origin == it)?).ok()
    }
}

/// Those that depend on the SeldonDeployment.
pub(crate) struct ReplyHeaders {
    event_source: HeaderValue,
    event_type: HeaderValue,
    cors: Option<Cors>,
}

impl ReplyHeaders {
    pub(crate) fn new(namespace: &str, name: &str, cors: Option<Cors>) -> Result<Self, String> {
        let header = |text: String| {
            HeaderValue::try_from(text).map_err(|_| format!("{name:?} does not fit in a header"))
        };
        Ok(Self {
            event_source: header(format!("seldon.{name}"))?,
            event_type: header(format!("seldon.{name}.{namespace}.response"))?,
            cors,
        })
    }
}

/// What is kept of a request, to finish its reply.
pub(super) struct Asked {
    origin: Option<HeaderValue>,
    /// Present if the request is a CloudEvent.
    event_path: Option<HeaderValue>,
}

impl Asked {
    pub(super) fn new(headers: &HeaderMap, path: &str) -> Self {
        let is_event = headers.contains_key(EVENT_VERSION);
        Self {
            origin: headers.get(ORIGIN).cloned(),
            event_path: is_event.then(|| HeaderValue::from_str(path).ok()).flatten(),
        }
    }

    pub(super) fn finish(self, own: Option<&ReplyHeaders>, reply: &mut HeaderMap) {
        reply.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        let Some(own) = own else { return };
        // Seldon's Python server allows every origin, which is not a unit's to decide.
        let is_cors = |name: &&HeaderName| name.as_str().starts_with("access-control-");
        while let Some(name) = reply.keys().find(is_cors).cloned() {
            reply.remove(name);
        }
        if let (Some(cors), Some(origin)) = (&own.cors, self.origin) {
            reply.append(VARY, HeaderValue::from_static("Origin"));
            if let Some(granted) = cors.grant(&origin) {
                reply.insert(ACCESS_CONTROL_ALLOW_ORIGIN, granted);
                reply.insert(ACCESS_CONTROL_ALLOW_HEADERS, cors.headers.clone());
                let methods = HeaderValue::from_static("GET, OPTIONS, POST");
                reply.insert(ACCESS_CONTROL_ALLOW_METHODS, methods);
            }
        }
        if let (Some(path), Some(id)) = (self.event_path, reply.get(PUID).cloned()) {
            reply.insert("ce-id", id);
            reply.insert(EVENT_VERSION, HeaderValue::from_static("0.3"));
            reply.insert("ce-source", own.event_source.clone());
            reply.insert("ce-type", own.event_type.clone());
            reply.insert("ce-path", path);
        }
    }
}
