//! The pull secrets of a namespace that fit an image, chosen as a kubelet chooses them.

use std::cmp::Reverse;
use std::fmt::{self, Display};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_registry::{Credentials, Image};
use serde_json::{Value, json};

use crate::key::{Resource, items, text};
use crate::plan::Cause;
use crate::server::Server;

const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// Displays what was tried, and none of its content.
#[derive(Default)]
pub(super) struct Keyring {
    /// The most specific first.
    entries: Vec<Entry>,
    unusable: Vec<String>,
}

struct Entry {
    secret: String,
    specificity: (usize, bool),
    credentials: Credentials,
}

impl Keyring {
    /// Reads the Secrets `named`, and those of the default service account.
    pub(super) async fn read(
        server: &Server,
        namespace: &str,
        named: &[String],
        image: &Image,
    ) -> Result<Self, Cause> {
        let get = async |resource: Resource, name: &str| {
            server.get(&resource.key(namespace, name)).await.map_err(|error| error.cause())
        };
        let account = get(Resource::SERVICE_ACCOUNT, "default").await?.unwrap_or_default();
        let linked = items(&account, "/imagePullSecrets").iter().map(|it| text(it, "/name"));
        let mut keyring = Self::default();
        for name in named.iter().map(String::as_str).chain(linked) {
            // Nothing checks these names, and an empty one would ask for a list.
            let secret = if is_name(name) { get(Resource::SECRET, name).await? } else { None };
            keyring.add(name, secret.as_ref(), image);
        }
        Ok(keyring)
    }

    fn add(&mut self, name: &str, secret: Option<&Value>, image: &Image) {
        let Some(secret) = secret else {
            return self.unusable.push(format!("secret/{name} does not exist"));
        };
        let Some(Value::Object(logins)) = logins(secret) else {
            return self.unusable.push(format!("secret/{name} holds no Docker configuration"));
        };
        self.entries.extend(logins.iter().filter_map(|(scope, login)| {
            let specificity = specificity(scope, image)?;
            Some(Entry { secret: name.to_owned(), specificity, credentials: credentials(login)? })
        }));
        self.entries.sort_by_key(|entry| Reverse(entry.specificity));
    }

