//! How many replicas a workload should have. It does no I/O, and is told the time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use candor_api::scaling::Scaling;

/// Replicas stay for this long after they were last needed, or for the idle timeout if that is less.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long the door stands open before the last pod goes, so that every proxy has heard of it.
const OVERLAP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sight {
    pub(crate) replicas: u32,
    pub(crate) in_flight: u32,
    /// A call has begun since the last sight.
    pub(crate) was_called: bool,
    /// A pod that takes calls did not say how many.
    pub(crate) is_blind: bool,
    /// The present version has started, and has replaced every other.
    pub(crate) is_proven: bool,
    /// Each of its Services leads to the activator.
    pub(crate) is_door_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    pub(crate) replicas: u32,
    /// Its Services should lead to the activator, even if they still have a pod.
    pub(crate) opens_door: bool,
}

/// What is remembered of a workload. A new one takes the present replicas to be needed.
#[derive(Default)]
pub(crate) struct Scaler {
    busy_at: Option<Instant>,
    door_open_since: Option<Instant>,
    asleep_at: Option<Instant>,
    /// Recent needs, each later and smaller than the one before.
    peaks: VecDeque<(Instant, u32)>,
}

impl Scaler {
    pub(crate) fn decide(&mut self, scaling: &Scaling, sight: Sight, now: Instant) -> Decision {
        let is_unsure = sight.is_blind || self.busy_at.is_none();
        let is_busy = is_unsure || sight.in_flight > 0 || sight.was_called || !sight.is_proven;
        let busy_at = *self.busy_at.insert(self.busy_at.filter(|_| !is_busy).unwrap_or(now));

        let needed = sight.in_flight.div_ceil(scaling.target_concurrency);
        let needed = if is_unsure { needed.max(sight.replicas) } else { needed };
        let peak = self.peak(needed, scaling.idle_timeout.min(PATIENCE), now);
        let awake = peak.max(scaling.min_replicas).max(1).min(scaling.max_replicas);

        let may_sleep = scaling.min_replicas == 0;
        let is_drowsy = may_sleep && now - busy_at >= scaling.idle_timeout;
        self.door_open_since =
            (is_drowsy && sight.is_door_open).then(|| self.door_open_since.unwrap_or(now));
        let sleeps = match sight.replicas {
            0 => may_sleep && sight.in_flight == 0,
            _ => self.door_open_since.is_some_and(|since| now - since >= OVERLAP),
        };
        // Woken at the edge, it may still seem to have the pod that is about to go.
        self.asleep_at = if sleeps || sight.replicas == 0 { Some(now) } else { self.asleep_at };
        let has_slept = self.asleep_at.is_some_and(|at| now - at < OVERLAP);
        Decision { replicas: if sleeps { 0 } else { awake }, opens_door: has_slept || is_drowsy }
    }

    fn peak(&mut self, needed: u32, window: Duration, now: Instant) -> u32 {
        self.peaks.retain(|&(at, peak)| peak > needed && now - at < window);
        self.peaks.push_back((now, needed));
        self.peaks.front().map_or(needed, |&(_, peak)| peak)
    }
}

#[cfg(test)]
mod tests;
