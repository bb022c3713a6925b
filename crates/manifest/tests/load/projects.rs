use std::fs::{self, Permissions};
use std::io::Cursor;
use std::os::unix::fs::{PermissionsExt, symlink};

use candor_api::Served;
use candor_manifest::Loaded;
use serde_json::{Value, json};

use crate::{assert_one_finding, findings, folder, load_path, load_text, values, write};

pub(crate) const PROJECT: &str = "\
service: shop
provider:
  name: kubeless
  runtime: python3.12
functions:
  one:
    handler: app.one
  two:
    handler: app.two
";

fn code(loaded: &Loaded) -> Vec<u8> {
    let Some(Served::Function(function)) = &loaded.documents[0].served else {
        panic!("{:?}", findings(loaded))
    };
    function.spec.content().unwrap().unwrap()
}

pub(crate) fn packaged(loaded: &Loaded) -> Vec<String> {
    let mut archive = zip::ZipArchive::new(Cursor::new(code(loaded))).unwrap();
    let count = archive.len();
    let describe = |index| {
        let file = archive.by_index(index).unwrap();
        format!("{:o} {}", file.unix_mode().unwrap() & 0o777, file.name().unwrap())
    };
    (0..count).map(describe).collect()
}

#[test]
fn a_nats_event_gives_the_plugins_trigger() {
    let project =
        format!("{PROJECT}    events: [trigger: {{queue: NATS, topic: EUOrders.v2.*}}]\n");
    let folder = folder(&[("serverless.yml", &project), ("app.py", "")]);
    let objects = values(&load_path(folder.path()));
    let trigger = objects.iter().find(|object| object["kind"] == "NATSTrigger").unwrap();
    assert_eq!(trigger["metadata"]["name"], "two-eu-orders-v-2");
    let selector = json!({"matchLabels": {"created-by": "kubeless", "function": "two"}});
    assert_eq!(trigger["spec"], json!({"topic": "EUOrders.v2.*", "functionSelector": selector}));
}

#[test]
fn a_project_gives_what_the_plugin_sends() {
    let project = "
service: parcels
provider:
  name: kubeless
  runtime: python3.7
  hostname: parcels.test
  environment: {CURRENCY: EUR}
  ingress: {class: traefik, cors: true, basicAuthSecretName: staff}
functions:
  quote:
    handler: parcels.quote
    description: Price a parcel
    labels: {team: shipping}
    timeout: 10
    memorySize: 128
    cpu: 0.5
    secrets: [rates]
    events: [http: {path: /quote}]
  sweep:
    handler: parcels.sweep
    events: [schedule: '*/5 * * * *']
";
    let folder = folder(&[
        ("serverless.yml", project),
        ("parcels.py", ""),
        ("requirements.txt", "six==1.17.0\n"),
    ]);
    let comparable = |loaded: Loaded| {
        let mut objects = values(&loaded);
        for object in &mut objects {
            object["spec"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "function" && key != "checksum");
        }
        objects.sort_by_key(Value::to_string);
        objects
    };
    assert_eq!(
        comparable(load_path(folder.path())),
        comparable(load_text(include_str!("cases/plugin-objects.yaml")))
    );
}

#[test]
fn each_mistake_is_reported_once_at_its_line() {
    let with = |line: &str| format!("{PROJECT}    {line}\n");
    let doubling: String = (1..40)
        .map(|n| format!("  a{n}: ${{self:custom.a{m}}}${{self:custom.a{m}}}\n", m = n - 1))
        .collect();
    assert_one_finding([
        (
            PROJECT.replace("3.12", "2.7"),
            "4 Warning provider.runtime: the runtime python2.7 is retired",
        ),
        (
            PROJECT.replace("python3.12", "go1.14"),
            "4 Error provider.runtime: Candor does not serve the language `go`",
        ),
        (
            PROJECT.replace("python3.12", "${env:ABSENT}"),
            "4 Error provider.runtime: the variable `env:ABSENT` has no value",
        ),
        (PROJECT.replace("kubeless", "aws"), "3 Error provider.name"),
        (
            PROJECT.replace("app.two", "ap.two"),
            "9 Error functions.two.handler: the handler's file `ap.py` is not in the package; did you mean `app.py`?",
        ),
        (
            with("events: [http: a]").replace("two:", "Two:"),
            "8 Error functions.Two: `Two` is not a valid function name",
        ),
        (with("memorySize: 1GB"), "10 Error functions.two.memorySize: `1GB` is not a quantity"),
        (with("memorysize: 128"), "did you mean `memorySize`?"),
        (with("port: 70000"), "10 Error functions.two.port"),
        (with("secrets: rates"), "10 Error functions.two.secrets: `secrets` must be a list"),
        (with("events: [schedule: daily]"), "10 Error functions.two.events[0].schedule"),
        (with("events: [trigger: orders]"), "does not serve Kafka"),
        (with("events: [trigger: {queue: nats}]"), "has no `topic`"),
        (with("events: [trigger: {queue: NATS, topic: a b}]"), "`a b` is not a NATS subject"),
        (with("events: [http: {hostname: a.test}]"), "has no `path`"),
        (with("events: [http: GET orders]"), "10 Error functions.two.events[0].http"),
        (with("description: ${ssm:b}"), "no variable source `ssm`"),
        (with("events: [http: users/(.*)]"), "write `/users`, which covers"),
        (
            with(
                "description: ${self:custom.a}\ncustom: {a: '${self:custom.b}', b: '${self:custom.a}'}",
            ),
            "circle: `custom.a` > `custom.b` > `custom.a`",
        ),
        (
            with(&format!(
                "description: ${{self:custom.a39}}\ncustom:\n  a0: {}\n{doubling}",
                "x".repeat(10_000)
            )),
            "expand to more than",
        ),
        (
            format!("{PROJECT}plugins: [serverless-kubeless, other]"),
            "10 Warning plugins[1]: the plugin `other` is ignored",
        ),
    ]);
}

