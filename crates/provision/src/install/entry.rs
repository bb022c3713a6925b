//! One folder of the cache.
//!
//! It is filled in place, under a lock, because installers write absolute paths into what they
//! install. It counts only once its marker exists, so an interrupted install is started afresh.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};
use tokio::process::Command;

use super::error::{InstallError, io};
use super::inputs::Inputs;
use super::{Job, supervise};
use crate::cache::Key;
use crate::diagnosis::Installer;
use crate::{Notice, blocking};

const MARKER: &str = "complete";
const LOCK_POLL: Duration = Duration::from_millis(50);

/// What an entry holds, and how it is named.
pub(super) struct Recipe {
    /// What is being installed, in the user's words.
    pub(super) subject: &'static str,
    pub(super) installer: Installer,
    pub(super) key: Key,
    pub(super) inputs: Inputs,
}

/// Returns the entry's folder. If it is not complete, first copies the inputs to its `source`
/// folder and runs there the command that `installer` makes for the entry.
pub(super) async fn ensure(
    job: &Job<'_>,
    recipe: Recipe,
    installer: impl FnOnce(&Path) -> Command,
) -> Result<PathBuf, InstallError> {
    let Recipe { subject, installer: tool, mut key, inputs } = recipe;
    let (key, inputs) = blocking(move || inputs.add_to(&mut key).map(|()| (key, inputs))).await?;
    let entry = job.cache_dir.join(tool.to_string()).join(key.finish());
    let marker = entry.join(MARKER);
    if marker.exists() {
        return Ok(entry);
    }
    let lock = lock(job, subject, &entry).await?;
    if marker.exists() {
        return Ok(entry);
    }

    (job.report)(Notice::Progress(format!("installing {subject} for {}", job.interpreter)));
    let folder = entry.clone();
    // The lock goes along, since this work carries on even if our future is dropped.
    let lock = blocking(move || reset(&folder, &inputs).map(|()| lock)).await?;
    let outcome =
        supervise::run(job, subject, tool, surround(job, tool, &entry, installer(&entry))).await;

    let folder = entry.clone();
    blocking(move || {
        let _lock = lock;
        // Leftovers cost only space: nothing reads them, and a new attempt clears them.
        _ = fs::remove_dir_all(if outcome.is_ok() { folder.join("scratch") } else { folder });
        outcome?;
        fs::write(&marker, "").map_err(io("write", &marker))
    })
    .await?;
    (job.report)(Notice::Progress(format!("installed {subject}")));
    Ok(entry)
}

/// Takes the entry's lock, which the kernel releases if we die.
async fn lock(job: &Job<'_>, subject: &str, entry: &Path) -> Result<File, InstallError> {
    let folder = entry.parent().unwrap_or(entry);
    tokio::fs::create_dir_all(folder).await.map_err(io("create", folder))?;
    let path = entry.with_extension("lock");
    let file = File::create(&path).map_err(io("create", &path))?;
    let mut waiting = Some(format!("waiting for another install of {subject}"));
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(io("lock", &path)(error)),
            Err(TryLockError::WouldBlock) => {}
        }
        if let Some(message) = waiting.take() {
            (job.report)(Notice::Progress(message));
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}

fn reset(entry: &Path, inputs: &Inputs) -> Result<(), InstallError> {
    if entry.exists() {
        fs::remove_dir_all(entry).map_err(io("remove", entry))?;
    }
    for folder in [entry.join("source"), entry.join("scratch")] {
        fs::create_dir_all(&folder).map_err(io("create", &folder))?;
    }
    inputs.copy_to(&entry.join("source"))
}

/// Gives the command what both installers need, even where only the cache is writable.
fn surround(job: &Job<'_>, tool: Installer, entry: &Path, mut command: Command) -> Command {
    let (source, scratch) = (entry.join("source"), entry.join("scratch"));
    let is_writable = |folder: &str| access(folder, Access::WRITE_OK).is_ok();
    let own: Vec<_> = command.as_std().get_envs().map(|(name, _)| name.to_owned()).collect();
    let inherited = job.env.iter().filter(|(name, _)| !own.iter().any(|own| own == name.as_str()));
    command.envs(inherited.map(|(name, value)| (name, value)));
    if !job.variable("HOME").is_some_and(|home| is_writable(&home)) {
        match tool {
            Installer::Pip => command.env("PIP_CACHE_DIR", scratch.join("pip")),
            Installer::Npm => command
                .env("npm_config_cache", scratch.join("npm"))
                .env("npm_config_devdir", scratch.join("node-gyp")),
        };
    }
    if !is_writable(&job.variable("TMPDIR").unwrap_or_else(|| "/tmp".into())) {
        command.env("TMPDIR", &scratch);
    }
    if job.variable("RES_OPTIONS").is_none() {
        // With dropped DNS packets and three servers, the resolver's defaults say nothing for 30 s.
        command.env("RES_OPTIONS", "timeout:3 attempts:2");
    }
    let file = match tool {
        Installer::Pip => super::requirements::FILE,
        Installer::Npm => super::npm::FILE,
    };
    command.env("KUBELESS_DEPS_FILE", source.join(file)).current_dir(source);
    command
}
