//! Follows the labelled objects, the activators' own pods, and what NetworkPolicy depends on,
//! whatever happens to the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use candor_api::SYSTEM_NAMESPACE;
use candor_api::network_policy::Policy;
use candor_api::scaling::{ACTIVATOR, LABEL};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::Shared;
use crate::members::{Member, Pod, resource};
use crate::workload::Id;

const PAGE: u32 = 50;
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// A namespace and a name.
type Name = (String, String);

enum News {
    Present(Name, Box<DynamicObject>),
    Gone(Name),
    /// Everything that exists has now been reported, for the first time.
    Listed,
}

pub(crate) async fn members<M: Member>(shared: &Arc<Shared>) {
    let mut homes = BTreeMap::<Name, Id>::new();
    let remove = |home: &Id, name: &Name| {
        shared.update(home, |members| drop(M::shelf(members).remove(&name.1)));
    };
    follow(shared, &M::resource(), None, LABEL, |news| match news {
        News::Present(name, object) => {
            let service = object.labels().get(LABEL).cloned().unwrap_or_default();
            let (home, member) =
                (Id { namespace: name.0.clone(), service }, M::read(&json!(object)));
            if let Some(former) = homes.insert(name.clone(), home.clone()).filter(|it| *it != home)
            {
                remove(&former, &name);
            }
            shared.update(&home, |members| drop(M::shelf(members).insert(name.1, member)));
        }
        News::Gone(name) => homes.remove(&name).iter().for_each(|home| remove(home, &name)),
        News::Listed => shared.listed.send_modify(|kinds| *kinds += 1),
    })
    .await;
}

pub(crate) async fn policies(shared: &Shared) {
    let kind = resource("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    follow(shared, &kind, None, "", |news| match news {
        News::Present(name, object) => {
            shared.policies.write().policies.insert(name, Policy::read(&json!(object)));
        }
        News::Gone(name) => drop(shared.policies.write().policies.remove(&name)),
        News::Listed => shared.listed.send_modify(|kinds| *kinds += 1),
    })
    .await;
}

pub(crate) async fn namespaces(shared: &Shared) {
    follow(shared, &resource("", "v1", "Namespace", "namespaces"), None, "", |news| match news {
        News::Present((_, name), object) => {
            shared.policies.write().namespaces.insert(name, object.labels().clone());
        }
        News::Gone((_, name)) => drop(shared.policies.write().namespaces.remove(&name)),
        News::Listed => shared.listed.send_modify(|kinds| *kinds += 1),
    })
    .await;
}

/// The oldest ready activator leads, and one that is leaving only until there is another.
/// Every one serves every door, so no call is lost while they disagree for a moment.
pub(crate) async fn activators(shared: &Shared, own_name: &str) {
    let labels = format!("app.kubernetes.io/name={ACTIVATOR}");
    let (mut pods, mut is_listed) = (BTreeMap::new(), false);
    follow(shared, &Pod::resource(), Some(SYSTEM_NAMESPACE), &labels, |news| {
        match news {
            News::Present((_, name), pod) => drop(pods.insert(name, Pod::read(&json!(pod)))),
            News::Gone((_, name)) => drop(pods.remove(&name)),
            News::Listed => is_listed = true,
        }
        let ready = pods.iter().filter(|(_, pod)| is_listed && pod.is_ready);
        let leader = ready.min_by_key(|(_, pod)| (pod.is_leaving, &pod.created));
        let lead = leader.filter(|(name, _)| *name == own_name).map(|it| it.1.addresses.clone());
        if *shared.lead.borrow() != lead {
            tracing::info!("{}", if lead.is_some() { "leading" } else { "standing by" });
            lead.iter().for_each(|own| shared.led_from.lock().clone_from(own));
            shared.lead.send_replace(lead);
        }
    })
    .await;
}

async fn follow(
    shared: &Shared,
    kind: &ApiResource,
    namespace: Option<&str>,
    labels: &str,
    mut tell: impl FnMut(News),
) {
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(shared.server.0.clone(), namespace, kind),
        None => Api::all_with(shared.server.0.clone(), kind),
    };
    let mut events = pin!(watcher(api, Config::default().labels(labels).page_size(PAGE)));
    let (mut known, mut unconfirmed, mut is_listed) = (BTreeSet::new(), BTreeSet::new(), false);
    let name_of = |it: &DynamicObject| (it.namespace().unwrap_or_default(), it.name_any());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unconfirmed.clone_from(&known),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let name = name_of(&object);
                unconfirmed.remove(&name);
                known.insert(name.clone());
                tell(News::Present(name, Box::new(object)));
            }
            Ok(Event::Delete(object)) => {
                known.remove(&name_of(&object));
                tell(News::Gone(name_of(&object)));
            }
            Ok(Event::InitDone) => {
                while let Some(name) = unconfirmed.pop_first() {
                    known.remove(&name);
                    tell(News::Gone(name));
                }
                if !std::mem::replace(&mut is_listed, true) {
                    tell(News::Listed);
                }
            }
            // Our place in the history has expired, which is routine. The watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                tracing::warn!("cannot watch {}: {error}; trying again", kind.plural);
                tokio::time::sleep(AFTER_ERROR).await;
            }
        }
    }
}
