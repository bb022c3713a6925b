//! How a revision replaces the one before it, and the hooks on the way.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Reference;
use crate::decode::non_empty;

const DEFAULT_TIMEOUT_SECONDS: i64 = 600;
const DEFAULT_ACTIVE_DEADLINE_SECONDS: i64 = 6 * 60 * 60;
const DEFAULT_BOUND: Bound = Bound::Percent(25);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    pub r#type: StrategyType,
    pub(crate) rolling_params: Option<RollingParams>,
    pub(crate) recreate_params: Option<RecreateParams>,
    pub custom_params: Option<CustomParams>,
    pub(crate) active_deadline_seconds: Option<i64>,
    /// Of a custom strategy's pod.
    #[schemars(with = "Option<ResourceRequirements>")]
    pub resources: Option<Value>,
    /// Of the pods of hooks and of a custom strategy, as are the annotations.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    #[default]
    Rolling,
    Recreate,
    Custom,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RollingParams {
    pub(crate) update_period_seconds: Option<i64>,
    pub(crate) interval_seconds: Option<i64>,
    pub(crate) timeout_seconds: Option<i64>,
    pub(crate) max_surge: Option<IntOrString>,
    pub(crate) max_unavailable: Option<IntOrString>,
    pub(crate) pre: Option<Hook>,
    pub(crate) post: Option<Hook>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RecreateParams {
    pub(crate) timeout_seconds: Option<i64>,
    pub(crate) pre: Option<Hook>,
    pub(crate) mid: Option<Hook>,
    pub(crate) post: Option<Hook>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CustomParams {
    #[serde(deserialize_with = "non_empty")]
    pub image: Option<String>,
    pub command: Vec<String>,
    #[schemars(with = "Vec<EnvVar>")]
    pub environment: Vec<Value>,
}

/// A valid hook has one of its two actions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub(crate) failure_policy: Option<FailurePolicy>,
    pub exec_new_pod: Option<ExecNewPod>,
    pub tag_images: Vec<TagImage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Abort,
    Retry,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecNewPod {
    pub command: Vec<String>,
    #[serde(deserialize_with = "non_empty")]
    pub container_name: Option<String>,
    #[schemars(with = "Vec<EnvVar>")]
    pub env: Vec<Value>,
    /// The names of the template's volumes that the hook mounts too.
    pub volumes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TagImage {
    #[serde(deserialize_with = "non_empty")]
    pub container_name: Option<String>,
    pub to: Reference,
}

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Pre,
    /// Between the last old pod and the first new one, which only Recreate has.
    Mid,
    Post,
}

/// How far a rolling update may stray from the wanted number of pods. At least one is above 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub surge: i32,
    pub unavailable: i32,
}

/// `maxSurge` or `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    Pods(u32),
    Percent(u32),
}

impl Strategy {
    /// The hook of the strategy in use. Those under another strategy's parameters never run.
    pub fn hook(&self, stage: Stage) -> Option<&Hook> {
        match (self.r#type, stage) {
            (StrategyType::Rolling, Stage::Pre) => self.rolling_params.as_ref()?.pre.as_ref(),
            (StrategyType::Rolling, Stage::Post) => self.rolling_params.as_ref()?.post.as_ref(),
            (StrategyType::Recreate, Stage::Pre) => self.recreate_params.as_ref()?.pre.as_ref(),
            (StrategyType::Recreate, Stage::Mid) => self.recreate_params.as_ref()?.mid.as_ref(),
            (StrategyType::Recreate, Stage::Post) => self.recreate_params.as_ref()?.post.as_ref(),
            (StrategyType::Rolling, Stage::Mid) | (StrategyType::Custom, _) => None,
        }
    }

    /// How long a rollout may go without progress. Only its deadline bounds a custom strategy.
    pub fn timeout(&self) -> Duration {
        let written = match self.r#type {
            StrategyType::Rolling => self.rolling_params.as_ref().and_then(|it| it.timeout_seconds),
            StrategyType::Recreate => {
                self.recreate_params.as_ref().and_then(|it| it.timeout_seconds)
            }
            StrategyType::Custom => return self.active_deadline(),
        };
        seconds(written.unwrap_or(DEFAULT_TIMEOUT_SECONDS))
    }

    /// How long a whole rollout may take, hooks included.
    pub fn active_deadline(&self) -> Duration {
        seconds(self.active_deadline_seconds.unwrap_or(DEFAULT_ACTIVE_DEADLINE_SECONDS))
    }

    /// The pause between the steps of a rolling update, beyond the second that OpenShift always takes.
    pub fn update_period(&self) -> Duration {
        let written = self.rolling_params.as_ref().and_then(|it| it.update_period_seconds);
        written.filter(|period| *period > 1).map_or(Duration::ZERO, seconds)
    }

    /// A percentage of surge rounds up, and one of unavailability down.
    pub fn limits(&self, replicas: i32) -> Limits {
        let params = self.rolling_params.as_ref();
        let surge = params.and_then(|it| Bound::parse(it.max_surge.as_ref()?));
        let unavailable = params.and_then(|it| Bound::parse(it.max_unavailable.as_ref()?));
        let beside = |other: Option<Bound>| match other {
            Some(other) if !other.is_zero() => Bound::Pods(0),
            _ => DEFAULT_BOUND,
        };
        let limits = Limits {
            surge: surge.unwrap_or(beside(unavailable)).of(replicas, u64::div_ceil),
            unavailable: unavailable.unwrap_or(beside(surge)).of(replicas, u64::div_euclid),
        };
        match limits {
            Limits { surge: 0, unavailable: 0 } => Limits { surge: 0, unavailable: 1 },
            limits => limits,
        }
    }
}

/// Capped at 68 years, so that it can be added to any time.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, i32::MAX.into()).unsigned_abs())
}

impl Hook {
    pub fn failure_policy(&self) -> FailurePolicy {
        self.failure_policy.unwrap_or_default()
    }
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Pre, Self::Mid, Self::Post];

    pub(crate) const fn as_str(self) -> &'static str {
        match self {
            Self::Pre => "pre",
            Self::Mid => "mid",
            Self::Post => "post",
        }
    }

    /// The name of the hook's pod, given that of the revision's ReplicationController.
    pub fn pod_name(self, revision: &str) -> String {
        format!("{revision}-hook-{self}")
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Bound {
    pub(super) fn parse(written: &IntOrString) -> Option<Self> {
        match written {
            IntOrString::Int(pods) => u32::try_from(*pods).ok().map(Self::Pods),
            IntOrString::String(text) => {
                let digits = text.strip_suffix('%').filter(|it| !it.starts_with('+'))?;
                digits.parse().ok().map(Self::Percent)
            }
        }
    }

    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::Pods(0) | Self::Percent(0))
    }

    fn of(self, replicas: i32, divide: fn(u64, u64) -> u64) -> i32 {
        let replicas = replicas.max(0);
        let pods = match self {
            Self::Pods(pods) => pods.into(),
            Self::Percent(share) => {
                divide(u64::from(share) * u64::from(replicas.unsigned_abs()), 100)
            }
        };
        // So that adding it to the replicas cannot overflow.
        i32::try_from(pods).unwrap_or(i32::MAX).min(i32::MAX - replicas)
    }
}
