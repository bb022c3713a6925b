//! A function's pod: a stock image, into which an init container copies Candor and the code.

use candor_api::calls::{FAILING_KEY, NODE_VARIABLE, STATUS_FOLDER, STATUS_VOLUME};
use candor_api::model::stop::LONGEST_LINGER;
use candor_api::{Function, FunctionSpec};
use serde_json::{Value, json};

use super::{Ports, Source, selector};
use crate::json::{fill, map_at, merged, unique_by};
use crate::key::{items, text};
use crate::kinds::pods::{
    BINARY, RUN_FOLDER, add_pull_secret, literal_variable, runtime_variables, security_context,
};
use crate::kinds::resources::{Role, complete};
use crate::plan::World;

const CODE: &str = "/kubeless";
const HANDLERS: [&str; 4] = ["exec", "grpc", "httpGet", "tcpSocket"];
/// Covers the time that a pod keeps accepting calls after SIGTERM, and sending the last answer.
const GRACE_MARGIN_SECONDS: u64 = LONGEST_LINGER.as_secs() + 5;

/// Completes the pod spec that the user wrote.
pub(super) fn spec(
    function: &Function,
    source: Option<&Source<'_>>,
    mut pod: Value,
    ports: &Ports,
    world: &World<'_>,
) -> Value {
    let mut containers = items(&pod, "/containers").to_vec();
    let written = if containers.is_empty() { json!({}) } else { containers.remove(0) };
    let mut main = serving_container(function, written, ports);
    // As on Kubeless, an init container without an image only carries resources.
    let (mut init, resources_only): (Vec<_>, Vec<_>) = items(&pod, "/initContainers")
        .iter()
        .cloned()
        .partition(|container| !text(container, "/image").is_empty());

    if let Some(source) = source {
        add_runtime(function, &mut main, &pod, world);
        let resources =
            resources_only.first().map_or(json!({}), |first| map_at(first, "/resources"));
        let resources = complete(resources, Role::Install, &pod, world);
        let (mut prepare, mut install) =
            init_containers(function, source, &main, &resources, world);
        let for_store = source.pin(&mut prepare, install.as_mut(), world);
        init.splice(0..0, [prepare].into_iter().chain(install));
        let status = add_reporting(function, &mut main);
        let volumes =
            items(&pod, "/volumes").iter().cloned().chain(volumes(source)).chain([status]);
        let volumes = volumes.chain(for_store.into_iter().flatten());
        pod["volumes"] = json!(unique_by("name", volumes));
        add_pull_secret(&mut pod, world);
        fill(&mut pod, json!({"securityContext": {"fsGroup": 1000}}));
    }
    if pod["affinity"].is_null() {
        pod["affinity"] = spread_over_nodes(function);
    }
    containers.insert(0, main);
    pod["containers"] = json!(containers);
    pod["initContainers"] = json!((!init.is_empty()).then_some(init));
    merged(
        pod,
        json!({"terminationGracePeriodSeconds": function.spec.timeout().as_secs() + GRACE_MARGIN_SECONDS}),
    )
}

/// Kubeless's default, so that the loss of a node seldom takes all of a function's pods.
fn spread_over_nodes(function: &Function) -> Value {
    let term = json!({"labelSelector": {"matchLabels": selector(function)}, "topologyKey": "kubernetes.io/hostname"});
    let preferred = [json!({"weight": 100, "podAffinityTerm": term})];
    json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}})
}

