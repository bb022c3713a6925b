//! A NATSTrigger gives a Deployment whose pod consumes the topic and calls the functions.
//!
//! That pod has no right to the API, and we never connect to a broker. So it tells what the broker
//! can promise in termination messages, and what is wrong in the output of its readiness probe.

use candor_api::messages::{Delivery, SECRET_URL, Subscription, is_among};
use candor_api::{Code, NatsTrigger};
use serde_json::{Value, json};

use super::gateway::SECRET_POLL;
use super::pods::{
    RUN_FOLDER, add_pull_secret, literal_variable, restricted, with_derived_defaults,
};
use super::resources::{Role, complete, reads};
use super::trigger::pace_consumer;
use super::{MANAGED_LABEL, Target, function, inherited, key, shortened, trigger_labels};
use crate::json::{merged, remove};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, Child, Need, Plan, Planner, Wish, World};

const LABEL: &str = "candor.run/consumer";
/// It is also the value of a label.
const LONGEST_NAME: usize = 63;
const CREDENTIALS: &str = "/candor-credentials";
/// To settle the last calls with the broker.
const SECONDS_TO_SETTLE: u64 = 30;

impl Planner for NatsTrigger {
    fn reads(&self) -> Vec<Key> {
        Target::reads(&self.metadata, "").into_iter().chain(reads(self.namespace())).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let subscription = subscription(self, world);
        if subscription.recipients.is_empty() {
            let cause = Cause::lasting(
                Code::FunctionMissing,
                format_args!(
                    "no Function in the namespace {} has the labels of spec.functionSelector",
                    self.namespace().unwrap_or_default()
                ),
                "deploy the function, or correct the selector",
            );
            return Plan { obstacle: Some(cause), ..Plan::default() };
        }
        match check_recipient(self, world) {
            Ok(None) => {}
            // A consumer that runs already has the Secret and the address that it had before.
            Ok(Some(cause)) => {
                let (obstacle, look_again) = (Some(cause), Some(SECRET_POLL));
                return Plan { obstacle, look_again, keeps_others: true, ..Plan::default() };
            }
            Err(need) => return Plan::needing(need),
        }
        let name = shortened(format!("nats-trigger-{}", self.name()), LONGEST_NAME);
        let pods = match world.fresh_pods(format!("{LABEL}={name}")) {
            Ok(pods) => pods,
            Err(need) => return Plan::needing(need),
        };
        let mut plan = Plan::default();
        let functions = Vec::from_iter(subscription.recipients.iter().map(|it| &it.name));
        plan.status.insert("functions".into(), json!(functions));
        if let Some((time, delivery)) = latest_report(pods, &world.parent["status"]["delivery"]) {
            plan.warnings = delivery.warnings(&subscription);
            plan.status
                .insert("delivery".into(), merged(json!(delivery), json!({"reportedAt": time})));
        }
        plan.children.push(Child {
            key: key(Resource::DEPLOYMENT, &self.metadata, &name),
            wish: Wish::Apply(deployment(self, &name, &subscription, world)),
        });
        let recipients = subscription.recipients.iter().map(|it| (&it.url, it.timeout.as_secs()));
        let inputs = json!([world.settings.nats_url(), Vec::from_iter(recipients)]);
        pace_consumer(&mut plan, &name, &inputs, world).map_or_else(Plan::needing, |()| plan)
    }
}

/// Whoever writes a trigger need have no right to its Secret. So a Secret goes only to the
/// cluster's broker, or to one that the Secret itself names.
fn check_recipient(trigger: &NatsTrigger, world: &World<'_>) -> Result<Option<Cause>, Need> {
    let foreign = trigger.spec.url.as_ref().filter(|url| !is_among(url, world.settings.nats_url()));
    let Some((url, name)) = foreign.zip(trigger.spec.credentials_secret.as_ref()) else {
        return Ok(None);
    };
    let secret = key(Resource::SECRET, &trigger.metadata, name);
    let why = match world
        .fresh(&secret)?
        .map(|it| text(&it["metadata"]["annotations"][SECRET_URL], ""))
    {
        Some(allowed) if is_among(url, allowed) => return Ok(None),
        Some(_) => format!("its annotation {SECRET_URL} does not name that broker"),
        None => "it does not exist".to_owned(),
    };
    // The address is the trigger's author's, and the command is for someone with more rights.
    let is_plain = url.chars().all(|c| c.is_ascii_alphanumeric() || ":/.,-_".contains(c));
    Ok(Some(Cause::lasting(
        Code::ConfigMissing,
        format_args!("{secret} is not sent to the broker of spec.url, because {why}"),
        format_args!(
            "if that broker is to have it: kubectl annotate --overwrite {secret} -n {} {SECRET_URL}={}",
            secret.namespace,
            if is_plain { url } else { "URL" }
        ),
    )))
}

