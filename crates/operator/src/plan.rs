//! What a planner is given and what it returns. Planners do no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use candor_api::{Code, Settings};
use serde_json::{Map, Value};

use crate::key::Key;

/// One object of a served kind, as the loop sees it.
pub(crate) trait Planner: Send + Sync {
    /// The other objects that its plan depends on.
    fn reads(&self) -> Vec<Key>;

    fn plan(&self, world: &World<'_>) -> Plan;
}

pub(crate) struct World<'a> {
    /// Candor's own image.
    pub(crate) image: &'a str,
    pub(crate) settings: &'a Settings,
    /// What matched each of the planner's reads. A read that failed is left out.
    pub(crate) observed: BTreeMap<Key, Vec<Value>>,
}

impl World<'_> {
    pub(crate) fn all(&self, key: &Key) -> &[Value] {
        self.observed.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Value> {
        self.all(key).first()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// Handled in order, up to the first that fails. Any other child is then pruned.
    pub(crate) children: Vec<Child>,
    /// Leaves the children that are not named as they are.
    pub(crate) keeps_others: bool,
    /// Leaves former Deployments and Services serving until their successors are ready.
    pub(crate) prunes_once_ready: bool,
    /// The object whose deletion should take this one with it.
    pub(crate) owner: Option<Key>,
    /// Why the object cannot be ready, where the planner itself knows.
    pub(crate) obstacle: Option<Cause>,
    pub(crate) warnings: Vec<String>,
    /// The status fields of its own kind.
    pub(crate) status: Map<String, Value>,
    /// For what no watch reports.
    pub(crate) look_again: Option<Duration>,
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
    /// Left as we last wrote it, and deleted if someone has changed our fields since.
    KeepOrDelete,
    /// Deleted if it is ours, even if Kubeless made it and we have no record of it.
    Absent,
}

/// Why an object is not ready.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cause {
    pub(crate) code: Code,
    pub(crate) message: String,
    pub(crate) clears_by_itself: bool,
}

impl Cause {
    /// A cause that stays until someone acts.
    pub(crate) fn lasting(
        code: Code,
        summary: impl std::fmt::Display,
        fix: impl std::fmt::Display,
    ) -> Self {
        Self { code, message: format!("{summary}; fix: {fix}"), clears_by_itself: false }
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
        Self { clears_by_itself: finding.clears_by_itself(), ..cause }
    }
}
