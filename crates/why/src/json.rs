//! Reads objects as plain JSON, so that a malformed or unfamiliar one is evidence like any other.

use jiff::Timestamp;
use serde_json::Value;

/// Access by a dotted path. What is absent, or of another type, reads as empty.
pub(crate) trait Json {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn number(&self, path: &str) -> Option<i64> {
        // Kubernetes counts in 32 bits. Clamping keeps sums of hostile numbers from overflowing.
        self.at(path).as_i64().map(|number| number.clamp(i32::MIN.into(), i32::MAX.into()))
    }

    fn count(&self, path: &str) -> i64 {
        self.number(path).unwrap_or(0)
    }

    fn is(&self, path: &str) -> bool {
        self.at(path) == true
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.at(path).as_str()?.parse().ok()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, path: &str) -> impl Iterator<Item = &str> {
        self.items(path).iter().filter_map(Value::as_str)
    }

    fn entries(&self, path: &str) -> impl Iterator<Item = (&str, &Value)> {
        let map = self.at(path).as_object();
        map.into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }
}

impl Json for Value {
    fn at(&self, path: &str) -> &Value {
        path.split_terminator('.').fold(self, |value, key| &value[key])
    }
}

/// A value as a person would write it: a string has no quotes.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Labels as `key=value,key=value`.
pub(crate) fn pairs(labels: &Value) -> String {
    join(labels.entries("").map(|(key, value)| format!("{key}={}", plain(value))), ",")
}

pub(crate) fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Whether `labels` has every pair of `wanted`.
pub(crate) fn carries(labels: &Value, wanted: &Value) -> bool {
    wanted.entries("").all(|(key, value)| labels[key] == *value)
}

/// Whether `labels` satisfy a selector's `matchLabels` and `matchExpressions`.
pub(crate) fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |term: &Value| {
        let label = labels[term.text("key")].as_str();
        let listed = term.texts("values").any(|value| Some(value) == label);
        let number = |text: Option<&str>| text?.parse::<i64>().ok();
        let numbers = number(label).zip(number(term.texts("values").next()));
        match term.text("operator") {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => numbers.is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers.is_some_and(|(label, bound)| label < bound),
            _ => false,
        }
    };
    carries(labels, selector.at("matchLabels"))
        && selector.items("matchExpressions").iter().all(holds)
}
