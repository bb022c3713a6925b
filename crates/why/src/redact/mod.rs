//! Hides what looks like a credential outside of a Secret, and what is known to be one.

mod escapes;
mod secrets;

use std::borrow::Cow;

use serde_json::Value;

pub use self::secrets::{Redactor, Secrets};
use crate::json::Json;
use crate::logs::pattern;

pub(crate) const MASK: &str = "REDACTED";

/// `text` without what looks like a credential, and without the values that `sources` hold under
/// names that suggest one.
pub fn redacted(text: &str, sources: &[Value]) -> String {
    let mut hidden = Secrets::default();
    sources.iter().for_each(|source| object(&mut source.clone(), &mut hidden));
    let mut text = self::text(text).into_owned();
    hidden.redactor().hide_in(&mut text);
    text
}

/// Whether a variable or field of this name is likely to hold a credential, not to refer to one.
pub fn is_secret(name: &str) -> bool {
    let secret = pattern!(
        r"(?i)passw|passphrase|secret|token|credential|(api|access|private|license|signing)[-_.]?key|[-_](pass|pwd|key|auth|dsn|salt)$"
    );
    secret.is_match(name) && !pattern!(r"(?i)(name|ref|path|file|seconds)$").is_match(name)
}

/// Hides the passwords of URLs, the tokens of headers, and the values in `password=...` and the like.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    let hints = ["@", "bearer ", "basic ", "passw", "secret", "token", "key"];
    if !crate::logs::says(text, &hints) {
        return Cow::Borrowed(text);
    }
    // Each form has one group, for what to hide.
    let credential = pattern!(
        r#"(?xi)
        ://[^/:@\s]*: ([^/\s"']+) @
        | bearer\x20 ([\w.~+/=-]{12,})
        | authorization["']?[:=]\x20?["']?basic\x20 ([\w+/=]+)
        | (?:password|passwd|secret|token|(?:api|access)[-_]?key) = ([^\s&"',;]+)
        | (?:password|passwd|token|_secret|(?:api|access)[-_]?key) (?:["']:\x20?|=)
            (?: "((?:[^"\\\n]|\\.)+)" | '((?:[^'\\\n]|\\.)+)' )
        | (?:password|passwd|api[-_]?key) :\x20 '((?:[^'\\\n]|\\.)+)'"#
    );
    credential.replace_all(text, |found: &regex_lite::Captures| {
        let mut parts = found.iter().flatten().map(|part| part.range());
        let (whole, secret) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        [&text[whole.start..secret.start], MASK, &text[secret.end..whole.end]].concat()
    })
}

/// Hides credentials throughout an object, and collects those that were whole values.
pub(crate) fn object(value: &mut Value, hidden: &mut Secrets) {
    let is_secret_variable = is_secret(value.text("name"));
    match value {
        Value::String(string) => {
            if let Cow::Owned(masked) = text(string) {
                hidden.add_credentials_in(string);
                *string = masked;
            }
        }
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

fn hide(value: &mut Value, hidden: &mut Secrets) {
    if let Value::String(secret) = value
        && !secret.is_empty()
    {
        hidden.add(std::mem::replace(secret, MASK.to_owned()).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::redacted;

    #[test]
    fn what_looks_like_a_credential_is_hidden_and_prose_is_not() {
        for form in [
            "postgres://app:{}@db/shop",
            "Authorization: Bearer {}",
            "'Authorization': 'Basic {}'",
            "?user=a&access_key={}&b=1",
            r#"{"token": "{}"}"#,
            "{'client_secret': '{}'}",
            "Login(password='{}')",
            "{ password: '{}' }",
        ] {
            let expected = form.replace("{}", "REDACTED");
            assert_eq!(redacted(&form.replace("{}", "c29tZXRoaW5nIGxvbmc"), &[]), expected);
            assert_eq!(redacted(&expected, &[]), expected);
        }
        assert_eq!(redacted("amqp://app:p@ss@mq/", &[]), "amqp://app:REDACTED@mq/");
        for prose in
            ["create secret generic staff", "Unexpected token: '}'", "bad password: too short"]
        {
            assert_eq!(redacted(prose, &[]), prose);
        }
        let sources = [json!({"name": "DB_PASSWORD", "value": "4711"})];
        assert_eq!(redacted("4711 is wrong", &sources), "REDACTED is wrong");
    }
}
