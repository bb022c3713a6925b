//! A CronJobTrigger gives a CronJob whose pod calls the function.

use std::collections::BTreeMap;

use candor_api::CronJobTrigger;
use candor_api::calls::CRON_JOB_LABEL;
use serde_json::{Value, json};

use super::pods::{add_pull_secret, literal_variable, restricted, with_derived_defaults};
use super::resources::{Role, complete, reads};
use super::trigger::{bind, pace_schedule};
use super::{MANAGED_LABEL, Target, failure, function, inherited, key, shortened, trigger_labels};
use crate::json::merged;
use crate::key::{Key, Resource};
use crate::plan::{Cause, Child, Plan, Planner, Wish, World};

/// Kubernetes adds 11 characters for each Job.
const LONGEST_NAME: usize = 52;
/// A Job's deadline includes its pod's start, which a short timeout would not cover.
const SHORTEST_DEADLINE_SECONDS: u64 = 60;

impl Planner for CronJobTrigger {
    fn reads(&self) -> Vec<Key> {
        let pods = key(Resource::DEPLOYMENT, &self.metadata, &self.spec.function_name);
        let target = Target::reads(&self.metadata, &self.spec.function_name);
        target
            .into_iter()
            .chain(reads(self.namespace()))
            .chain([failure::reports_in(self.namespace()), pods])
            .collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let payload = self.spec.payload.as_ref().map(Value::to_string);
        if let Some(problem) = self.spec.check_size() {
            let cause = Cause::from(problem);
            return Plan { obstacle: Some(cause), keeps_others: true, ..Plan::default() };
        }
        let named = |after: &str| {
            key(
                Resource::CRON_JOB,
                &self.metadata,
                &shortened(format!("trigger-{after}"), LONGEST_NAME),
            )
        };
        let (ours, kubeless) = (named(self.name()), named(&self.spec.function_name));
        let function = key(Resource::FUNCTION, &self.metadata, &self.spec.function_name);
        let mut plan = Plan::default();
        if let Err(need) = bind(&mut plan, &function, world) {
            return Plan::needing(need);
        }
        match failure::of_trigger(&function, world) {
            Ok(Some(failure)) => failure.report(&mut plan),
            Ok(None) => {}
            Err(need) => return Plan::needing(need),
        }
        // Left in place, the CronJob that Kubeless named after the function would fire as well.
        if kubeless != ours {
            plan.children.push(Child { key: kubeless, wish: Wish::Absent });
        }
        match Target::find(world, &function) {
            Ok(target) => {
                let wish = Wish::Apply(cron_job(self, &ours.name, payload, &target, world));
                plan.children.push(Child { key: ours.clone(), wish });
                let annotations = function_annotations(self, world);
                let inputs = json!([target.port, target.timeout.as_secs(), annotations]);
                let pods = world.get(&world.key(Resource::DEPLOYMENT, &function.name));
                if let Err(need) = pace_schedule(&mut plan, &ours.name, &inputs, pods, world) {
                    return Plan::needing(need);
                }
            }
            Err(cause) => plan.obstacle = Some(cause),
        }
        plan
    }
}

fn cron_job(
    trigger: &CronJobTrigger,
    name: &str,
    payload: Option<String>,
    target: &Target,
    world: &World<'_>,
) -> Value {
    let url = function::url(&trigger.spec.function_name, trigger.namespace(), target.port);
    let deadline = (target.timeout.as_secs_f64().ceil() as u64).max(SHORTEST_DEADLINE_SECONDS);
    let metadata = json!({"labels": trigger_labels(&trigger.metadata), "annotations": inherited(trigger.metadata.annotations.as_ref())});
    let of_run = json!({"labels": {MANAGED_LABEL: "true", CRON_JOB_LABEL: name}});
    let mut pod_metadata = merged(of_run.clone(), metadata.clone());
    crate::json::remove(&mut pod_metadata["labels"], "created-by");
    crate::json::fill(&mut pod_metadata["annotations"], function_annotations(trigger, world));
    let mut pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "containers": [{
            "name": "trigger",
            "image": world.image,
            "command": ["/candor", "pod", "call", url, "--timeout", deadline.to_string(), "--trigger", trigger.name()],
            "env": payload.map(|payload| [literal_variable("CANDOR_PAYLOAD", &payload)]),
            "resources": complete(json!({}), Role::Trigger, &Value::Null, world),
            "securityContext": restricted(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }],
    });
    add_pull_secret(&mut pod, world);
    json!({
        "metadata": metadata,
        "spec": {
            "schedule": trigger.spec.schedule,
            "suspend": trigger.spec.suspend.then_some(true),
            "timeZone": trigger.spec.time_zone,
            "concurrencyPolicy": trigger.spec.concurrency_policy,
            "successfulJobsHistoryLimit": 3,
            "failedJobsHistoryLimit": 1,
            "jobTemplate": {"metadata": of_run, "spec": {
                "activeDeadlineSeconds": deadline,
                // A retry would run the handler twice for one firing.
                "backoffLimit": 0,
                "template": {"metadata": pod_metadata, "spec": with_derived_defaults(pod)},
            }},
        },
    })
}

/// As on Kubeless, the caller's pod has them too. A mesh's opt-out is among them, without which a
/// sidecar would keep the Job from ending.
fn function_annotations(trigger: &CronJobTrigger, world: &World<'_>) -> Value {
    let function =
        world.get(&key(Resource::FUNCTION, &trigger.metadata, &trigger.spec.function_name));
    let written = function.map(|it| it["metadata"]["annotations"].clone()).unwrap_or_default();
    let mut annotations: BTreeMap<String, String> =
        serde_json::from_value(written).unwrap_or_default();
    // These name the function's containers, and a pod that lacks those is refused.
    annotations.retain(|name, _| !name.starts_with("container."));
    inherited(Some(&annotations))
}
