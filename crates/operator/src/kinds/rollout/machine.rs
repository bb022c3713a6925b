//! The rollout, as a function from what the cluster shows to the next writes.
//!
//! It remembers nothing. Any prefix of a decision's actions leaves a state from which it carries
//! on, and a record is written only over the version that was read.

use std::time::Duration;

use candor_api::revision::{Phase, Step};
use candor_api::rollout::{FailurePolicy, Limits, StrategyType};

use super::decision::{Action, Decision, Verdict, Wait};
use super::pace;
use super::state::{End, Prospect, Record, Revision, State, active, stage, steps};

/// Seconds between the pods of a hook that is to be retried, should a node turn them away.
const RELAUNCH_PAUSE: i64 = 10;

pub(super) fn decide(state: &State<'_>) -> Decision {
    let Some((latest, earlier)) = state.revisions.split_last() else { return Decision::default() };
    let is_open = |revision: &&Revision| !revision.record.phase.has_ended();
    if let Some(overtaken) = earlier.iter().find(is_open) {
        return failure(overtaken.number, overtaken.record, Verdict::Superseded);
    }
    if latest.is_cancelled && is_open(&latest) {
        return failure(latest.number, latest.record, Verdict::Cancelled);
    }
    let mut turn = Turn::new(state, earlier.len());
    match turn.advance() {
        Ok(wait) => turn.into_decision(wait),
        Err(verdict) => {
            failure(latest.number, Record { step: turn.record().step, ..latest.record }, verdict)
        }
    }
}

fn failure(number: i64, record: Record, verdict: Verdict) -> Decision {
    let action = Action::Fail(number, Record { phase: Phase::Failed, ..record }, verdict);
    Decision { actions: vec![action], ..Decision::default() }
}

/// A decision in the making.
struct Turn<'a> {
    state: &'a State<'a>,
    /// With their records as they are to be.
    revisions: Vec<Revision>,
    latest: usize,
    /// What must happen before the records are written, and what only after.
    before: Vec<Action>,
    after: Vec<Action>,
    alarms: Vec<i64>,
}

/// What is still awaited, if anything.
type Progress = Result<Option<Wait>, Verdict>;

impl<'a> Turn<'a> {
    fn new(state: &'a State<'a>, latest: usize) -> Self {
        let revisions = state.revisions.clone();
        Self { state, revisions, latest, before: vec![], after: vec![], alarms: vec![] }
    }

    fn record(&mut self) -> &mut Record {
        &mut self.revisions[self.latest].record
    }

    fn advance(&mut self) -> Progress {
        let State { now, replicas, is_paused, strategy, .. } = *self.state;
        let record = self.record();
        if !is_paused {
            record.wanted = replicas;
        }
        if record.awaits_replicas() {
            if record.wanted > 0 {
                (record.phase, record.began, record.progressed) = (Phase::Running, now, now);
            }
        } else if matches!(record.phase, Phase::New | Phase::Pending) {
            (record.phase, record.began) = (Phase::Running, now);
            self.enter(None);
        }
        let leftover = self.clear_tasks();
        while self.record().phase == Phase::Running {
            let step = self.record().step;
            let wait = match step {
                Some(step) => self.take(step)?,
                None => leftover.inspect(|_| self.follow_replicas()),
            };
            if let Some(wait) = wait {
                return self.within_deadline(wait).map(Some);
            }
            if step.is_some_and(|step| self.lacks_replicas_for(step)) {
                self.record().phase = Phase::Pending;
                return Ok(None);
            }
            let next = steps(strategy).find(|next| Some(*next) > step);
            self.enter(next);
            if next.is_none() {
                self.record().phase = Phase::Complete;
                // Older revisions may be pruned only once this is on record.
                return Ok(None);
            }
        }
        self.prune();
        Ok(self.settle())
    }

    /// With no replicas, a step that waits for pods is over at once, and has shown nothing.
    /// Where there is no good revision to protect, the hooks run all the same, as on OpenShift.
    fn lacks_replicas_for(&self, step: Step) -> bool {
        self.revisions[self.latest].record.wanted == 0
            && match step {
                Step::FirstPod | Step::Scale => active(&self.revisions).is_some(),
                Step::Verify => !self.is_verified(),
                _ => false,
            }
    }

    /// Beside a good revision, only a Custom strategy comes to `Verify` without having seen a pod.
    fn is_verified(&self) -> bool {
        let is_custom = self.state.strategy.r#type == StrategyType::Custom;
        self.state.revisions[self.latest].available() > 0
            || (!is_custom && active(&self.revisions).is_some())
    }

    fn enter(&mut self, step: Option<Step>) {
        let now = self.state.now;
        let record = self.record();
        (record.step, record.is_launched, record.progressed) = (step, false, now);
    }

