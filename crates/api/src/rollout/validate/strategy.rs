//! The rules of a strategy and its hooks.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{at_least, stream, unknown};
use crate::problem::{absent, no_effect};
use crate::rollout::strategy::Bound;
use crate::rollout::{DeploymentConfigSpec, Hook, RollingParams, Stage, Strategy, StrategyType};
use crate::{FieldPath, Problem, names, quoted};

pub(super) fn check(spec: &DeploymentConfigSpec, problems: &mut Vec<Problem>) {
    let (strategy, path) = (&spec.strategy, FieldPath::from("spec.strategy"));
    names::validate_labels(&strategy.labels, &path.key("labels"), problems);
    warn_of_unused(strategy, &path, problems);
    let deadline = strategy.active_deadline_seconds;
    problems.extend(at_least(1, path.key("activeDeadlineSeconds"), deadline));
    let (params, timeout) = match strategy.r#type {
        StrategyType::Rolling => {
            let (at, params) = (path.key("rollingParams"), strategy.rolling_params.as_ref());
            params.inspect(|params| check_pace(params, &at, problems));
            (at, params.and_then(|params| params.timeout_seconds))
        }
        StrategyType::Recreate => {
            let params = strategy.recreate_params.as_ref();
            (path.key("recreateParams"), params.and_then(|params| params.timeout_seconds))
        }
        StrategyType::Custom => {
            if strategy.custom_params.as_ref().is_none_or(|params| params.image.is_none()) {
                let hint = "name the image that performs the rollout: there is no stock deployer";
                problems.push(absent(path.key("customParams").key("image"), hint));
            }
            return;
        }
    };
    problems.extend(
        at_least(1, params.key("timeoutSeconds"), timeout).or_else(|| check_timeout(spec, &path)),
    );
    for stage in Stage::ALL {
        if let Some(hook) = strategy.hook(stage) {
            check_hook(spec, hook, &params.key(stage.as_str()), problems);
        }
    }
}

fn check_timeout(spec: &DeploymentConfigSpec, path: &FieldPath) -> Option<Problem> {
    let (timeout, deadline) = (spec.strategy.timeout(), spec.strategy.active_deadline());
    let seconds = timeout.as_secs();
    if spec.min_ready() >= timeout {
        let message = format!("no pod could be available within the timeout of {seconds} s");
        let problem = Problem::error("spec.minReadySeconds", message);
        return Some(problem.hint("lower it, or raise the strategy's `timeoutSeconds`"));
    }
    (!deadline.is_zero() && deadline <= timeout).then(|| {
        let message = format!("a rollout is cut off before its timeout of {seconds} s");
        Problem::error(path.key("activeDeadlineSeconds"), message)
            .hint("set `activeDeadlineSeconds` above `timeoutSeconds`")
    })
}

fn check_pace(params: &RollingParams, path: &FieldPath, problems: &mut Vec<Problem>) {
    problems.extend(at_least(1, path.key("updatePeriodSeconds"), params.update_period_seconds));
    let bounds = [("maxSurge", &params.max_surge), ("maxUnavailable", &params.max_unavailable)];
    let bounds = bounds.map(|(key, written)| {
        let bound = Bound::parse(written.as_ref()?);
        if bound.is_none() {
            let message = format!("`{key}` is neither a number of pods nor a percentage");
            problems.push(Problem::error(path.key(key), message).hint("write it as in 1 or 25%"));
        }
        bound
    });
    let (message, hint) = match bounds {
        [Some(surge), Some(unavailable)] if surge.is_zero() && unavailable.is_zero() => {
            ("with `maxSurge` and `maxUnavailable` both 0, no pod can be replaced", "raise one")
        }
        [_, Some(Bound::Percent(101..))] => {
            ("more than all of the pods cannot be unavailable", "write up to 100%")
        }
        _ => return,
    };
    problems.push(Problem::error(path.key("maxUnavailable"), message).hint(hint));
}

fn check_hook(
    spec: &DeploymentConfigSpec,
    hook: &Hook,
    path: &FieldPath,
    problems: &mut Vec<Problem>,
) {
    if hook.failure_policy.is_none() {
        problems.push(absent(path.key("failurePolicy"), "choose from Abort, Retry, Ignore"));
    }
    if hook.exec_new_pod.is_some() != hook.tag_images.is_empty() {
        let problem = Problem::error(path.clone(), "a hook has exactly one action");
        problems.push(problem.hint("give either `execNewPod` or `tagImages`"));
    }
    let (containers, volumes) = (spec.names_in("containers"), spec.names_in("volumes"));
    if let Some(exec) = &hook.exec_new_pod {
        let path = path.key("execNewPod");
        if exec.command.is_empty() {
            problems.push(absent(path.key("command"), "list the program and its arguments"));
        }
        problems.extend(check_container(&containers, exec.container_name.as_deref(), &path));
        for (index, name) in exec.volumes.iter().enumerate() {
            let at = path.key("volumes").index(index);
            problems.extend(unknown("volume", name, &volumes, at));
        }
    }
    for (index, tag) in hook.tag_images.iter().enumerate() {
        let path = path.key("tagImages").index(index);
        problems.extend(check_container(&containers, tag.container_name.as_deref(), &path));
        stream::check_reference(&tag.to, &path.key("to"), problems);
    }
}

/// The operator refuses these. A manifest with no namespace may be bound for the tag's own.
pub(super) fn warn_of_foreign_tags(
    strategy: &Strategy,
    metadata: &ObjectMeta,
    problems: &mut Vec<Problem>,
) {
    let hooks = Stage::ALL.into_iter().filter_map(|stage| strategy.hook(stage));
    for tag in hooks.flat_map(|hook| &hook.tag_images).map(|it| it.to.stream_tag()) {
        if tag.namespace.zip(metadata.namespace.as_deref()).is_some_and(|(its, own)| its != own) {
            let message = format!(
                "a hook may not set {}, which is in another namespace, so no rollout starts",
                quoted(&tag.to_string())
            );
            let hint = "tag a stream of this namespace, or run `candor tag` from your pipeline";
            problems.push(Problem::warning("spec.strategy", message).hint(hint));
        }
    }
}

fn check_container(
    known: &BTreeSet<&str>,
    name: Option<&str>,
    parent: &FieldPath,
) -> Option<Problem> {
    let path = parent.key("containerName");
    match name {
        Some(name) => unknown("container", name, known, path),
        None => (known.len() > 1).then(|| absent(path, "the pod has several containers: name one")),
    }
}

/// Passes over the values that OpenShift writes into every export.
fn warn_of_unused(strategy: &Strategy, path: &FieldPath, problems: &mut Vec<Problem>) {
    let mut unused = |is_set: bool, key: &str, user: StrategyType| {
        if is_set && strategy.r#type != user {
            let hint = format!("only the strategy `type: {user:?}` reads it");
            problems.push(no_effect(path.key(key), &hint));
        }
    };
    let resources = strategy.resources.as_ref().and_then(|it| it.as_object());
    unused(strategy.rolling_params.is_some(), "rollingParams", StrategyType::Rolling);
    unused(strategy.recreate_params.is_some(), "recreateParams", StrategyType::Recreate);
    unused(strategy.custom_params.is_some(), "customParams", StrategyType::Custom);
    unused(resources.is_some_and(|it| !it.is_empty()), "resources", StrategyType::Custom);
    let interval = strategy.rolling_params.as_ref().and_then(|params| params.interval_seconds);
    if interval.is_some_and(|seconds| seconds != 1) {
        let path = path.key("rollingParams").key("intervalSeconds");
        problems.push(no_effect(path, "remove it: pods are watched, not polled"));
    }
}
