//! One model on ports of its own, as its container serves it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use candor_api::model::stop::CONNECTION_AGE;
use candor_api::model::{Node, Protocol};
use http::{StatusCode, Version};

use super::Model;
use super::packages::Installed;
use super::settings::Settings;
use crate::StartError;
use crate::grpc;
use crate::log::Log;
use crate::model::named::Named;
use crate::model::pod::Serving;
use crate::model::rest::{Rest, payload_limit};
use crate::server::{Request, Responder, Response, plain};

/// A unit whose model is on disk, and whose variables are in our own environment.
pub struct Pod {
    pub node: Node,
    pub folder: PathBuf,
    pub protocol: Protocol,
    pub installer_env: Vec<(String, String)>,
}

/// A model that has been loaded.
pub struct Loaded {
    model: Arc<Model>,
    named: Named<Model>,
    rest: Rest,
    grpc: grpc::Front,
}

impl Pod {
    /// Installs what the model needs and the cache lacks, and runs none of its code.
    pub async fn install(&self, log: &Log) -> Result<(), StartError> {
        let settings = Settings::read(&self.node, &self.folder, self.protocol, &[], log)?;
        Installed::new(&settings, &self.installer_env, log).await.map(drop)
    }

    pub async fn load(&self, log: &Log) -> Result<Loaded, StartError> {
        let limit = payload_limit()
            .map_err(|problem| StartError::Unit { problem, fix: "correct its container's env" })?;
        let Self { node, folder, protocol, installer_env } = self;
        let start =
            Model::start_with_installer(node, folder, *protocol, Vec::new(), installer_env, log);
        let model = Arc::new(start.await?);
        let owners = ["SELDON_DEPLOYMENT_ID", "PREDICTOR_ID"].into_iter().flat_map(std::env::var);
        let names = std::iter::once(node.name.clone()).chain(owners).collect();
        Ok(Loaded {
            named: Named::new(Arc::clone(&model), names),
            model,
            rest: Rest::new(limit),
            // The executor in front of it keeps to the resource's limit.
            grpc: grpc::Front::new(Some(limit.bytes)),
        })
    }
}

impl Loaded {
    /// Returns after the last call has its answer, and the worker has ended.
    pub async fn serve(self, serving: Serving<impl Future<Output = ()>>) {
        let ended = self.model.ended();
        serving.run(Arc::new(self)).await;
        ended.await;
    }
}

impl Responder for Loaded {
    const SPEAKS_HTTP2: bool = true;
    const CONNECTION_AGE: Option<Duration> = Some(CONNECTION_AGE);

    async fn respond(&self, request: Request, _peer: &str) -> Response {
        let is_http2 = request.version() == Version::HTTP_2;
        if is_http2 && grpc::is_grpc(request.headers()) {
            return Box::pin(self.grpc.respond(&self.named, request)).await;
        }
        match request.uri().path() {
            "/prometheus" | "/metrics" => match self.model.metrics().await {
                Ok(text) => plain(StatusCode::OK, text),
                Err(fault) => plain(fault.status, fault.to_string()),
            },
            _ => self.rest.respond(&self.named, request, 0).await,
        }
    }
}
