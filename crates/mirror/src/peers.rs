//! The other nodes: who they are, what they hold, and how to fetch from them.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use bytes::Bytes;
use candor_registry::{Digest, Repository};
use futures::stream::{FuturesUnordered, StreamExt};
use http::header::{CONTENT_RANGE, RANGE};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::causes;
use crate::order::{self, Order, Rank};
use crate::transfer::Wanted;

/// Marks a request as a peer's, and lets the server refuse to wait in a circle.
pub(crate) const RANK_HEADER: &str = "candor-rank";
/// Followed by a digest, and perhaps by `?repository=REGISTRY/PATH`.
pub(crate) const HOLDINGS_ROUTE: &str = "/peer/v1/holdings/";

/// Enough for two lost packets on a saturated link.
const PROBE_LIMIT: Duration = Duration::from_secs(4);
/// How long a silent peer is not asked again. One that refuses costs no time, and always is.
const SILENCE_PENALTY: Duration = Duration::from_secs(15);
const FORGERY_PENALTY: Duration = Duration::from_secs(600);
/// A peer may have to ask the registry for the size first.
const HEADERS_LIMIT: Duration = Duration::from_secs(15);
/// Looking for a stored copy is only a chance to spare the registry.
const SEARCH_LIMIT: Duration = Duration::from_millis(500);
const MAX_ANSWER_BYTES: usize = 4096;
/// What one connection buffers.
const BUFFER_BYTES: usize = 128 << 10;

/// What a node tells its peers of a blob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub(crate) size: u64,
    pub(crate) have: u64,
    /// How often it threw away what it had. Whoever took bytes from it before must do the same.
    pub(crate) discards: u32,
    /// It is slow whichever source it tries.
    pub(crate) lagging: bool,
}

impl Holding {
    pub(crate) fn whole(size: u64) -> Self {
        Self { size, have: size, ..Self::default() }
    }

