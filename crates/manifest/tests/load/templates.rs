//! Templates and their parameters.

use candor_manifest::{Loaded, Options, load};
use serde_json::{Value, json};

use crate::{assert_one_finding, findings, folder, load_text, values, write};

const DATABASE: &str = r#"
apiVersion: template.openshift.io/v1
kind: Template
metadata: {name: database}
message: Sign in to ${NAME} with ${PASSWORD} or ${ADMIN_TOKEN}.
labels: {template: "${NAME}-1"}
parameters:
  - {name: NAME, value: db, required: true}
  - {name: REPLICAS, value: 1}
  - {name: PASSWORD, generate: expression, from: "pw[a-z0-9]{20}"}
  - {name: ADMIN_TOKEN, value: hunter2}
objects:
  - apiVersion: v1
    kind: Secret
    metadata: {name: "${NAME}", namespace: written, labels: {template: own, tier: data}}
    stringData: {password: "${PASSWORD}"}
  - apiVersion: v1
    kind: DeploymentConfig
    metadata: {name: "${NAME}", namespace: "team-${NAME}"}
    spec:
      replicas: ${{REPLICAS}}
      template:
        metadata: {labels: {app: "${NAME}"}}
        spec: {containers: [{name: db, image: postgres}]}
"#;

fn given(pairs: &[(&str, &str)]) -> Options {
    let parameters = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    Options { parameters: parameters.collect(), ..Options::default() }
}

fn load_with(text: &str, options: &Options) -> Loaded {
    load(&[folder(&[("template.yaml", text)]).path().to_owned()], options).unwrap()
}

/// A Template whose one object has `data`.
fn holding(data: Value, parameters: Value) -> String {
    let object = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "x": data});
    json!({"apiVersion": "v1", "kind": "Template", "parameters": parameters, "objects": [object]})
        .to_string()
}

#[test]
fn objects_get_the_labels_and_only_a_namespace_that_a_parameter_chooses() {
    let loaded = load_with(DATABASE, &given(&[("NAME", "orders"), ("REPLICAS", "3")]));
    assert_eq!(findings(&loaded), [""; 0]);
    let objects = values(&loaded);
    let labels = json!({"template": "orders-1", "tier": "data"});
    assert_eq!(objects[0]["metadata"], json!({"name": "orders", "labels": labels}));
    assert_eq!(objects[1]["metadata"]["namespace"], "team-orders");
    assert_eq!(objects[1]["spec"]["replicas"], 3);
    assert_eq!(objects[1]["spec"]["template"]["metadata"]["labels"], json!({"app": "orders"}));
    let message = "Sign in to orders with <PASSWORD> or <ADMIN_TOKEN>.";
    assert_eq!(loaded.templates[0].message.as_deref(), Some(message));
}

