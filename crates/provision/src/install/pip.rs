//! Python's dependencies: `requirements.txt`, and Bottle for code that takes it for granted.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tokio::process::Command;
use walkdir::WalkDir;

use super::Job;
use super::entry::{Recipe, ensure};
use super::error::{InstallError, io};
use super::inputs::{Inputs, normalize, read_text};
use super::requirements::{self, FILE, Item};
use crate::blocking;
use crate::diagnosis::Installer;

/// Runs on every Python that we serve; 0.12 needs the `cgi` module, which 3.13 dropped.
const BOTTLE: &str = "bottle>=0.13,<0.14";
/// Seconds of silence on a connection before pip reports it and retries.
const SOCKET_TIMEOUT: &str = "20";
const TIMEOUT_VARIABLES: &[&str] = &["PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"];

/// What the requirements files say, taken together.
struct Requirements {
    inputs: Inputs,
    is_empty: bool,
    index_options: Vec<String>,
    /// The names that `${NAME}` refers to.
    variables: Vec<String>,
}

/// Returns the folders for `sys.path`.
pub(super) async fn install(job: &Job<'_>) -> Result<Vec<PathBuf>, InstallError> {
    let code_dir = job.code_dir.clone();
    let Requirements { inputs, is_empty, mut index_options, variables } =
        blocking(move || read_requirements(&code_dir)).await?;
    let mut key = job.key("PIP_");
    for name in variables {
        let value = job.variable(&name).unwrap_or_default();
        for option in &mut index_options {
            *option = option.replace(&format!("${{{name}}}"), &value);
        }
        key.add(value);
    }

    let mut path = Vec::new();
    if !is_empty {
        let recipe = Recipe { subject: FILE, installer: Installer::Pip, key, inputs };
        let entry = ensure(job, recipe, |entry| pip(job, entry, &["--requirement", FILE])).await?;
        path.push(entry.join("packages"));
    }

    let code_dir = job.code_dir.clone();
    let has_bottle = path.iter().chain([&code_dir]).any(|folder| {
        folder.join("bottle.py").exists() || folder.join("bottle/__init__.py").exists()
    });
    if !has_bottle && blocking(move || any_source_imports_bottle(&code_dir)).await? {
        let mut key = job.key("PIP_");
        key.add(BOTTLE).add(index_options.join("\n"));
        let recipe = Recipe {
            subject: "Bottle (the code imports it)",
            installer: Installer::Pip,
            key,
            inputs: Inputs::new(&job.code_dir),
        };
        let arguments: Vec<_> = index_options.iter().map(String::as_str).chain([BOTTLE]).collect();
        path.push(ensure(job, recipe, |entry| pip(job, entry, &arguments)).await?.join("packages"));
    }
    Ok(path)
}

fn pip(job: &Job<'_>, entry: &Path, what: &[&str]) -> Command {
    let mut command = Command::new(job.interpreter.path());
    command.args(["-m", "pip", "install", "--target"]).arg(entry.join("packages")).args(what);
    // As variables, these reach the pip that installs build tools, and old pips skip unknown ones.
    command.envs([
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
        ("PIP_NO_INPUT", "1"),
        ("PIP_PROGRESS_BAR", "off"),
        ("PIP_REQUIRE_VIRTUALENV", "0"),
        ("PIP_ROOT_USER_ACTION", "ignore"),
        ("PIP_USER", "0"),
        ("PYTHONUNBUFFERED", "1"),
    ]);
    let timeout = job.own_variable(TIMEOUT_VARIABLES).unwrap_or(SOCKET_TIMEOUT);
    command.envs(TIMEOUT_VARIABLES.iter().map(|name| (name, timeout)));
    command
}

fn read_requirements(code_dir: &Path) -> Result<Requirements, InstallError> {
    let mut found = Requirements {
        inputs: Inputs::new(code_dir),
        is_empty: true,
        index_options: Vec::new(),
        variables: Vec::new(),
    };
    let mut seen = HashSet::new();
    let mut pending = vec![code_dir.join(FILE)];
    while let Some(file) = pending.pop() {
        if !seen.insert(normalize(&file)) {
            continue;
        }
        let Some(text) = read_text(&file)? else { continue };
        found.inputs.add_list(&file)?;
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        found.variables.extend(names.map(String::from));
        let folder = file.parent().unwrap_or(code_dir);
        for item in requirements::parse(&text) {
            found.is_empty &= matches!(item, Item::Index(..));
            match item {
                Item::Include(name) => pending.push(folder.join(name)),
                Item::Links(name) if folder.join(&name).exists() => {
                    found.inputs.add(&folder.join(name))?;
                }
                Item::Links(name) | Item::Local(name) => found.inputs.add(Path::new(&name))?,
                Item::Index(option, value) => found.index_options.extend([option.into(), value]),
                Item::Other => {}
            }
        }
    }
    Ok(found)
}

fn any_source_imports_bottle(code_dir: &Path) -> Result<bool, InstallError> {
    // Packages in a virtual environment may import Bottle for the sake of those who use it.
    let is_own =
        |folder: &Path| !folder.join("pyvenv.cfg").exists() && !folder.ends_with("node_modules");
    let walk = WalkDir::new(code_dir).into_iter();
    for found in walk.filter_entry(|found| !found.file_type().is_dir() || is_own(found.path())) {
        let path = found.map_err(io("read", code_dir))?.into_path();
        if path.extension().is_some_and(|extension| extension == "py")
            && path.is_file()
            && read_text(&path)?.is_some_and(|source| imports_bottle(&source))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn imports_bottle(source: &str) -> bool {
    let is_bottle = |name: &str| name.split([' ', '\t', '.']).next() == Some("bottle");
    source.contains("bottle")
        && source
            .lines()
            .flat_map(|line| line.split('#').next().unwrap_or(line).split([';', ':']))
            .any(|statement| match statement.trim().split_once([' ', '\t']) {
                Some(("from", rest)) => is_bottle(rest.trim()) && rest.contains("import"),
                Some(("import", names)) => names.split(',').map(str::trim).any(is_bottle),
                _ => false,
            })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bottle_imports() {
        for (source, imports) in [
            ("import bottle\r\n", true),
            ("import os, bottle as b", true),
            ("def f():\n\tfrom bottle import HTTPResponse", true),
            ("import os; import bottle", true),
            ("import bottleneck", false),
            ("# import bottle", false),
            ("from shelf import bottle", false),
            ("from .bottle import cork", false),
        ] {
            assert_eq!(imports_bottle(source), imports, "{source}");
        }
    }
}
