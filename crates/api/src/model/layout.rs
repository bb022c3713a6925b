//! The names and ports of a SeldonDeployment's children. They are Seldon's, since users' Ingresses,
//! probes and dashboards rely on them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use md5::{Digest, Md5};
use serde_json::Value;

use super::{
    Address, ComponentSpec, Graph, Node, Predictor, Provider, SeldonDeploymentSpec, Share, Split,
    Unit, annotation,
};
use crate::SeldonDeployment;

/// The executor's ports, and those of a predictor's Service.
pub const HTTP_PORT: u16 = 8000;
pub const GRPC_PORT: u16 = 5001;
const FIRST_HTTP_PORT: u16 = 9000;
const FIRST_GRPC_PORT: u16 = 9500;
const FIRST_METRICS_PORT: u16 = 6000;
/// A port that is further than this from the first was the user's choice.
const COUNTED_PORTS: u16 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct PredictorLayout<'a> {
    pub predictor: &'a Predictor,
    pub service: String,
    pub has_executor: bool,
    /// The name of the executor's own Deployment. Without one, it joins the first pod.
    pub separate_executor: Option<String>,
    pub pods: Vec<PodLayout<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodLayout<'a> {
    pub deployment: String,
    pub component: Option<&'a ComponentSpec>,
    /// Empty only in a pod that holds just the executor.
    pub containers: Vec<ContainerLayout<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerLayout<'a> {
    pub name: &'a str,
    /// Absent for one that was added for a prepackaged server.
    pub written: Option<&'a Value>,
    /// Absent for a sidecar, whose Service and ports mean nothing.
    pub unit: Option<&'a Unit>,
    pub service: String,
    pub http_port: u16,
    pub grpc_port: u16,
    pub metrics_port: u16,
}

/// `name` if it fits a label, else `seldon-` and its MD5 digest.
pub fn child_name(name: &str) -> String {
    if name.len() <= 63 {
        return name.to_owned();
    }
    format!("seldon-{:032x}", u128::from_be_bytes(Md5::digest(name).into()))
}

impl SeldonDeployment {
    pub fn layout(&self) -> Vec<PredictorLayout<'_>> {
        self.spec.layout(self.name())
    }

    /// The graph of one of its predictors.
    pub fn graph(&self, predictor: &Predictor) -> Graph {
        let layouts = self.layout();
        let layout = layouts.iter().find(|layout| layout.predictor.name == predictor.name);
        self.graph_at(predictor, &layout.map(|layout| self.addresses(layout)).unwrap_or_default())
    }

    /// The same, with the ports that `layout` has.
    pub fn graph_of(&self, layout: &PredictorLayout<'_>) -> Graph {
        self.graph_at(layout.predictor, &self.addresses(layout))
    }

    fn graph_at(&self, predictor: &Predictor, addresses: &BTreeMap<&str, Address>) -> Graph {
        let timeout = |key| self.spec.number(key).filter(|&milliseconds| milliseconds > 0);
        let longest = timeout(annotation::REST_TIMEOUT).max(timeout(annotation::GRPC_TIMEOUT));
        Graph {
            namespace: self.home().to_owned(),
            deployment: self.name().to_owned(),
            predictor: predictor.name.clone(),
            version: predictor.version().to_owned(),
            protocol: self.spec.protocol(),
            grpc_only: self.spec.grpc_only(predictor),
            rest_timeout_ms: timeout(annotation::REST_TIMEOUT),
            grpc_timeout_ms: timeout(annotation::GRPC_TIMEOUT),
            grpc_max_message_size: self.spec.number(annotation::GRPC_MESSAGE_SIZE),
            root: node(&predictor.graph, predictor, addresses, longest),
        }
    }

    /// The only live predictor takes every call, and a shadow without `traffic` sees them all.
    pub fn split(&self) -> Split {
        self.split_of(&self.layout())
    }

    /// The same, with the ports that `layouts` have.
    pub fn split_of(&self, layouts: &[PredictorLayout<'_>]) -> Split {
        let (shadows, live): (Vec<_>, Vec<_>) =
            layouts.iter().partition(|layout| layout.predictor.shadow);
        let share = |layout: &PredictorLayout<'_>, takes_all: bool| {
            let (http_port, grpc_port) = layout.service_ports();
            let written = u8::try_from(layout.predictor.traffic).unwrap_or_default();
            Share {
                predictor: layout.predictor.name.clone(),
                percent: if takes_all { 100 } else { written },
                address: Address { host: self.host(&layout.service), http_port, grpc_port },
                no_engine: !layout.has_executor,
            }
        };
        Split {
            namespace: self.home().to_owned(),
            deployment: self.name().to_owned(),
            live: live.iter().map(|layout| share(layout, live.len() == 1)).collect(),
            shadow: shadows.first().map(|layout| share(layout, layout.predictor.traffic == 0)),
        }
    }

    /// Whether Candor's own workers serve the unit on a cluster.
    pub fn is_native(&self, predictor: &Predictor, unit: &Unit) -> bool {
        self.spec.is_native(&self.metadata, predictor, unit)
    }

    fn addresses<'a>(&self, layout: &PredictorLayout<'a>) -> BTreeMap<&'a str, Address> {
        let mut addresses = BTreeMap::new();
        for (index, pod) in layout.pods.iter().enumerate() {
            let is_near = index == 0 && layout.separate_executor.is_none();
            for container in pod.containers.iter().filter(|it| it.unit.is_some()) {
                let host = if is_near { "localhost".into() } else { self.host(&container.service) };
                let ContainerLayout { name, http_port, grpc_port, .. } = *container;
                addresses.insert(name, Address { host, http_port, grpc_port });
            }
        }
        addresses
    }

    /// The name by which pods reach one of its Services.
    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}", self.home())
    }

    fn home(&self) -> &str {
        self.namespace().filter(|namespace| !namespace.is_empty()).unwrap_or("default")
    }
}

