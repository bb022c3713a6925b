//! A SeldonDeployment gives each predictor its Deployments and Services, and one Service for all.

mod front;
mod labels;
mod pod;
mod route;
mod server;
mod status;
mod stop;
mod traffic;
mod unit;
mod weights;

use candor_api::model::{
    GRPC_PORT, HTTP_PORT, PodLayout, Predictor, PredictorLayout, annotation, child_name,
};
use candor_api::scaling::Scaling;
use candor_api::{Kind, SeldonDeployment};
use serde_json::{Value, json};

pub(super) use self::front::SPLITTER_LABEL;
pub(super) use self::status::describe;
use super::pods::with_derived_defaults;
use super::{
    MANAGED_LABEL, autoscaler, former_user, inherited, key, resources, scaling, shortened,
};
use crate::json::{map_at, merged};
use crate::key::{Key, Resource};
use crate::pins;
use crate::plan::{Cause, Child, Need, Plan, Planner, Wish, World};
use crate::revisions::{Workload, find, roll_out};

/// The executor's ports, and those of every Service that callers use.
const PORTS: Ports = Ports { http: HTTP_PORT, grpc: GRPC_PORT };

#[derive(Clone, Copy)]
struct Ports {
    http: u16,
    grpc: u16,
}

impl Planner for SeldonDeployment {
    fn reads(&self) -> Vec<Key> {
        let mut reads = vec![front::service_key(self)];
        reads.extend(resources::reads(self.namespace()));
        if self.spec.predictors.iter().any(|predictor| scaling_of(self, predictor).is_some()) {
            reads.push(scaling::autoscalers(self.namespace()));
        }
        reads
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        plan(self, world).unwrap_or_else(Plan::needing)
    }
}

fn plan(model: &SeldonDeployment, world: &World<'_>) -> Result<Plan, Need> {
    let (present, mut layout) = (world.children()?, model.layout());
    for pod in layout.iter_mut().flat_map(|predictor| &mut predictor.pods) {
        if let Some(running) = find(present, Resource::DEPLOYMENT, &pod.deployment) {
            pod.keep_ports(|unit| pod::ports_in(&running["spec"]["template"], unit));
        }
    }
    // A Deployment is named after its containers, so an edit may replace it with another.
    let plan = Plan { prunes_once_ready: true, ..Plan::default() };
    let mut draft = Draft { model, world, plan };
    let planned = layout.iter().try_for_each(|predictor| draft.add_predictor(predictor));
    if let Err(cause) = planned {
        return Ok(Plan::blocked(cause));
    }
    let mut plan = draft.plan;
    for predictor in &layout {
        let entrance = entrance_deployment(predictor);
        let asked = scaling_of(model, predictor.predictor);
        if let Some(scaling) = asked.or_else(|| scaling::until_awake(entrance, present, &mut plan))
        {
            on_demand(scaling, predictor).mark(&mut plan, world);
        }
    }
    let deployments = layout.iter().flat_map(deployments).map(str::to_owned).collect();
    let workload = Workload { kind: Kind::SeldonDeployment, deployments, stored: [].into() };
    former_user::keep(&mut plan, &workload.deployments, world)?;
    pins::hold(&mut plan, &workload.deployments, world)?;
    match roll_out(plan, workload, world)? {
        blocked if blocked.keeps_others => Ok(blocked),
        plan => Draft { model, world, plan }.add_front(&layout),
    }
}

struct Draft<'a> {
    model: &'a SeldonDeployment,
    world: &'a World<'a>,
    plan: Plan,
}

