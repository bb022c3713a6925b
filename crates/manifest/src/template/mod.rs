//! An OpenShift Template to the objects in it, as `oc process` makes them.

mod expression;
mod parameters;
mod substitute;

use std::collections::{BTreeMap, BTreeSet};

use candor_api::{FieldPath, Problem};

use self::parameters::{Origin, Parameters};
use self::substitute::Substitution;
use crate::node::{Data, Node};
use crate::secrets::is_sensitive;
use crate::yaml::Mistake;

const KEYS: [&str; 7] =
    ["apiVersion", "kind", "metadata", "message", "labels", "parameters", "objects"];

/// A shorter value would be found in every other word.
const SHORTEST_SECRET: usize = 4;

/// What is left of a Template once its objects are among the documents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// Empty if it has none.
    pub name: String,
    /// The kind and name of each of its objects.
    pub members: Vec<(String, String)>,
    /// The written parameters that those names are made of, which tell its uses apart.
    pub naming: BTreeMap<String, String>,
    /// For whoever deploys it, with `<NAME>` in place of each secret value.
    pub message: Option<String>,
    /// The value of each parameter that has `generate`, even if it was given or kept.
    pub generated: BTreeMap<String, String>,
    pub holders: Vec<Holder>,
}

/// An object that holds generated values. Two uses of a Template that share one must share its values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The same at each load, even if the name is itself generated.
    pub id: String,
    /// The parameters whose values in it were drawn by this load.
    pub drawn: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Processed {
    pub(crate) template: Template,
    /// Each value has the place of the text that it was made from.
    pub(crate) objects: Vec<Node>,
    pub(crate) parameters: Vec<String>,
    pub(crate) mistakes: Vec<Mistake>,
    /// The name and value of each parameter that no message may quote.
    pub(crate) secrets: Vec<(String, String)>,
}

pub(crate) fn is_template(node: &Node) -> bool {
    node.text_of("kind") == Some("Template")
        && matches!(node.text_of("apiVersion"), Some("v1" | "template.openshift.io/v1"))
}

pub(crate) fn process(
    node: &Node,
    given: &BTreeMap<String, String>,
    kept: Option<&BTreeMap<String, String>>,
) -> Processed {
    let mut mistakes = check_shape(node);
    let parameters = Parameters::resolve(node, given, kept, &mut mistakes);
    let mut processed = Processed {
        parameters: parameters.names().collect(),
        secrets: parameters.secrets(),
        ..Processed::default()
    };
    // Without their values, the objects would only repeat the mistake.
    if !mistakes.iter().any(|(_, problem)| problem.is_error()) {
        processed.instantiate(node, &parameters);
    }
    processed.mistakes.extend(mistakes);
    processed
}

/// Gives the right hint where a parameter is a string, and its field wants another type.
pub(crate) fn explain((span, problem): Mistake, source: &str) -> Mistake {
    let is_substituted = source.get(span.start..span.end).is_some_and(|it| it.contains("${"));
    if is_substituted && problem.message.ends_with("but it is a string") {
        return (
            span,
            problem.hint("refer to the parameter as `${{NAME}}`, and give it such a value"),
        );
    }
    (span, problem)
}

impl Processed {
    /// The mistakes, with `<NAME>` where one quotes a secret value.
    pub(crate) fn into_mistakes(mut self) -> Vec<Mistake> {
        for (name, value) in &self.secrets {
            // A long value is quoted only by its start.
            let shown = candor_api::quoted(value);
            let shown = shown.trim_matches('`').trim_end_matches("...");
            let is_distinct = shown.len() >= SHORTEST_SECRET;
            for (_, problem) in self.mistakes.iter_mut().filter(|_| is_distinct) {
                problem.message = problem.message.replace(shown, &format!("<{name}>"));
            }
        }
        self.mistakes
    }

    fn instantiate(&mut self, template: &Node, parameters: &Parameters) {
        let mut substitution = Substitution::new(parameters);
        let labels = template.get("labels").map(|labels| substitution.apply(labels));
        let in_labels = substitution.take_used();
        for written in template.get("objects").map(members).unwrap_or_default() {
            let mut object = substitution.apply(written);
            place(&mut object, written, labels.as_ref());
            let used = &substitution.take_used() | &in_labels;
            self.template.holders.extend(holder(template, written, &object, parameters, &used));
            self.template.add_member(written, &object, parameters);
            self.objects.push(object);
        }
        self.template.name = name_of(template).to_owned();
        self.template.generated = parameters.generated();
        self.template.message = template.text_of("message").map(|message| {
            substitution.text(message, |name, it| it.is_generated || is_sensitive(name))
        });
        match substitution.overflow() {
            Some(problem) => {
                self.objects.clear();
                self.mistakes.push((template.span, problem));
            }
            None => self.mistakes.append(&mut substitution.mistakes),
        }
    }
}

