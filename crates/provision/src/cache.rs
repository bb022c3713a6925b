//! Where the cache lives, and how its entries are named.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::{env, io};

use sha2::{Digest, Sha256};

/// The default cache folder: `CANDOR_CACHE_DIR`, else `candor` in the user's cache folder.
///
/// A user with no home gets `.candor-cache` in the current folder, because code is run from the
/// cache and so it must not be in a folder that others can write.
pub fn cache_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    variable("CANDOR_CACHE_DIR").unwrap_or_else(|| {
        variable("XDG_CACHE_HOME")
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(in_home)))
            .map_or_else(|| ".candor-cache".into(), |folder| folder.join("candor"))
    })
}

/// Closes the cache to other users, since it holds private packages and models. A folder that is
/// shared on purpose, being another user's or sticky like `/tmp`, is left as it is.
pub fn make_cache_private() -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    let folder = cache_dir();
    fs::create_dir_all(&folder)?;
    let metadata = fs::metadata(&folder)?;
    if metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & STICKY == 0 {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// A digest of everything that a cache entry depends on.
#[derive(Clone, Default)]
pub(crate) struct Key(Sha256);

impl Key {
    pub(crate) fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        // The length keeps ("ab", "c") apart from ("a", "bc").
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    pub(crate) fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..16])
    }
}
