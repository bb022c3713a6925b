//! A Route to an Ingress. One that would be more open than it was written is skipped instead.

use std::collections::{HashMap, HashSet};

use candor_api::{FieldPath, Problem, quoted};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::allow_list::{self, AllowList};
use super::{idle_annotation, route_check};
use crate::Options;
use crate::node::Node;

/// On each object that a Route gives: the Route's name.
pub const ROUTE_ANNOTATION: &str = "candor.run/route";
const NO_COOKIES: &str = "haproxy.router.openshift.io/disable_cookies";
const HOST: &str = "spec.host";
const HOST_GENERATED: &str = "openshift.io/host.generated";
const OWN_INGRESS: &str = "write an Ingress with your ingress controller's annotation for that";
const OWN_DOMAIN: &str = "pass `--route-domain` with a domain that leads to your ingress controller, or write `spec.host`";
const DEFAULT_WEIGHT: i64 = 100;
/// No one else can own a name in it, and browsers find a local cluster by it.
const DEFAULT_DOMAIN: &str = "localhost";
const LONGEST_LABEL: usize = 63;

/// The ports of the known Services, by name and then by namespace.
pub(crate) struct Services(HashMap<String, IndexMap<String, Value>>);

impl Services {
    pub(crate) fn among<'a>(objects: impl Iterator<Item = &'a Value>) -> Self {
        let mut all = HashMap::<_, IndexMap<_, _>>::new();
        for service in objects.filter(|it| it["kind"] == "Service") {
            let [name, namespace] = ["name", "namespace"]
                .map(|key| service["metadata"][key].as_str().unwrap_or_default().to_owned());
            all.entry(name).or_default().insert(namespace, service["spec"]["ports"].clone());
        }
        Self(all)
    }

    /// A namespace that is not written may turn out to be any.
    fn ports(&self, name: &str, namespace: Option<&str>) -> &[Value] {
        let found = self.0.get(name).and_then(|namesakes| {
            let own = namesakes.get(namespace.unwrap_or_default()).or(namesakes.get(""));
            own.or(namesakes.values().next().filter(|_| namespace.is_none()))
        });
        found.and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default()
    }
}

/// The namespace, if it is written, and the name.
type ServiceName = (Option<String>, String);

#[derive(Default)]
pub(crate) struct Translated {
    /// The Ingress, a Secret if the Route holds a key, and a Middleware if Traefik needs one.
    pub(crate) objects: Vec<Value>,
    /// All three, without their content, whether or not the Route gives them now.
    pub(crate) possible: Vec<Value>,
    pub(crate) absent_service: Option<ServiceName>,
    pub(crate) sticky_service: Option<ServiceName>,
    pub(crate) problems: Vec<Problem>,
}

pub(crate) fn translate(node: &Node, services: &Services, options: &Options) -> Translated {
    let mut json = node.to_json();
    crate::export::drop_server_fields(&mut json);
    let mut route = Route { json: &json, options, result: Translated::default() };
    match route.objects(services) {
        Ok(objects) => {
            route.result.problems.extend(route_check::fields(node, &json));
            Translated { objects, ..route.result }
        }
        Err(problem) => Translated { problems: vec![problem], ..route.result },
    }
}

/// OpenShift's router keeps a caller with one pod by a cookie. Traefik reads that wish on the Service.
pub(crate) fn make_sticky(object: &mut Value, services: &HashSet<ServiceName>) {
    let text = |key| route_check::text(object, key).map(str::to_owned);
    let Some(name) = text("metadata.name").filter(|_| object["kind"] == "Service") else { return };
    if !services.contains(&(text("metadata.namespace"), name)) {
        return;
    }
    let annotations = &mut object["metadata"]["annotations"];
    if annotations.is_null() || annotations.is_object() {
        set_default(annotations, "traefik.ingress.kubernetes.io/service.sticky.cookie", "true");
    }
}

