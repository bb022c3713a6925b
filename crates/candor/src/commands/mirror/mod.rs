//! `candor mirror`: one node of the image mirror.

use std::net::SocketAddr;
use std::path::PathBuf;

use candor_api::Quantity;
use candor_mirror::Config;
use candor_registry::{AllowedHost, Client, Upstream};
use tokio::sync::watch;

use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor mirror --listen 127.0.0.1:5050 --store /var/cache/candor --upstream docker.io
  candor mirror --listen 0.0.0.0:5050 --store /var/cache/candor \\
    --upstream registry.example=https://10.0.0.2 --peer 10.0.1.1:5050 10.0.1.2:5050")]
pub(crate) struct Mirror {
    /// The address to serve clients, peers and /metrics on
    #[arg(long, value_name = "IP:PORT", value_parser = address)]
    listen: SocketAddr,

    /// The folder for the cache, which no other mirror may use
    #[arg(long, value_name = "DIR")]
    store: PathBuf,

    /// The most that the cache may hold
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = size)]
    store_size: u64,

    /// A registry to mirror; the first answers requests that name none [default URL: https://NAME]
    #[arg(long = "upstream", value_name = "NAME[=URL]", required = true, num_args = 1..)]
    upstreams: Vec<Upstream>,

    /// A private or plain-HTTP host that a registry may name for tokens or downloads
    #[arg(long = "allow-host", value_name = "HOST[:PORT]", num_args = 1.., value_delimiter = ',')]
    allowed_hosts: Vec<AllowedHost>,

    /// The nodes of the mirror, with or without this one
    #[arg(long = "peer", value_name = "IP:PORT", num_args = 1.., value_delimiter = ',', value_parser = address)]
    peers: Vec<SocketAddr>,

    /// This node as the others list it [default: worked out from --listen and --peer]
    #[arg(long, value_name = "IP:PORT", value_parser = address)]
    advertise: Option<SocketAddr>,
}

impl Mirror {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        output::log_as_json();
        let mut signals = Signals::listen()?;
        let names: Vec<_> = self.upstreams.iter().map(Upstream::name).collect();
        if let Some((_, name)) =
            names.iter().enumerate().find(|(place, name)| names[..*place].contains(name))
        {
            return Err(Failure::unable(format!("--upstream names {name} twice; keep one")));
        }
        let (listener, bound) = candor_runtime::listen(self.listen).map_err(|error| {
            Failure::unable(format!(
                "cannot listen on {}: {error}; choose another --listen",
                self.listen
            ))
        })?;
        let config = Config {
            store: self.store,
            store_bytes: self.store_size,
            registries: Client::new(self.upstreams, self.allowed_hosts).map_err(Failure::unable)?,
            peers: watch::channel(self.peers).1,
            address: self.advertise.unwrap_or(bound),
        };
        let mirror = candor_mirror::Mirror::open(config)
            .map_err(|error| Failure::unable(format!("{error}; choose another --store")))?;
        tracing::info!(address = %bound, "listening");
        tokio::select! {
            never = mirror.serve(listener) => match never {},
            () = signals.next() => Ok(()),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "write an IP address and a port, such as 10.0.0.5:5050 or [::]:5050")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse().map(Quantity::units).ok().filter(|bytes| *bytes >= 1_000_000);
    bytes.ok_or("write a size of 1M or more, such as 500Mi or 20Gi")
}
