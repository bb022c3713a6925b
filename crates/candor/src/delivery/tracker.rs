//! Decides, from the states that objects report, when waiting for them is over.

use std::time::Duration;

use candor_api::Code;
use candor_api::ingress::NO_CONTROLLER;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::patience::{self, Remedy};
use super::{Applied, workload};
use crate::cluster::{Phase, State};

/// Objects written together can be stuck for a moment, until the operator has seen them all.
const HOLD: Duration = Duration::from_secs(1);
/// A cause from before the write may be a Secret that was just made, which the operator polls for.
const HOLD_IF_EARLIER: Duration = Duration::from_secs(3);

pub(super) struct Tracker {
    entries: Vec<Entry>,
    began: Instant,
    /// Gives up no sooner than Helm would, since more may be on its way than it knows of.
    pub(super) waits_until_stalled: bool,
}

pub(super) struct Entry {
    pub(super) applied: Applied,
    /// None for what is not awaited, such as a Secret.
    pub(super) state: Option<State>,
    /// When to believe that it is stuck.
    verdict_at: Option<Instant>,
    /// When it was seen to become ready.
    ready_at: Option<Instant>,
}

impl Tracker {
    pub(super) fn new(applied: Vec<Applied>) -> Self {
        let entry = |applied: Applied| {
            let state = match applied.kind {
                Some(_) => Some(State::of(&applied.object)),
                None => workload::is_awaited(&applied.object)
                    .then(|| workload::waiting("it has just been applied".into())),
            };
            let is_stuck = state.as_ref().is_some_and(|state| state.phase == Phase::Stuck);
            let verdict_at = is_stuck.then(|| Instant::now() + HOLD_IF_EARLIER);
            Entry { applied, state, verdict_at, ready_at: None }
        };
        let entries = applied.into_iter().map(entry).collect();
        Self { entries, began: Instant::now(), waits_until_stalled: false }
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Records a state. Returns the entry if that is news.
    pub(super) fn observe(&mut self, index: usize, state: State) -> Option<&Entry> {
        let entry =
            self.entries.get_mut(index).filter(|entry| entry.state.as_ref() != Some(&state))?;
        entry.verdict_at = (state.phase == Phase::Stuck)
            .then(|| entry.verdict_at.unwrap_or(Instant::now() + HOLD));
        entry.ready_at =
            (state.phase == Phase::Ready).then(|| entry.ready_at.unwrap_or(Instant::now()));
        entry.state = Some(state);
        Some(entry)
    }

    pub(super) fn unready(&self) -> impl Iterator<Item = (&Applied, &State)> {
        let states =
            self.entries.iter().filter_map(|entry| Some((&entry.applied, entry.state.as_ref()?)));
        states.filter(|(_, state)| state.phase != Phase::Ready)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.unready().next().is_none()
    }

    /// Whether nothing is left to wait for. A cluster with no ingress controller is one on which
    /// functions are called in other ways, so its routes get a warning and fail no command.
    pub(super) fn is_settled(&self) -> bool {
        self.unready().all(|(_, state)| lacks_controller(state))
    }

    /// When to give up, unless the states change. A dead route lets the workloads come up first.
    pub(super) fn verdict_at(&self) -> Option<Instant> {
        let is_busy = self.unready().any(|(_, state)| state.phase != Phase::Stuck);
        let can_wait =
            |state: &State| lacks_controller(state) || (is_busy && unclaimed(state).is_some());
        let urgent =
            self.entries.iter().filter(|entry| !entry.state.as_ref().is_some_and(can_wait));
        urgent.filter_map(|entry| self.verdict_on(entry)).min()
    }

    /// None while it is not stuck, or while what it lacks may be on its way.
    fn verdict_on(&self, entry: &Entry) -> Option<Instant> {
        let state = entry.state.as_ref()?;
        let earliest = entry.verdict_at? + patience::grace(state);
        let remedy = patience::remedy(state);
        let is_unseen = |it: &Entry| it.state.is_none() && patience::works_unseen(&it.applied);
        let is_blind = self.waits_until_stalled
            || (remedy != Remedy::Nothing && self.entries.iter().any(is_unseen));
        if is_blind && !state.is_stalled && !state.is_final {
            return entry.applied.kind.is_none().then(|| earliest + patience::LONGEST);
        }
        if remedy != Remedy::Workload {
            return Some(earliest);
        }
        let mut servers = self.entries.iter().filter(|it| patience::may_serve(&it.applied));
        servers.try_fold(earliest, |latest, server| {
            match (server.state.as_ref().map(|state| state.phase), server.ready_at) {
                (Some(Phase::Pending | Phase::Progressing), _) => None,
                (_, Some(at)) => Some(latest.max(at + patience::next_restart(at - self.began))),
                (_, None) => Some(latest),
            }
        })
    }
}

fn unclaimed(state: &State) -> Option<&str> {
    let cause = state.cause.as_ref().filter(|cause| cause.code == Code::IngressUnclaimed.as_str());
    cause.map(|cause| cause.message.as_str())
}

pub(super) fn lacks_controller(state: &State) -> bool {
    unclaimed(state).is_some_and(|message| message.contains(NO_CONTROLLER))
}

impl Entry {
    /// The operator's warnings, without those that were printed when the manifest was read.
    pub(super) fn new_warnings(&self) -> impl Iterator<Item = &String> {
        let warnings =
            self.state.as_ref().map(|state| state.warnings.as_slice()).unwrap_or_default();
        let printed = match warnings {
            [] => Vec::new(),
            _ => candor_api::decode(&json!(self.applied.object)).problems,
        };
        warnings
            .iter()
            .filter(move |text| !printed.iter().any(|known| text.contains(&known.message)))
    }

