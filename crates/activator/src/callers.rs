//! Finds out whose address a call comes from, and whether the policies admit it.
//!
//! Pods are looked up when a policy makes it matter, since a watch of all of them would cost more
//! than everything else that the activator does.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_api::Code;
use candor_api::network_policy::Labels;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::sleep;

use crate::members::{items, labels, text};
use crate::policies::{Target, Verdict};
use crate::workload::Id;
use crate::{Shared, WATCHES, until};

/// How long an answer is shared. An address may pass to another pod.
const FRESH: Duration = Duration::from_secs(1);
/// A kubelet reports a pod's address only after its containers have started.
const REPORT_LIMIT: Duration = Duration::from_secs(10);
const LOOKUPS_AT_ONCE: usize = 8;
const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) enum Caller {
    Pods(Vec<Identity>),
    /// A node, or a pod on its network.
    Node,
    /// A host outside the cluster, unless it is one of the pods that have no address yet.
    Unlisted {
        starting: Vec<Identity>,
    },
    /// The API server finds a pod only by its address in the cluster's first IP family.
    OfOtherFamily,
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    /// A hook, or the pull for a second container, holds the kubelet's report back for any time.
    pub(crate) may_run_unreported: bool,
}

impl Identity {
    fn read(pod: &Value) -> Self {
        let containers = items(&pod["spec"]["containers"]);
        let mut all = containers.iter().chain(items(&pod["spec"]["initContainers"]));
        Self {
            namespace: text(&pod["metadata"]["namespace"]),
            name: text(&pod["metadata"]["name"]),
            labels: labels(pod),
            may_run_unreported: containers.len() > 1
                || all.any(|it| !it["lifecycle"]["postStart"].is_null()),
        }
    }
}

type Found = Result<Arc<Caller>, String>;
type Lookup = Arc<OnceCell<(Instant, Found)>>;

pub(crate) struct Callers {
    recent: Mutex<HashMap<IpAddr, Lookup>>,
    lookups: Semaphore,
    last_warning: Mutex<Option<Instant>>,
}

impl Callers {
    pub(crate) fn new() -> Self {
        let (recent, last_warning) = Default::default();
        Self { recent, lookups: Semaphore::new(LOOKUPS_AT_ONCE), last_warning }
    }

    /// Calls from one address share one lookup.
    async fn identify(&self, shared: &Shared, address: IpAddr) -> Found {
        let lookup = {
            let mut recent = self.recent.lock();
            recent.retain(|_, lookup| match lookup.get() {
                Some((answered, _)) => answered.elapsed() < FRESH,
                None => Arc::strong_count(lookup) > 1,
            });
            Arc::clone(recent.entry(address).or_default())
        };
        let answer = lookup.get_or_init(async || {
            let _turn = self.lookups.acquire().await;
            let found = look_up(shared, address).await.map(Arc::new);
            (Instant::now(), found)
        });
        answer.await.1.clone()
    }

    /// A caller that is refused must not be able to fill the log.
    fn warn(&self, workload: &Id, address: IpAddr, reason: &str) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|it| it.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            tracing::warn!(%workload, "refusing a call from {address}: {reason}");
        }
    }
}

async fn look_up(shared: &Shared, address: IpAddr) -> Result<Caller, String> {
    if shared.led_from.lock().first().is_none_or(|own| own.is_ipv6() != address.is_ipv6()) {
        return Ok(Caller::OfOtherFamily);
    }
    let read = |pod: &Value| (pod["spec"]["hostNetwork"] != true).then(|| Identity::read(pod));
    let live = |address: &str| {
        format!(
            "status.podIP={address},status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
        )
    };
    let at_address = live(&address.to_string());
    let mut holders = shared.server.pods(&at_address, read).await?;
    if holders.is_empty() {
        let starting = shared.server.pods(&live(""), read).await?;
        // A pod whose address was reported between those two lists is in neither.
        holders = shared.server.pods(&at_address, read).await?;
        if holders.is_empty() {
            return Ok(Caller::Unlisted { starting: starting.into_iter().flatten().collect() });
        }
    }
    Ok(holders.into_iter().collect::<Option<_>>().map_or(Caller::Node, Caller::Pods))
}

/// One call's standing with the policies.
pub(crate) struct Admission<'a> {
    shared: &'a Shared,
    workload: &'a Id,
    address: IpAddr,
    arrived: Instant,
    caller: Option<Arc<Caller>>,
}

impl<'a> Admission<'a> {
    pub(crate) async fn new(shared: &'a Shared, workload: &'a Id, address: IpAddr) -> Self {
        // A restarted activator has its predecessor's address, and gets calls before it is ready.
        until(&shared.listed, |kinds| *kinds == WATCHES).await;
        Self { shared, workload, address, arrived: Instant::now(), caller: None }
    }

    pub(crate) async fn check(&mut self, target: &Target) -> Result<(), Code> {
        let Self { shared, workload, address, .. } = *self;
        let refuse = |code, reason: String| {
            shared.callers.warn(workload, address, &reason);
            code
        };
        while shared.policies.read().concern(target) {
            let caller = match self.caller.take() {
                Some(caller) => caller,
                None => {
                    let found = shared.callers.identify(shared, address).await;
                    found.map_err(|error| refuse(Code::ApiError, error))?
                }
            };
            let is_early = self.arrived.elapsed() < REPORT_LIMIT;
            let verdict = shared.policies.read().judge((address, &caller), target, is_early);
            match verdict {
                Verdict::Allowed => {
                    self.caller = Some(caller);
                    break;
                }
                Verdict::Unclear(_) if is_early => sleep(FRESH).await,
                Verdict::Unclear(reason) | Verdict::Refused(reason) => {
                    return Err(refuse(Code::CallerRefused, reason));
                }
            }
        }
        Ok(())
    }
}
