//! Which web pages of other origins may read an answer.

use std::collections::BTreeMap;

use candor_api::HttpTriggerSpec;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};

use crate::server::{Request, Response, plain};

const NGINX: &str = "nginx.ingress.kubernetes.io/";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Origins {
    #[default]
    None,
    Any,
    /// Each is `SCHEME://HOST[:PORT]`, where the host may start with `*.`.
    Listed(Vec<String>),
}

impl Origins {
    /// As ingress-nginx would read the trigger's Ingress.
    pub fn of(trigger: &HttpTriggerSpec, annotations: &BTreeMap<String, String>) -> Self {
        let annotation =
            |name| annotations.get(&format!("{NGINX}{name}")).map(|value| value.trim());
        if !trigger.cors_enable && annotation("enable-cors") != Some("true") {
            return Self::None;
        }
        match annotation("cors-allow-origin") {
            None | Some("*") => Self::Any,
            Some(list) => Self::Listed(list.split(',').map(|one| one.trim().to_owned()).collect()),
        }
    }

    /// The `Access-Control-Allow-Origin` that a request is owed.
    pub(crate) fn grant(&self, request: &HeaderMap) -> Option<HeaderValue> {
        match self {
            Self::None => None,
            Self::Any => Some(HeaderValue::from_static("*")),
            Self::Listed(patterns) => {
                let origin = request.get(header::ORIGIN)?;
                let text = origin.to_str().ok()?;
                patterns.iter().any(|pattern| matches(pattern, text)).then(|| origin.clone())
            }
        }
    }
}

/// A `*` stands for one label of a host name.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.to_ascii_lowercase(), text.to_ascii_lowercase());
    let Some((before, after)) = pattern.split_once('*') else { return pattern == text };
    let label = text.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    label.is_some_and(|label| !label.is_empty() && !label.contains(['.', '/', ':']))
}

/// Whether this is a browser's question before a call, rather than the call.
pub(crate) fn is_preflight(request: &Request) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

/// Allows whatever an origin with a `grant` asks for, and refuses any other.
pub(crate) fn preflight(asked: &HeaderMap, grant: Option<HeaderValue>) -> Response {
    if grant.is_none() {
        return plain(
            StatusCode::METHOD_NOT_ALLOWED,
            "Pages of this origin may not call the function. Call an HTTP trigger that has `cors-enable`\n",
        );
    }
    let mut response = Response::default();
    for (request, allowed) in [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        response.headers_mut().extend(asked.get(request).map(|value| (allowed, value.clone())));
    }
    allow(response, grant)
}

/// Adds the `grant`, unless the handler has made its own choice.
pub(crate) fn allow(mut response: Response, grant: Option<HeaderValue>) -> Response {
    if let Some(grant) = grant {
        if grant != "*" {
            response.headers_mut().append(header::VARY, HeaderValue::from_static("Origin"));
        }
        response.headers_mut().entry(header::ACCESS_CONTROL_ALLOW_ORIGIN).or_insert(grant);
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_origins_of_the_manifest_are_granted() {
        let listed = [("cors-allow-origin", "https://shop.test, https://*.app.test:8443")];
        for (cors_enable, annotations, origin, expected) in [
            (false, &[][..], "https://shop.test", None),
            (false, &listed, "https://shop.test", None),
            (false, &[("enable-cors", "true")], "https://shop.test", Some("*")),
            (true, &[], "null", Some("*")),
            (true, &listed, "https://shop.test", Some("https://shop.test")),
            (true, &listed, "http://shop.test", None),
            (true, &listed, "https://shop.test.other.test", None),
            (true, &listed, "https://eu.app.test:8443", Some("https://eu.app.test:8443")),
            (true, &listed, "https://a.eu.app.test:8443", None),
            (true, &[("cors-allow-origin", "")], "https://shop.test", None),
        ] {
            let named =
                |(name, value): &(&str, &str)| (format!("{NGINX}{name}"), value.to_string());
            let trigger = HttpTriggerSpec { cors_enable, ..Default::default() };
            let origins = Origins::of(&trigger, &annotations.iter().map(named).collect());
            let request = HeaderMap::from_iter([(header::ORIGIN, origin.parse().unwrap())]);
            assert_eq!(origins.grant(&request), expected.map(HeaderValue::from_static), "{origin}");
        }
    }
}
