//! The REST paths of the three protocols, read and written.

use candor_api::model::{Protocol, UnitStep};
use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::exchange::{Fault, Operation};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What a path asks for.
#[derive(Debug, PartialEq)]
pub(super) struct Target {
    pub(super) protocol: Protocol,
    pub(super) operation: Operation,
    pub(super) model: Option<String>,
    pub(super) version: Option<String>,
}

/// Splits `/seldon/NAMESPACE/NAME/rest` into its namespace, its name and `/rest`.
pub(crate) fn split_prefix(path: &str) -> Option<(&str, &str, &str)> {
    let (namespace, rest) = path.strip_prefix("/seldon/")?.split_once('/')?;
    let (name, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Some((namespace, name, rest))
}

/// Reads a path that has no prefix.
pub(super) fn read(path: &str) -> Option<Target> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let (protocol, (operation, named)) = if let Some(rest) = path.strip_prefix("/v2") {
        (Protocol::V2, v2(rest)?)
    } else if let Some(rest) = path.strip_prefix("/v1/models") {
        (Protocol::Tensorflow, tensorflow(rest)?)
    } else {
        (Protocol::Seldon, seldon(path)?)
    };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut parts = named.split('/');
    let (model, version) = match std::array::from_fn(|_| parts.next()) {
        [Some(""), None, _, _, _] => (None, None),
        [Some(""), Some(model), None, _, _] if !model.is_empty() => (Some(decode(model)), None),
        [Some(""), Some(model), Some("versions"), Some(version), None] => {
            (Some(decode(model)), Some(decode(version)))
        }
        _ => return None,
    };
    Some(Target { protocol, operation, model, version })
}

/// Each of these gives the operation, and the part of the path that names a model.
fn seldon(path: &str) -> Option<(Operation, &str)> {
    let external = path.strip_prefix("/api/v1.0").or_else(|| path.strip_prefix("/api/v0.1"));
    let operation = match (external, path) {
        (Some("/predictions"), _) | (_, "/predict") => Operation::Step(UnitStep::Predict),
        (Some("/feedback"), _) | (_, "/send-feedback") => Operation::Step(UnitStep::Feedback),
        (_, "/transform-input") => Operation::Step(UnitStep::TransformInput),
        (_, "/transform-output") => Operation::Step(UnitStep::TransformOutput),
        (_, "/route") => Operation::Step(UnitStep::Route),
        (_, "/aggregate") => Operation::Step(UnitStep::Aggregate),
        (Some("/status" | "/health/status"), _) | (_, "/health/status") => Operation::Ready,
        (Some("/metadata"), _) => Operation::GraphMetadata,
        (_, "/metadata") => Operation::Metadata,
        _ => {
            let of = |name, operation| Some((operation, external?.strip_prefix(name)?));
            return of("/status", Operation::Ready).or(of("/metadata", Operation::Metadata));
        }
    };
    Some((operation, ""))
}

fn step(verb: &str, predict: &str) -> Option<Operation> {
    Some(Operation::Step(match verb {
        "route" => UnitStep::Route,
        "aggregate" => UnitStep::Aggregate,
        "feedback" => UnitStep::Feedback,
        _ if verb == predict => UnitStep::Predict,
        _ => return None,
    }))
}

fn v2(path: &str) -> Option<(Operation, &str)> {
    let named = match path {
        "" => return Some((Operation::ServerMetadata, "")),
        "/health/live" => return Some((Operation::ServerLive, "")),
        "/health/ready" => return Some((Operation::ServerReady, "")),
        "/models/infer" => return Some((Operation::Step(UnitStep::Predict), "")),
        _ => path.strip_prefix("/models")?,
    };
    match named.rsplit_once('/')? {
        (model, _) if model.matches('/').count() % 2 == 0 => Some((Operation::Metadata, named)),
        (model, "ready") => Some((Operation::Ready, model)),
        (model, verb) => Some((step(verb, "infer")?, model)),
    }
}

fn tensorflow(path: &str) -> Option<(Operation, &str)> {
    if let Some((model, verb)) = path.rsplit_once(':') {
        return Some((step(verb, "predict")?, model.trim_end_matches('/')));
    }
    match path.strip_suffix("/metadata") {
        Some(model) if !model.is_empty() => Some((Operation::Metadata, model)),
        _ => Some((Operation::Ready, path)),
    }
}

