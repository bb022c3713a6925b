//! Objects that keep pods running: which of their pods count, and why some are missing.

use std::collections::BTreeMap;

use candor_api::Code;

use super::{REACTION, cause_unknown, condition_line, pod, refusal, unexplained};
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::object::{Object, Subject};
use crate::report::{Finding, Report};

const REVISION: &str = "deployment.kubernetes.io/revision";

pub(super) fn deployment<'a>(ask: &Inquiry<'a>, deployment: &'a Object) -> Report {
    let sets = ask.owned(deployment, "ReplicaSet");
    ask.need_labelled("Pod", deployment.namespace(), deployment.at("spec.selector.matchLabels"));
    let wanted = deployment.number("spec.replicas").unwrap_or(1);
    if wanted == 0 {
        return next_start(ask, deployment).unwrap_or_else(Report::asleep);
    }
    if let Some(report) = unobserved(ask, deployment) {
        return report;
    }
    let stalled = deployment.condition("Progressing", false);
    if let Some(stalled) = stalled.filter(|it| it.text("reason") == "ReplicaSetCreateError") {
        return refused(ask, deployment, stalled.text("message")).into();
    }

    // Pods of earlier revisions are on their way out, whatever ails them.
    let revision = deployment.annotation(REVISION);
    let current = sets.iter().find(|set| set.annotation(REVISION) == revision);
    let report: Report = match current {
        Some(set) if set.count("spec.replicas") > 0 => {
            let pods = ask.evidence.children(set);
            replicas(ask, set, &pods, set.count("spec.replicas"))
        }
        _ => deployment
            .condition("ReplicaFailure", true)
            .filter(|_| sets.is_empty())
            .map(|failure| refused(ask, deployment, failure.text("message")))
            .into_iter()
            .collect(),
    };
    let updated = deployment.count("status.updatedReplicas");
    let available = deployment.count("status.availableReplicas");
    let is_current = updated >= wanted && deployment.count("status.replicas") <= updated;
    if !report.is_well() {
        return report;
    }
    if available >= wanted && (is_current || deployment.is("spec.paused")) {
        return next_start(ask, deployment).unwrap_or(report);
    }
    if deployment.is("spec.paused") {
        let fix = format!("kubectl rollout resume {}", deployment.id.arguments());
        return cause_unknown(ask, deployment, "its rollout is paused").fix(fix).into();
    }
    // The Recreate strategy waits for the last old pod to go.
    let old = sets.iter().flat_map(|set| ask.evidence.children(set));
    let leaving: Report = old.filter(|pod| pod.is_deleted()).map(|pod| ask.examine(pod)).collect();
    match stalled {
        _ if leaving.is_stuck() => leaving,
        Some(stalled) => cause_unknown(ask, deployment, &condition_line(stalled)).into(),
        None => Report::progressing(format!(
            "{deployment}: {updated} of {wanted} replicas are updated, and {available} available"
        )),
    }
}

/// What a workload that scales on demand will lack when a call next needs a pod.
fn next_start(ask: &Inquiry, deployment: &Object) -> Option<Report> {
    deployment.labels().get(candor_api::scaling::LABEL)?;
    let lacking = pod::lacking(ask, deployment.namespace(), deployment.at("spec.template.spec"));
    (!lacking.is_empty()).then(|| lacking.into_iter().collect::<Report>().merged())
}

pub(super) fn replica_set<'a>(ask: &Inquiry<'a>, set: &'a Object) -> Report {
    let pods = ask.owned(set, "Pod");
    match set.number("spec.replicas").unwrap_or(1) {
        0 => Report::asleep(),
        wanted => replicas(ask, set, &pods, wanted),
    }
}

