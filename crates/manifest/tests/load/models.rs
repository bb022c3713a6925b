use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use candor_api::model::{Node, UnitStep};
use candor_api::{SeldonDeployment, Served};
use candor_manifest::ship_models;
use serde_json::{Value, json};

use crate::{assert_one_finding, findings, folder, load_path, load_text, write};

const SERVER: &str = "implementation: SKLEARN_SERVER, modelUri: 's3://b/m', envSecretRefName: k";

fn manifest(spec: &str) -> String {
    format!(
        "apiVersion: machinelearning.seldon.io/v1alpha2\nkind: SeldonDeployment\n\
         metadata: {{name: d}}\nspec: {{{}}}\n",
        spec.replace("SERVER_", SERVER)
    )
}

fn model(spec: &str) -> SeldonDeployment {
    let mut loaded = load_text(manifest(spec));
    assert_eq!(findings(&loaded), [""; 0]);
    let Some(Served::SeldonDeployment(model)) = loaded.documents.remove(0).served else { panic!() };
    model
}

#[test]
fn children_have_seldons_names_and_ports() {
    let long = "x".repeat(60);
    let model = model(&format!(
        "predictors: [
          {{name: a, traffic: 90, graph: {{name: t, type: TRANSFORMER, children: [{{name: m}}, {{name: s, SERVER_}}]}},
           componentSpecs: [
             {{spec: {{containers: [{{name: side, image: i}}, {{name: t, image: i}}]}}}},
             {{metadata: {{name: far}}, spec: {{containers: [{{name: m, image: i, ports: [{{name: http, containerPort: 80}}]}}]}}}}]}},
          {{name: b, traffic: 10, annotations: {{seldon.io/no-engine: 'true', seldon.io/svc-name: bee}}, graph: {{name: s, SERVER_}}}},
          {{name: {long}, shadow: true, graph: {{name: c, implementation: SIMPLE_MODEL}}}}]"
    ));
    let mut lines = Vec::new();
    for layout in model.layout() {
        lines.push(format!("service {} {:?}", layout.service, layout.service_ports()));
        for pod in layout.pods {
            lines.push(format!("  {}", pod.deployment));
            lines.extend(pod.containers.iter().filter(|it| it.unit.is_some()).map(|it| {
                format!("    {} {} {} {}", it.service, it.http_port, it.grpc_port, it.metrics_port)
            }));
        }
    }
    let expected = [
        "service d-a (8000, 5001)",
        "  d-a-0-side-t-s",
        "    d-a-t 9001 9501 6000",
        "    d-a-s 9003 9503 6002",
        "  d-a-1-far",
        "    d-a-m 80 9502 6001",
        "service bee (9003, 9503)",
        "  d-b-0-s",
        "    d-b-s 9003 9503 6003",
        &format!("service d-{long} (8000, 5001)"),
        "  seldon-aefc00c62bc20b3b1ab6d59f3d2ffb07",
    ];
    assert_eq!(lines, expected);

    let graph = model.graph(&model.spec.predictors[0]);
    let host = |node: &Node| node.address.clone().unwrap().host;
    assert_eq!(
        Vec::from_iter(graph.root.all().into_iter().map(host)),
        ["localhost", "d-a-m.default", "localhost"]
    );
    assert_eq!(graph.root.steps, [UnitStep::TransformInput]);
    assert_eq!(graph.root.children[0].steps, [UnitStep::Predict, UnitStep::Feedback]);
    let split = model.split();
    let shares =
        split.live.iter().chain(&split.shadow).map(|it| (it.percent, it.address.http_port));
    assert_eq!(Vec::from_iter(shares), [(90, 8000), (10, 9003), (100, 8000)]);
}

#[test]
fn a_separate_executor_reaches_units_through_their_services() {
    let model = model(
        "annotations: {seldon.io/engine-separate-pod: 'true'}, predictors: [{name: a, graph:
         {name: s, SERVER_, parameters: [{name: k, type: INT, value: '3'}, {name: b, type: BOOL, value: 'Yes'}]}}]",
    );
    assert_eq!(model.layout()[0].separate_executor.as_deref(), Some("d-a-svc-orch"));
    let root = model.graph(&model.spec.predictors[0]).root;
    assert_eq!(root.address.unwrap().host, "d-a-s.default");
    assert_eq!(json!(root.parameters), json!({"k": 3, "b": true}));
    assert_eq!(model.split().live[0].percent, 100);
}

#[test]
fn a_unit_in_two_pods_is_reached_through_its_service() {
    let pod = |image| format!("{{spec: {{containers: [{{name: m, image: {image}}}]}}}}");
    let (old, new) = (pod("old"), pod("new"));
    let model = model(&format!(
        "predictors: [{{name: a, graph: {{name: m}}, componentSpecs: [{old}, {new}]}}]"
    ));
    assert_eq!(model.graph(&model.spec.predictors[0]).root.address.unwrap().host, "d-a-m.default");
}

