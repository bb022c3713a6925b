//! Who fetches a blob from whom. Every node works this out alone, and nothing here does I/O.
//!
//! The nodes are sorted by a hash of their address and the digest, and cut into runs. Inside a run
//! they form a chain, and the last node of each run, its junction, feeds two further runs:
//!
//! ```text
//! registry > 0 > 1 > ... > 15 ┬> 16 > ... > 31 ┬> 48 ...
//!                             │                └> 64 ...
//!                             └> 32 > ... > 47 ┬> 80 ...
//! ```
//!
//! A node's *line* is its way back to node 0, and it fetches from the nearest node on that line
//! that has the blob or is getting it. So a chain closes over nodes that are dead or do not want
//! the blob, and nobody's fan-out grows. Only the junctions and node 0 fetch a blob that they do
//! not want, which keeps branches apart and gives all lines one end.
//!
//! A rank does not depend on the peer list, and a line only leads to lower ranks. So nodes cannot
//! wait in a circle, however their lists differ.

use std::net::SocketAddr;

use candor_registry::Digest;
use sha2::{Digest as _, Sha256};

/// Longer runs mean fewer unwanted downloads, and more hops.
pub(crate) const RUN: usize = 16;
/// Manifests and the like cost little to fetch unwanted, and their time goes on the hops.
const SMALL_RUN: usize = 2;
const SMALL_BYTES: u64 = 256 << 10;

pub(crate) type Rank = u64;

pub(crate) fn rank(digest: &Digest, node: SocketAddr) -> Rank {
    let hash = Sha256::digest(format!("{digest} {node}"));
    hash.iter().take(size_of::<Rank>()).fold(0, |rank, byte| (rank << 8) | Rank::from(*byte))
}

pub(crate) struct Order(Vec<(Rank, SocketAddr)>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stop {
    pub(crate) peer: SocketAddr,
    is_junction: bool,
}

impl Order {
    pub(crate) fn new(digest: &Digest, peers: &[SocketAddr]) -> Self {
        let mut ranked: Vec<_> = peers.iter().map(|&peer| (rank(digest, peer), peer)).collect();
        ranked.sort_unstable();
        ranked.dedup();
        Self(ranked)
    }

    /// Nearest first. The node of this rank need not be among the peers.
    pub(crate) fn line(&self, rank: Rank, size: u64) -> Vec<Stop> {
        let length = if size <= SMALL_BYTES { SMALL_RUN } else { RUN };
        let place = self.0.partition_point(|&(other, _)| other < rank);
        let before = |&place: &usize| match (place / length, place % length) {
            (0, 0) => None,
            (run, 0) => Some((run - 1) / 2 * length + length - 1),
            _ => Some(place - 1),
        };
        let places = std::iter::successors(before(&place), before);
        let stop = |place: usize| Stop {
            peer: self.0[place].1,
            is_junction: place % length == length - 1,
        };
        places.map(stop).collect()
    }

    /// Where a blob is most likely to be, if it was ever pulled.
    pub(crate) fn first_run(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().take(RUN).map(|&(_, peer)| peer)
    }
}

/// What became of asking a peer about a blob.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    /// It has the blob, or is getting it.
    Active,
    /// It would get the blob if it were asked to.
    Idle,
    /// It is dead, or of no use.
    Absent,
}

/// A walk along a line, in search of a source.
#[derive(Default)]
pub(crate) struct Walk {
    passed_junction: bool,
    farthest_idle: Option<SocketAddr>,
}

impl Walk {
    /// Whether the walk ends at this stop.
    pub(crate) fn ends_at(&mut self, stop: Stop, presence: Presence) -> bool {
        // The next live node stands in for a dead junction.
        self.passed_junction |= stop.is_junction;
        if presence == Presence::Idle {
            self.farthest_idle = Some(stop.peer);
        }
        presence == Presence::Active || (presence == Presence::Idle && self.passed_junction)
    }

    /// At the end of the line: the node that goes to the registry for all, unless that is this one.
    pub(crate) fn last_resort(self) -> Option<SocketAddr> {
        self.farthest_idle
    }
}

/// A node that was passed over as idle may start later, and then shares this node's source.
/// Fetching from it closes the chain again, which pays if waiting for it to catch up takes less
/// time than receiving the rest at half the rate would add.
pub(crate) fn is_worth_following(theirs: u64, ours: u64, size: u64) -> bool {
    ours.saturating_sub(theirs) < size.saturating_sub(ours)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::Presence::{Absent, Active, Idle};
    use super::*;

    fn nodes(count: u16) -> Vec<SocketAddr> {
        (0..count).map(|port| ([192, 0, 2, 1], port).into()).collect()
    }

    #[test]
    fn a_rank_is_the_same_in_every_release() {
        assert_eq!(rank(&Digest::of(b""), "192.0.2.1:5050".parse().unwrap()), 0x99d35e481eb87946);
    }

    #[test]
    fn all_lines_end_at_one_node_and_only_junctions_feed_two() {
        let counts = [1, 2, 16, 17, 33, 500].into_iter();
        for (count, size) in counts.flat_map(|count| [(count, 1), (count, u64::MAX)]) {
            let digest = Digest::of(b"layer");
            let order = Order::new(&digest, &[nodes(count), nodes(count)].concat());
            let mut children = HashMap::<_, usize>::new();
            for &(rank, _) in &order.0[1..] {
                let line = order.line(rank, size);
                assert_eq!(line.last().unwrap().peer, order.0[0].1);
                let fed = children.entry(line[0].peer).or_default();
                *fed += 1;
                assert!(*fed <= 1 + usize::from(line[0].is_junction));
            }
            assert_eq!(order.line(order.0[0].0, size), []);
        }
    }

    #[test]
    fn whatever_the_list_a_line_leads_only_to_lower_ranks() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..200_u8 {
            let (digest, mut peers) = (Digest::of(&[round]), nodes(100));
            let own = rank(&digest, peers[random.usize(..100)]);
            peers.retain(|_| random.bool());
            let line = Order::new(&digest, &peers).line(own, random.u64(..2 * SMALL_BYTES));
            let ranks =
                std::iter::once(own).chain(line.iter().map(|stop| rank(&digest, stop.peer)));
            assert!(ranks.is_sorted_by(|a, b| a > b));
        }
    }

    #[test]
    fn a_walk_passes_idle_nodes_but_no_live_junction() {
        let peers = nodes(4);
        for (junction, seen, expected) in [
            (None, [Idle, Absent, Active, Active], Some(2)),
            (None, [Idle, Idle, Idle, Absent], Some(2)),
            (None, [Absent; 4], None),
            (Some(1), [Idle, Idle, Active, Active], Some(1)),
            (Some(1), [Idle, Absent, Idle, Active], Some(2)),
        ] {
            let mut walk = Walk::default();
            let stop = |place| Stop { peer: peers[place], is_junction: junction == Some(place) };
            let ended = (0..4).find(|&place| walk.ends_at(stop(place), seen[place]));
            let found = ended.map(|place| peers[place]).or(walk.last_resort());
            assert_eq!(found, expected.map(|place: usize| peers[place]), "{seen:?}");
        }
    }
}
