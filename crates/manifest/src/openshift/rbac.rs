//! OpenShift's roles and bindings to Kubernetes's, which is how OpenShift itself stores them.

use serde_json::{Value, json};

use crate::node::Node;

const GROUP: &str = "rbac.authorization.k8s.io";

pub(crate) fn translate(written: &Node) -> Node {
    let mut object = written.clone();
    let mut set = |key, value: Value| {
        object.set(key, written.get(key).unwrap_or(written).derive_json(&value));
    };
    let json = written.to_json();
    set("apiVersion", format!("{GROUP}/v1").into());
    if written.text_of("kind").is_some_and(|kind| kind.ends_with("Binding")) {
        set("roleRef", role(&json["roleRef"]));
        set("subjects", subjects(&json).into());
    } else if json["rules"].is_array() {
        set("rules", list(&json["rules"]).iter().map(rule).collect());
    }
    object.remove("userNames");
    object.remove("groupNames");
    object
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn role(reference: &Value) -> Value {
    let is_local = reference["namespace"].as_str().is_some_and(|name| !name.is_empty());
    let kind = if is_local || reference["kind"] == "Role" { "Role" } else { "ClusterRole" };
    json!({"apiGroup": GROUP, "kind": kind, "name": reference["name"]})
}

/// The older lists of names win over `subjects`, as they do on OpenShift.
fn subjects(binding: &Value) -> Vec<Value> {
    let named = |kind, name: &Value| json!({"apiGroup": GROUP, "kind": kind, "name": name});
    if binding["userNames"].is_null() && binding["groupNames"].is_null() {
        let subject = |subject: &Value| match subject["kind"].as_str() {
            Some("User" | "SystemUser") => named("User", &subject["name"]),
            Some("Group" | "SystemGroup") => named("Group", &subject["name"]),
            _ => subject.clone(),
        };
        return list(&binding["subjects"]).iter().map(subject).collect();
    }
    let user = |name: &Value| {
        let account = name.as_str().and_then(|it| it.strip_prefix("system:serviceaccount:"));
        match account.and_then(|it| it.split_once(':')) {
            Some((namespace, name)) => {
                json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
            }
            None => named("User", name),
        }
    };
    let groups = list(&binding["groupNames"]).iter().map(|name| named("Group", name));
    list(&binding["userNames"]).iter().map(user).chain(groups).collect()
}

fn rule(written: &Value) -> Value {
    let mut rule = written.clone();
    if let Some(fields) = rule.as_object_mut() {
        // Exports write `attributeRestrictions: null`. With a value it stays, for the server to refuse.
        fields.retain(|_, value| !value.is_null());
        if !list(&written["resources"]).is_empty() && list(&written["apiGroups"]).is_empty() {
            fields.insert("apiGroups".into(), json!([""]));
        }
    }
    rule
}
