//! Reloading and stopping.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use rustix::process::Signal;

use super::server::{Project, Server, is_running};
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

fn copies(server: &Server) -> Vec<PathBuf> {
    let paths = fs::read_dir(server.project.scratch("")).unwrap().map(|it| it.unwrap().path());
    paths
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("candor-"))
        .collect()
}

#[test]
fn the_copy_of_a_project_is_private_and_goes_when_the_terminal_closes() {
    let project = Project::function("handler.py", &version("0"), "");
    // The tests themselves may run under `nohup`.
    let command = project.command_through(&["env", "--default-signal=HUP"]);
    let mut server = project.serve_by(command);
    let modes: Vec<_> = copies(&server).iter().map(|it| it.metadata().unwrap().mode()).collect();
    assert_eq!(modes, [0o40700]);
    assert_eq!(server.project.scratch("cache").metadata().unwrap().mode(), 0o40700);
    server.signal(Signal::HUP);
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
    assert_eq!(copies(&server), [] as [PathBuf; 0]);
}

#[test]
fn under_nohup_a_hangup_stops_nothing() {
    let project = Project::function("handler.py", &version("0"), "");
    let command = project.command_through(&["nohup"]);
    let server = project.serve_by(command);
    server.signal(Signal::HUP);
    server.project.save("handler.py", &version("1"));
    server.wait_until("the save", || server.call("").ok() == "1");
}

#[test]
fn the_next_run_removes_the_copy_of_a_killed_one_and_of_no_other() {
    let mut first = Project::function("handler.py", &version("0"), "").serve();
    let beside_first = |first: &Server| {
        let project = Project::function("handler.py", &version("1"), "");
        let mut command = project.command();
        command.env("TMPDIR", first.project.scratch(""));
        project.serve_by(command)
    };
    let own = copies(&first).remove(0);
    let _second = beside_first(&first);
    assert!(own.exists());
    first.child.kill().unwrap();
    first.child.wait().unwrap();
    let _third = beside_first(&first);
    assert_eq!((own.exists(), copies(&first).len()), (false, 2));
}

#[test]
fn a_stop_waits_for_a_log_that_is_behind() {
    let code = "def main(event, context):\n  for n in range(1000): print('line', n, 'x' * 90)";
    let (mut log, writer) = std::io::pipe().unwrap();
    let server = Project::function("handler.py", code, "").serve_logging_to(writer.into());
    // The lines fit in the two pipes, so the call ends before any is read.
    server.call("").ok();
    server.signal(Signal::TERM);
    server.wait_until("the port to close", || TcpStream::connect(&server.address).is_err());
    let mut text = String::new();
    log.read_to_string(&mut text).unwrap();
    assert_eq!(text.matches("f | line ").count(), 1000);
}