#[test]
fn a_value_is_text_unless_its_reference_is_typed() {
    for (written, value, expected) in [
        (json!("${A}"), "3", json!("3")),
        (json!("${A}"), "x\n  y: z\"", json!("x\n  y: z\"")),
        (json!("é${A}${A}$${A}"), "-", json!("é--$-")),
        (json!("${A}"), "${A}", json!("${A}")),
        (json!("${HOME} ${A:-x} ${A"), "a", json!("${HOME} ${A:-x} ${A")),
        (json!({"k-${A}": ["${A}"]}), "a", json!({"k-a": ["a"]})),
        (json!("${{A}}"), "3", json!(3)),
        (json!("${{A}}"), "\"3\"", json!("3")),
        (json!("${{A}}"), r#"{"a": [true, "no", 0.5]}"#, json!({"a": [true, "no", 0.5]})),
        (json!("${{A}}"), "yes", json!("yes")),
        (json!("${{A}}"), "", json!("")),
    ] {
        let template = holding(written, json!([{"name": "A", "value": "default"}]));
        assert_eq!(values(&load_with(&template, &given(&[("A", value)])))[0]["x"], expected);
    }
}

#[test]
fn a_generated_value_yields_to_a_kept_one_and_that_to_a_given_one() {
    let password = |options: &Options| {
        let loaded = load_with(DATABASE, options);
        let [holder] = &loaded.templates[0].holders[..] else { panic!("{loaded:?}") };
        let password = loaded.templates[0].generated["PASSWORD"].clone();
        assert_eq!(values(&loaded)[0]["stringData"]["password"], password);
        assert_eq!(holder.id, "Secret/db");
        (password, !holder.drawn.is_empty())
    };
    let (first, second) = (password(&given(&[])), password(&given(&[])));
    assert!(first.1 && first.0.starts_with("pw") && first.0.len() == 22 && first != second);

    let kept_values = vec![[("PASSWORD".to_owned(), "kept".to_owned())].into()];
    let mut options = Options { kept_values, ..Options::default() };
    assert_eq!(password(&options), ("kept".into(), false));
    options.parameters = given(&[("PASSWORD", "")]).parameters;
    assert_eq!(password(&options), (String::new(), false));
}

#[test]
fn a_holder_with_a_generated_name_is_known_again() {
    let template = DATABASE.replace("value: db,", "generate: expression, from: '[a-z]{9}',");
    let holder = || load_with(&template, &given(&[])).templates.remove(0).holders.remove(0);
    let (first, second) = (holder(), holder());
    assert!(first.name != second.name && first.id == second.id, "{first:?} {second:?}");
}

#[test]
fn each_mistake_is_shown_at_the_templates_own_line() {
    let changed = |from, to| DATABASE.replace(from, to);
    assert_one_finding([
        (changed("value: db,", ""), "8 Error parameters[0].name: the parameter `NAME` is required"),
        (changed("required", "requierd"), "8 Warning parameters[0].requierd"),
        (changed("{20}", "{300}"), "10 Error parameters[2].from: a count must be"),
        (changed("a-z0-9", "a-z_"), "10 Warning parameters[2].from: nothing in `PASSWORD`"),
        (changed("expression", "random"), "10 Error parameters[2].generate"),
        (changed("value: 1", "value: -1"), "21 Error spec.replicas: there cannot be -1"),
        (changed("${{REPLICAS}}", "${REPLICAS}"), "refer to the parameter as `${{NAME}}`"),
        (changed("postgres", "'pg:${{REPLICAS}}'"), "24 Warning `${{REPLICAS}}` is replaced only"),
        (changed("postgres", "'${{IMAGE}}'"), "24 Warning the Template has no parameter `IMAGE`"),
        ("apiVersion: v1\nkind: Template\nobjects: []".into(), "3 Error objects"),
    ]);
    let typo = findings(&load_with(DATABASE, &given(&[("REPLICA", "2")])));
    assert!(matches!(&typo[..], [only] if only.contains("did you mean `REPLICAS`?")), "{typo:?}");
}

#[test]
fn no_diagnostic_shows_a_secrets_line() {
    let template = DATABASE
        .replace("value: hunter2", "value: hunter2, colour: red")
        .replace(r#""${PASSWORD}"}"#, r#""hunter2${{NAME}}"}"#);
    let loaded = load_text(template);
    assert_eq!(loaded.diagnostics.len(), 2);
    assert!(loaded.diagnostics.iter().all(|it| !it.to_string().contains("hunter2")));
}

#[test]
fn a_value_that_is_repeated_without_end_is_refused() {
    let parameters = json!([{"name": "A", "value": "x".repeat(1 << 20)}]);
    assert_one_finding([(holding("${A}".repeat(10_000).into(), parameters), "more than 128 MiB")]);
}

#[test]
fn a_parameter_file_reads_as_oc_reads_it() {
    let home = folder(&[("template.yaml", &holding(json!("${A}"), json!([{"name": "A"}])))]);
    let load_file = |content: &str, mut options: Options| {
        write(home.path(), "params.env", content);
        options.parameter_files = vec![home.path().join("params.env")];
        load(&[home.path().join("template.yaml")], &options).unwrap()
    };
    for (content, value, finding) in [
        ("\u{feff}# note\r\n\r\nexport A = b=c:d \r\n", "b=c:d", None),
        ("A: b # note", "b", None),
        (r##"A="#b\"\n c" # note"##, "#b\"\n c", None),
        ("A='b", "'b", None),
        ("A=", "", None),
        ("\nA=pass#word", "pass", Some("2 Warning the value of `A` ends at its `#`")),
        ("A=b\nhunter2", "b", Some("2 Error this line sets no parameter")),
    ] {
        let loaded = load_file(content, given(&[]));
        assert_eq!(loaded.documents[0].value["x"], value, "{content}");
        let found = findings(&loaded).concat();
        assert!(finding.map_or(found.is_empty(), |it| found.starts_with(it)), "{found}");
        assert!(!found.contains("hunter2") && !found.contains("#word"), "{found}");
    }
    assert_eq!(values(&load_file("A=file", given(&[("A", "flag")])))[0]["x"], "flag");
}
