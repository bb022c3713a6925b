//! Hides what looks like a credential outside of a Secret, and what is known to be one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::json::Json;
use crate::logs::pattern;

pub(crate) const MASK: &str = "REDACTED";
/// Hiding a shorter value wherever it occurs would garble other words.
const SHORTEST_ECHO: usize = 8;

/// Values to hide wherever a program repeats them. The longest comes first, as it may hold another.
#[derive(Clone, Default)]
pub(crate) struct Secrets(BTreeSet<(Reverse<usize>, String)>);

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(MASK)
    }
}

impl Secrets {
    /// Line by line, because that is how logs are quoted.
    fn add(&mut self, value: &str) {
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_ECHO);
        self.0.extend(lines.map(|line| (Reverse(line.len()), line.to_owned())));
    }

    pub(crate) fn add_values_of(&mut self, secret: &Value) {
        for (_, value) in secret.entries("data") {
            if let Ok(bytes) = BASE64_STANDARD.decode(value.text("")) {
                self.add(&String::from_utf8_lossy(&bytes));
            }
        }
        secret.entries("stringData").for_each(|(_, value)| self.add(value.text("")));
    }

    pub(crate) fn without<'a>(mut self, public: impl Iterator<Item = &'a str>) -> Self {
        if !self.0.is_empty() {
            public.for_each(|it| _ = self.0.remove(&(Reverse(it.len()), it.to_owned())));
        }
        self
    }

    pub(crate) fn hide_in(&self, text: &mut String) {
        for (_, secret) in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        }
    }
}

/// Whether a variable or field of this name is likely to hold a credential, not to refer to one.
pub(crate) fn is_secret(name: &str) -> bool {
    let secret = pattern!(
        r"(?i)passw|passphrase|secret|token|credential|(api|access|private|license|signing)[-_.]?key|[-_](pass|pwd|key|auth|dsn|salt)$"
    );
    secret.is_match(name) && !pattern!(r"(?i)(name|ref|path|file|seconds)$").is_match(name)
}

/// Hides the passwords of URLs, bearer tokens, and the values in `password=...` and the like.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    if !crate::logs::says(text, &["@", "bearer ", "passw", "secret", "token", "key=", "key\""]) {
        return Cow::Borrowed(text);
    }
    let credential = pattern!(
        r#"(?i)(://[^/:@\s]*:)[^/@\s]+(@)|(bearer )[\w.~+/=-]{12,}|((?:password|passwd|secret|token|api[-_]?key)=)[^\s&"',;]+|((?:password|passwd|token|api[-_]?key)": ?")(?:[^"\\\n]|\\.)+"#
    );
    credential.replace_all(text, format!("${{1}}${{3}}${{4}}${{5}}{MASK}${{2}}"))
}

/// Hides credentials throughout an object, and collects those that were whole values.
pub(crate) fn object(value: &mut Value, hidden: &mut Secrets) {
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

fn hide(value: &mut Value, hidden: &mut Secrets) {
    if let Value::String(secret) = value
        && !secret.is_empty()
    {
        hidden.add(&std::mem::replace(secret, MASK.to_owned()));
    }
}
