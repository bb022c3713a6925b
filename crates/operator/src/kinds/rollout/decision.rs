//! What the machine decides: the next writes, what is awaited, and why a rollout has failed.

use candor_api::revision::Step;
use candor_api::rollout::StrategyType;

use super::state::{Record, State};

#[derive(Debug, Default)]
pub(super) struct Decision {
    /// To be taken in order, up to the first that fails.
    pub(super) actions: Vec<Action>,
    pub(super) wait: Option<Wait>,
    /// When to decide again if nothing happens.
    pub(super) alarm: Option<i64>,
}

/// A number is a revision's. Without one, it concerns the latest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Write(i64, Record),
    Fail(i64, Record, Verdict),
    Launch(Step),
    TagImages(Step),
    DeleteTask(i64, Step),
    Prune(i64),
}

impl Decision {
    /// Recreate promises that revisions never overlap, and a cache may have yet to hear of a pod.
    /// So such a decision is to be made again, from the server's own list.
    pub(super) fn needs_fresh_pods(&self, state: &State<'_>) -> bool {
        state.strategy.r#type == StrategyType::Recreate && !self.actions.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wait {
    /// For the task of an earlier revision or attempt to go.
    Leftover(i64, Step),
    Task(Step),
    /// For the pods of this revision to go.
    OldPods(i64),
    NewPods {
        revision: i64,
        available: i32,
        wanted: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Cancelled,
    Superseded,
    TaskFailed(Step),
    /// Its pod was deleted before it ended. What it had done by then is unknown.
    TaskLost(Step),
    /// Waiting will not help, or is unlikely to while nothing serves.
    Hopeless(Wait),
    NoProgress(Wait),
    PastDeadline(Wait),
}
