//! Node's dependencies: `package.json`, installed in the cache and linked into the code.

mod production;

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::symlink;
use std::path::{Component, Path};
use std::{env, fs};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::process::Command;

use self::production::PREPARE_SCRIPTS;
use super::Job;
use super::entry::{Recipe, ensure};
use super::error::{Failure, InstallError, io};
use super::inputs::{Inputs, normalize, read_text};
use crate::diagnosis::{Cause, Installer};
use crate::{Notice, blocking};

pub(super) const FILE: &str = "package.json";

pub(super) const LOCK_FILES: &[&str] = &["package-lock.json", "npm-shrinkwrap.json"];
pub(super) const YARN_LOCK: &str = "yarn.lock";
const INSTALL_SCRIPTS: &[&str] = &["preinstall", "install", "postinstall"];
/// npm 6 did not install peers, and its Node was the one that `engines` of its day ask for.
const AS_NPM_6: &[&str] = &["--legacy-peer-deps", "--no-engine-strict"];
/// In milliseconds. By default npm waits five minutes on a silent connection, and a minute
/// between attempts.
const PATIENCE: &[(&str, &str)] = &[
    ("fetch_timeout", "20000"),
    ("fetch_retry_mintimeout", "1000"),
    ("fetch_retry_maxtimeout", "4000"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Package {
    #[serde(deserialize_with = "versions")]
    dependencies: BTreeMap<String, String>,
    #[serde(deserialize_with = "versions")]
    optional_dependencies: BTreeMap<String, String>,
    #[serde(deserialize_with = "versions")]
    peer_dependencies: BTreeMap<String, String>,
    scripts: Value,
    workspaces: Value,
}

/// npm takes an empty list for no packages.
fn versions<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Null => Ok(BTreeMap::new()),
        Value::Array(list) if list.is_empty() => Ok(BTreeMap::new()),
        other => serde_json::from_value(other).map_err(D::Error::custom),
    }
}

impl Package {
    fn read(folder: &Path) -> Result<Self, InstallError> {
        let text = read_text(&folder.join(FILE))?.filter(|text| !text.trim().is_empty());
        let package = text.map(|text| serde_json::from_str(&text)).transpose();
        Ok(package.map_err(|error| mistake(&error.to_string()))?.unwrap_or_default())
    }

    /// The name and version of each package that the code needs to run.
    fn needs(&self) -> impl Iterator<Item = (&String, &String)> {
        [&self.dependencies, &self.optional_dependencies, &self.peer_dependencies]
            .into_iter()
            .flatten()
    }

    fn has_any_script(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.scripts.get(name).is_some())
    }
}

pub(super) async fn install(job: &Job<'_>) -> Result<(), InstallError> {
    let code_dir = job.code_dir.clone();
    let Some((package, inputs)) = blocking(move || plan(&code_dir)).await? else { return Ok(()) };
    let mut key = job.key("NPM_");
    let settings = kubeless_settings(job);
    for (name, value) in &settings {
        key.add(name).add(value);
    }
    // Both attempts fill one entry, so that the one that fails is not made again.
    let attempt = |inputs, options: &'static [&str]| {
        let recipe = Recipe { subject: FILE, installer: Installer::Npm, key: key.clone(), inputs };
        ensure(job, recipe, |_| npm(job, &settings, options))
    };
    let entry = match attempt(inputs.clone(), &[]).await {
        Err(error) if npm_6_may_succeed(&error, &package, &job.code_dir) => {
            let entry = attempt(blocking(move || as_for_npm_6(inputs)).await?, AS_NPM_6).await?;
            (job.report)(Notice::Warning(format!(
                "{FILE} was installed as npm 6 did it, without peer dependencies, prepare scripts or a check of engines; the usual way gave: {error}"
            )));
            entry
        }
        outcome => outcome?,
    };
    let modules = job.code_dir.join("node_modules");
    blocking(move || link(&package, &entry.join("source/node_modules"), &modules)).await
}

/// Kubeless installed with npm 6, which asked less of a package than later versions do.
fn npm_6_may_succeed(error: &InstallError, package: &Package, code_dir: &Path) -> bool {
    match error.cause() {
        _ if !error.is_workload_fault() => false,
        Cause::Build => package.has_any_script(PREPARE_SCRIPTS),
        cause if cause.is_network() => code_dir.join(YARN_LOCK).exists(),
        _ => true,
    }
}

fn as_for_npm_6(mut inputs: Inputs) -> Result<Inputs, InstallError> {
    inputs.rewrite(|path| path == FILE, production::without_prepare_scripts)?;
    inputs.rewrite(|path| path == YARN_LOCK, production::without_registry_urls)?;
    Ok(inputs)
}

