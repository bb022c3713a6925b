//! Decides where a request may go. Every request of this crate is sent from here.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::{Certificate, ClientBuilder, Method, Response, redirect};
use url::{Host, Url};

use crate::error::{Error, Fault, causes};
use crate::upstream::{AllowedHost, Upstream};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Applies to each read, so a slow download that makes progress is not cut off.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
const MAX_REDIRECTS: usize = 5;

#[derive(Debug, PartialEq)]
enum Verdict {
    Listed,
    /// Allowed as far as its name resolves to public addresses.
    IfPublic,
    Refused,
}

pub(crate) struct Guard {
    pub(crate) upstreams: Vec<Upstream>,
    allowed: Vec<AllowedHost>,
    listed: reqwest::Client,
    public: reqwest::Client,
}

impl Guard {
    pub(crate) fn new(
        upstreams: Vec<Upstream>,
        allowed: Vec<AllowedHost>,
        authorities: &str,
    ) -> Result<Self, Error> {
        let build = |builder: ClientBuilder| builder.build().map_err(|e| Error::Tls(causes(e)));
        let resolver = PublicOnly { proxies: proxy_hosts() };
        let authorities = Certificate::from_pem_bundle(authorities.as_bytes());
        let authorities = authorities.map_err(|e| Error::Tls(causes(e)))?;
        let listed = build(builder().tls_certs_merge(authorities))?;
        let public = build(builder().dns_resolver(resolver))?;
        Ok(Self { upstreams, allowed, listed, public })
    }

    /// Follows redirects. `Authorization` does not leave the origin that it was meant for.
    pub(crate) async fn send(
        &self,
        method: Method,
        mut url: Url,
        mut headers: HeaderMap,
    ) -> Result<Response, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let refused = || Fault::Refused(url.origin().ascii_serialization());
            let client = match judge(&url, &self.upstreams, &self.allowed) {
                Verdict::Listed => &self.listed,
                Verdict::IfPublic => &self.public,
                Verdict::Refused => return Err(refused()),
            };
            let request = client.request(method.clone(), url.clone()).headers(headers.clone());
            let sent = request.send().await;
            let response =
                sent.map_err(|e| if is_not_public(&e) { refused() } else { e.into() })?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let next = location.and_then(|location| url.join(location).ok());
            let next = next.ok_or_else(|| Fault::Unavailable("it redirects to no URL".into()))?;
            if next.origin() != url.origin() {
                headers.remove(AUTHORIZATION);
            }
            url = next;
        }
        Err(Fault::Unavailable(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

fn builder() -> ClientBuilder {
    // Candor's image has no CA store, so the public roots are added to the system's.
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    reqwest::Client::builder()
        .tls_certs_merge(roots.flat_map(|der| Certificate::from_der(der)))
        .user_agent(concat!("candor/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(SILENCE_LIMIT)
}

fn judge(url: &Url, upstreams: &[Upstream], allowed: &[AllowedHost]) -> Verdict {
    if !matches!(url.scheme(), "http" | "https") {
        return Verdict::Refused;
    }
    if upstreams.iter().any(|upstream| upstream.url.origin() == url.origin())
        || allowed.iter().any(|host| host.covers(url))
    {
        return Verdict::Listed;
    }
    let may_be_public = match url.host() {
        Some(Host::Domain(_)) => true,
        Some(Host::Ipv4(address)) => is_public(address.into()),
        Some(Host::Ipv6(address)) => is_public(address.into()),
        None => false,
    };
    if may_be_public && url.scheme() == "https" { Verdict::IfPublic } else { Verdict::Refused }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let is_special = matches!(
                address.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_special
                || address.is_private()
                || address.is_loopback()
                || address.is_link_local())
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address that they embed.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into())
            }
            [first, ..] => matches!(first, 0x2000..=0x3fff),
        },
    }
}

/// Filters the very answer that is connected to, so a name cannot change after it was checked.
struct PublicOnly {
    /// The administrator's own, and mostly private.
    proxies: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the name has no public address")]
struct NotPublic;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let is_proxy = self.proxies.iter().any(|proxy| proxy == name.as_str());
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<_> = found.filter(|found| is_proxy || is_public(found.ip())).collect();
            if public.is_empty() {
                return Err(NotPublic.into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

fn is_not_public(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source()).any(|error| error.is::<NotPublic>())
}

fn proxy_hosts() -> Vec<String> {
    let host = |value: String| {
        let url = if value.contains("://") { value } else { format!("http://{value}") };
        Url::parse(&url).ok()?.host_str().map(str::to_owned)
    };
    let variables = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    variables.into_iter().flat_map(std::env::var).filter_map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is sent: `judge` only reads the URL.
    #[test]
    fn only_listed_hosts_may_be_private_or_plain() {
        let upstreams = ["lab=http://10.0.0.5:5000".parse().unwrap()];
        let allowed = ["auth.corp".parse().unwrap(), "10.0.0.6:9000".parse().unwrap()];
        for (url, expected) in [
            ("http://10.0.0.5:5000/token", Verdict::Listed),
            ("http://auth.corp:81/token", Verdict::Listed),
            ("http://10.0.0.6:9000/bucket", Verdict::Listed),
            ("https://cdn.example/blob", Verdict::IfPublic),
            ("https://203.0.113.9/blob", Verdict::IfPublic),
            ("https://[2001:db8::1]/blob", Verdict::IfPublic),
            ("http://cdn.example/blob", Verdict::Refused),
            ("http://10.0.0.5:5001/", Verdict::Refused),
            ("https://10.0.0.6/", Verdict::Refused),
            ("https://169.254.0.9/", Verdict::Refused),
            ("https://100.64.0.9/", Verdict::Refused),
            ("https://0x7f.1/", Verdict::Refused),
            ("https://0.0.0.0/", Verdict::Refused),
            ("https://[::1]/", Verdict::Refused),
            ("https://[fd00::9]/", Verdict::Refused),
            ("https://[::ffff:192.168.0.9]/", Verdict::Refused),
            ("https://[64:ff9b::10.0.0.9]/", Verdict::Refused),
            ("ftp://auth.corp/", Verdict::Refused),
        ] {
            assert_eq!(judge(&url.parse().unwrap(), &upstreams, &allowed), expected, "{url}");
        }
    }
}
