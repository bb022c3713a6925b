//! A random strategy, with the faults of its pods and tasks.

use std::collections::BTreeSet;

use candor_api::revision::Step;
use candor_api::rollout::{FailurePolicy, Strategy};
use fastrand::Rng;
use serde_json::{Value, json};

use super::super::state::stage;

/// What a revision is made of, and what has happened to it.
pub(super) struct Release {
    pub(super) strategy: Strategy,
    /// How many of its pods can be ready at once.
    pub(super) capacity: i32,
    pub(super) has_no_image: bool,
    pub(super) crashes: bool,
    pub(super) had_ready_pod: bool,
    pub(super) failing_task: Option<Step>,
    /// Someone has cancelled it or deleted one of its tasks.
    pub(super) was_disturbed: bool,
    pub(super) finished_tasks: BTreeSet<Step>,
    /// Why its last attempt failed.
    pub(super) cause: Option<String>,
    /// Its ReplicationController, if the planner made it.
    pub(super) object: Value,
}

impl Release {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        let mut hook = || {
            let policy = rng.choice(["Abort", "Retry", "Ignore"]);
            match rng.u8(..8) {
                0..3 => json!({"failurePolicy": policy, "execNewPod": {}}),
                3 => json!({"failurePolicy": policy, "tagImages": [{}]}),
                _ => json!(null),
            }
        };
        let mut params =
            json!({"pre": hook(), "mid": hook(), "post": hook(), "timeoutSeconds": 150});
        for bound in ["maxSurge", "maxUnavailable"] {
            params[bound] = json!([null, 0, 1, 3, "10%", "50%", "100%"])[rng.usize(..7)].take();
        }
        params["updatePeriodSeconds"] = json!(rng.choice([1, 1, 1, 4]));
        let kind = rng.choice(["Rolling", "Rolling", "Rolling", "Rolling", "Recreate", "Custom"]);
        let deadline = (kind == Some("Custom")).then_some(200);
        let strategy = json!({
            "type": kind, "activeDeadlineSeconds": deadline,
            "rollingParams": params, "recreateParams": params,
        });
        let (health, tasks) =
            (rng.u8(..12), [Step::PreHook, Step::MidHook, Step::PostHook, Step::Custom]);
        Self {
            strategy: serde_json::from_value(strategy).unwrap(),
            capacity: match health {
                0..=2 => 0,
                3 => rng.i32(1..8),
                _ => i32::MAX,
            },
            has_no_image: health == 0,
            crashes: health == 1,
            had_ready_pod: false,
            failing_task: tasks.get(rng.usize(..10)).copied(),
            was_disturbed: false,
            finished_tasks: BTreeSet::new(),
            cause: None,
            object: Value::Null,
        }
    }

    /// What an undo makes: the pods of this one, under the strategy of the `latest`.
    pub(super) fn restored(&self, latest: &Self) -> Self {
        Self {
            strategy: latest.strategy.clone(),
            had_ready_pod: false,
            failing_task: None,
            was_disturbed: false,
            finished_tasks: BTreeSet::new(),
            cause: None,
            object: Value::Null,
            ..*self
        }
    }

    pub(super) fn is_retried(&self, step: Step) -> bool {
        let hook = stage(step).and_then(|stage| self.strategy.hook(stage));
        hook.is_some_and(|hook| hook.failure_policy() == FailurePolicy::Retry)
    }
}
