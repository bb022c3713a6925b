//! The rules of a SeldonDeployment that go beyond types.

mod ignored;
mod ignored_units;
mod pods;
mod scaling;
mod units;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Predictor, SeldonDeploymentSpec, annotation};
use crate::decode::Spec;
use crate::problem::{absent, not_negative, one_of};
use crate::{FieldPath, Problem, names, quoted};

const MOST_PREDICTORS: usize = 20;
/// Of the units in one graph, and of the containers in one predictor.
const MOST_UNITS: usize = 100;
const DEEPEST_GRAPH: usize = 20;

impl Spec for SeldonDeploymentSpec {
    const NAME: names::Rule = names::MODEL;

    fn validate(&self, problems: &mut Vec<Problem>) {
        if let Some(excess) = self.excess() {
            return problems.push(excess);
        }
        let spec = FieldPath::from("spec");
        for (key, written, choices) in [
            ("protocol", &self.protocol, &["seldon", "tensorflow", "v2", "kfserving"][..]),
            ("transport", &self.transport, &["rest", "grpc"]),
            ("serverType", &self.server_type, &["rpc", "kafka"]),
        ] {
            problems.extend(written.as_ref().and_then(|it| one_of(spec.key(key), it, choices)));
        }
        if self.predictors.is_empty() {
            let hint = "list at least one, with a `name` and a `graph`";
            problems.push(absent(spec.key("predictors"), hint));
        }
        problems.extend(not_negative(spec.key("replicas"), self.replicas));
        self.check_numbers(problems);
        let mut seen = BTreeSet::new();
        for (path, predictor) in self.located() {
            if !seen.insert(&predictor.name) {
                let message = format!("two predictors are named {}", quoted(&predictor.name));
                problems.push(Problem::error(path.key("name"), message).hint("rename one"));
            }
            check_predictor(predictor, &path, problems);
            units::check(self, predictor, &path, problems);
            pods::check(predictor, &path, problems);
        }
        self.check_traffic(problems);
        self.check_transport(problems);
        ignored::warn(self, problems);
    }

    fn validate_with(&self, metadata: &ObjectMeta, problems: &mut Vec<Problem>) {
        if let Some(annotations) = &metadata.annotations {
            ignored::annotations(annotations, &"metadata".into(), problems);
        }
        scaling::check(self, metadata, problems);
        // A mistake would come back as a clash, or as a field without effect.
        if !problems.iter().any(Problem::is_error) {
            ignored_units::warn(self, metadata, problems);
            pods::check_clashes(self, metadata.name.as_deref().unwrap_or_default(), problems);
        }
    }
}

impl SeldonDeploymentSpec {
    fn located(&self) -> impl Iterator<Item = (FieldPath, &Predictor)> {
        (0..).map(|index| FieldPath::from("spec.predictors").index(index)).zip(&self.predictors)
    }

    fn excess(&self) -> Option<Problem> {
        let over = |path: FieldPath, found: usize, what: &str, most: usize| {
            let message = || format!("there are {found} {what}, and the limit is {most}");
            (found > most)
                .then(|| Problem::error(path, message()).hint("divide it into several models"))
        };
        let of_predictor = |(path, predictor): (FieldPath, &Predictor)| {
            let containers = predictor.component_specs.iter().map(|it| it.containers().len()).sum();
            over(path.key("graph"), units::depth(&predictor.graph), "levels", DEEPEST_GRAPH)
                .or_else(|| {
                    over(path.key("graph"), predictor.graph.all().len(), "units", MOST_UNITS)
                })
                .or_else(|| over(path.key("componentSpecs"), containers, "containers", MOST_UNITS))
        };
        over("spec.predictors".into(), self.predictors.len(), "predictors", MOST_PREDICTORS)
            .or_else(|| self.located().find_map(of_predictor))
    }

    fn check_numbers(&self, problems: &mut Vec<Problem>) {
        for (key, unit) in [
            (annotation::REST_TIMEOUT, "milliseconds"),
            (annotation::GRPC_TIMEOUT, "milliseconds"),
            (annotation::GRPC_MESSAGE_SIZE, "bytes"),
        ] {
            if let (Some(written), None) = (self.annotations.get(key), self.number::<u64>(key)) {
                let path = FieldPath::from("spec.annotations").key(key);
                let message = format!("{} is not a number of {unit}", quoted(written));
                problems.push(Problem::error(path, message).hint("write digits, without a unit"));
            }
        }
    }

