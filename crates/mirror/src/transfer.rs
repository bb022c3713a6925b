//! A blob on its way into the store, which any number of readers follow through its file.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_registry::{Digest, Image, Kind, Reference, Repository};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::order::Rank;
use crate::peers::Holding;

/// Rates are averaged over this long.
pub(crate) const RATE_WINDOW: Duration = Duration::from_secs(5);
const RATE_STEP: Duration = Duration::from_millis(100);

/// A blob or manifest, and where the registry has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wanted {
    pub(crate) repository: Repository,
    pub(crate) kind: Kind,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

impl Wanted {
    pub(crate) fn name(&self) -> Image {
        Image { repository: self.repository.clone(), reference: Reference::Digest(self.digest) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Registry,
    Peer(SocketAddr),
    Store,
}

impl Source {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Registry => "registry",
            Self::Peer(_) => "peer",
            Self::Store => "store",
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Peer(peer) => write!(formatter, "peer {peer}"),
            other => formatter.write_str(other.label()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    Arriving,
    Verified,
    Failed(Arc<str>),
}

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    /// It reaches the size only together with [`Phase::Verified`].
    pub(crate) have: u64,
    pub(crate) discards: u32,
    pub(crate) lagging: bool,
    pub(crate) source: Source,
}

pub(crate) struct Transfer {
    pub(crate) file: Arc<File>,
    pub(crate) size: u64,
    /// Fixed for the transfer's life, as the argument against circles needs.
    pub(crate) rank: Rank,
    pub(crate) state: watch::Sender<State>,
    arrivals: Arrivals,
}

/// Bytes by the time of their arrival, for the last [`RATE_WINDOW`].
type Arrivals = Arc<Mutex<VecDeque<(Instant, u64)>>>;

/// A transfer's figures without its file, which would keep an evicted blob on the disk.
#[derive(Clone)]
pub(crate) struct Meter {
    pub(crate) size: u64,
    state: watch::Receiver<State>,
    arrivals: Arrivals,
}

impl Transfer {
    pub(crate) fn arriving(file: Arc<File>, size: u64, rank: Rank) -> Self {
        let (phase, source) = (Phase::Arriving, Source::Store);
        let state =
            watch::Sender::new(State { phase, have: 0, discards: 0, lagging: false, source });
        Self { file, size, rank, state, arrivals: Arrivals::default() }
    }

    pub(crate) fn stored(file: File, size: u64) -> Self {
        let transfer = Self::arriving(Arc::new(file), size, Rank::MIN);
        transfer.finish(Phase::Verified);
        transfer
    }

    pub(crate) fn finish(&self, outcome: Phase) {
        self.state.send_modify(|state| {
            if outcome == Phase::Verified {
                state.have = self.size;
            }
            state.phase = outcome;
        });
    }

    pub(crate) fn have(&self) -> u64 {
        self.state.borrow().have
    }

    pub(crate) fn holding(&self) -> Holding {
        let State { have, discards, lagging, .. } = *self.state.borrow();
        Holding { size: self.size, have, discards, lagging }
    }

    pub(crate) async fn verified(&self) -> Result<(), Arc<str>> {
        let mut changes = self.state.subscribe();
        let ended = changes.wait_for(|state| state.phase != Phase::Arriving).await;
        match ended.as_deref().map(|state| &state.phase) {
            Ok(Phase::Failed(reason)) => Err(Arc::clone(reason)),
            Ok(_) => Ok(()),
            Err(closed) => Err(closed.to_string().into()),
        }
    }

    /// Whether the blob is all here. If a stored copy is being verified, this waits for that.
    pub(crate) async fn needs_no_source(&self) -> bool {
        let mut changes = self.state.subscribe();
        let known = changes
            .wait_for(|state| state.phase != Phase::Arriving || state.source != Source::Store);
        known.await.is_ok_and(|state| state.phase == Phase::Verified)
    }

    pub(crate) fn record_arrival(&self, bytes: u64) {
        let (mut arrivals, now) = (self.arrivals.lock(), Instant::now());
        while arrivals.pop_front_if(|(time, _)| now - *time > RATE_WINDOW).is_some() {}
        match arrivals.back_mut() {
            Some((time, sum)) if now - *time < RATE_STEP => *sum += bytes,
            _ => arrivals.push_back((now, bytes)),
        }
    }

    pub(crate) fn meter(&self) -> Meter {
        Meter {
            size: self.size,
            state: self.state.subscribe(),
            arrivals: Arc::clone(&self.arrivals),
        }
    }
}

impl Meter {
    pub(crate) fn have(&self) -> u64 {
        self.state.borrow().have
    }

    pub(crate) fn source(&self) -> Source {
        self.state.borrow().source
    }

    pub(crate) fn arrived_within(&self, span: Duration) -> u64 {
        let arrivals = self.arrivals.lock();
        arrivals.iter().filter(|(time, _)| time.elapsed() <= span).map(|(_, bytes)| bytes).sum()
    }
}
