//! `candor autoscale`: edits the autoscaler that a Function describes.

use candor_api::{Kind, Quantity, quoted};
use serde_json::{Value, json};

use super::{Listing, Write, remove_from_spec, set};
use crate::cluster::Cluster;
use crate::failure::Failure;

const FIELD: &str = "horizontalPodAutoscaler";
const EXAMPLES: &str = "\
Examples:
  candor autoscale create orders --min 2 --max 10 --metric cpu --value 70
  candor autoscale list
  candor autoscale delete orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Autoscale {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Scale the named function by a metric
    #[command(after_help = EXAMPLES)]
    Create {
        #[command(flatten)]
        write: Write,
        #[command(flatten)]
        rule: Rule,
    },
    /// List the functions that scale by a metric
    #[command(visible_alias = "ls")]
    #[command(after_help = EXAMPLES)]
    List(Listing),
    /// Stop scaling the named function
    #[command(after_help = EXAMPLES)]
    Delete(Write),
}

#[derive(clap::Args)]
struct Rule {
    /// The fewest replicas
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..))]
    min: i32,

    /// The most replicas
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..))]
    max: i32,

    /// What to scale by
    #[arg(long, default_value = "cpu")]
    metric: Metric,

    /// The metric's target
    #[arg(long)]
    value: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Metric {
    /// Percent of the CPU request
    Cpu,
    /// Calls a second, which a custom metrics adapter must serve as `function_calls`
    Qps,
}

impl Autoscale {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let cluster = &self.cluster;
        match self.verb {
            Verb::Create { write, rule } => {
                let autoscaler = rule.autoscaler(&write.name).map_err(Failure::unable)?;
                let edit = |function: &mut _| {
                    set(function, &["spec", FIELD], Some(&autoscaler));
                    Ok(())
                };
                write.update(cluster, Kind::Function, edit).await
            }
            Verb::Delete(write) => {
                let edit = |function: &mut _| match remove_from_spec(function, FIELD) {
                    Some(autoscaler) if is_set(&autoscaler) => Ok(()),
                    _ => Err(Failure::workload(format!(
                        "function/{} has no autoscaler\n  hint: `candor autoscale list` shows which do",
                        write.name
                    ))),
                };
                write.update(cluster, Kind::Function, edit).await
            }
            Verb::List(listing) => {
                let mut functions =
                    listing.objects(&cluster.connect().await?, Kind::Function).await?;
                functions.retain(|function| is_set(&function.data["spec"][FIELD]));
                let columns = [
                    ("MIN", "/spec/horizontalPodAutoscaler/spec/minReplicas"),
                    ("MAX", "/spec/horizontalPodAutoscaler/spec/maxReplicas"),
                    ("REPLICAS", "/status/replicas"),
                ];
                listing.print(functions, &columns, "autoscalers")
            }
        }
    }
}

/// Kubeless's clients store an empty autoscaler in every Function.
fn is_set(autoscaler: &Value) -> bool {
    autoscaler["spec"]["maxReplicas"].as_i64().is_some_and(|most| most > 0)
}

impl Rule {
    fn autoscaler(&self, function: &str) -> Result<Value, String> {
        let Self { min, max, value, .. } = self;
        if max < min {
            return Err(format!(
                "--max is {max}, which is below --min\n  hint: give --max {min} or more"
            ));
        }
        let metric = match self.metric {
            Metric::Cpu => {
                let percent =
                    value.trim_end_matches('%').parse::<i32>().ok().filter(|percent| *percent > 0);
                let percent = percent
                    .ok_or(format!("--value {} is not a percentage, such as 70", quoted(value)))?;
                let target = json!({"type": "Utilization", "averageUtilization": percent});
                json!({"type": "Resource", "resource": {"name": "cpu", "target": target}})
            }
            Metric::Qps => {
                value.parse::<Quantity>().map_err(|error| format!("--value: {error}"))?;
                json!({"type": "Object", "object": {
                    "metric": {"name": "function_calls"},
                    "describedObject": {"apiVersion": "v1", "kind": "Service", "name": function},
                    "target": {"type": "Value", "value": value},
                }})
            }
        };
        Ok(json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": function},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": function},
                "minReplicas": min,
                "maxReplicas": max,
                "metrics": [metric],
            },
        }))
    }
}
