//! Turns a `serverless.yml` into the objects that the Serverless Framework's Kubeless plugin sends.
//!
//! The objects are built from the file's own nodes and then validated like any others, so each
//! mistake in them is reported at the line that caused it.

mod events;
mod function;
mod glob;
mod included;
mod package;
mod selection;
mod shape;
mod variables;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use candor_api::{FieldPath, Kind, Problem, quoted};

use self::function::Function;
use self::package::Packager;
use crate::node::{Node, Span};
use crate::source::Source;
use crate::yaml::Mistake;
use crate::{Diagnostic, Options, files};

/// Of all the functions, each with its copy of the package and of the provider's settings.
const MAX_BYTES: usize = 512 << 20;
const DEFAULT_STAGE: &str = "dev";

pub(crate) fn is_project(document: &Node) -> bool {
    let has = |key: &&str| document.get(key).is_some();
    !has(&"kind") && ["service", "provider", "functions"].iter().any(has)
}

pub(crate) struct Project {
    pub(crate) service: Option<String>,
    pub(crate) objects: Vec<Node>,
    pub(crate) report: Report,
    pub(crate) used_parameters: HashSet<String>,
}

impl Project {
    pub(crate) fn translate(document: &Node, source: &Source, options: &Options) -> Self {
        let (folder, mut report) = (files::folder_of(&source.path), Report::new(source.clone()));
        let (mut root, used_parameters) =
            variables::resolve(document, folder, options, &mut report);
        let mut project = Self { service: None, objects: Vec::new(), report, used_parameters };
        let report = &mut project.report;
        join_functions(&mut root);
        shape::conform(&mut root, report);
        project.service = service(&root, report);
        let Some(provider) = provider(&root, report) else { return project };
        check_plugins(&root, report);

        let functions = root.get("functions");
        if functions.is_none_or(|functions| functions.entries().next().is_none()) {
            report.at(
                functions.unwrap_or(&root),
                error("the project has no functions")
                    .hint("add one under `functions`, with its `handler`"),
            );
        }
        let mut packager = Packager::new(folder, &root);
        let mut bytes = 0;
        for (name, settings) in functions.iter().flat_map(|functions| functions.entries()) {
            if settings.get("sequence").is_some() && settings.get("handler").is_none() {
                continue;
            }
            let function = Function { name, settings, provider };
            let object = function.object(&mut packager, report);
            bytes += object.as_ref().map_or(0, |object| object.measure().0);
            if bytes > MAX_BYTES {
                let message = format!("the functions take more than {} MiB", MAX_BYTES >> 20);
                let hint =
                    "each holds a copy of its package: use `package.exclude`, or split the project";
                report.at(settings, error(message).hint(hint));
                project.objects.clear();
                break;
            }
            project.objects.extend(object);
            project.objects.extend(events::triggers(&function, report));
        }
        project
    }
}

/// The Framework takes a list of maps too, so that each can come from a file.
fn join_functions(root: &mut Node) {
    let Some(functions) = root.get_mut("functions") else { return };
    if functions.list().is_some_and(|parts| parts.iter().all(|part| part.map().is_some())) {
        let entries = functions.items().iter().flat_map(Node::entries);
        *functions = functions.derive_map(entries.map(|(name, it)| (name, it.clone())));
    }
}

fn service(root: &Node, report: &mut Report) -> Option<String> {
    let name =
        root.get("service").and_then(|service| service.get("name").unwrap_or(service).text());
    let name = name.filter(|name| !name.is_empty());
    if name.is_none() {
        report.at(
            root.get("service").unwrap_or(root),
            error("the project has no name").hint("write `service: NAME`"),
        );
    }
    name.map(str::to_owned)
}

fn provider<'a>(root: &'a Node, report: &mut Report) -> Option<&'a Node> {
    let provider = root.get("provider");
    let (place, message) = match provider.and_then(|provider| provider.get("name")) {
        Some(name) => match name.text().unwrap_or_default() {
            "kubeless" => return provider,
            other => (name, format!("Candor does not serve the provider {}", quoted(other))),
        },
        None => (provider.unwrap_or(root), "the project names no provider".to_owned()),
    };
    report.at(place, error(message).hint("write `name: kubeless` under `provider`"));
    None
}

