//! Warnings for what Candor accepts and does not act on.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::model::{Predictor, Protocol, SeldonDeploymentSpec, annotation};
use crate::problem::no_effect;
use crate::{FieldPath, Problem, quoted};

const OTLP: &str = "the executor sends traces by OTLP: set OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_SERVICE_NAME and OTEL_TRACES_SAMPLER";
const NO_LEVELS: &str = "the executor's log has no levels";
pub(super) const NO_EXECUTOR: &str = "`seldon.io/no-engine` leaves out the executor";
/// What Seldon's executor reads and ours does not, by the start of its name.
const IGNORED_VARIABLES: [(&str, &str); 6] = [
    ("JAEGER_", OTLP),
    ("KAFKA_", "the executor does not connect to Kafka"),
    ("LOGGER_KAFKA_", "payloads are not logged to Kafka: give each `logger` an HTTP `url`"),
    ("SELDON_CERT_", "the model is served without TLS: end TLS at your gateway"),
    ("SELDON_DEBUG", NO_LEVELS),
    ("SELDON_LOG_LEVEL", NO_LEVELS),
];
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
    if spec.protocol() == Protocol::Tensorflow
        && spec.predictors.iter().any(|it| spec.grpc_only(it))
    {
        let problem = Problem::warning("spec.protocol", "Candor does not speak TensorFlow's gRPC");
        problems.push(problem.hint("call the model by REST, which its units must take too"));
    }
    let mut units = spec.predictors.iter().flat_map(|predictor| predictor.graph.all());
    if annotation::is_set(&spec.annotations, annotation::NO_INITIALIZER)
        && units.all(|unit| unit.server() != Some("TRITON_SERVER"))
    {
        let path = FieldPath::from("spec.annotations").key(annotation::NO_INITIALIZER);
        problems.push(no_effect(path, "only `TRITON_SERVER` reads its store itself"));
    }
    annotations(&spec.annotations, &"spec".into(), problems);
    for (path, predictor) in spec.located() {
        annotations(&predictor.annotations, &path, problems);
        warn_of_predictor(predictor, &path, problems);
        warn_of_executor(spec, predictor, &path, problems);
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
        let path = path.key("componentSpecs").index(index);
        if component.keda_spec.is_some() {
            let hint = "use `hpaSpec`, or a ScaledObject of your own";
            problems.push(no_effect(path.key("kedaSpec"), hint));
        }
        let Some(hpa) = &component.hpa_spec else { continue };
        if component.replicas.is_some() {
            problems
                .push(no_effect(path.key("replicas"), "`hpaSpec` decides: set its `minReplicas`"));
        }
        if !hpa.metrics.is_empty() && !hpa.metricsv2.is_empty() {
            let hint = "`metrics` is used in its place: remove one";
            problems.push(no_effect(path.key("hpaSpec").key("metricsv2"), hint));
        }
    }
}

fn warn_of_executor(
    spec: &SeldonDeploymentSpec,
    predictor: &Predictor,
    path: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    let (own, at) = (&predictor.svc_orch_spec, path.key("svcOrchSpec"));
    if !predictor.has_executor() {
        if !own.env.is_empty() || own.replicas.is_some() {
            problems.push(no_effect(at, NO_EXECUTOR));
        }
        return;
    }
    if own.replicas.is_some() && !annotation::is_set(&spec.annotations, annotation::SEPARATE_ENGINE)
    {
        let hint =
            "the executor shares the first pod, unless `seldon.io/engine-separate-pod` is set";
        problems.push(no_effect(at.key("replicas"), hint));
    }
    let older = predictor.engine_resources.as_ref().and_then(Value::as_object);
    if own.resources.is_some() && has_content(older) {
        let hint = "`svcOrchSpec.resources` is used in its place";
        problems.push(no_effect(path.key("engineResources"), hint));
    }
    let names = || own.env.iter().map(|variable| variable["name"].as_str().unwrap_or_default());
    for (prefix, hint) in IGNORED_VARIABLES {
        // The server type has its own warning.
        let is_told = prefix == "KAFKA_" && spec.server_type.as_deref() == Some("kafka");
        if let Some(index) = names().position(|name| name.starts_with(prefix) && !is_told) {
            let message = match prefix.ends_with('_') {
                true => format!("`{prefix}*` variables have no effect"),
                false => format!("`{prefix}` has no effect"),
            };
            let path = at.key("env").index(index).key("name");
            problems.push(Problem::warning(path, message).hint(hint));
        }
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
