//! Brings one blob in, from one source after another until its digest is right.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use candor_registry::{Download, Error};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep, timeout_at};

use crate::pace::Detour;
use crate::peers::Holding;
use crate::sink::Sink;
use crate::sources::{Choice, Sources};
use crate::transfer::{Source, Transfer, Wanted};
use crate::{Node, causes};

/// Bytes are written in batches of this size or age.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_AGE: Duration = Duration::from_millis(2);
/// After a batch this small, the kernel is left to gather the next one, which costs far less than
/// reading packet by packet. The time is what each hop adds on a slow link.
const TRICKLE_BYTES: usize = 64 << 10;
const GATHER_TIME: Duration = Duration::from_millis(25);
/// With no new byte from any source.
const PATIENCE: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// In a row and without a byte, which takes about 8 s if each fails at once.
const MAX_REGISTRY_FAILURES: u32 = 6;
/// Peers are not trusted to make this node start over for ever.
const MAX_DISCARDS: u32 = 3;

/// Why a source's bytes stopped before the end.
enum Interruption {
    Left(Detour),
    Peer(String),
    Registry(Error),
    Disk(std::io::Error),
}

enum Body {
    Peer(Incoming),
    Registry(Box<Download>),
}

pub(crate) struct Fetch<'a> {
    sources: Sources<'a>,
    sink: Sink<'a>,
    avoided: Vec<SocketAddr>,
    /// Where the bytes in the sink came from.
    contributors: Vec<Source>,
    trusts_peers: bool,
    slow_peers: u32,
    registry_failures: u32,
}

impl<'a> Fetch<'a> {
    pub(crate) fn new(node: &'a Node, wanted: &'a Wanted, transfer: &'a Transfer) -> Self {
        Self {
            sources: Sources { node, wanted, transfer },
            sink: Sink::new(transfer),
            avoided: Vec::new(),
            contributors: Vec::new(),
            trusts_peers: true,
            slow_peers: 0,
            registry_failures: 0,
        }
    }

    /// On success the file holds the blob. `is_filled` says that it may already.
    pub(crate) async fn run(mut self, is_filled: bool) -> Result<(), String> {
        let digest = self.sources.wanted.digest;
        if is_filled {
            match self.sink.digest_on_disk().await {
                Ok(found) if found == digest => return Ok(()),
                Ok(_) => tracing::warn!(%digest, "a stored blob is damaged; fetching it again"),
                Err(error) => {
                    tracing::warn!(%digest, "cannot read a stored blob: {error}; fetching it again")
                }
            }
        }
        let mut last_byte = Instant::now();
        loop {
            if self.sink.missing() == 0 {
                if self.sink.digest() == digest {
                    return Ok(());
                }
                self.start_over_at_the_registry()?;
            }
            let choice = if self.trusts_peers {
                self.sources.choose(&self.avoided).await
            } else {
                Choice::default()
            };
            let source = choice.peer.map_or(Source::Registry, |(peer, _)| Source::Peer(peer));
            self.sources.transfer.state.send_modify(|state| state.source = source);
            let before = self.sink.written();
            let outcome = self.copy(&choice, source).await;
            if self.sink.written() > before {
                (last_byte, self.registry_failures) = (Instant::now(), 0);
                self.contributors.push(source);
                self.contributors.dedup();
            }
            let Err(interruption) = outcome else { continue };
            let reason = self.recover(interruption, choice.peer).await?;
            if last_byte.elapsed() > PATIENCE {
                return Err(format!("no byte came for {PATIENCE:?}; last from {source}: {reason}"));
            }
        }
    }

    fn start_over_at_the_registry(&mut self) -> Result<(), String> {
        let Sources { node, wanted, .. } = self.sources;
        node.metrics.mismatches.inc();
        if self.contributors.iter().all(|source| *source == Source::Registry) {
            return Err(format!("the registry sent bytes whose digest is {}", self.sink.digest()));
        }
        // An honest peer never sends the last byte of a bad blob.
        if let [Source::Peer(peer)] = self.contributors[..] {
            node.peers.shun_forger(peer);
        }
        let sources: Vec<_> = self.contributors.iter().map(Source::to_string).collect();
        let (blob, sources) = (wanted.name(), sources.join(", "));
        tracing::warn!(%blob, sources, "wrong digest; starting again from the registry");
        self.trusts_peers = false;
        self.discard();
        Ok(())
    }

    fn discard(&mut self) {
        self.sink.discard();
        self.contributors.clear();
        self.trusts_peers &= self.sources.transfer.holding().discards < MAX_DISCARDS;
    }

