//! Rewrites the copies of a function's files for npm, which since version 7 resolves even the
//! packages that it is told to omit. Pure.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

/// npm 6 left these out of a production install. They usually call development tools.
pub(super) const PREPARE_SCRIPTS: &[&str] = &["prepublish", "preprepare", "prepare", "postprepare"];

/// The values stay as they are written, since the order within `exports` matters.
type Fields = BTreeMap<String, Box<RawValue>>;

/// A `package.json` without what only its developers need, or `None` if it has nothing of that.
/// One that is malformed is left for npm to report.
pub(super) fn without_development(package: &str) -> Option<String> {
    let mut fields: Fields = serde_json::from_str(package).ok()?;
    let (tools, engines) = (fields.remove("devDependencies"), fields.remove("devEngines"));
    if tools.is_none() && engines.is_none() {
        return None;
    }
    if let Some(tools) = tools.and_then(|tools| serde_json::from_str(tools.get()).ok()) {
        edit(&mut fields, "overrides", |overrides| resolve_references(overrides, &tools));
    }
    serde_json::to_string(&fields).ok()
}

/// A `package.json` without the [`PREPARE_SCRIPTS`].
pub(super) fn without_prepare_scripts(package: &str) -> Option<String> {
    let mut fields: Fields = serde_json::from_str(package).ok()?;
    edit(&mut fields, "scripts", |scripts| {
        scripts.retain(|name, _| !PREPARE_SCRIPTS.contains(&name.as_str()));
    })?;
    serde_json::to_string(&fields).ok()
}

/// A lock file of npm 6 without its development packages, each of which npm would look up in
/// order to upgrade the file. Later formats need no such thing.
pub(super) fn without_development_pins(lock: &str) -> Option<String> {
    let mut lock: Map<String, Value> = serde_json::from_str(lock).ok()?;
    if lock.contains_key("packages") {
        return None;
    }
    drop_development_pins(&mut lock);
    serde_json::to_string(&lock).ok()
}

/// A `yarn.lock` that still pins each version, but no longer the registry that it came from.
pub(super) fn without_registry_urls(lock: &str) -> Option<String> {
    let is_url = |line: &str| line.trim_start().starts_with("resolved ") && line.contains("/-/");
    Some(lock.split_inclusive('\n').filter(|line| !is_url(line)).collect())
}

fn drop_development_pins(package: &mut Map<String, Value>) {
    if let Some(Value::Object(pins)) = package.get_mut("dependencies") {
        pins.retain(|_, pin| pin.get("dev") != Some(&Value::Bool(true)));
        pins.values_mut().filter_map(Value::as_object_mut).for_each(drop_development_pins);
    }
}

/// An override of `$name` stands for the version that the package asks for under that name.
fn resolve_references(overrides: &mut Map<String, Value>, versions: &Map<String, Value>) {
    for value in overrides.values_mut() {
        if let Some(version) = value.as_str().and_then(|text| versions.get(text.strip_prefix('$')?))
        {
            *value = version.clone();
        } else if let Value::Object(nested) = value {
            resolve_references(nested, versions);
        }
    }
}

/// Changes a field, if it is an object.
fn edit(
    fields: &mut Fields,
    name: &str,
    change: impl FnOnce(&mut Map<String, Value>),
) -> Option<()> {
    let field = fields.get_mut(name)?;
    let mut object = serde_json::from_str(field.get()).ok()?;
    change(&mut object);
    *field = to_raw_value(&object).ok()?;
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_developers_need_is_dropped() {
        for (package, expected) in [
            (r#"{"dependencies": {"a": "1"}}"#, None),
            ("{oops", None),
            (r#"{"devDependencies": [], "devEngines": {}}"#, Some("{}")),
            (
                r#"{"devDependencies": {}, "exports": {"require": "./a", "default": "./b"}}"#,
                Some(r#"{"exports":{"require": "./a", "default": "./b"}}"#),
            ),
            (
                r#"{"devDependencies": {"a": "1"}, "overrides": {"b": {"a": "$a", "c": "$c"}}}"#,
                Some(r#"{"overrides":{"b":{"a":"1","c":"$c"}}}"#),
            ),
        ] {
            assert_eq!(without_development(package).as_deref(), expected, "{package}");
        }
    }
}
