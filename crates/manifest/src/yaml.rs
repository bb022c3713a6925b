//! YAML or JSON text to trees, with anchors and merge keys applied.

use std::collections::HashMap;

use candor_api::{FieldPath, Problem, Step, quoted};
use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, StrInput, Tag};
use indexmap::IndexMap;
use serde::de::IgnoredAny;

use crate::node::{Data, Node, Span};

pub(crate) const MAX_DEPTH: usize = 100;
/// How much aliases, or variables, may add to one file.
pub(crate) const MAX_EXPANSION: usize = 128 << 20;
/// Each mistake repeats the keys above it. YAML itself allows a plain key no more.
const MAX_KEY: usize = 1024;
const MAX_MISTAKES: usize = 1000;

pub(crate) type Mistake = (Span, Problem);

#[derive(Default)]
pub(crate) struct Parsed {
    pub(crate) documents: Vec<Node>,
    pub(crate) mistakes: Vec<Mistake>,
    /// Where the text that a syntax error left unread starts.
    pub(crate) unread: Option<usize>,
    /// The values that a repeated key took out of the documents.
    pub(crate) replaced: Vec<Span>,
}

/// Spans count from `origin`.
pub(crate) fn parse(mut text: &str, origin: usize) -> Parsed {
    let (end, mut parsed, mut expansion) = (origin + text.len(), Parsed::default(), 0);
    while !text.is_empty() {
        let mut options = granit_parser::Options::default();
        // A file's last newline is then in a last block scalar only if it was written, as for kubectl.
        options.block_scalar_eof_without_line_feed = true;
        let (piece, rest) = split_json(text).unwrap_or((text, ""));
        let mut reader = Reader {
            parser: Parser::new_from_str_with_options(piece, options),
            text: piece,
            origin: end - text.len(),
            anchors: HashMap::new(),
            path: Vec::new(),
            expansion,
            parsed,
        };
        let outcome = reader.documents();
        (parsed, expansion, text) = (reader.parsed, reader.expansion, rest);
        if let Err(mistake) = outcome {
            parsed.unread = Some(parsed.documents.last().map_or(origin, |last| last.span.end));
            parsed.mistakes.push(mistake);
            break;
        }
    }
    parsed
}

/// Splits after a JSON object that more follows with no `---`, as in what jq prints.
fn split_json(text: &str) -> Option<(&str, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (first, rest) = text.split_at(values.byte_offset());
    let rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let is_whole = first.ends_with('}') || first.trim() == "null";
    (is_whole && rest.starts_with(|c: char| c == '{' || c.is_ascii_alphabetic()))
        .then_some((first, rest))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    origin: usize,
    anchors: HashMap<usize, Node>,
    path: Vec<Step>,
    expansion: usize,
    parsed: Parsed,
}

