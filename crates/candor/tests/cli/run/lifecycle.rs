//! Reloading and stopping.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use rustix::process::Signal;

use super::server::{Project, is_running};
use super::workers::{both, release};

fn version(word: &str) -> String {
    format!(
        "import os\ndef main(event, context): return os._exit(1) if event['data'] else '{word}'\n"
    )
}

#[test]
fn saves_are_served_without_dropping_a_call() {
    let server = Project::function("handler.py", &version("0"), "").serve();
    let done = AtomicBool::new(false);
    scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    server.call("").ok();
                }
            });
        }
        let saves = threads.spawn(|| {
            for word in ["1", "2", "3"] {
                server.project.save("handler.py", &version(word));
                server.wait_until(word, || server.call("").ok() == word);
            }
        });
        let saved = saves.join();
        done.store(true, Ordering::Relaxed);
        saved.unwrap();
    });
}

#[test]
fn a_broken_save_keeps_the_old_code_even_across_a_crash() {
    let server = Project::function("handler.py", &version("old"), "").serve();
    server.project.save("handler.py", "def main(:\n");
    server.await_log("SyntaxError");
    server.await_log("what ran before this save is still serving");
    assert_eq!(server.call("crash").parts().0, 500);
    assert_eq!(server.call("").ok(), "old");

    server.project.save("handler.py", &version("new"));
    server.wait_until("the mended code", || server.call("").ok() == "new");
    server.project.save("serverless.yml", "functions: [");
    server.await_log("serverless.yml:1");
    assert_eq!(server.call("").ok(), "new");
}

#[test]
fn sigterm_lets_calls_finish() {
    for mut server in both("") {
        let worker = scope(|threads| {
            let slow = threads.spawn(|| server.call("hold").ok());
            server.await_log("started hold");
            server.signal(Signal::TERM);
            server.wait_until("the port to close", || TcpStream::connect(&server.address).is_err());
            release(&server);
            slow.join().unwrap()
        });
        assert_eq!(server.child.wait().unwrap().code(), Some(0));
        assert!(!is_running(&worker));
    }
}

#[test]
fn not_even_a_blocked_worker_outlives_a_killed_front() {
    for server in both("") {
        let worker = server.call("who").ok();
        let mut caller = TcpStream::connect(&server.address).unwrap();
        std::io::Write::write_all(
            &mut caller,
            b"POST /functions/f HTTP/1.1\r\ncontent-length: 5\r\n\r\nblock",
        )
        .unwrap();
        server.await_log("started block");
        server.signal(Signal::KILL);
        server.wait_until("the worker's end", || !is_running(&worker));
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_only_prints() {
    let code =
        "def main(event, context):\n  while event['data']: print('x' * 999)\n  return 'fine'";
    let (_unread, log) = std::io::pipe().unwrap();
    let mut server =
        Project::function("handler.py", code, "timeout: 2").serve_logging_to(log.into());
    assert_eq!(server.call("flood").parts().0, 408);
    assert_eq!(server.get("/healthz").ok(), "OK");
    assert_eq!(server.call("").ok(), "fine");
    server.signal(Signal::TERM);
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_call_whose_caller_hung_up_is_timed() {
    let server = both("").next().unwrap();
    let mut caller = TcpStream::connect(&server.address).unwrap();
    let request = b"POST /functions/f HTTP/1.1\r\ncontent-length: 4\r\n\r\nhold";
    std::io::Write::write_all(&mut caller, request).unwrap();
    server.await_log("started hold");
    drop(caller);
    let count = r#"function_duration_seconds_count{function="f",method="POST"} 1"#;
    server.wait_until(count, || server.get("/metrics").ok().contains(count));
}
