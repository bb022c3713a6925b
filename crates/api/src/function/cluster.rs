//! What a cluster cannot hold of a Function, or does not act on.

use serde_json::{Value, json};

use super::FunctionSpec;
use crate::problem::no_effect;
use crate::{FieldPath, Problem, names, quoted};

/// What a ConfigMap holds.
const MAX_SOURCE: usize = 1 << 20;
const POD: &str = "spec.deployment.spec.template.spec";

impl FunctionSpec {
    /// A warning, since only a cluster has the limit. Whatever writes to one must stop at it.
    pub fn check_size(&self) -> Option<Problem> {
        let size =
            self.function.len() + self.deps.as_ref().map_or(0, String::len) + self.handler.len();
        let (size_kib, limit_kib) = (size.div_ceil(1024), MAX_SOURCE / 1024);
        (size > MAX_SOURCE).then(|| {
            let message =
                format!("the code takes {size_kib} KiB as it is sent, and a cluster holds up to {limit_kib} KiB");
            Problem::warning("spec.function", message).hint(
                "leave files out with `package.exclude`, and list libraries as dependencies; or put \
                 the archive at a URL, with `function-content-type: url+zip`; or build an image",
            )
        })
    }

    pub(super) fn check_for_cluster(&self, name: &str, problems: &mut Vec<Problem>) {
        problems.extend(self.check_size());
        problems.extend(self.check_service());
        self.check_autoscaling(name, problems);
        self.check_variables(problems);
        self.check_volumes(problems);
        if self.image().is_some() && !self.function.is_empty() && !self.handler.is_empty() {
            let message =
                "the code is not put into the pod, because the function has an image of its own";
            let hint = "build the code into the image, or remove the image to run on Candor's";
            problems.push(Problem::warning("spec.function", message).hint(hint));
        }
        let written = self.container().name;
        if !written.is_empty() && written != name {
            let path = FieldPath::from(POD).key("containers").index(0).key("name");
            let message = format!(
                "the first container is named after the function, not {}",
                quoted(&written)
            );
            problems.push(
                Problem::warning(path, message)
                    .hint("it is the function's own: list a sidecar after it"),
            );
        }
    }

    fn check_service(&self) -> Option<Problem> {
        // Kubeless's clients write Go's empty values for what they do not set.
        let is_set =
            |value: &Value| ![json!(null), json!(""), json!({}), json!([])].contains(value);
        let service = self.service.as_ref().filter(|service| !is_set(&service["ports"]))?;
        service.as_object()?.iter().any(|(key, value)| key != "selector" && is_set(value)).then(
            || {
                let message = "`service` is ignored, as on Kubeless, because it lists no ports";
                Problem::warning("spec.service", message).hint("add `ports: [{port: 8080}]`")
            },
        )
    }

    fn check_autoscaling(&self, name: &str, problems: &mut Vec<Problem>) {
        const PATH: &str = "spec.horizontalPodAutoscaler";
        let Some(written) = &self.horizontal_pod_autoscaler else { return };
        if !self.has_autoscaler() {
            if written.get("maxReplicas").or(written.get("minReplicas")).is_some() {
                problems.push(no_effect(PATH.into(), "put its fields under `spec`"));
            }
            return;
        }
        if self.deployment.as_ref().is_some_and(|it| !it["spec"]["replicas"].is_null()) {
            let message = "`replicas` is ignored, because the autoscaler sets it";
            problems.push(
                Problem::warning("spec.deployment.spec.replicas", message).hint("use minReplicas"),
            );
        }
        let target = written["spec"]["scaleTargetRef"]["name"].as_str().unwrap_or_default();
        if !target.is_empty() && target != name {
            let path = FieldPath::from(PATH).key("spec").key("scaleTargetRef");
            let message = format!("the autoscaler scales this function, not {}", quoted(target));
            problems.push(Problem::warning(path, message).hint("remove `scaleTargetRef`"));
        }
    }

    fn check_variables(&self, problems: &mut Vec<Problem>) {
        let contract = self.contract(0, "");
        for (index, variable) in self.container().env.iter().flatten().enumerate() {
            if contract.iter().any(|(name, _)| *name == variable.name) {
                let path = FieldPath::from(POD).key("containers").index(0).key("env").index(index);
                let message = format!(
                    "the variable {} is ignored, because Candor sets it",
                    quoted(&variable.name)
                );
                let hint = "set the function's handler, timeout, port or memory itself";
                problems.push(Problem::warning(path, message).hint(hint));
            }
        }
    }

    fn check_volumes(&self, problems: &mut Vec<Problem>) {
        let volumes = self
            .deployment
            .as_ref()
            .and_then(|it| it.pointer("/spec/template/spec/volumes")?.as_array());
        let volumes: Vec<_> = volumes
            .into_iter()
            .flatten()
            .map(|it| it["name"].as_str().unwrap_or_default())
            .collect();
        for (index, name) in volumes.iter().enumerate().filter(|(_, name)| !names::is_label(name)) {
            let message = format!("a cluster refuses the volume name {}", quoted(name));
            let path = FieldPath::from(POD).key("volumes").index(index).key("name");
            problems.push(
                Problem::warning(path, message)
                    .hint("use up to 63 lowercase letters, digits and `-`"),
            );
        }
        for (index, mount) in self.container().volume_mounts.iter().flatten().enumerate() {
            if !volumes.contains(&mount.name.as_str()) && !mount.name.starts_with("candor-") {
                let path = FieldPath::from(POD)
                    .key("containers")
                    .index(0)
                    .key("volumeMounts")
                    .index(index);
                let message = format!(
                    "a cluster refuses this mount, as there is no volume {}",
                    quoted(&mount.name)
                );
                let problem = Problem::warning(path, message).hint("add it under `volumes`");
                problems.push(problem.suggest(&mount.name, volumes.iter().copied()));
            }
        }
    }
}
