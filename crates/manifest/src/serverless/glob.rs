//! File patterns in the syntax of micromatch, with which the Framework chooses a package's files.

use std::collections::BTreeSet;

const MAX_LENGTH: usize = 1024;
/// Each level of repeated groups multiplies the work by the length of a path.
const MAX_NESTING: usize = 4;

pub(super) struct Glob {
    text: String,
    tokens: Vec<Token>,
}

enum Token {
    Char(char),
    /// `?` is a negated class of nothing.
    Class {
        ranges: Vec<(char, char)>,
        is_negated: bool,
    },
    /// Any text within one name.
    Star,
    /// Any text.
    Globstar,
    Group {
        choices: Choices,
        is_optional: bool,
        repeats: bool,
    },
    /// Consumes nothing, and fails where one of the choices follows.
    Unless(Choices),
    End,
}

type Choices = Vec<Vec<Token>>;
/// Offsets in a path. Following all at once needs no backtracking.
type Offsets = BTreeSet<usize>;

#[derive(Debug, thiserror::Error)]
pub(super) enum GlobError {
    #[error("the pattern is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("the pattern has groups more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("the pattern has no closing `{0}`")]
    Unclosed(char),
}

impl Glob {
    pub(super) fn new(text: &str) -> Result<Self, GlobError> {
        if text.len() > MAX_LENGTH {
            return Err(GlobError::TooLong);
        }
        // To micromatch, `**.pem` is `**/*.pem`.
        let spelled = match text.strip_prefix("**.") {
            Some(suffix) if !suffix.contains('/') => format!("**/*.{suffix}"),
            _ => text.to_owned(),
        };
        let choices = Parser { text: &spelled, rest: &spelled, depth: 0 }.choices('\0', None)?;
        Ok(Self { text: text.to_owned(), tokens: vec![one_of(choices)] })
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        let characters: Vec<_> = path.chars().collect();
        path == self.text
            || follow(&self.tokens, &characters, [0].into()).contains(&characters.len())
    }
}

fn one_of(choices: Choices) -> Token {
    Token::Group { choices, is_optional: false, repeats: false }
}

fn optional(tokens: Vec<Token>) -> Token {
    Token::Group { choices: vec![tokens], is_optional: true, repeats: false }
}

