//! What the cluster commands do before they reach a cluster.
#![cfg(test)]

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

/// Runs a line beside some files, with a cluster that is down. Returns the code, stdout and stderr.
fn candor(line: &str) -> (i32, String, String) {
    let home = tempfile::tempdir().unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = json!({
        "current-context": "down",
        "contexts": [{"name": "down", "context": {"cluster": "down"}}],
        "clusters": [{"name": "down", "cluster": {"server": format!("http://{closed}")}}],
    });
    let function = |code: &str| {
        let spec = json!({"runtime": "python3.12", "handler": "app.run", "function": code});
        let metadata = json!({"name": "a", "namespace": "shop"});
        json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "metadata": metadata, "spec": spec}).to_string()
    };
    let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let app = json!({"apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig", "metadata": {"name": "a"}, "spec": {"template": pod}});
    for (name, content) in [
        ("config", config.to_string()),
        ("app.py", "def run(event, context): pass\n".into()),
        ("requirements.txt", "\u{feff}six\n".into()),
        ("small.json", function("pass")),
        ("app.json", app.to_string()),
        ("large.json", function(&"#".repeat(1 << 20))),
    ] {
        fs::write(home.path().join(name), content).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
    command
        .args(line.split_whitespace())
        .current_dir(home.path())
        .env_clear()
        .env("KUBECONFIG", "config");
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn each_mistake_has_its_words_and_its_exit_code() {
    for (line, code, words) in [
        ("deploy small.json", 2, "the cluster is out of reach"),
        ("list", 2, "Connection refused"),
        ("list --context other", 2, "cannot tell which cluster to use"),
        ("run app.py", 1, "name the folder that holds it"),
        ("run app.json", 1, "hint: `candor deploy` takes the same paths"),
        ("deploy large.json", 1, "url+zip"),
        ("deploy small.json -n other", 2, "names the namespace shop"),
        ("deploy small.json --timeout soon", 2, "such as 90s"),
        ("deploy small.json --timeout 18446744073709551615", 2, "up to 7 days"),
        ("call pod/a", 2, "is not one of the kinds"),
        ("call a -n ../b", 2, "is not a name"),
        ("call a -d @absent", 2, "cannot read the data from absent"),
        ("call dc/a --path /a/%2E%2e/b", 2, "without `..`"),
        ("call a --path /b", 2, "is for a DeploymentConfig"),
        ("call is/a", 2, "serves nothing"),
        ("rollout status deployment/a", 2, "`kubectl rollout`"),
        ("rollout undo a --to-revision=-1", 2, "--to-revision"),
        ("rollout status dc/a --watch=false", 2, "the cluster is out of reach"),
        ("tag a.example/b", 2, "STREAM:TAG"),
        ("tag b:1 a.example/b:1", 2, "names a registry"),
        ("tag a.example/B b:1", 2, "lower-case"),
        ("tag a.example/b b:1 --alias", 2, "names a registry"),
        ("delete config", 2, "both a path and the name of an object"),
        ("delete absent.yaml", 2, "cannot read absent.yaml"),
        ("function deploy a -f app.py -r python3.12", 1, "`spec.handler` is missing"),
        ("function deploy a -f large.json -r python3.12 --handler a.b", 1, "url+zip"),
        ("trigger cronjob create a --function a --schedule often", 1, "is not a schedule"),
        ("trigger cronjob create a --function a --schedule @daily -p {a}", 1, "is not JSON"),
        (
            "trigger http create a --function-name a --gateway kong --basic-auth-secret s",
            1,
            "password",
        ),
        ("autoscale create a --min 3 --value 70", 2, "below --min"),
    ] {
        let (found, stdout, stderr) = candor(line);
        assert_eq!((found, stdout.as_str()), (code, ""), "{line}: {stderr}");
        assert!(stderr.contains(words), "{line}: {stderr}");
    }
}

#[test]
fn a_dry_run_prints_the_objects_without_a_cluster() {
    let printed = [
        "function deploy a -n shop -r python3.12 --handler app.run -f app.py -d requirements.txt -l team:blue -e A=1 \
         --secrets tls.key --node-selectors disk=ssd --service-account robot --memory 1Gi --cpu 0.5 \
         --image-pull-policy Never --timeout 9 --port 81 --headless --schedule @daily",
        "trigger http create a --function-name a --hostname a.example.com --path p --enableTLSAcme --cors-enable -o json",
        "trigger cronjob create a --function a --schedule @daily -p [1]",
    ]
    .map(|line| {
        let (code, stdout, stderr) = candor(&format!("{line} --dryrun"));
        assert_eq!((code, stderr.as_str()), (0, ""));
        stdout
    });
    insta::assert_snapshot!(printed.join("\n"));
}

#[test]
fn completion_and_version_need_no_cluster() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(candor(&format!("completion {shell}")).1.contains("from-file"), "{shell}");
    }
    assert_eq!(candor("version"), candor("--version"));
}

#[test]
fn why_takes_a_bare_name_and_prints_yaml_like_the_other_commands() {
    let in_full = candor("why function/a --from small.json -o yaml");
    assert!(in_full.1.contains("\nstate: "), "{in_full:?}");
    assert_eq!(candor("why a --from small.json -o yaml"), in_full);
}

#[test]
fn an_absent_kubeconfig_is_named_and_nothing_else() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
    let output = command.arg("list").env_clear().env("KUBECONFIG", "absent").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.contains("absent") && !stderr.contains("in-cluster"), "{stderr}");
}
