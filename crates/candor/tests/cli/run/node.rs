//! Kubeless's contract for Node handlers.

use std::io::Read;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::{Project, Server};

const EVAL: &str =
    "exports.main = ({data, extensions: {request: req, response: res}}) => eval(data)";
const NOT_FOUND: &str = "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
    <title>Error</title>\n</head>\n<body>\n<pre>Not Found</pre>\n</body>\n</html>\n";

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
    assert!(server.call("text").ok().contains(r#""data":"text""#));
    assert_eq!(server.call_json("{oops").parts().0, 400);
    assert_eq!(server.request("OPTIONS", "/functions/f", &[], "").ok(), "");
    assert!(server.get("/metrics").ok().contains(r#"method="handler-POST"} 3"#));
}

#[test]
fn middleware_may_end_the_response_later_as_a_session_store_does() {
    let server = serve(
        "exports.main = ({extensions: {response}}) => {
            const end = response.end.bind(response);
            let isEnding = false;
            response.end = (...parameters) => {
                if (!isEnding) setImmediate(end, ...parameters);
                isEnding = true;
                return false;
            };
            response.json({saved: true});
        }",
    );
    assert_eq!(server.call("").ok(), r#"{"saved":true}"#);
}

#[test]
fn results_and_the_response_work_as_with_express() {
    let server = serve(EVAL);
    let pid = server.call("process.pid").ok();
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
        ("res.redirect('/there')", 302, "Found. Redirecting to /there", ("location", "/there")),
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
        ("res.send(404)", 404, "Not Found", ("x-a", "")),
        ("res.type('svg').send('')", 200, "", ("content-type", "image/svg+xml; charset=utf-8")),
        ("res.status(204)", 204, "", ("x-a", "")),
        ("res.sendFile(__dirname + '/absent'); 'ignored'", 404, NOT_FOUND, ("x-a", "")),
        ("res.sendFile(__filename)", 200, EVAL, ("accept-ranges", "bytes")),
        (
            "new Promise((done) => res.download('absent', done)).then(() => 'none')",
            200,
            "none",
            ("x-a", ""),
        ),
        ("void require('fs').createReadStream(__filename).pipe(res)", 200, EVAL, ("x-a", "")),
        (
            "require('fs').createReadStream('absent').pipe(res)",
            500,
            "Internal Server Error",
            ("x-a", ""),
        ),
        ("void req.resume().on('end', () => res.send('read'))", 200, "read", ("x-a", "")),
        ("void req.resume()", 200, "", ("x-a", "")),
        (
            "void require('stream').pipeline(async function* () { yield await 'a' }, res, Boolean)",
            200,
            "a",
            ("x-a", ""),
        ),
        ("res.destroy()", 500, "Internal Server Error", ("x-a", "")),
        ("res.status(100).end()", 500, "Internal Server Error", ("x-a", "")),
        ("res.set('X-A', 'b\\nc: d')", 500, "Internal Server Error", ("c", "")),
        ("res.status(42).end()", 500, "Internal Server Error", ("c", "")),
        ("Promise.reject(new Error('refused'))", 500, "Internal Server Error", ("c", "")),
    ] {
        let answer = server.request("POST", "/functions/f/sub?q=1+2", &[("x-who", "me")], code);
        assert_eq!((answer.parts(), answer.header(header.0)), ((status, body), header.1), "{code}");
    }
    server.await_log("Error: refused");
    assert_eq!(server.call("res.format({})").parts().0, 406);
    assert_eq!(server.call("void setTimeout(() => res.send('late'))").ok(), "");
    server.await_log("to answer from a callback, return a promise");
    assert_eq!(server.call("void setTimeout(() => res.end('late'))").ok(), "");
    server.await_log("A late write is lost");
    assert_eq!(server.call("process.pid").ok(), pid, "a mistake in one call ended the worker");
    assert!(!server.log().contains(".cjs"), "{}", server.log());
}

#[test]
fn results_that_are_not_data_are_sent_as_what_they_hold() {
    const BYTES: &str = "application/octet-stream";
    const JSON: &str = "application/json; charset=utf-8";
    const TEXT: &str = "text/plain; charset=utf-8";
    let server = serve(
        "const {Readable, Stream} = require('stream');
         exports.main = (event) => eval(event.data)",
    );
    let fetched = "new Promise((done) => {
        const server = require('http').createServer((_, res) => {
            res.writeHead(201, {'content-encoding': 'gzip', 'content-type': 'a/b'});
            res.end(require('zlib').gzipSync('far'));
            server.close();
        }).listen(0, '127.0.0.1', () => done(fetch(`http://127.0.0.1:${server.address().port}`)));
    })";
    let old_stream = "const s = new Stream();
        setTimeout(() => { s.emit('data', 'old'); s.emit('end') }); s";
    for (code, status, body, content_type) in [
        ("Buffer.from('é')", 200, "é", BYTES),
        ("new TextEncoder().encode('abc').subarray(1)", 200, "bc", BYTES),
        ("new Uint8Array([97]).buffer", 200, "a", BYTES),
        ("new Float32Array([0.5, 2])", 200, "[0.5,2]", JSON),
        ("new BigInt64Array([2n ** 60n])", 200, "[1152921504606846976]", JSON),
        ("2n ** 64n", 200, "18446744073709551616", ""),
        ("new Blob(['a,b'], {type: 'text/csv'})", 200, "a,b", "text/csv; charset=utf-8"),
        ("new Response('no', {status: 404, headers: {'content-type': 'a/b'}})", 404, "no", "a/b"),
        (fetched, 201, "far", "a/b"),
        ("new Response('web').body", 200, "web", ""),
        ("Readable.from(['a', Buffer.from('b')])", 200, "ab", ""),
        (old_stream, 200, "old", ""),
        ("Readable.from([{a: 1}, 'b'])", 200, r#"[{"a":1},"b"]"#, JSON),
        ("(async function* () { yield 'a'; yield 'b' })()", 200, "ab", ""),
        ("(function* () { yield 1; yield 2 })()", 200, "[1,2]", JSON),
        ("new Map([['a', 1]])", 200, r#"{"a":1}"#, JSON),
        ("new Map([['a', 1], ['b', 2]]).keys()", 200, r#"["a","b"]"#, JSON),
        ("new Set(['a'])", 200, r#"["a"]"#, JSON),
        (
            "new URLSearchParams({a: 'é'})",
            200,
            "a=%C3%A9",
            "application/x-www-form-urlencoded;charset=UTF-8",
        ),
        ("new URL('http://a.example')", 200, r#""http://a.example/""#, JSON),
        ("({statusCode: 404, body: 'data'})", 200, r#"{"statusCode":404,"body":"data"}"#, JSON),
        ("({...event, data: 1})", 200, r#"{"data":1,"extensions":{}}"#, JSON),
        ("({...event.extensions}).request.method", 200, "POST", ""),
        ("event.extensions.response.type('png'); Buffer.from('p')", 200, "p", "image/png"),
        ("event.extensions.response.status(403); new Error('private')", 403, "Forbidden", TEXT),
    ] {
        let answer = server.call(code);
        let got =
            (answer.parts(), answer.header("content-type"), answer.header("content-encoding"));
        assert_eq!(got, ((status, body), content_type, ""), "{code}");
    }
    for (code, logged) in [
        ("new Error('returned')", "Error: returned"),
        ("(async function* () { yield 'half'; throw new Error('cut') })()", "Error: cut"),
        ("require('fs').createReadStream('absent')", "ENOENT"),
    ] {
        assert_eq!(server.call(code).parts(), (500, "Internal Server Error"), "{code}");
        server.await_log(logged);
    }
}

#[test]
fn express_is_loaded_only_for_a_handler_that_needs_it() {
    let server = serve("exports.main = (event) => eval(event.data)");
    let loaded = "Object.keys(require.cache).some((file) => file.endsWith('express.cjs'))";
    let described = || server.request("POST", "/functions/f", &[("event-id", "1")], loaded).ok();
    assert_eq!([described(), described()], ["false"; 2]);
    server.call("event.extensions.request.method").ok();
    assert_eq!(described(), "true");
}

const PRINT: &str = "exports.main = () => {
    for (let n = 0; n < 5000; n++) (n % 2 ? console.log : console.error)('line', 'x'.repeat(200));
    require('fs').writeFileSync(process.env.SCRATCH + '/printed', '');
}";

#[test]
fn a_stop_keeps_what_a_finished_call_printed() {
    let mut server = serve(PRINT);
    server.call("").ok();
    server.signal(Signal::TERM);
    server.child.wait().unwrap();
    assert_eq!(server.log().matches("| line x").count(), 5000);
}

#[test]
fn prints_wait_for_the_log() {
    let (mut log, writer) = std::io::pipe().unwrap();
    let server =
        Project::function("handler.js", PRINT, "timeout: 1").serve_logging_to(writer.into());
    assert_eq!(server.call("").parts().0, 408);
    assert!(!server.project.scratch("printed").exists());
    assert!(log.read(&mut [0; 100]).unwrap() > 0);
}

#[test]
fn the_distroless_runtime_is_node() {
    let project =
        Project::function("handler.js", "exports.main = () => 'ok'", "runtime: nodejs_distroless8");
    assert_eq!(project.serve().call("").ok(), "ok");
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
