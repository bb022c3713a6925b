//! `candor check`: finds the mistakes in manifests, without a cluster.

use candor_api::{Problem, Served};
use candor_manifest::{Diagnostic, Loaded, ship_models};
use serde_json::json;

use crate::failure::Failure;
use crate::input::{Input, report};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  candor check shop/ secrets.yaml
  candor check shop/ -p stage=prod -o yaml
  candor check template.yaml --param-file prod.env

Exits with 0 if there are no errors, 1 if there are, and 2 if a path cannot be read.")]
pub(crate) struct Check {
    #[command(flatten)]
    input: Input,

    /// What to print in place of a summary
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The objects as they would be sent to a cluster
    Yaml,
    /// The errors and warnings, for programs
    Json,
}

impl Check {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let input = self.input.for_cluster();
        match self.output {
            None => {
                let mut loaded = input.read()?;
                check_models(&mut loaded);
                output::result(summary(&report(loaded)?))
            }
            Some(Format::Yaml) => output::data(yaml(input.load()?)?),
            Some(Format::Json) => {
                let mut loaded = input.read()?;
                check_models(&mut loaded);
                let report =
                    json!({"valid": !loaded.has_errors(), "diagnostics": loaded.diagnostics});
                output::data(format!("{report:#}\n"))?;
                if loaded.has_errors() { Err(Failure::REPORTED) } else { Ok(()) }
            }
        }
    }
}

/// A local model may be too large for `deploy`, and still serve under `run`.
fn check_models(loaded: &mut Loaded) {
    let models =
        loaded.documents.iter().filter(|it| matches!(it.served, Some(Served::SeldonDeployment(_))));
    for model in models {
        if let Err(error) = ship_models(vec![model.clone()]) {
            let error = error.to_string();
            let (message, hint) = error.split_once("\n  hint: ").unzip();
            let problem = Problem::warning("", message.unwrap_or(&error));
            let problem = Problem { hint: hint.map(str::to_owned), ..problem };
            loaded.diagnostics.push(Diagnostic::about(&model.origin, problem));
        }
    }
}

fn summary(loaded: &Loaded) -> String {
    let count = |number: usize, noun: &str| {
        format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
    };
    let served = loaded.documents.iter().filter(|document| document.served.is_some()).count();
    let mut summary = format!(
        "{} checked: no errors, {}",
        count(served, "object"),
        count(loaded.diagnostics.len(), "warning")
    );
    if let others @ 1.. = loaded.documents.len() - served {
        summary += &format!("; {} of other kinds not checked", count(others, "object"));
    }
    summary
}

fn yaml(loaded: Loaded) -> Result<String, Failure> {
    let documents = ship_models(loaded.documents).map_err(Failure::workload)?;
    let documents = documents.iter().map(|document| serde_saphyr::to_string(&document.value));
    let documents = documents.collect::<Result<Vec<_>, _>>();
    Ok(documents
        .map_err(|error| Failure::unable(format!("cannot write the objects as YAML: {error}")))?
        .join("---\n"))
}
