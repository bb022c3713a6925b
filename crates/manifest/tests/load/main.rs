//! Loads files as users write them.
#![cfg(test)]

mod manifests;
mod models;
mod openshift;
mod packages;
mod projects;
mod properties;
mod secrets;
mod templates;
mod variables;

use std::fs;
use std::path::Path;

use candor_manifest::{Loaded, Options, load};
use serde_json::Value;
use tempfile::TempDir;

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, content)| write(folder.path(), name, content));
    folder
}

fn load_path(path: &Path) -> Loaded {
    let options = Options {
        environment: [("PORT".into(), "9000".into()), ("REGION".into(), "eu".into())].into(),
        ..Options::default()
    };
    load(&[path.to_owned()], &options).unwrap()
}

/// Loads one file, which has a handler beside it.
fn load_text(content: impl AsRef<[u8]>) -> Loaded {
    let folder = folder(&[("app.py", "")]);
    write(folder.path(), "input.yaml", content);
    load_path(&folder.path().join("input.yaml"))
}

fn values(loaded: &Loaded) -> Vec<Value> {
    assert!(!loaded.has_errors(), "{:#?}", findings(loaded));
    loaded.documents.iter().map(|document| document.value.clone()).collect()
}

/// Each diagnostic as `LINE Severity path: message; hint`.
fn findings(loaded: &Loaded) -> Vec<String> {
    let lines = loaded.diagnostics.iter().map(|found| {
        format!("{} {:?} {}", found.line.unwrap_or(0), found.problem.severity, found.problem)
    });
    lines.collect()
}

/// Asserts that each input has just one diagnostic, which contains the text beside it.
#[track_caller]
fn assert_one_finding<'a>(cases: impl IntoIterator<Item = (String, &'a str)>) {
    let wrong = cases.into_iter().filter_map(|(input, expected)| {
        let found = findings(&load_text(&input));
        (found.len() != 1 || !found[0].contains(expected))
            .then(|| format!("{expected:?}: {found:#?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
