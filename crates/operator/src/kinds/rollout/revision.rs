//! A revision as a ReplicationController, in the shape that `oc` reads.

use std::collections::BTreeMap;

use candor_api::revision::{
    CANCELLED, CONFIG_NAME, ENCODED_CONFIG, FAILURE, NUMBER, PHASE, POD_FOR, Phase, STATUS_REASON,
    STEP,
};
use candor_api::rollout::{DeploymentConfigSpec, StrategyType};
use candor_api::{DeploymentConfig, LastWords};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::state::{Pods, Record, Revision};
use super::triggers::Due;
use super::{digests, tasks, template};
use crate::apply::is_ending;
use crate::json::{drop_nulls, fill, map_at, merged};
use crate::key::{Key, Resource, text};
use crate::kinds::{MANAGED_LABEL, inherited};

const WANTED: &str = "openshift.io/deployment.replicas";
/// Custom strategies look here for the size to reach.
const DESIRED: &str = "kubectl.kubernetes.io/desired-replicas";
const LAUNCHED: &str = "candor.run/step-launched";
const BEGAN: &str = "candor.run/began";
const PROGRESSED: &str = "candor.run/progressed";
/// The image that each triggered container's tag had when the revision was made.
const TAGGED: &str = "candor.run/tagged-images";
/// The image that its first ready pod ran in each container that names a tag.
pub(super) const IMAGE_IDS: &str = "candor.run/image-ids";

/// By container.
pub(super) type Images = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub(super) struct Controller<'a> {
    pub(super) number: i64,
    pub(super) object: &'a Value,
}

pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

pub(super) fn name(config: &str, number: i64) -> String {
    format!("{config}-{number}")
}

impl<'a> Controller<'a> {
    pub(super) fn of(config: &str, object: &'a Value) -> Option<Self> {
        let written = text(object, "/metadata/name");
        let number = written.rsplit('-').next()?.parse::<u32>().ok()?.into();
        let is_revision = object["kind"] == Resource::REPLICATION_CONTROLLER.kind
            && written == name(config, number);
        is_revision.then_some(Self { number, object })
    }

    pub(super) fn key(self) -> Key {
        Resource::REPLICATION_CONTROLLER.key_of(self.object)
    }

    pub(super) fn name(self) -> &'a str {
        text(self.object, "/metadata/name")
    }

    pub(super) fn template(self) -> &'a Value {
        &self.object["spec"]["template"]
    }

    pub(super) fn count(self, pointer: &str) -> i32 {
        let count = self.object.pointer(pointer).and_then(Value::as_i64);
        count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    /// The config that it was made from. Null if someone has spoiled the annotation.
    pub(super) fn config(self) -> Value {
        serde_json::from_str(annotation(self.object, ENCODED_CONFIG)).unwrap_or_default()
    }

    pub(super) fn spec(self) -> Option<DeploymentConfigSpec> {
        serde_json::from_value(self.config().get_mut("spec")?.take()).ok()
    }

    pub(super) fn images(self) -> Images {
        let pair = |it| (text(it, "/name").to_owned(), self.image(it).to_owned());
        template::containers(self.template()).map(pair).collect()
    }

    /// That of one of its containers, as the config or a trigger gave it.
    pub(super) fn image(self, container: &'a Value) -> &'a str {
        let image = text(container, "/image");
        let is_pinned =
            self.image_ids().is_some_and(|it| it.contains_key(text(container, "/name")));
        image.split_once('@').filter(|_| is_pinned).map_or(image, |(written, _)| written)
    }

    /// None for a revision that was made before images were pinned, which stays as it is.
    pub(super) fn image_ids(self) -> Option<Images> {
        serde_json::from_str(annotation(self.object, IMAGE_IDS)).ok()
    }

    pub(super) fn tagged(self) -> Images {
        serde_json::from_str(annotation(self.object, TAGGED)).unwrap_or_default()
    }

    pub(super) fn failure(self) -> Option<LastWords> {
        annotation(self.object, FAILURE).parse().ok()
    }

    pub(super) fn record(self) -> Record {
        let note = |key| annotation(self.object, key);
        let time = |key| note(key).parse().map_or(0, Timestamp::as_second);
        let replicas = self.count("/spec/replicas");
        Record {
            replicas,
            wanted: note(WANTED).parse().ok().filter(|wanted| *wanted >= 0).unwrap_or(replicas),
            phase: variant(note(PHASE)).unwrap_or(Phase::New),
            step: variant(note(STEP)),
            is_launched: note(LAUNCHED) == "true",
            began: time(BEGAN),
            progressed: time(PROGRESSED),
        }
    }

    /// `pods` are those of the whole config.
    pub(super) fn read(self, pods: &[&Value]) -> Revision {
        let labelled = |key: &'static str| {
            pods.iter().filter(move |pod| pod["metadata"]["labels"][key] == self.name())
        };
        let (mut live, mut leaving) = (0, 0);
        for pod in labelled("deployment").filter(|pod| tasks::end(pod).is_none()) {
            let is_task = !pod["metadata"]["labels"][POD_FOR].is_null();
            *(if is_ending(pod) { &mut leaving } else { &mut live }) += i32::from(!is_task);
        }
        let (record, generation) = (self.record(), self.count("/metadata/generation"));
        let was_always_empty = generation <= 1 && record.replicas == 0;
        Revision {
            number: self.number,
            record,
            is_cancelled: annotation(self.object, CANCELLED) == "true",
            pods: Pods {
                live: self.count("/status/replicas").max(live),
                available: self.count("/status/availableReplicas"),
                leaving,
                lag: self.count("/status/observedGeneration") < generation && !was_always_empty,
            },
            tasks: labelled(POD_FOR).filter_map(|pod| tasks::read(self.name(), pod)).collect(),
        }
    }

    /// The merge patch that writes a record, and the cause if it is that of a failure.
    pub(super) fn patch(self, record: Record, failure: Option<&LastWords>) -> Value {
        let mut annotations = annotations(record);
        if failure.is_some() || record.phase != Phase::Failed {
            annotations[FAILURE] = json!(failure.map(ToString::to_string));
        }
        json!({
            "metadata": {
                "resourceVersion": self.object["metadata"]["resourceVersion"],
                "annotations": annotations,
            },
            "spec": {"replicas": record.replicas},
        })
    }
}

