//! What the doors and the tasks of one workload share.

use std::fmt::{self, Display};
use std::net::IpAddr;

use candor_api::{Code, Kind};
use serde_json::Value;
use tokio::sync::watch;

use crate::members::{Members, Profile};
use crate::policies::Target;

/// A function, or one predictor of a model, by its main Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) namespace: String,
    pub(crate) service: String,
}

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.service)
    }
}

pub(crate) struct Workload {
    pub(crate) id: Id,
    pub(crate) members: watch::Sender<Members>,
    pub(crate) calls: watch::Sender<Calls>,
    pub(crate) outlook: watch::Sender<Outlook>,
}

/// The calls that have come through a door, and have no answer yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Calls {
    pub(crate) all: u32,
    /// Those that no pod has yet.
    pub(crate) held: u32,
}

/// What has been learnt for the calls that are held now.
#[derive(Clone, Default)]
pub(crate) struct Outlook {
    /// A pod that answers, though its kubelet has yet to say so.
    pub(crate) greeted: Option<String>,
    pub(crate) cause: Option<Code>,
    /// Waiting will not help.
    pub(crate) is_hopeless: bool,
}

impl Workload {
    pub(crate) fn new(id: Id) -> Self {
        let (members, calls, outlook) = Default::default();
        Self { id, members, calls, outlook }
    }

    pub(crate) fn owner(&self) -> Option<(Kind, String)> {
        self.members.borrow().services.get(&self.id.service)?.owner.clone()
    }

    /// One of the workload's own pods, behind a port of one of its Services.
    pub(crate) fn target(&self, service: &str, port: &str) -> Option<Target> {
        let (members, outlook) = (self.members.borrow(), self.outlook.borrow());
        let target_port = members.services.get(service)?.ports.get(port)?;
        let serving = members
            .pods
            .iter()
            .filter(|(name, pod)| pod.is_ready || outlook.greeted.as_ref() == Some(name));
        let targets = serving.filter_map(|(_, pod)| {
            let address = pod.addresses.first().filter(|_| !pod.is_leaving)?;
            self.target_at(*address, &pod.profile, target_port)
        });
        fastrand::choice(Vec::from_iter(targets))
    }

    /// The pod that a call would start. It has no address yet, so another pod's stands in for that.
    pub(crate) fn future_target(
        &self,
        service: &str,
        port: &str,
        address: IpAddr,
    ) -> Option<Target> {
        let members = self.members.borrow();
        let template = members.deployments.values().find_map(|it| it.template.as_ref())?;
        self.target_at(address, template, members.services.get(service)?.ports.get(port)?)
    }

    fn target_at(&self, address: IpAddr, pod: &Profile, target_port: &Value) -> Option<Target> {
        let (port, port_name) = pod.port(target_port)?;
        let (namespace, labels) = (self.id.namespace.clone(), pod.labels.clone());
        Some(Target { namespace, labels, address, port, port_name })
    }
}
