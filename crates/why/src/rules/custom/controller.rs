//! Finds the workload that serves a kind, and listens to it. Nothing records which one that is.

use std::collections::BTreeSet;

use serde_json::Value;

use super::resource_of;
use crate::evidence::Need;
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::kinds::{Resource, unqualified};
use crate::logs::{mentions, says, words};
use crate::object::{Object, Subject};
use crate::report::{Finding, Report, State};
use crate::rules::pod::Container;
use crate::rules::{log_line, refusal};

/// How many workloads' logs are read for one object.
const CANDIDATES: usize = 4;
/// How many of a controller's last lines describe what it is doing now.
const RECENT: usize = 60;

pub(in crate::rules) struct Controllers<'a>(Vec<&'a Object>);

pub(in crate::rules) struct Down<'a> {
    pub(in crate::rules) workload: &'a Object,
    pub(in crate::rules) line: String,
    pub(super) fix: String,
    /// The workload's own findings, if it has any.
    pub(in crate::rules) report: Report,
}

impl<'a> Controllers<'a> {
    /// Tries the object's namespace before the cluster, and grants before names.
    pub(in crate::rules) fn of(ask: &Inquiry<'a>, object: &Object) -> Self {
        let Some(resource) = resource_of(ask, object) else {
            let near = workloads(ask, object.namespace()).into_iter().flatten();
            return Self(near.filter(|it| has_written(it, object)).collect());
        };
        for namespace in [object.namespace(), ""] {
            let granted = accounts_granted(ask, resource, namespace);
            let Some(all) = workloads(ask, namespace) else { break };
            let pick = |test: &dyn Fn(&Object) -> bool| -> Vec<&'a Object> {
                all.iter().copied().filter(|it| test(it)).take(CANDIDATES).collect()
            };
            let is_near = !namespace.is_empty();
            let mut found = pick(&|it| granted.contains(&(it.namespace(), account_of(it))));
            if found.is_empty() {
                found =
                    pick(&|it| has_written(it, object) || (is_near && is_named_for(it, resource)));
            }
            if found.is_empty() && is_near {
                // One that lacks its grant is known only by what it complains of.
                found = pick(&|it| account_of(it) != "default" || is_named_as_controller(it));
                found.retain(|it| lines(ask, it).iter().any(|line| names_kind(line, resource)));
            }
            if !found.is_empty() {
                return Self(found);
            }
        }
        Self(Vec::new())
    }

    pub(in crate::rules) fn exist(&self) -> bool {
        !self.0.is_empty()
    }

    /// A controller that does not run, unless another one does.
    pub(in crate::rules) fn down(&self, ask: &Inquiry<'a>) -> Option<Down<'a>> {
        let down = |&workload: &&'a Object| {
            let report = ask.examine(workload);
            let place = workload.id.arguments();
            let (state, fix) = match report.state {
                State::Asleep => {
                    ("is scaled to zero".to_owned(), format!("kubectl scale {place} --replicas=1"))
                }
                State::Stuck | State::Unknown => {
                    ("does not run".to_owned(), format!("candor why {place}"))
                }
                _ => (expired_lease(ask, workload)?, format!("kubectl rollout restart {place}")),
            };
            let line = format!("{workload} in {} {state}", workload.namespace());
            Some(Down { workload, line, fix, report })
        };
        self.0.iter().map(down).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Their recent log lines, the newest first.
    pub(super) fn lines(&self, ask: &Inquiry<'a>) -> Vec<&'a str> {
        self.0.iter().flat_map(|workload| lines(ask, workload)).collect()
    }

    /// The lines that name the object, then those that name no other of its kind.
    pub(super) fn lines_about(&self, ask: &Inquiry<'a>, object: &Object) -> Vec<&'a str> {
        ask.need(Need::list(&object.id.kind, object.namespace()));
        let exists = |name| {
            ask.evidence.get(&Subject::new(&object.id.kind, object.namespace(), name)).is_some()
        };
        let is_own = |line: &&str| {
            mentions(line, object.name()) || stems(line).any(|it| it == object.name())
        };
        let (own, mut general): (Vec<_>, Vec<_>) = self.lines(ask).into_iter().partition(is_own);
        general.retain(|line| !stems(line).any(exists));
        [own, general].concat()
    }

    pub(super) fn mention(&self, ask: &Inquiry<'a>, object: &Object) -> bool {
        let is_passed_over = |line: &str| says(line, &["ignor", "skip"]);
        self.lines(ask).iter().any(|line| mentions(line, object.name()) && !is_passed_over(line))
    }

    /// A request of theirs that the API server refuses.
    pub(in crate::rules) fn refusal(&self, ask: &Inquiry<'a>, object: &Object) -> Option<Finding> {
        let mut lines = self.lines_about(ask, object);
        lines.retain(|line| says(line, &["forbidden", "is invalid", "webhook"]));
        let explain = |line: &&str| {
            Some(refusal::explain(ask, object.namespace(), line)?.quote(log_line(line)))
        };
        // Not being allowed to record an event keeps no controller from its work.
        let finding =
            lines.iter().filter(|line| !line.contains("events is forbidden")).find_map(explain)?;
        Some(
            finding
                .quote_all(self.0.first().map(|it| format!("that is from its controller, {it}"))),
        )
    }

    pub(in crate::rules) fn last_errors(&self, ask: &Inquiry<'a>, object: &Object) -> Vec<String> {
        let errors =
            self.lines_about(ask, object).into_iter().filter(|it| says(it, &["error", "fail"]));
        errors.take(1).map(log_line).collect()
    }

    /// What may tell why they leave an object in `namespace` alone.
    pub(super) fn describe(&self, ask: &Inquiry<'a>, namespace: &str) -> Vec<String> {
        let mut lines = vec![match self.0.first() {
            Some(it) => format!("{it} in {} runs, and seems to serve this kind", it.namespace()),
            None => "no workload was found that serves this kind".to_owned(),
        }];
        let scope = self
            .lines(ask)
            .into_iter()
            .filter(|it| says(it, &["namespace", "leader", "lease", "watch"]));
        lines.extend(scope.take(2).map(log_line));
        let namespace = self.0.first().map_or(namespace, |it| it.namespace());
        lines.extend(
            expired_leases(ask, namespace)
                .take(2)
                .map(|(lease, time)| format!("{lease} was last renewed at {time}")),
        );
        lines
    }
}

/// Each word, and each start of one up to a hyphen, since children are named after their parent.
fn stems(line: &str) -> impl Iterator<Item = &str> {
    words(line)
        .flat_map(|word| std::iter::successors(Some(word), |it| Some(it.rsplit_once('-')?.0)))
}

fn workloads<'a>(ask: &Inquiry<'a>, namespace: &str) -> Option<Vec<&'a Object>> {
    let [deployments, sets] = ["Deployment", "StatefulSet"].map(|kind| ask.list(kind, namespace));
    Some([deployments?, sets.unwrap_or_default()].concat())
}

