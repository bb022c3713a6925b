//! An HTTPTrigger gives an Ingress, which is never left open where a password is asked for.

use candor_api::{Code, HttpTrigger, Kind, nearest, quoted};
use serde_json::{Value, json};

use super::gateway::{CLASS, Gateway, SECRET_POLL};
use super::{Target, inherited, key, shortened, trigger_labels};
use crate::key::{Key, Resource, text};
use crate::plan::{Cause, Child, Plan, Planner, Wish, World};

/// On an Ingress: the gateway and Secret that guard it, as `GATEWAY:SECRET`.
const GUARD: &str = "candor.run/guard";

const SECRET_ANNOTATION: &str = "ingress.kubernetes.io/auth-secret";

/// A password asked for by annotation is enforced like one in the spec, since Traefik would ignore it.
pub(super) fn with_annotated_guard(mut trigger: HttpTrigger) -> HttpTrigger {
    let mut annotations = trigger.metadata.annotations.iter().flatten();
    let annotated = annotations.find(|(name, _)| name.ends_with(SECRET_ANNOTATION));
    let secret =
        annotated.and_then(|(_, value)| value.rsplit('/').next()).filter(|name| !name.is_empty());
    trigger.spec.basic_auth_secret =
        trigger.spec.basic_auth_secret.take().or(secret.map(str::to_owned));
    trigger
}

impl Planner for HttpTrigger {
    fn reads(&self) -> Vec<Key> {
        let secret = self
            .spec
            .basic_auth_secret
            .as_ref()
            .map(|name| key(Resource::SECRET, &self.metadata, name));
        let class = class(self)
            .filter(|_| secret.is_some())
            .map(|class| Resource::INGRESS_CLASS.key("", class));
        Target::reads(&self.metadata, &self.spec.function_name)
            .into_iter()
            .chain(secret)
            .chain(class)
            .collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let ingress_key = key(Resource::INGRESS, &self.metadata, self.name());
        let is_guarded = self.spec.basic_auth_secret.is_some();
        let mut plan = Plan { look_again: is_guarded.then_some(SECRET_POLL), ..Plan::default() };
        let function = key(Resource::FUNCTION, &self.metadata, &self.spec.function_name);
        let target = Target::find(world, &function);
        plan.owner = Some(function);
        match check_annotations(self).and(check_guard(self, world)).and(target) {
            Ok(target) => {
                let mut annotations = annotations(self);
                plan.children = Gateway::named(self.spec.gateway.as_deref()).configure(
                    self,
                    &mut annotations,
                    &mut plan.warnings,
                );
                let ingress = ingress(self, annotations, target.port);
                let wish =
                    if is_guarded { Wish::ApplyOrDelete(ingress) } else { Wish::Apply(ingress) };
                plan.children.push(Child { key: ingress_key, wish });
                plan.status.insert("url".into(), json!(url(self)));
            }
            Err(cause) => {
                plan.children.push(Child { key: ingress_key, wish: Wish::Absent });
                plan.obstacle = Some(cause);
            }
        }
        plan
    }
}

fn class(trigger: &HttpTrigger) -> Option<&str> {
    let overridden =
        trigger.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CLASS));
    overridden
        .or(trigger.spec.gateway.as_ref())
        .map(String::as_str)
        .filter(|class| !class.is_empty())
}

fn check_guard(trigger: &HttpTrigger, world: &World<'_>) -> Result<(), Cause> {
    let (gateway, class) = (Gateway::named(trigger.spec.gateway.as_deref()), class(trigger));
    let Some(secret) = &trigger.spec.basic_auth_secret else {
        return gateway
            .check_honours(trigger.metadata.annotations.iter().flat_map(|all| all.keys()));
    };
    gateway.check_enforces(
        class,
        class.and_then(|class| world.get(&Resource::INGRESS_CLASS.key("", class))),
    )?;
    let secret = key(Resource::SECRET, &trigger.metadata, secret);
    gateway.check_secret(&secret, world.get(&secret))
}

/// Annotations reach the Ingress, and controllers read `NAMESPACE/NAME` in those that name a Secret.
fn check_annotations(trigger: &HttpTrigger) -> Result<(), Cause> {
    let points_away = |(name, value): &(&String, &String)| {
        let namespace = value.split_once('/').map(|(namespace, _)| namespace);
        name.contains("ingress")
            && name.ends_with("-secret")
            && namespace.is_some()
            && namespace != trigger.namespace()
    };
    match trigger.metadata.annotations.iter().flatten().find(points_away) {
        None => Ok(()),
        Some((name, _)) => Err(Cause::lasting(
            Code::InvalidSpec,
            format_args!(
                "the route is closed, because the annotation {} names a Secret of another namespace",
                quoted(name)
            ),
            "name a Secret in the trigger's own namespace",
        )),
    }
}

