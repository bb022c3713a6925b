//! Why a HorizontalPodAutoscaler cannot scale.

use candor_api::Code;
use serde_json::Value;

use super::{cause_unknown, condition_line};
use crate::inquiry::{Inquiry, Lookup};
use crate::json::Json;
use crate::object::{Object, Subject};
use crate::report::{Finding, Report, State};

pub(super) fn examine<'a>(ask: &Inquiry<'a>, autoscaler: &'a Object) -> Report {
    let id = Subject::referred(autoscaler.at("spec.scaleTargetRef"), autoscaler.namespace());
    let target = ask.lookup(&id);
    if let Lookup::Absent = target {
        let summary = format!("its target {id} does not exist");
        return Finding::new(Code::CauseUnknown, summary).fix("correct scaleTargetRef").into();
    }
    let report = target.found().map(|target| ask.examine(target)).unwrap_or_default();
    // Pods that do not run have no metrics, which says nothing of the autoscaler.
    if report.is_stuck() || report.state == State::Asleep {
        return report;
    }
    let inactive = autoscaler.condition("ScalingActive", false);
    let is_active = autoscaler.condition("ScalingActive", true).is_some();
    let requests =
        target.found().filter(|_| !is_active).and_then(|it| needs_requests(ask, autoscaler, it));
    let metrics = inactive.and_then(|condition| no_metrics(ask, condition, requests.is_some()));
    let report = requests.into_iter().chain(metrics).collect::<Report>().and(report);
    match autoscaler.condition("AbleToScale", false).or(inactive) {
        _ if !report.is_well() || is_active => report,
        Some(condition) => cause_unknown(ask, autoscaler, &condition_line(condition)).into(),
        None => Report::progressing(format!("{autoscaler} has not read its metrics yet")),
    }
}

fn needs_requests(ask: &Inquiry, autoscaler: &Object, target: &Object) -> Option<Finding> {
    // A pod, unlike its template, shows the defaults and sidecars that admission adds.
    let labels = target.at("spec.selector.matchLabels");
    ask.need_labelled("Pod", target.namespace(), labels);
    let pod =
        *ask.evidence.pods_with(target.namespace(), labels).iter().find(|it| !it.is_deleted())?;
    let sidecars =
        pod.items("spec.initContainers").iter().filter(|it| it.text("restartPolicy") == "Always");
    let containers = pod.items("spec.containers").iter().chain(sidecars);
    let metrics = autoscaler.items("spec.metrics").iter();
    let metrics = metrics.flat_map(|metric| [&metric["resource"], &metric["containerResource"]]);
    metrics.filter(|metric| metric.text("target.type") == "Utilization").find_map(|metric| {
        let resource = metric.text("name");
        let lacks = |it: &&Value| {
            ["", it.text("name")].contains(&metric.text("container"))
                && it.at("resources.requests")[resource].is_null()
                && pod.at("spec.resources.requests")[resource].is_null()
        };
        let name = containers.clone().find(lacks)?.text("name");
        let summary = format!(
            "it scales on {resource} utilisation, but container {name:?} requests no {resource}"
        );
        let finding = Finding::new(Code::AutoscalerNeedsRequests, summary)
            .quote("utilisation is a share of the request, so every container needs one");
        Some(finding.fix(format!("set resources.requests.{resource} on {name:?} in {target}")))
    })
}

fn no_metrics(ask: &Inquiry, condition: &Value, lacks_requests: bool) -> Option<Finding> {
    let (reason, message) = (condition.text("reason"), condition.text("message"));
    if message.contains("missing request for") {
        let finding = Finding::new(
            Code::AutoscalerNeedsRequests,
            "a container lacks the request that it scales on",
        );
        return (!lacks_requests).then(|| finding.quote(message));
    }
    let group = match reason.strip_prefix("FailedGet")?.strip_suffix("Metric")? {
        "Resource" | "ContainerResource" => "metrics.k8s.io",
        "External" => "external.metrics.k8s.io",
        _ => "custom.metrics.k8s.io",
    };
    let finding =
        Finding::new(Code::MetricsUnavailable, format!("it gets no metrics from {group}"))
            .quote(message)
            .transient();
    let Some(apis) = ask.list("APIService", "") else { return Some(finding) };
    Some(match apis.iter().find(|api| api.text("spec.group") == group) {
        Some(api) => finding
            .because(&ask.examine(api))
            .fix(format!("check the metric's name, then: candor why {api}")),
        None => finding
            .quote(format!("no APIService provides {group}"))
            .fix("install metrics-server, or an adapter for custom and external metrics"),
    })
}
