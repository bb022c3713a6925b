//! What a web page can and cannot do to `candor run`.

use super::server::Project;

const PAGE: (&str, &str) = ("origin", "https://page.test");
const ASKS: (&str, &str) = ("access-control-request-method", "DELETE");
const GRANT: &str = "access-control-allow-origin";

const TRIGGERS: &str = r#"
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata: {name: closed}
spec: {function-name: f, path: closed, gateway: nginx, host-name: shop.example.com}
---
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata: {name: open}
spec: {function-name: f, path: open, gateway: nginx, cors-enable: true}
---
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata:
  name: listed
  annotations: {nginx.ingress.kubernetes.io/cors-allow-origin: "https://shop.test"}
spec: {function-name: f, path: listed, gateway: nginx, cors-enable: true}
"#;

/// Each handler answers with how often it has run.
fn counters() -> impl Iterator<Item = Project> {
    [
        ("nodejs", "let n = 0; exports.main = () => String(++n);"),
        ("python3", r"n = []\ndef main(e, c): return str(n.append(1) or len(n))"),
    ]
    .into_iter()
    .map(|(runtime, code)| {
        let function = format!(
            "apiVersion: kubeless.io/v1beta1\nkind: Function\nmetadata: {{name: f}}\n\
             spec: {{runtime: {runtime}, handler: f.main, function: \"{code}\"}}\n"
        );
        Project::new(&[("function.yaml", &function), ("triggers.yaml", TRIGGERS)])
    })
}

#[test]
fn only_origins_that_the_manifest_allows_may_read_and_no_preflight_runs_the_handler() {
    for server in counters().map(Project::serve) {
        let shop = ("origin", "https://shop.test");
        let table = [
            ("/functions/f", PAGE, ""),
            ("/closed", PAGE, ""),
            ("/open", PAGE, "*"),
            ("/listed", PAGE, ""),
            ("/listed", shop, "https://shop.test"),
        ];
        for (calls, (path, origin, grant)) in (1..).zip(table) {
            let preflight = server.request("OPTIONS", path, &[origin, ASKS], "");
            let status = if grant.is_empty() { 405 } else { 200 };
            assert_eq!((preflight.parts().0, preflight.header(GRANT)), (status, grant), "{path}");
            let answer = server.request("GET", path, &[origin], "");
            assert_eq!((answer.ok(), answer.header(GRANT)), (calls.to_string(), grant), "{path}");
        }
    }
}

#[test]
fn a_page_gets_nothing_by_its_own_host_name_or_as_a_script() {
    let project = counters().next().unwrap();
    let mut command = project.command();
    command.args(["--allow-host", "*.tunnel.test"]);
    let server = project.serve_by(command);
    let status = |path, headers: &[_]| server.request("GET", path, headers, "").parts().0;
    for path in ["/functions/f", "/open", "/metrics", "/absent"] {
        assert_eq!(status(path, &[("host", "page.test:8080")]), 403, "{path}");
    }
    assert_eq!(status("/closed", &[("host", "shop.example.com")]), 200);
    assert_eq!(status("/functions/f", &[("host", "mine.tunnel.test")]), 200);

    let as_script = [("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "no-cors")];
    let statuses = ["/functions/f", "/listed", "/open"].map(|path| status(path, &as_script));
    assert_eq!(statuses, [403, 403, 200]);
}
