//! `candor pod model`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use candor_api::Code;
use candor_api::model::{Address, Node, Protocol};
use candor_api::pin::Pin;
use candor_runtime::model::pod::Serving;
use candor_runtime::native::Pod;
use candor_runtime::pod::listen_everywhere;
use tokio::net::TcpListener;

use super::contract::installer_env;
use super::{Fault, log, pin, unless_stopped};
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Model {
    /// The unit of the graph, as JSON
    #[arg(long, env = "CANDOR_UNIT", hide_env_values = true)]
    unit: String,

    #[arg(long, env = "CANDOR_PROTOCOL", default_value = "seldon", value_parser = protocol)]
    protocol: Protocol,

    #[arg(long, default_value = "/mnt/models")]
    model_dir: PathBuf,

    #[arg(long, env = "PREDICTIVE_UNIT_METRICS_SERVICE_PORT")]
    metrics_port: Option<u16>,

    /// Install what the model needs, and end
    #[arg(long)]
    pub(super) install_only: bool,

    /// Seconds to go on accepting calls after SIGTERM
    #[arg(long, hide = true, default_value_t = 5)]
    linger: u64,
}

impl Model {
    fn pod(&self) -> Result<(Pod, Address), Fault> {
        let unreadable = |cause: String| {
            let summary = format!("cannot read CANDOR_UNIT: {cause}");
            Fault::new(Code::ApplicationCrashed, summary, "leave it to the operator to set")
        };
        let node: Node =
            serde_json::from_str(&self.unit).map_err(|error| unreadable(error.to_string()))?;
        let address = node.address.clone().ok_or_else(|| unreadable("it has no address".into()))?;
        let (folder, protocol) = (self.model_dir.clone(), self.protocol);
        Ok((Pod { node, folder, protocol, installer_env: installer_env()? }, address))
    }

    pub(super) async fn install(self) -> Result<Option<Pin>, Fault> {
        pin::packages("model", self.pod()?.0.install(&log()).await)
    }

    pub(super) async fn run(self, signals: &mut Signals) -> Result<(), Fault> {
        let ((pod, address), log) = (self.pod()?, log());
        let load = async { pod.load(&log).await.map_err(|error| Fault::of_start("model", error)) };
        let Some(loaded) = unless_stopped(load, signals).await.transpose()? else {
            return Ok(());
        };

        // Only now, since an open port tells the probe that the model is ready.
        let ((rest, rest_port), (grpc, grpc_port)) =
            (listen(address.http_port)?, listen(address.grpc_port)?);
        let mut listeners = vec![rest, grpc];
        if let Some(port) = self.metrics_port.filter(|port| ![rest_port, grpc_port].contains(port))
        {
            listeners.push(listen(port)?.0);
        }
        output::progress(format!("serving on port {rest_port} for REST and {grpc_port} for gRPC"));
        let linger = Duration::from_secs(self.linger);
        loaded.serve(Serving { listeners, stop: signals.next(), linger, log }).await;
        Ok(())
    }
}

fn protocol(name: &str) -> serde_json::Result<Protocol> {
    serde_json::from_value(name.into())
}

fn listen(port: u16) -> Result<(TcpListener, u16), Fault> {
    let (listener, address) = listen_everywhere(port).map_err(|error| {
        let is_taken = error.kind() == ErrorKind::AddrInUse;
        Fault::new(
            if is_taken { Code::PortConflict } else { Code::ApplicationCrashed },
            format!("cannot listen on port {port}: {error}"),
            "give the model's container ports above 1023 that no other container uses",
        )
    })?;
    Ok((listener, address.port()))
}
