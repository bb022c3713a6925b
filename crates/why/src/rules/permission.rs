//! RBAC: a request that an account may not make.

use candor_api::Code;

use crate::evidence::Access;
use crate::inquiry::Inquiry;
use crate::json::Json;
use crate::logs::{Log, capture, pattern, says};
use crate::object::shell_word;
use crate::report::Finding;

/// The newest denial in a log that still holds.
pub(super) fn denial_in(ask: &Inquiry, log: &Log, lines: usize) -> Option<Finding> {
    let denials = log.latest(lines).filter(|line| line.contains(" cannot "));
    let mut denials = denials.filter(|line| !says(line, &["optional", "ignoring", "continuing"]));
    denials.find_map(|line| denial(ask, &line.replace('\\', "")))
}

/// The API server's own words for a denial, unless a review shows that it has since been lifted.
pub(super) fn denial(ask: &Inquiry, message: &str) -> Option<Finding> {
    let words = pattern!(
        r#"User "([^"]+)" cannot (\w+) resource "([^"]+)" in API group "([^"]*)"(?: in the namespace "([^"]+)"| at the cluster scope)?"#
    );
    let found = words.captures(message)?;
    let part = |index| found.get(index).map_or("", |part| part.as_str()).to_owned();
    let name = capture(pattern!(r#""([^" ]+)" is forbidden: User"#), message).unwrap_or_default();
    let access = Access {
        user: part(1),
        verb: part(2),
        resource: part(3),
        group: part(4),
        namespace: part(5),
        name: name.to_owned(),
    };
    if ask.allows(&access) == Some(true) {
        return None;
    }
    let Access { user, verb, resource, .. } = &access;
    let who = access
        .account()
        .map_or(format!("user {user:?}"), |(_, name)| format!("service account {name:?}"));
    let finding = match dangling(ask, &access, message) {
        Some(finding) => finding,
        None => Finding::new(Code::PermissionMissing, format!("{who} may not {verb} {resource}"))
            .fix(grant(&access)),
    };
    let mut finding = finding.quote(part(0));
    finding.evidence.rotate_right(1);
    Some(finding)
}

fn dangling(ask: &Inquiry, access: &Access, message: &str) -> Option<Finding> {
    let absent =
        pattern!(r#"(clusterrole|role)\.rbac\.authorization\.k8s\.io "([^"]+)" not found"#);
    let (reason, [kind, role]) = absent.captures(message)?.extract();
    let (role_kind, scope) =
        if kind == "role" { ("Role", access.namespace.as_str()) } else { ("ClusterRole", "") };
    if ask.get(role_kind, scope, role).found().is_some() {
        return None;
    }
    let mut bindings = ask.known("ClusterRoleBinding", "");
    if !access.namespace.is_empty() {
        bindings.splice(..0, ask.known("RoleBinding", &access.namespace));
    }
    let binding = bindings.iter().find(|binding| binding.text("roleRef.name") == role);
    let binding = binding.map_or("a binding".to_owned(), ToString::to_string);
    let summary = format!("{binding} names {kind} {role:?}, which does not exist");
    let fix = format!(
        "create that {kind}, or recreate the binding with the right one: roleRef cannot be edited"
    );
    Some(Finding::new(Code::BindingDangling, summary).quote(reason).fix(fix))
}

fn grant(access: &Access) -> String {
    let Access { user, verb, group, resource, namespace, .. } = access;
    let (kind, scope) = match namespace.as_str() {
        "" => ("clusterrole", String::new()),
        namespace => ("role", format!(" -n {}", shell_word(namespace))),
    };
    let (plural, part) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
    let dot = if group.is_empty() { "" } else { "." };
    let target = shell_word(&format!("{plural}{dot}{group}{part}"));
    let (holder, subject) = match access.account() {
        Some((namespace, name)) => (name, format!("--serviceaccount={namespace}:{name}")),
        None => ("may", format!("--user={user}")),
    };
    let name = shell_word(&format!("{holder}-{verb}-{}", resource.replace('/', "-")));
    format!(
        "kubectl create {kind} {name}{scope} --verb={verb} --resource={target} && \
         kubectl create {kind}binding {name}{scope} --{kind}={name} {}",
        shell_word(&subject)
    )
}