/// The path at which a unit, or another executor, takes an operation.
pub(super) fn write(
    protocol: Protocol,
    operation: Operation,
    model: Option<&str>,
    version: Option<&str>,
) -> Result<Uri, Fault> {
    use {Operation::*, Protocol::*, UnitStep::*};
    let fixed = |path| Ok(Uri::from_static(path));
    let (before, after) = match (protocol, operation) {
        (_, ServerMetadata) => return fixed("/v2"),
        (_, ServerLive) => return fixed("/v2/health/live"),
        (_, ServerReady) => return fixed("/v2/health/ready"),
        (_, GraphMetadata) => return fixed("/api/v1.0/metadata"),
        (Seldon, Step(step)) => return fixed(microservice(step)),
        (Seldon, Ready) if model.is_none() => return fixed("/health/status"),
        (Seldon, Metadata) if model.is_none() => return fixed("/metadata"),
        (Seldon, Ready) => ("/api/v1.0/status", ""),
        (Seldon, Metadata) => ("/api/v1.0/metadata", ""),
        (V2, Step(Route)) => ("/v2/models", "/route"),
        (V2, Step(Aggregate)) => ("/v2/models", "/aggregate"),
        (V2, Step(Feedback)) => ("/v2/models", "/feedback"),
        (V2, Step(_)) => ("/v2/models", "/infer"),
        (V2, Ready) => ("/v2/models", "/ready"),
        (V2, Metadata) => ("/v2/models", ""),
        (Tensorflow, Step(Route)) => ("/v1/models", ":route"),
        (Tensorflow, Step(Aggregate)) => ("/v1/models", ":aggregate"),
        (Tensorflow, Step(Feedback)) => ("/v1/models", ":feedback"),
        (Tensorflow, Step(_)) => ("/v1/models", ":predict"),
        (Tensorflow, Ready) => ("/v1/models", ""),
        (Tensorflow, Metadata) => ("/v1/models", "/metadata"),
    };
    let mut path = String::with_capacity(64);
    path.push_str(before);
    for (label, name) in [("/", model), ("/versions/", model.and(version))] {
        let Some(name) = name else { break };
        if matches!(name, "." | "..") {
            return Err(Fault::bad_request(format!("{name:?} cannot name a model or a version")));
        }
        path.push_str(label);
        path.extend(utf8_percent_encode(name, ESCAPED));
    }
    path.push_str(after);
    Uri::try_from(path)
        .map_err(|error| Fault::bad_request(format!("the model's name fits no path: {error}")))
}

pub(super) fn microservice(step: UnitStep) -> &'static str {
    match step {
        UnitStep::Predict => "/predict",
        UnitStep::TransformInput => "/transform-input",
        UnitStep::Route => "/route",
        UnitStep::Aggregate => "/aggregate",
        UnitStep::TransformOutput => "/transform-output",
        UnitStep::Feedback => "/send-feedback",
    }
}

#[cfg(test)]
mod tests {
    use super::{read, split_prefix, write};

    #[test]
    fn paths_are_read_and_written_for_the_next_hop() {
        for (path, expected) in [
            ("/api/v1.0/predictions", Some("/predict")),
            ("/api/v0.1/feedback/", Some("/send-feedback")),
            ("/api/v1.0/status", Some("/health/status")),
            ("/api/v0.1/status/a", Some("/api/v1.0/status/a")),
            ("/api/v1.0/metadata", Some("/api/v1.0/metadata")),
            ("/api/v1.0/metadata/a", Some("/api/v1.0/metadata/a")),
            ("/api/v1.0/statuses", None),
            ("/v2/", Some("/v2")),
            ("/v2/models/infer", Some("/v2/models/infer")),
            ("/v2/models/ready", Some("/v2/models/ready")),
            ("/v2/models/a%2Fb/infer", Some("/v2/models/a%2Fb/infer")),
            ("/v2/models/a/versions/1", Some("/v2/models/a/versions/1")),
            ("/v2/models/a/versions/1/ready", Some("/v2/models/a/versions/1/ready")),
            ("/v2/models/a/explain", None),
            ("/v2/models", None),
            ("/v1/models/:predict", Some("/v1/models:predict")),
            ("/v1/models/a/:predict", Some("/v1/models/a:predict")),
            ("/v1/models/a/metadata", Some("/v1/models/a/metadata")),
            ("/v1/models/a", Some("/v1/models/a")),
            ("/", None),
        ] {
            let written = read(path).map(|it| {
                write(it.protocol, it.operation, it.model.as_deref(), it.version.as_deref())
            });
            assert_eq!(written.map(|uri| uri.unwrap().to_string()).as_deref(), expected, "{path}");
        }
        assert_eq!(split_prefix("/seldon/a/b/v2"), Some(("a", "b", "/v2")));
    }
}
