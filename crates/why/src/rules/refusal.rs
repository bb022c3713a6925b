//! Admission and quota: why the API server refuses to store an object.

use candor_api::Code;

use super::{permission, suggestion};
use crate::inquiry::{Inquiry, Lookup};
use crate::json::{Json, join};
use crate::logs::{capture, pattern};
use crate::object::shell_word;
use crate::report::Finding;

/// `message` may be the server's own, or an event or log line that wraps it.
pub(crate) fn explain(ask: &Inquiry, namespace: &str, message: &str) -> Option<Finding> {
    let structured: serde_json::Value = serde_json::from_str(message).unwrap_or_default();
    let message = &structured["error"].as_str().unwrap_or(message).replace("\\\"", "\"");
    // A webhook's denial may say anything, so it is recognised before the rest.
    policy(message)
        .or_else(|| webhook(ask, message))
        .or_else(|| pod_security(message))
        .or_else(|| service_account(ask, message))
        .or_else(|| quota_exceeded(ask, namespace, message))
        .or_else(|| quota_needs_resources(message))
        .or_else(|| limit_range(ask, namespace, message))
        .or_else(|| permission::denial(ask, message))
        .or_else(|| invalid(message))
}

/// The message from `start` on. What precedes it names a pod that differs with each attempt.
fn from<'a>(message: &'a str, start: &str) -> Option<&'a str> {
    message.get(message.find(start)?..)
}

