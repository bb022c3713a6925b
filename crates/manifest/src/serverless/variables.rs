//! Replaces `${env:..}`, `${opt:..}` and `${self:..}`, each with its fallbacks.

use std::collections::HashSet;

use candor_api::{Problem, quoted};

use super::{Report, error};
use crate::Options;
use crate::node::{Data, Node};
use crate::yaml::{MAX_DEPTH, MAX_EXPANSION};

/// Other sections, such as `custom`, serve plugins too, so only what is used of them is resolved.
const SECTIONS: [&str; 4] = ["service", "provider", "functions", "package"];
const DEFAULT_STAGE: &str = "dev";

/// Gives the resolved file and the parameters that it asked for.
pub(super) fn resolve(
    root: &Node,
    options: &Options,
    report: &mut Report,
) -> (Node, HashSet<String>) {
    let mut resolver = Resolver {
        root,
        options,
        report,
        parameters: HashSet::new(),
        open: Vec::new(),
        depth: 0,
        expansion: 0,
    };
    let sections = root.entries().map(|(key, node)| {
        (key, if SECTIONS.contains(&key) { resolver.tree(node) } else { node.clone() })
    });
    (root.derive_map(sections), resolver.parameters)
}

struct Resolver<'a> {
    root: &'a Node,
    options: &'a Options,
    report: &'a mut Report,
    parameters: HashSet<String>,
    /// The `self` references being followed.
    open: Vec<String>,
    depth: usize,
    expansion: usize,
}

impl Resolver<'_> {
    /// Reports each value that cannot be resolved, and carries on.
    fn tree(&mut self, node: &Node) -> Node {
        match &node.data {
            Data::List(items) => node.derive_list(items.iter().map(|item| self.tree(item))),
            Data::Map(_) => {
                node.derive_map(node.entries().map(|(key, value)| (key, self.tree(value))))
            }
            _ => self.value(node).unwrap_or_else(|problem| {
                self.report.settle(node, problem);
                node.clone()
            }),
        }
    }

    fn value(&mut self, node: &Node) -> Result<Node, Problem> {
        self.spend(size_of::<Node>() + node.text().map_or(0, str::len))?;
        self.deeper(|this| {
            Ok(node.derive(match &node.data {
                Data::Plain(text) | Data::Text(text) if text.contains("${") => {
                    this.interpolate(text)?
                }
                Data::List(items) => {
                    Data::List(items.iter().map(|item| this.value(item)).collect::<Result<_, _>>()?)
                }
                Data::Map(entries) => {
                    this.spend(entries.keys().map(String::len).sum())?;
                    let entries =
                        entries.iter().map(|(key, value)| Ok((key.clone(), this.value(value)?)));
                    Data::Map(entries.collect::<Result<_, Problem>>()?)
                }
                data => data.clone(),
            }))
        })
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
    fn interpolate(&mut self, text: &str) -> Result<Data, Problem> {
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
            let (Data::Plain(value) | Data::Text(value)) = value else {
                return Err(error("a variable inside text is a map or a list")
                    .hint("refer to one of its values"));
            };
            joined.extend([before, &value]);
            rest = after;
        }
        Ok(Data::Text(joined + rest))
    }

    /// The first of the comma-separated choices that has a value.
    fn variable(&mut self, choices: &str) -> Result<Data, Problem> {
        let (first, mut rest) = split_outside(choices, ',').unwrap_or((choices, ""));
        let mut value = self.choice(first.trim(), false)?;
        while value.is_none() && !rest.is_empty() {
            let (choice, later) = split_outside(rest, ',').unwrap_or((rest, ""));
            (value, rest) = (self.choice(choice.trim(), true)?, later);
        }
        value.ok_or_else(|| {
            let fix = match first.trim().split_once(':') {
                Some(("env", _)) => "export it".to_owned(),
                Some(("opt", key)) => format!("pass {}", quoted(&format!("-p {key}=VALUE"))),
                _ => "check the path".to_owned(),
            };
            error(format!("the variable {} has no value", quoted(first.trim())))
                .hint(format!("{fix}, or add a default: `${{..., 'value'}}`"))
        })
    }

    fn choice(&mut self, choice: &str, is_fallback: bool) -> Result<Option<Data>, Problem> {
        if let Some(literal) =
            ['\'', '"'].iter().find_map(|quote| choice.strip_prefix(*quote)?.strip_suffix(*quote))
        {
            return self.interpolate(literal).map(Some);
        }
        let choice = match self.interpolate(choice)? {
            value if choice.starts_with("${") => return Ok(Some(value)),
            Data::Plain(text) | Data::Text(text) => text,
            value => return Ok(Some(value)),
        };
        let value = match choice.split_once(':').map(|(source, key)| (source, key.trim())) {
            Some(("env", name)) => self.options.environment.get(name),
            Some(("opt", key)) => {
                self.parameters.insert(key.to_owned());
                self.options.parameters.get(key)
            }
            Some(("self", path)) => return self.reference(path),
            Some(("sls", "stage")) => {
                return self.variable("opt:stage, self:provider.stage").map(Some);
            }
            None if is_fallback && !choice.contains('(') => return Ok(Some(Data::Plain(choice))),
            _ => {
                let source = choice.split([':', '(']).next().unwrap_or_default();
                return Err(error(format!("Candor has no variable source {}", quoted(source))).hint("use `${env:NAME}`, `${opt:KEY}` or `${self:path}`, or write `\\${` for plain text"));
            }
        };
        self.spend(value.map_or(0, String::len))?;
        Ok(value.cloned().map(Data::Text))
    }

    fn reference(&mut self, path: &str) -> Result<Option<Data>, Problem> {
        if let Some(start) = self.open.iter().position(|open| open == path) {
            let circle: Vec<_> = self.open[start..].iter().map(|open| quoted(open)).collect();
            return Err(error(format!(
                "variables refer to each other in a circle: {} > {}",
                circle.join(" > "),
                quoted(path)
            ))
            .hint("give one of them a value"));
        }
        self.open.push(path.to_owned());
        let found = self.descend(self.root, path);
        self.open.pop();
        match (found?, path) {
            (None, "provider.stage") => Ok(Some(Data::Text(DEFAULT_STAGE.to_owned()))),
            (None, "service.name") => self.reference("service"),
            (found, _) => Ok(found),
        }
    }

    fn descend(&mut self, start: &Node, path: &str) -> Result<Option<Data>, Problem> {
        let mut node = start;
        let mut keys = path.split_terminator('.');
        while let Some(key) = keys.next() {
            if node.text().is_some() {
                // The rest of the path may lead into a map that this scalar refers to.
                let resolved = self.value(node)?;
                return Ok([key]
                    .into_iter()
                    .chain(keys)
                    .try_fold(&resolved, child)
                    .map(|found| found.data.clone()));
            }
            let Some(next) = child(node, key) else { return Ok(None) };
            node = next;
        }
        self.value(node).map(|found| Some(found.data))
    }
}

fn child<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.get(key).or_else(|| node.items().get(key.parse::<usize>().ok()?))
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