    pub(super) fn to_json(&self) -> Value {
        let Applied { object, change, .. } = &self.applied;
        let mut entry = self.state.as_ref().map_or(json!({}), |state| json!(state));
        entry["kind"] = self.applied.kind_name().into();
        entry["namespace"] = object.namespace().into();
        entry["name"] = object.name_any().into();
        entry["change"] = json!(change);
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::super::Change;
    use super::*;

    fn tracker(status: Value) -> Tracker {
        let object = json!({"metadata": {"generation": 1}, "status": status});
        let (object, kind) =
            (serde_json::from_value(object).unwrap(), Some(candor_api::Kind::Function));
        Tracker::new(vec![Applied { object, kind, change: Change::Unchanged }])
    }

    fn state(phase: Phase, warning: &str) -> State {
        State { phase, warnings: vec![warning.into()], ..State::default() }
    }

    #[test]
    fn a_cause_counts_only_while_it_holds() {
        let (mut tracker, start) = (tracker(json!(null)), Instant::now());
        assert_eq!(tracker.verdict_at(), None);
        tracker.observe(0, state(Phase::Stuck, "a"));
        let verdict = tracker.verdict_at().unwrap();
        assert!(start + HOLD <= verdict && verdict <= Instant::now() + HOLD);
        tracker.observe(0, state(Phase::Stuck, "b"));
        assert_eq!(tracker.verdict_at(), Some(verdict));
        tracker.observe(0, state(Phase::Progressing, "b"));
        assert_eq!((tracker.verdict_at(), tracker.is_ready()), (None, false));
        tracker.observe(0, state(Phase::Ready, "b"));
        assert!(tracker.is_ready());
    }

    #[test]
    fn a_dead_route_fails_last_and_only_on_a_cluster_that_serves_routes() {
        for (why, fails) in [(NO_CONTROLLER, false), ("there is no IngressClass `nginx`", true)] {
            let conditions = json!([
                {"type": "Ready", "status": "False", "reason": "IngressUnclaimed", "message": why},
                {"type": "Stalled", "status": "True"},
            ]);
            let mut both = tracker(json!({"observedGeneration": 1, "conditions": conditions}));
            both.entries.extend(tracker(json!(null)).entries);
            assert_eq!((both.verdict_at(), both.is_settled()), (None, false));
            both.observe(1, state(Phase::Ready, ""));
            assert_eq!((both.verdict_at().is_some(), both.is_settled()), (fails, !fails));
            assert!(!both.is_ready());
        }
    }

    /// A function with this cause, deployed with an object of that type.
    fn beside(code: &str, message: &str, (version, kind): (&str, &str)) -> Tracker {
        let ready = json!({"type": "Ready", "reason": code, "message": message});
        let cause = json!({"clearsByItself": false});
        let function =
            tracker(json!({"observedGeneration": 1, "conditions": [ready], "cause": cause}));
        let other = json!({"apiVersion": version, "kind": kind, "metadata": {}});
        let object = serde_json::from_value(other).unwrap();
        let mut all: Vec<_> = function.entries.into_iter().map(|it| it.applied).collect();
        all.push(Applied { object, kind: None, change: Change::Created });
        Tracker::new(all)
    }

    #[test]
    fn a_cause_that_the_same_deploy_may_mend_is_waited_for() {
        let (database, secret) = (("apps/v1", "StatefulSet"), ("v1", "Secret"));
        let sealed = ("bitnami.com/v1alpha1", "SealedSecret");
        for (code, message, other, seconds) in [
            ("UpstreamUnavailable", "", database, None),
            ("ApplicationCrashed", "", database, None),
            ("ApplicationCrashed", "", ("batch/v1", "Job"), None),
            ("ConfigMissing", "", sealed, None),
            ("UpstreamUnavailable", "", secret, Some(43)),
            ("QuotaExceeded", "", secret, Some(23)),
            ("ApplicationCrashed", "", secret, Some(3)),
            ("ConfigMissing", "", database, Some(3)),
            ("ImageNotFound", "", sealed, Some(3)),
            ("InitFailed", "cannot install requirements.txt", database, Some(3)),
        ] {
            let mut tracker = beside(code, message, other);
            let since = tracker.entries[0].verdict_at.unwrap() - HOLD_IF_EARLIER;
            let waits = tracker.verdict_at().map(|at| (at - since).as_secs());
            assert_eq!(waits, seconds, "{code} {other:?}");
            tracker.waits_until_stalled = true;
            assert_eq!(tracker.verdict_at(), None);
        }
    }

    #[test]
    fn once_the_database_is_ready_one_more_start_is_awaited() {
        let mut tracker = beside("ApplicationCrashed", "", ("apps/v1", "Deployment"));
        tracker.observe(1, state(Phase::Ready, ""));
        assert!(tracker.verdict_at().unwrap() >= tracker.began + Duration::from_secs(20));
        tracker.observe(1, state(Phase::Progressing, ""));
        tracker.observe(0, State { is_final: true, ..state(Phase::Stuck, "") });
        assert_eq!(tracker.verdict_at(), tracker.entries[0].verdict_at);
    }

    #[test]
    fn an_earlier_cause_gets_time_to_clear() {
        let start = Instant::now();
        let conditions = json!([{"type": "Stalled", "status": "True"}]);
        let tracker = tracker(json!({"observedGeneration": 1, "conditions": conditions}));
        assert!(tracker.verdict_at().unwrap() >= start + HOLD_IF_EARLIER);
    }
}
