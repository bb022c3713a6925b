//! A Route's list of allowed addresses, for the ingress controllers that are known to enforce one.

use std::net::IpAddr;

use candor_api::{FieldPath, Problem, quoted};
use serde_json::{Value, json};

use crate::Options;

const KEYS: [&str; 2] =
    ["haproxy.router.openshift.io/ip_allowlist", "haproxy.router.openshift.io/ip_whitelist"];
const CLASS: &str = "kubernetes.io/ingress.class";
const MIDDLEWARES: &str = "traefik.ingress.kubernetes.io/router.middlewares";
const HINT: &str = "if your ingress-nginx or Traefik sees callers' own addresses, name its IngressClass in the annotation kubernetes.io/ingress.class";

pub(super) struct AllowList<'a> {
    ranges: Vec<&'a str>,
    class: &'a str,
    is_traefik: bool,
}

/// The annotation that limits who may call, if there is one.
pub(super) fn key_in(annotations: &Value) -> Option<&'static str> {
    KEYS.into_iter().find(|key| annotations.get(key).is_some_and(|it| !it.is_null() && it != ""))
}

pub(super) fn is_key(key: &str) -> bool {
    KEYS.contains(&key)
}

impl<'a> AllowList<'a> {
    /// Fails with the warning that the Route is skipped, if the list may go unenforced.
    ///
    /// The default class is never assumed. Behind a load balancer that hides callers, every call
    /// comes from a private address, which many lists allow.
    pub(super) fn read(annotations: &'a Value, options: &Options) -> Result<Option<Self>, Problem> {
        let Some(key) = key_in(annotations) else { return Ok(None) };
        let skipped = |reason: &str, hint: &str| {
            Err(super::route::skipped(FieldPath::from("metadata.annotations").key(key), reason)
                .hint(hint))
        };
        let Some(class) = annotations[CLASS].as_str().filter(|class| !class.is_empty()) else {
            return skipped("an Ingress of no class cannot limit who calls", HINT);
        };
        let ranges: Vec<_> =
            annotations[key].as_str().unwrap_or_default().split_whitespace().collect();
        if ranges.is_empty() || !ranges.iter().all(|range| is_range(range)) {
            let hint = "write addresses and ranges such as 192.0.2.0/24, with spaces between them";
            return skipped("its allow-list is malformed", hint);
        }
        let is_traefik = match options.ingress_controllers.get(class).map(String::as_str) {
            Some("k8s.io/ingress-nginx") => false,
            Some("traefik.io/ingress-controller") => true,
            _ => {
                let reason = format!("the class {} is not known to limit who calls", quoted(class));
                let hint = "`deploy` serves the Route if it can read that IngressClass, and finds it to be ingress-nginx's or Traefik's";
                return skipped(&reason, hint);
            }
        };
        Ok(Some(Self { ranges, class, is_traefik }))
    }

    /// Traefik needs `middleware` too, which is then filled in and returned. It serves no route
    /// whose middleware is missing.
    pub(super) fn enforce(
        &self,
        ingress: &mut Value,
        mut middleware: Value,
        namespace: &str,
    ) -> Option<Value> {
        // Unlike the annotation, this field is resolved through the IngressClass that was read.
        ingress["spec"]["ingressClassName"] = self.class.into();
        let annotations = &mut ingress["metadata"]["annotations"];
        if let Some(all) = annotations.as_object_mut() {
            all.remove(CLASS);
        }
        if !self.is_traefik {
            annotations["nginx.ingress.kubernetes.io/whitelist-source-range"] =
                self.ranges.join(",").into();
            return None;
        }
        let name =
            format!("{namespace}-{}", middleware["metadata"]["name"].as_str().unwrap_or_default());
        // Traefik spells a reference with single dashes.
        let words: Vec<_> = name.split(['-', '.']).filter(|word| !word.is_empty()).collect();
        let others =
            annotations[MIDDLEWARES].as_str().map(|it| format!(",{it}")).unwrap_or_default();
        annotations[MIDDLEWARES] = format!("{}@kubernetescrd{others}", words.join("-")).into();
        middleware["spec"] = json!({"ipAllowList": {"sourceRange": self.ranges}});
        Some(middleware)
    }
}

fn is_range(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or((text, "0"));
    match (address.parse::<IpAddr>(), bits.parse::<u8>()) {
        (Ok(address), Ok(bits)) => bits <= if address.is_ipv4() { 32 } else { 128 },
        _ => false,
    }
}
