//! Kubeless's contract for Node handlers.

use serde_json::{Value, json};

use super::server::{Project, Server};

fn serve(code: &str) -> Server {
    Project::function("handler.js", code, "timeout: 30").serve()
}

#[test]
fn a_handler_gets_the_event_and_context() {
    let server = serve("exports.main = ({extensions, ...event}, context) => ({event, context})");
    let headers = [("content-type", "application/json; charset=utf-8"), ("event-id", "7")];
    let answer = server.request("POST", "/functions/f", &headers, r#"{"a": "é"}"#);
    assert_eq!(
        serde_json::from_str::<Value>(&answer.ok()).unwrap(),
        json!({
            "event": {"event-id": "7", "data": {"a": "é"}},
            "context": {"function-name": "main", "timeout": 30, "runtime": "nodejs", "memory-limit": "0"},
        })
    );
    assert_eq!(answer.header("access-control-allow-origin"), "*");
    assert!(server.call("text").ok().contains(r#""data":"text""#));
    assert_eq!(server.call_json("{oops").parts().0, 400);
    let preflight =
        server.request("OPTIONS", "/functions/f", &[("access-control-request-method", "PUT")], "");
    assert_eq!(preflight.header("access-control-allow-methods"), "PUT");
    assert!(server.get("/metrics").ok().contains(r#"method="handler-POST"} 3"#));
}

#[test]
fn results_and_the_response_work_as_with_express() {
    let server =
        serve("exports.main = ({data, extensions: {request: req, response: res}}) => eval(data)");
    for (code, status, body, header) in [
        ("'é'", 200, "é", ("content-type", "")),
        ("Promise.resolve(null)", 200, "null", ("content-type", "application/json; charset=utf-8")),
        ("undefined", 200, "", ("content-type", "")),
        ("4.5", 200, "4.5", ("content-type", "")),
        (
            "res.status(404).json({a: 1}); 'ignored'",
            404,
            r#"{"a":1}"#,
            ("content-type", "application/json; charset=utf-8"),
        ),
        ("res.statusCode = 202; res.set('X-A', 'b'); 'later'", 202, "later", ("x-a", "b")),
        ("res.write('a'); res.write('b'); 'c'", 200, "abc", ("content-length", "3")),
        ("res.flushHeaders(); req.originalUrl", 200, "/functions/f/sub?q=1+2", ("x-a", "")),
        ("res.redirect('/there')", 302, "", ("location", "/there")),
        ("res.type('png').send(Buffer.from('p'))", 200, "p", ("content-type", "image/png")),
        (
            "new Promise((done) => req.pipe(res).on('finish', done))",
            200,
            "new Promise((done) => req.pipe(res).on('finish', done))",
            ("x-a", ""),
        ),
        (
            "[req.method, req.path, req.query.q, req.get('X-Who')].join()",
            200,
            "POST,/sub,1 2,me",
            ("x-a", ""),
        ),
        ("Promise.reject(new Error('aside')); 'fine'", 200, "fine", ("x-a", "")),
        ("res.set('X-A', 'b\\nc: d')", 500, "Internal Server Error", ("c", "")),
        ("res.status(42).end()", 500, "Internal Server Error", ("c", "")),
        ("Promise.reject(new Error('refused'))", 500, "Internal Server Error", ("c", "")),
    ] {
        let answer = server.request("POST", "/functions/f/sub?q=1+2", &[("x-who", "me")], code);
        assert_eq!((answer.parts(), answer.header(header.0)), ((status, body), header.1), "{code}");
    }
    server.await_log("Error: refused");
    assert!(!server.log().contains(".cjs"), "{}", server.log());
}

#[test]
fn modules_of_every_kind_load() {
    for (file, code) in [
        ("handler.js", "module.exports = () => 'ok'"),
        ("handler.mjs", "const word = await 'ok'; export const main = async () => word"),
        ("handler.mjs", "export default {main: () => 'ok'}"),
        ("src/app.cjs", "exports.main = () => 'ok'"),
    ] {
        assert_eq!(Project::function(file, code, "").serve().call("").ok(), "ok", "{code}");
    }
    let project = Project::function("handler.js", "export function main() { return 'ok' }", "");
    project.save("package.json", r#"{"type": "module"}"#);
    assert_eq!(project.serve().call("").ok(), "ok");
}

#[test]
fn a_failed_import_names_the_users_line() {
    for (file, code, expected) in [
        ("handler.js", "\nthrow new Error('boom')", "(handler.js:2:7)"),
        ("handler.js", "\nlet = = 1", "handler.js:2"),
        ("handler.mjs", "export {};\nlet x = = 1", "handler.mjs:2"),
        ("handler.js", "require('absent')", "Cannot find module 'absent'"),
        (
            "handler.js",
            "exports.mian = () => 1",
            "exports no function named main; it exports: mian",
        ),
    ] {
        let (code, stderr) = Project::function(file, code, "").fail();
        assert!(code == 1 && stderr.contains(expected), "{code}: {stderr}");
        assert!(!stderr.contains("node:internal") && !stderr.contains("loader.cjs"), "{stderr}");
    }
}
