//! Works out a container's variables as a kubelet would, from the input in place of a cluster.

use std::collections::BTreeMap;

use candor_manifest::Document;
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVarSource, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

type Data = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    ConfigMap,
    Secret,
}

pub(super) struct Sources<'a>(pub(super) &'a [Document]);

impl Sources<'_> {
    pub(super) fn data(
        &self,
        source: Source,
        name: &str,
        namespace: Option<&str>,
    ) -> Result<Data, String> {
        let kind = format!("{source:?}");
        let found = self.0.iter().map(|document| &document.value).find(|object| {
            let metadata = &object["metadata"];
            let is_elsewhere = metadata["namespace"]
                .as_str()
                .zip(namespace)
                .is_some_and(|(its, ours)| its != ours);
            object["kind"] == kind && metadata["name"] == name && !is_elsewhere
        });
        let object = found.ok_or(format!("the {kind} {name} is not in the input"))?;
        let data = match source {
            Source::ConfigMap => {
                ConfigMap::deserialize(object).map(|map| map.data.unwrap_or_default())
            }
            Source::Secret => Secret::deserialize(object).map(|secret| {
                let decoded = secret.data.into_iter().flatten();
                let texts = decoded
                    .map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned()));
                texts.chain(secret.string_data.into_iter().flatten()).collect()
            }),
        };
        // The parser's own message could quote a secret.
        data.map_err(|_| format!("the {kind} {name} is malformed: its values must be strings, in base64 under a Secret's `data`"))
    }

    pub(super) fn environment(
        &self,
        owner: &ObjectMeta,
        container: &Container,
        mut warn: impl FnMut(String),
    ) -> Vec<(String, String)> {
        let mut variables = Data::new();
        for from in container.env_from.iter().flatten() {
            let config_map = from
                .config_map_ref
                .as_ref()
                .map(|map| (Source::ConfigMap, &map.name, map.optional));
            let secret = from
                .secret_ref
                .as_ref()
                .map(|secret| (Source::Secret, &secret.name, secret.optional));
            let Some((source, name, optional)) = config_map.or(secret) else { continue };
            let prefix = from.prefix.as_deref().unwrap_or_default();
            match self.data(source, name, owner.namespace.as_deref()) {
                Ok(data) => variables
                    .extend(data.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value))),
                Err(_) if optional == Some(true) => {}
                Err(reason) => warn(format!(
                    "lacks some variables: {reason}. Pass its file too, or export them"
                )),
            }
        }
        for variable in container.env.iter().flatten() {
            let name = &variable.name;
            let value = match &variable.value_from {
                Some(source) => self.look_up(source, owner),
                None => Ok(Some(expand(variable.value.as_deref().unwrap_or_default(), &variables))),
            };
            match value {
                Ok(value) => variables.extend(value.map(|value| (name.clone(), value))),
                Err(_) if std::env::var_os(name).is_some() => {}
                Err(reason) => warn(format!(
                    "lacks the variable {name}: {reason}. Export it to supply a value"
                )),
            }
        }
        variables.into_iter().collect()
    }

    /// Gives no value for an optional key that is absent.
    fn look_up(&self, from: &EnvVarSource, owner: &ObjectMeta) -> Result<Option<String>, String> {
        let namespace = owner.namespace.as_deref();
        let config_map = from
            .config_map_key_ref
            .as_ref()
            .map(|at| (Source::ConfigMap, &at.name, &at.key, at.optional));
        let secret =
            from.secret_key_ref.as_ref().map(|at| (Source::Secret, &at.name, &at.key, at.optional));
        if let Some((source, name, key, optional)) = config_map.or(secret) {
            let value = self.data(source, name, namespace).and_then(|mut data| {
                data.remove(key).ok_or(format!("the {source:?} {name} has no key {key}"))
            });
            return if optional == Some(true) { Ok(value.ok()) } else { value.map(Some) };
        }
        match from.field_ref.as_ref().map(|field| field.field_path.as_str()) {
            Some("metadata.name") => Ok(owner.name.clone()),
            Some("metadata.namespace") => Ok(Some(namespace.unwrap_or("default").to_owned())),
            _ => Err("it describes a pod, and here there is none".to_owned()),
        }
    }
}

/// Kubernetes replaces `$(NAME)` with an earlier variable, and `$$` with `$`.
fn expand(text: &str, earlier: &Data) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let known = reference.and_then(|(name, after)| Some((earlier.get(name)?.as_str(), after)));
        let (value, after) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
        expanded.extend([before, value]);
        rest = after;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_kubernetes() {
        let earlier = Data::from([("HOST".into(), "db".into())]);
        for (text, expected) in [
            ("tcp://$(HOST):5432", "tcp://db:5432"),
            ("$$(HOST) $(LATER) $HOST $(", "$(HOST) $(LATER) $HOST $("),
            ("pa$$word$", "pa$word$"),
        ] {
            assert_eq!(expand(text, &earlier), expected);
        }
    }
}