/// What an install reads, or `None` when there is nothing to install.
fn plan(code_dir: &Path) -> Result<Option<(Package, Inputs)>, InstallError> {
    let package = Package::read(code_dir)?;
    let modules = code_dir.join("node_modules");
    let is_shipped = |name: &String| !modules.is_symlink() && is_real(&modules.join(name));
    if package.workspaces.is_null() && package.needs().all(|(name, _)| is_shipped(name)) {
        return Ok(None);
    }
    if let Some((name, _)) = package.needs().find(|(name, _)| !is_plain(Path::new(name))) {
        return Err(mistake(&format!("{name:?} is not a package name")));
    }

    let mut inputs = Inputs::new(code_dir);
    for name in [FILE, ".npmrc"] {
        inputs.add_list(Path::new(name))?;
    }
    for name in LOCK_FILES.iter().chain([&YARN_LOCK]) {
        inputs.add(Path::new(name))?;
    }
    // Scripts and workspaces may read any file.
    if !package.workspaces.is_null()
        || package.has_any_script(INSTALL_SCRIPTS)
        || package.has_any_script(PREPARE_SCRIPTS)
    {
        inputs.add(code_dir)?;
    }
    add_local_packages(code_dir, &mut inputs)?;
    inputs.rewrite(|path| path.ends_with(FILE), production::without_development)?;
    let is_lock = |path: &Path| LOCK_FILES.iter().any(|name| path == *name);
    inputs.rewrite(is_lock, production::without_development_pins)?;
    Ok(Some((package, inputs)))
}

fn add_local_packages(code_dir: &Path, inputs: &mut Inputs) -> Result<(), InstallError> {
    let root = normalize(code_dir);
    let mut seen = HashSet::new();
    let mut pending = vec![root.clone()];
    while let Some(folder) = pending.pop() {
        let package = Package::read(&folder)?;
        for (name, version) in package.needs() {
            let Some(location) = local_path(version) else { continue };
            let path = normalize(&folder.join(location));
            if !path.exists() || (location.is_relative() && !path.starts_with(&root)) {
                // npm would make a dangling link and report success.
                return Err(mistake(&format!(
                    "{name:?} points to {location:?}, which is not among the function's files"
                )));
            }
            if seen.insert(path.clone()) {
                inputs.add(&path)?;
                pending.extend(path.is_dir().then_some(path));
            }
        }
    }
    Ok(())
}

fn local_path(version: &str) -> Option<&Path> {
    let is_bare_path = version.starts_with(['.', '/'])
        || (!version.contains(':') && [".tgz", ".tar.gz"].iter().any(|end| version.ends_with(end)));
    version.strip_prefix("file:").or(is_bare_path.then_some(version)).map(Path::new)
}

/// npm's settings for the variables that Kubeless's installer reads.
fn kubeless_settings(job: &Job<'_>) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    if let Some(registry) = job.variable("NPM_REGISTRY") {
        let scope = job.variable("NPM_SCOPE");
        let scope = scope.map(|scope| format!("@{}:", scope.trim_matches(['@', ':'])));
        settings.push((format!("{}registry", scope.unwrap_or_default()), registry));
    }
    for line in job.variable("NPM_CONFIG_EXTRA").unwrap_or_default().lines().map(str::trim) {
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            let (name, value) = line.split_once(['=', ' ']).unwrap_or((line, "true"));
            settings.push((name.into(), value.trim_start_matches([' ', '=']).into()));
        }
    }
    settings
}

fn npm(job: &Job<'_>, settings: &[(String, String)], options: &[&str]) -> Command {
    let mut command = Command::new("npm");
    // Without a prefix, npm looks for a workspace in the folders above.
    command.args(["install", "--prefix=.", "--omit=dev", "--no-audit", "--no-fund"]);
    command.args(["--loglevel=http", "--no-color", "--no-progress", "--no-update-notifier"]);
    command.args(options);
    // npm and install scripts must run on the Node that the function will.
    let path = job.variable("PATH").unwrap_or_default();
    let folders = job.interpreter.path().parent().map(Path::to_owned).into_iter();
    if let Ok(path) = env::join_paths(folders.chain(env::split_paths(&path))) {
        command.env("PATH", path);
    }
    let patience = PATIENCE.iter().map(|&(name, default)| {
        (name, job.own_variable(&[&format!("npm_config_{name}")]).unwrap_or(default))
    });
    // Variables keep tokens off the disk and out of the process list.
    for (name, value) in patience.chain(settings.iter().map(|(n, v)| (n.as_str(), v.as_str()))) {
        let name = format!("npm_config_{name}");
        command.env_remove(name.to_ascii_uppercase()).env(name, value);
    }
    command
}

/// Makes `modules` a link to `installed`. A real folder is the user's, and gets only the packages
/// that it lacks.
fn link(package: &Package, installed: &Path, modules: &Path) -> Result<(), InstallError> {
    if !is_real(modules) {
        return replace_link(installed, modules);
    }
    for (name, _) in package.needs() {
        let (target, link) = (installed.join(name), modules.join(name));
        if target.exists() && !is_real(&link) {
            replace_link(&target, &link)?;
        }
    }
    Ok(())
}

fn replace_link(target: &Path, link: &Path) -> Result<(), InstallError> {
    let folder = link.parent().unwrap_or(link);
    fs::create_dir_all(folder).map_err(io("create", folder))?;
    // By rename, so that a running worker never finds it missing.
    let fresh = tempfile::Builder::new().make_in(folder, |path| symlink(target, path));
    fresh.map_err(io("create", link))?.persist(link).map_err(io("create", link))?;
    Ok(())
}

/// Whether something other than a symbolic link is there.
fn is_real(path: &Path) -> bool {
    path.exists() && !path.is_symlink()
}

fn is_plain(name: &Path) -> bool {
    name.file_name().is_some() && name.components().all(|step| matches!(step, Component::Normal(_)))
}

fn mistake(problem: &str) -> InstallError {
    Failure::PackageJson(crate::diagnosis::redact(problem)).into()
}
