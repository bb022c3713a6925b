//! Chooses a project's files, and zips them.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::{Problem, checksum, quoted};
use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;
use zip::ZipArchive;
use zip::result::ZipError;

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
    folder: &'a Path,
    settings: Option<&'a Node>,
    /// By the function's own `package`, if it has one. A failure is kept too, and so reported once.
    built: HashMap<Option<Span>, Option<Package>>,
}

impl<'a> Packager<'a> {
    pub(super) fn new(folder: &'a Path, settings: Option<&'a Node>) -> Self {
        Self { folder, settings, built: HashMap::new() }
    }

    pub(super) fn package(&mut self, function: &Node, report: &mut Report) -> Option<&Package> {
        let (folder, own) = (self.folder, function.get("package"));
        let scopes: Vec<_> = self.settings.into_iter().chain(own).collect();
        let build = || {
            let artifact =
                scopes.iter().rev().find_map(|scope| scope.get("artifact").or(scope.get("path")));
            let at = artifact.or(own).or(self.settings).unwrap_or(function);
            let package = match artifact.and_then(Node::text) {
                Some(path) => read_artifact(&folder.join(path)),
                None => pack(folder, &rules(&scopes, report)),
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

struct Rule {
    pattern: GlobMatcher,
    includes: bool,
}

fn rules(scopes: &[&Node], report: &mut Report) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (key, includes) in [("exclude", false), ("include", true), ("patterns", true)] {
        for item in scopes.iter().filter_map(|scope| scope.get(key)).flat_map(Node::items) {
            let text = item.text().unwrap_or_default();
            let (text, includes) =
                text.strip_prefix('!').map_or((text, includes), |text| (text, !includes));
            let text = text.trim_start_matches("./").trim_matches('/');
            match GlobBuilder::new(text).literal_separator(true).build() {
                Ok(glob) => rules.push(Rule { pattern: glob.compile_matcher(), includes }),
                Err(cause) => report
                    .at(item, error(cause).hint("write a pattern such as `tests/**` or `**/*.md`")),
            }
        }
    }
    rules
}

/// The last rule that matches a path, or a folder above it, decides.
fn is_excluded(path: &Path, rules: &[Rule]) -> bool {
    let matches =
        |rule: &&Rule| path.ancestors().any(|part| part != "" && rule.pattern.is_match(part));
    rules.iter().rfind(matches).is_some_and(|rule| !rule.includes)
}

/// The files to ship, relative to the folder and in the order of their names.
fn select(folder: &Path, rules: &[Rule]) -> Result<Vec<PathBuf>, Problem> {
    let may_include_again = rules.iter().any(|rule| rule.includes);
    let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
    let is_left_out = |path: &Path, is_folder: bool| {
        let name = relative(path);
        files::is_tooling(path, is_folder)
            || (path.ends_with(NODE_MODULES) && path.with_file_name("package.json").exists())
            || PROJECT_FILES.iter().any(|project| name == **project)
            || (!(is_folder && may_include_again) && is_excluded(&name, rules))
    };
    let mut selected = Vec::new();
    let walk = WalkDir::new(folder).follow_links(true).min_depth(1).sort_by_file_name();
    for entry in walk
        .into_iter()
        .filter_entry(|entry| !is_left_out(entry.path(), entry.file_type().is_dir()))
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() => selected.push(relative(entry.path())),
            Ok(_) => {}
            // Such as the dangling link with which an editor locks a file.
            Err(cause) if cause.path().is_some_and(|path| is_left_out(path, false)) => {}
            Err(cause) => {
                let path = cause.path().unwrap_or(folder).to_owned();
                return Err(unreadable(path.display(), files::walk_cause(cause)));
            }
        }
        if selected.len() > MAX_FILES {
            return Err(too_large());
        }
    }
    Ok(selected)
}

fn pack(folder: &Path, rules: &[Rule]) -> Result<Package, Problem> {
    let mut contents = Vec::new();
    let mut room = MAX_BYTES;
    // Everything is read first, so that a project past the limit is refused before any slow compression.
    for name in select(folder, rules)? {
        let path = folder.join(&name);
        let entry =
            Entry::read(&path, &name, room).map_err(|cause| unreadable(path.display(), cause))?;
        room = room.checked_sub(entry.bytes.len()).ok_or_else(too_large)?;
        contents.push(entry);
    }
    archive::zip(contents)
        .and_then(Package::new)
        .map_err(|cause| unreadable(folder.display(), cause))
}
