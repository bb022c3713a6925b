//! Runs functions: an HTTP front that owns limits, timeouts and metrics, and a pool of language
//! workers behind it. [`local`] serves many functions on one port, and [`pod`] one.

mod body;
mod cors;
mod event;
mod frame;
mod function;
mod grpc;
mod htpasswd;
mod launcher;
mod linger;
mod load;
pub mod local;
mod log;
mod metrics;
pub mod model;
pub mod native;
pub mod pod;
mod pool;
mod server;

pub use cors::Origins;
pub use event::{Sender, event_headers};
pub use function::StartError;
pub use htpasswd::{Htpasswd, HtpasswdError};
pub use log::{Line, Log};
pub use server::listen;
