use candor_api::Served;
use serde_json::json;

use crate::{assert_one_finding, findings, folder, load_path, load_text, values};

const FUNCTION: &str = "\
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: echo}
spec:
  runtime: python3.12
  handler: echo.reply
  function: pass
";
const OTHER: &str = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n";

fn trigger(kind: &str, fields: &str) -> String {
    format!(
        "apiVersion: kubeless.io/v1beta1\nkind: {kind}\nmetadata: {{name: t}}\nspec: {{function-name: echo, {fields}}}\n---\n{FUNCTION}"
    )
}

#[test]
fn each_mistake_is_reported_once_at_its_line() {
    let with = |line: &str| format!("{FUNCTION}  {line}\n");
    let container = |fields: &str| {
        with(&format!(
            "deployment: {{spec: {{template: {{spec: {{containers: [{{{fields}}}]}}}}}}}}"
        ))
    };
    let http = |fields: &str| trigger("HTTPTrigger", fields);
    assert_one_finding([
        (
            FUNCTION.replace("python3.12", "ruby2.6"),
            "5 Error spec.runtime: Candor does not serve the language `ruby`",
        ),
        (
            FUNCTION.replace("python3.12", "nodejs16"),
            "5 Warning spec.runtime: the runtime nodejs16 is retired",
        ),
        (
            FUNCTION.replace("python3.12", "[python]"),
            "5 Error spec.runtime: `runtime` must be a string, but it is a list",
        ),
        (FUNCTION.replace("echo.reply", "../echo.reply"), "6 Error spec.handler"),
        (
            FUNCTION.replace("name: echo", "name: 1echo"),
            "3 Error metadata.name: `1echo` is not a valid function name",
        ),
        (
            FUNCTION.replace("echo}", "echo, labels: {version: 1.10}}"),
            "3 Error metadata.labels.version: `version` must be a string",
        ),
        (FUNCTION.replace("kubeless.io/v1beta1", "k8s.io/v1"), "1 Warning apiVersion"),
        (FUNCTION.replace("kubeless.io", "kubeles.io"), "1 Error apiVersion"),
        (FUNCTION.replace("apiVersion", "apiversion"), "did you mean `apiVersion`"),
        (
            FUNCTION.replace("Function", "KafkaTrigger"),
            "2 Error kind: Candor does not serve the kind `KafkaTrigger`",
        ),
        (FUNCTION.replace("  handler", "\thandler"), "not tabs"),
        (FUNCTION.replace("handler: ", "handler:\u{a0}"), "no-break space"),
        (format!("{OTHER}a:\n  b:\u{a0}1\n\n  c: 2"), "no-break space"),
        (OTHER.replace("Thing", "Ｔhing"), "2 Error kind: `kind` has the character U+FF34"),
        (format!("```yaml\n{FUNCTION}```\n"), "Markdown fence"),
        (
            format!("{FUNCTION}---\n{FUNCTION}"),
            "11 Error metadata.name: the Function `echo` is defined twice",
        ),
        (with("function: other"), "8 Warning spec.function: the key `function` is written twice"),
        (http("path: users/*"), "4 Error spec.path: `/users/*` is not a plain URL path"),
        (with("service: {type: NodePort}"), "8 Warning spec.service: `service` is ignored"),
        (with("horizontalPodAutoscaler: {maxReplicas: 3}"), "put its fields under `spec`"),
        (container("image: a"), "7 Warning spec.function: the code is not put into the pod"),
        (container("name: other"), "named after the function, not `other`"),
        (container("env: [{name: FUNC_TIMEOUT, value: '5'}]"), "`FUNC_TIMEOUT` is ignored"),
        (container("volumeMounts: [{name: a, mountPath: /a}]"), "there is no volume `a`"),
        (FUNCTION.replace("pass", &"x".repeat(1 << 20)), "7 Warning spec.function: the code takes"),
        (
            with("deps: six").replace("python3.12", "nodejs22"),
            "8 Error spec.deps: package.json is not",
        ),
        (with("timeout: 30s"), "8 Error spec.timeout"),
        (
            with("timout: 30"),
            "8 Warning spec.timout: unknown field `timout`; did you mean `timeout`?",
        ),
        (
            with(&format!("checksum: sha256:{}", "0".repeat(64))),
            "8 Error spec.checksum: the function's code does not match",
        ),
        (with("checksum: md5:00"), "8 Error spec.checksum"),
        (with("function-content-type: text+zip"), "8 Error spec.function-content-type"),
        (with("function-content-type: url"), "7 Error spec.function: `function` is not an http"),
        (
            container("resources: {limits: {memory: 128MB}}"),
            "limits.memory: `128MB` is not a quantity",
        ),
        (container("resources: {limits: {cpu: 0.5}, requests: {cpu: 600m}}"), "above its limit"),
        (
            container("env: [{name: DEBUG, value: on}]"),
            "env[0].value: `value` must be a string, but it is a boolean",
        ),
        (http("tls: true, tls-secret: site"), "4 Error spec.tls-secret"),
        (http("gateway: nginx, basic-auth-secret: other/staff"), "4 Error spec.basic-auth-secret"),
        (http("gateway: nginx, basicAuthSecret: staff"), "4 Error spec.basicAuthSecret"),
        (http("gateway: kong, basic-auth-secret: staff"), "4 Error spec.gateway"),
        (http("host-name: 'https://example.com'"), "4 Error spec.host-name"),
        (http("path: a/../b"), "4 Error spec.path"),
        (
            http("").replacen("echo", "ecoh", 1),
            "4 Warning spec.function-name: the Function `ecoh` is not in the input; did you mean `echo`?",
        ),
        (trigger("CronJobTrigger", "schedule: '61 * * * *'"), "4 Error spec.schedule"),
        (trigger("CronJobTrigger", "schedule: */5 * * * *"), "in quotes"),
        (format!("{OTHER}a: {{b: 0, <<: {{b: 1}}}}"), "4 Warning a.b: `b` keeps its own value"),
        (format!("{OTHER}a: 'b'#c"), "put a space before the `#`"),
        (format!("{OTHER}a: &a [*a]"), "4 Error a[0]: an alias is inside"),
        (format!("{OTHER}a: {}", "[".repeat(100_000)), "nested more than 100"),
        (format!("{OTHER}a:\n{}x", "- ".repeat(100_000)), "nested more than 100"),
        (format!("{OTHER}? {}\n: {{a: 1, a: 1}}", "k".repeat(1024)), "is written twice"),
        (format!("{OTHER}? {}\n: {{a: 1, a: 1}}", "k".repeat(1025)), "longer than 1024"),
        ("# nothing\n---\n".to_owned(), "found no objects"),
    ]);
}

