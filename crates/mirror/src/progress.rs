//! How far this node's own pulls have come, image by image.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_registry::{Digest, Image, Reference, Repository};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::manifest::Manifest;
use crate::transfer::{Meter, RATE_WINDOW, Source, Wanted};

/// Bridges the gap between two layers.
const LINGER: Duration = Duration::from_secs(5);
const MAX_IMAGES: usize = 256;
const MAX_ALIASES: usize = 4096;
const MAX_PULLS: usize = 32;
const MAX_BARE_BLOBS: usize = 256;

/// An image that a client of this mirror is pulling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pull {
    /// With its registry, such as `docker.io/library/python`.
    pub repository: String,
    /// Its known tags and digests. There are none if the client asked for no manifest.
    pub references: Vec<String>,
    pub bytes: u64,
    /// Without the layers that the client has passed over, as it has them already.
    pub total_bytes: u64,
    pub bytes_per_second: u64,
    /// Absent while nothing arrives.
    pub seconds_left: Option<u64>,
    /// Of the layer with the most left: `registry`, `peer ADDRESS` or `store`.
    pub source: String,
}

impl Pull {
    /// Whether this may be the pull of an image, named as in a pod.
    pub fn is_of(&self, image: &str) -> bool {
        image.parse::<Image>().is_ok_and(|Image { repository, reference }| {
            repository.to_string() == self.repository
                && (self.references.is_empty() || self.references.contains(&reference.to_string()))
        })
    }
}

#[derive(Default)]
pub(crate) struct Progress(Mutex<Records>);

/// The newest of each come last.
#[derive(Default)]
struct Records {
    images: VecDeque<Layout>,
    /// From a tag to its digest, and from an index to each of its manifests.
    aliases: VecDeque<(Image, Digest)>,
    pulls: Vec<Underway>,
}

#[derive(Clone)]
struct Layout {
    repository: Repository,
    manifest: Option<Digest>,
    blobs: Vec<(Digest, u64)>,
}

struct Underway {
    layout: Layout,
    /// For each blob that was asked for.
    meters: Vec<Option<Meter>>,
    started: Instant,
    last_read: Arc<Mutex<Instant>>,
}

/// Keeps a pull listed.
pub(crate) struct Reading(Arc<Mutex<Instant>>);

impl Drop for Reading {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Progress {
    pub(crate) fn saw_manifest(&self, name: &Image, digest: Digest, manifest: &Manifest) {
        let (mut records, repository) = (self.0.lock(), &name.repository);
        let by_digest =
            Image { repository: repository.clone(), reference: Reference::Digest(digest) };
        records.aliases.retain(|(alias, _)| alias != name && *alias != by_digest);
        if *name != by_digest {
            records.aliases.push_back((name.clone(), digest));
        }
        records
            .aliases
            .extend(manifest.manifests.iter().map(|child| (by_digest.clone(), child.digest)));
        keep_newest(&mut records.aliases, MAX_ALIASES);
        let blobs = manifest.blobs.iter().map(|blob| (blob.digest, blob.size)).collect();
        let layout = Layout { repository: repository.clone(), manifest: Some(digest), blobs };
        records.images.retain(|known| !known.is_same(&layout));
        records.images.push_back(layout);
        keep_newest(&mut records.images, MAX_IMAGES);
    }

    pub(crate) fn reading(&self, wanted: &Wanted, meter: Meter) -> Reading {
        let (mut records, blob) = (self.0.lock(), (wanted.digest, wanted.size));
        let Records { images, pulls, .. } = &mut *records;
        pulls.retain(Underway::is_live);
        let has_it = |layout: &&Layout| {
            layout.repository == wanted.repository && layout.blobs.contains(&blob)
        };
        let bare =
            Layout { repository: wanted.repository.clone(), manifest: None, blobs: Vec::new() };
        let layout = images.iter().rfind(has_it).unwrap_or(&bare);
        let known = pulls.iter().position(|pull| pull.layout.is_same(layout));
        let mut pull =
            known.map_or_else(|| Underway::new(layout.clone()), |place| pulls.remove(place));
        pull.add(blob, meter);
        let reading = Reading(Arc::clone(&pull.last_read));
        pulls.push(pull);
        if pulls.len() > MAX_PULLS {
            // One that is over goes first.
            pulls.remove(pulls.iter().position(|pull| !pull.is_read()).unwrap_or(0));
        }
        reading
    }

    pub(crate) fn pulls(&self) -> Vec<Pull> {
        let mut records = self.0.lock();
        records.pulls.retain(Underway::is_live);
        records.pulls.iter().map(|pull| pull.report(records.references(&pull.layout))).collect()
    }
}

impl Records {
    fn references(&self, layout: &Layout) -> Vec<String> {
        let mut found: Vec<_> = layout.manifest.into_iter().map(Reference::Digest).collect();
        // From the manifest to its index, and from there to the tags.
        for _ in 0..2 {
            for (alias, target) in &self.aliases {
                if alias.repository == layout.repository
                    && found.contains(&Reference::Digest(*target))
                    && !found.contains(&alias.reference)
                {
                    found.push(alias.reference.clone());
                }
            }
        }
        found.iter().rev().map(Reference::to_string).collect()
    }
}

impl Layout {
    fn is_same(&self, other: &Self) -> bool {
        self.manifest == other.manifest && self.repository == other.repository
    }
}

impl Underway {
    fn new(layout: Layout) -> Self {
        let (now, meters) = (Instant::now(), vec![None; layout.blobs.len()]);
        Self { layout, meters, started: now, last_read: Arc::new(Mutex::new(now)) }
    }

    fn add(&mut self, blob: (Digest, u64), meter: Meter) {
        let (blobs, meter) = (&mut self.layout.blobs, Some(meter));
        match blobs.iter().position(|known| *known == blob) {
            Some(place) => self.meters[place] = meter,
            // Without a manifest there is no end to them.
            None if blobs.len() >= MAX_BARE_BLOBS => {}
            None => {
                blobs.push(blob);
                self.meters.push(meter);
            }
        }
    }

    fn is_read(&self) -> bool {
        Arc::strong_count(&self.last_read) > 1
    }

    fn is_live(&self) -> bool {
        self.is_read() || self.last_read.lock().elapsed() < LINGER
    }

    fn report(&self, references: Vec<String>) -> Pull {
        let asked = || self.meters.iter().flatten();
        let unasked = self.meters.iter().rev().take_while(|meter| meter.is_none()).count();
        let ahead = self.layout.blobs.iter().rev().take(unasked).map(|(_, size)| *size);
        let total_bytes = asked().map(|meter| meter.size).chain(ahead).fold(0, u64::saturating_add);
        let bytes = asked().map(Meter::have).sum();
        let span = self.started.elapsed().clamp(Duration::from_millis(100), RATE_WINDOW);
        let arrived: u64 = asked().map(|meter| meter.arrived_within(span)).sum();
        let bytes_per_second = (arrived as f64 / span.as_secs_f64()).ceil() as u64;
        let left = total_bytes.saturating_sub(bytes);
        let most_left = asked().max_by_key(|meter| (meter.size - meter.have(), meter.size));
        Pull {
            repository: self.layout.repository.to_string(),
            references,
            bytes,
            total_bytes,
            bytes_per_second,
            seconds_left: (left == 0 || bytes_per_second > 0)
                .then(|| left.div_ceil(bytes_per_second.max(1))),
            source: most_left.map_or(Source::Store, Meter::source).to_string(),
        }
    }
}

fn keep_newest<T>(items: &mut VecDeque<T>, count: usize) {
    items.drain(..items.len().saturating_sub(count));
}
