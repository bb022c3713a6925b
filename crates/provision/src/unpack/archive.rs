//! Extracts zip and tar archives, within limits and never outside the destination.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::EntryType;

use super::Failure;

/// Longer than any path that Linux or macOS accepts.
const MAX_LINK_BYTES: u64 = 4096;
/// What a tar entry may spend on headers and padding, on average.
const TAR_OVERHEAD: u64 = 2048;

/// How much an archive may hold.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) bytes: u64,
    pub(super) entries: usize,
}

pub(super) const LIMITS: Limits = Limits { bytes: 2 << 30, entries: 200_000 };

/// A folder being filled.
pub(super) struct Destination<'a> {
    root: &'a Path,
    limits: Limits,
    bytes: u64,
    entries: usize,
    keeps_metadata: bool,
}

impl<'a> Destination<'a> {
    pub(super) fn new(root: &'a Path, limits: Limits) -> Self {
        Self { root, limits, bytes: 0, entries: 0, keeps_metadata: false }
    }

    /// Gives a tar's files their permissions and times. Python compiles a module anew, at each
    /// start, unless its time is the one that the `.pyc` file names.
    pub(super) fn keeping_metadata(self) -> Self {
        Self { keeps_metadata: true, ..self }
    }

    pub(super) fn unzip(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(corrupt)?;
        if archive.len() > self.limits.entries {
            return Err(Failure::TooManyEntries(self.limits.entries));
        }
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(corrupt)?;
            // Some Windows tools separate folders with backslashes.
            let name = PathBuf::from(entry.name().map_err(corrupt)?.replace('\\', "/"));
            if entry.is_dir() {
                self.folder(&name)?;
            } else if entry.is_symlink() {
                let mut target = String::new();
                entry.by_ref().take(MAX_LINK_BYTES).read_to_string(&mut target).map_err(corrupt)?;
                self.symlink(&name, Path::new(&target))?;
            } else {
                self.file(&name, entry.unix_mode().unwrap_or(0), entry.size(), &mut entry)?;
            }
        }
        Ok(())
    }

    pub(super) fn untar(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let stream: Box<dyn Read> = match bytes {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(bytes, true)),
            _ => Box::new(bytes),
        };
        self.untar_plain(stream)
    }

    pub(super) fn untar_plain(&mut self, stream: impl Read) -> Result<(), Failure> {
        let most = self.limits.bytes + self.limits.entries as u64 * TAR_OVERHEAD;
        let mut archive = tar::Archive::new(stream.take(most));
        for entry in archive.entries().map_err(corrupt)? {
            let mut entry = entry.map_err(corrupt)?;
            let name = entry.path().map_err(corrupt)?.into_owned();
            let target = entry.link_name().map_err(corrupt)?.unwrap_or_default().into_owned();
            match entry.header().entry_type() {
                EntryType::Directory => self.folder(&name)?,
                EntryType::Symlink => self.symlink(&name, &target)?,
                EntryType::Link => self.hard_link(&name, &target)?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let mode = entry.header().mode().map_err(corrupt)?;
                    let file = self.file(&name, mode, entry.size(), &mut entry)?;
                    if self.keeps_metadata {
                        let seconds = entry.header().mtime().map_err(corrupt)?;
                        set_metadata(&file, mode, seconds).map_err(unwritable(&name))?;
                    }
                }
                EntryType::XGlobalHeader => {}
                _ => return Err(Failure::SpecialFile(name)),
            }
        }
        // The compressor's checksum comes after the last entry.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink()).map_err(corrupt)?;
        if rest.limit() == 0 { Err(Failure::TooLarge(self.limits.bytes)) } else { Ok(()) }
    }

    /// Writes a file, keeping of `mode` only whether it is executable.
    pub(super) fn file(
        &mut self,
        name: &Path,
        mode: u32,
        size: u64,
        content: &mut dyn Read,
    ) -> Result<File, Failure> {
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > self.limits.bytes {
            return Err(Failure::TooLarge(self.limits.bytes));
        }
        let path = self.vacate(name)?;
        let mode = if mode & 0o111 == 0 { 0o644 } else { 0o755 };
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path);
        let mut file = file.map_err(unwritable(&path))?;
        // Not `io::copy`, which cannot tell a bad archive from a bad disk.
        let mut buffer = [0; 32 << 10];
        let mut left = size;
        loop {
            let count = content.read(&mut buffer).map_err(corrupt)?;
            match left.checked_sub(count as u64) {
                Some(0) if count == 0 => return Ok(file),
                Some(rest) if count > 0 => left = rest,
                _ => return Err(corrupt(format!("{name:?} does not have its declared size"))),
            }
            file.write_all(&buffer[..count]).map_err(unwritable(&path))?;
        }
    }

    fn folder(&mut self, name: &Path) -> Result<(), Failure> {
        self.count_entry()?;
        self.make_folders(&confine(name)?).map(drop)
    }

    fn symlink(&mut self, name: &Path, target: &Path) -> Result<(), Failure> {
        if !link_stays_inside(name, target) {
            return Err(Failure::Escapes(name.into()));
        }
        let path = self.vacate(name)?;
        symlink(target, &path).map_err(unwritable(&path))
    }

    fn hard_link(&mut self, name: &Path, target: &Path) -> Result<(), Failure> {
        let target = confine(target)?;
        if target == confine(name)? {
            // What tar writes for a file that was named twice.
            return self.count_entry();
        }
        self.make_folders(target.parent().unwrap_or(&target))?;
        let original = self.root.join(target);
        // A second name for a symbolic link would resolve from another depth.
        if !original.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Err(corrupt(format!("{name:?} is a hard link to no file in the archive")));
        }
        let path = self.vacate(name)?;
        fs::hard_link(original, &path).map_err(unwritable(&path))
    }

    /// Makes room for an entry, so that writing it follows no link.
    fn vacate(&mut self, name: &Path) -> Result<PathBuf, Failure> {
        self.count_entry()?;
        let relative = confine(name)?;
        let (Some(parent), Some(leaf)) = (relative.parent(), relative.file_name()) else {
            return Err(corrupt("an entry has no name"));
        };
        let path = self.make_folders(parent)?.join(leaf);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Err(file_and_folder(name)),
            Ok(_) => fs::remove_file(&path).map_err(unwritable(&path))?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(unwritable(&path)(error)),
        }
        Ok(path)
    }

    fn make_folders(&self, relative: &Path) -> Result<PathBuf, Failure> {
        let mut path = self.root.to_owned();
        for step in relative {
            path.push(step);
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(found) if found.is_symlink() => return Err(Failure::Escapes(relative.into())),
                Ok(_) => return Err(file_and_folder(relative)),
                Err(_) => fs::create_dir(&path).map_err(unwritable(&path))?,
            }
        }
        Ok(path)
    }

    fn count_entry(&mut self) -> Result<(), Failure> {
        self.entries += 1;
        if self.entries > self.limits.entries {
            return Err(Failure::TooManyEntries(self.limits.entries));
        }
        Ok(())
    }
}

