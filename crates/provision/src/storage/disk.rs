//! Copies a model that this machine can already read.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use walkdir::{DirEntry, WalkDir};
use zip::ZipArchive;
use zip::result::ZipError;

use super::{Failure, MAX_FILES, REQUIREMENTS, has_requirements, unwritable};

/// Links are followed, since model caches are made of them.
pub(super) fn copy(source: &Path, folder: &Path) -> Result<(), Failure> {
    let root = source.canonicalize().map_err(unreadable(source))?;
    let folder = folder.canonicalize().map_err(unwritable(folder))?;
    // Copying a file onto itself would empty it.
    if root == folder || (root.is_file() && root.parent() == Some(&folder)) {
        return Ok(());
    }
    if root.is_file() {
        let name = source.file_name().unwrap_or_default();
        let requirements = source.with_file_name(REQUIREMENTS);
        if has_requirements(&name.to_string_lossy()) && requirements.is_file() {
            copy_file(&requirements, &folder.join(REQUIREMENTS))?;
        }
        return copy_file(&root, &folder.join(name));
    }
    let is_wanted =
        |entry: &DirEntry| entry.depth() == 0 || !(entry.path() == folder || is_tooling(entry));
    let mut copied = 0;
    for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(&root).to_owned();
            Failure::Read { path, error: error.into() }
        })?;
        let target = folder.join(entry.path().strip_prefix(&root).unwrap_or(Path::new("")));
        if entry.file_type().is_dir() {
            fs::create_dir_all(&target).map_err(unwritable(&target))?;
        } else if entry.file_type().is_file() {
            copied += 1;
            if copied > MAX_FILES {
                return Err(Failure::TooManyFiles);
            }
            copy_file(entry.path(), &target)?;
        }
    }
    if copied == 0 { Err(Failure::Empty) } else { Ok(()) }
}

fn is_tooling(entry: &DirEntry) -> bool {
    [".git", "__pycache__", "lost+found"].iter().any(|name| entry.file_name() == *name)
        || entry.path().join("pyvenv.cfg").exists()
}

/// The copy is for every user to read, since the model's container may run as another.
fn copy_file(source: &Path, target: &Path) -> Result<(), Failure> {
    let mut from = File::open(source).map_err(unreadable(source))?;
    let is_executable =
        from.metadata().map_err(unreadable(source))?.permissions().mode() & 0o100 != 0;
    let mode = if is_executable { 0o755 } else { 0o644 };
    let to = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(target);
    to.and_then(|mut to| io::copy(&mut from, &mut to)).map(drop).map_err(unwritable(target))
}

pub(super) fn unzip(archive: &Path, folder: &Path) -> Result<(), Failure> {
    let file = File::open(archive).map_err(unreadable(archive))?;
    let mut zip = ZipArchive::new(file).map_err(|error| unreadable(archive)(error.into()))?;
    zip.extract(folder).map_err(|error| match error {
        ZipError::Io(error) => unwritable(folder)(error),
        other => unreadable(archive)(other.into()),
    })
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::Read { path: path.to_owned(), error }
}
