//! Triggers, and the other objects that a function refers to.

use super::server::Project;

const FUNCTION: &str = r#"
apiVersion: kubeless.io/v1beta1
kind: Function
metadata: {name: f}
spec:
  runtime: python3
  handler: f.main
  function: |
    import os
    def main(event, context):
        print("event", event["event-namespace"], event["data"])
        return event["extensions"]["request"].path + " " + os.environ["URL"]
  deployment:
    spec:
      template:
        spec:
          containers:
            - env:
                - {name: TOKEN, valueFrom: {secretKeyRef: {name: staff, key: token}}}
                - {name: URL, value: "db?$(TOKEN)"}
---
apiVersion: v1
kind: Secret
metadata: {name: staff}
data: {token: aHVzaA==}
stringData: {auth: "ops:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="}
"#;

fn project(triggers: &[(&str, &str)]) -> Project {
    let documents = triggers.iter().enumerate().map(|(index, (kind, spec))| {
        format!("---\napiVersion: kubeless.io/v1beta1\nkind: {kind}\nmetadata: {{name: t{index}}}\nspec: {{function-name: f, {spec}}}\n")
    });
    Project::new(&[("function.yaml", FUNCTION), ("triggers.yaml", &documents.collect::<String>())])
}

#[test]
fn http_triggers_are_served_and_never_open_when_guarded() {
    let server = project(&[
        ("HTTPTrigger", "path: open, gateway: traefik"),
        ("HTTPTrigger", "path: staff, gateway: nginx, basic-auth-secret: staff, cors-enable: true"),
        ("HTTPTrigger", "path: open/locked, gateway: nginx, basic-auth-secret: absent"),
    ])
    .serve();
    assert_eq!(server.get("/open/x").ok(), "/open/x db?hush");
    assert_eq!(server.get("/opened").parts().0, 404);

    let as_user =
        |credentials| server.request("GET", "/staff/x", &[("authorization", credentials)], "");
    assert_eq!(server.get("/staff").parts().0, 401);
    assert_eq!(as_user("Basic b3BzOndyb25n").parts().0, 401);
    assert_eq!(as_user("Basic b3BzOnBhc3N3b3Jk").ok(), "/x db?hush");
    let preflight =
        server.request("OPTIONS", "/staff", &[("access-control-request-method", "GET")], "");
    assert_eq!(
        (preflight.parts(), preflight.header("access-control-allow-origin")),
        ((200, ""), "*")
    );

    assert_eq!(server.get("/open/locked").parts().0, 403);
    server.await_log(
        "httptrigger/t2 is closed at /open/locked: the Secret absent is not in the input",
    );
    assert!(!server.log().contains("hush"));
}

#[test]
fn a_schedule_has_a_zone_can_be_suspended_and_minds_a_run_under_way() {
    let project = project(&[
        ("CronJobTrigger", r#"schedule: "@every 1s", payload: never, suspend: true"#),
        ("CronJobTrigger", r#"schedule: "@every 1.1s", payload: one, concurrencyPolicy: Forbid"#),
        ("CronJobTrigger", r#"schedule: "@every 2s", payload: two, concurrencyPolicy: Replace"#),
        ("CronJobTrigger", r#"schedule: "@yearly", timeZone: Asia/Tokyo"#),
    ]);
    let gate = project.scratch("gate");
    let wait = format!("while not os.path.exists({gate:?}): __import__('time').sleep(0.05)");
    let slow = FUNCTION.replace("        return", &format!("        {wait}\n        return"));
    project.save("function.yaml", &slow);
    let server = project.serve();
    let runs = |payload| server.log().matches(&format!("kubeless.io {payload}")).count();
    server.await_log("\"@every 1.1s\" waits for its last run");
    server.await_log("\"@every 2s\" gives up its last run");
    server.wait_until("a run in its place", || runs("two") >= 2);
    assert_eq!([runs("never"), runs("one")], [0, 1]);
    std::fs::write(gate, "").unwrap();
    server.wait_until("the run that waited", || runs("one") >= 2);
}

#[test]
fn a_cron_trigger_fires_with_its_payload() {
    let server =
        project(&[("CronJobTrigger", r#"schedule: "@every 1s", payload: {scope: "it's $(all)"}"#)])
            .serve();
    server.await_log(r#"event cronjobtrigger.kubeless.io {'scope': "it's $(all)"}"#);
    server.await_log("fired: 200 OK");
}
