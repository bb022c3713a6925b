//! Which controller will serve an Ingress, as far as the cluster's IngressClasses show.

use candor_api::ingress::{CLASS, NO_CONTROLLER, TRAEFIK};
use candor_api::{Code, quoted};
use serde_json::Value;

use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, World};

const IS_DEFAULT: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone, Copy)]
pub(super) struct Classes<'a>(&'a [Value]);

impl<'a> Classes<'a> {
    pub(super) fn key() -> Key {
        Resource::INGRESS_CLASS.key("", "")
    }

    pub(super) fn of(world: &'a World<'_>) -> Self {
        Self(world.all(&Self::key()))
    }

    pub(super) fn controller(self, class: &str) -> Option<&'a str> {
        let found = self.0.iter().find(|it| it["metadata"]["name"] == class);
        found.map(|it| text(it, "/spec/controller"))
    }

    /// Of several, the API server takes the newest.
    pub(super) fn default(self) -> Option<&'a str> {
        let marked = self.0.iter().filter(|it| it["metadata"]["annotations"][IS_DEFAULT] == "true");
        let newest = marked.max_by_key(|it| text(it, "/metadata/creationTimestamp"));
        newest.map(|it| text(it, "/metadata/name"))
    }

    /// Not every controller publishes an address, so a class that exists counts as a claim too.
    pub(super) fn check_claimed(
        self,
        class: Option<&str>,
        live: Option<&Value>,
    ) -> Result<(), Cause> {
        let has_address = live.is_some_and(|live| {
            live["metadata"]["annotations"][CLASS].as_str() == class
                && !items(live, "/status/loadBalancer/ingress").is_empty()
        });
        let has_class = class.or(self.default()).is_some_and(|it| self.controller(it).is_some());
        // Traefik serves these whatever its IngressClass is called.
        let falls_to_traefik = matches!(class, None | Some("traefik"))
            && self.0.iter().any(|it| it["spec"]["controller"] == TRAEFIK);
        if has_address || has_class || falls_to_traefik {
            return Ok(());
        }
        let names = Vec::from_iter(self.0.iter().map(|it| text(it, "/metadata/name")));
        let why = match class {
            _ if names.is_empty() => NO_CONTROLLER.to_owned(),
            Some(class) => format!("there is no IngressClass {}", quoted(class)),
            None => "it names no class, and no IngressClass is the default".to_owned(),
        };
        let fix = match names.is_empty() {
            true => "install an ingress controller, or create the IngressClass of one that runs; meanwhile `candor call` and the Service reach the function".to_owned(),
            false => format!("set spec.gateway, or provider.ingress.class in serverless.yml, to {}", names.join(" or ")),
        };
        let summary =
            format_args!("no controller serves its Ingress: it has no address, and {why}");
        Err(Cause::lasting(Code::IngressUnclaimed, summary, fix))
    }
}
