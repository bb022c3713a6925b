//! A config's status: OpenShift's fields and conditions, and the cause behind them.

use candor_api::revision::Phase;
use candor_api::rollout::StrategyType;
use candor_api::{Code, LastWords};
use candor_why::Report;
use serde_json::{Map, Value, json};

use super::decision::{Decision, Wait};
use super::revision::Controller;
use super::state::{End, State, active};
use super::triggers::Outlook;
use super::{Scene, digests, tasks, words};
use crate::health::{WHILE_PROGRESSING, WHILE_STALLED};
use crate::plan::{Cause, Condition, Plan};

/// `oc rollout status` ends on these three reasons of `Progressing`, and waits on any other.
const COMPLETE: &str = "NewReplicationControllerAvailable";
const CANCELLED: &str = "RolloutCancelled";
pub(super) const FAILED: &str = "ProgressDeadlineExceeded";

/// The fields of `status` that are the kind's own.
pub(super) const FIELDS: [&str; 14] = [
    "availableReplicas",
    "details",
    "images",
    "inheritedGeneration",
    "lastGoodRevision",
    "latestVersion",
    "observedTags",
    "readyReplicas",
    "replicas",
    "rollout",
    "selector",
    "triggeredBy",
    "unavailableReplicas",
    "updatedReplicas",
];

pub(super) fn progressing(holds: Option<bool>, reason: &'static str) -> Condition {
    Condition { kind: "Progressing", holds, reason, message: None }
}

pub(super) fn available(holds: bool) -> Condition {
    let (reason, message) = match holds {
        true => ("MinimumReplicasAvailable", "enough of its pods are available"),
        false => ("MinimumReplicasUnavailable", "too few of its pods are available"),
    };
    Condition { kind: "Available", holds: Some(holds), reason, message: Some(message.to_owned()) }
}

