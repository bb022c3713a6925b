//! How long a model's pods take to stop, which the operator and the pods must agree on.

use std::time::Duration;

use super::{Graph, Node, UnitStep};

/// A model asks its callers to connect anew after this, so that they follow its Service.
pub const CONNECTION_AGE: Duration = Duration::from_secs(5);
/// The longest that a pod which is told to stop goes on taking calls.
pub const LONGEST_LINGER: Duration = Duration::from_secs(15);
/// An executor that is stopping answers here after its last call. Its units wait for that.
pub const DRAINED_PATH: &str = "/candor/drained";
/// Tells an executor its pod's grace period, in seconds.
pub const GRACE_VARIABLE: &str = "CANDOR_GRACE_SECONDS";

/// What a call without a timeout is given.
const UNLIMITED_CALL: Duration = Duration::from_secs(60);
const LONGEST_CALL: Duration = Duration::from_secs(3600);

impl Graph {
    /// How long a stopping executor must wait for a call, which may time out at its last hop.
    pub fn longest_call(&self) -> Duration {
        self.time_for(hops(&self.root))
    }

    /// How long a stopping unit must wait for a call.
    pub fn longest_hop(&self) -> Duration {
        self.time_for(1)
    }

    fn time_for(&self, hops: u64) -> Duration {
        let time = |timeout: Option<u64>| {
            timeout.map_or(UNLIMITED_CALL, |ms| Duration::from_millis(ms.saturating_mul(hops)))
        };
        let rest = (!self.calls_by_grpc()).then(|| time(self.rest_timeout_ms));
        time(self.grpc_timeout_ms).max(rest.unwrap_or_default()).min(LONGEST_CALL)
    }
}

/// Children run at the same time, so only the deepest counts.
fn hops(node: &Node) -> u64 {
    let own = node.steps.iter().filter(|step| **step != UnitStep::Feedback).count() as u64;
    own + node.children.iter().map(hops).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_may_take_its_timeout_at_each_hop_of_the_deepest_path() {
        let node = |children| Node {
            steps: vec![UnitStep::Predict, UnitStep::Feedback],
            children,
            ..Node::default()
        };
        let root = node(vec![node(vec![]), node(vec![node(vec![])])]);
        for (rest_timeout_ms, grpc_timeout_ms, grpc_only, seconds) in [
            (None, None, false, [60, 60]),
            (Some(100_000), None, false, [300, 100]),
            (Some(2000), None, false, [60, 60]),
            (Some(2000), Some(1000), false, [6, 2]),
            (None, Some(1000), true, [3, 1]),
            (Some(u64::MAX), None, false, [3600, 3600]),
        ] {
            let root = root.clone();
            let graph =
                Graph { rest_timeout_ms, grpc_timeout_ms, grpc_only, root, ..Graph::default() };
            assert_eq!([graph.longest_call(), graph.longest_hop()].map(|it| it.as_secs()), seconds);
        }
    }
}
