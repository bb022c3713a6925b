//! Revisions of functions and models. The last good one serves until a new one has had a ready pod.
//!
//! A kind's planner plans the children that its manifest asks for, and then calls [`roll_out`].
//! That records them as a revision, and puts the last good revision's pods back into the plan for
//! as long as `phase` says so. It does no I/O.

mod history;
mod images;
mod observe;
mod phase;
#[cfg(test)]
mod simulation;
mod snapshot;
mod trial;
mod upgrades;

use std::collections::BTreeMap;

use candor_api::Kind;
use candor_api::history::{Change, Failure, Phase, Pods, Record, StoredField};
use serde_json::{Value, json};

use self::history::History;
use self::observe::Changed;
pub(crate) use self::phase::is_lack_of_room;
use self::snapshot::{Draft, pods_of};
pub(crate) use self::trial::is_trial;
pub(crate) use self::upgrades::{Turn, Upgrades};
use crate::key::{Key, Resource, items, text};
use crate::plan::{Cause, Child, Need, Plan, Wish, World};
use crate::status::{Health, LONGEST_MESSAGE, clipped};

const LONGEST_EVIDENCE: usize = 512;

/// What a kind tells of its manifest.
pub(crate) struct Workload {
    pub(crate) kind: Kind,
    /// The Deployments whose pods make up a revision.
    pub(crate) deployments: Vec<String>,
    /// The fields of the spec that a planned ConfigMap holds for good.
    pub(crate) stored: BTreeMap<String, StoredField>,
}

/// What the loop must know of the latest revision.
#[derive(Debug, Default)]
pub(crate) struct Rollout {
    /// Its health, where the serving Deployments do not show it.
    pub(crate) health: Option<Health>,
    /// The Deployments get a revision that has to start before it is known to work.
    pub(crate) is_unproven: bool,
    pub(crate) turn: Turn,
    /// It has yet to run well on this Candor.
    pub(crate) is_upgrading: bool,
    /// The Deployments that run the last good revision in place of an edit.
    pub(crate) held_back: Vec<String>,
}

impl Rollout {
    /// The workload's health, given that of the Deployments that serve. Trouble with those comes
    /// first, unless it is the held-back revision's own, whose last pod may still be leaving.
    pub(crate) fn beside(&self, serving: Health) -> Health {
        match (&serving, &self.health) {
            (Health::Failing(own), Some(held @ Health::Failing(cause)))
                if own.code == cause.code =>
            {
                held.clone()
            }
            (Health::Failing(_), _) | (_, None) => serving,
            (_, Some(held)) => held.clone(),
        }
    }
}

pub(crate) fn roll_out(
    mut plan: Plan,
    workload: Workload,
    world: &World<'_>,
) -> Result<Plan, Need> {
    let Workload { kind, deployments, stored } = workload;
    let children = world.children()?;
    let planned = deployments.into_iter().filter_map(|name| {
        let body = plan.body(Resource::DEPLOYMENT, &name)?.clone();
        Some((name, body))
    });
    let planned: BTreeMap<_, _> = planned.collect();
    let pods = planned.iter().map(|(name, body)| (name.clone(), pods_of(body))).collect();
    let draft = Draft::wanted(kind, world.parent, stored, pods);
    let wanted = draft.snapshot.deployments.clone();

    let mut history = History::read(kind, world.parent, children);
    let mut latest = record(&mut history, draft, world)?;
    let good = history.last_good().cloned();
    let unchanged = latest.clone();
    let changed = Changed::all(&unchanged, good.as_ref().map(|it| &it.record), &planned, children);
    let cause = advance(&mut latest, &changed, world)?;
    history.update_latest(latest.clone());
    let number = history.latest().map_or(0, |latest| latest.number);

    set_pods(&mut plan, &wanted);
    plan.rollout.turn = turn(&latest, &changed);
    plan.rollout.is_upgrading = latest.change == Change::Upgrade && latest.phase != Phase::Complete;
    plan.rollout.is_unproven = latest.phase == Phase::Progressing;
    if let Some(good) = good.filter(|_| latest.phase != Phase::Complete) {
        keep_what_serves(&mut plan, &good.record, children);
        if phase::is_held_back(latest.phase) {
            match good.deployments(world)? {
                Ok(deployments) => set_pods(&mut plan, &deployments),
                Err(cause) => return Ok(Plan::blocked(cause)),
            }
            let is_edited = |it: &&Changed<'_>| it.has_fallback && latest.change != Change::Upgrade;
            plan.rollout.held_back =
                changed.iter().filter(is_edited).map(|it| it.name.into()).collect();
            report(&mut plan, &latest, cause, [number, good.number]);
        }
    }
    plan_trials(&mut plan, latest.phase, &changed, &wanted, world)?;
    images::hold(&mut plan, &mut history, world)?;

    // A revision is stored before any of its pods is made.
    plan.children.splice(0..0, history.children());
    for name in history.config_maps() {
        let key = world.key(Resource::CONFIG_MAP, name);
        if plan.children.iter().all(|child| child.key != key) {
            plan.children.push(Child { key, wish: Wish::Keep });
        }
    }
    plan.status.insert("revision".into(), json!(number));
    plan.status.insert("lastGoodRevision".into(), json!(history.last_good().map(|it| it.number)));
    Ok(plan)
}

