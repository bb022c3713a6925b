//! A DeploymentConfig's spec and triggers.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Reference, Strategy, StreamTag};
use crate::decode::non_empty;

const DEFAULT_HISTORY_LIMIT: i32 = 10;

/// Fields hold what was written. Accessors give OpenShift's defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentConfigSpec {
    /// Absent keeps the present count, and a new config has 1.
    pub replicas: Option<i32>,
    pub selector: BTreeMap<String, String>,
    /// Stays JSON, so that fields newer than Candor survive. Null when absent.
    #[schemars(with = "Option<PodTemplateSpec>")]
    pub template: Value,
    /// Absent means a ConfigChange trigger, and empty means none.
    pub triggers: Option<Vec<Trigger>>,
    pub strategy: Strategy,
    pub min_ready_seconds: i32,
    pub revision_history_limit: Option<i32>,
    /// Pods exist only during a rollout.
    pub test: bool,
    /// Holds back new revisions and scaling, but not a rollout that has begun.
    pub paused: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Trigger {
    pub(crate) r#type: Option<TriggerType>,
    pub(crate) image_change_params: Option<ImageChangeParams>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum TriggerType {
    ConfigChange,
    ImageChange,
    Manual,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ImageChangeParams {
    pub(crate) automatic: bool,
    pub(crate) container_names: Vec<String>,
    pub(crate) from: Reference,
    /// Left by the cluster that the config was exported from.
    #[serde(deserialize_with = "non_empty")]
    pub(crate) last_triggered_image: Option<String>,
}

/// What an ImageChange trigger follows, and for which containers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageTrigger<'a> {
    pub from: StreamTag<'a>,
    /// Init containers may be among them.
    pub containers: &'a [String],
    /// Whether a new image starts a rollout by itself.
    pub automatic: bool,
    /// Whether it has given an image before, on the cluster that the config was exported from.
    pub has_fired: bool,
}

impl DeploymentConfigSpec {
    /// The selector as written, or else the template's labels.
    pub fn selector(&self) -> BTreeMap<String, String> {
        if self.selector.is_empty() { self.pod_labels() } else { self.selector.clone() }
    }

    pub(crate) fn pod_labels(&self) -> BTreeMap<String, String> {
        BTreeMap::deserialize(&self.template["metadata"]["labels"]).unwrap_or_default()
    }

    pub(crate) fn containers(&self) -> &[Value] {
        self.pod_list("containers")
    }

    pub fn min_ready(&self) -> Duration {
        Duration::from_secs(self.min_ready_seconds.try_into().unwrap_or(0))
    }

    /// How many revisions older than the active one are kept.
    pub fn history_limit(&self) -> usize {
        self.revision_history_limit.unwrap_or(DEFAULT_HISTORY_LIMIT).try_into().unwrap_or(0)
    }

    /// Whether a change to the template starts a rollout.
    pub fn has_config_trigger(&self) -> bool {
        let is_config = |trigger: &Trigger| trigger.r#type == Some(TriggerType::ConfigChange);
        self.triggers.as_ref().is_none_or(|triggers| triggers.iter().any(is_config))
    }

    pub fn image_triggers(&self) -> impl Iterator<Item = ImageTrigger<'_>> {
        self.triggers.iter().flatten().filter_map(Trigger::image)
    }

    /// Whether only a request starts the first rollout. As on OpenShift, a trigger that is not
    /// automatic holds it back until its containers have been given an image once.
    pub fn awaits_first_request(&self) -> bool {
        let containers = || self.pod_list("initContainers").iter().chain(self.containers());
        let has_image = |name: &String| {
            let mut named = containers().filter(|container| container["name"] == **name);
            named.any(|it| it["image"].as_str().is_some_and(|image| !image.trim().is_empty()))
        };
        let holds_back = |trigger: ImageTrigger<'_>| {
            !(trigger.automatic || (trigger.has_fired && trigger.containers.iter().all(has_image)))
        };
        match self.image_triggers().next() {
            Some(_) => self.image_triggers().any(holds_back),
            None => !self.has_config_trigger(),
        }
    }

    /// As in `config,image(shop:latest)`, which is how `oc get` puts it.
    pub fn triggered_by(&self) -> String {
        let config = self.has_config_trigger().then(|| "config".to_owned());
        let automatic = self.image_triggers().filter(|trigger| trigger.automatic);
        let images = automatic.map(|it| format!("image({}:{})", it.from.stream, it.from.tag));
        config.into_iter().chain(images).collect::<Vec<_>>().join(",")
    }

    pub(super) fn pod_list(&self, key: &str) -> &[Value] {
        self.template["spec"][key].as_array().map(Vec::as_slice).unwrap_or_default()
    }
}

impl Trigger {
    fn image(&self) -> Option<ImageTrigger<'_>> {
        let is_image = self.r#type == Some(TriggerType::ImageChange);
        self.image_change_params.as_ref().filter(|_| is_image).map(|params| ImageTrigger {
            from: params.from.stream_tag(),
            containers: &params.container_names,
            automatic: params.automatic,
            has_fired: params.last_triggered_image.is_some(),
        })
    }
}
