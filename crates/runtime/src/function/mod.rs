//! One function behind HTTP, with Kubeless's routes and status codes.

mod language;
mod missing;
mod start;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use http_body_util::Full;

use self::language::Traits;
pub(crate) use self::start::Launch;
pub use self::start::StartError;
use crate::body::{self, BodyLimit, Budget};
use crate::cors::{self, Origins};
use crate::frame::{Call, Reply, flags};
use crate::log::Log;
use crate::metrics::{Meter, Metrics};
use crate::pool::{CallError, Pool};
use crate::server::{Request, Response, plain};

pub(crate) struct Function {
    traits: &'static Traits,
    pool: Pool,
    body_limit: BodyLimit,
    budget: Budget,
    meter: Meter,
    metrics: Arc<Metrics>,
    log: Log,
}

/// Why the front answered in a handler's place. It goes with the response, and is never sent.
#[derive(Clone)]
pub(crate) enum CallFailed {
    Handler(String),
    /// The request was at fault, or there was no room for it.
    Refused,
}

/// A request, as its handler is to see it.
pub(crate) struct Head<'a> {
    pub(crate) method: &'a Method,
    /// What precedes `path` in the function's own URLs.
    pub(crate) base: &'a str,
    pub(crate) path: &'a str,
    pub(crate) query: Option<&'a str>,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) peer: &'a str,
}

/// How many bytes of a request's path only led to the function.
#[derive(Clone, Copy)]
pub(crate) enum Mount {
    /// The handler's URLs keep them.
    Known(usize),
    /// The handler never learns of them, as behind a proxy that rewrites paths.
    Hidden(usize),
}

impl Mount {
    pub(crate) const ROOT: Self = Self::Known(0);

    /// Gives the base and the path that the handler sees.
    fn split(self, path: &str) -> (&str, &str) {
        let (Self::Known(length) | Self::Hidden(length)) = self;
        let (base, rest) = path.split_at_checked(length).unwrap_or_default();
        let base = if matches!(self, Self::Known(_)) { base } else { "" };
        (base, if rest.is_empty() { "/" } else { rest })
    }
}

impl Function {
    /// Pages of the `origins` may read the answer.
    pub(crate) async fn respond(
        &self,
        request: Request,
        mount: Mount,
        origins: &Origins,
        peer: &str,
    ) -> Response {
        let grant = origins.grant(request.headers());
        if cors::is_preflight(&request) {
            return cors::preflight(request.headers(), grant);
        }
        let (parts, mut body) = request.into_parts();
        let (base, path) = mount.split(parts.uri.path());
        let (method, headers) = (&parts.method, &parts.headers);
        if method == Method::OPTIONS && self.traits.allows_any_origin {
            return cors::allow(Response::default(), grant);
        }
        if let Some(response) = self.own_answer(method, path).await {
            return response;
        }
        let head = Head { method, base, path, query: parts.uri.query(), headers, peer };
        let mut limit = self.body_limit;
        if body_flags(headers) == flags::MULTIPART_BODY {
            limit.bytes = limit.bytes.max(self.traits.upload_allowance);
        }
        let response = match self.budget.read(&mut body, limit).await {
            Ok(held) => self.call(head, held.bytes.clone()).await,
            Err(refusal) => {
                // Reading would tell a caller that waits for "100 Continue" to go ahead.
                if !headers.contains_key(header::EXPECT) {
                    body::discard(body);
                }
                self.refuse(refusal.into(), CallFailed::Refused)
            }
        };
        cors::allow(response, grant)
    }

    /// The origins that Kubeless's runtime allowed, whatever the triggers say.
    pub(crate) fn own_origins(&self) -> Origins {
        if self.traits.allows_any_origin { Origins::Any } else { Origins::None }
    }

