//! The Service named after the resource. It leads to the only predictor or, for a canary or a
//! shadow, to pods that split the calls. Only those pods know the weights.
//!
//! Neither is part of a revision. They follow the predictors' Deployments, whichever one those run.

use std::time::Duration;

use candor_api::model::stop::CONNECTION_AGE;
use candor_api::model::{PredictorLayout, Protocol, Split, child_name};
use candor_api::scaling::LABEL;
use candor_api::{Code, SeldonDeployment};
use jiff::Timestamp;
use serde_json::json;

use super::route::{PROPAGATION, Route, Situation};
use super::traffic::{self, Observed};
use super::{Draft, PORTS, Ports, entrance_ports, pod, service_spec, weights};
use crate::key::{Key, Resource};
use crate::kinds::{key, shortened};
use crate::plan::{Cause, Child, Need, Plan, Wish};
use crate::status::Health;

/// So that the loss of one node does not cut off every predictor.
const SPLITTERS: u32 = 2;
pub(crate) const SPLITTER_LABEL: &str = "candor.run/splits";
/// When the Service last changed where it leads.
const MOVED_AT: &str = "candor.run/moved-at";

pub(super) fn splitter_name(model: &SeldonDeployment) -> String {
    shortened(format!("{}-split", model.name()), 63)
}

pub(super) fn service_key(model: &SeldonDeployment) -> Key {
    key(Resource::SERVICE, &model.metadata, &child_name(model.name()))
}

