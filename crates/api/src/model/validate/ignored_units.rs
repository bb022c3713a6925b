//! Warnings for what a unit asks for and does not get, on a laptop or on a cluster.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::ignored::NO_EXECUTOR;
use super::units::{SERVERS, WITHOUT_TENSORFLOW};
use crate::model::{
    ModelUri, Predictor, Protocol, Provider, SeldonDeploymentSpec, Unit, UnitStep,
    is_ignored_natively,
};
use crate::problem::no_effect;
use crate::{FieldPath, Problem, Settings, quoted};

const DEFAULT_LOGGER: &str = "REQUEST_LOGGER_DEFAULT_ENDPOINT";

pub(super) fn warn(spec: &SeldonDeploymentSpec, of: &ObjectMeta, problems: &mut Vec<Problem>) {
    for (predictor_path, predictor) in spec.located() {
        for (path, unit) in predictor.graph.located(predictor_path.key("graph")) {
            let is_native = spec.is_native(of, predictor, unit);
            let subject = Subject { predictor, unit, path, is_native };
            problems.extend(subject.role());
            problems.extend(subject.logger());
            problems.extend(subject.image(spec.protocol()));
            problems.extend(subject.storage());
            problems.extend(subject.keys());
            if is_native {
                problems.extend(subject.variables(&predictor_path));
            }
        }
    }
}

struct Subject<'a> {
    predictor: &'a Predictor,
    unit: &'a Unit,
    path: FieldPath,
    is_native: bool,
}

impl Subject<'_> {
    fn role(&self) -> Option<Problem> {
        let Self { unit, path, .. } = self;
        let written = unit.r#type.as_deref().filter(|written| *written != "UNKNOWN_TYPE")?;
        if let Some(name) = unit.implementation.as_ref().filter(|_| written != unit.kind()) {
            let hint = format!(
                "{} is always a {}: use `PYTHON_SERVER` or a container",
                quoted(name),
                unit.kind()
            );
            return Some(no_effect(path.key("type"), &hint));
        }
        let needs_children = |step: &UnitStep| {
            matches!(step, UnitStep::Route | UnitStep::Aggregate | UnitStep::Feedback)
        };
        let is_idle = unit.children.is_empty()
            && self.predictor.has_executor()
            && matches!(written, "ROUTER" | "COMBINER")
            && unit.steps().iter().all(needs_children);
        is_idle.then(|| {
            let message =
                format!("a {written} without children is not called, and returns its input");
            Problem::warning(path.key("type"), message)
                .hint("give it `children`, or another `type`")
        })
    }

    fn logger(&self) -> Option<Problem> {
        let (logger, path) = (self.unit.logger.as_ref()?, self.path.key("logger"));
        if !self.predictor.has_executor() {
            return Some(no_effect(path, NO_EXECUTOR));
        }
        let has_default =
            self.predictor.svc_orch_spec.env.iter().any(|it| it["name"] == DEFAULT_LOGGER);
        (logger.url.is_none() && !has_default).then(|| {
            Problem::warning(path, "a logger without a `url` logs nothing").hint(format!(
                "give it one, or set {DEFAULT_LOGGER} in `svcOrchSpec.env`; Seldon's default was http://default-broker"
            ))
        })
    }

    fn image(&self, protocol: Protocol) -> Option<Problem> {
        let server = self.unit.server().filter(|it| SERVERS.contains(it) && !self.is_native)?;
        // Those that cannot speak it at all are refused.
        if protocol == Protocol::Tensorflow && WITHOUT_TENSORFLOW.contains(&server) {
            return None;
        }
        let protocol = format!("{protocol:?}").to_lowercase();
        let own = self.predictor.container(&self.unit.name).and_then(|it| it["image"].as_str());
        let is_known = own.is_some_and(|image| !image.is_empty())
            || Settings::default().model_image(server, &protocol).is_some();
        (!is_known).then(|| {
            let message = format!("{} has no image for the protocol {protocol}", quoted(server));
            Problem::warning(self.path.key("implementation"), message).hint(
                "change `spec.protocol`, unless an administrator has set one for your cluster",
            )
        })
    }

    fn storage(&self) -> Option<Problem> {
        let Self { unit, path, .. } = self;
        let at = path.key("modelUri");
        let Some(uri) = unit.model_uri.as_deref().map(ModelUri::parse) else {
            let keys = unit.env_secret_ref_name.as_ref().map(|_| "envSecretRefName");
            let image = unit.storage_initializer_image.as_ref().map(|_| "storageInitializerImage");
            return Some(no_effect(path.key(keys.or(image)?), "there is no `modelUri` to fetch"));
        };
        if !matches!(self.predictor.provider(unit), Provider::Container | Provider::Server(_)) {
            return Some(no_effect(at, "a built-in loads no model"));
        }
        if self.is_native && unit.storage_initializer_image.is_some() {
            let hint = "Candor fetches the models of its own servers";
            return Some(no_effect(path.key("storageInitializerImage"), hint));
        }
        let is_absolute = matches!(uri, ModelUri::Path(path) if path.starts_with('/'));
        (is_absolute && !self.fetches_itself()).then(|| {
            Problem::warning(at, "a cluster cannot read an absolute path")
                .hint("write it from the manifest's folder, or as pvc://CLAIM/PATH")
        })
    }

    /// Seldon also took keys from a service account's Secrets, and from a default Secret.
    fn keys(&self) -> Option<Problem> {
        let Self { unit, path, .. } = self;
        let ModelUri::Remote { remote, .. } = ModelUri::parse(unit.model_uri.as_ref()?) else {
            return None;
        };
        // Seldon's examples are in a public bucket of Google's.
        let mut pods = self.predictor.component_specs.iter();
        let is_public = remote == "gs"
            && unit.service_account_name.is_none()
            && pods.all(|pod| pod.spec["serviceAccountName"].is_null());
        (unit.env_secret_ref_name.is_none() && !is_public && !self.fetches_itself()).then(|| {
            Problem::warning(path.key("modelUri"), "a cluster fetches this model without stored keys")
                .hint("if it needs some, set `envSecretRefName`: neither a service account's Secrets nor a default Secret is read")
        })
    }

    /// Whether an init container of the user's takes the place of ours.
    fn fetches_itself(&self) -> bool {
        let purpose = if self.is_native { "fetcher" } else { "initializer" };
        let name = format!("{}-model-{purpose}", self.unit.name);
        let pods = self.predictor.component_specs.iter();
        pods.flat_map(|pod| items(&pod.spec["initContainers"])).any(|it| it["name"] == name)
    }

    fn variables(&self, predictor: &FieldPath) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (pod, component) in self.predictor.component_specs.iter().enumerate() {
            let containers = component.containers().iter().enumerate();
            for (index, container) in containers.filter(|(_, it)| it["name"] == self.unit.name) {
                let pod = predictor.key("componentSpecs").index(pod).key("spec");
                let env = pod.key("containers").index(index).key("env");
                for (index, variable) in items(&container["env"]).iter().enumerate() {
                    let name = variable["name"].as_str().filter(|it| is_ignored_natively(it));
                    problems.extend(name.map(|name| ignored(name, env.index(index).key("name"))));
                }
            }
        }
        problems
    }
}

