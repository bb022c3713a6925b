//! One look at one object of any served kind: observe, plan, apply, report.

use std::time::Duration;

use candor_api::{Code, Problem, Settings};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::apply::{Applier, Setback, is_ending};
use crate::context::Context;
use crate::fields::{release, without_function_owner};
use crate::health::{WHILE_PROGRESSING, WHILE_STALLED};
use crate::json::fill;
use crate::key::{Key, Resource};
use crate::plan::{Answers, Cause, Need, Plan, Planner, World};
use crate::queue::Next;
use crate::revisions::{Turn, is_lack_of_room};
use crate::server::ApiError;
use crate::status::{Health, Outcome, notices, status};
use crate::{health, kinds, model_files, scale, stall};

const MOST_PROBLEMS: usize = 10;

/// An error here is one that could not be put in the object's status.
pub(crate) async fn reconcile(
    context: &Context,
    settings: &Settings,
    key: &Key,
) -> Result<Next, ApiError> {
    let cached = context.cache().get(key);
    let Some(parent) = cached.map(|live| live.object) else {
        context.resolver().forget(key);
        context.upgrades().note(key, Turn::Unneeded, false);
        model_files::delete(context, key).await?;
        context.cache().subscribe(key, Vec::new());
        return Ok(Next::OnNews);
    };
    if is_ending(&parent) {
        // The garbage collector removes the children.
        context.amend(key, parent, release).await?;
        return Ok(Next::OnNews);
    }

    let plan = plan(context, settings, key, &scale::in_effect(&parent)).await;
    if plan.deletes_parent {
        context.delete(key, &parent).await?;
        return Ok(Next::After(Duration::ZERO));
    }
    let mut applier = Applier::new(context, key, &parent);
    let enacted = async {
        applier.carry_out(&plan).await?;
        let health = match (&plan.obstacle, &plan.awaited) {
            (Some(cause), _) => Health::Failing(cause.clone()),
            (None, Some(awaited)) => Health::Progressing(awaited.clone()),
            (None, None) => plan.rollout.beside(health::assess(context, &applier.children).await),
        };
        applier.prune(&plan, health == Health::Ready).await?;
        amend_parent(context, key, &parent).await?;
        Ok::<_, Setback>(health)
    };
    let (next, is_applied, health) = match enacted.await {
        Ok(_) if applier.has_moved_on => return Ok(Next::After(Duration::ZERO)),
        Ok(health) => (next_look(&plan, &health), plan.obstacle.is_none(), health),
        Err(setback) if setback.is_conflict() => return Ok(Next::Retry),
        Err(setback) => (Next::Retry, false, Health::Failing(setback.cause())),
    };
    let is_rolling = match &health {
        Health::Ready => false,
        Health::Progressing(_) => true,
        Health::Failing(cause) => !is_lack_of_room(cause.code),
    };
    context.upgrades().note(key, plan.rollout.turn, is_rolling);
    let stall = stall::judge(&parent, &plan.status, &health, Timestamp::now());
    let next = match (next, stall.due_in) {
        (Next::OnNews, Some(due_in)) => Next::After(due_in),
        (Next::After(pause), Some(due_in)) => Next::After(pause.min(due_in)),
        (next, _) => next,
    };
    let mut description =
        kinds::describe(key.resource, &health, stall.holds, is_applied, &applier.children);
    description.fields[scale::STATED] = scale::stated(&parent);
    fill(&mut description.fields, Value::Object(plan.status));
    let Plan { warnings, conditions, .. } = plan;
    let outcome =
        Outcome { health, stall, description, conditions, warnings, records: applier.records };
    report(context, key, &parent, outcome).await?;
    Ok(next)
}

fn next_look(plan: &Plan, health: &Health) -> Next {
    let poll = match health {
        Health::Ready => None,
        Health::Failing(Cause {
            code: Code::ApiError | Code::PermissionMissing | Code::BindingDangling,
            ..
        }) => return Next::Retry,
        // The planner's own causes change only with what it reads.
        Health::Failing(_) if plan.obstacle.is_some() => None,
        // `deploy` waits only so long for a Secret that was just made to be noticed.
        Health::Failing(Cause { code: Code::ConfigMissing, .. }) => Some(WHILE_PROGRESSING),
        Health::Failing(cause) if !cause.clears_by_itself => Some(WHILE_STALLED),
        Health::Failing(_) | Health::Progressing(_) => Some(WHILE_PROGRESSING),
    };
    poll.into_iter().chain(plan.look_again).min().map_or(Next::OnNews, Next::After)
}

async fn plan(context: &Context, settings: &Settings, key: &Key, parent: &Value) -> Plan {
    let decoded = candor_api::decode(parent);
    let (errors, warnings): (Vec<_>, Vec<_>) =
        decoded.problems.iter().partition(|problem| problem.is_error());
    let planned = match decoded.object {
        Some(object) => {
            let planner = kinds::planner(object);
            match observe(context, settings, key, parent, &*planner).await {
                (world, None) => consult(context, key, &*planner, world).await,
                (_, Some(unread)) => Err(unread),
            }
        }
        None => Err(invalid(&errors)),
    };
    let mut plan = match planned {
        Ok(plan) => plan,
        Err(cause) => {
            let planner = kinds::fallback(key, parent);
            let (world, _also_unread) = observe(context, settings, key, parent, &*planner).await;
            let uninformed = planner.plan(&world);
            let plan = consult(context, key, &*planner, world).await.unwrap_or(uninformed);
            Plan { obstacle: Some(cause), ..plan }
        }
    };
    kinds::scaling::share_replicas(&mut plan, |key| context.cache().get(key).map(|it| it.object));
    plan.warnings.extend(warnings.iter().map(ToString::to_string).chain(stall::warning(parent)));
    plan
}

