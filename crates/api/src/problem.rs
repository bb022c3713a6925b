//! A mistake in an object, and where in the object it is.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The object is usable, but probably not as its author meant.
    Warning,
    /// The object cannot be used.
    Error,
}

/// One mistake. Its text stands alone and quotes no value that may be secret, so it can go in a status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub path: FieldPath,
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn error(path: impl Into<FieldPath>, message: impl Display) -> Self {
        let (path, message) = (path.into(), message.to_string());
        Self { severity: Severity::Error, path, message, hint: None }
    }

    pub fn warning(path: impl Into<FieldPath>, message: impl Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(path, message) }
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Names the candidate that `written` is probably a slip for, in place of any other hint.
    #[must_use]
    pub fn suggest<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(written, candidates) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None => self,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

/// The way from the top of an object to a field, shown as `spec.ports[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl FieldPath {
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.then([Step::Key(key.to_owned())])
    }

    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.then([Step::Index(index)])
    }

    #[must_use]
    pub fn then(&self, steps: impl IntoIterator<Item = Step>) -> Self {
        Self(self.0.iter().cloned().chain(steps).collect())
    }

    /// How a message names the field.
    pub(crate) fn subject(&self) -> String {
        match self.0.as_slice() {
            [.., Step::Key(key)] => quoted(key),
            [.., Step::Key(key), Step::Index(_)] => format!("each item of {}", quoted(key)),
            _ => "the value".to_owned(),
        }
    }
}

/// Splits at dots. Use [`FieldPath::key`] for a key that a user chose.
impl From<&str> for FieldPath {
    fn from(dotted: &str) -> Self {
        Self(dotted.split_terminator('.').map(|key| Step::Key(key.to_owned())).collect())
    }
}

impl Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Key(key) if key.is_empty() || !key.chars().all(is_bare) => write!(f, "[{key:?}]"),
            Step::Key(key) if position == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
        })
    }
}

impl Serialize for FieldPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(crate) fn absent(path: FieldPath, hint: &str) -> Problem {
    Problem::error(path.clone(), format!("{} is missing", path.subject())).hint(hint)
}

pub(crate) fn one_of(path: FieldPath, written: &str, choices: &[&str]) -> Option<Problem> {
    let hint = format!("choose from {}", choices.join(", "));
    match written {
        _ if choices.contains(&written) => None,
        "" => Some(absent(path, &hint)),
        _ => {
            let message = format!("{} cannot be {}", path.subject(), quoted(written));
            Some(Problem::error(path, message).hint(hint).suggest(written, choices.iter().copied()))
        }
    }
}

pub(crate) fn not_negative(path: FieldPath, replicas: Option<i32>) -> Option<Problem> {
    let replicas = replicas.filter(|&replicas| replicas < 0)?;
    Some(
        Problem::error(path, format!("there cannot be {replicas} replicas"))
            .hint("write 0 or more"),
    )
}

pub(crate) fn no_effect(path: FieldPath, hint: &str) -> Problem {
    Problem::warning(path.clone(), format!("{} has no effect", path.subject())).hint(hint)
}

/// A user's word as messages show it: in backticks, short, and with invisible characters spelled out.
pub fn quoted(word: &str) -> String {
    const LONGEST: usize = 80;
    let mut characters = word.chars();
    let mut shown = String::from('`');
    for character in characters.by_ref().take(LONGEST) {
        match character {
            '\'' | '"' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown + if characters.next().is_some() { "...`" } else { "`" }
}

/// The candidate within a few keystrokes of `written`, whatever its case and separators.
pub fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    // No name is longer, and comparing two words takes the product of their lengths.
    const LONGEST: usize = 317;
    if written.len() > LONGEST {
        return None;
    }
    let fold = |word: &str| word.to_lowercase().replace(['-', '_'], "");
    let written = fold(written);
    let allowed = (written.len() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .map(|candidate| (fold(candidate), candidate))
        .filter(|(folded, _)| folded.len().abs_diff(written.len()) <= allowed)
        .map(|(folded, candidate)| (strsim::osa_distance(&written, &folded), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}
