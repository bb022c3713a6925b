//! Questions that the activator puts to pods.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use candor_api::causes;
use candor_api::scaling::Load;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

const ANSWER_LIMIT: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: usize = 1024;

pub(crate) struct Asker(Client<HttpConnector, Empty<Bytes>>);

impl Asker {
    pub(crate) fn new() -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(5));
        Self(builder.build_http())
    }

    pub(crate) async fn load(&self, pod: SocketAddr) -> Result<Load, String> {
        serde_json::from_slice(&self.get(pod, "/").await?).map_err(|error| error.to_string())
    }

    pub(crate) async fn get(&self, pod: SocketAddr, path: &str) -> Result<Bytes, String> {
        let ask = async {
            let uri = format!("http://{pod}{path}").parse().map_err(|error| causes(&error))?;
            let response = self.0.get(uri).await.map_err(|error| causes(&error))?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()));
            }
            let body = Limited::new(response.into_body(), LONGEST_ANSWER).collect().await;
            body.map(|body| body.to_bytes()).map_err(|error| error.to_string())
        };
        let late = |_| format!("it gave no answer in {ANSWER_LIMIT:?}");
        tokio::time::timeout(ANSWER_LIMIT, ask).await.map_err(late)?
    }
}
