//! A trigger's consumer, which stays up through a broker's fault and names it to its probe.

use candor_api::{Code, LastWords};

use super::{Container, probe};
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::report::Finding;
use crate::rules::REACTION;

pub(super) fn examine(ask: &Inquiry, container: &Container) -> Option<Finding> {
    let is_ours = container.pod.at("metadata.labels").get("candor.run/consumer").is_some();
    if !is_ours || !container.is_running() || container.is_done_or_ready() {
        return None;
    }
    let complaint = probe::complaint(ask, container, "readiness")?;
    let is_of_this_run = complaint.last_seen() >= container.status.time("state.running.startedAt");
    let (_, said) = complaint.text("message").split_once(": ").filter(|_| is_of_this_run)?;
    let LastWords { code, summary, evidence, fix } = said.parse().ok()?;
    // The broker may be starting beside it, or restarting.
    let since =
        container.pod.condition("Ready", false).and_then(|it| it.time("lastTransitionTime"));
    let may_pass = code == Code::BrokerUnreachable && ask.since(since) < 2 * REACTION;
    Some(Finding::new(code, summary).quote_all(evidence).fix(fix).transient_if(may_pass))
}
