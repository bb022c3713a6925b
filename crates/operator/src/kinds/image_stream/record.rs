//! What a stream's status remembers of each tag, in OpenShift's shape.

use candor_api::Code;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::key::items;
use crate::plan::Cause;
use crate::status::clipped;

const HISTORY: usize = 5;
const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub(super) tag: String,
    /// The newest first.
    items: Vec<Item>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
    /// What the newest item or the condition answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request: Option<Request>,
    /// The spec asks for something else, and the answer is awaited.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) pending: bool,
}

/// What a tag's spec asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) from: String,
    pub(super) generation: i64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) reference: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    created: String,
    docker_image_reference: String,
    /// The digest.
    image: String,
    generation: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Code,
    message: String,
    last_transition_time: String,
    generation: i64,
}

impl Record {
    pub(super) fn all(stream: &Value) -> impl Iterator<Item = Self> {
        items(stream, "/status/tags").iter().filter_map(|record| Self::deserialize(record).ok())
    }

    pub(super) fn new(tag: &str) -> Self {
        Self { tag: tag.to_owned(), ..Self::default() }
    }

    pub(super) fn image(&self) -> Option<&str> {
        self.items.first().map(|item| item.docker_image_reference.as_str())
    }

    /// When it got its image.
    pub(super) fn since(&self) -> Option<String> {
        self.items.first().map(|item| item.created.clone())
    }

    pub(super) fn failure(&self) -> Option<Cause> {
        let Condition { reason, message, .. } = self.conditions.first()?;
        Some(Cause::worded(*reason, message.clone()))
    }

    /// Keeps the images, and nothing else.
    pub(super) fn unanswered(self, pending: bool) -> Self {
        Self { conditions: Vec::new(), request: None, pending, ..self }
    }

    /// The same answer again changes nothing, and a failure keeps the images.
    pub(super) fn answered(
        mut self,
        request: Request,
        answer: Result<String, Cause>,
        now: Timestamp,
    ) -> Self {
        let (now, generation) = (format!("{now:.0}"), request.generation);
        (self.request, self.pending) = (Some(request), false);
        let earlier = self.conditions.pop();
        match answer {
            Ok(image) => {
                if self.image() != Some(&image) {
                    let digest = image.split_once('@').unwrap_or_default().1.to_owned();
                    let item = Item {
                        created: now,
                        docker_image_reference: image,
                        image: digest,
                        generation,
                    };
                    self.items.insert(0, item);
                    self.items.truncate(HISTORY);
                }
                // `oc describe` takes an older generation for an import that is under way.
                self.items.iter_mut().take(1).for_each(|item| item.generation = generation);
            }
            Err(cause) => self.conditions.push(Condition {
                r#type: "ImportSuccess".into(),
                status: "False".into(),
                reason: cause.code,
                message: clipped(&cause.message, LONGEST_MESSAGE),
                last_transition_time: earlier.map_or(now, |earlier| earlier.last_transition_time),
                generation,
            }),
        }
        self
    }
}
