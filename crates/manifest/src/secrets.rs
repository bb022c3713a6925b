//! Finds what in a file may be secret, so that no diagnostic shows it.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use candor_api::{FieldPath, Problem};
use serde_json::Value;

use crate::node::{Node, Span};
use crate::yaml::Parsed;

/// Whatever their names, the values under these keys may be passwords.
const PRIVATE_SECTIONS: [&str; 6] =
    ["environment", "params", "payload", "deps", "data", "stringData"];

/// Whether the name of a variable, parameter or key says that its value should not be shown.
pub fn is_sensitive(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["PASS", "PWD", "TOKEN", "CREDENTIAL", "PRIVATE", "AUTHORIZATION", "SECRET_", "KEY_"]
        .iter()
        .any(|word| name.contains(word))
        && !name.ends_with("SECRET_NAME")
        || ["SECRET", "KEY", "DSN", "SALT"].iter().any(|word| name.ends_with(word))
}

/// Fields such as `tls-secret` hold only the name of a Secret.
fn holds_secret(key: &str) -> bool {
    is_sensitive(key) && !key.ends_with("-secret") && key != "secret"
}

/// Whether a line has `password: ...`, `--token=...`, or an address with a user or a query.
pub(crate) fn is_revealing(line: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let mut keys = line.match_indices([':', '=']).filter_map(|(at, _)| {
        line[..at].trim_end_matches(['"', '\'', ' ']).rsplit(|c| !is_in_name(c)).next()
    });
    let mut addresses = line.split("://").skip(1).filter_map(|rest| rest.split(' ').next());
    keys.any(holds_secret) || addresses.any(|address| address.contains(['@', '?']))
}

pub(crate) fn spans(parsed: &Parsed, text: &str) -> Vec<Span> {
    let mut spans = parsed.replaced.clone();
    parsed.documents.iter().for_each(|document| collect(document, &mut spans));
    if let Some(start) = parsed.unread {
        spans.extend(in_unparsed(text, start));
    }
    spans
}

fn collect(node: &Node, spans: &mut Vec<Span>) {
    let kind = node.text_of("kind").unwrap_or_default();
    if kind.eq_ignore_ascii_case("Secret") || kind == "SecretList" {
        return spans.push(node.span);
    }
    if node.text_of("name").is_some_and(is_sensitive) {
        spans.extend(node.get("value").map(|value| value.span));
    }
    let variables = node.get("env").into_iter().flat_map(Node::items);
    // `NAME=value` is a usual mistake for an item, and for its name.
    let values = variables.flat_map(|item| {
        let name = item.get("name").unwrap_or(item);
        item.get("value")
            .into_iter()
            .chain(name.text().is_none_or(|it| it.contains('=')).then_some(name))
    });
    spans.extend(values.chain(node.get("env").filter(|it| it.list().is_none())).map(|it| it.span));
    for (key, value) in node.entries() {
        if PRIVATE_SECTIONS.contains(&key) || (holds_secret(key) && value.text().is_some()) {
            spans.push(value.span);
        } else {
            collect(value, spans);
        }
    }
    node.items().iter().for_each(|item| collect(item, spans));
}

/// Without a tree, indentation shows where a private section ends.
fn in_unparsed(text: &str, start: usize) -> Vec<Span> {
    let unread = text.get(start..).unwrap_or_default();
    let mut words = unread.split(|c: char| !c.is_alphanumeric());
    if words.any(|word| matches!(word, "Secret" | "SecretList" | "stringData" | "PRIVATE")) {
        return vec![Span { start, end: text.len() }];
    }
    let (mut spans, mut section, mut at) = (Vec::new(), None, start);
    for line in unread.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '\t', '-']);
        let indent = line.len() - content.len();
        let key = content.split(':').next().unwrap_or_default().trim_matches(['"', '\'']);
        section = section
            .filter(|&outer| indent > outer || line.starts_with('\t') || !content.contains(':'));
        if matches!(key, "env" | "value") || PRIVATE_SECTIONS.contains(&key) || holds_secret(key) {
            section = section.or(Some(indent));
        }
        spans.extend(section.map(|_| Span { start: at, end: at + line.trim_end().len() }));
        at += line.len();
    }
    spans
}

/// The API server would quote such a value in its refusal.
pub(crate) fn check(object: &Value) -> Vec<Problem> {
    // As Go decodes it.
    const BASE64: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::RequireCanonical),
    );
    if object["kind"] != "Secret" || object["apiVersion"] != "v1" {
        return Vec::new();
    }
    let check = |section: &str, key: &str, value: &Value| {
        let (message, hint) = match value {
            Value::Null => return None,
            Value::String(text)
                if section == "data" && BASE64.decode(text.replace(['\r', '\n'], "")).is_err() =>
            {
                ("the Secret's value is not base64", "encode it, or move it to `stringData`")
            }
            Value::String(_) => return None,
            _ => ("the Secret's value must be a string", "put it in quotes"),
        };
        Some(Problem::error(FieldPath::from(section).key(key), message).hint(hint))
    };
    let sections = ["data", "stringData"].into_iter().flat_map(|section| {
        let entries = object[section].as_object().into_iter().flatten();
        entries.filter_map(move |(key, value)| check(section, key, value))
    });
    sections.collect()
}
