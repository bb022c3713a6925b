//! Values that are known to be secret, and the forms in which programs repeat them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::escapes::readings;
use super::{MASK, is_secret};
use crate::json::Json;
use crate::logs::pattern;

/// A shorter value is hidden only as a whole word, since it would garble the words that hold it.
const LONG: usize = 8;
/// A shorter value is hidden only in quotes, since it is a word of most texts.
const WORD: usize = 3;
/// So much of the start of a value is a value that was cut short, even with no ellipsis to say so.
const TELLING: usize = 32;
/// Where `base64` and MIME break their lines.
const COLUMNS: usize = 76;

/// Values to hide wherever a program repeats them: as they are, escaped, encoded, or in part.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<Vec<u8>>);

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(MASK)
    }
}

impl Secrets {
    /// Adds a value, each of its lines, and the credentials within it.
    pub fn add(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        self.insert(value.trim_ascii());
        let is_telling = |line: &&str| line.len() >= WORD && line.contains(char::is_alphanumeric);
        for line in text.lines().map(str::trim).filter(is_telling) {
            self.insert(line.as_bytes());
        }
        self.add_credentials_in(&text);
    }

    /// Adds the passwords of URLs, and the values of settings whose names suggest a credential.
    pub fn add_credentials_in(&mut self, text: &str) {
        let setting = pattern!(
            r#"([\w.-]+)["']?[ \t]*[:=][ \t]*(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"'&;,{\[?]+))"#
        );
        let settings = setting.captures_iter(text).filter_map(|found| {
            let (_, [name, value]) = found.extract();
            (is_secret(name) || name == "auth").then_some(value)
        });
        let login = pattern!(r"://(?:[^/:@\s]*:([^/\s]+)|([^/:@\s]{16,}))@");
        let logins = login.captures_iter(text).map(|found| found.extract::<1>().1[0]);
        for credential in settings.chain(logins) {
            readings(credential).iter().for_each(|it| self.insert(&it.bytes));
        }
    }

    pub(crate) fn add_values_of(&mut self, secret: &Value) {
        let encoded = secret.entries("data").map(|(_, value)| value.text(""));
        encoded.filter_map(|it| BASE64_STANDARD.decode(it).ok()).for_each(|it| self.add(&it));
        secret.entries("stringData").for_each(|(_, value)| self.add(value.text("").as_bytes()));
    }

    fn insert(&mut self, value: &[u8]) {
        if !value.is_empty() {
            self.0.insert(value.to_vec());
        }
    }

    /// Leaves out the values that are no secret, since they are also these names.
    #[must_use]
    pub fn without<'a>(mut self, public: impl Iterator<Item = &'a str>) -> Self {
        if !self.0.is_empty() {
            public.for_each(|name| _ = self.0.remove(name.as_bytes()));
        }
        self
    }

    pub fn redactor(&self) -> Redactor {
        let mut by_start: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for form in self.0.iter().flat_map(|value| forms(value)) {
            let form: Vec<_> = form.into_iter().map(fold).collect();
            if let Some(start) = form.first_chunk() {
                by_start.entry(*start).or_default().push(form);
            }
        }
        Redactor(by_start)
    }
}

/// A form in a URL may have a plus sign for a space.
fn fold(byte: u8) -> u8 {
    if byte == b'+' { b' ' } else { byte }
}

/// What a value may look like once its escapes are undone.
fn forms(value: &[u8]) -> Vec<Vec<u8>> {
    if value.len() < WORD {
        return b"'\"`".iter().map(|&quote| [&[quote], value, &[quote]].concat()).collect();
    }
    let hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();
    let base64 = BASE64_STANDARD.encode(value);
    let mut forms = vec![value.to_vec(), hex.into(), base64.clone().into()];
    forms.extend(base64.as_bytes().chunks(COLUMNS).filter(|it| it.len() >= LONG).map(Vec::from));
    forms.push(BASE64_STANDARD.encode([value, b"\n"].concat()).into());
    // Within a longer text, such as `user:password`, it starts at any of three places in a group.
    for shift in 0..3_usize {
        let shifted = [&[0; 2][..shift], value].concat();
        let own = (shift * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for encoded in
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|it| it.encode(&shifted))
        {
            forms.extend(encoded.get(own.clone()).filter(|it| it.len() >= LONG).map(Vec::from));
        }
    }
    // After `password=`, the patterns have already hidden it up to its first separator.
    let masked = format!("password={}", String::from_utf8_lossy(value));
    let masked = super::text(&masked);
    forms.extend(masked.strip_prefix("password=").filter(|it| *it != MASK).map(Vec::from));
    forms.sort();
    forms.dedup();
    forms
}

/// Every form of some [`Secrets`], by its first bytes.
pub struct Redactor(BTreeMap<[u8; WORD], Vec<Vec<u8>>>);

impl Redactor {
    pub fn hide_in(&self, text: &mut String) {
        if self.0.is_empty() {
            return;
        }
        let mut found: Vec<Range<usize>> = Vec::new();
        for reading in readings(text) {
            let bytes: Vec<_> = reading.bytes.into_iter().map(fold).collect();
            let mut at = 0;
            while at < bytes.len() {
                let length = self.length_at(&bytes, at);
                found.extend(length.map(|it| reading.offsets[at]..reading.offsets[at + it]));
                // The end of one value may be the start of another.
                at += length.map_or(1, |it| it.saturating_sub(TELLING).max(1));
            }
        }
        found.sort_by_key(|range| range.start);
        let (mut shown, mut done) = (String::new(), 0);
        for range in found {
            let start = text.floor_char_boundary(range.start);
            if start >= done {
                shown.extend([&text[done..start], MASK]);
            }
            done = done.max(text.ceil_char_boundary(range.end));
        }
        *text = shown + &text[done..];
    }

