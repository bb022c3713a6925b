//! A SeldonDeployment's spec and predictors, as written.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::MetricSpec;
use k8s_openapi::api::core::v1::{EnvVar, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Protocol, Provider, Unit, annotation};
use crate::decode::non_empty;

/// Fields hold what was written. Kubernetes's own types stay JSON, so that newer fields survive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SeldonDeploymentSpec {
    pub predictors: Vec<Predictor>,
    pub replicas: Option<i32>,
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) protocol: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) transport: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) server_type: Option<String>,
    /// A description only: children are named after `metadata.name`.
    pub(crate) name: Option<String>,
    #[serde(rename = "oauth_key", deserialize_with = "non_empty")]
    pub(crate) oauth_key: Option<String>,
    #[serde(rename = "oauth_secret", deserialize_with = "non_empty")]
    pub(crate) oauth_secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Predictor {
    pub name: String,
    pub graph: Unit,
    pub component_specs: Vec<ComponentSpec>,
    pub replicas: Option<i32>,
    /// A percentage. [`split`](crate::SeldonDeployment::split) says what 0 means.
    pub(crate) traffic: i32,
    pub shadow: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub svc_orch_spec: SvcOrchSpec,
    /// The older spelling of `svcOrchSpec.resources`.
    #[schemars(with = "Option<ResourceRequirements>")]
    pub engine_resources: Option<Value>,
    pub progress_deadline_seconds: Option<i32>,
    pub(crate) explainer: Option<Map<String, Value>>,
    pub(crate) ssl: Option<Map<String, Value>>,
}

/// One pod of a predictor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentSpec {
    /// Null when absent, as is `spec`.
    #[schemars(with = "Option<ObjectMeta>")]
    pub metadata: Value,
    #[schemars(with = "Option<PodSpec>")]
    pub spec: Value,
    pub replicas: Option<i32>,
    pub hpa_spec: Option<HpaSpec>,
    pub pdb_spec: Option<PdbSpec>,
    pub(crate) keda_spec: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HpaSpec {
    pub min_replicas: Option<i32>,
    pub max_replicas: i32,
    /// In the shape of autoscaling/v2beta1. They win over `metricsv2`.
    #[schemars(with = "Vec<Map<String, Value>>")]
    pub metrics: Vec<Value>,
    #[schemars(with = "Vec<MetricSpec>")]
    pub metricsv2: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbSpec {
    #[schemars(with = "Option<IntOrString>")]
    pub min_available: Option<Value>,
    #[schemars(with = "Option<IntOrString>")]
    pub max_unavailable: Option<Value>,
}

/// Settings of the executor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SvcOrchSpec {
    #[schemars(with = "Vec<EnvVar>")]
    pub env: Vec<Value>,
    #[schemars(with = "Option<ResourceRequirements>")]
    pub resources: Option<Value>,
    /// Of an executor with its own Deployment.
    pub replicas: Option<i32>,
}

impl SeldonDeploymentSpec {
    pub(crate) fn protocol(&self) -> Protocol {
        match self.protocol.as_deref() {
            Some("tensorflow") => Protocol::Tensorflow,
            Some("v2" | "kfserving") => Protocol::V2,
            _ => Protocol::Seldon,
        }
    }

    /// Whether a predictor's units are called by gRPC, as `transport` or an endpoint of one says.
    pub(crate) fn grpc_only(&self, predictor: &Predictor) -> bool {
        let mut units = predictor.graph.all().into_iter();
        self.transport.as_deref() == Some("grpc")
            || units.any(|unit| unit.endpoint.r#type.as_deref() == Some("GRPC"))
    }

    pub(super) fn number<N: std::str::FromStr>(&self, annotation: &str) -> Option<N> {
        self.annotations.get(annotation)?.trim().parse().ok()
    }
}

impl Predictor {
    /// For metrics. Seldon's executor reads the annotation, and its manual names the label.
    pub(crate) fn version(&self) -> &str {
        self.annotations.get("version").or(self.labels.get("version")).unwrap_or(&self.name)
    }

    /// The value of its units' `PREDICTOR_LABELS`.
    pub fn labels_variable(&self) -> String {
        let mut labels = self.labels.clone();
        labels.entry("version".to_owned()).or_insert_with(|| self.name.clone());
        Value::from_iter(labels).to_string()
    }

    /// What answers for one of its units. As in Seldon's executor, a container of the unit's name
    /// takes the place of any built-in but the A/B test.
    pub(crate) fn provider(&self, unit: &Unit) -> Provider {
        match unit.implemented_by() {
            Provider::AverageCombiner | Provider::SimpleRouter | Provider::SimpleModel
                if self.container(&unit.name).is_some() =>
            {
                Provider::Container
            }
            provider => provider,
        }
    }

    /// The container that was written under this name.
    pub fn container(&self, name: &str) -> Option<&Value> {
        let mut containers = self.component_specs.iter().flat_map(ComponentSpec::containers);
        containers.find(|container| container["name"] == name)
    }

    pub(super) fn has_executor(&self) -> bool {
        !annotation::is_set(&self.annotations, annotation::NO_ENGINE)
    }
}

impl ComponentSpec {
    pub(crate) fn containers(&self) -> &[Value] {
        self.spec["containers"].as_array().map(Vec::as_slice).unwrap_or_default()
    }
}
