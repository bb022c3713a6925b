//! The rules of a predictor's pods, and of the names and ports that they are given.

use std::collections::{BTreeMap, BTreeSet};

use super::{absent, check_name, not_negative};
use crate::model::{
    ComponentSpec, GRPC_PORT, HTTP_PORT, PodLayout, Predictor, SeldonDeploymentSpec, child_name,
};
use crate::{FieldPath, Problem, names, quoted};

pub(super) fn check(predictor: &Predictor, path: &FieldPath, problems: &mut Vec<Problem>) {
    let units = predictor.graph.all();
    for (index, component) in predictor.component_specs.iter().enumerate() {
        let path = path.key("componentSpecs").index(index);
        if let Some(name) = component.metadata["name"].as_str().filter(|name| !name.is_empty()) {
            problems.extend(names::SUBDOMAIN.check(path.key("metadata").key("name"), name));
        }
        if index > 0 && component.containers().is_empty() {
            let problem = Problem::warning(path.clone(), "a pod without containers is left out");
            problems.push(problem.hint("list them under `spec.containers`"));
        }
        let mut seen = BTreeSet::new();
        for (index, container) in component.containers().iter().enumerate() {
            let path = path.key("spec").key("containers").index(index);
            let name = container["name"].as_str().unwrap_or_default();
            problems.extend(check_name(path.key("name"), name));
            let unit = units.iter().find(|unit| unit.name == name);
            if !seen.insert(name) {
                let message = format!("two containers are named {}", quoted(name));
                problems.push(Problem::error(path.key("name"), message).hint("rename one"));
            }
            // A server brings its image, and TensorFlow's also that of its sidecar.
            let is_server = unit.is_some_and(|unit| unit.server().is_some()) || name == "tfserving";
            if !is_server && container["image"].as_str().is_none_or(str::is_empty) {
                let hint = "give an image, or the name of a unit that has an `implementation`";
                problems.push(absent(path.key("image"), hint));
            }
        }
        check_scaling(component, &path, problems);
    }
}

fn check_scaling(component: &ComponentSpec, path: &FieldPath, problems: &mut Vec<Problem>) {
    problems.extend(not_negative(path.key("replicas"), component.replicas));
    if let Some(hpa) = &component.hpa_spec {
        let least = hpa.min_replicas.unwrap_or(1).max(1);
        if hpa.max_replicas < least {
            let path = path.key("hpaSpec").key("maxReplicas");
            let problem = Problem::error(path, format!("`maxReplicas` must be at least {least}"));
            problems.push(problem.hint("set it to the most pods that may run"));
        }
    }
    let budget = component.pdb_spec.as_ref();
    if budget.is_some_and(|it| it.min_available.is_some() && it.max_unavailable.is_some()) {
        let message = "`minAvailable` and `maxUnavailable` exclude each other";
        problems.push(Problem::error(path.key("pdbSpec"), message).hint("remove one"));
    }
}

/// Finds children that would share a name, and containers that would share a port.
pub(super) fn check_clashes(spec: &SeldonDeploymentSpec, name: &str, problems: &mut Vec<Problem>) {
    let mut services = BTreeSet::new();
    if spec.predictors.len() > 1 {
        services.insert(child_name(name));
    }
    for ((path, _), layout) in spec.located().zip(spec.layout(name)) {
        let containers = layout.pods.iter().flat_map(|pod| &pod.containers);
        // A unit may run in several pods, whose calls its Service then shares among them.
        let of_units = containers.filter(|it| it.unit.is_some());
        let of_units: BTreeSet<_> =
            of_units.map(|it| (&it.service, it.http_port, it.grpc_port)).collect();
        for service in of_units.into_iter().map(|(service, ..)| service).chain([&layout.service]) {
            if !services.insert(service.clone()) {
                let message = format!("two Services would be named {}", quoted(service));
                let hint = "change the name of a predictor or unit, or `seldon.io/svc-name`";
                problems.push(Problem::error(path.key("name"), message).hint(hint));
            }
        }
        let hosts_executor = layout.has_executor && layout.separate_executor.is_none();
        for (index, pod) in layout.pods.iter().enumerate() {
            problems.extend(port_clash(pod, hosts_executor && index == 0).map(|message| {
                Problem::error(path.key("componentSpecs"), message)
                    .hint("give each container its own ports named `http` and `grpc`")
            }));
        }
    }
}

fn port_clash(pod: &PodLayout<'_>, hosts_executor: bool) -> Option<String> {
    let executor = [HTTP_PORT, GRPC_PORT].map(|port| (port, "the executor".to_owned()));
    let mut taken: BTreeMap<_, _> = executor.into_iter().filter(|_| hosts_executor).collect();
    for container in pod.containers.iter().filter(|container| container.unit.is_some()) {
        let name = quoted(container.name);
        for port in BTreeSet::from([container.http_port, container.grpc_port]) {
            if let Some(other) = taken.insert(port, name.clone()) {
                return Some(format!("{name} and {other} would both listen on {port} in one pod"));
            }
        }
    }
    None
}