impl<'a> Reader<'a> {
    fn documents(&mut self) -> Result<(), Mistake> {
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(()),
                (Event::DocumentStart { .. }, _) => {
                    let root = self.node()?.filter(|root| !root.is_null());
                    self.parsed.documents.extend(root);
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                Ok((event, Span { start: self.offset(&span.start), end: self.offset(&span.end) }))
            }
            Some(Err(error)) => {
                let start = self.offset(error.marker());
                Err((Span { start, end: start }, syntax(&error, self.text)))
            }
            None => Ok((Event::stream_end(), Span::default())),
        }
    }

    fn offset(&self, marker: &Marker) -> usize {
        self.origin + marker.byte_offset().unwrap_or(self.text.len())
    }

    /// The next value, or None at the end of the collection around it.
    fn node(&mut self) -> Result<Option<Node>, Mistake> {
        let (event, mut span) = self.next()?;
        self.afford(span, 0, 0)?;
        let (anchor, is_string) = (event.anchor_id(), self.is_tagged_string(event.tag(), span));
        let is_typed = event.tag().is_some_and(|tag| {
            ["int", "float", "bool"].iter().any(|name| tag.is_yaml_core_schema_tag(name))
        });
        let data = match event {
            Event::Scalar { value, .. } if is_typed => Data::Plain(value.into_owned()),
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if !is_string => {
                Data::Plain(value.into_owned())
            }
            Event::Scalar { value, .. } => Data::Text(value.into_owned()),
            Event::SequenceStart { .. } => Data::List(self.items(&mut span)?),
            Event::MappingStart { .. } => Data::Map(self.entries(&mut span)?),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span)?,
            _ => return Ok(None),
        };
        let node = Node { span, data };
        if let Some(anchor) = anchor {
            self.afford(span, node.measure().0, 0)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn is_tagged_string(&mut self, tag: Option<&Tag>, span: Span) -> bool {
        let Some(tag) = tag else { return false };
        if !tag.is_yaml_core_schema() {
            // The tag is not quoted: it is often the start of a password.
            let problem = self.error(
                "a value that starts with `!` is read as a YAML tag, and Candor knows no such tag",
            );
            self.parsed.mistakes.push((span, problem.hint("put the value in quotes")));
        }
        tag.is_yaml_core_schema_tag("str")
    }

    fn alias(&mut self, anchor: usize, span: Span) -> Result<Data, Mistake> {
        let Some(target) = self.anchors.get(&anchor) else {
            return Err((
                span,
                self.error("an alias is inside the value that it refers to")
                    .hint("move it out of that value"),
            ));
        };
        let ((bytes, depth), data) = (target.measure(), target.data.clone());
        self.afford(span, bytes, depth).map(|()| data)
    }

    fn afford(&mut self, span: Span, bytes: usize, depth: usize) -> Result<(), Mistake> {
        self.expansion += bytes;
        let problem = if self.path.len() + depth > MAX_DEPTH {
            too_deep()
        } else if self.expansion > MAX_EXPANSION {
            Problem::error(
                "",
                format!("anchors and aliases expand to more than {} MiB", MAX_EXPANSION >> 20),
            )
            .hint("use fewer aliases of aliases")
        } else if self.parsed.mistakes.len() >= MAX_MISTAKES {
            Problem::error("", format!("the file is not read past {MAX_MISTAKES} mistakes"))
                .hint("correct those, and check it again")
        } else {
            return Ok(());
        };
        Err((span, problem))
    }

    fn child(&mut self, step: Step) -> Result<Option<Node>, Mistake> {
        self.path.push(step);
        let child = self.node();
        self.path.pop();
        child
    }

    fn items(&mut self, span: &mut Span) -> Result<Vec<Node>, Mistake> {
        let mut items = Vec::new();
        while let Some(item) = self.child(Step::Index(items.len()))? {
            span.end = span.end.max(item.span.end);
            items.push(item);
        }
        Ok(items)
    }

    fn entries(&mut self, span: &mut Span) -> Result<IndexMap<String, Node>, Mistake> {
        let (mut entries, mut merged) = (IndexMap::new(), Vec::new());
        let mut repeated_heads = 0;
        while let Some(key) = self.child(Step::Key("?".to_owned()))? {
            let Some(name) = key.text() else {
                let hint = "if this is a template such as `{{ name }}`, render it first, or put it in quotes";
                return Err((key.span, self.error("a key is a map or a list").hint(hint)));
            };
            if name.chars().nth(MAX_KEY).is_some() {
                let problem = self.error(&format!("a key is longer than {MAX_KEY} characters"));
                return Err((key.span, problem.hint("make the text a value, under a short key")));
            }
            let Some(mut value) = self.child(Step::Key(name.to_owned()))? else { break };
            value.span = Span { start: key.span.start, end: value.span.end.max(key.span.end) };
            span.end = span.end.max(value.span.end);
            let place = value.span;
            if matches!(key.data, Data::Plain(_)) && name == "<<" {
                self.check_merge_order(&value, &entries);
                merged.push(value);
            } else if let Some(earlier) = entries.insert(name.to_owned(), value) {
                self.parsed.replaced.push(earlier.span);
                let is_head = self.path.is_empty() && matches!(name, "kind" | "metadata");
                repeated_heads += usize::from(is_head);
                let (path, key) = (self.here().key(name), quoted(name));
                let problem = if is_head && repeated_heads > 1 {
                    // Letting the last value win would lose a whole object.
                    Problem::error(path, "two objects are written as one")
                        .hint("put a `---` line between them")
                } else {
                    Problem::warning(path, format!("the key {key} is written twice"))
                        .hint("keep one: the last wins, as it does for kubectl")
                };
                self.parsed.mistakes.push((place, problem));
            }
        }
        // Of a repeated `<<` too, the last wins.
        for merge in merged.into_iter().rev() {
            self.merge(merge, &mut entries);
        }
        Ok(entries)
    }

    /// kubectl lets `<<` overwrite the keys above it, against YAML's rule and their author's wish.
    fn check_merge_order(&mut self, from: &Node, above: &IndexMap<String, Node>) {
        let mut merged = from.entries().chain(from.items().iter().flat_map(Node::entries));
        let differs = |(key, value): &(&str, &Node)| {
            above.get(*key).is_some_and(|own| own.to_json() != value.to_json())
        };
        if let Some((key, _)) = merged.find(differs) {
            let message = format!(
                "{} keeps its own value, where kubectl would take that of `<<`",
                quoted(key)
            );
            let problem = Problem::warning(self.here().key(key), message)
                .hint("move `<<` to the top of the map");
            self.parsed.mistakes.push((from.span, problem));
        }
    }

    fn merge(&mut self, from: Node, into: &mut IndexMap<String, Node>) {
        match from.data {
            Data::List(maps) => maps.into_iter().for_each(|map| self.merge(map, into)),
            Data::Map(entries) => {
                for (key, value) in entries {
                    into.entry(key).or_insert(value);
                }
            }
            _ => {
                let problem = self.error("`<<` must be given a map or a list of maps");
                self.parsed.mistakes.push((from.span, problem.hint("write `<<: *anchor`")));
            }
        }
    }

    fn here(&self) -> FieldPath {
        FieldPath::default().then(self.path.iter().cloned())
    }

    fn error(&self, message: &str) -> Problem {
        Problem::error(self.here(), message)
    }
}

