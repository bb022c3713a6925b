//! NATS subjects: words joined by dots, where `*` stands for one word and a last `>` for the rest.

use crate::{Problem, quoted};

/// With a queue group that repeats it, it must fit a line of the protocol, which is 4 KiB.
const LONGEST: usize = 1024;

pub(super) fn check(path: &str, subject: &str) -> Option<Problem> {
    (!is_valid(subject)).then(|| {
        Problem::error(path, format!("{} is not a NATS subject", quoted(subject))).hint(format!(
            "write up to {LONGEST} bytes of words joined by dots, with no spaces; `>` may only be the last"
        ))
    })
}

pub fn is_valid(subject: &str) -> bool {
    subject.len() <= LONGEST
        && !subject.contains(|c: char| c.is_whitespace() || c.is_control())
        && subject.split('.').all(|word| !word.is_empty())
        && subject.rsplit('.').skip(1).all(|word| word != ">")
}

pub fn has_wildcard(subject: &str) -> bool {
    subject.split('.').any(|word| matches!(word, "*" | ">"))
}

/// Whether every subject that `narrow` matches is matched by `wide`.
pub fn covers(wide: &str, narrow: &str) -> bool {
    let (mut wide, mut narrow) = (wide.split('.'), narrow.split('.'));
    loop {
        match (wide.next(), narrow.next()) {
            (None, None) | (Some(">"), Some(_)) => return true,
            (Some("*"), Some(word)) if word != ">" => {}
            (Some(one), Some(other)) if one == other => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn wildcards_cover_as_in_nats() {
        for (wide, narrow, expected) in [
            ("a.b", "a.b", true),
            ("a.*", "a.b", true),
            ("a.>", "a.*.c", true),
            ("a.>", "a", false),
            ("a.*", "a.>", false),
            ("a.*", "a.b.c", false),
            ("a.b", "a.*", false),
        ] {
            assert_eq!(super::covers(wide, narrow), expected, "{wide} {narrow}");
        }
    }
}
