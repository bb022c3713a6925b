//! Counts a pod's calls for the activator, if its workload scales on demand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use candor_api::scaling::{LOAD_PORT_VARIABLE, Load};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;

use crate::log::Log;
use crate::pod::listen_everywhere;
use crate::server::{Request, Responder, Response, plain};

#[derive(Default)]
pub(crate) struct Counter {
    in_flight: AtomicU32,
    calls: AtomicU64,
}

pub(crate) struct InFlight<'a>(&'a Counter);

impl Counter {
    /// With the port on which to report. It is not the workload's own, which may be public.
    pub(crate) fn if_asked_for(log: &Log) -> Option<(TcpListener, Arc<Self>)> {
        let port = std::env::var(LOAD_PORT_VARIABLE).ok()?;
        match port.parse().map_err(std::io::Error::other).and_then(listen_everywhere) {
            Ok((listener, _)) => Some((listener, Arc::default())),
            Err(error) => {
                log.warning(format!(
                    "cannot report calls on port {port}: {error}; replicas will not follow them until that port is free"
                ));
                None
            }
        }
    }

    pub(crate) fn begin(&self) -> InFlight<'_> {
        self.calls.fetch_add(1, Relaxed);
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Responder for Counter {
    async fn respond(&self, _: Request, _peer: &str) -> Response {
        let load =
            Load { in_flight: self.in_flight.load(Relaxed), calls: self.calls.load(Relaxed) };
        plain(StatusCode::OK, json!(load).to_string())
    }
}
