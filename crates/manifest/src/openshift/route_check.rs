//! The mistakes in a Route, and the fields of it that have no effect.

use candor_api::{FieldPath, Problem, check_literal_path, quoted};
use serde_json::Value;

use crate::node::Node;

const KEYS: [(&str, &[&str]); 4] = [
    (
        "spec",
        &[
            "host",
            "subdomain",
            "path",
            "to",
            "alternateBackends",
            "port",
            "tls",
            "wildcardPolicy",
            "httpHeaders",
        ],
    ),
    ("spec.to", &["kind", "name", "weight"]),
    ("spec.port", &["targetPort"]),
    (
        "spec.tls",
        &[
            "termination",
            "certificate",
            "key",
            "caCertificate",
            "destinationCACertificate",
            "insecureEdgeTerminationPolicy",
            "externalCertificate",
        ],
    ),
];

const CHOICES: [(&str, &[&str]); 3] = [
    ("spec.to.kind", &["Service"]),
    ("spec.wildcardPolicy", &["None", "Subdomain"]),
    ("spec.tls.insecureEdgeTerminationPolicy", &["None", "Allow", "Redirect", "Disable"]),
];

pub(super) fn at<'a>(route: &'a Value, dotted: &str) -> &'a Value {
    dotted.split('.').fold(route, |value, key| &value[key])
}

/// Templates write an empty string for what is not set.
pub(super) fn text<'a>(route: &'a Value, dotted: &str) -> Option<&'a str> {
    at(route, dotted).as_str().filter(|text| !text.is_empty())
}

pub(super) fn types(route: &Value) -> Result<(), Problem> {
    let texts = ["spec.host", "spec.subdomain", "spec.path", "spec.tls.termination"]
        .map(|path| (path, at(route, path).is_string(), "a string"));
    let maps = ["metadata.annotations", "spec.port", "spec.tls"]
        .map(|path| (path, at(route, path).is_object(), "a map"));
    match texts.into_iter().chain(maps).find(|(path, fits, _)| !fits && !at(route, path).is_null())
    {
        Some((path, _, wanted)) => Err(Problem::error(path, format!("`{path}` must be {wanted}"))
            .hint("compare it with a Route that `oc get route -o yaml` prints")),
        None => Ok(()),
    }
}

pub(super) fn fields(node: &Node, route: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (path, known) in KEYS {
        let map = path.split('.').try_fold(node, Node::get);
        problems.extend(
            map.into_iter().flat_map(|map| map.unknown_keys(&FieldPath::from(path), known)),
        );
    }
    for (path, choices) in CHOICES {
        problems.extend(text(route, path).filter(|it| !choices.contains(it)).map(|written| {
            Problem::warning(
                path,
                format!("{} is unknown, and is read as `{}`", quoted(written), choices[0]),
            )
            .hint(format!("choose from {}", choices.join(", ")))
            .suggest(written, choices.iter().copied())
        }));
    }
    problems.extend(text(route, "spec.tls.destinationCACertificate").map(|_| {
        Problem::warning(
            "spec.tls.destinationCACertificate",
            "the pods are called without TLS, so this has no effect",
        )
        .hint("remove it")
    }));
    problems.extend(text(route, "spec.path").and_then(|path| match path.starts_with('/') {
        true => check_literal_path("spec.path", path),
        false => Some(Problem::error("spec.path", "the path must start with `/`").hint("add one")),
    }));
    problems
}
