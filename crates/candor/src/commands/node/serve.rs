//! The mirror of one node of a cluster.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use candor_mirror::{Config, Mirror};
use candor_registry::{AllowedHost, Client, Upstream};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{STORE, peers, progress};
use crate::cluster::Cluster;
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Serve {
    #[arg(long)]
    port: u16,

    #[arg(long)]
    store_bytes: u64,

    #[arg(long)]
    allow_host: Vec<AllowedHost>,

    #[arg(long, env = "NODE_NAME")]
    node: String,

    #[arg(long, env = "NODE_ADDRESS")]
    address: IpAddr,
}

impl Serve {
    pub(super) async fn run(self, upstreams: &[String]) -> Result<(), Failure> {
        output::log_as_json();
        let mut signals = Signals::listen()?;
        let upstreams = upstreams.iter().map(|text| text.parse::<Upstream>());
        let upstreams = upstreams.collect::<Result<_, _>>().map_err(Failure::unable)?;
        let (update, peers) = watch::channel(Vec::new());
        let address = SocketAddr::new(self.address, self.port);
        let mirror = Mirror::open(Config {
            store: STORE.into(),
            store_bytes: self.store_bytes,
            registries: Client::new(upstreams, self.allow_host).map_err(Failure::unable)?,
            peers: peers.clone(),
            address,
        });
        let mirror = mirror.map_err(Failure::unable)?;
        // Not on every address, as a node may have a public one too.
        let for_containerd = listen((Ipv4Addr::LOCALHOST, self.port).into()).await?;
        let for_peers = listen(address).await?;
        // This sends nothing yet, so an absent API server holds nothing up.
        let client = Cluster::default().connect().await?;
        tracing::info!(%address, "listening");
        tokio::select! {
            never = mirror.serve(for_containerd) => match never {},
            never = mirror.serve(for_peers) => match never {},
            () = peers::follow(client.clone(), &update) => {}
            () = progress::report(client, &self.node, &mirror, peers) => {}
            () = signals.next() => {}
        }
        Ok(())
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::unable(format!(
            "cannot listen on {address}: {error}\n  hint: choose another port with `candor install --mirror --mirror-port`"
        ))
    })
}
