//! The pattern of a generated parameter, such as `user[A-Z0-9]{3}`.

use std::str::FromStr;

/// A range runs in this order, so `a-Z` is every letter.
const ALPHANUMERIC: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const SYMBOLS: &str = r#"~!@#$%^&*()-_+={}[]\|<,>.?/"';:`"#;
const MAX_COUNT: usize = 255;
const MAX_PATTERN: usize = 1024;

pub(super) struct Expression(Vec<Part>);

enum Part {
    Literal(char),
    Random { alphabet: Vec<char>, count: usize },
}

impl FromStr for Expression {
    type Err = String;

    /// As in `oc`, whatever is not `[CLASS]{COUNT}` stands for itself.
    fn from_str(mut text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN {
            return Err(format!("the pattern is longer than {MAX_PATTERN} bytes"));
        }
        let mut parts = Vec::new();
        while let Some(first) = text.chars().next() {
            let Some((class, count, rest)) = split_generator(text) else {
                parts.push(Part::Literal(first));
                text = &text[first.len_utf8()..];
                continue;
            };
            let count = count.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
            let count = count.ok_or(format!("a count must be from 1 to {MAX_COUNT}"))?;
            let alphabet =
                alphabet(class).ok_or(format!("`[{class}]` is not a set of characters"))?;
            parts.push(Part::Random { alphabet, count });
            text = rest;
        }
        Ok(Self(parts))
    }
}

impl Expression {
    pub(super) fn is_random(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Random { .. }))
    }

    pub(super) fn draw<E>(&self, mut random: impl FnMut() -> Result<u64, E>) -> Result<String, E> {
        let mut value = String::new();
        for part in &self.0 {
            match part {
                Part::Literal(character) => value.push(*character),
                Part::Random { alphabet, count } => {
                    for _ in 0..*count {
                        value.push(alphabet[(random()? % alphabet.len() as u64) as usize]);
                    }
                }
            }
        }
        Ok(value)
    }
}

fn split_generator(text: &str) -> Option<(&str, &str, &str)> {
    let (class, rest) = text.strip_prefix('[')?.split_once("]{")?;
    let (count, rest) = rest.split_once('}')?;
    let is_class = class.bytes().all(|b| b.is_ascii_alphanumeric() || b"-\\".contains(&b));
    (is_class && count.bytes().all(|b| b.is_ascii_digit())).then_some((class, count, rest))
}

/// Never empty.
fn alphabet(class: &str) -> Option<Vec<char>> {
    let range = |from: u8, to: u8| {
        let position = |end: u8| ALPHANUMERIC.find(char::from(end));
        ALPHANUMERIC.get(position(from)?..=position(to)?).filter(|it| !it.is_empty())
    };
    let (mut class, mut alphabet) = (class.as_bytes(), Vec::new());
    while !class.is_empty() {
        let (characters, length) = match *class {
            [b'\\', b'w', ..] => {
                alphabet.push('_');
                (ALPHANUMERIC, 2)
            }
            [b'\\', b'a', ..] => (ALPHANUMERIC, 2),
            [b'\\', b'd', ..] => (range(b'0', b'9')?, 2),
            [b'\\', b'A', ..] => (SYMBOLS, 2),
            [from, b'-', to, ..] => (range(from, to)?, 3),
            [b'-', ..] => ("-", 1),
            [single, ..] => (range(single, single)?, 1),
            [] => break,
        };
        alphabet.extend(characters.chars());
        class = &class[length..];
    }
    alphabet.sort_unstable();
    alphabet.dedup();
    (!alphabet.is_empty()).then_some(alphabet)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Draws each alphabet's characters in turn.
    fn draw(pattern: &str) -> Result<String, String> {
        let mut numbers = 0..;
        pattern.parse::<Expression>()?.draw(|| numbers.next().ok_or_else(String::new))
    }

    #[test]
    fn a_pattern_gives_its_literals_and_its_whole_alphabet() {
        for (pattern, expected) in [
            ("user[a-c]{4}!", Some("userabca!")),
            ("[x-B]{5}", Some("ABxyz")),
            (r"é[\d]{3}-[a-b0-1]{4}", Some("é012-b01a")),
            (r"[\w]{38}", Some("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_a")),
            (r"[\A]{3}", Some("!\"#")),
            ("[a-z_]{2}[a-z]", Some("[a-z_]{2}[a-z]")),
            ("[z-a]{2}", None),
            ("[b-a]{2}", None),
            ("[]{2}", None),
            (r"[\q]{2}", None),
            ("[a-z]{0}", None),
            ("[a-z]{256}", None),
        ] {
            assert_eq!(draw(pattern).ok().as_deref(), expected, "{pattern}");
        }
    }
}
