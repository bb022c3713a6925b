//! Whether NetworkPolicies allow a connection, as Kubernetes specifies it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    pub from: Party<'a>,
    pub to: Party<'a>,
    pub protocol: Protocol,
    /// The pod's own port, since policies apply after a Service's has been translated.
    pub port: u16,
    /// The name that the receiving pod gives to that port.
    pub port_name: Option<&'a str>,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug)]
pub enum Party<'a> {
    Pod(Pod<'a>),
    /// A node, a pod on its node's network, or a host outside the cluster. No selector matches it.
    Address(IpAddr),
    /// Whichever party a rule names, to ask whether a port is open at all.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub struct Pod<'a> {
    pub namespace: &'a str,
    pub namespace_labels: &'a Labels,
    pub labels: &'a Labels,
    pub address: Option<IpAddr>,
}

impl Connection<'_> {
    /// A policy that isolates the sender (for egress) or the receiver (for ingress), unless it or
    /// another allows the connection. Policies only ever add to what is allowed.
    pub fn refused_by<'p>(
        &self,
        direction: Direction,
        policies: impl IntoIterator<Item = &'p Policy>,
    ) -> Option<&'p Policy> {
        let (subject, peer) = match direction {
            Direction::Ingress => (self.to, self.from),
            Direction::Egress => (self.from, self.to),
        };
        let Party::Pod(subject) = subject else { return None };
        let mut first = None;
        for policy in policies.into_iter().filter(|it| it.isolates(&subject, direction)) {
            let allows = |rule: &Rule| {
                let mut peers = rule.peers.iter();
                (rule.ports.is_empty() || rule.ports.iter().any(|port| port.covers(self)))
                    && (rule.peers.is_empty() || peers.any(|it| it.is(peer, &policy.namespace)))
            };
            if policy.rules(direction).iter().any(allows) {
                return None;
            }
            first = first.or(Some(policy));
        }
        first
    }
}

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub namespace: String,
    spec: Spec,
}

impl Policy {
    /// A spec that cannot be read isolates the whole namespace, so that it opens nothing.
    pub fn read(object: &Value) -> Self {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default().to_owned();
        let spec = Spec::deserialize(&object["spec"]).unwrap_or_else(|_| Spec {
            policy_types: vec![Direction::Ingress, Direction::Egress],
            ..Spec::default()
        });
        Self { name: text("name"), namespace: text("namespace"), spec }
    }

    pub fn restricts(&self, direction: Direction) -> bool {
        match self.spec.policy_types.as_slice() {
            [] => direction == Direction::Ingress || !self.spec.egress.is_empty(),
            stated => stated.contains(&direction),
        }
    }

    pub fn isolates(&self, pod: &Pod, direction: Direction) -> bool {
        self.namespace == pod.namespace
            && self.restricts(direction)
            && self.spec.pod_selector.matches(pod.labels)
    }

