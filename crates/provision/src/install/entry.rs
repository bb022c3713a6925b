//! One folder of the cache.
//!
//! It is filled in place, under a lock, because installers write absolute paths into what they
//! install. It counts only once its marker exists, so an interrupted install is started afresh.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Access, access};
use tokio::process::Command;

use super::error::{InstallError, io};
use super::eviction::{evict_unused, use_if_complete};
use super::inputs::Inputs;
use super::pin::Pinning;
use super::store::{Lookup, Shared};
use super::{Job, supervise};
use crate::cache::Key;
use crate::diagnosis::Installer;
use crate::{Notice, blocking};

pub(super) const MARKER: &str = "complete";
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
/// folder, and then fetches the rest from the cluster's store or else runs there the command that
/// `installer` makes for the entry.
pub(super) async fn ensure(
    job: &Job<'_>,
    recipe: Recipe,
    installer: impl FnOnce(&Path) -> Command,
) -> Result<PathBuf, InstallError> {
    let pinning = Pinning::new(job, (recipe.subject, recipe.installer), &recipe.inputs)?;
    let entry = fill(job, recipe, pinning.as_ref(), installer).await?;
    if let Some(pinning) = pinning {
        pinning.note(job, &entry).await?;
    }
    Ok(entry)
}

async fn fill(
    job: &Job<'_>,
    recipe: Recipe,
    pinning: Option<&Pinning>,
    installer: impl FnOnce(&Path) -> Command,
) -> Result<PathBuf, InstallError> {
    let Recipe { subject, installer: tool, mut key, inputs } = recipe;
    let (key, inputs) = blocking(move || inputs.add_to(&mut key).map(|()| (key, inputs))).await?;
    let folder = job.cache_dir.join(tool.to_string());
    let entry = folder.join(key.finish());
    if use_if_complete(&entry) {
        return Ok(entry);
    }
    let lock = lock(job, subject, &entry).await?;
    if use_if_complete(&entry) {
        return Ok(entry);
    }

    let filling = Arc::new(Filling { entry: entry.clone(), inputs: Arc::new(inputs), _lock: lock });
    let mut shared = Shared::new(job, (subject, tool), &entry, filling.inputs.clone()).await;
    let mut _claim = None;
    if let Some(shared) = &mut shared {
        filling.reset().await?;
        if let Some((pinning, digest)) = pinning.and_then(|it| Some((it, it.digest()?))) {
            if shared.fetch_unpinned(digest).await && pinning.is_met_by(&entry).await? {
                return filling.finish(Ok(())).await.map(|()| entry);
            }
            filling.reset().await?;
        }
        match shared.fetch().await {
            Lookup::Fetched => return filling.finish(Ok(())).await.map(|()| entry),
            Lookup::Missing(claim) => _claim = claim,
        }
    }

    (job.report)(Notice::Progress(format!("installing {subject} for {}", job.interpreter)));
    filling.reset().await?;
    let mut command = surround(job, tool, &entry, installer(&entry));
    if let Some(pinning) = pinning {
        pinning.constrain(&entry, &mut command)?;
    }
    let mut outcome = supervise::run(job, subject, tool, command).await;
    if let Some(pinning) = pinning {
        outcome = pinning.check(&entry, outcome).await;
    }
    filling.finish(outcome).await?;
    (job.report)(Notice::Progress(format!("installed {subject}")));
    if let Some(shared) = shared {
        shared.offer().await;
    }
    blocking(move || evict_unused(&folder)).await;
    Ok(entry)
}

/// An entry under its lock. Disk work takes it along, since that carries on even if our future is
/// dropped.
struct Filling {
    entry: PathBuf,
    inputs: Arc<Inputs>,
    _lock: File,
}

impl Filling {
    async fn reset(self: &Arc<Self>) -> Result<(), InstallError> {
        let filling = Arc::clone(self);
        blocking(move || reset(&filling.entry, &filling.inputs)).await
    }

    async fn finish(
        self: Arc<Self>,
        outcome: Result<(), InstallError>,
    ) -> Result<(), InstallError> {
        blocking(move || {
            let (entry, marker) = (&self.entry, self.entry.join(MARKER));
            // Leftovers cost only space: nothing reads them, and a new attempt clears them.
            _ = fs::remove_dir_all(if outcome.is_ok() {
                entry.join("scratch")
            } else {
                entry.clone()
            });
            outcome?;
            fs::write(&marker, "").map_err(io("write", &marker))?;
            use_if_complete(entry);
            Ok(())
        })
        .await
    }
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
