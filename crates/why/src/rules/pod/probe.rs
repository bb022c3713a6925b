//! Probes that ask the wrong place, or give up too soon.

use candor_api::Code;
use serde_json::Value;

use super::Container;
use crate::inquiry::Inquiry;
use crate::json::{Json, join, plain};
use crate::logs::{Log, pattern, says};
use crate::object::Object;
use crate::report::Finding;
use crate::rules::{REACTION, log_line};

/// Seconds for which a probe lets a new container fail it.
pub(super) fn allowance(probe: &Value) -> i64 {
    let period = probe.count("periodSeconds");
    probe.count("initialDelaySeconds") + period * probe.count("failureThreshold")
}

/// The newest complaint of a `liveness`, `readiness` or `startup` probe.
pub(super) fn complaint<'a>(
    ask: &Inquiry<'a>,
    container: &Container,
    kind: &str,
) -> Option<&'a Object> {
    let mut events = container.events(ask, "Unhealthy").into_iter();
    events.find(|event| says(event.text("message"), &[&format!("{kind} probe failed")]))
}

/// A complaint without the pod's address, so that it reads the same for every pod.
fn complaint_line(event: &Object) -> String {
    pattern!(r"\d+\.\d+\.\d+\.\d+:").replace_all(event.text("message"), "POD:").into_owned()
}

/// Why a probe ended `run`, if one did.
pub(super) fn killed(
    ask: &Inquiry,
    container: &Container,
    run: &Value,
    log: &Log,
) -> Option<Finding> {
    let started = run.time("startedAt");
    let is_signalled = run.is_null() || matches!(run.count("exitCode"), 0 | 137 | 143);
    let kills = container.events(ask, "Killing");
    let kind = ["startup", "liveness"].into_iter().find(|kind| {
        let mut kills =
            kills.iter().filter(|it| it.text("message").contains(&format!("failed {kind} probe")));
        // The kubelet rations events, so a later kill may have gone unreported.
        kills.any(|kill| is_signalled || kill.last_seen() >= started)
    });
    if let Some(kind) = kind {
        return Some(explain_kill(ask, container, kind, log));
    }
    // Without events, a run that ends on a signal just when a probe gives up points to that probe.
    let lasted = run.time("finishedAt")?.as_second() - started?.as_second();
    let grace = container.pod.count("spec.terminationGracePeriodSeconds");
    let kind = ["startup", "liveness"].into_iter().find(|kind| {
        let probe = &container.spec[format!("{kind}Probe")];
        let (limit, period) = (allowance(probe), probe.count("periodSeconds"));
        !probe.is_null() && (limit - period..=limit + period + grace).contains(&lasted)
    })?;
    let is_unreported = ask.events(container.pod).is_empty();
    (is_unreported && matches!(run.count("exitCode"), 137 | 143))
        .then(|| explain_kill(ask, container, kind, log).inferred())
}

/// A young container that liveness is killing now, or has killed before and is failing again.
pub(super) fn kills_again(ask: &Inquiry, container: &Container) -> Option<Finding> {
    let probe = container.spec.at("livenessProbe");
    let period = probe.count("periodSeconds");
    let grace = container.pod.count("spec.terminationGracePeriodSeconds");
    let is_early = container.uptime(ask) <= allowance(probe) + period + grace + REACTION;
    let is_suspect = container.restarts() > 0 || !ask.is_survey;
    if probe.is_null() || !container.is_running() || !is_early || !is_suspect {
        return None;
    }
    let mut kills = container.events(ask, "Killing").into_iter();
    let killed = kills.find(|it| it.text("message").contains("failed liveness probe"))?.last_seen();
    let failed = complaint(ask, container, "liveness").and_then(Object::last_seen);
    let started = container.status.time("state.running.startedAt");
    let is_failing_now = failed > started && ask.since(failed) <= period + 2;
    (killed > started || is_failing_now)
        .then(|| explain_kill(ask, container, "liveness", &container.log(ask, false)))
}

fn explain_kill(ask: &Inquiry, container: &Container, kind: &str, log: &Log) -> Finding {
    if let Some(finding) = wrong_target(ask, container, kind, log) {
        return finding.quote(format!("the {kind} probe kills it each time"));
    }
    let probe = &container.spec[format!("{kind}Probe")];
    let seconds = allowance(probe);
    let settings = ["initialDelaySeconds", "periodSeconds", "failureThreshold"];
    let settings = join(settings.map(|it| format!("{it} {}", probe.count(it))), ", ");
    let fix = match kind {
        "startup" => "raise the startupProbe's failureThreshold until it covers the start",
        _ => {
            "add a startupProbe that covers the start; if it had started, find why it stopped answering"
        }
    };
    let summary =
        format!("its {kind} probe kills {container}, which gets about {seconds}s to answer");
    Finding::new(Code::LivenessKillsStartup, summary)
        .quote(format!("failed {kind} probe, will be restarted"))
        .quote(format!("{kind}Probe: {settings}"))
        .quote_all(complaint(ask, container, kind).map(complaint_line))
        .quote_all(log.latest(2).map(log_line))
        .fix(fix)
}

