//! The lines by which programs report a cause. Each pattern is the wording of a library or tool,
//! and `tests/logs` holds it against real output and against look-alikes.

use super::{any_of, pattern};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sign {
    LookupFailed,
    CannotConnect,
    AddressInUse,
    ReadOnlyFileSystem,
    /// Python's `tempfile` does not say why it could write nowhere.
    NoTemporaryDirectory,
    FileDenied,
    /// This tells something only together with a shell's exit code.
    CannotExecute,
    /// The API server, or something that it asks, refuses a request.
    RequestRefused,
    /// A port that is no number, as when it is the URL that Kubernetes sets for a Service.
    PortUnparsable,
}

impl Sign {
    pub(crate) fn is_in(self, line: &str) -> bool {
        let shows = match self {
            Self::LookupFailed => lookup_failed(line),
            Self::CannotConnect => cannot_connect(line),
            Self::AddressInUse => address_in_use(line),
            Self::ReadOnlyFileSystem => pattern!(r"(?i)\bread-only file system\b").is_match(line),
            Self::NoTemporaryDirectory => line.contains("No usable temporary directory found"),
            Self::FileDenied => file_denied(line),
            Self::CannotExecute => cannot_execute(line),
            Self::RequestRefused => request_refused(line),
            Self::PortUnparsable => port_unparsable(line),
        };
        shows && !is_mistake_in_code(line)
    }
}

/// An error whose message is a name from the program, which may well resemble a sign.
pub(super) fn is_mistake_in_code(line: &str) -> bool {
    let error = any_of!(
        r"\b(Attribute|Import|Indentation|Index|Key|ModuleNotFound|Name|Syntax|ZeroDivision)Error(:|$)",
        r"\b(ReferenceError: |Cannot find (module|package) ')",
        r"\b(NoClassDefFoundError|(ClassNotFound|NullPointer|NullReference)Exception)(:|$)",
        r"\((Key|Load|Name|NoMethod)Error\)$",
    );
    error.is_match(line)
}

fn lookup_failed(line: &str) -> bool {
    let failure = any_of!(
        // Most runtimes pass on the message of glibc, musl or BSD.
        r"(?i)\btemporary failure (in name resolution|resolving)",
        r"(?i)\b(name or service not known|name does not resolve|nodename nor servname)",
        r"(?i)\b(no address associated with hostname|getaddrinfo\b.*: try again)",
        r"\b(ENOTFOUND|EAI_AGAIN|E?SERVFAIL|NXDOMAIN)\b|\[Errno -[235]\]|gaierror\(-[235]\b",
        r"\b(UnknownHostException|UnresolvedAddressException|NameResolutionError)\b",
        // Programs also resolve placeholders, modules, dependencies and paths.
        r"(?i)(not|n't|unable to|failed to) resolve (host(name)?|proxy|(server )?address)\b",
        r"(?i)(^|[:\]] )(no such host|host not found)\b",
        r"\blookup \S+( on \S+:53:|: (i/o timeout|server misbehaving))",
        r"nslookup: can't resolve|bad address '|no servers could be reached",
        r"(?i)not translate host name|unknown (mysql )?server host",
        r"(?i)dns resolution failed|no resolvable bootstrap urls",
    );
    // sudo complains of the pod's own name, and goes on.
    failure.is_match(line) && !line.starts_with("sudo: ")
}

fn cannot_connect(line: &str) -> bool {
    let failure = any_of!(
        r"(?i)\b(refused|unreachable|unavailable|no route to host|timed out)\b",
        r"(?i)\b((i/o|connect|connection) timeout|timeout (expired|exceeded))\b",
        r"(?i)\b(connection (reset|closed|fail\w+|error)|communications link failure)\b",
        r"(?i)(not|n't|unable to|failed to|error)( be)? (connect(ing|ed)?|reach(ed)?)\b",
        r"\bE(CONN[A-Z]+|TIMEDOUT|(HOST|NET)UNREACH)\b",
        r"Connect(ion)?(Timeout)?(Error|Exception)\b",
    );
    failure.is_match(line)
}

fn address_in_use(line: &str) -> bool {
    let taken = any_of!(
        r"(?i)\b(address (already )?in use|EADDRINUSE|connection in use)\b",
        r"(?i)\bport \d+ (is|was) (already )?in use\b",
    );
    taken.is_match(line) && !pattern!(r"(?i)mail address").is_match(line)
}

/// Databases, SSH servers, APIs and low ports deny permission too, but name no file.
fn file_denied(line: &str) -> bool {
    let denied = any_of!(
        r"(?i)\b(permission denied|EACCES|access to the path .* is denied)\b",
        r"\bfile\.AccessDeniedException",
    );
    let file = any_of!(
        r#"(^|[\s'"`‘(])\.{0,2}/[\w.]"#,
        r"(?i)permission denied(: '|, \w+ '| @ \w+ - )",
        r"(?i)\b(open|mkdir|create( directory)?) \S+: permission denied",
    );
    let other = any_of!(
        r"(?i)publickey|denied (for|to|on) |\b(bind|listen)[(: ]",
        r"://|\brpc error|\b403\b|\b(GET|POST|PUT) /",
    );
    denied.is_match(line) && file.is_match(line) && !other.is_match(line)
}

fn cannot_execute(line: &str) -> bool {
    let failure = any_of!(
        r"(?i): (command )?not found\b|no such file",
        r"(?i)can('t|not) execute|: permission denied$",
    );
    failure.is_match(line)
}

fn request_refused(line: &str) -> bool {
    pattern!(r"is forbidden: | cannot \w+ resource |(admission|failed calling) webhook")
        .is_match(line)
}

fn port_unparsable(line: &str) -> bool {
    let complaint = any_of!(
        r"(?i)invalid (literal|port|value|int|syntax|number|digit)",
        r"(?i)\b(parse|parsing|convert|cast|integer|numeric|NaN)\b|NumberFormat",
        r"(?i)(not a|bad|illegal) (valid )?(number|port)|too many colons|unknown port|correct format",
    );
    pattern!(r"(?i)tcp://|(\b|_)port\b|\(NaN\)").is_match(line) && complaint.is_match(line)
}