    fn rules(&self, direction: Direction) -> &[Rule] {
        match direction {
            Direction::Ingress => &self.spec.ingress,
            Direction::Egress => &self.spec.egress,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: Selector,
    policy_types: Vec<Direction>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Rule {
    #[serde(rename = "from", alias = "to")]
    peers: Vec<Peer>,
    ports: Vec<Port>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Peer {
    pod_selector: Option<Selector>,
    namespace_selector: Option<Selector>,
    ip_block: Option<Block>,
}

impl Peer {
    /// `home` is the namespace of the policy.
    fn is(&self, party: Party, home: &str) -> bool {
        match (party, &self.ip_block) {
            (Party::Any, _) => true,
            (Party::Address(address), Some(block)) => block.contains(address),
            (Party::Address(_), None) => false,
            (Party::Pod(pod), Some(block)) => pod.address.is_some_and(|it| block.contains(it)),
            (Party::Pod(pod), None) => {
                let is_within = match &self.namespace_selector {
                    Some(namespaces) => namespaces.matches(pod.namespace_labels),
                    None => self.pod_selector.is_some() && pod.namespace == home,
                };
                is_within && self.pod_selector.as_ref().is_none_or(|it| it.matches(pod.labels))
            }
        }
    }
}

#[derive(Debug, Deserialize)]
struct Block {
    cidr: String,
    #[serde(default)]
    except: Vec<String>,
}

impl Block {
    /// A range that cannot be read admits nobody.
    fn contains(&self, address: IpAddr) -> bool {
        let has = |range: &String| range.parse::<IpNet>().ok().map(|it| it.contains(&address));
        has(&self.cidr) == Some(true) && self.except.iter().all(|it| has(it) == Some(false))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    #[serde(default)]
    protocol: Protocol,
    port: Option<NumberOrName>,
    end_port: Option<u16>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum NumberOrName {
    Number(u16),
    Name(String),
}

impl Port {
    fn covers(&self, connection: &Connection) -> bool {
        self.protocol == connection.protocol
            && match &self.port {
                None => true,
                Some(NumberOrName::Number(first)) => {
                    (*first..=self.end_port.unwrap_or(*first)).contains(&connection.port)
                }
                Some(NumberOrName::Name(name)) => {
                    matches!(connection.to, Party::Any) || connection.port_name == Some(name)
                }
            }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Debug, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    fn matches(&self, labels: &Labels) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let label = labels.get(key);
            match operator {
                Operator::In => label.is_some_and(|it| values.contains(it)),
                Operator::NotIn => label.is_none_or(|it| !values.contains(it)),
                Operator::Exists => label.is_some(),
                Operator::DoesNotExist => label.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Who of four callers may reach port 8080 of the pod `shop/api`, which calls it `http`.
    fn admitted(direction: Direction, specs: &[Value]) -> String {
        let labels = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
        let (sales, ops) = (labels("team", "sales"), labels("team", "ops"));
        let [api, web, job] = ["api", "web", "job"].map(|app| labels("app", app));
        let pod = |namespace, namespace_labels, labels, address: &str| {
            Party::Pod(Pod { namespace, namespace_labels, labels, address: address.parse().ok() })
        };
        let callers = [
            ("web", pod("shop", &sales, &web, "10.1.0.2")),
            ("job", pod("shop", &sales, &job, "10.1.1.3")),
            ("far", pod("tools", &ops, &web, "10.1.0.4")),
            ("out", Party::Address("192.0.2.9".parse().unwrap())),
        ];
        let read = |spec| Policy::read(&json!({"metadata": {"namespace": "shop"}, "spec": spec}));
        let policies: Vec<_> = specs.iter().map(read).collect();
        let (to, protocol) = (pod("shop", &sales, &api, "10.1.0.1"), Protocol::Tcp);
        let passes = |(name, from)| {
            let connection = Connection { from, to, protocol, port: 8080, port_name: Some("http") };
            connection.refused_by(direction, &policies).is_none().then_some(name)
        };
        callers.into_iter().filter_map(passes).collect::<Vec<_>>().join(" ")
    }

    const ALL: &str = "web job far out";

    #[test]
    fn peers_are_matched_by_labels_and_by_address() {
        let (web, ops) =
            (json!({"matchLabels": {"app": "web"}}), json!({"matchLabels": {"team": "ops"}}));
        let term = |operator, values: &[&str]| {
            let term = json!({"key": "app", "operator": operator, "values": values});
            json!([{"podSelector": {"matchExpressions": [term]}}])
        };
        for (from, expected) in [
            (json!([]), ALL),
            (json!([{"podSelector": {}}]), "web job"),
            (json!([{"podSelector": web}]), "web"),
            (json!([{"namespaceSelector": {}}]), "web job far"),
            (json!([{"namespaceSelector": {}, "podSelector": web}]), "web far"),
            (json!([{"namespaceSelector": ops, "podSelector": web}]), "far"),
            (json!([{"namespaceSelector": ops}, {"podSelector": web}]), "web far"),
            (term("In", &["job"]), "job"),
            (term("NotIn", &["job"]), "web"),
            (term("Exists", &[]), "web job"),
            (term("DoesNotExist", &[]), ""),
            (term("Resembles", &[]), ""),
            (json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.1.0.0/24"]}}]), "job out"),
            (json!([{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["ten"]}}]), ""),
            (json!([{"ipBlock": {"cidr": "192.0.2.77/24"}}]), "out"),
            (json!([{"ipBlock": {"cidr": "::/0"}}]), ""),
            (json!([{}]), ""),
        ] {
            let spec = json!({"ingress": [{"from": from}]});
            assert_eq!(admitted(Direction::Ingress, &[spec]), expected, "{from}");
        }
    }

    #[test]
    fn ports_are_matched_by_number_range_name_and_protocol() {
        for (port, expected) in [
            (json!({}), ALL),
            (json!({"port": 8080}), ALL),
            (json!({"port": 80}), ""),
            (json!({"port": 8000, "endPort": 8080}), ALL),
            (json!({"port": 8000, "endPort": 8079}), ""),
            (json!({"port": "http"}), ALL),
            (json!({"port": "metrics"}), ""),
            (json!({"port": 8080, "protocol": "UDP"}), ""),
        ] {
            let spec = json!({"ingress": [{"ports": [port]}]});
            assert_eq!(admitted(Direction::Ingress, &[spec]), expected, "{port}");
        }
    }

    #[test]
    fn policies_isolate_only_whom_and_what_they_name_and_add_up() {
        let app = |name| json!({"matchLabels": {"app": name}});
        let to = |name| json!([{"to": [{"podSelector": app(name)}]}]);
        for (specs, ingress, egress) in [
            (vec![], ALL, ALL),
            (vec![json!({})], "", ALL),
            (vec![json!({"podSelector": app("web")})], ALL, ALL),
            (vec![json!({"policyTypes": ["Egress"]})], ALL, "far out"),
            (vec![json!({"policyTypes": ["Ingress"], "egress": to("db")})], "", ALL),
            (vec![json!({"podSelector": app("job"), "egress": to("db")})], ALL, "web far out"),
            (vec![json!({"podSelector": app("job"), "egress": to("api")})], ALL, ALL),
            (
                vec![json!({}), json!({"ingress": [{"from": [{"podSelector": app("job")}]}]})],
                "job",
                ALL,
            ),
        ] {
            assert_eq!(admitted(Direction::Ingress, &specs), ingress, "{specs:?}");
            assert_eq!(admitted(Direction::Egress, &specs), egress, "{specs:?}");
        }
    }
}
