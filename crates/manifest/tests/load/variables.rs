//! The variables of a `serverless.yml` that read other files and parameters.

use candor_manifest::{Loaded, Options, load};
use serde_json::json;

use crate::projects::PROJECT;
use crate::{findings, folder, values};

const FILES: [(&str, &str); 11] = [
    (".env", "A=plain"),
    (".env.prod", "A='of prod'"),
    ("app.py", ""),
    (
        "a.yml",
        "region: north\ndev: {hosts: [x, y]}\nown: ${self:custom.region}\nsame: ${file(a.yml):region}\nunused: ${ssm:x}\nnext: ${file(config/dev.json)}",
    ),
    ("config/dev.json", r#"{"size": 1.10, "on": "1"}"#),
    ("config/prod.json", r#"{"size": 9}"#),
    ("note.txt", "a ${b}"),
    ("code.js", ""),
    ("loop.yml", "a: ${file(loop.yml)}\nb: ${file(loop.yml):b}"),
    ("first.yml", "one: {handler: app.one, package: {exclude: [note.txt]}}"),
    (
        "second.yml",
        "two:\n  handler: app.two\n  package: {exclude: [a.yml]}\n  memorySize: ${opt:memory, 64}",
    ),
];

fn load_with(project: &str, parameters: &[(&str, &str)]) -> Loaded {
    let home = folder(&[&FILES[..], &[("serverless.yml", project)]].concat());
    let parameters = parameters.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    load(&[home.path().to_owned()], &Options { parameters, ..Options::default() }).unwrap()
}

#[test]
fn values_come_from_files_and_parameters() {
    let rest = "useDotenv: true\ncustom: ${file(./a.yml)}\nparams: {default: {tier: free, zone: a}, prod: {tier: gold}}";
    for (written, parameters, expected) in [
        ("${file(./a.yml):region}", &[][..], "north"),
        ("${file('a.yml'):${sls:stage}.hosts.1}", &[], "y"),
        ("${file(config/${opt:stage, 'dev'}.json):size}", &[], "1.10"),
        ("${file(config/${opt:stage, 'dev'}.json):size}", &[("stage", "prod")], "9"),
        ("${file(a.yml):next.size}", &[], "1.10"),
        ("${file(absent.yml):a, file(a.yml):absent, 'none'}", &[], "none"),
        ("${self:custom.own}-${self:custom.same}", &[], "north-north"),
        ("${file(note.txt)}", &[], "a ${b}"),
        ("${strToBool(${file(config/dev.json):on})}", &[], "true"),
        ("${param:tier}-${param:absent, 'b'}", &[], "free-b"),
        ("${param:tier}-${param:zone}", &[("stage", "prod")], "gold-a"),
        ("${env:A}", &[], "plain"),
        ("${env:A}-${opt:stage}", &[("stage", "prod")], "of prod-prod"),
        ("${param:tier}", &[("tier", "given")], "given"),
    ] {
        let loaded = load_with(
            &format!("{PROJECT}    environment:\n      A: {written}\n{rest}"),
            parameters,
        );
        assert_eq!(findings(&loaded), [""; 0], "{written}");
        let env = loaded.documents[1]
            .value
            .pointer("/spec/deployment/spec/template/spec/containers/0/env");
        assert_eq!(env, Some(&json!([{"name": "A", "value": expected}])), "{written}");
    }
}

#[test]
fn whole_sections_come_from_files_and_mistakes_are_placed_in_them() {
    let head = PROJECT.split("functions:").next().unwrap();
    let project = format!(
        "useDotenv: true\n{head}functions:\n  - ${{file(first.yml)}}\n  - ${{file(second.yml)}}"
    );
    let loaded = load_with(&project, &[]);
    let [one, two] = &values(&loaded)[..] else { panic!() };
    assert_ne!(one["spec"]["checksum"], two["spec"]["checksum"]);
    assert!(loaded.dependencies[1].ends_with("second.yml"));

    let loaded = load_with(&project, &[("memory", "1GB")]);
    assert!(findings(&loaded)[0].starts_with("4 Error two.memorySize"), "{:?}", findings(&loaded));
    assert!(loaded.diagnostics[0].to_string().contains("second.yml:4:3"));
}

#[test]
fn a_file_that_gives_no_value_is_explained() {
    for (written, expected) in [
        ("${file(absent.yml):a}", "check that the file is there"),
        ("${file(code.js):a}", "is a program"),
        ("${file(config)}", "cannot use"),
        ("${file(loop.yml):b}", "in a circle"),
        ("${file(loop.yml)}", "inside the value that it refers to"),
        ("${param:a}", "pass `-p a=VALUE`"),
    ] {
        let found = findings(&load_with(&format!("{PROJECT}    affinity: {written}"), &[]));
        assert!(found.iter().any(|it| it.contains(expected)), "{written}: {found:?}");
    }
}
