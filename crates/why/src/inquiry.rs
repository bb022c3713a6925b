//! One run of the rules. It answers their questions from the evidence, and notes what it lacked.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::evidence::{Access, Evidence, Need};
use crate::json::{Json, pairs};
use crate::kinds::Resource;
use crate::object::{Object, Subject};
use crate::report::Report;
use crate::rules;

/// How many references in a row are followed.
const DEPTH: usize = 24;

pub(crate) struct Inquiry<'a> {
    pub(crate) evidence: &'a Evidence,
    /// Whether nobody asked about any object in particular, so that mere hints are left out.
    pub(crate) is_survey: bool,
    pub(crate) needs: RefCell<BTreeSet<Need>>,
    trail: RefCell<Vec<Subject>>,
    examined: RefCell<HashMap<Subject, Report>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Lookup<'a> {
    Found(&'a Object),
    Absent,
    Unknown,
}

impl<'a> Lookup<'a> {
    pub(crate) fn found(self) -> Option<&'a Object> {
        if let Self::Found(object) = self { Some(object) } else { None }
    }

    pub(crate) fn is_absent(self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(evidence: &'a Evidence) -> Self {
        Self {
            evidence,
            is_survey: false,
            needs: RefCell::default(),
            trail: RefCell::default(),
            examined: RefCell::default(),
        }
    }

    pub(crate) fn about(&self, subject: &Subject) -> Report {
        self.conclude(match self.lookup(subject) {
            Lookup::Found(object) => self.examine(object),
            Lookup::Absent => Report::unknown(format!("{subject} does not exist")),
            Lookup::Unknown => Report::unknown(match self.pod_of(subject) {
                Some(pod) => format!("{subject} was not read; ask about its {pod}"),
                None => format!("{subject} was not read"),
            }),
        })
    }

    /// `kubectl cluster-info dump` has the pods of StatefulSets and Jobs, but not their owners.
    fn pod_of(&self, owner: &Subject) -> Option<&'a Object> {
        let mut pods = self.evidence.all("Pod", &owner.namespace);
        pods.retain(|pod| {
            let mut owners = pod.items("metadata.ownerReferences").iter();
            owners.any(|it| it.text("kind") == owner.kind && it.text("name") == owner.name)
        });
        pods.into_iter().min_by_key(|pod| pod.condition("Ready", true).is_some())
    }

    pub(crate) fn conclude(&self, report: Report) -> Report {
        let unread = self.evidence.notes.unread.iter();
        let unread: BTreeSet<_> = unread.map(|(need, why)| format!("{need}: {why}")).collect();
        let mut report = Report { unread: unread.into_iter().collect(), ..report.merged() };
        let secrets = self.evidence.secrets().redactor();
        for found in &mut report.findings {
            let texts = found.evidence.iter_mut().chain([&mut found.summary, &mut found.fix]);
            texts.for_each(|text| secrets.hide_in(text));
        }
        report.waiting.iter_mut().for_each(|text| secrets.hide_in(text));
        report
    }

    /// Runs the rules for an object, once, and puts it at the head of its findings' paths.
    pub(crate) fn examine(&self, object: &'a Object) -> Report {
        if let Some(report) = self.examined.borrow().get(&object.id) {
            return report.clone();
        }
        if self.trail.borrow().contains(&object.id) || self.trail.borrow().len() > DEPTH {
            return Report::progressing(format!("{object} is part of a circle of references"));
        }
        self.trail.borrow_mut().push(object.id.clone());
        let mut report = rules::examine(self, object);
        self.trail.borrow_mut().pop();
        for finding in &mut report.findings {
            finding.path.insert(0, object.to_string());
            if finding.subject.name.is_empty() {
                finding.subject = object.id.clone();
            }
        }
        self.examined.borrow_mut().insert(object.id.clone(), report.clone());
        report
    }

    /// Whether the need is met. If not, it is noted.
    pub(crate) fn need(&self, need: Need) -> bool {
        let met = self.evidence.covers(&need);
        if !met {
            self.needs.borrow_mut().insert(need);
        }
        met
    }

    pub(crate) fn lookup(&self, id: &Subject) -> Lookup<'a> {
        // An object cannot be asked for before discovery has told where its kind is served.
        let is_locatable = || !id.kind.contains('.') || self.need(Need::Kinds);
        match self.evidence.get(id) {
            Some(object) => Lookup::Found(object),
            None if id.name.is_empty() || !is_locatable() => Lookup::Unknown,
            None if self.need(Need::Object(id.clone())) => Lookup::Absent,
            None => Lookup::Unknown,
        }
    }

    pub(crate) fn get(&self, kind: &str, namespace: &str, name: &str) -> Lookup<'a> {
        self.lookup(&Subject::new(kind, namespace, name))
    }

    /// Every object of a kind, if all were read.
    pub(crate) fn list(&self, kind: &str, namespace: &str) -> Option<Vec<&'a Object>> {
        self.need(Need::list(kind, namespace)).then(|| self.evidence.all(kind, namespace))
    }

    /// The objects of a kind that are known.
    pub(crate) fn known(&self, kind: &str, namespace: &str) -> Vec<&'a Object> {
        self.need(Need::list(kind, namespace));
        self.evidence.all(kind, namespace)
    }

    /// Whether every object of a kind with these labels was read.
    pub(crate) fn need_labelled(&self, kind: &str, namespace: &str, labels: &Value) -> bool {
        let (kind, namespace) = (kind.to_owned(), namespace.to_owned());
        self.need(Need::List { kind, namespace, selector: pairs(labels) })
    }

    /// The known children of one kind.
    pub(crate) fn owned(&self, owner: &Object, kind: &str) -> Vec<&'a Object> {
        let selector = match owner.id.kind.as_str() {
            "ReplicationController" => owner.at("spec.selector"),
            _ => owner.at("spec.selector.matchLabels"),
        };
        self.need_labelled(kind, owner.namespace(), selector);
        let mut children = self.evidence.children(owner);
        children.retain(|child| child.id.kind == kind);
        children
    }

    /// The newest first.
    pub(crate) fn events(&self, about: &Object) -> Vec<&'a Object> {
        self.need(Need::Events(about.id.clone()));
        self.evidence.events(about)
    }

    /// The newest event with this reason.
    pub(crate) fn event(&self, about: &Object, reason: &str) -> Option<&'a Object> {
        self.events(about).into_iter().find(|event| event.text("reason") == reason)
    }

    /// The end of a container's log. Empty if it is unknown.
    pub(crate) fn log(&self, pod: &Object, container: &str, previous: bool) -> &'a str {
        let need = Need::Log { pod: pod.id.clone(), container: container.to_owned(), previous };
        let log = self.evidence.notes.logs.get(&need);
        self.need(need);
        self.need_secrets_of(pod);
        log.map_or("", String::as_str)
    }

    /// A program may print what it was given, which can be hidden only if it is known.
    pub(crate) fn need_secrets_of(&self, pod: &Object) {
        secrets_of(&pod.json).for_each(|name| _ = self.get("Secret", pod.namespace(), name));
    }

    /// Whether a pod's status or events hold what one of its programs printed.
    pub(crate) fn is_quoted(&self, pod: &Object) -> bool {
        let is_output = |event: &&Object| {
            let reason = event.text("reason");
            reason == "Unhealthy" || reason.ends_with("Hook")
        };
        runs_of(&pod.json).any(|run| run.has("message"))
            || self.evidence.events(pod).iter().any(is_output)
    }

    /// What the API server says of this request now, if it was asked.
    pub(crate) fn allows(&self, access: &Access) -> Option<bool> {
        let asked = self.need(Need::Review(access.clone()));
        asked.then(|| self.evidence.notes.allowed.contains(access))
    }

    /// The kinds that the cluster serves, beyond the built-in ones.
    pub(crate) fn discovered(&self) -> &'a [Resource] {
        self.need(Need::Kinds);
        &self.evidence.notes.discovered
    }

    /// Seconds since `time`, or 0 if there is none.
    pub(crate) fn since(&self, time: Option<Timestamp>) -> i64 {
        time.map_or(0, |time| self.evidence.notes.now.as_second() - time.as_second())
    }
}

