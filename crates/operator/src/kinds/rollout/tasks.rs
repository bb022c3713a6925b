//! What hooks and Custom strategies do: run a pod, or set tags.

use candor_api::revision::{POD_FOR, Step};
use candor_api::rollout::{ExecNewPod, FailurePolicy, Hook, Strategy, StreamTag};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::revision::Controller;
use super::state::{End, Task, stage};
use crate::apply::is_ending;
use crate::json::{merged, remove};
use crate::key::{items, text};

/// The account that OpenShift gives a Custom strategy. The namespace's owner makes it.
const DEPLOYER: &str = "deployer";
const STEPS: [Step; 4] = [Step::PreHook, Step::MidHook, Step::PostHook, Step::Custom];

pub(super) fn pod_name(revision: &str, step: Step) -> String {
    stage(step).map_or_else(|| format!("{revision}-deploy"), |stage| stage.pod_name(revision))
}

pub(super) fn end(pod: &Value) -> Option<End> {
    match text(pod, "/status/phase") {
        "Succeeded" => Some(End::Succeeded),
        "Failed" => Some(End::Failed),
        _ => None,
    }
}

pub(super) fn read(revision: &str, pod: &Value) -> Option<Task> {
    let name = text(pod, "/metadata/name");
    let step = STEPS.into_iter().find(|step| pod_name(revision, *step) == name)?;
    let created = text(pod, "/metadata/creationTimestamp").parse().map_or(0, Timestamp::as_second);
    // A mesh's proxy may keep the pod running after the work is done.
    let own = items(pod, "/status/containerStatuses")
        .iter()
        .find(|status| status["name"] == pod["spec"]["containers"][0]["name"]);
    let exit = own.and_then(|status| status["state"]["terminated"]["exitCode"].as_i64());
    let end = match exit {
        Some(0) => Some(End::Succeeded),
        Some(_) if pod["spec"]["restartPolicy"] == "Never" => Some(End::Failed),
        _ => end(pod),
    };
    Some(Task { step, created, end, is_leaving: is_ending(pod) })
}

pub(super) fn pod(revision: Controller<'_>, strategy: &Strategy, step: Step) -> Value {
    let template = &revision.template()["spec"];
    let hook = stage(step).and_then(|stage| strategy.hook(stage));
    let mut spec = match hook.and_then(|hook| hook.exec_new_pod.as_ref()) {
        Some(action) => hook_pod(template, action),
        None => custom_pod(strategy),
    };
    let retries = hook.is_some_and(|hook| hook.failure_policy() == FailurePolicy::Retry);
    spec["restartPolicy"] = json!(if retries { "OnFailure" } else { "Never" });
    spec["terminationGracePeriodSeconds"] = json!(10);
    for field in ["nodeSelector", "imagePullSecrets", "securityContext"] {
        spec[field] = template[field].clone();
    }

    let container = &mut spec["containers"][0];
    container["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    let ours = [
        json!({"name": "OPENSHIFT_DEPLOYMENT_NAME", "value": revision.name()}),
        json!({"name": "OPENSHIFT_DEPLOYMENT_NAMESPACE", "value": revision.key().namespace}),
    ];
    container["env"] = json!(overridden(items(container, "/env"), &ours));
    let labels = merged(json!({POD_FOR: revision.name()}), json!(strategy.labels));
    let annotations = json!({"openshift.io/deployment.name": revision.name()});
    let annotations = merged(annotations, json!(strategy.annotations));
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

fn hook_pod(template: &Value, action: &ExecNewPod) -> Value {
    let model = container(template, action.container_name.as_deref());
    let listed = |list: &[Value]| -> Vec<Value> {
        let is_listed = |it: &&Value| action.volumes.iter().any(|name| it["name"] == *name);
        list.iter().filter(is_listed).cloned().collect()
    };
    let mut container = json!({
        "name": "lifecycle",
        "command": action.command,
        "env": overridden(items(model, "/env"), &action.env),
        "volumeMounts": listed(items(model, "/volumeMounts")),
    });
    for field in ["image", "imagePullPolicy", "resources", "workingDir", "securityContext"] {
        container[field] = model[field].clone();
    }
    // The pod has none of the template's resource claims.
    remove(&mut container["resources"], "claims");
    json!({"containers": [container], "volumes": listed(items(template, "/volumes"))})
}

fn custom_pod(strategy: &Strategy) -> Value {
    let params = strategy.custom_params.clone().unwrap_or_default();
    let container = json!({
        "name": "deployment",
        "image": params.image,
        "command": params.command,
        "env": params.environment,
        "resources": strategy.resources,
        // What the `restricted` Pod Security level asks, less the user, which is the image's affair.
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    json!({"containers": [container], "serviceAccountName": DEPLOYER})
}

fn container<'a>(pod: &'a Value, name: Option<&str>) -> &'a Value {
    let mut all = items(pod, "/containers").iter();
    all.find(|it| name.is_none_or(|name| it["name"] == name)).unwrap_or(&Value::Null)
}

/// A value is replaced where it stands, since later variables may refer to it.
fn overridden(variables: &[Value], winners: &[Value]) -> Vec<Value> {
    let mut variables = variables.to_vec();
    for winner in winners {
        match variables.iter_mut().rfind(|variable| variable["name"] == winner["name"]) {
            Some(variable) => variable.clone_from(winner),
            None => variables.push(winner.clone()),
        }
    }
    variables
}

/// The tags that a hook sets, each with its image.
pub(super) fn tags<'a>(revision: Controller<'a>, hook: &'a Hook) -> Vec<(StreamTag<'a>, &'a str)> {
    let image = |name| revision.image(container(&revision.template()["spec"], name));
    let tags = hook.tag_images.iter();
    tags.map(|it| (it.to.stream_tag(), image(it.container_name.as_deref()))).collect()
}

/// A stream's `spec.tags`, with one of them pointing at `image`.
pub(super) fn retagged(tags: &[Value], tag: &str, image: &str) -> Vec<Value> {
    let earlier = tags.iter().find(|it| it["name"] == tag).cloned();
    let mut entry = earlier.unwrap_or_else(|| json!({"name": tag}));
    entry["from"] = json!({"kind": "DockerImage", "name": image});
    overridden(tags, &[entry])
}