    /// Deletes the tasks that outlive their rollout, and gives one that is still there. Those that
    /// ended stay for their logs, unless a retry needs their names.
    fn clear_tasks(&mut self) -> Option<Wait> {
        let mut leftover = None;
        for Revision { number, record, tasks, .. } in &self.revisions {
            let is_starting = record.phase == Phase::Running && record.step.is_none();
            let is_over = record.phase.has_ended();
            for task in tasks.iter().filter(|it| is_starting || (is_over && it.end.is_none())) {
                self.after
                    .extend((!task.is_leaving).then_some(Action::DeleteTask(*number, task.step)));
                leftover = Some(Wait::Leftover(*number, task.step));
            }
        }
        leftover
    }

    fn take(&mut self, step: Step) -> Progress {
        let wanted = self.record().wanted;
        match step {
            Step::StopOld => {
                pace::stop(&mut self.revisions);
                // As they were read: one that is between pods makes another until it hears of this.
                let running = self.state.revisions.iter().find(|revision| !revision.is_stopped());
                let wait = running.map(|revision| Wait::OldPods(revision.number));
                self.within_timeout(wait)
            }
            Step::FirstPod if active(&self.revisions).is_none() => Ok(None),
            Step::FirstPod => {
                let wait = self.move_to(self.latest, wanted.min(1));
                self.within_timeout(wait)
            }
            Step::Scale => self.scale(wanted),
            Step::Verify if self.is_verified() => Ok(None),
            Step::Verify => {
                let wait = self.move_to(self.latest, wanted);
                self.within_timeout(wait)
            }
            _ => {
                let wait = self.run(step)?;
                match step {
                    Step::PreHook if wait.is_some() => self.follow_replicas(),
                    Step::PostHook => drop(self.move_to(self.latest, wanted)),
                    _ => {}
                }
                Ok(wait)
            }
        }
    }

    fn scale(&mut self, wanted: i32) -> Progress {
        let (record, period) = (*self.record(), seconds(self.state.strategy.update_period()));
        let resumes = self.last_progress() + period + 1;
        if period > 0 && record.replicas > 0 && self.state.now < resumes {
            self.alarms.push(resumes);
            return Ok(self.awaited(self.latest, wanted));
        }
        let wait = self.move_to(self.latest, wanted);
        match self.within_timeout(wait) {
            // The old pods are gone and enough new ones serve, so going back would be the greater risk.
            Err(Verdict::NoProgress(Wait::NewPods { available, .. }))
                if self.revisions[..self.latest].iter().all(Revision::is_empty)
                    && available >= (wanted - self.limits(wanted).unavailable).max(1) =>
            {
                Ok(None)
            }
            progress => progress,
        }
    }

    /// A hook, or a Custom strategy.
    fn run(&mut self, step: Step) -> Progress {
        let hook = stage(step).and_then(|stage| self.state.strategy.hook(stage));
        let policy = hook.map_or(FailurePolicy::Abort, |hook| hook.failure_policy());
        let wait = Wait::Task(step);
        if hook.is_some_and(|hook| hook.exec_new_pod.is_none()) {
            // Tags are set before the record moves on, so the record must have come this far.
            if self.state.revisions[self.latest].record.step != Some(step)
                || self.state.revisions[self.latest].record.phase != Phase::Running
            {
                return Ok(Some(wait));
            }
            self.within_deadline(wait)?;
            self.before.push(Action::TagImages(step));
            return Ok(None);
        }
        let gives_up = self.gives_up();
        let latest = &mut self.revisions[self.latest];
        let task = latest.task(step).copied();
        latest.record.is_launched |= task.is_some();
        let verdict = match task {
            None if !latest.record.is_launched || policy == FailurePolicy::Retry => {
                self.after.push(Action::Launch(step));
                return Ok(Some(wait));
            }
            None => Verdict::TaskLost(step),
            Some(task) => match task.end {
                None if gives_up => return Err(Verdict::Hopeless(wait)),
                None => return Ok(Some(wait)),
                Some(End::Succeeded) => return Ok(None),
                Some(End::Failed) if policy == FailurePolicy::Retry => {
                    if self.state.now < task.created + RELAUNCH_PAUSE {
                        self.alarms.push(task.created + RELAUNCH_PAUSE);
                    } else if !task.is_leaving {
                        self.after.push(Action::DeleteTask(latest.number, step));
                    }
                    return Ok(Some(wait));
                }
                Some(End::Failed) if task.is_leaving => Verdict::TaskLost(step),
                Some(End::Failed) => Verdict::TaskFailed(step),
            },
        };
        if policy == FailurePolicy::Ignore { Ok(None) } else { Err(verdict) }
    }

    /// Before the new revision has pods, the good one goes on being scaled, unless another serves.
    fn follow_replicas(&mut self) {
        let active = active(&self.revisions);
        let mut places = self.revisions.iter().enumerate();
        if places.all(|(place, other)| Some(place) == active || other.available() == 0) {
            self.settle();
        }
    }

