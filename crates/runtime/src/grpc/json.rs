//! Protobuf's JSON mapping, and a macro that declares a message in both forms at once.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;
use serde_json::{Map, Value};

use crate::model::nonfinite;

/// What a message holds that its other form cannot, and where.
#[derive(Debug)]
pub(super) struct Mismatch {
    /// Innermost first.
    path: Vec<String>,
    problem: String,
}

pub(super) type Result<T> = std::result::Result<T, Mismatch>;

impl Mismatch {
    pub(super) fn new(problem: impl fmt::Display) -> Self {
        Self { path: Vec::new(), problem: problem.to_string() }
    }

    pub(super) fn expected(what: &str, found: &Value) -> Self {
        match found {
            Value::Array(_) => Self::new(format!("expected {what}, found a list")),
            Value::Object(_) => Self::new(format!("expected {what}, found an object")),
            scalar => {
                let found = nonfinite::restore(scalar.to_string());
                Self::new(format!("expected {what}, found {found:.40}"))
            }
        }
    }

    pub(super) fn at(mut self, place: impl fmt::Display) -> Self {
        self.path.push(format!("{:.80}", place.to_string()));
        self
    }
}

impl From<serde_json::Error> for Mismatch {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, place) in self.path.iter().enumerate().rev() {
            write!(f, "{place}{}", if depth == 0 { ": " } else { "." })?;
        }
        f.write_str(&self.problem)
    }
}

pub(super) trait Json: Sized {
    fn into_json(self) -> Result<Value>;
    fn from_json(value: Value) -> Result<Self>;
}

/// Declares a message. Each field gives its encoding, number, JSON name and, for an enum, the
/// names of its values. In JSON, a `closed` message refuses fields that it does not know, while an
/// `open` one belongs to a protocol that servers extend.
macro_rules! message {
    ($(#[$doc:meta])* $unknown:ident $name:ident {
        $(#[$encoding:meta] $field:ident: $type:ty = $key:literal $(in $names:ident)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub(super) struct $name {
            $(#[$encoding] pub(super) $field: $type,)*
        }

        impl $crate::grpc::json::Json for $name {
            fn into_json(self) -> $crate::grpc::json::Result<serde_json::Value> {
                let (mut object, unset) = (serde_json::Map::new(), Self::default());
                $(if self.$field != unset.$field {
                    let value = self.$field.into_json().map_err(|error| error.at($key))?;
                    $(let value = $crate::grpc::json::name_of(value, $names);)?
                    object.insert($key.to_owned(), value);
                })*
                Ok(object.into())
            }

            fn from_json(value: serde_json::Value) -> $crate::grpc::json::Result<Self> {
                use $crate::grpc::json;
                let (mut object, mut message) = (json::object(value)?, Self::default());
                $(if let Some(value) = json::take(&mut object, [$key, stringify!($field)]) {
                    $(let value = json::number_of(value, $names).map_err(|error| error.at($key))?;)?
                    message.$field = json::Json::from_json(value).map_err(|error| error.at($key))?;
                })*
                json::$unknown(&object, &[$($key),*]).map(|()| message)
            }
        }
    };
}
pub(super) use message;

pub(super) fn object(value: Value) -> Result<Map<String, Value>> {
    match value {
        Value::Object(object) => Ok(object),
        other => Err(Mismatch::expected("an object", &other)),
    }
}

/// A field goes by its JSON name or its protobuf one, and null leaves it unset.
pub(super) fn take(object: &mut Map<String, Value>, names: [&str; 2]) -> Option<Value> {
    names.iter().find_map(|name| object.remove(*name)).filter(|value| !value.is_null())
}

pub(super) fn open(_rest: &Map<String, Value>, _known: &[&str]) -> Result<()> {
    Ok(())
}

pub(super) fn closed(rest: &Map<String, Value>, known: &[&str]) -> Result<()> {
    let unknown = |key| Mismatch::new(format!("no such field; use {}", known.join(", "))).at(key);
    rest.keys().next().map_or(Ok(()), |key| Err(unknown(key)))
}

/// The names of an enum's values, from zero.
pub(super) type Names = &'static [&'static str];

pub(super) fn name_of(number: Value, names: Names) -> Value {
    let name = number.as_u64().and_then(|number| names.get(number as usize));
    name.map_or(number, |name| (*name).into())
}

pub(super) fn number_of(value: Value, names: Names) -> Result<Value> {
    let Some(text) = value.as_str() else { return Ok(value) };
    let number = names.iter().position(|name| *name == text).map(Value::from);
    number.ok_or_else(|| Mismatch::expected(&format!("one of {}", names.join(", ")), &value))
}

/// The integer that a float stands for, where it cannot have been rounded.
pub(super) fn whole(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < 2f64.powi(53)).then_some(number as i64)
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Json for $type {
            fn into_json(self) -> Result<Value> {
                Ok(self.into())
            }

            fn from_json(value: Value) -> Result<Self> {
                let wide = match &value {
                    Value::Number(number) => {
                        number.as_i128().or_else(|| whole(number.as_f64()?).map(i128::from))
                    }
                    Value::String(digits) => digits.parse().ok(),
                    _ => None,
                };
                wide.and_then(|wide| wide.try_into().ok()).ok_or_else(|| {
                    let range = format!("an integer from {} to {}", Self::MIN, Self::MAX);
                    Mismatch::expected(&range, &value)
                })
            }
        }
    )*};
}
integers!(i32, i64, u32, u64);

