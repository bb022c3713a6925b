//! Writes a blob's bytes to its file, hashes them, and tells the readers.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use candor_registry::Digest;
use sha2::{Digest as _, Sha256};

use crate::blocking;
use crate::transfer::Transfer;

const READ_BYTES: usize = 256 << 10;

pub(crate) struct Sink<'a> {
    transfer: &'a Transfer,
    hasher: Sha256,
    written: u64,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(transfer: &'a Transfer) -> Self {
        Self { transfer, hasher: Sha256::new(), written: 0 }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    pub(crate) fn missing(&self) -> u64 {
        self.transfer.size - self.written
    }

    pub(crate) fn digest(&self) -> Digest {
        <[u8; 32]>::from(self.hasher.clone().finalize()).into()
    }

    /// What goes past the blob's size is dropped; the digest tells whether the rest is right.
    pub(crate) async fn write(&mut self, chunks: Vec<Bytes>) -> io::Result<()> {
        let (file, mut hasher) = (Arc::clone(&self.transfer.file), self.hasher.clone());
        let (start, size) = (self.written, self.transfer.size);
        (self.hasher, self.written) = blocking(move || {
            let mut offset = start;
            for chunk in chunks {
                let chunk = &chunk[..(size - offset).min(chunk.len() as u64) as usize];
                file.write_all_at(chunk, offset)?;
                hasher.update(chunk);
                offset += chunk.len() as u64;
            }
            Ok((hasher, offset))
        })
        .await?;
        self.transfer.record_arrival(self.written - start);
        if self.missing() > 0 {
            self.transfer.state.send_modify(|state| state.have = self.written);
        }
        Ok(())
    }

    /// The digest of what the file held before.
    pub(crate) async fn digest_on_disk(&self) -> io::Result<Digest> {
        let (file, size) = (Arc::clone(&self.transfer.file), self.transfer.size);
        blocking(move || {
            let (mut hasher, mut buffer) = (Sha256::new(), vec![0; READ_BYTES]);
            for offset in (0..size).step_by(READ_BYTES) {
                let part = &mut buffer[..(size - offset).min(READ_BYTES as u64) as usize];
                file.read_exact_at(part, offset)?;
                hasher.update(part);
            }
            Ok(<[u8; 32]>::from(hasher.finalize()).into())
        })
        .await
    }

    /// Starts over. Answers that have begun break off.
    pub(crate) fn discard(&mut self) {
        *self = Self::new(self.transfer);
        self.transfer.state.send_modify(|state| {
            state.have = 0;
            state.discards += 1;
        });
    }
}
