//! Keeps web pages from reading this machine's functions and models without asking.
//!
//! CORS leaves two ways open. A page can point its own host name at this machine, which makes us
//! its origin, and it can load an answer as a script or an image.

use std::net::IpAddr;

use http::uri::Authority;
use http::{HeaderMap, StatusCode};

use crate::cors;
use crate::server::{Response, plain};

/// Endings that public DNS does not resolve, so no page can own a name with one.
const PRIVATE_ENDINGS: [&str; 3] = ["localhost", "local", "internal"];

/// The name in a `Host` header, without its port or final dot.
pub(super) fn host_name(header: &str) -> &str {
    let name = match header.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => name,
        _ => header,
    };
    name.trim_end_matches('.')
}

/// Refuses a name that a stranger may own, unless it is among the `known` ones.
pub(super) fn refuse_host<'a>(
    name: &str,
    mut known: impl Iterator<Item = &'a str>,
) -> Option<Response> {
    let is_private = |(_, ending): (_, &str)| {
        PRIVATE_ENDINGS.iter().any(|private| ending.eq_ignore_ascii_case(private))
    };
    let is_allowed = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.rsplit_once('.').is_none_or(is_private)
        || known.any(|pattern| cors::matches(pattern, name));
    (!is_allowed).then(|| {
        let name = if name.parse::<Authority>().is_ok() { name } else { "NAME" };
        plain(
            StatusCode::FORBIDDEN,
            format!(
                "No trigger has this host name, so it may be a web page's own. To serve it, run with --allow-host {name}\n"
            ),
        )
    })
}

/// Refuses a request by which a page of another site loads the answer without CORS.
pub(super) fn refuse_embedding(request: &HeaderMap) -> Option<Response> {
    let says = |name, value| request.get(name).is_some_and(|own| own == value);
    (says("sec-fetch-site", "cross-site") && says("sec-fetch-mode", "no-cors")).then(|| {
        plain(
            StatusCode::FORBIDDEN,
            "Pages of other sites may not load this. Use an HTTP trigger that has `cors-enable`\n",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_no_stranger_can_own_are_served_unasked() {
        for (header, is_served) in [
            ("", true),
            ("127.0.0.1:8080", true),
            ("[::1]:8080", true),
            ("[::ffff:127.0.0.1]", true),
            ("LocalHost.:80", true),
            ("shop.localhost", true),
            ("laptop:8080", true),
            ("host.docker.internal:8080", true),
            ("Shop.example.com:8080", true),
            ("eu.tunnel.test", true),
            ("example.com", false),
            ("localhost.example.com", false),
            ("127.0.0.1.example.com", false),
        ] {
            let known = ["shop.example.com", "*.tunnel.test"].into_iter();
            assert_eq!(refuse_host(host_name(header), known).is_none(), is_served, "{header}");
        }
    }
}
