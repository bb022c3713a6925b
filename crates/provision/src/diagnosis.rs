//! Reads the output of pip or npm and says why it failed. Pure, and needs nothing else here.

/// The most lines that a diagnosis quotes.
const MAX_LINES: usize = 20;
/// The most characters kept of one line.
const MAX_LINE_CHARS: usize = 600;

/// Why an install failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A host name does not resolve.
    Dns,
    /// The index refuses connections, does not answer, or answers with server errors.
    IndexUnreachable,
    /// A proxy is in the way.
    Proxy,
    /// The index's certificate is not trusted, or the handshake fails.
    Tls,
    /// The index wants credentials, or refuses those given.
    Auth,
    /// The index has no such package or version.
    NotFound,
    /// The requirements contradict each other.
    Conflict,
    /// A package's build or install script failed.
    Build,
    /// The dependency file is malformed, or names a file that is not there.
    InvalidFile,
    /// pip or npm is not installed.
    InstallerMissing,
    /// No space is left.
    DiskFull,
    /// None of the above.
    Unknown,
}

/// What each cause looks like, in lower case. The first match wins, so root causes come before
/// their symptoms: pip ends with "No matching distribution" even when the network is at fault.
#[rustfmt::skip]
const SIGNS: &[(Cause, &[&str])] = &[
    (Cause::DiskFull, &["no space left on device", "enospc", "disk quota exceeded"]),
    (Cause::InstallerMissing, &["no module named pip", "npm: not found", "npm: command not found"]),
    (Cause::Proxy, &[
        "proxyerror", "tunnel connection failed", "proxy authentication required", "code e407",
        "tunneling socket could not", "einvalidproxy",
    ]),
    (Cause::Dns, &[
        "failure in name resolution", "name or service not known", "nodename nor servname",
        "name does not resolve", "no address associated with hostname", "nameresolutionerror",
        "[errno -3]", "eai_again", "enotfound",
    ]),
    (Cause::Tls, &[
        "sslerror", "certificate_verify_failed", "self_signed_cert", "self-signed certificate",
        "unable_to_verify_leaf", "unable_to_get_issuer_cert", "cert_has_expired", "err_tls_",
        "err_ssl_", "code eproto", "ssl module in python is not available",
        "not a trusted or secure host",
    ]),
    (Cause::Auth, &[
        "401 error", "401 client error", "403 client error", "http error 401", "http error 403",
        "user for ", "code e401", "code e403", "eneedauth", "401 unauthorized", "403 forbidden",
    ]),
    (Cause::IndexUnreachable, &[
        "connection broken by", "read timed out", "max retries exceeded", "econnrefused",
        "econnreset", "etimedout", "enetunreach", "ehostunreach", "eidletimeout",
        "econnectiontimeout", "err_socket_timeout", "network timeout", "fetch_error",
        "code e500", "code e502", "code e503", "code e504",
    ]),
    (Cause::Conflict, &["resolutionimpossible", "conflicting dependencies", "code eresolve"]),
    (Cause::InvalidFile, &[
        "invalid requirement", "could not open requirements file", "no such option",
        "is not installable", "but the file does not exist", "do not match the hashes",
        "ejsonparse", "einvalidtagname", "einvalidpackagename", "eunsupportedprotocol", "eintegrity",
    ]),
    (Cause::NotFound, &[
        "no matching distribution", "could not find a version", "requires a different python",
        "not a supported wheel", "code e404", "code etarget", "no matching version", "404 not found",
    ]),
    (Cause::Build, &[
        "subprocess-exited-with-error", "failed building wheel", "metadata-generation-failed",
        "command errored out", "gyp err!", "command failed", "elifecycle",
    ]),
];

impl Cause {
    /// The cause that one line of output points to.
    pub fn of_line(line: &str) -> Option<Self> {
        let line = line.to_ascii_lowercase();
        // A sign starts a word, so that `ModuleNotFoundError` is not read as ENOTFOUND.
        let shows = |sign: &&str| {
            line.match_indices(sign).any(|(at, _)| !line[..at].ends_with(char::is_alphanumeric))
        };
        SIGNS.iter().find(|(_, signs)| signs.iter().any(shows)).map(|(cause, _)| *cause)
    }