fn node(
    unit: &Unit,
    predictor: &Predictor,
    addresses: &BTreeMap<&str, Address>,
    timeout_ms: Option<u64>,
) -> Node {
    let parameters = unit.parameters.iter();
    let container = predictor.container(&unit.name);
    Node {
        name: unit.name.clone(),
        steps: unit.steps(),
        provider: predictor.provider(unit),
        parameters: parameters.filter_map(|it| Some((it.name.clone(), it.typed()?))).collect(),
        model_uri: unit.model_uri.clone(),
        image: container.and_then(|container| container["image"].as_str()).map(str::to_owned),
        address: addresses.get(unit.name.as_str()).cloned(),
        logger: unit.logger.as_ref().filter(|_| predictor.has_executor()).map(Into::into),
        timeout_ms: timeout_ms.filter(|_| unit.server().is_some()),
        children: unit
            .children
            .iter()
            .map(|child| node(child, predictor, addresses, timeout_ms))
            .collect(),
    }
}

impl PodLayout<'_> {
    /// Takes over the HTTP, gRPC and metrics ports that `running` gives for each of its units.
    ///
    /// Ports count across predictors, so removing or moving one would otherwise restart the others.
    pub fn keep_ports(&mut self, running: impl Fn(&str) -> Option<[u16; 3]>) {
        let mut kept = self.containers.clone();
        for container in kept.iter_mut().filter(|container| container.unit.is_some()) {
            let Some(ports) = running(container.name) else { return };
            let ContainerLayout { written, http_port, grpc_port, metrics_port, .. } = container;
            let counted = [
                ("http", FIRST_HTTP_PORT, http_port),
                ("grpc", FIRST_GRPC_PORT, grpc_port),
                ("metrics", FIRST_METRICS_PORT, metrics_port),
            ];
            for ((name, first, port), running) in counted.into_iter().zip(ports) {
                let was_counted = (first..first + COUNTED_PORTS).contains(&running);
                if was_counted && named_port(*written, name).is_none() {
                    *port = running;
                }
            }
        }
        let units = kept.iter().filter(|container| container.unit.is_some());
        let ports: Vec<_> = units.flat_map(|it| [it.http_port, it.grpc_port]).collect();
        if BTreeSet::from_iter(&ports).len() == ports.len() {
            self.containers = kept;
        }
    }
}

fn named_port(container: Option<&Value>, name: &str) -> Option<u16> {
    let found = container?["ports"].as_array()?.iter().find(|it| it["name"] == name)?;
    u16::try_from(found["containerPort"].as_u64()?).ok()
}

impl PredictorLayout<'_> {
    /// The HTTP and gRPC ports of its Service: the executor's, or else those of its only unit.
    pub fn service_ports(&self) -> (u16, u16) {
        let mut containers = self.pods.iter().flat_map(|pod| &pod.containers);
        match containers.find(|container| container.unit.is_some()) {
            Some(unit) if !self.has_executor => (unit.http_port, unit.grpc_port),
            _ => (HTTP_PORT, GRPC_PORT),
        }
    }
}

