//! Seeded rollouts under the real state machine or the whole planner, with pods failing, edits,
//! undos and scaling arriving, the cache trailing and the operator dying between any two writes.

mod cluster;
mod planner;
mod promises;
mod release;

use std::collections::BTreeMap;

use candor_api::revision::Phase;
use fastrand::Rng;

use self::cluster::{Cluster, Controller, Pod};
use self::release::Release;
use super::decision::Action;
use super::machine::decide;
use super::state::{End, Pods, Prospect, Record, State};

/// Whoever decides: the machine alone, or the whole planner, which is far slower.
type Operator = fn(&mut Simulation) -> Look;

/// What the operator makes of its cache.
#[derive(Default)]
struct Look {
    actions: Vec<Action>,
    /// Why each revision fails that these actions fail.
    causes: BTreeMap<i64, String>,
    /// The revision to make after them.
    new: Option<Record>,
    alarm: Option<i64>,
}

struct Simulation {
    seed: u64,
    operator: Operator,
    rng: Rng,
    cluster: Cluster,
    /// Revision 1 first. One that has no controller yet is due.
    releases: Vec<Release>,
    replicas: i32,
    is_paused: bool,
    history_limit: usize,
}

impl Simulation {
    fn new(seed: u64, operator: Operator) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (replicas, history_limit) = (rng.i32(0..=10), rng.usize(..3));
        let (cluster, releases) = (Cluster::new(), vec![Release::draw(&mut rng)]);
        Self { seed, operator, rng, cluster, releases, replicas, is_paused: false, history_limit }
    }

    fn release(&mut self, number: i64) -> &mut Release {
        &mut self.releases[usize::try_from(number - 1).unwrap()]
    }

    fn latest(&self) -> Option<(i64, Controller)> {
        self.cluster.controllers.all().last()
    }

    fn any_pod(&mut self) -> Option<(i64, Pod)> {
        let place = self.rng.usize(..self.cluster.pods.live.len().max(1));
        self.cluster.pods.all().nth(place)
    }

    fn something_happens(&mut self) {
        self.cluster.now += i64::from(self.rng.u8(..20) == 0);
        match self.rng.u8(..100) {
            0..20 => _ = self.operate(true),
            20..35 => self.cluster.controllers.deliver(self.rng.usize(..6)),
            35..45 => self.cluster.pods.deliver(self.rng.usize(..20)),
            45..97 => self.kubernetes_acts(),
            97..99 => self.a_pod_fails(),
            _ => self.someone_intervenes(),
        }
    }

    fn kubernetes_acts(&mut self) {
        let numbers = self.cluster.controllers.live.keys().copied();
        if let Some(number) = self.rng.choice(numbers).filter(|_| self.rng.bool()) {
            self.cluster.sync(number, &mut self.rng);
        }
        for _ in 0..2 {
            self.any_pod().into_iter().for_each(|(id, pod)| self.run(id, pod));
        }
    }

    /// The kubelet takes a pod one stage further.
    fn run(&mut self, id: i64, pod: Pod) {
        if pod.is_leaving {
            return self.cluster.pods.write(id, None);
        }
        let Some(step) = pod.step else {
            let Release { capacity, crashes, .. } = *self.release(pod.revision);
            if !pod.is_ready && self.cluster.count(pod.revision).available < capacity {
                self.cluster.pods.edit(id, |pod| pod.is_ready = true);
                self.release(pod.revision).had_ready_pod = true;
            } else if crashes && pod.restarts < 2 {
                self.cluster.pods.edit(id, |pod| pod.restarts += 1);
            }
            return;
        };
        let release = self.release(pod.revision);
        let fails = release.failing_task == Some(step);
        if pod.end.is_none() && !(fails && release.is_retried(step)) {
            release.finished_tasks.insert(step);
            let end = if fails { End::Failed } else { End::Succeeded };
            self.cluster.pods.edit(id, |pod| pod.end = Some(end));
        }
    }

    fn a_pod_fails(&mut self) {
        let Some((id, pod)) = self.any_pod().filter(|(_, pod)| !pod.is_leaving) else { return };
        let Some(&(_, owner)) = self.cluster.controllers.live.get(&pod.revision) else { return };
        let Some(step) = pod.step else {
            let is_evicted = self.rng.bool();
            self.cluster.pods.edit(id, |pod| (pod.is_ready, pod.is_leaving) = (false, is_evicted));
            let owner = self.cluster.controllers.live.get_mut(&pod.revision).unwrap();
            owner.1.failures += i32::from(pod.is_ready);
            return;
        };
        // A task that ends and is deleted before the operator has seen either leaves no trace.
        let is_retried = self.release(pod.revision).is_retried(step);
        let is_known = owner.record.step != Some(step) || (owner.record.is_launched && !is_retried);
        if pod.end.is_none() || is_known {
            self.release(pod.revision).was_disturbed = true;
            match pod.end.is_none() && is_retried {
                true => self.cluster.pods.edit(id, |pod| pod.end = Some(End::Failed)),
                false => self.cluster.pods.edit(id, |pod| pod.is_leaving = true),
            }
        }
    }

    fn someone_intervenes(&mut self) {
        let Some((number, Controller { record, .. })) = self.latest() else { return };
        match self.rng.u8(..10) {
            0 | 1 => self.replicas = self.rng.i32(1..=10),
            2 => self.is_paused = self.rng.bool(),
            3 if !record.phase.has_ended() => {
                self.release(number).was_disturbed = true;
                self.cluster.controllers.edit(number, |it| it.is_cancelled = true);
            }
            4 | 5 if record.phase == Phase::Failed => {
                let retry =
                    |it: &mut Controller| (it.record.phase, it.is_cancelled) = (Phase::New, false);
                self.cluster.controllers.edit(number, retry);
            }
            6 => self.edit(),
            7 => self.undo(),
            8 => self.replicas = 0,
            _ => {}
        }
    }

    fn edit(&mut self) {
        if self.latest().is_some_and(|(number, _)| number == self.due()) {
            self.releases.push(Release::draw(&mut self.rng));
        }
    }

    /// To the last complete revision before the latest, as `candor rollout undo` chooses.
    fn undo(&mut self) {
        let mut all: Vec<_> = self.cluster.controllers.all().collect();
        let Some((latest, _)) = all.pop().filter(|(number, _)| *number == self.due()) else {
            return;
        };
        if let Some((good, _)) = all.iter().rfind(|(_, it)| it.record.phase == Phase::Complete) {
            let [good, latest] = [*good, latest].map(|it| &self.releases[it as usize - 1]);
            self.releases.push(good.restored(latest));
        }
    }

    fn due(&self) -> i64 {
        self.releases.len().try_into().unwrap()
    }

    fn ask_machine(&mut self) -> Look {
        let revisions = self.cluster.view(false);
        let newest = revisions.last().map_or(0, |latest| latest.number);
        let release = &self.releases[usize::try_from(newest.max(1) - 1).unwrap()];
        let has_pods = revisions.last().is_some_and(|latest| latest.pods.live > 0);
        let mut pods = self.cluster.pods.cached.values();
        let prospect = if release.has_no_image && has_pods {
            Prospect::Hopeless
        } else if pods.any(|(_, pod)| pod.revision == newest && pod.restarts >= 2) {
            Prospect::Poor
        } else {
            Prospect::Open
        };
        let mut state = State {
            now: self.cluster.now,
            replicas: self.replicas,
            is_paused: self.is_paused,
            is_test: false,
            history_limit: self.history_limit,
            strategy: &release.strategy,
            prospect,
            revisions,
        };
        let mut decision = decide(&state);
        if decision.needs_fresh_pods(&state) {
            state.revisions = self.cluster.view(true);
            decision = decide(&state);
        }
        let causes = decision.actions.iter().filter_map(|action| match action {
            Action::Fail(number, _, verdict) => Some((*number, format!("{verdict:?}"))),
            _ => None,
        });
        let new = (newest < self.due() && !self.is_paused).then(|| Record::new(self.replicas));
        Look { causes: causes.collect(), new, alarm: decision.alarm, actions: decision.actions }
    }

    /// One look, and when it asks for the next. If it is troubled, Kubernetes acts between its
    /// writes, and it may die at any.
    fn operate(&mut self, is_troubled: bool) -> Option<i64> {
        let (read, look) = (self.cluster.controllers.cached.clone(), (self.operator)(self));
        let newest = read.keys().last().copied().unwrap_or(0);
        for &action in &look.actions {
            if is_troubled && self.rng.u8(..4) == 0 {
                self.kubernetes_acts();
            }
            if is_troubled && self.rng.u8(..12) == 0 {
                self.cluster.catch_up();
                return look.alarm;
            }
            if !self.take(action, &look, newest, &read) {
                return look.alarm;
            }
        }
        if let Some(record) = look.new {
            self.cluster.controllers.write_own(newest + 1, Controller::new(record));
        }
        look.alarm
    }

    /// Returns whether the server accepted it.
    fn take(
        &mut self,
        action: Action,
        look: &Look,
        latest: i64,
        read: &BTreeMap<i64, (u32, Controller)>,
    ) -> bool {
        let seed = self.seed;
        match action {
            Action::Write(number, record) | Action::Fail(number, record, _) => {
                let live = self.cluster.controllers.live.get(&number).copied();
                let Some((_, old)) = live.filter(|live| live.0 == read[&number].0) else {
                    return false;
                };
                let available = self.available();
                let lag = old.status.lag || record.replicas != old.record.replicas;
                let new = Controller { record, status: Pods { lag, ..old.status }, ..old };
                self.cluster.controllers.write_own(number, new);
                if old.record.phase == Phase::New {
                    self.release(number).finished_tasks.clear();
                }
                if record.phase == Phase::Complete {
                    let was_ready = self.release(number).had_ready_pod;
                    assert!(was_ready, "seed {seed}: {number} is complete without a ready pod");
                }
                if record.phase != old.record.phase {
                    self.release(number).cause = look.causes.get(&number).cloned();
                }
                if record.replicas > old.record.replicas {
                    self.check_surge(number, latest);
                } else if self.available() < available && record.replicas < old.status.available {
                    // It has removed a pod that it knew to be ready, and not one that just became so.
                    self.check_availability(latest, read);
                }
            }
            Action::Launch(step) if self.cluster.task(latest, step).is_some() => return false,
            Action::Launch(step) => {
                let is_finished = self.release(latest).finished_tasks.contains(&step);
                assert!(!is_finished, "seed {seed}: {step:?} of {latest} was started again");
                let is_running = |pod: &Pod| pod.step.is_some() && pod.end.is_none();
                let overlaps = self.cluster.pods.all().any(|(_, pod)| is_running(&pod));
                assert!(!overlaps, "seed {seed}: two tasks run at once");
                let (id, pod) = self.cluster.new_pod(latest, Some(step));
                self.cluster.pods.write_own(id, pod);
            }
            Action::DeleteTask(number, step) => {
                // A deletion names the uid of the pod that was read.
                let task = self.cluster.task(number, step);
                if let Some((id, _)) =
                    task.filter(|it| self.cluster.pods.cached.contains_key(&it.0))
                {
                    self.cluster.pods.edit(id, |pod| pod.is_leaving = true);
                }
            }
            Action::Prune(number) => {
                assert_eq!(self.cluster.count(number).live, 0, "seed {seed}: pruned with pods");
                assert_ne!(self.active(), Some(number), "seed {seed}: pruned the active revision");
                self.cluster.controllers.write(number, None);
            }
            Action::TagImages(_) => {}
        }
        true
    }

    /// With no more trouble, until nothing happens. Time passes only as the machine asks it to.
    fn settle(&mut self) {
        self.is_paused = false;
        for _ in 0..1000 {
            let before = self.cluster.version();
            for (number, _) in self.cluster.controllers.all().collect::<Vec<_>>() {
                self.cluster.sync(number, &mut self.rng);
            }
            for (id, pod) in self.cluster.pods.all().collect::<Vec<_>>() {
                self.run(id, pod);
            }
            self.cluster.catch_up();
            match self.operate(false) {
                _ if self.cluster.version() != before => {}
                Some(alarm) => {
                    self.check_alarm(alarm);
                    self.check_service();
                    self.cluster.now = alarm;
                }
                None => return self.check_ending(),
            }
        }
        let (now, controllers) = (self.cluster.now, &self.cluster.controllers.live);
        panic!("seed {}: it never settles, and at {now} has {controllers:?}", self.seed);
    }
}

