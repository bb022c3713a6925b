//! Reads a generated value back from the object that holds it on the cluster. No I/O.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value};

use super::readers::{self, items};

/// A shorter value would be found in places that do not hold it.
const SHORTEST: usize = 4;

/// What live objects have where their manifests have a newly drawn value.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Found {
    whole: BTreeSet<String>,
    /// Parts of longer texts, which are otherwise the same.
    embedded: BTreeSet<String>,
    /// Some such place has a value, be it readable or not.
    pub(super) is_taken: bool,
}

impl Found {
    /// The one value that all places agree on.
    pub(super) fn value(&self) -> Option<&String> {
        let values = if self.whole.is_empty() { &self.embedded } else { &self.whole };
        values.first().filter(|_| values.len() == 1)
    }

    pub(super) fn is_whole(&self) -> bool {
        !self.whole.is_empty()
    }

    pub(super) fn search(&mut self, drawn: &str, manifest: &Value, live: &Value) {
        match manifest {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, it)| self.search(drawn, it, &live[key]));
            }
            Value::Array(list) => {
                for (index, item) in list.iter().enumerate() {
                    let namesake = |name: &Value| items(live).iter().find(|it| it["name"] == *name);
                    let same = item.get("name").map_or(live.get(index), namesake);
                    self.search(drawn, item, same.unwrap_or(&Value::Null));
                }
            }
            scalar => self.compare(drawn, &text(scalar), &text(live)),
        }
    }

    fn compare(&mut self, drawn: &str, written: &str, live: &str) {
        let Some((before, after)) = written.split_once(drawn).filter(|_| !live.is_empty()) else {
            return;
        };
        self.is_taken = true;
        let value = live.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        let values = if written == drawn { &mut self.whole } else { &mut self.embedded };
        values.extend(value.filter(|it| !it.is_empty() && drawn.len() >= SHORTEST).map(Into::into));
    }
}

fn text(scalar: &Value) -> String {
    match scalar {
        Value::Number(number) => number.to_string(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

/// Gives a live Secret its data as `stringData` too, as a manifest may have it.
pub(super) fn decoded(mut live: Value) -> Value {
    if live["kind"] == readers::SECRET {
        let decode = |(key, value): (&String, &Value)| {
            let bytes = BASE64_STANDARD.decode(value.as_str()?).ok()?;
            Some((key.clone(), String::from_utf8(bytes).ok()?.into()))
        };
        let data = live["data"].as_object().into_iter().flatten();
        live["stringData"] = Map::from_iter(data.filter_map(decode)).into();
    }
    live
}

/// Whether a live Secret has keys that its manifest lacks, as after a key was renamed.
pub(super) fn loses_keys(manifest: &Value, live: &Value) -> bool {
    let mut keys = live["stringData"].as_object().into_iter().flat_map(Map::keys);
    keys.any(|key| manifest["stringData"][key].is_null() && manifest["data"][key].is_null())
}

/// The names of what a workload read of this kind, if it now reads `name` in its place.
pub(super) fn replaced<'a>(
    kind: &str,
    name: &str,
    manifest: &Value,
    live: &'a Value,
) -> Vec<&'a str> {
    fn names<'a>(kind: &str, workload: &'a Value) -> BTreeSet<&'a str> {
        readers::reads(workload).iter().filter(|it| it.kind == kind).map(|it| it.name).collect()
    }
    let (now, before) = (names(kind, manifest), names(kind, live));
    let is_new = now.contains(name) && !before.contains(name);
    before.into_iter().filter(|old| is_new && !now.contains(old)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_read_back_only_where_the_places_agree() {
        let env = |first: Value, second: Value| json!({"env": [first, second]});
        let (password, other) =
            (|it| json!({"name": "P", "value": it}), json!({"name": "Q", "value": "q"}));
        let secret = decoded(json!({"kind": "Secret", "data": {"p": "b2xk"}}));
        for (manifest, live, value, is_taken) in [
            (json!({"stringData": {"p": "fresh"}}), secret.clone(), Some("old"), true),
            (json!({"stringData": {"new": "fresh"}}), secret, None, false),
            (env(password("fresh"), other.clone()), env(other, password("old")), Some("old"), true),
            (json!({"url": "pg://u:fresh@db"}), json!({"url": "pg://u:old@db"}), Some("old"), true),
            (json!({"url": "pg://u:fresh@db2"}), json!({"url": "pg://u:old@db"}), None, true),
            (json!({"a": "fresh", "b": "fresh"}), json!({"a": "one", "b": "two"}), None, true),
        ] {
            let mut found = Found::default();
            found.search("fresh", &manifest, &live);
            assert_eq!(
                (found.value().map(String::as_str), found.is_taken),
                (value, is_taken),
                "{manifest}"
            );
        }
    }
}
