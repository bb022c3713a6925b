//! A small Kubernetes: objects, a Deployment controller and kubelets.

use std::collections::{BTreeMap, BTreeSet};

use candor_api::Code;
use serde_json::{Value, json};

use crate::key::{Key, Resource, items, text};
use crate::plan::Cause;
use crate::status::Health;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pod {
    pub(super) deployment: String,
    pub(super) template: Value,
    /// Such as `good-3`, from its code or its image. None if the code is gone.
    pub(super) version: Option<String>,
    pub(super) is_ready: bool,
    pub(super) has_tried: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Cluster {
    pub(super) objects: BTreeMap<Key, Value>,
    pub(super) pods: Vec<Pod>,
    /// How many pods each Deployment's ReplicaSets want, by template.
    sets: BTreeMap<String, Vec<(Value, usize)>>,
    /// The `late` versions whose Secret or database has arrived.
    pub(super) arrived: BTreeSet<String>,
}

impl Cluster {
    pub(super) fn all(&self, resource: Resource) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |(key, _)| key.resource == resource).map(|(_, it)| it)
    }

    pub(super) fn works(&self, version: &str) -> bool {
        version.starts_with("good") || self.arrived.contains(version)
    }

    /// One step of every controller.
    pub(super) fn step(&mut self) {
        let deployments: Vec<_> = self.all(Resource::DEPLOYMENT).cloned().collect();
        let exists = |name: &str| deployments.iter().any(|it| it["metadata"]["name"] == name);
        self.sets.retain(|name, _| exists(name));
        self.pods.retain(|pod| exists(&pod.deployment));
        for index in 0..self.pods.len() {
            let works = self.pods[index].version.as_ref().is_some_and(|it| self.works(it));
            (self.pods[index].is_ready, self.pods[index].has_tried) = (works, true);
        }
        for deployment in &deployments {
            self.scale_sets(deployment);
            self.make_pods(text(deployment, "/metadata/name"));
            let ready = self.pods_of(deployment).filter(|pod| pod.is_ready).count();
            let key = Resource::DEPLOYMENT.key_of(deployment);
            self.objects.get_mut(&key).unwrap()["status"] = json!({"availableReplicas": ready});
        }
    }

    pub(super) fn pods_of<'a>(&'a self, deployment: &'a Value) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(|pod| deployment["metadata"]["name"] == pod.deployment)
    }

    /// A surge of one and none unavailable. A scale-up goes to the newest template alone.
    fn scale_sets(&mut self, deployment: &Value) {
        let (spec, name) = (&deployment["spec"], text(deployment, "/metadata/name"));
        let wanted = spec["replicas"].as_u64().unwrap() as usize;
        let ready = |template: &Value| {
            self.pods_of(deployment).filter(|it| it.template == *template && it.is_ready).count()
        };
        let (new, mut old): (Vec<_>, Vec<_>) = (self.sets.get(name).into_iter().flatten().cloned())
            .partition(|(template, _)| *template == spec["template"]);
        let is_recreate = spec["strategy"]["type"] == "Recreate";
        let mut room =
            if is_recreate { 0 } else { wanted.saturating_sub(ready(&spec["template"])) };
        old.sort_by_key(|(template, _)| std::cmp::Reverse(ready(template)));
        for (_, count) in &mut old {
            *count = room.min(*count);
            room -= *count;
        }
        let left: usize = old.iter().map(|(_, count)| count).sum();
        let had = new.first().map_or(0, |(_, count)| *count);
        let has_old_pods = self.pods_of(deployment).any(|pod| pod.template != spec["template"]);
        let count = if is_recreate && has_old_pods { 0 } else { had.max(wanted + 1 - left) };
        old.retain(|(_, count)| *count > 0);
        old.push((spec["template"].clone(), count.min(wanted)));
        self.sets.insert(name.to_owned(), old);
    }

    fn make_pods(&mut self, deployment: &str) {
        let (mut own, others): (Vec<_>, Vec<_>) =
            self.pods.drain(..).partition(|pod| pod.deployment == deployment);
        self.pods = others;
        own.sort_by_key(|pod| !pod.is_ready);
        for (template, count) in self.sets[deployment].clone() {
            let (deployment, version) = (deployment.to_owned(), self.version_of(&template));
            let present = own.iter().filter(|pod| pod.template == template).cloned();
            let new = Pod {
                deployment,
                template: template.clone(),
                version,
                is_ready: false,
                has_tried: false,
            };
            self.pods.extend(present.chain(std::iter::repeat(new)).take(count));
        }
    }

    fn version_of(&self, template: &Value) -> Option<String> {
        let volumes = items(template, "/spec/volumes");
        let Some(source) = volumes.iter().find(|volume| volume["name"] == "candor-source") else {
            return Some(text(template, "/spec/containers/0/image").to_owned());
        };
        let code =
            self.objects.get(&Resource::CONFIG_MAP.key("ns", text(source, "/configMap/name")));
        Some(text(code?, "/data/function").to_owned())
    }

    pub(super) fn health(&self, key: &Key) -> Health {
        let deployment = &self.objects[key];
        let is_new = |pod: &&Pod| pod.template == deployment["spec"]["template"];
        let mut stuck = self.pods_of(deployment).filter(is_new);
        let Some(pod) = stuck.find(|pod| pod.has_tried && !pod.is_ready) else {
            return Health::Progressing("pods".into());
        };
        Health::Failing(match pod.version.as_deref().is_some_and(|it| it.starts_with("late")) {
            true => Cause::lasting(Code::ConfigMissing, "no Secret", "make it"),
            false => Cause {
                is_certain: true,
                ..Cause::lasting(Code::ApplicationCrashed, "SyntaxError", "correct it")
            },
        })
    }
}

impl Pod {
    pub(super) fn object(&self) -> Value {
        let mut metadata = self.template["metadata"].clone();
        metadata["namespace"] = json!("ns");
        metadata["labels"]["pod-template-hash"] = json!("h");
        metadata["ownerReferences"] = json!([{"name": format!("{}-h", self.deployment)}]);
        let ready =
            json!({"type": "Ready", "status": if self.is_ready { "True" } else { "False" }});
        json!({"kind": "Pod", "metadata": metadata, "status": {"conditions": [ready]}})
    }
}
