//! Whether a document is a Kubernetes object at all.

use candor_api::{FieldPath, Problem};
use serde_json::Value;

use crate::node::Node;

/// Tells objects, even faulty ones, from a `Chart.yaml` or a `kustomization.yaml`.
pub(crate) fn resembles_object(node: &Node) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    (has_any(&["apiVersion", "kind"]) && has_any(&["metadata", "spec", "items", "objects"]))
        || node.items().iter().any(resembles_object)
}

pub(crate) fn check_type(node: &Node, value: &Value) -> Vec<Problem> {
    const HINT: &str = "an object has `apiVersion`, `kind` and `metadata`; a serverless.yml has `service`, `provider` and `functions`";
    if !resembles_object(node) && node.get("kind").is_none() {
        return vec![
            Problem::error("", "this is neither a Kubernetes object nor a project").hint(HINT),
        ];
    }
    let absent = ["apiVersion", "kind"]
        .into_iter()
        .filter(|key| value[key].as_str().is_none_or(str::is_empty));
    let explain =
        |key: &str| match candor_api::nearest(key, node.entries().map(|(written, _)| written)) {
            Some(written) if written == key => {
                Problem::error(key, format!("`{key}` must be a string")).hint(HINT)
            }
            Some(written) => {
                Problem::error(FieldPath::default().key(written), format!("`{key}` is missing"))
                    .hint(format!("did you mean `{key}`?"))
            }
            None => Problem::error(key, format!("`{key}` is missing")).hint(HINT),
        };
    let foreign = ["apiVersion", "kind"].into_iter().filter_map(|key| {
        let odd = value[key].as_str()?.chars().find(|letter| !letter.is_ascii())?;
        let message = format!("`{key}` has the character U+{:04X}", u32::from(odd));
        Some(Problem::error(key, message).hint("type it again, in plain ASCII"))
    });
    absent.map(explain).chain(foreign).collect()
}

pub(crate) fn check_name(object: &Value) -> Option<Problem> {
    let is_named = ["name", "generateName"].iter().any(|key| object["metadata"][key].is_string());
    (!is_named).then(|| {
        Problem::error("metadata.name", "the object has no name, or one that is not a string")
            .hint("set `metadata.name`, in quotes if it looks like a number")
    })
}
