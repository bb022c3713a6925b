//! The manual's commands that need no cluster, and its links.

#![cfg(test)]

mod links;
#[path = "../../reader/mod.rs"]
mod reader;

use std::fs;
use std::path::Path;
use std::process::Command;

use candor_api::Kind;

use self::reader::Reader;
use self::reader::page::{Step, has_lines, repository, steps};

const CANDOR: &str = env!("CARGO_BIN_EXE_candor");

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn follow(page: &str) {
    let mut reader = Reader::new(CANDOR, Path::new("/dev/null"), Vec::new());
    for step in steps(page).0 {
        let line = &step.command;
        if line.starts_with("cargo test") {
            assert!(read(".ci/run").lines().any(|it| it == line), "CI does not run `{line}`");
        } else if line.contains("cargo install") {
            assert_builds_as_a_checkout_does(line);
        } else {
            reader.follow(&step);
        }
    }
}

/// The binary under test stands for the installed one, which would take a release build.
fn assert_builds_as_a_checkout_does(line: &str) {
    let config: toml::Table = read(".cargo/config.toml").parse().unwrap();
    let flags = config["target"][r#"cfg(target_os = "linux")"#]["rustflags"].as_array().unwrap();
    let flags = flags.iter().map(|flag| flag.as_str().unwrap()).collect::<Vec<_>>().join(" ");
    let (target, name) = (config["build"]["target"].as_str().unwrap(), env!("CARGO_PKG_NAME"));
    let install = format!("cargo install --locked --target {target} --git URL {name}");
    assert_eq!(line, format!("RUSTFLAGS=\"{flags}\" {install}"));
}

#[test]
fn the_readme_works() {
    follow("README.md");
}

#[test]
fn getting_started_works() {
    follow("docs/getting-started.md");
}

#[test]
fn the_examples_work() {
    follow("examples/README.md");
}

#[test]
fn every_example_is_deployed_and_every_kind_has_one() {
    let is_deploy = |step: &Step| step.command.starts_with("candor deploy");
    let deploys: Vec<_> = steps("examples/README.md").1.into_iter().filter(is_deploy).collect();
    let mut objects = String::new();
    for entry in fs::read_dir(repository().join("examples")).unwrap() {
        let path = format!("examples/{}", entry.unwrap().file_name().display());
        // A kubelet runs the second, in the cluster suite's tests of the mirror.
        if ["examples/README.md", "examples/static-mirror"].contains(&&*path) {
            continue;
        }
        let mut words = deploys.iter().flat_map(|step| step.command.split(' '));
        assert!(words.any(|word| word == path), "examples/README.md does not deploy {path}");
        let mut check = Command::new(CANDOR);
        let checked = check.args(["check", &path, "-oyaml"]).current_dir(repository()).output();
        let checked = checked.unwrap();
        assert_eq!(String::from_utf8_lossy(&checked.stderr), "", "{path}");
        objects += &String::from_utf8_lossy(&checked.stdout);
    }
    for kind in Kind::ALL {
        assert!(objects.contains(&format!("\nkind: {kind}\n")), "no example has a {kind}");
    }
}

#[test]
fn shown_output_must_be_whole_lines_in_order() {
    let holds = |shown: &[&str]| {
        has_lines("a  b c\nd\n", &shown.iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    assert!(holds(&["a b c", "d"]) && holds(&["a...c"]) && holds(&["...b..."]));
    assert!(!holds(&["a b"]) && !holds(&["d", "a b c"]) && !holds(&["a...b"]));
}
