//! The entries' files. Each is named `NAMESPACE.ID.DIGEST`, so the folder is its own index.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::Stream;
use futures::stream::try_unfold;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use sha2::{Digest, Sha256};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::ledger::{Entry, Ledger, Name};
use crate::refusal::Refusal;
use crate::{CHUNK_BYTES, is_hex};

/// Starts the name of a file that is still arriving, as no namespace's can.
const PARTIAL: &str = "_partial";
const UPLOAD_SILENCE: Duration = Duration::from_secs(20);

pub(crate) struct Shelf {
    folder: PathBuf,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) evictions: Counter,
}

/// Gives back an upload's name and room, however it ends short.
struct Reservation<'a> {
    shelf: &'a Shelf,
    unfinished: Option<&'a Entry>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.unfinished.inspect(|entry| self.shelf.ledger.lock().remove(entry));
    }
}

impl Shelf {
    /// Takes up what an earlier process left. Files of other names are not ours, and stay.
    pub(crate) fn open(folder: &Path, capacity: u64) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        // A volume that it cannot write is to fail now, and not at each upload.
        tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder)?;
        let mut found = Vec::new();
        for file in std::fs::read_dir(folder)? {
            let file = file?;
            let (name, metadata) = (file.file_name(), file.metadata()?);
            let name = name.to_string_lossy();
            if name.starts_with(PARTIAL) {
                std::fs::remove_file(file.path())?;
            } else if let Some(entry) = parse(&name, metadata.len()) {
                found.push((metadata.modified()?, entry));
            }
        }
        found.sort_by_key(|(written, _)| *written);
        let mut ledger = Ledger::new(capacity);
        for (_, entry) in found {
            let unwanted = ledger.reserve(entry.clone()).unwrap_or_else(|_| vec![entry.clone()]);
            ledger.complete(&entry.name);
            unwanted.iter().try_for_each(|entry| std::fs::remove_file(path(folder, entry)))?;
        }
        Ok(Self {
            folder: folder.into(),
            ledger: Mutex::new(ledger),
            evictions: Counter::default(),
        })
    }

    pub(crate) async fn find(&self, name: &Name) -> io::Result<Option<(Entry, File)>> {
        let Some(entry) = self.ledger.lock().get(name) else { return Ok(None) };
        match File::open(path(&self.folder, &entry)).await {
            Ok(file) if file.metadata().await?.len() == entry.size => Ok(Some((entry, file))),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => {
                self.drop_damaged(&entry).await;
                Ok(None)
            }
        }
    }

    /// The entry's bytes. If they have changed on disk, it is gone before the reader has the last
    /// of them: the reader finds the same mismatch, and can then write the entry anew.
    pub(crate) fn read(
        self: Arc<Self>,
        entry: Entry,
        file: File,
    ) -> impl Stream<Item = io::Result<Bytes>> {
        let start = (entry.size, Sha256::new(), file, entry, self);
        try_unfold(start, |(left, mut hash, mut file, entry, shelf)| async move {
            if left == 0 {
                return Ok(None);
            }
            let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
            let count = file.read_buf(&mut chunk).await;
            hash.update(&chunk);
            let left = left.saturating_sub(chunk.len() as u64);
            if (left == 0 || chunk.is_empty())
                && hex::encode(hash.clone().finalize()) != entry.digest
            {
                shelf.drop_damaged(&entry).await;
            }
            Ok((count? > 0).then(|| (chunk.freeze(), (left, hash, file, entry, shelf))))
        })
    }

    /// Nothing can read the entry before all of it has arrived and matches its digest.
    pub(crate) async fn write(&self, entry: &Entry, body: &mut Incoming) -> Result<(), Refusal> {
        let evicted = self.ledger.lock().reserve(entry.clone())?;
        let mut reservation = Reservation { shelf: self, unfinished: Some(entry) };
        for old in &evicted {
            tracing::info!(namespace = old.name.namespace, bytes = old.size, "evicted an entry");
            self.evictions.inc();
        }
        let paths: Vec<_> = evicted.iter().map(|old| path(&self.folder, old)).collect();
        // In one task, which finishes even if the caller hangs up.
        let deletion = tokio::task::spawn_blocking(move || paths.iter().for_each(|it| delete(it)));
        deletion.await.map_err(io::Error::other)?;

        let partial = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(&self.folder)?;
        let (file, partial) = partial.into_parts();
        let (mut file, mut hash) = (File::from_std(file), Sha256::new());
        while let Some(chunk) = next_chunk(body).await? {
            hash.update(&chunk);
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        if hex::encode(hash.finalize()) != entry.digest {
            return Err(Refusal::Malformed("the upload does not match its digest"));
        }
        partial.persist(path(&self.folder, entry)).map_err(|failed| failed.error)?;
        reservation.unfinished = None;
        self.ledger.lock().complete(&entry.name);
        Ok(())
    }

    async fn drop_damaged(&self, entry: &Entry) {
        tracing::warn!(namespace = entry.name.namespace, "dropped a lost or damaged entry");
        let path = path(&self.folder, entry);
        report_deletion(&path, fs::remove_file(&path).await);
        self.ledger.lock().remove(entry);
    }
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let silent = |_| Refusal::Interrupted(format!("nothing came for {UPLOAD_SILENCE:?}"));
    let frame = timeout(UPLOAD_SILENCE, body.frame()).await.map_err(silent)?.transpose();
    let frame = frame.map_err(|error| Refusal::Interrupted(error.to_string()))?;
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

fn delete(path: &Path) {
    report_deletion(path, std::fs::remove_file(path));
}

fn report_deletion(path: &Path, outcome: io::Result<()>) {
    if let Err(error) = outcome
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!("cannot delete {}: {error}", path.display());
    }
}

fn path(folder: &Path, Entry { name, digest, .. }: &Entry) -> PathBuf {
    folder.join(format!("{}.{}.{digest}", name.namespace, name.id))
}

pub(crate) fn parse(file_name: &str, size: u64) -> Option<Entry> {
    let (namespace, rest) = file_name.split_once('.')?;
    let (id, digest) = rest.split_once('.')?;
    let name = Name { namespace: namespace.into(), id: id.into() };
    (is_hex(id, 64) && is_hex(digest, 64)).then(|| Entry { name, size, digest: digest.into() })
}
