//! Bounds the memory of answers that their callers have not read yet.
//!
//! While it is spent, callers that have stopped reading are cut off, and large answers wait where
//! they are made. Small answers and callers that go on reading are never affected.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Response;

const BUDGET: usize = 256 << 20;
/// Smaller answers fit in the socket's own buffer, and are not counted.
pub(crate) const LARGE: usize = 64 << 10;
/// How long a caller may read nothing: at any time, and while the budget is spent.
const PAUSE_LIMIT: Duration = Duration::from_secs(60);
const PAUSE_LIMIT_WHEN_FULL: Duration = Duration::from_secs(2);
/// Less than this does not count as reading, since HTTP/2 also answers pings.
const LEAST_PROGRESS: usize = 4 << 10;
const TICK: Duration = Duration::from_millis(50);

/// Memory runs out for the whole process, so all its connections share the count.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn is_full() -> bool {
    TOTAL.load(Relaxed) > BUDGET
}

/// Waits until there is room for another large answer.
pub(crate) async fn room() {
    while is_full() {
        sleep(TICK).await;
    }
}

/// The large answers of one connection.
#[derive(Default)]
pub(super) struct Outbox {
    answers: AtomicUsize,
    sent: AtomicUsize,
    filled: Notify,
}

impl Outbox {
    /// Counts a large body until its last byte has been written.
    pub(super) fn track(self: &Arc<Self>, response: Response) -> Response {
        if response.body().size_hint().lower() < LARGE as u64 {
            return response;
        }
        response.map(|body| {
            let whole = body.collect().now_or_never().and_then(Result::ok).unwrap_or_default();
            Full::new(Bytes::from_owner(Unsent::new(whole.to_bytes(), Arc::clone(self))))
        })
    }

    pub(super) fn note_sent(&self, count: usize) {
        self.sent.fetch_add(count, Relaxed);
    }

    /// Resolves once the caller has read nothing for too long, with how long.
    pub(super) async fn stalled(&self) -> Duration {
        loop {
            self.filled.notified().await;
            let (mut sent, mut since) = (self.sent.load(Relaxed), Instant::now());
            while self.answers.load(Relaxed) > 0 {
                let limit = if is_full() { PAUSE_LIMIT_WHEN_FULL } else { PAUSE_LIMIT };
                if self.sent.load(Relaxed).wrapping_sub(sent) >= LEAST_PROGRESS {
                    (sent, since) = (self.sent.load(Relaxed), Instant::now());
                } else if since.elapsed() >= limit {
                    return limit;
                }
                sleep(TICK).await;
            }
        }
    }
}

struct Unsent {
    body: Bytes,
    outbox: Arc<Outbox>,
}

impl Unsent {
    fn new(body: Bytes, outbox: Arc<Outbox>) -> Self {
        let unsent = Self { body, outbox };
        TOTAL.fetch_add(unsent.share(), Relaxed);
        unsent.outbox.answers.fetch_add(1, Relaxed);
        unsent.outbox.filled.notify_one();
        unsent
    }

    /// Capped, so that one very large download does not hold up all others.
    fn share(&self) -> usize {
        self.body.len().min(BUDGET / 2)
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.share(), Relaxed);
        self.outbox.answers.fetch_sub(1, Relaxed);
    }
}
