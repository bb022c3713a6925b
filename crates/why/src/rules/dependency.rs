//! What a container tries to reach: the Services and names in its log, and DNS itself.

use candor_api::Code;
use serde_json::Value;

use super::log_line;
use super::pod::Container;
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, carries, join, selects};
use crate::logs::{Log, capture, mentions, pattern, says};
use crate::object::{Object, Subject};
use crate::report::Finding;

/// How resolvers and common runtimes say that a lookup failed.
pub(super) const LOOKUP_FAILED: &[&str] = &[
    "temporary failure in name resolution",
    "name or service not known",
    "no such host",
    "enotfound",
    "eai_again",
    "bad address",
    "could not resolve",
    "can't resolve",
    "nxdomain",
    "unknownhostexception",
    "name does not resolve",
    "failed to resolve",
    "servfail",
    "could not translate host name",
    "no servers could be reached",
    "host not found",
    "no address associated with hostname",
    "server misbehaving",
    "gaierror",
];

/// The host names that a log line or a command seems to connect to.
pub(super) fn hosts(text: &str) -> Vec<&str> {
    let forms = pattern!(
        r#"(?x)
        ://(?:[^/@\s]*@)? ([a-z][a-z0-9.-]*)
        | (?: bad\ address | resolve(?:\ host:?)? | can't\ find | lookup | ENOTFOUND | EAI_AGAIN
            | host\ name | getent\ hosts | \s-h | \bnc(?:\ -\w+(?:\ \d+)?)* )\ ['"]? ([a-z][a-z0-9.-]*)
        | host=['"]? ([a-z][a-z0-9.-]*)
        | (?:^|[\s'"(=@]) ([a-z][a-z0-9.-]*) (?: : | ['"],\ ? ) \d{2,5}\b"#
    );
    let found = forms.captures_iter(text).filter_map(|it| it.iter().skip(1).flatten().next());
    let found = found.map(|host| host.as_str().trim_end_matches('.'));
    let prose = ["localhost", "failed", "error", "for", "of", "the", "host", "name", "address"];
    found.filter(|host| !prose.contains(host)).collect()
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
    let host = hosts(line).first().or(hosts(context).first()).copied();
    let summary = match host {
        Some(host) => format!("the name {host:?} does not resolve"),
        None => "DNS lookups fail".to_owned(),
    };
    let mut finding = Finding::new(Code::DnsFailing, summary).quote(log_line(line));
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
    let mut policies = ask.known("NetworkPolicy", pod.namespace());
    policies.retain(|policy| {
        policy.texts("spec.policyTypes").any(|direction| direction == "Egress")
            && selects(policy.at("spec.podSelector"), pod.labels())
    });
    let dns = ask.get("Service", "kube-system", "kube-dns");
    if let Some(first) = policies.first()
        && !policies.iter().flat_map(|policy| policy.items("spec.egress")).any(allows_dns)
    {
        let fix = before_own(format!("allow egress to port 53, UDP and TCP, in {first}"));
        return finding.quote(format!("{first} allows this pod no egress to port 53")).fix(fix);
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

fn allows_dns(rule: &Value) -> bool {
    let covers = |port: &Value| match port.number("port") {
        Some(first) => (first..=port.number("endPort").unwrap_or(first)).contains(&53),
        None => true,
    };
    rule.items("ports").is_empty() || rule.items("ports").iter().any(covers)
}

/// The variable that Kubernetes injects for a Service holds a URL where programs expect a number.
pub(super) fn service_link(ask: &Inquiry, container: &Container, log: &Log) -> Option<Finding> {
    let line = log.fatal(&["tcp://"]).or_else(|| log.fatal(&["_port", "(nan)", "invalid port"]))?;
    let is_connecting = says(line, &["refused", "timed out", "timeout", "unreachable"]);
    let variables = container.spec.items("env");
    let address = capture(pattern!(r"tcp://(\d+\.\d+\.\d+\.\d+)"), line);
    let is_own = variables
        .iter()
        .any(|it| address.is_some_and(|address| it.text("value").contains(address)));
    if container.pod.at("spec.enableServiceLinks") == false || is_connecting || is_own {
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
            .inferred_if(address.is_none())
            .fix("set enableServiceLinks: false in the pod's spec"),
    )
}
