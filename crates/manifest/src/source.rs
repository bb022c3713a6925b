//! The text of one file, and the parts of it that may be shown.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use candor_api::{Problem, printable};

use crate::diagnostic::{Diagnostic, Excerpt};
use crate::node::Span;
use crate::secrets;
use crate::yaml::Parsed;

/// How many bytes of a long line are shown before and after the start of a mistake.
const CONTEXT: (usize, usize) = (60, 100);

#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) path: PathBuf,
    text: String,
    line_starts: Vec<usize>,
    /// In order, and apart from each other.
    secrets: Vec<Span>,
    /// The files that it takes values from. Each has offsets of its own, which start past the last one's.
    included: Vec<(usize, Source)>,
}

/// Reads UTF-8, or UTF-16 with a byte order mark. On failure, gives the text with its faults replaced.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cow<'_, str>> {
    let (text, _, is_faulty) = encoding_rs::UTF_8.decode(bytes);
    if is_faulty || text.contains('\0') { Err(text) } else { Ok(text) }
}

impl Source {
    pub(crate) fn new(path: PathBuf, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // Each of several joined files may have had a byte order mark.
        let text = text.replace("\n\u{feff}", "\n");
        // kubectl takes this for the start of a document.
        let text = text.replace("\n---#", "\n--- #");
        let line_starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts, secrets: Vec::new(), included: Vec::new() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn conceal_secrets(&mut self, parsed: &Parsed) {
        self.secrets = secrets::spans(parsed, &self.text);
        self.secrets.sort_by_key(|span| span.start);
        self.secrets.dedup_by(|later, earlier| {
            let overlaps = later.start <= earlier.end;
            earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
            overlaps
        });
    }

    /// Gives the file's first offset and its text. None of it is shown, as such files often hold passwords.
    pub(crate) fn include(&mut self, path: &Path, text: &str) -> (usize, &str) {
        let known = self.included.iter().position(|(_, it)| it.path == path);
        let index = known.unwrap_or_else(|| {
            let end =
                self.included.last().map_or(self.text.len(), |(start, it)| start + it.text.len());
            let mut file = Self::new(path.to_owned(), text);
            file.secrets.push(Span { start: 0, end: file.text.len() });
            self.included.push((end + 1, file));
            self.included.len() - 1
        });
        let (start, file) = &self.included[index];
        (*start, &file.text)
    }

    /// The file that a span is in, and the span within that file.
    fn locate(&self, span: Span) -> (&Self, Span) {
        match self.included.iter().rfind(|(start, _)| *start <= span.start) {
            Some((start, file)) => {
                (file, Span { start: span.start - start, end: span.end - start })
            }
            None => (self, span),
        }
    }

    /// As `FILE:LINE`.
    pub(crate) fn place_of(&self, span: Span) -> String {
        let (file, span) = self.locate(span);
        format!("{}:{}", file.path.display(), file.line_of(span))
    }

    fn line_of(&self, span: Span) -> usize {
        self.line_starts.partition_point(|start| *start <= span.start)
    }

    pub(crate) fn diagnose(&self, span: Span, problem: Problem) -> Diagnostic {
        let (file, span) = self.locate(span);
        file.diagnose_own(span, problem)
    }

    fn diagnose_own(&self, span: Span, problem: Problem) -> Diagnostic {
        let line = self.line_of(span);
        let line_start = self.line_starts[line - 1];
        let line_end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        let within =
            |offset: usize| self.text.floor_char_boundary(offset.clamp(line_start, line_end));
        let start = within(span.start);
        let (first, last) = (within(start.saturating_sub(CONTEXT.0)), within(start + CONTEXT.1));
        let end = within(span.end.clamp(start, last));

        let around = within(first.saturating_sub(CONTEXT.1))..within(last + CONTEXT.1);
        let next_secret = self.secrets.get(self.secrets.partition_point(|it| it.end < first));
        let is_secret = secrets::is_revealing(&self.text[around])
            || next_secret.is_some_and(|secret| secret.start <= last);
        let excerpt = (!is_secret).then(|| {
            let shown = |from: usize, to: usize| printable(&self.text[from..to]);
            let cut = |is_cut: bool| if is_cut { "..." } else { "" };
            let before = format!("{}{}", cut(first > line_start), shown(first, start));
            let marked = shown(start, end);
            let text = format!("{before}{marked}{}{}", shown(end, last), cut(last < line_end));
            Excerpt { text, marked: before.len()..before.len() + marked.len() }
        });
        let column = self.text[line_start..start].chars().count() + 1;
        Diagnostic {
            file: self.path.clone(),
            line: Some(line),
            column: Some(column),
            problem,
            excerpt,
        }
    }
}
