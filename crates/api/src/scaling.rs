//! Scaling on demand: its annotations, and what the operator, the activator and pods agree on.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{FieldPath, Problem, nearest, quoted};

pub const MIN_REPLICAS: &str = "candor.run/min-replicas";
pub(crate) const MAX_REPLICAS: &str = "candor.run/max-replicas";
pub(crate) const TARGET_CONCURRENCY: &str = "candor.run/target-concurrency";
pub(crate) const IDLE_TIMEOUT: &str = "candor.run/idle-timeout";
pub(crate) const ANNOTATIONS: [&str; 4] =
    [MIN_REPLICAS, MAX_REPLICAS, TARGET_CONCURRENCY, IDLE_TIMEOUT];

/// On a workload's Deployments, on the Services that wake it, and on the pods that take its calls.
/// The value is the name of its main Service, which carries the annotations.
pub const LABEL: &str = "candor.run/scaled";
/// The name of the activator's Deployment, account and role.
pub const ACTIVATOR: &str = "candor-activator";
/// Tells a pod on which port to report its [`Load`].
pub const LOAD_PORT_VARIABLE: &str = "CANDOR_LOAD_PORT";
pub const LOAD_PORT: u16 = 7979;
/// The activator sets it to a cause's code, and only for a call that it passed to no pod.
pub const CAUSE_HEADER: &str = "candor-cause";

const MOST_REPLICAS: u32 = 1000;
const MOST_CONCURRENCY: u32 = 100_000;
const LONGEST_IDLE_SECONDS: u64 = 7 * 24 * 3600;

type Annotations = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaling {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub target_concurrency: u32,
    pub idle_timeout: Duration,
}

impl Scaling {
    /// None unless one of the annotations is there. Of several levels, the first to have a key wins.
    pub fn of<'a>(levels: impl IntoIterator<Item = &'a Annotations>) -> Option<Self> {
        let nowhere = FieldPath::default();
        let levels: Vec<_> = levels.into_iter().map(|level| (&nowhere, level)).collect();
        Self::read(&levels, &mut Vec::new())
    }

    /// The annotations that state all of it.
    pub fn annotations(&self) -> Annotations {
        Annotations::from([
            (MIN_REPLICAS.into(), self.min_replicas.to_string()),
            (MAX_REPLICAS.into(), self.max_replicas.to_string()),
            (TARGET_CONCURRENCY.into(), self.target_concurrency.to_string()),
            (IDLE_TIMEOUT.into(), format!("{}s", self.idle_timeout.as_secs())),
        ])
    }

    /// Each level comes with the path of its owner. A mistaken value gives way to the default.
    pub(crate) fn read(
        levels: &[(&FieldPath, &Annotations)],
        problems: &mut Vec<Problem>,
    ) -> Option<Self> {
        let find = |key: &str| {
            levels.iter().find_map(|(owner, level)| {
                Some((owner.key("annotations").key(key), level.get(key)?.trim()))
            })
        };
        problems.extend(levels.iter().flat_map(|(owner, level)| slips(owner, level)));
        ANNOTATIONS.into_iter().find_map(find)?;

        let mut number = |key, range: RangeInclusive<u32>| {
            let (path, written) = find(key)?;
            let number = written.parse().ok().filter(|number| range.contains(number));
            if number.is_none() {
                let message = format!("{} cannot be {}", quoted(key), quoted(written));
                let hint = format!("write a number from {} to {}", range.start(), range.end());
                problems.push(Problem::error(path, message).hint(hint));
            }
            number
        };
        let min_replicas = number(MIN_REPLICAS, 0..=MOST_REPLICAS).unwrap_or(0);
        let max_replicas = number(MAX_REPLICAS, min_replicas.max(1)..=MOST_REPLICAS);
        let target_concurrency = number(TARGET_CONCURRENCY, 1..=MOST_CONCURRENCY);
        let idle_timeout = find(IDLE_TIMEOUT).and_then(|(path, written)| {
            let timeout = idle_timeout(written);
            if timeout.is_none() {
                let problem = Problem::error(path, format!("{} is not a time", quoted(written)));
                problems.push(problem.hint("write one such as 30s, 5m or 2h, from 1s to 168h"));
            }
            timeout
        });
        Some(Self {
            min_replicas,
            max_replicas: max_replicas.unwrap_or(min_replicas.max(10)),
            target_concurrency: target_concurrency.unwrap_or(10),
            idle_timeout: idle_timeout.unwrap_or(Duration::from_secs(300)),
        })
    }
}

fn idle_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = [("s", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let seconds = digits.parse::<u64>().ok()?.checked_mul(unit)?;
    (1..=LONGEST_IDLE_SECONDS).contains(&seconds).then(|| Duration::from_secs(seconds))
}

/// A misspelt annotation would quietly leave scaling off.
fn slips(owner: &FieldPath, level: &Annotations) -> impl Iterator<Item = Problem> {
    let name = |key: &'static str| key.trim_start_matches("candor.run/");
    level.keys().filter(|key| !ANNOTATIONS.contains(&key.as_str())).filter_map(move |key| {
        let meant = nearest(key.strip_prefix("candor.run/")?, ANNOTATIONS.map(name))?;
        let hint = format!("did you mean `candor.run/{meant}`?");
        Some(crate::problem::no_effect(owner.key("annotations").key(key), &hint))
    })
}

pub(crate) fn beside_autoscaler(path: FieldPath) -> Problem {
    Problem::error(path, "an autoscaler conflicts with scaling on demand, as both set the replicas")
        .hint("remove the autoscaler, or the candor.run annotations for scaling")
}

pub(crate) fn beside_replicas(path: FieldPath) -> Problem {
    crate::problem::no_effect(path, &format!("calls set the replicas: use `{MIN_REPLICAS}`"))
}

pub(crate) fn headless(path: FieldPath) -> Problem {
    Problem::error(path, "a call to a headless Service cannot wake a workload")
        .hint(format!("give the Service an address, or set `{MIN_REPLICAS}` to 1 or more"))
}

/// What a pod reports to the activator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub in_flight: u32,
    /// Since the pod started.
    pub calls: u64,
}