impl Scene<'_> {
    /// Everything in a plan but its children. `diagnosis` is that of what `decision` waits for.
    pub(super) fn account(
        &self,
        state: &State<'_>,
        outlook: &Outlook,
        decision: &Decision,
        diagnosis: Option<&Report>,
    ) -> Plan {
        let mut plan = Plan {
            keeps_others: true,
            status: self.fields(state),
            warnings: self.warnings(state),
            ..Plan::default()
        };
        let latest = self.revisions.last().map(|it| (*it, it.record().phase));
        let is_resting = self.revisions.last().is_some_and(|it| it.record().awaits_replicas())
            && decision.wait.is_none();
        let mut progress = progressing(None, "Progressing");
        match latest {
            Some((latest, Phase::Failed)) => {
                let cause = self.recorded_cause(latest, state);
                let reason = if cause.code == Code::RolloutCancelled { CANCELLED } else { FAILED };
                (progress, plan.obstacle) = (progressing(Some(false), reason), Some(cause));
            }
            Some((latest, phase)) => {
                let awaited =
                    decision.wait.map(|it| words::awaited(self.config, latest.number, it));
                plan.awaited =
                    awaited.map(|it| format!("revision {} is waiting for {it}", latest.number));
                plan.obstacle = diagnosis.and_then(|it| it.findings.first()).map(Cause::from);
                progress = match phase {
                    Phase::Complete => Condition {
                        message: Some(format!(
                            "replication controller {:?} successfully rolled out",
                            latest.name()
                        )),
                        ..progressing(Some(true), COMPLETE)
                    },
                    _ if is_resting => Condition {
                        message: Some(format!(
                            "replication controller {:?} has no replicas to roll out",
                            latest.name()
                        )),
                        ..progressing(Some(true), COMPLETE)
                    },
                    _ if matches!(decision.wait, Some(Wait::NewPods { .. } | Wait::OldPods(_))) => {
                        progressing(Some(true), "ReplicationControllerUpdated")
                    }
                    _ => progressing(Some(true), "NewReplicationControllerCreated"),
                };
                // Events and the passing of time can change a diagnosis, and no watch reports those.
                plan.look_again =
                    plan.obstacle.as_ref().map(|cause| match cause.clears_by_itself {
                        true => WHILE_PROGRESSING,
                        false => WHILE_STALLED,
                    });
            }
            None => {}
        }
        // A rollout that has begun goes on, whatever holds up the next.
        let is_rolling = latest.is_some_and(|(_, phase)| !phase.has_ended()) && !is_resting;
        match outlook {
            // Once the revision is made, the loop plans again. So only a refusal is ever reported.
            Outlook::Due(_) => {
                progress = progressing(Some(false), "ReplicationControllerCreateError")
            }
            Outlook::Awaits(what) if !is_rolling => {
                (plan.obstacle, plan.awaited) = (None, Some(what.clone()));
                progress = progressing(None, "Progressing");
            }
            Outlook::Blocked(cause) if !is_rolling => {
                plan.obstacle = Some(cause.clone());
                if latest.is_none() || cause.code == Code::ImageTriggerUnresolved {
                    progress = progressing(None, cause.code.as_str());
                }
            }
            _ => {}
        }
        plan.conditions = vec![self.availability(state), progress];
        plan
    }

    fn recorded_cause(&self, latest: Controller<'_>, state: &State<'_>) -> Cause {
        let LastWords { code, summary, evidence, fix } = latest.failure().unwrap_or(LastWords {
            code: Code::CauseUnknown,
            summary: format!("someone has marked revision {} as failed", latest.number),
            evidence: Vec::new(),
            fix: words::command(self.config, "retry"),
        });
        let quoted =
            if evidence.is_empty() { String::new() } else { format!(": {}", evidence.join(" | ")) };
        let serving = active(&state.revisions).map(|place| state.revisions[place].number);
        let serving =
            serving.map(|it| format!("; revision {it} is the one in service")).unwrap_or_default();
        let cause = Cause::lasting(code, format_args!("{summary}{quoted}{serving}"), fix);
        // Whatever ended the rollout, waiting will not start it again.
        Cause { is_certain: true, ..cause }
    }

    fn total(&self, pointer: &str) -> i64 {
        self.revisions.iter().map(|revision| i64::from(revision.count(pointer))).sum()
    }

    fn fields(&self, state: &State<'_>) -> Map<String, Value> {
        let (spec, latest) = (&self.config.spec, self.revisions.last());
        let available = self.total("/status/availableReplicas");
        let mut selector = spec.selector();
        selector.insert("deploymentconfig".to_owned(), self.config.name().to_owned());
        let selector: Vec<_> =
            selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let on_record = self.world.parent["status"]["latestVersion"].as_i64().unwrap_or(0);
        let rollout = state.revisions.last().map(|latest| {
            json!({"revision": latest.number, "phase": latest.record.phase, "step": latest.record.step})
        });
        let fields = [
            ("latestVersion", json!(latest.map_or(0, |latest| latest.number).max(on_record))),
            (
                "lastGoodRevision",
                json!(active(&state.revisions).map(|it| state.revisions[it].number)),
            ),
            ("replicas", json!(self.total("/status/replicas"))),
            ("updatedReplicas", json!(latest.map_or(0, |it| it.count("/status/replicas")))),
            ("readyReplicas", json!(self.total("/status/readyReplicas"))),
            ("availableReplicas", json!(available)),
            ("unavailableReplicas", json!((self.total("/spec/replicas") - available).max(0))),
            (
                "details",
                json!(latest.and_then(|it| it.config().pointer("/status/details").cloned())),
            ),
            ("selector", json!(selector.join(","))),
            ("triggeredBy", json!(spec.triggered_by())),
            ("images", json!(latest.map(|latest| latest.images()))),
            ("rollout", json!(rollout)),
        ];
        fields.into_iter().map(|(field, value)| (field.to_owned(), value)).collect()
    }

    fn availability(&self, state: &State<'_>) -> Condition {
        let strategy = &self.config.spec.strategy;
        let spare = match strategy.r#type {
            StrategyType::Rolling => strategy.limits(state.replicas).unavailable,
            _ => 0,
        };
        available(self.total("/status/availableReplicas") >= (state.replicas - spare).max(1).into())
    }

    /// What looks like a hang, or like success, and is neither.
    fn warnings(&self, state: &State<'_>) -> Vec<String> {
        let (mut warnings, name) = (Vec::new(), self.config.name());
        if state.replicas == 0 {
            warnings.push(format!(
                "it runs no pods, because spec.replicas is 0; to start one: kubectl scale dc/{name} --replicas=1"
            ));
        } else if state.is_test {
            warnings
                .push("it runs pods only during a rollout, because spec.test is set".to_owned());
        }
        let Some((latest, controller)) = state.revisions.last().zip(self.revisions.last()) else {
            return warnings;
        };
        if let Some(good) = active(&state.revisions).filter(|_| latest.record.awaits_replicas()) {
            warnings.push(format!(
                "revision {} has yet to prove itself, so revision {} stays the last good one until it is scaled up",
                latest.number, state.revisions[good].number
            ));
        }
        for revision in &self.revisions {
            for (container, digests) in digests::differences(*revision, &self.pods_of(*revision)) {
                warnings.push(format!(
                    "revision {} has run different images in the container {container} ({digests}), because its tag has moved; to run the present one alone: {}",
                    revision.number,
                    words::command(self.config, "restart")
                ));
            }
        }
        if state.is_paused && latest.record.wanted != state.replicas {
            warnings.push(format!(
                "it is paused, so it stays at {} replicas until: {}",
                latest.record.wanted,
                words::command(self.config, "resume")
            ));
        }
        let failed = latest.tasks.iter().filter(|task| task.end == Some(End::Failed));
        warnings.extend(
            failed
                .filter(|task| Some(task.step) != latest.record.step)
                .map(|task| {
                    format!(
                        "the {} failed, and its failurePolicy is Ignore; see: kubectl logs {}",
                        words::task(task.step),
                        tasks::pod_name(controller.name(), task.step)
                    )
                })
                .filter(|_| latest.record.step.is_some() || latest.record.phase == Phase::Complete),
        );
        warnings
    }
}
