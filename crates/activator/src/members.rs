//! The objects of one workload, cut down to what scaling needs.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use candor_api::Kind;
use candor_api::network_policy::Labels;
use candor_api::scaling::{LABEL, Routes, Scaling};
use kube::api::ApiResource;
use serde_json::Value;

/// Marks our EndpointSlices, so that Kubernetes's controller leaves them alone.
pub const MANAGED_BY: (&str, &str) =
    ("endpointslice.kubernetes.io/managed-by", "activator.candor.run");
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";

#[derive(Default)]
pub(crate) struct Members {
    pub(crate) services: BTreeMap<String, Service>,
    pub(crate) deployments: BTreeMap<String, Deployment>,
    pub(crate) pods: BTreeMap<String, Pod>,
    /// Ours and Kubernetes's, which gives its own the labels of their Service.
    pub(crate) slices: BTreeMap<String, Slice>,
}

impl Members {
    pub(crate) fn is_empty(&self) -> bool {
        self.services.len() + self.deployments.len() + self.pods.len() + self.slices.len() == 0
    }

    pub(crate) fn replicas(&self) -> Option<u32> {
        self.deployments.values().map(|deployment| deployment.replicas).max()
    }

    pub(crate) fn lead_to(&self, activator: &[IpAddr]) -> bool {
        self.slices.values().flat_map(|slice| &slice.ready).any(|it| activator.contains(it))
    }

    /// How many pods a Service leads to without us.
    pub(crate) fn endpoints(&self, service: &str) -> usize {
        let family = self.services.get(service).map(|service| &service.family);
        let counts =
            |it: &&Slice| !it.is_ours && it.service == service && Some(&it.family) == family;
        self.slices.values().filter(counts).map(|slice| slice.ready.len()).sum()
    }
}

pub(crate) trait Member: Sized {
    fn resource() -> ApiResource;
    fn read(object: &Value) -> Self;
    fn shelf(members: &mut Members) -> &mut BTreeMap<String, Self>;
}

pub(crate) struct Service {
    pub(crate) uid: String,
    pub(crate) owner: Option<(Kind, String)>,
    pub(crate) scaling: Option<Scaling>,
    pub(crate) family: String,
    /// The ports whose calls are counted, by name, with their target ports.
    pub(crate) ports: BTreeMap<String, Value>,
}

impl Service {
    pub(crate) fn routes(&self) -> Routes {
        match self.owner {
            Some((Kind::SeldonDeployment, _)) => Routes::Model,
            _ => Routes::Function,
        }
    }
}

impl Member for Service {
    fn resource() -> ApiResource {
        resource("", "v1", "Service", "services")
    }

    fn read(object: &Value) -> Self {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let owner = items(&metadata["ownerReferences"]).iter().find_map(|owner| {
            let mut kinds = [Kind::Function, Kind::SeldonDeployment].into_iter();
            Some((kinds.find(|kind| owner["kind"] == kind.names().kind)?, text(&owner["name"])))
        });
        let counted = match owner {
            // Its callers connect to the target port themselves, and that is not a port of ours.
            _ if spec["clusterIP"] == "None" => 0,
            Some((Kind::SeldonDeployment, _)) => 2,
            _ => 1,
        };
        let ports = items(&spec["ports"]).iter().take(counted);
        Self {
            uid: text(&metadata["uid"]),
            owner,
            scaling: Scaling::of(&serde_json::from_value(metadata["annotations"].clone()).ok()),
            family: text(&spec["ipFamilies"][0]),
            ports: ports.map(|port| (text(&port["name"]), port["targetPort"].clone())).collect(),
        }
    }

    fn shelf(members: &mut Members) -> &mut BTreeMap<String, Self> {
        &mut members.services
    }
}

pub(crate) struct Deployment {
    pub(crate) version: String,
    pub(crate) replicas: u32,
    /// It has pods, and each is of its present template and available.
    pub(crate) is_proven: bool,
    /// Of its pods, if they are the ones that take the calls.
    pub(crate) template: Option<Profile>,
}

