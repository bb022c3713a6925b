//! Python's dependencies: `requirements.txt`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::Job;
use super::entry::{Recipe, ensure};
use super::error::InstallError;
use super::inputs::{Inputs, normalize, read_text};
use super::requirements::{self, FILE, Item};
use crate::blocking;
use crate::diagnosis::Installer;

/// Seconds of silence on a connection before pip reports it and retries.
const SOCKET_TIMEOUT: &str = "20";
const TIMEOUT_VARIABLES: &[&str] = &["PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"];

/// What the requirements files say, taken together.
struct Requirements {
    inputs: Inputs,
    is_empty: bool,
    /// The names that `${NAME}` refers to.
    variables: Vec<String>,
}

/// Returns the folders for `sys.path`.
pub(super) async fn install(job: &Job<'_>) -> Result<Vec<PathBuf>, InstallError> {
    let code_dir = job.code_dir.clone();
    let Requirements { inputs, is_empty, variables } =
        blocking(move || read_requirements(&code_dir)).await?;
    if is_empty {
        return Ok(Vec::new());
    }
    let mut key = job.key("PIP_");
    for name in variables {
        key.add(job.variable(&name).unwrap_or_default());
    }
    let recipe = Recipe { subject: FILE, installer: Installer::Pip, key, inputs };
    Ok(vec![ensure(job, recipe, |entry| pip(job, entry)).await?.join("packages")])
}

fn pip(job: &Job<'_>, entry: &Path) -> Command {
    let mut command = Command::new(job.interpreter.path());
    command.args(["-m", "pip", "install", "--target"]).arg(entry.join("packages"));
    command.args(["--requirement", FILE]);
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
    let mut found =
        Requirements { inputs: Inputs::new(code_dir), is_empty: true, variables: Vec::new() };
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
            found.is_empty &= matches!(item, Item::Index);
            match item {
                Item::Include(name) => pending.push(folder.join(name)),
                Item::Links(name) if folder.join(&name).exists() => {
                    found.inputs.add(&folder.join(name))?;
                }
                Item::Links(name) | Item::Local(name) => found.inputs.add(Path::new(&name))?,
                Item::Index | Item::Other => {}
            }
        }
    }
    Ok(found)
}
