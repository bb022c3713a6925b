//! Keeps one workload's replicas and EndpointSlices as its calls need them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_api::scaling::{LOAD_PORT, Load};
use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::members::Members;
use crate::scaler::{Decision, Scaler, Sight};
use crate::slices::{self, Doors};
use crate::workload::Workload;
use crate::{Shared, until};

const BETWEEN_COUNTS: Duration = Duration::from_millis(500);
const AFTER_ERROR: Duration = Duration::from_secs(1);
/// How long to wait for the watch to show a write, so as not to decide on the state before it.
const ECHO: Duration = Duration::from_secs(1);

pub(crate) async fn run(shared: &Arc<Shared>, workload: &Arc<Workload>) {
    let (doors, scaler, count) = Default::default();
    let mut helm = Helm { shared, workload, doors, scaler, count };
    let (mut members, mut lead) = (workload.members.subscribe(), shared.lead.subscribe());
    loop {
        members.mark_unchanged();
        let own = lead.borrow_and_update().clone();
        let is_at_rest = match helm.turn(own.as_deref()).await {
            Ok(is_at_rest) => is_at_rest,
            Err(error) => {
                tracing::warn!(workload = %workload.id, "{error}; trying again");
                sleep(AFTER_ERROR).await;
                continue;
            }
        };
        let is_asleep = workload.members.borrow().replicas() == Some(0);
        tokio::select! {
            _ = members.changed() => {}
            _ = lead.changed() => {}
            () = until(&workload.calls, |calls| calls.all > 0), if is_asleep => {}
            () = sleep(helm.count.due_in()), if !is_at_rest => {}
        }
    }
}

struct Helm<'a> {
    shared: &'a Arc<Shared>,
    workload: &'a Arc<Workload>,
    doors: Doors,
    scaler: Scaler,
    count: Count,
}

/// The latest answers of the ready pods.
#[derive(Default)]
struct Count {
    taken: Option<Instant>,
    loads: BTreeMap<String, Load>,
    silent: BTreeSet<String>,
}

impl Count {
    fn due_in(&self) -> Duration {
        self.taken.map_or(Duration::ZERO, |taken| BETWEEN_COUNTS.saturating_sub(taken.elapsed()))
    }
}