    /// The length of the longest secret that starts at `at`.
    fn length_at(&self, text: &[u8], at: usize) -> Option<usize> {
        let (before, rest) = text.split_at(at);
        let joins = |left: Option<&u8>, right: Option<&u8>| {
            [left, right].iter().all(|byte| byte.is_some_and(u8::is_ascii_alphanumeric))
        };
        let length = |form: &Vec<u8>| {
            let same = form.iter().zip(rest).take_while(|(ours, theirs)| ours == theirs).count();
            let after = &rest[same..];
            let is_it = if same < form.len() {
                let mut ends = after.windows(3).take(2);
                same >= TELLING || (same >= LONG && ends.any(|it| it == b"..."))
            } else {
                same >= LONG
                    || !(joins(before.last(), form.first()) || joins(form.last(), after.first()))
            };
            is_it.then_some(same)
        };
        self.0.get(rest.first_chunk()?)?.iter().filter_map(length).max()
    }
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    fn hidden(secret: &str, text: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.add(secret.as_bytes());
        let mut text = crate::redact::text(text).into_owned();
        secrets.redactor().hide_in(&mut text);
        text
    }

    #[test]
    fn a_value_is_hidden_however_it_is_written() {
        let odd = "it's \"a\\b\" é&😀/x";
        for (secret, written) in [
            ("4711", "4711"),
            ("abc\n", "abc"),
            (odd, odd),
            (odd, r#"it\'s "a\\b" é&😀/x"#),
            (odd, r#"it\'s "a\\b" \xc3\xa9&\xf0\x9f\x98\x80/x"#),
            (odd, r#"it's \"a\\b\" \u00e9\u0026\ud83d\ude00\/x"#),
            (odd, r#"it's \\\"a\\\\b\\\" \\u00e9&\\U0001f600/x"#),
            (odd, r#"it's \"a\\b\" \u{e9}&\u{1f600}/x"#),
            (odd, "it%27s%20%22a%5Cb%22%20%C3%A9%26%F0%9F%98%80/x"),
            (odd, "it%27s+%22a%5cb%22+%c3%a9%26%f0%9f%98%80%2fx"),
            (odd, "it&#x27;s &quot;a\\b&quot; é&amp;😀/x"),
            ("4711", "NDcxMQ=="),
            ("hunter2\n", "aHVudGVyMgo="),
            ("hunter2", "68756e74657232"),
            ("first\nsecond line\n", "second line"),
            ("host: db\npassword: hunter2\n", "hunter2"),
            (r#"{"auths":{"r":{"password":"hun\"ter2"}}}"#, "hun\"ter2"),
            ("postgres://app:p%40ss@db/shop", "p@ss"),
        ] {
            assert_eq!(hidden(secret, &format!("got <{written}>")), "got <REDACTED>", "{written}");
        }
    }

    #[test]
    fn a_value_is_hidden_in_part_and_within_other_text() {
        for (secret, text, expected) in [
            ("one\ntwo", r"ValueError: 'one\ntwo'", "ValueError: 'REDACTED'"),
            (
                "correct-horse-battery",
                r#"token 'c', "correct-ho"... is"#,
                r#"token 'c', "REDACTED"... is"#,
            ),
            ("correct-horse", "YWI6Y29ycmVjdC1ob3JzZQ==", "YWI6REDACTED"),
            ("correct-horse", "YWJjOmNvcnJlY3QtaG9yc2U=", "YWJjOmREDACTEDU="),
            ("semi;colon", "password=semi;colon db", "password=REDACTED db"),
            ("correct-horse", "xcorrect-horsecorrect-horsey", "xREDACTEDREDACTEDy"),
            ("42", "int('42') at line 42", "int(REDACTED) at line 42"),
            ("app", "application app", "application REDACTED"),
            ("{\n  \"a\": 1\n}", "a { b }", "a { b }"),
            ("", "'' stays", "'' stays"),
        ] {
            assert_eq!(hidden(secret, text), expected);
        }
    }

    #[test]
    fn any_value_is_hidden_as_it_is_and_in_json_and_nothing_panics() {
        let letters: Vec<_> = "ab7 +%\\\"'ux{}&;é😀\t".chars().collect();
        let mut state = 1_usize;
        let mut word = |length: usize| -> String {
            let mut letter = || {
                state = state.wrapping_mul(1_103_515_245).wrapping_add(12_345);
                letters[(state >> 16) % letters.len()]
            };
            (0..length).map(|_| letter()).collect()
        };
        for length in (1..40).cycle().take(400) {
            let (secret, around) = (format!("Q{}Z", word(length)), word(9));
            for written in [secret.clone(), serde_json::json!(secret).to_string()] {
                let shown = hidden(&secret, &format!("{around}<{written}>{around}"));
                assert!(!shown.contains(['Q', 'Z']), "{secret:?}: {shown}");
            }
        }
    }
}
