//! Objects of any other kind, above all the custom resources of somebody else's operator.

mod controller;
mod drift;
mod failing;
mod own;
mod undecodable;

use std::collections::BTreeMap;

use candor_api::Code;

pub(super) use self::controller::Controllers;
use super::{REACTION, batch, condition_line, event_line, refusal, unexplained};
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::kinds::{Resource, WORKLOADS};
use crate::logs::says;
use crate::object::Object;
use crate::report::{Finding, Report};

const OTHER_CHILDREN: [&str; 10] = [
    "CronJob",
    "Job",
    "ReplicationController",
    "ReplicaSet",
    "Pod",
    "PersistentVolumeClaim",
    "ConfigMap",
    "Service",
    "Ingress",
    "HorizontalPodAutoscaler",
];

/// What an object's status says of it.
enum Claim {
    Ready,
    NotReady(String),
    /// The status describes an earlier spec.
    Behind,
    /// There is a status, but no convention to read it by.
    Unclear,
    Silent,
}

pub(super) fn examine<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Report {
    if let Some(report) = own::examine(ask, object) {
        return report;
    }
    let claim = claim(object, expects_status(ask, object));
    let is_custom = resource_of(ask, object).is_some_and(Resource::is_custom);
    if !is_custom {
        return match claim {
            Claim::NotReady(line) => super::cause_unknown(ask, object, &line).into(),
            _ => Report::healthy(),
        };
    }
    let children = children(ask, object);
    let below = examine_children(ask, &children);
    let stale = drift::stale(ask, object, &children);
    let waited = ask.since(drift::last_edit(object).or(object.created()));
    let warning = ask.events(object).into_iter().find(|event| event.text("type") == "Warning");
    let is_complaining = warning.is_some_and(|it| ask.since(it.last_seen()) <= REACTION);
    let is_content = match claim {
        Claim::Ready => {
            !warning.is_some_and(|it| is_complaining && it.text("message").contains("is invalid"))
        }
        Claim::Unclear => !is_complaining,
        Claim::Silent => !is_complaining && ask.is_survey && !children.is_empty(),
        Claim::NotReady(_) | Claim::Behind => false,
    };
    if is_content && stale.is_none() {
        return below;
    }

    let controllers = Controllers::of(ask, object);
    let said = match &claim {
        Claim::NotReady(line) => Some(line.clone()),
        _ => None,
    };
    let mut words = said.clone().into_iter().chain(warning.map(event_line));
    let refused = words.find_map(|line| refusal::explain(ask, object.namespace(), &line));
    let blocked = refused
        .or_else(|| undecodable::examine(ask, object, &controllers))
        .or_else(|| controllers.refusal(ask, object));
    if let Some(finding) = blocked {
        return Report::from(finding.quote_all(stale.iter().flat_map(|it| &it.evidence)))
            .and(below);
    }
    if matches!(claim, Claim::Silent) && !children.is_empty() && stale.is_none() {
        return below;
    }
    if waited < REACTION && !below.is_stuck() {
        return Report::progressing(format!("{object} has only just been made or changed"));
    }
    // A controller that is down does not keep a child from working, so the child's cause comes first.
    if let Some(down) = controllers.down(ask) {
        let finding = Finding::new(
            Code::ControllerAbsent,
            format!("its controller {} is down", down.workload),
        )
        .quote(down.line)
        .because(&down.report)
        .fix(down.fix);
        return below.and(finding).and(down.report);
    }
    if let Some(stale) = stale.filter(|_| !matches!(claim, Claim::Behind) || controllers.exist()) {
        return Report::from(stale).and(below);
    }
    if !below.is_well() {
        return below;
    }
    let finding = match claim {
        Claim::Silent if ask.is_survey || !expects_status(ask, object) => return Report::healthy(),
        Claim::Silent | Claim::Behind => unattended(ask, object, &controllers),
        _ => drift::hot_loop(ask, object, &children, &controllers),
    };
    finding.map(Report::from).unwrap_or_else(|| {
        let what = said.as_deref().unwrap_or("its status does not say that it is ready");
        let errors = controllers.last_errors(ask, object);
        errors.iter().fold(unexplained(ask, object, waited, what), Report::noting)
    })
}

