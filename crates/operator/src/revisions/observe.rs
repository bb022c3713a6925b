//! What the workload's Deployments and pods show of its latest revision.

use std::collections::BTreeMap;

use candor_api::history::{Change, Phase, Record, TEMPLATE};
use serde_json::Value;

use super::phase::Situation;
use super::trial;
use crate::apply::is_ending;
use crate::key::{Key, Resource, items, text};
use crate::kinds::scaling::is_on_demand;
use crate::plan::{Cause, Need, World};
use crate::status::{Health, is_true};

/// A Deployment whose pods the latest revision changes.
pub(super) struct Changed<'a> {
    pub(super) name: &'a str,
    digest: &'a str,
    /// The last good revision has it too.
    pub(super) has_fallback: bool,
    pub(super) planned: &'a Value,
    present: Option<&'a Value>,
    pub(super) trial: Option<&'a Value>,
}

impl<'a> Changed<'a> {
    pub(super) fn all(
        latest: &'a Record,
        good: Option<&Record>,
        planned: &'a BTreeMap<String, Value>,
        children: &'a [Value],
    ) -> Vec<Self> {
        let child = |name: &str| super::find(children, Resource::DEPLOYMENT, name);
        let changed = latest.templates.iter().filter_map(|(name, digest)| {
            let former = good.and_then(|good| good.templates.get(name));
            (former != Some(digest)).then_some(Self {
                name,
                digest,
                has_fallback: former.is_some(),
                planned: planned.get(name)?,
                present: child(name),
                trial: child(&trial::name(name)),
            })
        });
        changed.collect()
    }

    /// Where an autoscaler or the activator chooses the count, it is the present one.
    pub(super) fn replicas(&self) -> u64 {
        let of = |deployment: &Value| deployment["spec"]["replicas"].as_u64();
        let was_on_demand = self.present.is_some_and(is_on_demand);
        let stated = of(self.planned).filter(|_| !(was_on_demand && is_on_demand(self.planned)));
        stated.or(self.present.and_then(of)).unwrap_or(1)
    }

    /// A trial would then take the room that a serving pod needs.
    pub(super) fn is_over_quota(&self) -> bool {
        let conditions = self.present.map_or(&[][..], |it| items(it, "/status/conditions"));
        conditions.iter().any(|condition| {
            condition["type"] == "ReplicaFailure"
                && text(condition, "/message").contains("exceeded quota")
        })
    }

    /// It was just restored and has no pods to keep, or a new quota refuses pods without limits.
    fn cannot_wait(&self) -> bool {
        self.present.is_none_or(|present| {
            let mut conditions = items(present, "/status/conditions").iter();
            conditions.any(|it| text(it, "/message").contains("must specify limits."))
        })
    }

    fn changes_selector(&self) -> bool {
        let labels = |deployment: &'a Value| &deployment["spec"]["selector"]["matchLabels"];
        self.present.is_some_and(|present| labels(present) != labels(self.planned))
    }

    fn is_exclusive(&self) -> bool {
        let strategy = &self.planned["spec"]["strategy"];
        let surge = &strategy["rollingUpdate"]["maxSurge"];
        strategy["type"] == "Recreate" || *surge == 0 || *surge == "0%"
    }

    fn is_latest(&self, pod_or_template: &Value) -> bool {
        pod_or_template["metadata"]["annotations"][TEMPLATE] == self.digest
    }

    fn is_short_of_pods(&self, pods: &[&Value]) -> bool {
        let is_own = |pod: &Value| Key::workload_of(pod).is_some_and(|key| key.name == self.name);
        let serving =
            pods.iter().filter(|pod| is_own(pod) && !self.is_latest(pod) && is_ready(pod));
        (serving.count() as u64) < self.replicas()
    }

    /// The Deployment that is making pods of the latest revision, if one is by now.
    fn runner(&self) -> Option<&'a Value> {
        let runs_it = |deployment: &&Value| self.is_latest(&deployment["spec"]["template"]);
        self.present.into_iter().chain(self.trial).find(runs_it)
    }
}

/// Why the latest revision's pods are not ready. Of several causes, the gravest is given.
pub(super) fn cause<'a>(
    changed: &[Changed<'_>],
    world: &'a World<'_>,
) -> Result<Option<&'a Cause>, Need> {
    let mut causes = Vec::new();
    for runner in changed.iter().filter_map(Changed::runner) {
        if let Health::Failing(cause) = world.health(&Resource::DEPLOYMENT.key_of(runner))? {
            causes.push(cause);
        }
    }
    Ok(causes.into_iter().max_by_key(|cause| (cause.is_certain, !cause.clears_by_itself)))
}

pub(super) fn situation<'a>(
    latest: &Record,
    changed: &[Changed<'_>],
    world: &'a World<'_>,
) -> Result<Situation<'a>, Need> {
    let family = world.family()?.iter();
    let pods: Vec<_> = family.filter(|member| member["kind"] == Resource::POD.kind).collect();
    let has_ready = |it: &Changed<'_>| pods.iter().any(|pod| it.is_latest(pod) && is_ready(pod));
    // One that is meant to have no pods cannot hold up the others.
    let is_unused = |it: &Changed<'_>| it.replicas() == 0 && !is_on_demand(it.planned);
    let is_proven = changed.iter().all(|it| has_ready(it) || is_unused(it))
        && (changed.is_empty() || changed.iter().any(has_ready));

    let replacing = || changed.iter().filter(|it| it.has_fallback);
    let mut now = Situation {
        is_proven,
        has_fallback: replacing().next().is_some(),
        is_upgrade: latest.change == Change::Upgrade,
        is_exclusive: replacing().any(Changed::is_exclusive),
        replaces_deployment: replacing().any(Changed::changes_selector),
        is_on_demand: replacing().any(|it| is_on_demand(it.planned)),
        is_stopped: replacing().all(|it| it.replicas() == 0),
        is_asleep: replacing().any(|it| it.replicas() == 0 && is_on_demand(it.planned)),
        has_pods: replacing().any(|it| pods.iter().any(|pod| it.is_latest(pod))),
        is_short_of_pods: replacing().any(|it| it.is_short_of_pods(&pods)),
        is_stalled: is_stalled(world.parent),
        ..Situation::default()
    };
    if now.has_fallback && !now.is_proven {
        match latest.phase {
            Phase::Pending => {
                let cannot_wait = replacing().any(Changed::cannot_wait);
                now.has_turn = !now.is_stopped && (cannot_wait || world.upgrade_turn()?);
            }
            _ => now.cause = cause(changed, world)?,
        }
    }
    Ok(now)
}

/// Whether each Deployment of a revision has a ready pod of it.
pub(super) fn has_ready_pods(revision: &Record, world: &World<'_>) -> Result<bool, Need> {
    let family = world.family()?;
    Ok(revision.templates.values().all(|digest| {
        family.iter().any(|it| it["metadata"]["annotations"][TEMPLATE] == *digest && is_ready(it))
    }))
}

fn is_stalled(parent: &Value) -> bool {
    parent["status"]["observedGeneration"] == parent["metadata"]["generation"]
        && is_true(parent, "Stalled")
}

fn is_ready(pod: &Value) -> bool {
    !is_ending(pod) && is_true(pod, "Ready")
}