/// A target may climb only at its start, where it passes through real folders. After a name,
/// which may be another link, `..` could lead anywhere.
pub(crate) fn link_stays_inside(name: &Path, target: &Path) -> bool {
    let depth = confine(name).map_or(0, |name| name.components().count());
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    let climbs = std::iter::from_fn(|| steps.next_if_eq(&Component::ParentDir)).count();
    climbs < depth && steps.all(|step| matches!(step, Component::Normal(_)))
}

/// Never the set-user, set-group and sticky bits.
fn set_metadata(file: &File, mode: u32, seconds: u64) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode & 0o777))?;
    file.set_modified(UNIX_EPOCH.checked_add(Duration::from_secs(seconds)).unwrap_or(UNIX_EPOCH))
}

/// The name as plain steps down from the destination.
fn confine(name: &Path) -> Result<PathBuf, Failure> {
    name.components()
        .filter(|step| *step != Component::CurDir)
        .map(|step| match step {
            Component::Normal(step) => Ok(step),
            _ => Err(Failure::Escapes(name.into())),
        })
        .collect()
}

fn corrupt(error: impl ToString) -> Failure {
    Failure::Corrupt(crate::diagnosis::redact(&error.to_string()))
}

fn file_and_folder(name: &Path) -> Failure {
    corrupt(format!("{name:?} needs one name to be both a file and a folder"))
}

pub(super) fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| match error.kind() {
        ErrorKind::InvalidFilename | ErrorKind::InvalidInput => {
            corrupt(format!("{path:?}: {error}"))
        }
        _ => Failure::Write { path: path.into(), error },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Extracts entries of type, name and content or target. The raw header takes any name.
    fn extract(entries: &[(EntryType, &str, &str)]) -> Result<(), Failure> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
            let content = if kind.is_file() { text.as_bytes() } else { b"" };
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_cksum();
            builder.append(&header, content).unwrap();
        }
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("code");
        fs::create_dir(&root).unwrap();
        let result = Destination::new(&root, Limits { bytes: 10, entries: 4 })
            .untar(&builder.into_inner().unwrap());
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1);
        result
    }

    #[test]
    fn nothing_escapes() {
        use EntryType::{Link, Regular, Symlink};
        for entries in [
            &[(Regular, "../x", "")][..],
            &[(Regular, "a/../../x", "")],
            &[(Symlink, "a", "..")],
            &[(Symlink, "a", "/nowhere")],
            &[(Symlink, "a", "."), (Symlink, "b", "a/..")],
            &[(Symlink, "a", "."), (Symlink, "a/b", "..")],
            &[(Link, "a", "../x")],
        ] {
            assert!(matches!(extract(entries), Err(Failure::Escapes(_))), "{entries:?}");
        }
        assert!(extract(&[(Symlink, "d/up", ".."), (Link, "out", "d/up")]).is_err());
        extract(&[(Regular, "./a", "1"), (Symlink, "bin/a", "../a"), (Link, "b", "a")]).unwrap();
    }

    #[test]
    fn limits_hold() {
        let file = (EntryType::Regular, "a", "12345");
        extract(&[file; 2]).unwrap();
        assert!(matches!(extract(&[file; 3]), Err(Failure::TooLarge(10))));
        let folder = (EntryType::Directory, "a", "");
        assert!(matches!(extract(&[folder; 5]), Err(Failure::TooManyEntries(4))));
    }
}