/// Without a status subresource, writing the status itself raises the generation.
fn claim(object: &Object, counts_generations: bool) -> Claim {
    if object.entries("status").next().is_none() {
        return Claim::Silent;
    }
    let readiness =
        ["Ready", "Available", "Succeeded", "Healthy", "Synced", "Reconciled", "Established"];
    let conditions = object.items("status.conditions");
    let decisive =
        readiness.iter().find_map(|name| conditions.iter().find(|it| it.text("type") == *name));
    let seen = decisive.and_then(|it| it.number("observedGeneration"));
    let lags = object.lags() || seen.is_some_and(|seen| seen < object.count("metadata.generation"));
    if lags && counts_generations {
        return Claim::Behind;
    }
    let alarm =
        ["Stalled", "Failed", "Degraded", "Error"].iter().find_map(|it| object.condition(it, true));
    let is_unmet = |it: &&serde_json::Value| match it.text("type") {
        "Reconciling" | "Progressing" => it.text("status") == "True",
        name => {
            it.text("status") == "False"
                && says(name, &["ready", "deployed", "provisioned", "applied"])
        }
    };
    let alarm = alarm.or_else(|| conditions.iter().filter(|_| decisive.is_none()).find(is_unmet));
    match alarm.or(decisive) {
        Some(it) if alarm.is_none() && it.text("status") == "True" => return Claim::Ready,
        Some(condition) => return Claim::NotReady(condition_line(condition)),
        None => {}
    }
    let bad = [
        "fail",
        "error",
        "pending",
        "creating",
        "progress",
        "updating",
        "waiting",
        "not",
        "unavailable",
        "unhealthy",
        "degraded",
        "provisioning",
        "deploying",
        "reconciling",
        "initializing",
        "syncing",
        "starting",
        "installing",
        "unknown",
        "invalid",
    ];
    let mut phases =
        ["phase", "state", "status"].iter().map(|field| object.at("status").text(field));
    let message = object.text("status.message");
    match (phases.find(|phase| says(phase, &bad)), object.at("status.ready").as_bool()) {
        (Some(phase), _) => {
            Claim::NotReady(format!("its status is {phase} {message}").trim().to_owned())
        }
        (None, Some(false)) => {
            Claim::NotReady(format!("status.ready is false {message}").trim().to_owned())
        }
        (None, Some(true)) => Claim::Ready,
        (None, None) => Claim::Unclear,
    }
}

fn resource_of<'a>(ask: &Inquiry<'a>, object: &Object) -> Option<&'a Resource> {
    object
        .id
        .kind
        .contains('.')
        .then(|| ask.discovered().iter().find(|it| it.kind == object.id.kind))?
}

/// Some kinds are mere data, which no controller ever answers.
fn expects_status(ask: &Inquiry, object: &Object) -> bool {
    resource_of(ask, object).is_some_and(|resource| resource.has_status)
}

/// What the object owns, among the usual kinds and those of its own API group.
pub(super) fn children<'a>(ask: &Inquiry<'a>, object: &Object) -> Vec<&'a Object> {
    let group = resource_of(ask, object).map(Resource::group);
    let related = ask.discovered().iter().filter(|it| Some(it.group()) == group);
    let kinds =
        WORKLOADS.into_iter().chain(OTHER_CHILDREN).chain(related.map(|it| it.kind.as_str()));
    // ConfigMaps are large, and only an edit can leave one stale.
    let is_edited = object.count("metadata.generation") > 1;
    for kind in kinds.filter(|kind| *kind != "ConfigMap" || is_edited || !ask.is_survey) {
        ask.need(crate::evidence::Need::list(kind, object.namespace()));
    }
    ask.evidence.children(object)
}

/// Of a parent's Jobs, only the newest speaks for it.
fn examine_children<'a>(ask: &Inquiry<'a>, children: &[&'a Object]) -> Report {
    let newest = children.iter().filter(|it| it.id.kind == "Job").map(|it| it.created()).max();
    let is_past =
        |it: &Object| it.id.kind == "Job" && batch::has_ended(it) && Some(it.created()) < newest;
    let mut by_kind: BTreeMap<_, Vec<&Object>> = BTreeMap::new();
    for child in children.iter().filter(|child| !is_past(child)) {
        let kind = child.id.kind.as_str();
        let order = WORKLOADS.iter().chain(&OTHER_CHILDREN).position(|it| *it == kind);
        by_kind.entry((order, kind)).or_default().push(child);
    }
    let examine = |((_, kind), group): ((_, &str), Vec<&'a Object>)| match kind {
        "Pod" => super::workload::sample(ask, &group),
        // Its parent may have suspended it on purpose.
        "CronJob" if group.iter().all(|it| it.is("spec.suspend")) => Report::asleep(),
        _ => group.iter().map(|child| ask.examine(child)).collect(),
    };
    by_kind.into_iter().filter(|((_, kind), _)| *kind != "ConfigMap").map(examine).collect()
}

/// Nothing has answered the object or its last edit, and no controller is visibly down.
fn unattended(ask: &Inquiry, object: &Object, controllers: &Controllers) -> Option<Finding> {
    let edited = drift::last_edit(object).or(object.created());
    let has_events = ask.events(object).iter().any(|event| event.last_seen() >= edited);
    if has_events || (!object.has("status") && controllers.mention(ask, object)) {
        return None;
    }
    let line = match object.number("status.observedGeneration") {
        Some(seen) => format!(
            "generation is {}, and observedGeneration {seen}",
            object.count("metadata.generation")
        ),
        None => "it has no current status, and no events".to_owned(),
    };
    let finding = Finding::new(
        Code::ControllerAbsent,
        format!("no controller acts on this {}", object.id.kind),
    )
    .quote(line)
    .quote_all(controllers.describe(ask, object.namespace()))
    .quote_all(controllers.last_errors(ask, object));
    Some(finding.inferred())
}
