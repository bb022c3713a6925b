//! The operator, driven with kubectl alone.

mod absences;
mod convergence;
mod failures;
mod functions;
mod gateway;
mod models;
mod ownership;
mod pins;
mod revisions;
mod scaling;
mod secrets;
mod store;
mod traffic;
mod triggers;

use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Namespace, eventually};

const HTPASSWD: &str = "ops:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=";
const PASSWORD: (&str, &str) = ("authorization", "Basic b3BzOnBhc3N3b3Jk");

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubeless.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A Python function whose handler's body is `body`.
fn function(name: &str, body: &str) -> Value {
    let code = format!("def main(event, context):\n    {body}\n");
    object(
        "Function",
        name,
        json!({"runtime": "python3.12", "handler": "app.main", "function": code}),
    )
}

/// A function with no pods, for tests of its children alone.
fn idle_function(name: &str) -> Value {
    let mut function = function(name, "return 'idle'");
    function["spec"]["deployment"] = json!({"spec": {"replicas": 0}});
    function
}

pub(crate) fn ready(object: &Value) -> &Value {
    &object["status"]["conditions"][0]
}

/// Ends a process that a test started, however the test ends.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub(crate) fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(Duration::from_secs(20))).build().into()
}

pub(crate) fn fetch(
    agent: &ureq::Agent,
    url: &str,
    headers: &[(&str, &str)],
) -> Result<(u16, String), String> {
    let request =
        headers.iter().fold(agent.get(url), |request, (name, value)| request.header(*name, *value));
    let mut response = request.call().map_err(|error| error.to_string())?;
    Ok((
        response.status().as_u16(),
        response.body_mut().read_to_string().map_err(|error| error.to_string())?,
    ))
}

#[track_caller]
pub(crate) fn await_answer(url: &str, headers: &[(&str, &str)], status: u16, text: &str) {
    eventually(&format!("{url} to answer {status} {text:?}"), || {
        match fetch(&http(), url, headers)? {
            (got, body) if got == status && body.contains(text) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    });
}

impl Namespace {
    #[track_caller]
    pub(crate) fn put(&self, objects: &[Value]) {
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string());
    }

    #[track_caller]
    pub(crate) fn merge(&self, object: &str, patch: Value) {
        self.kubectl(["patch", object, "--type=merge", "-p", &patch.to_string()]).ok();
    }

    fn add_staff_secret(&self) {
        self.kubectl([
            "create",
            "secret",
            "generic",
            "staff",
            &format!("--from-literal=auth={HTPASSWD}"),
        ])
        .ok();
    }

    /// Waits for a cause that needs someone to act, whether or not its time is up. Gives the message.
    #[track_caller]
    pub(crate) fn wait_for_lasting_cause(&self, object: &str, reason: &str) -> String {
        let found = self.wait_for(object, &format!("to have the cause {reason}"), |found| {
            found["status"]["observedGeneration"] == found["metadata"]["generation"]
                && ready(found)["reason"] == reason
                && (found["status"]["conditions"][2]["status"] == "True"
                    || found["status"]["cause"]["clearsByItself"] == false)
        });
        assert_eq!(ready(&found)["status"], "False");
        ready(&found)["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn wait_for_event(&self, reason: &str) {
        self.wait_for(
            &format!("events --field-selector=reason={reason}"),
            "to be recorded",
            |list| list["items"][0].is_object(),
        );
    }

    pub(crate) fn address_of(&self, service: &str) -> String {
        let service = self.wait_for(&format!("service/{service}"), "to exist", |_| true);
        format!(
            "http://{}:{}/",
            service["spec"]["clusterIP"].as_str().unwrap(),
            service["spec"]["ports"][0]["port"]
        )
    }
}
