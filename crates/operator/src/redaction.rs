//! Keeps the values of Secrets out of statuses, Events and the log.
//!
//! A program's output becomes evidence only through [`evidence`], and the API server's answers
//! become errors only through [`of_echo`].

use std::collections::BTreeMap;

use candor_api::LastWords;
use candor_why::{Evidence, secrets_of};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::key::{Resource, items, text};
use crate::server::Server;

const LISTS: [&str; 2] = ["/status/initContainerStatuses", "/status/containerStatuses"];
/// The reasons of Events and waiting containers whose message holds a command or its output.
const QUOTING: [&str; 8] = [
    "FailedPostStartHook",
    "FailedPreStopHook",
    "PostStartHookError",
    "PreStartHookError",
    "ProbeWarning",
    "RunContainerError",
    "StartError",
    "Unhealthy",
];
/// How the kubelet's own account of a failed probe begins.
const KUBELET_WORDS: [&str; 3] = ["Get \"", "HTTP probe failed", "dial tcp "];
/// How long a kubelet may take to bring a mounted Secret up to date.
const MOUNT_DELAY: SignedDuration = SignedDuration::from_secs(90);

/// By name. None for one that is gone or cannot be read.
type Secrets = BTreeMap<String, Option<Value>>;

/// Evidence of pods, each with its Events. It has the Secrets of every pod that has said anything,
/// so that the rules hide their values, and nothing that may hold a value which is not known.
pub(crate) async fn evidence(
    server: &Server,
    pods: Vec<(Value, Vec<Value>)>,
    now: Timestamp,
) -> Evidence {
    let (mut evidence, mut secrets) = (Evidence::new(now), Secrets::new());
    for (mut pod, mut events) in pods {
        if has_spoken(&pod, &events) {
            for name in Vec::from_iter(secrets_of(&pod)) {
                if !secrets.contains_key(name) {
                    let key = Resource::SECRET.key(text(&pod, "/metadata/namespace"), name);
                    let read = server.get(&key).await.inspect_err(|error| {
                        tracing::warn!(
                            namespace = key.namespace,
                            "{error}; a pod's output is not quoted"
                        );
                    });
                    secrets.insert(key.name, read.ok().flatten());
                }
            }
            withhold(&mut pod, &mut events, &secrets);
        }
        events.into_iter().chain([pod]).for_each(|object| evidence.add(object));
    }
    secrets.into_values().flatten().for_each(|secret| evidence.add(secret));
    evidence
}

/// An error's text, without the credentials among the variables of the object that was `sent`.
pub(crate) fn of_echo(message: &str, sent: &Value) -> String {
    fn collect(value: &Value, variables: &mut Vec<Value>) {
        variables.extend_from_slice(items(value, "/env"));
        let fields = value.as_object().into_iter().flat_map(|map| map.values());
        fields.chain(items(value, "")).for_each(|inner| collect(inner, variables));
    }
    let mut variables = Vec::new();
    collect(sent, &mut variables);
    candor_why::redacted(message, &variables)
}

fn states(pod: &Value) -> impl Iterator<Item = &Value> {
    let containers = LISTS.into_iter().flat_map(|list| items(pod, list));
    containers.flat_map(|container| [&container["state"], &container["lastState"]])
}

fn has_spoken(pod: &Value, events: &[Value]) -> bool {
    events.iter().any(is_quoting)
        || states(pod)
            .any(|it| it["terminated"]["message"].is_string() || is_quoting(&it["waiting"]))
}

fn is_quoting(note: &Value) -> bool {
    let message = text(note, "/message");
    let said = message.split_once(": ").map_or(message, |(_, said)| said);
    let is_start_error = note["reason"] == "Failed" && message.contains("exec: ");
    (is_start_error || QUOTING.contains(&text(note, "/reason")))
        && !KUBELET_WORDS.iter().any(|words| said.starts_with(words))
}

/// Takes out the output of each run that was given a Secret whose values of that time are unknown.
fn withhold(pod: &mut Value, events: &mut [Value], secrets: &Secrets) {
    let seen = pod.clone();
    let mut latest_doubt = None;
    for list in LISTS {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            // What the kubelet reports is about a container's latest run.
            let runs = ["/state/running", "/state/terminated", "/lastState/terminated"];
            let latest = runs.into_iter().find_map(|run| container.pointer(run));
            let latest = latest.filter(|run| run["exitCode"] != 0);
            latest_doubt = latest_doubt.or(latest.and_then(|run| doubt(&seen, run, secrets)));
            for path in ["/state/terminated", "/lastState/terminated", "/state/waiting"] {
                let Some(run) = container.pointer_mut(path) else { continue };
                let has_output =
                    run["message"].is_string() && (path != "/state/waiting" || is_quoting(run));
                if let Some(why) = doubt(&seen, run, secrets).filter(|_| has_output) {
                    run["message"] = json!(withheld(text(run, "/message"), &why, &seen));
                }
            }
        }
    }
    let Some(why) = latest_doubt else { return };
    for event in events.iter_mut().filter(|event| is_quoting(event)) {
        let message = text(event, "/message");
        event["message"] = json!(match message.split_once(" probe failed: ") {
            Some((kind, said)) if !kind.contains(' ') => {
                format!("{kind} probe failed: {}", withheld(said, &why, &seen))
            }
            _ => withheld("", &why, &seen),
        });
    }
}

