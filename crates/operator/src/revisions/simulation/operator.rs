//! The loop's part: it answers the real planner's needs, and carries out its plan.

use candor_api::Settings;
use serde_json::{Value, json};

use super::cluster::{Cluster, Pod};
use crate::apply::complete;
use crate::json::{merged, remove};
use crate::key::Resource;
use crate::kinds::{planner, scaling};
use crate::plan::{Need, Plan, Wish, World};

/// Stops after `writes` children, as an operator that is killed does.
pub(super) fn reconcile(cluster: &mut Cluster, parent: &Value, image: &str, writes: usize) {
    let kind = Resource::served().find(|served| parent["kind"] == served.kind).unwrap();
    let mut plan = plan(cluster, parent, image);
    assert_eq!(plan.obstacle, None);
    scaling::share_replicas(&mut plan, |key| cluster.objects.get(key).cloned());
    for child in plan.children.iter().take(writes) {
        let present = cluster.objects.remove(&child.key);
        let next = match (&child.wish, present) {
            (Wish::Create(body), None) => Some(complete(&child.key, body, kind, parent)),
            (Wish::Apply(body), present) => {
                let mut object = complete(&child.key, body, kind, parent);
                if child.key.resource == Resource::DEPLOYMENT {
                    let present = present.unwrap_or(json!({"spec": {"replicas": 1}}));
                    let spec = json!({"replicas": present["spec"]["replicas"]});
                    object = merged(object, json!({"spec": spec, "status": present["status"]}));
                }
                Some(object)
            }
            (Wish::Patch(patch), Some(present)) => Some(merged(patch.clone(), present)),
            (Wish::Keep, present) => present,
            (Wish::Absent, _) => None,
            other => panic!("{other:?}"),
        };
        cluster.objects.extend(next.map(|object| (child.key.clone(), object)));
    }
    if writes >= plan.children.len() {
        cluster.objects.retain(|key, _| plan.children.iter().any(|child| child.key == *key));
    }
}

fn plan(cluster: &Cluster, parent: &Value, image: &str) -> Plan {
    let decoded = candor_api::decode(parent);
    let planner = planner(decoded.object.unwrap_or_else(|| panic!("{:?}", decoded.problems)));
    let settings = Settings::default();
    let mut world = World::new(image, &settings, parent, jiff::Timestamp::UNIX_EPOCH);
    for key in planner.reads() {
        world.observed.insert(key.clone(), Vec::from_iter(cluster.objects.get(&key).cloned()));
    }
    let cached = cluster.objects.values().cloned().map(|mut object| {
        remove(&mut object, "data");
        object
    });
    loop {
        let (plan, answers) = (planner.plan(&world), &mut world.answers);
        match plan.need {
            None => return plan,
            Some(Need::Children) => answers.children = Some(cached.clone().collect()),
            Some(Need::Family) => {
                let pods = cluster.pods.iter().map(Pod::object);
                answers.family = Some(cached.clone().chain(pods).collect());
            }
            Some(Need::Fresh(key)) => {
                answers.fresh.insert(key.clone(), cluster.objects.get(&key).cloned());
            }
            Some(Need::Health(key)) => {
                answers.health.insert(key.clone(), cluster.health(&key));
            }
            Some(Need::UpgradeTurn) => answers.upgrade_turn = Some(true),
            Some(other) => panic!("{other:?}"),
        }
    }
}
