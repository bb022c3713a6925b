//! What triggers share: ending with their function, and moving to a new Candor in their turn.

use serde_json::{Value, json};

use super::is_inherited;
use crate::fields::digest;
use crate::health::awaited;
use crate::key::{Key, Resource, items, text};
use crate::plan::{Need, Plan, World};
use crate::revisions::{Turn, find};

/// The field of a trigger's status that names the function which it has been seen with.
pub(crate) const BOUND: &str = "function";
/// A digest of all that the child was planned from, other than Candor and the cluster.
const INPUTS: &str = "candor.run/inputs";

/// Has a trigger deleted once its function is.
///
/// An owner reference would do that too, but the garbage collector deletes a restored object whose
/// owner has a new uid. A status is not restored, so such a trigger waits for its function.
pub(super) fn bind(plan: &mut Plan, function: &Key, world: &World<'_>) -> Result<(), Need> {
    if world.get(function).is_none() {
        let service = world.get(&world.key(Resource::SERVICE, &function.name));
        // The function was deleted with `--cascade=orphan`.
        let is_orphaned = service.is_some_and(|it| Key::parent_of(it).is_none());
        if is_orphaned || world.parent["status"][BOUND] != function.name {
            return Ok(());
        }
        plan.deletes_parent = world.fresh(function)?.is_none();
    }
    plan.status.insert(BOUND.into(), json!(function.name));
    Ok(())
}

/// Keeps a consumer's pods on the earlier Candor until it has a turn, as a function does.
pub(super) fn pace_consumer(
    plan: &mut Plan,
    name: &str,
    inputs: &Value,
    world: &World<'_>,
) -> Result<(), Need> {
    const TEMPLATE: &str = "/spec/template";
    plan.rollout.turn = Turn::Ending;
    let present = outdated(plan, (Resource::DEPLOYMENT, name, TEMPLATE), inputs, world)?;
    // One that is failing already has nothing to lose, and would keep its turn for no reason.
    let working = present.filter(|it| it["status"]["availableReplicas"].as_i64() > Some(0));
    if let Some(present) = working
        && !world.upgrade_turn()?
    {
        plan.rollout.turn = Turn::Awaited;
        hold(plan, (Resource::DEPLOYMENT, name, TEMPLATE), present);
    }
    Ok(())
}

/// Keeps a schedule's pods on the earlier Candor until its function runs the new one. It has no
/// pod between its runs, by which to try that itself.
pub(super) fn pace_schedule(
    plan: &mut Plan,
    name: &str,
    inputs: &Value,
    function: Option<&Value>,
    world: &World<'_>,
) -> Result<(), Need> {
    let place = (Resource::CRON_JOB, name, "/spec/jobTemplate/spec/template");
    let Some(present) = outdated(plan, place, inputs, world)? else { return Ok(()) };
    let may_go = match function.and_then(|it| Some((it, candor_in(&it["spec"]["template"])?))) {
        Some((function, image)) => image == world.image && awaited(function).is_none(),
        // An image of its own proves nothing, so this only stops with the rest of the upgrade.
        None if world.upgrade_turn()? => true,
        None => {
            plan.rollout.turn = Turn::Awaited;
            false
        }
    };
    if !may_go {
        hold(plan, place, present);
    }
    Ok(())
}

/// A child's kind and name, and the pointer to its pod template.
type Place<'a> = (Resource, &'a str, &'a str);

/// The child as it is, if it runs another Candor and nobody has edited what it is made from.
fn outdated<'a>(
    plan: &mut Plan,
    (resource, name, template): Place<'_>,
    inputs: &Value,
    world: &'a World<'_>,
) -> Result<Option<&'a Value>, Need> {
    let (parent, metadata) = (world.parent, &world.parent["metadata"]);
    let [labels, annotations] = ["labels", "annotations"].map(|field| {
        let pairs = metadata[field].as_object().into_iter().flatten();
        Vec::from_iter(pairs.filter(|(key, _)| is_inherited(key)))
    });
    let inputs = digest(&json!([parent["spec"], labels, annotations, inputs]));
    if let Some(body) = plan.body(resource, name) {
        body["metadata"]["annotations"][INPUTS] = json!(inputs);
    }
    let is_unedited = |child: &&Value| match child["metadata"]["annotations"].get(INPUTS) {
        Some(recorded) => *recorded == inputs,
        None => parent["status"]["observedGeneration"] == metadata["generation"],
    };
    let is_earlier = |child: &&Value| {
        child.pointer(template).and_then(candor_in).is_some_and(|image| image != world.image)
    };
    Ok(find(world.children()?, resource, name).filter(is_unedited).filter(is_earlier))
}

fn hold(plan: &mut Plan, (resource, name, template): Place<'_>, present: &Value) {
    let planned = plan.body(resource, name).and_then(|body| body.pointer_mut(template));
    if let Some((planned, present)) = planned.zip(present.pointer(template)) {
        *planned = present.clone();
    }
}

/// The image of Candor that a pod template uses.
fn candor_in(template: &Value) -> Option<&str> {
    let lists = ["/spec/initContainers", "/spec/containers"].map(|list| items(template, list));
    let ours = lists.into_iter().flatten().find(|it| it["command"][0] == "/candor");
    ours.map(|container| text(container, "/image"))
}
