//! A predictor's pods, and Candor's own containers in them.

use candor_api::SeldonDeployment;
use candor_api::model::{Graph, PodLayout, Predictor};
use serde_json::{Value, json};

use super::PORTS;
use super::unit::Place;
use crate::json::{map_at, merged, unique_by};
use crate::key::{items, text};
use crate::kinds::pods::{add_pull_secret, literal_variable, restricted};
use crate::kinds::resources::{Role, complete};
use crate::plan::{Cause, World};

pub(super) const EXECUTOR: &str = "seldon-container-engine";

/// What the units' containers need of their pod.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) init_containers: Vec<Value>,
    pub(super) sidecars: Vec<Value>,
    pub(super) volumes: Vec<Value>,
}

pub(super) fn for_units(
    model: &SeldonDeployment,
    predictor: &Predictor,
    graph: &Graph,
    layout: &PodLayout<'_>,
    has_executor: bool,
    world: &World<'_>,
) -> Result<Value, Cause> {
    let mut pod = map_at(&json!(layout.component.map(|component| &component.spec)), "");
    let (mut needs, mut containers, nodes) = (Needs::default(), Vec::new(), graph.root.all());
    for container in &layout.containers {
        let written = container.written.cloned().unwrap_or_else(|| json!({"name": container.name}));
        let node = nodes.iter().find(|node| node.name == container.name);
        containers.push(match container.unit.zip(node) {
            Some((unit, node)) => {
                Place { model, predictor, graph, unit, node, container, pod: &pod, world }
                    .container(written, &mut needs)?
            }
            None => written,
        });
    }
    // A container that the user wrote under a sidecar's name customises it.
    for sidecar in needs
        .sidecars
        .into_iter()
        .chain(has_executor.then(|| executor(model, predictor, graph, world)))
    {
        match containers.iter_mut().find(|container| container["name"] == sidecar["name"]) {
            Some(written) => *written = merged(written.take(), sidecar),
            None => containers.push(sidecar),
        }
    }
    let account = layout
        .containers
        .iter()
        .find_map(|container| container.unit?.service_account_name.as_ref());
    let init: Vec<_> =
        items(&pod, "/initContainers").iter().cloned().chain(needs.init_containers).collect();
    let volumes =
        unique_by("name", needs.volumes.into_iter().chain(items(&pod, "/volumes").iter().cloned()));
    pod["containers"] = json!(containers);
    pod["initContainers"] = json!((!init.is_empty()).then_some(init));
    pod["volumes"] = json!((!volumes.is_empty()).then_some(volumes));
    add_pull_secret(&mut pod, world);
    Ok(merged(pod, json!({"serviceAccountName": account})))
}

pub(super) fn for_executor(
    model: &SeldonDeployment,
    predictor: &Predictor,
    graph: &Graph,
    world: &World<'_>,
) -> Value {
    alone(executor(model, predictor, graph, world), world)
}

pub(super) fn for_splitter(model: &SeldonDeployment, world: &World<'_>) -> Value {
    let split = literal_variable("CANDOR_SPLIT", &json!(model.split()).to_string());
    // It stands where the executors stood, so it must not allow more origins or smaller bodies.
    let is_shared = |variable: &&Value| {
        let name = text(variable, "/name");
        name.starts_with("CORS_") || name == "CANDOR_MAX_PAYLOAD_BYTES"
    };
    let predictors = model.spec.predictors.iter().rev();
    let shared = predictors.flat_map(|predictor| &predictor.svc_orch_spec.env).filter(is_shared);
    let env = unique_by("name", shared.cloned().chain([split]));
    alone(proxy("split", "split", env, json!({}), model, world), world)
}

fn alone(container: Value, world: &World<'_>) -> Value {
    let mut pod = json!({"containers": [container], "automountServiceAccountToken": false, "enableServiceLinks": false});
    add_pull_secret(&mut pod, world);
    pod
}

fn executor(
    model: &SeldonDeployment,
    predictor: &Predictor,
    graph: &Graph,
    world: &World<'_>,
) -> Value {
    let own = &predictor.svc_orch_spec;
    let graph = literal_variable("CANDOR_GRAPH", &json!(graph).to_string());
    let env = unique_by("name", own.env.iter().cloned().chain([graph]));
    let resources = json!(own.resources.as_ref().or(predictor.engine_resources.as_ref()));
    proxy(EXECUTOR, "execute", env, map_at(&resources, ""), model, world)
}

fn proxy(
    name: &str,
    command: &str,
    env: Vec<Value>,
    resources: Value,
    model: &SeldonDeployment,
    world: &World<'_>,
) -> Value {
    json!({
        "name": name,
        "image": world.image,
        "command": ["/candor", "pod", command],
        "env": env,
        // Seldon's PodMonitors scrape the ports named `metrics`.
        "ports": [
            {"name": "metrics", "containerPort": PORTS.http, "protocol": "TCP"},
            {"containerPort": PORTS.grpc, "protocol": "TCP"},
        ],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": PORTS.http}, "periodSeconds": 1, "timeoutSeconds": 2, "failureThreshold": 5},
        "resources": complete(resources, Role::Executor, model.namespace(), world),
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
