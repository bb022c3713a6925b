//! `candor store`: keeps installed dependencies for a cluster's pods.

use std::path::PathBuf;
use std::sync::Arc;

use candor_api::store::PORT;
use candor_runtime::pod::listen_everywhere;

use crate::cluster::Cluster;
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor store --folder /store --capacity 8589934592")]
pub(crate) struct Store {
    /// Where to keep the entries
    #[arg(long, value_name = "DIR")]
    folder: PathBuf,

    /// How much to keep
    #[arg(long, value_name = "BYTES")]
    capacity: u64,

    #[command(flatten)]
    cluster: Cluster,
}

impl Store {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        output::log_as_json();
        let mut signals = Signals::listen()?;
        let client = self.cluster.connect().await?;
        let store = candor_store::Store::open(&self.folder, self.capacity, client);
        let store = store.map_err(|error| {
            Failure::unable(format!(
                "cannot open {}: {error}\n  hint: check its permissions and the free space",
                self.folder.display()
            ))
        })?;
        let (listener, _) = listen_everywhere(PORT)
            .map_err(|error| Failure::unable(format!("cannot listen on port {PORT}: {error}")))?;
        tokio::select! {
            never = Arc::new(store).serve(listener) => match never {},
            () = signals.next() => Ok(()),
        }
    }
}
