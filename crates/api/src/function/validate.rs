//! The rules of a Function that go beyond types.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{ContentError, FunctionSpec, LONGEST_TIMEOUT, Language, Runtime, parse_timeout};
use crate::decode::{Spec, missing};
use crate::scaling::{self, Scaling};
use crate::{FieldPath, Problem, Quantity, names, quoted};

impl Spec for FunctionSpec {
    const NAME: names::Rule = names::FUNCTION;

    fn validate(&self, problems: &mut Vec<Problem>) {
        if self.image().is_none() {
            problems.extend(self.check_runtime());
            problems.extend(self.check_handler());
            problems.extend(self.check_content().err());
            problems.extend(self.check_package_json());
        }
        problems.extend(self.check_timeout());
        self.check_container(problems);
        self.check_ports(problems);
        problems.extend(self.check_autoscaler());
    }

    fn validate_with(&self, metadata: &ObjectMeta, problems: &mut Vec<Problem>) {
        self.check_for_cluster(metadata.name.as_deref().unwrap_or_default(), problems);
        let Some(annotations) = &metadata.annotations else { return };
        if let Some(scaling) = Scaling::read(&[(&"metadata".into(), annotations)], problems) {
            self.check_scaling(scaling, problems);
        }
    }
}

impl FunctionSpec {
    /// Kubeless's command line writes an empty autoscaler into every function.
    pub fn has_autoscaler(&self) -> bool {
        self.horizontal_pod_autoscaler.as_ref().is_some_and(|written| {
            let is_set = |key| !written["spec"][key].is_null() && written["spec"][key] != 0;
            ["maxReplicas", "minReplicas", "metrics"].into_iter().any(is_set)
        })
    }

    fn check_scaling(&self, scaling: Scaling, problems: &mut Vec<Problem>) {
        if self.has_autoscaler() {
            problems.push(scaling::beside_autoscaler("spec.horizontalPodAutoscaler".into()));
        }
        if self.deployment.as_ref().is_some_and(|it| !it["spec"]["replicas"].is_null()) {
            problems.push(scaling::beside_replicas("spec.deployment.spec.replicas".into()));
        }
        let is_headless = self.service.as_ref().is_some_and(|it| it["clusterIP"] == "None");
        if is_headless && scaling.min_replicas == 0 {
            problems.push(scaling::headless("spec.service.clusterIP".into()));
        }
        if self.image().is_some() {
            let path = FieldPath::from("spec.deployment.spec.template.spec.containers").index(0);
            let message = "Candor cannot count the calls to an image of your own";
            let hint = "use an autoscaler in place of the candor.run annotations for scaling";
            problems.push(Problem::error(path.key("image"), message).hint(hint));
        }
    }

    fn check_runtime(&self) -> Option<Problem> {
        const PATH: &str = "spec.runtime";
        const HINT: &str = "name a Python or Node runtime, such as python3.12 or nodejs22";
        match self.runtime.parse::<Runtime>() {
            _ if self.runtime.is_empty() => Some(missing(PATH, HINT)),
            Err(error) => Some(Problem::error(PATH, error).hint(HINT)),
            Ok(runtime) => runtime.is_retired().then(|| {
                let language = runtime.language;
                Problem::warning(
                    PATH,
                    format!("the runtime {runtime} is retired, so the default {language} is used"),
                )
                .hint("name a current one: Python 3.7 or later, or Node 18 or later")
            }),
        }
    }