impl Draft<'_> {
    fn add(&mut self, resource: Resource, name: &str, object: Value) {
        let labels = merged(self.identity(), inherited(self.model.metadata.labels.as_ref()));
        let wish = Wish::Apply(merged(object, json!({"metadata": {"labels": labels}})));
        let key = key(resource, &self.model.metadata, name);
        // A unit may run in several pods, behind one Service.
        if self.plan.children.iter().all(|child| child.key != key) {
            self.plan.children.push(Child { key, wish });
        }
    }

    fn identity(&self) -> Value {
        json!({"seldon-deployment-id": child_name(self.model.name())})
    }

    fn add_predictor(&mut self, layout: &PredictorLayout<'_>) -> Result<(), Cause> {
        let (model, predictor) = (self.model, layout.predictor);
        let graph = model.graph_of(layout);
        let entrance = json!({"seldon-app": layout.service});
        for (index, pod) in layout.pods.iter().enumerate() {
            let has_executor =
                index == 0 && layout.has_executor && layout.separate_executor.is_none();
            let mut selector = json!({});
            if has_executor || pod.deployment == entrance_deployment(layout) {
                selector = entrance.clone();
            }
            for container in pod.containers.iter().filter(|container| container.unit.is_some()) {
                let label = json!({shortened(format!("seldon-app-svc-{}", container.name), 63): container.service});
                let ports = Ports { http: container.http_port, grpc: container.grpc_port };
                let labels = [label.clone(), entrance.clone()]
                    .into_iter()
                    .fold(labels::of(predictor, container.unit), merged);
                let metadata = json!({"labels": labels, "annotations": predictor.annotations});
                self.add_service(&container.service, metadata, service_spec(&label, ports, ports));
                selector = merged(selector, label);
            }
            if selector == json!({}) {
                selector = json!({"app": pod.deployment});
            }
            let spec = pod::for_units(model, predictor, &graph, pod, has_executor, self.world)?;
            self.add_pods(predictor, pod, selector, spec);
        }
        if let Some(name) = &layout.separate_executor {
            let replicas =
                predictor.svc_orch_spec.replicas.or(predictor.replicas).or(model.spec.replicas);
            let template = self.template(
                name,
                predictor,
                None,
                pod::for_executor(predictor, &graph, self.world),
            );
            self.add_deployment(
                name,
                entrance.clone(),
                json!({"replicas": replicas, "template": template}),
            );
        }
        let entrance_pods = self.plan.body(Resource::DEPLOYMENT, entrance_deployment(layout));
        if let Some(deployment) = entrance_pods.filter(|_| layout.has_executor) {
            deployment["metadata"]["labels"][labels::HAS_EXECUTOR] = json!("true");
        }
        let ports = entrance_ports(layout);
        let mut levels = [&model.spec.annotations].into_iter().chain(&model.metadata.annotations);
        let is_headless = levels.any(|level| annotation::is_set(level, annotation::HEADLESS));
        let spec = merged(
            service_spec(&entrance, ports, ports),
            json!({"clusterIP": is_headless.then_some("None")}),
        );
        self.add_service(
            &layout.service,
            json!({"labels": merged(entrance, labels::of(predictor, [])), "annotations": predictor.annotations}),
            spec,
        );
        Ok(())
    }

    fn add_pods(
        &mut self,
        predictor: &Predictor,
        pod: &PodLayout<'_>,
        selector: Value,
        spec: Value,
    ) {
        let (name, component) = (&pod.deployment, pod.component);
        let scaling = component.and_then(|component| component.hpa_spec.as_ref());
        let replicas = component
            .and_then(|component| component.replicas)
            .or(predictor.replicas)
            .or(self.model.spec.replicas);
        let deployment = json!({
            "replicas": replicas.filter(|_| scaling.is_none()),
            "progressDeadlineSeconds": predictor.progress_deadline_seconds,
            "template": self.template(name, predictor, Some(pod), spec),
        });
        self.add_deployment(name, selector.clone(), deployment);
        if let Some(written) = scaling {
            let metrics = [&written.metrics, &written.metricsv2]
                .into_iter()
                .find(|metrics| !metrics.is_empty());
            let spec = json!({"minReplicas": written.min_replicas, "maxReplicas": written.max_replicas, "metrics": metrics});
            self.add(Resource::AUTOSCALER, name, json!({"spec": autoscaler::spec(spec, name)}));
        }
        if let Some(budget) = component.and_then(|component| component.pdb_spec.as_ref()) {
            let selector = json!({"matchLabels": merged(selector, self.identity())});
            let spec = json!({"minAvailable": budget.min_available, "maxUnavailable": budget.max_unavailable, "selector": selector});
            self.add(Resource::DISRUPTION_BUDGET, name, json!({"spec": spec}));
        }
    }

    /// Nothing in it depends on traffic, so a change of weights restarts no model.
    fn template(
        &self,
        name: &str,
        predictor: &Predictor,
        pod: Option<&PodLayout<'_>>,
        spec: Value,
    ) -> Value {
        let own = json!(pod.and_then(|pod| pod.component).map(|component| &component.metadata));
        let units = pod.iter().flat_map(|pod| &pod.containers).filter_map(|it| it.unit);
        let defaults = json!({"app": name, "version": predictor.name, "fluentd": "true"});
        let labels = [map_at(&own, "/labels"), json!(predictor.labels), defaults];
        let scraping = json!({"prometheus.io/scrape": "true", "prometheus.io/path": "/prometheus"});
        let mut shared = self.model.spec.annotations.clone();
        shared.retain(|key, _| annotation::reaches(key, &predictor.name));
        let annotations = [json!(predictor.annotations), json!(shared), scraping];
        let metadata = json!({
            "labels": labels.into_iter().fold(labels::of(predictor, units), merged),
            "annotations": annotations.into_iter().fold(map_at(&own, "/annotations"), merged),
        });
        json!({"metadata": metadata, "spec": spec})
    }

    /// The selector is the one that Seldon gave it, so that its Deployments are adopted in place.
    fn add_deployment(&mut self, name: &str, selector: Value, mut spec: Value) {
        let selector = merged(selector, self.identity());
        let labels = merged(selector.clone(), map_at(&spec, "/template/metadata/labels"));
        spec["template"]["metadata"]["labels"] =
            merged(json!({MANAGED_LABEL: "true"}), labels.clone());
        spec["template"]["spec"] = with_derived_defaults(spec["template"]["spec"].take());
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%", "maxSurge": "25%"}});
        let spec =
            merged(spec, json!({"selector": {"matchLabels": selector}, "strategy": strategy}));
        self.add(Resource::DEPLOYMENT, name, json!({"metadata": {"labels": labels}, "spec": spec}));
    }

    fn add_service(&mut self, name: &str, metadata: Value, spec: Value) {
        self.add(Resource::SERVICE, name, json!({"metadata": metadata, "spec": spec}));
    }
}

