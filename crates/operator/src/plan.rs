//! What a planner is given and what it returns. Planners do no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use candor_api::{Code, Problem, Settings};
use candor_why::Report;
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::key::{Key, Resource, text};
use crate::resolver::{Answer, Lookup};
use crate::revisions::Rollout;
use crate::status::Health;

/// One object of a served kind, as the loop sees it.
pub(crate) trait Planner: Send + Sync {
    /// The other objects that its plan depends on.
    fn reads(&self) -> Vec<Key>;

    /// What to ask of registries. The plan does not wait: it is made again as each answer comes.
    fn lookups(&self, _: &World<'_>) -> Vec<Lookup> {
        Vec::new()
    }

    fn plan(&self, world: &World<'_>) -> Plan;
}

pub(crate) struct World<'a> {
    /// Candor's own image.
    pub(crate) image: &'a str,
    pub(crate) settings: &'a Settings,
    /// What matched each of the planner's reads. A read that failed is left out.
    pub(crate) observed: BTreeMap<Key, Vec<Value>>,
    pub(crate) now: Timestamp,
    /// The object itself, with its status.
    pub(crate) parent: &'a Value,
    pub(crate) answers: Answers,
}

/// What is too costly to read for every plan. A planner that lacks it is run again with it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Need {
    /// The objects that it owns.
    Children,
    /// The same, and their pods.
    Family,
    /// An object as the server has it now, whatever the cache says.
    Fresh(Key),
    /// Likewise the pods in its namespace that a label selector matches.
    FreshPods(String),
    /// What the rules of `candor why` make of a ReplicationController or a pod.
    Diagnosis(Key),
    /// How a Deployment's newest pods are doing.
    Health(Key),
    /// Whether it may move to a new Candor now. Asking takes the turn.
    UpgradeTurn,
}

#[derive(Default)]
pub(crate) struct Answers {
    pub(crate) children: Option<Vec<Value>>,
    pub(crate) family: Option<Vec<Value>>,
    pub(crate) fresh: BTreeMap<Key, Option<Value>>,
    pub(crate) fresh_pods: BTreeMap<String, Vec<Value>>,
    pub(crate) diagnoses: BTreeMap<Key, Report>,
    pub(crate) health: BTreeMap<Key, Health>,
    pub(crate) upgrade_turn: Option<bool>,
    pub(crate) lookups: BTreeMap<Lookup, Answer>,
}

impl<'a> World<'a> {
    /// One in which nothing has been read yet.
    pub(crate) fn new(
        image: &'a str,
        settings: &'a Settings,
        parent: &'a Value,
        now: Timestamp,
    ) -> Self {
        Self {
            image,
            settings,
            observed: BTreeMap::new(),
            now,
            parent,
            answers: Answers::default(),
        }
    }

    /// The key of an object in the parent's namespace.
    pub(crate) fn key(&self, resource: Resource, name: &str) -> Key {
        resource.key(text(self.parent, "/metadata/namespace"), name)
    }

    pub(crate) fn children(&self) -> Result<&[Value], Need> {
        self.answers.children.as_deref().ok_or(Need::Children)
    }

    pub(crate) fn health(&self, key: &Key) -> Result<&Health, Need> {
        self.answers.health.get(key).ok_or_else(|| Need::Health(key.clone()))
    }

    pub(crate) fn upgrade_turn(&self) -> Result<bool, Need> {
        self.answers.upgrade_turn.ok_or(Need::UpgradeTurn)
    }

    pub(crate) fn family(&self) -> Result<&[Value], Need> {
        self.answers.family.as_deref().ok_or(Need::Family)
    }

    pub(crate) fn fresh(&self, key: &Key) -> Result<Option<&Value>, Need> {
        self.answers.fresh.get(key).map(Option::as_ref).ok_or_else(|| Need::Fresh(key.clone()))
    }

    pub(crate) fn fresh_pods(&self, selector: String) -> Result<&[Value], Need> {
        self.answers.fresh_pods.get(&selector).map(Vec::as_slice).ok_or(Need::FreshPods(selector))
    }

    pub(crate) fn diagnosis(&self, key: &Key) -> Result<&Report, Need> {
        self.answers.diagnoses.get(key).ok_or_else(|| Need::Diagnosis(key.clone()))
    }

