//! A model's dependencies: its `requirements.txt`, and then what its server needs besides.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use candor_api::{Language, Runtime};
use candor_provision::diagnosis::Cause;
use candor_provision::{InstallError, Interpreter, cache_dir};
use reqwest::Url;
use serde::Deserialize;
use tempfile::{NamedTempFile, TempDir};
use tokio::process::Command;

use super::files::REQUIREMENTS;
use super::needs::{Additions, Provided, SELDON_CORE, Saved, additions};
use super::settings::{Server, Settings};
use crate::StartError;
use crate::log::Log;

const INDEX_OPTIONS: [&str; 4] = ["-i", "--index-url", "--extra-index-url", "--trusted-host"];
const INSPECTION: &str = include_str!("../../workers/python/candor_worker/model/inspection.py");
const CONSTRAINT_VARIABLE: &str = "PIP_CONSTRAINT";
/// An old release has no wheel for a new Python, and building it fails only after minutes.
const ONLY_WHEELS: &str = "--only-binary scikit-learn,xgboost,xgboost-cpu,numpy,scipy";

/// A Python with all that a model needs.
pub(super) struct Installed {
    pub(super) interpreter: Interpreter,
    pub(super) python_path: Vec<PathBuf>,
    pub(super) scratch: TempDir,
    pub(super) uses_seldon_core: bool,
    /// For the worker.
    pub(super) env: Vec<(String, String)>,
}

/// What `inspection.py` prints.
#[derive(Deserialize)]
struct Inspection {
    saved: Saved,
    /// The modules that the class imports, or that the saved model refers to.
    uses: BTreeSet<String>,
    /// The folder of each module that the interpreter has.
    present: BTreeMap<String, PathBuf>,
}

impl Installed {
    pub(super) async fn new(
        settings: &Settings,
        env: &[(String, String)],
        log: &Log,
    ) -> Result<Self, StartError> {
        let runtime = Runtime { language: Language::Python, version: None };
        let interpreter = Interpreter::find(&runtime, &|notice| log.notice(notice)).await?;
        // The cache is the one folder that is sure to be writable.
        fs::create_dir_all(cache_dir())?;
        let scratch = tempfile::tempdir_in(cache_dir().canonicalize()?)?;

        let mut inspection = inspect(settings, &interpreter, env, scratch.path()).await?;
        let needed = needed(settings, &inspection);
        if !settings.checks_version {
            inspection.saved = Saved::default();
        }
        let Inspection { saved, present, .. } = &inspection;
        let installer = Installer { interpreter: &interpreter, saved, log };
        let env = constrained(env, &saved.constraints())?;
        let mut python_path = installer.install(&settings.folder, &env).await?;

        let own = python_path.iter().map(|folder| modules(folder));
        let own = own.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect();
        let version = |module, folder| modules(folder).ok()?.remove(module)?;
        let present = present.iter().map(|(it, folder)| (it.clone(), version(it, folder)));
        let Additions { packages, numpy, seldon_core } =
            additions(&needed, saved, &own, &present.collect());

        let options = index_options(&settings.folder)?;
        if !packages.is_empty() {
            log.progress(format!("adding {}, which no {REQUIREMENTS} lists", packages.join(", ")));
            // What is installed comes first on the path, so what is added has to work with it.
            let mut pins = pins(&python_path)?;
            pins.extend(numpy.map(|version| format!("numpy=={version}")));
            let lines = [&options, "--constraint installed.txt", &packages.join("\n")];
            let folder = write_requirements(scratch.path(), "added", &lines)?;
            fs::write(folder.join("installed.txt"), pins.join("\n"))?;
            python_path.extend(installer.install(&folder, &env).await?);
        }
        let mut worker_env = Vec::new();
        if seldon_core {
            log.progress(format!("adding {SELDON_CORE}, which the class imports"));
            let folder = write_requirements(scratch.path(), "seldon", &[&options, SELDON_CORE])?;
            let alone = [&env[..], &[variable("PIP_NO_DEPS", "1")]].concat();
            python_path.extend(installer.install(&folder, &alone).await?);
            // Only so does a current protobuf accept the code that was generated for it.
            worker_env.push(variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python"));
        }
        let uses_seldon_core = needed.contains("seldon_core");
        Ok(Self { interpreter, python_path, scratch, uses_seldon_core, env: worker_env })
    }
}

struct Installer<'a> {
    interpreter: &'a Interpreter,
    saved: &'a Saved,
    log: &'a Log,
}

impl Installer<'_> {
    /// Returns the folders for `sys.path`.
    async fn install(
        &self,
        folder: &Path,
        env: &[(String, String)],
    ) -> Result<Vec<PathBuf>, StartError> {
        let (cache, report) = (cache_dir(), |notice| self.log.notice(notice));
        match candor_provision::install(self.interpreter, folder, env, &cache, &report).await {
            Ok(installed) => Ok(installed.python_path().to_vec()),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: InstallError) -> StartError {
        match (self.saved.describe(), error.cause()) {
            (Some(saved), Cause::Conflict | Cause::NotFound) => StartError::Unit {
                problem: format!(
                    "{saved} saved the model, and another version may answer wrongly with it. \
                     For that version, on {}:\n  {error}",
                    self.interpreter
                ),
                fix: "allow that version in requirements.txt, use a Python that it was released \
                      for, or save the model again",
            },
            _ => error.into(),
        }
    }
}

