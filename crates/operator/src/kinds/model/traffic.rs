//! What a model's Deployments and pods show of where its calls can go, and of where they do.

use candor_api::SeldonDeployment;
use candor_api::history::TEMPLATE;
use candor_api::model::stop::LONGEST_LINGER;
use candor_api::model::{Address, PredictorLayout, Share, Split};
use candor_api::scaling::LABEL;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::front::{SPLITTER_LABEL, splitter_name};
use super::{PORTS, deployments, pod, weights};
use crate::key::{Resource, text};
use crate::kinds::scaling::is_on_demand;
use crate::plan::{Condition, Need, Plan, World};
use crate::revisions::{find, is_trial};

/// The reasons of the condition `TrafficReady`.
const IN_FORCE: &str = "WeightsInForce";
const HELD: &str = "WaitingForPredictor";
const MOVING: &str = "MovingCallers";
const NO_PODS: &str = "PredictorUnavailable";

pub(super) struct Observed<'a> {
    model: &'a SeldonDeployment,
    children: &'a [Value],
    predictors: Vec<Predictor<'a>>,
    splitter: Option<&'a Value>,
    /// Those that may still take calls.
    splitter_pods: Vec<&'a Value>,
}

struct Predictor<'a> {
    service: &'a str,
    /// Its Deployments have only pods of the manifest's model, and can answer or are meant not to.
    is_rolled_out: bool,
    can_answer: bool,
    /// Deployments under its earlier names, to which its Service still leads.
    superseded: Vec<&'a str>,
}

pub(super) struct Report {
    pub(super) condition: Condition,
    /// What keeps the manifest's weights from being in force.
    pub(super) awaited: Option<String>,
}

pub(super) fn service_of(share: &Share) -> &str {
    share.address.host.split('.').next().unwrap_or_default()
}

impl<'a> Observed<'a> {
    pub(super) fn new(
        model: &'a SeldonDeployment,
        layout: &'a [PredictorLayout<'a>],
        plan: &mut Plan,
        world: &'a World<'_>,
    ) -> Result<Self, Need> {
        let children = world.children()?;
        let predictors = layout.iter().map(|it| Predictor::new(it, plan, children)).collect();
        let splitter = find(children, Resource::DEPLOYMENT, &splitter_name(model));
        let family = if splitter.is_some() { world.family()? } else { &[] };
        let splits = |pod: &&Value| {
            pod["kind"] == Resource::POD.kind
                && !pod["metadata"]["labels"][SPLITTER_LABEL].is_null()
        };
        let splitter_pods =
            family.iter().filter(splits).filter(|pod| takes_calls(pod, world.now)).collect();
        Ok(Self { model, children, predictors, splitter, splitter_pods })
    }

    pub(super) fn child(&self, resource: Resource, name: &str) -> Option<&'a Value> {
        find(self.children, resource, name)
    }

    /// The weights that the model's Service leads to.
    pub(super) fn split_behind(&self, service: &Value) -> Option<Split> {
        let Some(only) = service["spec"]["selector"]["seldon-app"].as_str() else {
            return pod::split_in(&self.splitter?["spec"]["template"]);
        };
        let entrance = self.children.iter().find(|child| is_entrance_of(only, child));
        let name = entrance.map(|it| text(it, "/spec/template/metadata/labels/version"));
        // No splitter is made for a lone predictor, so its ports play no part.
        let address =
            Address { host: self.model.host(only), http_port: PORTS.http, grpc_port: PORTS.grpc };
        let share = Share {
            predictor: name.unwrap_or(only).to_owned(),
            percent: 100,
            address,
            no_engine: false,
        };
        Some(Split { live: vec![share], ..Split::default() })
    }

    pub(super) fn is_current(&self, share: &Share) -> bool {
        self.predictor(share).is_some_and(|it| it.is_rolled_out && it.superseded.is_empty())
    }

    /// The Deployments that alone keep a predictor from being current.
    pub(super) fn superseded(&self) -> impl Iterator<Item = &'a str> {
        self.predictors.iter().filter(|it| it.is_rolled_out).flat_map(|it| &it.superseded).copied()
    }

    pub(super) fn is_waking(&self, service: &str) -> bool {
        self.children.iter().any(|it| {
            it["kind"] == Resource::DEPLOYMENT.kind
                && it["metadata"]["labels"][LABEL] == service
                && it["spec"]["replicas"] != 0
                && count(it, "availableReplicas") == 0
        })
    }

    /// Whether the splitter serves, and only with these weights.
    pub(super) fn splits_by(&self, split: &Split) -> bool {
        self.splitter.is_some_and(|it| {
            pod::split_in(&it["spec"]["template"]).as_ref() == Some(split)
                && has_no_old_pods(it)
                && count(it, "availableReplicas") > 0
        })
    }

    pub(super) fn has_splitter_other_than(&self, split: Option<&Split>) -> bool {
        self.splitter_pods.iter().any(|pod| split.is_none() || pod::split_in(pod).as_ref() != split)
    }

    /// `chosen` are the weights that are in force or, if it `is_moving`, about to be.
    pub(super) fn report(&self, wanted: &Split, chosen: &Split, is_moving: bool) -> Report {
        let names = |is_meant: &dyn Fn(&Share) -> bool| {
            let shares = wanted.live.iter().chain(&wanted.shadow);
            let meant = shares.filter(|it| it.percent > 0 && is_meant(it));
            meant.map(|it| it.predictor.as_str()).collect::<Vec<_>>().join(" and ")
        };
        let shares = weights::describe(chosen);
        let is_held = shares != weights::describe(wanted)
            || !chosen.live.iter().map(service_of).eq(wanted.live.iter().map(service_of));
        let absent = names(&|share| self.predictor(share).is_some_and(|it| !it.can_answer));
        let (reason, message) = if is_held {
            let awaited = names(&|share| !self.is_current(share));
            (
                HELD,
                format!(
                    "the traffic is {shares} until the new pods of predictor {awaited} are ready"
                ),
            )
        } else if is_moving {
            (MOVING, format!("callers are moving to {shares}"))
        } else if !absent.is_empty() {
            (
                NO_PODS,
                format!(
                    "predictor {absent} has no ready pod, and gets none of its share of {shares}"
                ),
            )
        } else {
            (IN_FORCE, shares)
        };
        let awaited = (is_held || is_moving).then(|| message.clone());
        let holds = Some(reason == IN_FORCE);
        Report {
            condition: Condition { kind: "TrafficReady", holds, reason, message: Some(message) },
            awaited,
        }
    }

    fn predictor(&self, share: &Share) -> Option<&Predictor<'a>> {
        self.predictors.iter().find(|it| it.service == service_of(share))
    }
}

