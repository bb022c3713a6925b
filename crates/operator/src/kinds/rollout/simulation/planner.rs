//! The whole planner in the machine's place: it is shown the cluster as objects, and its writes are
//! read back as actions.

use std::collections::BTreeMap;

use candor_api::revision::{CANCELLED, POD_FOR, Step};
use candor_api::rollout::DeploymentConfigSpec;
use candor_api::{Code, DeploymentConfig, Settings};
use candor_why::Report;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::decision::Action;
use super::super::state::End;
use super::super::{revision, tasks};
use super::cluster::{Controller, Pod};
use super::{Look, Simulation};
use crate::apply::complete;
use crate::json::merged;
use crate::key::{Key, Resource};
use crate::plan::{Child, Need, Plan, Planner, Wish, World};

const NAME: &str = "shop";

impl Simulation {
    pub(super) fn ask_planner(&mut self) -> Look {
        let metadata = json!({"name": NAME, "namespace": "store", "uid": "7"});
        let (spec, parent) = (self.spec(), json!({"metadata": metadata}));
        let config = DeploymentConfig { metadata: serde_json::from_value(metadata).unwrap(), spec };
        let plan = self.plan(&config, &parent);

        let mut look = Look::default();
        for Child { key, wish } in plan.children {
            let (number, step) = place(&key);
            match (wish, step) {
                _ if key.resource == Resource::IMAGE_STREAM => {}
                (Wish::Create(_), Some(step)) => look.actions.push(Action::Launch(step)),
                (Wish::Absent, Some(step)) => look.actions.push(Action::DeleteTask(number, step)),
                (Wish::Absent, None) => look.actions.push(Action::Prune(number)),
                (Wish::Create(body), None) => {
                    assert_eq!(number, self.due(), "seed {}: a revision too many", self.seed);
                    let object = complete(&key, &body, Resource::DEPLOYMENT_CONFIG, &parent);
                    look.new = Some(revision::Controller { number, object: &object }.record());
                    self.release(number).object = object;
                }
                (Wish::Patch(patch), None) => {
                    let read = self.cluster.controllers.cached[&number].0;
                    assert_eq!(patch["metadata"]["resourceVersion"], read);
                    let written = revision::Controller { number, object: &patch };
                    look.actions.push(Action::Write(number, written.record()));
                    let cause = written.failure().filter(|it| it.code != Code::CauseUnknown);
                    look.causes.extend(cause.map(|cause| (number, cause.code.to_string())));
                }
                other => panic!("seed {}: {key}: {other:?}", self.seed),
            }
        }
        // Once a rollout has ended, it looks again only to refresh a diagnosis.
        let is_rolling = self.latest().is_some_and(|(_, it)| !it.record.phase.has_ended());
        let pause = plan.look_again.filter(|_| is_rolling);
        look.alarm = pause.map(|pause| self.cluster.now + pause.as_secs().cast_signed());
        look
    }

    fn spec(&mut self) -> DeploymentConfigSpec {
        let container = json!({"name": "web", "image": format!("shop:{}", self.due())});
        DeploymentConfigSpec {
            replicas: Some(self.replicas),
            template: json!({"spec": {"containers": [container]}}),
            strategy: self.release(self.due()).strategy.clone(),
            revision_history_limit: self.history_limit.try_into().ok(),
            paused: self.is_paused,
            ..DeploymentConfigSpec::default()
        }
    }

    /// Answers its needs as the loop does: the family from the cache, and the rest from the server.
    fn plan(&mut self, config: &DeploymentConfig, parent: &Value) -> Plan {
        let (settings, now) = (Settings::default(), Timestamp::from_second(self.cluster.now));
        let mut world = World::new("", &settings, parent, now.unwrap());
        let controllers = self.cluster.controllers.cached.clone().into_iter();
        let mut family: Vec<_> = controllers.map(|(n, it)| self.controller(n, it)).collect();
        family.extend(pods(&self.cluster.pods.cached));
        world.answers.family = Some(family);
        loop {
            let plan = config.plan(&world);
            let (answers, mut live) = (&mut world.answers, pods(&self.cluster.pods.live));
            match plan.need {
                None => return plan,
                Some(Need::Children | Need::Family | Need::Health(_) | Need::UpgradeTurn) => {
                    unreachable!()
                }
                Some(Need::Fresh(key)) => {
                    let found = live.find(|pod| pod["metadata"]["name"] == key.name);
                    answers.fresh.insert(key, found);
                }
                Some(Need::FreshPods(selector)) => {
                    let own = live.filter(|pod| pod["metadata"]["labels"][POD_FOR].is_null());
                    answers.fresh_pods.insert(selector, own.collect());
                }
                Some(Need::Diagnosis(key)) => {
                    drop(live);
                    let report = self.diagnosis(&key);
                    answers.diagnoses.insert(key, report);
                }
            }
        }
    }

    fn diagnosis(&mut self, key: &Key) -> Report {
        let (number, mut report) = (place(key).0, Report::default());
        let has_pods = key.resource != Resource::POD && self.cluster.count(number).live > 0;
        let release = self.release(number);
        let code = if release.crashes { Code::ApplicationCrashed } else { Code::ImageNotFound };
        if has_pods && (release.has_no_image || release.crashes) {
            // Only the rules can make a finding, and only its code matters here.
            let mut finding = candor_why::refusal(r#"pods is forbidden: User "a" cannot get resource "pods" in API group "" in the namespace "b""#).unwrap();
            finding.code = code;
            report.findings.push(finding);
        }
        report
    }

    fn controller(&mut self, number: i64, (version, controller): (u32, Controller)) -> Value {
        let Controller { record, is_cancelled, status, .. } = controller;
        let object = self.release(number).object.clone();
        let patch = revision::Controller { number, object: &object }.patch(record, None);
        let rest = json!({
            "metadata": {
                "resourceVersion": version,
                "generation": 2 + i32::from(status.lag),
                "annotations": {CANCELLED: is_cancelled.to_string()},
            },
            "status": {"observedGeneration": 2, "replicas": status.live, "availableReplicas": status.available},
        });
        merged(rest, merged(patch, object))
    }
}

fn pods(store: &BTreeMap<i64, (u32, Pod)>) -> impl Iterator<Item = Value> {
    store.iter().map(|(id, (_, pod))| {
        let revision = revision::name(NAME, pod.revision);
        let (name, labels) = match pod.step {
            Some(step) => (tasks::pod_name(&revision, step), json!({POD_FOR: revision})),
            None => (format!("{revision}-{id}"), json!({"deployment": revision})),
        };
        let created = Timestamp::from_second(pod.created).unwrap().to_string();
        let phase = match pod.end {
            None => "Running",
            Some(End::Succeeded) => "Succeeded",
            Some(End::Failed) => "Failed",
        };
        let metadata = json!({
            "name": name, "namespace": "store", "labels": labels,
            "creationTimestamp": created, "deletionTimestamp": pod.is_leaving.then_some(&created),
        });
        let status = json!({"phase": phase, "containerStatuses": [{"restartCount": pod.restarts}]});
        json!({"kind": "Pod", "metadata": metadata, "status": status})
    })
}

/// The revision that an object belongs to, and its step if it is a task.
fn place(key: &Key) -> (i64, Option<Step>) {
    let number = key.name.split('-').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0);
    let pod = json!({"metadata": {"name": key.name}});
    (number, tasks::read(&revision::name(NAME, number), &pod).map(|task| task.step))
}
