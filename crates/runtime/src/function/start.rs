//! From code on disk to a function with a worker that has imported it.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use candor_api::{FunctionSpec, quoted};
use candor_provision::{InstallError, Interpreter, InterpreterError, UnpackError};
use tempfile::TempDir;
use tokio::process::Command;

use super::Function;
use super::language::Traits;
use super::missing;
use crate::body::{BodyLimit, Budget};
use crate::frame::MAX_BODY;
use crate::launcher::Launcher;
use crate::log::{Log, relative};
use crate::metrics::{Labels, Meter, Metrics};
use crate::pool::{Limits, Pool};

const QUEUE: usize = 1024;
const WORKERS_VARIABLE: &str = "CANDOR_WORKERS";
const MAX_WORKERS: usize = 64;
/// An import that takes longer is mentioned in the log.
const SLOW_IMPORT: Duration = Duration::from_secs(3);

/// Why a function or a model cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error(transparent)]
    Interpreter(#[from] InterpreterError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("its handler {handler} cannot be loaded:\n{}", with_hint(explanation))]
    Import { handler: String, explanation: String },
    #[error("{what} cannot be loaded:\n{}", with_hint(explanation))]
    Load { what: String, explanation: String },
    #[error("{problem}\n  hint: {fix}")]
    Unit { problem: String, fix: &'static str },
    #[error("its variable {name} is {}; set it to a whole number from 1 to {most}", quoted(value))]
    Setting { name: &'static str, value: String, most: usize },
    #[error("cannot write to the temporary folder: {0}; make room there, or set TMPDIR to another")]
    Scratch(#[from] io::Error),
}

fn with_hint(traceback: &str) -> String {
    let hint = missing::fix(traceback).map(|fix| format!("\n  hint: {fix}"));
    traceback.trim_end().to_owned() + &hint.unwrap_or_default()
}

impl StartError {
    /// What to do, if the code failed to load for want of a package.
    pub fn missing_package_fix(&self) -> Option<String> {
        match self {
            Self::Import { explanation, .. } | Self::Load { explanation, .. } => {
                missing::fix(explanation)
            }
            _ => None,
        }
    }

    /// Whether the function has to change, rather than the machine.
    pub fn is_workload_fault(&self) -> bool {
        match self {
            Self::Unpack(error) => error.is_workload_fault(),
            Self::Interpreter(error) => error.is_workload_fault(),
            Self::Install(error) => error.is_workload_fault(),
            Self::Import { .. } | Self::Load { .. } => true,
            Self::Unit { .. } | Self::Setting { .. } => true,
            Self::Scratch(_) => false,
        }
    }
}

/// A function whose code and dependencies are on disk.
pub(crate) struct Launch<'a> {
    pub(crate) spec: &'a FunctionSpec,
    /// Added to our own environment.
    pub(crate) env: Vec<(String, String)>,
    pub(crate) code: PathBuf,
    pub(crate) interpreter: Interpreter,
    pub(crate) python_path: Vec<PathBuf>,
    /// For the worker's source. It is removed after the last worker has ended.
    pub(crate) scratch: TempDir,
}

impl Launch<'_> {
    pub(crate) async fn start(
        self,
        metrics: Arc<Metrics>,
        labels: Labels,
        log: &Log,
    ) -> Result<Function, StartError> {
        let traits = Traits::of(self.interpreter.language());
        let (variable, unit, default) = traits.body_limit;
        let bytes = self.setting(variable, MAX_BODY / unit)?.unwrap_or(default) * unit;
        let limits = Limits {
            timeout: self.spec.timeout(),
            advice: "Raise the function's timeout if the handler needs longer",
            abandoned: Duration::MAX,
            patience: traits.patience,
            workers: self.setting(WORKERS_VARIABLE, MAX_WORKERS)?.unwrap_or(traits.workers),
            calls_per_worker: traits.calls_per_worker,
            queue: QUEUE,
        };
        let (spec, code) = (self.spec, self.code.clone());
        let language = self.interpreter.language();
        let command = metrics.watch(self.command(traits)?, language, &labels, log);
        let mut starting = pin!(Pool::start(command, limits, log.relative_to(&code)));
        let started = match tokio::time::timeout(SLOW_IMPORT, &mut starting).await {
            Ok(started) => started,
            Err(_) => {
                log.progress(format!(
                    "still importing {} after {SLOW_IMPORT:?}; code outside the handler must return before it can serve",
                    spec.module()
                ));
                starting.await
            }
        };
        let pool = started.map_err(|why| StartError::Import {
            handler: spec.handler.clone(),
            explanation: relative(&why, &code),
        })?;
        let method_prefix =
            if traits.labels_module { format!("{}-", spec.module()) } else { String::new() };
        Ok(Function {
            traits,
            pool,
            body_limit: BodyLimit { bytes, variable },
            budget: Budget::new(bytes),
            meter: Meter::new(Arc::clone(&metrics), labels, method_prefix),
            metrics,
            log: log.clone(),
        })
    }

    fn setting(&self, name: &'static str, most: usize) -> Result<Option<usize>, StartError> {
        let own = self.env.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.clone());
        let Some(value) = own.or_else(|| std::env::var(name).ok()) else { return Ok(None) };
        match value.trim().parse() {
            Ok(number) if (1..=most).contains(&number) => Ok(Some(number)),
            _ => Err(StartError::Setting { name, value, most }),
        }
    }

    fn command(self, traits: &Traits) -> io::Result<impl Fn() -> Command + Send + use<>> {
        let Self { env, code, interpreter, python_path, scratch, .. } = self;
        Launcher { source: traits.worker, env, code, interpreter, python_path, scratch }.command()
    }
}
