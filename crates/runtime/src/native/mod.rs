//! Our own model servers: a Python class, or a saved scikit-learn or XGBoost model, in the pool.

mod call;
mod files;
mod needs;
mod packages;
mod pod;
mod settings;

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use candor_api::model::{Node, Protocol};
use http::StatusCode;
use serde_json::json;

use self::packages::Installed;
pub use self::pod::{Loaded, Pod};
use self::settings::Settings;
use crate::StartError;
use crate::grpc::{Kind, to_json};
use crate::launcher::{Launcher, PYTHON_MODEL};
use crate::log::{Log, relative};
use crate::model::exchange::{Answer, Endpoint, Exchange, Fault, Operation, Payload};
use crate::pool::{Limits, Pool};

/// A load that takes longer is mentioned in the log.
const SLOW_LOAD: Duration = Duration::from_secs(5);
/// A call is not taken to hang any sooner, as a new worker has to load the model again.
const LEAST_ABANDONED: Duration = Duration::from_secs(5);
/// One worker, since a second would double the model's memory and split its state. The limits on
/// time only free a worker that hangs: callers' timeouts are the executor's.
const LIMITS: Limits = Limits {
    timeout: Duration::from_secs(3600),
    advice: "Find where the model hangs, or send it fewer rows in a call",
    abandoned: Duration::from_secs(60),
    patience: Duration::MAX,
    workers: 1,
    calls_per_worker: settings::MAX_BATCH_SIZE,
    queue: 1024,
};

/// A loaded model. Once it is dropped, its worker finishes its calls and is stopped.
pub(crate) struct Model {
    pool: Pool,
}

impl Model {
    /// `source` is the model's folder, or one Python file. `env` is added to our own environment.
    pub(crate) async fn start(
        node: &Node,
        source: &Path,
        protocol: Protocol,
        env: Vec<(String, String)>,
        log: &Log,
    ) -> Result<Self, StartError> {
        Self::start_with_installer(node, source, protocol, env.clone(), &env, log).await
    }

    async fn start_with_installer(
        node: &Node,
        source: &Path,
        protocol: Protocol,
        env: Vec<(String, String)>,
        installer_env: &[(String, String)],
        log: &Log,
    ) -> Result<Self, StartError> {
        let settings = Settings::read(node, source, protocol, &env, log)?;
        let Installed { interpreter, python_path, scratch, uses_seldon_core, env: added } =
            Installed::new(&settings, installer_env, log).await?;

        let (code, what) = (settings.folder.clone(), settings.subject());
        let env = [settings.variables(node, uses_seldon_core), added, env].concat();
        let log = log.relative_to(&code);
        let source = PYTHON_MODEL;
        let launcher =
            Launcher { source, env, code: code.clone(), interpreter, python_path, scratch };
        let mut starting = pin!(Pool::start(launcher.command()?, limits(node), log.clone()));
        let started = match tokio::time::timeout(SLOW_LOAD, &mut starting).await {
            Ok(started) => started,
            Err(_) => {
                log.progress(format!("still loading {what} after {SLOW_LOAD:?}"));
                starting.await
            }
        };
        let pool =
            started.map_err(|why| StartError::Load { what, explanation: relative(&why, &code) })?;
        Ok(Self { pool })
    }

    /// The model's own metrics, in Prometheus's text format.
    pub(crate) async fn metrics(&self) -> Result<Bytes, Fault> {
        let outcome = self.pool.call(call::metrics()).await;
        Ok(call::decode(outcome)?.bytes)
    }

    /// Resolves once this model has been dropped and its worker is gone.
    pub(crate) fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.pool.ended()
    }

    async fn payload(&self, exchange: Exchange) -> Result<Payload, Fault> {
        let Exchange { protocol, operation, payload, .. } = exchange;
        let operation = match operation {
            // Seldon's server gives its own metadata at the graph's path.
            Operation::GraphMetadata if !payload.is_protobuf() => Operation::Metadata,
            other => other,
        };
        let is_grpc = payload.is_protobuf();
        let payload = to_json(Kind::request(protocol, operation), payload)?;
        if let Some(call) = call::encode(protocol, operation, payload, is_grpc)? {
            return call::decode(self.pool.call(call).await);
        }
        // These never wait behind a prediction.
        Ok(Payload::from(&match operation {
            Operation::ServerLive => json!({"live": true}),
            Operation::ServerReady => self.probe().await.map(|()| json!({"ready": true}))?,
            Operation::ServerMetadata => {
                json!({"name": "candor", "version": env!("CARGO_PKG_VERSION"), "extensions": []})
            }
            _ => {
                let message = "it is one unit; ask its predictor for the graph's metadata";
                return Err(Fault::new(StatusCode::NOT_IMPLEMENTED, message));
            }
        }))
    }
}

fn limits(node: &Node) -> Limits {
    let timeout = node.timeout_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
    let abandoned = timeout.map_or(LIMITS.abandoned, |timeout| timeout.max(LEAST_ABANDONED));
    Limits { abandoned, ..LIMITS }
}

/// Its errors are those of a container, so naming the unit is left to the executor.
impl Endpoint for Model {
    async fn answer(&self, exchange: Exchange) -> Result<Answer, Fault> {
        self.payload(exchange).await.map(Answer::from)
    }

    async fn probe(&self) -> Result<(), Fault> {
        if self.pool.is_stuck() {
            let message = "a call seems to hang, and holds up all others; if calls take this \
                           long, set seldon.io/rest-timeout to allow for it";
            return Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        self.pool.can_start().then_some(()).ok_or_else(call::no_worker)
    }
}
