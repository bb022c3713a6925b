//! Walks a value beside its JSON Schema: finds wrong types and unknown fields, and normalises.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::problem::one_of;
use crate::{FieldPath, Problem, Quantity, nearest, quoted};

const QUANTITY: &str = "io.k8s.apimachinery.pkg.api.resource.Quantity";
/// A slip in this field's name would leave a route open, so it is more than a warning.
const GUARD: &str = "basic-auth-secret";

pub(crate) struct Schema {
    root: Value,
    definitions: Map<String, Value>,
}

/// The schema of a string field that may be written as a number.
pub(crate) fn numeric_text(_: &mut SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "string", "format": "numeric"})
}

impl Schema {
    pub(crate) fn of_object<S: JsonSchema>() -> Self {
        let mut generator = SchemaGenerator::default();
        let root = json!({
            "type": "object",
            "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string"},
                "metadata": generator.subschema_for::<ObjectMeta>(),
                "spec": generator.subschema_for::<S>(),
                "status": true,
            },
        });
        Self { root, definitions: generator.take_definitions(false) }
    }

    /// Leaves only values of the right type. Nothing is required, as embedded objects are partial.
    pub(crate) fn conform(&self, value: &mut Value) -> Vec<Problem> {
        let mut problems = Vec::new();
        self.keep(value, &self.root, &FieldPath::default(), &mut problems);
        problems
    }

    fn keep(
        &self,
        value: &mut Value,
        schema: &Value,
        path: &FieldPath,
        problems: &mut Vec<Problem>,
    ) -> bool {
        self.walk(value, schema, path, problems).map_err(|problem| problems.push(problem)).is_ok()
    }

    fn walk(
        &self,
        value: &mut Value,
        schema: &Value,
        path: &FieldPath,
        problems: &mut Vec<Problem>,
    ) -> Result<(), Problem> {
        // An optional field's schema is a choice between its type and null.
        if let Some(present) = schema["anyOf"].get(0) {
            return self.walk(value, present, path, problems);
        }
        if let Some(name) = schema["$ref"].as_str().and_then(|to| to.rsplit('/').next()) {
            return match self.definitions.get(name) {
                _ if name == QUANTITY => quantity(value, path),
                Some(definition) => self.walk(value, definition, path, problems),
                None => Ok(()),
            };
        }
        if schema["x-kubernetes-int-or-string"] == true {
            let fits = value.is_string() || i32::deserialize(&*value).is_ok();
            return if fits {
                Ok(())
            } else {
                Err(mismatch(path, "a whole number or a string", value))
            };
        }
        if let Some((choices, written)) = schema["enum"].as_array().zip(value.as_str()) {
            let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
            return one_of(path.clone(), written, &choices).map_or(Ok(()), Err);
        }
        let Some(expected) = schema["type"].as_str().or(schema["type"][0].as_str()) else {
            return Ok(());
        };
        match (expected, value) {
            ("object", Value::Object(fields)) => self.fields(fields, schema, path, problems),
            ("array", Value::Array(items)) => {
                let mut index = 0;
                items.retain_mut(|item| {
                    index += 1;
                    self.keep(item, &schema["items"], &path.index(index - 1), problems)
                });
            }
            (_, value) => scalar(value, expected, schema["format"].as_str(), path)?,
        }
        Ok(())
    }

    fn fields(
        &self,
        fields: &mut Map<String, Value>,
        schema: &Value,
        path: &FieldPath,
        problems: &mut Vec<Problem>,
    ) {
        let known = schema["properties"].as_object();
        fields.retain(|key, value| {
            let field =
                known.and_then(|known| known.get(key)).or(schema.get("additionalProperties"));
            match (field, known) {
                (Some(_), _) if value.is_null() => false,
                (Some(field), _) => self.keep(value, field, &path.key(key), problems),
                (None, Some(known)) => {
                    problems.push(unknown(path, key, known));
                    true
                }
                (None, None) => true,
            }
        });
    }
}

fn unknown(parent: &FieldPath, key: &str, known: &Map<String, Value>) -> Problem {
    let names = || known.keys().map(String::as_str);
    let (path, message) = (parent.key(key), format!("unknown field {}", quoted(key)));
    let problem = match nearest(key, names()) {
        Some(GUARD) => Problem::error(path, message),
        _ if known.contains_key(GUARD) && key.to_lowercase().contains("auth") => {
            return Problem::error(path, message).hint(format!("did you mean `{GUARD}`?"));
        }
        _ => Problem::warning(path, message),
    };
    problem.hint("check its spelling and indentation").suggest(key, names())
}

fn scalar(
    value: &mut Value,
    expected: &str,
    format: Option<&str>,
    path: &FieldPath,
) -> Result<(), Problem> {
    let (fits, wanted) = match (expected, format) {
        ("object", _) => (false, "a map"),
        ("array", _) => (false, "a list"),
        ("boolean", _) => (value.is_boolean(), "true or false"),
        ("number", _) => (value.is_number(), "a number"),
        ("integer", Some("int32")) if value.is_i64() => {
            (i32::deserialize(&*value).is_ok(), "a whole number that fits 32 bits")
        }
        ("integer", _) => (value.is_i64(), "a whole number"),
        (_, Some("date-time")) => {
            (Time::deserialize(&*value).is_ok(), "a time such as 2030-01-31T09:00:00Z")
        }
        (_, Some("numeric")) => (spell_number(value).is_some(), "a number"),
        _ => (value.is_string(), "a string"),
    };
    if fits { Ok(()) } else { Err(mismatch(path, wanted, value)) }
}

/// Turns a number into its text, and gives the text of a string.
fn spell_number(value: &mut Value) -> Option<&str> {
    if value.is_number() {
        *value = value.to_string().into();
    }
    value.as_str()
}

fn quantity(value: &mut Value, path: &FieldPath) -> Result<(), Problem> {
    let Some(text) = spell_number(value) else {
        return Err(mismatch(path, "a quantity such as 500m or 128Mi", value));
    };
    let message = match text.parse::<Quantity>() {
        Ok(quantity) if quantity >= Quantity::default() => return Ok(()),
        Ok(_) => format!("the quantity {} is negative", quoted(text)),
        Err(error) => error.to_string(),
    };
    Err(Problem::error(path.clone(), message).hint("write it as in 500m, 0.5, 128Mi or 1G"))
}

fn mismatch(path: &FieldPath, wanted: &str, value: &Value) -> Problem {
    let found = match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a decimal number",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let hint = match (wanted, value) {
        ("a list", Value::Object(_)) => "start each item with `- `".to_owned(),
        ("a list", _) => "put the value in brackets: `[value]`".to_owned(),
        ("a map", Value::Array(_)) => "write `key: value` lines, without `- `".to_owned(),
        ("a map", _) => {
            "write indented `key: value` lines, with a space after each colon".to_owned()
        }
        ("a string", Value::Object(_)) if path.to_string().ends_with("selector.matchLabels") => {
            "this selector is a plain map: move the labels up, out of `matchLabels`".to_owned()
        }
        ("a string", Value::Bool(_)) => {
            "put it in quotes: YAML reads yes, no, on, off, y and n as booleans".to_owned()
        }
        ("a string", Value::Number(_)) => {
            "put it in quotes, which also keeps zeros such as that of 1.10".to_owned()
        }
        ("true or false" | "a whole number", Value::String(_)) => {
            format!("write {wanted}, without quotes")
        }
        _ => format!("write {wanted}"),
    };
    Problem::error(path.clone(), format!("{} must be {wanted}, but it is {found}", path.subject()))
        .hint(hint)
}
