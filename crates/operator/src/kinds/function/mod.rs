//! A Function gives ConfigMaps of its code, a Service, a Deployment and perhaps an autoscaler.

mod autoscaler;
mod pod;
mod source;

use candor_api::calls::FAILING_KEY;
use candor_api::scaling::Scaling;
use candor_api::{Function, FunctionSpec, Kind};
use serde_json::{Value, json};

use self::source::Source;
use super::pods::with_derived_defaults;
use super::{MANAGED_LABEL, failure, former_user, inherited, resources, scaling};
use crate::json::{fill, map_at, merged, remove};
use crate::key::{Key, Resource};
use crate::pins;
use crate::plan::{Cause, Child, Need, Plan, Planner, Wish, World};
use crate::revisions::{Workload, roll_out};

const DEFAULT_PORT: u16 = 8080;
const PORT_NAME: &str = "http-function-port";

impl Planner for Function {
    fn reads(&self) -> Vec<Key> {
        let rivals =
            Scaling::of(&self.metadata.annotations).map(|_| scaling::autoscalers(self.namespace()));
        resources::reads(self.namespace())
            .into_iter()
            .chain([failure::reports_in(self.namespace())])
            .chain(rivals)
            .collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        match self.spec.check_size() {
            Some(problem) => Plan::blocked(Cause::from(problem)),
            None => plan(self, world).unwrap_or_else(Plan::needing),
        }
    }
}

fn plan(function: &Function, world: &World<'_>) -> Result<Plan, Need> {
    let (mut plan, name, present) = (Plan::default(), function.name(), world.children()?);
    let (source, autoscaler) = (Source::of(function), autoscaler::plan(function));
    let pods = deployment(function, source.as_ref(), autoscaler.is_some(), world);
    let failure = failure::of_function(name, world)?;
    let children = [
        source.as_ref().map(|it| (Resource::CONFIG_MAP, it.name.as_str(), it.config_map())),
        Some((Resource::CONFIG_MAP, name, config_map(function, failure.is_some()))),
        Some((Resource::SERVICE, name, service(function))),
        Some((Resource::DEPLOYMENT, name, pods)),
        autoscaler.map(|(name, object)| (Resource::AUTOSCALER, name, object)),
    ];
    for (resource, name, object) in children.into_iter().flatten() {
        plan.children.push(Child { key: world.key(resource, name), wish: Wish::Apply(object) });
    }
    let asked = Scaling::of(&function.metadata.annotations);
    if let Some(scaling) = asked.or_else(|| scaling::until_awake(name, present, &mut plan)) {
        scaling::Workload {
            scaling,
            service: name,
            deployments: vec![name],
            entrance: (name, name),
        }
        .mark(&mut plan, world);
    }
    let url = url(name, function.namespace(), Ports::of(&function.spec).service);
    plan.status.insert("url".into(), json!(url));
    if let Some(failure) = failure {
        failure.report(&mut plan);
    }
    let workload = Workload {
        kind: Kind::Function,
        deployments: vec![name.to_owned()],
        stored: source.as_ref().map(Source::fields).unwrap_or_default(),
    };
    former_user::keep(&mut plan, &workload.deployments, world)?;
    pins::hold(&mut plan, &workload.deployments, world)?;
    roll_out(plan, workload, world)
}

pub(super) fn url(name: &str, namespace: Option<&str>, port: u16) -> String {
    format!("http://{name}.{}.svc:{port}", namespace.unwrap_or_default())
}

/// Where a function is called: the first port of its Service, and the container's port behind it.
pub(super) struct Ports {
    pub(super) service: u16,
    container: u16,
    /// If the Service refers to the container's port by name.
    container_name: Option<String>,
}

impl Ports {
    pub(super) fn of(spec: &FunctionSpec) -> Self {
        let first = spec.service.as_ref().map_or(&Value::Null, |service| &service["ports"][0]);
        let number = |value: &Value| {
            value.as_u64().and_then(|port| u16::try_from(port).ok()).filter(|port| *port > 0)
        };
        let service = number(&first["port"]).unwrap_or(DEFAULT_PORT);
        let Some(name) = first["targetPort"].as_str() else {
            return Self {
                service,
                container: number(&first["targetPort"]).unwrap_or(service),
                container_name: None,
            };
        };
        let declared = spec
            .container()
            .ports
            .into_iter()
            .flatten()
            .find(|port| port.name.as_deref() == Some(name));
        let container = declared
            .and_then(|port| u16::try_from(port.container_port).ok())
            .unwrap_or(DEFAULT_PORT);
        Self { service, container, container_name: Some(name.to_owned()) }
    }
}