impl Draft<'_> {
    pub(super) fn add_front(mut self, layout: &[PredictorLayout<'_>]) -> Result<Plan, Need> {
        let (model, world, service) = (self.model, self.world, service_key(self.model));
        // A predictor may have taken the name for its own Service.
        let namesake = layout.iter().find(|predictor| predictor.service == service.name);
        self.add_addresses(layout, &service.name, namesake.map_or(PORTS, entrance_ports));
        if namesake.is_some() {
            return Ok(if layout.len() == 1 {
                self.plan
            } else {
                Plan::blocked(name_taken(&service.name))
            });
        }

        let present = world.get(&service);
        let seen = Observed::new(model, layout, &mut self.plan, world)?;
        let (wanted, from) = (model.split_of(layout), present.map(Route::of));
        let split = match present.and_then(|service| seen.split_behind(service)) {
            Some(former) => weights::choose(&wanted, &former, |share| seen.is_current(share)),
            None => wanted.clone(),
        };
        let is_split = from.as_ref().is_some_and(Route::is_split);
        // An upgrade reaches the splitter after the predictors, in the model's turn.
        let splitter = seen.child(Resource::DEPLOYMENT, &splitter_name(model));
        let running = splitter.and_then(|it| pod::split_in(&it["spec"]["template"]));
        let is_same = |it: &Split| it.live == split.live && it.shadow == split.shadow;
        let held = running.filter(|it| self.plan.rollout.is_upgrading && is_split && is_same(it));
        let (is_held, split) = (held.is_some(), held.unwrap_or(split));
        let only = match (&split.live[..], &split.shadow) {
            ([only], None) if !is_split || wanted.live.len() == 1 => {
                Some(traffic::service_of(only))
            }
            _ => None,
        };
        let to = match only {
            Some(only) => self.route_to(only, &seen).or(from.clone()),
            None if is_held => {
                self.add_wish(&splitter_name(model), Wish::Keep);
                from.clone().map(|route| Route { wakes: None, ..route })
            }
            None => Some(self.add_splitter(&split, SPLITTERS)),
        };
        let Some(to) = to else { return Ok(self.plan) };
        if only.is_some() {
            self.stop_splitter(&split, is_split, &seen);
        }

        let mut moved_at: Option<Timestamp> =
            present.and_then(|it| it["metadata"]["annotations"][MOVED_AT].as_str()?.parse().ok());
        let since = |at: Option<Timestamp>| {
            at.map_or(Duration::MAX, |at| world.now.duration_since(at).unsigned_abs())
        };
        let mut route = to.clone();
        if let Some(from) = from {
            let is_waking = from.wakes.as_ref().is_some_and(|it| seen.is_waking(it));
            let now = Situation {
                since_move: since(moved_at),
                splitter_serves: seen.splits_by(&split),
                is_waking,
            };
            route = from.step_towards(&to, now);
            // Putting back a selector that someone changed moves no caller.
            let predictor = from.selector["seldon-app"].as_str();
            let had_callers =
                is_split || predictor.is_some_and(|it| seen.child(Resource::SERVICE, it).is_some());
            if had_callers && route.is_move_from(&from) {
                moved_at = Some(world.now);
            }
        }
        let metadata = json!({"labels": {LABEL: route.wakes}, "annotations": {MOVED_AT: moved_at.map(|at| format!("{at:.3}"))}});
        self.add_service(
            &service.name,
            metadata,
            service_spec(&route.selector, PORTS, route.ports),
        );

        // The model is not ready meanwhile, which also keeps the former predictors from being pruned.
        let is_moving = route.selector != to.selector
            || since(moved_at) < CONNECTION_AGE + PROPAGATION
            || seen.has_splitter_other_than(only.is_none().then_some(&split));
        let report = seen.report(&wanted, &split, is_moving);
        if let Some(awaited) = report.awaited {
            self.plan.rollout.health.get_or_insert(Health::Progressing(awaited));
        }
        if is_moving || route.wakes != to.wakes {
            self.plan.look_within(Duration::from_secs(1));
        }
        self.plan.conditions.push(report.condition);
        for name in seen.superseded().filter(|_| split.live != wanted.live) {
            self.add_wish(name, Wish::Absent);
        }
        Ok(self.plan)
    }

    fn add_addresses(&mut self, layout: &[PredictorLayout<'_>], name: &str, ports: Ports) {
        let (namespace, path) =
            (self.model.namespace().unwrap_or_default(), prediction_path(self.model, layout));
        let address = |service: &str, ports: Ports| {
            format!("http://{service}.{namespace}.svc:{}{path}", ports.http)
        };
        let first = layout.first().map(|first| address(&first.service, entrance_ports(first)));
        self.plan.status.extend(first.map(|url| ("address".into(), json!({"url": url}))));
        self.plan.status.insert("url".into(), json!(address(name, ports)));
    }

    /// That of a predictor's own Service, which stays as it is while its new pods are unproven.
    fn route_to(&mut self, service: &str, seen: &Observed<'_>) -> Option<Route> {
        match self.plan.body(Resource::SERVICE, service) {
            Some(planned) => Some(Route::of(planned)),
            None => seen.child(Resource::SERVICE, service).map(Route::of),
        }
    }

    fn add_splitter(&mut self, split: &Split, replicas: u32) -> Route {
        let name = splitter_name(self.model);
        let selector = json!({SPLITTER_LABEL: name});
        let metadata = json!({"annotations": {"prometheus.io/scrape": "true", "prometheus.io/path": "/prometheus"}});
        let template =
            json!({"metadata": metadata, "spec": pod::for_splitter(self.model, split, self.world)});
        // All new pods start at once. Half of the old may stop first, or a full quota would keep
        // a bad canary's share for ever.
        let strategy = json!({"rollingUpdate": {"maxUnavailable": "50%", "maxSurge": "100%"}});
        let spec = json!({"replicas": replicas, "strategy": strategy, "template": template});
        self.add_deployment(&name, selector.clone(), spec);
        Route { selector, ports: PORTS, wakes: None }
    }

    /// It goes to zero before it is deleted, since we see pods only through their Deployment.
    fn stop_splitter(&mut self, split: &Split, has_callers: bool, seen: &Observed<'_>) {
        let name = splitter_name(self.model);
        let Some(present) = seen.child(Resource::DEPLOYMENT, &name) else { return };
        if has_callers {
            self.add_wish(&name, Wish::Keep);
        } else if present["spec"]["replicas"] != 0 || seen.has_splitter_other_than(None) {
            self.add_splitter(split, 0);
        } else {
            self.add_wish(&name, Wish::Absent);
        }
    }

    fn add_wish(&mut self, deployment: &str, wish: Wish) {
        let key = key(Resource::DEPLOYMENT, &self.model.metadata, deployment);
        self.plan.children.push(Child { key, wish });
    }
}

fn prediction_path(model: &SeldonDeployment, layout: &[PredictorLayout<'_>]) -> String {
    let Some(graph) = layout.first().map(|first| model.graph(first.predictor)) else {
        return String::new();
    };
    match graph.protocol {
        Protocol::Seldon => "/api/v1.0/predictions".to_owned(),
        Protocol::Tensorflow => format!("/v1/models/{}:predict", graph.root.name),
        Protocol::V2 => format!("/v2/models/{}/infer", graph.root.name),
    }
}

fn name_taken(name: &str) -> Cause {
    Cause::lasting(
        Code::InvalidSpec,
        format_args!(
            "service/{name} is needed to split the traffic, but a predictor's annotation seldon.io/svc-name takes that name"
        ),
        "remove the annotation; callers of that name then reach all predictors",
    )
}
