//! A registry mirror whose nodes relay each blob to each other while it arrives.
//!
//! A request is checked against the `catalog`, which asks the registry what a name stands for.
//! `blobs` then gives it a `transfer` to follow: from the `store`, or one that `fetch` fills from
//! the source that `order` and `pace` decide on.

mod blobs;
mod catalog;
mod fetch;
mod manifest;
mod metrics;
mod order;
mod pace;
mod peers;
mod progress;
mod server;
#[cfg(test)]
mod simulation;
mod sink;
mod sources;
mod store;
mod transfer;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::watch;

pub use progress::Pull;
pub use store::OpenError;

pub struct Config {
    /// A folder that no other mirror uses. It is only a cache.
    pub store: PathBuf,
    pub store_bytes: u64,
    /// The first upstream answers requests that name none.
    pub registries: candor_registry::Client,
    /// In any order, and with or without this node. It may change at any time.
    pub peers: watch::Receiver<Vec<SocketAddr>>,
    /// This node as the others list it. For `0.0.0.0` or `::`, it is worked out from the peers.
    pub address: SocketAddr,
}

/// One node of the mirror. Clones are the same node.
#[derive(Clone)]
pub struct Mirror(Arc<Node>);

struct Node {
    registries: candor_registry::Client,
    catalog: catalog::Catalog,
    store: Arc<store::Store>,
    blobs: blobs::Blobs,
    peers: peers::Peers,
    progress: progress::Progress,
    metrics: metrics::Metrics,
    buffers: server::Buffers,
}

impl Mirror {
    /// Takes over the store. It needs no network.
    pub fn open(config: Config) -> Result<Self, OpenError> {
        Ok(Self(Arc::new(Node {
            registries: config.registries,
            catalog: catalog::Catalog::default(),
            store: Arc::new(store::Store::open(&config.store, config.store_bytes)?),
            blobs: blobs::Blobs::default(),
            peers: peers::Peers::new(config.peers, config.address),
            progress: progress::Progress::default(),
            metrics: metrics::Metrics::default(),
            buffers: server::Buffers::default(),
        })))
    }

    /// Serves clients, peers, health and metrics, and raises the process's limit of open files
    /// for them. The process may end at any moment.
    pub async fn serve(&self, listener: TcpListener) -> Infallible {
        server::serve(&self.0, listener).await
    }

    /// What this node's own clients are pulling, or were until a moment ago. At most 32.
    pub fn pulls(&self) -> Vec<Pull> {
        self.0.progress.pulls()
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
