//! Seeded histories of edits, undo, scaling, sleep, lost pods, upgrades and operator restarts,
//! against the real planners of functions and models.

mod cluster;
mod operator;

use std::collections::BTreeSet;

use candor_api::history::{LIMIT, Phase, Record, Snapshot, TEMPLATE};
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use self::cluster::Cluster;
use super::is_trial;
use crate::key::{Resource, text};
use crate::kinds::scaling::is_on_demand;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Function,
    Recreated,
    Sleeper,
    Model,
    SleepingModel,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Edit(&'static str),
    Undo,
    Scale(u64),
    Sleep,
    LosePods,
    Arrive,
    WaitLong,
    Upgrade,
    /// With the number of children after which the operator is killed.
    Reconcile(usize),
    Step,
    Settle,
}

struct Run {
    shape: Shape,
    cluster: Cluster,
    parent: Value,
    edits: usize,
    image: usize,
    /// The digests of the templates that have had a ready pod.
    proven: BTreeSet<String>,
}

impl Run {
    fn new(shape: Shape) -> Self {
        let mut parent = match shape {
            Shape::Model | Shape::SleepingModel => {
                let pod = json!({"spec": {"containers": [{"name": "m", "image": "good-0"}]}});
                let predictor =
                    json!({"name": "p", "graph": {"name": "m"}, "componentSpecs": [pod]});
                json!({"apiVersion": "machinelearning.seldon.io/v1", "kind": "SeldonDeployment", "spec": {"predictors": [predictor]}})
            }
            _ => {
                let spec = json!({"runtime": "python3", "handler": "a.b", "function": "good-0"});
                json!({"apiVersion": "kubeless.io/v1beta1", "kind": "Function", "spec": spec})
            }
        };
        parent["metadata"] = json!({"name": "app", "namespace": "ns", "uid": "1"});
        if shape == Shape::Recreated {
            parent["spec"]["deployment"]["spec"]["strategy"] = json!({"type": "Recreate"});
        }
        if matches!(shape, Shape::Sleeper | Shape::SleepingModel) {
            parent["metadata"]["annotations"] = json!({"candor.run/min-replicas": "0"});
        }
        let (cluster, proven) = Default::default();
        let mut run = Self { shape, cluster, parent, edits: 0, image: 0, proven };
        run.settle();
        run
    }

    fn version(&mut self) -> &mut Value {
        match self.parent["kind"] == "Function" {
            true => &mut self.parent["spec"]["function"],
            false => {
                &mut self.parent["spec"]["predictors"][0]["componentSpecs"][0]["spec"]["containers"]
                    [0]["image"]
            }
        }
    }

    fn deployment(&self) -> Value {
        self.cluster.all(Resource::DEPLOYMENT).find(|it| !is_trial(it)).unwrap().clone()
    }

    fn replicas(&self) -> usize {
        self.deployment()["spec"]["replicas"].as_u64().unwrap() as usize
    }

    /// Oldest first.
    fn revisions(&self) -> Vec<(Record, &Value)> {
        let mut all: Vec<_> = self.cluster.all(Resource::REVISION).collect();
        all.sort_by_key(|revision| revision["revision"].as_i64());
        all.into_iter().map(|revision| (Record::of(revision).unwrap(), revision)).collect()
    }

