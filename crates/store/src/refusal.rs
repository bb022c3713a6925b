//! Why a request is not served, in words for the pod's log.

use std::io;

use candor_api::store::AUDIENCE;
use http::StatusCode;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it serves GET and PUT /v1/entries/KEY, POST /v1/claims/KEY and GET /metrics")]
    NoSuchRoute,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("it takes only a live service account's token for the audience {AUDIENCE}")]
    Stranger,
    #[error("it cannot have the token reviewed: {0}")]
    Unreviewed(String),
    #[error("this namespace has too many requests under way")]
    Crowded,
    #[error("the entry exists, and is written only once")]
    Exists,
    #[error("an entry may have {} MiB, a quarter of the setting store.capacity", .0 >> 20)]
    TooLarge(u64),
    #[error("uploads under way leave no room; an administrator can raise store.capacity")]
    Full,
    #[error("the upload broke off: {0}")]
    Interrupted(String),
    #[error("its disk failed: {0}")]
    Disk(#[from] io::Error),
}

impl Refusal {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::NoSuchRoute | Self::Malformed(_) | Self::Interrupted(_) => {
                StatusCode::BAD_REQUEST
            }
            Self::Stranger => StatusCode::UNAUTHORIZED,
            Self::Unreviewed(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Crowded => StatusCode::TOO_MANY_REQUESTS,
            Self::Exists => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Full => StatusCode::INSUFFICIENT_STORAGE,
            Self::Disk(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}
