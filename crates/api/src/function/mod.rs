//! A Function: code, the handler in it, and how to run it.

mod cluster;
mod content;
mod contract;
mod runtime;
mod validate;

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, ServiceSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::content::Encoding;
pub use self::content::{Archive, ContentError, ContentType, checksum};
pub use self::runtime::{Language, Runtime, RuntimeError};
use crate::Quantity;
use crate::decode::non_empty;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Fields hold what was written. Accessors interpret it, and give defaults for what
/// [`decode`](crate::decode) would have refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FunctionSpec {
    /// `module.function`.
    pub handler: String,
    /// Source, base64 or a URL, as `function-content-type` says.
    pub function: String,
    #[serde(rename = "function-content-type")]
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub function_content_type: Option<String>,
    /// Of the decoded or downloaded bytes, before unpacking.
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    pub runtime: String,
    /// In seconds.
    #[serde(deserialize_with = "non_empty", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::numeric_text")]
    pub timeout: Option<String>,
    /// The text of the dependency file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deps: Option<String>,
    /// A partial Deployment. This and the next two stay JSON so that fields newer than Candor survive.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Deployment>")]
    pub deployment: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<ServiceSpec>")]
    pub service: Option<Value>,
    /// Of any autoscaling version, so its fields are not checked against one.
    #[serde(rename = "horizontalPodAutoscaler", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Map<String, Value>>")]
    pub horizontal_pod_autoscaler: Option<Value>,
}

impl FunctionSpec {
    /// The handler's part before the dot. In an archive it may include folders, as in `src/app`.
    pub fn module(&self) -> &str {
        self.handler.split_once('.').unwrap_or_default().0
    }

    /// The handler's part after the dot.
    pub(crate) fn handler_name(&self) -> &str {
        self.handler.split_once('.').unwrap_or_default().1
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.as_deref().and_then(parse_timeout).unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Meaningless for a function with its own [`image`](Self::image), which may be in any language.
    pub fn runtime(&self) -> Runtime {
        self.runtime.parse().unwrap_or_default()
    }

    pub fn content_type(&self) -> ContentType {
        self.parse_content_type().unwrap_or_default()
    }

    /// The function's own container: the first of `deployment`, or an empty one.
    pub fn container(&self) -> Container {
        self.container_json().and_then(|json| Container::deserialize(json).ok()).unwrap_or_default()
    }

    /// The image that holds the function ready-made, in which case it needs no code, handler or runtime.
    pub fn image(&self) -> Option<&str> {
        self.container_json()?["image"].as_str().filter(|image| !image.is_empty())
    }

    pub fn memory_limit(&self) -> Option<Quantity> {
        self.container_json()?["resources"]["limits"]["memory"].as_str()?.parse().ok()
    }

    /// The decoded bytes of inline code. None when `function` is a URL.
    pub fn content(&self) -> Result<Option<Vec<u8>>, ContentError> {
        match self.parse_content_type()?.encoding {
            Encoding::Text => Ok(Some(self.function.clone().into_bytes())),
            Encoding::Base64 => content::decode_base64(&self.function).map(Some),
            Encoding::Url => Ok(None),
        }
    }

    /// Whether the field `function` holds the code's address.
    pub fn is_downloaded(&self) -> bool {
        self.content_type().encoding == Encoding::Url
    }

    /// Compares decoded or downloaded bytes with the checksum, if there is one.
    pub fn verify(&self, bytes: &[u8]) -> Result<(), ContentError> {
        let Some(expected) = &self.checksum else { return Ok(()) };
        let found = checksum(bytes);
        if found.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        Err(ContentError::Checksum { expected: expected.clone(), found })
    }

    fn parse_content_type(&self) -> Result<ContentType, ContentError> {
        self.function_content_type.as_deref().unwrap_or_default().parse()
    }

    fn container_json(&self) -> Option<&Value> {
        self.deployment.as_ref()?.pointer("/spec/template/spec/containers/0")
    }
}

fn parse_timeout(seconds: &str) -> Option<Duration> {
    let timeout = Duration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
    (!timeout.is_zero() && timeout <= LONGEST_TIMEOUT).then_some(timeout)
}
