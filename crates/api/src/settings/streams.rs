//! The settings of image streams: whom the operator may ask, how often, and who shares.

use std::time::Duration;

use super::Settings;
use crate::quoted;

const ALLOWED_REGISTRIES: &str = "allowed-registries";
const SHARED_NAMESPACES: &str = "shared-namespaces";
const POLL_SECONDS: &str = "image-poll-seconds";
const CERTIFICATES: &str = "registry-certificates";
pub(super) const KEYS: [&str; 4] =
    [ALLOWED_REGISTRIES, CERTIFICATES, SHARED_NAMESPACES, POLL_SECONDS];

/// In the list of registries, this word stands for [`PUBLIC_REGISTRIES`].
const PUBLIC: &str = "public";
const PUBLIC_REGISTRIES: [&str; 10] = [
    "docker.io",
    "gcr.io",
    "ghcr.io",
    "mcr.microsoft.com",
    "public.ecr.aws",
    "quay.io",
    "registry.access.redhat.com",
    "registry.gitlab.com",
    "registry.k8s.io",
    "registry.redhat.io",
];
/// As on OpenShift.
const DEFAULT_POLL: Duration = Duration::from_secs(15 * 60);

/// A registry that the operator may ask for digests.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllowedRegistry {
    /// With its port, as the names of its images start.
    pub host: String,
    pub is_plain_http: bool,
}

impl AllowedRegistry {
    fn parse(entry: &str) -> Option<Self> {
        let entry = entry.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, host) = entry.split_once("://").unwrap_or(("https", &entry));
        let (name, port) = host.split_once(':').unwrap_or((host, "443"));
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let is_valid = matches!(scheme, "http" | "https")
            && name.split('.').all(is_label)
            && port.parse::<u16>().is_ok();
        is_valid.then(|| Self { host: host.to_owned(), is_plain_http: scheme == "http" })
    }
}

impl Settings {
    pub fn allowed_registries(&self) -> Vec<AllowedRegistry> {
        let mut allowed = Vec::new();
        for entry in entries(self.0.get(ALLOWED_REGISTRIES).map_or(PUBLIC, String::as_str)) {
            let hosts = if entry == PUBLIC { &PUBLIC_REGISTRIES[..] } else { &[entry] };
            allowed.extend(hosts.iter().copied().filter_map(AllowedRegistry::parse));
        }
        allowed
    }

    /// The private authorities that may vouch for allowed registries, in PEM.
    pub fn registry_certificates(&self) -> &str {
        self.0.get(CERTIFICATES).map_or("", |pem| pem.trim_start_matches('\u{feff}'))
    }

    /// Whether triggers and tags of other namespaces may follow the streams in `namespace`.
    pub fn shares_streams(&self, namespace: &str) -> bool {
        entries(self.0.get(SHARED_NAMESPACES).map_or("openshift", String::as_str))
            .any(|shared| shared == namespace)
    }

    /// How often a scheduled tag is looked up.
    pub fn image_poll_interval(&self) -> Duration {
        self.0.get(POLL_SECONDS).and_then(|text| interval(text)).unwrap_or(DEFAULT_POLL)
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty())
}

fn interval(seconds: &str) -> Option<Duration> {
    seconds.parse::<std::num::NonZeroU32>().ok().map(|it| Duration::from_secs(it.get().into()))
}

/// What is wrong with the value of one of [`KEYS`].
pub(super) fn mistake(key: &str, value: &str) -> Option<String> {
    let (wrong, expected) = match key {
        ALLOWED_REGISTRIES => (
            entries(value).find(|entry| AllowedRegistry::parse(entry).is_none())?,
            "a registry: write `public`, HOST[:PORT], or http://HOST[:PORT] for one without TLS",
        ),
        // It is not quoted, as a key may be among it.
        CERTIFICATES => {
            let is_sound = value.is_empty()
                || (value.contains("-----BEGIN CERTIFICATE-----")
                    && !value.contains("PRIVATE KEY"));
            return (!is_sound).then(|| "write certificates in PEM, and no private key".into());
        }
        SHARED_NAMESPACES => {
            (entries(value).find(|entry| !crate::names::is_label(entry))?, "a namespace's name")
        }
        _ => (interval(value).is_none().then_some(value)?, "a whole number of seconds above 0"),
    };
    Some(format!("{} is not {expected}", quoted(wrong)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_in_a_list_allows_nothing_more() {
        for (list, expected, mistakes) in [
            ("", "", 0),
            ("A.example, http://10.0.0.5:5000/\r\n", "a.example http:10.0.0.5:5000", 0),
            ("a.example,*.example,ftp://b,c/team,u@d,e:port", "a.example", 1),
        ] {
            let (settings, problems) =
                Settings::parse([(ALLOWED_REGISTRIES.into(), list.into())].into());
            let hosts =
                settings.allowed_registries().into_iter().map(|it| match it.is_plain_http {
                    true => format!("http:{}", it.host),
                    false => it.host,
                });
            assert_eq!(
                (Vec::from_iter(hosts).join(" ").as_str(), problems.len()),
                (expected, mistakes)
            );
        }
        let settings = Settings::parse([(SHARED_NAMESPACES.into(), "base,*".into())].into()).0;
        assert_eq!(["base", "openshift"].map(|it| settings.shares_streams(it)), [true, false]);
        assert_eq!(settings.allowed_registries().len(), PUBLIC_REGISTRIES.len());
    }
}
