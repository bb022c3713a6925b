//! Saves that go wrong, and saves that are hard to notice.

use std::fs;

use super::server::{Project, Server, is_running};

fn says(word: &str) -> String {
    format!("def main(event, context): return '{word}'")
}

fn manifest(name: &str, code: &str, trigger: &str) -> String {
    format!(
        r#"apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {{name: {name}}}
spec: {{runtime: python3, handler: app.main, function: "{code}"}}
---
apiVersion: kubeless.io/v1beta1
kind: HTTPTrigger
metadata: {{name: door}}
spec: {{function-name: {name}, host-name: a.test, path: door, {trigger}}}
"#
    )
}

fn await_answer(server: &Server, word: &str) {
    server.wait_until(word, || server.call("").parts().1 == word);
}

#[test]
fn a_newer_save_cancels_an_import_that_hangs() {
    let server = Project::function("handler.py", &says("old"), "").serve();
    let hang = "import os, time\nprint('pid', os.getpid())\ntime.sleep(999)";
    server.project.save("handler.py", hang);
    server.await_log("still importing handler");
    let log = server.log();
    let worker = log.lines().find_map(|line| line.strip_prefix("f | pid ")).unwrap();
    server.project.save("handler.py", &says("new"));
    await_answer(&server, "new");
    server.wait_until("the hung worker's end", || !is_running(worker));
}

#[test]
fn a_broken_rename_keeps_the_old_function_but_no_route_that_should_close() {
    let server = Project::new(&[("f.yaml", &manifest("f", &says("old"), ""))]).serve();
    server.project.save("f.yaml", &manifest("g", "1 / 0", ""));
    server.await_log("still serving");
    assert_eq!([server.call("").ok(), server.get("/door").ok()], ["old", "old"]);

    server.project.save("f.yaml", &manifest("g", "1 / 0", "basic-auth-secret: absent"));
    server.wait_until("the route to close", || server.get("/door").parts().0 == 403);
    assert_eq!(server.call("").ok(), "old");

    server.project.save("f.yaml", &manifest("g", &says("new"), ""));
    server.wait_until("the mended route", || server.get("/door").parts().1 == "new");
    assert_eq!(server.call("").parts().0, 404);
}

#[test]
fn only_running_functions_have_their_addresses_printed() {
    let project = Project::new(&[("f.yaml", &manifest("f", &says("old"), ""))]);
    let log = fs::File::create(project.scratch("log")).unwrap();
    let child = project.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let server = Server::new(project, child);
    server.await_log("/functions/f");
    server.project.save("f.yaml", &manifest("g", "1 / 0", ""));
    server.await_log("still serving");
    assert!(!server.log().contains("function/g  http"), "{}", server.log());
    server.project.save("f.yaml", &manifest("g", &says("new"), ""));
    server.await_log("function/g  http");
}

#[test]
fn saves_are_noticed_in_a_folder_that_was_made_again() {
    let server = Project::new(&[("f.yaml", &manifest("f", &says("old"), ""))]).serve();
    fs::remove_dir_all(server.project.scratch("project")).unwrap();
    server.await_log("still serving");
    for word in ["again", "and again"] {
        server.project.save("f.yaml", &manifest("f", &says(word), ""));
        await_answer(&server, word);
    }
}

#[test]
fn saves_are_noticed_behind_a_link() {
    let project = Project::new(&[("../elsewhere/f.yaml", &manifest("f", &says("old"), ""))]);
    std::os::unix::fs::symlink("../elsewhere/f.yaml", project.scratch("project/f.yaml")).unwrap();
    let server = project.serve();
    for word in ["again", "and again"] {
        server.project.save("../elsewhere/f.yaml", &manifest("f", &says(word), ""));
        await_answer(&server, word);
    }
}