#[test]
fn each_mistake_and_ignored_field_is_named_once() {
    let spec =
        |extra: &str| format!("{extra}, predictors: [{{name: a, graph: {{name: m, SERVER_}}}}]");
    let graph = |unit: &str| format!("predictors: [{{name: a, graph: {{{unit}}}}}]");
    let one =
        |extra: &str| format!("predictors: [{{name: a, graph: {{name: m, SERVER_}}, {extra}}}]");
    let two = |a: &str, b: &str| {
        format!(
            "predictors: [{{{a}, graph: {{name: m, SERVER_}}}}, {{{b}, graph: {{name: m, SERVER_}}}}]"
        )
    };
    let deep = (0..20).fold("name: m, SERVER_".to_owned(), |below, level| {
        format!("name: u{level}, SERVER_, children: [{{{below}}}]")
    });
    let cases = [
        ("predictors: []".to_owned(), "Error spec.predictors: `predictors` is missing"),
        (spec("protocol: V2"), "did you mean `v2`?"),
        (spec("protocol: tensorflow"), "does not speak the tensorflow protocol"),
        (spec("annotations: {seldon.io/rest-timeout: 5s}"), "not a number of milliseconds"),
        (graph("name: m"), "Error spec.predictors[0].graph.name: no container is named `m`"),
        (graph("name: M_1, SERVER_"), "`M_1` is not a valid name"),
        (graph("name: m, implementation: PYTHON_SERVER"), "`modelUri` is missing"),
        (graph("name: m, SERVER_, children: [{name: m, SERVER_}]"), "two units are named `m`"),
        (graph("name: m, SERVER_, logger: {}"), "`mode` is missing"),
        (
            graph("name: m, SERVER_, parameters: [{name: k, type: INT, value: '1.5'}]"),
            "`k` is no INT",
        ),
        (graph("name: m, implementation: RANDOM_ABTEST"), "needs two children"),
        (graph(&deep), "21 levels, and the limit is 20"),
        (
            format!("transport: rest, {}", graph("name: m, SERVER_, endpoint: {type: GRPC}")),
            "is mixed with",
        ),
        (one("traffic: 50"), "Error spec.predictors[0].traffic: the only live predictor"),
        (one("shadow: true"), "a shadow needs a live predictor"),
        (
            one(
                "componentSpecs: [{spec: {containers: [{name: m, ports: [{name: http, containerPort: 8000}]}]}}]",
            ),
            "both listen on 8000",
        ),
        (two("name: a, traffic: 60", "name: b, traffic: 60"), "the traffic totals 120%"),
        (two("name: a, traffic: 100", "name: a"), "two predictors are named `a`"),
        (two("name: a, traffic: 100", "name: a-m"), "two Services would be named `d-a-m`"),
        (spec("serverType: kafka"), "Warning spec.serverType"),
        (spec("annotations: {seldon.io/istio-retries: '1'}"), "no mesh or gateway"),
        (spec("annotations: {seldon.io/no-engine: 'true'}"), "move it to a predictor"),
        (one("explainer: {type: KernelShap}"), "Warning spec.predictors[0].explainer"),
        (one("ssl: {certSecretName: s}"), "Warning spec.predictors[0].ssl"),
        (one("componentSpecs: [{kedaSpec: {}}]"), "`kedaSpec` has no effect"),
        (one("svcOrchSpec: {env: [{name: JAEGER_AGENT_HOST}]}"), "OTEL_EXPORTER_OTLP_ENDPOINT"),
        (
            graph("name: m, implementation: OUR_OWN, modelUri: 'gs://b'"),
            "Warning spec.predictors[0].graph.implementation",
        ),
        (
            graph("name: m, implementation: PYTHON_SERVER, modelUri: gone"),
            "Warning spec.predictors[0].graph.modelUri",
        ),
    ];
    assert_one_finding(cases.map(|(spec, expected)| (manifest(&spec), expected)));
}

#[test]
fn a_folder_is_shipped_under_the_name_of_its_content() {
    let text = manifest(
        "predictors: [{name: a, graph: {name: m, implementation: PYTHON_SERVER, modelUri: .}}]",
    );
    let project =
        folder(&[("d.yaml", &text), ("Model.py", "1"), ("lib/a.py", ""), (".env", "K=v")]);
    let ship = || -> Result<Vec<Value>, String> {
        let shipped = ship_models(load_path(project.path()).documents);
        Ok(shipped.map_err(|error| error.to_string())?.into_iter().map(|it| it.value).collect())
    };
    let first = ship().unwrap();
    let uri = format!("configmap://{}", first[0]["metadata"]["name"].as_str().unwrap());
    assert_eq!(first[1]["spec"]["predictors"][0]["graph"]["modelUri"], uri);
    let zip =
        BASE64_STANDARD.decode(first[0]["binaryData"]["model.zip"].as_str().unwrap()).unwrap();
    let zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
    assert_eq!(Vec::from_iter(zip.file_names().flatten()), ["Model.py", "lib/a.py"]);

    write(project.path(), "d.yaml", format!("# An edit.\n{text}"));
    assert_eq!(ship().unwrap(), first);
    write(project.path(), "Model.py", "2");
    assert_ne!(ship().unwrap()[0]["metadata"]["name"], first[0]["metadata"]["name"]);

    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let noise = std::iter::successors(Some(1), next).map(|state| state.to_be_bytes()[0]);
    write(project.path(), "weights", Vec::from_iter(noise.take(1 << 20)));
    let refusal = ship().unwrap_err();
    assert!(refusal.contains("holds 1023 KiB") && refusal.contains("s3://"), "{refusal}");
}

#[test]
fn a_lone_file_is_shipped_with_its_requirements() {
    let text = manifest(
        "predictors: [{name: a, graph: {name: m, implementation: PYTHON_SERVER, modelUri: A.py}}]",
    );
    let project =
        folder(&[("d.yaml", &text), ("A.py", ""), ("B.py", ""), ("requirements.txt", "")]);
    let shipped = ship_models(load_path(project.path()).documents).unwrap();
    let zip = BASE64_STANDARD.decode(shipped[0].value["binaryData"]["model.zip"].as_str().unwrap());
    let zip = zip::ZipArchive::new(Cursor::new(zip.unwrap())).unwrap();
    assert_eq!(Vec::from_iter(zip.file_names().flatten()), ["A.py", "requirements.txt"]);
}
