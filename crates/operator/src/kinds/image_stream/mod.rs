//! An ImageStream has no children. Its plan is its status: the image of each tag.

mod record;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use candor_api::rollout::{DELETED_TAGS, PULL_SECRETS, Source, StreamTag, Tag};
use candor_api::{AllowedRegistry, Code, ImageStream, Served};
use candor_registry::Reference;
use serde_json::{Map, json};

use self::record::{Record, Request};
use crate::key::{Key, Resource};
use crate::plan::{Cause, Plan, Planner, World};
use crate::resolver::{self, Answer, Lookup};

/// How many tags keep their image after they have left the spec.
const MOST_RETIRED: usize = 100;
/// How many names `kubectl get` shows.
const MOST_NAMES: usize = 10;

type Records = BTreeMap<String, Record>;

impl Planner for ImageStream {
    fn reads(&self) -> Vec<Key> {
        let sources = self.spec.tags.iter().filter_map(|tag| link(self, tag));
        sources.filter(|to| !is_own(self, to)).map(|to| key(self, &to)).collect()
    }

    fn lookups(&self, world: &World<'_>) -> Vec<Lookup> {
        let records = records(world);
        let lookup = |tag: &Tag| {
            let Source::Image(image) = tag.source(self.name())? else { return None };
            let record = records.get(&tag.name);
            let request = request(tag, image, record);
            let is_settled = record
                .is_some_and(|it| it.request.as_ref() == Some(&request) && it.failure().is_none());
            let is_due = tag.import_policy.scheduled || !is_settled;
            (is_due && known(tag, image, world).is_none()).then(|| lookup(self, tag, &request))
        };
        self.spec.tags.iter().filter_map(lookup).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let mut records = records(world);
        retire(self, &mut records);
        let sourced = self.spec.tags.iter().filter_map(|tag| Some((tag, tag.source(self.name())?)));
        // A tag that follows another of this stream comes after it.
        let mut sourced: Vec<_> = sourced.collect();
        sourced.sort_by_key(|(tag, _)| link(self, tag).is_some_and(|to| is_own(self, &to)));
        let (mut failing, mut awaited) = (Vec::new(), None);
        for (tag, source) in sourced {
            let record = update(self, tag, source, &records, world);
            failing.extend(record.failure().map(|cause| (&tag.name, cause)));
            if record.pending {
                awaited.get_or_insert_with(|| {
                    format!("the tag {} is waiting for {}", tag.name, name(source))
                });
            }
            records.insert(tag.name.clone(), record);
        }
        Plan { obstacle: obstacle(&failing), awaited, status: status(&records), ..Plan::default() }
    }
}

fn records(world: &World<'_>) -> Records {
    Record::all(world.parent).map(|record| (record.tag.clone(), record)).collect()
}

/// As on OpenShift, a tag with no source keeps its image, so that applying a manifest again does
/// not take away what a pipeline has set.
fn retire(stream: &ImageStream, records: &mut Records) {
    let deleted = listed(stream, DELETED_TAGS);
    let has_source =
        |name: &str| stream.spec.tag(name).is_some_and(|tag| tag.source(stream.name()).is_some());
    let retired = records.extract_if(.., |name, _| !has_source(name)).map(|(_, record)| record);
    let mut kept: Vec<_> =
        retired.filter(|it| it.image().is_some() && !deleted.contains(&it.tag)).collect();
    kept.sort_by_key(|record| Reverse(record.since()));
    kept.truncate(MOST_RETIRED);
    records.extend(kept.into_iter().map(|record| (record.tag.clone(), record.unanswered(false))));
}

fn update(
    stream: &ImageStream,
    tag: &Tag,
    source: Source<'_>,
    records: &Records,
    world: &World<'_>,
) -> Record {
    let record = records.get(&tag.name).cloned().unwrap_or_else(|| Record::new(&tag.name));
    let request = request(tag, &name(source), Some(&record));
    let answer = match source {
        Source::Image(image) => known(tag, image, world)
            .or_else(|| world.answers.lookups.get(&lookup(stream, tag, &request)).cloned()),
        Source::Tag(_) => follow(stream, tag, records, world),
    };
    match answer {
        Some(answer) => record.answered(request, answer, world.now),
        // Settled, or being asked again.
        None if record.request == Some(request) => record,
        None => record.unanswered(true),
    }
}

fn name(source: Source<'_>) -> String {
    match source {
        Source::Image(image) => image.to_owned(),
        Source::Tag(tag) => tag.to_string(),
    }
}

/// Only a higher generation asks again: a manifest has none, and may be applied after `candor tag`.
fn request(tag: &Tag, from: &str, record: Option<&Record>) -> Request {
    let earlier = record.and_then(|it| it.request.as_ref()).filter(|earlier| earlier.from == from);
    let generation = tag.generation.max(earlier.map(|earlier| earlier.generation)).unwrap_or(0);
    Request { from: from.to_owned(), generation, reference: tag.reference }
}

fn lookup(stream: &ImageStream, tag: &Tag, request: &Request) -> Lookup {
    Lookup {
        tag: tag.name.clone(),
        image: request.from.clone(),
        generation: request.generation,
        is_scheduled: tag.import_policy.scheduled,
        pull_secrets: listed(stream, PULL_SECRETS),
    }
}

/// The answer, if it takes no registry to give it.
fn known(tag: &Tag, name: &str, world: &World<'_>) -> Option<Answer> {
    let image = match resolver::parse(name) {
        Ok(image) => image,
        Err(cause) => return Some(Err(cause)),
    };
    let registry = image.repository.registry();
    match &image.reference {
        _ if tag.reference => Some(Ok(name.to_owned())),
        Reference::Digest(digest) => Some(Ok(format!("{}@{digest}", image.repository))),
        Reference::Tag(_) if allowed(registry, world).is_some() => None,
        Reference::Tag(_) => Some(Err(resolver::not_allowed(registry))),
    }
}

