//! `candor why` as a command. Its rules are tested on recorded evidence, in crates/why.

use serde_json::Value;

use crate::harness::{self, Namespace, eventually, run};

/// Its pod needs a key that its Secret lacks.
const SHOP: &str = "
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {user: never-to-be-shown}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: shop
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sleep, '3600']
          env: [{name: PIN, valueFrom: {secretKeyRef: {name: login, key: pin}}}]
";
const CAUSE: &str = r#"secret/login has no key "pin"  [ConfigMissing]"#;

fn stuck_shop() -> Namespace {
    let namespace = Namespace::new();
    namespace.apply(SHOP);
    eventually("the cause to be named", || {
        let ran = namespace.candor(["why", "svc/shop"]);
        if ran.code == Some(1) && ran.stdout.contains(CAUSE) {
            Ok(())
        } else {
            Err(ran.stdout + &ran.stderr)
        }
    });
    namespace
}

#[test]
fn one_cause_is_named_live_from_files_and_as_a_plugin() {
    let namespace = stuck_shop();
    let live = namespace.candor(["why", "--save", "saved.json"]).fails(1, &[]).stdout;
    assert_eq!(live.matches(CAUSE).count(), 1, "{live}");
    let saved = std::fs::read_to_string(namespace.folder().join("saved.json")).unwrap();
    // The Secret's value, as written and in base64.
    assert!(!saved.contains("never-to-be") && !saved.contains("bmV2ZXItdG8tYmUt"), "{saved}");

    namespace.write("got.yaml", namespace.kubectl(["get", "all,events", "-o", "yaml"]).ok());
    let dump = ["cluster-info", "dump", "--namespaces", &namespace.name];
    namespace.write("dump.txt", namespace.kubectl(dump).ok());
    namespace.kubectl(dump.into_iter().chain(["--output-directory=dump", "-oyaml"])).ok();
    for path in ["saved.json", "got.yaml", "dump.txt", "dump"] {
        let ran = namespace.candor(["why", "deploy/shop", "--from", path]).fails(1, &[]);
        assert!(ran.stdout.contains(CAUSE), "{path}: {}", ran.stdout);
    }

    let plugin = namespace.folder().join("kubectl-why");
    std::os::unix::fs::symlink(harness::binary(), &plugin).unwrap();
    let ran = run(namespace.command(plugin).args(["deployments.apps", "shop"])).fails(1, &[]);
    assert!(ran.stdout.contains(CAUSE), "{}", ran.stdout);

    namespace.candor(["why", "deploy/absent"]).fails(2, &["there is no deployment/absent"]);
    namespace.candor(["why", "shop"]).fails(2, &["no function/shop", "such as deployment/shop"]);
    namespace.candor(["why", "gadget/shop"]).fails(2, &["no kind is called"]);
}

#[test]
fn a_viewer_gets_the_same_cause_and_is_told_what_was_not_read() {
    let namespace = stuck_shop();
    namespace
        .kubectl(["create", "rolebinding", "view", "--clusterrole=view", "--user=viewer"])
        .ok();
    let config = namespace.kubectl(["config", "view", "--minify", "--flatten", "-ojson"]).ok();
    let mut config: Value = config.parse().unwrap();
    config["users"][0]["user"]["as"] = "viewer".into();
    namespace.write("viewer.json", config.to_string());

    let report = eventually("the binding to take effect", || {
        let ran = namespace.candor(["why", "svc/shop", "-ojson", "--kubeconfig=viewer.json"]);
        if ran.code == Some(1) {
            Ok(ran.stdout.parse::<Value>().unwrap())
        } else {
            Err(ran.stdout + &ran.stderr)
        }
    });
    assert_eq!(report["findings"][0]["code"], "ConfigMissing");
    assert_eq!(report["unread"][0], format!("secret/login in {}: forbidden", namespace.name));
}

#[test]
fn watching_ends_once_the_cause_is_fixed() {
    let namespace = stuck_shop();
    let watched = std::thread::scope(|scope| {
        let watch = ["why", "deploy/shop", "--watch", "--save=seen.json"];
        let mut command = namespace.command(harness::binary());
        let watcher = scope.spawn(move || run(command.args(watch)).ok());
        let seen = namespace.folder().join("seen.json");
        eventually("the first report", || seen.exists().then_some(()).ok_or(String::new()));
        namespace.kubectl(["patch", "secret/login", "-p", r#"{"stringData": {"pin": "1"}}"#]).ok();
        watcher.join().unwrap()
    });
    assert!(watched.contains(CAUSE) && watched.ends_with("healthy"), "{watched}");
}

/// The function repeats a short variable, and one line of a file in three encodings.
const TELLTALE: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {pin: q7zx, file: "user=app\nzq/x wär\n"}
---
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: telltale}
spec:
  runtime: python3.12
  handler: app.main
  function: |
    import base64, os, urllib.parse
    line = open("/login/file", "rb").read().splitlines()[1]
    raise ValueError(os.environ["PORT_NO"], line, urllib.parse.quote(line), base64.b64encode(line))
  deployment:
    spec:
      template:
        spec:
          volumes: [{name: login, secret: {secretName: login, items: [{key: file, path: file}]}}]
          containers:
            - name: telltale
              env: [{name: PORT_NO, valueFrom: {secretKeyRef: {name: login, key: pin}}}]
              volumeMounts: [{name: login, mountPath: /login}]
---
apiVersion: v1
kind: Pod
metadata: {name: importer}
spec:
  restartPolicy: Never
  containers:
    - name: importer
      image: python:3.12-slim
      imagePullPolicy: IfNotPresent
      command: [python3, -c, "import os; __import__('yaml_' + os.environ['PORT_NO'])"]
      env: [{name: PORT_NO, valueFrom: {secretKeyRef: {name: login, key: pin}}}]
"#;

#[test]
fn a_traceback_is_quoted_without_its_secrets() {
    let namespace = Namespace::new();
    namespace.apply(TELLTALE);
    let hidden = "ValueError: ('REDACTED', b'REDACTED', 'REDACTED', b'REDACTED')";
    namespace.wait_for("pods -l function=telltale", "to tell why it ends", |pods| {
        pods["items"][0]["status"].to_string().contains(hidden)
    });
    for (subject, quote) in [
        ("function/telltale", hidden),
        ("pod/importer", "ModuleNotFoundError: No module named 'yaml_REDACTED'"),
    ] {
        let report = eventually("the crash to be named", || {
            let ran = namespace.candor(["why", subject, "--save", "saved.json"]);
            if ran.stdout.contains(quote) { Ok(ran.stdout) } else { Err(ran.stdout + &ran.stderr) }
        });
        assert!(report.contains("[ApplicationCrashed]"), "{report}");
        let saved = std::fs::read_to_string(namespace.folder().join("saved.json")).unwrap();
        assert!(saved.contains(quote), "{saved}");
        for form in ["q7zx", "zq/x", "enEveCB3"] {
            assert!(!saved.contains(form) && !report.contains(form), "{form}: {report}\n{saved}");
        }
    }
}
