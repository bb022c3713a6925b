//! The whole loop, against a scripted API server.

use std::convert::Infallible;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::key::text;

/// The status with which a kind fails. This one stands for no answer at all.
const HANGS: u16 = 0;

#[derive(Default)]
struct Cluster {
    /// Each with the plural of its kind.
    objects: Vec<(&'static str, Value)>,
    failing: Mutex<Option<(&'static str, u16)>>,
    written: Mutex<Vec<Value>>,
}

impl Cluster {
    async fn answer(&self, request: Request<Body>) -> (u16, Value) {
        let (parts, body) = request.into_parts();
        let refusal = |code| {
            (
                code,
                json!({"kind": "Status", "status": "Failure", "code": code, "message": "it is broken"}),
            )
        };
        let segments = Vec::from_iter(parts.uri.path().split('/'));
        let failing = self.failing.lock().filter(|(plural, _)| segments.contains(plural));
        match failing {
            Some((_, HANGS)) => return std::future::pending().await,
            Some((_, code)) => return refusal(code),
            None if parts.uri.query().is_some_and(|it| it.contains("watch=true")) => {
                return std::future::pending().await;
            }
            None => {}
        }
        let all = |plural| self.objects.iter().filter(move |it| it.0 == plural).map(|it| &it.1);
        match (parts.method, &segments[..]) {
            (Method::GET, [.., plural]) if parts.uri.query().is_some() => {
                let items = Vec::from_iter(all(*plural));
                (
                    200,
                    json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": "1"}, "items": items}),
                )
            }
            (Method::GET, [.., plural, name]) => {
                let found = all(*plural).find(|it| it["metadata"]["name"] == *name);
                found.map_or(refusal(404), |it| (200, it.clone()))
            }
            _ => {
                let sent: Value =
                    serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap();
                self.written.lock().push(sent.clone());
                (200, sent)
            }
        }
    }

    /// Waits for a write in which the text at `pointer` has `words`.
    async fn wait_for(&self, kind: &str, pointer: &str, words: &str) {
        let is_it = |it: &Value| text(it, "/kind") == kind && text(it, pointer).contains(words);
        while !self.written.lock().iter().any(is_it) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn context(self: &Arc<Self>) -> Context {
        let cluster = Arc::clone(self);
        let service = tower::service_fn(move |request| {
            let cluster = Arc::clone(&cluster);
            async move {
                let (code, body) = cluster.answer(request).await;
                let body = Body::from(body.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
            }
        });
        let server = Server(Client::new(service, "shop"));
        Context::new(server, "candor".into(), Arc::new(Telemetry::new()))
    }

    async fn lead_during(self: &Arc<Self>, test: impl Future<Output = ()>) {
        let context = self.context();
        tokio::select! {
            () = lead(&context, &[]) => unreachable!(),
            () = tokio::time::sleep(Duration::from_secs(120)) => panic!("{:#?}", self.written.lock()),
            () = test => {}
        }
    }
}

const MESSAGE: &str = "/status/conditions/0/message";

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    let metadata = json!({"name": "app", "namespace": "shop", "uid": kind, "resourceVersion": "1", "generation": 1});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn function() -> Value {
    let spec = json!({"runtime": "python3.12", "handler": "app.main", "function": "code"});
    object("kubeless.io/v1beta1", "Function", spec)
}

#[tokio::test]
async fn a_kind_that_fails_halts_only_what_needs_it_and_only_until_it_returns() {
    let story = async |(code, words): (u16, &str)| {
        let params =
            json!({"automatic": true, "containerNames": ["web"], "from": {"name": "app:1"}});
        let config = json!({
            "replicas": 1, "triggers": [{"type": "ImageChange", "imageChangeParams": params}],
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "web"}]}},
        });
        let objects = vec![
            ("functions", function()),
            ("deploymentconfigs", object("apps.openshift.io/v1", "DeploymentConfig", config)),
            ("imagestreams", object("image.openshift.io/v1", "ImageStream", json!({}))),
        ];
        let failing = Some(("imagestreams", code)).into();
        let cluster = Arc::new(Cluster { objects, failing, ..Cluster::default() });
        let test = async {
            cluster.wait_for("Deployment", "/metadata/name", "app").await;
            cluster.wait_for("DeploymentConfig", MESSAGE, words).await;
            // A request that hangs is given up only after the limit for all requests.
            if code != HANGS {
                *cluster.failing.lock() = None;
                cluster.wait_for("ImageStream", "/status/conditions/0/reason", "Ready").await;
                cluster.wait_for("DeploymentConfig", MESSAGE, "its trigger").await;
            }
        };
        cluster.lead_during(test).await;
    };
    let failures = [
        (404, "imagestreams.image.openshift.io, which this cluster does not serve"),
        (403, "cannot watch imagestreams: it is broken"),
        (500, "cannot watch imagestreams: it is broken"),
        (HANGS, "cannot list imagestreams: the API server did not answer"),
    ];
    join_all(failures.map(story)).await;
}

#[tokio::test]
async fn a_pods_secret_is_hidden_and_its_output_withheld_if_the_secret_cannot_be_read() {
    for (failing, words) in [(None, "no port REDACTED"), (Some(("secrets", 500)), "not quoted")] {
        let mut secret = object("v1", "Secret", Value::Null);
        secret["data"] = json!({"port": BASE64_STANDARD.encode("correct-horse")});
        let container = json!({"name": "web", "envFrom": [{"secretRef": {"name": "app"}}]});
        let mut pod = object("v1", "Pod", json!({"containers": [container], "nodeName": "n"}));
        let run = json!({"exitCode": 1, "message": "error: no port correct-horse"});
        let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let state = json!({"name": "web", "restartCount": 3, "state": waiting, "lastState": {"terminated": run}});
        pod["status"] = json!({"phase": "Running", "containerStatuses": [state]});
        let objects = vec![("secrets", secret), ("pods", pod)];
        let cluster = Arc::new(Cluster { objects, failing: failing.into(), ..Cluster::default() });
        let report = health::examine(&cluster.context(), &Resource::POD.key("shop", "app")).await;
        let said = format!("{report:?}");
        assert!(said.contains(words) && !said.contains("correct-horse"), "{said}");
    }
}