impl Member for Deployment {
    fn resource() -> ApiResource {
        resource("apps", "v1", "Deployment", "deployments")
    }

    fn read(object: &Value) -> Self {
        let (status, wanted) = (&object["status"], &object["spec"]["replicas"]);
        let replicas = number(wanted).unwrap_or(1);
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        Self {
            version: text(&object["metadata"]["resourceVersion"]),
            replicas,
            is_proven: replicas > 0
                && status["observedGeneration"] == object["metadata"]["generation"]
                && counts.iter().all(|count| status[count] == *wanted),
            template: Some(Profile::read(&object["spec"]["template"]))
                .filter(|it| it.labels.contains_key(LABEL)),
        }
    }

    fn shelf(members: &mut Members) -> &mut BTreeMap<String, Self> {
        &mut members.deployments
    }
}

/// What Services and policies know a pod by, which its template already tells.
pub(crate) struct Profile {
    pub(crate) labels: Labels,
    named_ports: BTreeMap<String, u16>,
}

impl Profile {
    fn read(pod: &Value) -> Self {
        let ports = items(&pod["spec"]["containers"]).iter().flat_map(|it| items(&it["ports"]));
        let ports = ports.filter(|port| port["protocol"].as_str().is_none_or(|it| it == "TCP"));
        let named = |port: &Value| {
            Some((port["name"].as_str()?.to_owned(), number(&port["containerPort"])?))
        };
        Self { labels: labels(pod), named_ports: ports.filter_map(named).collect() }
    }

    /// The number and any name of the port that a Service targets.
    pub(crate) fn port(&self, target_port: &Value) -> Option<(u16, Option<String>)> {
        let named = || self.named_ports.get(target_port.as_str()?).copied();
        let port = number(target_port).or_else(named)?;
        let name = self.named_ports.iter().find(|(_, number)| **number == port);
        Some((port, name.map(|(name, _)| name.clone())))
    }
}

pub(crate) struct Pod {
    pub(crate) created: String,
    /// None before it has a network, and once it has ended.
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) is_ready: bool,
    pub(crate) is_leaving: bool,
    /// It has no node, or one of its containers has died or cannot be made.
    pub(crate) is_failing: bool,
    /// The port and path of the probe that tells all about its readiness, if there is one.
    pub(crate) probe: Option<(u16, &'static str)>,
    pub(crate) profile: Profile,
}

impl Pod {
    /// Where it listens on a port, unless it is leaving.
    pub(crate) fn at(&self, port: u16) -> Option<SocketAddr> {
        Some((*self.addresses.first().filter(|_| !self.is_leaving)?, port).into())
    }
}

impl Member for Pod {
    fn resource() -> ApiResource {
        resource("", "v1", "Pod", "pods")
    }

    fn read(object: &Value) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let addresses = items(&status["podIPs"]).iter().filter(|_| !has_ended);
        let mut conditions = items(&status["conditions"]).iter();
        Self {
            created: text(&metadata["creationTimestamp"]),
            addresses: addresses.filter_map(|it| it["ip"].as_str()?.parse().ok()).collect(),
            is_ready: conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_leaving: !metadata["deletionTimestamp"].is_null(),
            is_failing: is_failing(status),
            probe: telling_probe(spec),
            profile: Profile::read(object),
        }
    }

    fn shelf(members: &mut Members) -> &mut BTreeMap<String, Self> {
        &mut members.pods
    }
}

fn is_failing(status: &Value) -> bool {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| items(&status[list]));
    let fails = |container: &Value| {
        let waits_for = container["state"]["waiting"]["reason"].as_str();
        container["restartCount"].as_u64() > Some(0)
            || waits_for.is_some_and(|it| !["ContainerCreating", "PodInitializing"].contains(&it))
    };
    items(&status["conditions"]).iter().any(|it| it["reason"] == "Unschedulable")
        || lists.into_iter().flatten().any(fails)
}