    /// The versions of the ready pods that the workload's own Service selects.
    fn serving(&self) -> Vec<String> {
        let service = &self.cluster.objects[&Resource::SERVICE.key("ns", "app")];
        let selector = service["spec"]["selector"].as_object().unwrap();
        let pods = self.cluster.pods.iter().filter(|pod| {
            let labels = &pod.template["metadata"]["labels"];
            pod.is_ready && selector.iter().all(|(name, value)| labels[name] == *value)
        });
        pods.filter_map(|pod| pod.version.clone()).collect()
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Edit(quality) => {
                self.edits += 1;
                *self.version() = json!(format!("{quality}-{}", self.edits));
                self.set_stalled(false);
            }
            Action::Undo => self.undo(),
            Action::Scale(count) => self.scale(count),
            Action::Sleep => {
                let deployment = self.deployment();
                let pods: Vec<_> = self.cluster.pods_of(&deployment).collect();
                // The activator scales down only what has rolled out.
                if is_on_demand(&deployment)
                    && pods.len() == self.replicas()
                    && pods
                        .iter()
                        .all(|it| it.is_ready && it.template == deployment["spec"]["template"])
                {
                    self.set_replicas(0);
                }
            }
            Action::LosePods => self.cluster.pods.clear(),
            Action::Arrive => {
                let version = text(self.version(), "").to_owned();
                self.cluster.arrived.extend(version.starts_with("late").then_some(version));
            }
            Action::WaitLong => self.set_stalled(true),
            Action::Upgrade => self.image += 1,
            Action::Reconcile(writes) => self.reconcile(writes),
            Action::Step => self.step(),
            Action::Settle => self.check_settled(),
        }
    }

    fn set_stalled(&mut self, holds: bool) {
        let stalled = json!({"type": "Stalled", "status": if holds { "True" } else { "False" }});
        self.parent["status"] = json!({"conditions": [stalled]});
    }

    fn scale(&mut self, count: u64) {
        match self.shape {
            Shape::Sleeper | Shape::SleepingModel => self.set_replicas(count.max(1)),
            Shape::Model => self.parent["spec"]["replicas"] = json!(count),
            _ => self.parent["spec"]["deployment"]["spec"]["replicas"] = json!(count),
        }
    }

    fn set_replicas(&mut self, count: u64) {
        let key = Resource::DEPLOYMENT.key_of(&self.deployment());
        self.cluster.objects.get_mut(&key).unwrap()["spec"]["replicas"] = json!(count);
    }

    /// From the stored snapshot alone, as the command does it.
    fn undo(&mut self) {
        let revisions = self.revisions();
        let mut earlier = revisions.iter().rev().skip(1);
        let Some((_, good)) = earlier.find(|(it, _)| it.phase == Phase::Complete) else { return };
        let mut manifest = Snapshot::deserialize(&good["data"]).unwrap().manifest.unwrap();
        for (field, at) in &manifest.stored {
            let holder = &self.cluster.objects[&Resource::CONFIG_MAP.key("ns", &at.config_map)];
            manifest.spec[field] = holder["data"][&at.key].clone();
        }
        let count = self.replicas() as u64;
        self.parent["spec"] = manifest.spec;
        if !is_on_demand(&self.deployment()) {
            self.scale(count);
        }
        let version = text(self.version(), "").to_owned();
        assert!(self.cluster.works(&version), "undo chose {version}");
    }

    fn reconcile(&mut self, writes: usize) {
        let image = format!("candor:{}", self.image);
        operator::reconcile(&mut self.cluster, &self.parent, &image, writes);
        for (record, _) in self.revisions().iter().filter(|(it, _)| it.phase == Phase::Complete) {
            assert!(record.templates.values().all(|it| self.proven.contains(it)), "{record:?}");
        }
    }

    fn step(&mut self) {
        let deployment = self.cluster.all(Resource::DEPLOYMENT).find(|it| !is_trial(it)).cloned();
        let is_serving = |cluster: &Cluster| {
            deployment.iter().any(|it| cluster.pods_of(it).any(|pod| pod.is_ready))
        };
        let was_serving = is_serving(&self.cluster);
        self.cluster.step();
        let pods = &self.cluster.pods;
        let digests = pods.iter().filter(|pod| pod.is_ready);
        let digest = |template: &Value| {
            template["metadata"]["annotations"][TEMPLATE].as_str().map(Into::into)
        };
        self.proven.extend(digests.filter_map(|pod| digest(&pod.template)));
        if self.shape == Shape::Recreated {
            assert!(pods.iter().all(|pod| pod.template == pods[0].template), "two revisions run");
        } else if was_serving && self.replicas() > 0 {
            assert!(is_serving(&self.cluster), "the last ready pod was removed");
        }
    }

    fn settle(&mut self) {
        for _ in 0..40 {
            let before = self.cluster.clone();
            self.reconcile(usize::MAX);
            self.step();
            if self.cluster == before {
                return;
            }
        }
        panic!("it never settles");
    }

    fn check_settled(&mut self) {
        // Without a surge, a Secret that may yet come is waited for with no pod.
        if self.shape == Shape::Recreated {
            self.set_stalled(true);
        }
        self.settle();
        if is_on_demand(&self.deployment()) && self.replicas() == 0 {
            self.set_replicas(1);
            self.step();
            self.step();
            assert!(!self.serving().is_empty(), "it cannot wake without the operator");
            self.settle();
        }
        let (serving, wanted) = (self.serving(), text(self.version(), "").to_owned());
        assert_eq!(serving.len(), self.replicas(), "too few or too many pods serve");
        let revisions = self.revisions();
        assert!(revisions.len() <= LIMIT + 1);
        // Only `Recreate` gives up on a revision that could still have worked.
        let has_given_up =
            self.shape == Shape::Recreated && revisions.last().unwrap().0.phase == Phase::Failed;
        if self.cluster.works(&wanted) && !has_given_up {
            assert!(serving.iter().all(|it| *it == wanted), "{serving:?} serve, not {wanted}");
        }
    }
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => prop::sample::select(&["good", "broken", "late"][..]).prop_map(Action::Edit),
        1 => Just(Action::Undo),
        3 => (0..4u64).prop_map(Action::Scale),
        2 => Just(Action::Sleep),
        1 => Just(Action::LosePods),
        1 => Just(Action::Arrive),
        1 => Just(Action::WaitLong),
        1 => Just(Action::Upgrade),
        6 => Just(Action::Reconcile(usize::MAX)),
        2 => (0..8usize).prop_map(Action::Reconcile),
        8 => Just(Action::Step),
        1 => Just(Action::Settle),
    ]
}

#[test]
fn a_revision_whose_pod_was_ready_is_good_though_an_edit_came_first() {
    let mut run = Run::new(Shape::Function);
    for action in [Action::Edit("good"), Action::Reconcile(usize::MAX), Action::Step, Action::Step]
    {
        run.act(action);
    }
    run.act(Action::Edit("broken"));
    run.check_settled();
    assert_eq!(run.serving(), ["good-1"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(14),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..ProptestConfig::with_cases(100)
    })]

    #[test]
    fn a_good_revision_always_serves_or_can_wake(
        shape in prop::sample::select(
            &[Shape::Function, Shape::Recreated, Shape::Sleeper, Shape::Model, Shape::SleepingModel][..],
        ),
        actions in prop::collection::vec(action(), 1..70),
    ) {
        let mut run = Run::new(shape);
        actions.into_iter().for_each(|action| run.act(action));
        run.check_settled();
    }
}