/// Why the values that a run was given are not known, if they are not.
fn doubt(pod: &Value, run: &Value, secrets: &Secrets) -> Option<String> {
    let volumes = json!({"spec": {"volumes": pod["spec"]["volumes"]}});
    secrets_of(pod).find_map(|name| {
        let Some(Some(secret)) = secrets.get(name) else {
            return Some(format!("secret/{name} is absent or cannot be read"));
        };
        let changed = last_change(secret)
            .filter(|it| Some(*it) > time(pod, "/metadata/creationTimestamp"))?;
        let delay = if secrets_of(&volumes).any(|it| it == name) {
            MOUNT_DELAY
        } else {
            SignedDuration::ZERO
        };
        let started = time(run, "/startedAt");
        let is_later = started.is_some_and(|started| started.duration_since(changed) > delay);
        (!is_later).then(|| format!("secret/{name} has changed since"))
    })
}

/// When its values were last written. A new label or annotation of another manager does not count.
fn last_change(secret: &Value) -> Option<Timestamp> {
    let writes = items(secret, "/metadata/managedFields").iter();
    let of_values = writes
        .filter(|it| ["f:data", "f:stringData"].iter().any(|key| it["fieldsV1"][key].is_object()));
    of_values
        .map(|it| time(it, "/time"))
        .chain([time(secret, "/metadata/creationTimestamp")])
        .max()?
}

fn time(object: &Value, pointer: &str) -> Option<Timestamp> {
    text(object, pointer).parse().ok()
}

/// What stands in for some output. The code of Candor's own diagnosis is all that is kept.
fn withheld(output: &str, why: &str, pod: &Value) -> String {
    let note = format!("its output is not quoted, because {why}");
    let Ok(LastWords { code, .. }) = output.parse() else { return note };
    let (name, namespace) = (text(pod, "/metadata/name"), text(pod, "/metadata/namespace"));
    let fix = format!("read it with `kubectl describe pod/{name} -n {namespace}`");
    let (first, rest) = code.meaning().split_at(1);
    LastWords { code, summary: first.to_lowercase() + rest, evidence: vec![note], fix }.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> String {
        Timestamp::from_second(second).unwrap().to_string()
    }

    #[test]
    fn output_is_kept_only_while_the_values_that_it_may_hold_are_known() {
        let secret = |field: &str, second| {
            let write = json!({"time": at(second), "fieldsV1": {field: {}}});
            Some(json!({"metadata": {"creationTimestamp": at(0), "managedFields": [write]}}))
        };
        let variable = json!({"containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}]});
        let file = json!({"volumes": [{"secret": {"secretName": "db"}}]});
        // The pod was made at 100, and its container started at 200.
        for (spec, secret, is_kept) in [
            (&variable, secret("f:data", 100), true),
            (&file, secret("f:data", 100), true),
            (&variable, secret("f:data", 150), true),
            (&file, secret("f:data", 150), false),
            (&variable, secret("f:data", 200), false),
            (&variable, secret("f:stringData", 300), false),
            (&variable, secret("f:metadata", 300), true),
            (&variable, None, false),
        ] {
            let run = json!({"startedAt": at(200), "exitCode": 1, "message": "[InitFailed] hunter2\n> hunter2"});
            let mut pod = json!({
                "metadata": {"creationTimestamp": at(100)}, "spec": spec,
                "status": {"containerStatuses": [{"lastState": {"terminated": run}}]},
            });
            let mut events =
                ["Readiness probe failed: hunter2", "Readiness probe failed: dial tcp 10.0.0.1:80"]
                    .map(|message| json!({"reason": "Unhealthy", "message": message}));
            withhold(&mut pod, &mut events, &[("db".to_owned(), secret.clone())].into());
            let kept = [&pod, &events[0]].map(|it| it.to_string().contains("hunter2"));
            assert_eq!(kept, [is_kept; 2], "{spec} {secret:?}");
            assert!(
                pod.to_string().contains("[InitFailed]") && events[1].to_string().contains("dial")
            );
        }
    }

    #[test]
    fn an_error_repeats_no_credential_that_was_sent() {
        let env = json!([{"name": "DB_PASSWORD", "value": "correct-horse"}, {"name": "MODE", "value": "production"}]);
        let sent = json!({"spec": {"template": {"spec": {"containers": [{"env": env}]}}}});
        let said =
            of_echo("denied: correct-horse in production, at https://me:hunter2@a.example", &sent);
        assert_eq!(said, "denied: REDACTED in production, at https://me:REDACTED@a.example");
    }
}
