//! When a revision gets the workload's Deployments, and when the last good one has them back.

use candor_api::Code;
use candor_api::history::Phase;

use crate::plan::Cause;

/// What is observed of the latest revision, and of the workload around it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Situation<'a> {
    /// Each Deployment that it changes has a ready pod of it.
    pub(super) is_proven: bool,
    /// It changes a Deployment of a good revision, which could therefore serve in its place.
    pub(super) has_fallback: bool,
    pub(super) is_upgrade: bool,
    /// It is among the few upgrades that may roll out at one time.
    pub(super) has_turn: bool,
    /// Its strategy allows no pod beside the serving ones.
    pub(super) is_exclusive: bool,
    /// It changes a selector, for which the Deployment and its pods must be deleted.
    pub(super) replaces_deployment: bool,
    pub(super) is_on_demand: bool,
    /// The workload is scaled to zero.
    pub(super) is_stopped: bool,
    /// Some of it has gone to zero on demand, and a call may wake it.
    pub(super) is_asleep: bool,
    pub(super) has_pods: bool,
    /// Fewer pods of other revisions are ready than the workload wants.
    pub(super) is_short_of_pods: bool,
    /// Why its pods are not ready.
    pub(super) cause: Option<&'a Cause>,
    /// Waiting has not helped for the time allowed.
    pub(super) is_stalled: bool,
}

/// Whether the phase leaves the Deployments to the last good revision.
pub(super) fn is_held_back(phase: Phase) -> bool {
    matches!(phase, Phase::Pending | Phase::Trial | Phase::Failed)
}

pub(super) fn next(phase: Phase, now: Situation<'_>) -> Phase {
    // A pull that is only slow would start again in another pod.
    let cause = now.cause.filter(|cause| cause.code != Code::ImagePullSlow);
    // An upgrade fails for reasons outside the manifest, so it is tried for as long as it can be.
    let is_certain = cause.is_some_and(|cause| cause.is_certain) && !now.is_upgrade;
    match phase {
        Phase::Complete | Phase::Failed => phase,
        _ if now.is_proven => Phase::Complete,
        _ if !now.has_fallback => Phase::Progressing,
        Phase::Pending if now.has_turn && !now.is_stopped => Phase::Progressing,
        Phase::Pending => Phase::Pending,
        _ if is_certain => Phase::Failed,
        Phase::Trial => Phase::Trial,
        Phase::Progressing if now.is_exclusive => match cause {
            Some(cause) if now.is_stalled || !is_worth_an_outage(cause) => Phase::Failed,
            _ => Phase::Progressing,
        },
        Phase::Progressing if must_make_way(cause, now) => Phase::Trial,
        Phase::Progressing => Phase::Progressing,
    }
}

/// A Deployment replaces its old pods by itself, but gives those of a scale-up or a wake to its
/// newest template. So a revision that is not ready keeps it only while neither can happen.
fn must_make_way(cause: Option<&Cause>, now: Situation<'_>) -> bool {
    let is_costly = now.is_on_demand || now.is_short_of_pods || now.is_upgrade;
    // A workload that was stopped before the edit is meant to start with it.
    now.is_asleep
        || now.replaces_deployment
        || (now.is_stopped && now.has_pods)
        || (cause.is_some() && (is_costly || now.is_stalled))
}

/// Whether to wait with no pod serving: for what often comes with the same change, or passes.
fn is_worth_an_outage(cause: &Cause) -> bool {
    match cause.code {
        Code::ConfigMissing | Code::ServiceAccountMissing | Code::ClaimMissing => true,
        Code::UpstreamUnavailable => true,
        Code::ApplicationCrashed | Code::InitFailed | Code::OutOfMemory => false,
        _ => cause.clears_by_itself,
    }
}

/// Whether the cause is a lack of room, which says nothing of the revision itself.
pub(crate) fn is_lack_of_room(code: Code) -> bool {
    matches!(code, Code::QuotaExceeded | Code::InsufficientResources | Code::HostPortTaken)
}

#[cfg(test)]
mod tests {
    use Phase::*;

    use super::*;

    #[test]
    fn the_last_good_revision_gives_way_only_to_one_that_may_work() {
        let lasting = Cause::lasting(Code::ConfigMissing, "", "");
        let passing = Cause { clears_by_itself: true, ..lasting.clone() };
        let certain = Cause { is_certain: true, ..lasting.clone() };
        let crash = Cause { code: Code::ApplicationCrashed, ..passing.clone() };
        let slow = Cause { code: Code::ImagePullSlow, ..passing.clone() };
        let edit = Situation { has_fallback: true, ..Situation::default() };
        let with = |cause| Situation { cause: Some(cause), ..edit };
        let upgrade = Situation { is_upgrade: true, has_turn: true, ..edit };
        for (from, now, to) in [
            (Progressing, edit, Progressing),
            (Progressing, Situation { is_proven: true, ..with(&certain) }, Complete),
            (Progressing, with(&passing), Progressing),
            (Progressing, with(&lasting), Progressing),
            (Progressing, Situation { is_stalled: true, ..with(&lasting) }, Trial),
            (Progressing, with(&certain), Failed),
            (Progressing, Situation { has_fallback: false, ..with(&certain) }, Progressing),
            (Progressing, Situation { is_short_of_pods: true, ..with(&passing) }, Trial),
            (Progressing, Situation { is_on_demand: true, ..with(&passing) }, Trial),
            (Progressing, Situation { is_on_demand: true, ..with(&slow) }, Progressing),
            (Progressing, Situation { is_stopped: true, ..edit }, Progressing),
            (Progressing, Situation { is_stopped: true, has_pods: true, ..edit }, Trial),
            (Progressing, Situation { is_asleep: true, ..edit }, Trial),
            (Progressing, Situation { is_exclusive: true, ..with(&lasting) }, Progressing),
            (
                Progressing,
                Situation { is_exclusive: true, is_stalled: true, ..with(&lasting) },
                Failed,
            ),
            (Progressing, Situation { is_exclusive: true, ..with(&crash) }, Failed),
            (Progressing, Situation { cause: Some(&certain), ..upgrade }, Trial),
            (Progressing, Situation { replaces_deployment: true, ..edit }, Trial),
            (Trial, edit, Trial),
            (Trial, with(&certain), Failed),
            (Trial, Situation { is_proven: true, ..edit }, Complete),
            (Pending, upgrade, Progressing),
            (Pending, Situation { has_turn: false, ..upgrade }, Pending),
            (Pending, Situation { is_stopped: true, ..upgrade }, Pending),
            (Complete, with(&certain), Complete),
            (Failed, Situation { is_proven: true, ..edit }, Failed),
        ] {
            assert_eq!(next(from, now), to, "{from:?} {now:?}");
        }
    }
}