fn check_plugins(root: &Node, report: &mut Report) {
    let plugins = root.get("plugins").map(|plugins| plugins.get("modules").unwrap_or(plugins));
    for plugin in plugins.map(Node::items).unwrap_or_default() {
        let name = plugin.text().unwrap_or_default();
        let hint = match name {
            "serverless-kubeless" => continue,
            "serverless-python-requirements" => {
                "remove it: Candor installs requirements.txt by itself"
            }
            _ => "Candor runs no plugins; if this one builds the code, run that step first",
        };
        report.at(plugin, warning(format!("the plugin {} is ignored", quoted(name))).hint(hint));
    }
}

fn object(at: &Node, kind: Kind, metadata: Node, spec: Node) -> Node {
    let names = kind.names();
    at.derive_map([
        ("apiVersion", at.derive_text(names.api_version())),
        ("kind", at.derive_text(names.kind)),
        ("metadata", metadata),
        ("spec", spec),
    ])
}

/// The path is filled in by [`Report::finish`].
fn error(message: impl std::fmt::Display) -> Problem {
    Problem::error("", message)
}

fn warning(message: impl std::fmt::Display) -> Problem {
    Problem::warning("", message)
}

/// Collects mistakes so that a setting shared by many objects is reported once.
pub(crate) struct Report {
    /// With the files that the project has read.
    pub(crate) source: Source,
    /// Their paths, and those of the files that it did not find.
    pub(crate) dependencies: Vec<PathBuf>,
    /// Their trees.
    documents: Vec<Node>,
    mistakes: Vec<Mistake>,
    /// The mistakes in files that have no tree.
    elsewhere: Vec<Diagnostic>,
    seen: HashSet<(Span, String)>,
    /// Values that are unusable, about which any further remark would be noise.
    settled: HashSet<Span>,
}

impl Report {
    fn new(source: Source) -> Self {
        Self {
            source,
            dependencies: Vec::new(),
            documents: Vec::new(),
            mistakes: Vec::new(),
            elsewhere: Vec::new(),
            seen: HashSet::new(),
            settled: HashSet::new(),
        }
    }

    /// Takes a mistake in a generated object. One error is enough for a value, however often it is used.
    pub(crate) fn adopt(&mut self, span: Span, problem: Problem) {
        let settled = problem.is_error().then_some(span);
        self.add(span, problem);
        self.settled.extend(settled);
    }

    fn add(&mut self, span: Span, problem: Problem) {
        if !self.settled.contains(&span) && self.seen.insert((span, problem.message.clone())) {
            self.mistakes.push((span, problem));
        }
    }

    fn at(&mut self, node: &Node, problem: Problem) {
        self.add(node.span, problem);
    }

    fn settle(&mut self, node: &Node, problem: Problem) {
        self.at(node, problem);
        self.settled.insert(node.span);
    }

    /// Gives each mistake the path that it has in the file, in place of its path in an object.
    pub(crate) fn finish(self, document: &Node) -> Vec<Diagnostic> {
        let mut paths: HashMap<_, _> =
            self.mistakes.iter().map(|(span, _)| (*span, FieldPath::default())).collect();
        for document in self.documents.iter().chain([document]) {
            document.visit(&FieldPath::default(), &mut |path, node| {
                // A span is shared with an only child, whose path is better, and with aliases, whose are not.
                if let Some(known) = paths.get_mut(&node.span)
                    && path.steps().starts_with(known.steps())
                {
                    known.clone_from(path);
                }
            });
        }
        let diagnose = |(span, problem): Mistake| {
            let path = paths.get(&span).cloned().unwrap_or_default();
            self.source.diagnose(span, Problem { path, ..problem })
        };
        self.mistakes.into_iter().map(diagnose).chain(self.elsewhere).collect()
    }
}
