//! Kubeless's verbs.

use serde_json::json;

use super::{ECHO, candor, idle_function, json_of};
use crate::harness::{Namespace, eventually, packages};

#[test]
fn a_function_lives_through_every_verb() {
    let ns = Namespace::new();
    let code = "import os, greeting\ndef run(e, c):\n  print('called', flush=True)\n  return greeting.VALUE + os.environ['A'] + os.environ['B'] + open('/key/k').read()";
    ns.write("app.py", code);
    ns.write("requirements.txt", "greeting");
    ns.kubectl(["create", "secret", "generic", "key", "--from-literal=k=3"]).ok();
    let deploy = "function deploy hi -r python3.12 --handler app.run -f app.py -d requirements.txt \
        -e A=1,B=2 --secrets key --port 9090 --servicePort 80 --schedule @yearly";
    candor(&ns, deploy).ok();
    assert!(ns.get("cronjob/trigger-hi").is_some());
    assert_eq!(candor(&ns, "function call hi").ok(), "greeting123");
    candor(&ns, deploy).fails(1, &["already exists", "update"]);

    let top = json_of(&ns, "function top -f hi -o json");
    assert_eq!(top[0]["methods"]["GET"]["calls"], 1.0, "{top}");
    assert!(candor(&ns, "function stats").ok().contains("hi     GET      1"));
    assert!(candor(&ns, "function ls").ok().contains("app.run   python3.12   1       ready"));
    assert!(candor(&ns, "function describe hi").ok().contains("A, B"));
    ns.kubectl(["create", "job", "now", "--from=cronjob/trigger-hi"]).ok();
    eventually("the call and the Job's call in the log", || {
        match candor(&ns, "function logs hi").ok() {
            log if log.matches("] called").count() == 2 => Ok(()),
            log => Err(log),
        }
    });

    let mut expected = json_of(&ns, "function describe hi -o json")["spec"].take();
    expected["deployment"]["spec"]["template"]["spec"]["containers"][0]["env"][1]["value"] =
        "9".into();
    assert_eq!(json_of(&ns, "function update hi -e B=9 --dryrun -o json")["spec"], expected);
    assert_eq!(ns.get("function/hi").unwrap()["metadata"]["generation"], 1);
    candor(&ns, "function update hi --memory lots").fails(1, &["lots"]);
    candor(&ns, "function update hi -e B=9 --wait 0").ok();
    assert_eq!(json_of(&ns, "function list -o json")[0]["spec"], expected);

    ns.write("app.zip", packages::zip(&[("app.py", ECHO)]));
    candor(&ns, "function update hi -f app.zip").ok();
    eventually("the new code to answer", || {
        match candor(&ns, "function call hi --data new").ok() {
            answer if answer == "new" => Ok(()),
            answer => Err(answer),
        }
    });
    candor(&ns, "function delete hi").ok();
    ns.wait_until_gone("cronjobtrigger/hi");
}

#[test]
fn triggers_live_through_every_verb() {
    let ns = Namespace::new();
    ns.apply(&idle_function("idle").to_string());
    let created = candor(
        &ns,
        "trigger http create door --function-name idle --hostname a.example.com --path x --cors-enable",
    );
    assert!(created.ok().contains("http://a.example.com/x"));
    candor(&ns, "trigger http update door --path y --cors-enable=false").ok();
    let rule = &ns.get("ingress/door").unwrap()["spec"]["rules"][0];
    assert_eq!(
        (&rule["host"], &rule["http"]["paths"][0]["path"]),
        (&json!("a.example.com"), &json!("/y(/|$)(.*)"))
    );
    assert!(candor(&ns, "trigger http list").ok().contains("a.example.com"));
    candor(&ns, "trigger http delete door").ok();
    ns.wait_until_gone("ingress/door");

    ns.write("payload.json", "\u{feff}{\"a\": 1}\r\n");
    candor(&ns, "trigger cronjob create clock --function idle --schedule @yearly -f payload.json")
        .ok();
    candor(&ns, "trigger cronjob update clock --schedule @monthly").ok();
    assert_eq!(ns.get("cronjob/trigger-clock").unwrap()["spec"]["schedule"], "@monthly");
    let spec = json!({"function-name": "idle", "schedule": "@monthly", "payload": {"a": 1}});
    assert_eq!(json_of(&ns, "trigger cronjob ls -o json")[0]["spec"], spec);
    candor(&ns, "trigger cronjob delete clock").ok();
    candor(&ns, "trigger cronjob update clock --schedule @daily").fails(1, &["not found"]);
    candor(&ns, "trigger cronjob create lost --function absent --schedule @yearly")
        .fails(1, &["is stuck", "absent"]);
}

#[test]
fn an_autoscaler_comes_and_goes() {
    let ns = Namespace::new();
    ns.write("app.py", ECHO);
    candor(&ns, "function deploy busy -r python3.12 --handler app.run -f app.py --wait 0").ok();
    for (metric, kind) in [("cpu", "Resource"), ("qps", "Object")] {
        candor(&ns, &format!("autoscale create busy --max 3 --metric {metric} --value 70")).ok();
        let spec = &ns.get("hpa/busy").unwrap()["spec"];
        assert_eq!((&spec["maxReplicas"], &spec["metrics"][0]["type"]), (&json!(3), &json!(kind)));
    }
    assert!(candor(&ns, "autoscale list").ok().contains("1     3"));
    candor(&ns, "autoscale delete busy").ok();
    ns.wait_until_gone("hpa/busy");
    candor(&ns, "autoscale delete busy").fails(1, &["has no autoscaler"]);
}

#[test]
fn the_server_names_its_runtimes() {
    let runtimes = candor(&Namespace::new(), "get-server-config").ok();
    assert!(runtimes.contains("python3.12") && runtimes.contains("nodejs22"), "{runtimes}");
}
