//! All that a rollout's next move depends on. Each part of it is read from the cluster.

use candor_api::revision::{Phase, Step};
use candor_api::rollout::{Stage, Strategy, StrategyType};

/// Times are seconds since the epoch.
#[derive(Clone, Debug)]
pub(super) struct State<'a> {
    pub(super) now: i64,
    pub(super) replicas: i32,
    pub(super) is_paused: bool,
    pub(super) is_test: bool,
    pub(super) history_limit: usize,
    /// As it was when the latest revision was made.
    pub(super) strategy: &'a Strategy,
    /// The oldest first.
    pub(super) revisions: Vec<Revision>,
    pub(super) prospect: Prospect,
}

/// What is known of the pods that the latest revision waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Prospect {
    Open,
    /// They keep failing. They may yet recover, but that is not worth an outage.
    Poor,
    /// Only another revision can mend them.
    Hopeless,
}

/// A ReplicationController, with its pods.
#[derive(Clone, Debug)]
pub(super) struct Revision {
    pub(super) number: i64,
    pub(super) record: Record,
    pub(super) is_cancelled: bool,
    pub(super) pods: Pods,
    pub(super) tasks: Vec<Task>,
}

/// What the operator writes on a revision. One request changes all of it, or none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Record {
    pub(super) replicas: i32,
    /// The config's replicas, as last seen while it was not paused.
    pub(super) wanted: i32,
    pub(super) phase: Phase,
    /// None while earlier tasks are cleared away, and once complete.
    pub(super) step: Option<Step>,
    /// The step's pod has been seen, so its absence is no reason to start it.
    pub(super) is_launched: bool,
    pub(super) began: i64,
    pub(super) progressed: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pods {
    /// Without those that are being deleted.
    pub(super) live: i32,
    pub(super) available: i32,
    pub(super) leaving: i32,
    /// Kubernetes has not yet acted on the last change of replicas, so there may be more.
    pub(super) lag: bool,
}

/// The pod of a hook or of a Custom strategy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub(super) step: Step,
    pub(super) created: i64,
    pub(super) end: Option<End>,
    pub(super) is_leaving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Succeeded,
    Failed,
}

impl Record {
    pub(super) fn new(wanted: i32) -> Self {
        let phase = Phase::New;
        Self { replicas: 0, wanted, phase, step: None, is_launched: false, began: 0, progressed: 0 }
    }

    /// Its rollout can go no further until it has replicas.
    pub(super) fn awaits_replicas(&self) -> bool {
        self.phase == Phase::Pending && self.step.is_some()
    }
}

impl Revision {
    /// Pods beyond its replicas are about to go, so nothing may rest on them.
    pub(super) fn available(&self) -> i32 {
        self.pods.available.min(self.record.replicas)
    }

    /// The pods that exist or are about to.
    pub(super) fn size(&self) -> i32 {
        self.pods.live.max(self.record.replicas)
    }

    /// Not while its count of available pods may include a surplus that is being deleted, which
    /// more replicas would make look real.
    pub(super) fn may_grow(&self) -> bool {
        !self.pods.lag && self.pods.live <= self.record.replicas
    }

    pub(super) fn is_empty(&self) -> bool {
        self.size() == 0 && !self.pods.lag
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_empty() && self.pods.leaving == 0
    }

    pub(super) fn task(&self, step: Step) -> Option<&Task> {
        self.tasks.iter().find(|task| task.step == step)
    }
}

/// The place of the newest complete revision, which is the last good one.
pub(super) fn active(revisions: &[Revision]) -> Option<usize> {
    revisions.iter().rposition(|revision| revision.record.phase == Phase::Complete)
}

pub(super) fn stage(step: Step) -> Option<Stage> {
    match step {
        Step::PreHook => Some(Stage::Pre),
        Step::MidHook => Some(Stage::Mid),
        Step::PostHook => Some(Stage::Post),
        _ => None,
    }
}

/// A strategy's steps, in order.
pub(super) fn steps(strategy: &Strategy) -> impl Iterator<Item = Step> {
    use Step::{Custom, FirstPod, MidHook, PostHook, PreHook, Scale, StopOld, Verify};
    let all: &[Step] = match strategy.r#type {
        StrategyType::Rolling => &[PreHook, Scale, PostHook, Verify],
        StrategyType::Recreate => &[PreHook, StopOld, MidHook, FirstPod, Scale, PostHook, Verify],
        StrategyType::Custom => &[Custom, Verify],
    };
    all.iter().copied().filter(|step| stage(*step).is_none_or(|it| strategy.hook(it).is_some()))
}
