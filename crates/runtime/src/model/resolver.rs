//! Looks up a peer's name, and goes on with its last addresses while DNS is away.
//!
//! Connections are renewed every few seconds, so without this a fault of DNS would fail every call.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::time::timeout;

/// How long a call waits for a fresh answer when there is an earlier one.
const PATIENCE: Duration = Duration::from_millis(250);

/// By `host:port`. A graph names few peers, and they are never forgotten.
static PEERS: Mutex<BTreeMap<String, Arc<Peer>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Peer {
    last: Mutex<Option<Vec<SocketAddr>>>,
    /// Held during a lookup, so that those which hang do not pile up.
    asking: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) async fn resolve(authority: &str) -> io::Result<Vec<SocketAddr>> {
    let peer = Arc::clone(PEERS.lock().entry(authority.to_owned()).or_default());
    let authority = authority.to_owned();
    peer.addresses(async { Ok(lookup_host(authority).await?.collect()) }).await
}

impl Peer {
    async fn addresses(
        self: Arc<Self>,
        lookup: impl Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    ) -> io::Result<Vec<SocketAddr>> {
        let Some(last) = self.last.lock().clone() else { return self.note(lookup.await) };
        let Ok(turn) = Arc::clone(&self.asking).try_lock_owned() else { return Ok(last) };
        // A task of its own, so that a late answer still serves the next call.
        let asked = tokio::spawn(async move {
            let _turn = turn;
            self.note(lookup.await)
        });
        // Should the last addresses be wrong, the failure to connect says so.
        Ok(if let Ok(Ok(Ok(fresh))) = timeout(PATIENCE, asked).await { fresh } else { last })
    }

    fn note(&self, answer: io::Result<Vec<SocketAddr>>) -> io::Result<Vec<SocketAddr>> {
        answer.inspect(|addresses| *self.last.lock() = Some(addresses.clone()))
    }
}

/// The same for hyper's connector, which sets the port itself.
#[derive(Clone)]
pub(crate) struct Resolver;

impl tower_service::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(async move { Ok(resolve(&format!("{name}:0")).await?.into_iter()) })
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test]
    async fn the_last_answer_stands_in_for_one_that_fails_or_hangs() {
        let peer = Arc::new(Peer::default());
        let peer = || Arc::clone(&peer);
        let [old, new] = [1, 2].map(|host| vec![SocketAddr::from(([127, 0, 0, host], 80))]);
        let failure = || ready(Err(io::Error::other("no answer")));
        assert!(peer().addresses(failure()).await.is_err());
        assert_eq!(peer().addresses(ready(Ok(old.clone()))).await.unwrap(), old);
        assert_eq!(peer().addresses(failure()).await.unwrap(), old);
        assert_eq!(peer().addresses(ready(Ok(new.clone()))).await.unwrap(), new);
        assert_eq!(peer().addresses(pending()).await.unwrap(), new);
        assert_eq!(peer().addresses(async { panic!("asked twice") }).await.unwrap(), new);
    }
}
