//! One unit of a graph, as written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::{PayloadLog, Provider, UnitStep};
use crate::FieldPath;
use crate::decode::non_empty;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Unit {
    /// Also the name of its container.
    pub name: String,
    pub(crate) children: Vec<Unit>,
    #[serde(deserialize_with = "non_empty")]
    pub r#type: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub(crate) implementation: Option<String>,
    pub methods: Vec<String>,
    pub(crate) endpoint: Endpoint,
    pub parameters: Vec<Parameter>,
    #[serde(deserialize_with = "non_empty")]
    pub model_uri: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub env_secret_ref_name: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub service_account_name: Option<String>,
    #[serde(deserialize_with = "non_empty")]
    pub storage_initializer_image: Option<String>,
    pub(crate) logger: Option<Logger>,
}

/// Only `type` counts. As in Seldon, the host and ports follow from the layout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Endpoint {
    #[serde(deserialize_with = "non_empty")]
    pub(crate) r#type: Option<String>,
    service_host: Option<String>,
    service_port: Option<i32>,
    #[serde(rename = "httpPort")]
    http_port: Option<i32>,
    #[serde(rename = "grpcPort")]
    grpc_port: Option<i32>,
}

/// It serialises as `PREDICTIVE_UNIT_PARAMETERS` lists it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Parameter {
    pub name: String,
    pub value: String,
    pub(crate) r#type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Logger {
    #[serde(deserialize_with = "non_empty")]
    pub(crate) url: Option<String>,
    pub(crate) mode: String,
}

impl Unit {
    /// This unit and all below it, parents first.
    pub fn all(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::all)).collect()
    }

    /// As [`all`](Self::all), each with its path, given that of this unit.
    pub fn located(&self, path: FieldPath) -> Vec<(FieldPath, &Self)> {
        let children = self.children.iter().enumerate();
        let below = children.flat_map(|(index, it)| it.located(path.key("children").index(index)));
        std::iter::once((path.clone(), self)).chain(below).collect()
    }

    /// The prepackaged server that it names, such as `SKLEARN_SERVER`.
    pub(crate) fn server(&self) -> Option<&str> {
        let is_server = matches!(self.implemented_by(), Provider::Server(_));
        self.implementation.as_deref().filter(|_| is_server)
    }

    pub(super) fn implemented_by(&self) -> Provider {
        match self.implementation.as_deref() {
            None | Some("UNKNOWN_IMPLEMENTATION") => Provider::Container,
            Some("RANDOM_ABTEST") => Provider::RandomAbTest,
            Some("AVERAGE_COMBINER") => Provider::AverageCombiner,
            Some("SIMPLE_ROUTER") => Provider::SimpleRouter,
            Some("SIMPLE_MODEL") => Provider::SimpleModel,
            Some(server) => Provider::Server(server.to_owned()),
        }
    }

    /// The type that it acts as. Seldon makes a model of each of its prepackaged servers.
    pub(super) fn kind(&self) -> &str {
        let is_own = self.server() == Some("PYTHON_SERVER");
        let has_step = self.methods.iter().any(|method| method != "SEND_FEEDBACK");
        match (self.implemented_by(), self.r#type.as_deref()) {
            (Provider::Server(_), None | Some("UNKNOWN_TYPE")) if is_own && has_step => {
                "UNKNOWN_TYPE"
            }
            (Provider::Server(_), Some(written)) if is_own && written != "UNKNOWN_TYPE" => written,
            (Provider::Server(_) | Provider::SimpleModel, _) => "MODEL",
            (Provider::RandomAbTest | Provider::SimpleRouter, _) => "ROUTER",
            (Provider::AverageCombiner, _) => "COMBINER",
            (Provider::Container, Some(written)) => written,
            (Provider::Container, None) if self.methods.is_empty() => "MODEL",
            (Provider::Container, None) => "UNKNOWN_TYPE",
        }
    }

    /// What it is asked to do, in the order in which that happens.
    pub(super) fn steps(&self) -> Vec<UnitStep> {
        let kind = self.kind();
        let has = |method: &str| self.methods.iter().any(|written| written == method);
        [
            (UnitStep::Predict, kind == "MODEL" && !has("TRANSFORM_INPUT")),
            (UnitStep::TransformInput, kind == "TRANSFORMER" || has("TRANSFORM_INPUT")),
            (UnitStep::Route, kind == "ROUTER" || has("ROUTE")),
            (UnitStep::Aggregate, kind == "COMBINER" || has("AGGREGATE")),
            (UnitStep::TransformOutput, kind == "OUTPUT_TRANSFORMER" || has("TRANSFORM_OUTPUT")),
            (UnitStep::Feedback, matches!(kind, "MODEL" | "ROUTER") || has("SEND_FEEDBACK")),
        ]
        .into_iter()
        .filter_map(|(step, applies)| applies.then_some(step))
        .collect()
    }
}

impl Parameter {
    /// Its value in its declared type, if it is one. The words for a `BOOL` are those of Python.
    pub(super) fn typed(&self) -> Option<Value> {
        let text = self.value.trim();
        match self.r#type.as_str() {
            "STRING" => Some(self.value.as_str().into()),
            "INT" => text.parse::<i64>().ok().map(Value::from),
            "FLOAT" | "DOUBLE" => Number::from_f64(text.parse().ok()?).map(Value::Number),
            "BOOL" => match text.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "on" | "1" => Some(true.into()),
                "false" | "f" | "no" | "n" | "off" | "0" => Some(false.into()),
                _ => None,
            },
            _ => None,
        }
    }
}

impl From<&Logger> for PayloadLog {
    fn from(logger: &Logger) -> Self {
        let (requests, responses) = (logger.mode != "response", logger.mode != "request");
        Self { url: logger.url.clone(), requests, responses }
    }
}
