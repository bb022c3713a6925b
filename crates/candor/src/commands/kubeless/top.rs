//! `candor function top`: adds up the metrics of each function's pods.

use std::collections::BTreeMap;
use std::time::Duration;

use candor_api::Kind;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;

use crate::cluster::{self, Cluster, Target, failed};
use crate::failure::Failure;
use crate::format::{self, Format};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  candor function top -f orders\n\nCounts what the running pods have served since they started."
)]
pub(super) struct Top {
    /// Only this function
    #[arg(short, long, value_name = "NAME", value_parser = cluster::parse_name)]
    function: Option<String>,

    /// Print the figures for programs
    #[arg(short, long = "output", visible_alias = "out", value_name = "FORMAT")]
    out: Option<Format>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
struct Totals {
    calls: f64,
    failures: f64,
    seconds: f64,
}

/// By function, then by method.
type Figures = BTreeMap<String, BTreeMap<String, Totals>>;

impl Top {
    pub(super) async fn run(self, cluster: &Cluster) -> Result<(), Failure> {
        let client = cluster.connect().await?;
        let namespace = client.default_namespace();
        let functions = match &self.function {
            Some(name) => vec![Target::new(Kind::Function, name).get(&client).await?],
            None => {
                cluster::list(&client, Kind::Function, Some(namespace), &Default::default()).await?
            }
        };
        let mut figures: Figures =
            functions.iter().map(|function| (function.name_any(), BTreeMap::new())).collect();

        let params = ListParams::default()
            .labels("created-by=kubeless,function")
            .fields("status.phase=Running");
        let pods = Api::<Pod>::default_namespaced(client.clone()).list(&params).await;
        let pods = pods.map_err(|error| failed(format!("list pods in {namespace}"), &error))?;
        let function_of = |pod: &Pod| {
            pod.labels().get("function").filter(|name| figures.contains_key(*name)).cloned()
        };
        let pods = Vec::from_iter(pods.iter().filter_map(|pod| Some((function_of(pod)?, pod))));
        let mut scrapes = stream::iter(&pods)
            .map(async |(function, pod)| (function, scrape(&client, pod).await))
            .buffered(16);
        let mut outcome = Ok(());
        while let Some((function, scraped)) = scrapes.next().await {
            match scraped {
                Ok(text) => add(figures.entry(function.clone()).or_default(), &text),
                // The others' figures are still worth having.
                Err(failure) => {
                    failure.report();
                    outcome = Err(Failure::REPORTED);
                }
            }
        }
        self.print(namespace, &figures).and(outcome)
    }

    fn print(&self, namespace: &str, figures: &Figures) -> Result<(), Failure> {
        if let Some(format) = self.out {
            let entry =
                |(name, methods)| json!({"name": name, "namespace": namespace, "methods": methods});
            return format.print(&Vec::from_iter(figures.iter().map(entry)));
        }
        let mut rows = Vec::new();
        for (function, methods) in figures {
            rows.extend(
                methods.is_empty().then(|| vec![function.clone(), String::new(), "0".into()]),
            );
            for (method, Totals { calls, failures, seconds }) in methods {
                let mean = format!("{:.3}", seconds / calls.max(1.0));
                rows.push(vec![
                    function.clone(),
                    method.clone(),
                    calls.to_string(),
                    failures.to_string(),
                    mean,
                ]);
            }
        }
        format::print_table(
            &["NAME", "METHOD", "CALLS", "FAILURES", "MEAN SECONDS"],
            rows,
            "functions",
        )
    }
}

async fn scrape(client: &Client, pod: &Pod) -> Result<String, Failure> {
    let port = pod.annotations().get("prometheus.io/port").and_then(|port| port.parse().ok());
    let destination = format!("pods/{}:{}", pod.name_any(), port.unwrap_or(8080_u16));
    let action = format!("read the metrics of pod/{}", pod.name_any());
    let request = cluster::proxy(client, &destination, "metrics", Default::default(), None);
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(answer)) if answer.status().is_success() => {
            Ok(String::from_utf8_lossy(answer.body()).into_owned())
        }
        Ok(Ok(answer)) => {
            Err(Failure::workload(format!("cannot {action}: it answered {}", answer.status())))
        }
        Ok(Err(error)) => Err(failed(action, &error)),
        Err(_) => Err(Failure::workload(format!("cannot {action}: no answer in {PATIENCE:?}"))),
    }
}

/// Adds the samples of a Prometheus text page.
fn add(methods: &mut BTreeMap<String, Totals>, page: &str) {
    for line in page.lines() {
        let total: fn(&mut Totals) -> &mut f64 = match line.split(['{', ' ']).next() {
            Some("function_calls_total") => |totals| &mut totals.calls,
            Some("function_failures_total") => |totals| &mut totals.failures,
            Some("function_duration_seconds_sum") => |totals| &mut totals.seconds,
            _ => continue,
        };
        let method = line.split_once("method=\"").and_then(|(_, rest)| rest.split('"').next());
        if let Some(value) = line.rsplit(' ').next().and_then(|value| value.parse::<f64>().ok()) {
            *total(methods.entry(method.unwrap_or_default().to_owned()).or_default()) += value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_up_pods_by_method() {
        let page = "# TYPE function_calls counter\nfunction_calls_total{method=\"GET\"} 3\n\
            function_failures_total{method=\"GET\"} 1\nfunction_duration_seconds_sum{method=\"GET\"} 0.25\n\
            function_duration_seconds_bucket{le=\"1\",method=\"GET\"} 3\n";
        let mut methods = BTreeMap::new();
        add(&mut methods, page);
        add(&mut methods, page);
        assert_eq!(
            methods,
            [("GET".to_owned(), Totals { calls: 6.0, failures: 2.0, seconds: 0.5 })].into()
        );
    }
}
