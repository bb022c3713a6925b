//! `candor pod prepare`: fills the pod's volumes.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use candor_api::pin::Pin;
use candor_api::{Code, FunctionSpec};
use candor_provision::unpack;
use candor_runtime::StartError;

use super::{Contract, Fault, log, pin};

#[derive(clap::Args)]
pub(super) struct Prepare {
    #[command(flatten)]
    contract: Contract,

    /// The Function's `function-content-type`
    #[arg(long, value_name = "TYPE")]
    content_type: String,

    /// The Function's `checksum`
    #[arg(long, value_name = "SUM")]
    checksum: Option<String>,

    /// The digest that the mounted source must have
    #[arg(long)]
    revision: String,

    #[arg(long, hide = true, default_value = "/candor-source")]
    source_dir: PathBuf,

    #[arg(long, hide = true, default_value = "/candor-run")]
    run_dir: PathBuf,
}

impl Prepare {
    pub(super) async fn run(self) -> Result<Option<Pin>, Fault> {
        let (function, deps) = (self.source_dir.join("function"), self.source_dir.join("deps"));
        let spec = FunctionSpec {
            function: read(&function)?,
            deps: deps.exists().then(|| read(&deps)).transpose()?,
            function_content_type: Some(self.content_type),
            checksum: self.checksum.filter(|checksum| !checksum.is_empty()),
            ..self.contract.spec()
        };
        let (found, wanted) = (spec.revision(), self.revision);
        if found != wanted {
            return Err(Fault::new(
                Code::InitFailed,
                format!("the mounted code is revision {found}, but this pod is for {wanted}"),
                "wait, as the volume catches up or a newer pod takes over; change code only through the Function",
            ));
        }
        leave_binary(&self.run_dir)?;
        let log = log();
        let report = |notice| log.notice(notice);
        let download = async |folder: &Path| {
            Ok(unpack(&spec, folder, &report).await.map_err(StartError::from)?)
        };
        pin::files("function", &self.contract.code, download).await
    }
}

fn read(file: &Path) -> Result<String, Fault> {
    fs::read_to_string(file).map_err(|error| {
        Fault::new(
            Code::InitFailed,
            format!("cannot read {}: {error}", file.display()),
            "delete the function's ConfigMap, so that the operator makes it again",
        )
    })
}

pub(super) fn leave_binary(folder: &Path) -> Result<(), Fault> {
    copy_self(folder).map_err(|error| {
        Fault::new(
            Code::InitFailed,
            format!("cannot copy Candor to {}: {error}", folder.display()),
            "check that the volume is writable, and the node's free space",
        )
    })
}

/// Renames the copy into place, since a binary that is running cannot be written.
fn copy_self(folder: &Path) -> io::Result<()> {
    let partial = folder.join("candor.partial");
    // The pod's code may have left a link there, for a later run of this to follow.
    match fs::remove_file(&partial) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => fs::copy(env::current_exe()?, &partial)?,
    };
    fs::rename(partial, folder.join("candor"))
}
