//! Where the cache lives, and how its entries are named.

use std::env;
use std::path::PathBuf;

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
