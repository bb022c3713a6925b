//! Puts parameters' values in place of `${NAME}` and `${{NAME}}`.

use std::collections::BTreeSet;

use candor_api::{Problem, quoted};

use super::parameters::{Parameter, Parameters, is_in_name};
use crate::node::{Data, Node};
use crate::yaml::{MAX_EXPANSION, Mistake};

pub(super) struct Substitution<'a> {
    parameters: &'a Parameters,
    used: BTreeSet<&'a str>,
    /// The bytes added so far. Past the limit, nothing more is substituted.
    expansion: usize,
    pub(super) mistakes: Vec<Mistake>,
}

impl<'a> Substitution<'a> {
    pub(super) fn new(parameters: &'a Parameters) -> Self {
        Self { parameters, used: BTreeSet::new(), expansion: 0, mistakes: Vec::new() }
    }

    /// The parameters that were referred to since the last call.
    pub(super) fn take_used(&mut self) -> BTreeSet<&'a str> {
        std::mem::take(&mut self.used)
    }

    pub(super) fn overflow(&self) -> Option<Problem> {
        (self.expansion > MAX_EXPANSION).then(|| {
            let message = format!("parameters add more than {} MiB", MAX_EXPANSION >> 20);
            Problem::error("", message).hint("put a large value in a ConfigMap, once")
        })
    }

    pub(super) fn apply(&mut self, node: &Node) -> Node {
        match &node.data {
            Data::List(items) => node.derive_list(items.iter().map(|item| self.apply(item))),
            Data::Map(entries) => {
                let entry =
                    |(key, value): (&String, _)| (self.text(key, |_, _| false), self.apply(value));
                node.derive(Data::Map(entries.iter().map(entry).collect()))
            }
            Data::Plain(text) | Data::Text(text) if text.contains("${") => self.scalar(node, text),
            Data::Plain(_) | Data::Text(_) => node.clone(),
        }
    }

    fn scalar(&mut self, node: &Node, text: &str) -> Node {
        for (before, name, after) in references(text, "${{", "}}") {
            let is_whole = before.is_empty() && after.is_empty();
            let problem = match (self.look_up(name), is_whole) {
                (Some((_, parameter)), true) => return self.typed(node, &parameter.value),
                (Some(_), false) => Problem::warning(
                    "",
                    format!("`${{{{{name}}}}}` is replaced only as a whole value"),
                )
                .hint(format!("within text, write `${{{name}}}`")),
                (None, true) => {
                    Problem::warning("", format!("the Template has no parameter {}", quoted(name)))
                        .hint("declare it under `parameters`")
                }
                (None, false) => continue,
            };
            self.mistakes.push((node.span, problem));
            break;
        }
        node.derive_text(self.text(text, |_, _| false))
    }

    /// A value that is not JSON stays a string.
    fn typed(&mut self, node: &Node, value: &str) -> Node {
        let typed = serde_json::from_str(value)
            .map_or_else(|_| node.derive_text(value), |json| node.derive_json(&json));
        self.expansion += typed.measure().0;
        typed
    }

    /// Writes `<NAME>` for a hidden parameter. An undeclared name, such as a shell's, stays as it is.
    pub(super) fn text(&mut self, text: &str, is_hidden: fn(&str, &Parameter) -> bool) -> String {
        let (mut result, mut copied) = (String::new(), 0);
        for (before, name, after) in references(text, "${", "}") {
            let Some((name, parameter)) = self.look_up(name) else { continue };
            result += &before[copied..];
            if is_hidden(name, parameter) {
                result.extend(["<", name, ">"]);
            } else {
                result += &parameter.value;
            }
            copied = text.len() - after.len();
        }
        result + &text[copied..]
    }

    fn look_up(&mut self, name: &str) -> Option<(&'a str, &'a Parameter)> {
        let (name, parameter) = self.parameters.get(name)?;
        self.used.insert(name);
        self.expansion = self.expansion.saturating_add(parameter.value.len());
        (self.expansion <= MAX_EXPANSION).then_some((name, parameter))
    }
}

/// Each name between the two marks, with all the text before and after the marks.
fn references<'t>(
    text: &'t str,
    open: &'static str,
    close: &'static str,
) -> impl Iterator<Item = (&'t str, &'t str, &'t str)> {
    text.match_indices(open).filter_map(move |(start, _)| {
        let rest = &text[start + open.len()..];
        let (name, after) = rest.split_at(rest.find(|c| !is_in_name(c))?);
        Some((&text[..start], name, after.strip_prefix(close)?))
    })
}