    /// A registry's error may repeat the login that it was sent.
    pub(super) fn hide_in(&self, cause: Cause) -> Cause {
        let logins = self.credentials().map(|Credentials { username, password }| {
            json!({"password": password, "token": BASE64_STANDARD.encode(format!("{username}:{password}"))})
        });
        Cause { message: candor_why::redacted(&cause.message, &Vec::from_iter(logins)), ..cause }
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &Credentials> {
        self.entries.iter().map(|entry| &entry.credentials)
    }
}

impl Display for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tried: Vec<_> = self.entries.iter().map(|it| format!("secret/{}", it.secret)).collect();
        match tried.is_empty() {
            true => f.write_str("no pull secret fits the image")?,
            false => write!(f, "tried {}", tried.join(", "))?,
        }
        self.unusable.iter().try_for_each(|reason| write!(f, "; {reason}"))
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// The map from registries to logins, in either of Docker's formats.
fn logins(secret: &Value) -> Option<Value> {
    let file = |key: &str| {
        let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
        serde_json::from_slice::<Value>(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).ok()
    };
    match text(secret, "/type") {
        "kubernetes.io/dockerconfigjson" => file(".dockerconfigjson")?.get("auths").cloned(),
        "kubernetes.io/dockercfg" => file(".dockercfg"),
        _ => None,
    }
}

fn credentials(login: &Value) -> Option<Credentials> {
    let pair = match text(login, "/auth").trim().trim_end_matches('=') {
        "" => format!("{}:{}", login["username"].as_str()?, login["password"].as_str()?),
        auth => {
            String::from_utf8(base64::prelude::BASE64_STANDARD_NO_PAD.decode(auth).ok()?).ok()?
        }
    };
    let (username, password) = pair.split_once(':')?;
    Some(Credentials { username: username.to_owned(), password: password.to_owned() })
}

/// How closely a key such as `https://*.example.com:5000/team` fits. None if it does not.
fn specificity(scope: &str, image: &Image) -> Option<(usize, bool)> {
    let scope = scope.split_once("://").map_or(scope, |(_, rest)| rest);
    let (host, path) = scope.split_once('/').unwrap_or((scope, ""));
    let host = if DOCKER_HUB.contains(&host) { DOCKER_HUB[0] } else { host };
    let mut path = path.split('/').filter(|part| !part.is_empty()).peekable();
    path.next_if(|first| ["v1", "v2"].contains(first));

    let labels = |host: &'_ str| host.split('.').map(str::to_lowercase).collect::<Vec<_>>();
    let ((wanted, wanted_port), (actual, port)) =
        (split_port(host), split_port(image.repository.registry()));
    let (wanted, actual) = (labels(wanted), labels(actual));
    let is_for_host = wanted_port == port
        && wanted.len() == actual.len()
        && wanted.iter().zip(&actual).all(|(pattern, label)| fits(pattern, label));
    let (path, repository) =
        (Vec::from_iter(path), Vec::from_iter(image.repository.path().split('/')));
    (is_for_host && repository.starts_with(&path)).then_some((path.len(), !host.contains('*')))
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').unwrap_or((host, ""))
}

fn fits(pattern: &str, label: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry_and_path() {
        for (scope, image, fits) in [
            ("registry.example", "registry.example/team/app", true),
            ("https://Registry.example/v2/", "registry.example/team/app", true),
            ("registry.example/team", "registry.example/team/app", true),
            ("*.example", "registry.example/app", true),
            ("https://index.docker.io/v1/", "python", true),
            ("registry.example/team", "registry.example/team-b/app", false),
            ("registry.example", "registry.example:5000/app", false),
            ("registry.example", "registry.example.test/app", false),
            ("*.example", "a.b.example/app", false),
            ("registry.*", "registry.example:5000/app", false),
            ("", "python", false),
        ] {
            let found = specificity(scope, &image.parse().unwrap());
            assert_eq!(found.is_some(), fits, "{scope} {image}");
        }
    }

    #[test]
    fn the_closest_login_comes_first_and_none_is_displayed() {
        let secret = |kind: &str, file: Value| {
            let data = json!({format!(".{kind}"): BASE64_STANDARD.encode(file.to_string())});
            Some(json!({"type": format!("kubernetes.io/{kind}"), "data": data}))
        };
        let wide = json!({"*.example": {"username": "wide", "password": "hunter2"}});
        let close = json!({
            "registry.example/team": {"auth": BASE64_STANDARD.encode("close:hunter:2")},
            "other.test": {"username": "other", "password": "hunter2"},
        });
        let (mut keyring, image) =
            (Keyring::default(), "registry.example/team/app".parse().unwrap());
        for (name, secret) in [
            ("old", secret("dockercfg", wide)),
            ("new", secret("dockerconfigjson", json!({"auths": close}))),
            ("odd", secret("dockerconfigjson", json!(["hunter2"]))),
            ("gone", None),
        ] {
            keyring.add(name, secret.as_ref(), &image);
        }
        let logins = keyring.credentials().map(|it| format!("{} {}", it.username, it.password));
        assert_eq!(Vec::from_iter(logins), ["close hunter:2", "wide hunter2"]);
        let echo = format!("bad login {}", BASE64_STANDARD.encode("wide:hunter2"));
        let cause = Cause::lasting(candor_api::Code::ImagePullDenied, echo, "retry");
        assert_eq!(keyring.hide_in(cause).message, "bad login REDACTED; fix: retry");
        assert_eq!(
            keyring.to_string(),
            "tried secret/new, secret/old; secret/odd holds no Docker configuration; secret/gone does not exist"
        );
    }
}
