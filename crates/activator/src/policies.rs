//! The cluster's NetworkPolicies, and what they say of a call. The network judged only its two legs,
//! to the activator and from it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use candor_api::network_policy::{Connection, Direction, Labels, Party, Pod, Policy, Protocol};

use crate::callers::{Caller, Identity};

#[derive(Default)]
pub(crate) struct Policies {
    /// By namespace and name.
    pub(crate) policies: BTreeMap<(String, String), Policy>,
    pub(crate) namespaces: BTreeMap<String, Labels>,
}

/// The pod that would get a call.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) namespace: String,
    pub(crate) labels: Labels,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
    pub(crate) port_name: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Allowed,
    Refused(String),
    /// It depends on a pod or a namespace that has yet to be reported.
    Unclear(String),
}

impl Policies {
    /// Whether it matters who the caller is.
    pub(crate) fn concern(&self, target: &Target) -> bool {
        let no_labels = Labels::new();
        let pod = target.as_pod(&no_labels);
        self.restrict_egress()
            || self.within(&target.namespace).any(|it| it.isolates(&pod, Direction::Ingress))
    }

    /// While `is_early`, any pod without an address may turn out to be the caller.
    pub(crate) fn judge(
        &self,
        (address, caller): (IpAddr, &Caller),
        target: &Target,
        is_early: bool,
    ) -> Verdict {
        let as_host = || self.verdict(Party::Address(address), target);
        let as_pod = |it: &Identity| {
            let Some(namespace_labels) = self.namespaces.get(&it.namespace) else {
                return Verdict::Unclear(format!("namespace {} is not known", it.namespace));
            };
            let (namespace, labels, address) = (&it.namespace, &it.labels, Some(address));
            self.verdict(Party::Pod(Pod { namespace, namespace_labels, labels, address }), target)
        };
        match caller {
            Caller::Node => as_host(),
            // For a moment, an address may be listed for both its last pod and its next.
            Caller::Pods(pods) => {
                let objection = pods.iter().map(as_pod).find(|it| *it != Verdict::Allowed);
                objection.unwrap_or(Verdict::Allowed)
            }
            Caller::Unlisted { starting } => {
                let verdict = as_host();
                let differs = |pod: &&Identity| {
                    (is_early || pod.may_run_unreported)
                        && (as_pod(pod) == Verdict::Allowed) != (verdict == Verdict::Allowed)
                };
                match starting.iter().find(differs) {
                    Some(Identity { namespace, name, .. }) => Verdict::Unclear(format!(
                        "it may be pod/{name} in {namespace}, whose address is not reported yet"
                    )),
                    None => verdict,
                }
            }
            Caller::OfOtherFamily if self.restrict_egress() => {
                Verdict::Refused("pods can be found only by their first address".to_owned())
            }
            Caller::OfOtherFamily => as_host(),
        }
    }

    fn verdict(&self, from: Party, target: &Target) -> Verdict {
        let Some(namespace_labels) = self.namespaces.get(&target.namespace) else {
            return Verdict::Unclear(format!("namespace {} is not known", target.namespace));
        };
        let connection = Connection {
            from,
            to: Party::Pod(target.as_pod(namespace_labels)),
            protocol: Protocol::Tcp,
            port: target.port,
            port_name: target.port_name.as_deref(),
        };
        let home = if let Party::Pod(pod) = from { pod.namespace } else { "" };
        let refusal = connection
            .refused_by(Direction::Ingress, self.within(&target.namespace))
            .or_else(|| connection.refused_by(Direction::Egress, self.within(home)));
        refusal.map_or(Verdict::Allowed, |Policy { name, namespace, .. }| {
            Verdict::Refused(format!("networkpolicy/{name} in {namespace} does not allow it"))
        })
    }

    fn restrict_egress(&self) -> bool {
        self.policies.values().any(|policy| policy.restricts(Direction::Egress))
    }

    fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Policy> {
        let onwards = self.policies.range((namespace.to_owned(), String::new())..);
        onwards.take_while(move |((home, _), _)| home == namespace).map(|(_, policy)| policy)
    }
}

impl Target {
    fn as_pod<'a>(&'a self, namespace_labels: &'a Labels) -> Pod<'a> {
        let Self { namespace, labels, address, .. } = self;
        Pod { namespace, namespace_labels, labels, address: Some(*address) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn cluster(specs: &[(&str, &Value)]) -> Policies {
        let read = |&(namespace, spec): &(&str, &Value)| {
            let policy = Policy::read(&json!({"metadata": {"namespace": namespace}, "spec": spec}));
            ((namespace.to_owned(), String::new()), policy)
        };
        let namespaces = ["shop", "tools"].map(|name| (name.to_owned(), Labels::new()));
        Policies { policies: specs.iter().map(read).collect(), namespaces: namespaces.into() }
    }

    fn pod(namespace: &str, may_run_unreported: bool) -> Identity {
        let (namespace, name) = (namespace.to_owned(), "caller".to_owned());
        Identity { namespace, name, labels: Labels::new(), may_run_unreported }
    }

    #[test]
    fn a_caller_passes_only_if_whoever_it_may_be_would() {
        let address = IpAddr::from([10, 0, 0, 2]);
        let (namespace, labels) = ("shop".to_owned(), Labels::new());
        let target = Target { namespace, labels, address, port: 8080, port_name: None };
        let neighbours = json!({"ingress": [{"from": [{"podSelector": {}}]}]});
        let ingress = cluster(&[("shop", &neighbours)]);
        let egress = cluster(&[("tools", &json!({"policyTypes": ["Egress"]}))]);
        assert!(ingress.concern(&target) && egress.concern(&target));
        assert!(!cluster(&[("tools", &neighbours)]).concern(&target));

        let starting = |pod| Caller::Unlisted { starting: vec![pod] };
        // The verdicts are those at first, and after the wait for reports.
        for (policies, caller, expected) in [
            (&ingress, Caller::Pods(vec![pod("shop", false)]), "Allowed Allowed"),
            (
                &ingress,
                Caller::Pods(vec![pod("shop", false), pod("tools", false)]),
                "Refused Refused",
            ),
            (&ingress, Caller::Pods(vec![pod("new", false)]), "Unclear Unclear"),
            (&ingress, Caller::Node, "Refused Refused"),
            (&ingress, starting(pod("tools", false)), "Refused Refused"),
            (&ingress, starting(pod("shop", false)), "Unclear Refused"),
            (&ingress, Caller::OfOtherFamily, "Refused Refused"),
            (&egress, Caller::Pods(vec![pod("tools", false)]), "Refused Refused"),
            (&egress, Caller::Node, "Allowed Allowed"),
            (&egress, starting(pod("shop", true)), "Allowed Allowed"),
            (&egress, starting(pod("tools", false)), "Unclear Allowed"),
            (&egress, starting(pod("tools", true)), "Unclear Unclear"),
            (&egress, Caller::OfOtherFamily, "Refused Refused"),
        ] {
            let verdicts = [true, false].map(|is_early| {
                match policies.judge((address, &caller), &target, is_early) {
                    Verdict::Allowed => "Allowed",
                    Verdict::Refused(_) => "Refused",
                    Verdict::Unclear(_) => "Unclear",
                }
            });
            assert_eq!(verdicts.join(" "), expected, "{caller:?}");
        }
    }
}
