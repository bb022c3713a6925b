//! Jobs and CronJobs.

use std::time::SystemTime;

use candor_api::{Code, CronJobTriggerSpec};
use jiff::Timestamp;
use serde_json::Value;

use super::{REACTION, cause_unknown, condition_line, event_line, workload};
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::object::{Object, Subject};
use crate::render::span;
use crate::report::{Finding, Report};

pub(super) fn has_ended(job: &Object) -> bool {
    job.condition("Complete", true).or(job.condition("Failed", true)).is_some()
}

pub(super) fn job<'a>(ask: &Inquiry<'a>, job: &'a Object) -> Report {
    if job.condition("Complete", true).or(job.condition("SuccessCriteriaMet", true)).is_some() {
        return Report::healthy();
    }
    if job.is("spec.suspend") {
        return Report::asleep();
    }
    let pods = ask.owned(job, "Pod");
    let live: Vec<_> =
        pods.iter().copied().filter(|it| !it.has_ended() && !it.is_deleted()).collect();
    let failed = pods.iter().copied().filter(|pod| pod.text("status.phase") == "Failed");
    let last_failed = failed.max_by_key(|pod| pod.created());
    let explain_failed = || last_failed.map(|pod| ask.examine(pod)).unwrap_or_default();

    if let Some(failure) = job.condition("Failed", true).or(job.condition("FailureTarget", true)) {
        let line = condition_line(failure);
        // A pod that the deadline ended did not crash.
        let is_late = failure.text("reason") == "DeadlineExceeded";
        let report = if is_late { Report::healthy() } else { explain_failed() };
        if !report.findings.is_empty() {
            return report.noting(line);
        }
        return workload::creation_refused(ask, job)
            .unwrap_or_else(|| gone(ask, job, &line, is_late))
            .into();
    }
    let report = workload::sample(ask, &live);
    if !report.findings.is_empty() {
        return report;
    }
    if live.is_empty()
        && let Some(refused) = workload::creation_refused(ask, job)
    {
        return refused.into();
    }
    // An attempt that has outlived the failed one may well succeed.
    let lasted = last_failed.map_or(0, |pod| {
        let ends = pod.items("status.containerStatuses").iter();
        let end = ends.filter_map(|it| it.time("state.terminated.finishedAt")).max();
        ask.since(pod.created()) - ask.since(end.or(pod.created()))
    });
    let is_recovering = job.count("status.failed") <= job.count("status.succeeded")
        || live
            .iter()
            .any(|pod| job.count("status.failed") < 2 || ask.since(pod.created()) > lasted + 5);
    let report = if is_recovering { report } else { explain_failed().and(report) };
    if report.is_well() { Report::progressing(format!("{job} has not finished")) } else { report }
}

/// The Job has failed, and took its pods with it.
fn gone(ask: &Inquiry, job: &Object, line: &str, is_late: bool) -> Finding {
    if is_late || !line.contains("BackoffLimitExceeded") {
        return never_started(ask, job)
            .map_or_else(|| cause_unknown(ask, job, line), |it| it.quote(line));
    }
    Finding::new(
        Code::ApplicationCrashed,
        "its pods failed too often, and are gone with their logs",
    )
    .quote(line)
    .fix("run it again with restartPolicy: Never, which keeps failed pods")
    .inferred()
}

/// The events of a pod outlast it, and may show that it used up the deadline without starting.
fn never_started(ask: &Inquiry, job: &Object) -> Option<Finding> {
    let created = ask.event(job, "SuccessfulCreate")?.text("message");
    let pod = Subject::new("Pod", job.namespace(), created.rsplit(' ').next()?);
    let events = ask.events(&Object { id: pod, json: Value::Null });
    let code = |event: &Object| {
        let has = |phrase| event.text("message").contains(phrase);
        Some(match event.text("reason") {
            "FailedScheduling" if has("Insufficient") => Code::InsufficientResources,
            "FailedScheduling" if has("affinity/selector") => Code::NoMatchingNode,
            "FailedScheduling" if has("persistentvolumeclaim \"") => Code::ClaimMissing,
            "Failed" if has("pull image") && has("not found") => Code::ImageNotFound,
            "Failed" if has("pull image") && has("dial tcp") => Code::RegistryUnreachable,
            "Failed" | "FailedMount" if has("not found") && (has("secret") || has("configmap")) => {
                Code::ConfigMissing
            }
            "Failed" if has("couldn't find key") => Code::ConfigMissing,
            _ => return None,
        })
    };
    let mut until_started =
        events.into_iter().take_while(|event| event.text("reason") != "Started");
    let (code, event) = until_started.find_map(|event| Some((code(event)?, event)))?;
    let finding = Finding::new(code, "its deadline passed while its pod could not start");
    Some(finding.quote(event_line(event)).inferred())
}

