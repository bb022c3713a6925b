//! The label selector by which a trigger picks its functions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use crate::decode::missing;
use crate::problem::one_of;
use crate::{FieldPath, Problem, names};

const PATH: &str = "spec.functionSelector";
const HINT: &str = "write `functionSelector: {matchLabels: {function: NAME}}`";

pub(super) fn validate(selector: Option<&LabelSelector>, problems: &mut Vec<Problem>) {
    let Some(selector) = selector else { return problems.push(missing(PATH, HINT)) };
    let path = FieldPath::from(PATH);
    let labels = selector.match_labels.clone().unwrap_or_default();
    let expressions = selector.match_expressions.as_deref().unwrap_or_default();
    if labels.is_empty() && expressions.is_empty() {
        let message = "the selector is empty, so every Function in the namespace is called";
        problems.push(Problem::warning(PATH, message).hint(HINT));
    }
    names::validate_labels(&labels, &path.key("matchLabels"), problems);
    for (index, expression) in expressions.iter().enumerate() {
        let path = path.key("matchExpressions").index(index);
        let has_values = expression.values.as_ref().is_some_and(|values| !values.is_empty());
        let mistake = |what| Some(Problem::error(path.clone(), format!("this operator {what}")));
        problems.extend(match expression.operator.as_str() {
            "In" | "NotIn" if !has_values => mistake("needs values"),
            "Exists" | "DoesNotExist" if has_values => mistake("takes no values"),
            other => {
                one_of(path.key("operator"), other, &["In", "NotIn", "Exists", "DoesNotExist"])
            }
        });
    }
}

pub(super) fn matches(selector: &LabelSelector, function: &ObjectMeta) -> bool {
    let label = |key: &str| {
        let written = function.labels.as_ref().and_then(|labels| labels.get(key));
        written.or(function.name.as_ref().filter(|_| key == "function"))
    };
    selector.match_labels.iter().flatten().all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().flatten().all(|expression| {
            let value = label(&expression.key);
            let is_listed = expression.values.iter().flatten().any(|it| Some(it) == value);
            match expression.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn functions_are_selected_as_kubernetes_would() {
        let function = from_value(json!({"name": "a", "labels": {"team": "x"}})).unwrap();
        let test = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), true),
            (json!({"matchLabels": {"function": "a", "team": "x"}}), true),
            (json!({"matchLabels": {"function": "a", "team": "y"}}), false),
            (test("team", "In", &["x", "y"]), true),
            (test("tier", "In", &["x"]), false),
            (test("tier", "NotIn", &["x"]), true),
            (test("team", "Exists", &[]), true),
            (test("team", "DoesNotExist", &[]), false),
        ] {
            let typed = from_value(selector.clone()).unwrap();
            assert_eq!(super::matches(&typed, &function), expected, "{selector}");
        }
    }
}