/// Adds the draft to the history unless it is the latest already, and gives the latest's record.
fn record(history: &mut History<'_>, draft: Draft, world: &World<'_>) -> Result<Record, Need> {
    if history.latest().is_none() {
        let names = draft.record.templates.keys();
        let keys: Vec<_> = names.map(|name| world.key(Resource::DEPLOYMENT, name)).collect();
        // Kubeless's and Seldon's Deployments lack the label by which the cache knows ours.
        let present = keys.iter().map(|key| world.fresh(key)).collect::<Result<Vec<_>, _>>()?;
        let is_own = |deployment: &&Value| {
            let parent = Key::parent_of(deployment);
            parent.is_some_and(|it| {
                it.resource.kind == draft.record.kind && it.name == draft.record.name
            })
        };
        let present: Vec<_> = present.into_iter().flatten().filter(is_own).collect();
        if let Some(Draft { record, snapshot }) = draft.adopted(world.parent, &present) {
            history.add(record, snapshot);
        }
    }
    let Draft { mut record, snapshot } = draft;
    let is_same = |it: &&Record| it.manifest == record.manifest && it.templates == record.templates;
    if let Some(latest) = history.latest().map(|latest| &latest.record).filter(is_same) {
        return Ok(latest.clone());
    }
    // An edit may come between a pod's readiness and our next look at it.
    if let Some(latest) = history.latest().map(|latest| latest.record.clone())
        && matches!(latest.phase, Phase::Progressing | Phase::Trial)
        && observe::has_ready_pods(&latest, world)?
    {
        history.update_latest(Record { phase: Phase::Complete, failure: None, ..latest });
    }
    let is_of_this_manifest = |good: &history::Revision| good.record.manifest == record.manifest;
    // A return to the good manifest from a bad edit is the user's doing, and waits for no turn.
    if history.last_good().is_some_and(is_of_this_manifest)
        && history.latest().is_some_and(is_of_this_manifest)
    {
        (record.change, record.phase) = (Change::Upgrade, Phase::Pending);
    }
    history.add(record.clone(), snapshot);
    Ok(record)
}

/// Moves the revision to its next phase, and gives the cause that its pods show now.
fn advance<'a>(
    latest: &mut Record,
    changed: &[Changed<'_>],
    world: &'a World<'_>,
) -> Result<Option<&'a Cause>, Need> {
    if matches!(latest.phase, Phase::Complete | Phase::Failed) {
        return Ok(None);
    }
    let now = observe::situation(latest, changed, world)?;
    let next = phase::next(latest.phase, now);
    // A cause's words change with each restart, and a settled object is not written.
    let is_news = |cause: &&Cause| {
        next != latest.phase || latest.failure.as_ref().is_none_or(|it| it.code != cause.code)
    };
    if next == Phase::Complete {
        latest.failure = None;
    } else if let Some(cause) = now.cause.filter(is_news).filter(|_| phase::is_held_back(next)) {
        latest.failure = Some(Failure {
            code: cause.code,
            message: clipped(&cause.message, LONGEST_MESSAGE),
            evidence: cause.evidence.iter().map(|line| clipped(line, LONGEST_EVIDENCE)).collect(),
        });
    }
    latest.phase = next;
    Ok(now.cause)
}

