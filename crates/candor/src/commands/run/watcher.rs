//! Notices saves to the input.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::mpsc;

use crate::output;

/// Editors and checkouts write in bursts. A burst is over after this much quiet.
const QUIET: Duration = Duration::from_millis(50);

pub(super) struct Watcher {
    changes: mpsc::UnboundedReceiver<PathBuf>,
    _watching: Option<RecommendedWatcher>,
}

impl Watcher {
    /// Where watching is not possible, it says so and never reports a change.
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let watching = if paths.iter().any(|path| path == Path::new("-")) {
            if paths.len() > 1 {
                output::warning(
                    "saves will not be reloaded, since standard input can be read only once",
                );
            }
            None
        } else {
            let warn = |error: &_| output::warning(format!("saves will not be reloaded: {error}"));
            watch(paths, sender).inspect_err(warn).ok()
        };
        Self { changes, _watching: watching }
    }

    /// Waits for a burst of changes, and returns the last file in it.
    pub(super) async fn changed(&mut self) -> PathBuf {
        let Some(mut file) = self.changes.recv().await else { return std::future::pending().await };
        while let Ok(Some(later)) = tokio::time::timeout(QUIET, self.changes.recv()).await {
            file = later;
        }
        file
    }
}

fn watch(
    paths: &[PathBuf],
    changes: mpsc::UnboundedSender<PathBuf>,
) -> notify::Result<RecommendedWatcher> {
    // A path that is missing is the loader's to report.
    let roots: Vec<_> =
        paths.iter().filter_map(|path| path.canonicalize().ok()).map(scope).collect();
    let relevant_roots = roots.clone();
    let forward = move |event: notify::Result<Event>| match event {
        Ok(event) => {
            let mut files = event.paths.into_iter();
            // Nobody listens any more once the command is ending.
            _ = files.rfind(|file| is_input(file, &relevant_roots)).map(|file| changes.send(file));
        }
        Err(error) => output::warning(format!("a save may go unnoticed: {error}")),
    };
    let mut watcher =
        RecommendedWatcher::new(forward, Config::default().with_event_kinds(EventKindMask::CORE))?;
    for root in &roots {
        match root.parent().filter(|_| !root.is_dir()) {
            // Editors replace a file rather than write to it, which only its folder sees.
            Some(folder) => watcher.watch(folder, RecursiveMode::NonRecursive)?,
            None => watcher.watch(root, RecursiveMode::Recursive)?,
        }
    }
    Ok(watcher)
}

/// A `serverless.yml` stands for its whole folder.
fn scope(path: PathBuf) -> PathBuf {
    match path.parent() {
        Some(folder)
            if path.is_file() && path.file_stem().is_some_and(|stem| stem == "serverless") =>
        {
            folder.to_owned()
        }
        _ => path,
    }
}

fn is_input(file: &Path, roots: &[PathBuf]) -> bool {
    let mut relative = roots.iter().filter_map(|root| file.strip_prefix(root).ok());
    relative.any(|path| !candor_manifest::is_ignored(path)) && !is_log(file)
}

/// A reload writes to the log, so a log kept in the project would reload it for ever.
fn is_log(file: &Path) -> bool {
    let identity =
        |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let is_ours =
        |stream| identity(file).is_some_and(|file| identity(Path::new(stream)) == Some(file));
    file.extension().is_some_and(|ending| ending == "log")
        || is_ours("/dev/stdout")
        || is_ours("/dev/stderr")
}