fn ignored(variable: &str, path: FieldPath) -> Problem {
    let message = format!("{} has no effect on Candor's own servers", quoted(variable));
    Problem::warning(path, message).hint(match variable {
        "SERVICE_TYPE" => "set the unit's `type`",
        _ if variable.ends_with("_WORKERS") => {
            "a model has one process: set GUNICORN_THREADS, or add `replicas` on a cluster"
        }
        _ => "remove it, unless your class reads it",
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decode::Spec;

    /// The warnings for one unit, with more fields in its predictor and its spec.
    fn warnings(unit: &Value, predictor: &Value, spec: &Value) -> Vec<String> {
        let with = |mut base: Value, more: &Value| {
            base.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
            base
        };
        let usual = json!({"name": "m", "implementation": "PYTHON_SERVER", "modelUri": "gs://b"});
        let predictor = with(json!({"name": "p", "graph": with(usual, unit)}), predictor);
        let spec: SeldonDeploymentSpec =
            serde_json::from_value(with(json!({"predictors": [predictor]}), spec)).unwrap();
        let mut problems = Vec::new();
        spec.validate(&mut problems);
        spec.validate_with(&ObjectMeta::default(), &mut problems);
        assert!(!problems.iter().any(Problem::is_error), "{problems:?}");
        problems.iter().map(Problem::to_string).collect()
    }

    #[test]
    fn each_thing_that_is_ignored_has_one_warning() {
        let no = Value::Null;
        let executor = |name| json!({"svcOrchSpec": {"env": [{"name": name, "value": "x"}]}});
        let server = |name| {
            let container = json!({"name": "m", "env": [{"name": name, "value": "2"}]});
            json!({"componentSpecs": [{"spec": {"containers": [container]}}]})
        };
        let logger = json!({"logger": {"mode": "all"}});
        let no_engine = json!({"annotations": {"seldon.io/no-engine": "true"}});
        let tensorflow = json!({"implementation": "TENSORFLOW_SERVER"});
        for (unit, predictor, spec, expected) in [
            (&no, &no, &no, ""),
            (&json!({"type": "TRANSFORMER"}), &no, &no, ""),
            (&json!({"type": "ROUTER"}), &no, &no, "without children"),
            (
                &json!({"type": "ROUTER", "implementation": "SKLEARN_SERVER"}),
                &no,
                &no,
                "always a MODEL",
            ),
            (
                &json!({"implementation": "TRITON_SERVER"}),
                &no,
                &no,
                "no image for the protocol seldon",
            ),
            (&json!({"implementation": "SIMPLE_MODEL"}), &no, &no, "loads no model"),
            (&logger, &no, &no, "logs nothing"),
            (&logger, &executor(DEFAULT_LOGGER), &no, ""),
            (&logger, &no_engine, &no, "leaves out the executor"),
            (&no, &executor("LOGGER_KAFKA_BROKER"), &no, "not logged to Kafka"),
            (&no, &executor("SELDON_LOG_LEVEL"), &no, "`SELDON_LOG_LEVEL` has no effect"),
            (&no, &json!({"svcOrchSpec": {"replicas": 2}}), &no, "shares the first pod"),
            (&no, &server("GUNICORN_WORKERS"), &no, "one process"),
            (&no, &server("GUNICORN_THREADS"), &no, ""),
            (&json!({"implementation": "SKLEARN_SERVER"}), &server("GUNICORN_WORKERS"), &no, ""),
            (
                &tensorflow,
                &no,
                &json!({"protocol": "tensorflow", "transport": "grpc"}),
                "TensorFlow's gRPC",
            ),
            (&json!({"serviceAccountName": "a"}), &no, &no, "without stored keys"),
            (&json!({"modelUri": "s3://b"}), &no, &no, "without stored keys"),
            (&json!({"modelUri": "s3://b", "envSecretRefName": "k"}), &no, &no, ""),
            (&json!({"modelUri": "/models/a"}), &no, &no, "absolute path"),
            (&json!({"storageInitializerImage": "i"}), &no, &no, "Candor fetches"),
        ] {
            let found = warnings(unit, predictor, spec);
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{unit}: {found:?}");
            assert!(found.iter().all(|it| it.contains(expected)), "{found:?}");
        }
    }
}
