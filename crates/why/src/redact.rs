//! Hides what looks like a credential outside of a Secret.

use std::borrow::Cow;

use serde_json::Value;

use crate::json::Json;
use crate::logs::pattern;

pub(crate) const MASK: &str = "REDACTED";

/// Whether a variable or field of this name is likely to hold a credential, not to refer to one.
pub(crate) fn is_secret(name: &str) -> bool {
    let secret = pattern!(
        r"(?i)passw|passphrase|secret|token|credential|(api|access|private|license|signing)[-_.]?key|[-_](pass|pwd|key|auth|dsn|salt)$"
    );
    secret.is_match(name) && !pattern!(r"(?i)(name|ref|path|file|seconds)$").is_match(name)
}

/// Hides the passwords of URLs, bearer tokens, and the values in `password=...` and the like.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    if !crate::logs::says(text, &["@", "bearer ", "passw", "secret=", "token=", "key="]) {
        return Cow::Borrowed(text);
    }
    let credential = pattern!(
        r#"(?i)(://[^/:@\s]*:)[^/@\s]+(@)|(bearer )[\w.~+/=-]{12,}|((?:password|passwd|secret|token|api[-_]?key)=)[^\s&"',;]+"#
    );
    credential.replace_all(text, format!("${{1}}${{3}}${{4}}{MASK}${{2}}"))
}

/// Hides credentials throughout an object, and collects those that were whole values.
pub(crate) fn object(value: &mut Value, hidden: &mut Vec<String>) {
    let is_secret_variable = is_secret(value.text("name"));
    match value {
        Value::String(string) => *string = text(string).into_owned(),
        Value::Array(items) => {
            let mut follows_flag = false;
            for item in items {
                let word = item.text("");
                let is_flag = word.starts_with("--") && !word.contains('=') && is_secret(word);
                if follows_flag && !word.starts_with('-') {
                    hide(item, hidden);
                }
                follows_flag = is_flag;
                object(item, hidden);
            }
        }
        Value::Object(map) => {
            for (key, value) in map {
                if is_secret(key) || (is_secret_variable && key == "value") {
                    hide(value, hidden);
                }
                object(value, hidden);
            }
        }
        _ => {}
    }
}

fn hide(value: &mut Value, hidden: &mut Vec<String>) {
    if let Value::String(secret) = value
        && !secret.is_empty()
    {
        hidden.push(std::mem::replace(secret, MASK.to_owned()));
    }
}