async fn inspect(
    settings: &Settings,
    interpreter: &Interpreter,
    env: &[(String, String)],
    scratch: &Path,
) -> Result<Inspection, StartError> {
    let file = settings.server.file().map(|file| settings.folder.join(file)).unwrap_or_default();
    let mut command = Command::new(interpreter.path());
    // An empty working directory holds no file that could pass for a module.
    command.args(["-c", INSPECTION]).current_dir(scratch);
    command.arg(&settings.folder).arg(file).arg(settings.server.name());
    let output = command.envs(env.iter().cloned()).kill_on_drop(true).output().await?;
    let report = output.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next();
    serde_json::from_slice(report.unwrap_or_default()).map_err(|_| {
        let errors = String::from_utf8_lossy(&output.stderr);
        let cause = errors.lines().last().map_or_else(|| output.status.to_string(), str::to_owned);
        let explanation = format!("its files cannot be read: {cause}");
        StartError::Load { what: settings.subject(), explanation }
    })
}

fn needed(settings: &Settings, inspection: &Inspection) -> BTreeSet<&'static str> {
    let uses = |module| inspection.uses.contains(module);
    let is_sklearn = matches!(settings.server, Server::Sklearn(_));
    let is_class = settings.server.file().is_none();
    let all = [
        ("numpy", settings.wants_numpy),
        (
            "pandas",
            (settings.wants_numpy && settings.wants_pandas) || (!is_class && uses("pandas")),
        ),
        ("sklearn", is_sklearn || (is_class && inspection.saved.has_sklearn())),
        ("joblib", is_sklearn),
        (
            "xgboost",
            matches!(settings.server, Server::Xgboost(_)) || (is_sklearn && uses("xgboost")),
        ),
        ("yaml", settings.wants_yaml),
        ("seldon_core", uses("seldon_core") && !settings.folder.join("seldon_core").is_dir()),
    ];
    all.into_iter().filter_map(|(module, is_needed)| is_needed.then_some(module)).collect()
}

fn variable(name: &str, value: &str) -> (String, String) {
    (name.to_owned(), value.to_owned())
}

/// The file is named by its content, since the variable is part of the key of what is installed.
fn constrained(env: &[(String, String)], lines: &[String]) -> io::Result<Vec<(String, String)>> {
    if lines.is_empty() {
        return Ok(env.to_vec());
    }
    let folder = cache_dir().canonicalize()?.join("constraints");
    fs::create_dir_all(&folder)?;
    let path = folder.join(lines.join("_").replace("==", "-").replace(['<', '*'], "~"));
    let file = NamedTempFile::new_in(&folder)?;
    fs::write(&file, format!("{ONLY_WHEELS}\n{}\n", lines.join("\n")))?;
    file.persist(&path)?;
    // pip splits the variable at spaces, which an address escapes.
    let address = Url::from_file_path(&path).map_err(|()| io::ErrorKind::InvalidFilename)?;
    let own = env.iter().rfind(|(name, _)| name == CONSTRAINT_VARIABLE).map(|it| it.1.clone());
    let own = own.or_else(|| std::env::var(CONSTRAINT_VARIABLE).ok()).unwrap_or_default();
    Ok([env, &[variable(CONSTRAINT_VARIABLE, format!("{own} {address}").trim())]].concat())
}

fn write_requirements(scratch: &Path, name: &str, lines: &[&str]) -> io::Result<PathBuf> {
    let folder = scratch.join(name);
    fs::create_dir(&folder)?;
    fs::write(folder.join(REQUIREMENTS), lines.join("\n"))?;
    Ok(folder)
}

/// The name and version of each package in a folder.
fn releases(folder: &Path) -> io::Result<Vec<(String, String)>> {
    let mut releases = Vec::new();
    if folder.exists() {
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let name = name.to_string_lossy();
            // Debian and conda have the older form, which may name the Python after the version.
            let release = name.strip_suffix(".dist-info").or(name.strip_suffix(".egg-info"));
            let mut parts = release.into_iter().flat_map(|it| it.split('-')).map(str::to_owned);
            releases.extend(parts.next().zip(parts.next()));
        }
    }
    releases.sort();
    Ok(releases)
}

fn modules(folder: &Path) -> io::Result<Provided> {
    let module = |package: String| match package.to_lowercase().as_str() {
        "scikit_learn" => "sklearn".to_owned(),
        "xgboost_cpu" => "xgboost".to_owned(),
        "pyyaml" => "yaml".to_owned(),
        same => same.to_owned(),
    };
    Ok(releases(folder)?.into_iter().map(|(name, version)| (module(name), Some(version))).collect())
}

fn pins(path: &[PathBuf]) -> io::Result<Vec<String>> {
    let releases = path.iter().map(|folder| releases(folder)).collect::<io::Result<Vec<_>>>()?;
    Ok(releases.concat().iter().map(|(name, version)| format!("{name}=={version}")).collect())
}

/// What is added comes from the index that the model names.
fn index_options(folder: &Path) -> io::Result<String> {
    let file = folder.join(REQUIREMENTS);
    let bytes = if file.exists() { fs::read(file)? } else { Vec::new() };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let is_option = |line: &&str| INDEX_OPTIONS.iter().any(|option| line.starts_with(option));
    Ok(text.lines().map(str::trim).filter(is_option).collect::<Vec<_>>().join("\n"))
}
