//! What the mirror exports to Prometheus.

use std::fmt;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Node;
use crate::pace::Detour;
use crate::progress::Pull;
use crate::transfer::Source;

type Counters = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub(crate) struct Metrics {
    received: Counters,
    sent: Counters,
    detours: Counters,
    pub(crate) mismatches: Counter,
}

impl Metrics {
    pub(crate) fn count_received(&self, source: Source, bytes: usize) {
        self.received.get_or_create(&[("source", source.label())]).inc_by(bytes as u64);
    }

    pub(crate) fn sent_to(&self, is_peer: bool) -> Counter {
        self.sent.get_or_create_owned(&[("to", if is_peer { "peer" } else { "client" })])
    }

    pub(crate) fn count_detour(&self, detour: Detour) {
        self.detours.get_or_create(&[("reason", detour.label())]).inc();
    }
}

/// The gauges are made anew each time, so a pull that is over leaves no series behind.
pub(crate) fn render(node: &Node) -> Result<String, fmt::Error> {
    let Metrics { received, sent, detours, mismatches } = &node.metrics;
    let mut all = Registry::with_prefix("candor_mirror");
    all.register("received_bytes", "Bytes of blobs and manifests received", received.clone());
    all.register("sent_bytes", "Bytes of blobs sent", sent.clone());
    all.register("detours", "Times that a transfer changed its source", detours.clone());
    all.register("digest_mismatches", "Blobs that arrived with a wrong digest", mismatches.clone());
    for (name, help, value) in [
        ("store_bytes", "Bytes kept or set aside in the store", node.store.bytes()),
        ("peers", "Entries of the peer list", node.peers.count() as u64),
    ] {
        let gauge: Gauge = Gauge::default();
        gauge.set(signed(value));
        all.register(name, help, gauge);
    }
    let pulls = node.progress.pulls();
    let mut register =
        |name, help, combine: fn(i64, i64) -> i64, figure: fn(&Pull) -> Option<u64>| {
            let family = Family::<[(&str, String); 2], Gauge>::default();
            for (pull, value) in pulls.iter().filter_map(|pull| Some((pull, figure(pull)?))) {
                let source = pull.source.split(' ').next().unwrap_or_default();
                let labels = [("repository", pull.repository.clone()), ("source", source.into())];
                let gauge = family.get_or_create_owned(&labels);
                gauge.set(combine(gauge.get(), signed(value)));
            }
            all.register(name, help, family);
        };
    let sum = i64::saturating_add;
    register("pull_bytes", "Bytes that pulls under way have", sum, |pull| Some(pull.bytes));
    register("pull_size_bytes", "Bytes that they need in all", sum, |pull| Some(pull.total_bytes));
    register("pull_bytes_per_second", "Their rate", sum, |pull| Some(pull.bytes_per_second));
    register("pull_seconds_left", "Their time left", i64::max, |pull| pull.seconds_left);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &all)?;
    Ok(text)
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
