//! A DeploymentConfig, and the ImageStreams that trigger it.

mod config;
pub mod revision;
mod strategy;
mod stream;
#[cfg(test)]
mod tests;
mod validate;

pub use self::config::{
    DeploymentConfigSpec, ImageChangeParams, ImageTrigger, Trigger, TriggerType,
};
pub use self::strategy::{
    CustomParams, ExecNewPod, FailurePolicy, Hook, Limits, RecreateParams, RollingParams, Stage,
    Strategy, StrategyType, TagImage,
};
pub use self::stream::{
    DELETED_TAGS, ImageStreamSpec, ImportPolicy, LookupPolicy, PULL_SECRETS, Reference,
    ReferenceKind, ReferencePolicy, Source, StreamTag, Tag,
};
pub use crate::{DeploymentConfig, ImageStream};
