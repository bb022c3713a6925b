//! A problem with its place in a file, for people and for programs.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use candor_api::{Problem, printable};
use serde::{Serialize, Serializer};

/// Displays as plain text. The alternate form, `{:#}`, adds terminal colours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    #[serde(serialize_with = "lossy")]
    pub(crate) file: PathBuf,
    /// From 1, like the column. Both are absent for a problem with a whole file or folder.
    pub line: Option<usize>,
    pub(crate) column: Option<usize>,
    #[serde(flatten)]
    pub problem: Problem,
    #[serde(skip)]
    pub(crate) excerpt: Option<Excerpt>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Excerpt {
    pub(crate) text: String,
    pub(crate) marked: Range<usize>,
}

impl Diagnostic {
    /// A problem with a whole file or folder.
    pub fn about(file: &Path, problem: Problem) -> Self {
        Self { file: file.to_owned(), line: None, column: None, problem, excerpt: None }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.problem.is_error()
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let safe = |text: &dyn Display| printable(&text.to_string()).into_owned();
        let (file, field) = (safe(&self.file.display()), safe(&self.problem.path));
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(safe(&self.problem.message)));
        if let (Some(excerpt), Some(line)) = (&self.excerpt, self.line) {
            let mark = AnnotationKind::Primary
                .span(excerpt.marked.clone())
                .label((!field.is_empty()).then_some(field));
            group = group.element(
                Snippet::source(&excerpt.text).path(file).line_start(line).annotation(mark),
            );
        } else {
            group = group.element(match self.line.zip(self.column) {
                Some((line, column)) => Origin::path(file).line(line).char_column(column),
                None => Origin::path(file),
            });
            group = group
                .elements((!field.is_empty()).then(|| Level::NOTE.message(format!("in {field}"))));
        }
        let hint =
            self.problem.hint.iter().map(|hint| Level::HELP.with_name("hint").message(safe(hint)));
        let renderer = if f.alternate() { Renderer::styled() } else { Renderer::plain() };
        let mut text = renderer.render(&[group.elements(hint)]);
        // The renderer counts columns in the excerpt, which may start within the line.
        if let (Some(excerpt), Some(line), Some(column)) = (&self.excerpt, self.line, self.column) {
            let counted = excerpt.text[..excerpt.marked.start].chars().count() + 1;
            text =
                text.replacen(&format!(":{line}:{counted}\n"), &format!(":{line}:{column}\n"), 1);
        }
        f.write_str(&text)
    }
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
