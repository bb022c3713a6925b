//! Concurrency, timeouts, crashes and limits, in both languages.

use std::fs;
use std::thread::scope;

use super::server::{Project, Server, is_running};

/// Each handler logs that it started, then does what the body says.
const PYTHON: &str = r#"
import os, re, threading, time
meeting = threading.Barrier(64)
def main(event, context):
    what = event["data"].decode()
    print("started", what[:20])
    if what == "meet": meeting.wait()
    while what == "hold" and not os.path.exists(os.environ["SCRATCH"] + "/release"): time.sleep(0.01)
    if what == "block": re.match("(a+)+$", "a" * 99 + "b")
    if what == "crash": os._exit(9)
    return str(os.getpid()) if len(what) < 20 else what
"#;

const NODE: &str = r#"
const fs = require("fs");
let met = 0;
const until = async (holds) => { while (!holds()) await new Promise((done) => setTimeout(done, 10)); };
exports.main = async ({data: what}) => {
  console.log("started", what.slice(0, 20));
  if (what === "meet") { met += 1; await until(() => met === 64); }
  if (what === "hold") await until(() => fs.existsSync(process.env.SCRATCH + "/release"));
  if (what === "block") { await new Promise((done) => setTimeout(done, 1)); for (;;); }
  if (what === "crash") process.exit(9);
  if (what === "throw") await new Promise(() => setTimeout(() => { throw new Error("uncaught"); }));
  return what.length < 20 ? String(process.pid) : what;
};
"#;

pub(super) fn both(settings: &str) -> impl Iterator<Item = Server> {
    [("handler.py", PYTHON), ("handler.js", NODE)]
        .into_iter()
        .map(move |(file, code)| Project::function(file, code, settings).serve())
}

pub(super) fn release(server: &Server) {
    fs::write(server.project.scratch("release"), "").unwrap();
}

#[test]
fn blocking_calls_run_together_in_one_worker() {
    for server in both("") {
        // None of them returns until all 64 have started.
        let workers: Vec<_> = scope(|threads| {
            let calls: Vec<_> =
                (0..64).map(|_| threads.spawn(|| server.call("meet").ok())).collect();
            calls.into_iter().map(|call| call.join().unwrap()).collect()
        });
        assert!(workers.iter().all(|worker| *worker == workers[0]));
    }
}

#[test]
fn a_slow_call_does_not_hold_up_a_fast_one() {
    for server in both("") {
        scope(|threads| {
            let slow = threads.spawn(|| server.call("hold").ok());
            server.await_log("started hold");
            server.call("fast").ok();
            assert!(!slow.is_finished());
            release(&server);
        });
    }
}

#[test]
fn a_busy_loop_is_stopped_at_its_timeout_and_later_calls_move_on() {
    for server in both("timeout: 3") {
        let first_worker = server.call("who").ok();
        scope(|threads| {
            let blocker = threads.spawn(|| server.call("block"));
            server.await_log("started block");
            // A call that the worker reads just before it blocks may share its fate.
            let answer = server.call("early");
            assert!(matches!(answer.parts().0, 200 | 408));
            assert_ne!(server.call("late").ok(), first_worker);
            assert_eq!(
                blocker.join().unwrap().parts(),
                (408, "The function ran past its timeout of 3s")
            );
        });
        server.wait_until("the worker's end", || !is_running(&first_worker));
        assert_eq!(server.log().matches("started block").count(), 1);
    }
}

#[test]
fn a_worker_that_dies_fails_its_calls_and_is_replaced() {
    for server in both("") {
        let first_worker = server.call("who").ok();
        scope(|threads| {
            let bystander = threads.spawn(|| server.call("hold"));
            server.await_log("started hold");
            assert_eq!(server.call("crash").parts(), (500, "Internal Server Error"));
            assert_eq!(bystander.join().unwrap().parts().0, 500);
        });
        assert_ne!(server.call("who").ok(), first_worker);
        server.await_log("a worker stopped: it ended with exit status: 9");
        assert_eq!(server.log().matches("started hold").count(), 1);
    }
}

#[test]
fn bodies_pass_whole_up_to_the_limit() {
    for server in both("environment: {FUNC_MEMFILE_MAX: '3145728', REQ_MB_LIMIT: '3'}") {
        let largest = "é".repeat(3 << 19);
        assert!(server.call(&largest).ok() == largest);
        let refusal = server.call(&(largest + "x"));
        assert_eq!(refusal.parts().0, 413);
        assert!(refusal.parts().1.contains("limit of 3145728 bytes"));
    }
}

#[test]
fn a_limit_that_is_no_number_is_refused() {
    let (code, stderr) =
        Project::function("handler.js", NODE, "environment: {REQ_MB_LIMIT: 5mb}").fail();
    assert_eq!(code, 1);
    insta::assert_snapshot!(stderr, @"error: function/f cannot start: its variable REQ_MB_LIMIT is `5mb`; set it to a whole number from 1 to 1024");
}

#[test]
fn an_exception_in_a_node_callback_fails_only_its_own_call() {
    let server = Project::function("handler.js", NODE, "").serve();
    let first_worker = server.call("who").ok();
    scope(|threads| {
        let bystander = threads.spawn(|| server.call("hold").ok());
        server.await_log("started hold");
        let thrower = threads.spawn(|| server.call("throw").parts().0);
        server.await_log("Error: uncaught");
        server.wait_until("another worker", || server.call("who").ok() != first_worker);
        release(&server);
        assert_eq!((bystander.join().unwrap(), thrower.join().unwrap()), (first_worker, 500));
    });
}
