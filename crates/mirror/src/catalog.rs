//! What a name stands for, and whether anyone may have it. Only the registry can say so.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_registry::{Descriptor, Digest, Error, Image, Kind, Reference, Repository};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{Node, blocking};

/// Long enough for a burst of pods to share one question, and too short for a person to notice.
const TAG_LIFETIME: Duration = Duration::from_secs(2);
/// A digest never changes, but its repository may be made private.
const DIGEST_LIFETIME: Duration = Duration::from_secs(600);
const MAX_ENTRIES: usize = 16_384;

type Lookup = Result<Descriptor, Error>;
/// Empty while the registry is being asked. The time is when the answer expires.
type Entry = Arc<OnceCell<(Instant, Lookup)>>;

#[derive(Default)]
pub(crate) struct Catalog(Mutex<HashMap<(Kind, Image), Entry>>);

impl Catalog {
    /// For content that the repository's own tag or manifest names, which saves asking.
    pub(crate) fn admit(&self, kind: Kind, repository: &Repository, content: &Descriptor) {
        let name =
            Image { repository: repository.clone(), reference: Reference::Digest(content.digest) };
        let answer = (Instant::now() + DIGEST_LIFETIME, Ok(content.clone()));
        let mut entries = self.0.lock();
        make_room(&mut entries);
        entries.insert((kind, name), Arc::new(answer.into()));
    }

    fn entry(&self, kind: Kind, name: &Image) -> Entry {
        let mut entries = self.0.lock();
        make_room(&mut entries);
        let entry = entries.entry((kind, name.clone())).or_default();
        if is_expired(entry) {
            *entry = Entry::default();
        }
        Arc::clone(entry)
    }
}

fn is_expired(entry: &Entry) -> bool {
    entry.get().is_some_and(|(expiry, _)| *expiry <= Instant::now())
}

fn make_room(entries: &mut HashMap<(Kind, Image), Entry>) {
    if entries.len() >= MAX_ENTRIES {
        entries.retain(|_, entry| !is_expired(entry));
        if entries.len() >= MAX_ENTRIES / 2 {
            entries.clear();
        }
    }
}

impl Node {
    /// Callers that overlap share one question to the registry.
    pub(crate) async fn look_up(&self, kind: Kind, name: &Image) -> Lookup {
        let entry = self.catalog.entry(kind, name);
        let ask = async || {
            let answer = self.registries.describe(kind, name, None).await;
            let is_lasting = answer.is_ok() && matches!(name.reference, Reference::Digest(_));
            let answer = match answer {
                Err(error @ Error::Unavailable { .. }) => self.despite_outage(name, error).await,
                answer => {
                    self.remember(name, &answer).await;
                    answer
                }
            };
            (Instant::now() + if is_lasting { DIGEST_LIFETIME } else { TAG_LIFETIME }, answer)
        };
        entry.get_or_init(ask).await.1.clone()
    }

    async fn remember(&self, name: &Image, answer: &Lookup) {
        if let Err(error @ Error::Refused { .. }) = answer {
            tracing::warn!("{error}; if it is yours, pass it as --allow-host");
        }
        match (answer, &name.reference) {
            (Ok(found), Reference::Tag(_)) => {
                self.catalog.admit(Kind::Manifest, &name.repository, found);
                self.record(name, Some(found.digest)).await;
            }
            // It is recorded along with its content, if that is fetched.
            (Ok(_), Reference::Digest(_)) => {}
            // What was deleted or made private must not come back in the next outage.
            (Err(_), _) => self.record(name, None).await,
        }
    }

    /// Notes on disk what a name stands for, which is all there is to go by in an outage.
    pub(crate) async fn record(&self, name: &Image, digest: Option<Digest>) {
        let (store, owned) = (Arc::clone(&self.store), name.clone());
        if let Err(error) = blocking(move || store.set_name(&owned, digest)).await {
            tracing::warn!(image = %name, "cannot keep a name for an outage: {error}; check the store's disk");
        }
    }

    /// A caller can bring an outage about, as by a name that the registry chokes on. So content is
    /// served only under a name that it had here or on a peer. A tag is never taken from a peer.
    async fn despite_outage(&self, name: &Image, error: Error) -> Lookup {
        let digest = match name.reference {
            Reference::Digest(digest) => Some(digest),
            Reference::Tag(_) => self.store.named(name),
        };
        if let Some(digest) = digest {
            let under = (!self.store.has_name(name)).then_some(&name.repository);
            let held = match self.answer_for(&digest, under).holding() {
                None => self.peers.find_copy(&digest, under, &[]).await.map(|(_, held)| held),
                held => held,
            };
            if let Some(held) = held {
                tracing::warn!("{error}; serving the copy from before");
                let found = Descriptor { digest, size: held.size, media_type: None };
                if let Reference::Tag(_) = name.reference {
                    self.catalog.admit(Kind::Manifest, &name.repository, &found);
                }
                return Ok(found);
            }
        }
        tracing::warn!("{error}");
        Err(error)
    }
}