    /// Prepares for the next attempt and says what ended this one, or fails for good.
    async fn recover(
        &mut self,
        interruption: Interruption,
        peer: Option<(SocketAddr, Holding)>,
    ) -> Result<String, String> {
        let Sources { node, wanted, .. } = self.sources;
        let (detour, reason) = match interruption {
            Interruption::Disk(error) => return Err(format!("cannot write to the store: {error}")),
            Interruption::Registry(error) => return self.back_off(&error).await,
            Interruption::Left(detour) => (detour, format!("it is {}", detour.label())),
            Interruption::Peer(reason) => {
                // If it found a forgery, its good bytes spare this node a trip to the registry.
                if let Some((peer, before)) = peer
                    && let Some(now) = node.peers.probe(peer, &wanted.digest).await.holding()
                    && now.may_have_started_over(before)
                {
                    self.discard();
                    return Ok("it started over".into());
                }
                (Detour::Dead, reason)
            }
        };
        node.metrics.count_detour(detour);
        self.slow_peers += u32::from(detour == Detour::Slow);
        if let Some((peer, _)) = peer.filter(|_| detour != Detour::Nearer) {
            let (blob, offset) = (wanted.name(), self.sink.written());
            tracing::warn!(%blob, %peer, offset, "going around a peer: {reason}");
            self.avoided.push(peer);
        }
        Ok(reason)
    }

    async fn back_off(&mut self, error: &Error) -> Result<String, String> {
        let pause = FIRST_PAUSE * 2_u32.pow(self.registry_failures);
        self.registry_failures += 1;
        let may_pass = matches!(error, Error::Unavailable { .. });
        if !may_pass || self.registry_failures >= MAX_REGISTRY_FAILURES {
            return Err(error.to_string());
        }
        tracing::warn!("{error}; trying again in {pause:?}");
        sleep(pause).await;
        Ok(error.to_string())
    }

    async fn copy(&mut self, choice: &Choice, source: Source) -> Result<(), Interruption> {
        let sources = self.sources;
        let mut detour = pin!(sources.watch(choice, self.slow_peers));
        let mut body = tokio::select! {
            body = Body::open(sources, source, self.sink.written()) => body?,
            detour = &mut detour => return Err(Interruption::Left(detour)),
        };
        while self.sink.missing() > 0 {
            let mut batch = Vec::new();
            let outcome = tokio::select! {
                outcome = body.fill(&mut batch, self.sink.missing(), sources.wanted) => outcome,
                detour = &mut detour => Err(Interruption::Left(detour)),
            };
            let bytes = batch.iter().map(Bytes::len).sum();
            sources.node.metrics.count_received(source, bytes);
            self.sink.write(batch).await.map_err(Interruption::Disk)?;
            outcome?;
            if bytes < TRICKLE_BYTES && self.sink.missing() > 0 {
                sleep(GATHER_TIME).await;
            }
        }
        Ok(())
    }
}

impl Body {
    async fn open(sources: Sources<'_>, source: Source, offset: u64) -> Result<Self, Interruption> {
        let Sources { node, wanted, transfer } = sources;
        if let Source::Peer(peer) = source {
            let body = node.peers.download(peer, wanted, offset, transfer.rank).await;
            return body.map(Self::Peer).map_err(Interruption::Peer);
        }
        let download = node.registries.download(wanted.kind, &wanted.name(), offset).await;
        download.map(|download| Self::Registry(Box::new(download))).map_err(Interruption::Registry)
    }

    async fn fill(
        &mut self,
        batch: &mut Vec<Bytes>,
        missing: u64,
        wanted: &Wanted,
    ) -> Result<(), Interruption> {
        let first = self.chunk(wanted).await?;
        let mut bytes = first.len();
        batch.push(first);
        let rest = async {
            while bytes < BATCH_BYTES && (bytes as u64) < missing {
                let chunk = self.chunk(wanted).await?;
                bytes += chunk.len();
                batch.push(chunk);
            }
            Ok(())
        };
        timeout_at(Instant::now() + BATCH_AGE, rest).await.unwrap_or(Ok(()))
    }

    /// Called only while bytes are missing, so the end of the body is an error.
    async fn chunk(&mut self, wanted: &Wanted) -> Result<Bytes, Interruption> {
        let early = || format!("its answer ended before {} bytes", wanted.size);
        match self {
            Self::Peer(body) => match body.frame().await {
                Some(Ok(frame)) => Ok(frame.into_data().unwrap_or_default()),
                Some(Err(error)) => Err(Interruption::Peer(causes(&error))),
                None => Err(Interruption::Peer(early())),
            },
            Self::Registry(download) => {
                let ended =
                    || Error::Unavailable { subject: wanted.name().to_string(), reason: early() };
                let chunk = download.chunk().await.and_then(|chunk| chunk.ok_or_else(ended));
                chunk.map_err(Interruption::Registry)
            }
        }
    }
}
