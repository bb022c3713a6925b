//! A SeldonDeployment: predictors, each a graph of units.

pub mod annotation;
mod graph;
mod layout;
mod spec;
pub mod stop;
mod unit;
mod uri;
mod validate;

pub use self::graph::{
    Address, Graph, Node, PayloadLog, Protocol, Provider, Share, Split, UnitStep,
};
pub use self::layout::{
    ContainerLayout, GRPC_PORT, HTTP_PORT, PodLayout, PredictorLayout, child_name,
};
pub use self::spec::{
    ComponentSpec, HpaSpec, PdbSpec, Predictor, SeldonDeploymentSpec, SvcOrchSpec,
};
pub use self::unit::{Parameter, Unit};
pub use self::uri::ModelUri;
pub use crate::SeldonDeployment;

/// The most calls that share one `predict` on Candor's own servers.
pub const MAX_BATCH_SIZE: usize = 1024;

/// Whether a variable steers Seldon's Python server or MLServer, and not Candor's own servers.
pub fn is_ignored_natively(variable: &str) -> bool {
    const NAMES: [&str; 5] =
        ["CANDOR_WORKERS", "GRPC_THREADS", "GRPC_WORKERS", "PAYLOAD_PASSTHROUGH", "SERVICE_TYPE"];
    let prefixes = ["FLASK_", "GUNICORN_", "MLSERVER_"];
    NAMES.contains(&variable)
        || (prefixes.iter().any(|it| variable.starts_with(it)) && variable != "GUNICORN_THREADS")
}
