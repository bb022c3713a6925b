//! Which of the activator's ports are taken. A port is all that tells whom a call is for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

/// Below the ports that Linux gives to outgoing connections.
const RANGE: Range<u16> = 10_000..30_000;
/// A proxy that lags may still send a former workload's calls to a port.
const QUARANTINE: Duration = Duration::from_secs(600);
/// An earlier process at this address may have freed ports, and we cannot know which.
const AFTER_START: Duration = Duration::from_secs(10);

pub(crate) struct Ports {
    started: Instant,
    taken: BTreeSet<u16>,
    freed: BTreeMap<u16, Instant>,
}

impl Ports {
    pub(crate) fn new(started: Instant) -> Self {
        Self { started, taken: BTreeSet::new(), freed: BTreeMap::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.taken.is_empty()
    }

    pub(crate) fn is_starting(&self, now: Instant) -> bool {
        now - self.started < AFTER_START
    }

    /// Takes a port that an EndpointSlice names, unless it is another's.
    pub(crate) fn claim(&mut self, port: u16) -> bool {
        RANGE.contains(&port) && self.taken.insert(port)
    }

    /// Takes a port that no endpoint can be pointing at.
    pub(crate) fn fresh(&mut self, now: Instant) -> Option<u16> {
        self.freed.retain(|_, at| now - *at < QUARANTINE);
        let first = fastrand::u16(RANGE);
        let is_free = |port: &u16| !self.taken.contains(port) && !self.freed.contains_key(port);
        let port = (first..RANGE.end).chain(RANGE.start..first).find(is_free)?;
        (!self.is_starting(now) && self.claim(port)).then_some(port)
    }

    pub(crate) fn free(&mut self, port: u16, now: Instant) {
        self.taken.remove(&port);
        self.freed.insert(port, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_has_one_workload_and_rests_before_the_next() {
        let start = Instant::now();
        let (mut ports, now) = (Ports::new(start), start + AFTER_START);
        assert_eq!(ports.fresh(start), None);
        assert!(RANGE.skip(1).all(|port| ports.claim(port)));
        assert_eq!(ports.fresh(now), Some(RANGE.start));
        assert!(!ports.claim(RANGE.start) && !ports.claim(crate::READY_PORT));
        ports.free(12_345, now);
        assert_eq!(ports.fresh(now + QUARANTINE / 2), None);
        assert_eq!(ports.fresh(now + QUARANTINE), Some(12_345));
    }
}