    pub(crate) fn all(&self, key: &Key) -> &[Value] {
        self.observed.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Value> {
        self.all(key).first()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// If it is set, nothing else is.
    pub(crate) need: Option<Need>,
    /// Handled in order, up to the first that fails. Any other child is then pruned.
    pub(crate) children: Vec<Child>,
    /// Leaves the children that are not named as they are.
    pub(crate) keeps_others: bool,
    /// Leaves former Deployments and Services serving until their successors are ready.
    pub(crate) prunes_once_ready: bool,
    /// The object itself is to be deleted, as a trigger is after its function.
    pub(crate) deletes_parent: bool,
    /// Why the object cannot be ready, where the planner itself knows.
    pub(crate) obstacle: Option<Cause>,
    /// What it is waiting for, where the planner itself knows.
    pub(crate) awaited: Option<String>,
    pub(crate) warnings: Vec<String>,
    /// The conditions of its own kind.
    pub(crate) conditions: Vec<Condition>,
    /// The status fields of its own kind.
    pub(crate) status: Map<String, Value>,
    /// For what no watch reports.
    pub(crate) look_again: Option<Duration>,
    pub(crate) rollout: Rollout,
}

impl Plan {
    pub(crate) fn needing(need: Need) -> Self {
        Self { need: Some(need), ..Self::default() }
    }

    /// One that changes nothing, and says why.
    pub(crate) fn blocked(cause: Cause) -> Self {
        Self { obstacle: Some(cause), keeps_others: true, ..Self::default() }
    }

    /// What is to be applied as a child.
    pub(crate) fn body(&mut self, resource: Resource, name: &str) -> Option<&mut Value> {
        let is_it = |child: &&mut Child| child.key.resource == resource && child.key.name == name;
        match &mut self.children.iter_mut().find(is_it)?.wish {
            Wish::Apply(body) => Some(body),
            _ => None,
        }
    }

    pub(crate) fn look_within(&mut self, pause: Duration) {
        self.look_again = self.look_again.into_iter().chain([pause]).min();
    }
}

#[derive(Debug)]
pub(crate) struct Condition {
    pub(crate) kind: &'static str,
    /// None for Unknown.
    pub(crate) holds: Option<bool>,
    pub(crate) reason: &'static str,
    /// None for that of `Ready`.
    pub(crate) message: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) key: Key,
    pub(crate) wish: Wish,
}

#[derive(Debug)]
pub(crate) enum Wish {
    /// The object, less its type, name, owner and our label.
    Apply(Value),
    /// The same, but an outdated one would be unsafe: it is deleted if this or an earlier child fails.
    ApplyOrDelete(Value),
    /// Left as it is, if it exists.
    Keep,
    /// Left as we last wrote it, and deleted if someone has changed our fields since.
    KeepOrDelete,
    /// Deleted if it is ours, even if Kubeless made it and we have no record of it.
    Absent,
    /// Deleted, for a pod of its own whose Deployment is to make another.
    Replace,
    /// Made once, for a child that the planner has found missing, and from then on left alone.
    Create(Value),
    /// The same, for an object that is to outlive this one.
    CreateUnowned(Value),
    /// A merge patch, which should name the `resourceVersion` that it rests on.
    Patch(Value),
    /// The same, for fields of `spec` that a manifest leaves out. Like a default, they get no
    /// owner, so that a later manifest sets them without a conflict.
    Fill(Value),
}

/// Why an object is not ready.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cause {
    pub(crate) code: Code,
    pub(crate) message: String,
    /// The lines behind the message, for when the pod that showed them is gone.
    pub(crate) evidence: Vec<String>,
    pub(crate) clears_by_itself: bool,
    /// Only another revision can mend it, so the rollout ends.
    pub(crate) is_certain: bool,
}

impl Cause {
    /// A cause that stays until someone acts.
    pub(crate) fn lasting(
        code: Code,
        summary: impl std::fmt::Display,
        fix: impl std::fmt::Display,
    ) -> Self {
        Self::worded(code, format!("{summary}; fix: {fix}"))
    }

    /// Adds a remark between the cause and its fix.
    pub(crate) fn noting(self, remark: &str) -> Self {
        let end = self.message.rfind("; fix: ").unwrap_or(self.message.len());
        let (cause, fix) = self.message.split_at(end);
        Self { message: format!("{cause}; {remark}{fix}"), ..self }
    }

    /// A lasting cause whose message has its fix already.
    pub(crate) fn worded(code: Code, message: String) -> Self {
        Self { code, message, evidence: Vec::new(), clears_by_itself: false, is_certain: false }
    }
}

/// For a limit that only a cluster has, of which validation merely warns.
impl From<Problem> for Cause {
    fn from(Problem { path, message, hint, .. }: Problem) -> Self {
        let fix = hint.as_deref().unwrap_or(Code::InvalidSpec.usual_fix());
        Self::lasting(Code::InvalidSpec, format_args!("{path}: {message}"), fix)
    }
}

impl From<&candor_why::Finding> for Cause {
    fn from(finding: &candor_why::Finding) -> Self {
        let evidence = finding.key_evidence().map(|line| format!(": {line}")).unwrap_or_default();
        let cause = Self::lasting(
            finding.code,
            format_args!("{}{evidence}", finding.summary),
            &finding.fix,
        );
        let evidence = finding.evidence.clone();
        let (clears_by_itself, is_certain) = (finding.clears_by_itself(), finding.is_certain());
        Self { clears_by_itself, is_certain, evidence, ..cause }
    }
}