pub(super) fn stateful_set<'a>(ask: &Inquiry<'a>, set: &'a Object) -> Report {
    let pods = ask.owned(set, "Pod");
    let wanted = set.number("spec.replicas").unwrap_or(1);
    if wanted == 0 {
        return Report::asleep();
    }
    if let Some(report) = unobserved(ask, set) {
        return report;
    }
    // A pod's name is not free for its successor until it is gone.
    let leaving = pods.iter().filter(|pod| pod.is_deleted()).map(|pod| ask.examine(pod));
    let report = leaving.collect::<Report>().and(replicas(ask, set, &pods, wanted));
    match pods.iter().find_map(|pod| pinned(ask, set, pod)) {
        Some(pinned) => pinned.into(),
        None => report,
    }
}

fn pinned<'a>(ask: &Inquiry<'a>, set: &Object, pod: &'a Object) -> Option<Finding> {
    let revision = pod.labels()["controller-revision-hash"].as_str()?;
    let wanted = set.at("status.updateRevision").as_str()?;
    let ordinal: i64 = pod.name().rsplit('-').next()?.parse().ok()?;
    let is_held_back = ordinal < set.count("spec.updateStrategy.rollingUpdate.partition");
    if revision == wanted || is_held_back || pod.is_deleted() {
        return None;
    }
    let broken = ask.examine(pod);
    let is_unready = pod.condition("Ready", true).is_none();
    let is_overdue = is_unready && ask.since(pod.created()) > 2 * REACTION;
    if !broken.is_stuck() && !is_overdue {
        return None;
    }
    let summary =
        format!("its rollout waits for {pod}, which is broken and of an earlier revision");
    let finding = Finding::new(Code::StatefulSetPinned, summary)
        .quote(format!("{pod} has revision {revision}, and the template is {wanted}"))
        .because(&broken)
        .inferred_if(!broken.is_stuck());
    // A pod that is only slow may be restoring its data.
    let pod = pod.id.arguments();
    Some(finding.fix(match broken.is_stuck() {
        true => format!("replace the pod, which keeps its claims: kubectl delete {pod}"),
        false => format!(
            "the rollout goes on once the pod is ready; see what it does: kubectl logs {pod}"
        ),
    }))
}

pub(super) fn daemon_set<'a>(ask: &Inquiry<'a>, set: &'a Object) -> Report {
    let mut pods = ask.owned(set, "Pod");
    let wanted = set.count("status.desiredNumberScheduled");
    if wanted == 0 {
        // The status stays blank for as long as no pod can be created.
        return match creation_refused(ask, set) {
            Some(finding) => finding.into(),
            None => unobserved(ask, set).unwrap_or_else(|| Report {
                waiting: vec![format!("{set} has no node that suits its selector and tolerations")],
                ..Report::asleep()
            }),
        };
    }
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.created()));
    replicas(ask, set, &pods, wanted)
}

/// The status describes an earlier spec, so nothing in it can be blamed on this one.
fn unobserved(ask: &Inquiry, object: &Object) -> Option<Report> {
    if object.count("status.observedGeneration") >= object.count("metadata.generation") {
        return None;
    }
    if object.id.kind != "Deployment"
        && let Some(refused) = creation_refused(ask, object)
    {
        return Some(refused.into());
    }
    let is_untouched = !object.has("status.observedGeneration");
    Some(if is_untouched && ask.since(object.created()) > super::PATIENCE {
        Finding::new(Code::ControllerAbsent, "kube-controller-manager has not acted on it")
            .quote("its status has no observedGeneration")
            .fix("check that kube-controller-manager runs and holds its lease")
            .inferred()
            .transient()
            .into()
    } else {
        Report::progressing(format!("{object}: its controller has not seen the latest change yet"))
    })
}

