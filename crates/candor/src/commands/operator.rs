//! `candor operator`: what `install` runs on the cluster.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use candor_api::Kind;
use tokio::net::TcpListener;

use crate::cluster::{Cluster, parse_kind};
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Operator {
    /// Candor's own image, for the pods that the operator plans
    #[arg(long)]
    image: String,

    /// Its name in the leader election [default: a unique one]
    #[arg(long, env = "POD_NAME")]
    identity: Option<String>,

    /// The port of /metrics, /healthz and /readyz
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// Leave alone a kind that the cluster serves itself; may be repeated
    #[arg(long, value_name = "KIND", value_parser = parse_kind)]
    without: Vec<Kind>,

    #[command(flatten)]
    cluster: Cluster,
}

impl Operator {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        output::log_as_json();
        let mut signals = Signals::listen()?;
        let addresses: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, self.port).into(), (Ipv4Addr::UNSPECIFIED, self.port).into()];
        let listener = TcpListener::bind(&addresses[..]).await.map_err(|error| {
            Failure::unable(format!(
                "cannot listen on port {}: {error}; choose another with --port",
                self.port
            ))
        })?;
        let client = self.cluster.connect().await?;
        let unique =
            || format!("candor-{}-{}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
        let identity = self.identity.unwrap_or_else(unique);
        candor_operator::Operator {
            client,
            image: self.image,
            identity,
            listener,
            without: self.without,
        }
        .run(signals.next())
        .await;
        Ok(())
    }
}
