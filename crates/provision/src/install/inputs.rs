//! The local files that an install reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use super::error::{InstallError, io};
use crate::cache::Key;

/// Folders that tools fill, and that no install reads.
const GENERATED: &[&str] = &["node_modules", "__pycache__", ".git"];

/// Files that go into an entry's key. Those in the code folder are also copied to the entry, so
/// that a build never writes to the code and a result never points back into it.
#[derive(Clone, Default)]
pub(super) struct Inputs {
    code_dir: PathBuf,
    files: BTreeSet<PathBuf>,
    /// The text of those that list packages or settings.
    lists: Vec<String>,
    /// What the installer is to find in some of the copies. The key has the originals.
    rewritten: BTreeMap<PathBuf, String>,
}

impl Inputs {
    pub(super) fn new(code_dir: &Path) -> Self {
        Self { code_dir: normalize(code_dir), ..Self::default() }
    }

    /// Adds a file that lists packages or settings, and so may hold credentials.
    pub(super) fn add_list(&mut self, path: &Path) -> Result<(), InstallError> {
        self.lists.extend(read_text(&self.code_dir.join(path))?);
        self.add(path)
    }

    pub(super) fn lists(&self) -> &[String] {
        &self.lists
    }

    /// Adds a file, or all the files of a folder. A missing one is for the installer to report.
    pub(super) fn add(&mut self, path: &Path) -> Result<(), InstallError> {
        let path = normalize(&self.code_dir.join(path));
        if path.exists() {
            let walk = WalkDir::new(&path).into_iter().filter_entry(|found| {
                found.depth() == 0 || !GENERATED.iter().any(|name| found.file_name() == *name)
            });
            for found in walk {
                let found = found.map_err(io("read", &path))?.into_path();
                if found.is_file() {
                    self.files.insert(found);
                }
            }
        }
        Ok(())
    }

    /// Changes the copy of each file whose path within the code `applies` accepts.
    pub(super) fn rewrite(
        &mut self,
        applies: impl Fn(&Path) -> bool,
        change: impl Fn(&str) -> Option<String>,
    ) -> Result<(), InstallError> {
        for file in &self.files {
            if file.strip_prefix(&self.code_dir).is_ok_and(&applies) {
                let text = self.rewritten.get(file).cloned().or(read_text(file)?);
                self.rewritten.extend(text.and_then(|text| Some((file.clone(), change(&text)?))));
            }
        }
        Ok(())
    }

    pub(super) fn add_to(&self, key: &mut Key) -> Result<(), InstallError> {
        for file in &self.files {
            let name = file.strip_prefix(&self.code_dir).unwrap_or(file);
            key.add(name.as_os_str().as_bytes()).add(fs::read(file).map_err(io("read", file))?);
        }
        Ok(())
    }

    pub(super) fn copy_to(&self, folder: &Path) -> Result<(), InstallError> {
        for file in &self.files {
            let Ok(name) = file.strip_prefix(&self.code_dir) else { continue };
            let copy = folder.join(name);
            fs::create_dir_all(copy.parent().unwrap_or(folder)).map_err(io("create", &copy))?;
            match self.rewritten.get(file) {
                Some(text) => fs::write(&copy, text).map_err(io("write", &copy))?,
                None => _ = fs::copy(file, &copy).map_err(io("copy a file to", &copy))?,
            }
        }
        Ok(())
    }

    /// Whether `file` is still as [`Self::copy_to`] left it in `folder`.
    pub(super) fn is_unchanged_copy(&self, folder: &Path, file: &Path) -> io::Result<bool> {
        match file.strip_prefix(folder).map(|name| self.code_dir.join(name)) {
            Ok(original) if self.files.contains(&original) => match self.rewritten.get(&original) {
                Some(text) => Ok(text.as_bytes() == fs::read(file)?),
                None => Ok(fs::read(original)? == fs::read(file)?),
            },
            _ => Ok(false),
        }
    }
}

/// The text of a file, if it exists. A BOM decides the encoding, as PowerShell writes UTF-16.
pub(super) fn read_text(path: &Path) -> Result<Option<String>, InstallError> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io("read", path)(error)),
    }
}

/// Resolves `.` and `..` in an absolute path, without looking at the disk.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = normal.pop(),
            step => normal.push(step),
        }
    }
    normal
}
