//! Serves any [`Endpoint`] over REST.

use candor_api::model::Protocol;
use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::Full;
use serde_json::{Value, json};

use super::exchange::{Answer, BodyHeaders, Endpoint, Exchange, Fault, Format, Operation, Payload};
use super::headers::{PUID, puid};
use super::message::answer_as_json;
use super::paths::{self, Target};
use super::reply::Asked;
use crate::body::{BodyError, BodyLimit, Budget, discard};
use crate::server::{Request, Response, plain};

const LIMIT_VARIABLE: &str = "CANDOR_MAX_PAYLOAD_BYTES";
const DEFAULT_LIMIT: usize = 100 << 20;
const HIGHEST_LIMIT: usize = 2 << 30;
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const FORM: &str = "application/x-www-form-urlencoded";

/// The largest body of a call or of an answer.
pub(crate) fn payload_limit() -> Result<BodyLimit, String> {
    let bytes = match std::env::var_os(LIMIT_VARIABLE) {
        None => DEFAULT_LIMIT,
        Some(text) => text
            .to_str()
            .and_then(|text| text.trim().parse().ok())
            .filter(|bytes| (1..=HIGHEST_LIMIT).contains(bytes))
            .ok_or(format!("{LIMIT_VARIABLE} is {text:?}; set it to 1 to {HIGHEST_LIMIT} bytes"))?,
    };
    Ok(BodyLimit { bytes, variable: LIMIT_VARIABLE })
}

/// Maps the external and the microservice routes of the three protocols onto an endpoint.
pub(crate) struct Rest {
    limit: BodyLimit,
    budget: Budget,
}

impl Rest {
    pub(crate) fn new(limit: BodyLimit) -> Self {
        Self { limit, budget: Budget::new(limit.bytes) }
    }

    /// The route begins after the first `skip` bytes of the path.
    pub(crate) async fn respond(
        &self,
        endpoint: &impl Endpoint,
        request: Request,
        skip: usize,
    ) -> Response {
        let path = request.uri().path().get(skip..).unwrap_or_default();
        let asked = Asked::new(request.headers(), path);
        let mut response = self.answer(endpoint, request, skip).await;
        asked.finish(endpoint.reply_headers(), response.headers_mut());
        response
    }