    /// Whether the installer could not talk to the index.
    pub(crate) fn is_network(self) -> bool {
        matches!(self, Self::Dns | Self::IndexUnreachable | Self::Proxy | Self::Tls)
    }

    /// A clause that can follow "because".
    pub(crate) fn summary(self) -> &'static str {
        match self {
            Self::Dns => "DNS lookups fail",
            Self::IndexUnreachable => "the package index cannot be reached",
            Self::Proxy => "the proxy does not let the installer through",
            Self::Tls => "no trusted TLS connection to the package index can be made",
            Self::Auth => "the package index refuses access",
            Self::NotFound => "the index has no such package or version",
            Self::Conflict => "the required versions conflict",
            Self::Build => "a package fails to build",
            Self::InvalidFile => "the dependency file has a mistake",
            Self::InstallerMissing => "the installer is missing",
            Self::DiskFull => "the disk is full",
            Self::Unknown => "the installer failed",
        }
    }

    /// What to do next.
    pub(crate) fn hint(self, installer: Installer) -> &'static str {
        use Installer::{Npm, Pip};
        match (self, installer) {
            (Self::Dns, Pip) => "repair DNS, or check the host in PIP_INDEX_URL and HTTPS_PROXY",
            (Self::Dns, Npm) => "repair DNS, or check the host in NPM_REGISTRY and HTTPS_PROXY",
            (Self::IndexUnreachable, Pip) => {
                "check the network and firewall, or set PIP_INDEX_URL or HTTPS_PROXY; for a slow index, set PIP_TIMEOUT in the function's environment. For a whole cluster, `candor install` takes --pip-index-url"
            }
            (Self::IndexUnreachable, Npm) => {
                "check the network and firewall, or set NPM_REGISTRY or HTTPS_PROXY; for a slow registry, set npm_config_fetch_timeout in the function's environment. For a whole cluster, `candor install` takes --npm-registry"
            }
            (Self::Proxy, _) => "check HTTPS_PROXY, HTTP_PROXY, NO_PROXY and the proxy's password",
            (Self::Tls, Pip) => {
                "point PIP_CERT at the index's CA certificate, or for plain HTTP name its host in PIP_TRUSTED_HOST"
            }
            (Self::Tls, Npm) => {
                "check the registry's URL, or point NODE_EXTRA_CA_CERTS at its CA certificate"
            }
            (Self::Auth, Pip) => "put valid credentials in PIP_INDEX_URL or .netrc",
            (Self::Auth, Npm) => "put a valid token in .npmrc or NPM_CONFIG_EXTRA",
            (Self::NotFound, Pip) => {
                "check the name and version in requirements.txt, that the release supports this Python, and that the index lets you read it"
            }
            (Self::NotFound, Npm) => "check the name and version in package.json",
            (Self::Conflict, _) => "loosen or align the versions named above",
            (Self::Build, _) => {
                "choose a release that is prebuilt for this runtime, or install what the build asks for"
            }
            (Self::InvalidFile, _) => "correct the entry named above",
            (Self::InstallerMissing, Pip) => {
                "run `python3 -m ensurepip`, or install your system's python3-pip package"
            }
            (Self::InstallerMissing, Npm) => "install npm, and put it on PATH",
            (Self::DiskFull, _) => "free some space, or point CANDOR_CACHE_DIR at a larger disk",
            (Self::Unknown, Pip) => "run `pip install -r requirements.txt` to see all its output",
            (Self::Unknown, Npm) => "run `npm install --omit=dev` to see all its output",
        }
    }
}

/// The program that installs dependencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Installer {
    /// Python's.
    Pip,
    /// Node's.
    Npm,
}

impl std::fmt::Display for Installer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Pip => "pip",
            Self::Npm => "npm",
        })
    }
}

/// A cause and its evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Diagnosis {
    /// Why the install failed.
    pub(crate) cause: Cause,
    /// The package at fault. pip's decisive line names it, but npm's is a bare code.
    pub(crate) package: Option<String>,
    /// The installer's decisive lines, already passed through [`redact`].
    pub(crate) lines: Vec<String>,
}

