//! The entries of the administrator's list.

use std::fmt::{self, Display};
use std::str::FromStr;

use url::{Host, Url};

use crate::names::{DOCKER_HUB, NameError, registry_name};

/// A registry that may be asked: `NAME=URL`, or just `NAME` for one that serves HTTPS by that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    name: String,
    pub(crate) url: Url,
}

impl Upstream {
    /// What the names of its images start with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its URL is another host's, which may serve several registries and needs `ns`.
    pub(crate) fn is_stand_in(&self) -> bool {
        self.url.authority() != own_host(&self.name)
    }
}

impl FromStr for Upstream {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (name, url) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let name = registry_name(name)?;
        let url = url.map_or_else(|| format!("https://{}", own_host(&name)), str::to_owned);
        let expected = "followed by a URL of only a scheme, a host and a port, as in \
                        NAME=https://registry.example:5000";
        // The URL is not quoted, as it may hold a password.
        let url = bare_url(&url).ok_or_else(|| NameError::new(&name, expected))?;
        Ok(Self { name, url })
    }
}

impl Display for Upstream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.name, self.url.origin().ascii_serialization())
    }
}

/// `HOST` or `HOST:PORT`, to which a registry may point though it is private or has no TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHost {
    host: Host,
    port: Option<u16>,
}

impl AllowedHost {
    pub(crate) fn covers(&self, url: &Url) -> bool {
        url.host().is_some_and(|host| host == self.host)
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

impl FromStr for AllowedHost {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let wrong = || NameError::new(text, "a host, such as auth.example or 10.0.0.5:9000");
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| wrong())?)),
            None => (text, None),
        };
        registry_name(host).map_err(|_| wrong())?;
        Ok(Self { host: Host::parse(host).map_err(|_| wrong())?, port })
    }
}

impl Display for AllowedHost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(formatter)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

fn own_host(name: &str) -> &str {
    if name == DOCKER_HUB { "registry-1.docker.io" } else { name }
}

fn bare_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (url.as_str() == format!("{}/", url.origin().ascii_serialization())).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_is_a_name_and_an_origin() {
        for (text, expected) in [
            ("docker.io", Some("docker.io=https://registry-1.docker.io")),
            ("GHCR.io", Some("ghcr.io=https://ghcr.io")),
            ("lab=http://10.0.0.5:5000/", Some("lab=http://10.0.0.5:5000")),
            ("https://ghcr.io", None),
            ("lab=10.0.0.5:5000", None),
            ("lab=ftp://host", None),
            ("lab=https://host/v2", None),
            ("lab=https://user:secret@host", None),
        ] {
            let parsed = text.parse::<Upstream>();
            assert!(!format!("{parsed:?}").contains("secret"));
            assert_eq!(parsed.ok().map(|found| found.to_string()).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn allowed_hosts_round_trip() {
        for text in ["auth.example", "10.0.0.5:9000", "[::1]", "[::1]:80"] {
            assert_eq!(text.parse::<AllowedHost>().unwrap().to_string(), text);
        }
        for text in ["", "http://auth.example", "*.example", "host:port"] {
            assert!(text.parse::<AllowedHost>().is_err(), "{text}");
        }
    }
}
