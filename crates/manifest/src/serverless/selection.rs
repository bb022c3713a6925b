//! Decides by `exclude`, `include` and `patterns` which files are shipped.

use candor_api::{Problem, nearest, quoted};

use super::glob::{Glob, GlobError};
use super::{Report, error, warning};
use crate::node::Node;

/// The Framework leaves these out unless they are included.
const DEFAULT_EXCLUDES: [&str; 4] =
    [".gitignore", "npm-debug.log", "yarn-*.log", ".serverless_plugins/**"];

/// Tools make these, so a fresh checkout lacks them, and a pattern that finds none is no mistake.
const GENERATED: [&str; 22] = [
    ".git",
    ".serverless",
    ".DS_Store",
    ".idea",
    ".vscode",
    ".env",
    ".tox",
    ".pyc",
    ".log",
    ".zip",
    ".egg-info",
    ".nyc_output",
    "node_modules",
    "package-lock.json",
    "yarn.lock",
    "__pycache__",
    "_cache",
    "venv",
    "coverage",
    "dist",
    "build",
    "tmp",
];

pub(super) struct Selection<'a>(Vec<Rule<'a>>);

struct Rule<'a> {
    /// None for a default.
    written: Option<&'a Node>,
    text: String,
    /// A backslash is an escape to the Framework, but on Windows a separator. Both readings count.
    readings: Vec<Glob>,
    includes: bool,
    has_matched: bool,
    /// A file that only the folder above it left out, which the Framework would ship.
    beyond_framework: Option<String>,
}

impl<'a> Selection<'a> {
    /// `scopes` are the project's `package`, and then the function's.
    pub(super) fn new(scopes: &[&'a Node], uses_dotenv: bool, report: &mut Report) -> Self {
        let defaults = DEFAULT_EXCLUDES.into_iter().chain(uses_dotenv.then_some(".env*"));
        let mut rules: Vec<_> = defaults.flat_map(|text| Rule::new(None, text, false)).collect();
        for (keys, includes) in [(&["exclude"][..], false), (&["include", "patterns"], true)] {
            let lists =
                scopes.iter().flat_map(|scope| keys.iter().filter_map(|key| scope.get(key)));
            for item in lists.flat_map(Node::items).filter(|item| !item.is_null()) {
                let text = item.text().unwrap_or_default();
                let (text, includes) =
                    text.strip_prefix('!').map_or((text, includes), |text| (text, !includes));
                match Rule::new(Some(item), text, includes) {
                    Ok(rule) => rules.push(rule),
                    Err(cause) => report.at(
                        item,
                        error(cause).hint("write a pattern such as `tests/**` or `**/*.md`"),
                    ),
                }
            }
        }
        Self(rules)
    }

    /// Whether anything in a folder may be shipped.
    pub(super) fn enters(&mut self, folder: &str) -> bool {
        // A wildcard's match is followed down to a file, so that the warning can name one.
        let closes = |rule: &Rule| rule.is_plain() && rule.matches(folder);
        if self.0.iter().any(|rule| rule.includes) || !self.0.iter().any(closes) {
            return true;
        }
        for rule in &mut self.0 {
            let may_reach =
                rule.text.starts_with("**") || rule.text.starts_with(&format!("{folder}/"));
            rule.has_matched |= may_reach || rule.matches(folder);
        }
        false
    }

    /// The last pattern that matches decides.
    ///
    /// Unlike for the Framework, a folder stands for its files: whoever excludes `secrets` means
    /// them. But including a folder never brings back a file that was excluded by its own name.
    pub(super) fn ships(&mut self, file: &str) -> bool {
        let paths = || file.match_indices('/').map(|(end, _)| &file[..end]).chain([file]);
        let (mut excluded_length, mut by_framework, mut by_folder) = (None, false, None);
        for (index, rule) in self.0.iter_mut().enumerate() {
            let Some(matched) = paths().find(|path| rule.matches(path)) else { continue };
            rule.has_matched = true;
            let is_direct = rule.matches(file);
            by_framework = if is_direct { !rule.includes } else { by_framework };
            if !rule.includes {
                excluded_length = excluded_length.max(Some(matched.len()));
                by_folder = (!rule.is_plain()).then_some(index);
            } else if is_direct || (rule.is_plain() && excluded_length <= Some(matched.len())) {
                excluded_length = None;
            }
        }
        if let Some(index) = by_folder.filter(|_| excluded_length.is_some() && !by_framework) {
            self.0[index].beyond_framework.get_or_insert_with(|| file.to_owned());
        }
        excluded_length.is_none()
    }

    /// Warns of the patterns that probably did not do what their author meant.
    pub(super) fn review(&self, shipped: &[String], report: &mut Report) {
        for rule in &self.0 {
            if let (Some(written), Some(problem)) = (rule.written, rule.review(shipped)) {
                report.at(written, problem);
            }
        }
    }
}

impl<'a> Rule<'a> {
    fn new(written: Option<&'a Node>, text: &str, includes: bool) -> Result<Self, GlobError> {
        let bare = |text: &str| text.trim_start_matches("./").trim_matches('/').to_owned();
        let (escaped, separated) = (bare(text), bare(&text.replace('\\', "/")));
        let readings = match (Glob::new(&escaped), Glob::new(&separated)) {
            (Err(cause), Err(_)) => return Err(cause),
            (first, _) if escaped == separated => vec![first?],
            (first, second) => first.into_iter().chain(second).collect(),
        };
        Ok(Self {
            written,
            text: separated,
            readings,
            includes,
            has_matched: false,
            beyond_framework: None,
        })
    }