fn annotations(trigger: &HttpTrigger) -> Value {
    let mut annotations = inherited(trigger.metadata.annotations.as_ref());
    // Unlike ingressClassName, the annotation works whether or not an IngressClass exists.
    annotations[CLASS] = json!(class(trigger));
    let guard = trigger.spec.gateway.as_ref().zip(trigger.spec.basic_auth_secret.as_ref());
    annotations[GUARD] = json!(guard.map(|(gateway, secret)| format!("{gateway}:{secret}")));
    annotations
}

fn certificate(trigger: &HttpTrigger) -> Option<String> {
    let by_acme = || trigger.spec.tls.then(|| shortened(format!("{}-tls", trigger.name()), 253));
    trigger.spec.tls_secret.clone().or_else(by_acme)
}

fn ingress(trigger: &HttpTrigger, annotations: Value, port: u16) -> Value {
    let spec = &trigger.spec;
    let backend = json!({"service": {"name": spec.function_name, "port": {"number": port}}});
    let hosts = spec.host_name.as_ref().map(|host| [host]);
    json!({
        "metadata": {"labels": trigger_labels(&trigger.metadata), "annotations": annotations},
        "spec": {
            "rules": [{"host": spec.host_name, "http": {"paths": [{"path": spec.path(), "pathType": "Prefix", "backend": backend}]}}],
            "tls": certificate(trigger).map(|secret| [json!({"hosts": hosts, "secretName": secret})]),
        },
    })
}

fn url(trigger: &HttpTrigger) -> String {
    let scheme = if certificate(trigger).is_some() { "https" } else { "http" };
    format!(
        "{scheme}://{}{}",
        trigger.spec.host_name.as_deref().unwrap_or("*"),
        trigger.spec.path()
    )
}

/// A trigger that cannot be planned, and that seems to ask for a password. Its last good Ingress
/// stays only while the very Secret that it asks for guards it.
pub(super) struct Unplanned {
    ingress: Key,
    secret: Option<Key>,
}

impl Unplanned {
    pub(super) fn asking_for_a_password(key: &Key, object: &Value) -> Option<Self> {
        if key.resource != Resource::of(Kind::HttpTrigger) {
            return None;
        }
        let asks = |(field, value): &(&String, &Value)| {
            let is_meant = field.to_lowercase().contains("auth")
                || nearest(field, ["basic-auth-secret"]).is_some();
            is_meant && !value.is_null() && *value != ""
        };
        // Of a spec that is not even a map, nothing can be ruled out.
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let annotated = annotations.filter(|(name, _)| name.ends_with(SECRET_ANNOTATION));
        let asked = match object["spec"].as_object() {
            Some(spec) => spec.iter().chain(annotated).find(asks)?.1.as_str(),
            None => None,
        };
        let is_name =
            |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let secret = asked.filter(is_name).map(|name| Resource::SECRET.key(&key.namespace, name));
        Some(Self { ingress: Resource::INGRESS.key(&key.namespace, &key.name), secret })
    }

    fn is_guarded(&self, world: &World<'_>) -> Option<bool> {
        let guard = text(&world.get(&self.ingress)?["metadata"]["annotations"][GUARD], "");
        let ((gateway, guarded_by), secret) = (guard.split_once(':')?, self.secret.as_ref()?);
        // A Secret that could not be read just now has not been shown to be gone.
        let is_unread = !world.observed.contains_key(secret);
        let is_usable = is_unread
            || Gateway::named(Some(gateway)).check_secret(secret, world.get(secret)).is_ok();
        Some(guarded_by == secret.name && is_usable)
    }
}

impl Planner for Unplanned {
    fn reads(&self) -> Vec<Key> {
        [self.ingress.clone()].into_iter().chain(self.secret.clone()).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let mut plan = Plan { keeps_others: true, ..Plan::default() };
        if self.is_guarded(world) == Some(true) {
            plan.children.push(Child { key: self.ingress.clone(), wish: Wish::KeepOrDelete });
            plan.look_again = Some(SECRET_POLL);
        } else {
            plan.children.push(Child { key: self.ingress.clone(), wish: Wish::Absent });
            plan.warnings.push(
                "the route is closed until this is mended, since it asks for a password".into(),
            );
        }
        plan
    }
}