fn subscription(trigger: &NatsTrigger, world: &World<'_>) -> Subscription {
    let [functions, services] = Target::reads(&trigger.metadata, "").map(|all| world.all(&all));
    let is_selected = |function: &&Value| {
        serde_json::from_value(function["metadata"].clone())
            .is_ok_and(|it| trigger.spec.selects(&it))
    };
    let selected = functions.iter().filter(is_selected).map(|function| {
        let name = text(function, "/metadata/name");
        let service = services.iter().find(|service| service["metadata"]["name"] == name);
        let Target { port, timeout } = Target::of(function, service);
        (name.to_owned(), function::url(name, trigger.namespace(), port), timeout)
    });
    trigger.subscription(trigger.spec.url.as_deref().unwrap_or(world.settings.nats_url()), selected)
}

/// The status takes part, since a container's later end overwrites its report.
fn latest_report<'a>(pods: &'a [Value], recorded: &'a Value) -> Option<(&'a str, Delivery)> {
    let containers = pods.iter().flat_map(|pod| {
        ["/status/initContainerStatuses", "/status/containerStatuses"].map(|list| items(pod, list))
    });
    let ends = containers
        .flatten()
        .flat_map(|it| ["lastState", "state"].map(|run| &it[run]["terminated"]));
    let reports = ends.filter_map(|end| {
        Some((text(end, "/finishedAt"), Delivery::from_report(text(end, "/message"))?))
    });
    let earlier = Delivery::from_report(&recorded.to_string());
    let earlier = earlier.map(|delivery| (text(recorded, "/reportedAt"), delivery));
    earlier.into_iter().chain(reports).max_by_key(|(time, _)| *time)
}

fn deployment(
    trigger: &NatsTrigger,
    name: &str,
    subscription: &Subscription,
    world: &World<'_>,
) -> Value {
    let mut volumes = vec![json!({"name": "run", "emptyDir": {}})];
    let mut mounts = vec![json!({"name": "run", "mountPath": RUN_FOLDER})];
    let mut env = vec![literal_variable("CANDOR_SUBSCRIPTION", &json!(subscription).to_string())];
    if let Some(secret) = &trigger.spec.credentials_secret {
        volumes.push(json!({"name": "credentials", "secret": {"secretName": secret}}));
        mounts.push(json!({"name": "credentials", "mountPath": CREDENTIALS, "readOnly": true}));
        env.push(literal_variable("CANDOR_CREDENTIALS", CREDENTIALS));
    }
    let command = |step| json!(["/candor", "pod", "nats", step, RUN_FOLDER]);
    let container = |step| {
        json!({
            "name": step,
            "image": world.image,
            "command": command(step),
            "env": env,
            "volumeMounts": mounts,
            "resources": complete(json!({}), Role::Trigger, &Value::Null, world),
            "securityContext": restricted(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    };
    let probe = json!({"exec": {"command": command("ready")}, "periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": 2});
    let longest_call = subscription.recipients.iter().map(|it| it.timeout.as_secs()).max();
    let mut pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": longest_call.unwrap_or(0).saturating_add(SECONDS_TO_SETTLE),
        "volumes": volumes,
        "initContainers": [container("survey")],
        "containers": [merged(container("consume"), json!({"readinessProbe": probe}))],
    });
    add_pull_secret(&mut pod, world);
    let labels = trigger_labels(&trigger.metadata);
    let annotations = inherited(trigger.metadata.annotations.as_ref());
    let mut pod_labels = merged(json!({LABEL: name, MANAGED_LABEL: "true"}), labels.clone());
    remove(&mut pod_labels, "created-by");
    json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {
            "selector": {"matchLabels": {LABEL: name}},
            // On core NATS, what is published while nobody subscribes is lost.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {
                "metadata": {"labels": pod_labels, "annotations": annotations},
                "spec": with_derived_defaults(pod),
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_report_holds_even_once_it_is_overwritten() {
        let end = |time: &str, message: &str| json!({"terminated": {"finishedAt": time, "message": message}});
        let pod = |last: Value| {
            let first = end("T1", r#"{"guarantee": "AtMostOnce"}"#);
            [
                json!({"status": {"initContainerStatuses": [{"state": first}], "containerStatuses": [{"lastState": last}]}}),
            ]
        };
        let stored = json!({"guarantee": "AtLeastOnce", "stream": "S", "partial": false, "reportedAt": "T2"});
        let time =
            |pods: &[Value], recorded| latest_report(pods, recorded).map(|it| it.0.to_owned());
        assert_eq!(time(&[], &Value::Null), None);
        assert_eq!(time(&pod(Value::Null), &Value::Null).unwrap(), "T1");
        assert_eq!(time(&pod(end("T2", &stored.to_string())), &Value::Null).unwrap(), "T2");
        assert_eq!(time(&pod(end("T3", "killed")), &stored).unwrap(), "T2");
    }
}