/// Why a running container fails the probe that keeps it unready.
pub(super) fn unready(ask: &Inquiry, container: &Container, log: &Log) -> Option<Finding> {
    let is_starting = container.spec.has("startupProbe") && !container.status.is("started");
    let kind = if is_starting { "startup" } else { "readiness" };
    let delay = container.spec[format!("{kind}Probe")].count("initialDelaySeconds");
    let finding = wrong_target(ask, container, kind, log)?;
    (container.uptime(ask) >= delay + REACTION).then_some(finding)
}

fn wrong_target(ask: &Inquiry, container: &Container, kind: &str, log: &Log) -> Option<Finding> {
    let probe = &container.spec[format!("{kind}Probe")];
    let action =
        ["httpGet", "tcpSocket", "grpc"].iter().map(|it| &probe[it]).find(|it| !it.is_null())?;
    let complaint = complaint(ask, container, kind).map(complaint_line);
    let finding = |what: String| {
        let summary = format!("the {kind} probe of {container} {what}");
        Finding::new(Code::ProbeTargetWrong, summary).quote_all(&complaint)
    };
    let declared = join(container.declared_ports(), ", ");
    let mut ports = container.spec.items("ports").iter();
    let named =
        ports.find(|it| it["name"] == action["port"]).and_then(|it| it.number("containerPort"));
    let Some(port) = action.number("port").or(named) else {
        let name = plain(&action["port"]);
        let finding = finding(format!("asks for a port named {name:?}, which it does not declare"));
        return Some(
            finding.quote(format!("port: {name}")).fix("name the port, or give its number"),
        );
    };

    let said = complaint.as_deref().unwrap_or("connection refused");
    if said.contains("statuscode: 404") {
        let path = action.text("path");
        let finding = finding(format!("asks for {path} on port {port}, which is not found"));
        return Some(finding.fix("set the probe's path to one that the program serves"));
    }
    if says(said, &["http response to https", "malformed http response"]) {
        let finding = finding(format!("speaks another protocol than port {port}"));
        return Some(finding.fix("correct the probe's scheme"));
    }
    if !said.contains("connection refused") && !said.contains("failed to connect") {
        return None;
    }
    let listeners = log.listening();
    let invocation = container.invocation();
    let binds_locally =
        pattern!(r"(?:-p|-b|--bind|--host|--listen\S*)[ =](?:127\.0\.0\.1|localhost)\S*");
    // A server that listens everywhere may list its loopback address among the others.
    let is_open = listeners.iter().any(|it| it.port == port && !it.is_local);
    let local = listeners.iter().find(|it| it.port == port && !is_open).map(|it| log_line(it.line));
    let local = local.or_else(|| {
        let flag = binds_locally.find(&invocation)?.as_str();
        (!flag.contains(':') || flag.ends_with(&format!(":{port}")))
            .then(|| format!("it runs with {flag}"))
    });
    if let Some(line) = local.filter(|_| complaint.is_some()) {
        let finding = finding(format!("cannot reach port {port}, which listens on loopback only"));
        // Programs print a link to localhost wherever they listen.
        let finding = finding.inferred_if(line.contains("//localhost"));
        return Some(finding.quote(line).fix("listen on 0.0.0.0, not on 127.0.0.1"));
    }
    if listeners.iter().any(|listener| listener.port == port) {
        return None;
    }
    if let Some(listener) = listeners.last() {
        let served = listener.port;
        let finding = finding(format!("asks port {port}, but it listens on {served}"));
        let finding = finding.quote(log_line(listener.line)).inferred_if(complaint.is_none());
        return Some(
            finding.fix(format!("probe port {served}, or make the program listen on {port}")),
        );
    }
    // Ports need not be declared, so this is a guess, and only if nothing else speaks of the port.
    let is_known = |it: &Container| {
        it.declared_ports().any(|it| it == port) || it.invocation().contains(&port.to_string())
    };
    let is_stray = !declared.is_empty() && !Container::all(container.pod).iter().any(is_known);
    (is_stray && complaint.is_some()).then(|| {
        finding(format!("asks port {port}, but it declares {declared}"))
            .fix(format!("probe port {declared}"))
            .inferred()
            .transient()
    })
}
