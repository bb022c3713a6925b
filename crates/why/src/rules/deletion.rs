//! Objects that were deleted, and are still there.

use candor_api::Code;

use super::{condition_line, custom, unexplained, volume};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::pattern;
use crate::object::Object;
use crate::report::{Finding, Report};

/// Seconds that a working controller may take to clean up.
const CLEANUP: i64 = 10;

pub(super) fn examine<'a>(ask: &Inquiry<'a>, object: &'a Object) -> Report {
    // A pod's timestamp is the end of its grace period.
    let waited = ask.since(object.time("metadata.deletionTimestamp"));
    let report = match object.id.kind.as_str() {
        _ if waited < CLEANUP => Report::healthy(),
        "Namespace" => namespace(ask, object),
        _ => held(ask, object),
    };
    if report.findings.is_empty() {
        unexplained(ask, object, waited, "it is being deleted")
    } else {
        report
    }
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
    let summary = format!("it was deleted, but nothing removes its finalizer {finalizer:?}");
    let patch = r#"--type=merge -p '{"metadata":{"finalizers":null}}'"#;
    let skip = format!("or skip the cleanup: kubectl patch {} {patch}", object.id.arguments());
    let finding = Finding::new(Code::FinalizerUnhandled, summary)
        .quote(format!("deletionTimestamp: {}", object.text("metadata.deletionTimestamp")));
    let controllers = custom::Controllers::of(ask, object);
    if let Some(down) = controllers.down(ask) {
        let fix = format!("restore {}; {skip}", down.workload.id.arguments());
        return Report::from(finding.quote(&down.line).because(&down.report).fix(fix))
            .and(down.report);
    }
    let finding = finding.quote_all(controllers.last_errors(ask, object));
    let refused = Report::from_iter(controllers.refusal(ask, object));
    refused.noting(&finding.summary).and(finding.fix(format!("restore its controller; {skip}")))
}

fn claim_in_use(ask: &Inquiry, claim: &Object) -> Option<Finding> {
    let mut pods = volume::users(ask, claim);
    pods.retain(|pod| pod.has("spec.nodeName"));
    let first = pods.first()?;
    let lines =
        pods.iter().take(5).map(|pod| format!("{pod} ({}) names it", pod.text("status.phase")));
    let finding =
        Finding::new(Code::ClaimInUse, format!("{claim} was deleted, but a pod still names it"));
    Some(
        finding
            .quote_all(lines)
            .fix(format!("kubectl delete {}, or the workload that owns it", first.id.arguments())),
    )
}

fn volume_in_use(volume: &Object) -> Finding {
    let claim = format!(
        "{} in {}",
        volume.text("spec.claimRef.name"),
        volume.text("spec.claimRef.namespace")
    );
    Finding::new(Code::ClaimInUse, format!("{volume} was deleted, but is still bound"))
        .quote(format!("its claim is {claim}"))
        .fix(format!("delete the claim {claim}"))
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
        let stuck = objects.into_iter().filter(|it| it.is_deleted()).map(|it| ask.examine(it));
        report = report.and(stuck.filter(Report::is_stuck).collect::<Report>());
    }
    if let Some(held) =
        namespace.condition("NamespaceFinalizersRemaining", true).filter(|_| report.is_well())
    {
        let finding =
            Finding::new(Code::FinalizerUnhandled, "objects in it wait for their finalizers");
        report = finding.quote(held.text("message")).quote(remaining).into();
    }
    if let Some(failure) = namespace.condition("NamespaceDeletionDiscoveryFailure", true) {
        let mut apis = ask.known("APIService", "");
        apis.retain(|api| api.condition("Available", false).is_some());
        let summary = "it cannot be emptied while one of the cluster's APIs is unavailable";
        let mut finding =
            Finding::new(Code::NamespaceDiscoveryFailed, summary).quote(failure.text("message"));
        for api in &apis {
            finding = finding
                .quote_all(
                    api.condition("Available", false)
                        .map(|it| format!("{api}: {}", condition_line(it))),
                )
                .fix(format!(
                    "repair its backend; or, if its product is gone: kubectl delete {}",
                    api.id.arguments()
                ));
        }
        report = report.and(finding);
    }
    let own = namespace.texts("spec.finalizers").filter(|it| *it != "kubernetes");
    match join(own, ", ") {
        own if own.is_empty() => report.and(held(ask, namespace)),
        own => report.and(unhandled(ask, namespace, &own)),
    }
}
