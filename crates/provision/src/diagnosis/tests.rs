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
        ("npm error fatal: Could not resolve host: git.example", Cause::Dns),
        ("Collecting sslerror-tools\nResolutionImpossible", Cause::Conflict),
        ("npm http fetch GET 200 https://a.example/enotfound\ncode ETARGET", Cause::NotFound),
        ("command failed\nnpm error if (e.code === 'ENOTFOUND') x\nnpm error   ^", Cause::Build),
        ("subprocess-exited-with-error\n File \"a\"\n   except SSLError:\nNameError", Cause::Build),
        (" File \"<string>\", line 1\nssl.SSLError: bad handshake", Cause::Tls),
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
        ("npm error path /a b/node_modules/x/node_modules/y\nnpm error command failed", Some("y")),
        ("npm error path /source\nnpm error command failed", None),
        ("npm error command git ls-remote https://t@a.example/y", Some("https://***@a.example/y")),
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
