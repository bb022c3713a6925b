//! Keeps in the status that a function's calls or a trigger's runs fail, for after the pod is gone.
//!
//! The object stays `Ready`. Only a call can show that it has been repaired, and tools that wait
//! for it would otherwise fail the very change that repairs it.

use candor_api::Code;
use candor_api::calls::CallReport;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::key::{Key, Resource, items, text};
use crate::plan::{Condition, Need, Plan, World};
use crate::status::clipped;

const FIELD: &str = "failure";
const LONGEST_LINE: usize = 512;

/// The status's `failure`. Times are those of the API, which sort as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failure {
    reason: Code,
    message: String,
    /// The most telling line first.
    evidence: Vec<String>,
    fix: String,
    time: String,
    /// The hash of the failing pod's template, or the name of the Job that failed.
    source: String,
}

impl Failure {
    pub(super) fn recorded(object: &Value) -> Option<Self> {
        Self::deserialize(&object["status"][FIELD]).ok()
    }

    pub(super) fn report(mut self, plan: &mut Plan) {
        for line in self.evidence.iter_mut().chain([&mut self.message]) {
            *line = clipped(line, LONGEST_LINE);
        }
        let error = self.evidence.first().map(|line| format!(": {line}")).unwrap_or_default();
        plan.conditions.push(Condition {
            kind: "Degraded",
            holds: Some(true),
            reason: self.reason.as_str(),
            message: Some(format!("{}{error}; fix: {}", self.message, self.fix)),
        });
        plan.status.insert(FIELD.into(), json!(self));
    }
}

/// The Events in which pods report.
pub(super) fn reports_in(namespace: Option<&str>) -> Key {
    Resource::EVENT.key(namespace.unwrap_or_default(), "")
}

struct Report<'a> {
    time: &'a str,
    pod: &'a Value,
    said: CallReport,
}

/// A function's container has its name, by which a report is known once its pod is gone.
fn reports<'a>(function: &str, world: &'a World<'_>) -> impl Iterator<Item = Report<'a>> {
    let container = format!("spec.containers{{{function}}}");
    world.all(&world.key(Resource::EVENT, "")).iter().filter_map(move |event| {
        let about = Some(&event["involvedObject"]).filter(|it| it["fieldPath"] == container)?;
        let said = CallReport::in_event(text(event, "/message"))?;
        Some(Report { time: text(event, "/lastTimestamp"), pod: &about["uid"], said })
    })
}

/// The newest report holds, until another revision has taken the place of the one that it is about.
pub(super) fn of_function(name: &str, world: &World<'_>) -> Result<Option<Failure>, Need> {
    let reports = Vec::from_iter(reports(name, world));
    let recorded = Failure::recorded(world.parent);
    if recorded.is_none() && reports.is_empty() {
        return Ok(None);
    }
    let pods = Vec::from_iter(world.family()?.iter().filter(|it| it["kind"] == Resource::POD.kind));
    let serving = Vec::from_iter(pods.iter().filter(|pod| serves(pod)).map(|pod| template_of(pod)));
    let namespace = text(world.parent, "/metadata/namespace");
    let failures = reports.iter().filter_map(|Report { time, pod, said }| {
        let CallReport::Failing { error } = said else { return None };
        let pod = pods.iter().find(|it| it["metadata"]["uid"] == **pod)?;
        Some(Failure {
            reason: Code::CallsFailing,
            message: "its calls fail".to_owned(),
            evidence: error.clone(),
            fix: format!(
                "repair the code or what it calls; `candor logs function/{name} -n {namespace}` shows more while a pod runs"
            ),
            time: (*time).to_owned(),
            source: template_of(pod).to_owned(),
        })
    });
    let successes = reports.iter().filter(|it| it.said == CallReport::Succeeding);
    let last_success = successes.map(|it| it.time).max().unwrap_or_default();
    let current = recorded.into_iter().chain(failures).filter(|failure| {
        *failure.time > *last_success && (serving.is_empty() || serving.contains(&&*failure.source))
    });
    Ok(current.max_by(|one, other| one.time.cmp(&other.time)))
}

fn template_of(pod: &Value) -> &str {
    text(pod, "/metadata/labels/pod-template-hash")
}

fn serves(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready").is_some()
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let mut conditions = items(object, "/status/conditions").iter();
    conditions.find(|it| it["type"] == kind && it["status"] == "True")
}

/// The run that ended last decides.
pub(super) fn of_trigger(function: &Key, world: &World<'_>) -> Result<Option<Failure>, Need> {
    let family = world.family()?;
    let ended = |how| {
        let jobs = family.iter().filter(|it| it["kind"] == Resource::JOB.kind);
        jobs.filter_map(move |job| Some((text(condition(job, how)?, "/lastTransitionTime"), job)))
    };
    // The CronJob remembers a success whose Job has been deleted.
    let remembered = family.iter().map(|it| text(it, "/status/lastSuccessfulTime"));
    let last_success = ended("Complete").map(|(time, _)| time).chain(remembered).max();
    let observed = ended("Failed").max_by_key(|(time, _)| *time).map(|(time, job)| {
        let (trigger, name) = (text(world.parent, "/metadata/name"), text(job, "/metadata/name"));
        Failure {
            reason: Code::RunsFailing,
            message: "its last run failed".to_owned(),
            evidence: evidence_of_run(job, function, family, world),
            fix: format!(
                "repair {function} or the payload, then try it with `candor trigger cronjob run {trigger} -n {}`",
                function.namespace
            ),
            time: time.to_owned(),
            source: name.to_owned(),
        }
    });
    // What was known of a run stays, when its pod is deleted or the function's report expires.
    let detail = |evidence: &[String]| match evidence {
        [line] if line.starts_with("job/") => 0,
        lines => lines.len().min(2),
    };
    let failures = Failure::recorded(world.parent).into_iter().chain(observed);
    let latest = failures.max_by_key(|it| (it.time.clone(), detail(&it.evidence)));
    Ok(latest.filter(|failure| *failure.time > *last_success.unwrap_or_default()))
}

/// The caller learns only a status, so the error itself comes from the function's pod.
fn evidence_of_run(
    job: &Value,
    function: &Key,
    family: &[Value],
    world: &World<'_>,
) -> Vec<String> {
    let is_its_pod =
        |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
    let said = family.iter().filter(is_its_pod).find_map(|pod| {
        let message = text(pod, "/status/containerStatuses/0/state/terminated/message");
        message.parse::<candor_api::LastWords>().ok()
    });
    let Some(said) = said else {
        let failed = condition(job, "Failed").unwrap_or(&Value::Null);
        let (name, why) = (text(job, "/metadata/name"), text(failed, "/message"));
        return vec![match failed["reason"] == "DeadlineExceeded" {
            true => format!("job/{name} did not end in {} s", job["spec"]["activeDeadlineSeconds"]),
            false => format!("job/{name}: {why}"),
        }];
    };
    let errors = reports(&function.name, world).filter_map(|report| match report.said {
        CallReport::RunFailed { trigger, error } if world.parent["metadata"]["name"] == trigger => {
            Some((report.time, error))
        }
        _ => None,
    });
    let is_handlers = [" answered 5", " answered 408"].iter().any(|it| said.summary.contains(it));
    let error = errors.filter(|_| is_handlers).max().map(|(_, error)| error);
    error.into_iter().flatten().chain([said.summary]).collect()
}

#[cfg(test)]
mod tests;
