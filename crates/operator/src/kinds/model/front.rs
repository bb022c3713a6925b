//! The Service named after the resource. It leads to the only predictor or, for a canary or a
//! shadow, to pods that split the calls. Only those pods know the weights.

use candor_api::model::{PredictorLayout, Protocol, child_name};
use candor_api::scaling::LABEL;
use candor_api::{Code, SeldonDeployment};
use serde_json::json;

use super::{Draft, PORTS, entrance_deployment, entrance_ports, pod, service_spec};
use crate::key::{Key, Resource};
use crate::kinds::{key, shortened};
use crate::plan::Cause;

/// So that the loss of one node does not cut off every predictor.
const SPLITTERS: u32 = 2;
pub(crate) const SPLITTER_LABEL: &str = "candor.run/splits";

fn splitter_name(model: &SeldonDeployment) -> String {
    shortened(format!("{}-split", model.name()), 63)
}

/// The Deployment that the Service should lead to.
fn destination(model: &SeldonDeployment, layout: &[PredictorLayout<'_>]) -> String {
    match layout {
        [only] => entrance_deployment(only).to_owned(),
        _ => splitter_name(model),
    }
}

pub(super) fn reads(model: &SeldonDeployment) -> Vec<Key> {
    let destination = destination(model, &model.layout());
    vec![
        key(Resource::SERVICE, &model.metadata, &child_name(model.name())),
        key(Resource::DEPLOYMENT, &model.metadata, &destination),
    ]
}

impl Draft<'_> {
    pub(super) fn add_front(&mut self, layout: &[PredictorLayout<'_>]) -> Result<(), Cause> {
        let (model, name) = (self.model, &*child_name(self.model.name()));
        let address = |service: &str, port: u16| {
            let namespace = model.namespace().unwrap_or_default();
            format!("http://{service}.{namespace}.svc:{port}{}", prediction_path(model, layout))
        };
        let own_fields = &mut self.plan.status;
        own_fields.extend(layout.first().map(|first| {
            ("address".into(), json!({"url": address(&first.service, entrance_ports(first).http)}))
        }));

        // A predictor may have taken the name for its own Service.
        if let Some(namesake) = layout.iter().find(|predictor| predictor.service == name) {
            own_fields.insert("url".into(), json!(address(name, entrance_ports(namesake).http)));
            return if layout.len() == 1 { Ok(()) } else { Err(name_taken(name)) };
        }
        own_fields.insert("url".into(), json!(address(name, PORTS.http)));
        let mut spec = match layout {
            [only] => {
                service_spec(&json!({"seldon-app": only.service}), PORTS, entrance_ports(only))
            }
            _ => {
                let splitter = splitter_name(model);
                let selector = json!({SPLITTER_LABEL: splitter});
                let metadata = json!({"annotations": {"prometheus.io/scrape": "true", "prometheus.io/path": "/prometheus"}});
                let template =
                    json!({"metadata": metadata, "spec": pod::for_splitter(model, self.world)});
                self.add_deployment(
                    &splitter,
                    selector.clone(),
                    json!({"replicas": SPLITTERS, "template": template}),
                );
                service_spec(&selector, PORTS, PORTS)
            }
        };
        // Callers are moved only once there are pods to take them.
        let destination = self.world.get(&key(
            Resource::DEPLOYMENT,
            &model.metadata,
            &destination(model, layout),
        ));
        let can_serve = destination.is_some_and(|pods| {
            pods["spec"]["replicas"] == 0 || pods["status"]["availableReplicas"].as_i64() > Some(0)
        });
        let present = self.world.get(&key(Resource::SERVICE, &model.metadata, name));
        let mut metadata = json!({});
        if let Some(present) =
            present.filter(|present| !can_serve && present["spec"]["selector"] != spec["selector"])
        {
            for field in ["selector", "ports"] {
                spec[field] = present["spec"][field].clone();
            }
            // The predictor that it still leads to may be asleep, and gone from the manifest.
            metadata["labels"] = json!({LABEL: present["metadata"]["labels"][LABEL]});
        }
        self.add_service(name, metadata, spec);
        Ok(())
    }
}

fn prediction_path(model: &SeldonDeployment, layout: &[PredictorLayout<'_>]) -> String {
    let Some(graph) = layout.first().map(|first| model.graph(first.predictor)) else {
        return String::new();
    };
    match graph.protocol {
        Protocol::Seldon => "/api/v1.0/predictions".to_owned(),
        Protocol::Tensorflow => format!("/v1/models/{}:predict", graph.root.name),
        Protocol::V2 => format!("/v2/models/{}/infer", graph.root.name),
    }
}

fn name_taken(name: &str) -> Cause {
    Cause::lasting(
        Code::InvalidSpec,
        format_args!(
            "service/{name} is needed to split the traffic, but a predictor's annotation seldon.io/svc-name takes that name"
        ),
        "remove the annotation; callers of that name then reach all predictors",
    )
}
