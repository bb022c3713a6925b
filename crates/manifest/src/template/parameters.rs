//! The value of each parameter that a Template declares.

use std::collections::BTreeMap;

use candor_api::{FieldPath, Problem, quoted};

use super::expression::Expression;
use crate::node::Node;
use crate::yaml::Mistake;

const MAX_PARAMETERS: usize = 1000;
const KEYS: [&str; 7] =
    ["name", "displayName", "description", "value", "generate", "from", "required"];

pub(super) struct Parameters(BTreeMap<String, Parameter>);

pub(super) struct Parameter {
    pub(super) value: String,
    pub(super) origin: Origin,
    /// Whether it is drawn when nothing else gives it a value.
    pub(super) is_generated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// By the user, or in the Template.
    Written,
    Kept,
    Drawn,
}

impl Parameters {
    pub(super) fn resolve(
        template: &Node,
        given: &BTreeMap<String, String>,
        kept: Option<&BTreeMap<String, String>>,
        mistakes: &mut Vec<Mistake>,
    ) -> Self {
        let declared = template.get("parameters").map(Node::items).unwrap_or_default();
        let (mut all, mut problems) = (BTreeMap::new(), Vec::new());
        if declared.len() > MAX_PARAMETERS {
            let message = format!("the Template has more than {MAX_PARAMETERS} parameters");
            problems.push(Problem::error("parameters", message).hint("split it"));
        }
        for (index, node) in declared.iter().enumerate().take(MAX_PARAMETERS) {
            let path = FieldPath::from("parameters").index(index);
            problems.extend(node.unknown_keys(&path, &KEYS));
            let Some(name) = node.text_of("name").filter(|name| is_name(name)) else {
                let problem = Problem::error(path.key("name"), "the parameter has no valid name");
                problems.push(problem.hint("use letters, digits and `_`"));
                continue;
            };
            let declaration = Declaration { name, node, path };
            let kept = kept.and_then(|kept| kept.get(name));
            let parameter = declaration.resolve(given.get(name), kept, &mut problems);
            if all.insert(name.to_owned(), parameter).is_some() {
                let message = format!("the parameter {} is declared twice", quoted(name));
                let problem = Problem::warning(declaration.path.key("name"), message);
                problems.push(problem.hint("remove one: the last wins"));
            }
        }
        mistakes.extend(problems.into_iter().map(|problem| template.place(problem)));
        Self(all)
    }

    pub(super) fn get(&self, name: &str) -> Option<(&str, &Parameter)> {
        self.0.get_key_value(name).map(|(name, parameter)| (name.as_str(), parameter))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        self.0.keys().cloned()
    }

    pub(super) fn secrets(&self) -> Vec<(String, String)> {
        let secrets =
            self.0.iter().filter(|(name, it)| it.is_generated || crate::is_sensitive(name));
        secrets.map(|(name, it)| (name.clone(), it.value.clone())).collect()
    }

    pub(super) fn generated(&self) -> BTreeMap<String, String> {
        let generated = self.0.iter().filter(|(_, parameter)| parameter.is_generated);
        generated.map(|(name, parameter)| (name.clone(), parameter.value.clone())).collect()
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_in_name)
}

pub(super) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

struct Declaration<'a> {
    name: &'a str,
    node: &'a Node,
    path: FieldPath,
}

impl Declaration<'_> {
    fn text(&self, key: &str) -> Option<&str> {
        self.node.text_of(key).filter(|text| !text.is_empty())
    }

    /// As in `oc`, a given value wins even if it is empty.
    fn resolve(
        &self,
        given: Option<&String>,
        kept: Option<&String>,
        problems: &mut Vec<Problem>,
    ) -> Parameter {
        if self.node.get("value").is_some_and(|value| value.text().is_none()) {
            let problem = Problem::error(self.path.key("value"), "`value` must be a string");
            problems.push(problem.hint("write JSON in quotes, and refer to it as `${{NAME}}`"));
        }
        let default = self.text("value");
        let is_generated = default.is_none() && self.text("generate").is_some();
        let (value, origin) = match (given, kept) {
            (Some(given), _) => (Ok(given.clone()), Origin::Written),
            _ if !is_generated => (Ok(default.unwrap_or_default().to_owned()), Origin::Written),
            (None, Some(kept)) => (Ok(kept.clone()), Origin::Kept),
            (None, None) => (self.draw(problems), Origin::Drawn),
        };
        let value = value.and_then(|value| self.require(value));
        let value = value.map_err(|problem| problems.push(problem)).unwrap_or_default();
        Parameter { value, origin, is_generated }
    }

    fn require(&self, value: String) -> Result<String, Problem> {
        let is_required =
            self.node.get("required").is_some_and(|it| it.unquoted().to_json() == true);
        if is_required && value.is_empty() {
            let message = format!("the parameter {} is required", quoted(self.name));
            let hint = format!("pass `-p {}=VALUE`, or put it in a `--param-file`", self.name);
            return Err(Problem::error(self.path.key("name"), message).hint(hint));
        }
        Ok(value)
    }

    fn draw(&self, problems: &mut Vec<Problem>) -> Result<String, Problem> {
        const EXAMPLE: &str =
            r"write it as in `[a-zA-Z0-9]{16}`, with ranges, `\w`, `\d`, `\a` or `\A`";
        if self.text("generate") != Some("expression") {
            let problem = Problem::error(self.path.key("generate"), "there is no such generator");
            return Err(problem.hint("write `generate: expression`"));
        }
        let path = self.path.key("from");
        let expression = self.text("from").unwrap_or_default().parse::<Expression>();
        let expression =
            expression.map_err(|why| Problem::error(path.clone(), why).hint(EXAMPLE))?;
        if !expression.is_random() {
            let message = format!("nothing in {} is drawn at random", quoted(self.name));
            problems.push(Problem::warning(path.clone(), message).hint(EXAMPLE));
        }
        expression.draw(getrandom::u64).map_err(|error| {
            Problem::error(path, format!("the system gives no random numbers: {error}"))
                .hint(format!("pass `-p {}=VALUE`", self.name))
        })
    }
}