    fn matches(&self, path: &str) -> bool {
        self.readings.iter().any(|glob| glob.matches(path))
    }

    /// Whether a folder that it matches was named, and not swept up by a wildcard.
    fn is_plain(&self) -> bool {
        let name = self.text.trim_end_matches("/**").rsplit('/').next().unwrap_or_default();
        !name.contains(['*', '?', '!'])
    }

    fn review(&self, shipped: &[String]) -> Option<Problem> {
        let pattern = quoted(&self.text);
        if let Some(file) = &self.beyond_framework {
            let message =
                format!("{pattern} matches a folder, so {} in it is left out too", quoted(file));
            let hint = "the Serverless Framework would ship it: add it to `include`, or end the pattern in `/**`";
            return Some(warning(message).hint(hint));
        }
        if self.includes {
            let hint = "only files in the project's folder are shipped, and no `node_modules`, virtualenv or cache";
            let problem = warning(format!("{pattern} matches no file to include")).hint(hint);
            return (!self.has_matched).then_some(problem);
        }
        // In a .gitignore, such a pattern would count in every folder.
        let anywhere = format!("**/{}", self.text);
        let may_mean_anywhere = !self.has_matched || self.text.starts_with("*.");
        let glob = Glob::new(&anywhere).ok().filter(|_| may_mean_anywhere);
        let folder_or_file = |glob: &Glob, file: &str| {
            file.match_indices('/').any(|(end, _)| glob.matches(&file[..end])) || glob.matches(file)
        };
        let missed = glob.and_then(|glob| {
            shipped.iter().find(|file| !self.matches(file) && folder_or_file(&glob, file))
        });
        if let Some(file) = missed {
            let message = format!("{pattern} does not match {}, which is shipped", quoted(file));
            return Some(
                warning(message).hint(format!("write {} for every folder", quoted(&anywhere))),
            );
        }
        if self.has_matched || GENERATED.iter().any(|name| self.text.contains(name)) {
            return None;
        }
        let folders = shipped.iter().filter_map(|file| Some(file.rsplit_once('/')?.0));
        let paths = shipped.iter().map(String::as_str).chain(folders);
        let hint = match nearest(self.text.trim_end_matches(['/', '*']), paths) {
            Some(path) => format!("{} is shipped: did you mean that?", quoted(path)),
            None => "check its spelling and case; a pattern starts at the folder of serverless.yml"
                .to_owned(),
        };
        Some(warning(format!("{pattern} matches no file to exclude")).hint(hint))
    }
}