#[test]
fn environment_values_keep_their_spelling_and_take_variables() {
    for (written, expected) in [
        ("1.10", "1.10"),
        ("no", "no"),
        ("007", "007"),
        ("${env:PORT}", "9000"),
        ("${env:ABSENT, ''}", ""),
        ("${env:ABSENT, 'a, }'}", "a, }"),
        ("${opt:absent, env:ABSENT, 1.10}", "1.10"),
        ("${opt:absent, ${env:PORT}}", "9000"),
        ("${self:service}-${opt:stage, self:provider.stage}", "shop-dev"),
        ("${self:custom.hosts.${env:REGION}}", "eu.test"),
        ("${self:custom.same.eu}", "eu.test"),
        (r"\${HOME}", "${HOME}"),
    ] {
        let custom =
            "custom: {hosts: {eu: eu.test}, same: '${self:custom.hosts}', unused: '${ssm:x}'}";
        let objects =
            values(&load_text(format!("{PROJECT}    environment:\n      A: {written}\n{custom}")));
        let env = objects[1].pointer("/spec/deployment/spec/template/spec/containers/0/env");
        assert_eq!(env, Some(&json!([{"name": "A", "value": expected}])), "{written}");
    }
}

#[test]
fn every_event_gets_its_own_trigger() {
    let objects = values(&load_text(format!("{PROJECT}    events: [http: a, http: b]")));
    let routes: Vec<_> = objects[2..]
        .iter()
        .map(|route| json!([route["metadata"]["name"], route["spec"]["path"]]))
        .collect();
    assert_eq!(routes, [json!(["two", "a"]), json!(["two.2", "b"])]);
}

#[test]
fn the_package_has_the_projects_own_files_and_always_the_same_bytes() {
    let project =
        format!("{PROJECT}package: {{exclude: [tests, '**/*.md'], include: [tests/keep.py]}}");
    let shipped = [
        ("serverless.yml", &*project),
        ("app.py", "pass"),
        ("bin/tool", ""),
        ("package.json", "{}"),
        ("tests/keep.py", ""),
    ];
    let (clean, used) = (folder(&shipped), folder(&shipped));
    for name in [
        ".git/HEAD",
        "__pycache__/app.pyc",
        "env/pyvenv.cfg",
        ".app.py.swp",
        "node_modules/a.js",
        "tests/a.py",
        ".gitignore",
        "README.md",
    ] {
        write(used.path(), name, "");
    }
    symlink("nowhere", used.path().join(".#app.py")).unwrap();
    fs::File::open(used.path().join("app.py"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    for (folder, mode) in [(&clean, 0o755), (&used, 0o700)] {
        fs::set_permissions(folder.path().join("bin/tool"), Permissions::from_mode(mode)).unwrap();
    }
    let loaded = load_path(used.path());
    assert_eq!(
        packaged(&loaded),
        ["644 app.py", "755 bin/tool", "644 package.json", "644 tests/keep.py"]
    );
    assert_eq!(code(&loaded), code(&load_path(clean.path())));
}

#[test]
fn an_artifact_is_sent_as_it_is() {
    let built = code(&load_path(folder(&[("serverless.yml", PROJECT), ("app.py", "")]).path()));
    let folder =
        folder(&[("serverless.yml", &format!("{PROJECT}package: {{artifact: out/a.zip}}"))]);
    write(folder.path(), "out/a.zip", &built);
    assert_eq!(code(&load_path(folder.path())), built);
}

#[test]
fn shipping_a_dotenv_file_gets_one_warning() {
    let found = findings(&load_path(
        folder(&[("serverless.yml", PROJECT), ("app.py", ""), (".env", "")]).path(),
    ));
    assert!(
        matches!(&found[..], [only] if only.contains("Warning") && only.contains("`.env`")),
        "{found:?}"
    );
}

#[test]
fn what_every_function_repeats_cannot_fill_the_memory() {
    let shared = format!("  environment: {{TEXT: {}}}\nfunctions:", "x".repeat(1 << 18));
    let more = (0..5000).map(|number| format!("  f{number}: {{handler: app.one}}\n"));
    let project = PROJECT.replace("functions:", &shared) + &more.collect::<String>();
    assert_one_finding([(project, "the functions take more than 512 MiB")]);
}

#[test]
fn a_guard_that_only_aws_enforces_is_an_error() {
    assert_one_finding(["private: true", "authorizer: {name: login}"].map(|guard| {
        let function = format!("  g: {{handler: app.one, events: [http: {{path: g, {guard}}}]}}\n");
        (format!("{PROJECT}{function}"), "only AWS enforces this")
    }));
}
