//! The text of one file, and the parts of it that may be shown.

use std::borrow::Cow;
use std::path::PathBuf;

use candor_api::{Problem, printable};

use crate::diagnostic::{Diagnostic, Excerpt};
use crate::node::{Node, Span};
use crate::template;
use crate::yaml::Parsed;

/// How many bytes of a long line are shown before and after the start of a mistake.
const CONTEXT: (usize, usize) = (60, 100);

pub(crate) struct Source {
    pub(crate) path: PathBuf,
    text: String,
    line_starts: Vec<usize>,
    secrets: Vec<Span>,
}

/// Reads UTF-8, or UTF-16 with a byte order mark. On failure, gives the text with its faults replaced.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cow<'_, str>> {
    let (text, _, is_faulty) = encoding_rs::UTF_8.decode(bytes);
    if is_faulty || text.contains('\0') { Err(text) } else { Ok(text) }
}

impl Source {
    pub(crate) fn new(path: PathBuf, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let line_starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts, secrets: Vec::new() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Keeps the lines of Secrets out of diagnostics.
    pub(crate) fn conceal_secrets(&mut self, parsed: &Parsed) {
        parsed.documents.iter().for_each(|document| self.conceal(document));
        if let Some(start) = parsed.unread {
            // What could not be parsed is concealed whole if it may hold a Secret.
            let mut words =
                self.text.get(start..).unwrap_or_default().split(|c: char| !c.is_alphanumeric());
            if words.any(|word| matches!(word, "Secret" | "SecretList" | "stringData" | "PRIVATE"))
            {
                self.secrets.push(Span { start, end: self.text.len() });
            }
        }
    }

    fn conceal(&mut self, object: &Node) {
        let is_secret = object
            .text_of("kind")
            .is_some_and(|kind| kind.eq_ignore_ascii_case("Secret") || kind == "SecretList");
        if is_secret || object.get("stringData").is_some() || object.get("data").is_some() {
            self.secrets.push(object.span);
        } else {
            let inner = object.get("items").or(object.get("objects")).unwrap_or(object);
            inner.items().iter().for_each(|item| self.conceal(item));
            let route_key = object.get("spec").and_then(|spec| spec.get("tls")?.get("key"));
            let parameters = object.get("parameters").map(Node::items).unwrap_or_default().iter();
            let passwords = parameters
                .filter(|parameter| parameter.text_of("name").is_some_and(template::is_sensitive))
                .filter_map(|parameter| parameter.get("value"));
            self.secrets.extend(passwords.chain(route_key).map(|secret| secret.span));
        }
    }

    pub(crate) fn line_of(&self, span: Span) -> usize {
        self.line_starts.partition_point(|start| *start <= span.start)
    }

    pub(crate) fn diagnose(&self, span: Span, problem: Problem) -> Diagnostic {
        let line = self.line_of(span);
        let line_start = self.line_starts[line - 1];
        let line_end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        let within =
            |offset: usize| self.text.floor_char_boundary(offset.clamp(line_start, line_end));
        let start = within(span.start);
        let (first, last) = (within(start.saturating_sub(CONTEXT.0)), within(start + CONTEXT.1));
        let end = within(span.end.clamp(start, last));

        let is_secret =
            self.secrets.iter().any(|secret| secret.start <= last && first <= secret.end);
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
