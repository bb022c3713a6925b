//! `logs`.

use std::fs::{self, File};
use std::process::Child;

use super::{candor, function};
use crate::harness::{Namespace, binary, eventually};

struct Following(Child);

impl Drop for Following {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn following_reaches_new_pods_and_repeats_nothing() {
    let ns = Namespace::new();
    let deploy = |version: &str| {
        let code = format!(
            "def run(event, context): print('said by {version}\\x1b[2J', flush=True); return '{version}'"
        );
        ns.write("f.json", function("talker", &code).to_string());
        candor(&ns, "deploy f.json").ok();
    };
    let log = ns.folder().join("log");
    let wait_for = |text: &str| {
        eventually(text, || match fs::read_to_string(&log).unwrap() {
            printed if printed.contains(text) => Ok(printed),
            printed => Err(printed),
        })
    };
    deploy("one");
    candor(&ns, "call talker").ok();
    let mut command = ns.command(binary());
    let _following = Following(
        command.args(["logs", "talker", "-f"]).stdout(File::create(&log).unwrap()).spawn().unwrap(),
    );
    wait_for("said by one");
    deploy("two");
    // The old pod may take a call or two while it drains.
    let mut calls = 1;
    eventually("the new code to answer", || {
        calls += 1;
        candor(&ns, "call talker").ok().eq("two").then_some(()).ok_or("the old code answers".into())
    });
    let printed = wait_for("said by two");
    assert!(printed.matches("said by").count() <= calls, "{printed}");
    assert!(
        printed.lines().all(|line| line.starts_with("[talker-")) && !printed.contains('\x1b'),
        "{printed}"
    );
}
