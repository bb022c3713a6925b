//! Downloads a model or code so that every pod of a revision gets the same files.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use candor_api::pin::Pin;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::cache::Key;
use crate::install::StoredCopy;
use crate::{Notice, Report, blocking};

/// Why a folder did not get the files of its revision.
#[derive(Debug)]
pub enum PinnedError<E> {
    /// The download failed, and the store has no copy.
    Download(E),
    /// The download gave other files, and the store has no copy. This says which, and why not.
    Changed(String),
    Disk(io::Error),
}

impl<E> From<io::Error> for PinnedError<E> {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// Moves into `destination` what `download` puts in an empty folder, and returns its pin.
///
/// If that is not what `wanted` pins, or the download fails, the store's copy takes its place.
/// Files that are refused never reach `destination`.
pub async fn download_pinned<E>(
    destination: &Path,
    wanted: Option<&Pin>,
    download: impl AsyncFnOnce(&Path) -> Result<(), E>,
    report: Report<'_>,
) -> Result<Pin, PinnedError<E>> {
    let folder = Staged::within(destination)?;
    let found = match download(folder.path()).await {
        Ok(()) => Ok(folder.digest().await?),
        Err(error) => Err(error),
    };
    let (wanted, found) = match (wanted, found) {
        (None, Err(error)) => return Err(PinnedError::Download(error)),
        (_, Ok((digest, size))) if wanted.is_none_or(|pin| pin.digest == digest) => {
            if let Err(reason) = offer(&digest, &folder, size).await {
                report(Notice::Warning(format!(
                    "later pods need the same files at this address, as no copy can be put in the cluster's store: {reason}"
                )));
            }
            folder.move_to(destination).await?;
            return Ok(Pin { digest, details: String::new() });
        }
        (wanted, found) => (wanted.map_or("", |pin| &pin.digest), found),
    };

    drop(folder);
    let folder = Staged::within(destination)?;
    if let Err(reason) = restore(wanted, &folder).await {
        return Err(match found {
            Ok((found, _)) => PinnedError::Changed(format!(
                "their digest was {wanted:.12} and is now {found:.12}, and {reason}"
            )),
            Err(error) => PinnedError::Download(error),
        });
    }
    let trouble = if found.is_ok() { "have changed" } else { "cannot be downloaded" };
    report(Notice::Warning(format!(
        "the files {trouble}, so this pod has the store's copy of what its revision first ran\n  hint: `candor rollout restart` takes what is there now"
    )));
    folder.move_to(destination).await?;
    Ok(Pin { digest: wanted.to_owned(), details: String::new() })
}

async fn offer(digest: &str, folder: &Staged, size: u64) -> Result<(), String> {
    let Some(copy) = StoredCopy::of(digest).map_err(|it| it.to_string())? else { return Ok(()) };
    copy.offer(folder.path(), size).await.map_err(|trouble| trouble.to_string())
}

async fn restore(digest: &str, folder: &Staged) -> Result<(), String> {
    let failed = |error: &dyn std::error::Error| {
        let message = error.to_string();
        format!("the cluster's store failed: {}", message.lines().next().unwrap_or_default())
    };
    let copy = StoredCopy::of(digest).map_err(|it| failed(&it))?;
    let copy = copy.ok_or("the cluster's store is turned off")?;
    let is_fetched = copy.fetch(folder.path()).await.map_err(|it| failed(&it))?;
    if is_fetched && folder.digest().await.map_err(|it| failed(&it))?.0 == digest {
        return Ok(());
    }
    Err("the cluster's store has no copy".into())
}

/// A folder on the destination's volume, which is deleted when this is dropped.
struct Staged(TempDir);

impl Staged {
    fn within(destination: &Path) -> io::Result<Self> {
        fs::create_dir_all(destination)?;
        // By the pod's name, so that it clears what it left when it was killed, and not another's.
        let name = format!(".candor-partial-{}", std::env::var("HOSTNAME").unwrap_or_default());
        if destination.join(&name).exists() {
            fs::remove_dir_all(destination.join(&name))?;
        }
        tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir_in(destination).map(Self)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Of the names and contents of its files and links, with their size. Pins outlive releases of
    /// Candor, so this must never change.
    async fn digest(&self) -> io::Result<(String, u64)> {
        let folder = self.path().to_owned();
        blocking(move || {
            let (mut key, mut size) = (Key::default(), 0);
            for (path, name) in contents(&folder)? {
                let name = name.as_os_str().as_bytes();
                if path.is_symlink() {
                    key.add("link").add(name).add(fs::read_link(path)?.as_os_str().as_bytes());
                } else if path.is_file() {
                    let mut file = BufReader::with_capacity(256 << 10, File::open(path)?);
                    let mut hash = Hasher(Sha256::new());
                    size += io::copy(&mut file, &mut hash)?;
                    key.add("file").add(name).add(hash.0.finalize());
                }
            }
            Ok((key.finish(), size))
        })
        .await
    }

    /// Files of the same name are replaced, and others are kept.
    async fn move_to(self, destination: &Path) -> io::Result<()> {
        let destination = destination.to_owned();
        blocking(move || {
            for (path, name) in contents(self.path())? {
                let target = destination.join(name);
                if path.is_symlink() || !path.is_dir() {
                    fs::rename(path, target)?;
                    continue;
                }
                // The pod's code may have left a link there, for a later run of this to follow.
                if target.is_symlink() {
                    fs::remove_file(&target)?;
                }
                fs::create_dir_all(target)?;
            }
            Ok(())
        })
        .await
    }
}

/// The path of all that is below a folder, and its name within it. Folders precede their contents.
fn contents(folder: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let named = |found: walkdir::Result<walkdir::DirEntry>| {
        let path = found?.into_path();
        let name = path.strip_prefix(folder).unwrap_or(&path).to_owned();
        Ok((path, name))
    };
    WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().map(named).collect()
}

struct Hasher(Sha256);

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn files_that_differ_from_the_pin_never_arrive() {
        let get = async |pin: Option<&Pin>, name: &str, content: &str| {
            let destination = tempfile::tempdir().unwrap();
            let download = async |folder: &Path| {
                fs::create_dir(folder.join("sub"))?;
                fs::write(folder.join("sub").join(name), content)
            };
            let outcome = download_pinned(destination.path(), pin, download, &drop).await;
            let names = contents(destination.path()).unwrap().into_iter().map(|(_, name)| name);
            (outcome, names.collect::<Vec<_>>())
        };
        let pin = get(None, "model", "1").await.0.unwrap();
        let (same, files) = get(Some(&pin), "model", "1").await;
        assert_eq!((&same.unwrap(), files), (&pin, vec!["sub".into(), "sub/model".into()]));
        for (name, content) in [("model", "2"), ("other", "1")] {
            let (outcome, files) = get(Some(&pin), name, content).await;
            assert!(matches!(outcome, Err(PinnedError::Changed(_))) && files.is_empty());
        }
    }
}
