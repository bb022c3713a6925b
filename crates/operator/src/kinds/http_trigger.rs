//! An HTTPTrigger gives an Ingress, which is never left open where a guard is asked for.

use std::collections::BTreeMap;

use candor_api::ingress::{CLASS, enforces, is_guard};
use candor_api::{Code, HttpTrigger, HttpTriggerSpec, Kind, nearest, quoted};
use serde_json::{Value, json};

use super::gateway::{Gateway, SECRET_POLL};
use super::ingress_class::Classes;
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
        let ingress = key(Resource::INGRESS, &self.metadata, self.name());
        let target = Target::reads(&self.metadata, &self.spec.function_name);
        target.into_iter().chain(secret).chain([ingress, Classes::key()]).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let ingress_key = key(Resource::INGRESS, &self.metadata, self.name());
        let has_password = self.spec.basic_auth_secret.is_some();
        let mut plan = Plan { look_again: has_password.then_some(SECRET_POLL), ..Plan::default() };
        let function = key(Resource::FUNCTION, &self.metadata, &self.spec.function_name);
        let target = Target::find(world, &function);
        if let Err(need) = super::trigger::bind(&mut plan, &function, world) {
            return Plan::needing(need);
        }
        let route = Route::new(self, world, world.get(&ingress_key));
        let guards =
            check_annotations(self).and(route.check_password(world)).and(route.check_guards());
        match guards.and(target) {
            Ok(target) => {
                let mut annotations = route.annotations();
                plan.children = route.gateway.configure(self, &mut annotations);
                let ingress = route.ingress(annotations, target.port);
                let is_guarded = has_password || !route.guards.is_empty();
                let wish =
                    if is_guarded { Wish::ApplyOrDelete(ingress) } else { Wish::Apply(ingress) };
                plan.children.push(Child { key: ingress_key, wish });
                plan.status.insert("url".into(), json!(url(self)));
                plan.obstacle = Classes::of(world).check_claimed(route.class, route.live).err();
            }
            Err(cause) => {
                plan.children.push(Child { key: ingress_key, wish: Wish::Absent });
                plan.obstacle = Some(cause);
            }
        }
        plan
    }
}

/// A trigger, with what the cluster shows of who will serve it.
struct Route<'a> {
    trigger: &'a HttpTrigger,
    gateway: Gateway,
    /// The annotations that only the controller can enforce.
    guards: Vec<&'a str>,
    class: Option<&'a str>,
    /// That of the class, if it has an IngressClass.
    controller: Option<&'a str>,
    /// The Ingress as it is now.
    live: Option<&'a Value>,
}

impl<'a> Route<'a> {
    fn new(trigger: &'a HttpTrigger, world: &'a World<'_>, live: Option<&'a Value>) -> Self {
        let (spec, classes) = (&trigger.spec, Classes::of(world));
        let annotations = trigger.metadata.annotations.as_ref();
        let guards = guards(annotations, spec.basic_auth_secret.is_some());
        let named = annotations.and_then(|all| all.get(CLASS)).or(spec.gateway.as_ref());
        let named = named.map(String::as_str).filter(|class| !class.is_empty());
        // Several controllers may serve an Ingress with no class, so a guarded one names the default.
        let class = named.or(classes.default().filter(|_| !guards.is_empty()));
        let controller = class.and_then(|class| classes.controller(class));
        Self {
            trigger,
            gateway: Gateway::named(spec.gateway.as_deref()),
            guards,
            class,
            controller,
            live,
        }
    }

    fn check_password(&self, world: &World<'_>) -> Result<(), Cause> {
        let Some(secret) = &self.trigger.spec.basic_auth_secret else { return Ok(()) };
        self.gateway.check_enforces(self.class, self.controller)?;
        let secret = key(Resource::SECRET, &self.trigger.metadata, secret);
        self.gateway.check_secret(&secret, world.get(&secret))
    }

    fn check_guards(&self) -> Result<(), Cause> {
        let has_tls = certificate(self.trigger).is_some() && self.trigger.spec.host_name.is_some();
        let flaw = |name: &&str| {
            let annotation = quoted(name);
            let (why, fix) = match (self.class, self.controller) {
                (Some(class), Some(controller)) if !enforces(controller, name) => (
                    format!(
                        "the class {} belongs to {}, which is not known to enforce {annotation}",
                        quoted(class),
                        quoted(controller)
                    ),
                    "name a class whose controller enforces it, or replace it by this controller's own mechanism",
                ),
                (_, None) => (
                    format!("no IngressClass shows that its controller enforces {annotation}"),
                    "set spec.gateway to the name of an IngressClass whose controller does",
                ),
                _ if name.contains("/auth-tls-") && !has_tls => (
                    format!("{annotation} asks for a client certificate, and plain HTTP has none"),
                    "set spec.host-name, and spec.tls or spec.tls-secret",
                ),
                _ => return None,
            };
            Some(Cause::lasting(
                Code::AuthUnenforceable,
                format_args!("the route is closed, because {why}"),
                fix,
            ))
        };
        self.guards.iter().find_map(flaw).map_or(Ok(()), Err)
    }

    fn annotations(&self) -> Value {
        let spec = &self.trigger.spec;
        let mut annotations = inherited(self.trigger.metadata.annotations.as_ref());
        // Unlike ingressClassName, the annotation works whether or not an IngressClass exists.
        annotations[CLASS] = json!(self.class);
        let guard = spec.gateway.as_ref().zip(spec.basic_auth_secret.as_ref());
        annotations[GUARD] = json!(guard.map(|(gateway, secret)| format!("{gateway}:{secret}")));
        annotations
    }

