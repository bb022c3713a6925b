//! Chooses a project's files, and zips them.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::{Problem, checksum, quoted};
use walkdir::WalkDir;
use zip::ZipArchive;
use zip::result::ZipError;

use super::selection::Selection;
use super::{Report, error, warning};
use crate::archive::{self, Entry};
use crate::files::{self, MAX_FILE, NODE_MODULES, PROJECT_FILES};
use crate::node::{Node, Span};
use crate::source;

const MAX_BYTES: usize = 100 << 20;
const MAX_FILES: usize = 10_000;
const EXCLUDE: &str = "leave files out with `package.exclude`";

pub(super) struct Package {
    pub(super) base64: String,
    pub(super) checksum: String,
    archive: ZipArchive<Cursor<std::sync::Arc<[u8]>>>,
    files: Vec<String>,
}

impl Package {
    fn new(zip: Vec<u8>) -> Result<Self, ZipError> {
        let (base64, checksum) = (BASE64_STANDARD.encode(&zip), checksum(&zip));
        let archive = ZipArchive::new(Cursor::new(zip.into()))?;
        let files =
            archive.file_names().map(|name| name.map(String::from)).collect::<Result<_, _>>()?;
        Ok(Self { base64, checksum, archive, files })
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(String::as_str)
    }

    /// The text of a file in the package, which is empty if there is no such file.
    pub(super) fn text_of(&self, name: &str) -> Result<String, Problem> {
        let mut bytes = Vec::new();
        match self.archive.clone().by_name(name) {
            Ok(file) => file
                .take(MAX_FILE as u64 + 1)
                .read_to_end(&mut bytes)
                .map_err(|cause| unreadable(name, cause))?,
            Err(ZipError::FileNotFound) => 0,
            Err(cause) => return Err(unreadable(name, cause)),
        };
        if bytes.len() > MAX_FILE {
            return Err(unreadable(name, format!("it is larger than {} MiB", MAX_FILE >> 20)));
        }
        let not_text =
            |_| error(format!("{name} is not UTF-8 text")).hint("save it with the encoding UTF-8");
        source::decode(&bytes).map(String::from).map_err(not_text)
    }
}

pub(super) struct Packager<'a> {
    pub(super) folder: &'a Path,
    settings: Option<&'a Node>,
    uses_dotenv: bool,
    /// By the function's own `package`, if it has one. A failure is kept too, and so reported once.
    built: HashMap<Option<Span>, Option<Package>>,
}

impl<'a> Packager<'a> {
    pub(super) fn new(folder: &'a Path, project: &'a Node) -> Self {
        let uses_dotenv = super::included::uses_dotenv(project);
        Self { folder, settings: project.get("package"), uses_dotenv, built: HashMap::new() }
    }

    pub(super) fn package(&mut self, function: &Node, report: &mut Report) -> Option<&Package> {
        let (folder, own) = (self.folder, function.get("package"));
        let scopes: Vec<_> = self.settings.into_iter().chain(own).collect();
        let build = || {
            let artifact =
                scopes.iter().rev().find_map(|scope| scope.get("artifact").or(scope.get("path")));
            let at = artifact.or(own).or(self.settings).unwrap_or(function);
            let package = match artifact.and_then(Node::text) {
                Some(path) => {
                    let owner =
                        scopes.iter().rfind(|it| it.get("artifact").or(it.get("path")).is_some());
                    let keys = ["exclude", "include", "patterns"].into_iter();
                    for ignored in keys.filter_map(|key| owner?.get(key)) {
                        let problem = warning(
                            "patterns are ignored, because the artifact is shipped as it is",
                        );
                        report.at(ignored, problem.hint("leave the files out when you build it"));
                    }
                    report.dependencies.push(folder.join(path));
                    read_artifact(&folder.join(path))
                }
                None => {
                    let mut selection = Selection::new(&scopes, self.uses_dotenv, report);
                    let files = select(folder, &mut selection);
                    files
                        .inspect(|files| selection.review(files, report))
                        .and_then(|it| pack(folder, &it))
                }
            };
            let package = package.map_err(|problem| report.at(at, problem)).ok()?;
            for file in package.files().filter(|file| files::is_dotenv(file)) {
                let message = format!(
                    "{} is shipped with the code, where anyone who may read the Function can read it",
                    quoted(file)
                );
                report.at(
                    at,
                    warning(message)
                        .hint("list it in `package.exclude`, and keep secrets in a Secret"),
                );
            }
            Some(package)
        };
        self.built.entry(own.map(|own| own.span)).or_insert_with(build).as_ref()
    }
}

fn unreadable(name: impl Display, cause: impl Display) -> Problem {
    error(format!("cannot package {name}: {cause}"))
        .hint("repair the file, or leave it out with `package.exclude`")
}

fn too_large() -> Problem {
    error(format!("the package has more than {} MiB or {MAX_FILES} files", MAX_BYTES >> 20))
        .hint(EXCLUDE)
}

fn read_artifact(path: &Path) -> Result<Package, Problem> {
    let unusable = |cause: &dyn Display| {
        error(format!("cannot use the artifact {}: {cause}", path.display()))
            .hint("name a zip file, relative to serverless.yml")
    };
    let bytes = files::read(path, MAX_BYTES).map_err(|cause| unusable(&cause))?;
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    Package::new(bytes).map_err(|cause| unusable(&cause))
}

/// The files to ship, relative to the folder and in the order of their names.
fn select(folder: &Path, selection: &mut Selection) -> Result<Vec<String>, Problem> {
    let mut selected = Vec::new();
    let mut walk =
        WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        let (path, kind) = match &entry {
            Ok(entry) => (entry.path(), Some(entry.file_type())),
            Err(cause) => (cause.path().unwrap_or(folder), None),
        };
        let is_folder = kind.is_some_and(|kind| kind.is_dir());
        let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into_owned();
        let is_never_shipped = files::is_tooling(path, is_folder)
            || (path.ends_with(NODE_MODULES) && path.with_file_name("package.json").exists())
            || PROJECT_FILES.contains(&name.as_str());
        let is_wanted = !is_never_shipped
            && if is_folder { selection.enters(&name) } else { selection.ships(&name) };
        let path = path.to_owned();
        match entry {
            Ok(_) if is_folder && !is_wanted => walk.skip_current_dir(),
            // It may be an error, such as the dangling link with which an editor locks a file.
            _ if !is_wanted => {}
            Ok(entry) if entry.file_name().to_str().is_none() => {
                return Err(unreadable(path.display(), "its name is not UTF-8"));
            }
            Ok(entry) if entry.file_type().is_file() => selected.push(name),
            Ok(_) => {}
            Err(cause) => return Err(unreadable(path.display(), files::walk_cause(cause))),
        }
        if selected.len() > MAX_FILES {
            return Err(too_large());
        }
    }
    Ok(selected)
}

fn pack(folder: &Path, files: &[String]) -> Result<Package, Problem> {
    let mut contents = Vec::new();
    let mut room = MAX_BYTES;
    // Everything is read first, so that a project past the limit is refused before any slow compression.
    for name in files.iter().map(Path::new) {
        let path = folder.join(name);
        let entry =
            Entry::read(&path, name, room).map_err(|cause| unreadable(path.display(), cause))?;
        room = room.checked_sub(entry.bytes.len()).ok_or_else(too_large)?;
        contents.push(entry);
    }
    archive::zip(contents)
        .and_then(Package::new)
        .map_err(|cause| unreadable(folder.display(), cause))
}
