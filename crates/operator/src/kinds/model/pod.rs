//! A predictor's pods, and Candor's own containers in them.

use candor_api::SeldonDeployment;
use candor_api::model::stop::GRACE_VARIABLE;
use candor_api::model::{Graph, PodLayout, Predictor, Split};
use serde_json::{Value, json};

use super::PORTS;
use super::stop::{Stop, splitter_grace};
use super::unit::Place;
use crate::json::{map_at, merged, unique_by};
use crate::key::{items, text};
use crate::kinds::pods::{add_pull_secret, literal_variable, restricted};
use crate::kinds::resources::{Role, complete};
use crate::plan::{Cause, World};

pub(super) const EXECUTOR: &str = "seldon-container-engine";
const SPLIT_VARIABLE: &str = "CANDOR_SPLIT";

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
    let stop = Stop::new(graph, has_executor, pod["terminationGracePeriodSeconds"].as_u64());
    for container in &layout.containers {
        let written = container.written.cloned().unwrap_or_else(|| json!({"name": container.name}));
        let node = nodes.iter().find(|node| node.name == container.name);
        containers.push(match container.unit.zip(node) {
            Some((unit, node)) => {
                let mut server =
                    Place { model, predictor, graph, unit, node, container, pod: &pod, world }
                        .container(written, &mut needs)?;
                stop.delay(&mut server, model.is_native(predictor, unit));
                server
            }
            None => written,
        });
    }
    needs.sidecars.iter_mut().for_each(|server| stop.delay(server, false));
    // A container that the user wrote under a sidecar's name customises it.
    for sidecar in needs
        .sidecars
        .into_iter()
        .chain(has_executor.then(|| executor(&pod, predictor, graph, &stop, world)))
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
    pod["terminationGracePeriodSeconds"] = json!(stop.grace);
    pod["initContainers"] = json!((!init.is_empty()).then_some(init));
    pod["volumes"] = json!((!volumes.is_empty()).then_some(volumes));
    add_pull_secret(&mut pod, world);
    Ok(merged(pod, json!({"serviceAccountName": account})))
}

pub(super) fn for_executor(predictor: &Predictor, graph: &Graph, world: &World<'_>) -> Value {
    let stop = Stop::new(graph, true, None);
    alone(executor(&Value::Null, predictor, graph, &stop, world), stop.grace, world)
}

pub(super) fn for_splitter(model: &SeldonDeployment, split: &Split, world: &World<'_>) -> Value {
    let split = literal_variable(SPLIT_VARIABLE, &json!(split).to_string());
    // It stands where the executors stood, so it must not allow more origins or smaller bodies.
    let is_shared = |variable: &&Value| {
        let name = text(variable, "/name");
        name.starts_with("CORS_") || name == "CANDOR_MAX_PAYLOAD_BYTES"
    };
    let predictors = model.spec.predictors.iter().rev();
    let shared = predictors.flat_map(|predictor| &predictor.svc_orch_spec.env).filter(is_shared);
    let env = unique_by("name", shared.cloned().chain([split]));
    let grace = splitter_grace(model.spec.predictors.iter().map(|it| model.graph(it)));
    alone(proxy("split", "split", env, json!({}), &Value::Null, world), grace, world)
}

/// The weights that a splitter's pod or template has.
pub(super) fn split_in(pod: &Value) -> Option<Split> {
    serde_json::from_str(variable(pod, "split", SPLIT_VARIABLE)?).ok()
}

/// The HTTP, gRPC and metrics ports that a unit has in a pod or template.
pub(super) fn ports_in(pod: &Value, unit: &str) -> Option<[u16; 3]> {
    let port =
        |kind| variable(pod, unit, &format!("PREDICTIVE_UNIT_{kind}_SERVICE_PORT"))?.parse().ok();
    Some([port("HTTP")?, port("GRPC")?, port("METRICS")?])
}

fn variable<'a>(pod: &'a Value, container: &str, name: &str) -> Option<&'a str> {
    let container = items(pod, "/spec/containers").iter().find(|it| it["name"] == container)?;
    items(container, "/env").iter().rfind(|it| it["name"] == name)?["value"].as_str()
}

fn alone(container: Value, grace: u64, world: &World<'_>) -> Value {
    let mut pod = json!({"containers": [container], "automountServiceAccountToken": false, "enableServiceLinks": false, "terminationGracePeriodSeconds": grace});
    add_pull_secret(&mut pod, world);
    pod
}

fn executor(
    pod: &Value,
    predictor: &Predictor,
    graph: &Graph,
    stop: &Stop,
    world: &World<'_>,
) -> Value {
    let own = &predictor.svc_orch_spec;
    let graph = literal_variable("CANDOR_GRAPH", &json!(graph).to_string());
    let grace = literal_variable(GRACE_VARIABLE, &stop.grace.to_string());
    let env = unique_by("name", own.env.iter().cloned().chain([graph, grace]));
    let resources = json!(own.resources.as_ref().or(predictor.engine_resources.as_ref()));
    proxy(EXECUTOR, "execute", env, map_at(&resources, ""), pod, world)
}

fn proxy(
    name: &str,
    command: &str,
    env: Vec<Value>,
    resources: Value,
    pod: &Value,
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
        "resources": complete(resources, Role::Executor, pod, world),
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
