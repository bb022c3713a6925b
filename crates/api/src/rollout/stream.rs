//! An ImageStream: named tags, each of which points at an image in a registry.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decode::non_empty;

/// An annotation of a stream: pull secrets to try before the default service account's.
pub const PULL_SECRETS: &str = "candor.run/pull-secrets";
/// An annotation of a stream: tags that do not keep their image once they have left the spec.
pub const DELETED_TAGS: &str = "candor.run/deleted-tags";

const DEFAULT_TAG: &str = "latest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageStreamSpec {
    pub tags: Vec<Tag>,
    pub(crate) lookup_policy: LookupPolicy,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) docker_image_repository: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tag {
    pub name: String,
    /// Without one, the tag waits for `candor tag`.
    pub(crate) from: Option<Reference>,
    pub import_policy: ImportPolicy,
    /// The image is used as written, and its registry is not asked for the digest.
    pub reference: bool,
    pub(crate) reference_policy: ReferencePolicy,
    pub(crate) annotations: BTreeMap<String, String>,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImportPolicy {
    /// Whether the registry is asked again from time to time.
    pub scheduled: bool,
    pub insecure: bool,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) import_mode: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ReferencePolicy {
    #[serde(deserialize_with = "non_empty")]
    pub(crate) r#type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LookupPolicy {
    pub(crate) local: bool,
}

/// Names an image, or a tag of a stream.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub(crate) kind: ReferenceKind,
    pub(crate) name: String,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) namespace: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) api_version: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ReferenceKind {
    #[default]
    ImageStreamTag,
    ImageStream,
    ImageStreamImage,
    DockerImage,
}

/// One tag of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamTag<'a> {
    /// None for the namespace of the object that names it.
    pub namespace: Option<&'a str>,
    pub stream: &'a str,
    pub tag: &'a str,
}

/// Where a tag gets its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// An image in a registry.
    Image(&'a str),
    /// Another tag, of this stream or another.
    Tag(StreamTag<'a>),
}

impl ImageStreamSpec {
    pub fn tag(&self, name: &str) -> Option<&Tag> {
        self.tags.iter().find(|tag| tag.name == name)
    }
}

impl Tag {
    /// `stream` is the name of the tag's own stream, which a bare tag name refers to.
    pub fn source<'a>(&'a self, stream: &'a str) -> Option<Source<'a>> {
        let from = self.from.as_ref()?;
        match from.kind {
            ReferenceKind::DockerImage => Some(Source::Image(&from.name)),
            ReferenceKind::ImageStreamTag if !from.name.contains(':') => {
                Some(Source::Tag(StreamTag { stream, tag: &from.name, ..from.stream_tag() }))
            }
            ReferenceKind::ImageStreamTag => Some(Source::Tag(from.stream_tag())),
            ReferenceKind::ImageStream | ReferenceKind::ImageStreamImage => None,
        }
    }
}

impl Reference {
    /// Reads the name as `STREAM:TAG`.
    pub fn stream_tag(&self) -> StreamTag<'_> {
        StreamTag { namespace: self.namespace.as_deref(), ..StreamTag::parse(&self.name) }
    }
}

impl<'a> StreamTag<'a> {
    /// Reads `STREAM:TAG`, where a missing tag is `latest`.
    pub fn parse(name: &'a str) -> Self {
        let (stream, tag) = name.split_once(':').unwrap_or((name, DEFAULT_TAG));
        Self { namespace: None, stream, tag }
    }
}

impl Display for StreamTag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        write!(f, "{}:{}", self.stream, self.tag)
    }
}
