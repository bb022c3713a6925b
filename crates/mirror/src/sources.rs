//! Finds a transfer's source, and watches whether it stays the right one.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::stream::{FuturesOrdered, StreamExt};
use tokio::time::sleep;

use crate::Node;
use crate::order::{Presence, RUN, Stop, Walk, is_worth_following};
use crate::pace::{Detour, Pace, Sample};
use crate::peers::{Answer, Holding};
use crate::transfer::{Transfer, Wanted};

/// Mostly the nearest peer will do, so the next is asked only a moment later. Dead ones are then
/// waited for side by side.
const STAGGER: Duration = Duration::from_millis(10);
/// Nodes that start together are a moment apart, so the first checks come soon.
const FIRST_CHECK: Duration = Duration::from_millis(200);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// If this many peers were slow, it is this node's own link.
const MAX_SLOW_PEERS: u32 = 2;

/// Without end.
pub(crate) fn pauses_between_checks() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_CHECK), |pause| Some(CHECK_INTERVAL.min(*pause * 2)))
}

/// A source, and the peers that would be better if they had the blob.
#[derive(Clone, Default)]
pub(crate) struct Choice {
    /// `None` stands for the registry.
    pub(crate) peer: Option<(SocketAddr, Holding)>,
    passed: Vec<SocketAddr>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) node: &'a Node,
    pub(crate) wanted: &'a Wanted,
    pub(crate) transfer: &'a Transfer,
}

impl Sources<'_> {
    pub(crate) async fn choose(self, avoided: &[SocketAddr]) -> Choice {
        let (peers, digest) = (&self.node.peers, &self.wanted.digest);
        let line = peers.order(digest).line(self.transfer.rank, self.wanted.size);
        let (mut walk, mut passed) = (Walk::default(), Vec::new());
        for stops in line.chunks(RUN) {
            let ask = |(stop, place): (&Stop, u32)| self.ask(*stop, place, avoided);
            let mut answers: FuturesOrdered<_> = stops.iter().zip(0..).map(ask).collect();
            while let Some((stop, answer)) = answers.next().await {
                if walk.ends_at(stop, self.presence(answer)) {
                    return Choice {
                        peer: Some((stop.peer, answer.holding().unwrap_or_default())),
                        passed,
                    };
                }
                if passed.len() < RUN && !avoided.contains(&stop.peer) {
                    passed.push(stop.peer);
                }
            }
        }
        if let Some(peer) = walk.last_resort() {
            passed.truncate(passed.iter().position(|other| *other == peer).unwrap_or(RUN));
            return Choice { peer: Some((peer, Holding::default())), passed };
        }
        Choice { peer: peers.find_copy(digest, None, avoided).await, passed }
    }

    async fn ask(self, stop: Stop, place: u32, avoided: &[SocketAddr]) -> (Stop, Answer) {
        if avoided.contains(&stop.peer) {
            return (stop, Answer::Absent);
        }
        if place > 0 {
            sleep(STAGGER * place).await;
        }
        (stop, self.node.peers.consult(stop.peer, &self.wanted.digest).await)
    }

    fn presence(self, answer: Answer) -> Presence {
        match answer {
            Answer::Holds(held) if held.size == self.wanted.size && !held.lagging => {
                Presence::Active
            }
            Answer::Idle => Presence::Idle,
            Answer::Holds(_) | Answer::Absent => Presence::Absent,
        }
    }

    /// Resolves when the source should be left. `slow_peers` were left for their pace before.
    pub(crate) async fn watch(self, choice: &Choice, slow_peers: u32) -> Detour {
        let source = async {
            match choice.peer {
                Some((peer, held)) => self.watch_peer(peer, held, slow_peers).await,
                None if slow_peers > 0 => self.watch_registry().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            detour = source => detour,
            () = self.nearer_peer_starts(&choice.passed) => Detour::Nearer,
        }
    }

    async fn watch_peer(self, peer: SocketAddr, held: Holding, slow_peers: u32) -> Detour {
        let chosen = Instant::now();
        let mut pace = Pace::new(self.sample(chosen, Some(held)));
        loop {
            sleep(CHECK_INTERVAL).await;
            let held = match self.node.peers.probe(peer, &self.wanted.digest).await {
                Answer::Idle => Some(Holding::default()),
                answer => answer.holding(),
            };
            match pace.judge(self.sample(chosen, held)) {
                Some(Detour::Slow) if slow_peers >= MAX_SLOW_PEERS => self.admit_lagging(),
                Some(detour) => return detour,
                None => {}
            }
        }
    }

    /// There is nowhere further to go, but the nodes behind this one can still go around it.
    async fn watch_registry(self) -> Detour {
        let (chosen, whole) = (Instant::now(), Some(Holding::whole(self.wanted.size)));
        let mut pace = Pace::new(self.sample(chosen, whole));
        while pace.judge(self.sample(chosen, whole)).is_none() {
            sleep(CHECK_INTERVAL).await;
        }
        self.admit_lagging();
        std::future::pending().await
    }

    fn sample(self, chosen: Instant, peer: Option<Holding>) -> Sample {
        let (have, transfers) = (self.transfer.have(), self.node.blobs.count());
        Sample { age: chosen.elapsed(), have, peer, transfers }
    }

    fn admit_lagging(self) {
        if self
            .transfer
            .state
            .send_if_modified(|state| !std::mem::replace(&mut state.lagging, true))
        {
            let blob = self.wanted.name();
            tracing::warn!(%blob, "every source is slow; check this node's own link and disk");
        }
    }

    async fn nearer_peer_starts(self, passed: &[SocketAddr]) {
        for pause in pauses_between_checks() {
            sleep(pause).await;
            let ask = |peer: &SocketAddr| self.node.peers.consult(*peer, &self.wanted.digest);
            let answers = futures::future::join_all(passed.iter().map(ask)).await;
            // The one that `choose` would take.
            let nearest = answers.into_iter().find(|held| self.presence(*held) == Presence::Active);
            let (ours, size) = (self.transfer.have(), self.wanted.size);
            if nearest
                .and_then(Answer::holding)
                .is_some_and(|held| is_worth_following(held.have, ours, size))
            {
                return;
            }
        }
    }
}
