//! Kubernetes as a rollout meets it: controllers that lag, pods that fail, and watches that trail.

use std::collections::{BTreeMap, VecDeque};

use candor_api::revision::Step;
use fastrand::Rng;

use super::super::state::{End, Pods, Record, Revision, Task};

#[derive(Clone, Copy, Debug)]
pub(super) struct Controller {
    pub(super) record: Record,
    pub(super) is_cancelled: bool,
    pub(super) status: Pods,
    /// How many of its pods have failed: ever, and by the time that its status was written.
    pub(super) failures: i32,
    pub(super) failures_reported: i32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pod {
    pub(super) revision: i64,
    /// For the pod of a task.
    pub(super) step: Option<Step>,
    pub(super) created: i64,
    pub(super) is_ready: bool,
    pub(super) restarts: u8,
    pub(super) is_leaving: bool,
    pub(super) end: Option<End>,
}

/// The objects of one kind with their versions, on the server and in the operator's cache.
pub(super) struct Store<T> {
    pub(super) live: BTreeMap<i64, (u32, T)>,
    pub(super) cached: BTreeMap<i64, (u32, T)>,
    in_flight: VecDeque<(i64, u32, Option<T>)>,
    version: u32,
}

impl<T: Copy> Store<T> {
    fn new() -> Self {
        let (live, cached) = (BTreeMap::new(), BTreeMap::new());
        Self { live, cached, in_flight: VecDeque::new(), version: 0 }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (i64, T)> {
        self.live.iter().map(|(id, (_, object))| (*id, *object))
    }

    pub(super) fn write(&mut self, id: i64, object: Option<T>) {
        self.version += 1;
        self.in_flight.push_back((id, self.version, object));
        match object {
            Some(object) => self.live.insert(id, (self.version, object)),
            None => self.live.remove(&id),
        };
    }

    /// The operator takes in the answer to its own write at once.
    pub(super) fn write_own(&mut self, id: i64, object: T) {
        self.write(id, Some(object));
        self.cached.insert(id, (self.version, object));
    }

    pub(super) fn edit(&mut self, id: i64, edit: impl FnOnce(&mut T)) {
        let mut object = self.live[&id].1;
        edit(&mut object);
        self.write(id, Some(object));
    }

    pub(super) fn deliver(&mut self, most: usize) {
        for (id, version, object) in self.in_flight.drain(..most.min(self.in_flight.len())) {
            match object {
                _ if self.cached.get(&id).is_some_and(|known| known.0 > version) => None,
                Some(object) => self.cached.insert(id, (version, object)),
                None => self.cached.remove(&id),
            };
        }
    }
}

pub(super) struct Cluster {
    pub(super) now: i64,
    pub(super) controllers: Store<Controller>,
    pub(super) pods: Store<Pod>,
}

impl Controller {
    pub(super) fn new(record: Record) -> Self {
        let status = Pods::default();
        Self { record, is_cancelled: false, status, failures: 0, failures_reported: 0 }
    }
}

impl Pod {
    fn serves(&self, revision: i64) -> bool {
        self.revision == revision && self.step.is_none()
    }

    fn task(&self) -> Option<Task> {
        let Self { created, end, is_leaving, .. } = *self;
        Some(Task { step: self.step?, created, end, is_leaving })
    }
}

fn count<'a>(pods: impl Iterator<Item = &'a (u32, Pod)>, revision: i64) -> Pods {
    let mut count = Pods::default();
    for (_, pod) in pods.filter(|(_, pod)| pod.serves(revision)) {
        count.leaving += i32::from(pod.is_leaving);
        count.live += i32::from(!pod.is_leaving);
        count.available += i32::from(pod.is_ready && !pod.is_leaving);
    }
    count
}

impl Cluster {
    pub(super) fn new() -> Self {
        Self { now: 1, controllers: Store::new(), pods: Store::new() }
    }

    /// Changes with every write.
    pub(super) fn version(&self) -> u32 {
        self.controllers.version + self.pods.version
    }

    pub(super) fn catch_up(&mut self) {
        self.controllers.deliver(usize::MAX);
        self.pods.deliver(usize::MAX);
    }

    pub(super) fn count(&self, revision: i64) -> Pods {
        count(self.pods.live.values(), revision)
    }

    pub(super) fn new_pod(&self, revision: i64, step: Option<Step>) -> (i64, Pod) {
        let created = self.now;
        let (is_ready, is_leaving) = (false, false);
        let pod = Pod { revision, step, created, is_ready, restarts: 0, is_leaving, end: None };
        (self.pods.version.into(), pod)
    }

    pub(super) fn task(&self, revision: i64, step: Step) -> Option<(i64, Pod)> {
        self.pods.all().find(|(_, pod)| pod.revision == revision && pod.step == Some(step))
    }

    /// As in Kubernetes, the status tells of the pods from before the controller acted.
    pub(super) fn sync(&mut self, revision: i64, rng: &mut Rng) {
        let (Controller { record, status, failures, failures_reported, .. }, before) =
            (self.controllers.live[&revision].1, self.count(revision));
        for _ in before.live..record.replicas {
            let (id, pod) = self.new_pod(revision, None);
            self.pods.write(id, Some(pod));
        }
        if before.live > record.replicas {
            let mut pods: Vec<_> = self.pods.all().collect();
            pods.retain(|(_, pod)| pod.serves(revision) && !pod.is_leaving);
            rng.shuffle(&mut pods);
            pods.sort_by_key(|(_, pod)| pod.is_ready);
            for ((id, _), _) in pods.into_iter().zip(record.replicas..before.live) {
                self.pods.edit(id, |pod| pod.is_leaving = true);
            }
        }
        let shown = (status.live, status.available, failures_reported);
        if status.lag || shown != (before.live, before.available, failures) {
            self.controllers
                .edit(revision, |it| (it.status, it.failures_reported) = (before, failures));
        }
    }

    /// What the planner reads, the server's word on a task that has vanished included.
    pub(super) fn view(&self, has_fresh_pods: bool) -> Vec<Revision> {
        let read = |(&number, &(_, controller)): (&i64, &(u32, Controller))| {
            let Controller { record, is_cancelled, status, .. } = controller;
            let cached = self.pods.cached.values();
            let seen =
                if has_fresh_pods { self.count(number) } else { count(cached.clone(), number) };
            let own = cached.filter(|(_, pod)| pod.revision == number);
            let mut tasks: Vec<_> = own.filter_map(|(_, pod)| pod.task()).collect();
            let step = record.step.filter(|_| record.is_launched && !record.phase.has_ended());
            let missing = step.filter(|step| tasks.iter().all(|task| task.step != *step));
            tasks.extend(missing.and_then(|step| self.task(number, step)?.1.task()));
            let pods = Pods { live: status.live.max(seen.live), leaving: seen.leaving, ..status };
            Revision { number, record, is_cancelled, pods, tasks }
        };
        self.controllers.cached.iter().map(read).collect()
    }
}
