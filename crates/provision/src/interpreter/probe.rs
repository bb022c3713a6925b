//! Asks a program on PATH which interpreter it really is, and remembers the answer on disk.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use candor_api::Language;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::blocking;
use crate::cache::{Key, cache_dir};
use crate::diagnosis::redact;

const TIMEOUT: Duration = Duration::from_secs(20);

// Both also parse on versions too old to serve, so that those are refused by their number.
const PYTHON: &str = "import json, sys, sysconfig; print(json.dumps({'path': sys.executable, \
    'version': list(sys.version_info[:3]), \
    'platform': '%s %s' % (sysconfig.get_platform(), sysconfig.get_config_var('SOABI'))}))";
const NODE: &str = "JSON.stringify({path: process.execPath, \
    version: process.versions.node.split('.', 3).map(function (n) { return parseInt(n) }), \
    platform: [process.platform, process.arch, process.versions.modules].join(' ')})";

/// Starts of the variables that steer a version manager's shim.
const VARIABLES: &[&str] =
    &["PATH", "HOME", "PYENV_", "NODENV_", "ASDF_", "MISE_", "VOLTA_", "CONDA_", "DEVELOPER_DIR"];
/// Files that steer a shim from the current folder or any above it.
const PROJECT_FILES: &[&str] = &[
    ".python-version",
    ".node-version",
    ".nvmrc",
    ".tool-versions",
    "mise.toml",
    ".mise.toml",
    "mise.local.toml",
    "package.json",
];
/// What changes under a version manager's root when a version is installed or made the default.
const MANAGER_FILES: &[&str] =
    &["version", "versions", "installs/python", "installs/nodejs", "tools/user/platform.json"];
const HOME_FILES: &[&str] = &[".tool-versions", ".config/mise/config.toml"];

/// What an interpreter says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) path: PathBuf,
    pub(super) version: [u32; 3],
    pub(super) platform: String,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Works {
        identity: Identity,
        stamp: String,
    },
    /// A shim with no such version selected.
    Absent(String),
}

/// Who `candidate` is, or why it does not work.
pub(super) async fn identify(candidate: &Path, language: Language) -> Result<Identity, String> {
    let owned = candidate.to_owned();
    let (record, known) = blocking(move || {
        let record = cache_dir().join("interpreters").join(key(&owned));
        let known = recall(&record);
        (record, known)
    })
    .await;
    let answer = match known {
        Some(answer) => answer,
        None => {
            let answer = ask(candidate, language).await?;
            blocking(move || {
                // A read-only cache costs only another probe at the next start.
                _ = remember(&record, &answer);
                answer
            })
            .await
        }
    };
    match answer {
        Answer::Works { identity, .. } => Ok(identity),
        Answer::Absent(reason) => Err(reason),
    }
}

/// An `Err` may be passing, and so is not remembered.
async fn ask(candidate: &Path, language: Language) -> Result<Answer, String> {
    let mut command = Command::new(candidate);
    match language {
        // -I, or a json.py in the current folder would be imported.
        Language::Python => command.args(["-I", "-c", PYTHON]),
        Language::Node => command.args(["-p", NODE]).env_remove("NODE_OPTIONS"),
    };
    let output =
        tokio::time::timeout(TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await
            .map_err(|_| format!("did not tell its version within {TIMEOUT:?}"))?
            .map_err(|error| format!("cannot be started: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let reason = format!("fails ({}): {}", output.status, stderr.lines().next().unwrap_or(""));
        // A missing shared library also exits 127, but installing it would not change the key.
        let is_absent =
            matches!(output.status.code(), Some(126 | 127)) && !stderr.contains("librar");
        return if is_absent { Ok(Answer::Absent(redact(&reason))) } else { Err(redact(&reason)) };
    }
    let identity: Identity = String::from_utf8_lossy(&output.stdout)
        .lines()
        .find_map(|line| serde_json::from_str(line).ok())
        .ok_or("does not tell its version")?;
    Ok(Answer::Works { stamp: stamp(&identity.path), identity })
}

fn recall(record: &Path) -> Option<Answer> {
    let answer = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
    match &answer {
        Answer::Works { identity, stamp: then } if stamp(&identity.path) != *then => None,
        _ => Some(answer),
    }
}

fn remember(record: &Path, answer: &Answer) -> io::Result<()> {
    let folder = record.parent().unwrap_or(record);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(answer)?)?;
    file.persist(record)?;
    Ok(())
}

/// Digests all that decides which interpreter `candidate` starts.
fn key(candidate: &Path) -> String {
    let mut key = Key::default();
    let mut variables: Vec<_> = env::vars_os()
        .filter(|(name, _)| {
            VARIABLES.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        })
        .collect();
    variables.sort();
    for (name, value) in variables {
        key.add(name.as_bytes()).add(value.as_bytes());
    }
    let current = env::current_dir().unwrap_or_default();
    let home = env::home_dir().unwrap_or_default();
    let places = current
        .ancestors()
        .map(|folder| (folder, PROJECT_FILES))
        .chain(candidate.ancestors().nth(2).map(|root| (root, MANAGER_FILES)))
        .chain([(home.as_path(), HOME_FILES)]);
    let files = places.flat_map(|(folder, names)| names.iter().map(|name| folder.join(name)));
    for file in files.chain([candidate.to_owned()]).filter(|file| file.exists()) {
        key.add(file.as_os_str().as_bytes()).add(stamp(&file));
    }
    key.finish()
}

/// Changes when the file, or what it links to, is edited, replaced or removed.
fn stamp(path: &Path) -> String {
    fs::metadata(path).map_or_else(
        |error| error.kind().to_string(),
        |file| format!("{} {} {}.{}", file.ino(), file.len(), file.mtime(), file.mtime_nsec()),
    )
}
