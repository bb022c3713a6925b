//! Containers that run, and still get nowhere.

use candor_api::Code;

use super::{Container, crash, probe};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::{Log, Sign, has_stem, pattern, says};
use crate::object::Object;
use crate::render::span;
use crate::report::{Finding, Report, State};
use crate::rules::{PATIENCE, REACTION, dependency, log_line, permission, suggestion};

/// How many of a log's last lines describe what the program is doing now.
const RECENT: usize = 8;
/// What people call containers that never end by themselves.
const SIDECAR_ROLES: &[&str] =
    &["sidecar", "proxy", "agent", "shipper", "forwarder", "envoy", "fluent"];

pub(super) fn examine(ask: &Inquiry, container: &Container) -> Option<Report> {
    if !container.is_running() || (container.is_done_or_ready() && !container.may_finish()) {
        return None;
    }
    if container.is_done_or_ready() {
        return retries_denied_request(ask, container).map(Report::from);
    }
    let log = container.log(ask, false);
    if let Some(finding) = probe::unready(ask, container, &log) {
        return Some(finding.into());
    }
    if container.uptime(ask) < REACTION {
        return None;
    }
    if let Some(finding) = permission::denial_in(ask, &log, RECENT) {
        return Some(finding.into());
    }
    if container.blocks_start()
        && let Some(report) = init_waiting(ask, container, &log)
    {
        return Some(report);
    }
    let unresolved = log.latest(3).find(|line| Sign::LookupFailed.is_in(line));
    let unresolved = unresolved.map(|line| {
        dependency::dns_failing(ask, container.pod, line, &container.invocation())
            .inferred()
            .transient()
    });
    let report = crash::upstream(ask, container, &log).and(Report::from_iter(unresolved));
    (!report.is_well()).then_some(report)
}

/// A Job's container is ready for as long as it runs, even if all it does is retry.
fn retries_denied_request(ask: &Inquiry, container: &Container) -> Option<Finding> {
    if ask.is_survey || container.uptime(ask) < REACTION {
        return None;
    }
    let log = container.log(ask, false);
    let denials = log.latest(RECENT).filter(|line| line.contains("forbidden")).count();
    permission::denial_in(ask, &log, 3).filter(|_| denials > 1)
}

fn init_waiting(ask: &Inquiry, container: &Container, log: &Log) -> Option<Report> {
    let pod = container.pod;
    let said = join(log.latest(RECENT), "\n");
    let invocation = container.invocation();
    let is_polling = pattern!(r"\b(until|while|wait)").is_match(&invocation);
    let is_waiting =
        has_stem(&said, &["wait", "retry", "refused", "not ready", "not yet", "timed out"])
            || log
                .latest(RECENT)
                .any(|line| Sign::LookupFailed.is_in(line) || Sign::CannotConnect.is_in(line));
    // Waiting has many wordings, but a loop shows in any of them. So does slow work, however.
    let is_plain = is_waiting || (is_polling && log.is_empty());
    if !is_plain && !log.repeats_within(RECENT) {
        return None;
    }
    let mut hosts = if is_plain { dependency::hosts(&said) } else { Vec::new() };
    let is_polled = |host: &&str| is_polling || crate::logs::mentions(&said, host);
    hosts.extend(dependency::hosts(&invocation).into_iter().filter(is_polled));
    let finding = |what: String| {
        Finding::new(Code::InitWaiting, format!("{container} waits for {what}"))
            .quote_all(log.latest(2).map(log_line))
            .quote(format!("it has run for {}", span(container.uptime(ask))))
            .inferred_if(!is_plain)
            .transient()
    };

    let services = dependency::services_in(ask, pod, &format!("{said} {}", hosts.join(" ")));
    for service in &services {
        let report = ask.examine(service);
        let fix = format!("candor why {}", service.id.arguments());
        if report.state == State::Asleep {
            let finding = finding(format!("{service}, whose workload is scaled to zero"));
            return Some(finding.fix(format!("scale up the workload behind {service}")).into());
        }
        if let Some(cause) = report.findings.first() {
            let finding = finding(format!("{service}, where {}", cause.summary)).because(&report);
            return Some(
                Report::from(finding.fix(format!("{}; see {fix}", cause.fix))).and(report),
            );
        }
    }
    // What only looks like a host, such as "row:120", must not pass for a missing Service.
    hosts.retain(|host| is_plain || (is_polling && crate::logs::mentions(&said, host)));
    // A resolver tries each search domain in turn, so one name that exists excuses the others.
    let named = hosts.iter().filter_map(|host| dependency::service_named(host, pod.namespace()));
    let named: Vec<_> = named.collect();
    let exists =
        |name: &str| named.iter().any(|id| id.name == name && ask.lookup(id).found().is_some());
    let absent = named.iter().find(|id| ask.lookup(id).is_absent() && !exists(&id.name))?;
    let known = ask.known("Service", &absent.namespace);
    let hint = suggestion(&absent.name, known.iter().map(|service| service.name()));
    let fix = format!("create {absent} in {}, or correct the name{hint}", absent.namespace);
    Some(finding(format!("{absent}, which does not exist")).fix(fix).into())
}

pub(super) fn sidecar_blocks(
    ask: &Inquiry,
    pod: &Object,
    containers: &[Container],
) -> Option<Finding> {
    let own: Vec<_> = containers.iter().filter(|container| !container.is_init()).collect();
    let done = own.iter().find(|container| container.has_succeeded())?;
    let waited = ask.since(done.status.time("state.terminated.finishedAt"));
    let endless = pattern!(
        r"(?i)while (true|:|1|sleep)|setInterval|tail -[fF]|sleep (inf|\d{4,})|serve|httpd"
    );
    let is_server = |container: &&&Container| {
        container.spec.has("ports")
            || container.spec.has("readinessProbe")
            || endless.is_match(&container.invocation())
            || says(container.name(), SIDECAR_ROLES)
    };
    let mut running: Vec<_> = own.iter().filter(|container| container.is_running()).collect();
    // By convention the first container does the work. Any other may be a second worker.
    let is_plain = running.iter().all(is_server);
    let is_likely = own.first()?.has_succeeded() && waited >= PATIENCE;
    let sidecar = running.pop().filter(|_| waited >= REACTION && (is_plain || is_likely))?;
    let summary = format!("{done} has finished, but {sidecar} keeps the pod running");
    let finding = Finding::new(Code::SidecarBlocksJob, summary)
        .quote(format!("{done} exited with 0"))
        .quote(format!("{pod} has run on for {}", span(waited)))
        .inferred_if(!is_plain);
    Some(
        finding.fix(format!(
            "move {:?} to initContainers, with restartPolicy: Always",
            sidecar.name()
        )),
    )
}

/// The API accepts two containers with one port. The loser may hide its error and stay ready.
pub(super) fn shared_port(containers: &[Container]) -> Option<Finding> {
    let mut users = std::collections::HashMap::new();
    for container in containers.iter().filter(|container| !container.blocks_start()) {
        for port in container.spec.items("ports") {
            let (number, protocol) = (port.count("containerPort"), port.text("protocol"));
            if let Some(first) = users.insert((number, protocol), container)
                && first.name() != container.name()
            {
                let summary = format!("{first} and {container} both declare port {number}");
                let line = "containers of a pod share one network, so only one can listen there";
                return Some(Finding::new(Code::PortConflict, summary).quote(line).inferred());
            }
        }
    }
    None
}
