//! Scaling on demand, for the workloads that the operator has labelled.
//!
//! `follow` sorts what the watches report into `members` of workloads. For each workload, `steer`
//! asks its pods for their load, has the pure `scaler` decide, and writes the replicas. While a
//! Service has no ready pod, an EndpointSlice of ours leads to a `door`, which holds calls until
//! `rouse` finds a pod that answers or learns why there is none. It takes a call only if the
//! `policies` would let its sender, whom `callers` looks up, connect to the pod itself.

mod callers;
mod door;
mod follow;
mod members;
mod pods;
mod policies;
mod ports;
mod rouse;
mod scaler;
mod server;
mod slices;
mod steer;
mod workload;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::callers::Callers;
pub use crate::members::MANAGED_BY;
use crate::members::{Deployment, Members, Pod, Service, Slice};
use crate::policies::Policies;
use crate::ports::Ports;
use crate::server::Server;
use crate::workload::{Id, Workload};

/// Open once the activator knows of every workload.
pub const READY_PORT: u16 = 8080;
/// How many kinds must be listed before that.
const WATCHES: u8 = 6;
const MOST_CONNECTIONS: u32 = 16_384;
const MOST_CALLS: usize = 10_000;
/// How long it waits for a successor to take over its endpoints.
const HANDOVER: Duration = Duration::from_secs(20);
/// Proxies learn late that an endpoint has gone.
const LINGER: Duration = Duration::from_secs(3);

pub struct Activator {
    pub client: Client,
    /// The name of its own pod.
    pub pod: String,
    pub listen: fn(u16) -> io::Result<TcpListener>,
}

impl Activator {
    /// Serves until `stop` resolves, and then until every call that it holds has its answer.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let shared = Arc::new(Shared {
            server: Server(self.client),
            pods: pods::Asker::new(),
            listen: self.listen,
            ports: Ports::new(Instant::now()).into(),
            workloads: Mutex::default(),
            policies: RwLock::default(),
            callers: Callers::new(),
            listed: watch::Sender::new(0),
            lead: watch::Sender::default(),
            led_from: Mutex::default(),
            connections: Arc::new(Semaphore::new(MOST_CONNECTIONS as usize)),
            calls: Semaphore::new(MOST_CALLS),
        });
        let watches = async {
            tokio::join!(
                follow::members::<Service>(&shared),
                follow::members::<Deployment>(&shared),
                follow::members::<Pod>(&shared),
                follow::members::<Slice>(&shared),
                follow::policies(&shared),
                follow::namespaces(&shared),
            )
        };
        let candidacy = async {
            until(&shared.listed, |kinds| *kinds == WATCHES).await;
            let probes = (self.listen)(READY_PORT)?;
            let answer = async {
                loop {
                    drop(door::accept(&probes).await);
                }
            };
            tokio::select! {
                () = follow::activators(&shared, &self.pod) => Ok(()),
                never = answer => never,
            }
        };
        tokio::select! {
            _ = watches => Ok(()),
            ended = candidacy => ended,
            () = async { stop.await; shared.hand_over().await } => Ok(()),
        }
    }
}

struct Shared {
    server: Server,
    pods: pods::Asker,
    listen: fn(u16) -> io::Result<TcpListener>,
    ports: Mutex<Ports>,
    workloads: Mutex<BTreeMap<Id, (Arc<Workload>, Task)>>,
    policies: RwLock<Policies>,
    callers: Callers,
    /// How many of the `WATCHES` have reported all that exists.
    listed: watch::Sender<u8>,
    /// Our pod's addresses, while we are the one activator that scales and takes calls.
    lead: watch::Sender<Option<Vec<IpAddr>>>,
    /// The same, kept after we have lost the lead, since slices may still point there.
    led_from: Mutex<Vec<IpAddr>>,
    connections: Arc<Semaphore>,
    calls: Semaphore,
}

impl Shared {
    /// A workload lasts from its first member to its last.
    fn update(self: &Arc<Self>, id: &Id, change: impl FnOnce(&mut Members)) {
        let mut workloads = self.workloads.lock();
        let (workload, _) = workloads.entry(id.clone()).or_insert_with(|| {
            let workload = Arc::new(Workload::new(id.clone()));
            let (shared, own) = (Arc::clone(self), Arc::clone(&workload));
            let task = Task::spawn(async move {
                let (shared, own) = (&shared, &own);
                tokio::join!(
                    steer::run(shared, own),
                    rouse::greet(shared, own),
                    rouse::explain(shared, own)
                );
            });
            (workload, task)
        });
        workload.members.send_modify(change);
        if workload.members.borrow().is_empty() {
            workloads.remove(id);
        }
    }

    async fn hand_over(&self) {
        if self.ports.lock().is_empty() {
            return;
        }
        let succeeded = async {
            until(&self.lead, Option::is_none).await;
            let own = self.led_from.lock().clone();
            let workloads = Vec::from_iter(self.workloads.lock().values().map(|it| it.0.clone()));
            for workload in workloads {
                until(&workload.members, |members| !members.lead_to(&own)).await;
            }
        };
        if timeout(HANDOVER, succeeded).await.is_err() {
            tracing::warn!("no other activator has taken over, so sleeping workloads cannot wake");
        }
        sleep(LINGER).await;
        drop(self.connections.acquire_many(MOST_CONNECTIONS).await);
    }
}

/// Ends when it is dropped.
struct Task(AbortHandle);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn until<T>(value: &watch::Sender<T>, holds: impl FnMut(&T) -> bool) {
    // This fails only once the sender has gone, and we hold it.
    drop(value.subscribe().wait_for(holds).await);
}
