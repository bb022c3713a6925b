//! A DeploymentConfig: a ReplicationController for each revision, and the rollouts between them.
//!
//! `triggers` says whether a new revision is due. `machine` decides how the latest one advances,
//! from a `state` that is all in the cluster. This module puts the two in the loop's terms.

mod account;
mod decision;
mod digests;
mod machine;
mod pace;
mod prospect;
mod revision;
#[cfg(test)]
mod simulation;
mod state;
mod tasks;
mod template;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod trigger_tests;
mod triggers;
mod unplanned;
mod words;

use std::collections::BTreeMap;
use std::time::Duration;

use candor_api::revision::{POD_FOR, Phase, Step};
use candor_api::rollout::{DeploymentConfigSpec, Strategy};
use candor_api::{DeploymentConfig, LastWords};
use candor_why::Report;
use serde_json::{Value, json};

use self::decision::{Action, Decision, Verdict, Wait};
use self::machine::decide;
use self::revision::Controller;
use self::state::{Prospect, State, stage};
use self::triggers::{Outlook, Triggers};
pub(super) use self::unplanned::Unplanned;
use crate::apply::{is_ending, owner_reference};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, Child, Need, Plan, Planner, Wish, World};

impl Planner for DeploymentConfig {
    fn reads(&self) -> Vec<Key> {
        self.spec.image_triggers().map(|trigger| triggers::stream_key(self, trigger.from)).collect()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        Scene::new(self, world).and_then(|scene| scene.plan()).unwrap_or_else(Plan::needing)
    }
}

struct Scene<'a> {
    config: &'a DeploymentConfig,
    world: &'a World<'a>,
    /// The oldest first.
    revisions: Vec<Controller<'a>>,
    /// Those of the revisions, and those of their tasks.
    pods: Vec<&'a Value>,
}

impl<'a> Scene<'a> {
    fn new(config: &'a DeploymentConfig, world: &'a World<'a>) -> Result<Self, Need> {
        let family = world.family()?;
        // What an earlier config of this name owned is the garbage collector's.
        let is_ours = |object: &&Value| {
            let mut owners = items(object, "/metadata/ownerReferences").iter();
            owners.all(|owner| {
                owner["kind"] != Resource::DEPLOYMENT_CONFIG.kind
                    || owner["uid"] == world.parent["metadata"]["uid"]
            })
        };
        let family = family.iter().filter(is_ours);
        let mut revisions: Vec<_> =
            family.clone().filter_map(|it| Controller::of(config.name(), it)).collect();
        revisions.sort_by_key(|revision| revision.number);
        let pods = family.filter(|it| it["kind"] == Resource::POD.kind).collect();
        let mut scene = Self { config, world, revisions, pods };
        scene.confirm_task()?;
        Ok(scene)
    }

    /// A task that has vanished fails its rollout, which must not rest on the cache's word.
    fn confirm_task(&mut self) -> Result<(), Need> {
        let Some(latest) = self.revisions.last() else { return Ok(()) };
        let record = latest.record();
        let step = record.step.filter(|_| record.phase == Phase::Running && record.is_launched);
        let key = step.map(|step| self.task_key(latest.number, step));
        if let Some(key) = key.filter(|key| self.pod(key).is_none()) {
            self.pods.extend(self.world.fresh(&key)?);
        }
        Ok(())
    }

