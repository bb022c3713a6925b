//! Finds the Python or Node that a function runs on.

mod probe;

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use candor_api::{Language, Runtime};
use rustix::fs::{Access, access};
use tokio::sync::Mutex;

use self::probe::{Identity, identify};
use crate::cache::Key;
use crate::{Notice, Report};

/// The answer for each runtime, so that a project's functions share one search and one warning.
static FOUND: Mutex<BTreeMap<String, Interpreter>> = Mutex::const_new(BTreeMap::new());

/// An installed Python or Node that is known to start.
#[derive(Clone, Debug)]
pub struct Interpreter {
    language: Language,
    identity: Identity,
}

/// No interpreter for the language is installed.
#[derive(Debug, thiserror::Error)]
#[error("cannot find {wanted} on PATH\n{rejected}  hint: install {wanted}, and put it on PATH")]
pub struct InterpreterError {
    wanted: &'static str,
    /// A line for each program that was tried.
    rejected: String,
}

impl InterpreterError {
    /// Always false: the machine is at fault, not the function.
    pub fn is_workload_fault(&self) -> bool {
        false
    }
}

impl Interpreter {
    /// Finds the version that `runtime` asks for, or else the default one with a warning.
    ///
    /// A retired runtime gets the default silently, since validation has warned of it.
    pub async fn find(runtime: &Runtime, report: Report<'_>) -> Result<Self, InterpreterError> {
        let name = runtime.to_string();
        let mut found = FOUND.lock().await;
        if let Some(known) = found.get(&name).filter(|known| known.path().exists()) {
            return Ok(known.clone());
        }
        let language = runtime.language;
        let asked = name.trim_start_matches(char::is_alphabetic);
        let asked = (!runtime.is_retired() && !asked.is_empty()).then_some(asked);
        let interpreter = Self::search(language, asked).await?;
        if asked.is_some_and(|asked| !interpreter.is_version(asked)) {
            report(Notice::Warning(format!(
                "{name} is not on PATH or does not start, so {interpreter} runs in its place ({})",
                interpreter.path().display()
            )));
        }
        found.insert(name, interpreter.clone());
        Ok(interpreter)
    }

    /// The real executable, behind any version manager's shim.
    pub fn path(&self) -> &Path {
        &self.identity.path
    }

    /// The language that it runs.
    pub fn language(&self) -> Language {
        self.language
    }

    /// Adds what installed packages depend on.
    pub(crate) fn add_to(&self, key: &mut Key) {
        let path = self.path().as_os_str().as_encoded_bytes();
        key.add(path).add(self.to_string()).add(&self.identity.platform);
    }

    async fn search(language: Language, asked: Option<&str>) -> Result<Self, InterpreterError> {
        let (stem, defaults, oldest, wanted) = match language {
            Language::Python => ("python", ["python3", "python"], [3, 7, 0], "Python 3.7 or later"),
            Language::Node => ("node", ["node", "nodejs"], [18, 0, 0], "Node 18 or later"),
        };
        let mut rejected = String::new();
        let versioned = asked.map(|version| format!("{stem}{version}"));
        let mut default = None;
        for program in versioned.as_deref().into_iter().chain(defaults) {
            for candidate in on_path(program) {
                let reason = match identify(&candidate, language).await {
                    Ok(identity) if identity.version >= oldest => {
                        let interpreter = Self { language, identity };
                        if asked.is_none_or(|asked| interpreter.is_version(asked)) {
                            return Ok(interpreter);
                        }
                        default.get_or_insert(interpreter);
                        continue;
                    }
                    Ok(identity) => format!("is {}", Self { language, identity }),
                    Err(reason) => reason,
                };
                rejected.push_str(&format!("  {} {reason}\n", candidate.display()));
            }
            if default.is_some() {
                break;
            }
        }
        default.ok_or(InterpreterError { wanted, rejected })
    }

    fn is_version(&self, asked: &str) -> bool {
        asked.split('.').zip(self.identity.version).all(|(asked, have)| asked.parse() == Ok(have))
    }
}

impl std::fmt::Display for Interpreter {
    /// Such as `Python 3.12.1`.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [major, minor, patch] = self.identity.version;
        write!(formatter, "{} {major}.{minor}.{patch}", self.language)
    }
}

/// Each distinct executable of that name, in PATH's order.
fn on_path(program: &str) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter_map(|folder| std::path::absolute(folder.join(program)).ok())
        .filter(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
        .filter(|path| seen.insert(path.canonicalize().ok()))
        .collect()
}