fn pod_security(message: &str) -> Option<Finding> {
    let reason = from(message, "violates PodSecurity")?;
    let level = capture(pattern!(r#"PodSecurity "([^":]+)"#), reason)?;
    let summary = format!("its pods break the namespace's {level} Pod Security level");
    Some(Finding::new(Code::PodSecurityDenied, summary).quote(reason))
}

fn policy(message: &str) -> Option<Finding> {
    let denial = pattern!(
        r#"(admission webhook "[^"]+") denied the request|(ValidatingAdmissionPolicy '[^']+').* denied request"#
    );
    let policy = capture(denial, message)?;
    let finding = Finding::new(Code::PolicyDenied, format!("{policy} refuses it"));
    Some(finding.quote(from(message, policy)?).fix(format!("change it as {policy} demands")))
}

fn webhook(ask: &Inquiry, message: &str) -> Option<Finding> {
    let reason = from(message, "failed calling webhook")?;
    let name = capture(pattern!(r#"webhook "([^"]+)""#), reason)?;
    let summary = format!("admission webhook {name:?} must be asked, and does not answer");
    let mut finding = Finding::new(Code::WebhookUnreachable, summary).quote(reason).transient();

    let (mut repair, mut is_gone) = ("repair its backend".to_owned(), false);
    if reason.contains("x509") {
        repair = "make its caBundle match the backend's certificate".to_owned();
    } else if let Some(address) = pattern!(r"https://([\w-]+)\.([\w-]+)\.svc").captures(reason) {
        let (_, [service, namespace]) = address.extract();
        repair = format!("repair service/{service} in {namespace}");
        let backend = ask.get("Service", namespace, service);
        is_gone = backend.is_absent();
        finding = match backend {
            Lookup::Found(service) => finding.because(&ask.examine(service)),
            Lookup::Absent => finding.quote(format!("service/{service} does not exist")),
            Lookup::Unknown => finding,
        };
    }
    let kinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
    let configurations: Vec<_> = kinds.iter().flat_map(|kind| ask.known(kind, "")).collect();
    let calls_it = |hook: &serde_json::Value| {
        let service = hook.at("clientConfig.service");
        let host = format!("{}.{}.svc", service.text("name"), service.text("namespace"));
        hook.text("name") == name && (service.is_null() || reason.contains(&host))
    };
    let owner = configurations.iter().find(|it| it.items("webhooks").iter().any(calls_it));
    // Without its webhook, the cluster admits whatever that would have refused.
    if !is_gone {
        return Some(finding.fix(repair));
    }
    let remove = owner.map_or("delete its configuration".to_owned(), |configuration| {
        format!("kubectl delete {}", configuration.id.arguments())
    });
    Some(finding.fix(format!("{repair}; or, if its product is gone: {remove}")))
}

fn service_account(ask: &Inquiry, message: &str) -> Option<Finding> {
    let reason = from(message, "error looking up service account")?;
    let (_, [namespace, name]) =
        pattern!(r"account ([\w-]+)/([\w.-]+)").captures(reason)?.extract();
    let accounts = ask.known("ServiceAccount", namespace);
    if accounts.iter().any(|account| account.name() == name) {
        return None;
    }
    let hint = suggestion(name, accounts.iter().map(|account| account.name()));
    let summary = format!("service account {name:?} does not exist");
    let finding = Finding::new(Code::ServiceAccountMissing, summary).quote(reason);
    // A new namespace gets its default account a moment after it is made.
    let finding = finding.transient_if(name == "default");
    Some(finding.fix(format!("kubectl create serviceaccount {name} -n {namespace}{hint}")))
}

fn quota_exceeded(ask: &Inquiry, namespace: &str, message: &str) -> Option<Finding> {
    let figures =
        pattern!(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: ([^\s\x22]+)");
    let (_, [quota, requested, used, limited]) = figures.captures(message)?.extract();
    let defaults = limit_ranges(ask, namespace, &["defaultRequest", "default"]);
    let finding = Finding::new(Code::QuotaExceeded, format!("quota {quota:?} has no room for it"))
        .quote(format!("exceeded quota: {quota}, requested: {requested}, limited: {limited}"))
        .quote(format!("already used: {used}"))
        .quote_all(defaults);
    Some(finding.fix(format!(
        "ask for less, set maxSurge to 0 if a rollout needs the room, or raise the quota: kubectl edit resourcequota {}",
        shell_word(quota)
    )))
}

fn quota_needs_resources(message: &str) -> Option<Finding> {
    let demand = pattern!(r"failed quota: (\S+): must specify (.+)").captures(message)?;
    let (reason, [quota, missing]) = demand.extract();
    let summary = format!("quota {quota:?} demands resources that a container does not state");
    let fix = format!("set {missing}; or add a LimitRange with defaults");
    Some(Finding::new(Code::QuotaNeedsResources, summary).quote(reason).fix(fix))
}

fn limit_range(ask: &Inquiry, namespace: &str, message: &str) -> Option<Finding> {
    let bound =
        pattern!(r"(?:(?:minimum|maximum) \S+ usage|\S+ max limit to request ratio) per \w+ is.*");
    let ranges = |fields| limit_ranges(ask, namespace, fields);
    let finding = Finding::new(Code::LimitRangeViolated, "its resources lie outside a LimitRange");
    if let Some(reason) = bound.find(message) {
        let reason = reason.as_str().trim_end_matches(']').trim_start_matches('[');
        return Some(finding.quote(reason).quote_all(ranges(&["min", "max"])));
    }
    // A template that passed validation gets a limit below its request only from a default.
    let below = pattern!(r"\bPod .* is invalid: (.*must be less than or equal to \S+ limit.*)");
    let finding = finding.quote(capture(below, message)?).quote_all(ranges(&["default"]));
    Some(finding.fix("set a limit of its own, since the default one is below its request"))
}

fn limit_ranges(ask: &Inquiry, namespace: &str, fields: &[&str]) -> Vec<String> {
    let mut lines = Vec::new();
    for range in ask.known("LimitRange", namespace) {
        for limit in range.items("spec.limits") {
            let set = fields.iter().filter(|field| limit.has(field));
            let set =
                join(set.map(|it| format!("{it} {}", crate::json::pairs(limit.at(it)))), ", ");
            if !set.is_empty() {
                lines.push(format!("{range} sets, for each {}: {set}", limit.text("type")));
            }
        }
    }
    lines
}

fn invalid(message: &str) -> Option<Finding> {
    let rejection = pattern!(r#"(\w+)(?:\.[\w.]+)? "([^"]*)" is invalid: (.+)"#);
    let (_, [kind, name, reason]) = rejection.captures(message)?.extract();
    let child = match kind {
        "Pod" => "its pods".to_owned(),
        _ => format!("{}/{name}", kind.to_lowercase()),
    };
    let field = reason.trim_start_matches('[').split(": ").next().unwrap_or(reason);
    let immutable =
        ["immutable", "updates to", "may not change"].iter().any(|it| reason.contains(it));
    let holds_no_data = matches!(kind, "DaemonSet" | "Deployment" | "Ingress" | "Service");
    let fix = if immutable && holds_no_data {
        format!("{field} cannot change: undo the edit, or delete {child} so that it is made again")
    } else if immutable {
        format!("{field} cannot change: undo the edit, or move to a new object of another name")
    } else {
        format!("correct the value that becomes {field}")
    };
    // The server prints a refused value in full, and the verdict after it.
    let verdict = reason.rsplit(": ").next().filter(|_| reason.len() > 300);
    let finding =
        Finding::new(Code::ChildRejected, format!("the API server refuses {child} as invalid"));
    Some(finding.quote_all(verdict.map(|it| format!("{field}: {it}"))).quote(reason).fix(fix))
}