impl<'a> Predictor<'a> {
    fn new(layout: &'a PredictorLayout<'_>, plan: &mut Plan, children: &'a [Value]) -> Self {
        let service = &*layout.service;
        let mut is_rolled_out = find(children, Resource::SERVICE, service).is_some();
        let mut can_answer = true;
        for name in deployments(layout) {
            let present = find(children, Resource::DEPLOYMENT, name).unwrap_or(&Value::Null);
            let has_pods = count(present, "availableReplicas") > 0;
            can_answer &= has_pods || is_on_demand(present);
            is_rolled_out &= !plan.rollout.held_back.iter().any(|held| held == name)
                && plan.body(Resource::DEPLOYMENT, name).is_some_and(|planned| {
                    let mark = |it: &Value| {
                        it["spec"]["template"]["metadata"]["annotations"][TEMPLATE].clone()
                    };
                    let chooser = if is_on_demand(planned) { present } else { &*planned };
                    mark(present) == mark(planned)
                        && has_no_old_pods(present)
                        && (has_pods || chooser["spec"]["replicas"] == 0)
                });
        }
        let entrances = children.iter().filter(|child| is_entrance_of(service, child));
        let names = entrances.map(|it| text(it, "/metadata/name"));
        let is_own = |name: &&str| deployments(layout).any(|own| own == *name);
        Self {
            service,
            is_rolled_out,
            can_answer,
            superseded: names.filter(|name| !is_own(name)).collect(),
        }
    }
}

fn is_entrance_of(service: &str, child: &Value) -> bool {
    child["spec"]["selector"]["matchLabels"]["seldon-app"] == service
        && child["kind"] == Resource::DEPLOYMENT.kind
        && !is_trial(child)
}

fn count(deployment: &Value, field: &str) -> i64 {
    deployment["status"][field].as_i64().unwrap_or(0)
}

fn has_no_old_pods(deployment: &Value) -> bool {
    let generation = &deployment["metadata"]["generation"];
    !generation.is_null()
        && deployment["status"]["observedGeneration"] == *generation
        && count(deployment, "updatedReplicas") == count(deployment, "replicas")
}

/// A pod lingers once it is told to stop, and may take much longer over its last calls.
fn takes_calls(pod: &Value, now: Timestamp) -> bool {
    let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
    let killed_at = text(pod, "/metadata/deletionTimestamp").parse::<Timestamp>().ok();
    let stopping_for =
        killed_at.map(|at| now.duration_since(at).saturating_add(SignedDuration::from_secs(grace)));
    let has_ended = matches!(text(pod, "/status/phase"), "Succeeded" | "Failed");
    !has_ended
        && stopping_for
            .is_none_or(|time| time.is_negative() || time.unsigned_abs() <= LONGEST_LINGER)
}
