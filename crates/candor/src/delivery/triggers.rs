//! Just after a tag has moved, a config is still ready on its old image. This waits that out.

use std::time::Duration;

use candor_api::rollout::StreamTag;
use candor_api::{Kind, Served};
use kube::api::DynamicObject;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use super::Applied;
use crate::cluster::{self, Look, Phase, State, TagStatus, failed};
use crate::failure::Failure;

/// Longer than a lookup takes to succeed or fail.
const LONGEST: Duration = Duration::from_secs(120);

/// The state of a config once it has taken in what the tags of its triggers point at.
/// None for an object to which that makes no difference.
pub(super) async fn catch_up(
    client: &Client,
    applied: &Applied,
    deadline: Instant,
) -> Result<Option<State>, Failure> {
    let has_revision = applied.object.data["status"]["latestVersion"].as_i64() > Some(0);
    if applied.kind != Some(Kind::DeploymentConfig) || !has_revision {
        return Ok(None);
    }
    let Some(Served::DeploymentConfig(config)) = candor_api::decode(&json!(applied.object)).object
    else {
        return Ok(None);
    };
    let namespace = applied.object.namespace().unwrap_or_default();
    let configs = cluster::resource(Kind::DeploymentConfig);
    let configs = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &configs);
    let mut state = None;
    for tag in config.spec.image_triggers().filter(|it| it.automatic).map(|it| it.from) {
        let look = async || {
            let image = match image(client, &namespace, tag).await? {
                Look::Done(Some(image)) => image,
                Look::Done(None) => return Ok(Look::Done(())),
                Look::Awaiting(what) => return Ok(Look::Awaiting(what)),
            };
            let found = configs.get(config.name()).await;
            let found = found.map_err(|error| failed(format!("read {applied}"), &error))?;
            state = Some(State::of(&found));
            let is_seen = match found.data["status"]["observedTags"].get(tag.to_string()) {
                Some(seen) => *seen == image,
                // It is new to the config, or out of its reach. The config's own state says which.
                None => true,
            };
            Ok(match is_seen {
                true => Look::Done(()),
                false => Look::Awaiting(format!("{applied} to take up the image of {tag}")),
            })
        };
        let left = deadline.saturating_duration_since(Instant::now()).min(LONGEST);
        cluster::until(Duration::from_secs(left.as_secs() + 1), look).await?;
    }
    Ok(state)
}

/// Done with None if the tag has no image, or if its stream is not the user's to read.
async fn image(
    client: &Client,
    namespace: &str,
    tag: StreamTag<'_>,
) -> Result<Look<Option<String>>, Failure> {
    let streams = cluster::streams(client, tag.namespace.unwrap_or(namespace));
    let stream = match streams.get(tag.stream).await {
        Ok(stream) => stream,
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
            return Ok(Look::Done(None));
        }
        Err(error) => return Err(failed(format!("read the stream of {tag}"), &error)),
    };
    let status = TagStatus::of(&stream, tag.tag);
    let is_unseen = State::of(&stream).phase == Phase::Pending;
    Ok(match is_unseen || status.is_some_and(TagStatus::is_pending) {
        true => Look::Awaiting(format!("the tag {tag} to be looked up")),
        false => Look::Done(status.and_then(TagStatus::image).map(str::to_owned)),
    })
}
