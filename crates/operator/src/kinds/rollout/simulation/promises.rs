//! What must hold, judged by the cluster as it is and not as the operator sees it.

use std::collections::BTreeMap;

use candor_api::revision::{Phase, Step};
use candor_api::rollout::StrategyType;

use super::Simulation;
use super::cluster::Controller;

impl Simulation {
    pub(super) fn active(&self) -> Option<i64> {
        let all = self.cluster.controllers.all();
        all.filter(|(_, it)| it.record.phase == Phase::Complete).last().map(|(number, _)| number)
    }

    /// The ready pods that no controller has been told to remove.
    pub(super) fn available(&self) -> i32 {
        let all = self.cluster.controllers.all();
        all.map(|(number, it)| self.cluster.count(number).available.min(it.record.replicas)).sum()
    }

    pub(super) fn check_surge(&mut self, grown: i64, latest: i64) {
        let (seed, wanted) = (self.seed, self.cluster.controllers.live[&latest].1.record.wanted);
        let strategy = self.release(latest).strategy.clone();
        let all =
            self.cluster.controllers.all().map(|(it, c)| (it, c.record, self.cluster.count(it)));
        if strategy.r#type == StrategyType::Recreate {
            let others = all.filter(|(number, ..)| *number != grown);
            let pods: i32 =
                others.map(|(_, it, pods)| it.replicas + pods.live + pods.leaving).sum();
            assert_eq!(pods, 0, "seed {seed}: Recreate mixes revisions");
        } else if strategy.r#type == StrategyType::Rolling {
            let pods: i32 = all.map(|(_, record, pods)| record.replicas.max(pods.live)).sum();
            let most = wanted + strategy.limits(wanted).surge;
            assert!(pods <= most, "seed {seed}: {pods} pods, where maxSurge allows {most}");
        }
    }

    pub(super) fn check_availability(
        &mut self,
        latest: i64,
        read: &BTreeMap<i64, (u32, Controller)>,
    ) {
        // From the cache, since it cannot answer for a retry that it has yet to hear of.
        let (seed, record) = (self.seed, self.cluster.controllers.cached[&latest].1.record);
        let strategy = self.release(latest).strategy.clone();
        let spare = match strategy.r#type {
            StrategyType::Recreate => return,
            // As on OpenShift, a failure with nothing to go back to leaves no pods.
            _ if record.phase == Phase::Failed && self.active().is_none() => return,
            StrategyType::Rolling => strategy.limits(record.wanted).unavailable,
            StrategyType::Custom => 0,
        };
        // It cannot answer for the pods whose failure had not reached it.
        let reported = |number| read.get(&number).map_or(0, |it| it.1.failures_reported);
        let unheard: i32 =
            self.cluster.controllers.all().map(|(n, it)| it.failures - reported(n)).sum();
        let (left, least) = (self.available() + unheard, record.wanted - spare);
        assert!(left >= least, "seed {seed}: {left} pods left, where maxUnavailable needs {least}");
    }

    /// The deadline would end a rollout too, but hours after its timeout.
    pub(super) fn check_alarm(&mut self, alarm: i64) {
        let Some((number, Controller { record, .. })) = self.latest() else { return };
        let awaits_pods = matches!(
            record.step,
            Some(Step::StopOld | Step::FirstPod | Step::Scale | Step::Verify)
        );
        let (seed, pause) = (self.seed, alarm.abs_diff(self.cluster.now));
        let strategy = &self.release(number).strategy;
        let most = (strategy.timeout() + strategy.update_period()).as_secs() + 1;
        assert!(!awaits_pods || pause <= most, "seed {seed}: it sleeps through its timeout");
    }

    /// A rollout may wait only while the good revision serves in its place, as far as its strategy allows.
    pub(super) fn check_service(&mut self) {
        let Some(((number, Controller { record, .. }), good)) = self.latest().zip(self.active())
        else {
            return;
        };
        let (seed, replicas, available) = (self.seed, self.replicas, self.available());
        let is_restorable = self.release(good).capacity >= replicas;
        let release = self.release(number);
        let is_known_bad = release.has_no_image || release.crashes;
        let least = match (release.strategy.r#type, record.step) {
            _ if !is_restorable || release.capacity > 0 => 0,
            (StrategyType::Rolling, _) => replicas - release.strategy.limits(replicas).unavailable,
            (StrategyType::Custom, Some(Step::Verify)) => replicas,
            _ => 0,
        };
        let awaits_pods = matches!(record.step, Some(Step::FirstPod | Step::Scale | Step::Verify));
        // An update period holds every move back, this one included.
        if release.strategy.update_period().is_zero() && record.phase == Phase::Running {
            let least = least.max((is_known_bad && awaits_pods && is_restorable).into());
            assert!(available >= least, "seed {seed}: it waits with {available} of {least} pods");
        }
    }

    pub(super) fn check_ending(&mut self) {
        let (seed, active, replicas) = (self.seed, self.active(), self.replicas);
        let is_restorable = active.is_none_or(|active| self.release(active).capacity >= replicas);
        for (number, Controller { record, .. }) in
            self.cluster.controllers.all().collect::<Vec<_>>()
        {
            let (is_latest, release) = (number == self.due(), self.release(number));
            let is_sound = release.capacity == i32::MAX && release.failing_task.is_none();
            match record.phase {
                Phase::Complete => {}
                Phase::Pending if is_latest && replicas == 0 => {}
                Phase::Failed if is_latest && is_sound && !release.was_disturbed => {
                    panic!("seed {seed}: sound revision {number} failed: {:?}", release.cause)
                }
                Phase::Failed => assert!(release.cause.is_some(), "seed {seed}: no cause"),
                phase => panic!("seed {seed}: revision {number} stays {phase:?}"),
            }
            let wanted = if Some(number) == active { replicas } else { 0 };
            let pods = self.cluster.count(number);
            let is_right = (pods.live, pods.available) == (wanted, wanted);
            assert!(
                is_right || !is_restorable,
                "seed {seed}: revision {number} ends with {pods:?}"
            );
        }
    }
}
