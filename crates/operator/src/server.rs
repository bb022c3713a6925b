//! The operator's requests to the API server, and their errors.

use std::time::Duration;

use candor_api::{Code, root_cause};
use http::Method;
use kube::Client;
use kube::core::Status;
use kube::core::response::StatusCause;
use serde_json::{Value, json};

use crate::fields::MANAGER;
use crate::key::{Key, Resource};
use crate::plan::Cause;
use crate::redaction;

pub(crate) const REQUEST_LIMIT: Duration = Duration::from_secs(40);

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {key}: {failure}")]
pub(crate) struct ApiError {
    verb: &'static str,
    key: Box<Key>,
    failure: Failure,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{0}")]
    Unanswered(String),
}

impl ApiError {
    pub(crate) fn new(verb: &'static str, key: &Key, error: kube::Error) -> Self {
        Self::echoing(verb, key, error, &Value::Null)
    }

    /// The server and its webhooks may repeat any part of what was `sent`.
    fn echoing(verb: &'static str, key: &Key, error: kube::Error, sent: &Value) -> Self {
        let failure = match error {
            kube::Error::Api(mut status) => {
                status.message = redaction::of_echo(&status.message, sent);
                Failure::Refused(status)
            }
            error => Failure::Unanswered(redaction::of_echo(&root_cause(&error), sent)),
        };
        Self { verb, key: Box::new(key.clone()), failure }
    }

    pub(crate) fn late(verb: &'static str, key: &Key, limit: Duration) -> Self {
        let failure =
            Failure::Unanswered(format!("the API server did not answer within {limit:?}"));
        Self { verb, key: Box::new(key.clone()), failure }
    }

    fn status(&self) -> Option<&Status> {
        match &self.failure {
            Failure::Refused(status) => Some(status),
            Failure::Unanswered(_) => None,
        }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404)
    }

    /// Someone else wrote first. Looking again settles it, so it is the one error not reported.
    pub(crate) fn is_conflict(&self) -> bool {
        self.status().is_some_and(|status| status.code == 409)
    }

    /// Whether the object is valid, and was refused only for what cannot change: an immutable
    /// field, or the field `kept`, whose old value the server holds on to.
    pub(crate) fn is_immutable(&self, kept: Option<&str>) -> bool {
        let cannot_change = |cause: &StatusCause| {
            ["immutable", "may not change once set"].iter().any(|sign| cause.message.contains(sign))
                || kept.is_some_and(|field| cause.field.starts_with(field))
        };
        self.is_only(cannot_change)
    }

    pub(crate) fn is_duplicate(&self) -> bool {
        self.is_only(|cause| cause.reason == "FieldValueDuplicate")
    }

    /// Whether the object was refused as invalid, and every reason is of one sort.
    fn is_only(&self, is_of_sort: impl Fn(&StatusCause) -> bool) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details.is_some_and(|it| !it.causes.is_empty() && it.causes.iter().all(is_of_sort))
    }

    pub(crate) fn cause(&self) -> Cause {
        const RETRYING: &str = "check the API server's health; the operator keeps trying";
        let Some(status) = self.status() else {
            return Cause {
                clears_by_itself: true,
                ..Cause::lasting(Code::ApiError, self, RETRYING)
            };
        };
        if self.is_not_found() && self.key.resource == Resource::MIDDLEWARE {
            return Cause::lasting(
                Code::AuthUnenforceable,
                "Traefik needs a Middleware for a password or for CORS, and this cluster does not serve that kind",
                "install Traefik's CRDs, and enable its kubernetescrd provider",
            );
        }
        if self.is_not_found() && self.key.resource.is_served() && self.key.name.is_empty() {
            let Resource { plural, group, .. } = self.key.resource;
            return Cause::lasting(
                Code::ApiError,
                format_args!("it needs {plural}.{group}, which this cluster does not serve"),
                "run `candor install`, which restores that CustomResourceDefinition",
            );
        }
        if let Some(finding) = candor_why::refusal(&status.message) {
            let cause = Cause::from(&finding);
            return Cause {
                message: format!("cannot {} {}: {}", self.verb, self.key, cause.message),
                ..cause
            };
        }
        // Server-side apply answers 500 to a field that the kind does not have.
        if status.message.starts_with("failed to create typed patch")
            || matches!(status.code, 400 | 413 | 422)
        {
            return Cause::lasting(Code::ChildRejected, self, "correct the field that it names");
        }
        Cause {
            clears_by_itself: status.code != 403,
            ..Cause::lasting(Code::ApiError, self, RETRYING)
        }
    }
}

