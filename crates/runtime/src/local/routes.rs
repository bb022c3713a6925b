//! Which function a request is for, and whether it may pass: the work of an ingress controller.

use std::collections::BTreeMap;
use std::sync::Arc;

use candor_api::HttpTriggerSpec;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use tokio::sync::watch;

use super::browser::{host_name, refuse_embedding, refuse_host};
use super::hosted::Hosted;
use crate::cors::{self, Origins};
use crate::function::{Function, Mount};
use crate::htpasswd::Htpasswd;
use crate::metrics::Metrics;
use crate::server::{Request, Responder, Response, plain};

const FUNCTIONS: &str = "/functions/";

/// An HTTP trigger, with what guards it.
#[derive(Clone, PartialEq)]
pub struct Route {
    pub trigger: HttpTriggerSpec,
    pub access: Access,
    pub origins: Origins,
}

#[derive(Clone, PartialEq)]
pub enum Access {
    Open,
    Password(Arc<Htpasswd>),
    /// It should ask for a password, and cannot. Callers are given this reason.
    Refused(String),
}

impl Route {
    fn prefix(&self) -> String {
        self.trigger.path().trim_end_matches('/').to_owned()
    }
}

fn covers(prefix: &str, path: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The `old` routes that go on serving beside the `new` ones after a failed start: those whose
/// function has left the plan, or whose successor is not running. Each takes on any guard that
/// is now asked for at its path.
pub(super) fn survivors(
    old: &[Route],
    new: &[Route],
    has_left: impl Fn(&str) -> bool,
    is_running: impl Fn(&str) -> bool,
) -> Vec<Route> {
    let survives = |route: &&Route| {
        let successors = || new.iter().filter(|next| next.prefix() == route.prefix());
        is_running(&route.trigger.function_name)
            && !successors().any(|next| is_running(&next.trigger.function_name))
            && (has_left(&route.trigger.function_name) || successors().next().is_some())
    };
    let guarded = |route: &Route| {
        let guards = new
            .iter()
            .filter(|next| next.access != Access::Open && covers(&next.prefix(), &route.prefix()));
        let nearest = guards.max_by_key(|guard| guard.prefix().len()).unwrap_or(route);
        // A save that narrows the origins of a path takes effect too.
        let successor = new.iter().find(|next| next.prefix() == route.prefix()).unwrap_or(route);
        Route {
            trigger: route.trigger.clone(),
            access: nearest.access.clone(),
            origins: successor.origins.clone(),
        }
    };
    old.iter().filter(survives).map(guarded).collect()
}

#[derive(Default)]
pub(super) struct Table {
    functions: BTreeMap<String, Arc<Function>>,
    /// Each with its path, less any final slash.
    routes: Vec<(String, Route)>,
}

impl Table {
    pub(super) fn new(functions: BTreeMap<String, Arc<Function>>, routes: Vec<Route>) -> Self {
        Self {
            functions,
            routes: routes.into_iter().map(|route| (route.prefix(), route)).collect(),
        }
    }

    /// The function that `/functions/NAME` names, and the length of that prefix.
    fn by_name(&self, path: &str) -> Option<(&Function, usize)> {
        let name = path.strip_prefix(FUNCTIONS)?.split('/').next()?;
        Some((self.functions.get(name)?, FUNCTIONS.len() + name.len()))
    }

    /// A laptop has none of the triggers' host names, so a route needs no match of host, but one
    /// that has it comes first. Then comes the longest path, and then a guarded route.
    fn by_trigger(&self, path: &str, host: &str) -> Option<&(String, Route)> {
        self.routes.iter().filter(|(prefix, _)| covers(prefix, path)).rev().max_by_key(
            |(prefix, route)| {
                (
                    route.trigger.host_name.as_deref() == Some(host),
                    prefix.len(),
                    route.access != Access::Open,
                )
            },
        )
    }

    fn not_found(&self, hosted: Option<&Hosted>) -> Response {
        let names = self.functions.keys().map(|name| format!("\n  {FUNCTIONS}{name}"));
        let paths = self.routes.iter().map(|(_, route)| format!("\n  {}", route.trigger.path()));
        let models = hosted.into_iter().flat_map(Hosted::prefixes).map(|it| format!("\n  {it}"));
        let served: String = names.chain(paths).chain(models).collect();
        plain(StatusCode::NOT_FOUND, format!("Nothing is served here. These paths are:{served}\n"))
    }

    async fn follow(
        &self,
        (prefix, route): &(String, Route),
        request: Request,
        peer: &str,
    ) -> Response {
        let Route { trigger, access, origins } = route;
        let grant = origins.grant(request.headers());
        // A browser sends no password with its preflight.
        if cors::is_preflight(&request) {
            return cors::preflight(request.headers(), grant);
        }
        // Of the gateways, nginx alone is told to take the trigger's path off.
        let skip = if trigger.gateway.as_deref() == Some("nginx") { prefix.len() } else { 0 };
        let refusal = refusal(access, request.headers()).await;
        match (refusal, self.functions.get(&trigger.function_name)) {
            (Some(refusal), _) => cors::allow(refusal, grant),
            (None, Some(function)) => {
                function.respond(request, Mount::Hidden(skip), origins, peer).await
            }
            (None, None) => {
                let text = format!("The function {} is not running\n", trigger.function_name);
                cors::allow(plain(StatusCode::SERVICE_UNAVAILABLE, text), grant)
            }
        }
    }
}

async fn refusal(access: &Access, headers: &HeaderMap) -> Option<Response> {
    let users = match access {
        Access::Open => return None,
        Access::Refused(reason) => {
            return Some(plain(StatusCode::FORBIDDEN, format!("This route is closed: {reason}\n")));
        }
        Access::Password(users) => Arc::clone(users),
    };
    let offered = text_of(headers, header::AUTHORIZATION).to_owned();
    if tokio::task::spawn_blocking(move || users.admits(&offered))
        .await
        .is_ok_and(|admitted| admitted)
    {
        return None;
    }
    let mut response =
        plain(StatusCode::UNAUTHORIZED, "This route needs a user name and password\n");
    response
        .headers_mut()
        .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"candor\""));
    Some(response)
}