    fn check_traffic(&self, problems: &mut Vec<Problem>) {
        let (shadows, live): (Vec<_>, Vec<_>) = self.located().partition(|(_, it)| it.shadow);
        if let Some((path, _)) = shadows.get(1) {
            let problem = Problem::error(path.key("shadow"), "there can be only one shadow");
            problems.push(problem.hint("remove one, or give it a share of the `traffic`"));
        }
        let total: i64 = live.iter().map(|(_, predictor)| i64::from(predictor.traffic)).sum();
        match (live.as_slice(), shadows.first()) {
            ([], Some((path, _))) => problems.push(
                Problem::error(path.key("shadow"), "a shadow needs a live predictor to follow")
                    .hint("add one, or remove `shadow`"),
            ),
            ([(path, _)], shadow) if (1..100).contains(&total) => {
                let (path, message) = (
                    path.key("traffic"),
                    format!("the only live predictor takes 100%, not {total}%"),
                );
                // Seldon lets this pass beside a shadow.
                let problem = match shadow {
                    Some(_) => Problem::warning(path, message),
                    None => Problem::error(path, message),
                };
                problems.push(problem.hint("remove `traffic`, or add a predictor for the rest"));
            }
            ([(path, _), _, ..], _) if total != 100 => problems.push(
                Problem::error(path.key("traffic"), format!("the traffic totals {total}%"))
                    .hint("give the live predictors `traffic` values that total 100"),
            ),
            _ => {}
        }
    }

    fn check_transport(&self, problems: &mut Vec<Problem>) {
        let mut chosen = self.transport.as_deref();
        for (path, predictor) in self.located() {
            for (path, unit) in predictor.graph.located(path.key("graph")) {
                let Some(written) = unit.endpoint.r#type.as_deref() else { continue };
                let path = path.key("endpoint").key("type");
                if let Some(problem) = one_of(path.clone(), written, &["REST", "GRPC"]) {
                    problems.push(problem);
                    continue;
                }
                let first = *chosen.get_or_insert(written);
                if !first.eq_ignore_ascii_case(written) {
                    let message = format!("{} is mixed with {}", quoted(written), quoted(first));
                    let hint = "remove the endpoints' types, and set `spec.transport` once";
                    problems.push(Problem::error(path, message).hint(hint));
                }
            }
        }
    }
}

fn check_predictor(predictor: &Predictor, path: &FieldPath, problems: &mut Vec<Problem>) {
    problems.extend(check_name(path.key("name"), &predictor.name));
    if let Some(service) = predictor.annotations.get(annotation::SERVICE_NAME) {
        let path = path.key("annotations").key(annotation::SERVICE_NAME);
        problems.extend(names::SERVICE.check(path, service));
    }
    names::validate_labels(&predictor.labels, &path.key("labels"), problems);
    problems.extend(not_negative(path.key("replicas"), predictor.replicas));
    let executors = predictor.svc_orch_spec.replicas;
    problems.extend(not_negative(path.key("svcOrchSpec").key("replicas"), executors));
    if !(0..=100).contains(&predictor.traffic) {
        let message = format!("{} is not a percentage", predictor.traffic);
        problems.push(Problem::error(path.key("traffic"), message).hint("choose 0 to 100"));
    }
    let root = &predictor.graph;
    let stands_alone = root.children.is_empty()
        && (root.server().is_some() || predictor.container(&root.name).is_some());
    if !predictor.has_executor() && !stands_alone {
        let path = path.key("annotations").key(annotation::NO_ENGINE);
        let problem = Problem::error(path, "without an executor, the graph must be one container");
        problems.push(problem.hint("remove the annotation"));
    }
}

/// A name that becomes part of a Service's.
fn check_name(path: FieldPath, name: &str) -> Option<Problem> {
    match name {
        "" => Some(absent(path, "give a name in lowercase letters, digits and `-`")),
        _ => names::PART.check(path, name),
    }
}
