//! Gives every reader of a digest the same transfer.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_registry::{Digest, Image, Reference, Repository};
use parking_lot::Mutex;

use crate::fetch::Fetch;
use crate::peers::{Answer, Holding};
use crate::store::Slot;
use crate::transfer::{Phase, Transfer, Wanted};
use crate::{Node, blocking};

/// Each takes a file, a connection and some buffers.
const MAX_TRANSFERS: usize = 256;
/// For this long a failure is the answer, so that a client which retries turns elsewhere.
const FAILURE_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Blobs {
    arriving: Mutex<HashMap<Digest, Arc<Transfer>>>,
    failed: Mutex<HashMap<Digest, Failure>>,
    /// Held while a transfer is set up.
    starting: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Failure {
    time: Instant,
    /// Another repository, or a manifest with another size, may be right where this was wrong.
    wanted: Wanted,
    reason: Arc<str>,
}

pub(crate) enum Unobtainable {
    /// This node cannot hold it, though it may be had.
    NoRoom(io::Error),
    Failed(Arc<str>),
}

impl Blobs {
    pub(crate) fn count(&self) -> usize {
        self.arriving.lock().len()
    }

    fn failure(&self, digest: &Digest) -> Option<Failure> {
        let mut failed = self.failed.lock();
        failed.retain(|_, failure| failure.time.elapsed() < FAILURE_LIFETIME);
        failed.get(digest).cloned()
    }
}

impl Node {
    /// The blob from the store, or as it arrives. Once started, a transfer outlives its readers.
    pub(crate) async fn obtain(
        self: &Arc<Self>,
        wanted: &Wanted,
    ) -> Result<Arc<Transfer>, Unobtainable> {
        let transfer = match self.existing(wanted)? {
            Some(transfer) => transfer,
            None => self.start(wanted).await?,
        };
        if transfer.size != wanted.size {
            // One of two manifests is wrong about it, and must not spoil the other's pull.
            let reason = format!("it is here with {} bytes, not {}", transfer.size, wanted.size);
            return Err(Unobtainable::NoRoom(io::Error::other(reason)));
        }
        let name = wanted.name();
        if !self.store.has_name(&name) {
            self.record(&name, Some(wanted.digest)).await;
        }
        Ok(transfer)
    }

    /// What a peer is told. With `under`, a blob counts only if it was served from that repository.
    pub(crate) fn answer_for(&self, digest: &Digest, under: Option<&Repository>) -> Answer {
        let name = |repository| Image { repository, reference: Reference::Digest(*digest) };
        if under.cloned().is_some_and(|repository| !self.store.has_name(&name(repository))) {
            return Answer::Idle;
        }
        if let Some(transfer) = self.blobs.arriving.lock().get(digest) {
            return Answer::Holds(transfer.holding());
        }
        match self.store.size_of(digest) {
            Some(size) => Answer::Holds(Holding::whole(size)),
            None if self.blobs.failure(digest).is_some() => Answer::Absent,
            None => Answer::Idle,
        }
    }

    fn existing(&self, wanted: &Wanted) -> Result<Option<Arc<Transfer>>, Unobtainable> {
        let digest = &wanted.digest;
        // In this order, since a transfer is unlisted only after its outcome is recorded.
        let arriving = self.blobs.arriving.lock().get(digest).cloned();
        let stored =
            || self.store.verified(digest).map(|(file, size)| Transfer::stored(file, size));
        match arriving.or_else(|| stored().map(Arc::new)) {
            None => {
                let failure =
                    self.blobs.failure(digest).filter(|failure| failure.wanted == *wanted);
                failure.map_or(Ok(None), |failure| Err(Unobtainable::Failed(failure.reason)))
            }
            found => Ok(found),
        }
    }

    async fn start(self: &Arc<Self>, wanted: &Wanted) -> Result<Arc<Transfer>, Unobtainable> {
        let _alone = self.blobs.starting.lock().await;
        let Wanted { digest, size, .. } = *wanted;
        if let Some(transfer) = self.existing(wanted)? {
            return Ok(transfer);
        }
        if self.blobs.count() >= MAX_TRANSFERS {
            let reason = format!("{MAX_TRANSFERS} blobs are arriving already");
            return Err(Unobtainable::NoRoom(io::Error::other(reason)));
        }
        let store = Arc::clone(&self.store);
        let slot =
            blocking(move || store.claim(digest, size)).await.map_err(Unobtainable::NoRoom)?;
        let rank = self.peers.own_rank(&digest);
        let transfer = Arc::new(Transfer::arriving(Arc::clone(&slot.file), size, rank));
        self.blobs.arriving.lock().insert(digest, Arc::clone(&transfer));
        tokio::spawn(Arc::clone(self).complete(wanted.clone(), slot, Arc::clone(&transfer)));
        Ok(transfer)
    }

    async fn complete(self: Arc<Self>, wanted: Wanted, slot: Slot, transfer: Arc<Transfer>) {
        let (blob, started) = (wanted.name(), Instant::now());
        let fetched = Fetch::new(&self, &wanted, &transfer).run(slot.is_filled).await;
        let is_good = fetched.is_ok();
        // Deleting a large file takes a while too.
        if let Err(error) = blocking(move || if is_good { slot.keep() } else { Ok(()) }).await {
            tracing::warn!(%blob, "cannot keep a blob: {error}; check the store's disk");
        }
        let outcome = match fetched {
            Ok(()) => {
                let (source, seconds) =
                    (transfer.state.borrow().source, started.elapsed().as_secs_f64());
                tracing::info!(%blob, bytes = wanted.size, %source, seconds, "verified");
                Phase::Verified
            }
            Err(reason) => {
                tracing::error!(%blob, "cannot fetch a blob: {reason}");
                let reason: Arc<str> = reason.into();
                let failure = Failure {
                    time: Instant::now(),
                    wanted: wanted.clone(),
                    reason: Arc::clone(&reason),
                };
                self.blobs.failed.lock().insert(wanted.digest, failure);
                Phase::Failed(reason)
            }
        };
        self.blobs.arriving.lock().remove(&wanted.digest);
        transfer.finish(outcome);
    }
}
