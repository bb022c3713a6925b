//! Objects that were deleted, and are still there.

use candor_api::Code;
use serde_json::json;

use super::{condition_line, custom, unexplained, volume};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::pattern;
use crate::object::{Object, shell_word};
use crate::render::span;
use crate::report::{Finding, Report, State};

/// Seconds in which a working controller starts to clean up.
const CLEANUP: i64 = 10;
/// Seconds that it may take to finish, as when a cloud removes a load balancer.
const SLOW_CLEANUP: i64 = 600;

pub(super) fn examine<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Report {
    let waited = waited(ask, object);
    let report = match object.id.kind.as_str() {
        _ if waited < CLEANUP => Report::healthy(),
        "Namespace" => namespace(ask, object),
        _ => held(ask, object),
    };
    let is_cleaning_up = report.state == State::Progressing && waited < SLOW_CLEANUP;
    if report.findings.is_empty() && !is_cleaning_up {
        unexplained(ask, object, waited, "it is being deleted")
    } else {
        report
    }
}

/// A pod's timestamp is the end of its grace period.
fn waited(ask: &Inquiry, object: &Object) -> i64 {
    ask.since(object.time("metadata.deletionTimestamp"))
}

fn held<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Report {
    let mut report = Report::healthy();
    for finalizer in object.texts("metadata.finalizers") {
        report = report.and(match finalizer {
            "kubernetes.io/pvc-protection" => claim_in_use(ask, object).into_iter().collect(),
            "kubernetes.io/pv-protection" => volume_in_use(object).into(),
            "foregroundDeletion" => {
                let children =
                    custom::children(ask, object).into_iter().filter(|it| it.is_deleted());
                children.map(|child| ask.examine(child)).collect()
            }
            _ => unhandled(ask, object, finalizer),
        });
    }
    report
}

fn unhandled<'a>(ask: &Inquiry<'a>, object: &'a Object, finalizer: &str) -> Report {
    let waited = waited(ask, object);
    let summary = format!("it was deleted, but nothing has removed its finalizer {finalizer:?}");
    let finding = Finding::new(Code::FinalizerUnhandled, summary)
        .quote(format!("deletionTimestamp: {}", object.text("metadata.deletionTimestamp")));
    let controllers = custom::Controllers::of(ask, object);
    if let Some(down) = controllers.down(ask) {
        let last_resort = removal(object, finalizer).map(|command| {
            format!("; only if it is gone for good, skip its cleanup, which leaves behind what it made: {command}")
        });
        let fix =
            format!("restore {}{}", down.workload.id.arguments(), last_resort.unwrap_or_default());
        return Report::from(finding.quote(&down.line).because(&down.report).fix(fix))
            .and(down.report);
    }
    let errors = controllers.last_errors(ask, object);
    let refused = Report::from_iter(controllers.refusal(ask, object)).noting(&finding.summary);
    // The control plane's controllers are not to be seen, and are taken to run.
    let is_built_in = pattern!(r"^([\w.-]+\.)?(kubernetes|k8s)\.io/|^orphan$").is_match(finalizer);
    let is_served = is_built_in || controllers.exist();
    if is_served && errors.is_empty() && refused.is_well() && waited < SLOW_CLEANUP {
        return Report::progressing(format!(
            "{object} has waited {} for its finalizer {finalizer:?}",
            span(waited)
        ));
    }
    let fix = format!(
        "find the controller of {finalizer:?} and read its log; to remove the finalizer skips its cleanup"
    );
    refused.and(not_yet_stuck(ask, object, finding.quote_all(errors).fix(fix)))
}

/// No controller is seen to be down, so the cleanup may only be slow.
fn not_yet_stuck(ask: &Inquiry, object: &Object, finding: Finding) -> Report {
    let report = Report::from(finding.inferred().transient());
    if waited(ask, object) < SLOW_CLEANUP {
        Report { state: State::Progressing, ..report }
    } else {
        report
    }
}

