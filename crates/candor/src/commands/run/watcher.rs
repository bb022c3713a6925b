//! Notices saves to the input.

mod loads;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use candor_manifest::Loaded;
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::mpsc;
use walkdir::WalkDir;

use self::loads::{Loads, Verdict};
use crate::output;

/// Editors and checkouts write in bursts. A burst is over after this much quiet.
const QUIET: Duration = Duration::from_millis(50);

/// Files and folders whose changes count, whether or not they exist at the moment.
type Roots = BTreeSet<PathBuf>;

pub(super) struct Watcher {
    /// The input's paths, made absolute.
    paths: Vec<PathBuf>,
    /// Those of the models that the input names.
    models: Vec<PathBuf>,
    /// What else the input was made from.
    dependencies: Vec<PathBuf>,
    manifests: BTreeSet<PathBuf>,
    working_dir: Option<PathBuf>,
    roots: Roots,
    watching: Option<RecommendedWatcher>,
    sender: mpsc::UnboundedSender<(PathBuf, Instant)>,
    changes: mpsc::UnboundedReceiver<(PathBuf, Instant)>,
    loads: Loads,
    /// The last file of the burst under way.
    latest: Option<PathBuf>,
    /// A root was itself removed or replaced, which ends the watch on it.
    is_stale: bool,
}

impl Watcher {
    /// Where watching is not possible, it says so and never reports a change.
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        let reads_stdin = paths.iter().any(|path| path == Path::new("-"));
        if reads_stdin && paths.len() > 1 {
            output::warning(
                "saves will not be reloaded, since standard input can be read only once",
            );
        }
        let watched = if reads_stdin { &[] } else { paths };
        let (sender, changes) = mpsc::unbounded_channel();
        let mut watcher = Self {
            // A path that cannot be found is the loader's to report.
            paths: watched.iter().filter_map(|path| std::path::absolute(path).ok()).collect(),
            models: Vec::new(),
            dependencies: Vec::new(),
            manifests: BTreeSet::new(),
            working_dir: std::env::current_dir().ok(),
            roots: Roots::new(),
            watching: None,
            sender,
            changes,
            loads: Loads::default(),
            latest: None,
            is_stale: false,
        };
        watcher.renew();
        watcher
    }

    /// Watches what this load reads in place of what the last did, if the input can be read again.
    pub(super) fn begin_load(&mut self, input: &Loaded, models: &[PathBuf]) {
        self.loads.begin();
        if !self.paths.is_empty() {
            self.models = models.iter().flat_map(std::path::absolute).collect();
            self.dependencies = input.dependencies.iter().flat_map(std::path::absolute).collect();
            self.manifests =
                input.documents.iter().flat_map(|it| it.origin.canonicalize()).collect();
            self.renew();
        }
    }

    /// The load has ended, well or not.
    pub(super) fn end_load(&mut self) {
        // Its last writes may not have been reported yet.
        let reason_to_repeat = self.loads.end(Instant::now() + QUIET);
        self.latest = self.latest.take().or(reason_to_repeat);
    }

    /// Waits for a burst of changes, and returns the last file in it. Cancelling loses none.
    pub(super) async fn changed(&mut self) -> PathBuf {
        loop {
            let limit = if self.latest.is_some() { QUIET } else { Duration::MAX };
            if let Ok(Some((file, at))) = tokio::time::timeout(limit, self.changes.recv()).await {
                self.is_stale |= leads_to_root(&file, &self.roots);
                match self.loads.judge(&file, at, self.may_be_output(&file)) {
                    Verdict::Reload => self.latest = Some(file),
                    Verdict::Wait => {}
                    Verdict::Explain => output::warning(format!(
                        "{} changes whenever the model loads, so it is not loaded again for that; if the change was yours, save the file once more",
                        file.display()
                    )),
                }
            } else if let Some(file) = self.latest.take() {
                self.renew();
                return file;
            }
        }
    }

    /// Whether the file is among a model's, and is none of those that only people write.
    fn may_be_output(&self, file: &Path) -> bool {
        let is_within = |root: &PathBuf| {
            file.starts_with(root) || root.canonicalize().is_ok_and(|root| file.starts_with(root))
        };
        let is_source =
            is_python(file) || file.ends_with("requirements.txt") || self.manifests.contains(file);
        !is_source && self.models.iter().any(is_within)
    }

    /// Watches afresh, if the roots are no longer those that are watched.
    fn renew(&mut self) {
        let paths = self.paths.iter().chain(&self.models).chain(&self.dependencies);
        let roots = paths.flat_map(|path| roots(path)).collect();
        if !std::mem::take(&mut self.is_stale) && roots == self.roots {
            return;
        }
        if let Some(folder) = &self.working_dir {
            // Relative paths would still lead into a folder that was removed. While there is no
            // new one, the loader reports the input as missing.
            _ = std::env::set_current_dir(folder);
        }
        self.roots = roots;
        match watch(&self.roots, self.sender.clone()) {
            Ok(watching) => self.watching = Some(watching),
            Err(error) => output::warning(format!("saves will not be reloaded: {error}")),
        }
    }
}

