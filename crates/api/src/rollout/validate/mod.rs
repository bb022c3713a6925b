//! The rules of a DeploymentConfig, which are OpenShift's.

mod strategy;
mod stream;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{DeploymentConfigSpec, ReferenceKind, Trigger, TriggerType};
use crate::decode::Spec;
use crate::problem::{absent, no_effect, not_negative};
use crate::{FieldPath, Problem, names, quoted};

const POD_LABELS: &str = "spec.template.metadata.labels";
const RESOLVE_NAMES: &str = "alpha.image.policy.openshift.io/resolve-names";

impl Spec for DeploymentConfigSpec {
    const NAME: names::Rule = names::CONFIG;

    fn validate(&self, problems: &mut Vec<Problem>) {
        problems.extend(not_negative("spec.replicas".into(), self.replicas));
        for (path, number) in [
            ("spec.minReadySeconds", Some(self.min_ready_seconds)),
            ("spec.revisionHistoryLimit", self.revision_history_limit),
        ] {
            problems.extend(at_least(0, path.into(), number.map(i64::from)));
        }
        if self.template.is_null() {
            let hint = "describe the pod, with `metadata.labels` and `spec.containers`";
            return problems.push(absent("spec.template".into(), hint));
        }
        self.check_selector(problems);
        self.check_pod(problems);
        let known = &self.names_in("initContainers") | &self.names_in("containers");
        for (index, trigger) in self.triggers.iter().flatten().enumerate() {
            let path = FieldPath::from("spec.triggers").index(index);
            Self::check_trigger(trigger, &known, &path, problems);
        }
        strategy::check(self, problems);
        self.explain_idleness(problems);
    }

    fn validate_with(&self, metadata: &ObjectMeta, problems: &mut Vec<Problem>) {
        strategy::warn_of_foreign_tags(&self.strategy, metadata, problems);
        for (key, value) in self.pod_labels() {
            let replacement = match key.as_str() {
                "deploymentconfig" if metadata.name.as_ref() != Some(&value) => "the config's name",
                "deployment" => "the name of the revision",
                _ => continue,
            };
            let message = format!("on the pods, the label `{key}` is set to {replacement}");
            let problem = Problem::warning(FieldPath::from(POD_LABELS).key(&key), message);
            problems.push(problem.hint("have Services select the pods by another label"));
        }
    }
}

impl DeploymentConfigSpec {
    fn check_selector(&self, problems: &mut Vec<Problem>) {
        let (labels, path) = (self.pod_labels(), FieldPath::from("spec.selector"));
        names::validate_labels(&labels, &POD_LABELS.into(), problems);
        if self.selector().is_empty() {
            problems.push(absent(POD_LABELS.into(), "give the pods a label, such as `app: NAME`"));
        }
        for (key, value) in self.selector.iter().filter(|(key, it)| labels.get(*key) != Some(it)) {
            let label = quoted(&format!("{key}: {value}"));
            let problem = Problem::error(path.key(key), format!("the pods lack the label {label}"));
            problems.push(problem.hint(format!("add it to `{POD_LABELS}`")));
        }
    }

    fn check_pod(&self, problems: &mut Vec<Problem>) {
        let pod = FieldPath::from("spec.template.spec");
        if self.containers().is_empty() {
            problems.push(absent(pod.key("containers"), "list at least one container"));
        }
        if !self.template["metadata"]["annotations"][RESOLVE_NAMES].is_null() {
            let path = FieldPath::from("spec.template.metadata.annotations").key(RESOLVE_NAMES);
            let hint = "give the container a full image name, or an ImageChange trigger";
            problems.push(no_effect(path, hint));
        }
        let policy = self.template["spec"]["restartPolicy"].as_str();
        if policy.is_some_and(|policy| !matches!(policy, "" | "Always")) {
            let problem = Problem::error(pod.key("restartPolicy"), "these pods always restart");
            problems.push(problem.hint("remove the field; work that ends is a Job or a hook"));
        }
        let triggered: BTreeSet<_> =
            self.image_triggers().flat_map(|it| it.containers).map(String::as_str).collect();
        let mut seen = BTreeSet::new();
        for list in ["initContainers", "containers"] {
            for (index, container) in self.pod_list(list).iter().enumerate() {
                let path = pod.key(list).index(index);
                let text = |key: &str| container[key].as_str().unwrap_or_default();
                problems.extend(match text("name") {
                    "" => Some(absent(path.key("name"), "give the container a name")),
                    name if !seen.insert(name) => {
                        let message = format!("two containers are named {}", quoted(name));
                        Some(Problem::error(path.key("name"), message).hint("rename one"))
                    }
                    name => names::CONTAINER.check(path.key("name"), name),
                });
                if text("image").trim().is_empty() && !triggered.contains(text("name")) {
                    let hint = "name an image, or list the container in an ImageChange trigger";
                    problems.push(absent(path.key("image"), hint));
                }
            }
        }
    }