    fn pod(&self, key: &Key) -> Option<&'a Value> {
        self.pods.iter().copied().find(|pod| text(pod, "/metadata/name") == key.name)
    }

    /// Those of a revision itself, less any that are leaving.
    fn pods_of(&self, revision: Controller<'_>) -> Vec<&'a Value> {
        let is_own = |pod: &&Value| {
            let labels = &pod["metadata"]["labels"];
            labels["deployment"] == revision.name() && labels[POD_FOR].is_null()
        };
        let pods = self.pods.iter().copied().filter(is_own);
        pods.filter(|pod| !is_ending(pod) && tasks::end(pod).is_none()).collect()
    }

    /// A manifest without `replicas` leaves the count to whoever scales it.
    fn replicas(&self) -> i32 {
        let present = || self.revisions.last().map_or(1, |latest| latest.record().wanted);
        self.config.spec.replicas.unwrap_or_else(present)
    }

    fn plan(&self) -> Result<Plan, Need> {
        let parent = self.world.parent;
        let made_from = self.revisions.last().and_then(|latest| latest.spec());
        let triggers = Triggers::read(self.config, self.world, &self.revisions);
        let observed_tags = json!(triggers.observed_tags());
        let mut plan = self.advance(made_from.as_ref(), &triggers.outlook(made_from.as_ref()))?;
        let inherited = triggers::inherited_generation(parent);
        plan.status.insert("inheritedGeneration".to_owned(), json!(inherited));
        plan.status.insert("observedTags".to_owned(), observed_tags);
        // An autoscaler cannot read the scale subresource while the field is absent.
        if self.config.spec.replicas.is_none() {
            let wish = Wish::Fill(json!({
                "metadata": {"resourceVersion": parent["metadata"]["resourceVersion"]},
                "spec": {"replicas": self.replicas()},
            }));
            plan.children.push(Child { key: Resource::DEPLOYMENT_CONFIG.key_of(parent), wish });
        }
        Ok(plan)
    }

    /// `made_from` is the spec of the latest revision.
    fn advance(
        &self,
        made_from: Option<&DeploymentConfigSpec>,
        outlook: &Outlook,
    ) -> Result<Plan, Need> {
        let spec = &self.config.spec;
        let mut state = State {
            now: self.world.now.as_second(),
            replicas: self.replicas(),
            is_paused: spec.paused,
            is_test: spec.test,
            history_limit: spec.history_limit(),
            strategy: &made_from.unwrap_or(spec).strategy,
            revisions: self.revisions.iter().map(|it| it.read(&self.pods)).collect(),
            prospect: Prospect::Open,
        };
        let mut decision = decide(&state);
        if decision.needs_fresh_pods(&state) {
            let pods = self.world.fresh_pods(format!("deploymentconfig={}", self.config.name()))?;
            let pods: Vec<_> = pods.iter().collect();
            for (revision, controller) in state.revisions.iter_mut().zip(&self.revisions) {
                revision.pods = controller.read(&pods).pods;
            }
            decision = decide(&state);
        }
        let is_idle = decision.actions.is_empty() && !matches!(outlook, Outlook::Due(_));
        let diagnosis = self.diagnosis(decision.wait.filter(|_| is_idle))?;
        state.prospect = diagnosis.map_or(Prospect::Open, |it| self.prospect(decision.wait, it));
        if state.prospect != Prospect::Open {
            decision = decide(&state);
        }

        let mut plan = self.account(&state, outlook, &decision, diagnosis);
        let alarm = decision.alarm.map(|alarm| Duration::from_secs(alarm.abs_diff(state.now)));
        plan.look_again = plan.look_again.into_iter().chain(alarm).min();
        plan.children = self.adoptions()?;
        if !plan.children.is_empty() {
            return Ok(plan);
        }
        if let Outlook::Due(due) = outlook {
            // The revisions in service are tended first, since the new one may be refused for ever.
            decision.actions.retain(|action| !matches!(action, Action::Launch(_)));
            plan.children = self.children(state.strategy, &decision)?;
            let wish = Wish::Create(revision::controller(self.config, due, state.replicas));
            plan.children.push(Child { key: self.revision_key(due.number), wish });
        } else {
            plan.children = self.children(state.strategy, &decision)?;
        }
        // Any other write would outdate the version that a pin rests on.
        if plan.children.is_empty() {
            let hold = |it: &Controller<'_>| digests::hold(*it, &self.pods_of(*it));
            plan.children.extend(self.revisions.iter().filter_map(hold));
        }
        Ok(plan)
    }

    fn prospect(&self, wait: Option<Wait>, diagnosis: &Report) -> Prospect {
        let Some(&latest) = self.revisions.last() else { return Prospect::Open };
        let cause = diagnosis.findings.first().map(Cause::from);
        let waiting = self.world.now.as_second() - latest.record().progressed;
        match wait {
            Some(Wait::NewPods { revision, .. }) if revision == latest.number => {
                prospect::of_pods(cause.as_ref(), self.pods_of(latest).into_iter(), waiting)
            }
            Some(Wait::Task(step)) => self
                .pod(&self.task_key(latest.number, step))
                .map_or(Prospect::Open, |pod| prospect::of_task(cause.as_ref(), pod, waiting)),
            _ => Prospect::Open,
        }
    }

    fn diagnosis(&self, wait: Option<Wait>) -> Result<Option<&'a Report>, Need> {
        let latest = self.revisions.last().map_or(0, |latest| latest.number);
        let suspect = match wait {
            None => return Ok(None),
            Some(Wait::Task(step)) => self.task_key(latest, step),
            Some(Wait::Leftover(number, step)) => self.task_key(number, step),
            Some(Wait::NewPods { revision, .. }) => self.revision_key(revision),
            Some(Wait::OldPods(number)) => {
                let name = revision::name(self.config.name(), number);
                let mut leaving = self.pods.iter().filter(|pod| is_ending(pod));
                match leaving.find(|pod| pod["metadata"]["labels"]["deployment"] == name) {
                    Some(pod) => Resource::POD.key_of(pod),
                    None => return Ok(None),
                }
            }
        };
        let exists = suspect.resource != Resource::POD || self.pod(&suspect).is_some();
        exists.then(|| self.world.diagnosis(&suspect)).transpose()
    }

    /// Revisions lose their owner in a restore from a backup, or when a config is deleted without them.
    fn adoptions(&self) -> Result<Vec<Child>, Need> {
        let is_orphan =
            |it: &&Controller<'_>| items(it.object, "/metadata/ownerReferences").is_empty();
        let (parent, mut adoptions) = (self.world.parent, Vec::new());
        for orphan in self.revisions.iter().filter(is_orphan) {
            // If it is this config that is being deleted, adopting them would doom them.
            let now = self.world.fresh(&Resource::DEPLOYMENT_CONFIG.key_of(parent))?;
            if now.is_some_and(|it| {
                !is_ending(it) && it["metadata"]["uid"] == parent["metadata"]["uid"]
            }) {
                let metadata = json!({
                    "resourceVersion": orphan.object["metadata"]["resourceVersion"],
                    "ownerReferences": [owner_reference(Resource::DEPLOYMENT_CONFIG, parent)],
                });
                let wish = Wish::Patch(json!({"metadata": metadata}));
                adoptions.push(Child { key: orphan.key(), wish });
            }
        }
        Ok(adoptions)
    }

    fn children(&self, strategy: &Strategy, decision: &Decision) -> Result<Vec<Child>, Need> {
        let Some(&latest) = self.revisions.last() else { return Ok(Vec::new()) };
        let numbered = |number| self.revisions.iter().find(|it| it.number == number);
        let mut children = Vec::new();
        for &action in &decision.actions {
            let patch = |number, record, failure: Option<LastWords>| {
                numbered(number)
                    .map(|it| (it.key(), Wish::Patch(it.patch(record, failure.as_ref()))))
            };
            match action {
                Action::Write(number, record) => children.extend(patch(number, record, None)),
                Action::Fail(number, record, verdict) => {
                    let failure = self.failure(strategy, number, verdict)?;
                    children.extend(patch(number, record, Some(failure)));
                }
                Action::Launch(step) => {
                    let wish = Wish::Create(tasks::pod(latest, strategy, step));
                    children.push((self.task_key(latest.number, step), wish));
                }
                Action::TagImages(step) => children.extend(self.tag(latest, strategy, step)?),
                Action::DeleteTask(number, step) => {
                    children.push((self.task_key(number, step), Wish::Absent));
                }
                Action::Prune(number) => children.push((self.revision_key(number), Wish::Absent)),
            }
        }
        let is_kept = |name: &str| {
            let mut kept = self.revisions.iter().filter(|it| it.name() == name);
            kept.any(|it| !decision.actions.contains(&Action::Prune(it.number)))
        };
        let is_stray = |pod: &&&Value| {
            !is_ending(pod)
                && pod["metadata"]["labels"][POD_FOR].as_str().is_some_and(|it| !is_kept(it))
        };
        let strays = self.pods.iter().filter(is_stray);
        children.extend(strays.map(|pod| (Resource::POD.key_of(pod), Wish::Absent)));
        Ok(children.into_iter().map(|(key, wish)| Child { key, wish }).collect())
    }

    fn failure(
        &self,
        strategy: &Strategy,
        number: i64,
        verdict: Verdict,
    ) -> Result<LastWords, Need> {
        let diagnosis = self.diagnosis(match verdict {
            Verdict::TaskFailed(step) => Some(Wait::Task(step)),
            Verdict::Hopeless(wait) | Verdict::NoProgress(wait) | Verdict::PastDeadline(wait) => {
                Some(wait)
            }
            Verdict::Cancelled | Verdict::Superseded | Verdict::TaskLost(_) => None,
        })?;
        let ready = &self.world.parent["status"]["conditions"][0];
        let refusal =
            text(ready, "/reason").parse().ok().zip(text(ready, "/message").rsplit_once("; fix: "));
        let refusal = refusal.map(|(code, (summary, fix))| LastWords {
            code,
            summary: summary.to_owned(),
            evidence: Vec::new(),
            fix: fix.to_owned(),
        });
        Ok(words::failure(self.config, strategy, (number, verdict), diagnosis, refusal))
    }

    /// The streams are not children: they outlive the config.
    fn tag(
        &self,
        latest: Controller<'_>,
        strategy: &Strategy,
        step: Step,
    ) -> Result<Vec<(Key, Wish)>, Need> {
        let hook = stage(step).and_then(|stage| strategy.hook(stage));
        let mut streams = BTreeMap::new();
        for (tag, image) in hook.into_iter().flat_map(|hook| tasks::tags(latest, hook)) {
            let key = super::key(Resource::IMAGE_STREAM, &self.config.metadata, tag.stream);
            let live = self.world.fresh(&key)?;
            let written = live.map(|live| items(live, "/spec/tags").to_vec()).unwrap_or_default();
            let (_, tags) = streams.entry(key).or_insert((live, written));
            *tags = tasks::retagged(tags, tag.tag, image);
        }
        let wish = |live: Option<&Value>, tags| match live {
            None => Wish::CreateUnowned(json!({"spec": {"tags": tags}})),
            Some(live) => Wish::Patch(json!({
                "metadata": {"resourceVersion": live["metadata"]["resourceVersion"]},
                "spec": {"tags": tags},
            })),
        };
        Ok(streams.into_iter().map(|(key, (live, tags))| (key, wish(live, tags))).collect())
    }

    fn revision_key(&self, number: i64) -> Key {
        let name = revision::name(self.config.name(), number);
        super::key(Resource::REPLICATION_CONTROLLER, &self.config.metadata, &name)
    }

    fn task_key(&self, number: i64, step: Step) -> Key {
        let name = tasks::pod_name(&revision::name(self.config.name(), number), step);
        super::key(Resource::POD, &self.config.metadata, &name)
    }
}
