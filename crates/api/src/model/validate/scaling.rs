//! What scaling on demand asks of a predictor.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::model::{SeldonDeploymentSpec, annotation};
use crate::scaling::{Scaling, beside_autoscaler, beside_replicas, headless};
use crate::{FieldPath, Problem};

pub(super) fn check(model: &SeldonDeploymentSpec, metadata: &ObjectMeta, all: &mut Vec<Problem>) {
    let (spec, top) = (FieldPath::from("spec"), FieldPath::from("metadata"));
    let mut shared = vec![(&spec, &model.annotations)];
    shared.extend(metadata.annotations.as_ref().map(|level| (&top, level)));
    let mut problems = Vec::new();
    for (path, predictor) in model.located() {
        let levels = [&[(&path, &predictor.annotations)], &shared[..]].concat();
        let Some(scaling) = Scaling::read(&levels, &mut problems) else { continue };
        if annotation::is_set(&predictor.annotations, annotation::NO_ENGINE) {
            let path = path.key("annotations").key(annotation::NO_ENGINE);
            let message = "the executor counts the calls, so scaling on demand needs it";
            problems.push(Problem::error(path, message).hint("remove this annotation"));
        }
        let is_headless = |it: &&(_, _)| annotation::is_set(it.1, annotation::HEADLESS);
        if let Some((owner, _)) = shared.iter().find(is_headless)
            && scaling.min_replicas == 0
        {
            problems.push(headless(owner.key("annotations").key(annotation::HEADLESS)));
        }
        let mut counts = vec![
            (spec.clone(), model.replicas),
            (path.clone(), predictor.replicas),
            (path.key("svcOrchSpec"), predictor.svc_orch_spec.replicas),
        ];
        for (index, component) in predictor.component_specs.iter().enumerate() {
            let path = path.key("componentSpecs").index(index);
            if component.hpa_spec.is_some() {
                problems.push(beside_autoscaler(path.key("hpaSpec")));
            }
            counts.push((path, component.replicas));
        }
        let written = counts.iter().filter(|(_, count)| count.is_some());
        problems.extend(written.map(|(owner, _)| beside_replicas(owner.key("replicas"))));
    }
    // Each predictor finds the mistakes of the levels above it.
    for problem in problems {
        if !all.contains(&problem) {
            all.push(problem);
        }
    }
}