impl Json for f64 {
    fn into_json(self) -> Result<Value> {
        Ok(nonfinite::value(self))
    }

    fn from_json(value: Value) -> Result<Self> {
        nonfinite::lenient_number(&value).ok_or_else(|| Mismatch::expected("a number", &value))
    }
}

impl Json for f32 {
    fn into_json(self) -> Result<Value> {
        f64::from(self).into_json()
    }

    fn from_json(value: Value) -> Result<Self> {
        f64::from_json(value).map(|number| number as Self)
    }
}

impl Json for bool {
    fn into_json(self) -> Result<Value> {
        Ok(self.into())
    }

    fn from_json(value: Value) -> Result<Self> {
        let bit = value.as_u64().filter(|bit| *bit < 2).map(|bit| bit == 1);
        value.as_bool().or(bit).ok_or_else(|| Mismatch::expected("true or false", &value))
    }
}

impl Json for String {
    fn into_json(self) -> Result<Value> {
        Ok(self.into())
    }

    fn from_json(value: Value) -> Result<Self> {
        match value {
            Value::String(text) if nonfinite::marked(&text).is_none() => Ok(text),
            other => Err(Mismatch::expected("a string", &other)),
        }
    }
}

impl Json for Bytes {
    fn into_json(self) -> Result<Value> {
        Ok(STANDARD.encode(self).into())
    }

    fn from_json(value: Value) -> Result<Self> {
        let bytes = STANDARD_NO_PAD.decode(String::from_json(value)?.trim_end_matches('='));
        bytes.map(Self::from).map_err(|error| Mismatch::new(format!("expected base64: {error}")))
    }
}

impl<T: Json> Json for Option<T> {
    fn into_json(self) -> Result<Value> {
        self.map_or(Ok(Value::Null), T::into_json)
    }

    fn from_json(value: Value) -> Result<Self> {
        T::from_json(value).map(Some)
    }
}

impl<T: Json> Json for Vec<T> {
    fn into_json(self) -> Result<Value> {
        each(self, T::into_json).map(Value::Array)
    }

    fn from_json(value: Value) -> Result<Self> {
        match value {
            Value::Array(items) => each(items, T::from_json),
            other => Err(Mismatch::expected("a list", &other)),
        }
    }
}

impl<T: Json> Json for BTreeMap<String, T> {
    fn into_json(self) -> Result<Value> {
        entries(self, T::into_json).map(Value::Object)
    }

    fn from_json(value: Value) -> Result<Self> {
        entries(object(value)?, T::from_json)
    }
}

/// Converts a list, and names the item that fails.
pub(super) fn each<A, B>(
    items: impl IntoIterator<Item = A>,
    mut convert: impl FnMut(A) -> Result<B>,
) -> Result<Vec<B>> {
    let items = items.into_iter().enumerate();
    items.map(|(index, item)| convert(item).map_err(|error| error.at(index))).collect()
}

fn entries<A, B, Entries: FromIterator<(String, B)>>(
    entries: impl IntoIterator<Item = (String, A)>,
    convert: impl Fn(A) -> Result<B>,
) -> Result<Entries> {
    let entry = |(key, value)| match convert(value) {
        Ok(value) => Ok((key, value)),
        Err(error) => Err(error.at(key)),
    };
    entries.into_iter().map(entry).collect()
}