fn turn(latest: &Record, changed: &[Changed<'_>]) -> Turn {
    let lacks_room = latest.failure.as_ref().is_some_and(|it| phase::is_lack_of_room(it.code));
    let is_stopped = changed.iter().all(|it| it.replicas() == 0);
    match latest.phase {
        _ if latest.change != Change::Upgrade || lacks_room => Turn::Unneeded,
        Phase::Complete => Turn::Ending,
        Phase::Pending | Phase::Progressing | Phase::Trial
            if is_stopped && latest.failure.is_none() =>
        {
            Turn::Unneeded
        }
        Phase::Pending => Turn::Awaited,
        Phase::Progressing | Phase::Trial | Phase::Failed => Turn::Held,
    }
}

fn set_pods(plan: &mut Plan, deployments: &BTreeMap<String, Pods>) {
    for (name, Pods { selector, template }) in deployments {
        if let Some(body) = plan.body(Resource::DEPLOYMENT, name) {
            body["spec"]["selector"] = selector.clone();
            body["spec"]["template"] = template.clone();
        }
    }
}

/// Leaves alone the ConfigMaps that the good revision's pods read, and the Services that would no
/// longer lead to them.
fn keep_what_serves(plan: &mut Plan, good: &Record, children: &[Value]) {
    let targets = |service: &Value| {
        let ports = items(service, "/spec/ports").iter().map(|port| port["targetPort"].clone());
        (service["spec"]["selector"].clone(), ports.collect::<Vec<_>>())
    };
    for Child { key, wish } in &mut plan.children {
        let (Wish::Apply(body), Some(present)) = (&*wish, find(children, key.resource, &key.name))
        else {
            continue;
        };
        let serves = match key.resource {
            Resource::CONFIG_MAP => good.config_maps.contains(&key.name),
            Resource::SERVICE => targets(body) != targets(present),
            _ => false,
        };
        if serves {
            *wish = Wish::Keep;
        }
    }
}

/// Says how a revision that is held back is doing. An upgrade's trouble is only a warning, since
/// the manifest is being served.
fn report(plan: &mut Plan, latest: &Record, cause: Option<&Cause>, [number, good]: [i64; 2]) {
    let is_over = latest.phase == Phase::Failed;
    let remembered = latest.failure.clone().map(|Failure { code, message, evidence }| Cause {
        code,
        message,
        evidence,
        clears_by_itself: !is_over,
        is_certain: is_over,
    });
    let cause = cause.filter(|_| !is_over).cloned().or(remembered);
    if latest.phase == Phase::Trial {
        plan.look_within(crate::health::WHILE_PROGRESSING);
    }
    if latest.change == Change::Upgrade {
        plan.warnings.extend(latest.failure.as_ref().map(|failure| {
            format!("it stays at revision {good}, since its upgrade fails: {}", failure.message)
        }));
        return;
    }
    let state = if is_over { "has failed" } else { "is not ready" };
    let context = format!("revision {number} {state}, and revision {good} still serves");
    plan.rollout.health = match cause {
        Some(cause) => Some(Health::Failing(cause.noting(&context))),
        None => Some(Health::Progressing(context)),
    };
}

fn plan_trials(
    plan: &mut Plan,
    phase: Phase,
    changed: &[Changed<'_>],
    wanted: &BTreeMap<String, Pods>,
    world: &World<'_>,
) -> Result<(), Need> {
    let is_tried = |it: &&Changed<'_>| {
        let may_run = it.replicas() > 0 || crate::kinds::scaling::is_on_demand(it.planned);
        phase == Phase::Trial && it.has_fallback && may_run && !it.is_over_quota()
    };
    let mut trials = BTreeMap::new();
    // Named as absent, since a model prunes its Deployments only once it is ready.
    for present in world.children()?.iter().filter(|child| is_trial(child)) {
        trials.insert(text(present, "/metadata/name").to_owned(), Wish::Absent);
    }
    for it in changed.iter().filter(is_tried) {
        let wish = wanted.get(it.name).map(|pods| Wish::Apply(trial::deployment(it.planned, pods)));
        trials.extend(wish.map(|wish| (trial::name(it.name), wish)));
    }
    let child =
        |(name, wish): (String, _)| Child { key: world.key(Resource::DEPLOYMENT, &name), wish };
    plan.children.extend(trials.into_iter().map(child));
    Ok(())
}

pub(crate) fn find<'a>(children: &'a [Value], resource: Resource, name: &str) -> Option<&'a Value> {
    children.iter().find(|it| it["kind"] == resource.kind && it["metadata"]["name"] == name)
}