#[test]
fn reading_stops_at_a_thousand_mistakes() {
    let found = findings(&load_text(format!("{OTHER}{}", "a: 1\n".repeat(5000))));
    assert_eq!(found.len(), 1001);
    assert!(found[1000].contains("not read past 1000 mistakes"), "{}", found[1000]);
}

#[test]
fn only_the_first_hundred_triggers_of_absent_functions_get_a_suggestion() {
    let triggers = (0..150).map(|number| {
        let head = format!("kind: HTTPTrigger, metadata: {{name: t{number}}}");
        format!("---\n{{apiVersion: kubeless.io/v1beta1, {head}, spec: {{function-name: ecoh}}}}\n")
    });
    let found = findings(&load_text(format!("{FUNCTION}{}", triggers.collect::<String>())));
    let suggestions = found.iter().filter(|it| it.contains("did you mean `echo`"));
    assert_eq!((found.len(), suggestions.count()), (150, 100));
}

#[test]
fn a_word_longer_than_any_name_gets_no_suggestion() {
    for (length, is_suggested) in [(253, true), (1_000_000, false)] {
        let (written, meant) = ("a".repeat(length), "a".repeat(length - 1));
        assert_eq!(candor_api::nearest(&written, [meant.as_str()]).is_some(), is_suggested);
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1));
    assert_one_finding([(
        format!("{OTHER}a0: &a0 x\n{}", levels.collect::<String>()),
        "expand to more than",
    )]);
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    for (written, expected) in [
        ("0644", json!(420)),
        ("0x1F", json!(31)),
        ("1_000", json!(1000)),
        ("-0", json!(0)),
        ("089", json!(89)),
        ("2.0", json!(2)),
        ("1.5", json!(1.5)),
        ("[yes, Off, 'no', yEs]", json!([true, false, "no", "yEs"])),
        ("!!str 1.10", json!("1.10")),
        ("[1.2.3, 12:30, 2030-01-01, -inf]", json!(["1.2.3", "12:30", "2030-01-01", "-inf"])),
        (r#""\ud83d\ude00\/""#, json!("😀/")),
        ("!!int '3'", json!(3)),
        ("{<<: {a: 1}, <<: {a: 2}}", json!({"a": 2})),
        ("{<<: [{a: 1, b: 1}, {a: 2, c: 2}], b: 0}", json!({"a": 1, "b": 0, "c": 2})),
        ("[&x {a: 1}, {<<: *x}]", json!([{"a": 1}, {"a": 1}])),
        ("", json!(null)),
    ] {
        assert_eq!(
            values(&load_text(format!("{OTHER}value: {written}\n")))[0]["value"],
            expected,
            "{written}"
        );
    }
}

