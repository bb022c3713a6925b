//! Which thread and which event loop a Python handler runs on.

use std::thread::scope;

use super::server::{Project, Server};

fn serve(code: &str) -> Server {
    Project::function("handler.py", code, "").serve()
}

fn at_once(server: &Server, count: usize, body: &str) -> Vec<String> {
    scope(|threads| {
        let calls: Vec<_> = (0..count).map(|_| threads.spawn(|| server.call(body).ok())).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}

#[test]
fn a_call_that_overlaps_with_none_has_the_main_thread_even_after_a_burst() {
    let server = serve(
        r#"
import threading, time
meeting = threading.Barrier(8)
def main(event, context):
    if event["data"] == b"meet": meeting.wait()
    if event["data"] == b"slow": time.sleep(0.01)
    return threading.current_thread().name
"#,
    );
    for _ in 0..3 {
        for body in ["slow", "slow", "quick", "slow", "quick", "quick"].repeat(3) {
            assert_eq!(server.call(body).ok(), "MainThread");
        }
        at_once(&server, 8, "meet");
        server.get("/metrics").ok();
    }
}

#[test]
fn every_thread_has_an_open_event_loop_whatever_the_last_call_did() {
    let server = serve(
        r#"
import threading
meeting = threading.Barrier(4)
def main(event, context):
    import asyncio
    meeting.wait()
    loop = asyncio.get_event_loop()
    answer = loop.run_until_complete(asyncio.sleep(0, "ok"))
    loop.close() if event["data"] == b"close" else asyncio.run(asyncio.sleep(0))
    return answer
"#,
    );
    for body in ["close", "run", "close"] {
        assert_eq!(at_once(&server, 4, body), ["ok"; 4]);
    }
}

#[test]
fn code_that_needs_the_main_thread_takes_turns() {
    for (setup, statement, reason) in [
        ("DB = __import__('sqlite3').connect(':memory:')", "DB.execute('select 1')", "SQLite"),
        ("import sqlite3; DB = sqlite3.connect('')", "DB.execute('select 1')", "SQLite"),
        ("import random", "random.seed(1)", "random generator"),
        ("import locale", "locale.setlocale(locale.LC_ALL, 'C')", "locale"),
        ("import os", "os.chdir('/')", "working directory"),
        ("import signal", "signal.signal(signal.SIGUSR1, signal.SIG_DFL)", "signals"),
        (
            "import asyncio; loop = asyncio.get_event_loop()",
            "loop.run_until_complete(asyncio.sleep(0.01))",
            "event loop",
        ),
        ("import threading; local = threading.local(); local.db = 1", "local.db", "thread-local"),
    ] {
        let server = serve(&format!(
            "import time\n{setup}\ndef main(e, c):\n time.sleep(0.02)\n {statement}\n return 'ok'"
        ));
        assert_eq!(at_once(&server, 6, ""), ["ok"; 6], "{setup}");
        assert_eq!(server.call("").ok(), "ok");
        server.await_log(reason);
    }
}

#[test]
fn no_call_undoes_the_transaction_of_another() {
    let open = "sqlite3.connect('', check_same_thread=False)";
    for (setup, connection) in [
        (format!("kept = {open}"), "kept"),
        (format!("class Store:\n def __init__(it): it.db = {open}\nstore = Store()"), "store.db"),
        (
            format!("kept = None\ndef lazy():\n global kept\n kept = kept or {open}\n return kept"),
            "lazy()",
        ),
    ] {
        let server = serve(&format!(
            r#"
import sqlite3, time
{setup}
def main(event, context):
    db = {connection}
    db.execute("create table if not exists notes (n)")
    db.execute("insert into notes values (1)")
    time.sleep(0.02)
    seen = db.cursor().execute("select count(*) from notes").fetchone()[0]
    db.rollback()
    return seen
"#
        ));
        assert_eq!(at_once(&server, 6, ""), ["1"; 6], "{setup}");
        server.await_log("they share a database connection");
    }
}

#[test]
fn every_thread_starts_with_the_settings_of_the_import() {
    let server = serve(
        r#"
import contextvars, decimal, threading
decimal.getcontext().rounding = decimal.ROUND_HALF_UP
currency = contextvars.ContextVar("currency", default="none")
currency.set("EUR")
meeting = threading.Barrier(4)
def main(event, context):
    decimal.getcontext().Emax = mine = 100 + meeting.wait()
    meeting.wait()
    price = decimal.Decimal("0.125").quantize(decimal.Decimal("0.01"))
    return f"{price} {currency.get()} {decimal.getcontext().Emax == mine}"
"#,
    );
    assert_eq!(at_once(&server, 4, ""), ["0.13 EUR True"; 4]);
}

#[test]
fn code_that_is_fit_for_threads_still_overlaps() {
    let server = serve(
        r#"
import signal, sqlite3, threading
signal.signal(signal.SIGTERM, signal.SIG_DFL)
shared = sqlite3.connect(":memory:", check_same_thread=False)
guard = threading.Lock()
meeting = threading.Barrier(2, timeout=60)
def main(event, context):
    with guard: shared.commit()
    sqlite3.connect(":memory:").close()
    return str(meeting.wait() < 2)
"#,
    );
    assert_eq!(at_once(&server, 2, ""), ["True"; 2]);
}

#[test]
fn calls_take_turns_once_one_has_failed_on_another_thread() {
    let server = serve(
        r#"
import threading, time
hidden = [__import__("sqlite3").connect("")]
meeting = threading.Barrier(2)
def main(event, context):
    meeting.wait() if event["data"] else time.sleep(0.02)
    hidden[0].execute("select 1")
    return "ok"
"#,
    );
    scope(|threads| [(); 2].map(|()| drop(threads.spawn(|| server.call("meet")))));
    server.await_log("take turns");
    assert_eq!(at_once(&server, 6, ""), ["ok"; 6]);
}

#[test]
fn calls_take_turns_once_a_library_has_set_up_an_alarm() {
    let server = serve(
        r#"
import time
def main(event, context):
    time.sleep(0.02)
    exec("import signal; signal.signal(signal.SIGALRM, signal.SIG_DFL)")
    return "ok"
"#,
    );
    assert_eq!(server.call("").ok(), "ok");
    assert_eq!(at_once(&server, 6, ""), ["ok"; 6]);
}

#[test]
fn the_user_can_choose_overlap() {
    let code = "import os, threading\nmeeting = threading.Barrier(2, timeout=60)\n\
        def main(e, c): os.chdir('.'); return str(meeting.wait() < 2)";
    let project = |value: &str| {
        Project::function("handler.py", code, &format!("environment: {{CANDOR_THREADS: {value}}}"))
    };
    assert_eq!(at_once(&project("true").serve(), 2, ""), ["True"; 2]);
    assert!(project("4").fail().1.contains("CANDOR_THREADS is '4'; set it to true or false"));
}

#[test]
fn an_alarm_ends_with_its_call() {
    let server = serve("import signal\ndef main(e, c): signal.SIGALRM; return signal.alarm(600)");
    assert_eq!([server.call("").ok(), server.call("").ok()], ["0", "0"]);
}

#[test]
fn a_handler_starts_processes_that_import_its_module() {
    let server = serve(
        r#"
import argparse, multiprocessing
argparse.ArgumentParser().parse_args()
def method(event): return event["extensions"]["request"].method
def main(event, context):
    with multiprocessing.get_context(event["data"].decode()).Pool(1) as pool:
        return pool.apply(method, [event])
"#,
    );
    for start_method in ["fork", "spawn", "forkserver"] {
        assert_eq!(server.call(start_method).ok(), "POST");
    }
}

#[test]
fn an_async_handler_has_the_main_thread_and_a_spare_serves_while_it_blocks() {
    let server = &serve(
        r#"
import functools, os, sqlite3, time
DB = sqlite3.connect(":memory:")
def logged(handler):
    return functools.wraps(handler)(lambda *arguments: handler(*arguments))
@logged
async def main(event, context):
    DB.execute("select 1")
    print("started", event["data"])
    while event["data"] and not os.path.exists(os.environ["SCRATCH"] + "/release"): time.sleep(0.01)
    yield str(os.getpid())
"#,
    );
    scope(|threads| {
        let blocked = threads.spawn(|| server.call("block").ok());
        server.await_log("started b'block'");
        let other = server.call("").ok();
        super::workers::release(server);
        assert_ne!(blocked.join().unwrap(), other);
    });
}
