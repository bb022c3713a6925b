//! Keeps the user that Kubeless or Seldon gave a workload's pods.
//!
//! They imposed one on every image, and volumes hold files of that user. We impose none, so the user
//! is read from their Deployment when it is adopted, and from then on kept on our children.

use serde_json::{Value, json};

use super::MANAGED_LABEL;
use crate::json::fill;
use crate::key::{Key, Resource};
use crate::plan::{Child, Need, Plan, Wish, World};
use crate::revisions::find;

const ANNOTATION: &str = "candor.run/former-user";
const CONTEXT: &str = "/spec/template/spec/securityContext";

pub(super) fn keep(plan: &mut Plan, deployments: &[String], world: &World<'_>) -> Result<(), Need> {
    let Some(user) = former_user(plan, deployments, world)? else { return Ok(()) };
    for Child { key, wish } in &mut plan.children {
        let Wish::Apply(body) = wish else { continue };
        let has_pods = key.resource == Resource::DEPLOYMENT && deployments.contains(&key.name);
        // A Service keeps it while a Deployment is replaced.
        if has_pods || key.resource == Resource::SERVICE {
            body["metadata"]["annotations"][ANNOTATION] = json!(user.to_string());
        }
        if has_pods && user_in(body).is_none() {
            fill(&mut body["spec"]["template"]["spec"]["securityContext"], user.clone());
        }
    }
    Ok(())
}

fn former_user(
    plan: &mut Plan,
    deployments: &[String],
    world: &World<'_>,
) -> Result<Option<Value>, Need> {
    let children = world.children()?;
    let recorded = |child: &Value| {
        serde_json::from_str(child["metadata"]["annotations"][ANNOTATION].as_str()?).ok()
    };
    if let Some(user) = children.iter().find_map(recorded) {
        return Ok(Some(user));
    }
    let parent = |it: &Value| Key::parent_of(it).map(|key| key.name);
    let is_theirs = |it: &&Value| {
        it["metadata"]["labels"][MANAGED_LABEL].is_null()
            && parent(it).is_some_and(|name| world.parent["metadata"]["name"] == name)
    };
    for name in deployments {
        // A user that the manifest names was not imposed.
        let planned = plan.body(Resource::DEPLOYMENT, name).and_then(|body| user_in(body));
        if planned.is_none() && find(children, Resource::DEPLOYMENT, name).is_none() {
            let present = world.fresh(&world.key(Resource::DEPLOYMENT, name))?;
            if let Some(user) = present.filter(is_theirs).and_then(user_in) {
                return Ok(Some(user));
            }
        }
    }
    Ok(None)
}

fn user_in(deployment: &Value) -> Option<Value> {
    let context = deployment.pointer(CONTEXT)?;
    let mut user = json!({"runAsUser": context["runAsUser"].as_i64()?});
    fill(&mut user, json!({"fsGroup": context["fsGroup"]}));
    Some(user)
}
