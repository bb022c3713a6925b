//! Replaces the Framework's variables, each with its fallbacks.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use candor_api::{Problem, quoted};
use typed_arena::Arena;

use super::{DEFAULT_STAGE, Report, error, included};
use crate::Options;
use crate::node::{Data, Node, Span};
use crate::yaml::{MAX_DEPTH, MAX_EXPANSION};

/// Other sections, such as `custom`, serve plugins too, so only what is used of them is resolved.
const SECTIONS: [&str; 5] = ["service", "provider", "functions", "package", "plugins"];
const SOURCES: &str = "use `env`, `opt`, `param`, `self`, `sls`, `file` or `strToBool`, or write `\\${` for plain text";

/// Gives the resolved file and the parameters that it asked for.
pub(super) fn resolve(
    root: &Node,
    folder: &Path,
    options: &Options,
    report: &mut Report,
) -> (Node, HashSet<String>) {
    let arena = Arena::new();
    let mut resolver = Resolver {
        dotenv: included::dotenv(root, folder, options, report),
        root,
        folder,
        options,
        report,
        arena: &arena,
        files: HashMap::new(),
        parameters: HashSet::new(),
        open: Vec::new(),
        expanding: Vec::new(),
        depth: 0,
        expansion: 0,
    };
    let sections = root.entries().map(|(key, node)| {
        (key, if SECTIONS.contains(&key) { resolver.tree(node) } else { node.clone() })
    });
    (root.derive_map(sections), resolver.parameters)
}

/// A resolved scalar, or a map or list whose values are not resolved yet. So a file can refer to
/// its own keys, and what is not used of it need not have a value.
type Found<'a> = Cow<'a, Data>;

struct Resolver<'a, 'r> {
    root: &'a Node,
    folder: &'a Path,
    options: &'a Options,
    dotenv: BTreeMap<String, String>,
    report: &'r mut Report,
    arena: &'a Arena<Node>,
    files: HashMap<PathBuf, Result<Option<&'a Node>, Problem>>,
    parameters: HashSet<String>,
    /// The references being followed.
    open: Vec<String>,
    /// The variables whose maps and lists are being copied.
    expanding: Vec<Span>,
    depth: usize,
    expansion: usize,
}