/// Runs at least so many rollouts, and counts how they end.
fn endings(rollouts: u32, operator: Operator) -> BTreeMap<String, u32> {
    let mut endings = BTreeMap::<String, u32>::new();
    let mut seeds = 0..;
    while endings.values().sum::<u32>() < rollouts {
        let mut simulation = Simulation::new(seeds.next().unwrap(), operator);
        for round in 0..4 {
            simulation.edit();
            (0..simulation.rng.u32(..400)).for_each(|_| simulation.something_happens());
            if round == 3 || simulation.rng.bool() {
                simulation.settle();
            }
        }
        simulation.replicas = simulation.replicas.max(simulation.rng.i32(1..=3));
        simulation.settle();
        for Release { cause, .. } in simulation.releases {
            let ending = cause.unwrap_or_else(|| "Complete".to_owned());
            *endings.entry(ending.split('(').next().unwrap().to_owned()).or_default() += 1;
        }
    }
    endings
}

#[test]
fn ten_thousand_troubled_rollouts_keep_every_promise() {
    let endings = endings(10_000, Simulation::ask_machine);
    // Completion and each of the seven verdicts, or the troubles above have stopped biting.
    assert!(endings.len() == 8 && endings.values().all(|count| *count >= 20), "{endings:?}");
}

#[test]
fn so_do_those_under_the_whole_planner() {
    let endings = endings(300, Simulation::ask_planner);
    let expected = "ApplicationCrashed Complete HookFailed ImageNotFound RolloutCancelled RolloutTimedOut StrategyFailed";
    assert!(endings.keys().eq(expected.split(' ')), "{endings:?}");
}
