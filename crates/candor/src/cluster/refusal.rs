//! Words a failed request to the cluster for the person who made it.

use std::fmt::Display;

use candor_api::causes;
use kube::core::Status;
use kube::runtime::watcher;

use crate::failure::Failure;

const REACH: &str =
    "check that the cluster is running, and that --context or --kubeconfig names the right one";
const SIGN_IN: &str = "your credentials are wrong or have expired: sign in to the cluster again";
const INSTALL: &str = "Candor is not installed on this cluster: run `candor install`";

/// "cannot ACTION: CAUSE", then a next step. `action` reads like `list functions in shop`.
///
/// An object that the server finds invalid or absent gives exit 1, and all else exit 2.
pub(crate) fn failed(action: impl Display, error: &kube::Error) -> Failure {
    let (cause, hint) = explain(error);
    let hint = hint.map(|hint| format!("\n  hint: {hint}")).unwrap_or_default();
    let message = format!("cannot {action}: {cause}{hint}");
    match error {
        kube::Error::Api(status) if blames_object(status) => Failure::workload(message),
        _ => Failure::unable(message),
    }
}

/// Words a break in a watch, which is about to resume. Fails if resuming cannot help.
pub(crate) fn interrupted(action: &str, error: watcher::Error) -> Result<String, Failure> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let error = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        other => return Err(Failure::unable(format!("cannot {action}: {other}"))),
    };
    match &error {
        kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404) => {
            Err(failed(action, &error))
        }
        _ => Ok(format!("cannot {action} for now: {}", explain(&error).0)),
    }
}

fn explain(error: &kube::Error) -> (String, Option<String>) {
    let unreachable = |cause| (format!("the cluster is out of reach: {cause}"), Some(REACH.into()));
    match error {
        kube::Error::Api(status) => explain_status(status),
        kube::Error::Auth(cause) => (causes(cause), Some(SIGN_IN.into())),
        kube::Error::Service(cause) if cause.is::<kube::client::AuthError>() => {
            (causes(cause.as_ref()), Some(SIGN_IN.into()))
        }
        kube::Error::Service(cause) => unreachable(causes(cause.as_ref())),
        kube::Error::HyperError(cause) => unreachable(causes(cause)),
        other => (causes(other), None),
    }
}

fn explain_status(status: &Status) -> (String, Option<String>) {
    let message = status.message.trim();
    let hint = match (status.code, subject(status)) {
        (401, _) => Some(SIGN_IN.into()),
        (403, _) => missing_right(message).map(|right| format!("ask an administrator for {right}")),
        (404, None) => {
            return ("the cluster does not serve this kind".into(), Some(INSTALL.into()));
        }
        (404, Some(("namespaces", name))) => {
            Some(format!("run `kubectl create namespace {name}`, or choose another with -n"))
        }
        (404, Some(_)) => Some("check the name, and the namespace given by -n".into()),
        (429 | 500.., _) => Some("try again; if it lasts, check the API server's health".into()),
        _ => None,
    };
    match message {
        "" => (format!("the cluster answered {}", status.code), hint),
        message => (message.to_owned(), hint),
    }
}

/// The resource and name that a status is about. A path that nothing serves has neither.
fn subject(status: &Status) -> Option<(&str, &str)> {
    let details = status.details.as_ref().filter(|details| !details.name.is_empty())?;
    Some((&details.kind, &details.name))
}

fn blames_object(status: &Status) -> bool {
    match status.code {
        400 | 413 | 422 => true,
        // Quotas and admission policies forbid too, for what the object holds.
        403 => missing_right(&status.message).is_none(),
        404 => subject(status).is_some_and(|(resource, _)| resource != "namespaces"),
        _ => false,
    }
}

/// From RBAC's `User "u" cannot VERB resource "RESOURCE" in API group ...`.
fn missing_right(message: &str) -> Option<String> {
    let (verb, rest) = message.split_once(" cannot ")?.1.split_once(" resource \"")?;
    Some(format!("the right to {verb} {}", rest.split_once('"')?.0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_refusal_has_its_next_step_and_its_culprit() {
        let rbac = r#"pods is forbidden: User "dev" cannot list resource "pods" in API group """#;
        for (code, message, details, hint, is_object) in [
            (401, "Unauthorized", json!(null), Some("sign in"), false),
            (403, rbac, json!(null), Some("the right to list pods"), false),
            (403, "exceeded quota: small", json!(null), None, true),
            (404, "404 page not found", json!(null), Some("candor install"), false),
            (404, "", json!({"kind": "namespaces", "name": "a"}), Some("namespace a`"), false),
            (404, "", json!({"kind": "functions", "name": "a"}), Some("check the name"), true),
            (422, "spec.replicas: Invalid value", json!(null), None, true),
            (503, "", json!(null), Some("try again"), false),
        ] {
            let status = json!({"code": code, "message": message, "details": details});
            let status: Status = serde_json::from_value(status).unwrap();
            let (cause, found) = explain_status(&status);
            assert!(!cause.is_empty());
            assert_eq!(found.is_some(), hint.is_some(), "{status:?}");
            assert!(found.unwrap_or_default().contains(hint.unwrap_or_default()), "{status:?}");
            assert_eq!(blames_object(&status), is_object, "{status:?}");
        }
    }
}
