//! What npm installs in a pod, and what the status says when it cannot.

use serde_json::{Value, json};

use super::{candor, function};
use crate::harness::Namespace;

/// The index answers 401 for packages whose names start with `private`.
fn node_function(name: &str, package: &Value) -> String {
    let mut object = function(name, "exports.run = () => require('greeting')");
    object["spec"]["runtime"] = "nodejs22".into();
    object["spec"]["deps"] = package.to_string().into();
    object.to_string()
}

#[test]
fn a_private_package_stops_only_code_that_needs_it_and_is_named() {
    let ns = Namespace::new();
    let private = json!({"private-tool": "1"});
    let package = json!({"dependencies": {"greeting": "1.0.0"}, "devDependencies": private});
    ns.apply(&node_function("developed", &package));
    ns.apply(&node_function("refused", &json!({"dependencies": private})));

    ns.wait_for("function/refused", "to name the package", |object| {
        object["status"].to_string().contains("refuses access (private-tool)")
    });
    ns.wait_until_ready("function/developed");
    assert_eq!(candor(&ns, "call developed").ok(), "greeting");
}
