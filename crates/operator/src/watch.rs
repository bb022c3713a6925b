//! Keeps the cache and the settings up to date, whatever happens to the API server.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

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
use crate::server::{ApiError, REQUEST_LIMIT, typed};

/// A parsed object is many times the size of its text, so a larger page would set the peak memory.
const PAGE: u32 = 50;
const AFTER_ERROR: Duration = Duration::from_secs(1);
/// A cluster may never have a kind such as Traefik's.
const AFTER_UNKNOWN_KIND: Duration = Duration::from_secs(5);
/// How long the other kinds wait for one whose list makes no progress.
const SILENCE: Duration = Duration::from_secs(5);
/// The kinds that are watched whether or not they have our label. Anyone's autoscaler may conflict
/// with scaling on demand.
const UNLABELLED: [Resource; 5] = [
    Resource::AUTOSCALER,
    Resource::INGRESS_CLASS,
    Resource::LIMIT_RANGE,
    Resource::PRIORITY_CLASS,
    Resource::QUOTA,
];

/// `foreign` are the served kinds that the cluster serves itself.
pub(crate) fn watched(foreign: &[Resource]) -> impl Iterator<Item = Resource> {
    let others = [
        Resource::REPLICATION_CONTROLLER,
        Resource::REVISION,
        Resource::POD,
        Resource::JOB,
        Resource::EVENT,
        Resource::LIMIT_RANGE,
        Resource::QUOTA,
        Resource::PRIORITY_CLASS,
        Resource::INGRESS_CLASS,
    ];
    let is_needed = |resource: &Resource| match *resource {
        // Triggers follow streams, whoever serves those.
        Resource::IMAGE_STREAM if !foreign.contains(&Resource::DEPLOYMENT_CONFIG) => true,
        Resource::REPLICATION_CONTROLLER => !foreign.contains(&Resource::DEPLOYMENT_CONFIG),
        _ => !foreign.contains(resource),
    };
    Resource::served().chain(Resource::CHILDREN).chain(others).filter(is_needed)
}

pub(crate) async fn follow(context: &Context, resource: Resource) {
    loop {
        list_and_watch(context, resource).await;
    }
}

/// Returns when it is time to start again from a list.
async fn list_and_watch(context: &Context, resource: Resource) {
    let Resource { kind, group, version, plural } = resource;
    let description = ApiResource {
        group: group.into(),
        version: version.into(),
        api_version: resource.api_version(),
        kind: kind.into(),
        plural: plural.into(),
    };
    let mut config = Config::default().page_size(PAGE);
    if resource == Resource::EVENT {
        config = config.fields(&format!("reason={}", candor_api::calls::EVENT_REASON));
    } else if !resource.is_served() && !UNLABELLED.contains(&resource) {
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
    let (mut is_listing, mut heard) = (true, Instant::now());
    loop {
        let event = match tokio::time::timeout(SILENCE, events.next()).await {
            Ok(Some(event)) => event,
            Ok(None) => return,
            Err(_) if !is_listing => continue,
            Err(_) if heard.elapsed() > REQUEST_LIMIT => return,
            Err(_) => {
                note_failure(
                    context,
                    resource,
                    &ApiError::late("list", &resource.key("", ""), SILENCE),
                );
                continue;
            }
        };
        heard = Instant::now();
        let is_deleted = matches!(event, Ok(Event::Delete(_)));
        let parents = match event {
            Ok(Event::Init) => {
                present.clear();
                is_listing = true;
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let (key, object) = parse(object);
                present.insert(key.clone());
                context.cache().listed(&key, object)
            }
            Ok(Event::InitDone) => {
                is_listing = false;
                if context.cache().check_listed(resource).is_err() {
                    tracing::info!("{} can be watched again", resource.plural);
                    context.wake_all();
                }
                context.cache().list_ended(resource, &std::mem::take(&mut present))
            }
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                let (key, object) = parse(object);
                context.cache().observe(&key, object, is_deleted)
            }
            // Our place in the history has expired, which is routine. The watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            Err(error) => {
                let error = api_error(resource, error);
                note_failure(context, resource, &error);
                if error.is_not_found() {
                    context.cache().watch_ended(resource);
                    return tokio::time::sleep(AFTER_UNKNOWN_KIND).await;
                }
                tokio::time::sleep(AFTER_ERROR).await;
                continue;
            }
        };
        context.wake(parents);
    }
}

fn api_error(resource: Resource, error: watcher::Error) -> ApiError {
    let error = match error {
        watcher::Error::WatchError(status) => kube::Error::Api(status),
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error,
        other => kube::Error::Service(other.into()),
    };
    ApiError::new("watch", &resource.key("", ""), error)
}

/// From here on the other kinds go ahead, and the objects that need this one show the error.
fn note_failure(context: &Context, resource: Resource, error: &ApiError) {
    let is_news = context.cache().watch_failed(resource, error.cause());
    context.news.notify_one();
    if error.is_not_found() && resource == Resource::MIDDLEWARE {
        return;
    }
    context.telemetry.count_watch_error(resource);
    if is_news || !error.is_not_found() {
        tracing::warn!("{error}; trying again");
    }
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
