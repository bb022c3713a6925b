//! Finds and reads the files that a path stands for.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::{LoadError, kustomize};

pub(crate) const STDIN: &str = "-";
pub(crate) const MAX_FILE: usize = 32 << 20;
pub(crate) const PROJECT_FILES: [&str; 3] =
    ["serverless.yml", "serverless.yaml", "serverless.json"];
pub(crate) const NODE_MODULES: &str = "node_modules";

/// Whether a path inside a project is left by tools, and so is no reason to load the project again.
pub fn is_ignored(relative_path: &Path) -> bool {
    relative_path.iter().any(|name| name == NODE_MODULES || is_litter(&name.to_string_lossy()))
}

fn is_litter(name: &str) -> bool {
    const NAMES: [&str; 15] = [
        ".git",
        ".hg",
        ".svn",
        ".serverless",
        "__pycache__",
        ".venv",
        ".tox",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".idea",
        ".vscode",
        ".DS_Store",
        "Thumbs.db",
        // Vim writes this file to test a folder.
        "4913",
    ];
    const ENDINGS: [&str; 7] =
        ["~", ".swp", ".swo", ".swx", ".pyc", "___jb_tmp___", "___jb_old___"];
    NAMES.contains(&name)
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.starts_with(".#")
        || name.starts_with("._")
        || (name.starts_with('#') && name.ends_with('#'))
}

/// Whether a file or folder belongs to tools rather than to its author.
pub(crate) fn is_tooling(path: &Path, is_folder: bool) -> bool {
    path.file_name().is_some_and(|name| is_litter(&name.to_string_lossy()))
        || (is_folder && path.join("pyvenv.cfg").exists())
}

/// Whether a file is one in which people keep secrets.
pub(crate) fn is_dotenv(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    name == ".env"
        || name
            .strip_prefix(".env.")
            .is_some_and(|rest| !matches!(rest, "example" | "sample" | "template"))
}

/// The project files, kustomizations and possible manifests in a folder and below, in the order of their names.
pub(crate) fn find(folder: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name();
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        entry.depth() == 0
            || !(is_hidden
                || name == NODE_MODULES
                || is_tooling(entry.path(), entry.file_type().is_dir()))
    };
    let mut found = Vec::new();
    let mut entries = WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_wanted);
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|error| {
            let path = error.path().unwrap_or(folder).to_owned();
            LoadError { path, cause: walk_cause(error) }
        })?;
        let path = entry.path();
        if path.is_dir() {
            let project =
                PROJECT_FILES.iter().map(|name| path.join(name)).find(|file| file.is_file());
            let project = project.or_else(|| kustomize::find_in(path));
            // A link to a folder is not entered, so there is nothing to skip.
            if project.is_some() && (entry.depth() == 0 || entry.file_type().is_dir()) {
                entries.skip_current_dir();
            }
            found.extend(project);
        } else if has_manifest_suffix(path) && (path.is_file() || !path.exists()) {
            found.push(entry.into_path());
        }
    }
    Ok(found)
}

pub(crate) fn walk_cause(error: walkdir::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|| io::Error::other("it links to a folder that it is in"))
}

pub(crate) fn is_code(path: &Path) -> bool {
    path.extension().is_some_and(|it| ["py", "js", "mjs", "cjs"].iter().any(|known| it == *known))
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

pub(crate) fn has_manifest_suffix(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| {
        ["yaml", "yml", "json"].iter().any(|known| suffix.eq_ignore_ascii_case(known))
    })
}

/// Reads a file or standard input, but no more than one byte past `limit`.
pub(crate) fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let from: Box<dyn Read> =
        if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    from.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
