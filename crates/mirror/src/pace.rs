//! Whether a peer is to blame for a slow transfer. Nothing here does I/O.

use std::time::Duration;

use crate::peers::Holding;

/// Bytes a second, for all of a node's transfers together.
const SLOW_RATE: f64 = 256.0 * 1024.0;
/// TCP needs a few seconds to recover from a burst of losses.
const WINDOW: Duration = Duration::from_secs(5);
/// Longer than the first node waits for a silent registry, so that it gives up first.
const STALL_LIMIT: Duration = Duration::from_secs(100);

/// Why a source is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detour {
    /// It refuses, broke off or does not answer.
    Dead,
    /// It has the bytes and sends them slowly, or says that its own link is slow.
    Slow,
    /// It answers, and has had nothing new for long.
    Stalled,
    /// A nearer peer has started on the blob.
    Nearer,
}

impl Detour {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Slow => "slow",
            Self::Stalled => "stalled",
            Self::Nearer => "nearer",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    /// Since the peer was chosen.
    pub(crate) age: Duration,
    pub(crate) have: u64,
    /// What the peer says of itself, if it answers.
    pub(crate) peer: Option<Holding>,
    /// How many transfers share this node's link.
    pub(crate) transfers: usize,
}

/// Follows one transfer from one peer.
pub(crate) struct Pace {
    window_start: Sample,
    latest: Sample,
    last_advance: Duration,
}

impl Pace {
    pub(crate) fn new(first: Sample) -> Self {
        Self { window_start: first, latest: first, last_advance: first.age }
    }

    pub(crate) fn judge(&mut self, now: Sample) -> Option<Detour> {
        let held = |sample: &Sample| sample.peer.map_or(0, |peer| peer.have);
        let before = std::mem::replace(&mut self.latest, now);
        if now.have > before.have || held(&now) > held(&before) {
            self.last_advance = now.age;
        }
        if now.peer.is_none() && now.have == before.have {
            return Some(Detour::Dead);
        }
        if now.age.saturating_sub(self.last_advance) >= STALL_LIMIT {
            return Some(Detour::Stalled);
        }
        let span = now.age.saturating_sub(self.window_start.age);
        if span < WINDOW {
            return None;
        }
        let start = std::mem::replace(&mut self.window_start, now);
        let rate = now.have.saturating_sub(start.have) as f64 / span.as_secs_f64();
        // A peer that passes on whatever it gets is only as slow as its own source. Leaving it
        // would not help, and if all did, they would end up at the registry together.
        let holds_back = held(&start) > now.have;
        let is_at_fault = holds_back || now.peer.is_none_or(|peer| peer.lagging);
        (is_at_fault && rate * (now.transfers.max(1) as f64) < SLOW_RATE).then_some(Detour::Slow)
    }
}

#[cfg(test)]
mod tests {
    use super::Detour::{Dead, Slow, Stalled};
    use super::*;

    /// The first verdict and its second, with both sides advancing at steady rates in KB/s.
    fn verdict(
        ours: u64,
        theirs: Option<u64>,
        lagging: bool,
        transfers: usize,
    ) -> Option<(Detour, u64)> {
        let sample = |second| Sample {
            age: Duration::from_secs(second),
            have: ours * 1000 * second,
            peer: theirs.map(|rate| Holding {
                have: rate * 1000 * second,
                lagging,
                ..Holding::default()
            }),
            transfers,
        };
        let mut pace = Pace::new(sample(0));
        (1..200).find_map(|second| Some((pace.judge(sample(second))?, second)))
    }

    #[test]
    fn only_a_peer_that_is_at_fault_is_left() {
        for (case, found, expected) in [
            ("fast enough", verdict(1000, Some(50_000), false, 1), None),
            ("its own source is slow", verdict(10, Some(10), false, 1), None),
            ("our link is shared", verdict(50, Some(50_000), false, 20), None),
            ("it misses probes, and sends", verdict(1000, None, false, 1), None),
            ("it holds bytes back", verdict(50, Some(5000), false, 1), Some((Slow, 10))),
            ("its own link is slow", verdict(50, Some(50), true, 1), Some((Slow, 5))),
            ("it is silent", verdict(0, None, false, 1), Some((Dead, 1))),
            ("it is wedged", verdict(0, Some(0), false, 1), Some((Stalled, 100))),
        ] {
            assert_eq!(found, expected, "{case}");
        }
    }
}
