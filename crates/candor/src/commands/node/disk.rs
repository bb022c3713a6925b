//! The node's files as a container sees them. Every change is one rename, so that neither
//! containerd nor a crash ever meets half of it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Fault;

/// The name of whatever is on its way in or out. No registry can have it.
const PASSING: &str = ".candor-passing";

/// Takes and gives paths as the node spells them.
pub(super) struct Disk {
    /// Where the node's `/` is mounted.
    pub(super) root: PathBuf,
}

impl Disk {
    fn mounted(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Equal for all spellings of one file.
    pub(super) fn identity(&self, path: &Path) -> PathBuf {
        self.mounted(path).canonicalize().unwrap_or_else(|_| path.to_owned())
    }

    pub(super) fn is_link(&self, path: &Path) -> bool {
        self.mounted(path).is_symlink()
    }

    pub(super) fn read(&self, file: &Path) -> Result<Option<String>, Fault> {
        self.refuse_blind_link(file)?;
        if_present(fs::read_to_string(self.mounted(file))).map_err(failed("read", file))
    }

    /// A link that leads nowhere in this container may lead somewhere on the node, so what lies
    /// behind it must not be taken for absent.
    fn refuse_blind_link(&self, path: &Path) -> Result<(), Fault> {
        let is_blind = |path: &&Path| self.is_link(path) && !self.mounted(path).exists();
        let Some(link) = path.ancestors().find(is_blind) else { return Ok(()) };
        Err(Fault::new(
            format!("{} is a symbolic link that Candor cannot follow", link.display()),
            "put what it leads to in its place, or make it a relative link within /etc",
        ))
    }

    /// Sorted by name. None if there is no such folder.
    pub(super) fn list(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>, Fault> {
        self.refuse_blind_link(folder)?;
        let list = || {
            let entries = fs::read_dir(self.mounted(folder))?;
            let paths = entries.map(|entry| Ok(folder.join(entry?.file_name())));
            let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
            paths.sort();
            Ok(paths)
        };
        if_present(list()).map_err(failed("list", folder))
    }

    /// The plain files of this name at any depth.
    pub(super) fn find(&self, folder: &Path, name: &str) -> Result<Vec<PathBuf>, Fault> {
        let mut found = Vec::new();
        for entry in WalkDir::new(self.mounted(folder)) {
            let entry = entry.map_err(|error| failed("search", folder)(error.into()))?;
            if entry.file_name() == name && entry.file_type().is_file() {
                let path = entry.path().strip_prefix(&self.root);
                found.extend(path.map(|path| Path::new("/").join(path)));
            }
        }
        Ok(found)
    }

    /// Keeps other processes of ours out of `folder`, and removes what a killed one left there.
    pub(super) fn claim(&self, folder: &Path) -> Result<File, Fault> {
        let claim = || {
            let lock = File::open(self.mounted(folder))?;
            lock.lock()?;
            let mut entries = WalkDir::new(self.mounted(folder)).into_iter();
            while let Some(entry) = entries.next().transpose()? {
                if entry.file_name() == PASSING && entry.file_type().is_dir() {
                    entries.skip_current_dir();
                    fs::remove_dir_all(entry.path())?;
                } else if entry.file_name() == PASSING {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(lock)
        };
        claim().map_err(failed("lock", folder))
    }

    /// The file gets the owner and mode of `like`, as it may repeat a password from there. A new
    /// folder gets the mode of the one that holds `like`.
    pub(super) fn write(&self, file: &Path, text: &str, like: &Path) -> Result<(), Fault> {
        let create = |path: &Path| {
            let mut created = File::create(path)?;
            if let Some(like) = if_present(self.mounted(like).metadata())? {
                created.set_permissions(like.permissions())?;
                fchown(&created, Some(like.uid()), Some(like.gid()))?;
            }
            created.write_all(text.as_bytes())?;
            created.sync_all()
        };
        let write = || {
            let file = self.mounted(file);
            let folder = file.parent().unwrap_or(&file);
            if folder.exists() {
                create(&folder.join(PASSING))?;
                return fs::rename(folder.join(PASSING), &file);
            }
            // Even an empty folder would hide `_default`, so it appears with its file.
            let passing = folder.with_file_name(PASSING);
            fs::create_dir_all(&passing)?;
            if let Some(like) = if_present(self.mounted(like).with_file_name("").metadata())? {
                fs::set_permissions(&passing, like.permissions())?;
            }
            create(&passing.join(file.file_name().unwrap_or_default()))?;
            fs::rename(passing, folder)
        };
        write().map_err(failed("write", file))
    }

    pub(super) fn remove_file(&self, file: &Path) -> Result<(), Fault> {
        fs::remove_file(self.mounted(file)).map_err(failed("remove", file))
    }

    pub(super) fn remove_folder(&self, folder: &Path) -> Result<(), Fault> {
        let passing = self.mounted(&folder.with_file_name(PASSING));
        let moved = fs::rename(self.mounted(folder), &passing);
        moved.and_then(|()| fs::remove_dir_all(passing)).map_err(failed("remove", folder))
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| {
        let summary = format!("cannot {verb} {}: {error}", path.display());
        Fault::new(summary, "check that containerd's configuration on the node can be changed")
    }
}

#[cfg(test)]
impl Disk {
    /// A path that ends with a slash is an empty folder.
    pub(super) fn with(files: &[(&str, &str)]) -> (tempfile::TempDir, Self) {
        let root = tempfile::tempdir().unwrap();
        let disk = Self { root: root.path().to_owned() };
        files.iter().for_each(|(path, text)| disk.put(path, text));
        (root, disk)
    }

    pub(super) fn put(&self, path: &str, text: &str) {
        let (folder, name) = path.rsplit_once('/').unwrap();
        fs::create_dir_all(self.mounted(folder.as_ref())).unwrap();
        if !name.is_empty() {
            fs::write(self.mounted(path.as_ref()), text).unwrap();
        }
    }

    /// Every path, with its mode and text.
    pub(super) fn contents(&self) -> Vec<(PathBuf, u32, Option<String>)> {
        let describe = |path: PathBuf| {
            let (mode, text) = (path.metadata().unwrap().mode(), fs::read_to_string(&path).ok());
            (path, mode, text)
        };
        let entries = WalkDir::new(&self.root).sort_by_file_name().into_iter();
        entries.map(|entry| describe(entry.unwrap().into_path())).collect()
    }
}