fn too_deep() -> Problem {
    Problem::error("", format!("values are nested more than {MAX_DEPTH} levels deep"))
        .hint("flatten them")
}

fn syntax(error: &ScanError, text: &str) -> Problem {
    use ErrorKind::*;
    let index = error.marker().line().saturating_sub(1);
    let line = text.lines().nth(index).unwrap_or_default();
    // The parser notices a broken key only at the next one, past any blank lines and comments.
    let has_content = |line: &&str| !line.trim().is_empty() && !line.trim().starts_with('#');
    let above = text.lines().take(index).filter(has_content).last().unwrap_or_default();
    let hint = match error.kind() {
        RecursionLimitExceeded => return too_deep(),
        _ if line.starts_with("```") => {
            "remove the Markdown fence lines, which start with three backticks"
        }
        _ if line.contains('\u{a0}') || above.contains('\u{a0}') => {
            "this line or the one above has a no-break space (U+00A0); type a plain space in its place"
        }
        TabNotAllowed
        | TabInBlockIndentation
        | TabInIndentation
        | TabAtBlockScalarStart
        | TabInPlainScalar => "indent with spaces, not tabs",
        UnknownAnchor | MissingAnchorOrAliasName => {
            "put a value that starts with `*` or `&`, such as a schedule, in quotes"
        }
        _ if error.info().starts_with("comments must") => "put a space before the `#`",
        UnknownQuotedScalarEscape => {
            "put text with backslashes in single quotes, or double each backslash"
        }
        UnexpectedCharacter { .. } => "put the value in quotes",
        _ => {
            "check the indentation, quotes and brackets here and just above; a value with `: ` in it needs quotes"
        }
    };
    Problem::error("", format!("this is not valid YAML or JSON: {}", error.info())).hint(hint)
}