fn variant<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(json!(name)).ok()
}

fn annotations(record: Record) -> Value {
    let time = |second| {
        Timestamp::from_second(second).ok().filter(|_| second > 0).map(|time| time.to_string())
    };
    json!({
        PHASE: record.phase,
        STEP: record.step,
        WANTED: record.wanted.to_string(),
        DESIRED: (record.phase != Phase::Complete).then(|| record.wanted.to_string()),
        LAUNCHED: record.is_launched.then_some("true"),
        BEGAN: time(record.began),
        PROGRESSED: time(record.progressed),
    })
}

/// A new revision, which has no pods yet.
pub(super) fn controller(config: &DeploymentConfig, due: &Due, replicas: i32) -> Value {
    let (spec, number) = (&config.spec, due.number.to_string());
    let name = name(config.name(), due.number);
    let ours = json!({"deploymentconfig": config.name(), "deployment": name});

    let mut pod = json!({"spec": spec.template["spec"]});
    let mut ids = Images::new();
    template::edit_containers(&mut pod, |container| {
        let name = text(container, "/name").to_owned();
        if let Some(image) = due.images.get(&name) {
            container["image"] = json!(image);
        }
        if let Some(id) = due.image_ids.get(&(name.clone(), text(container, "/image").into())) {
            digests::pin(container, id);
            ids.insert(name, id.clone());
        }
        // So that a crash's cause is in the pod's status, where the operator may read it.
        fill(container, json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
    });
    if spec.strategy.r#type == StrategyType::Rolling {
        template::delay_stop(&mut pod["spec"]);
    }
    let labels = merged(json!({MANAGED_LABEL: "true"}), ours.clone());
    let notes =
        json!({"openshift.io/deployment.name": name, CONFIG_NAME: config.name(), NUMBER: number});
    pod["metadata"] = merged(
        json!({"labels": labels, "annotations": notes}),
        map_at(&spec.template, "/metadata"),
    );

    let mut encoded = json!({
        "apiVersion": Resource::DEPLOYMENT_CONFIG.api_version(),
        "kind": Resource::DEPLOYMENT_CONFIG.kind,
        "metadata": {"name": config.name(), "namespace": config.namespace()},
        "spec": spec,
        "status": {"latestVersion": due.number, "details": due.details},
    });
    drop_nulls(&mut encoded);
    let origin = json!({
        CONFIG_NAME: config.name(),
        NUMBER: number,
        ENCODED_CONFIG: encoded.to_string(),
        STATUS_REASON: due.details["message"],
        IMAGE_IDS: json!(ids).to_string(),
        TAGGED: (!due.tagged.is_empty()).then(|| json!(due.tagged).to_string()),
    });
    json!({
        "metadata": {
            "labels": merged(json!({CONFIG_NAME: config.name()}), inherited(config.metadata.labels.as_ref())),
            "annotations": merged(origin, annotations(Record::new(replicas))),
        },
        "spec": {
            "replicas": 0,
            "minReadySeconds": spec.min_ready().as_secs(),
            "selector": merged(ours, json!(spec.selector())),
            "template": pod,
        },
    })
}
