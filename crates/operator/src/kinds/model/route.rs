//! Where a model's Service leads, and the steps by which that changes without a lost call.

use std::time::Duration;

use candor_api::scaling::LABEL;
use serde_json::Value;

use super::{PORTS, Ports, SPLITTER_LABEL};
use crate::key::items;

/// For the activator and the nodes to follow a change of the Service.
pub(super) const PROPAGATION: Duration = Duration::from_secs(2);
/// The longest that the activator holds a call.
pub(super) const LONGEST_WAKE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Route {
    pub(super) selector: Value,
    pub(super) ports: Ports,
    /// The predictor that the activator wakes for its calls.
    pub(super) wakes: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Situation {
    pub(super) since_move: Duration,
    pub(super) splitter_serves: bool,
    /// The activator may be holding calls for the predictor that the Service wakes.
    pub(super) is_waking: bool,
}

impl Route {
    pub(super) fn of(service: &Value) -> Self {
        let target = |name: &str, default| {
            let port = items(service, "/spec/ports").iter().find(|port| port["name"] == name);
            port.and_then(|it| u16::try_from(it["targetPort"].as_u64()?).ok()).unwrap_or(default)
        };
        Self {
            selector: service["spec"]["selector"].clone(),
            ports: Ports { http: target("http", PORTS.http), grpc: target("grpc", PORTS.grpc) },
            wakes: service["metadata"]["labels"][LABEL].as_str().map(Into::into),
        }
    }

    pub(super) fn is_split(&self) -> bool {
        !self.selector[SPLITTER_LABEL].is_null()
    }

    /// A sleeper has no pod, so the activator joins before the splitter leaves, and leaves after it joins.
    pub(super) fn step_towards(&self, to: &Self, now: Situation) -> Self {
        let is_fresh = now.since_move < PROPAGATION;
        let holds_calls = now.is_waking && now.since_move < LONGEST_WAKE;
        match (self.is_split(), to.is_split()) {
            (false, true) if !now.splitter_serves => self.clone(),
            (false, true) => Self { wakes: self.wakes.clone(), ..to.clone() },
            (true, true) if is_fresh || holds_calls => {
                Self { wakes: self.wakes.clone(), ..to.clone() }
            }
            (true, false) if to.wakes.is_some() && (self.wakes != to.wakes || is_fresh) => {
                Self { wakes: to.wakes.clone(), ..self.clone() }
            }
            _ => to.clone(),
        }
    }

    /// Whether the next step has to wait for this one to spread.
    pub(super) fn is_move_from(&self, from: &Self) -> bool {
        let activator_joins = from.is_split() && self.wakes.is_some() && self.wakes != from.wakes;
        self.selector != from.selector || activator_joins
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Such as `split+a`, which leads to the splitter and wakes `a`.
    fn route(text: &str) -> Route {
        let (to, wakes) =
            text.split_once('+').map_or((text, None), |(to, it)| (to, Some(it.into())));
        let label = if to == "split" { SPLITTER_LABEL } else { "seldon-app" };
        Route { selector: json!({label: to}), ports: PORTS, wakes }
    }

    #[test]
    fn the_service_always_leads_to_a_pod_or_to_the_activator() {
        let settled = Situation {
            since_move: Duration::from_secs(10),
            splitter_serves: true,
            is_waking: false,
        };
        let fresh = Situation { since_move: Duration::ZERO, ..settled };
        for (from, to, now, expected) in [
            ("a+a", "split", Situation { splitter_serves: false, ..settled }, "a+a"),
            ("a+a", "split", settled, "split+a"),
            ("split+a", "split", fresh, "split+a"),
            ("split+a", "split", Situation { is_waking: true, ..settled }, "split+a"),
            ("split+a", "split", settled, "split"),
            ("split", "a+a", settled, "split+a"),
            ("split+a", "a+a", fresh, "split+a"),
            ("split+a", "a+a", settled, "a+a"),
            ("split", "a", fresh, "a"),
            ("a", "b", fresh, "b"),
        ] {
            let (next, expected) = (route(from).step_towards(&route(to), now), route(expected));
            assert_eq!(
                (next.selector, next.wakes),
                (expected.selector, expected.wakes),
                "{from} to {to}"
            );
        }
    }
}