    /// For a peer whose answer broke off. One that has finished since no longer counts its discards.
    pub(crate) fn may_have_started_over(self, before: Self) -> bool {
        self.discards != before.discards || (self.have == self.size && before.have < self.size)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Answer {
    Holds(Holding),
    Idle,
    Absent,
}

impl Answer {
    pub(crate) fn holding(self) -> Option<Holding> {
        match self {
            Self::Holds(holding) => Some(holding),
            Self::Idle | Self::Absent => None,
        }
    }
}

pub(crate) struct Peers {
    list: watch::Receiver<Vec<SocketAddr>>,
    configured: SocketAddr,
    /// The last address that was worked out for a wildcard.
    own: Mutex<Option<SocketAddr>>,
    shunned_until: Mutex<HashMap<SocketAddr, Instant>>,
    client: Client<HttpConnector, Empty<Bytes>>,
}

impl Peers {
    pub(crate) fn new(list: watch::Receiver<Vec<SocketAddr>>, configured: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(HEADERS_LIMIT));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(4)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(connector);
        Self { list, configured, own: Mutex::default(), shunned_until: Mutex::default(), client }
    }

    pub(crate) fn count(&self) -> usize {
        self.list.borrow().len()
    }

    pub(crate) fn order(&self, digest: &Digest) -> Order {
        Order::new(digest, &self.list.borrow())
    }

    pub(crate) fn own_rank(&self, digest: &Digest) -> Rank {
        order::rank(digest, self.own_address())
    }

    fn own_address(&self) -> SocketAddr {
        if !self.configured.ip().is_unspecified() {
            return self.configured;
        }
        let (list, mut own) = (self.list.borrow(), self.own.lock());
        if !own.is_some_and(|own| list.contains(&own)) {
            *own = find_self(&list, self.configured.port());
        }
        own.unwrap_or(self.configured)
    }

    pub(crate) fn shun_forger(&self, peer: SocketAddr) {
        self.shun(peer, FORGERY_PENALTY);
    }

    fn shun(&self, peer: SocketAddr, penalty: Duration) {
        let (mut shunned, now) = (self.shunned_until.lock(), Instant::now());
        shunned.retain(|_, until| *until > now);
        let until = shunned.entry(peer).or_insert(now);
        *until = (*until).max(now + penalty);
    }

    /// Asks a peer about a blob, unless it is known to be of no use.
    pub(crate) async fn consult(&self, peer: SocketAddr, blob: &impl Display) -> Answer {
        if self.shunned_until.lock().get(&peer).is_some_and(|until| *until > Instant::now()) {
            return Answer::Absent;
        }
        self.probe(peer, blob).await
    }

    /// Starts no download there.
    pub(crate) async fn probe(&self, peer: SocketAddr, blob: &impl Display) -> Answer {
        let ask = async {
            let url = format!("http://{peer}{HOLDINGS_ROUTE}{blob}");
            let response = self.send(Request::get(url)).await?;
            match response.status() {
                StatusCode::OK => {
                    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
                    let body = body.map_err(|error| causes(&*error))?.to_bytes();
                    serde_json::from_slice(&body).map(Answer::Holds).map_err(|error| causes(&error))
                }
                StatusCode::NO_CONTENT => Ok(Answer::Idle),
                status => Err(format!("it answered {status}")),
            }
        };
        match timeout(PROBE_LIMIT, ask).await {
            Ok(Ok(answer)) => return answer,
            // Peers that have not started yet are the rule at bring-up.
            Ok(Err(reason)) => tracing::debug!(%peer, %blob, "passing over a peer: {reason}"),
            Err(_) => {
                tracing::warn!(%peer, "a peer gave no answer within {PROBE_LIMIT:?}; check that its port is open to this node");
                self.shun(peer, SILENCE_PENALTY);
            }
        }
        Answer::Absent
    }

    /// A peer with the whole blob. Its rank does not matter, since it waits for nobody.
    pub(crate) async fn find_copy(
        &self,
        digest: &Digest,
        under: Option<&Repository>,
        except: &[SocketAddr],
    ) -> Option<(SocketAddr, Holding)> {
        let (order, own) = (self.order(digest), self.own_address());
        let others = order.first_run().filter(|peer| *peer != own && !except.contains(peer));
        let query =
            under.map(|repository| format!("?repository={}", escaped(&repository.to_string())));
        let blob = &format!("{digest}{}", query.unwrap_or_default());
        let ask = |peer| async move { (peer, self.consult(peer, blob).await) };
        let mut answers: FuturesUnordered<_> = others.map(ask).collect();
        let search = async {
            loop {
                let (peer, answer) = answers.next().await?;
                if let Some(copy) = answer.holding().filter(|held| held.have == held.size) {
                    return Some((peer, copy));
                }
            }
        };
        timeout(SEARCH_LIMIT, search).await.unwrap_or_default()
    }

    /// The blob from `offset` on. A peer that is idle starts to fetch it.
    pub(crate) async fn download(
        &self,
        peer: SocketAddr,
        wanted: &Wanted,
        offset: u64,
        rank: Rank,
    ) -> Result<Incoming, String> {
        let Wanted { repository, kind, digest, size } = wanted;
        let (path, route) = (repository.path(), kind.route());
        let registry = escaped(repository.registry());
        let request =
            Request::get(format!("http://{peer}/v2/{path}/{route}/{digest}?ns={registry}"))
                .header(RANGE, format!("bytes={offset}-"))
                .header(RANK_HEADER, rank);
        let late = |_| format!("no answer within {HEADERS_LIMIT:?}");
        let response = timeout(HEADERS_LIMIT, self.send(request)).await.map_err(late)??;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Err(format!("it answered {}", response.status()));
        }
        let range = format!("bytes {offset}-{}/{size}", size.saturating_sub(1));
        if response.headers().get(CONTENT_RANGE).is_none_or(|sent| *sent != range) {
            return Err("it sent another range than was asked for".into());
        }
        Ok(response.into_body())
    }

    async fn send(&self, request: http::request::Builder) -> Result<Response<Incoming>, String> {
        let request = request.body(Empty::new()).map_err(|error| causes(&error))?;
        self.client.request(request).await.map_err(|error| causes(&error))
    }
}

fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The entry that is this machine's, or else the address by which it reaches the others.
/// Neither step sends a packet.
fn find_self(list: &[SocketAddr], port: u16) -> Option<SocketAddr> {
    let source_towards = |peer: &SocketAddr| {
        let any = if peer.is_ipv4() { IpAddr::from([0_u8; 4]) } else { IpAddr::from([0_u16; 8]) };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(peer).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    let is_own =
        |peer: &&SocketAddr| peer.port() == port && source_towards(peer) == Some(peer.ip());
    let listed = list.iter().find(is_own).copied();
    listed.or_else(|| Some((list.iter().find_map(source_towards)?, port).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_broke_off_and_has_finished_since_may_have_started_over() {
        let holding = |have, discards| Holding { size: 9, have, discards, lagging: false };
        for (before, now, expected) in [
            (holding(2, 0), holding(5, 0), false),
            (holding(2, 0), holding(5, 1), true),
            (holding(2, 0), holding(9, 0), true),
            (holding(9, 0), holding(9, 0), false),
        ] {
            assert_eq!(now.may_have_started_over(before), expected, "{before:?} to {now:?}");
        }
    }

    #[test]
    fn a_node_that_listens_everywhere_finds_itself_listed_or_not() {
        let local = |port| SocketAddr::from(([127, 0, 0, 1], port));
        assert_eq!(find_self(&[local(1), local(2)], 2), Some(local(2)));
        assert_eq!(find_self(&[local(1)], 2), Some(local(2)));
        assert_eq!(find_self(&[], 2), None);
    }
}
