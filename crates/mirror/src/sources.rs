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
        let line = peers.order(digest).line(self.transfer.rank);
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
        Choice { peer: peers.find_copy(digest, avoided).await, passed }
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

    /// Resolves when the source should be left. If it is slow and `may_leave_slow` is false, this
    /// node says that it lags, so that those behind it pass it.
    pub(crate) async fn watch(self, choice: &Choice, may_leave_slow: bool) -> Detour {
        let source = async {
            match choice.peer {
                Some((peer, held)) => self.watch_peer(peer, held, may_leave_slow).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            detour = source => detour,
            () = self.nearer_peer_starts(&choice.passed) => Detour::Nearer,
        }
    }

    async fn watch_peer(self, peer: SocketAddr, held: Holding, may_leave_slow: bool) -> Detour {
        let chosen = Instant::now();
        let sample = |peer| Sample {
            age: chosen.elapsed(),
            have: self.transfer.have(),
            peer,
            transfers: self.node.blobs.count(),
        };
        let mut pace = Pace::new(sample(Some(held)));
        loop {
            sleep(CHECK_INTERVAL).await;
            let held = match self.node.peers.probe(peer, &self.wanted.digest).await {
                Answer::Idle => Some(Holding::default()),
                answer => answer.holding(),
            };
            match pace.judge(sample(held)) {
                Some(Detour::Slow) if !may_leave_slow => {
                    self.transfer.state.send_modify(|state| state.lagging = true);
                }
                Some(detour) => return detour,
                None => {}
            }
        }
    }

    async fn nearer_peer_starts(self, passed: &[SocketAddr]) {
        let mut pause = FIRST_CHECK;
        loop {
            sleep(pause).await;
            pause = CHECK_INTERVAL.min(pause * 2);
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
