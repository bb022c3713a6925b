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
        "[errno -3]", "eai_again", "enotfound", "could not resolve host",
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
    let sign = |at: usize| Cause::of_line(lines[at]).filter(|_| !is_quotation(&lines, at));
    let signs: Vec<_> = (0..lines.len()).map(sign).collect();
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

/// Whether a line only shows names or source code, in which any word may occur.
fn is_quotation(lines: &[&str], at: usize) -> bool {
    let text = |at: usize| lines.get(at).map_or("", |line| without_npm_prefix(line));
    let is_frame = |line: &str| line.starts_with("File \"") || line.starts_with("at ");
    let is_caret = |line: &str| line.contains('^') && line.chars().all(|c| "^~".contains(c));
    is_download(lines[at])
        || text(at).starts_with("Collecting ")
        || is_frame(text(at))
        || is_caret(text(at + 1))
        || at.checked_sub(1).is_some_and(|above| is_source_of(lines[above], lines[at]))
}

/// Python indents a frame's source, where it has any, deeper than the frame.
fn is_source_of(frame: &str, line: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    frame.trim_start().starts_with("File \"") && indent(line) > indent(frame)
}

fn without_npm_prefix(line: &str) -> &str {
    line.trim().trim_start_matches("npm error").trim_start_matches("npm ERR!").trim()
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
    let text = without_npm_prefix(line);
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
mod tests;