fn scaling_of(model: &SeldonDeployment, predictor: &Predictor) -> Option<Scaling> {
    let levels = [&predictor.annotations, &model.spec.annotations];
    Scaling::of(levels.into_iter().chain(&model.metadata.annotations))
}

/// A predictor's Deployments scale as one, since every call may pass through them all.
fn on_demand<'a>(scaling: Scaling, layout: &'a PredictorLayout<'_>) -> scaling::Workload<'a> {
    scaling::Workload {
        scaling,
        service: &layout.service,
        deployments: deployments(layout).collect(),
        entrance: (entrance_deployment(layout), pod::EXECUTOR),
    }
}

fn deployments<'a>(layout: &'a PredictorLayout<'_>) -> impl Iterator<Item = &'a str> {
    layout
        .pods
        .iter()
        .map(|pod| &pod.deployment)
        .chain(&layout.separate_executor)
        .map(String::as_str)
}

/// The Deployment whose pods take a predictor's calls.
fn entrance_deployment<'a>(layout: &'a PredictorLayout<'_>) -> &'a str {
    let has_unit = |pod: &&PodLayout<'_>| {
        layout.has_executor || pod.containers.iter().any(|container| container.unit.is_some())
    };
    let first = layout.pods.iter().find(has_unit).map(|pod| pod.deployment.as_str());
    layout.separate_executor.as_deref().or(first).unwrap_or_default()
}

fn entrance_ports(layout: &PredictorLayout<'_>) -> Ports {
    let (http, grpc) = layout.service_ports();
    Ports { http, grpc }
}

fn service_spec(selector: &Value, offered: Ports, target: Ports) -> Value {
    let port = |name, port, target| json!({"name": name, "port": port, "targetPort": target, "protocol": "TCP"});
    let ports = [port("http", offered.http, target.http), port("grpc", offered.grpc, target.grpc)];
    json!({"type": "ClusterIP", "selector": selector, "ports": ports})
}