/// The labels that Kubeless's clients select by.
fn selector(function: &Function) -> Value {
    json!({"created-by": "kubeless", "function": function.name()})
}

fn labels(function: &Function) -> Value {
    merged(selector(function), inherited(function.metadata.labels.as_ref()))
}

/// The ConfigMap's key for the code. As on Kubeless, an archive's has no ending.
fn source_key(spec: &FunctionSpec) -> String {
    let suffix = if spec.content_type().archive.is_some() {
        ""
    } else {
        spec.runtime().language.source_suffix()
    };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    spec.module().replace(|c| !is_allowed(c), "_") + suffix
}

/// For Kubeless's clients. Pods read the code from a [`Source`], and from here only whether the
/// status says that calls fail.
fn config_map(function: &Function, is_failing: bool) -> Value {
    let spec = &function.spec;
    let mut data = json!({"handler": spec.handler});
    if is_failing {
        data[FAILING_KEY] = json!("true");
    }
    if spec.image().is_none() {
        data[source_key(spec)] = json!(spec.function);
        data[spec.runtime().language.dependency_file()] = json!(spec.deps);
    }
    json!({"metadata": {"labels": labels(function)}, "data": data})
}

fn service(function: &Function) -> Value {
    let mut spec = function.spec.service.clone().unwrap_or_else(|| json!({}));
    // Kubeless's clients write Go's empty values for what they do not set.
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| *value != json!("") && *value != json!({}) && *value != json!([]));
    }
    if spec["ports"].is_null() {
        spec = json!({"ports": [{"port": DEFAULT_PORT}]});
    }
    for (index, port) in spec["ports"].as_array_mut().into_iter().flatten().enumerate() {
        if port["targetPort"] == 0 {
            remove(port, "targetPort");
        }
        let name = (index == 0).then_some(PORT_NAME);
        fill(port, json!({"name": name, "protocol": "TCP", "targetPort": port["port"]}));
    }
    if spec["selector"].is_null() {
        spec["selector"] = selector(function);
    }
    json!({"metadata": {"labels": labels(function)}, "spec": merged(spec, json!({"type": "ClusterIP"}))})
}

fn deployment(
    function: &Function,
    source: Option<&Source<'_>>,
    is_autoscaled: bool,
    world: &World<'_>,
) -> Value {
    let written = function.spec.deployment.clone().unwrap_or_default();
    let annotations = inherited(function.metadata.annotations.as_ref());
    let mut spec = map_at(&written, "/spec");
    if is_autoscaled {
        remove(&mut spec, "replicas");
    }
    spec["selector"]["matchLabels"] =
        merged(selector(function), map_at(&spec, "/selector/matchLabels"));
    if spec["strategy"]["type"] != "Recreate" {
        // Both bounds are ours, so that both go if the type changes.
        let surge = &spec["strategy"]["rollingUpdate"]["maxSurge"];
        let unavailable = if *surge == 0 || *surge == "0%" { 1 } else { 0 };
        let rolling = json!({"maxUnavailable": unavailable, "maxSurge": "25%"});
        fill(&mut spec, json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": rolling}}));
    }

    let ports = Ports::of(&function.spec);
    let scraping = json!({
        "prometheus.io/scrape": "true", "prometheus.io/path": "/metrics", "prometheus.io/port": ports.container.to_string(),
    });
    let selected = merged(json!({MANAGED_LABEL: "true"}), map_at(&spec, "/selector/matchLabels"));
    spec["template"] = json!({
        "metadata": {
            "labels": merged(merged(selected, map_at(&spec, "/template/metadata/labels")), labels(function)),
            "annotations": merged(merged(map_at(&spec, "/template/metadata/annotations"), annotations.clone()), scraping),
        },
        "spec": with_derived_defaults(pod::spec(function, source, map_at(&spec, "/template/spec"), &ports, world)),
    });
    json!({
        "metadata": {
            "labels": merged(merged(selector(function), map_at(&written, "/metadata/labels")), labels(function)),
            "annotations": merged(map_at(&written, "/metadata/annotations"), annotations),
        },
        "spec": spec,
    })
}
