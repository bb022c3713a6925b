//! What `/metrics` shows. It names no namespace, since anyone may read it.

use std::fmt;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::shelf::Shelf;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub(crate) struct Metrics {
    requests: Family<[(&'static str, String); 2], Counter>,
}

impl Metrics {
    pub(crate) fn count(&self, verb: &str, status: StatusCode) {
        self.requests
            .get_or_create(&[("verb", verb.into()), ("code", status.as_str().into())])
            .inc();
    }

    pub(crate) fn text(&self, shelf: &Shelf) -> Result<String, fmt::Error> {
        let used = ConstGauge::new(shelf.ledger.lock().charged_bytes() as f64);
        let mut registry = Registry::with_prefix("candor_store");
        registry.register("requests", "Requests, by their answer", self.requests.clone());
        registry.register("evictions", "Entries dropped to make room", shelf.evictions.clone());
        registry.register("used_bytes", "What counts against the capacity", used);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}
