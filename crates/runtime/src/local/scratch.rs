//! The folder for one run's copies of code, which may hold a project's secrets.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use crate::log::Log;

const PREFIX: &str = "candor-run-";

/// Only this user can enter it. It is removed on drop or, after a kill, by the next run.
pub(super) struct Scratch {
    folder: TempDir,
    /// Tells other runs that the folder is in use. The kernel releases it however we end.
    _lock: File,
}

impl Scratch {
    pub(super) fn new(parent: &Path, log: &Log) -> io::Result<Self> {
        let parent = parent.canonicalize()?;
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
        let lock = File::open(folder.path())?;
        lock.lock_shared()?;
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            let path = entry.path();
            // A folder that cannot be inspected is another user's, or has just been removed.
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && is_abandoned(&path).unwrap_or(false)
                && let Err(error) = fs::remove_dir_all(&path)
            {
                let path = path.display();
                log.warning(format!("cannot remove {path}, which an earlier run left: {error}"));
            }
        }
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn subfolder(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("").tempdir_in(self.folder.path())
    }
}

fn is_abandoned(path: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(path)?;
    let is_ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
    // An empty one may belong to a run that is about to lock it.
    Ok(is_ours && fs::read_dir(path)?.next().is_some() && File::open(path)?.try_lock().is_ok())
}
