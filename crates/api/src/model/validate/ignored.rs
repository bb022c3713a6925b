//! Warnings for what Candor accepts and does not act on.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::model::{Predictor, SeldonDeploymentSpec, annotation};
use crate::problem::no_effect;
use crate::{FieldPath, Problem, quoted};

const OTLP: &str = "the executor sends traces by OTLP: set OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_SERVICE_NAME and OTEL_TRACES_SAMPLER";
const ON_PREDICTOR: [&str; 2] = [annotation::SERVICE_NAME, annotation::NO_ENGINE];
const ON_SPEC: [&str; 5] = [
    annotation::SEPARATE_ENGINE,
    annotation::NO_INITIALIZER,
    annotation::REST_TIMEOUT,
    annotation::GRPC_TIMEOUT,
    annotation::GRPC_MESSAGE_SIZE,
];

pub(super) fn warn(spec: &SeldonDeploymentSpec, problems: &mut Vec<Problem>) {
    if spec.server_type.as_deref() == Some("kafka") {
        let problem = Problem::warning("spec.serverType", "Candor does not read from Kafka");
        problems.push(problem.hint("have a consumer of the topic call the model by REST or gRPC"));
    }
    if spec.oauth_key.is_some() || spec.oauth_secret.is_some() {
        let key = if spec.oauth_key.is_some() { "oauth_key" } else { "oauth_secret" };
        let hint = "callers are not authenticated: do that at your gateway";
        problems.push(no_effect(FieldPath::from("spec").key(key), hint));
    }
    annotations(&spec.annotations, &"spec".into(), problems);
    for (path, predictor) in spec.located() {
        annotations(&predictor.annotations, &path, problems);
        warn_of_predictor(predictor, &path, problems);
    }
}

fn warn_of_predictor(predictor: &Predictor, path: &FieldPath, problems: &mut Vec<Problem>) {
    if has_content(predictor.explainer.as_ref()) {
        let hint = "no explainer is started: run its image as a Deployment of your own";
        problems.push(no_effect(path.key("explainer"), hint));
    }
    if has_content(predictor.ssl.as_ref()) {
        let hint = "the model is served without TLS: end TLS at your gateway";
        problems.push(no_effect(path.key("ssl"), hint));
    }
    for (index, component) in predictor.component_specs.iter().enumerate() {
        if component.keda_spec.is_some() {
            let path = path.key("componentSpecs").index(index).key("kedaSpec");
            problems.push(no_effect(path, "use `hpaSpec`, or a ScaledObject of your own"));
        }
    }
    let mut variables = predictor.svc_orch_spec.env.iter();
    let is_jaeger = |it: &Value| it["name"].as_str().is_some_and(|it| it.starts_with("JAEGER_"));
    if let Some(index) = variables.position(is_jaeger) {
        let path = path.key("svcOrchSpec").key("env").index(index).key("name");
        problems.push(Problem::warning(path, "`JAEGER_*` variables have no effect").hint(OTLP));
    }
}

/// Go clients send empty structures for what is not set.
fn has_content(fields: Option<&Map<String, Value>>) -> bool {
    fields.into_iter().flat_map(Map::values).any(|value| match value {
        Value::Object(inner) => has_content(Some(inner)),
        Value::String(text) => !text.is_empty(),
        other => !other.is_null(),
    })
}

/// Checks the annotations of `owner`: the metadata, the spec or a predictor.
pub(super) fn annotations(
    annotations: &BTreeMap<String, String>,
    owner: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    let (is_spec, is_predictor) = (*owner == "spec".into(), owner.steps().len() > 1);
    for (key, value) in annotations {
        let path = owner.key("annotations").key(key);
        let problem = match key.as_str() {
            annotation::SERVER if value != "native" => {
                Problem::warning(path, format!("{} is not a kind of server", quoted(value)))
                    .hint("write `native`, or remove the annotation")
            }
            annotation::HEADLESS if !is_predictor => continue,
            key if ON_PREDICTOR.contains(&key) && is_predictor => continue,
            key if ON_PREDICTOR.contains(&key) => no_effect(path, "move it to a predictor"),
            key if ON_SPEC.contains(&key) && is_spec => continue,
            key if ON_SPEC.contains(&key) || key == annotation::HEADLESS => {
                no_effect(path, "move it to `spec.annotations`")
            }
            key if key.starts_with("seldon.io/istio-")
                || key.starts_with("seldon.io/ambassador-") =>
            {
                no_effect(
                    path,
                    "Candor sets up no mesh or gateway: route yours to the model's Service",
                )
            }
            key if key.starts_with("seldon.io/") => {
                no_effect(path, "remove it, unless a container reads it")
                    .suggest(key, ON_SPEC.into_iter().chain(ON_PREDICTOR))
            }
            _ => continue,
        };
        problems.push(problem);
    }
}
