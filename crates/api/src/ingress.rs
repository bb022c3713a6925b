//! The annotations that keep callers out of an Ingress, and the controllers that enforce them.
//!
//! A controller ignores another's annotations without a word, which leaves the route open.

use std::collections::BTreeMap;

/// The annotation that names an Ingress's class.
pub const CLASS: &str = "kubernetes.io/ingress.class";
/// As in an IngressClass's `spec.controller`.
pub const NGINX: &str = "k8s.io/ingress-nginx";
pub const TRAEFIK: &str = "traefik.io/ingress-controller";
pub const KONG: &str = "ingress-controllers.konghq.com/kong";
/// Why an Ingress is unclaimed on a cluster that serves none at all.
pub const NO_CONTROLLER: &str = "the cluster has no IngressClass";

const HAPROXY_INGRESS: &str = "haproxy-ingress.github.io/controller";
/// The prefix of an annotation, and the controller that reads it.
const READERS: [(&str, &str); 12] = [
    ("alb.ingress.kubernetes.io", "ingress.k8s.aws/alb"),
    ("appgw.ingress.kubernetes.io", "azure/application-gateway"),
    ("haproxy-ingress.github.io", HAPROXY_INGRESS),
    ("haproxy.org", "haproxy.org/ingress-controller"),
    ("haproxy.router.openshift.io", "openshift.io/ingress-to-route"),
    ("ingress.kubernetes.io", HAPROXY_INGRESS),
    ("k8s.apisix.apache.org", "apisix.apache.org/apisix-ingress"),
    ("konghq.com", KONG),
    ("nginx.com", "nginx.org/ingress-controller"),
    ("nginx.ingress.kubernetes.io", NGINX),
    ("nginx.org", "nginx.org/ingress-controller"),
    ("traefik.ingress.kubernetes.io", TRAEFIK),
];
/// Parts of a prefix that show it to be some ingress controller's.
const VENDORS: [&str; 11] = [
    "ambassador",
    "apisix",
    "contour",
    "haproxy",
    "higress",
    "ingress",
    "kong",
    "nginx",
    "skipper",
    "traefik",
    "zalando",
];
/// Parts of a key, once its punctuation is gone.
const GUARD_WORDS: [&str; 19] = [
    "accesscontrollist",
    "allowedusers",
    "allowlist",
    "auth",
    "blacklist",
    "blocklist",
    "cidr",
    "clientca",
    "clientcert",
    "denylist",
    "ipallow",
    "ipdeny",
    "jwt",
    "mtls",
    "oidc",
    "securitygroups",
    "sourcerange",
    "verifyclient",
    "whitelist",
];
/// The ends of keys that refer to other objects, any of which may be a guard.
const REFERENCES: [&str; 6] =
    ["middlewares", "pluginconfigname", "plugins", "policies", "policy", "tlsoptions"];
/// Directives that make a snippet of raw configuration a guard.
const DIRECTIVES: [&str; 6] = ["401", "403", "allow", "auth", "deny", "verify"];
const TRAEFIK_KEYS: [&str; 2] = ["router.middlewares", "router.tls.options"];
const NGINX_KEYS: [&str; 28] = [
    "allowlist-source-range",
    "auth-always-set-cookie",
    "auth-cache-duration",
    "auth-cache-key",
    "auth-keepalive",
    "auth-keepalive-requests",
    "auth-keepalive-share-vars",
    "auth-keepalive-timeout",
    "auth-method",
    "auth-proxy-set-headers",
    "auth-realm",
    "auth-request-redirect",
    "auth-response-headers",
    "auth-secret",
    "auth-secret-type",
    "auth-signin",
    "auth-signin-redirect-param",
    "auth-tls-error-page",
    "auth-tls-match-cn",
    "auth-tls-pass-certificate-to-upstream",
    "auth-tls-secret",
    "auth-tls-verify-client",
    "auth-tls-verify-depth",
    "auth-type",
    "auth-url",
    "denylist-source-range",
    "enable-global-auth",
    "whitelist-source-range",
];