fn allowed(registry: &str, world: &World<'_>) -> Option<AllowedRegistry> {
    world.settings.allowed_registries().into_iter().find(|allowed| allowed.host == registry)
}

/// The image of the tag that `tag` follows. None while that is being looked up.
fn follow(stream: &ImageStream, tag: &Tag, records: &Records, world: &World<'_>) -> Option<Answer> {
    let Some(to) = link(stream, tag).filter(|to| !is_own(stream, to)) else {
        return match origin(stream, &tag.name) {
            Some(origin) => image_of(stream, origin, records.get(origin)),
            None => unresolved("it follows a circle of tags", "point one of them at an image"),
        };
    };
    let key = key(stream, &to);
    if stream.namespace() != Some(&key.namespace) && !world.settings.shares_streams(&key.namespace)
    {
        return unresolved(
            &format!(
                "it follows {to}, and the namespace {} does not share its streams",
                key.namespace
            ),
            "have an administrator add it to the setting shared-namespaces",
        );
    }
    let found = world.get(&key).and_then(|value| Some((value, candor_api::decode(value).object?)));
    let Some((value, Served::ImageStream(other))) = found else {
        return unresolved(
            &format!("it follows {to}, whose stream is absent or malformed"),
            &set(&key, to.tag),
        );
    };
    // With one hop at most, streams can neither chase each other nor pass on what is not shared.
    let is_last = |name: &&str| other.spec.tag(name).and_then(|tag| link(&other, tag)).is_none();
    let Some(origin) = origin(&other, to.tag).filter(is_last) else {
        return unresolved(
            &format!("it follows {to}, which leads on to a further stream or in a circle"),
            "follow the tag that names the image",
        );
    };
    image_of(&other, origin, Record::all(value).find(|record| record.tag == origin).as_ref())
}

/// The last tag of this stream on the way from `tag` to its image. None if the way is a circle.
fn origin<'a>(stream: &'a ImageStream, tag: &'a str) -> Option<&'a str> {
    let next = |name: &&'a str| {
        link(stream, stream.spec.tag(name)?).filter(|to| is_own(stream, to)).map(|to| to.tag)
    };
    let way = std::iter::successors(Some(tag), next).take(stream.spec.tags.len() + 1);
    way.last().filter(|last| next(last).is_none())
}

fn image_of(stream: &ImageStream, tag: &str, record: Option<&Record>) -> Option<Answer> {
    if let Some(image) = record.and_then(Record::image) {
        return Some(Ok(image.to_owned()));
    }
    let followed = format!("it follows {}:{tag}", stream.name());
    if let Some(cause) = record.and_then(Record::failure) {
        return Some(Err(Cause { message: format!("{followed}: {}", cause.message), ..cause }));
    }
    if stream.spec.tag(tag).is_some_and(|tag| tag.source(stream.name()).is_some()) {
        return None;
    }
    let key = super::key(Resource::IMAGE_STREAM, &stream.metadata, stream.name());
    unresolved(&format!("{followed}, which has no image"), &set(&key, tag))
}

fn unresolved(summary: &str, fix: &str) -> Option<Answer> {
    Some(Err(Cause::lasting(Code::ImageTriggerUnresolved, summary, fix)))
}

fn set(stream: &Key, tag: &str) -> String {
    format!("candor tag IMAGE {}:{tag} -n {}", stream.name, stream.namespace)
}

/// The tag that `tag` follows, if it follows one.
fn link<'a>(stream: &'a ImageStream, tag: &'a Tag) -> Option<StreamTag<'a>> {
    match tag.source(stream.name())? {
        Source::Tag(to) => Some(to),
        Source::Image(_) => None,
    }
}

fn is_own(stream: &ImageStream, to: &StreamTag<'_>) -> bool {
    to.stream == stream.name() && to.namespace.is_none_or(|it| Some(it) == stream.namespace())
}

fn key(stream: &ImageStream, to: &StreamTag<'_>) -> Key {
    Resource::IMAGE_STREAM.key(to.namespace.or(stream.namespace()).unwrap_or_default(), to.stream)
}

/// The names in an annotation, between commas.
fn listed(stream: &ImageStream, annotation: &str) -> Vec<String> {
    let list = stream.metadata.annotations.as_ref().and_then(|all| all.get(annotation));
    let names = list.into_iter().flat_map(|list| list.split(',')).map(str::trim);
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn obstacle(failing: &[(&String, Cause)]) -> Option<Cause> {
    let ((tag, cause), others) = failing.split_first()?;
    let tags = match others.len() {
        0 => format!("the tag {tag}"),
        count => format!("the tag {tag} (and {count} more)"),
    };
    Some(Cause { message: format!("{tags} cannot be set: {}", cause.message), ..cause.clone() })
}

fn status(records: &Records) -> Map<String, serde_json::Value> {
    let mut names: Vec<_> = records.keys().take(MOST_NAMES).map(String::as_str).collect();
    names.extend((records.len() > MOST_NAMES).then_some("..."));
    Map::from_iter([
        ("tags".into(), json!(Vec::from_iter(records.values()))),
        ("tagNames".into(), json!(names.join(","))),
    ])
}

/// The planner of a malformed stream, whose tags keep their images meanwhile.
pub(super) struct KeepTags;

impl Planner for KeepTags {
    fn reads(&self) -> Vec<Key> {
        Vec::new()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        Plan { status: status(&records(world)), ..Plan::default() }
    }
}

#[cfg(test)]
mod tests;