    /// Gives all pods to the newest complete revision, which after a failure restores it.
    fn settle(&mut self) -> Option<Wait> {
        let wanted = if self.state.is_test { 0 } else { self.record().wanted };
        let Some(active) = active(&self.revisions) else {
            pace::stop(&mut self.revisions);
            return None;
        };
        self.move_to(active, wanted)
    }

    fn move_to(&mut self, target: usize, wanted: i32) -> Option<Wait> {
        let (limits, step) = (self.limits(wanted), self.record().step);
        // The `post` hook may have done what the old pods cannot live with.
        let falls_back = step != Some(Step::PostHook)
            && !self.state.is_test
            && self.revisions[target].available() == 0;
        let fallback = active(&self.revisions).filter(|good| falls_back && *good != target);
        match self.state.strategy.r#type {
            StrategyType::Recreate => pace::replace(&mut self.revisions, target, wanted),
            _ => pace::shift(&mut self.revisions, target, fallback, wanted, limits),
        }
        self.awaited(target, wanted)
    }

    fn limits(&self, wanted: i32) -> Limits {
        match self.state.strategy.r#type {
            StrategyType::Rolling => self.state.strategy.limits(wanted),
            _ => Limits { surge: wanted, unavailable: 0 },
        }
    }

    /// Judged by the records as they were read, since counts of pods say nothing yet of new ones.
    fn awaited(&self, target: usize, wanted: i32) -> Option<Wait> {
        let revisions = &self.state.revisions;
        let (revision, available) = (revisions[target].number, revisions[target].available());
        if available < wanted {
            return Some(Wait::NewPods { revision, available, wanted });
        }
        let has_surplus = |other: &&Revision| match other.number == revision {
            true => other.size() > wanted,
            false => !other.is_empty(),
        };
        revisions.iter().find(has_surplus).map(|other| Wait::OldPods(other.number))
    }

    /// The timeout starts again whenever a count of replicas changes.
    fn within_timeout(&mut self, wait: Option<Wait>) -> Progress {
        let Some(wait) = wait else { return Ok(None) };
        let State { now, strategy, revisions, .. } = self.state;
        for (read, next) in revisions.iter().zip(&mut self.revisions) {
            if read.record.replicas != next.record.replicas {
                next.record.progressed = *now;
            }
        }
        if self.gives_up() && matches!(wait, Wait::NewPods { available: 0, .. }) {
            return Err(Verdict::Hopeless(wait));
        }
        let allowed = seconds(strategy.timeout()) + seconds(strategy.update_period());
        let end = self.last_progress() + allowed;
        self.alarms.push(end + 1);
        if *now > end { Err(Verdict::NoProgress(wait)) } else { Ok(Some(wait)) }
    }

    fn gives_up(&self) -> bool {
        let earlier = &self.revisions[..self.latest];
        match self.state.prospect {
            Prospect::Open => false,
            Prospect::Poor => {
                active(earlier).is_some() && earlier.iter().all(|it| it.record.replicas == 0)
            }
            Prospect::Hopeless => true,
        }
    }

    /// Each revision notes its own, which costs no further write.
    fn last_progress(&self) -> i64 {
        self.revisions.iter().map(|revision| revision.record.progressed).max().unwrap_or(0)
    }

    fn within_deadline(&mut self, wait: Wait) -> Result<Wait, Verdict> {
        let end = self.record().began + seconds(self.state.strategy.active_deadline());
        self.alarms.push(end + 1);
        if self.state.now > end { Err(Verdict::PastDeadline(wait)) } else { Ok(wait) }
    }

    /// The limit holds for the revisions before the active one, and again for the failures since,
    /// so that a run of failures cannot push out what there is to go back to.
    fn prune(&mut self) {
        let active = active(&self.revisions);
        let before = &self.revisions[..active.unwrap_or(0)];
        let since = self.revisions.get(active.map_or(0, |place| place + 1)..self.latest);
        for history in [before, since.unwrap_or_default()] {
            let old = history.iter().rev().skip(self.state.history_limit);
            let idle =
                old.filter(|it| it.is_stopped() && it.tasks.iter().all(|it| it.end.is_some()));
            self.after.extend(idle.map(|revision| Action::Prune(revision.number)));
        }
    }

    fn into_decision(self, wait: Option<Wait>) -> Decision {
        // The latest goes first: if someone has cancelled it meanwhile, nothing else is written.
        let pairs = self.state.revisions.iter().zip(&self.revisions).rev();
        let changed = pairs.filter(|(read, next)| read.record != next.record);
        let writes = changed.map(|(_, next)| Action::Write(next.number, next.record));
        let actions = self.before.into_iter().chain(writes).chain(self.after).collect();
        Decision { actions, wait, alarm: self.alarms.into_iter().min() }
    }
}

fn seconds(duration: Duration) -> i64 {
    i32::try_from(duration.as_secs()).unwrap_or(i32::MAX).into()
}