#[derive(Clone)]
pub(crate) struct Server(pub(crate) Client);

impl Server {
    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Value>, ApiError> {
        match self.send("get", Method::GET, key, "", None).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists a kind in a namespace. `selector` is a query parameter and its value.
    pub(crate) async fn list(
        &self,
        resource: Resource,
        namespace: &str,
        selector: (&str, &str),
    ) -> Result<Vec<Value>, ApiError> {
        let query = format!("?{}={}", selector.0, encode(selector.1));
        let mut list =
            self.send("list", Method::GET, &resource.key(namespace, ""), &query, None).await?;
        let Value::Array(items) = list["items"].take() else { return Ok(Vec::new()) };
        Ok(items.into_iter().map(|item| typed(resource, item)).collect())
    }

    pub(crate) async fn apply(&self, key: &Key, object: &Value) -> Result<Value, ApiError> {
        self.apply_to(key, "", object).await
    }

    pub(crate) async fn apply_status(&self, key: &Key, object: &Value) -> Result<Value, ApiError> {
        self.apply_to(key, "/status", object).await
    }

    async fn apply_to(&self, key: &Key, part: &str, object: &Value) -> Result<Value, ApiError> {
        let query = format!("{part}?fieldManager={MANAGER}&force=true");
        self.send(
            "write",
            Method::PATCH,
            key,
            &query,
            Some(("application/apply-patch+yaml", object)),
        )
        .await
    }

    pub(crate) async fn merge(&self, key: &Key, patch: &Value) -> Result<Value, ApiError> {
        let query = format!("?fieldManager={MANAGER}");
        self.send(
            "patch",
            Method::PATCH,
            key,
            &query,
            Some(("application/merge-patch+json", patch)),
        )
        .await
    }

    pub(crate) async fn create(
        &self,
        resource: Resource,
        namespace: &str,
        object: &Value,
    ) -> Result<Value, ApiError> {
        self.send(
            "create",
            Method::POST,
            &resource.key(namespace, ""),
            "",
            Some(("application/json", object)),
        )
        .await
    }

    /// Deletes the very object that was seen, and never a later one of the same name.
    pub(crate) async fn delete(&self, key: &Key, seen: &Value) -> Result<(), ApiError> {
        let mut preconditions = json!({"uid": seen["metadata"]["uid"]});
        // A user's own object may have been edited since, so that it should stay.
        if key.resource.is_served() {
            preconditions["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        }
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        match self
            .send("delete", Method::DELETE, key, "", Some(("application/json", &options)))
            .await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(
        &self,
        verb: &'static str,
        method: Method,
        key: &Key,
        suffix: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let unanswered = |why: String| ApiError {
            verb,
            key: Box::new(key.clone()),
            failure: Failure::Unanswered(why),
        };
        let request = http::Request::builder().method(method).uri(path(key) + suffix);
        let request = match body {
            Some((content_type, body)) => request
                .header(http::header::CONTENT_TYPE, content_type)
                .body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        let response = self.0.request(request.map_err(|error| unanswered(error.to_string()))?);
        match tokio::time::timeout(REQUEST_LIMIT, response).await {
            Ok(result) => result.map_err(|error| {
                ApiError::echoing(verb, key, error, body.map_or(&Value::Null, |(_, sent)| sent))
            }),
            Err(_) => Err(ApiError::late(verb, key, REQUEST_LIMIT)),
        }
    }
}

/// The items of a list come without their type.
pub(crate) fn typed(resource: Resource, object: Value) -> Value {
    crate::json::merged(
        object,
        json!({"apiVersion": resource.api_version(), "kind": resource.kind}),
    )
}

fn path(key: &Key) -> String {
    let Key { resource, namespace, name } = key;
    let root = if resource.group.is_empty() { "api" } else { "apis" };
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("/namespaces/{}", encode(namespace))
    };
    let name = if name.is_empty() { String::new() } else { format!("/{}", encode(name)) };
    format!("/{root}/{}{scope}/{}{name}", resource.api_version(), resource.plural)
}

/// Some names come from manifests, and must stay one segment of the path.
fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