pub(super) fn cron_job<'a>(ask: &Inquiry<'a>, cron: &'a Object) -> Report {
    if cron.is("spec.suspend") {
        let patch = r#"-p '{"spec":{"suspend":false}}'"#;
        let owners = cron.items("metadata.ownerReferences").iter();
        let trigger = owners
            .filter(|it| it.text("kind") == "CronJobTrigger")
            .map(|it| Subject::referred(it, cron.namespace()))
            .next();
        let fix = match trigger {
            Some(trigger) => format!("kubectl patch {} --type=merge {patch}", trigger.arguments()),
            None => format!("kubectl patch {} {patch}", cron.id.arguments()),
        };
        let finding = Finding::new(Code::ScheduleNotFiring, "it is suspended")
            .quote("spec.suspend: true")
            .fix(fix);
        return if ask.is_survey { Report::asleep() } else { finding.into() };
    }
    let mut jobs = ask.owned(cron, "Job");
    jobs.sort_by_key(|job| job.created());
    let active = jobs.iter().copied().find(|job| !has_ended(job));
    let last_ended = jobs.iter().copied().rfind(|job| has_ended(job));
    // A run in progress is a CronJob's normal state.
    let runs = active.into_iter().chain(last_ended).map(|job| ask.examine(job));
    let report: Report = runs.filter(|report| !report.findings.is_empty()).collect();

    let last = cron.time("status.lastScheduleTime").or(cron.created());
    if let Some(active) = active.filter(|_| cron.text("spec.concurrencyPolicy") == "Forbid") {
        let skipped =
            ask.event(cron, "JobAlreadyActive").filter(|it| it.last_seen() > active.created());
        if skipped.is_none() && overdue(ask, cron, last).is_none() {
            return report;
        }
        let summary =
            format!("{active} has not ended, and concurrencyPolicy Forbid skips each later run");
        let finding = Finding::new(Code::PreviousRunActive, &summary)
            .quote_all(skipped.map(event_line))
            .quote(format!("{active} began {} ago", span(ask.since(active.created()))))
            .fix(format!(
                "see why it runs on: kubectl logs {}; activeDeadlineSeconds bounds later runs",
                active.id.arguments()
            ));
        return report.noting(summary).and(finding.transient()).merged();
    }
    Report::from_iter(not_firing(ask, cron, last)).and(report)
}

fn next_after(cron: &Object, time: Timestamp) -> Option<Timestamp> {
    let schedule = cron.text("spec.schedule").to_owned();
    let next =
        CronJobTriggerSpec { schedule, ..Default::default() }.next_after(SystemTime::from(time));
    Timestamp::try_from(next?).ok()
}

/// When a run was due that has clearly not happened.
fn overdue(ask: &Inquiry, cron: &Object, last: Option<Timestamp>) -> Option<Timestamp> {
    // The schedule is read in UTC. Unless it is the same in every zone, allow for any zone.
    let schedule = cron.text("spec.schedule");
    let is_universal =
        schedule.starts_with("@every") || schedule.split_whitespace().skip(1).eq(["*"; 4]);
    if is_universal {
        return next_after(cron, last?).filter(|due| ask.since(Some(*due)) > REACTION);
    }
    let day = jiff::SignedDuration::from_hours(24);
    next_after(cron, last?.checked_add(day).ok()?)
        .filter(|due| ask.since(Some(*due)) > day.as_secs())
}

fn not_firing(ask: &Inquiry, cron: &Object, last: Option<Timestamp>) -> Option<Finding> {
    let schedule = cron.text("spec.schedule");
    let finding = |summary: &str| {
        Finding::new(Code::ScheduleNotFiring, summary).quote(format!("schedule: {schedule}"))
    };
    let reasons = [
        "MissSchedule",
        "UnknownTimeZone",
        "UnparseableSchedule",
        "InvalidSchedule",
        "FailedCreate",
    ];
    let mut events = ask.events(cron).into_iter().filter(|event| event.last_seen() >= last);
    let event = events.find(|event| reasons.contains(&event.text("reason")));
    if event.is_some_and(|event| event.text("reason") == "FailedCreate") {
        return workload::creation_refused(ask, cron);
    }
    let due = overdue(ask, cron, last);
    let deadline = cron.number("spec.startingDeadlineSeconds");
    if let Some(deadline) =
        deadline.filter(|&it| it == 0 || (it < 10 && (due.is_some() || event.is_some())))
    {
        let finding = finding(&format!(
            "startingDeadlineSeconds is {deadline}, so each run is too late to start"
        ));
        return Some(
            finding
                .quote_all(event.map(event_line))
                .fix("raise startingDeadlineSeconds to 60 or more"),
        );
    }
    if let Some(event) = event {
        return Some(finding("its controller starts no run").quote(event_line(event)));
    }
    // A date that never comes is accepted, and only a schedule of five fields can name one.
    let is_impossible =
        schedule.split_whitespace().count() == 5 && next_after(cron, last?).is_none();
    if is_impossible {
        return Some(
            finding("its schedule names a date that never comes").fix("correct the schedule"),
        );
    }
    // Jobs are named by the minute, so a faster schedule still fires only once in each.
    let due = due.filter(|due| ask.since(Some(*due)) > 60 + REACTION)?;
    let finding = finding("a run is overdue").quote(format!("it was due at {due}"));
    Some(
        finding
            .fix("check startingDeadlineSeconds, and that kube-controller-manager runs")
            .inferred(),
    )
}