    fn ingress(&self, mut annotations: Value, port: u16) -> Value {
        let spec = &self.trigger.spec;
        let (path, path_type) = self.gateway.route(spec.path(), self.controller, &mut annotations);
        let backend = json!({"service": {"name": spec.function_name, "port": {"number": port}}});
        let hosts = spec.host_name.as_ref().map(|host| [host]);
        // The server gives this field to an Ingress that is made with no class. Left as it is, it
        // would overrule the annotation, and leave a guarded route to another controller.
        let has_field = self.live.is_some_and(|live| live["spec"]["ingressClassName"].is_string());
        json!({
            "metadata": {"labels": trigger_labels(&self.trigger.metadata), "annotations": annotations},
            "spec": {
                "ingressClassName": self.class.filter(|_| has_field),
                "rules": [{"host": spec.host_name, "http": {"paths": [{"path": path, "pathType": path_type, "backend": backend}]}}],
                "tls": certificate(self.trigger).map(|secret| [json!({"hosts": hosts, "secretName": secret})]),
            },
        })
    }
}

/// The annotations that guard a route, less those that only restate its password.
fn guards(annotations: Option<&BTreeMap<String, String>>, has_password: bool) -> Vec<&str> {
    let guards = annotations.into_iter().flatten().filter(|(name, value)| {
        is_guard(name, value)
            && !(has_password && HttpTriggerSpec::is_password_annotation(name, value))
    });
    guards.map(|(name, _)| name.as_str()).collect()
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

fn certificate(trigger: &HttpTrigger) -> Option<String> {
    let by_acme = || trigger.spec.tls.then(|| shortened(format!("{}-tls", trigger.name()), 253));
    trigger.spec.tls_secret.clone().or_else(by_acme)
}

fn url(trigger: &HttpTrigger) -> String {
    let scheme = if certificate(trigger).is_some() { "https" } else { "http" };
    format!(
        "{scheme}://{}{}",
        trigger.spec.host_name.as_deref().unwrap_or("*"),
        trigger.spec.path()
    )
}

/// A trigger that cannot be planned, and that seems to ask for a guard. Its last good Ingress
/// stays only while it has the very guards that are asked for.
pub(super) struct Unplanned {
    ingress: Key,
    asks_for_password: bool,
    secret: Option<Key>,
    guards: Vec<String>,
}

impl Unplanned {
    pub(super) fn asking_for_a_guard(key: &Key, object: &Value) -> Option<Self> {
        if key.resource != Resource::of(Kind::HttpTrigger) {
            return None;
        }
        let asks = |(field, value): &(&String, &Value)| {
            let is_meant = field.to_lowercase().contains("auth")
                || nearest(field, ["basic-auth-secret"]).is_some();
            is_meant && !value.is_null() && *value != ""
        };
        let annotations = &object["metadata"]["annotations"];
        let annotated = annotations.as_object().into_iter().flatten();
        let annotated = annotated.filter(|(name, _)| name.ends_with(SECRET_ANNOTATION));
        let asked = match object["spec"].as_object() {
            Some(spec) => spec.iter().chain(annotated).find(asks).map(|(_, value)| value),
            // Of a spec that is not even a map, nothing can be ruled out.
            None => Some(&Value::Null),
        };
        let is_name =
            |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let secret = asked.and_then(Value::as_str).filter(is_name);
        let annotations = serde_json::from_value(annotations.clone()).ok();
        let guards = guards(annotations.as_ref(), asked.is_some());
        (asked.is_some() || !guards.is_empty()).then(|| Self {
            ingress: Resource::INGRESS.key(&key.namespace, &key.name),
            asks_for_password: asked.is_some(),
            secret: secret.map(|name| Resource::SECRET.key(&key.namespace, name)),
            guards: guards.into_iter().map(str::to_owned).collect(),
        })
    }

    fn has_password(&self, live: &Value, world: &World<'_>) -> Option<bool> {
        let guard = text(&live["metadata"]["annotations"][GUARD], "");
        let ((gateway, guarded_by), secret) = (guard.split_once(':')?, self.secret.as_ref()?);
        // A Secret that could not be read just now has not been shown to be gone.
        let is_unread = !world.observed.contains_key(secret);
        let is_usable = is_unread
            || Gateway::named(Some(gateway)).check_secret(secret, world.get(secret)).is_ok();
        Some(guarded_by == secret.name && is_usable)
    }

    fn is_guarded(&self, live: &Value, world: &World<'_>) -> bool {
        let [applied, asked] = [live, world.parent].map(|it| &it["metadata"]["annotations"]);
        let controller = Classes::of(world).controller(text(&applied[CLASS], ""));
        let is_unread = !world.observed.contains_key(&Classes::key());
        let holds = |name: &String| {
            applied[name] == asked[name]
                && (is_unread || controller.is_some_and(|it| enforces(it, name)))
        };
        self.guards.iter().all(holds)
            && (!self.asks_for_password || self.has_password(live, world) == Some(true))
    }
}

impl Planner for Unplanned {
    fn reads(&self) -> Vec<Key> {
        [self.ingress.clone(), Classes::key()].into_iter().chain(self.secret.clone()).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let mut plan = Plan { keeps_others: true, ..Plan::default() };
        if world.get(&self.ingress).is_some_and(|live| self.is_guarded(live, world)) {
            plan.children.push(Child { key: self.ingress.clone(), wish: Wish::KeepOrDelete });
            plan.look_again = Some(SECRET_POLL);
        } else {
            plan.children.push(Child { key: self.ingress.clone(), wish: Wish::Absent });
            plan.warnings
                .push("the route is closed until this is mended, since it asks for a guard".into());
        }
        plan
    }
}