    fn names_in(&self, list: &str) -> BTreeSet<&str> {
        self.pod_list(list).iter().filter_map(|item| item["name"].as_str()).collect()
    }

    fn check_trigger(
        trigger: &Trigger,
        known: &BTreeSet<&str>,
        path: &FieldPath,
        problems: &mut Vec<Problem>,
    ) {
        let at = path.key("imageChangeParams");
        let params = match (trigger.r#type, &trigger.image_change_params) {
            (Some(TriggerType::ImageChange), Some(params)) => params,
            (Some(TriggerType::ImageChange), None) => {
                return problems.push(absent(at, "give `from` and `containerNames`"));
            }
            (None, _) => {
                return problems
                    .push(absent(path.key("type"), "write ConfigChange or ImageChange"));
            }
            (Some(_), Some(_)) => {
                return problems.push(no_effect(at, "it belongs to `type: ImageChange`"));
            }
            (Some(_), None) => return,
        };
        match params.from.kind {
            ReferenceKind::ImageStreamTag | ReferenceKind::ImageStream => {
                stream::check_reference(&params.from, &at.key("from"), problems);
            }
            ReferenceKind::ImageStreamImage | ReferenceKind::DockerImage => problems.push(
                Problem::error(at.key("from").key("kind"), "a trigger follows an ImageStreamTag")
                    .hint("write a fixed image in the container, or point a stream's tag at it"),
            ),
        }
        let at = at.key("containerNames");
        if params.container_names.is_empty() {
            problems.push(absent(at.clone(), "list the containers that run the image"));
        }
        for (index, name) in params.container_names.iter().enumerate() {
            problems.extend(unknown("container", name, known, at.index(index)));
        }
    }

    /// It is valid, but looks like a hang.
    fn explain_idleness(&self, problems: &mut Vec<Problem>) {
        if self.awaits_first_request() {
            let (message, hint) = match self.image_triggers().next() {
                Some(_) => (
                    "an image trigger is not automatic, so the first rollout waits for you",
                    "run `candor rollout latest`, or write `automatic: true`",
                ),
                None => (
                    "no trigger starts a rollout, not even the first",
                    "run `candor rollout latest` for each, or add `- type: ConfigChange`",
                ),
            };
            problems.push(Problem::warning("spec.triggers", message).hint(hint));
        }
    }
}

fn at_least(least: i64, path: FieldPath, number: Option<i64>) -> Option<Problem> {
    let number = number.filter(|number| *number < least)?;
    let message = format!("{} cannot be {number}", path.subject());
    Some(Problem::error(path, message).hint(format!("write {least} or more")))
}

/// A reference to a container or volume that the template does not have.
fn unknown(what: &str, name: &str, known: &BTreeSet<&str>, path: FieldPath) -> Option<Problem> {
    // Or one object with thousands of wrong names would hold up the operator.
    const MOST_COMPARED: usize = 20;
    (!known.contains(name)).then(|| {
        Problem::error(path, format!("the template has no {what} {}", quoted(name)))
            .hint(format!("name a {what} of `spec.template`"))
            .suggest(name, known.iter().copied().take(MOST_COMPARED))
    })
}
