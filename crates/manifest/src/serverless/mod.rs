//! Turns a `serverless.yml` into the objects that the Serverless Framework's Kubeless plugin sends.
//!
//! The objects are built from the file's own nodes and then validated like any others, so each
//! mistake in them is reported at the line that caused it.

mod events;
mod function;
mod package;
mod shape;
mod variables;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use candor_api::{FieldPath, Kind, Problem, quoted};

use self::function::Function;
use self::package::Packager;
use crate::Options;
use crate::node::{Node, Span};
use crate::yaml::Mistake;

/// Of all the functions, each with its copy of the package and of the provider's settings.
const MAX_BYTES: usize = 512 << 20;

pub(crate) fn is_project(document: &Node) -> bool {
    let has = |key: &&str| document.get(key).is_some();
    !has(&"kind") && ["service", "provider", "functions"].iter().any(has)
}

#[derive(Default)]
pub(crate) struct Project {
    pub(crate) service: Option<String>,
    pub(crate) objects: Vec<Node>,
    pub(crate) report: Report,
    pub(crate) used_parameters: HashSet<String>,
}

impl Project {
    pub(crate) fn translate(document: &Node, folder: &Path, options: &Options) -> Self {
        let mut project = Self::default();
        let report = &mut project.report;
        let (mut root, used_parameters) = variables::resolve(document, options, report);
        project.used_parameters = used_parameters;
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
        let mut packager = Packager::new(folder, root.get("package"));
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
#[derive(Default)]
pub(crate) struct Report {
    mistakes: Vec<Mistake>,
    seen: HashSet<(Span, String)>,
    /// Values that are unusable, about which any further remark would be noise.
    settled: HashSet<Span>,
}

impl Report {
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
    pub(crate) fn finish(mut self, document: &Node) -> Vec<Mistake> {
        let mut paths: HashMap<_, _> =
            self.mistakes.iter().map(|(span, _)| (*span, FieldPath::default())).collect();
        document.visit(&FieldPath::default(), &mut |path, node| {
            // A span is shared with an only child, whose path is better, and with aliases, whose are not.
            if let Some(known) = paths.get_mut(&node.span)
                && path.steps().starts_with(known.steps())
            {
                known.clone_from(path);
            }
        });
        for (span, problem) in &mut self.mistakes {
            problem.path = paths.get(span).cloned().unwrap_or_default();
        }
        self.mistakes
    }
}
