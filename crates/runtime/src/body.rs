//! Reads request bodies within limits of size, time and total memory.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::server::{Response, plain};

/// The longest silence in the middle of a body.
const PAUSE_LIMIT: Duration = Duration::from_secs(60);
const MIN_BUDGET: usize = 256 << 20;

/// The largest body, and the variable that changes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BodyLimit {
    pub(crate) bytes: usize,
    pub(crate) variable: &'static str,
}

/// The bytes that the bodies of a function's calls may hold between them.
pub(crate) struct Budget(Semaphore);

/// A body, which counts against the budget until `_share` is dropped.
pub(crate) struct Held<'a> {
    pub(crate) bytes: Bytes,
    _share: Option<SemaphorePermit<'a>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("The body is over the function's limit of {} bytes, which {} raises", .0.bytes, .0.variable)]
    TooLarge(BodyLimit),
    #[error("The function is busy: it holds too many bytes of other calls")]
    OverBudget,
    #[error("No more of the body arrived for {PAUSE_LIMIT:?}")]
    Stalled,
    #[error("The body cannot be read: {0}")]
    Broken(#[from] hyper::Error),
}

impl From<BodyError> for Response {
    fn from(error: BodyError) -> Self {
        let status = match error {
            BodyError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BodyError::OverBudget => StatusCode::SERVICE_UNAVAILABLE,
            BodyError::Stalled => StatusCode::REQUEST_TIMEOUT,
            BodyError::Broken(_) => StatusCode::BAD_REQUEST,
        };
        plain(status, error.to_string())
    }
}

impl Budget {
    pub(crate) fn new(largest_body: usize) -> Self {
        Self(Semaphore::new(MIN_BUDGET.max(2 * largest_body)))
    }

    pub(crate) async fn read(
        &self,
        body: &mut Incoming,
        limit: BodyLimit,
    ) -> Result<Held<'_>, BodyError> {
        if body.size_hint().lower() > limit.bytes as u64 {
            return Err(BodyError::TooLarge(limit));
        }
        let (mut joined, mut held) = (BytesMut::new(), Held { bytes: Bytes::new(), _share: None });
        while let Some(piece) = next_piece(body).await? {
            if joined.len() + piece.len() > limit.bytes {
                return Err(BodyError::TooLarge(limit));
            }
            let share =
                self.0.try_acquire_many(piece.len() as u32).map_err(|_| BodyError::OverBudget)?;
            match &mut held._share {
                Some(earlier) => earlier.merge(share),
                none => *none = Some(share),
            }
            // Most bodies are one piece, which needs no copy.
            if joined.is_empty() && body.is_end_stream() {
                return Ok(Held { bytes: piece, ..held });
            }
            joined.extend_from_slice(&piece);
        }
        Ok(Held { bytes: joined.freeze(), ..held })
    }
}

async fn next_piece(body: &mut Incoming) -> Result<Option<Bytes>, BodyError> {
    if body.is_end_stream() {
        return Ok(None);
    }
    let frame =
        tokio::time::timeout(PAUSE_LIMIT, body.frame()).await.map_err(|_| BodyError::Stalled)?;
    Ok(frame.transpose()?.and_then(|frame| frame.into_data().ok()))
}

/// Reads a refused body to its end in the background. Closing the connection instead would make a
/// caller that is still sending see a reset, and not the refusal.
pub(crate) fn discard(mut body: Incoming) {
    const LIMIT: Duration = Duration::from_secs(5);
    tokio::spawn(tokio::time::timeout(LIMIT, async move {
        while let Some(Ok(_)) = body.frame().await {}
    }));
}