/// The present and the last run of each of a pod's containers.
pub(crate) fn runs_of(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["status.initContainerStatuses", "status.containerStatuses"];
    let runs = ["state.running", "state.terminated", "lastState.terminated"];
    lists
        .into_iter()
        .flat_map(|list| pod.items(list))
        .flat_map(move |it| runs.map(|run| it.at(run)))
}

/// The names of the Secrets that a pod has as variables or files. With them among the evidence,
/// their values are hidden wherever the pod repeats them.
pub fn secrets_of(pod: &Value) -> impl Iterator<Item = &str> {
    let variables = ["valueFrom.secretKeyRef.name", "secretRef.name"];
    references(pod, variables, ["secret.secretName", "secret.name"])
}

/// The names of the ConfigMaps that a pod has as variables or files.
pub fn config_maps_of(pod: &Value) -> impl Iterator<Item = &str> {
    let variables = ["valueFrom.configMapKeyRef.name", "configMapRef.name"];
    references(pod, variables, ["configMap.name"; 2])
}

/// The paths lead to the name in an `env`, an `envFrom`, a volume and a projected source.
fn references<'a>(
    pod: &'a Value,
    [one, all]: [&'static str; 2],
    [whole, part]: [&'static str; 2],
) -> impl Iterator<Item = &'a str> {
    let containers = pod.items("spec.initContainers").iter().chain(pod.items("spec.containers"));
    let variables = containers.flat_map(move |container| {
        let single = container.items("env").iter().map(move |it| it.text(one));
        single.chain(container.items("envFrom").iter().map(move |it| it.text(all)))
    });
    let files = pod.items("spec.volumes").iter().flat_map(move |volume| {
        let projected = volume.items("projected.sources").iter().map(move |it| it.text(part));
        projected.chain([volume.text(whole)])
    });
    variables.chain(files).filter(|name| !name.is_empty())
}
