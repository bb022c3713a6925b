//! A DeploymentConfig, and the ImageStreams that trigger it.

mod config;
pub mod revision;
mod strategy;
mod stream;
#[cfg(test)]
mod tests;
mod validate;

pub(crate) use self::config::TriggerType;
pub use self::config::{DeploymentConfigSpec, ImageTrigger, Trigger};
pub(crate) use self::strategy::RollingParams;
pub use self::strategy::{
    CustomParams, ExecNewPod, FailurePolicy, Hook, Limits, Stage, Strategy, StrategyType, TagImage,
};
pub(crate) use self::stream::ReferenceKind;
pub use self::stream::{
    DELETED_TAGS, ImageStreamSpec, ImportPolicy, PULL_SECRETS, Reference, Source, StreamTag, Tag,
};
pub use crate::{DeploymentConfig, ImageStream};
