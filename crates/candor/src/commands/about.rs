//! `candor version`, `completion` and `get-server-config`.

use clap::CommandFactory;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde::Deserialize;
use serde_json::json;

use crate::cluster::{Cluster, failed};
use crate::failure::Failure;
use crate::format::Format;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  candor version -o json")]
pub(crate) struct Version {
    /// Print it for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Version {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let version = env!("CARGO_PKG_VERSION");
        match self.output {
            Some(format) => format.print(&json!({"version": version})),
            None => output::result(format!("candor {version}")),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(candor completion bash)
  candor completion fish > ~/.config/fish/completions/candor.fish")]
pub(crate) struct Completion {
    /// The shell to write a script for
    shell: clap_complete::Shell,
}

impl Completion {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::Arguments::command(),
            "candor",
            &mut script,
        );
        output::data(script)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  candor get-server-config --context prod")]
pub(crate) struct ServerConfig {
    /// Print the runtimes for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Deserialize)]
struct Language {
    #[serde(rename = "ID")]
    id: String,
    versions: Vec<LanguageVersion>,
}

#[derive(Deserialize)]
struct LanguageVersion {
    version: String,
}

impl ServerConfig {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let api = Api::<ConfigMap>::namespaced(self.cluster.connect().await?, "kubeless");
        let unusable = |cause: &dyn std::fmt::Display| {
            Failure::unable(format!(
                "cannot read the runtimes from configmap/kubeless-config in kubeless: {cause}\n  hint: run `candor install`"
            ))
        };
        let config = api
            .get_opt("kubeless-config")
            .await
            .map_err(|error| failed("read the runtimes", &error))?;
        let text = config
            .and_then(|config| config.data?.remove("runtime-images"))
            .ok_or_else(|| unusable(&"they are not there"))?;
        let languages: Vec<Language> =
            serde_json::from_str(&text).map_err(|error| unusable(&error))?;
        let runtimes: Vec<_> = languages
            .iter()
            .flat_map(|language| {
                language.versions.iter().map(|each| format!("{}{}", language.id, each.version))
            })
            .collect();
        match self.output {
            Some(format) => format.print(&json!({"runtimes": runtimes})),
            None => output::result(format!("Runtimes: {}", runtimes.join(", "))),
        }
    }
}
