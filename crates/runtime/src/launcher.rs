//! Puts a worker's source on disk, and makes the command that starts it.

use std::path::PathBuf;
use std::{fs, io};

use candor_provision::Interpreter;
use tempfile::TempDir;
use tokio::process::Command;

use crate::pod::INSTALLER_VARIABLE;

/// A worker's files by path, its entry point first.
pub(crate) type Source = &'static [(&'static str, &'static str)];

macro_rules! embed {
    ($language:literal: $($path:literal),+) => {
        &[$(($path, include_str!(concat!("../workers/", $language, "/", $path)))),+]
    };
}

pub(crate) const PYTHON_FUNCTION: Source = embed!("python":
    "start.py", "candor_worker/__init__.py", "candor_worker/channel.py",
    "candor_worker/bottle_globals.py", "candor_worker/fast_json.py", "candor_worker/stdlib.py",
    "candor_worker/fields.py", "candor_worker/forms.py", "candor_worker/function.py",
    "candor_worker/loader.py", "candor_worker/request.py", "candor_worker/response.py",
    "candor_worker/threads.py");

pub(crate) const PYTHON_MODEL: Source = embed!("python":
    "start_model.py", "candor_worker/__init__.py", "candor_worker/channel.py",
    "candor_worker/fast_json.py", "candor_worker/fields.py", "candor_worker/forms.py",
    "candor_worker/loader.py", "candor_worker/stdlib.py", "candor_worker/threads.py",
    "candor_worker/model/__init__.py", "candor_worker/model/arrays.py",
    "candor_worker/model/batching.py", "candor_worker/model/calls.py",
    "candor_worker/model/component.py", "candor_worker/model/contract.py",
    "candor_worker/model/metadata.py", "candor_worker/model/metrics.py",
    "candor_worker/model/protocol.py", "candor_worker/model/seldon.py",
    "candor_worker/model/servers.py", "candor_worker/model/v2.py",
    "candor_worker/model/worker.py");

pub(crate) const NODE_FUNCTION: Source =
    embed!("node": "start.cjs", "channel.cjs", "loader.cjs", "request.cjs", "response.cjs");

pub(crate) struct Launcher {
    pub(crate) source: Source,
    /// Added to our own environment.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) code: PathBuf,
    pub(crate) interpreter: Interpreter,
    pub(crate) python_path: Vec<PathBuf>,
    /// For the worker's source. It is removed after the last worker has ended.
    pub(crate) scratch: TempDir,
}

impl Launcher {
    pub(crate) fn command(self) -> io::Result<impl Fn() -> Command + Send + use<>> {
        let Self { source, env, code, interpreter, python_path, scratch } = self;
        let worker = scratch.path().join("worker");
        for (path, text) in source {
            let file = worker.join(path);
            fs::create_dir_all(file.parent().unwrap_or(&worker))?;
            fs::write(file, text)?;
        }
        let entry_point = worker.join(source[0].0);
        Ok(move || {
            let _kept = &scratch;
            let mut command = Command::new(interpreter.path());
            command.arg(&entry_point).args(&python_path).current_dir(&code);
            command.envs(env.clone()).env_remove(INSTALLER_VARIABLE);
            command
        })
    }
}
