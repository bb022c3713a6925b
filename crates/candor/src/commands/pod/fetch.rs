//! `candor pod fetch`: puts a unit's model on the pod's volume.

use std::env;
use std::path::{Path, PathBuf};

use candor_api::model::ModelUri;
use candor_api::pin::Pin;
use candor_api::{Code, quoted};
use candor_provision::fetch_model;

use super::prepare::leave_binary;
use super::{Fault, log, pin};

#[derive(clap::Args)]
pub(super) struct Fetch {
    /// The unit's `modelUri`
    uri: String,

    /// The folder to fill
    destination: PathBuf,

    /// Also put this binary where the model's container can run it
    #[arg(long)]
    with_binary: bool,

    #[arg(long, hide = true, default_value = "/candor-run")]
    run_dir: PathBuf,
}

impl Fetch {
    pub(super) async fn run(self) -> Result<Option<Pin>, Fault> {
        if let Some(path) = ModelUri::parse(&self.uri).relative() {
            return Err(Fault::new(
                Code::InitFailed,
                format!("the model {} is a relative path, which a pod cannot read", quoted(path)),
                "send the manifest with `candor deploy`, which ships the folder, or use a bucket",
            ));
        }
        let variables = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let log = log();
        let report = |notice| log.notice(notice);
        let download = async |folder: &Path| {
            Ok(fetch_model(&self.uri, &variables, Path::new("/"), folder, &report).await?)
        };
        let pin = pin::files("model", &self.destination, download).await?;
        if self.with_binary {
            leave_binary(&self.run_dir)?;
        }
        Ok(pin)
    }
}