#[test]
fn the_plugins_objects_load_with_their_numbers_normalised() {
    let loaded = load_text(include_str!("cases/plugin-objects.yaml"));
    assert_eq!(findings(&loaded), [""; 0]);
    let served: Vec<_> = loaded.documents.iter().flat_map(|document| &document.served).collect();
    let [Served::Function(quote), _, _, Served::HttpTrigger(route)] = served[..] else {
        panic!("{served:?}")
    };
    assert_eq!(quote.spec.container().resources.unwrap().limits.unwrap()["cpu"].0, "0.5");
    assert_eq!(quote.spec.memory_limit().unwrap().units(), 128 << 20);
    assert_eq!((quote.spec.module(), quote.spec.timeout().as_secs()), ("parcels", 10));
    assert_eq!((route.spec.path().as_str(), &route.spec.tls_secret), ("/quote", &None));
}

#[test]
fn a_number_and_its_text_give_the_same_timeout() {
    let load = |timeout: &str| values(&load_text(format!("{FUNCTION}  timeout: {timeout}")));
    assert_eq!(load("30"), load("'30'"));
}

#[test]
fn an_export_loses_only_what_the_server_set() {
    let objects = values(&load_text(include_str!("cases/exported-config.yaml")));
    assert_eq!(objects[1]["metadata"], json!({"name": "shop"}));
    assert_eq!(objects[1].get("status"), None);
    assert_eq!(objects[1]["apiVersion"], "apps.openshift.io/v1");
    assert_eq!(objects[1]["spec"]["template"]["metadata"], json!({"labels": {"app": "shop"}}));
}

#[test]
fn fields_newer_than_candor_survive() {
    let objects = values(&load_text(format!("{FUNCTION}  deployment: {{spec: {{novelty: [1]}}}}")));
    assert_eq!(objects[0]["spec"]["deployment"], json!({"spec": {"novelty": [1]}}));
}

#[test]
fn a_folder_gives_its_manifests_and_projects_and_nothing_else() {
    let project = "service: p\nprovider: {name: kubeless, runtime: nodejs22}\nfunctions: {sub: {handler: app.f}}";
    let folder = folder(&[
        ("a/b/echo.yml", FUNCTION),
        (".hidden/echo.yaml", FUNCTION),
        ("node_modules/echo.yaml", FUNCTION),
        ("Chart.yaml", "apiVersion: v2\nname: chart"),
        ("package.json", "{\"name\": \"x\"}"),
        ("tsconfig.json", "{ // not: JSON ["),
        ("p/serverless.yml", project),
        ("p/app.js", ""),
        ("p/fixture.yaml", FUNCTION),
    ]);
    let loaded = load_path(folder.path());
    let names: Vec<_> =
        values(&loaded).iter().map(|object| object["metadata"]["name"].clone()).collect();
    assert_eq!(names, ["echo", "sub"]);
    assert_eq!(loaded.documents[1].project.as_deref(), Some("p"));
}

