//! Merging what a user wrote with what we add. Children stay JSON, so that fields newer than Candor survive.

use serde_json::Value;

/// Adds to `target` whatever of `defaults` it lacks. Maps merge; anything else in `target` wins.
pub(crate) fn fill(target: &mut Value, defaults: Value) {
    match (target, defaults) {
        (Value::Object(target), Value::Object(defaults)) => {
            for (key, default) in defaults.into_iter().filter(|(_, default)| !default.is_null()) {
                fill(target.entry(key).or_insert(Value::Null), default);
            }
        }
        (target @ Value::Null, defaults) => *target = defaults,
        _ => {}
    }
}

/// `first`, with whatever of `second` it lacks.
pub(crate) fn merged(mut first: Value, second: Value) -> Value {
    fill(&mut first, second);
    first
}

/// A copy of the map at a pointer, or an empty one.
pub(crate) fn map_at(value: &Value, pointer: &str) -> Value {
    Value::Object(value.pointer(pointer).and_then(Value::as_object).cloned().unwrap_or_default())
}

pub(crate) fn remove(map: &mut Value, key: &str) -> Option<Value> {
    map.as_object_mut()?.remove(key)
}

/// Drops nulls, which would ask the server to clear a field that others may own.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Joins lists that are keyed by one field. Server-side apply refuses duplicates, so of two items
/// with one key the later stays, as it would win in a kubelet.
pub(crate) fn unique_by(key: &str, items: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut seen = std::collections::BTreeSet::new();
    let mut items: Vec<_> = items.into_iter().collect();
    items.reverse();
    items.retain(|item| seen.insert(item[key].to_string()));
    items.reverse();
    items
}
