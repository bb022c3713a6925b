//! The rules of a graph's units.

use std::collections::BTreeSet;

use url::Url;

use super::{absent, check_name, one_of};
use crate::model::{
    MAX_BATCH_SIZE, ModelUri, Parameter, Predictor, Protocol, Provider, SeldonDeploymentSpec, Unit,
};
use crate::{FieldPath, Problem, names, quoted};

const TYPES: [&str; 6] =
    ["MODEL", "ROUTER", "COMBINER", "TRANSFORMER", "OUTPUT_TRANSFORMER", "UNKNOWN_TYPE"];
const METHODS: [&str; 5] =
    ["TRANSFORM_INPUT", "TRANSFORM_OUTPUT", "ROUTE", "AGGREGATE", "SEND_FEEDBACK"];
const BUILT_INS: [&str; 4] = ["RANDOM_ABTEST", "AVERAGE_COMBINER", "SIMPLE_ROUTER", "SIMPLE_MODEL"];
pub(super) const SERVERS: [&str; 8] = [
    "PYTHON_SERVER",
    "SKLEARN_SERVER",
    "XGBOOST_SERVER",
    "MLFLOW_SERVER",
    "HUGGINGFACE_SERVER",
    "TEMPO_SERVER",
    "TENSORFLOW_SERVER",
    "TRITON_SERVER",
];
pub(super) const WITHOUT_TENSORFLOW: [&str; 5] =
    ["PYTHON_SERVER", "SKLEARN_SERVER", "XGBOOST_SERVER", "MLFLOW_SERVER", "HUGGINGFACE_SERVER"];

pub(super) fn depth(unit: &Unit) -> usize {
    1 + unit.children.iter().map(depth).max().unwrap_or_default()
}

pub(super) fn check(
    spec: &SeldonDeploymentSpec,
    predictor: &Predictor,
    path: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    if predictor.graph == Unit::default() {
        return problems.push(absent(path.key("graph"), "give it a unit, with a `name`"));
    }
    let mut seen = BTreeSet::new();
    for (path, unit) in predictor.graph.located(path.key("graph")) {
        if unit.name.is_empty() {
            problems.push(absent(path.key("name"), "name the unit after its container"));
        } else if !seen.insert(&unit.name) {
            let message = format!("two units are named {}", quoted(&unit.name));
            let hint = "rename one: routes and feedback find a unit by its name";
            problems.push(Problem::error(path.key("name"), message).hint(hint));
        } else {
            check_provider(spec, predictor, unit, &path, problems);
        }
        problems.extend(unit.r#type.as_ref().and_then(|it| one_of(path.key("type"), it, &TYPES)));
        for (index, method) in unit.methods.iter().enumerate() {
            problems.extend(one_of(path.key("methods").index(index), method, &METHODS));
        }
        for (index, parameter) in unit.parameters.iter().enumerate() {
            problems.extend(check_parameter(parameter, &path.key("parameters").index(index)));
        }
        if let Some(logger) = &unit.logger {
            let modes = ["all", "request", "response"];
            problems.extend(one_of(path.key("logger").key("mode"), &logger.mode, &modes));
            let url = logger.url.as_deref().filter(|url| !url.is_empty());
            problems.extend(url.and_then(|it| check_logger_url(it, path.key("logger").key("url"))));
        }
        problems.extend(unit.model_uri.as_ref().and_then(|it| check_uri(it, path.key("modelUri"))));
        if let Some(secret) = &unit.env_secret_ref_name {
            problems.extend(names::SUBDOMAIN.check(path.key("envSecretRefName"), secret));
        }
    }
}

fn check_provider(
    spec: &SeldonDeploymentSpec,
    predictor: &Predictor,
    unit: &Unit,
    path: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    match predictor.provider(unit) {
        Provider::Container => problems.extend(check_container(predictor, unit, path)),
        Provider::Server(server) => {
            if predictor.container(&unit.name).is_none() {
                problems.extend(check_name(path.key("name"), &unit.name));
            }
            if unit.model_uri.is_none() && server != "HUGGINGFACE_SERVER" {
                let hint = "say where the model is: a folder, or an s3, gs, https or pvc address";
                problems.push(absent(path.key("modelUri"), hint));
            }
            problems.extend(check_server(&server, spec.protocol(), path.key("implementation")));
            problems.extend(check_batch_size(&server, unit, path));
        }
        Provider::RandomAbTest => problems.extend(check_ab_test(unit, path)),
        Provider::AverageCombiner | Provider::SimpleRouter | Provider::SimpleModel => {}
    }
}

fn check_container(predictor: &Predictor, unit: &Unit, path: &FieldPath) -> Option<Problem> {
    let name = quoted(&unit.name);
    if predictor.container(&unit.name).is_none() {
        let containers = predictor.component_specs.iter().flat_map(|it| it.containers());
        return Some(
            Problem::error(path.key("name"), format!("no container is named {name}"))
                .hint("add one to `componentSpecs`, or give the unit an `implementation`")
                .suggest(&unit.name, containers.filter_map(|it| it["name"].as_str())),
        );
    }
    (unit.r#type.as_deref() == Some("UNKNOWN_TYPE") && unit.steps().is_empty()).then(|| {
        Problem::error(path.key("type"), format!("the unit {name} would never be called"))
            .hint("give it another `type`, or list its `methods`")
    })
}

