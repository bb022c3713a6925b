#![cfg(test)]

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const CONTAINERS_AS_MAP: &str =
    include_str!("../../../manifest/tests/load/cases/containers-as-map.yaml");

/// Checks `input.yaml`, and returns the exit code, stdout and stderr.
fn check(input: &str, arguments: &[&str]) -> (i32, String, String) {
    check_file("input.yaml", input, arguments)
}

fn check_file(name: &str, input: &str, arguments: &[&str]) -> (i32, String, String) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(name), input).unwrap();
    fs::write(home.path().join("app.py"), "").unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_candor"))
        .arg("check")
        .args(arguments)
        .current_dir(home.path())
        .env_clear()
        .env("PATH", home.path())
        .stdin(fs::File::open(home.path().join(name)).unwrap())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn shows_every_mistake_with_its_line() {
    let (code, stdout, stderr) = check(CONTAINERS_AS_MAP, &["input.yaml"]);
    assert_eq!((code, stdout.as_str()), (1, ""));
    insta::assert_snapshot!(stderr);
}

#[test]
fn gives_programs_the_mistakes_as_json() {
    let (code, stdout, stderr) = check(CONTAINERS_AS_MAP, &["-", "-o", "json"]);
    assert_eq!((code, stderr.as_str()), (1, ""));
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["valid"], false);
    let expected = json!({
        "severity": "error",
        "file": "-",
        "line": 16,
        "column": 11,
        "path": "spec.deployment.spec.template.spec.containers",
        "message": "`containers` must be a list, but it is a map",
        "hint": "start each item with `- `",
    });
    assert_eq!(report["diagnostics"][1], expected);
}

#[test]
fn a_project_takes_parameters_and_may_pass_with_warnings() {
    let project = "service: s\nprovider:\n  name: kubeless\n  runtime: ${opt:r}\nfunctions: {f: {handler: app.f}}";
    let (code, stdout, stderr) = check(project, &["input.yaml", "-p", "r=python2.7"]);
    assert_eq!((code, stdout.as_str()), (0, "1 object checked: no errors, 1 warning\n"));
    assert!(stderr.contains("python2.7 is retired"), "{stderr}");
}

#[test]
fn a_misspelt_parameter_gets_a_warning() {
    let project = "service: s\nprovider:\n  name: kubeless\n  runtime: ${opt:runtime, 'python3'}\nfunctions: {f: {handler: app.f}}";
    let (code, _, stderr) = check(project, &["input.yaml", "-p", "runtme=python3.12"]);
    assert_eq!(code, 0);
    assert!(
        stderr.contains("`runtme` is not used") && stderr.contains("did you mean `runtime`?"),
        "{stderr}"
    );
}

#[test]
fn strings_are_still_strings_when_the_yaml_is_read_back() {
    let strings = [
        "y", "N", "on", "no", "~", "null", "", "0644", "089", "1.10", "1_000", "1e3", "0x1F",
        "0b1", "+1", ".5", "1._", "<<", " a\nb", "a\n\n", "a \n", "a\r\nb", "\u{1b}", "a: b",
        "@daily", "---",
    ];
    let object = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": strings, "<<": {"a": 1}});
    let (code, stdout, stderr) = check(&object.to_string(), &["-", "-o", "yaml"]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &stdout).unwrap();
    let loaded = candor_manifest::load(&[file.path().into()], &Default::default()).unwrap();
    assert_eq!(loaded.documents[0].value, object, "{stdout}");
}

#[test]
fn an_unreadable_path_is_not_the_manifests_fault() {
    let (code, _, stderr) = check("", &["absent.yaml"]);
    assert_eq!(code, 2);
    assert!(stderr.starts_with("error: cannot read absent.yaml: "), "{stderr}");
}

#[test]
fn a_collision_with_a_child_fails_the_check() {
    let input = "{apiVersion: v1, kind: ConfigMap, metadata: {name: f}}\n---\n\
        {apiVersion: kubeless.io/v1beta1, kind: Function, metadata: {name: f}, spec: {runtime: python3, handler: a.b, function: c}}";
    let (code, _, stderr) = check(input, &["input.yaml"]);
    assert!(code == 1 && stderr.contains("collides with the one at input.yaml:1"), "{stderr}");
}

#[test]
fn a_kustomization_is_never_passed_over() {
    let (code, _, stderr) = check_file("kustomization.yaml", "resources: []", &["."]);
    assert!(code == 1 && stderr.contains("needs kustomize or kubectl"), "{stderr}");
    let fluxs =
        "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: a}}";
    assert_eq!(check_file("kustomization.yaml", fluxs, &["."]).0, 0);
}
