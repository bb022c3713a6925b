//! A model's dependencies: its `requirements.txt`, and then what its server needs besides.

use std::fs;
use std::path::{Path, PathBuf};

use candor_api::{Language, Runtime};
use candor_provision::{Interpreter, cache_dir};
use tempfile::TempDir;
use tokio::process::Command;

use super::settings::{Server, Settings};
use crate::StartError;
use crate::log::Log;

const FILE: &str = "requirements.txt";
const INDEX_OPTIONS: [&str; 4] = ["-i", "--index-url", "--extra-index-url", "--trusted-host"];
/// Prints those of its arguments that can be imported.
const PROBE: &str = "import sys; from importlib.util import find_spec
sys.path = list(filter(None, sys.path))
print(*filter(find_spec, sys.argv[1:]))";

/// A Python with all that a model needs.
pub(super) struct Installed {
    pub(super) interpreter: Interpreter,
    pub(super) python_path: Vec<PathBuf>,
    pub(super) scratch: TempDir,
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
        let python_path = install(settings, &interpreter, env, scratch.path(), log).await?;
        Ok(Self { interpreter, python_path, scratch })
    }
}

/// Returns the folders for `sys.path`.
async fn install(
    settings: &Settings,
    interpreter: &Interpreter,
    env: &[(String, String)],
    scratch: &Path,
    log: &Log,
) -> Result<Vec<PathBuf>, StartError> {
    let (cache, report) = (cache_dir(), |notice| log.notice(notice));
    let own =
        candor_provision::install(interpreter, &settings.folder, env, &cache, &report).await?;
    let mut path = own.python_path().to_vec();

    let mut needed = needed(settings);
    needed.retain(|(module, _)| !path.iter().any(|folder| folder.join(module).is_dir()));
    if !needed.is_empty() {
        // An interpreter that has them, such as the one that trained the model, fits it best.
        let mut probe = Command::new(interpreter.path());
        probe.args(["-c", PROBE]).args(needed.iter().map(|(module, _)| module));
        let present = probe.envs(env.iter().cloned()).kill_on_drop(true).output().await?.stdout;
        let present = String::from_utf8_lossy(&present);
        needed.retain(|(module, _)| !present.split_whitespace().any(|found| found == *module));
    }
    if needed.is_empty() {
        return Ok(path);
    }

    let packages: Vec<_> = needed.iter().map(|(_, package)| *package).collect();
    log.progress(format!("adding {}, which no {FILE} lists", packages.join(", ")));
    let folder = scratch.join("added");
    fs::create_dir(&folder)?;
    fs::write(folder.join("installed.txt"), pins(&path)?.join("\n"))?;
    let options = index_options(&settings.folder)?;
    let lines = [&options, "--constraint installed.txt", &packages.join("\n")];
    fs::write(folder.join(FILE), lines.join("\n"))?;
    let added = candor_provision::install(interpreter, &folder, env, &cache, &report).await?;
    path.extend_from_slice(added.python_path());
    Ok(path)
}

/// Each module, with the package that holds it.
fn needed(settings: &Settings) -> Vec<(&'static str, &'static str)> {
    let is_sklearn = settings.server == Server::Sklearn;
    let all = [
        (settings.wants_numpy, ("numpy", "numpy")),
        (is_sklearn, ("sklearn", "scikit-learn")),
        (is_sklearn, ("joblib", "joblib")),
        (settings.server == Server::Xgboost, ("xgboost", "xgboost")),
        (settings.wants_yaml, ("yaml", "PyYAML")),
    ];
    all.into_iter().filter_map(|(is_needed, names)| is_needed.then_some(names)).collect()
}

/// What is installed comes first on the path, so what is added has to work with those versions.
fn pins(path: &[PathBuf]) -> std::io::Result<Vec<String>> {
    let mut pins = Vec::new();
    for folder in path.iter().filter(|folder| folder.exists()) {
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            let release = name.to_str().and_then(|name| name.strip_suffix(".dist-info"));
            pins.extend(release.map(|release| release.replacen('-', "==", 1)));
        }
    }
    pins.sort();
    Ok(pins)
}

/// What is added comes from the index that the model names.
fn index_options(folder: &Path) -> std::io::Result<String> {
    let file = folder.join(FILE);
    let bytes = if file.exists() { fs::read(file)? } else { Vec::new() };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let is_option = |line: &&str| INDEX_OPTIONS.iter().any(|option| line.starts_with(option));
    Ok(text.lines().map(str::trim).filter(is_option).collect::<Vec<_>>().join("\n"))
}