/// What Kubeless's contract gives any function, also one with an image of its own.
fn serving_container(function: &Function, mut container: Value, ports: &Ports) -> Value {
    container["name"] = json!(function.name());
    let contract = function.spec.contract(ports.container, CODE);
    let contract = contract.iter().map(|(name, value)| literal_variable(name, value));
    container["env"] =
        json!(unique_by("name", items(&container, "/env").iter().cloned().chain(contract)));

    let mut declared = items(&container, "/ports").to_vec();
    if !declared.iter().any(|port| port["containerPort"] == ports.container) {
        declared.push(json!({"containerPort": ports.container, "name": ports.container_name}));
    }
    container["ports"] =
        declared.into_iter().map(|port| merged(port, json!({"protocol": "TCP"}))).collect();

    let health = json!({"httpGet": {"path": "/healthz", "port": ports.container}});
    fill(
        &mut container,
        json!({"readinessProbe": {}, "terminationMessagePolicy": "FallbackToLogsOnError"}),
    );
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        // A probe that only tunes the timing asks /healthz.
        if let Some(probe) =
            container.get_mut(name).filter(|probe| HANDLERS.iter().all(|key| probe[key].is_null()))
        {
            fill(probe, health.clone());
            if name == "readinessProbe" {
                fill(
                    probe,
                    json!({"periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 3}),
                );
            }
        }
    }
    container
}

fn add_runtime(function: &Function, container: &mut Value, pod: &Value, world: &World<'_>) {
    let ours = runtime_variables(world).into_iter();
    container["env"] =
        json!(unique_by("name", ours.chain(items(container, "/env").iter().cloned())));

    let mounts = [("candor-tmp", "/tmp"), ("candor-code", CODE), ("candor-run", RUN_FOLDER)];
    let mounts = mounts.into_iter().map(|(name, path)| json!({"name": name, "mountPath": path}));
    container["volumeMounts"] = json!(unique_by(
        "mountPath",
        mounts.chain(items(container, "/volumeMounts").iter().cloned())
    ));

    container["image"] = json!(world.settings.runtime_image(&function.spec.runtime()));
    container["resources"] = complete(map_at(container, "/resources"), Role::Function, pod, world);
    container["securityContext"] = security_context(map_at(container, "/securityContext"), pod);
    fill(container, json!({"command": [BINARY, "pod", "serve"]}));
}

/// Lets the container report that its calls fail, and gives the volume by which it is answered.
fn add_reporting(function: &Function, container: &mut Value) -> Value {
    let address = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "status.hostIP"}});
    for (list, key, item) in [
        ("env", "name", json!({"name": NODE_VARIABLE, "valueFrom": address})),
        ("volumeMounts", "mountPath", json!({"name": STATUS_VOLUME, "mountPath": STATUS_FOLDER})),
    ] {
        let earlier = items(&container[list], "").iter().cloned();
        container[list] = json!(unique_by(key, earlier.chain([item])));
    }
    let key = json!({"key": FAILING_KEY, "path": FAILING_KEY});
    json!({"name": STATUS_VOLUME, "configMap": {"name": function.name(), "items": [key], "optional": true}})
}

/// They see the variables and volumes that the function does, since those may hold credentials.
fn init_containers(
    function: &Function,
    source: &Source<'_>,
    main: &Value,
    resources: &Value,
    world: &World<'_>,
) -> (Value, Option<Value>) {
    let container = |step: &str, image: &Value, command: Vec<String>| {
        let name = if function.name() == step { format!("candor-{step}") } else { step.to_owned() };
        let mut container =
            json!({"name": name, "image": image, "command": command, "resources": resources});
        for shared in
            ["env", "envFrom", "securityContext", "terminationMessagePolicy", "volumeMounts"]
        {
            container[shared] = main[shared].clone();
        }
        container
    };
    let mut prepare = container("prepare", &json!(world.image), prepare_command(&function.spec));
    if let Some(mounts) = prepare["volumeMounts"].as_array_mut() {
        mounts.push(
            json!({"name": "candor-source", "mountPath": "/candor-source", "readOnly": true}),
        );
    }
    let install = source.may_have_dependencies().then(|| {
        let install = container(
            "install",
            &main["image"],
            [BINARY, "pod", "install"].map(String::from).into(),
        );
        merged(install, json!({"imagePullPolicy": main["imagePullPolicy"]}))
    });
    (prepare, install)
}

/// The revision is in the template, so a change of code rolls the pods.
fn prepare_command(spec: &FunctionSpec) -> Vec<String> {
    let content_type = spec.function_content_type.clone().unwrap_or_else(|| "text".to_owned());
    let flags = [
        ("content-type", Some(content_type)),
        ("checksum", spec.checksum.clone()),
        ("revision", Some(spec.revision())),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?.replace('$', "$$"))));
    ["/candor", "pod", "prepare"].map(String::from).into_iter().chain(flags).collect()
}

fn volumes(source: &Source<'_>) -> Vec<Value> {
    let scratch = ["candor-code", "candor-run", "candor-tmp"]
        .map(|name| json!({"name": name, "emptyDir": {}}));
    let source = json!({"name": "candor-source", "configMap": {"name": source.name}});
    scratch.into_iter().chain([source]).collect()
}
