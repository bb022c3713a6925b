//! Kubeless's contract for Python handlers.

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
fn return_values_follow_bottles_rules() {
    let server = serve("def main(event, context): return eval(event['data'])");
    for (value, body, content_type) in [
        ("'é'", "é", "text/html; charset=UTF-8"),
        ("b'raw'", "raw", "text/html; charset=UTF-8"),
        ("None", "", "text/html; charset=UTF-8"),
        ("['a', 'b']", "ab", "text/html; charset=UTF-8"),
        ("(c for c in 'ab')", "ab", "text/html; charset=UTF-8"),
        ("{}", "{}", "application/json"),
        ("[{'a': 1}]", r#"[{"a": 1}]"#, "application/json"),
        ("0", "0", "application/json"),
    ] {
        let answer = server.call(value);
        assert_eq!(
            (answer.parts(), answer.header("content-type")),
            ((200, body), content_type),
            "{value}"
        );
    }
    for failing in ["1 / 0", "object()", "exit(3)", "ValueError('returned')"] {
        assert_eq!(server.call(failing).parts(), (500, "Internal Server Error"), "{failing}");
    }
    server.await_log("ValueError: returned");
    assert!(!server.log().contains("candor_worker"), "{}", server.log());
    let metrics = server.get("/functions/f/metrics").ok();
    for line in [
        r#"function_calls_total{function="f",method="POST"} 12"#,
        r#"function_failures_total{function="f",method="POST"} 4"#,
        r#"function_duration_seconds_count{function="f",method="POST"} 12"#,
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
    return [token.OURS, email.OURS, request.query.q, str(request.auth), str(request.cookies)]
"#;
    let project = Project::function("handler.py", code, "");
    for name in ["token", "email", "base64", "http", "traceback", "asyncio"] {
        project.save(&format!("{name}.py"), "OURS = 'ours '");
    }
    let server = project.serve();
    assert_eq!(server.get("/functions/f?q=1").ok(), "ours ours 1None{}");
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
        ("dict(max_age=timedelta(minutes=1), expires=None)", "a=b; Max-Age=60"),
    ] {
        let answer = server.request("POST", "/functions/f/a?b=1", &[], options);
        assert_eq!(answer.header("set-cookie"), cookie, "{options}");
        assert_eq!(answer.ok(), format!("http://{}/functions/f/a?b=1", server.address));
    }
}
