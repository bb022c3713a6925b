//! Keeps the cache and the settings up to date, whatever happens to the API server.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use candor_api::{SYSTEM_NAMESPACE, Settings};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Config, Event, watch_object, watcher};
use serde_json::json;

use crate::context::Context;
use crate::key::Resource;
use crate::kinds::MANAGED_LABEL;
use crate::server::{ApiError, typed};

/// A parsed object is many times the size of its text, so a larger page would set the peak memory.
const PAGE: u32 = 50;
const AFTER_ERROR: Duration = Duration::from_secs(1);
/// For a kind such as Traefik's, which a cluster may never have.
const AFTER_UNKNOWN_KIND: Duration = Duration::from_secs(15);

/// `foreign` are the served kinds that the cluster serves itself.
pub(crate) fn watched(foreign: &[Resource]) -> impl Iterator<Item = Resource> {
    let others = [Resource::REPLICATION_CONTROLLER, Resource::POD, Resource::LIMIT_RANGE];
    let is_needed = |resource: &Resource| match *resource {
        // Triggers follow streams, whoever serves those.
        Resource::IMAGE_STREAM if !foreign.contains(&Resource::DEPLOYMENT_CONFIG) => true,
        Resource::REPLICATION_CONTROLLER => !foreign.contains(&Resource::DEPLOYMENT_CONFIG),
        _ => !foreign.contains(resource),
    };
    Resource::served().chain(Resource::CHILDREN).chain(others).filter(is_needed)
}

pub(crate) async fn follow(context: &Context, resource: Resource) {
    let Resource { kind, group, version, plural } = resource;
    let description = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: resource.api_version(),
        kind: kind.into(),
        plural: plural.into(),
    };
    let mut config = Config::default().page_size(PAGE);
    // Anyone's autoscaler may conflict with scaling on demand.
    if !resource.is_served() && ![Resource::LIMIT_RANGE, Resource::AUTOSCALER].contains(&resource) {
        config = config.labels(MANAGED_LABEL);
    }
    let mut events = pin!(watcher(
        Api::<DynamicObject>::all_with(context.server.0.clone(), &description),
        config
    ));
    let mut present = BTreeSet::new();
    let parse = |object: DynamicObject| {
        let object = typed(resource, json!(object));
        (resource.key_of(&object), object)
    };
    while let Some(event) = events.next().await {
        let is_deleted = matches!(event, Ok(Event::Delete(_)));
        let parents = match event {
            Ok(Event::Init) => {
                present.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let (key, object) = parse(object);
                present.insert(key.clone());
                context.cache().listed(&key, object)
            }
            Ok(Event::InitDone) => {
                context.cache().list_ended(resource, &std::mem::take(&mut present))
            }
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                let (key, object) = parse(object);
                context.cache().observe(&key, object, is_deleted)
            }
            Err(error) => {
                recover(context, resource, error).await;
                continue;
            }
        };
        context.wake(parents);
    }
}

async fn recover(context: &Context, resource: Resource, error: watcher::Error) {
    let error = match error {
        // Our place in the history has expired, which is routine. The watcher lists again.
        watcher::Error::WatchError(status) if status.code == 410 => return,
        watcher::Error::WatchError(status) => kube::Error::Api(status),
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error,
        other => kube::Error::Service(other.into()),
    };
    let error = ApiError::new("watch", &resource.key("", ""), error);
    let is_optional = error.is_not_found() && resource == Resource::MIDDLEWARE;
    if !is_optional {
        tracing::warn!("{error}; trying again");
        context.telemetry.count_watch_error(resource);
    }
    // Without an answer nothing can be done yet, but a refusal should not hold up the other kinds.
    let cause = error.cause();
    if is_optional || !cause.clears_by_itself {
        context.cache().watch_failed(resource, cause);
        context.news.notify_one();
    }
    tokio::time::sleep(if is_optional { AFTER_UNKNOWN_KIND } else { AFTER_ERROR }).await;
}

pub(crate) async fn follow_settings(context: &Context) {
    let api = Api::<ConfigMap>::namespaced(context.server.0.clone(), SYSTEM_NAMESPACE);
    let mut versions = pin!(watch_object(api, Settings::CONFIG_MAP));
    while let Some(version) = versions.next().await {
        match version {
            Ok(config_map) => {
                let (settings, problems) =
                    Settings::parse(config_map.and_then(|map| map.data).unwrap_or_default());
                problems
                    .iter()
                    .for_each(|problem| tracing::warn!("a setting is ignored: {problem}"));
                context.set_settings(settings);
            }
            Err(error) => {
                tracing::warn!(
                    "cannot watch configmap/{}: {error}; trying again",
                    Settings::CONFIG_MAP
                );
                tokio::time::sleep(AFTER_ERROR).await;
            }
        }
    }
}