/// Candor's own probe, if the pod's other probes only look for an open port. A model's executor
/// does that too before it calls itself ready.
fn telling_probe(pod: &Value) -> Option<(u16, &'static str)> {
    let containers = items(&pod["containers"]);
    let mut probes = containers.iter().map(|it| &it["readinessProbe"]).filter(|it| !it.is_null());
    let is_model = containers.iter().any(|it| it["name"] == "seldon-container-engine");
    let mut demanding = probes.by_ref().filter(|it| !is_model || it["tcpSocket"].is_null());
    let (probe, path) = (demanding.next()?, if is_model { "/ready" } else { "/healthz" });
    let is_all = demanding.next().is_none()
        && probe["httpGet"]["path"] == path
        && probe["initialDelaySeconds"].is_null()
        && pod["readinessGates"].is_null()
        && containers.iter().all(|it| it["startupProbe"].is_null())
        && items(&pod["initContainers"]).iter().all(|it| it["readinessProbe"].is_null());
    Some((number(&probe["httpGet"]["port"])?, path)).filter(|_| is_all)
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slice {
    pub(crate) is_ours: bool,
    pub(crate) service: String,
    pub(crate) service_uid: String,
    pub(crate) family: String,
    pub(crate) ports: BTreeMap<String, u16>,
    pub(crate) ready: Vec<IpAddr>,
}

impl Member for Slice {
    fn resource() -> ApiResource {
        resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")
    }

    fn read(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let port = |port: &Value| Some((text(&port["name"]), number(&port["port"])?));
        let ready =
            items(&object["endpoints"]).iter().filter(|it| it["conditions"]["ready"] != false);
        Self {
            is_ours: metadata["labels"][MANAGED_BY.0] == MANAGED_BY.1,
            service: text(&metadata["labels"][SERVICE_NAME]),
            service_uid: text(&metadata["ownerReferences"][0]["uid"]),
            family: text(&object["addressType"]),
            ports: items(&object["ports"]).iter().filter_map(port).collect(),
            ready: ready.filter_map(|it| it["addresses"][0].as_str()?.parse().ok()).collect(),
        }
    }

    fn shelf(members: &mut Members) -> &mut BTreeMap<String, Self> {
        &mut members.slices
    }
}

pub(crate) fn resource(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    let kind = kube::api::GroupVersionKind::gvk(group, version, kind);
    ApiResource::from_gvk_with_plural(&kind, plural)
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn labels(object: &Value) -> Labels {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.map(|(key, value)| (key.clone(), text(value))).collect()
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn number<T: TryFrom<u64>>(value: &Value) -> Option<T> {
    value.as_u64()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_is_only_starting_is_not_failing() {
        let waiting =
            |reason| json!([{"restartCount": 0, "state": {"waiting": {"reason": reason}}}]);
        for (status, expected) in [
            (json!({}), false),
            (json!({"containerStatuses": waiting("PodInitializing")}), false),
            (json!({"containerStatuses": waiting("ErrImagePull")}), true),
            (json!({"initContainerStatuses": [{"restartCount": 1}]}), true),
            (json!({"conditions": [{"reason": "Unschedulable"}]}), true),
        ] {
            assert_eq!(is_failing(&status), expected, "{status}");
        }
    }

    #[test]
    fn a_pod_is_asked_early_only_if_that_skips_no_probe_of_the_users() {
        let get = |path: &str| json!({"httpGet": {"path": path, "port": 80}});
        let (open, executor) = (json!({"tcpSocket": {"port": 9000}}), "seldon-container-engine");
        for (probes, path) in [
            (vec![("f", get("/healthz")), ("logs", json!(null))], Some("/healthz")),
            (vec![("f", get("/warm"))], None),
            (vec![("f", get("/healthz")), ("database", open.clone())], None),
            (vec![("unit", open), (executor, get("/ready"))], Some("/ready")),
            (vec![("unit", get("/loaded")), (executor, get("/ready"))], None),
        ] {
            let containers = probes.iter().map(|it| json!({"name": it.0, "readinessProbe": it.1}));
            let pod = json!({"containers": containers.collect::<Vec<_>>()});
            assert_eq!(telling_probe(&pod), path.map(|path| (80, path)), "{pod}");
        }
    }
}