impl<'a> Resolver<'a, '_> {
    /// Reports each value that cannot be resolved, and carries on.
    fn tree(&mut self, node: &'a Node) -> Node {
        self.deeper(|this| this.copy(node)).unwrap_or_else(|problem| {
            self.report.settle(node, problem);
            node.derive_text(node.text().unwrap_or_default())
        })
    }

    fn copy(&mut self, node: &'a Node) -> Result<Node, Problem> {
        let found = match self.value(node)? {
            Cow::Borrowed(found) => found,
            Cow::Owned(scalar) => return Ok(node.derive(scalar)),
        };
        let outer = self.expanding.len();
        if node.text().is_some() {
            if self.expanding.contains(&node.span) {
                return Err(error("a variable is inside the value that it refers to")
                    .hint("move it out of that value"));
            }
            self.expanding.push(node.span);
        }
        let copy = match found {
            Data::List(items) => node.derive_list(items.iter().map(|item| self.tree(item))),
            Data::Map(entries) => node.derive_map(entries.iter().map(|(key, value)| {
                self.expansion += key.len();
                (key.as_str(), self.tree(value))
            })),
            scalar => node.derive(scalar.clone()),
        };
        self.expanding.truncate(outer);
        Ok(copy)
    }

    fn value(&mut self, node: &'a Node) -> Result<Found<'a>, Problem> {
        self.spend(size_of::<Node>() + node.text().map_or(0, str::len))?;
        match node.text().filter(|text| text.contains("${")) {
            Some(text) => self.interpolate(text),
            None => Ok(Cow::Borrowed(&node.data)),
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        self.expansion += bytes;
        if self.expansion > MAX_EXPANSION {
            return Err(error(format!(
                "variables expand to more than {} MiB",
                MAX_EXPANSION >> 20
            ))
            .hint("use fewer variables that repeat other variables"));
        }
        Ok(())
    }

    fn deeper<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if self.depth >= MAX_DEPTH {
            return Err(error(format!("variables are nested more than {MAX_DEPTH} levels deep"))
                .hint("refer to the value directly"));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    /// Text that is just one variable takes that variable's type.
    fn interpolate(&mut self, text: &str) -> Result<Found<'a>, Problem> {
        let (mut joined, mut rest) = (String::new(), text);
        while let Some((before, opened)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('\\') {
                joined.extend([before, "${"]);
                rest = opened;
                continue;
            }
            let unclosed = || {
                error("a variable has no closing `}`")
                    .hint("close it, or write `\\${` for plain text")
            };
            let (inside, after) = split_outside(opened, '}').ok_or_else(unclosed)?;
            let value = self.deeper(|this| this.variable(inside))?;
            if rest.len() == text.len() && before.is_empty() && after.is_empty() {
                return Ok(value);
            }
            joined.extend([before, scalar(&value)?]);
            rest = after;
        }
        Ok(Cow::Owned(Data::Text(joined + rest)))
    }

    /// The first of the comma-separated choices that has a value.
    fn variable(&mut self, choices: &str) -> Result<Found<'a>, Problem> {
        let (first, mut rest) = split_outside(choices, ',').unwrap_or((choices, ""));
        let first = first.trim();
        let mut value = self.choice(first, false)?;
        while value.is_none() && !rest.is_empty() {
            let (choice, later) = split_outside(rest, ',').unwrap_or((rest, ""));
            (value, rest) = (self.choice(choice.trim(), true)?, later);
        }
        value.ok_or_else(|| {
            let fix = match first.split_once(':') {
                _ if first.starts_with("file(") => {
                    "check that the file is there, seen from serverless.yml, and has that key"
                        .to_owned()
                }
                Some(("env", _)) => "export it".to_owned(),
                Some(("opt" | "param", key)) => {
                    format!("pass {}", quoted(&format!("-p {key}=VALUE")))
                }
                _ => "check the path".to_owned(),
            };
            error(format!("the variable {} has no value", quoted(first)))
                .hint(format!("{fix}, or add a default: `${{..., 'value'}}`"))
        })
    }

    fn choice(&mut self, choice: &str, is_fallback: bool) -> Result<Option<Found<'a>>, Problem> {
        if let Some(literal) = unquote(choice) {
            return self.interpolate(literal).map(Some);
        }
        let inner = self.interpolate(choice)?;
        if choice.starts_with("${") {
            return Ok(Some(inner));
        }
        let choice = scalar(&inner)?;
        let argument = |source: &str| {
            let (argument, after) = split_outside(choice.strip_prefix(source)?, ')')?;
            Some((unquote(argument.trim()).unwrap_or(argument.trim()), after.trim()))
        };
        if let Some((file, after)) = argument("file(") {
            let Some(content) = self.file(file)? else { return Ok(None) };
            return self.follow(choice, content, after.trim_start_matches(':').trim());
        }
        if let Some((text, "")) = argument("strToBool(") {
            return boolean(text).map(Some);
        }
        let value = match choice.split_once(':').map(|(source, key)| (source.trim(), key.trim())) {
            Some(("env", name)) => self.options.environment.get(name).or(self.dotenv.get(name)),
            Some((source @ ("opt" | "param"), key)) => {
                self.parameters.insert(key.to_owned());
                match self.options.parameters.get(key) {
                    None if source == "param" => return self.stage_parameter(key),
                    given => given,
                }
            }
            Some(("self", path)) => return self.reference(path),
            Some(("sls", "stage")) => return self.stage().map(Some),
            None if is_fallback && !choice.contains('(') => {
                return Ok(Some(Cow::Owned(Data::Plain(choice.to_owned()))));
            }
            // It is not quoted, as it may be a piece of a password.
            None => return Err(error("a variable names no source").hint(SOURCES)),
            Some((source, _)) => {
                let message = format!("Candor has no variable source {}", quoted(source));
                return Err(error(message).hint(SOURCES));
            }
        };
        let Some(text) = value.cloned() else { return Ok(None) };
        self.spend(text.len())?;
        Ok(Some(Cow::Owned(Data::Text(text))))
    }

    fn stage(&mut self) -> Result<Found<'a>, Problem> {
        self.deeper(|this| this.variable("opt:stage, self:provider.stage"))
    }

    /// Version 3 of the Framework has them under `params`, and version 4 under `stages`.
    fn stage_parameter(&mut self, key: &str) -> Result<Option<Found<'a>>, Problem> {
        let stage = self.stage()?;
        for stage in [scalar(&stage)?, "default"] {
            for path in [format!("params.{stage}.{key}"), format!("stages.{stage}.params.{key}")] {
                if let Some(found) = self.reference(&path)? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    fn file(&mut self, name: &str) -> Result<Option<&'a Node>, Problem> {
        let path = match name.strip_prefix("~/").zip(self.options.environment.get("HOME")) {
            Some((rest, home)) => Path::new(home).join(rest),
            None => self.folder.join(name).components().collect(),
        };
        let (arena, report) = (self.arena, &mut *self.report);
        let read = |path: &PathBuf| Ok(included::read(path, report)?.map(|it| &*arena.alloc(it)));
        self.files.entry(path).or_insert_with_key(read).clone()
    }

    fn reference(&mut self, path: &str) -> Result<Option<Found<'a>>, Problem> {
        match (self.follow(path, self.root, path)?, path) {
            (None, "provider.stage") => Ok(Some(Cow::Owned(Data::Text(DEFAULT_STAGE.to_owned())))),
            (None, "service.name") => self.reference("service"),
            (found, _) => Ok(found),
        }
    }

    /// The value at `path` below `start`. `name` tells this reference from others.
    fn follow(
        &mut self,
        name: &str,
        start: &'a Node,
        path: &str,
    ) -> Result<Option<Found<'a>>, Problem> {
        if let Some(first) = self.open.iter().position(|open| open == name) {
            // The file that holds `provider` may be named after the stage, which then has its default.
            if name == "provider.stage" && self.root.text_of("provider").is_some() {
                return Ok(None);
            }
            let circle: Vec<_> = self.open[first..].iter().map(|open| quoted(open)).collect();
            let (circle, name) = (circle.join(" > "), quoted(name));
            return Err(error(format!(
                "variables refer to each other in a circle: {circle} > {name}"
            ))
            .hint("give one of them a value"));
        }
        self.open.push(name.to_owned());
        let found = self.descend(start, path);
        self.open.pop();
        found
    }

    fn descend(&mut self, start: &'a Node, path: &str) -> Result<Option<Found<'a>>, Problem> {
        let mut found = self.value(start)?;
        for key in path.split_terminator('.') {
            let child = match found {
                Cow::Borrowed(Data::Map(entries)) => entries.get(key),
                Cow::Borrowed(Data::List(items)) => {
                    key.parse().ok().and_then(|at: usize| items.get(at))
                }
                _ => None,
            };
            let Some(child) = child.filter(|child| !child.is_null()) else { return Ok(None) };
            found = self.value(child)?;
        }
        Ok(Some(found))
    }
}

fn scalar(data: &Data) -> Result<&str, Problem> {
    match data {
        Data::Plain(text) | Data::Text(text) => Ok(text),
        _ => {
            Err(error("a variable inside text is a map or a list")
                .hint("refer to one of its values"))
        }
    }
}

fn boolean(text: &str) -> Result<Found<'static>, Problem> {
    let value = match text.to_ascii_lowercase().as_str() {
        "true" | "1" => true,
        "false" | "0" => false,
        _ => {
            return Err(
                error("`strToBool` is given no boolean").hint("give it true, false, 1 or 0")
            );
        }
    };
    Ok(Cow::Owned(Data::Plain(value.to_string())))
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote))
}

/// Splits at the first `separator` that is outside quotes and inner variables.
fn split_outside(text: &str, separator: char) -> Option<(&str, &str)> {
    let (mut depth, mut quote) = (0_usize, None);
    for (at, character) in text.char_indices() {
        match character {
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            '\'' | '"' => quote = Some(character),
            _ if character == separator && depth == 0 => {
                return Some((&text[..at], &text[at + 1..]));
            }
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
