//! A pod, in the order in which it meets trouble: placement, images, configuration, then running.

mod config;
mod consumer;
mod container;
mod crash;
mod image;
mod probe;
mod running;
mod schedule;

use candor_api::Code;

pub(super) use self::config::lacking;
pub(super) use self::container::Container;
pub(super) use self::schedule::requirements;
use super::{cause_unknown, condition_line, log_line, unexplained, volume};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::object::Object;
use crate::report::{Finding, Report};

pub(super) fn examine<'a>(ask: &Inquiry<'a>, pod: &'a Object) -> Report {
    if pod.text("status.phase") == "Succeeded" {
        return Report::healthy();
    }
    if let Some(report) = schedule::examine(ask, pod) {
        return report;
    }
    let containers = Container::all(pod);
    if let Some(report) = config::before_start(ask, pod, &containers) {
        return report;
    }
    let mut report: Report = containers.iter().filter_map(|it| examine_one(ask, it)).collect();
    if report.findings.is_empty() {
        let whole = running::sidecar_blocks(ask, pod, &containers);
        report = report.and(Report::from_iter(whole.or_else(|| running::shared_port(&containers))));
    }
    // A Job's pod is no longer ready once one of its containers has finished.
    let is_finishing = containers.iter().any(|it| it.has_succeeded() && !it.is_init())
        && containers.iter().all(Container::is_done_or_ready);
    if !report.is_well() || is_finishing || pod.condition("Ready", true).is_some() {
        return report;
    }
    not_ready(ask, pod, &containers)
}

fn examine_one<'a>(ask: &Inquiry<'a>, container: &Container<'a>) -> Option<Report> {
    let waiting = image::examine(ask, container).or_else(|| config::examine(ask, container));
    let mut report = waiting
        .or_else(|| consumer::examine(ask, container))
        .map(Report::from)
        .or_else(|| crash::examine(ask, container))
        .or_else(|| running::examine(ask, container))?;
    for finding in &mut report.findings {
        finding.path.insert(0, container.to_string());
    }
    Some(report)
}

fn not_ready(ask: &Inquiry, pod: &Object, containers: &[Container]) -> Report {
    if let Some(event) = ask.event(pod, "FailedAttachVolume")
        && event.text("message").contains("Multi-Attach")
        && containers.iter().all(|container| !container.has_run())
    {
        return volume::elsewhere(ask, pod, event.text("message")).transient().into();
    }
    if pod.text("status.phase") == "Failed" {
        let what =
            format!("it failed: {} {}", pod.text("status.reason"), pod.text("status.message"));
        return cause_unknown(ask, pod, what.trim()).into();
    }
    let unready = pod.condition("Ready", false);
    let since = unready.and_then(|it| it.time("lastTransitionTime")).or(pod.created());
    let mut waited = ask.since(since);
    let mut lines = Vec::new();
    let what = match containers.iter().find(|container| !container.is_done_or_ready()) {
        Some(container) if container.is_running() => {
            waited -= probe::allowance(container.spec.at("startupProbe"));
            lines.extend(container.log(ask, false).latest(3).map(log_line));
            let state = if container.blocks_start() { "has not finished" } else { "is not ready" };
            format!("{container} runs, but {state}")
        }
        Some(container) => format!("{container} has not started"),
        None => unready.map_or("it is not ready".to_owned(), condition_line),
    };
    if waited >= super::PATIENCE {
        let node = ask.get("Node", "", pod.text("spec.nodeName")).found();
        let node = node.filter(|node| node.condition("Ready", true).is_none());
        lines.extend(node.map(|node| format!("{node} is not ready")));
    }
    lines.iter().fold(unexplained(ask, pod, waited, &what), Report::noting)
}

/// Equal for pods of one owner that the rules would explain alike, so that only one is looked into.
pub(super) fn symptoms(ask: &Inquiry, pod: &Object) -> String {
    let describe = |container: &Container| match container.failed_run(ask) {
        Some(run) => format!("{} {}", run.text("reason"), run.count("exitCode")),
        None => {
            let state = container.waiting_reason().replace("ErrImagePull", "ImagePullBackOff");
            format!("{} {state}", container.is_done_or_ready())
        }
    };
    let unplaced = pod.condition("PodScheduled", false).map_or("", |it| it.text("message"));
    let is_ready = pod.condition("Ready", true).is_some();
    format!("{is_ready} {unplaced} {}", join(Container::all(pod).iter().map(describe), ","))
}

/// The kubelet ended the pod to save its node.
fn evicted(pod: &Object) -> Option<Finding> {
    let message = pod.text("status.message");
    let is_for_memory = pod.text("status.reason") == "Evicted" && message.contains("memory");
    let finding =
        || Finding::new(Code::OutOfMemory, "it was evicted from a node that ran out of memory");
    is_for_memory.then(|| finding().quote(message).fix("request as much memory as it uses"))
}
