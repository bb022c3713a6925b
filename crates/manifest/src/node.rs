//! A YAML tree that remembers where each value was written, and how.

use std::borrow::Cow;

use candor_api::{FieldPath, Problem, Step, quoted};
use indexmap::IndexMap;
use serde_json::{Number, Value};

/// Bytes of a source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// From the key, if the value has one, to the end of the value.
    pub(crate) span: Span,
    pub(crate) data: Data,
}

#[derive(Clone, Debug)]
pub(crate) enum Data {
    /// An unquoted scalar. Its text is kept, so that `1.10` is still `1.10` where a string is wanted.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl Node {
    /// The value of a key, unless it is null.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.map()?.get(key).filter(|node| !node.is_null())
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        if let Data::Map(entries) = &mut self.data { entries.get_mut(key) } else { None }
    }

    /// Does nothing to what is not a map, and neither does `remove`.
    pub(crate) fn set(&mut self, key: &str, value: Self) {
        if let Data::Map(entries) = &mut self.data {
            entries.insert(key.to_owned(), value);
        }
    }

    pub(crate) fn remove(&mut self, key: &str) {
        if let Data::Map(entries) = &mut self.data {
            entries.shift_remove(key);
        }
    }

    /// The items of a list, or of an object such as a `List`.
    pub(crate) fn members(&self) -> Option<&[Self]> {
        let is_list = self.text_of("kind").is_some_and(|kind| kind.ends_with("List"));
        match self.map().filter(|_| is_list).and_then(|entries| entries.get("items")) {
            Some(items) if items.is_null() => Some(&[]),
            items => items.unwrap_or(self).list(),
        }
    }

    /// An item with the type that its list implies: the API server leaves it out in a `ServiceList`.
    pub(crate) fn typed_member<'a>(&self, item: &'a Self) -> Cow<'a, Self> {
        let kind = self.text_of("kind").and_then(|kind| kind.strip_suffix("List"));
        let mut item = Cow::Borrowed(item);
        if let Some((kind, version)) =
            kind.filter(|kind| !kind.is_empty()).zip(self.get("apiVersion"))
            && item.get("kind").or(item.get("apiVersion")).is_none()
        {
            let kind = item.derive_text(kind);
            item.to_mut().set("kind", kind);
            item.to_mut().set("apiVersion", version.clone());
        }
        item
    }

    pub(crate) fn map(&self) -> Option<&IndexMap<String, Self>> {
        if let Data::Map(entries) = &self.data { Some(entries) } else { None }
    }

    pub(crate) fn list(&self) -> Option<&[Self]> {
        if let Data::List(items) = &self.data { Some(items) } else { None }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.map().into_iter().flatten().map(|(key, node)| (key.as_str(), node))
    }

    pub(crate) fn items(&self) -> &[Self] {
        self.list().unwrap_or_default()
    }

    /// A scalar as it was written.
    pub(crate) fn text(&self) -> Option<&str> {
        if let Data::Plain(text) | Data::Text(text) = &self.data { Some(text) } else { None }
    }

    pub(crate) fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(&self.data, Data::Plain(text) if is_null(text))
    }

    /// Where a field is, or else the closest field around it that exists.
    pub(crate) fn locate(&self, path: &[Step]) -> Span {
        let Some((step, rest)) = path.split_first() else { return self.span };
        let child = match step {
            Step::Key(key) => self.map().and_then(|entries| entries.get(key)),
            Step::Index(index) => self.items().get(*index),
        };
        child.map_or(self.span, |child| child.locate(rest))
    }

    /// Pairs a problem, whose path starts at this node, with where it is.
    pub(crate) fn place(&self, problem: Problem) -> (Span, Problem) {
        (self.locate(problem.path.steps()), problem)
    }

    /// A warning for each key that is not known. `path` leads to this node.
    pub(crate) fn unknown_keys(&self, path: &FieldPath, known: &[&str]) -> Vec<Problem> {
        let warn = |key: &str| {
            Problem::warning(path.key(key), format!("unknown field {}", quoted(key)))
                .hint("check its spelling and indentation")
                .suggest(key, known.iter().copied())
        };
        self.entries().map(|(key, _)| key).filter(|key| !known.contains(key)).map(warn).collect()
    }

    /// Visits this node and all below it, parents first.
    pub(crate) fn visit(&self, path: &FieldPath, visitor: &mut impl FnMut(&FieldPath, &Self)) {
        visitor(path, self);
        self.entries().for_each(|(key, child)| child.visit(&path.key(key), visitor));
        self.items()
            .iter()
            .enumerate()
            .for_each(|(index, child)| child.visit(&path.index(index), visitor));
    }

    /// Roughly the bytes that a copy takes, and the levels of nesting.
    pub(crate) fn measure(&self) -> (usize, usize) {
        let children = self.entries().chain(self.items().iter().map(|item| ("", item)));
        let own = size_of::<Self>() + self.text().map_or(0, str::len);
        children.fold((own, 0), |(bytes, depth), (key, child)| {
            let (child_bytes, child_depth) = child.measure();
            (bytes + key.len() + child_bytes, depth.max(child_depth + 1))
        })
    }

    pub(crate) fn to_json(&self) -> Value {
        match &self.data {
            Data::Plain(text) => resolve(text),
            Data::Text(text) => text.as_str().into(),
            Data::List(items) => items.iter().map(Self::to_json).collect(),
            Data::Map(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect()
            }
        }
    }

    /// A new value whose mistakes are reported at this node.
    pub(crate) fn derive(&self, data: Data) -> Self {
        Self { span: self.span, data }
    }

    pub(crate) fn derive_text(&self, text: impl Into<String>) -> Self {
        self.derive(Data::Text(text.into()))
    }

    pub(crate) fn derive_json(&self, value: &Value) -> Self {
        match value {
            Value::String(text) => self.derive_text(text),
            Value::Array(items) => self.derive_list(items.iter().map(|it| self.derive_json(it))),
            Value::Object(fields) => {
                self.derive_map(fields.iter().map(|(key, it)| (key.as_str(), self.derive_json(it))))
            }
            scalar => self.derive(Data::Plain(scalar.to_string())),
        }
    }

    pub(crate) fn derive_list(&self, items: impl IntoIterator<Item = Self>) -> Self {
        self.derive(Data::List(items.into_iter().collect()))
    }

    /// Leaves out absent values. A later entry replaces an earlier one with the same key.
    pub(crate) fn derive_map<'a, V: Into<Option<Self>>>(
        &self,
        entries: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Self {
        let present =
            entries.into_iter().filter_map(|(key, node)| Some((key.to_owned(), node.into()?)));
        self.derive(Data::Map(present.collect()))
    }

    /// A scalar as a string, whatever it looks like.
    pub(crate) fn quoted(&self) -> Self {
        self.text().map_or_else(|| self.clone(), |text| self.derive_text(text))
    }

    /// A scalar as the number or boolean that it looks like.
    pub(crate) fn unquoted(&self) -> Self {
        self.text().map_or_else(|| self.clone(), |text| self.derive(Data::Plain(text.to_owned())))
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Reads an unquoted scalar as kubectl does, which is by YAML 1.1.
fn resolve(text: &str) -> Value {
    match text {
        _ if is_null(text) => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => {
            true.into()
        }
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).and_then(Number::from_i128).or_else(|| {
        let float: f64 = text.parse().ok()?;
        // kubectl sends 2.0 as 2.
        let whole = float.to_string().parse::<i64>().ok();
        whole.map(Number::from).or(Number::from_f64(float))
    })
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let size =
        i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if text.starts_with('-') { -size } else { size })
}