#[test]
fn the_last_of_a_repeated_key_wins_unless_an_object_would_be_lost() {
    let loaded = load_text(format!("{OTHER}kind: Other\nspec: {{a: {{b: 1}}, a: {{c: 2}}}}"));
    let object = values(&loaded).remove(0);
    assert_eq!((&object["kind"], &object["spec"]), (&json!("Other"), &json!({"a": {"c": 2}})));
    assert_eq!(loaded.diagnostics.len(), 2);
    let found = findings(&load_text(format!("{FUNCTION}{OTHER}")));
    assert!(found.iter().any(|it| it.contains("10 Error metadata: two objects")), "{found:?}");
}

#[test]
fn joined_files_give_all_their_objects() {
    let [a, b] = ["a", "b"]
        .map(|name| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": name}}));
    let yaml = format!("\u{feff}{OTHER}---\n\u{feff}{}", OTHER.replace(" a}", " b}"))
        .replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| yaml.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for input in [
        format!("{a:#}\n{b:#}\n").into_bytes(),
        format!("{a}{b}").into_bytes(),
        format!("\u{feff}{a}\u{feff}{b}").into_bytes(),
        format!("{a}\n---\n{b}").into_bytes(),
        format!("{a}\nnull\n{b}").into_bytes(),
        format!("{a}\n{}", OTHER.replace(" a}", " b}")).into_bytes(),
        format!("{a}\n---#\n{b}\n---\n{{apiVersion: v1, kind: List, items: null}}").into_bytes(),
        format!("{{apiVersion: v1, kind: ThingList, items: [{{metadata: {{name: a}}}}, {b}]}}")
            .into_bytes(),
        yaml.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(values(&load_text(&input)), [a.clone(), b.clone()], "{input:?}");
    }
    assert_one_finding([(format!("{a}\n{b}\n{{\"kind\": ]"), "3 Error this is not valid")]);
}

#[test]
fn a_long_line_is_shown_in_part_with_its_true_column() {
    let line = format!("  deployment: {{metadata: {{name: {}}}, spec: 1}}", "é".repeat(90));
    let loaded = load_text(format!("{FUNCTION}{line}"));
    let shown = loaded.diagnostics[0].to_string();
    assert!(shown.contains("input.yaml:8:126\n") && shown.contains("spec: 1"), "{shown}");
}

#[test]
fn an_object_with_the_name_of_a_child_is_reported() {
    let beside = |input: &str, head: &str, metadata: &str| {
        format!("{input}\n---\napiVersion: {head}\nmetadata: {{name: {metadata}}}")
    };
    let model = "apiVersion: machinelearning.seldon.io/v1\nkind: SeldonDeployment\nmetadata: {name: m}\n\
        spec: {predictors: [{name: p, graph: {name: u, implementation: SKLEARN_SERVER, modelUri: 'pvc://a/b'}}]}";
    let (route, schedule) =
        (trigger("HTTPTrigger", ""), trigger("CronJobTrigger", "schedule: '@daily'"));
    let owned = "echo, ownerReferences: [{kind: Function}]";
    assert_one_finding([
        (
            beside(FUNCTION, "v1\nkind: ConfigMap", "echo"),
            "its own ConfigMap `echo`, which collides",
        ),
        (beside(FUNCTION, "apps/v1\nkind: Deployment", "echo"), "input.yaml:10"),
        (beside(&route, "networking.k8s.io/v1\nkind: Ingress", "t"), "its own Ingress `t`"),
        (beside(&schedule, "batch/v1\nkind: CronJob", "trigger-t"), "its own CronJob"),
        (beside(model, "v1\nkind: Service", "m-p"), "its own Service `m-p`"),
        (
            format!("{model}\n---\n{}", FUNCTION.replace("name: echo", "name: m-p")),
            "that of the SeldonDeployment `m`",
        ),
        (beside(FUNCTION, "v1\nkind: Service", owned), "is skipped, since a Function made it"),
    ]);
    for (head, metadata) in
        [("v1\nkind: Secret", "echo"), ("v1\nkind: Service", "echo, namespace: b")]
    {
        assert_eq!(findings(&load_text(beside(FUNCTION, head, metadata))), [""; 0]);
    }
}

#[test]
fn an_empty_project_file_is_named() {
    let found = findings(&load_path(folder(&[("serverless.yml", "\n")]).path()));
    assert!(found.len() == 1 && found[0].contains("the file is empty"), "{found:?}");
}