impl Helm<'_> {
    /// True if there is nothing to do until something changes.
    async fn turn(&mut self, own: Option<&[IpAddr]>) -> Result<bool, String> {
        let Self { shared, workload, .. } = *self;
        let has_doors = self.doors.arrange(shared, workload, own.is_some());
        let Some(own) = own else {
            (self.scaler, self.count) = Default::default();
            // A call that came just before another took the lead is still ours to answer.
            return self.wake_if_called().await.and(has_doors);
        };
        let was_called = self.count.due_in().is_zero() && self.recount().await;
        let decision = {
            let members = workload.members.borrow();
            let scaling = members.services.get(&workload.id.service).and_then(|it| it.scaling);
            let sight = self.sight(&members, own, was_called);
            scaling.map(|scaling| self.scaler.decide(&scaling, sight, Instant::now()))
        };
        let Some(Decision { replicas, opens_door }) = decision else {
            self.point(own, false).await?;
            return self.wake_if_called().await.and(has_doors);
        };
        // Neither write is held up by a failure of the other.
        let (scaled, pointed) = tokio::join!(self.scale(replicas), self.point(own, opens_door));
        let is_asleep = workload.members.borrow().replicas().unwrap_or(0) == 0;
        Ok(scaled.and(pointed).and(has_doors)? && replicas == 0 && is_asleep)
    }

    async fn wake_if_called(&self) -> Result<(), String> {
        let is_asleep = self.workload.members.borrow().replicas() == Some(0);
        let is_called = self.workload.calls.borrow().all > 0;
        if is_asleep && is_called { self.scale(1).await } else { Ok(()) }
    }

    /// True if any pod has had a call since the last count.
    async fn recount(&mut self) -> bool {
        let mut ready = Vec::new();
        for (name, pod) in &self.workload.members.borrow().pods {
            ready.extend(pod.at(LOAD_PORT).filter(|_| pod.is_ready).map(|at| (name.clone(), at)));
        }
        let now = Count { taken: Some(Instant::now()), ..Count::default() };
        let answers = join_all(ready.iter().map(|(_, at)| self.shared.pods.load(*at))).await;
        let earlier = std::mem::replace(&mut self.count, now);
        for ((name, address), answer) in ready.into_iter().zip(answers) {
            match answer {
                Ok(load) => drop(self.count.loads.insert(name, load)),
                Err(error) => {
                    if !earlier.silent.contains(&name) {
                        tracing::warn!(
                            workload = %self.workload.id,
                            "cannot count the calls of pod/{name} at {address}: {error}; its replicas \
                             will not go down; check that no NetworkPolicy shuts the activator out"
                        );
                    }
                    self.count.silent.insert(name);
                }
            }
        }
        let calls_before = |name| earlier.loads.get(name).map_or(0, |load: &Load| load.calls);
        self.count.loads.iter().any(|(name, load)| load.calls != calls_before(name))
    }

    fn sight(&self, members: &Members, own: &[IpAddr], was_called: bool) -> Sight {
        let (calls, Count { loads, silent, .. }) = (*self.workload.calls.borrow(), &self.count);
        let present =
            loads.iter().filter(|it| members.pods.get(it.0).is_some_and(|it| !it.is_leaving));
        let in_pods = present.fold(0, |sum: u32, (_, load)| sum.saturating_add(load.in_flight));
        // Pods from before the workload opted in take calls too, and cannot be asked.
        let is_outnumbered = members.endpoints(&self.workload.id.service) > loads.len();
        Sight {
            replicas: members.replicas().unwrap_or(0),
            // A call that we have passed on may be in a pod's count already.
            in_flight: in_pods.saturating_add(calls.held).max(calls.all),
            was_called,
            is_blind: !silent.is_empty() || is_outnumbered,
            is_proven: members.deployments.values().all(|deployment| deployment.is_proven),
            is_door_open: self.doors.are_open(members, own),
        }
    }

    async fn scale(&self, replicas: u32) -> Result<(), String> {
        let Workload { id, members, .. } = &**self.workload;
        let mut differing = Vec::new();
        for (name, deployment) in &members.borrow().deployments {
            // Going down rests on what was seen: a newer version has yet to be proven.
            let version = (replicas < deployment.replicas).then(|| deployment.version.clone());
            differing.extend((deployment.replicas != replicas).then(|| (name.clone(), version)));
        }
        let scale = |(name, version): (String, Option<String>)| async move {
            tracing::info!(workload = %id, "scaling deployment/{name} to {replicas}");
            self.shared.server.scale(&id.namespace, &name, replicas, version.as_deref()).await?;
            self.echo(|all| all.deployments.get(&name).is_none_or(|it| it.replicas == replicas))
                .await;
            Ok::<_, String>(())
        };
        try_join_all(differing.into_iter().map(scale)).await.map(drop)
    }

    async fn point(&self, own: &[IpAddr], opens_door: bool) -> Result<(), String> {
        let Workload { id, members, .. } = &**self.workload;
        let mut differing = Vec::new();
        {
            let members = members.borrow();
            let wanted = self.doors.slices(&members, own, opens_door);
            for (name, slice) in &members.slices {
                let is_left_over = slice.is_ours && !members.services.contains_key(&slice.service);
                differing.extend(is_left_over.then(|| (name.clone(), None)));
            }
            for (name, slice) in wanted {
                if members.slices.get(&name) != Some(&slice) {
                    differing.push((name, Some(slice)));
                }
            }
        }
        for (name, slice) in differing {
            let manifest = slice.as_ref().map(|slice| slices::manifest(slice, &id.service));
            self.shared.server.write_slice(&id.namespace, &name, manifest).await?;
            self.echo(|all| all.slices.get(&name) == slice.as_ref()).await;
        }
        Ok(())
    }

    async fn echo(&self, shows: impl FnMut(&Members) -> bool) {
        // Without one, the next turn finds the same difference.
        let _ = timeout(ECHO, until(&self.workload.members, shows)).await;
    }
}