fn set_default(annotations: &mut Value, key: &str, value: &str) {
    if annotations[key].is_null() {
        annotations[key] = value.into();
    }
}

struct Route<'a> {
    json: &'a Value,
    options: &'a Options,
    result: Translated,
}

impl<'a> Route<'a> {
    fn at(&self, dotted: &str) -> &'a Value {
        route_check::at(self.json, dotted)
    }

    fn text(&self, dotted: &str) -> Option<&'a str> {
        route_check::text(self.json, dotted)
    }

    fn warn(&mut self, path: &str, message: &str, hint: &str) {
        self.result.problems.push(Problem::warning(path, message).hint(hint));
    }

    fn objects(&mut self, services: &Services) -> Result<Vec<Value>, Problem> {
        let name = self.text("metadata.name").ok_or_else(|| {
            Problem::error("metadata.name", "the Route has no name").hint("set `metadata.name`")
        })?;
        route_check::types(self.json)?;
        let possible = [
            ("networking.k8s.io/v1", "Ingress", ""),
            ("v1", "Secret", "-route-tls"),
            ("traefik.io/v1alpha1", "Middleware", "-route-allow-list"),
        ];
        let possible =
            possible.map(|(version, kind, suffix)| self.blank(version, kind, name, suffix));
        self.result.possible = possible.to_vec();
        let [mut ingress, secret, middleware] = possible;

        self.check_termination()?;
        let allow_list = AllowList::read(self.at("metadata.annotations"), self.options)?;
        let service = self.service()?;
        let backend = json!({"service": {"name": service, "port": self.port(service, services)?}});
        let path = self.text("spec.path").unwrap_or("/");
        let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
        let host = self.host(name);
        ingress["metadata"] = self.metadata(name, service);
        ingress["spec"] = json!({"rules": [{"host": host, "http": {"paths": paths}}]});
        if !self.at("spec.httpHeaders").is_null() {
            self.warn("spec.httpHeaders", "an Ingress cannot change headers", OWN_INGRESS);
        }
        let secret = self.secret(secret)?;
        if !self.at("spec.tls").is_null() {
            let own = secret.as_ref().and_then(|secret| secret["metadata"]["name"].as_str());
            self.secure(
                &mut ingress,
                &host,
                own.or(self.text("spec.tls.externalCertificate.name")),
            );
        }
        let namespace = self.text("metadata.namespace").or(self.options.namespace.as_deref());
        let middleware = allow_list
            .and_then(|it| it.enforce(&mut ingress, middleware, namespace.unwrap_or_default()));
        Ok([ingress].into_iter().chain(secret).chain(middleware).collect())
    }

    fn blank(&self, version: &str, kind: &str, route: &str, suffix: &str) -> Value {
        let mut metadata =
            json!({"name": format!("{route}{suffix}"), "annotations": {ROUTE_ANNOTATION: route}});
        for key in ["namespace", "labels"] {
            if let Some(value) = self.at("metadata").get(key) {
                metadata[key] = value.clone();
            }
        }
        json!({"apiVersion": version, "kind": kind, "metadata": metadata})
    }

    fn service_name(&self, service: &str) -> ServiceName {
        (self.text("metadata.namespace").map(str::to_owned), service.to_owned())
    }

    fn check_termination(&self) -> Result<(), Problem> {
        const TERMINATION: &str = "spec.tls.termination";
        match self.text(TERMINATION).map(str::to_ascii_lowercase).as_deref() {
            None | Some("edge") => Ok(()),
            Some("passthrough") => Err(skipped(TERMINATION, "an Ingress cannot pass TLS through")
                .hint("give the Service `type: LoadBalancer`, or write a Gateway API TLSRoute")),
            Some("reencrypt") => {
                Err(skipped(TERMINATION, "an Ingress cannot use TLS to its pods").hint(OWN_INGRESS))
            }
            Some(_) => Err(Problem::error(TERMINATION, "there is no such termination")
                .hint("choose from edge, passthrough, reencrypt")),
        }
    }

    /// The backend with the most weight.
    fn service(&mut self) -> Result<&'a str, Problem> {
        let alternates = self.at("spec.alternateBackends").as_array().into_iter().flatten();
        let weight = |backend: &&Value| backend["weight"].as_i64().unwrap_or(DEFAULT_WEIGHT);
        let all = [self.at("spec.to")].into_iter().chain(alternates);
        let live: Vec<_> = all.filter(|backend| weight(backend) > 0).collect();
        let heaviest = live.iter().copied().rev().max_by_key(weight).ok_or_else(|| {
            skipped("spec.to.weight", "no backend has any weight").hint("give one a weight above 0")
        })?;
        let name = heaviest["name"].as_str().filter(|name| !name.is_empty()).ok_or_else(|| {
            Problem::error("spec.to.name", "the Route names no Service").hint("set `spec.to.name`")
        })?;
        if live.len() > 1 {
            let message = format!("an Ingress cannot split calls, so all go to {}", quoted(name));
            self.warn("spec.alternateBackends", &message, "write a Gateway API HTTPRoute");
        }
        Ok(name)
    }

    /// A Route names the port of the pods, and an Ingress that of the Service.
    fn port(&mut self, service: &str, services: &Services) -> Result<Value, Problem> {
        const PATH: &str = "spec.port.targetPort";
        let wanted = self.at(PATH);
        let number = wanted.as_u64().or_else(|| wanted.as_str()?.parse().ok());
        if let Some(name) = self.text(PATH).filter(|_| number.is_none()) {
            return Ok(json!({"name": name}));
        }
        let ports = services.ports(service, self.text("metadata.namespace"));
        self.result.absent_service = ports.is_empty().then(|| self.service_name(service));
        let found = ports.iter().find(|port| {
            let target = port.get("targetPort").unwrap_or(&port["port"]);
            let is_tcp = port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP");
            is_tcp && number.is_none_or(|number| *target == number)
        });
        let service = quoted(service);
        let number = match (found, number) {
            (Some(port), _) => port["port"].clone(),
            (None, Some(number)) => {
                let message = format!("the Service {service} is assumed to have the port {number}");
                self.warn(PATH, &message, "write the name of the Service's port instead");
                number.into()
            }
            (None, None) => {
                let reason = format!("the input does not show the port of the Service {service}");
                let hint = format!("add that Service, or name its port in `{PATH}`");
                return Err(skipped("spec.to", &reason).hint(hint));
            }
        };
        Ok(json!({"number": number}))
    }

    /// Always one, since an Ingress without a host would take the calls meant for every other.
    fn host(&mut self, name: &str) -> String {
        let is_generated = self.at("metadata.annotations")[HOST_GENERATED] == "true";
        let is_replaced = is_generated && self.options.route_domain.is_some();
        let Some(host) = self.text(HOST).filter(|_| !is_replaced) else {
            return self.made_up_host(name);
        };
        if is_generated {
            let message = "this host was made up by the cluster that the Route came from";
            self.warn(HOST, message, OWN_DOMAIN);
        }
        let is_wild = self.text("spec.wildcardPolicy") == Some("Subdomain");
        let parent = host.split_once('.').filter(|_| is_wild);
        parent.map_or_else(|| host.to_owned(), |(_, parent)| format!("*.{parent}"))
    }

    /// As on OpenShift: `SUBDOMAIN.DOMAIN`, or else `NAME-NAMESPACE.DOMAIN`.
    fn made_up_host(&mut self, name: &str) -> String {
        let Options { namespace, route_domain, .. } = self.options;
        let namespace = self.text("metadata.namespace").or(namespace.as_deref());
        let own = Vec::from_iter([name].into_iter().chain(namespace)).join("-").replace('.', "-");
        let first = self.text("spec.subdomain").unwrap_or(&own);
        let host = format!("{first}.{}", route_domain.as_deref().unwrap_or(DEFAULT_DOMAIN));
        if route_domain.is_none() {
            self.warn(
                HOST,
                &format!("the Route has no host, so it gets {}", quoted(&host)),
                OWN_DOMAIN,
            );
        } else if first.split('.').any(|label| label.len() > LONGEST_LABEL) {
            let message = format!(
                "DNS allows {LONGEST_LABEL} characters between dots, and this Route's host gets more"
            );
            self.warn(HOST, &message, "set `spec.host`, or a shorter `spec.subdomain`");
        }
        host
    }

    /// With the annotations of OpenShift's router replaced.
    fn metadata(&mut self, name: &str, service: &str) -> Value {
        let mut metadata = self.at("metadata").clone();
        let annotations = &mut metadata["annotations"];
        annotations[ROUTE_ANNOTATION] = name.into();
        if !annotations[NO_COOKIES].as_str().is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            set_default(annotations, "nginx.ingress.kubernetes.io/affinity", "cookie");
            set_default(annotations, "nginx.ingress.kubernetes.io/affinity-mode", "persistent");
            self.result.sticky_service = Some(self.service_name(service));
        }
        if let Value::Object(annotations) = annotations {
            annotations.retain(|key, _| {
                let is_routers = key.contains("router.openshift.io/");
                let is_idle = is_routers && key != NO_COOKIES && !allow_list::is_key(key);
                self.result.problems.extend(is_idle.then(|| idle_annotation(key, OWN_INGRESS)));
                !is_routers && key != HOST_GENERATED
            });
        }
        metadata
    }

    fn secret(&self, mut secret: Value) -> Result<Option<Value>, Problem> {
        let (certificate, key) =
            match (self.text("spec.tls.certificate"), self.text("spec.tls.key")) {
                (Some(certificate), Some(key)) => (certificate, key),
                (None, None) => return Ok(None),
                _ => {
                    let problem = Problem::error("spec.tls", "`certificate` and `key` go together");
                    return Err(problem.hint("give both, or neither for the controller's default"));
                }
            };
        let chain = [certificate].into_iter().chain(self.text("spec.tls.caCertificate"));
        let chain: String = chain.flat_map(|pem| [pem.trim_end(), "\n"]).collect();
        secret["type"] = "kubernetes.io/tls".into();
        secret["stringData"] = json!({"tls.crt": chain, "tls.key": key});
        Ok(Some(secret))
    }

    fn secure(&mut self, ingress: &mut Value, host: &str, secret: Option<&str>) {
        const POLICY: &str = "spec.tls.insecureEdgeTerminationPolicy";
        let mut tls = json!({"hosts": [host]});
        if let Some(secret) = secret {
            tls["secretName"] = secret.into();
        }
        ingress["spec"]["tls"] = json!([tls]);

        let policy = self.text(POLICY);
        let annotations = &mut ingress["metadata"]["annotations"];
        if policy == Some("Allow") {
            annotations["nginx.ingress.kubernetes.io/ssl-redirect"] = "false".into();
        } else {
            annotations["nginx.ingress.kubernetes.io/force-ssl-redirect"] = "true".into();
            annotations["traefik.ingress.kubernetes.io/router.tls"] = "true".into();
            annotations["konghq.com/protocols"] = "https".into();
            // Contour reads both of these, and Google's controller the second.
            annotations["ingress.kubernetes.io/force-ssl-redirect"] = "true".into();
            if policy != Some("Redirect") {
                annotations["kubernetes.io/ingress.allow-http"] = "false".into();
            }
        }
        if policy == Some("Redirect") {
            let message = "of the ingress controllers, only nginx and Contour are told to redirect plain HTTP";
            self.warn(POLICY, message, "with another, set the redirect in its own configuration");
        }
    }
}

pub(super) fn skipped(path: impl Into<FieldPath>, reason: &str) -> Problem {
    Problem::warning(path, format!("this Route is skipped: {reason}"))
}