    async fn answer(&self, endpoint: &impl Endpoint, request: Request, skip: usize) -> Response {
        let (mut head, mut body) = request.into_parts();
        if head.method == Method::OPTIONS {
            discard(body);
            return plain(StatusCode::OK, "");
        }
        let path = head.uri.path().get(skip..).unwrap_or_default();
        let Some(Target { protocol, operation, model, version }) = paths::read(path) else {
            discard(body);
            return Box::pin(other_route(endpoint, path)).await;
        };
        // The Python wrapper also takes a message in the query. The rest of it may hold a
        // gateway's key, and must reach no unit or logger.
        let query =
            head.uri.query().and_then(|it| it.split('&').find(|it| it.starts_with("json=")));
        if matches!(operation, Operation::Step(_)) && head.method != Method::POST && query.is_none()
        {
            discard(body);
            let fault = Fault::new(StatusCode::METHOD_NOT_ALLOWED, format!("{path} takes POST"));
            let mut response = refusal(protocol, fault);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let held = match self.budget.read(&mut body, self.limit).await {
            Ok(held) => held,
            Err(error) => {
                discard(body);
                return refusal(protocol, unread(error));
            }
        };
        let (mut bytes, mut about) = (held.bytes.clone(), BodyHeaders::take(&mut head.headers));
        if let (Some(query), true) = (query, bytes.is_empty()) {
            bytes = query.to_owned().into();
            about.content_type = Some(HeaderValue::from_static(FORM));
        } else if about.json_length.is_none()
            && about.content_type.as_ref().is_none_or(|it| it == FORM && bytes.starts_with(b"{"))
        {
            // `curl -d` calls everything a form.
            about.content_type = Some(JSON);
        }
        let id = puid(&mut head.headers).clone();
        let payload = Payload { bytes, format: Format::Rest(about) };
        let exchange =
            Exchange { protocol, operation, model, version, headers: head.headers, payload };
        let answered = endpoint.answer(exchange).await.and_then(|Answer { headers, payload }| {
            Ok(Answer { headers, payload: answer_as_json(protocol, operation, payload)? })
        });
        let mut response = answered.map_or_else(|fault| refusal(protocol, fault), response);
        response.headers_mut().insert(PUID, id);
        response
    }
}

/// Whether a path without a prefix is one of a model's.
pub(crate) fn is_route(path: &str) -> bool {
    matches!(path, "/ready" | "/live" | "/health/ping") || paths::read(path).is_some()
}

async fn other_route(endpoint: &impl Endpoint, path: &str) -> Response {
    match path {
        "/live" => plain(StatusCode::OK, "OK"),
        "/health/ping" => plain(StatusCode::OK, "pong"),
        "/ready" => match endpoint.probe().await {
            Ok(()) => plain(StatusCode::OK, "OK"),
            Err(fault) => plain(StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")),
        },
        _ => {
            let [seldon, v2, tensorflow] =
                [Protocol::Seldon, Protocol::V2, Protocol::Tensorflow].map(prediction_path);
            let message = format!(
                "nothing is served at {path}; POST predictions to {seldon}, {v2} or {tensorflow}"
            );
            refusal(Protocol::Seldon, Fault::new(StatusCode::NOT_FOUND, message))
        }
    }
}

/// Where a whole graph takes predictions.
pub fn prediction_path(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Seldon => "/api/v1.0/predictions",
        Protocol::V2 => "/v2/models/infer",
        Protocol::Tensorflow => "/v1/models:predict",
    }
}

fn unread(error: BodyError) -> Fault {
    let message = match &error {
        BodyError::TooLarge(BodyLimit { bytes, variable }) => {
            format!("the body is over the limit of {bytes} bytes, which {variable} raises")
        }
        BodyError::OverBudget => "the model is busy: it holds too many bytes of other calls".into(),
        _ => error.to_string(),
    };
    Fault::new(Response::from(error).status(), message)
}

fn response(Answer { mut headers, payload }: Answer) -> Response {
    if let Format::Rest(about) = payload.format {
        about.put(&mut headers);
    }
    let mut response = Response::new(Full::new(payload.bytes));
    *response.headers_mut() = headers;
    response
}

/// The unit's own error with its name added or, failing that, one in the protocol's form.
fn refusal(protocol: Protocol, fault: Fault) -> Response {
    let payload = match (&fault.unit, &fault.reply) {
        (None, Some(reply)) => (**reply).clone(),
        (_, Some(reply)) if fault.status.is_success() => (**reply).clone(),
        (_, reply) => {
            let theirs = reply.as_ref().and_then(|reply| {
                let mut error: Value = serde_json::from_slice(&reply.bytes).ok()?;
                let place = ERROR_TEXTS.into_iter().find(|at| text_at(&error, at).is_some())?;
                *error.pointer_mut(place)? = fault.to_string().into();
                Some(error)
            });
            Payload::from(&theirs.unwrap_or_else(|| match protocol {
                Protocol::Seldon => json!({"status": {
                    "code": fault.status.as_u16(),
                    "info": fault.to_string(),
                    "status": "FAILURE",
                }}),
                _ => json!({"error": fault.to_string()}),
            }))
        }
    };
    let mut response = response(payload.into());
    *response.status_mut() = fault.status;
    response
}

/// Where the errors of the three protocols keep their text.
const ERROR_TEXTS: [&str; 2] = ["/status/info", "/error"];

fn text_at<'a>(error: &'a Value, place: &str) -> Option<&'a str> {
    error.pointer(place)?.as_str()
}

/// The text of an error in any of the protocols' forms.
pub(super) fn error_text(body: &[u8]) -> Option<String> {
    let error = serde_json::from_slice(body).ok()?;
    ERROR_TEXTS.into_iter().find_map(|place| text_at(&error, place)).map(str::to_owned)
}
