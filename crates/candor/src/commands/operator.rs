//! `candor operator`: what `install` runs on the cluster.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::failure::Failure;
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

    #[command(flatten)]
    cluster: Cluster,
}

impl Operator {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let log = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
        log.log_internal_errors(false).with_writer(std::io::stderr).init();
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
        candor_operator::Operator { client, image: self.image, identity, listener }
            .run(signals.next())
            .await;
        Ok(())
    }
}