/// Runs a planner until it has all that it needs.
async fn consult(
    context: &Context,
    parent: &Key,
    planner: &dyn Planner,
    mut world: World<'_>,
) -> Result<Plan, Cause> {
    loop {
        let mut plan = planner.plan(&world);
        let Answers {
            children, family, fresh, fresh_pods, diagnoses, health, upgrade_turn, ..
        } = &mut world.answers;
        match plan.need.take() {
            None => return Ok(plan),
            Some(Need::Children) => *children = Some(owned(context, parent, false)?),
            Some(Need::Family) => *family = Some(owned(context, parent, true)?),
            Some(Need::UpgradeTurn) => *upgrade_turn = Some(context.upgrades().take_turn(parent)),
            Some(Need::Health(key)) => {
                let deployment = Vec::from_iter(context.cache().get(&key).map(|live| live.object));
                health.insert(key, health::assess(context, &deployment).await);
            }
            Some(Need::Fresh(key)) => {
                let object = context.server.get(&key).await.map_err(|error| error.cause())?;
                fresh.insert(key, object);
            }
            Some(Need::FreshPods(labels)) => {
                let selector = ("labelSelector", labels.as_str());
                let pods = context.server.list(Resource::POD, &parent.namespace, selector).await;
                fresh_pods.insert(labels, pods.map_err(|error| error.cause())?);
            }
            Some(Need::Diagnosis(key)) => {
                let report = health::examine(context, &key).await?;
                diagnoses.insert(key, report);
            }
        }
    }
}

fn owned(context: &Context, parent: &Key, with_pods: bool) -> Result<Vec<Value>, Cause> {
    let cache = context.cache();
    cache.check_listed(match parent.resource {
        Resource::DEPLOYMENT_CONFIG => Resource::REPLICATION_CONTROLLER,
        _ => Resource::REVISION,
    })?;
    if with_pods {
        cache.check_listed(Resource::POD)?;
    }
    let pods = |child| cache.owned_by(child).filter(move |_| with_pods);
    let keys = cache.owned_by(parent).flat_map(|child| pods(child).chain([child]));
    Ok(keys.filter_map(|key| cache.get(key)).map(|live| live.object).collect())
}

fn invalid(errors: &[&Problem]) -> Cause {
    let mistakes: Vec<_> = errors.iter().take(MOST_PROBLEMS).map(ToString::to_string).collect();
    Cause::lasting(
        Code::InvalidSpec,
        mistakes.join(". "),
        "correct the manifest; `candor check FILE` shows the lines",
    )
}

/// Reads what a planner asks for, and gives the cause of the first read that failed.
async fn observe<'a>(
    context: &'a Context,
    settings: &'a Settings,
    parent: &Key,
    object: &'a Value,
    planner: &dyn Planner,
) -> (World<'a>, Option<Cause>) {
    let reads = planner.reads();
    context.cache().subscribe(parent, reads.clone());
    let (mut world, mut unread) =
        (World::new(&context.image, settings, object, Timestamp::now()), None);
    for key in reads {
        match read(context, &key).await {
            Ok(objects) => drop(world.observed.insert(key, objects)),
            Err(cause) => unread = unread.or(Some(cause)),
        }
    }
    world.answers.lookups = context.resolver().answers(parent, planner.lookups(&world), settings);
    (world, unread)
}

async fn read(context: &Context, key: &Key) -> Result<Vec<Value>, Cause> {
    context.cache().check_listed(key.resource)?;
    if key.name.is_empty() {
        let cache = context.cache();
        let all = cache.keys(key.resource, Some(&key.namespace)).filter_map(|key| cache.get(key));
        return Ok(all.map(|live| live.object).collect());
    }
    let live = context.look_up(key).await.map_err(|error| error.cause())?;
    Ok(live.map(|live| live.object).into_iter().collect())
}

/// Drops Kubeless's finalizer from the object itself, and a trigger's owner.
async fn amend_parent(context: &Context, key: &Key, parent: &Value) -> Result<(), ApiError> {
    let parent = context.amend(key, parent.clone(), release).await?;
    let has_autoscaler = context.cache().is_autoscaled(key);
    let parent = context.amend(key, parent, |it| scale::repair(it, has_autoscaler)).await?;
    context.amend(key, parent, without_function_owner).await.map(drop)
}

async fn report(
    context: &Context,
    key: &Key,
    parent: &Value,
    outcome: Outcome,
) -> Result<(), ApiError> {
    let status = status(parent, outcome, Timestamp::now());
    let earlier = &parent["status"];
    // A field that another controller keeps in the status is no difference of ours.
    let is_unchanged = |field: &str| status[field] == earlier[field];
    let mut fields =
        status.as_object().into_iter().flat_map(|status| status.keys().map(String::as_str));
    if fields.all(is_unchanged)
        && ["warnings", "asleep", kinds::trigger::BOUND, "cause", scale::STATED, "evidence"]
            .into_iter()
            .all(is_unchanged)
    {
        return Ok(());
    }
    let object = json!({
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        // The uid keeps this status off a later object of the same name.
        "metadata": {"name": key.name, "namespace": key.namespace, "uid": parent["metadata"]["uid"]},
        "status": status,
    });
    context.apply_status(key, &object).await?;
    for notice in notices(earlier, &status) {
        context.tell(key, parent, notice).await;
    }
    Ok(())
}
