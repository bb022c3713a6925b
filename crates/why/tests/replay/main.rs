//! Runs the rules on evidence that `record.py` saved from a real cluster.
#![cfg(test)]

mod files;
mod fixes;
mod logs;
mod operator;
mod pulls;
mod scenarios;

use std::path::{Path, PathBuf};

use candor_why::{Evidence, Question, Report};
use jiff::Timestamp;
use serde_json::Value;

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

fn load(text: &str) -> Evidence {
    Evidence::from_files(&[("test".into(), text.into())], Timestamp::now()).unwrap()
}

struct Scenario {
    name: String,
    manifest: String,
    snapshot: Value,
}

impl Scenario {
    fn named(name: &str) -> Self {
        let read = |file: String| {
            std::fs::read_to_string(path(&file)).unwrap_or_else(|error| panic!("{file}: {error}"))
        };
        let mut scenario = Self {
            name: name.to_owned(),
            manifest: read(format!("tests/scenarios/{name}.yaml")).replace("__NS__", "scenario"),
            snapshot: read(format!("tests/evidence/{name}.json")).parse().unwrap(),
        };
        if let Some(applied) = scenario.header("applied").pop().map(Value::from) {
            let key = "kubectl.kubernetes.io/last-applied-configuration";
            scenario.first("Site")["metadata"]["annotations"][key] = applied;
        }
        scenario
    }

    fn all() -> Vec<Self> {
        let files = std::fs::read_dir(path("tests/scenarios")).unwrap();
        let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        files.sort();
        files.iter().map(|file| Self::named(file.file_stem().unwrap().to_str().unwrap())).collect()
    }

    fn header(&self, key: &str) -> Vec<&str> {
        let prefix = format!("# {key}: ");
        self.manifest.lines().filter_map(|line| line.strip_prefix(&prefix)).collect()
    }

    fn question(&self) -> Question {
        let (kind, name) = self.header("target")[0].split_once('/').unwrap();
        Question::Object { kind: kind.into(), name: name.into(), namespace: "scenario".into() }
    }

    fn report(&self) -> Report {
        self.question().answer(&load(&self.snapshot.to_string())).unwrap()
    }

    fn objects(&mut self) -> &mut Vec<Value> {
        self.snapshot["items"].as_array_mut().unwrap()
    }

    fn first(&mut self, kind: &str) -> &mut Value {
        self.objects().iter_mut().find(|object| object["kind"] == kind).unwrap()
    }

    fn now(&self) -> Timestamp {
        self.snapshot["candor"]["now"].as_str().unwrap().parse().unwrap()
    }
}
