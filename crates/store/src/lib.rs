//! Keeps installed dependencies inside the cluster, for later pods to fetch.
//!
//! An entry is an opaque file. Its name joins a key that the pod works out with the service account
//! that the API server vouches for, so no request can name another account's entry.
//! [`candor_api::store`] describes the requests.

mod caller;
mod claims;
mod ledger;
mod metrics;
mod refusal;
mod routes;
mod shelf;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::caller::Door;
use self::claims::Claims;
use self::metrics::Metrics;
use self::shelf::Shelf;

/// Each holds a few chunks and up to two of a process's usual 1,024 files. More wait their turn.
const CONNECTIONS: usize = 480;
const CHUNK_BYTES: usize = 128 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, and a caller that dawdles keeps its place no longer than this.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(600);

/// The store, with what its folder holds.
pub struct Store {
    door: Door,
    shelf: Arc<Shelf>,
    claims: Claims,
    metrics: Metrics,
}

impl Store {
    /// Keeps at most `capacity` bytes in `folder`. `client` must be allowed to create TokenReviews.
    pub fn open(folder: &Path, capacity: u64, client: kube::Client) -> io::Result<Self> {
        Self::behind(Door::of_cluster(client), folder, capacity)
    }

    fn behind(door: Door, folder: &Path, capacity: u64) -> io::Result<Self> {
        let shelf = Arc::new(Shelf::open(folder, capacity)?);
        Ok(Self { door, shelf, claims: Claims::default(), metrics: Metrics::default() })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        loop {
            let place = Arc::clone(&places).acquire_owned().await;
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let store = Arc::clone(&self);
            let service = service_fn(move |request| Arc::clone(&store).answer(request));
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .keep_alive(false)
                .max_buf_size(CHUNK_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            // An error on the connection is the caller's own, and hanging up is how a claim ends.
            tokio::spawn(timeout(CONNECTION_TIMEOUT, connection).map(|_| drop(place)));
        }
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