/// Whether an annotation asks for a login, a client certificate or a list of addresses.
pub fn is_guard(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_lowercase(), value.trim().to_lowercase());
    let (prefix, key) = name.split_once('/').unwrap_or((&name, &name));
    let letters = key.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let denies = ["black", "block", "deny"].iter().any(|word| letters.contains(word));
    let is_off =
        ["", "false", "none", "off"].contains(&&*value) || (value == "0.0.0.0/0" && !denies);
    if is_off || !VENDORS.iter().any(|vendor| prefix.contains(vendor)) {
        return false;
    }
    if letters.contains("snippet") {
        let mut words = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        return words.any(|word| DIRECTIVES.contains(&word));
    }
    let is_reference = REFERENCES.iter().any(|end| letters.ends_with(end));
    // A retry or TLS policy keeps nobody out.
    let is_about_transport = letters.ends_with("policy") && letters != "policy";
    (is_reference && !is_about_transport) || GUARD_WORDS.iter().any(|word| letters.contains(word))
}

/// Whether a controller, named as in an IngressClass, acts on a guard's annotation.
pub fn enforces(controller: &str, name: &str) -> bool {
    let Some((prefix, key)) = name.split_once('/') else { return false };
    match READERS.iter().find(|(read, reader)| *read == prefix && controller.starts_with(reader)) {
        Some((_, NGINX)) => NGINX_KEYS.contains(&key) || key.ends_with("-snippet"),
        Some((_, TRAEFIK)) => TRAEFIK_KEYS.contains(&key),
        reader => reader.is_some(),
    }
}

/// The guards among some annotations that are not shown to be enforced.
pub fn unenforced<'a>(
    annotations: &'a BTreeMap<String, String>,
    controller: Option<&'a str>,
) -> impl Iterator<Item = &'a str> {
    let guards = annotations.iter().filter(|(name, value)| is_guard(name, value));
    guards
        .map(|(name, _)| name.as_str())
        .filter(move |name| !controller.is_some_and(|it| enforces(it, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_is_enforced_only_by_its_own_controller() {
        let nginx = |key| format!("nginx.ingress.kubernetes.io/{key}");
        let traefik = |key| format!("traefik.ingress.kubernetes.io/{key}");
        for (name, value, enforcer) in [
            (nginx("auth-url"), "https://login.example", Some(NGINX)),
            (nginx("whitelist-source-range"), "10.0.0.0/8", Some(NGINX)),
            (nginx("denylist-source-range"), "0.0.0.0/0", Some(NGINX)),
            (nginx("auth-tls-verify-client"), "on", Some(NGINX)),
            (nginx("server-snippet"), "allow 10.0.0.0/8;\ndeny all;", Some(NGINX)),
            (nginx("configuration-snippet"), "auth_request /login;", Some(NGINX)),
            (nginx("ip-whitelist"), "10.0.0.0/8", None),
            (nginx("Auth-Url"), "https://login.example", None),
            (traefik("router.middlewares"), "sso@file", Some(TRAEFIK)),
            (traefik("router.tls.options"), "clients@file", Some(TRAEFIK)),
            (traefik("whitelist-source-range"), "10.0.0.0/8", None),
            ("konghq.com/plugins".into(), "keys", Some(KONG)),
            ("ingress.kubernetes.io/auth-url".into(), "https://login.example", None),
            ("alb.ingress.kubernetes.io/inbound-cidrs".into(), "10.0.0.0/8", None),
            ("haproxy.org/allow-list".into(), "10.0.0.0/8", None),
            ("haproxy.router.openshift.io/ip_allowlist".into(), "10.0.0.0/8", None),
            ("nginx.org/basic-auth-secret".into(), "staff", None),
        ] {
            let annotations = BTreeMap::from([(name.clone(), value.to_owned())]);
            for controller in [None, Some(NGINX), Some(TRAEFIK), Some(KONG)] {
                let is_enforced = unenforced(&annotations, controller).next().is_none();
                assert_eq!(
                    is_enforced,
                    enforcer.is_some() && controller == enforcer,
                    "{name} {controller:?}"
                );
            }
        }
    }

    #[test]
    fn other_annotations_are_no_guards() {
        for (name, value) in [
            ("example.com/author", "ada"),
            ("author", "ada"),
            (CLASS, "nginx"),
            ("nginx.ingress.kubernetes.io/cors-allow-origin", "*"),
            ("nginx.ingress.kubernetes.io/enable-global-auth", "false"),
            ("nginx.ingress.kubernetes.io/whitelist-source-range", "0.0.0.0/0"),
            (
                "nginx.ingress.kubernetes.io/server-snippet",
                "add_header Access-Control-Allow-Origin *;",
            ),
            ("alb.ingress.kubernetes.io/ssl-policy", "modern"),
            ("traefik.ingress.kubernetes.io/router.entrypoints", "web"),
        ] {
            assert!(!is_guard(name, value), "{name}");
        }
    }
}
