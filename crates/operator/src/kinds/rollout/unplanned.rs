//! A config whose spec is invalid, or whose streams cannot be read.
//!
//! No revision starts. Those that exist go on by the spec that the latest was made from, so a
//! rollout that is under way ends as it would have.

use candor_api::DeploymentConfig;
use candor_api::rollout::DeploymentConfigSpec;
use serde::Deserialize;
use serde_json::Value;

use super::triggers::Outlook;
use super::{Scene, account};
use crate::key::{Key, items};
use crate::plan::{Need, Plan, Planner, World};

pub(crate) struct Unplanned;

impl Planner for Unplanned {
    fn reads(&self) -> Vec<Key> {
        Vec::new()
    }

    fn plan(&self, world: &World<'_>) -> Plan {
        let mut plan = carry_on(world).unwrap_or_else(Plan::needing);
        // The next revision takes its number from the status, so none of it may be lost.
        for field in account::FIELDS {
            plan.status.entry(field).or_insert_with(|| world.parent["status"][field].clone());
        }
        let mut earlier = items(world.parent, "/status/conditions").iter();
        let was_available = earlier.any(|it| it["type"] == "Available" && it["status"] == "True");
        let available = plan.conditions.into_iter().find(|it| it.kind == "Available");
        let progress = match candor_api::decode(world.parent).object {
            Some(_) => account::progressing(None, "Progressing"),
            None => account::progressing(Some(false), account::FAILED),
        };
        let conditions = vec![available.unwrap_or(account::available(was_available)), progress];
        Plan { keeps_others: true, conditions, ..plan }
    }
}

fn carry_on(world: &World<'_>) -> Result<Plan, Need> {
    let Ok(metadata) = Deserialize::deserialize(&world.parent["metadata"]) else {
        return Ok(Plan::default());
    };
    let bare = DeploymentConfig { metadata, spec: DeploymentConfigSpec::default() };
    let scene = Scene::new(&bare, world)?;
    let Some(made_from) = scene.revisions.last().and_then(|latest| latest.spec()) else {
        return Ok(Plan::default());
    };
    let spec = scaled(made_from, &world.parent["spec"]);
    let config = DeploymentConfig { metadata: bare.metadata.clone(), spec };
    Scene { config: &config, ..scene }.advance(Some(&config.spec), &Outlook::UpToDate)
}

/// Scaling is no part of a revision, so it follows what is `written` now, where that makes sense.
fn scaled(made_from: DeploymentConfigSpec, written: &Value) -> DeploymentConfigSpec {
    DeploymentConfigSpec {
        replicas: i32::deserialize(&written["replicas"]).ok().filter(|count| *count >= 0),
        paused: written["paused"] == true,
        test: made_from.test && written["test"] == true,
        // The limit may have been raised since.
        revision_history_limit: Some(i32::MAX),
        ..made_from
    }
}
