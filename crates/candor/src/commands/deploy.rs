//! `candor deploy`: applies manifests, and ends with their addresses or the cause.

use std::time::Duration;

use candor_manifest::{Document, ship_models};

use crate::cluster::Cluster;
use crate::delivery::{self, Ending, Kept, Plan};
use crate::failure::Failure;
use crate::format::Format;
use crate::input::{Fitted, Input};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor deploy shop/
  candor deploy shop/ secrets.yaml -p stage=prod -n prod --timeout 10m
  candor deploy template.yaml --param-file prod.env -p REPLICAS=3

Exits with 0 once everything is ready, 1 if a manifest is wrong or a workload is stuck or late,
and 2 if the cluster or the operator is out of reach.")]
pub(crate) struct Deploy {
    #[command(flatten)]
    input: Input,

    /// How long to wait for the objects to be ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = delivery::parse_duration)]
    timeout: Duration,

    /// Print each object's outcome for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    cluster: Cluster,
}

impl Deploy {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let Fitted { documents, templates, superseded } =
            self.input.for_cluster().load_for(&self.cluster).await?;
        let documents = ship_models(documents).map_err(Failure::workload)?;
        documents
            .iter()
            .filter_map(|document| document.served.as_ref())
            .try_for_each(delivery::check_size)?;
        let routes: Vec<_> = documents.iter().filter_map(route).collect();
        let plan = Plan::new(documents, self.cluster.namespace.as_deref())?.superseding(superseded);
        let ending = Ending { timeout: self.timeout, format: self.output };
        let client = self.cluster.connect().await?;
        templates.iter().try_for_each(|(_, kept)| kept.check_replacement())?;
        templates.iter().for_each(|(template, _)| Kept::announce_new(template));
        delivery::deliver(&client, &plan, ending).await?;
        routes.iter().for_each(output::progress);
        templates.iter().for_each(|(template, kept)| kept.announce(template));
        Ok(())
    }
}

/// Where an Ingress is called, which for a Route may be written nowhere in the input.
fn route(Document { value, .. }: &Document) -> Option<String> {
    let name = value["metadata"]["name"].as_str().filter(|_| value["kind"] == "Ingress")?;
    let rule = &value["spec"]["rules"][0];
    let (host, path) = (rule["host"].as_str()?, rule["http"]["paths"][0]["path"].as_str()?);
    let scheme = if value["spec"]["tls"][0].is_null() { "http" } else { "https" };
    Some(format!("ingress/{name} is for {scheme}://{host}{path}"))
}
