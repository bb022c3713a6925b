//! A predictor's graph with every default applied: all that an executor needs to know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// It leaves out traffic and replicas, so that changing those restarts no pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Graph {
    pub namespace: String,
    pub deployment: String,
    pub predictor: String,
    /// The predictor's annotation or label `version`, or else its name.
    pub version: String,
    pub protocol: Protocol,
    /// Whether units are called by gRPC even when the caller uses REST.
    pub grpc_only: bool,
    /// For each hop.
    pub rest_timeout_ms: Option<u64>,
    pub grpc_timeout_ms: Option<u64>,
    pub grpc_max_message_size: Option<usize>,
    pub root: Node,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Seldon,
    Tensorflow,
    V2,
}

/// One unit of a graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    /// What it is asked to do, from its type and methods.
    pub steps: Vec<UnitStep>,
    pub provider: Provider,
    /// Converted to their declared types.
    pub parameters: BTreeMap<String, serde_json::Value>,
    pub model_uri: Option<String>,
    /// Of its container, for metrics and `requestPath`.
    pub image: Option<String>,
    /// Where it listens on a cluster. Absent for a built-in.
    pub address: Option<Address>,
    pub logger: Option<PayloadLog>,
    /// For a server, the longest that the executor waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    pub children: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UnitStep {
    Predict,
    TransformInput,
    Route,
    Aggregate,
    TransformOutput,
    Feedback,
}

/// What answers for a unit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Provider {
    /// The user's own container.
    #[default]
    Container,
    /// A prepackaged server by its `implementation`, such as `SKLEARN_SERVER` or `PYTHON_SERVER`.
    Server(String),
    RandomAbTest,
    AverageCombiner,
    SimpleRouter,
    SimpleModel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub host: String,
    pub http_port: u16,
    pub grpc_port: u16,
}

/// Where a unit's payloads are sent as CloudEvents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PayloadLog {
    /// Without one, the executor's default is used.
    pub url: Option<String>,
    pub requests: bool,
    pub responses: bool,
}

/// How calls to a whole SeldonDeployment are shared among its predictors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    pub namespace: String,
    pub deployment: String,
    pub live: Vec<Share>,
    pub shadow: Option<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub predictor: String,
    /// Of all calls. For a shadow, those that are copied to it.
    pub percent: u8,
    /// Of its Service on a cluster.
    pub address: Address,
    /// The Service leads to a unit, and not to an executor.
    #[serde(default, rename = "noEngine", skip_serializing_if = "std::ops::Not::not")]
    pub no_engine: bool,
}

impl Graph {
    /// Whether a REST caller's units are called by gRPC. We do not speak TensorFlow's.
    pub fn calls_by_grpc(&self) -> bool {
        self.grpc_only && self.protocol != Protocol::Tensorflow
    }
}

impl Node {
    /// This unit and all below it, parents first.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::all)).collect()
    }
}
