//! What a container tries to reach: the Services and names in its log, and DNS itself.

use candor_api::Code;
use candor_api::network_policy::{Connection, Direction, Labels, Party, Pod, Policy, Protocol};

use super::log_line;
use super::pod::Container;
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, carries, join};
use crate::logs::{Fatal, Log, Sign, capture, mentions, pattern};
use crate::object::{Object, Subject};
use crate::report::Finding;

/// The host names that a log line or a command seems to connect to.
pub(super) fn hosts(text: &str) -> Vec<&str> {
    let forms = pattern!(
        r#"(?x)
        ://(?:[^/@\s]*@)? ([a-z][a-z0-9.-]*)
        | (?: bad\ address | resolve(?:\ host(?:name|\ address)?:?)? | can't\ find | lookup | ENOTFOUND | EAI_AGAIN
            | getaddrinfo\ for | UnknownHostException: | server\ host | in\ upstream
            | host\ name | getent\ hosts | \s-h | \bnc(?:\ -\w+(?:\ \d+)?)* )\ ['"]? ([a-z][a-z0-9.-]*)
        | host=['"]? ([a-z][a-z0-9.-]*)
        | (?:^|[\s'"(=@]) ([a-z][a-z0-9.-]*) (?: : | ['"],\ ? ) \d{2,5}\b"#
    );
    let found = forms.captures_iter(text).filter_map(|it| it.iter().skip(1).flatten().next());
    let found = found.map(|host| host.as_str().trim_end_matches('.'));
    let prose = ["localhost", "failed", "error", "for", "of", "the", "host", "name", "address"];
    // A place in a stack trace, such as main.go:42, looks like a host and its port.
    let is_source = pattern!(r"\.(c|cc|cs|go|java|[cm]?js|php|py|rb|rs|ts)$");
    found.filter(|host| !prose.contains(host) && !is_source.is_match(host)).collect()
}

/// The Service that a host name stands for, if it is a name within the cluster.
pub(super) fn service_named(host: &str, namespace: &str) -> Option<Subject> {
    match host.split('.').collect::<Vec<_>>()[..] {
        [name] | [name, "svc", ..] | [name, "cluster", "local"] => {
            Some(Subject::new("Service", namespace, name))
        }
        [name, within] if within == namespace => Some(Subject::new("Service", namespace, name)),
        [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => {
            Some(Subject::new("Service", namespace, name))
        }
        _ => None,
    }
}

/// The Services that `text` names, by name or address, apart from those in front of `pod` itself.
pub(super) fn services_in<'a>(ask: &Inquiry<'a>, pod: &Object, text: &str) -> Vec<&'a Object> {
    let mut services = ask.known("Service", pod.namespace());
    services.retain(|service| {
        let address = service.text("spec.clusterIP");
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        mentions(text, service.name()) || (!address.is_empty() && numbers.any(|it| it == address))
    });
    let named = hosts(text).into_iter().filter_map(|host| service_named(host, pod.namespace()));
    let distant = named.filter(|id| id.namespace != pod.namespace());
    services.extend(distant.filter_map(|id| ask.lookup(&id).found()));
    services.retain(|service| {
        let is_near = service.namespace() == pod.namespace() && service.has("spec.selector");
        !(is_near && carries(pod.labels(), service.at("spec.selector")))
    });
    services
}

/// `line` reports a failed lookup, and `context` may name the host if the line does not.
pub(super) fn dns_failing(ask: &Inquiry, pod: &Object, line: &str, context: &str) -> Finding {
    let (named, others) = (hosts(line), hosts(context));
    let host = named.first().or(others.first()).copied();
    let is_guess = named.is_empty() && others.iter().any(|other| Some(*other) != host);
    let summary = match host {
        Some(host) => format!("the name {host:?} does not resolve"),
        None => "DNS lookups fail".to_owned(),
    };
    let mut finding =
        Finding::new(Code::DnsFailing, summary).quote(log_line(line)).inferred_if(is_guess);
    if let Some(id) = host.and_then(|host| service_named(host, pod.namespace()))
        && ask.lookup(&id).is_absent()
    {
        let services = ask.known("Service", &id.namespace);
        let hint = super::suggestion(&id.name, services.iter().map(|service| service.name()));
        finding = finding.quote(format!("{id} does not exist in {}", id.namespace));
        finding = finding.fix(format!("create {id}, or correct the name{hint}"));
    }
    with_dns_health(ask, pod, finding)
}

/// Adds what stands between this pod and cluster DNS.
pub(super) fn with_dns_health(ask: &Inquiry, pod: &Object, finding: Finding) -> Finding {
    // A fix that is already particular, such as the one in a program's last words, stays.
    let own = (finding.fix != finding.code.usual_fix()).then(|| finding.fix.clone());
    let before_own = |fix: String| match &own {
        Some(own) => format!("{fix}; if that is not enough, {own}"),
        None => fix,
    };
    let policy = pod.text("spec.dnsPolicy");
    if matches!(policy, "None" | "Default")
        || (pod.is("spec.hostNetwork") && policy == "ClusterFirst")
    {
        let servers = join(pod.texts("spec.dnsConfig.nameservers"), ", ");
        let servers = if servers.is_empty() { "the node's resolver" } else { &servers };
        let line = format!("with dnsPolicy {policy}, the pod asks {servers} and not cluster DNS");
        let first = own.as_deref().unwrap_or("check the name");
        let fix = format!("{first}; then check the pod's dnsPolicy and dnsConfig");
        return finding.quote(line).fix(fix);
    }
    let dns = ask.get("Service", "kube-system", "kube-dns");
    if let Some(name) = policy_against_dns(ask, pod) {
        let policy = format!("networkpolicy/{name}");
        let fix = before_own(format!("allow egress to port 53, UDP and TCP, in {policy}"));
        return finding.quote(format!("{policy} allows this pod no egress to port 53")).fix(fix);
    }
    match dns {
        Lookup::Found(service) if service.has("spec.selector") => {
            let report = ask.examine(service);
            if !report.is_stuck() && report.state != crate::State::Asleep {
                return finding;
            }
            let fix = format!("repair cluster DNS first: candor why {}", service.id.arguments());
            finding
                .quote("service/kube-dns in kube-system is not healthy")
                .because(&report)
                .fix(before_own(fix))
        }
        _ => finding,
    }
}

/// The name of a policy under which the pod may ask no resolver at all.
fn policy_against_dns(ask: &Inquiry, pod: &Object) -> Option<String> {
    let policies = ask.known("NetworkPolicy", pod.namespace());
    let policies: Vec<_> = policies.iter().map(|it| Policy::read(&it.json)).collect();
    let labels = pod.labels().entries("").map(|(key, it)| (key.to_owned(), it.text("").to_owned()));
    let (labels, namespace_labels) = (&labels.collect(), &Labels::new());
    let from =
        Party::Pod(Pod { namespace: pod.namespace(), namespace_labels, labels, address: None });
    let query =
        Connection { from, to: Party::Any, protocol: Protocol::Udp, port: 53, port_name: None };
    Some(query.refused_by(Direction::Egress, &policies)?.name.clone())
}

/// The variable that Kubernetes injects for a Service holds a URL where programs expect a number.
pub(super) fn service_link(ask: &Inquiry, container: &Container, log: &Log) -> Option<Finding> {
    let Fatal { line, is_doubtful } = log.fatal(Sign::PortUnparsable)?;
    let variables = container.spec.items("env");
    let address = capture(pattern!(r"tcp://(\d+\.\d+\.\d+\.\d+)"), line);
    let is_own = variables
        .iter()
        .any(|it| address.is_some_and(|address| it.text("value").contains(address)));
    if container.pod.at("spec.enableServiceLinks") == false || is_own {
        return None;
    }
    let variable =
        |service: &Object| format!("{}_PORT", service.name().to_uppercase().replace('-', "_"));
    let words = format!("{line} {}", container.invocation());
    let collides = |service: &&Object| match address {
        Some(address) => service.text("spec.clusterIP") == address,
        None => {
            let variable = variable(service);
            mentions(&words, &variable) && !variables.iter().any(|it| it.text("name") == variable)
        }
    };
    let service = ask.known("Service", container.pod.namespace()).into_iter().find(collides)?;
    let summary = format!(
        "{service} makes Kubernetes set {} to a URL, which the program cannot parse",
        variable(service)
    );
    let finding = Finding::new(Code::ServiceLinkCollision, summary).quote(log_line(line));
    Some(
        finding
            .inferred_if(is_doubtful || address.is_none())
            .fix("set enableServiceLinks: false in the pod's spec"),
    )
}