    pub(crate) async fn call(&self, head: Head<'_>, body: Bytes) -> Response {
        let measurement = self.meter.begin(head.method);
        let outcome = self.pool.call(self.encode(&head, body)).await;
        let outcome = outcome.and_then(|reply| {
            decode(reply, head.method).map_err(|error| {
                let explanation = format!("the handler's response cannot be sent: {error}");
                self.log.warning(&explanation);
                CallError::Raised(explanation)
            })
        });
        measurement.end(outcome.is_err());
        let counted = outcome.inspect(|response| self.meter.count_response(response.status()));
        counted.unwrap_or_else(|error| {
            let text = error.to_string();
            let (status, why) = match error {
                CallError::Raised(error) => (StatusCode::INTERNAL_SERVER_ERROR, Some(error)),
                CallError::WorkerDied(how) => {
                    let how = how.as_deref().unwrap_or("the log says why");
                    let error = format!("its worker stopped during a call: {how}");
                    (StatusCode::INTERNAL_SERVER_ERROR, Some(error))
                }
                CallError::TimedOut(_) => (StatusCode::REQUEST_TIMEOUT, Some(text.clone())),
                CallError::NoWorker => (StatusCode::SERVICE_UNAVAILABLE, Some(text.clone())),
                CallError::QueueFull(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
            };
            self.refuse(plain(status, text), why.map_or(CallFailed::Refused, CallFailed::Handler))
        })
    }

    fn refuse(&self, mut response: Response, why: CallFailed) -> Response {
        self.meter.count_response(response.status());
        response.extensions_mut().insert(why);
        response
    }

    /// Resolves once this function has been dropped and its last worker is gone.
    pub(crate) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.pool.ended()
    }

    async fn own_answer(&self, method: &Method, path: &str) -> Option<Response> {
        match (method, path) {
            (&Method::GET | &Method::HEAD, "/healthz") => Some(match self.pool.can_start() {
                true => plain(StatusCode::OK, "OK"),
                false => plain(StatusCode::SERVICE_UNAVAILABLE, CallError::NoWorker.to_string()),
            }),
            (&Method::GET | &Method::HEAD, "/metrics") => {
                Some(Box::pin(self.metrics.scrape()).await)
            }
            _ => None,
        }
    }

    fn encode(&self, head: &Head<'_>, body: Bytes) -> Call {
        let mut call =
            Call { flags: body_flags(head.headers), head: Vec::with_capacity(256), body };
        let (mark, query) = head.query.map_or(("", ""), |query| ("?", query));
        for part in
            [head.method.as_str(), " ", head.path, mark, query, " ", head.peer, " ", head.base]
        {
            call.head.extend_from_slice(part.as_bytes());
        }
        for (name, value) in head.headers {
            if name.as_str().starts_with("event-") {
                call.flags |= flags::EVENT_HEADERS;
            } else if name == header::CONTENT_ENCODING {
                call.flags |= flags::ENCODED_BODY;
            }
            for part in [b"\n", name.as_str().as_bytes(), b":", value.as_bytes()] {
                call.head.extend_from_slice(part);
            }
        }
        call
    }
}

fn body_flags(headers: &HeaderMap) -> u8 {
    let declared = headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let before = |end| declared.split(move |byte| *byte == end).next().unwrap_or_default();
    if before(b';').trim_ascii().eq_ignore_ascii_case(b"application/json") {
        flags::JSON_BODY
    } else if before(b'/').eq_ignore_ascii_case(b"multipart") {
        flags::MULTIPART_BODY
    } else {
        0
    }
}

fn decode(reply: Reply, method: &Method) -> Result<Response, Box<dyn std::error::Error>> {
    // Without a body to measure, only the handler knows the length.
    let keeps_length = method == Method::HEAD && reply.body.is_empty();
    let mut response = Response::new(Full::new(reply.body));
    *response.status_mut() = StatusCode::from_u16(reply.status)?;
    for line in reply.head.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let mut halves = line.splitn(2, |byte| *byte == b':');
        let name = HeaderName::from_bytes(halves.next().unwrap_or_default())?;
        let value = HeaderValue::from_maybe_shared(
            reply.head.slice_ref(halves.next().unwrap_or_default()),
        )?;
        // The front frames the response, and a wrong length would corrupt the next one.
        if (keeps_length || name != header::CONTENT_LENGTH) && name != header::TRANSFER_ENCODING {
            response.headers_mut().try_append(name, value)?;
        }
    }
    Ok(response)
}
