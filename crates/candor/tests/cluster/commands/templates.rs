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

/// A database whose Deployment reads its password from a Secret.
fn database(secret: &str, parameter: &str, has_workload: bool) -> String {
    let (labels, secret) = (json!({"app": "${NAME}"}), format!("${{NAME}}-{secret}"));
    let container =
        json!({"name": "db", "image": "busybox", "envFrom": [{"secretRef": {"name": secret}}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let objects = [
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, "stringData": {"password": format!("${{{parameter}}}")}}),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "${NAME}"},
            "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
        }),
    ];
    json!({
        "apiVersion": "template.openshift.io/v1", "kind": "Template", "metadata": {"name": "database"},
        "parameters": [{"name": "NAME"}, {"name": parameter, "generate": "expression", "from": "[a-z]{20}"}],
        "objects": objects[..if has_workload { 2 } else { 1 }],
    })
    .to_string()
}

#[test]
fn a_password_outlasts_renaming_and_the_loss_of_its_record() {
    let ns = Namespace::new();
    let deployed = |name: &str, secret: &str, template: String| {
        ns.write("template.json", template);
        let ran = candor(&ns, &format!("deploy template.json -p NAME={name} --timeout 0"));
        let is_new = ran.stderr.contains("generating new values");
        assert_eq!(ran.stderr.contains(" keeps "), !is_new, "{ran:?}");
        ran.ok();
        (ns.get(&format!("secret/{name}-{secret}")).unwrap()["data"]["password"].take(), is_new)
    };
    let records = ["secrets", "-l", "candor.run/generated-values"];
    let (password, is_new) = deployed("a", "one", database("one", "PASSWORD", true));
    assert!(is_new);
    let kept = (password, false);

    // As the last release left it.
    ns.kubectl(["annotate"].iter().chain(&records).chain(&["candor.run/generated-for-"])).ok();
    assert_eq!(deployed("a", "two", database("two", "PASSWORD", true)), kept);
    assert_eq!(deployed("a", "two", database("two", "DB_PASSWORD", true)), kept);
    for secret in ["two", "three"] {
        ns.kubectl(["delete"].iter().chain(&records)).ok();
        assert_eq!(deployed("a", secret, database(secret, "PASSWORD", true)), kept);
    }

    let (other, is_new) = deployed("b", "one", database("one", "PASSWORD", false));
    assert!(is_new && other != kept.0);
    assert_eq!(deployed("b", "two", database("two", "PASSWORD", false)), (other, false));

    ns.kubectl(["delete"].iter().chain(&records)).ok();
    ns.write(
        "template.json",
        database("two", "PASSWORD", false).replace("\"password\"", "\"word\""),
    );
    candor(&ns, "deploy template.json -p NAME=b").fails(1, &["secret/b-two exists", "PASSWORD"]);
}

#[test]
fn a_failed_deploy_and_another_order_of_objects_change_no_password() {
    let ns = Namespace::new();
    let other = ns.another();
    let holder = |name: &str, namespace: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": {"password": "${P}"}});
    let deploy = |objects: Value| {
        let parameters = json!([{"name": "OTHER", "value": other.name}, {"name": "P", "generate": "expression", "from": "[a-z]{20}"}]);
        let template = json!({"apiVersion": "template.openshift.io/v1", "kind": "Template", "parameters": parameters, "objects": objects});
        super::deploy(&ns, &template, "")
    };
    let refused = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "no-spec"}});
    deploy(json!([holder("a", ""), refused])).fails(1, &["generating new values of P", "no-spec"]);
    let first = password(&ns, "a");
    deploy(json!([holder("b", "${OTHER}"), holder("a", "")])).ok();
    assert_eq!([password(&ns, "a"), password(&other, "b")], [first.clone(), first]);
}