fn replicas<'a>(ask: &Inquiry<'a>, owner: &Object, pods: &[&'a Object], wanted: i64) -> Report {
    let is_live = |pod: &&Object| !pod.is_deleted() && !pod.has_ended();
    let live: Vec<_> = pods.iter().copied().filter(is_live).collect();
    let report = sample(ask, &live);
    let ready = owner.count("status.readyReplicas").max(owner.count("status.numberReady"));
    let were_read = !pods.is_empty() || ready < wanted;
    if !were_read || i64::try_from(live.len()).is_ok_and(|live| live >= wanted) {
        return report;
    }
    if let Some(refused) = creation_refused(ask, owner) {
        let is_freeing = refused.code == Code::QuotaExceeded && has_leaving_pod(ask, owner);
        return Report::from(refused.transient_if(is_freeing)).and(report);
    }
    // A node that turns pods away leaves them Failed, and they are replaced without end.
    let failed = pods.iter().filter(|pod| pod.text("status.phase") == "Failed");
    let failed = failed.max_by_key(|pod| pod.created()).map(|pod| ask.examine(pod));
    match failed.filter(Report::is_stuck) {
        Some(failed) => report.and(failed),
        None if !report.is_well() => report,
        None => {
            let last_change = pods.iter().map(|pod| pod.created()).max().unwrap_or(owner.created());
            let waited = if pods.is_empty() { ask.since(last_change) } else { 0 };
            unexplained(ask, owner, waited, "some of its pods do not exist yet")
        }
    }
}

/// Whether a pod of this or an earlier revision is on its way out, and still counts in a quota.
fn has_leaving_pod(ask: &Inquiry, set: &Object) -> bool {
    let owner = set.items("metadata.ownerReferences").first();
    let owner = owner.and_then(|it| ask.lookup(&Subject::referred(it, set.namespace())).found());
    let sets = owner.map(|owner| ask.evidence.children(owner)).unwrap_or_default();
    let mut pods = sets.into_iter().chain([set]).flat_map(|set| ask.evidence.children(set));
    pods.any(|pod| pod.is_deleted() && !pod.has_ended())
}

/// Examines one pod out of each group that shows the same symptoms.
pub(super) fn sample<'a>(ask: &Inquiry<'a>, pods: &[&'a Object]) -> Report {
    let mut groups: BTreeMap<String, Vec<&Object>> = BTreeMap::new();
    for pod in pods {
        groups.entry(pod::symptoms(ask, pod)).or_default().push(pod);
    }
    let examine = |group: &Vec<&'a Object>| {
        let oldest = group.iter().min_by_key(|pod| (pod.created(), pod.name()))?;
        let report = ask.examine(oldest);
        Some(match group.len() {
            1 => report,
            count => report.noting(format!("{count} pods are in this state")),
        })
    };
    let mut reports: Vec<_> = groups.values().filter_map(examine).collect();
    reports
        .sort_by_key(|it| it.findings.first().map(|first| (first.clears_by_itself(), first.code)));
    reports.into_iter().collect::<Report>().merged()
}

/// Why the last attempt to create a child failed, unless one has succeeded since.
pub(super) fn creation_refused(ask: &Inquiry, owner: &Object) -> Option<Finding> {
    let failure = ask.event(owner, "FailedCreate");
    let success = ask.event(owner, "SuccessfulCreate").and_then(Object::last_seen);
    let failure = failure.filter(|failure| failure.last_seen() >= success);
    let message = match owner.id.kind.as_str() {
        // The condition lasts as long as the trouble, but keeps its first message.
        "ReplicaSet" | "ReplicationController" => {
            let condition = owner.condition("ReplicaFailure", true)?;
            failure.map_or(condition.text("message"), |failure| failure.text("message"))
        }
        _ => failure?.text("message"),
    };
    // An account that has been made since needs only the controller's next attempt.
    let is_stale = |it: &Finding| {
        it.code == Code::CauseUnknown && message.contains("looking up service account")
    };
    Some(refused(ask, owner, message)).filter(|finding| !is_stale(finding))
}

fn refused(ask: &Inquiry, owner: &Object, message: &str) -> Finding {
    refusal::explain(ask, owner.namespace(), message).unwrap_or_else(|| {
        let reason = message.split_once("is forbidden: ").map_or(message, |(_, reason)| reason);
        let summary = "the API server refused the last attempt to create its children";
        Finding::new(Code::CauseUnknown, summary).quote(reason).transient()
    })
}
