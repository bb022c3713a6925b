//! `candor activator`: scales workloads on demand, and holds calls while one wakes.

use candor_activator::READY_PORT;
use candor_runtime::pod::listen_everywhere;

use crate::cluster::Cluster;
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor activator --pod candor-activator-7d9c5-x2k4f")]
pub(crate) struct Activator {
    /// The name of its own pod
    #[arg(long, env = "POD_NAME")]
    pod: String,

    #[command(flatten)]
    cluster: Cluster,
}

impl Activator {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        output::log_as_json();
        let mut signals = Signals::listen()?;
        let client = self.cluster.connect().await?;
        let listen = |port| listen_everywhere(port).map(|(listener, _)| listener);
        let activator = candor_activator::Activator { client, pod: self.pod, listen };
        let failed =
            |error| Failure::unable(format!("cannot listen on port {READY_PORT}: {error}"));
        activator.run(signals.next()).await.map_err(failed)
    }
}
