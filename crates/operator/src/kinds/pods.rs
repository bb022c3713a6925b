//! What the pods of every kind share.

use serde_json::{Value, json};

use crate::json::{fill, merged, remove, unique_by};
use crate::key::{items, text};
use crate::plan::World;

/// Where an init container puts Candor, for a stock image to run.
pub(super) const RUN_FOLDER: &str = "/candor-run";
pub(super) const BINARY: &str = "/candor-run/candor";

/// A variable whose value the kubelet must not expand: it reads `$(NAME)` as a reference.
pub(super) fn literal_variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

/// What the `restricted` Pod Security level asks of a container, with Kubeless's user.
pub(super) fn restricted() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": 1000,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// States the defaults that the server derives from other fields. It fills them in only once, so
/// they would outlast an edit of the image or the removal of the service account.
pub(super) fn with_derived_defaults(mut pod: Value) -> Value {
    for list in ["containers", "initContainers"] {
        for container in pod[list].as_array_mut().into_iter().flatten() {
            let (name, digest) = match text(container, "/image").split_once('@') {
                Some((name, _)) => (name, true),
                None => (text(container, "/image"), false),
            };
            let tag = name.rsplit('/').next().and_then(|last| last.split_once(':'));
            let floats = tag.map_or(!digest, |(_, tag)| tag == "latest");
            fill(
                container,
                json!({"imagePullPolicy": if floats { "Always" } else { "IfNotPresent" }}),
            );
        }
    }
    let names = ["serviceAccountName", "serviceAccount"];
    let account = names.iter().find_map(|name| {
        pod[name].as_str().filter(|account| !account.is_empty()).map(str::to_owned)
    });
    names.iter().for_each(|name| pod[name] = json!(account));
    pod
}

/// The restricted level, wherever the user has not chosen otherwise.
pub(super) fn security_context(written: Value, pod: &Value) -> Value {
    let (mut defaults, pod) = (restricted(), &pod["securityContext"]);
    for key in pod.as_object().into_iter().flat_map(|pod| pod.keys()) {
        remove(&mut defaults, key);
    }
    if written.get("runAsUser").unwrap_or(&pod["runAsUser"]) == 0 {
        remove(&mut defaults, "runAsNonRoot");
    }
    if written["privileged"] == true {
        remove(&mut defaults, "allowPrivilegeEscalation");
    }
    merged(written, defaults)
}

/// What Candor needs in order to install dependencies in a stock image.
pub(super) fn runtime_variables(world: &World<'_>) -> Vec<Value> {
    let installer_env = world.settings.installer_env();
    let installer_env = (!installer_env.is_empty()).then(|| json!(installer_env).to_string());
    let variables = [
        ("HOME", Some("/tmp")),
        ("CANDOR_CACHE_DIR", Some("/candor-run/cache")),
        ("CANDOR_INSTALLER_ENV", installer_env.as_deref()),
    ];
    variables.into_iter().filter_map(|(name, value)| Some(literal_variable(name, value?))).collect()
}

/// Lets a pod pull Candor's own image.
pub(super) fn add_pull_secret(pod: &mut Value, world: &World<'_>) {
    let ours = world.settings.pull_secret().map(|name| json!({"name": name}));
    let secrets = unique_by("name", items(pod, "/imagePullSecrets").iter().cloned().chain(ours));
    pod["imagePullSecrets"] = json!((!secrets.is_empty()).then_some(secrets));
}
