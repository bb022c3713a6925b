//! Sends the body of an answer. That of a blob ends only when the whole blob's digest is right.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prometheus_client::metrics::counter::Counter;
use sha2::{Digest as _, Sha256};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::progress::Reading;
use crate::transfer::{Phase, Source, State, Transfer, Wanted};
use crate::{Node, blocking};

/// A reader that takes nothing for this long is dropped.
const STALL_LIMIT: Duration = Duration::from_secs(120);
/// What one turn on a blocking thread sends at most, so that readers share the threads.
const TURN_BYTES: u64 = 16 << 20;
/// The newest bytes of a transfer are still in memory, and not worth another thread.
const FRESH_BYTES: u64 = 256 << 10;

pub(super) enum Body {
    Bytes(Bytes),
    /// The length alone, for a HEAD.
    Omitted(u64),
    Blob {
        transfer: Arc<Transfer>,
        range: Range<u64>,
        sent: Counter,
        _reading: Option<Reading>,
    },
    /// From the registry to the client, for want of room in the store.
    Direct {
        node: Arc<Node>,
        wanted: Wanted,
        range: Range<u64>,
        _turn: OwnedSemaphorePermit,
    },
}

impl Body {
    pub(super) fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Omitted(length) => *length,
            Self::Blob { range, .. } | Self::Direct { range, .. } => range.end - range.start,
        }
    }

    pub(super) async fn send(&self, stream: &Arc<TcpStream>) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => write_all(stream, bytes).await,
            Self::Omitted(_) => Ok(()),
            Self::Blob { transfer, range, sent, .. } => {
                follow(stream, transfer, range.clone(), sent).await
            }
            Self::Direct { node, wanted, range, .. } => {
                let passed = pass_through(stream, node, wanted, range).await;
                passed.inspect_err(|error| tracing::warn!(blob = %wanted.name(), "cannot pass a blob through: {error}"))
            }
        }
    }
}

async fn follow(
    stream: &Arc<TcpStream>,
    transfer: &Transfer,
    range: Range<u64>,
    sent: &Counter,
) -> io::Result<()> {
    let (mut changes, mut offset, mut began_after) =
        (transfer.state.subscribe(), range.start, None);
    while offset < range.end {
        let State { phase, have, discards, .. } = changes.borrow_and_update().clone();
        if began_after.is_some_and(|earlier| earlier != discards) {
            return Err(io::Error::other("what was sent so far may be forged"));
        }
        let end = match &phase {
            Phase::Verified => range.end,
            Phase::Arriving => have.min(range.end - 1),
            Phase::Failed(reason) => return Err(io::Error::other(reason.to_string())),
        };
        if offset >= end {
            changes.changed().await.map_err(io::Error::other)?;
            continue;
        }
        began_after = Some(discards);
        timeout(STALL_LIMIT, stream.writable()).await??;
        let turn = offset..end.min(offset + TURN_BYTES);
        // The socket never blocks, but a cold disk does.
        let reached = if phase == Phase::Arriving && have - offset <= FRESH_BYTES {
            send_while_writable(stream, &transfer.file, turn)?
        } else {
            let (stream, file) = (Arc::clone(stream), Arc::clone(&transfer.file));
            blocking(move || send_while_writable(&stream, &file, turn)).await?
        };
        sent.inc_by(reached - offset);
        offset = reached;
    }
    Ok(())
}

/// Returns the offset that it reached.
fn send_while_writable(stream: &TcpStream, file: &File, mut range: Range<u64>) -> io::Result<u64> {
    while !range.is_empty() {
        let length = (range.end - range.start) as usize;
        match stream.try_io(Interest::WRITABLE, || send_file(stream, file, range.start, length)) {
            Ok(0) => return Err(io::Error::other("the file in the store was cut short")),
            Ok(sent) => range.start += sent as u64,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(range.start)
}

#[cfg(target_os = "linux")]
fn send_file(stream: &TcpStream, file: &File, mut offset: u64, length: usize) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(stream, file, Some(&mut offset), length)?)
}

#[cfg(not(target_os = "linux"))]
fn send_file(stream: &TcpStream, file: &File, offset: u64, length: usize) -> io::Result<usize> {
    let mut buffer = vec![0; length.min(64 << 10)];
    let read = std::os::unix::fs::FileExt::read_at(file, &mut buffer, offset)?;
    Ok(rustix::io::write(stream, &buffer[..read])?)
}

/// Reads the whole blob even for a range, since nothing less has a digest.
async fn pass_through(
    stream: &TcpStream,
    node: &Node,
    wanted: &Wanted,
    range: &Range<u64>,
) -> io::Result<()> {
    let download = node.registries.download(wanted.kind, &wanted.name(), 0).await;
    let (mut download, sent) = (download.map_err(io::Error::other)?, node.metrics.sent_to(false));
    let (mut hasher, mut offset, mut withheld) = (Sha256::new(), 0, Bytes::new());
    while offset <= wanted.size
        && let Some(chunk) = download.chunk().await.map_err(io::Error::other)?
    {
        node.metrics.count_received(Source::Registry, chunk.len());
        hasher.update(&chunk);
        let within = |bound: u64| bound.saturating_sub(offset).min(chunk.len() as u64) as usize;
        let part = chunk.slice(within(range.start)..within(range.end));
        offset += chunk.len() as u64;
        if !part.is_empty() {
            sent.inc_by(part.len() as u64);
            write_all(stream, &std::mem::replace(&mut withheld, part)).await?;
        }
    }
    if offset != wanted.size || wanted.digest != <[u8; 32]>::from(hasher.finalize()).into() {
        node.metrics.mismatches.inc();
        return Err(io::Error::other("the registry sent bytes of another digest or size"));
    }
    write_all(stream, &withheld).await
}

pub(super) async fn write_all(stream: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        timeout(STALL_LIMIT, stream.writable()).await??;
        match stream.try_write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