fn account_of(workload: &Object) -> &str {
    workload.at("spec.template.spec.serviceAccountName").as_str().unwrap_or("default")
}

/// The namespaces and names of the accounts with a role for this very API group.
fn accounts_granted<'a>(
    ask: &Inquiry<'a>,
    resource: &Resource,
    namespace: &str,
) -> BTreeSet<(&'a str, &'a str)> {
    let grants = |rule: &Value| {
        rule.texts("apiGroups").any(|group| group == resource.group())
            && rule
                .texts("resources")
                .any(|it| it == "*" || it.split('/').next() == Some(&resource.plural))
    };
    let mut roles = ask.known("Role", namespace);
    let mut bindings = ask.known("RoleBinding", namespace);
    if namespace.is_empty() {
        roles.extend(ask.known("ClusterRole", ""));
        bindings.extend(ask.known("ClusterRoleBinding", ""));
    }
    // The roles for people gather the rules of every product.
    roles.retain(|role| !role.has("aggregationRule") && role.items("rules").iter().any(grants));
    let mut accounts = BTreeSet::new();
    for binding in bindings {
        let is_bound = |role: &&Object| {
            role.name() == binding.text("roleRef.name")
                && role.id.kind == binding.text("roleRef.kind")
                && ["", binding.namespace()].contains(&role.namespace())
        };
        if roles.iter().any(is_bound) {
            let home = |it: &'a Value| it["namespace"].as_str().unwrap_or(binding.namespace());
            accounts.extend(binding.items("subjects").iter().map(|it| (home(it), it.text("name"))));
        }
    }
    accounts
}

fn has_written(workload: &Object, object: &Object) -> bool {
    object
        .items("metadata.managedFields")
        .iter()
        .any(|entry| entry.text("manager") == workload.name())
}

fn is_named_as_controller(workload: &Object) -> bool {
    says(workload.name(), &["controller", "operator", "manager"])
}

fn is_named_for(workload: &Object, resource: &Resource) -> bool {
    let kind = unqualified(&resource.kind).to_lowercase();
    let product = resource.group().split('.').next().unwrap_or(&kind);
    is_named_as_controller(workload) && says(&workload.name().replace('-', ""), &[&kind, product])
}

fn names_kind(line: &str, resource: &Resource) -> bool {
    mentions(line, &resource.plural) || mentions(line, unqualified(&resource.kind))
}

fn pods<'a>(ask: &Inquiry<'a>, workload: &Object) -> Vec<&'a Object> {
    let labels = workload.at("spec.selector.matchLabels");
    ask.need_labelled("Pod", workload.namespace(), labels);
    ask.evidence.pods_with(workload.namespace(), labels)
}

/// Any of the first few replicas may be the leader.
fn lines<'a>(ask: &Inquiry<'a>, workload: &Object) -> Vec<&'a str> {
    let mut lines = Vec::new();
    for container in pods(ask, workload).into_iter().take(3).flat_map(Container::all) {
        if !container.blocks_start() {
            lines.extend(container.log(ask, false).latest(RECENT));
            if container.restarts() > 0 && container.failed_run(ask).is_some() {
                lines.extend(container.log(ask, true).latest(RECENT));
            }
        }
    }
    lines
}

/// Each with the time of its last renewal.
fn expired_leases<'a>(
    ask: &Inquiry<'a>,
    namespace: &str,
) -> impl Iterator<Item = (&'a Object, &'a str)> {
    let is_expired = |lease: &&Object| {
        ask.since(lease.time("spec.renewTime"))
            > 2 * lease.number("spec.leaseDurationSeconds").unwrap_or(15)
    };
    let leases = if namespace.is_empty() { Vec::new() } else { ask.known("Lease", namespace) };
    leases.into_iter().filter(is_expired).map(|lease| (lease, lease.text("spec.renewTime")))
}

/// A controller whose pod holds a lease that it no longer renews has hung.
fn expired_lease(ask: &Inquiry, workload: &Object) -> Option<String> {
    let pods = pods(ask, workload);
    let is_held = |lease: &Object| {
        pods.iter().any(|it| lease.text("spec.holderIdentity").starts_with(it.name()))
    };
    let (lease, time) = expired_leases(ask, workload.namespace()).find(|(it, _)| is_held(it))?;
    Some(format!("last renewed {lease} at {time}"))
}
