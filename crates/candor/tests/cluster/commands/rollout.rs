//! `rollout` for functions and models, and what `deploy` and `list` say of their revisions.

use serde_json::{Value, json};

use super::{as_editor, candor, deploy, function, json_of};
use crate::harness::{Namespace, eventually};

fn answering(word: &str) -> Value {
    function("f", &format!("def run(event, context):\n    return '{word}'\n"))
}

#[track_caller]
fn wait_for_answer(ns: &Namespace, word: &str) {
    eventually(&format!("the answer {word}"), || match candor(ns, "call f") {
        ran if ran.stdout.trim() == word => Ok(()),
        ran => Err(format!("{ran:?}")),
    });
}

fn column(ns: &Namespace, workload: &str, field: &str) -> Value {
    let history = json_of(ns, &format!("rollout history {workload} -o json"));
    history.as_array().unwrap().iter().map(|revision| revision[field].clone()).collect()
}

#[test]
fn an_editor_takes_back_a_broken_and_an_invalid_edit() {
    let ns = Namespace::new();
    let editor = as_editor(&ns);
    let run = |line: &str| candor(&ns, &format!("{line} {editor}"));
    deploy(&ns, &answering("one"), &editor).ok();
    run("rollout undo f").fails(1, &["no complete revision"]);

    let mut broken = function("f", "def run(:\n");
    broken["metadata"]["labels"] = json!({"added": "later"});
    deploy(&ns, &broken, &editor).fails(1, &["SyntaxError"]);
    ns.wait_for("controllerrevision/function.f.2", "to fail", |it| {
        it.to_string().contains("Failed")
    });
    deploy(&ns, &broken, &editor).fails(1, &["revision 2", "candor rollout restart function/f"]);
    assert!(run("list").ok().contains("revision 1 still serves"));
    let status = run("rollout status f -o json").fails(1, &["SyntaxError"]).stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!((&status["revision"], &status["servingRevision"]), (&json!(2), &json!(1)));
    assert!(run("rollout history f").ok().contains("SyntaxError"));

    assert_eq!(run("rollout restart f").ok(), "function/f is restarting, as revision 3");
    run("rollout status f").fails(1, &["revision 3", "SyntaxError"]);
    assert_eq!(run("rollout undo f").ok(), "function/f is returning to revision 1, as revision 4");
    assert_eq!(run("rollout status f --revision 4").ok(), "function/f has rolled out revision 4");
    let restored = ns.get("function/f").unwrap();
    assert_eq!(restored["spec"], answering("one")["spec"]);
    assert!(restored["metadata"]["labels"].is_null(), "{restored}");
    assert_eq!(
        column(&ns, "f", "cause"),
        json!(["config change", "config change", "restart", "back to revision 1"])
    );
    assert_eq!(column(&ns, "f", "readyReplicas"), json!([0, 0, 0, 1]));

    ns.kubectl(["patch", "function/f", "--type=merge", "-p", r#"{"spec":{"runtime":"cobol"}}"#])
        .ok();
    run("rollout status f").fails(1, &["InvalidSpec"]);
    assert!(run("list").ok().contains("revision 4 still serves"));
    assert_eq!(run("rollout undo fn/f").ok(), "function/f is at revision 4");
    run("rollout status f").ok();
    wait_for_answer(&ns, "one");
}

#[test]
fn a_restart_replaces_the_pods_once() {
    let ns = Namespace::new();
    let code = "import uuid\nME = uuid.uuid4().hex\ndef run(event, context):\n    return ME\n";
    deploy(&ns, &function("f", code), "").ok();
    let first = candor(&ns, "call f").ok();
    assert_eq!(json_of(&ns, "rollout restart f -o json")["revision"], 2);
    candor(&ns, "rollout status f").ok();
    eventually("another pod to answer", || match candor(&ns, "call f") {
        ran if ran.code == Some(0) && ran.stdout.trim() != first => Ok(()),
        ran => Err(format!("{ran:?}")),
    });
    let again = deploy(&ns, &function("f", code), "");
    assert!(again.stderr.contains("function/f unchanged"), "{again:?}");
    assert_eq!(column(&ns, "f", "phase"), json!(["Complete", "Complete"]));
}

#[test]
fn whoever_wrote_the_spec_can_write_it_again_after_an_undo() {
    let ns = Namespace::new();
    let mut editions = ["one", "two", "three"].map(answering);
    editions[0]["spec"]["timeout"] = "7".into();
    let apply = |edition: &Value, flags: &str| {
        let mut edition = edition.clone();
        edition["metadata"]["annotations"] =
            json!({"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": ns.name});
        ns.write("f.json", edition.to_string());
        ns.kubectl(format!("apply -f f.json {flags}").split_whitespace()).ok();
        ns.wait_until_ready("function/f");
    };
    for flags in ["--server-side --field-manager=helm", ""] {
        apply(&editions[0], flags);
        apply(&editions[1], flags);
        ns.kubectl(["scale", "function/f", "--replicas=2"]).ok();
        let undone = candor(&ns, "rollout undo f");
        assert!(undone.stderr.contains("helm rollback shop"), "{undone:?}");
        undone.ok();
        let spec = ns.get("function/f").unwrap()["spec"].take();
        assert_eq!(spec["function"], editions[0]["spec"]["function"]);
        assert_eq!(
            (&spec["timeout"], &spec["deployment"]["spec"]["replicas"]),
            (&json!("7"), &json!(2))
        );
        ns.kubectl(["scale", "function/f", "--replicas=1"]).ok();
        apply(&editions[2], flags);
        assert!(ns.get("function/f").unwrap()["spec"]["timeout"].is_null(), "{flags}");
        candor(&ns, "delete f").ok();
        ns.wait_until_gone("controllerrevision/function.f.1");
    }
}

#[test]
fn a_model_returns_to_the_files_of_an_earlier_revision() {
    let ns = Namespace::new();
    candor(&ns, "init model scores").ok();
    candor(&ns, "deploy scores").ok();
    let code = std::fs::read_to_string(ns.folder().join("scores/model/Model.py")).unwrap();
    ns.write("scores/model/Model.py", code.replace("sum(row)", "max(row)"));
    candor(&ns, "deploy scores").ok();
    assert_eq!(json_of(&ns, "rollout undo scores -o json")["restoredRevision"], 1);
    candor(&ns, "rollout status sdep/scores --revision 3").ok();
    eventually("the first model to answer", || {
        match candor(&ns, r#"call sdep/scores -d {"data":{"ndarray":[[1,2,3]]}}"#) {
            ran if ran.stdout.contains("[[3.0]]") => Ok(()),
            ran => Err(format!("{ran:?}")),
        }
    });
    assert_eq!(column(&ns, "scores", "phase"), json!(["Complete", "Complete", "Complete"]));
}

#[test]
fn a_deploy_that_is_stuck_or_late_prunes_no_function() {
    let ns = Namespace::new();
    let handler = json!({"handler": "app.run"});
    let scheduled = json!({"handler": "app.run", "events": [{"schedule": "0 0 1 1 *"}]});
    super::project(&ns, "shop", json!({"f": handler, "old": scheduled}));
    candor(&ns, "deploy shop").ok();
    super::project(&ns, "shop", json!({"f": handler}));
    ns.write("shop/app.py", "import time\ntime.sleep(999)\n");
    // The exit code depends on whether the operator has answered by then.
    let late = candor(&ns, "deploy shop --timeout 1s");
    assert!(late.code != Some(0) && late.stderr.contains("timed out"), "{late:?}");
    ns.wait_for("function/f", "to have a revision", |it| it["status"]["revision"] == 2);
    ns.write("shop/app.py", "raise OSError('no database')\n");
    candor(&ns, "deploy shop -o json").fails(1, &["no database"]);
    assert_eq!(candor(&ns, "call old").ok(), "nothing");
    assert_eq!(column(&ns, "f", "phase")[1], "Superseded");
    assert!(ns.get("cronjobtrigger/old").is_some());

    // Whatever tries the last revision goes with its function.
    candor(&ns, "delete ./shop").ok();
    eventually("the Deployments to go", || {
        match ns.kubectl(["get", "deployments", "-oname"]).ok() {
            names if names.is_empty() => Ok(()),
            names => Err(names),
        }
    });
}