/// Diagnoses the output of an install that failed or is stuck.
pub(crate) fn diagnose(output: &str) -> Diagnosis {
    let mut lines: Vec<&str> = output.lines().filter(|line| !is_noise(line)).collect();
    // Trouble that came before a successful download was overcome.
    if let Some(download) = lines.iter().rposition(|line| is_download(line)) {
        lines.drain(..download);
    }
    let signs: Vec<_> = lines.iter().map(|line| Cause::of_line(line)).collect();
    let cause = SIGNS
        .iter()
        .map(|(cause, _)| *cause)
        .find(|cause| signs.contains(&Some(*cause)))
        .unwrap_or(Cause::Unknown);
    let package = lines.iter().rev().find_map(|line| npm_package(line, cause)).map(|p| redact(&p));
    let mut matching = (0..lines.len()).filter(|&at| signs[at] == Some(cause));
    let decisive = match cause {
        // The explanation is the free text that follows the sign.
        Cause::Conflict | Cause::InvalidFile | Cause::NotFound => {
            lines.iter().skip(matching.next().unwrap_or(0)).take(MAX_LINES).copied().collect()
        }
        // A compiler or traceback says what matters last.
        Cause::Build | Cause::Unknown => {
            let start = matching.next().unwrap_or(0).max(lines.len().saturating_sub(MAX_LINES));
            lines.split_off(start)
        }
        // Retries repeat themselves.
        _ => Vec::from_iter(matching.next_back().map(|at| lines[at])),
    };
    Diagnosis { cause, package, lines: decisive.into_iter().map(redact).collect() }
}

/// The package that a line of npm's blames for this cause.
fn npm_package(line: &str, cause: Cause) -> Option<String> {
    let line = line.strip_prefix("npm ")?;
    let word_after = |mark| line.split_once(mark)?.1.split_whitespace().next();
    let package = match cause {
        Cause::Build => word_after(" path ").and(line.rsplit_once("/node_modules/"))?.1,
        Cause::NotFound | Cause::Auth => {
            if let Some(wanted) = line.split_once("No matching version found for ") {
                return Some(wanted.1.trim_end_matches('.').into());
            }
            let url = [" - GET ", " GET 401 ", " GET 403 "].into_iter().find_map(word_after)?;
            return package_at(url);
        }
        _ => word_after(" ls-remote ")?,
    };
    Some(package.into())
}

/// A registry has a package at `/NAME`, and its archives at `/NAME/-/FILE`.
fn package_at(url: &str) -> Option<String> {
    let address = url.split('?').next()?.split("/-/").next()?.replace("%2f", "/");
    let (above, name) = address.rsplit_once('/')?;
    Some(match above.rsplit_once("/@") {
        Some((_, scope)) if !scope.contains('/') => format!("@{scope}/{name}"),
        _ => name.into(),
    })
}

/// Whether the line shows that a package or its description has arrived.
pub(crate) fn is_download(line: &str) -> bool {
    ["Downloading ", "Using cached ", "npm http fetch GET 200 "]
        .iter()
        .any(|start| line.trim_start().starts_with(start))
}

fn is_noise(line: &str) -> bool {
    let text = line.trim().trim_start_matches("npm error").trim_start_matches("npm ERR!").trim();
    text.is_empty()
        || [
            "note: This ",
            "hint: See above",
            "[notice]",
            "npm notice",
            "npm warn",
            "npm WARN",
            "A complete log of",
        ]
        .iter()
        .any(|start| text.starts_with(start))
}

/// Makes a line safe to show: no URL credentials or queries, no control characters, not too long.
pub fn redact(line: &str) -> String {
    let mut safe = String::new();
    let mut after_url_label = false;
    for word in line.trim_end().split_inclusive(char::is_whitespace) {
        let (word, space) = word.split_at(word.trim_end().len());
        // pip also prints a URL's path and query without its scheme and host.
        let is_url = word.contains("://") || (after_url_label && word.starts_with('/'));
        after_url_label = word.ends_with(':');
        if is_url {
            safe.push_str(&redact_url(word));
        } else {
            safe.push_str(word);
        }
        safe.push_str(space);
    }
    safe.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_LINE_CHARS).collect()
}