/// The path itself, what it leads to, and the targets of the links to files within.
fn roots(path: &Path) -> Vec<PathBuf> {
    let itself = path
        .ancestors()
        .skip(1)
        .find_map(|folder| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?)));
    let mut roots: Vec<_> = itself.into_iter().chain(path.canonicalize().ok()).map(scope).collect();
    roots.dedup();
    let targets: Vec<_> = roots.iter().flat_map(|root| linked_files(root)).collect();
    [roots, targets].concat()
}

fn linked_files(root: &Path) -> impl Iterator<Item = PathBuf> {
    let is_used =
        move |path: &Path| !path.strip_prefix(root).is_ok_and(candor_manifest::is_ignored);
    // What cannot be read is the loader's to report.
    let entries = WalkDir::new(root).into_iter().filter_entry(move |entry| is_used(entry.path()));
    let links = entries.flatten().filter(|entry| entry.path_is_symlink());
    let target = |link: &Path| {
        // A target that is missing may be about to be written again.
        link.canonicalize().ok().or_else(|| {
            let target = link.parent()?.join(link.read_link().ok()?);
            Some(target.parent()?.canonicalize().ok()?.join(target.file_name()?))
        })
    };
    links.filter_map(move |link| target(link.path())).filter(|target| !target.is_dir())
}

fn watch(
    roots: &Roots,
    changes: mpsc::UnboundedSender<(PathBuf, Instant)>,
) -> notify::Result<RecommendedWatcher> {
    let relevant_roots = roots.clone();
    let forward = move |event: notify::Result<Event>| match event {
        Ok(event) => {
            for file in event.paths.into_iter().filter(|file| is_input(file, &relevant_roots)) {
                // Nobody listens any more once the command is ending.
                _ = changes.send((file, Instant::now()));
            }
        }
        Err(error) => output::warning(format!("a save may go unnoticed: {error}")),
    };
    let mut watcher =
        RecommendedWatcher::new(forward, Config::default().with_event_kinds(EventKindMask::CORE))?;
    let is_outermost = |root: &&PathBuf| !root.ancestors().skip(1).any(|up| roots.contains(up));
    for root in roots.iter().filter(is_outermost) {
        // Only the folder above sees a root replaced, as editors do to files.
        if let Some(folder) = root.ancestors().skip(1).find(|folder| folder.is_dir())
            && let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive)
        {
            output::warning(format!("replacing {} will go unnoticed: {error}", root.display()));
        }
        if root.is_dir() && !root.is_symlink() {
            watcher.watch(root, RecursiveMode::Recursive)?;
        }
    }
    Ok(watcher)
}

/// A `serverless.yml` stands for its whole folder.
fn scope(path: PathBuf) -> PathBuf {
    match path.parent() {
        Some(folder)
            if !path.is_dir() && path.file_stem().is_some_and(|stem| stem == "serverless") =>
        {
            folder.to_owned()
        }
        _ => path,
    }
}

fn leads_to_root(path: &Path, roots: &Roots) -> bool {
    roots.iter().any(|root| root.starts_with(path))
}

fn is_input(file: &Path, roots: &Roots) -> bool {
    let mut relative = roots.iter().filter_map(|root| file.strip_prefix(root).ok());
    let is_within = relative.any(|path| !candor_manifest::is_ignored(path));
    (is_within || leads_to_root(file, roots)) && !is_log(file)
}

pub(super) fn is_python(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "py")
}

/// A reload writes to the log, so a log kept in the project would reload it for ever.
pub(super) fn is_log(file: &Path) -> bool {
    let identity =
        |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let is_ours =
        |stream| identity(file).is_some_and(|file| identity(Path::new(stream)) == Some(file));
    file.extension().is_some_and(|ending| ending == "log")
        || is_ours("/dev/stdout")
        || is_ours("/dev/stderr")
}
