//! JSON with bare `NaN` and `Infinity`, as Python reads and writes it.
//!
//! serde_json has no place for these numbers, so in memory each is a string that begins with
//! U+FDD0, which Unicode reserves for a program's internal use.

use serde::de::DeserializeOwned;
use serde_json::Value;

const MARK: &str = "\u{fdd0}";
/// Each number as Python writes it, and as it is held.
const SPELLINGS: [(&str, &str); 3] = [
    ("NaN", "\"\u{fdd0}NaN\""),
    ("Infinity", "\"\u{fdd0}Infinity\""),
    ("-Infinity", "\"\u{fdd0}-Infinity\""),
];

pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| match str::from_utf8(json) {
        Ok(text) if text.contains("NaN") || text.contains("Infinity") => {
            serde_json::from_str(&respell(text, SPELLINGS))
        }
        _ => Err(error),
    })
}

/// Finishes the text that serde_json has written.
pub(crate) fn restore(json: String) -> String {
    match json.contains(MARK) {
        true => respell(&json, SPELLINGS.map(|(bare, held)| (held, bare))),
        false => json,
    }
}

/// Any number as a value.
pub(crate) fn value(number: f64) -> Value {
    word(number).map_or_else(|| number.into(), |word| format!("{MARK}{word}").into())
}

/// An element of a V2 tensor, whose readers accept only standard JSON. NaN is null, as MLServer
/// has it, and an infinity is quoted, as in protobuf's JSON.
pub(crate) fn standard_value(number: f64) -> Value {
    word(number).filter(|_| !number.is_nan()).map_or_else(|| number.into(), Value::from)
}

/// The number that [`value`] or [`parse`] made this value of.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| marked(value.as_str()?))
}

/// The number that a string holds, if it is not text.
pub(crate) fn marked(text: &str) -> Option<f64> {
    text.strip_prefix(MARK)?.parse().ok()
}

/// Also reads the null and the strings that stand for numbers where nothing else can be meant.
pub(crate) fn lenient_number(value: &Value) -> Option<f64> {
    let quoted = || value.as_str()?.parse().ok();
    number(value).or_else(quoted).or(value.is_null().then_some(f64::NAN))
}

fn word(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

/// Replaces whole tokens, and nothing inside a string.
fn respell(mut json: &str, spellings: [(&str, &str); 3]) -> String {
    let mut respelled = String::with_capacity(json.len());
    while let Some(start) = json.find(['"', 'N', 'I', '-']) {
        let (before, rest) = json.split_at(start);
        let kept = &rest[..if rest.starts_with('"') { string_length(rest) } else { 1 }];
        let found = spellings.into_iter().find(|(from, _)| rest.starts_with(from));
        let (from, to) = found.unwrap_or((kept, kept));
        respelled.extend([before, to]);
        json = &rest[from.len()..];
    }
    respelled + json
}

/// Of the string with which `json` begins, with its quotes.
fn string_length(json: &str) -> usize {
    let mut is_escaped = true;
    let end = json.bytes().position(|byte| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    });
    end.map_or(json.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_words_are_numbers_and_quoted_ones_stay_text() {
        let text = r#"[NaN,-Infinity,Infinity,-1.5,"NaN","é\" NaN \\",{"Infinity":NaN}]"#;
        let list: Value = parse(text.as_bytes()).unwrap();
        let numbers: Vec<_> = list.as_array().unwrap().iter().filter_map(number).collect();
        assert_eq!(format!("{numbers:?}"), "[NaN, -inf, inf, -1.5]");
        assert_eq!(list[5], "é\" NaN \\");
        assert_eq!(restore(list.to_string()), text);
        for broken in ["[NaNa]", "[NaN", "[\"NaN", "[None, NaN]"] {
            assert!(parse::<Value>(broken.as_bytes()).is_err(), "{broken}");
        }
    }
}