fn redact_url(word: &str) -> String {
    let (scheme, rest) = word.split_at(word.find("://").map_or(0, |at| at + 3));
    let authority = rest.split('/').next().unwrap_or_default();
    // A password may hold an unescaped slash, which leaves a "port" that is not a number.
    let is_cut_short = authority.rsplit_once(':').is_some_and(|(_, port)| {
        !authority.contains('@') && !authority.ends_with(']') && port.parse::<u16>().is_err()
    });
    let (credentials, rest) = match if is_cut_short { rest } else { authority }.rfind('@') {
        Some(at) => ("***", &rest[at..]),
        None => ("", rest),
    };
    match rest.split_once('?') {
        Some((address, _)) => format!("{scheme}{credentials}{address}?***"),
        None => format!("{scheme}{credentials}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAST: &str = "ERROR: No matching distribution found for six==1.16.0";

    #[test]
    fn the_root_cause_outranks_the_last_line() {
        let retry = "WARNING: Retrying (Retry(total=0)) after connection broken by";
        for (detail, cause) in [
            ("'NewConnectionError('[Errno -3] Temporary failure in name resolution')'", Cause::Dns),
            ("'NewConnectionError('[Errno 111] Connection refused')'", Cause::IndexUnreachable),
            ("'ProxyError('Cannot connect to proxy.', Name or service not known)'", Cause::Proxy),
            ("'SSLError(SSLCertVerificationError(1, 'certificate verify failed'))'", Cause::Tls),
        ] {
            let line = format!("{retry} {detail}");
            assert_eq!(
                diagnose(&format!("{line}\n{LAST}")),
                Diagnosis { cause, package: None, lines: vec![line] }
            );
        }
    }

    #[test]
    fn causes() {
        for (output, cause) in [
            (LAST, Cause::NotFound),
            (
                "ReadTimeoutError: Read timed out\n  Downloading a.whl\nResolutionImpossible",
                Cause::Conflict,
            ),
            ("error: subprocess-exited-with-error\nModuleNotFoundError: numpy", Cause::Build),
            ("Failed building wheel for a\n[Errno 28] No space left on device", Cause::DiskFull),
            ("/usr/bin/python3: No module named pip", Cause::InstallerMissing),
            ("ERROR: Invalid requirement: 'six=1'", Cause::InvalidFile),
            ("npm ERR! code EAI_AGAIN", Cause::Dns),
            ("npm error code E401", Cause::Auth),
            ("npm error code ERESOLVE", Cause::Conflict),
            (
                "WARNING: The repository located at a.example is not a trusted or secure host",
                Cause::Tls,
            ),
            ("npm error code DEPTH_ZERO_SELF_SIGNED_CERT", Cause::Tls),
            ("Killed", Cause::Unknown),
            ("", Cause::Unknown),
        ] {
            assert_eq!(diagnose(output).cause, cause, "{output}");
        }
    }

    #[test]
    fn npm_failures_name_the_package() {
        for (output, package) in [
            ("npm error 404 Not Found - GET https://a.example/@x%2fy - Not found", Some("@x/y")),
            ("npm error 404 Not Found - GET https://a.example/n/@x/y/-/y-1.tgz?k=1", Some("@x/y")),
            ("npm http fetch GET 401 https://a.example/y 2ms\nnpm ERR! code E401", Some("y")),
            ("npm error notarget No matching version found for y@^9.1.", Some("y@^9.1")),
            (
                "npm error path /a b/node_modules/x/node_modules/y\nnpm error command failed",
                Some("y"),
            ),
            ("npm error path /source\nnpm error command failed", None),
            (
                "npm error command git ls-remote https://t@a.example/y",
                Some("https://***@a.example/y"),
            ),
            ("npm warn old lockfile 404 Not Found - GET https://a.example/y\nKilled", None),
        ] {
            assert_eq!(diagnose(output).package.as_deref(), package, "{output}");
        }
    }

    #[test]
    fn redaction() {
        for (line, safe) in [
            ("at https://me:p@ss@a.example/x now", "at https://***@a.example/x now"),
            ("https://me:p/s?s@a.example/x", "https://***@a.example/x"),
            ("https://token@a.example/x?sig=1", "https://***@a.example/x?***"),
            ("with url: /x.whl?sig=1 (why?)", "with url: /x.whl?*** (why?)"),
            ("http://a.example:81/@scope/x", "http://a.example:81/@scope/x"),
            ("\x1b[2Jé", " [2Jé"),
        ] {
            assert_eq!(redact(line), safe);
        }
    }
}
