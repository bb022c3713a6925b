//! The kinds that Candor serves, with their defaults and validation.

pub mod calls;
mod chain;
mod code;
mod crd;
mod decode;
mod function;
pub mod history;
pub mod ingress;
mod kind;
mod last_words;
pub mod messages;
pub mod model;
mod names;
pub mod network_policy;
pub mod pin;
mod problem;
mod quantity;
pub mod rollout;
pub mod scaling;
mod schedule;
mod schema;
mod settings;
pub mod store;
mod text;
mod trigger;
mod url_path;

pub use chain::{causes, root_cause};
pub use code::{Code, UnknownCode};
pub use decode::{Decoded, decode, is_claimed};
pub use function::{
    Archive, ContentError, ContentType, FunctionSpec, Language, Runtime, RuntimeError, checksum,
};
pub use kind::{
    CronJobTrigger, DeploymentConfig, Function, HttpTrigger, ImageStream, Kind, Names, NatsTrigger,
    Object, SeldonDeployment, Served,
};
pub use last_words::{LastWords, NotLastWords, Origin};
pub use problem::{FieldPath, Problem, Severity, Step, nearest, quoted};
pub use quantity::{Quantity, QuantityError};
pub use rollout::revision;
pub use settings::{AllowedRegistry, OPERATOR, SYSTEM_NAMESPACE, Settings};
pub use text::printable;
pub use trigger::{ConcurrencyPolicy, CronJobTriggerSpec, HttpTriggerSpec};
pub use url_path::check_literal_path;
