//! How long a command waits on a cause that something else may yet mend.

use std::time::Duration;

use candor_api::{Code, Kind};

use super::{Applied, Change};
use crate::cluster::State;

/// A container is started again after about 10 s and 30 s.
const FOR_A_SERVICE: Duration = Duration::from_secs(40);
/// A pod that has just left holds its share for a while, and a ReplicaSet retries after a pause.
const FOR_A_QUOTA: Duration = Duration::from_secs(20);
/// For a Deployment or the like, which never says that it has stalled.
pub(super) const LONGEST: Duration = Duration::from_secs(180);

/// What could mend a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    /// Another workload's becoming ready.
    Workload,
    /// A Secret or the like, which a Job or another controller may be making.
    Object,
    Nothing,
}

pub(super) fn remedy(state: &State) -> Remedy {
    // A package index is no part of a deploy, and its failure is to be told at once.
    let is_install = state.cause.as_ref().is_some_and(|it| it.message.contains("cannot install "));
    match code(state) {
        Some(
            Code::UpstreamUnavailable
            | Code::ApplicationCrashed
            | Code::InitFailed
            | Code::InitWaiting
            | Code::DnsFailing
            | Code::LivenessKillsStartup
            | Code::BrokerUnreachable,
        ) if !is_install => Remedy::Workload,
        Some(Code::ConfigMissing) => Remedy::Object,
        _ => Remedy::Nothing,
    }
}

/// The time that a cause gets whatever else was deployed.
pub(super) fn grace(state: &State) -> Duration {
    match code(state) {
        Some(Code::UpstreamUnavailable) => FOR_A_SERVICE,
        Some(Code::QuotaExceeded) => FOR_A_QUOTA,
        _ => Duration::ZERO,
    }
}

/// How long a container may take to start again once it has been failing for `elapsed`, as the
/// kubelet doubles its pause each time.
pub(super) fn next_restart(elapsed: Duration) -> Duration {
    elapsed + Duration::from_secs(20)
}

/// Whether it is a workload that others may need as they start, such as a database.
pub(super) fn may_serve(applied: &Applied) -> bool {
    applied.change != Change::Unchanged
        && applied.kind.is_none_or(|it| it == Kind::DeploymentConfig)
}

/// Whether an object that is not awaited sets work going: a Job, a pod or a custom resource.
pub(super) fn works_unseen(applied: &Applied) -> bool {
    let Some(types) = &applied.object.types else { return false };
    let group = types.api_version.split_once('/').map_or("", |(group, _)| group);
    let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
    applied.change != Change::Unchanged && (is_custom || ["Job", "Pod"].contains(&&*types.kind))
}

fn code(state: &State) -> Option<Code> {
    state.cause.as_ref().filter(|_| !state.is_final)?.code.parse().ok()
}
