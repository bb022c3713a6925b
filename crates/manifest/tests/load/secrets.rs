//! No diagnostic shows a secret value.

use crate::projects::PROJECT;
use crate::{assert_one_finding, folder, load_path, load_text};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n";
const FUNCTION: &str = "apiVersion: kubeless.io/v1beta1\nkind: Function\nmetadata: {name: f}\nspec:\n  runtime: python3.12\n  handler: a.b\n";

#[test]
fn no_diagnostic_shows_a_secret() {
    let container = |fields: &str| {
        format!(
            "{FUNCTION}  function: a\n  deployment: {{spec: {{template: {{spec: {{containers: [{{{fields}}}]}}}}}}}}"
        )
    };
    let template = "apiVersion: v1\nkind: Template\nparameters: [{name: SECRET_KEY_BASE, value: Hunter2}]\n\
        objects: [{apiVersion: v1, kind: ImageStream, metadata: {name: '${SECRET_KEY_BASE}'}}]";
    for input in [
        format!("{SECRET}  a: hunter2: x"),
        format!("{SECRET}  a: !hunter2"),
        format!("{SECRET}  a: *hunter2"),
        format!("{SECRET}  a: hunter2\n  a: hunter2"),
        "[{apiVersion: v1, kind: Secret, data: {a: hunter2}}, {kind: 1}]".to_owned(),
        container("env: [{name: A, value: [hunter2]}]"),
        container("env: [A=hunter2]"),
        container("env: [{name: A=hunter2}]"),
        container("env: {A: hunter2}"),
        container("args: --token=hunter2"),
        format!("{FUNCTION}  function: ftp://me:hunter2@a.test/a.py\n  function-content-type: url"),
        format!("{PROJECT}    environment:\n      A: [hunter2]"),
        format!("{PROJECT}    environment:\n      A: @hunter2"),
        format!("{PROJECT}    environment:\n      A: x${{hunter2}}"),
        format!("{PROJECT}    environment:\n      A: ${{env:A, ssm:b, 'hunter2'}}"),
        format!(
            "{PROJECT}    environment: {{A: hunter2,\n      A: hunter2}}\n\n\n    environment: {{}}"
        ),
        format!("{PROJECT}custom:\n  dbPassword: !hunter2"),
        template.to_owned(),
    ] {
        let shown: String = load_text(&input).diagnostics.iter().map(ToString::to_string).collect();
        assert!(!shown.is_empty() && !shown.to_lowercase().contains("hunter2"), "{input}\n{shown}");
    }
}

#[test]
fn no_line_of_an_included_file_is_shown() {
    let project = format!("{PROJECT}    description: ${{file(a.yml):a}}");
    let loaded = load_path(
        folder(&[("serverless.yml", &project), ("app.py", ""), ("a.yml", "\na: @hunter2")]).path(),
    );
    let shown: String = loaded.diagnostics.iter().map(ToString::to_string).collect();
    assert!(shown.contains("a.yml:2:4") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_value_that_the_server_would_quote_is_refused_first() {
    assert_one_finding([
        (
            format!("{SECRET}  a: 123456"),
            "5 Error stringData.a: the Secret's value must be a string",
        ),
        (
            format!("{SECRET}data: {{a: hunter2, b: \"YQ==\\n\"}}"),
            "data.a: the Secret's value is not base64",
        ),
    ]);
}
