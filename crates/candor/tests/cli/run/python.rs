//! Kubeless's contract for Python handlers.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::{Project, Server};

fn serve(code: &str) -> Server {
    Project::function("handler.py", code, "timeout: 30, memorySize: 64, environment: {COLOUR: red}")
        .serve()
}

#[test]
fn a_handler_gets_the_event_context_and_environment() {
    let server = serve(
        r#"
import os
def main(event, context):
    del event["extensions"]
    names = "MOD_NAME FUNC_HANDLER FUNC_TIMEOUT FUNC_RUNTIME FUNC_MEMORY_LIMIT COLOUR".split()
    return {**event, "data": repr(event["data"]), "context": context, "env": [os.environ[n] for n in names]}
"#,
    );
    let headers = [("content-type", "application/json"), ("event-id", "7"), ("event-type", "t")];
    let answer = server.request("POST", "/functions/f", &headers, r#"{"a": "é"}"#);
    assert_eq!(
        serde_json::from_str::<Value>(&answer.ok()).unwrap(),
        json!({
            "data": "{'a': 'é'}", "event-id": "7", "event-type": "t", "event-time": null, "event-namespace": null,
            "context": {"function-name": "main", "timeout": 30.0, "runtime": "python3", "memory-limit": "64Mi"},
            "env": ["handler", "main", "30", "python3", "64Mi", "red"],
        })
    );
    assert!(server.call("{}").ok().contains(r#""data": "b'{}'""#));
    assert!(server.call_json("\u{feff}[1]").ok().contains(r#""data": "[1]""#));
    assert_eq!(server.call_json("{oops").parts().0, 400);
}

#[test]
fn return_values_are_sent_as_their_author_meant() {
    let server = serve(
        r#"
import dataclasses, datetime, decimal, http, io
Point = dataclasses.make_dataclass("Point", ["x"])
def main(event, context): return eval(event['data'])
"#,
    );
    let (html, json) = ("text/html; charset=UTF-8", "application/json");
    let sent = [
        ("'é'", 200, "é", html),
        ("b'raw'", 200, "raw", html),
        ("None", 200, "", html),
        ("[b'a', b'b']", 200, "ab", html),
        ("(c for c in 'ab')", 200, "ab", html),
        ("io.StringIO('é')", 200, "é", html),
        ("{}", 200, "{}", json),
        ("[]", 200, "[]", json),
        ("0", 200, "0", json),
        ("['a', 'b']", 200, r#"["a", "b"]"#, json),
        ("{'a': 1}.keys()", 200, r#"["a"]"#, json),
        ("(n for n in [1, 2])", 200, "[1, 2]", json),
        ("[float('nan'), {1}, b'a', Point(1)]", 200, r#"[NaN, [1], "a", {"x": 1}]"#, json),
        (
            "[datetime.date(2020, 1, 2), decimal.Decimal('1.10')]",
            200,
            r#"["2020-01-02", "1.10"]"#,
            json,
        ),
        ("'Ann', 30", 200, r#"["Ann", 30]"#, json),
        ("640, 480", 200, "[640, 480]", json),
        ("'gone', 404", 404, "gone", html),
        ("'gone', '410 Gone'", 410, "gone", html),
        ("{'a': 1}, http.HTTPStatus.CONFLICT", 409, r#"{"a": 1}"#, json),
        ("'a,b', 201, {'Content-Type': 'text/csv'}", 201, "a,b", "text/csv"),
        ("'a,b', [('Content-Type', 'text/csv')]", 200, "a,b", "text/csv"),
    ];
    for (value, status, body, content_type) in sent {
        let answer = server.call(value);
        assert_eq!(
            (answer.parts(), answer.header("content-type")),
            ((status, body), content_type),
            "{value}"
        );
    }
    for failing in
        ["1 / 0", "object()", "exit(3)", "'', {'a': 'b\\nc:d'}", "ValueError('returned')"]
    {
        assert_eq!(server.call(failing).parts(), (500, "Internal Server Error"), "{failing}");
    }
    server.await_log("ValueError: returned");
    assert!(!server.log().contains("candor_worker"), "{}", server.log());
    let metrics = server.get("/functions/f/metrics").ok();
    for line in [
        r#"function_calls_total{function="f",method="POST"} 26"#,
        r#"function_failures_total{function="f",method="POST"} 5"#,
        r#"function_duration_seconds_count{function="f",method="POST"} 26"#,
    ] {
        assert!(metrics.contains(line), "{line} is not in\n{metrics}");
    }
    assert_eq!(server.get("/functions/f/healthz").ok(), "OK");
}

#[test]
fn the_request_and_response_work_like_bottles() {
    let server = serve(
        r#"
def main(event, context):
    request, response = event["extensions"]["request"], event["extensions"]["response"]
    upload = request.files.get("doc")
    response.status = 201
    response.set_header("X-Seen", request.query.inject or request.get_header("X-WHO"))
    response.set_header("Content-Length", 1)
    return " ".join([request.method, request.path, request.query.q, request.forms["note"],
                     request.get_cookie("id"), upload.filename, upload.file.read().decode()])
"#,
    );
    let headers =
        [("content-type", "multipart/form-data; boundary=Xx"), ("x-who", "me"), ("cookie", "id=9")];
    let form = "--Xx\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nhé\r\n\
        --Xx\r\nContent-Disposition: form-data; name=\"doc\"; filename=\"../my file.txt\"\r\n\r\na\r\nb\r\n--Xx--\r\n";
    let answer = server.request("PUT", "/functions/f/a%20b?q=1+2", &headers, form);
    assert_eq!(answer.parts(), (201, "PUT /a b 1 2 hé 9 my-file.txt a\r\nb"));
    assert_eq!(answer.header("x-seen"), "me");
    for injected in ["a%0Aset-cookie:b", "a%0Db"] {
        assert_eq!(
            server
                .request("PUT", &format!("/functions/f?inject={injected}"), &headers, form)
                .parts()
                .0,
            500
        );
    }
}

#[test]
fn handlers_of_every_shape_run() {
    for (file, code, expected) in [
        ("handler.py", "def main(): return 'none'", "none"),
        ("handler.py", "def main(request): return request.json['a'] + request['data']['a']", "xx"),
        ("handler.py", "def main(*args): return str(len(args))", "2"),
        (
            "handler.py",
            "import asyncio\nasync def main(e, c): return await asyncio.sleep(0, 'async')",
            "async",
        ),
        ("queue.py", "def main(e, c): return 'ours'", "ours"),
        ("src/app.py", "def main(e, c): return __name__", "src.app"),
    ] {
        assert_eq!(
            Project::function(file, code, "").serve().call_json(r#"{"a": "x"}"#).ok(),
            expected
        );
    }
}

#[test]
fn globals_live_and_prints_reach_only_the_log() {
    let server = serve(
        r#"
import os, sys
calls = 0
def main(event, context):
    global calls
    calls += 1
    os.write(1, b"\xff\x00raw\n")
    print("\x1b[2Jcall", calls, repr(sys.stdin.read()))
    return str(calls)
"#,
    );
    assert_eq!([server.call("").ok(), server.call("").ok()], ["1", "2"]);
    server.await_log("f | call 2 ''");
}

#[test]
fn a_failed_import_shows_only_the_users_traceback() {
    let project = Project::function("handler.py", "import helper\n", "");
    project.save("helper.py", "raise KeyError('boom')\n");
    let (code, stderr) = project.fail();
    assert_eq!(code, 1);
    insta::assert_snapshot!(stderr, @r#"
    error: function/f cannot start: its handler handler.main cannot be loaded:
    Traceback (most recent call last):
      File "handler.py", line 1, in <module>
        import helper
      File "helper.py", line 1, in <module>
        raise KeyError('boom')
    KeyError: 'boom'
    "#);
    for (code, expected) in [
        ("import absent", "hint: add the package that provides `absent` to requirements.txt"),
        ("def mian(e, c): pass", "has no function named main; it defines: mian"),
        ("def main(a, b, c): pass", "takes (a, b, c), but is called with (event, context)"),
        (
            "import os; print('last words'); os._exit(7)",
            "last words\nthe interpreter stopped before any call: it ended with exit status: 7",
        ),
    ] {
        let (code, stderr) = Project::function("handler.py", code, "").fail();
        assert!(code == 1 && stderr.contains(expected), "{code}: {stderr}");
    }
}

#[test]
fn async_handlers_run_on_the_loop_that_globals_were_made_for() {
    let server = serve(
        r#"
import asyncio
loop = asyncio.new_event_loop()
asyncio.set_event_loop(loop)
lock = asyncio.Lock()
async def hold():
    async with lock: await asyncio.sleep(0)
async def main(event, context):
    await asyncio.gather(hold(), hold())
    return str(asyncio.get_running_loop() is loop)
"#,
    );
    assert_eq!(server.call("").ok(), "True");
}

#[test]
fn files_named_like_standard_modules_are_the_users_alone() {
    let code = r#"
import token, email
async def main(event, context):
    request = event["extensions"]["request"]
    assert not event["data"], "raised on purpose"
    event["extensions"]["response"].set_cookie("a", "b", expires=0)
    return [token.OURS, email.OURS, request.query.q, request.auth, dict(request.cookies)]
"#;
    let project = Project::function("handler.py", code, "");
    for name in ["token", "email", "base64", "http", "traceback", "asyncio"] {
        project.save(&format!("{name}.py"), "OURS = 'ours'");
    }
    let server = project.serve();
    assert_eq!(server.get("/functions/f?q=1").ok(), r#"["ours", "ours", "1", null, {}]"#);
    server
        .wait_until("the worker's series", || server.get("/metrics").ok().contains("python_info"));
    assert_eq!(server.call("fail").parts().0, 500);
    server.await_log("AssertionError: raised on purpose");
}

#[test]
fn cookies_expire_at_the_given_moment_and_urls_are_whole() {
    let server = serve(
        r#"
from datetime import *
def main(event, context):
    event["extensions"]["response"].set_cookie("a", "b", **eval(event["data"]))
    return event["extensions"]["request"].url
"#,
    );
    let next_day = "a=b; expires=Fri, 02 Jan 1970 00:00:00 GMT";
    for (options, cookie) in [
        ("dict(expires=86400)", next_day),
        ("dict(expires=date(1970, 1, 2))", next_day),
        ("dict(expires=datetime(1970, 1, 2, 1, tzinfo=timezone(timedelta(hours=1))))", next_day),
        ("dict(max_age=timedelta(minutes=1))", "a=b; Max-Age=60"),
    ] {
        let answer = server.request("POST", "/functions/f/a?b=1", &[], options);
        assert_eq!(answer.header("set-cookie"), cookie, "{options}");
        assert_eq!(answer.ok(), format!("http://{}/functions/f/a?b=1", server.address));
    }
}

#[test]
fn a_handler_in_a_folder_imports_the_file_beside_it_and_still_the_standard_library() {
    let code = "import prices, csv\ndef main(e, c): return prices.TEA + csv.excel.delimiter";
    let project = Project::function("shop-main/app.py", code, "");
    project.save("shop-main/prices.py", "TEA = '3.50'");
    project.save("shop-main/csv.py", "");
    assert_eq!(project.serve().call("").ok(), "3.50,");
}

#[test]
fn a_function_for_python_2_gets_text() {
    let code = r#"
def main(event, context):
    data, query = event["data"], event["extensions"]["request"].query
    return "Dear " + data + data.decode("utf-8") + query.get("q", "") + query.q
"#;
    let project = Project::function("handler.py", code, "runtime: python2.7");
    let server = project.serve();
    assert_eq!(server.call("").ok(), "Dear ");
    assert_eq!(server.request("POST", "/functions/f?q=%C3%BC", &[], "é").ok(), "Dear ééüü");
}

#[test]
fn unfinished_lines_reach_the_log_before_the_worker_is_killed() {
    let code = r#"
import sys, threading
def main(event, context):
    sys.stdout.buffer.write(event["data"] + b" as bytes\n")
    print("half of", event["data"].decode(), end="")
    if event["data"] == b"hang": threading.Event().wait()
"#;
    let server = Project::function("handler.py", code, "timeout: 2").serve();
    assert_eq!(server.call("hang").parts().0, 408);
    server.await_log("half of hang");
    server.call("last").ok();
    server.signal(Signal::TERM);
    server.await_log("last as bytes");
    server.await_log("half of last");
}

#[test]
fn metrics_have_what_the_handler_registered_and_need_no_idle_worker() {
    let server = &serve(
        r#"
import ctypes, prometheus_client
orders = prometheus_client.Counter("orders", "Orders taken", ["function"])
def main(event, context):
    orders.labels("buy").inc()
    if event["data"]:
        print("holding the interpreter")
        ctypes.PyDLL(None).sleep(600)
    return "ok"
"#,
    );
    let shows = |series: &str| {
        server.wait_until(series, || server.get("/functions/f/metrics").ok().contains(series));
    };
    assert_eq!(server.call("").ok(), "ok");
    shows(r#"orders_total{exported_function="buy",function="f"} 1.0"#);
    shows(r#"python_gc_collections_total{function="f",generation="0"}"#);
    shows(r#"function_calls_total{function="f",method="POST"} 1"#);
    if cfg!(target_os = "linux") {
        shows(r#"process_resident_memory_bytes{function="f"}"#);
    }

    let mut held = TcpStream::connect(&server.address).unwrap();
    held.write_all(b"POST /functions/f HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\n\r\nx").unwrap();
    server.await_log("holding the interpreter");
    server.wait_until("a scrape without the worker", || {
        let metrics = server.get("/metrics").ok();
        assert!(!metrics.contains(r#"method="GET""#) && metrics.ends_with("# EOF\n"), "{metrics}");
        metrics.contains("function_calls_total") && !metrics.contains("orders_total")
    });
}
