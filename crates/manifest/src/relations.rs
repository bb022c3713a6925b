//! Checks the objects of the input against each other.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use candor_api::{Kind, Problem, Served, quoted};
use serde_json::Value;

use crate::Diagnostic;
use crate::node::Node;
use crate::source::Source;

/// Each compares a trigger's function with all that there are.
const MAX_SUGGESTIONS: usize = 100;

/// The group and kind of an object.
type Type = (&'static str, &'static str);
const CONFIG_MAP: Type = ("", "ConfigMap");
const SERVICE: Type = ("", "Service");
const DEPLOYMENT: Type = ("apps", "Deployment");
const AUTOSCALER: Type = ("autoscaling", "HorizontalPodAutoscaler");
const BUDGET: Type = ("policy", "PodDisruptionBudget");
const INGRESS: Type = ("networking.k8s.io", "Ingress");
const CRON_JOB: Type = ("batch", "CronJob");

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) group: String,
    kind: String,
    namespace: String,
    name: String,
}

impl Identity {
    pub(crate) fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = text(&object["apiVersion"]).rsplit_once('/').unwrap_or_default().0.to_owned();
        let metadata = &object["metadata"];
        Self {
            group,
            kind: text(&object["kind"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
        }
    }
}

/// A trigger's function, with the warning to give if it never turns up.
struct Target {
    namespace: String,
    function: String,
    warning: Diagnostic,
}

/// An object that the operator will make, with the place of its owner's name.
struct Child {
    identity: Identity,
    owner: String,
    place: Diagnostic,
}

#[derive(Default)]
pub(crate) struct Relations {
    /// The file and line of each object.
    places: HashMap<Identity, String>,
    targets: Vec<Target>,
    children: Vec<Child>,
}

impl Relations {
    pub(crate) fn has(&self, object: &Value) -> bool {
        self.places.contains_key(&Identity::of(object))
    }

    /// Fails if the object was added before.
    pub(crate) fn add(
        &mut self,
        value: &Value,
        served: Option<&Served>,
        node: &Node,
        source: &Source,
    ) -> Result<(), Problem> {
        let identity = Identity::of(value);
        let subject = format!("the {} {}", identity.kind, quoted(&identity.name));
        if let Some(first) = self.places.get(&identity) {
            return Err(Problem::error("metadata.name", format!("{subject} is defined twice"))
                .hint(format!("rename or remove one; the other is at {first}")));
        }
        let diagnose = |problem| {
            let (span, problem) = node.place(problem);
            source.diagnose(span, problem)
        };
        if let Some(Served::HttpTrigger(_) | Served::CronJobTrigger(_)) = served {
            let function = value["spec"]["function-name"].as_str().unwrap_or_default().to_owned();
            let message = format!("the Function {} is not in the input", quoted(&function));
            let warning = diagnose(Problem::warning("spec.function-name", message).hint(
                "add its manifest, unless it is in the trigger's namespace on the cluster already",
            ));
            self.targets.push(Target { namespace: identity.namespace.clone(), function, warning });
        }
        let place = LazyCell::new(|| diagnose(Problem::error("metadata.name", "")));
        for ((group, kind), name) in served.map(children).unwrap_or_default() {
            self.children.push(Child {
                identity: Identity {
                    group: group.into(),
                    kind: kind.into(),
                    name,
                    ..identity.clone()
                },
                owner: subject.clone(),
                place: place.clone(),
            });
        }
        if !identity.name.is_empty() {
            self.places.insert(identity, source.place_of(node.span));
        }
        Ok(())
    }

    pub(crate) fn absent_functions(&self) -> Vec<Diagnostic> {
        let function = Kind::Function.names();
        let mut namespaces = HashMap::<&str, HashSet<&str>>::new();
        for known in
            self.places.keys().filter(|it| it.group == function.group && it.kind == function.kind)
        {
            namespaces.entry(&known.name).or_default().insert(&known.namespace);
        }
        // A namespace that is not written may turn out to be any.
        let is_absent = |target: &&Target| {
            !namespaces.get(&*target.function).is_some_and(|found| {
                target.namespace.is_empty()
                    || found.contains("")
                    || found.contains(&*target.namespace)
            })
        };
        let warn = |(index, target): (usize, &Target)| {
            let others = namespaces.keys().copied().filter(|name| *name != target.function);
            let mut warning = target.warning.clone();
            if index < MAX_SUGGESTIONS {
                warning.problem = warning.problem.suggest(&target.function, others);
            }
            warning
        };
        self.targets.iter().filter(is_absent).enumerate().map(warn).collect()
    }

    /// Names that both a child and something else would have. `namespace` is the default, if known.
    pub(crate) fn collisions(&self, namespace: Option<&str>) -> Vec<Diagnostic> {
        let placed = |identity: &Identity| match namespace.filter(|_| identity.namespace.is_empty())
        {
            Some(namespace) => Identity { namespace: namespace.to_owned(), ..identity.clone() },
            None => identity.clone(),
        };
        let written =
            self.places.iter().map(|(it, place)| (placed(it), format!("the one at {place}")));
        let mut taken: HashMap<_, _> = written.collect();
        let collision = |Child { identity, owner, place }: &Child| {
            let own = format!("that of {owner}");
            let other =
                taken.insert(placed(identity), own.clone()).filter(|other| *other != own)?;
            let (kind, name) = (&identity.kind, quoted(&identity.name));
            let message = format!(
                "on a cluster, {owner} gets its own {kind} {name}, which collides with {other}"
            );
            let problem = Problem::error("metadata.name", message).hint("rename one of them");
            Some(Diagnostic { problem, ..place.clone() })
        };
        self.children.iter().filter_map(collision).collect()
    }
}

/// What the operator makes under a name that someone might choose too.
fn children(object: &Served) -> Vec<(Type, String)> {
    let mut all = Vec::new();
    let mut add = |kind: Type, name: &str| all.push((kind, name.to_owned()));
    match object {
        Served::Function(function) => {
            [CONFIG_MAP, SERVICE, DEPLOYMENT].into_iter().for_each(|it| add(it, function.name()));
            let autoscaler = function.spec.horizontal_pod_autoscaler.as_ref();
            if let Some(written) = autoscaler.filter(|_| function.spec.has_autoscaler()) {
                let name = written["metadata"]["name"].as_str().filter(|name| !name.is_empty());
                add(AUTOSCALER, name.unwrap_or(function.name()));
            }
        }
        Served::HttpTrigger(trigger) => add(INGRESS, trigger.name()),
        Served::CronJobTrigger(trigger) => add(CRON_JOB, &format!("trigger-{}", trigger.name())),
        Served::NatsTrigger(trigger) => {
            add(DEPLOYMENT, &format!("nats-trigger-{}", trigger.name()))
        }
        Served::SeldonDeployment(model) => {
            for predictor in model.layout() {
                add(SERVICE, &predictor.service);
                predictor.separate_executor.iter().for_each(|name| add(DEPLOYMENT, name));
                for pod in &predictor.pods {
                    add(DEPLOYMENT, &pod.deployment);
                    let units = pod.containers.iter().filter(|it| it.unit.is_some());
                    units.for_each(|it| add(SERVICE, &it.service));
                    if pod.component.is_some_and(|it| it.hpa_spec.is_some()) {
                        add(AUTOSCALER, &pod.deployment);
                    }
                    if pod.component.is_some_and(|it| it.pdb_spec.is_some()) {
                        add(BUDGET, &pod.deployment);
                    }
                }
            }
        }
        _ => {}
    }
    all
}