/// The command that removes this one finalizer, and fails if the list has changed.
fn removal(object: &Object, finalizer: &str) -> Option<String> {
    let guards_data = matches!(
        &*object.id.kind,
        "Namespace" | "PersistentVolume" | "PersistentVolumeClaim" | "Secret" | "StatefulSet"
    );
    let index = object
        .texts("metadata.finalizers")
        .position(|it| it == finalizer)
        .filter(|_| !guards_data)?;
    let path = format!("/metadata/finalizers/{index}");
    let patch =
        json!([{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]);
    Some(format!(
        "kubectl patch {} --type=json -p {}",
        object.id.arguments(),
        shell_word(&patch.to_string())
    ))
}

fn claim_in_use(ask: &Inquiry, claim: &Object) -> Option<Finding> {
    let mut pods = volume::users(ask, claim);
    pods.retain(|pod| pod.has("spec.nodeName"));
    let first = pods.first()?;
    let lines =
        pods.iter().take(5).map(|pod| format!("{pod} ({}) names it", pod.text("status.phase")));
    let finding =
        Finding::new(Code::ClaimInUse, format!("{claim} was deleted, but a pod still names it"));
    Some(finding.quote_all(lines).fix(format!(
        "it goes once {first} is gone, and its volume may go with it; copy out what you need first"
    )))
}

fn volume_in_use(volume: &Object) -> Finding {
    let claim = format!(
        "{} in {}",
        volume.text("spec.claimRef.name"),
        volume.text("spec.claimRef.namespace")
    );
    Finding::new(Code::ClaimInUse, format!("{volume} was deleted, but is still bound"))
        .quote(format!("its claim is {claim}"))
        .fix(
            "it goes once that claim is gone; move whatever still needs its data to another volume",
        )
}

fn namespace<'a>(ask: &Inquiry<'a>, namespace: &'a Object) -> Report {
    let remaining =
        namespace.condition("NamespaceContentRemaining", true).map_or("", |it| it.text("message"));
    let mut report = Report::healthy();
    for found in pattern!(r"(\w+)\.(\S*) has \d+ resource").captures_iter(remaining) {
        let (_, [plural, group]) = found.extract();
        let mut kinds = crate::kinds::BUILT_IN.iter().chain(ask.discovered());
        // Secrets are never listed.
        let kind =
            kinds.find(|it| it.plural == plural && it.group() == group && it.kind != "Secret");
        let objects = kind.map(|it| ask.known(&it.kind, namespace.name())).unwrap_or_default();
        let held = objects.into_iter().filter(|it| it.is_deleted()).map(|it| ask.examine(it));
        report = report.and(held.filter(|it| !it.is_well()).collect::<Report>());
    }
    if let Some(held) =
        namespace.condition("NamespaceFinalizersRemaining", true).filter(|_| report.is_well())
    {
        let finding =
            Finding::new(Code::FinalizerUnhandled, "objects in it wait for their finalizers");
        report =
            not_yet_stuck(ask, namespace, finding.quote(held.text("message")).quote(remaining));
    }
    if let Some(failure) = namespace.condition("NamespaceDeletionDiscoveryFailure", true) {
        let mut apis = ask.known("APIService", "");
        apis.retain(|api| api.condition("Available", false).is_some());
        let summary = "it cannot be emptied while one of the cluster's APIs is unavailable";
        let mut finding =
            Finding::new(Code::NamespaceDiscoveryFailed, summary).quote(failure.text("message"));
        for api in &apis {
            let Some(condition) = api.condition("Available", false) else { continue };
            let place = api.id.arguments();
            finding = finding.quote(format!("{api}: {}", condition_line(condition)));
            // Without the API, the namespace would go and leave that API's objects behind.
            finding = finding.fix(match condition.text("reason") {
                "ServiceNotFound" => format!(
                    "restore its Service; or, if its product is gone: kubectl delete {place}"
                ),
                _ => format!("repair its backend: candor why {place}"),
            });
        }
        report = report.and(finding);
    }
    let own = namespace.texts("spec.finalizers").filter(|it| *it != "kubernetes");
    match join(own, ", ") {
        own if own.is_empty() => report.and(held(ask, namespace)),
        own => report.and(unhandled(ask, namespace, &own)),
    }
}