impl Template {
    fn add_member(&mut self, written: &Node, object: &Node, parameters: &Parameters) {
        let kind = object.text_of("kind").unwrap_or_default();
        self.members.push((kind.to_owned(), name_of(object).to_owned()));
        let mut substitution = Substitution::new(parameters);
        substitution.text(name_of(written), |_, _| false);
        let used = substitution.take_used().into_iter().filter_map(|name| parameters.get(name));
        let naming = used.filter(|(_, parameter)| !parameter.is_generated);
        self.naming.extend(naming.map(|(name, it)| (name.to_owned(), it.value.clone())));
    }
}

fn name_of(object: &Node) -> &str {
    object.get("metadata").and_then(|metadata| metadata.text_of("name")).unwrap_or_default()
}

/// The items of a list, with those of any `List` among them.
fn members(node: &Node) -> Vec<&Node> {
    match node.members() {
        Some(items) => items.iter().flat_map(members).collect(),
        None => vec![node],
    }
}

/// Adds the Template's labels, and leaves only a namespace that a parameter chooses.
fn place(object: &mut Node, written: &Node, labels: Option<&Node>) {
    let Some(metadata) = object.get_mut("metadata") else { return };
    let namespace = written.get("metadata").and_then(|it| it.text_of("namespace"));
    if namespace.is_some_and(|it| !it.contains("${")) || metadata.text_of("namespace") == Some("") {
        metadata.remove("namespace");
    }
    let Some(labels) = labels.filter(|labels| labels.entries().next().is_some()) else { return };
    let own = metadata.get("labels").cloned().unwrap_or(labels.derive(Data::Map([].into())));
    if own.map().is_some() {
        let own_entries = own.entries().map(|(key, value)| (key, value.clone()));
        let added = labels.entries().map(|(key, value)| (key, value.quoted()));
        metadata.set("labels", own.derive_map(own_entries.chain(added)));
    }
}

fn holder(
    template: &Node,
    written: &Node,
    object: &Node,
    parameters: &Parameters,
    used: &BTreeSet<&str>,
) -> Option<Holder> {
    let generated: Vec<_> = used
        .iter()
        .filter_map(|name| parameters.get(name))
        .filter(|it| it.1.is_generated)
        .collect();
    generated.first()?;
    let (kind, metadata) = (object.text_of("kind")?, object.get("metadata")?);
    let name = metadata.text_of("name").unwrap_or_default();
    let pattern = name_of(written);
    let pattern = Substitution::new(parameters).text(pattern, |_, it| it.origin != Origin::Written);
    let id = match template.get("metadata").and_then(|it| it.text_of("name")) {
        // Without a fixed name, only its Template tells the object from another's.
        Some(template) if pattern != name || name.is_empty() => {
            format!("{template}:{kind}/{pattern}")
        }
        _ => format!("{kind}/{pattern}"),
    };
    let drawn = generated.iter().filter(|(_, it)| it.origin == Origin::Drawn);
    Some(Holder {
        kind: kind.to_owned(),
        name: name.to_owned(),
        namespace: metadata.text_of("namespace").map(str::to_owned),
        id,
        drawn: drawn.map(|(name, _)| (*name).to_owned()).collect(),
    })
}

fn check_shape(template: &Node) -> Vec<Mistake> {
    let mut problems = template.unknown_keys(&FieldPath::default(), &KEYS);
    if template.get("objects").is_none_or(|objects| objects.items().is_empty()) {
        let problem = Problem::error("objects", "the Template has no list of objects");
        problems.push(problem.hint("list them under `objects`, and start each with `- `"));
    }
    if template.get("parameters").is_some_and(|it| it.list().is_none()) {
        let problem = Problem::error("parameters", "`parameters` must be a list");
        problems.push(problem.hint("start each with `- name: `"));
    }
    if template.get("labels").is_some_and(|it| it.map().is_none()) {
        let problem = Problem::error("labels", "`labels` must be a map");
        problems.push(problem.hint("write `key: value` lines, without `- `"));
    }
    problems.into_iter().map(|problem| template.place(problem)).collect()
}