/// Where the tokens can end, if they start at any of `starts`.
fn follow(tokens: &[Token], path: &[char], starts: Offsets) -> Offsets {
    let any = |choices: &Choices, starts: &Offsets| -> Offsets {
        choices.iter().flat_map(|tokens| follow(tokens, path, starts.clone())).collect()
    };
    let step = |starts: Offsets, token: &Token| {
        let one = |fits: &dyn Fn(char) -> bool| -> Offsets {
            let fitting = starts.iter().filter(|&&at| path.get(at).is_some_and(|&c| fits(c)));
            fitting.map(|at| at + 1).collect()
        };
        Some(match token {
            _ if starts.is_empty() => return None,
            Token::Char(wanted) => one(&|c| c == *wanted),
            Token::Class { ranges, is_negated } => one(&|c| {
                c != '/'
                    && ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *is_negated
            }),
            Token::Star => {
                let mut is_open = false;
                let reached = (0..=path.len()).filter(|&at| {
                    is_open = starts.contains(&at) || (is_open && path[at - 1] != '/');
                    is_open
                });
                reached.collect()
            }
            Token::Globstar => (*starts.first()?..=path.len()).collect(),
            Token::Group { choices, is_optional, repeats } => {
                let mut ends = any(choices, &starts);
                let mut latest = ends.clone();
                while *repeats && !latest.is_empty() {
                    latest = &any(choices, &latest) - &ends;
                    ends.extend(&latest);
                }
                if *is_optional { &ends | &starts } else { ends }
            }
            Token::Unless(choices) => {
                starts.into_iter().filter(|&at| any(choices, &[at].into()).is_empty()).collect()
            }
            Token::End => starts.into_iter().filter(|&at| at == path.len()).collect(),
        })
    };
    tokens.iter().try_fold(starts, step).unwrap_or_default()
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    /// Reads up to and including `close`, or else to the end.
    fn choices(&mut self, separator: char, close: Option<char>) -> Result<Choices, GlobError> {
        if self.depth > MAX_NESTING {
            return Err(GlobError::TooDeep);
        }
        self.depth += 1;
        let (mut choices, mut tokens) = (Vec::new(), Vec::new());
        loop {
            let before = &self.text[..self.text.len() - self.rest.len()];
            match (self.next(), close) {
                (None, Some(close)) => return Err(GlobError::Unclosed(close)),
                (None, None) => break,
                (next, _) if next == close => break,
                (Some(next), _) if next == separator => choices.push(std::mem::take(&mut tokens)),
                (Some(next), _) => tokens.push(self.token(next, before)?),
            }
        }
        self.depth -= 1;
        choices.push(tokens);
        Ok(choices)
    }

    fn token(&mut self, first: char, before: &str) -> Result<Token, GlobError> {
        let starts_name = before.is_empty() || before.ends_with(['/', '{', ',', '(', '|']);
        let ends = |rest: &str| rest.is_empty() || rest.starts_with([',', '}', '|', ')']);
        Ok(match first {
            '\\' => Token::Char(self.next().unwrap_or('\\')),
            '!' if self.take("(") => self.negation()?,
            '@' | '?' | '+' | '*' if self.take("(") => Token::Group {
                choices: self.choices('|', Some(')'))?,
                is_optional: matches!(first, '?' | '*'),
                repeats: matches!(first, '+' | '*'),
            },
            '(' => {
                let group = one_of(self.choices('|', Some(')'))?);
                match self.rest.starts_with("?(") || !self.take("?") {
                    true => self.repeated(group),
                    false => optional(vec![group]),
                }
            }
            // `lib/**` matches `lib` too, but `*/**` no file at the top.
            '/' if self.rest == "**" && !before.ends_with('*') => {
                self.take("**");
                optional(vec![Token::Char('/'), Token::Globstar])
            }
            '*' if starts_name && self.take("*/") => {
                optional(vec![Token::Globstar, Token::Char('/')])
            }
            '*' if starts_name && self.rest.strip_prefix('*').is_some_and(ends) => Token::Globstar,
            '*' => Token::Star,
            '?' => Token::Class { ranges: Vec::new(), is_negated: true },
            '[' => self.class().map(|class| self.repeated(class))?,
            '{' => self.braces()?,
            other => Token::Char(other),
        })
    }

    /// After a class or a bare group, `+` means what it does in a regular expression.
    fn repeated(&mut self, token: Token) -> Token {
        let repeats = !self.rest.starts_with("+(") && self.take("+");
        Token::Group { choices: vec![vec![token]], is_optional: false, repeats }
    }

    /// Within a pattern, `!(a)` refuses whatever starts with `a`. At its end, it refuses only `a`.
    fn negation(&mut self) -> Result<Token, GlobError> {
        let opened = self.rest;
        let mut refused = vec![one_of(self.choices('|', Some(')'))?)];
        let inside = &opened[..opened.len() - self.rest.len()];
        let is_suffix = self.rest.strip_prefix('.').is_some_and(|it| !it.contains(['.', '/', '!']));
        if inside.contains('/') || self.rest.trim_matches(')').is_empty() {
            refused.push(Token::End);
        } else if inside.contains('*') && is_suffix {
            refused.push(one_of(Self { ..*self }.choices('|', None)?));
        }
        let instead = if inside.contains('/') { Token::Globstar } else { Token::Star };
        Ok(one_of(vec![vec![Token::Unless(vec![refused]), instead]]))
    }

    fn braces(&mut self) -> Result<Token, GlobError> {
        if let [low, '.', '.', high, '}'] = self.rest.chars().take(5).collect::<Vec<_>>()[..] {
            self.take(&format!("{low}..{high}}}"));
            return Ok(Token::Class {
                ranges: vec![(low.min(high), low.max(high))],
                is_negated: false,
            });
        }
        let mut choices = self.choices(',', Some('}'))?;
        if let [only] = &mut choices[..] {
            only.insert(0, Token::Char('{'));
            only.push(Token::Char('}'));
        }
        Ok(one_of(choices))
    }

    /// It also matches its own text, as in `pages/[id].js`.
    fn class(&mut self) -> Result<Token, GlobError> {
        const NAMED: [(&str, &[(char, char)]); 6] = [
            ("[:alnum:]", &[('a', 'z'), ('A', 'Z'), ('0', '9')]),
            ("[:alpha:]", &[('a', 'z'), ('A', 'Z')]),
            ("[:digit:]", &[('0', '9')]),
            ("[:lower:]", &[('a', 'z')]),
            ("[:upper:]", &[('A', 'Z')]),
            ("[:xdigit:]", &[('a', 'f'), ('A', 'F'), ('0', '9')]),
        ];
        let opened = self.rest;
        let (is_negated, mut ranges) = (self.take("^") || self.take("!"), Vec::new());
        while ranges.is_empty() || !self.take("]") {
            if let Some((_, named)) = NAMED.iter().find(|(name, _)| self.take(name)) {
                ranges.extend_from_slice(named);
                continue;
            }
            self.take("\\");
            let low = self.next().ok_or(GlobError::Unclosed(']'))?;
            let is_range = !self.rest.starts_with("-]") && self.take("-");
            ranges.push((low, if is_range { self.next().unwrap_or(low) } else { low }));
        }
        let written = ['['].into_iter().chain(opened[..opened.len() - self.rest.len()].chars());
        Ok(one_of(vec![
            vec![Token::Class { ranges, is_negated }],
            written.map(Token::Char).collect(),
        ]))
    }
}