/// The routes that a workload offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routes {
    Function,
    Model,
}

impl Routes {
    /// Probes and scrapes are not calls: they neither wake a workload nor keep it awake.
    pub fn is_call(self, method: &str, path: &str) -> bool {
        const MODEL: [&str; 5] = ["/ready", "/live", "/health/ping", "/metrics", "/prometheus"];
        let is_probe = || match self {
            Self::Function => matches!(path, "/healthz" | "/metrics"),
            Self::Model => MODEL.iter().any(|end| path.ends_with(end)),
        };
        !(matches!(method, "GET" | "HEAD") && is_probe())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn problems(kind: &str, annotations: &Value, spec: &Value) -> String {
        let group = match kind {
            "Function" => "kubeless.io/v1beta1",
            _ => "machinelearning.seldon.io/v1",
        };
        let metadata = json!({"name": "a", "annotations": annotations});
        let object = json!({"apiVersion": group, "kind": kind, "metadata": metadata, "spec": spec});
        let problems = crate::decode(&object).problems;
        problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_nearest_level_wins_and_the_result_reads_back() {
        let level = |key: &str, value: &str| Annotations::from([(key.into(), value.into())]);
        assert_eq!(Scaling::of([&level("candor.run/server", "native")]), None);
        let levels =
            [level(IDLE_TIMEOUT, "2m"), level(IDLE_TIMEOUT, "9"), level(MIN_REPLICAS, "12")];
        let scaling = Scaling::of(&levels).unwrap();
        assert_eq!((scaling.idle_timeout.as_secs(), scaling.max_replicas), (120, 12));
        assert_eq!(Scaling::of([&scaling.annotations()]), Some(scaling));
    }

    #[test]
    fn a_functions_mistakes_have_hints() {
        let on = json!({MIN_REPLICAS: "0"});
        let own_image = json!({"spec": {"template": {"spec": {"containers": [{"image": "i"}]}}}});
        for (annotations, field, value, expected) in [
            (&json!({MIN_REPLICAS: "-1"}), "", json!(null), "from 0 to 1000"),
            (&json!({MIN_REPLICAS: "3", MAX_REPLICAS: "2"}), "", json!(null), "from 3 to 1000"),
            (&json!({TARGET_CONCURRENCY: "0"}), "", json!(null), "from 1 to 100000"),
            (&json!({IDLE_TIMEOUT: "500ms"}), "", json!(null), "such as 30s"),
            (&json!({IDLE_TIMEOUT: "9999999999999999999h"}), "", json!(null), "such as 30s"),
            (
                &json!({"candor.run/minReplicas": "0"}),
                "",
                json!(null),
                "`candor.run/min-replicas`?",
            ),
            (&on, "horizontalPodAutoscaler", json!({"spec": {"maxReplicas": 2}}), "conflicts"),
            (&on, "deployment", json!({"spec": {"replicas": 2}}), "has no effect"),
            (&on, "deployment", own_image, "cannot count"),
            (&on, "service", json!({"clusterIP": "None", "ports": [{"port": 80}]}), "headless"),
            (&on, "horizontalPodAutoscaler", json!({"spec": {"maxReplicas": 0}}), ""),
        ] {
            let mut spec = json!({"runtime": "python3.12", "handler": "a.b", "function": "x"});
            if !field.is_empty() {
                spec[field] = value;
            }
            let found = problems("Function", annotations, &spec);
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }

    #[test]
    fn a_models_mistakes_have_hints() {
        let pod = json!({"containers": [{"name": "m", "image": "i"}]});
        for (annotations, autoscaler, expected) in [
            (json!({}), json!(null), ""),
            (json!({}), json!({"maxReplicas": 2}), "conflicts"),
            (json!({"seldon.io/no-engine": "true"}), json!(null), "executor counts"),
            (json!({MAX_REPLICAS: "x"}), json!(null), "spec.predictors[0].annotations"),
        ] {
            let predictor = json!({
                "name": "p", "annotations": annotations, "graph": {"name": "m", "type": "MODEL"},
                "componentSpecs": [{"spec": pod, "hpaSpec": autoscaler}],
            });
            let spec = json!({"predictors": [predictor]});
            let found = problems("SeldonDeployment", &json!({MIN_REPLICAS: "0"}), &spec);
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{found}");
        }
    }

    #[test]
    fn probes_and_scrapes_are_not_calls() {
        for (routes, method, path, is_call) in [
            (Routes::Function, "GET", "/healthz", false),
            (Routes::Function, "POST", "/metrics", true),
            (Routes::Function, "GET", "/ready", true),
            (Routes::Model, "GET", "/v2/models/m/ready", false),
            (Routes::Model, "GET", "/seldon/ns/m/prometheus", false),
            (Routes::Model, "POST", "/api/v1.0/predictions", true),
        ] {
            assert_eq!(routes.is_call(method, path), is_call, "{method} {path}");
        }
    }
}