fn text_of(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(super) struct Front {
    pub(super) table: watch::Receiver<Arc<Table>>,
    pub(super) hosted: watch::Receiver<Option<Arc<Hosted>>>,
    pub(super) metrics: Arc<Metrics>,
    /// Host names to serve beside those of the triggers.
    pub(super) allowed_hosts: Vec<String>,
}

impl Front {
    /// The refusal of a request by which a web page may be reading what it should not.
    fn refuse_page(&self, table: &Table, request: &Request, host: &str) -> Option<Response> {
        // Browsers speak HTTP/2 only over TLS.
        if request.version() == Version::HTTP_2 {
            return None;
        }
        let of_triggers = table.routes.iter().flat_map(|(_, route)| &route.trigger.host_name);
        let known = of_triggers.chain(&self.allowed_hosts).map(String::as_str);
        refuse_host(host, known).or_else(|| {
            let (refusal, path) = (refuse_embedding(request.headers())?, request.uri().path());
            let route = table.by_trigger(path, host).filter(|_| table.by_name(path).is_none());
            route.is_none_or(|(_, route)| route.origins != Origins::Any).then_some(refusal)
        })
    }
}

impl Responder for Front {
    const SPEAKS_HTTP2: bool = true;

    async fn respond(&self, request: Request, peer: &str) -> Response {
        // Holding the table keeps its functions running until this request has its answer.
        let table = Arc::clone(&self.table.borrow());
        let path = request.uri().path();
        let host = host_name(text_of(request.headers(), header::HOST));
        if let Some(refusal) = self.refuse_page(&table, &request, host) {
            return refusal;
        }
        if let Some((function, skip)) = table.by_name(path) {
            return function.respond(request, Mount::Known(skip), &Origins::None, peer).await;
        }
        match (request.method(), path) {
            (&Method::GET | &Method::HEAD, "/healthz") => return plain(StatusCode::OK, "OK"),
            (&Method::GET | &Method::HEAD, "/metrics") => {
                return Box::pin(self.metrics.scrape()).await;
            }
            _ => {}
        }
        let hosted = self.hosted.borrow().clone();
        if let Some(hosted) = &hosted
            && let Some(claim) = hosted.claim(&request, || table.by_trigger(path, host).is_none())
        {
            return Box::pin(hosted.respond(claim, request)).await;
        }
        match table.by_trigger(path, host) {
            // Boxed, to keep the state of every other request small.
            Some(route) => Box::pin(table.follow(route, request, peer)).await,
            None => table.not_found(hosted.as_deref()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_whole_prefix_wins_unless_the_host_matches_another() {
        let route = |function: &str, host: &str, path: &str| Route {
            trigger: HttpTriggerSpec {
                function_name: function.into(),
                host_name: Some(host.into()),
                path: Some(path.into()),
                ..Default::default()
            },
            access: if function == "guarded" {
                Access::Refused(String::new())
            } else {
                Access::Open
            },
            origins: Origins::None,
        };
        let table = Table::new(
            BTreeMap::new(),
            vec![
                route("root", "a.test", "/"),
                route("orders", "a.test", "orders/"),
                route("twin", "b.test", "orders"),
                route("open", "a.test", "admin"),
                route("guarded", "b.test", "admin"),
            ],
        );
        for (host, path, expected) in [
            ("localhost", "/", "root"),
            ("localhost", "/orders", "orders"),
            ("localhost", "/orders/7", "orders"),
            ("localhost", "/orders7", "root"),
            ("b.test", "/orders/7", "twin"),
            ("localhost", "/admin", "guarded"),
            ("a.test", "/admin", "open"),
        ] {
            let (_, found) = table.by_trigger(path, host).unwrap();
            assert_eq!(found.trigger.function_name, expected, "{host}{path}");
        }
    }
}
