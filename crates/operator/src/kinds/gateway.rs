//! What each ingress controller needs in order to ask for a password and to allow other origins.

use std::time::Duration;

use candor_api::ingress::{NGINX, TRAEFIK};
use candor_api::{Code, HttpTrigger, quoted};
use serde_json::{Value, json};

use super::{key, trigger_labels, with_digest};
use crate::key::{Key, Resource};
use crate::plan::{Cause, Child, Wish};

const REWRITE: &str = "nginx.ingress.kubernetes.io/rewrite-target";
const MIDDLEWARES: &str = "traefik.ingress.kubernetes.io/router.middlewares";

/// Secrets are never watched. Some controllers open a route when its Secret goes, so this bounds
/// how long it stays open.
pub(super) const SECRET_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gateway {
    Nginx,
    Traefik,
    Kong,
    Other,
}

impl Gateway {
    pub(super) fn named(name: Option<&str>) -> Self {
        match name {
            Some("nginx") => Self::Nginx,
            Some("traefik") => Self::Traefik,
            Some("kong") => Self::Kong,
            _ => Self::Other,
        }
    }

    /// Checks that the controller behind `class` will honour what [`Self::configure`] writes.
    pub(super) fn check_enforces(
        self,
        class: Option<&str>,
        actual: Option<&str>,
    ) -> Result<(), Cause> {
        let refusal = |why: String, fix| {
            Err(Cause::lasting(
                Code::AuthUnenforceable,
                format_args!("the route is closed, because {why}"),
                fix,
            ))
        };
        let (usual_class, controller) = match self {
            Self::Nginx => ("nginx", NGINX),
            Self::Traefik => ("traefik", TRAEFIK),
            Self::Kong | Self::Other => {
                return refusal(
                    "it names no gateway that can ask for a password".into(),
                    "set spec.gateway to nginx or traefik",
                );
            }
        };
        let class = class.unwrap_or_default();
        match actual {
            Some(actual) if actual.starts_with(controller) => Ok(()),
            None if class == usual_class => Ok(()),
            Some(actual) => refusal(
                format!(
                    "the ingress class {} belongs to {}, which would not ask for the password",
                    quoted(class),
                    quoted(actual)
                ),
                "make spec.gateway and the ingress class name the same controller",
            ),
            None => refusal(
                format!(
                    "no IngressClass shows that the class {} is served by {usual_class}",
                    quoted(class)
                ),
                "create that IngressClass, or remove the annotation kubernetes.io/ingress.class",
            ),
        }
    }

    pub(super) fn check_secret(self, key: &Key, secret: Option<&Value>) -> Result<(), Cause> {
        let data = secret.and_then(|secret| secret["data"].as_object());
        let has = |key: &str| data.and_then(|data| data.get(key)).is_some_and(|value| value != "");
        let why = match self {
            _ if secret.is_none() => "does not exist",
            Self::Traefik if has("username") && has("password") => return Ok(()),
            Self::Traefik
                if data.is_some_and(|data| data.len() == 1 && data.keys().all(|key| has(key))) =>
            {
                return Ok(());
            }
            Self::Traefik => "must have exactly one key, which lists the users",
            _ if has("auth") => return Ok(()),
            _ => "has no users under the key `auth`",
        };
        Err(Cause::lasting(
            Code::ConfigMissing,
            format_args!("the route is closed, because {key} {why}"),
            format_args!(
                "htpasswd -c auth USER && kubectl create secret generic {} -n {} --from-file=auth",
                key.name, key.namespace
            ),
        ))
    }

    /// Sets the Ingress's annotations, and returns the objects that they refer to.
    pub(super) fn configure(self, trigger: &HttpTrigger, annotations: &mut Value) -> Vec<Child> {
        let spec = &trigger.spec;
        let nginx = |name: &str| format!("nginx.ingress.kubernetes.io/{name}");
        let mut set = |name: String, value: &str| annotations[name] = json!(value);
        if spec.tls {
            set("kubernetes.io/tls-acme".into(), "true");
            set(nginx("ssl-redirect"), "true");
        }
        match (self, spec.cors_enable) {
            (_, false) | (Self::Other, true) => {}
            (Self::Nginx, true) => set(nginx("enable-cors"), "true"),
            (Self::Traefik | Self::Kong, true) => {
                set("ingress.kubernetes.io/enable-cors".into(), "true")
            }
        }
        if let (Self::Nginx, Some(secret)) = (self, &spec.basic_auth_secret) {
            set(nginx("auth-type"), "basic");
            set(nginx("auth-secret"), secret);
        }
        if self == Self::Traefik { middlewares(trigger, annotations) } else { Vec::new() }
    }

    /// The Ingress's path and its type. With nginx, the handler sees what follows the trigger's path.
    pub(super) fn route(
        self,
        path: String,
        controller: Option<&str>,
        annotations: &mut Value,
    ) -> (String, &'static str) {
        let is_rewritten = self == Self::Nginx && annotations[REWRITE].is_null();
        let prefix = path.trim_end_matches('/');
        // Any other controller would take the pattern for a plain path.
        if !is_rewritten || prefix.is_empty() || !controller.is_none_or(|it| it.starts_with(NGINX))
        {
            return (path, "Prefix");
        }
        // With the target `/`, ingress-nginx drops the rest of the path, and Traefik doubles its slash.
        annotations[REWRITE] = json!("/$2");
        annotations["nginx.ingress.kubernetes.io/use-regex"] = json!("true");
        let escaped = prefix
            .chars()
            .flat_map(|c| "$()*+.[]^|".contains(c).then_some('\\').into_iter().chain([c]));
        (String::from_iter(escaped) + "(/|$)(.*)", "ImplementationSpecific")
    }
}

/// Traefik 3 ignores Kubeless's annotations. CORS goes first, or a preflight request would get 401.
fn middlewares(trigger: &HttpTrigger, annotations: &mut Value) -> Vec<Child> {
    let cors = trigger.spec.cors_enable.then(|| {
        json!({"headers": {
            "accessControlAllowOriginList": ["*"],
            "accessControlAllowMethods": ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
            "accessControlAllowHeaders": ["*", "Authorization"],
        }})
    });
    let auth = trigger
        .spec
        .basic_auth_secret
        .as_ref()
        .map(|secret| json!({"basicAuth": {"secret": secret}}));
    let wanted = [("cors", cors), ("auth", auth)].into_iter().filter_map(|(purpose, spec)| {
        let name = format!("{}-{purpose}", trigger.name());
        // Two names that Traefik would flatten to one must stay two.
        let name = if flattened(&name) == name && name.len() <= 253 {
            name
        } else {
            with_digest(&flattened(&name), &name, 253)
        };
        let object =
            json!({"metadata": {"labels": trigger_labels(&trigger.metadata)}, "spec": spec?});
        Some(Child {
            key: key(Resource::MIDDLEWARE, &trigger.metadata, &name),
            wish: Wish::Apply(object),
        })
    });
    let children: Vec<_> = wanted.collect();
    let references = children.iter().map(|child| {
        flattened(&format!("{}-{}", child.key.namespace, child.key.name)) + "@kubernetescrd"
    });
    let chain: Vec<_> =
        references.chain(annotations[MIDDLEWARES].as_str().map(str::to_owned)).collect();
    if !chain.is_empty() {
        annotations[MIDDLEWARES] = json!(chain.join(","));
    }
    children
}

/// How Traefik spells a name in a reference.
fn flattened(name: &str) -> String {
    name.split(['-', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}
