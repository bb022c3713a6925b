//! A container's spec and status, side by side.

use std::fmt;

use candor_api::messages::Delivery;
use serde_json::Value;

use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::Log;
use crate::object::Object;

/// A run of this many seconds ends a crash loop, for the kubelet's back-off too.
const STABLE: i64 = 600;

pub(in crate::rules) struct Container<'a> {
    pub(in crate::rules) pod: &'a Object,
    pub(in crate::rules) spec: &'a Value,
    pub(super) status: &'a Value,
    is_init: bool,
}

impl fmt::Display for Container<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let init = if self.is_init { "init " } else { "" };
        write!(formatter, "{init}container {:?}", self.name())
    }
}

impl<'a> Container<'a> {
    /// In the order in which they start.
    pub(in crate::rules) fn all(pod: &'a Object) -> Vec<Self> {
        let of = |specs, statuses, is_init| {
            pod.items(specs).iter().map(move |spec| {
                let status = pod.items(statuses).iter().find(|it| it["name"] == spec["name"]);
                Self { pod, spec, status: status.unwrap_or(&Value::Null), is_init }
            })
        };
        of("spec.initContainers", "status.initContainerStatuses", true)
            .chain(of("spec.containers", "status.containerStatuses", false))
            .collect()
    }

    pub(in crate::rules) fn name(&self) -> &'a str {
        self.spec.text("name")
    }

    /// Whether this is an init container that must end before the next starts, unlike a sidecar.
    pub(in crate::rules) fn blocks_start(&self) -> bool {
        self.is_init && self.spec.text("restartPolicy") != "Always"
    }

    pub(super) fn is_init(&self) -> bool {
        self.is_init
    }

    /// Whether it has variables or files that can change while the pod's spec does not.
    pub(super) fn reads_config(&self) -> bool {
        let is_reference =
            |it: &Value| it.has("valueFrom.secretKeyRef") || it.has("valueFrom.configMapKeyRef");
        // Kubernetes mounts the account's token, and Candor's own volumes go with the revision.
        let is_fixed = |volume: &Value| {
            let name = volume.text("name");
            volume["emptyDir"].is_object()
                || volume["downwardAPI"].is_object()
                || name.starts_with("kube-api-access-")
                || name.starts_with("candor-")
        };
        let is_mounted = |volume: &&Value| {
            self.spec.items("volumeMounts").iter().any(|mount| mount["name"] == volume["name"])
        };
        !self.spec.items("envFrom").is_empty()
            || self.spec.items("env").iter().any(is_reference)
            || !self.pod.items("spec.volumes").iter().filter(is_mounted).all(is_fixed)
    }

    /// Whether exiting with 0 is what it is meant to do.
    pub(super) fn may_finish(&self) -> bool {
        self.blocks_start() || matches!(self.pod.text("spec.restartPolicy"), "Never" | "OnFailure")
    }

    pub(in crate::rules) fn is_running(&self) -> bool {
        self.status.has("state.running")
    }

    pub(super) fn has_run(&self) -> bool {
        self.is_running() || self.status.has("state.terminated") || self.restarts() > 0
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.may_finish() && self.status.number("state.terminated.exitCode") == Some(0)
    }

    pub(super) fn is_done_or_ready(&self) -> bool {
        self.has_succeeded() || (self.status.is("ready") && !self.blocks_start())
    }

    pub(super) fn waiting_reason(&self) -> &'a str {
        self.status.text("state.waiting.reason")
    }

    pub(super) fn waiting_message(&self) -> &'a str {
        self.status.text("state.waiting.message")
    }

    pub(in crate::rules) fn restarts(&self) -> i64 {
        self.status.count("restartCount")
    }

    pub(super) fn uptime(&self, ask: &Inquiry) -> i64 {
        ask.since(self.status.time("state.running.startedAt"))
    }

    /// How its last run ended, if it is failing. Null when the kubelet has forgotten that run.
    ///
    /// A container in a crash loop may be running, and even ready, at any one moment. It counts as
    /// failing until it has clearly outlived the run before.
    pub(in crate::rules) fn failed_run(&self, ask: &Inquiry) -> Option<&'a Value> {
        // A trigger's consumer exits on purpose, to report a change.
        let is_report = |run: &Value| Delivery::from_report(run.text("message")).is_some();
        self.ended_run(ask).filter(|run| !is_report(run))
    }

    fn ended_run(&self, ask: &Inquiry) -> Option<&'a Value> {
        let is_sidecar_of_ended_pod = self.is_init && !self.blocks_start() && self.pod.has_ended();
        if self.has_succeeded() || is_sidecar_of_ended_pod {
            return None;
        }
        if self.status.has("state.terminated") {
            return Some(self.status.at("state.terminated"));
        }
        let last = self.status.at("lastState.terminated");
        if !self.is_running() {
            let is_failing =
                matches!(self.waiting_reason(), "CrashLoopBackOff" | "RunContainerError");
            return (is_failing || last.count("exitCode") != 0).then_some(last);
        }
        if self.restarts() == 0 || (self.may_finish() && last.number("exitCode") == Some(0)) {
            return None;
        }
        let uptime = self.uptime(ask);
        let lasted = match (last.time("startedAt"), last.time("finishedAt")) {
            (Some(start), Some(end)) => end.as_second() - start.as_second(),
            _ => (ask.since(self.pod.time("status.startTime")) - uptime) / self.restarts(),
        };
        let is_failing = if self.blocks_start() {
            uptime <= 2 * lasted + 30
        } else if self.status.is("ready") {
            self.restarts() > 1 && lasted < STABLE && uptime <= lasted + lasted / 4 + 3
        } else {
            lasted < STABLE && uptime <= 2 * lasted + 15
        };
        is_failing.then_some(last)
    }

    pub(in crate::rules) fn log<'e>(&self, ask: &Inquiry<'e>, previous: bool) -> Log<'e> {
        Log::new(ask.log(self.pod, self.name(), previous))
    }

    /// The pod's events about this container, the newest first.
    pub(super) fn events<'e>(&self, ask: &Inquiry<'e>, reason: &str) -> Vec<&'e Object> {
        let field = format!("{{{}}}", self.name());
        let mut events = ask.events(self.pod);
        events.retain(|event| {
            event.text("reason") == reason
                && event.text("involvedObject.fieldPath").ends_with(&field)
        });
        events
    }

    /// Its command, arguments and literal variables. For searching only, as they may hold secrets.
    pub(in crate::rules) fn invocation(&self) -> String {
        let values = self.spec.items("env").iter().map(|variable| variable.text("value"));
        join(self.spec.texts("command").chain(self.spec.texts("args")).chain(values), " ")
    }

    pub(in crate::rules) fn declared_ports(&self) -> impl Iterator<Item = i64> + use<'a> {
        self.spec.items("ports").iter().filter_map(|port| port.number("containerPort"))
    }

    /// A setting of its securityContext, or else of the pod's.
    pub(super) fn security(&self, field: &str) -> &'a Value {
        let own = &self.spec["securityContext"][field];
        if own.is_null() { &self.pod.at("spec.securityContext")[field] } else { own }
    }
}
