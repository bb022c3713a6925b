//! A typed controller fails on a whole list when one object in it has the wrong shape.

use candor_api::Code;
use serde_json::Value;

use super::Controllers;
use super::drift::nodes;
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::kinds::unqualified;
use crate::logs::{capture, has_stem, pattern, says};
use crate::object::Object;
use crate::report::Finding;
use crate::rules::log_line;

const CANNOT_DECODE: &[&str] = &[
    "cannot unmarshal",
    "failed to decode",
    "unable to decode",
    "error decoding",
    "cannot deserialize",
    "invalid type:",
    "unmarshalerdecoder",
    "quantities must match",
    "cannot convert",
    "error unmarshal",
];
/// Errors of the types that parse a string, which count only when a list fails with them.
const CANNOT_PARSE: &[&str] =
    &["invalid duration", "unknown unit", "parsing time", "illegal base64", "expects "];

pub(super) fn examine<'a>(
    ask: &Inquiry<'a>,
    object: &'a Object,
    controllers: &Controllers<'a>,
) -> Option<Finding> {
    let is_it = |line: &&str| {
        says(line, CANNOT_DECODE) || (says(line, &["failed to list"]) && says(line, CANNOT_PARSE))
    };
    let line = controllers.lines(ask).into_iter().find(is_it)?;
    let error = line.replace("\\\"", "\"");
    // The list that fails may be of another kind that the controller watches.
    let group = object.id.kind.split_once('.').map_or("", |(_, group)| group);
    let listed =
        capture(pattern!(r"\*v\w+\.(\w+)"), &error).unwrap_or(unqualified(&object.id.kind));
    let kind = format!("{listed}.{group}");
    let kind =
        if ask.discovered().iter().any(|it| it.kind == kind) { &kind } else { &object.id.kind };
    let all = ask.list(kind, "").unwrap_or_else(|| ask.known(kind, object.namespace()));
    let mut culprits: Vec<_> =
        all.iter().filter_map(|it| Some((*it, malformed(it, &error)?))).collect();
    culprits.sort_by_key(|(it, _)| it.id != object.id);

    let Some((first, field)) = culprits.first() else {
        // A controller also decodes files, and the answers of other servers.
        if !has_stem(line, &["list", "watch", "reflector", "informer", &listed.to_lowercase()]) {
            return None;
        }
        let summary = format!("its controller cannot decode some {listed}, which stalls them all");
        let suspects =
            format!("it is one of: {}", join(all.iter().take(10).map(|it| it.name()), ", "));
        return Some(
            Finding::new(Code::ObjectUndecodable, summary)
                .quote(log_line(line))
                .quote(suspects)
                .inferred(),
        );
    };
    let summary = if first.id == object.id {
        format!("its controller cannot decode its {field}")
    } else {
        format!("its controller cannot decode {first}, which stalls every {listed}")
    };
    let places = culprits
        .iter()
        .take(5)
        .map(|(it, field)| format!("{} has a malformed {field}", it.id.arguments()));
    let finding =
        Finding::new(Code::ObjectUndecodable, summary).quote(log_line(line)).quote_all(places);
    Some(finding.fix(format!("correct {field}: kubectl edit {}", first.id.arguments())))
}

/// The path of the field that fits the decoder's complaint.
fn malformed(object: &Object, error: &str) -> Option<String> {
    let fields = nodes(object.at("spec"), "spec");
    let mut fields = fields.iter();
    let shape =
        pattern!(r"cannot unmarshal (\w+)( \S+)? into Go struct field \S*?(\w+) of type (\S+)");
    let field = if let Some(found) = shape.captures(error) {
        let part = |index| found.get(index).map_or("", |part| part.as_str().trim());
        let (json_type, number, key, go_type) = (part(1), part(2), part(3), part(4));
        let is_wrong = |value: &Value| {
            type_of(value) == json_type
                && (number.is_empty() || crate::json::plain(value) == number)
        };
        // Go names a map or list when it is one of their elements that has the wrong type.
        let has_wrong_element = |value: &Value| {
            let elements = value.items("").iter().chain(value.entries("").map(|(_, it)| it));
            !go_type.starts_with(['[', 'm']) && elements.into_iter().any(is_wrong)
        };
        let mut named = fields.filter(|it| it.key.eq_ignore_ascii_case(key));
        named.find(|it| is_wrong(it.value) || has_wrong_element(it.value))
    } else if error.contains("quantities must match") {
        let is_resource = |key: &str| says(key, &["cpu", "memory", "storage", "size"]);
        fields.find(|it| {
            is_resource(it.key)
                && it.value.as_str().is_some_and(|it| it.parse::<candor_api::Quantity>().is_err())
        })
    } else {
        fields
            .find(|it| it.value.as_str().is_some_and(|text| error.contains(&format!("\"{text}\""))))
    };
    field.map(|field| field.path.clone())
}

/// As Go's decoder names it.
fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
