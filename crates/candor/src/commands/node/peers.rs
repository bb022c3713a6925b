//! Follows the other nodes' mirrors, through the endpoints of their Service.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use candor_api::causes;
use futures::StreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client};
use tokio::sync::watch;

use super::NAME;

/// While the API server is away, the last list stands.
pub(super) async fn follow(client: Client, peers: &watch::Sender<Vec<SocketAddr>>) {
    let ours = watcher::Config::default().labels(&format!("kubernetes.io/service-name={NAME}"));
    let (slices, writer) = reflector::store();
    let events = watcher(Api::<EndpointSlice>::default_namespaced(client), ours.any_semantic());
    let mut events = std::pin::pin!(events.default_backoff().reflect(writer));
    while let Some(event) = events.next().await {
        match event {
            Ok(_) => {
                let all: BTreeSet<_> = slices.state().iter().flat_map(|it| ready(it)).collect();
                let all = Vec::from_iter(all);
                if *peers.borrow() != all {
                    tracing::info!(count = all.len(), "the peers changed");
                    peers.send_replace(all);
                }
            }
            Err(error) => tracing::warn!(
                error = causes(&error),
                "cannot follow the peers; serving with those that are known"
            ),
        }
    }
}

fn ready(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok());
    let endpoints = slice.endpoints.iter();
    endpoints
        .filter(|it| it.conditions.as_ref().is_none_or(|it| it.ready != Some(false)))
        .filter_map(|it| Some((it.addresses.first()?.parse::<IpAddr>().ok()?, port?).into()))
        .collect()
}
