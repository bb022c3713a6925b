//! Errors, in the form that the distribution specification gives them.

use std::fmt::Display;

use candor_registry::{Error, Kind};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::Response;
use super::body::Body;

pub(super) struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string() }
    }

    /// On a 404 a runtime goes on to the registry. A 401 would draw its credentials here.
    pub(super) fn not_here(kind: Kind, reason: impl Display) -> Self {
        let code = match kind {
            Kind::Manifest => "MANIFEST_UNKNOWN",
            Kind::Blob => "BLOB_UNKNOWN",
        };
        Self::new(StatusCode::NOT_FOUND, code, format!("{reason}; pull from the registry itself"))
    }

    pub(super) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "UNAVAILABLE", reason)
    }

    pub(super) fn of(kind: Kind, error: &Error) -> Self {
        match error {
            Error::Denied { .. } => {
                Self::not_here(kind, format!("{error}, and this mirror holds only public images"))
            }
            Error::NotFound { .. } | Error::Unlisted { .. } => Self::not_here(kind, error),
            _ => Self::unavailable(error),
        }
    }

    /// containerd reports the first error of its hosts that is not a 404. That should be its own
    /// attempt at the registry, which says more than a gateway's status.
    pub(super) fn for_runtime(self, kind: Kind) -> Self {
        if self.status == StatusCode::BAD_GATEWAY {
            Self::not_here(kind, self.message)
        } else {
            self
        }
    }
}

impl From<Refusal> for Response {
    fn from(Refusal { status, code, message }: Refusal) -> Self {
        let errors = json!({"errors": [{"code": code, "message": message}]});
        let mut response = Self::new(Body::Bytes(errors.to_string().into()));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

impl From<http::Error> for Refusal {
    fn from(error: http::Error) -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "UNKNOWN",
            format!("cannot form the answer: {error}"),
        )
    }
}
