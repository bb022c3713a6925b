//! Seldon's own status fields, which follow the same observations as `Ready`.

use serde_json::{Map, Value, json};

use crate::key::{Resource, items, text};
use crate::status::{Description, Health};

/// Seldon also set these for what Candor never has to wait for.
const OTHER_CONDITIONS: [&str; 3] =
    ["KedaReady", "istioVirtualServicesReady", "AmbassadorMappingsReady"];

pub(crate) fn describe(
    health: &Health,
    is_stalled: bool,
    is_applied: bool,
    children: &[Value],
) -> Description {
    let unready = if is_stalled { "Failed" } else { "Creating" };
    let (state, description) = match health {
        Health::Ready => ("Available", None),
        Health::Progressing(awaited) => (unready, Some(awaited)),
        Health::Failing(cause) => (unready, Some(&cause.message)),
    };
    let of_kind =
        |resource: Resource| children.iter().filter(move |child| child["kind"] == resource.kind);
    let by_name = |resource, entry: fn(&Value) -> Value| -> Map<_, _> {
        of_kind(resource)
            .map(|child| (text(child, "/metadata/name").to_owned(), entry(child)))
            .collect()
    };
    // The scale subresource reads this, so it counts one Deployment, as `spec.replicas` does.
    let first = of_kind(Resource::DEPLOYMENT).next().unwrap_or(&Value::Null);
    let fields = json!({
        "state": state,
        "asleep": crate::kinds::scaling::asleep(children),
        "description": description,
        "deploymentStatus": by_name(Resource::DEPLOYMENT, |deployment| {
            json!({"replicas": count(deployment, "replicas"), "availableReplicas": count(deployment, "availableReplicas")})
        }),
        "serviceStatus": by_name(Resource::SERVICE, endpoints),
        "replicas": count(first, "replicas"),
        "selector": crate::scale::selector(first),
        "readyReplicas": count(first, "readyReplicas"),
    });
    let mut conditions = vec![("DeploymentsReady", *health == Health::Ready)];
    conditions.extend(["ServicesReady", "HpasReady", "PdbsReady"].map(|kind| (kind, is_applied)));
    conditions.extend(OTHER_CONDITIONS.map(|kind| (kind, true)));
    Description { fields, conditions }
}

fn count(deployment: &Value, field: &str) -> i64 {
    deployment["status"][field].as_i64().unwrap_or(0)
}

fn endpoints(service: &Value) -> Value {
    let (name, namespace) = (text(service, "/metadata/name"), text(service, "/metadata/namespace"));
    let endpoint = |port_name: &str| {
        let port = items(service, "/spec/ports").iter().find(|port| port["name"] == port_name);
        port.map(|port| format!("{name}.{namespace}:{}", port["port"]))
    };
    json!({"svcName": name, "httpEndpoint": endpoint("http"), "grpcEndpoint": endpoint("grpc")})
}
