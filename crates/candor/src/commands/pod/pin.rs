//! How an init container keeps to its revision's pin, or reports what it resolved as a new one.

use std::path::Path;

use candor_api::Code;
use candor_api::pin::{FILE_VARIABLE, FIX, Pin};
use candor_provision::{PinnedError, cache_dir, download_pinned, installed_pin, read_pin};
use candor_runtime::StartError;

use super::{Fault, log};

/// None unless the operator has asked this container for a pin.
fn mounted() -> Option<Result<Option<Pin>, Fault>> {
    let file = std::env::var(FILE_VARIABLE).ok()?;
    Some(read_pin(file.as_ref()).map_err(|error| {
        let fix = "run `candor rollout restart`, which makes a new pin";
        Fault::new(Code::InitFailed, format!("cannot read {file}: {error}"), fix)
    }))
}

/// Fills `destination` with the files that the revision's first ready pod got from `download`.
pub(super) async fn files(
    subject: &str,
    destination: &Path,
    download: impl AsyncFnOnce(&Path) -> Result<(), Fault>,
) -> Result<Option<Pin>, Fault> {
    let Some(wanted) = mounted().transpose()? else {
        return download(destination).await.map(|()| None);
    };
    let log = log();
    let report = |notice| log.notice(notice);
    let pinned = download_pinned(destination, wanted.as_ref(), download, &report).await;
    pinned.map(Some).map_err(|error| match error {
        PinnedError::Download(fault) => fault,
        PinnedError::Changed(how) => Fault::new(
            Code::ContentChanged,
            format!("the {subject}'s files are not those that this revision first ran: {how}"),
            FIX,
        ),
        PinnedError::Disk(error) => Fault::new(
            Code::InitFailed,
            format!("cannot put the {subject} in {}: {error}", destination.display()),
            "check that the volume is writable, and the node's free space",
        ),
    })
}

/// The pin that an install has kept to, or else one of what it chose.
pub(super) fn packages(
    workload: &str,
    installed: Result<(), StartError>,
) -> Result<Option<Pin>, Fault> {
    if let Err(error) = installed {
        let is_changed = matches!(&error, StartError::Install(error) if error.is_change());
        let mut fault = Fault::of_start(workload, error);
        if is_changed {
            fault.words.code = Code::ContentChanged;
        }
        return Err(fault);
    }
    match mounted().transpose()? {
        Some(None) => installed_pin(&cache_dir()).map_err(|error| {
            let summary = format!("cannot tell which versions were installed: {error}");
            Fault::new(Code::InitFailed, summary, "delete the pod, so that another takes its place")
        }),
        pin => Ok(pin.flatten()),
    }
}