    fn check_handler(&self) -> Option<Problem> {
        const PATH: &str = "spec.handler";
        const HINT: &str = "write `module.function` with one dot: `app.reply` is the function reply in app.py or app.js";
        if self.handler.is_empty() {
            return Some(missing(PATH, HINT));
        }
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c))
        };
        let handler = quoted(&self.handler);
        if !self.module().split('/').all(is_word) || !is_word(self.handler_name()) {
            return Some(Problem::error(PATH, format!("{handler} is not a handler")).hint(HINT));
        }
        let is_one_file = self.parse_content_type().is_ok_and(|content| content.archive.is_none());
        (is_one_file && self.module().contains('/')).then(|| {
            Problem::error(
                PATH,
                format!("the handler {handler} names a folder, but the code is one file"),
            )
            .hint("leave the folder out")
        })
    }

    fn check_content(&self) -> Result<(), Problem> {
        const PATH: &str = "spec.function";
        if self.function.trim().is_empty() {
            return Err(missing(
                PATH,
                "give the code, or an image for the first container of `deployment`",
            ));
        }
        let content = self.content().map_err(|error| match error {
            ContentError::Type(_) => Problem::error("spec.function-content-type", error)
                .hint("write text, base64 or url; the last two may add +zip or +compressedtar, and then +deps"),
            _ => Problem::error(PATH, error).hint("encode it again, or use the content type text"),
        })?;
        self.check_checksum_form()?;
        match content {
            Some(bytes) => self.verify(&bytes).map_err(|error| {
                Problem::error("spec.checksum", error)
                    .hint("if the code was changed on purpose, update the checksum or remove it")
            }),
            None if is_web_address(self.function.trim()) => Ok(()),
            // The address is not quoted, since it may hold a token.
            None => Err(Problem::error(PATH, "`function` is not an http or https URL")
                .hint("give the address of the code, or change `function-content-type`")),
        }
    }

    fn check_package_json(&self) -> Option<Problem> {
        let is_node = self.runtime.parse::<Runtime>().is_ok_and(|it| it.language == Language::Node);
        let text = self.deps.as_deref().filter(|_| is_node)?.trim_start_matches('\u{feff}');
        let message = match serde_json::from_str(text) {
            Ok(Value::Object(_)) => return None,
            _ if text.trim().is_empty() => return None,
            Ok(_) => "package.json must be a JSON object".to_owned(),
            Err(cause) => format!("package.json is not valid JSON: {cause}"),
        };
        let hint = "write it as in {\"dependencies\": {\"lodash\": \"^4\"}}, with no comments or trailing commas";
        Some(Problem::error("spec.deps", message).hint(hint))
    }

    fn check_checksum_form(&self) -> Result<(), Problem> {
        let is_digest =
            |digits: &str| digits.len() == 64 && digits.bytes().all(|b| b.is_ascii_hexdigit());
        match &self.checksum {
            Some(checksum) if !checksum.strip_prefix("sha256:").is_some_and(is_digest) => {
                Err(Problem::error(
                    "spec.checksum",
                    format!("{} is not a SHA-256 checksum", quoted(checksum)),
                )
                .hint("write `sha256:` and the 64 digits that sha256sum prints"))
            }
            _ => Ok(()),
        }
    }

    fn check_timeout(&self) -> Option<Problem> {
        let timeout = self.timeout.as_deref().filter(|text| parse_timeout(text).is_none())?;
        let hint = format!(
            "write seconds without a unit, above 0 and up to {}",
            LONGEST_TIMEOUT.as_secs()
        );
        Some(
            Problem::error("spec.timeout", format!("{} is not a timeout", quoted(timeout)))
                .hint(hint),
        )
    }

    fn check_container(&self, problems: &mut Vec<Problem>) {
        let path = FieldPath::from("spec.deployment.spec.template.spec.containers").index(0);
        let container = self.container();
        for (index, variable) in container.env.iter().flatten().enumerate() {
            let (name, path) = (&variable.name, path.key("env").index(index));
            if name.is_empty() || name.contains(|c: char| c == '=' || !matches!(c, ' '..='~')) {
                // Not quoted: `NAME=value` is the usual mistake, and the value may be secret.
                problems.push(
                    Problem::error(path.key("name"), "an environment variable has no usable name")
                        .hint("give it a `name` in ASCII without `=`, and a separate `value`"),
                );
            } else if variable.value.as_ref().is_some_and(|value| value.contains('\0')) {
                problems.push(
                    Problem::error(
                        path.key("value"),
                        format!("the variable {} holds a NUL character", quoted(name)),
                    )
                    .hint("encode binary values, for example as base64"),
                );
            }
        }
        let resources = container.resources.unwrap_or_default();
        for (resource, request) in resources.requests.iter().flatten() {
            let Some(limit) = resources.limits.as_ref().and_then(|limits| limits.get(resource))
            else {
                continue;
            };
            if request.0.parse::<Quantity>().ok() > limit.0.parse().ok() {
                let message = format!(
                    "the request for {} is above its limit: {} against {}",
                    quoted(resource),
                    request.0,
                    limit.0
                );
                let path = path.key("resources").key("requests").key(resource);
                problems.push(
                    Problem::error(path, message).hint("lower the request or raise the limit"),
                );
            }
        }
    }

    /// Its version is open, so no schema checks it. The API server checks what is passed on as it is.
    fn check_autoscaler(&self) -> Option<Problem> {
        let spec = &self.horizontal_pod_autoscaler.as_ref()?["spec"];
        let (field, mistake) = match (spec, &spec["metrics"]) {
            (Value::Null | Value::Object(_), Value::Null | Value::Array(_)) => return None,
            (Value::Object(_), _) => ("spec.metrics", "`metrics` must be a list"),
            _ => ("spec", "`spec` must be a map"),
        };
        let path = format!("spec.horizontalPodAutoscaler.{field}");
        Some(
            Problem::error(path.as_str(), mistake).hint("write it as in a HorizontalPodAutoscaler"),
        )
    }

    fn check_ports(&self, problems: &mut Vec<Problem>) {
        let ports = self.service.as_ref().and_then(|service| service["ports"].as_array());
        for (index, port) in ports.into_iter().flatten().enumerate() {
            // Go clients send 0 for a target port that is not set.
            for (key, least) in [("port", 1), ("targetPort", 0)] {
                if let Some(number) = port.get(key).and_then(Value::as_i64)
                    && !(least..=65535).contains(&number)
                {
                    let path = FieldPath::from("spec.service.ports").index(index).key(key);
                    problems.push(
                        Problem::error(path, format!("{number} is not a port"))
                            .hint("choose one from 1 to 65535"),
                    );
                }
            }
        }
    }
}

fn is_web_address(text: &str) -> bool {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace))
}
