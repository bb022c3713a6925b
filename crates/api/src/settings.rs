//! What an administrator sets for the whole cluster, as the keys of one ConfigMap.

mod streams;

use std::collections::BTreeMap;

pub use self::streams::AllowedRegistry;
use crate::store::VOLUME_SETTING;
use crate::{Language, Problem, Quantity, Runtime, messages, quoted};

/// The namespace of the operator and its settings.
pub const SYSTEM_NAMESPACE: &str = "candor-system";
/// The name of the operator's Deployment, account, roles and lease.
pub const OPERATOR: &str = "candor-operator";

const RUNTIME_IMAGE: &str = "runtime-image.";
const MODEL_IMAGE: &str = "model-image.";
const INSTALLER_ENV: &str = "installer-env.";
const PULL_SECRET: &str = "pull-secret";
const NATS_URL: &str = "nats-url";
/// A limit among these applies only where the namespace demands one.
const RESOURCES: [(&str, &str); 21] = [
    ("function.requests.cpu", "50m"),
    ("function.requests.memory", "64Mi"),
    ("function.limits.cpu", "1"),
    ("function.limits.memory", "512Mi"),
    ("install.requests.cpu", "50m"),
    ("install.requests.memory", "64Mi"),
    ("install.limits.cpu", "1"),
    ("install.limits.memory", "512Mi"),
    ("model.requests.cpu", "100m"),
    ("model.requests.memory", "128Mi"),
    ("model.limits.cpu", "1"),
    ("model.limits.memory", "1Gi"),
    ("executor.requests.cpu", "50m"),
    ("executor.requests.memory", "32Mi"),
    ("executor.limits.cpu", "500m"),
    ("executor.limits.memory", "512Mi"),
    ("trigger.requests.cpu", "10m"),
    ("trigger.requests.memory", "32Mi"),
    ("trigger.limits.cpu", "200m"),
    ("trigger.limits.memory", "256Mi"),
    ("store.capacity", "8Gi"),
];
/// The images of Seldon Core 1.17.1, whose library versions the models saved for it need.
const MODEL_IMAGES: [(&str, &str); 11] = [
    ("HUGGINGFACE_SERVER.v2", "seldonio/mlserver:1.3.5-huggingface"),
    ("MLFLOW_SERVER.seldon", "seldonio/mlflowserver:1.17.1"),
    ("MLFLOW_SERVER.v2", "seldonio/mlserver:1.3.5-mlflow"),
    ("SKLEARN_SERVER.seldon", "seldonio/sklearnserver:1.17.1"),
    ("SKLEARN_SERVER.v2", "seldonio/mlserver:1.3.5-sklearn"),
    ("TEMPO_SERVER.v2", "seldonio/mlserver:1.3.5-slim"),
    ("TENSORFLOW_SERVER.seldon", "seldonio/tfserving-proxy:1.17.1"),
    ("TENSORFLOW_SERVER.tensorflow", "tensorflow/serving:2.1.0"),
    ("TRITON_SERVER.v2", "nvcr.io/nvidia/tritonserver:21.08-py3"),
    ("XGBOOST_SERVER.seldon", "seldonio/xgboostserver:1.17.1"),
    ("XGBOOST_SERVER.v2", "seldonio/mlserver:1.3.5-xgboost"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub const CONFIG_MAP: &str = "candor-config";

    /// Keeps the usable keys, and reports the rest.
    pub fn parse(mut data: BTreeMap<String, String>) -> (Self, Vec<Problem>) {
        let mut problems = Vec::new();
        data.retain(|key, value| {
            *value = value.trim().to_owned();
            let is_usable = check(key, value).map_err(|problem| problems.push(problem)).is_ok();
            // A list keeps its sound entries, since its default may allow what it was to forbid.
            is_usable || streams::KEYS.contains(&key.as_str())
        });
        (Self(data), problems)
    }

    /// The image for a runtime: the one set for it, else for its language, else the stock one.
    /// In a setting, `{version}` stands for the runtime's version.
    pub fn runtime_image(&self, runtime: &Runtime) -> String {
        let (default_version, stock) = match runtime.language {
            Language::Python => ("3.12", "python:{version}-slim"),
            Language::Node => ("22", "node:{version}-slim"),
        };
        let version = match (runtime.language, runtime.version) {
            _ if runtime.is_retired() => default_version.to_owned(),
            (Language::Python, Some((major, Some(minor)))) => format!("{major}.{minor}"),
            (Language::Node, Some((major, _))) => major.to_string(),
            _ => default_version.to_owned(),
        };
        let language = runtime.language.id();
        let set_for = |name: &str| self.0.get(&format!("{RUNTIME_IMAGE}{name}"));
        let image = set_for(&format!("{language}{version}")).or_else(|| set_for(language));
        image.map_or(stock, String::as_str).replace("{version}", &version)
    }

    /// The image of a prepackaged model server, such as `SKLEARN_SERVER`, for a protocol.
    pub fn model_image(&self, server: &str, protocol: &str) -> Option<&str> {
        let name = format!("{server}.{protocol}");
        let built_in =
            MODEL_IMAGES.iter().find(|(known, _)| *known == name).map(|(_, image)| *image);
        self.0.get(&format!("{MODEL_IMAGE}{name}")).map(String::as_str).or(built_in)
    }

    /// Variables for pip and npm, such as the address of the package index.
    pub fn installer_env(&self) -> BTreeMap<&str, &str> {
        let variables = self.0.iter().map(|(key, value)| (key.strip_prefix(INSTALLER_ENV), value));
        variables.filter_map(|(name, value)| Some((name?, value.as_str()))).collect()
    }

    /// The name of the Secret, in each namespace, with which Candor's own image is pulled.
    pub fn pull_secret(&self) -> Option<&str> {
        self.0.get(PULL_SECRET).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The broker of a NATSTrigger that names none. The default is Kubeless's.
    pub fn nats_url(&self) -> &str {
        self.0.get(NATS_URL).map_or("nats://nats.nats-io.svc.cluster.local:4222", String::as_str)
    }

    /// Whether an administrator gave the key a value, even an empty one.
    pub fn is_set(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// A default such as `function.limits.memory`. None if it has been set to nothing.
    pub fn resource(&self, key: &str) -> Option<&str> {
        let built_in = RESOURCES.iter().find(|(known, _)| *known == key).map(|(_, value)| *value);
        self.0.get(key).map(String::as_str).or(built_in).filter(|value| !value.is_empty())
    }
}

fn check(key: &str, value: &str) -> Result<(), Problem> {
    let problem =
        |message: String| Problem::error(crate::FieldPath::from("data").key(key), message);
    let resources = RESOURCES.map(|(key, _)| key);
    if let Some(runtime) = key.strip_prefix(RUNTIME_IMAGE) {
        runtime.parse::<Runtime>().map_err(|error| problem(error.to_string()))?;
        if value.is_empty() {
            return Err(problem("the image is empty".into()).hint("name one, or remove the key"));
        }
    } else if key.starts_with(MODEL_IMAGE) {
        if value.is_empty()
            || ![".seldon", ".tensorflow", ".v2"].iter().any(|end| key.ends_with(end))
        {
            return Err(problem("this names no image for a protocol".into())
                .hint("write model-image.SERVER.PROTOCOL=IMAGE, with seldon, tensorflow or v2"));
        }
    } else if streams::KEYS.contains(&key) {
        return streams::mistake(key, value).map(problem).map_or(Ok(()), Err);
    } else if key == NATS_URL {
        if let Some(mistake) = messages::url_mistake(value) {
            return Err(problem(mistake.into()).hint(messages::URL_HINT));
        }
    } else if resources.contains(&key) {
        if !value.is_empty() {
            value.parse::<Quantity>().map_err(|error| problem(error.to_string()))?;
        }
    } else if ![PULL_SECRET, VOLUME_SETTING].contains(&key) && !key.starts_with(INSTALLER_ENV) {
        return Err(problem(format!("unknown setting {}", quoted(key)))
            .hint("the settings are runtime-image.RUNTIME, model-image.SERVER.PROTOCOL, installer-env.NAME, pull-secret, nats-url, store.volume, allowed-registries, registry-certificates, shared-namespaces, image-poll-seconds, and resources such as function.limits.memory")
            .suggest(key, resources.into_iter().chain([PULL_SECRET, NATS_URL, VOLUME_SETTING]).chain(streams::KEYS)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> (Settings, Vec<Problem>) {
        Settings::parse(
            pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        )
    }

    #[test]
    fn the_most_specific_image_wins() {
        let (settings, _) = parse(&[
            ("runtime-image.python", "registry.example/python:{version}"),
            ("runtime-image.python3.9", "registry.example/old"),
        ]);
        for (runtime, image) in [
            ("python3.9", "registry.example/old"),
            ("python3.13", "registry.example/python:3.13"),
            ("python2.7", "registry.example/python:3.12"),
            ("nodejs20", "node:20-slim"),
            ("nodejs8", "node:22-slim"),
        ] {
            assert_eq!(settings.runtime_image(&runtime.parse().unwrap()), image);
        }
    }

    #[test]
    fn a_bad_setting_is_reported_and_leaves_the_default() {
        let (settings, problems) = parse(&[
            ("function.limits.memory", "1GB"),
            ("function.limits.cpu", ""),
            ("pull-secrets", "x"),
        ]);
        assert_eq!(problems.len(), 2);
        assert_eq!(settings.resource("function.limits.memory"), Some("512Mi"));
        assert_eq!(settings.resource("function.limits.cpu"), None);
    }
}