impl SeldonDeploymentSpec {
    pub(super) fn is_native(&self, of: &ObjectMeta, predictor: &Predictor, unit: &Unit) -> bool {
        let levels = [&predictor.annotations, &self.annotations];
        let mut levels = levels.into_iter().chain(&of.annotations);
        let chosen = levels.find_map(|level| level.get(annotation::SERVER));
        match unit.server() {
            Some("PYTHON_SERVER") => true,
            Some("SKLEARN_SERVER" | "XGBOOST_SERVER") => chosen.is_some_and(|it| it == "native"),
            _ => false,
        }
    }

    pub(super) fn layout(&self, name: &str) -> Vec<PredictorLayout<'_>> {
        let is_separate = annotation::is_set(&self.annotations, annotation::SEPARATE_ENGINE);
        let mut ports = Ports::default();
        let lay_out = |predictor| lay_out(predictor, name, is_separate, &mut ports);
        self.predictors.iter().map(lay_out).collect()
    }
}

fn lay_out<'a>(
    predictor: &'a Predictor,
    resource: &str,
    is_separate: bool,
    ports: &mut Ports<'a>,
) -> PredictorLayout<'a> {
    let stem = format!("{resource}-{}", predictor.name);
    let has_executor = predictor.has_executor();
    let executor = child_name(&format!("{stem}-svc-orch"));
    let hosts_executor = has_executor && !is_separate;
    let mut pods = Vec::new();
    for (index, (component, containers)) in pods_of(predictor, &stem, ports).into_iter().enumerate()
    {
        let given = component.and_then(|component| component.metadata["name"].as_str());
        let joined = containers.iter().map(|it| it.name).collect::<Vec<_>>().join("-");
        let deployment = match given.filter(|name| !name.is_empty()).unwrap_or(&joined) {
            "" => executor.clone(),
            suffix => child_name(&format!("{stem}-{index}-{suffix}")),
        };
        if !containers.is_empty() || (index == 0 && hosts_executor) {
            pods.push(PodLayout { deployment, component, containers });
        }
    }
    let renamed = predictor.annotations.get(annotation::SERVICE_NAME).cloned();
    PredictorLayout {
        predictor,
        service: renamed.unwrap_or_else(|| child_name(&stem)),
        has_executor,
        separate_executor: (has_executor && is_separate).then_some(executor),
        pods,
    }
}

/// At least one pod. The first gains a container for each prepackaged server that has none.
fn pods_of<'a>(
    predictor: &'a Predictor,
    stem: &str,
    ports: &mut Ports<'a>,
) -> Vec<(Option<&'a ComponentSpec>, Vec<ContainerLayout<'a>>)> {
    let mut units = predictor.graph.all();
    units.retain(|unit| {
        matches!(predictor.provider(unit), Provider::Container | Provider::Server(_))
    });
    let mut place = |name: &'a str, written| {
        let unit = units.iter().copied().find(|unit| unit.name == name);
        ports.assign(name, written, unit, child_name(&format!("{stem}-{name}")))
    };
    let mut pods = Vec::new();
    for component in &predictor.component_specs {
        let containers = component.containers().iter();
        let placed = containers.map(|it| place(it["name"].as_str().unwrap_or_default(), Some(it)));
        pods.push((Some(component), placed.collect::<Vec<_>>()));
    }
    let bare = |unit: &&&Unit| unit.server().is_some() && predictor.container(&unit.name).is_none();
    let added = units.iter().filter(bare).map(|unit| place(&unit.name, None));
    match pods.first_mut() {
        Some((_, containers)) => containers.extend(added),
        None => pods.push((None, added.collect())),
    }
    pods
}

/// Ports count across all predictors: by container name, and for metrics by unit.
#[derive(Default)]
struct Ports<'a> {
    offsets: BTreeMap<&'a str, u16>,
    metrics_taken: u16,
}

impl<'a> Ports<'a> {
    fn assign(
        &mut self,
        name: &'a str,
        written: Option<&'a Value>,
        unit: Option<&'a Unit>,
        service: String,
    ) -> ContainerLayout<'a> {
        let next = u16::try_from(self.offsets.len()).unwrap_or(u16::MAX);
        let offset = *self.offsets.entry(name).or_insert(next);
        let named = |port| named_port(written, port);
        let metrics_port =
            named("metrics").unwrap_or(FIRST_METRICS_PORT.saturating_add(self.metrics_taken));
        if unit.is_some() && named("metrics").is_none() {
            self.metrics_taken = self.metrics_taken.saturating_add(1);
        }
        let http_port = named("http").unwrap_or(FIRST_HTTP_PORT.saturating_add(offset));
        let grpc_port = named("grpc").unwrap_or(FIRST_GRPC_PORT.saturating_add(offset));
        ContainerLayout { name, written, unit, service, http_port, grpc_port, metrics_port }
    }
}
