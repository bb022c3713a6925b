//! Releases of the example chart, with the real Helm 3 and 4.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde_json::Value;

use super::{INTEGRATIONS, NEEDS_DATABASE, database, function, reading_secret, secret};
use crate::harness::{Namespace, Ran, run};
use crate::operator::{await_answer, fetch, http};

fn copy_chart(ns: &Namespace, files: &[&str]) {
    for file in ["Chart.yaml", "values.yaml"].iter().chain(files) {
        ns.write(
            &format!("chart/{file}"),
            fs::read(format!("{INTEGRATIONS}/helm/{file}")).unwrap(),
        );
    }
}

fn set_objects(ns: &Namespace, objects: impl IntoIterator<Item = Value>) {
    let documents: Vec<_> = objects.into_iter().map(|object| format!("{object:#}\n")).collect();
    ns.write("chart/templates/function.yaml", documents.join("---\n"));
}

fn upgrade(ns: &Namespace, helm: &str, flags: &[&str]) -> Ran {
    let line = ["upgrade", "--install", "shop", "./chart", "--timeout=150s"];
    run(ns.command(helm).env("HOME", ns.folder()).args(line).args(flags))
}

/// Calls the function all through two upgrades: one with a Secret and a database, and a broken one.
fn upgrades(helm: &str, rolls_back: &str, hook: &[&str]) {
    let ns = Namespace::new();
    copy_chart(&ns, &[&["handler.py", "templates/function.yaml"], hook].concat());
    upgrade(&ns, helm, &["--wait"]).ok();
    let url = ns.address_of("hello");
    await_answer(&url, &[], 200, "Hello, world!");

    let release = |prelude| {
        let function = reading_secret(function("hello", prelude), "login");
        set_objects(&ns, database().into_iter().chain([secret("login"), function]));
        upgrade(&ns, helm, &["--wait", rolls_back])
    };
    let is_over = AtomicBool::new(false);
    let (good, broken, answers) = thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let mut answers = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                answers.push(fetch(&http(), &url, &[]));
                thread::sleep(std::time::Duration::from_millis(50));
            }
            answers
        });
        let (good, broken) = (release(NEEDS_DATABASE), release("def broken(:\n"));
        is_over.store(true, Ordering::Relaxed);
        (good, broken, caller.join().unwrap())
    });
    good.ok();
    let said = format!("{}{}", broken.stdout, broken.stderr);
    broken.fails(1, &["rolled back"]);
    assert!(said.contains("SyntaxError") && !said.contains("deadline exceeded"), "{said}");
    let failed: Vec<_> = answers.iter().filter(|it| !matches!(it, Ok((200, _)))).collect();
    assert!(failed.is_empty() && !answers.is_empty(), "{failed:?}");
    ns.wait_until_ready("function/hello");
    await_answer(&url, &[], 200, "up");
}

#[test]
fn helm_4_waits_for_a_database_and_rolls_broken_code_back() {
    upgrades("helm", "--rollback-on-failure", &[]);
}

#[test]
fn helm_3_does_the_same_with_the_hook() {
    upgrades("helm3", "--atomic", &["templates/wait.yaml"]);
}

#[test]
fn an_upgrade_may_bring_the_secret_that_was_missing() {
    let ns = Namespace::new();
    let function = reading_secret(function("hello", ""), "login");
    copy_chart(&ns, &[]);
    set_objects(&ns, [function.clone()]);
    upgrade(&ns, "helm", &[]).ok();
    ns.wait_for_lasting_cause("function/hello", "ConfigMissing");
    set_objects(&ns, [function, secret("login")]);
    upgrade(&ns, "helm", &["--wait", "--rollback-on-failure"]).ok();
}
