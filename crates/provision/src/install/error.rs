//! Why an install failed.

use std::io;
use std::path::{Path, PathBuf};

use crate::diagnosis::{Cause, Diagnosis, Installer};

/// A function's dependencies could not be installed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct InstallError(#[from] Failure);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(
        "cannot install {subject}, because {}{}\n{}  hint: {}",
        diagnosis.cause.summary(),
        diagnosis.package.as_ref().map(|name| format!(" ({name})")).unwrap_or_default(),
        diagnosis.lines.iter().map(|line| format!("  {installer}: {line}\n")).collect::<String>(),
        diagnosis.cause.hint(*installer)
    )]
    Installer { subject: &'static str, installer: Installer, diagnosis: Diagnosis },
    #[error(
        "the packages of {subject} that this revision first ran can no longer be had\n  {reason}\n  hint: {}",
        candor_api::pin::FIX
    )]
    Changed { subject: &'static str, reason: String },
    #[error("cannot install package.json: {0}\n  hint: correct package.json")]
    PackageJson(String),
    #[error(
        "cannot {verb} {path:?}: {error}\n  hint: check its permissions and the free space; CANDOR_CACHE_DIR moves the cache"
    )]
    Io { verb: &'static str, path: PathBuf, error: io::Error },
}

impl InstallError {
    /// Why it failed.
    pub fn cause(&self) -> Cause {
        match &self.0 {
            Failure::Installer { diagnosis, .. } => diagnosis.cause,
            Failure::PackageJson(_) => Cause::InvalidFile,
            Failure::Io { error, .. } if error.kind() == io::ErrorKind::StorageFull => {
                Cause::DiskFull
            }
            Failure::Io { .. } | Failure::Changed { .. } => Cause::Unknown,
        }
    }

    /// Whether the index no longer has the versions that a pin asks for.
    pub fn is_change(&self) -> bool {
        matches!(self.0, Failure::Changed { .. })
    }

    /// True when the install itself failed, false when this machine could not attempt it.
    pub fn is_workload_fault(&self) -> bool {
        !matches!(self.0, Failure::Io { .. })
            && !matches!(self.cause(), Cause::InstallerMissing | Cause::DiskFull)
    }
}

/// Names the step and path of an I/O error.
pub(super) fn io<E: Into<io::Error>>(
    verb: &'static str,
    path: &Path,
) -> impl FnOnce(E) -> InstallError {
    move |error| Failure::Io { verb, path: path.into(), error: error.into() }.into()
}
