//! One JSON object to one typed object, with every mistake in it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::schema::Schema;
use crate::{Kind, Object, Problem, Served, names, quoted};

/// Kubeless's own examples carry this version, from before it had a group.
const EARLY_KUBELESS_VERSION: &str = "k8s.io/v1";
const BROKER_TRIGGERS: [&str; 2] = ["KafkaTrigger", "KinesisTrigger"];

#[derive(Clone, Debug, PartialEq)]
pub struct Decoded {
    /// Absent when any problem is an error.
    pub object: Option<Served>,
    /// The input with its values in their usual types, and without nulls or unusable values.
    pub value: Value,
    pub problems: Vec<Problem>,
}

/// The `spec` of a served kind. Every field has a default, so that one mistake hides no other.
pub(crate) trait Spec: DeserializeOwned + JsonSchema + Default {
    /// The rule that the object's name follows.
    const NAME: names::Rule = names::SUBDOMAIN;

    /// Checks what types alone do not.
    fn validate(&self, problems: &mut Vec<Problem>);

    /// Checks what also depends on the metadata, after everything else.
    fn validate_with(&self, _: &ObjectMeta, _: &mut Vec<Problem>) {}
}

/// Whether an object is meant for Candor, rightly spelled or not, and so is one for [`decode`].
pub fn is_claimed(value: &Value) -> bool {
    let (api_version, kind) = type_of(value);
    let group = api_version.split('/').next().unwrap_or_default();
    Kind::ALL.iter().map(|served| served.names()).any(|names| {
        let is_slip = || {
            api_version == EARLY_KUBELESS_VERSION
                || names.group.strip_suffix(".openshift.io") == Some(group)
                || strsim::osa_distance(group, names.group) <= 1
        };
        group == names.group || (kind == names.kind && is_slip())
    })
}

/// Decodes and validates one object of a served kind.
pub fn decode(value: &Value) -> Decoded {
    let (api_version, written) = type_of(value);
    let mut value = value.clone();
    let Some(kind) = Kind::ALL.iter().find(|kind| kind.names().kind == written) else {
        return Decoded { object: None, value, problems: vec![unserved(written)] };
    };
    let expected = kind.names().api_version();
    value["apiVersion"] = expected.as_str().into();
    let mut decoded = kind.decode(value);
    let is_older = |version| api_version == format!("{}/{version}", kind.names().group);
    if api_version != expected && !kind.older_versions().iter().any(is_older) {
        let problem = if api_version == EARLY_KUBELESS_VERSION {
            Problem::warning("apiVersion", format!("`{api_version}` is read as `{expected}`"))
        } else {
            decoded.object = None;
            Problem::error("apiVersion", format!("{kind} has no version {}", quoted(api_version)))
        };
        decoded.problems.insert(0, problem.hint(format!("write `apiVersion: {expected}`")));
    }
    decoded
}

fn type_of(value: &Value) -> (&str, &str) {
    let text = |key: &str| value[key].as_str().unwrap_or_default();
    (text("apiVersion"), text("kind"))
}

fn unserved(kind: &str) -> Problem {
    let served: Vec<_> = Kind::ALL.iter().map(|kind| kind.names().kind).collect();
    let problem =
        Problem::error("kind", format!("Candor does not serve the kind {}", quoted(kind)));
    if BROKER_TRIGGERS.contains(&kind) {
        return problem.hint(
            "use a NATSTrigger, or have a consumer of the topic call the function over HTTP",
        );
    }
    problem.hint(format!("the served kinds are {}", served.join(", "))).suggest(kind, served)
}

pub(crate) fn decode_as<S: Spec>(
    mut value: Value,
    schema: &Schema,
    serve: fn(Object<S>) -> Served,
) -> Decoded {
    let mut problems = schema.conform(&mut value);
    let mut findings = Vec::new();
    let metadata: ObjectMeta = typed(&value, "metadata", &mut findings);
    let spec: S = typed(&value, "spec", &mut findings);
    names::validate_metadata(&metadata, &S::NAME, &mut findings);
    spec.validate(&mut findings);
    spec.validate_with(&metadata, &mut findings);

    // A value of the wrong type was taken out, which must not be reported again as its absence.
    findings.retain(|finding| {
        let covers = |earlier: &Problem| finding.path.steps().starts_with(earlier.path.steps());
        !problems.iter().any(|earlier| earlier.is_error() && covers(earlier))
    });
    problems.append(&mut findings);

    // The API server keeps unknown fields anywhere but here, where it refuses them.
    value["metadata"] = json!(metadata);
    let object =
        (!problems.iter().any(Problem::is_error)).then(|| serve(Object { metadata, spec }));
    Decoded { object, value, problems }
}

fn typed<T: DeserializeOwned + Default>(
    object: &Value,
    key: &str,
    problems: &mut Vec<Problem>,
) -> T {
    object.get(key).map_or(Ok(T::default()), T::deserialize).unwrap_or_else(|error| {
        problems.push(Problem::error(key, format!("`{key}` cannot be read: {error}")));
        T::default()
    })
}

/// Kubeless's clients send an empty string for what is not set.
pub(crate) fn non_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.filter(|text| !text.is_empty()))
}

pub(crate) fn missing(path: &str, hint: &str) -> Problem {
    Problem::error(path, format!("`{path}` is missing")).hint(hint)
}
