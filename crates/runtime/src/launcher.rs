//! Puts a worker's source on disk, and makes the command that starts it.

use std::path::PathBuf;
use std::{fs, io};

use candor_provision::Interpreter;
use tempfile::TempDir;
use tokio::process::Command;

use crate::pod::INSTALLER_VARIABLE;

/// A worker's program, with the packages that it hands to users' code.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    entry_point: &'static str,
    files: Files,
}

/// Paths with their contents, as `build.rs` lists them.
type Files = &'static [(&'static str, &'static [u8])];

static PYTHON: Files = include!(concat!(env!("OUT_DIR"), "/python.rs"));
static NODE: Files = include!(concat!(env!("OUT_DIR"), "/node.rs"));

pub(crate) const PYTHON_FUNCTION: Source = Source { entry_point: "start.py", files: PYTHON };
pub(crate) const PYTHON_MODEL: Source = Source { entry_point: "start_model.py", files: PYTHON };
pub(crate) const NODE_FUNCTION: Source = Source { entry_point: "start.cjs", files: NODE };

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
        for (path, bytes) in source.files {
            let file = worker.join(path);
            fs::create_dir_all(file.parent().unwrap_or(&worker))?;
            fs::write(file, bytes)?;
        }
        let entry_point = worker.join(source.entry_point);
        Ok(move || {
            let _kept = &scratch;
            let mut command = Command::new(interpreter.path());
            command.arg(&entry_point).args(&python_path).current_dir(&code);
            command.envs(env.clone()).env_remove(INSTALLER_VARIABLE);
            command
        })
    }
}
