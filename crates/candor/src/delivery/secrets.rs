//! Keeps the input's secret values out of the API server's refusals, which quote what they refuse.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_manifest::is_sensitive;
use serde_json::Value;

/// A shorter value would be found in every other word.
const SHORTEST: usize = 4;

pub(super) fn conceal<'a>(
    error: kube::Error,
    objects: impl Iterator<Item = &'a Value>,
) -> kube::Error {
    let kube::Error::Api(mut status) = error else { return error };
    let mut secrets = Vec::new();
    objects.for_each(|object| collect(object, &mut secrets));
    let escaped: Vec<_> = secrets.iter().map(|secret| secret.escape_debug().to_string()).collect();
    secrets.extend(escaped);
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST) {
        status.message = status.message.replace(secret, "***");
    }
    kube::Error::Api(status)
}

fn collect(value: &Value, secrets: &mut Vec<String>) {
    let text = |value: &Value| match value {
        Value::Number(number) => Some(number.to_string()),
        other => other.as_str().map(str::to_owned),
    };
    let values = |key: &str| value[key].as_object().into_iter().flat_map(|map| map.values());
    if value["kind"] == "Secret" {
        let decoded = values("data").filter_map(|it| BASE64_STANDARD.decode(it.as_str()?).ok());
        secrets.extend(decoded.filter_map(|bytes| String::from_utf8(bytes).ok()));
        secrets.extend(values("data").chain(values("stringData")).filter_map(text));
    }
    if value["name"].as_str().is_some_and(is_sensitive) {
        secrets.extend(text(&value["value"]));
    }
    match value {
        Value::Object(fields) => fields.values().for_each(|it| collect(it, secrets)),
        Value::Array(items) => items.iter().for_each(|it| collect(it, secrets)),
        Value::String(address) => {
            let user = address.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
            secrets.extend(user.map(|(user, _)| user.to_owned()));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_keeps_its_words_and_loses_the_secrets() {
        let objects = [
            json!({"kind": "Secret", "data": {"a": "aHVudGVyMg=="}, "stringData": {"b": "x\"yz1", "c": "no"}}),
            json!({"env": [{"name": "DB_PASSWORD", "value": 123456}, {"name": "URL", "value": "pg://u:pw@db"}, {"name": "TIER", "value": "gold"}]}),
        ];
        let message = r#"not valid: hunter2 aHVudGVyMg== "x\"yz1" 123456 pg://u:pw@db gold"#;
        let status = serde_json::from_value(json!({"code": 422, "message": message})).unwrap();
        let kube::Error::Api(status) = conceal(kube::Error::Api(status), objects.iter()) else {
            panic!()
        };
        assert_eq!(status.message, r#"not valid: *** *** "***" *** pg://***@db gold"#);
    }
}
