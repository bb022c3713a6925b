//! Whether the pods that a rollout waits for are worth the wait.

use candor_api::Code;
use serde_json::Value;

use super::state::Prospect;
use crate::key::items;
use crate::plan::Cause;

/// A kubelet restarts a container at once, and again after 10 s.
const RESTARTS: i64 = 2;
/// Seconds for what a pod needs to arrive with the same change.
const ARRIVAL: i64 = 30;

/// For a revision's `pods`, which have been `waiting` for so many seconds.
pub(super) fn of_pods<'a>(
    cause: Option<&Cause>,
    mut pods: impl Iterator<Item = &'a Value>,
    waiting: i64,
) -> Prospect {
    use Code::{
        ClaimMissing, CommandNotFound, ConfigMissing, ImageNotFound, ImagePullDenied,
        LimitRangeViolated, NoMatchingNode, PodSecurityDenied, PolicyDenied, QuotaNeedsResources,
        RootForbidden, ServiceAccountMissing,
    };
    match cause.map(|cause| (cause.is_certain, cause.code)) {
        Some((true, _)) => Prospect::Hopeless,
        Some((_, ImageNotFound | ImagePullDenied | CommandNotFound)) => Prospect::Poor,
        Some((
            _,
            ClaimMissing
            | ConfigMissing
            | LimitRangeViolated
            | NoMatchingNode
            | PodSecurityDenied
            | PolicyDenied
            | QuotaNeedsResources
            | RootForbidden
            | ServiceAccountMissing,
        )) if waiting >= ARRIVAL => Prospect::Poor,
        _ if pods.any(keeps_crashing) => Prospect::Poor,
        _ => Prospect::Open,
    }
}

/// Once a task has started, its exit and its `failurePolicy` decide.
pub(super) fn of_task(cause: Option<&Cause>, pod: &Value, waiting: i64) -> Prospect {
    of_pods(cause.filter(|_| pod["status"]["phase"] == "Pending"), std::iter::empty(), waiting)
}

fn keeps_crashing(pod: &Value) -> bool {
    let lists = ["/status/initContainerStatuses", "/status/containerStatuses"];
    lists.into_iter().flat_map(|list| items(pod, list)).any(|container| {
        container["restartCount"].as_i64() >= Some(RESTARTS)
            && container["ready"] != true
            && container["state"]["running"].is_null()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_counts_once_it_is_certain_has_repeated_or_has_lasted() {
        use Prospect::{Hopeless, Open, Poor};
        for (code, is_certain, restarts, state, waiting, expected) in [
            (Code::ApplicationCrashed, false, 1, "waiting", 500, Open),
            (Code::ApplicationCrashed, false, 2, "running", 500, Open),
            (Code::ApplicationCrashed, false, 2, "terminated", 0, Poor),
            (Code::ApplicationCrashed, true, 0, "terminated", 0, Hopeless),
            (Code::ImagePullDenied, false, 0, "waiting", 0, Poor),
            (Code::ConfigMissing, false, 0, "waiting", 29, Open),
            (Code::ConfigMissing, false, 0, "waiting", 30, Poor),
            (Code::ImagePullSlow, false, 0, "waiting", 500, Open),
        ] {
            let cause = Cause { is_certain, ..Cause::lasting(code, "", "") };
            let container = json!({"restartCount": restarts, "state": {state: {}}});
            let pod = json!({"status": {"containerStatuses": [container]}});
            let found = of_pods(Some(&cause), [&pod].into_iter(), waiting);
            assert_eq!(found, expected, "{code} {pod} {waiting}");
        }
    }
}
