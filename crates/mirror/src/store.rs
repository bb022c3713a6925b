//! The cache on disk. Its calls block.
//!
//! `partial/HEX` is still arriving, `blobs/HEX` was verified, and `names/HEX` holds the digest that
//! `REPOSITORY:TAG` or `REPOSITORY@DIGEST` last stood for. Nothing is synced: a blob from an earlier
//! run is verified again before use, as is one whose file has been written to.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use candor_registry::{Digest, Image};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

/// What a file counts for at least, which also bounds their number.
const BLOCK_BYTES: u64 = 4096;
const PARTIAL: &str = "partial";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    #[error("another mirror is using the store {}", .0.display())]
    InUse(PathBuf),
    #[error("cannot use {} as the store: {source}", folder.display())]
    Unusable { folder: PathBuf, source: io::Error },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Blob(Digest),
    /// By the digest of its full name.
    Name(Digest),
}

impl Key {
    fn name(name: &Image) -> Self {
        Self::Name(Digest::of(name.to_string().as_bytes()))
    }
}

#[derive(Clone, Copy)]
struct Entry {
    size: u64,
    used: u64,
    /// The time that its file had when this process verified it.
    verified_as_of: Option<SystemTime>,
}

#[derive(Default)]
struct Index {
    entries: HashMap<Key, Entry>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    kept_bytes: u64,
    arriving_bytes: u64,
}

impl Index {
    fn insert(&mut self, key: Key, size: u64, verified_as_of: Option<SystemTime>) {
        self.remove(key);
        self.clock += 1;
        self.entries.insert(key, Entry { size, used: self.clock, verified_as_of });
        self.by_use.insert(self.clock, key);
        self.kept_bytes += cost(size);
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        self.by_use.remove(&entry.used);
        self.kept_bytes -= cost(entry.size);
        Some(entry)
    }

    fn touch(&mut self, key: Key) -> Option<Entry> {
        let entry = *self.entries.get(&key)?;
        self.insert(key, entry.size, entry.verified_as_of);
        Some(entry)
    }
}

fn cost(size: u64) -> u64 {
    size.max(BLOCK_BYTES)
}

pub(crate) struct Store {
    folder: PathBuf,
    capacity: u64,
    index: Mutex<Index>,
    _lock: File,
}

