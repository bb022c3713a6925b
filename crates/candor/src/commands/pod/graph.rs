//! `candor pod execute` and `candor pod split`.

use std::io::ErrorKind;
use std::time::Duration;

use candor_api::Code;
use candor_api::model::stop::GRACE_VARIABLE;
use candor_api::model::{GRPC_PORT, HTTP_PORT};
use candor_runtime::model::pod::Serving;
use candor_runtime::pod::listen_everywhere;
use serde::de::DeserializeOwned;

use super::{Fault, log};
use crate::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Ports {
    #[arg(long, default_value_t = HTTP_PORT)]
    port: u16,

    #[arg(long, default_value_t = GRPC_PORT)]
    grpc_port: u16,

    /// Seconds to go on accepting calls after SIGTERM
    #[arg(long, hide = true, default_value_t = 5)]
    linger: u64,

    /// Seconds from SIGTERM until the pod is killed
    #[arg(long, hide = true, env = GRACE_VARIABLE, default_value_t = 30)]
    grace: u64,
}

impl Ports {
    pub(super) async fn execute(self, signals: &mut Signals) -> Result<(), Fault> {
        let graph = from_variable("CANDOR_GRAPH")?;
        let grace = Duration::from_secs(self.grace);
        self.listen(signals.next())?.execute(&graph, grace).await.map_err(misconfigured)
    }

    pub(super) async fn split(self, signals: &mut Signals) -> Result<(), Fault> {
        let split = from_variable("CANDOR_SPLIT")?;
        self.listen(signals.next())?.split(&split).await.map_err(misconfigured)
    }

    fn listen<S>(self, stop: S) -> Result<Serving<S>, Fault> {
        let listen = |port| {
            listen_everywhere(port).map(|(listener, _)| listener).map_err(|error| {
                let is_taken = error.kind() == ErrorKind::AddrInUse;
                Fault::new(
                    if is_taken { Code::PortConflict } else { Code::ApplicationCrashed },
                    format!("cannot listen on port {port}: {error}"),
                    "move the container that uses this port to another",
                )
            })
        };
        let listeners = vec![listen(self.port)?, listen(self.grpc_port)?];
        Ok(Serving { listeners, stop, linger: Duration::from_secs(self.linger), log: log() })
    }
}

pub(super) fn from_variable<T: DeserializeOwned>(name: &str) -> Result<T, Fault> {
    let json = std::env::var(name).map_err(|error| error.to_string());
    json.and_then(|json| serde_json::from_str(&json).map_err(|error| error.to_string())).map_err(
        |cause| {
            let summary = format!("cannot read {name}: {cause}");
            Fault::new(Code::ApplicationCrashed, summary, "leave it to the operator to set")
        },
    )
}

fn misconfigured(summary: String) -> Fault {
    Fault::new(
        Code::ApplicationCrashed,
        summary,
        "correct the predictor's graph or svcOrchSpec.env",
    )
}
