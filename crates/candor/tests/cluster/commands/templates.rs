//! Deploying OpenShift's Templates.

use serde_json::{Value, json};

use super::candor;
use crate::harness::{Namespace, binary, run, run_with_input};

const TEMPLATE: &str = r#"
apiVersion: template.openshift.io/v1
kind: Template
metadata: {name: database}
message: Sign in to ${NAME} with ${PASSWORD}.
labels: {template: "${NAME}"}
parameters:
  - {name: NAME, required: true}
  - {name: PORT, value: "5432"}
  - {name: NOTE}
  - {name: PASSWORD, generate: expression, from: "[a-z0-9]{20}"}
objects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: "${NAME}", namespace: elsewhere}
    data: {password: "${PASSWORD}", "${NAME}.txt": "${NOTE} ${HOME}"}
  - apiVersion: v1
    kind: Service
    metadata: {name: "${NAME}"}
    spec: {ports: [{port: "${{PORT}}"}]}
"#;

const OPENSHIFTS: &str = r#"
  - apiVersion: v1
    kind: Route
    metadata: {name: "${NAME}"}
    spec: {host: "${NAME}.example.com", to: {name: "${NAME}"}, tls: {termination: edge}}
  - apiVersion: v1
    kind: RoleBinding
    metadata: {name: "${NAME}_view"}
    roleRef: {name: view}
    subjects: [{kind: ServiceAccount, name: default}]
  - {apiVersion: v1, kind: BuildConfig, metadata: {name: "${NAME}"}}
"#;

fn password(ns: &Namespace, name: &str) -> String {
    ns.get(&format!("configmap/{name}")).unwrap()["data"]["password"].as_str().unwrap().into()
}

#[test]
fn each_use_of_a_template_keeps_its_own_generated_values() {
    let ns = Namespace::new();
    let template = format!("{TEMPLATE}{OPENSHIFTS}");
    ns.write("template.yaml", &template);
    let first = candor(&ns, "deploy template.yaml -p NAME=a");
    let generated = password(&ns, "a");
    assert!(first.stderr.contains("Sign in to a with <PASSWORD>."), "{first:?}");
    assert!(!format!("{first:?}").contains(&generated), "{first:?}");
    first.ok();
    assert_eq!(ns.get("ingress/a").unwrap()["spec"]["rules"][0]["host"], "a.example.com");
    assert_eq!(ns.get("rolebinding/a_view").unwrap()["roleRef"]["kind"], "ClusterRole");

    candor(&ns, "deploy template.yaml -p NAME=b").ok();
    assert_ne!(password(&ns, "b"), generated);

    // Renamed, and from a pipe.
    let renamed = template.replace("{name: database}", "{name: postgres}");
    let again = run_with_input(ns.command(binary()).args(["deploy", "-", "-pNAME=a"]), &renamed);
    assert!(again.stderr.contains("configmap/a unchanged"), "{again:?}");
    assert_eq!(again.stderr.matches("BuildConfig is skipped").count(), 1, "{again:?}");
    again.ok();

    candor(&ns, "delete template.yaml -p NAME=b").ok();
    assert_eq!(ns.get("secrets").unwrap()["items"].as_array().unwrap().len(), 1);
    candor(&ns, "deploy template.yaml -p NAME=a").ok();
    assert_eq!(password(&ns, "a"), generated);
}

#[test]
fn a_password_from_another_tool_is_asked_for_once() {
    let ns = Namespace::new();
    ns.write("template.yaml", TEMPLATE);
    ns.kubectl(["create", "configmap", "a", "--from-literal=password=old"]).ok();
    candor(&ns, "deploy template.yaml -p NAME=a").fails(1, &["configmap/a exists", "PASSWORD"]);
    assert_eq!(ns.get("service/a"), None);

    candor(&ns, "deploy template.yaml -p NAME=a -p PASSWORD=old").ok();
    candor(&ns, "deploy template.yaml -p NAME=a").ok();
    assert_eq!(password(&ns, "a"), "old");
}

#[test]
fn substitution_agrees_with_oc() {
    let ns = Namespace::new();
    ns.write("template.yaml", TEMPLATE);
    ns.write("params.env", "# shop\nexport NAME=shop # note\nNOTE=\"a: 'b'\\n#c\"\nPORT: 81\n");
    let given = ["template.yaml", "--param-file=params.env", "-pPASSWORD=007"];
    let theirs = run(ns.command("oc").args(["process", "--local", "-f"]).args(given)).ok();
    let theirs: Value = serde_json::from_str(&theirs).unwrap();

    ns.write("ours.yaml", ns.candor(["check", "-oyaml"].into_iter().chain(given)).ok());
    let ours = candor_manifest::load(&[ns.folder().join("ours.yaml")], &Default::default());
    let ours: Vec<_> = ours.unwrap().documents.into_iter().map(|it| it.value).collect();
    assert_eq!(json!(ours), theirs["items"]);
}