impl Store {
    pub(crate) fn open(folder: &Path, capacity: u64) -> Result<Self, OpenError> {
        let unusable = |source| OpenError::Unusable { folder: folder.into(), source };
        fs::create_dir_all(folder).map_err(unusable)?;
        let held = File::open(folder).map_err(unusable)?;
        held.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::InUse(folder.into()),
            TryLockError::Error(source) => unusable(source),
        })?;
        let store = Self { folder: folder.into(), capacity, index: Mutex::default(), _lock: held };
        store.load().map_err(unusable)?;
        store.evict_to_capacity();
        Ok(store)
    }

    fn load(&self) -> io::Result<()> {
        for (digest, _) in self.files(PARTIAL)? {
            fs::remove_file(self.partial_path(&digest))?;
        }
        let blobs = self.files("blobs")?.into_iter().map(|(name, file)| (Key::Blob(name), file));
        let names = self.files("names")?.into_iter().map(|(name, file)| (Key::Name(name), file));
        let mut found: Vec<_> = blobs.chain(names).collect();
        found.sort_by_key(|(_, file)| file.modified().ok());
        let mut index = self.index.lock();
        found.into_iter().for_each(|(key, file)| index.insert(key, file.len(), None));
        Ok(())
    }

    /// Only files that the store could have made are its own to count and to delete.
    fn files(&self, part: &str) -> io::Result<Vec<(Digest, fs::Metadata)>> {
        let (folder, mut files) = (self.folder.join(part), Vec::new());
        match fs::create_dir_all(&folder) {
            Err(error) if is_full(&error) => return Ok(files),
            created => created?,
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, metadata) = (entry.file_name(), entry.metadata()?);
            let digest = format!("sha256:{}", name.display()).parse().ok();
            files.extend(digest.filter(|_| metadata.is_file()).map(|digest| (digest, metadata)));
        }
        Ok(files)
    }

    pub(crate) fn bytes(&self) -> u64 {
        let index = self.index.lock();
        index.kept_bytes + index.arriving_bytes
    }

    /// Of a blob that is there, though it may have to be verified again.
    pub(crate) fn size_of(&self, digest: &Digest) -> Option<u64> {
        self.index.lock().entries.get(&Key::Blob(*digest)).map(|entry| entry.size)
    }

    /// A blob that this process has verified, with its size.
    pub(crate) fn verified(&self, digest: &Digest) -> Option<(File, u64)> {
        let key = Key::Blob(*digest);
        let entry = self.index.lock().touch(key)?;
        let file = File::open(self.path(key)).ok()?;
        let found = file.metadata().ok()?;
        // If it was deleted or changed from outside, `claim` starts over.
        let is_same = found.len() == entry.size && found.modified().ok()? == entry.verified_as_of?;
        is_same.then_some((file, entry.size))
    }

    /// Sets room aside for a blob. The caller makes one claim for a digest at a time.
    pub(crate) fn claim(self: &Arc<Self>, digest: Digest, size: u64) -> io::Result<Slot> {
        let (key, path) = (Key::Blob(digest), self.partial_path(&digest));
        let (reservation, earlier) = {
            let mut index = self.index.lock();
            if index.arriving_bytes.saturating_add(cost(size)) > self.capacity {
                let reason = format!("it does not fit in the store's {} bytes", self.capacity);
                return Err(io::Error::new(ErrorKind::StorageFull, reason));
            }
            index.arriving_bytes += cost(size);
            (Reservation { store: Arc::clone(self), digest, size }, index.remove(key))
        };
        self.evict_to_capacity();
        let is_filled = earlier.is_some_and(|entry| entry.size == size)
            && fs::rename(self.path(key), &path).is_ok();
        if earlier.is_some() && !is_filled {
            delete(&self.path(key));
        }
        let file = self.making_room(size, || {
            let file = create(&path)?;
            file.set_len(size)?;
            // So a full disk shows now, and not after the answer has begun.
            match fallocate(&file, FallocateFlags::empty(), 0, size) {
                Err(error @ (Errno::NOSPC | Errno::DQUOT)) => Err(error.into()),
                _ => Ok(file),
            }
        })?;
        Ok(Slot { file: Arc::new(file), is_filled, reservation })
    }

    /// This one does not block.
    pub(crate) fn has_name(&self, name: &Image) -> bool {
        self.index.lock().touch(Key::name(name)).is_some()
    }

    pub(crate) fn named(&self, name: &Image) -> Option<Digest> {
        let key = Key::name(name);
        self.index.lock().touch(key)?;
        fs::read_to_string(self.path(key)).ok()?.parse().ok()
    }

    pub(crate) fn set_name(&self, name: &Image, digest: Option<Digest>) -> io::Result<()> {
        if self.named(name) == digest {
            return Ok(());
        }
        let (key, text) = (Key::name(name), digest.map(|digest| digest.to_string()));
        self.index.lock().remove(key);
        delete(&self.path(key));
        let Some(text) = text else { return Ok(()) };
        let write = || io::Write::write_all(&mut create(&self.path(key))?, text.as_bytes());
        self.making_room(BLOCK_BYTES, write)?;
        self.index.lock().insert(key, text.len() as u64, None);
        self.evict_to_capacity();
        Ok(())
    }

    /// On a full disk, evicts until `write` works, unless even an empty store would be too little.
    fn making_room<T>(&self, size: u64, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let could_fit = || {
            let disk = rustix::fs::statvfs(&self.folder);
            let free = disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
            free.saturating_add(self.index.lock().kept_bytes) >= size
        };
        loop {
            match write() {
                Err(error) if is_full(&error) && could_fit() && self.evict_oldest() => {}
                outcome => return outcome,
            }
        }
    }

    fn evict_to_capacity(&self) {
        while self.bytes() > self.capacity && self.evict_oldest() {}
    }

    /// Whoever is reading it has it open, and reads on.
    fn evict_oldest(&self) -> bool {
        let mut index = self.index.lock();
        let Some(&key) = index.by_use.values().next() else { return false };
        index.remove(key);
        drop(index);
        delete(&self.path(key));
        true
    }

    fn path(&self, key: Key) -> PathBuf {
        match key {
            Key::Blob(digest) => self.folder.join("blobs").join(digest.hex()),
            Key::Name(name) => self.folder.join("names").join(name.hex()),
        }
    }

    fn partial_path(&self, digest: &Digest) -> PathBuf {
        self.folder.join(PARTIAL).join(digest.hex())
    }
}

/// The file that a blob arrives in. Unless it is kept, it is deleted when this is dropped.
pub(crate) struct Slot {
    pub(crate) file: Arc<File>,
    /// It holds a copy from an earlier run, which may be damaged.
    pub(crate) is_filled: bool,
    reservation: Reservation,
}

impl Slot {
    /// For a blob whose digest was verified.
    pub(crate) fn keep(self) -> io::Result<()> {
        let Reservation { store, digest, size } = &self.reservation;
        let (key, size, store) = (Key::Blob(*digest), *size, Arc::clone(store));
        fs::create_dir_all(store.folder.join("blobs"))?;
        fs::rename(store.partial_path(digest), store.path(key))?;
        let modified = self.file.metadata().and_then(|file| file.modified()).ok();
        drop(self);
        store.index.lock().insert(key, size, modified);
        store.evict_to_capacity();
        Ok(())
    }
}

struct Reservation {
    store: Arc<Store>,
    digest: Digest,
    size: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        delete(&self.store.partial_path(&self.digest));
        self.store.index.lock().arriving_bytes -= cost(self.size);
    }
}

/// Makes the folder too, since a cache may be emptied at any time.
fn create(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn delete(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("cannot delete {}: {error}; delete it by hand", path.display());
        }
        _ => {}
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
