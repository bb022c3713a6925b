//! A workload's doors, and the EndpointSlices that lead to them. The slices are also where the
//! ports are stored, for the next activator.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use candor_api::scaling::LABEL;
use serde_json::{Value, json};

use crate::door::Door;
use crate::members::{MANAGED_BY, Members, SERVICE_NAME, Slice};
use crate::workload::Workload;
use crate::{Shared, Task};

/// By the names of the Service and of its port.
#[derive(Default)]
pub(crate) struct Doors(BTreeMap<(String, String), Listening>);

struct Listening {
    port: u16,
    shared: Arc<Shared>,
    task: Option<Task>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.shared.ports.lock().free(self.port, Instant::now());
    }
}

impl Doors {
    /// Listens on the ports that the slices name. The leader also chooses those that are missing.
    /// False if a door is still missing.
    pub(crate) fn arrange(
        &mut self,
        shared: &Arc<Shared>,
        workload: &Arc<Workload>,
        leads: bool,
    ) -> Result<bool, String> {
        let members = workload.members.borrow();
        self.0.retain(|(service, port), _| {
            members.services.get(service).is_some_and(|it| it.ports.contains_key(port))
        });
        let ports = members.services.iter().flat_map(|(name, service)| {
            service.ports.keys().map(move |port| (name.clone(), port.clone(), service.routes()))
        });
        let mut is_complete = true;
        for (service, port_name, routes) in ports {
            let key = (service.clone(), port_name.clone());
            let stored =
                members.slices.get(&name(&service)).and_then(|it| it.ports.get(&port_name));
            let (mut ports, now) = (shared.ports.lock(), Instant::now());
            let port = match stored.copied().filter(|port| ports.claim(*port)) {
                Some(port) => port,
                None if self.0.contains_key(&key) || !leads => continue,
                None if ports.is_starting(now) => {
                    is_complete = false;
                    continue;
                }
                None => ports.fresh(now).ok_or("every port of the activator is taken")?,
            };
            drop(ports);
            let mut listening = Listening { port, shared: Arc::clone(shared), task: None };
            let listener = (shared.listen)(port)
                .map_err(|error| format!("cannot listen on port {port}: {error}"))?;
            let (shared, workload) = (Arc::clone(shared), Arc::clone(workload));
            let door = Door { shared, workload, service, port_name, routes };
            listening.task = Some(Task::spawn(Arc::new(door).serve(listener)));
            self.0.insert(key, listening);
        }
        Ok(is_complete)
    }

    /// The slices that there should be. Each leads to `own` if its Service has no pod, or if
    /// `opens_door` says so.
    pub(crate) fn slices(
        &self,
        members: &Members,
        own: &[IpAddr],
        opens_door: bool,
    ) -> BTreeMap<String, Slice> {
        let mut slices = BTreeMap::new();
        for ((service_name, port_name), door) in &self.0 {
            let Some(service) = members.services.get(service_name) else { continue };
            let is_open = opens_door || members.endpoints(service_name) == 0;
            let suits = |address: &IpAddr| address.is_ipv6() == (service.family == "IPv6");
            let slice = slices.entry(name(service_name)).or_insert_with(|| Slice {
                is_ours: true,
                service: service_name.clone(),
                service_uid: service.uid.clone(),
                family: service.family.clone(),
                ports: BTreeMap::new(),
                ready: own.iter().copied().filter(|it| is_open && suits(it)).collect(),
            });
            slice.ports.insert(port_name.clone(), door.port);
        }
        slices
    }

    /// Whether every port of every Service is seen to lead to us.
    pub(crate) fn are_open(&self, members: &Members, own: &[IpAddr]) -> bool {
        let wanted = self.slices(members, own, true);
        members.services.iter().all(|(service_name, service)| {
            let name = name(service_name);
            wanted.get(&name).is_some_and(|slice| {
                let is_whole = !slice.ready.is_empty() && slice.ports.len() == service.ports.len();
                is_whole && members.slices.get(&name) == Some(slice)
            })
        })
    }
}

/// Kubernetes's own have no dot in their names.
fn name(service: &str) -> String {
    format!("{service}.activator")
}

pub(crate) fn manifest(slice: &Slice, workload: &str) -> Value {
    let labels = json!({SERVICE_NAME: slice.service, MANAGED_BY.0: MANAGED_BY.1, LABEL: workload});
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": slice.service, "uid": slice.service_uid});
    let port = |(name, port)| json!({"name": name, "port": port, "protocol": "TCP"});
    let conditions = json!({"ready": true, "serving": true, "terminating": false});
    let endpoint = |address| json!({"addresses": [address], "conditions": conditions});
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name(&slice.service), "labels": labels, "ownerReferences": [owner]},
        "addressType": slice.family,
        "ports": Vec::from_iter(slice.ports.iter().map(port)),
        "endpoints": Vec::from_iter(slice.ready.iter().map(endpoint)),
    })
}
