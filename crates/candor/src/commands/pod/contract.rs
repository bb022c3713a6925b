//! Reads a function's settings back from the variables that its pod was given.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use candor_api::{Code, FunctionSpec, Runtime};
use candor_runtime::Log;
use candor_runtime::pod::{INSTALLER_VARIABLE, Pod};

use super::Fault;

#[derive(clap::Args)]
pub(super) struct Contract {
    #[arg(long, env = "MOD_NAME")]
    module: String,

    #[arg(long, env = "FUNC_HANDLER")]
    handler: String,

    #[arg(long, env = "FUNC_RUNTIME")]
    runtime: Runtime,

    #[arg(long, env = "FUNC_TIMEOUT")]
    timeout: Option<String>,

    #[arg(long, env = "KUBELESS_INSTALL_VOLUME", default_value = "/kubeless")]
    pub(super) code: PathBuf,
}

impl Contract {
    pub(super) fn spec(&self) -> FunctionSpec {
        FunctionSpec {
            handler: format!("{}.{}", self.module, self.handler),
            runtime: self.runtime.to_string(),
            timeout: self.timeout.clone(),
            ..Default::default()
        }
    }

    pub(super) fn pod(self, log: Log) -> Result<Pod, Fault> {
        Ok(Pod { spec: self.spec(), code: self.code, installer_env: installer_env()?, log })
    }
}

/// In a fixed order, so that each container arrives at the same entry of the cache.
pub(super) fn installer_env() -> Result<Vec<(String, String)>, Fault> {
    let mut variables: BTreeMap<String, String> = match env::var_os(INSTALLER_VARIABLE) {
        None => BTreeMap::new(),
        // The parser's message is left out, since it may quote a credential.
        Some(json) => serde_json::from_slice(json.as_encoded_bytes()).map_err(|_| {
            Fault::new(
                Code::InitFailed,
                format!("{INSTALLER_VARIABLE} is not a JSON object of strings"),
                "remove it from the function's env, as the operator sets it",
            )
        })?,
    };
    variables.extend(
        env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        }),
    );
    Ok(variables.into_iter().collect())
}
