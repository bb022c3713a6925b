//! Removes cache entries that nothing has used for a month.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::entry::MARKER;

const UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The markers of the entries that this process has used. Its lock on each keeps the entry.
static IN_USE: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());

/// Whether the entry is complete. If so, it stays while this process lives, and for a month.
pub(super) fn use_if_complete(entry: &Path) -> bool {
    let marker = entry.join(MARKER);
    if let Ok(file) = File::open(&marker) {
        // These fail where the cache is read-only or has no locks, and there nothing is evicted.
        _ = file.lock_shared();
        _ = file.set_modified(SystemTime::now());
        IN_USE.lock().insert(marker.clone(), file);
    }
    marker.exists()
}

/// Looks at the entries in one installer's folder.
pub(super) fn evict_unused(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        // One that is busy or cannot be removed costs only space, until the next look.
        _ = evict_if_unused(&entry.path());
    }
}

fn evict_if_unused(entry: &Path) -> io::Result<()> {
    let marker = File::open(entry.join(MARKER))?;
    if marker.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNUSED) {
        let installs = File::create(entry.with_extension("lock"))?;
        installs.try_lock()?;
        marker.try_lock()?;
        fs::remove_file(entry.join(MARKER))?;
        fs::remove_dir_all(entry)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_old_and_not_in_use_goes() {
        let folder = tempfile::tempdir().unwrap();
        let entries = ["old", "recent", "running"].map(|name| folder.path().join(name));
        for (entry, age) in entries.iter().zip([UNUSED * 2, UNUSED / 2, UNUSED * 2]) {
            fs::create_dir(entry).unwrap();
            let marker = File::create(entry.join(MARKER)).unwrap();
            if entry.ends_with("running") {
                assert!(use_if_complete(entry));
            }
            marker.set_modified(SystemTime::now() - age).unwrap();
        }
        evict_unused(folder.path());
        assert_eq!(entries.map(|entry| entry.exists()), [false, true, true]);
    }
}
