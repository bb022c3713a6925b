//! Holds the patterns for logs against what programs print as they die.
//!
//! Each entry in `tests/logs` starts with `=== NAME | EXIT CODE | CAUSE`, and then any text that the
//! finding must hold. A cause is confirmed unless it ends in `?`. The files that are named for a
//! language are the output of small programs. `libraries.txt` is written after libraries' messages.

use candor_api::Code;
use candor_why::{Finding, Question};
use serde_json::{Value, json};

use crate::{load, path};

/// The pod has a neighbour, a user and a Service, so that every rule has something to blame.
fn finding(exit_code: i64, log: &str, others: &[Value]) -> Finding {
    let metadata = |name| json!({"name": name, "namespace": "shop", "labels": {"app": name}});
    let container =
        |name| json!({"name": name, "ports": [{"containerPort": 8080, "protocol": name}]});
    let ended = json!({"terminated": {"exitCode": exit_code}});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata("billing"),
        "spec": {
            "nodeName": "a", "securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": true},
            "containers": [container("main"), container("proxy")],
        },
        "status": {"phase": "Running", "containerStatuses": [
            {"name": "main", "restartCount": 3, "state": ended},
            {"name": "proxy", "ready": true, "state": {"running": {}}},
        ]},
    });
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata("db"), "spec": {"clusterIP": "10.96.0.7"},
    });
    let (items, place) = ([&[pod, service], others].concat(), "container main of pod shop/billing");
    let dump = format!(
        "{}\n==== START logs for {place} ====\n{log}\n==== END logs for {place} ====\n",
        json!({"items": items})
    );
    let question =
        Question::Object { kind: "pod".into(), name: "billing".into(), namespace: "shop".into() };
    question.answer(&load(&dump)).unwrap().findings.remove(0)
}

#[test]
fn each_log_gets_its_cause_and_no_look_alike_does() {
    let (mut wrong, mut count) = (Vec::new(), 0);
    for file in std::fs::read_dir(path("tests/logs")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for entry in text.strip_prefix("=== ").unwrap().split("\n=== ") {
            let (heading, log) = entry.split_once('\n').unwrap();
            let fields: Vec<_> = heading.split(" | ").collect();
            let found = finding(fields[1].parse().unwrap(), log, &[]);
            let doubt = if json!(found)["confidence"] == "confirmed" { "" } else { "?" };
            let text = found.to_string();
            let names_no_source = !found.summary.contains(".rs") && !found.summary.contains(".rb");
            if format!("{}{doubt}", found.code) != fields[2]
                || !fields[3..].iter().all(|it| text.contains(it))
                || !names_no_source
            {
                wrong.push(format!("{heading}{doubt}\n{text}"));
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty() && count > 100, "of {count}:\n{}", wrong.join("\n\n"));
}

#[test]
fn a_broken_service_is_blamed_only_by_a_program_that_cannot_reach_it() {
    let mysql = [json!({
        "apiVersion": "v1", "kind": "Service", "spec": {"selector": {"app": "mysql"}},
        "metadata": {"name": "mysql", "namespace": "shop", "creationTimestamp": "2020-01-01T00:00:00Z"},
    })];
    for (log, expected) in [
        ("Error: connect ECONNREFUSED mysql:3306", Code::SelectorMatchesNothing),
        ("ERROR 2003: Can't connect to MySQL server on 'mysql:3306'", Code::SelectorMatchesNothing),
        ("ModuleNotFoundError: No module named 'mysql.connector'", Code::ApplicationCrashed),
        ("fatal: mysql: timeout must be a number", Code::ApplicationCrashed),
    ] {
        assert_eq!(finding(1, log, &mysql).code, expected, "{log}");
    }
}

#[test]
fn a_policy_is_blamed_for_dns_only_if_it_closes_port_53() {
    for (ports, is_blamed) in [
        (json!([{"port": 443}]), true),
        (json!([{"port": 53, "protocol": "TCP"}]), true),
        (json!([{"port": 53, "protocol": "UDP"}]), false),
        (json!([{"port": 1, "endPort": 99, "protocol": "UDP"}]), false),
        (json!([{"port": "dns", "protocol": "UDP"}]), false),
        (json!([]), false),
    ] {
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": {"name": "out", "namespace": "shop"},
            "spec": {"policyTypes": ["Egress"], "egress": [{"ports": ports}]},
        });
        let found = finding(1, "lookup db.invalid on 10.96.0.10:53: i/o timeout", &[policy]);
        assert_eq!(found.fix.contains("networkpolicy/out"), is_blamed, "{ports}");
    }
}