fn check_server(server: &str, protocol: Protocol, path: FieldPath) -> Option<Problem> {
    let name = quoted(server);
    if !SERVERS.contains(&server) {
        return Some(
            Problem::warning(path, format!("{name} is not one of the standard servers"))
                .hint("it runs only if its container or an administrator gives it an image")
                .suggest(server, SERVERS.into_iter().chain(BUILT_INS)),
        );
    }
    (protocol == Protocol::Tensorflow && WITHOUT_TENSORFLOW.contains(&server)).then(|| {
        Problem::error(path, format!("{name} does not speak the tensorflow protocol"))
            .hint("set `spec.protocol` to seldon or v2")
    })
}

fn check_batch_size(server: &str, unit: &Unit, path: &FieldPath) -> Option<Problem> {
    let mut parameters = unit.parameters.iter().enumerate();
    let (index, size) = parameters.rfind(|(_, it)| it.name == "max_batch_size")?;
    let size = size.typed()?;
    let text = size.as_str().map_or_else(|| size.to_string(), str::to_owned);
    if text.trim().parse().is_ok_and(|size: usize| size <= MAX_BATCH_SIZE) {
        return None;
    }
    let path = path.key("parameters").index(index).key("value");
    let message = "Candor's own server does not start with this `max_batch_size`";
    let problem = match server {
        "PYTHON_SERVER" => Problem::error(path, message),
        // On a cluster these may run their usual image, which has its own rules.
        "SKLEARN_SERVER" | "XGBOOST_SERVER" => Problem::warning(path, message),
        _ => return None,
    };
    Some(problem.hint(format!("set it to a whole number of calls, up to {MAX_BATCH_SIZE}")))
}

fn check_logger_url(url: &str, path: FieldPath) -> Option<Problem> {
    let is_web = Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    // The URL is not quoted, as it may hold a password.
    (!is_web).then(|| {
        Problem::error(path, "the logger's `url` is not an http or https URL")
            .hint("write it as in http://logger.example/events")
    })
}

fn check_ab_test(unit: &Unit, path: &FieldPath) -> Option<Problem> {
    if unit.children.len() < 2 {
        let problem = Problem::error(path.key("children"), "an A/B test needs two children");
        return Some(problem.hint("list the units to choose between"));
    }
    let (index, ratio) = unit.parameters.iter().enumerate().find(|(_, it)| it.name == "ratioA")?;
    let is_share = ratio.value.trim().parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it));
    (!is_share).then(|| {
        let path = path.key("parameters").index(index).key("value");
        Problem::error(path, "`ratioA` is not a probability").hint("choose a number from 0 to 1")
    })
}

fn check_parameter(parameter: &Parameter, path: &FieldPath) -> Option<Problem> {
    if parameter.name.is_empty() {
        return Some(absent(path.key("name"), "name the parameter"));
    }
    let types = ["INT", "FLOAT", "DOUBLE", "STRING", "BOOL"];
    one_of(path.key("type"), &parameter.r#type, &types).or_else(|| {
        // The value is not quoted, since it may be secret.
        let message =
            format!("the value of {} is no {}", quoted(&parameter.name), parameter.r#type);
        let problem = Problem::error(path.key("value"), message);
        parameter.typed().is_none().then(|| problem.hint("correct the value or its `type`"))
    })
}

fn check_uri(uri: &str, path: FieldPath) -> Option<Problem> {
    match ModelUri::parse(uri) {
        ModelUri::Claim { path: within, .. } if within.split('/').any(|part| part == "..") => {
            Some(Problem::error(path, "the path leads out of the claim").hint("remove the `..`"))
        }
        ModelUri::Claim { claim: name, .. } | ModelUri::ConfigMap(name) => {
            names::SUBDOMAIN.check(path, name)
        }
        ModelUri::Remote { bucket: "", .. } => Some(
            Problem::error(path, "`modelUri` names no bucket")
                .hint("write it as in s3://bucket/path"),
        ),
        ModelUri::Path("") => Some(absent(path, "say where the model is")),
        ModelUri::Remote { .. } | ModelUri::Path(_) | ModelUri::Web(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_would_stop_a_server_from_starting_is_found() {
        for (url, size, expected) in [
            ("http://logger.example", "1024", None),
            ("", "1", None),
            ("not a url", "1", Some("not an http or https URL")),
            ("logger:80", "1", Some("not an http or https URL")),
            ("", "1025", Some("up to 1024")),
            ("", "-1", Some("up to 1024")),
        ] {
            let predictor = json!({"name": "a", "graph": {
                "name": "m", "implementation": "PYTHON_SERVER", "modelUri": "gs://b",
                "logger": {"mode": "all", "url": url},
                "parameters": [{"name": "max_batch_size", "type": "INT", "value": size}],
            }});
            let (predictor, mut found) = (serde_json::from_value(predictor).unwrap(), Vec::new());
            check(&SeldonDeploymentSpec::default(), &predictor, &FieldPath::default(), &mut found);
            assert_eq!(found.len(), usize::from(expected.is_some()), "{found:?}");
            assert!(expected.is_none_or(|it| format!("{found:?}").contains(it)), "{found:?}");
        }
    }
}
