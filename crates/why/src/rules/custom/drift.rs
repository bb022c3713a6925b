//! Compares a parent's spec with its children, without knowing how one becomes the other.

use candor_api::Code;
use jiff::Timestamp;
use serde_json::Value;

use super::Controllers;
use crate::inquiry::Inquiry;
use crate::json::{Json, plain};
use crate::logs::{has_stem, says};
use crate::object::Object;
use crate::redact;
use crate::report::Finding;
use crate::rules::{batch, event_line, log_line};
use crate::trim::LAST_APPLIED;

/// Seconds that an edit may take to reach a child.
const PROPAGATION: i64 = 10;
/// This many updates of one child are no longer a rollout.
const REPEATS: i64 = 5;

/// A value somewhere in an object.
pub(super) struct Node<'a> {
    pub(super) path: String,
    /// The name of its field, or of its variable.
    pub(super) key: &'a str,
    pub(super) value: &'a Value,
}

/// Every value below `root`, outer ones first.
pub(super) fn nodes<'a>(root: &'a Value, path: &str) -> Vec<Node<'a>> {
    fn walk<'a>(found: &mut Vec<Node<'a>>, path: &str, key: &'a str, value: &'a Value) {
        let variable = value["name"].as_str();
        let fields = value.entries("").map(|(field, it)| {
            (format!("{path}.{field}"), variable.filter(|_| field == "value").unwrap_or(field), it)
        });
        let items = value
            .items("")
            .iter()
            .enumerate()
            .map(|(index, it)| (format!("{path}[{index}]"), key, it));
        for (path, key, value) in fields.chain(items) {
            found.push(Node { path: path.clone(), key, value });
            walk(found, &path, key, value);
        }
    }
    let mut found = Vec::new();
    walk(&mut found, path, "", root);
    found
}

impl Node<'_> {
    fn is_leaf(&self) -> bool {
        !self.value.is_object() && !self.value.is_array()
    }

    /// Whether two keys name one thing, as `logLevel` and `LOG_LEVEL` do.
    fn is_namesake(&self, other: &Node) -> bool {
        let fold = |key: &str| match key.to_lowercase().replace(['-', '_'], "").as_str() {
            "size" | "instances" | "replicacount" | "workers" | "count" => "replicas".to_owned(),
            folded => folded.to_owned(),
        };
        fold(self.key) == fold(other.key)
    }

    /// Whether `other` seems to be made from this value. A small number could be anything's.
    fn shows_in(&self, other: &Node) -> bool {
        let (own, theirs) = (plain(self.value), plain(other.value));
        let is_telling = own.len() >= 3 && !self.value.is_boolean();
        (own == theirs && self.is_namesake(other)) || (is_telling && theirs.contains(&own)) || {
            let amount = |text: &str| text.parse::<candor_api::Quantity>().ok();
            self.is_namesake(other) && amount(&own).is_some() && amount(&own) == amount(&theirs)
        }
    }

    fn shown(&self) -> String {
        let value =
            if redact::is_secret(self.key) { redact::MASK.to_owned() } else { plain(self.value) };
        format!("{}: {value}", self.path)
    }
}

fn contents(child: &Object) -> Vec<Node<'_>> {
    let parts = ["spec", "data", "metadata.annotations", "metadata.labels"];
    parts.iter().flat_map(|part| nodes(child.at(part), part)).collect()
}

fn writes(object: &Object) -> impl Iterator<Item = &Value> {
    object
        .items("metadata.managedFields")
        .iter()
        .filter(|entry| entry.text("subresource") != "status")
}

fn last_spec_write(object: &Object) -> Option<&Value> {
    writes(object)
        .filter(|entry| entry.has("fieldsV1.f:spec"))
        .max_by_key(|entry| entry.time("time"))
}

pub(super) fn last_edit(object: &Object) -> Option<Timestamp> {
    last_spec_write(object)?.time("time")
}

/// An edited value of the parent that no child has, while one has another in its place.
pub(super) fn stale(ask: &Inquiry, parent: &Object, children: &[&Object]) -> Option<Finding> {
    let edit = last_spec_write(parent);
    let edited = last_edit(parent);
    if parent.count("metadata.generation") < 2 || ask.since(edited) < PROPAGATION {
        return None;
    }
    let is_scaled = children.iter().any(|child| child.id.kind == "HorizontalPodAutoscaler");
    let current = children.iter().filter(|child| !batch::has_ended(child));
    let theirs: Vec<_> =
        current.flat_map(|child| contents(child).into_iter().map(move |it| (*child, it))).collect();
    let theirs: Vec<_> = theirs
        .iter()
        .filter(|(_, it)| it.is_leaf() && !(is_scaled && it.key == "replicas"))
        .collect();
    // After a patch, the annotation of `kubectl apply` still holds the spec from before.
    let applied: Value = serde_json::from_str(parent.annotation(LAST_APPLIED)).unwrap_or_default();
    let before = nodes(applied.at("spec"), "spec");
    let owned = edit.map(|edit| nodes(edit.at("fieldsV1.f:spec"), "")).unwrap_or_default();
    let was_edited = |node: &Node| {
        let field = node.path.split(['.', '[']).nth(1).unwrap_or_default();
        owned.iter().any(|it| it.path.strip_prefix(".f:") == Some(field))
    };
    let predates = |child: &Object| {
        let by_controller =
            writes(child).filter(|it| it.text("manager") != "kube-controller-manager");
        by_controller.filter_map(|entry| entry.time("time")).max().or(child.created()) < edited
    };

    let spec = nodes(parent.at("spec"), "spec");
    let mut lost =
        spec.iter().filter(|own| own.is_leaf() && !theirs.iter().any(|(_, it)| own.shows_in(it)));
    // An old value that the parent still has elsewhere, or as its name, proves nothing.
    let is_obsolete = |old: &&Node| {
        let text = plain(old.value);
        !old.value.is_string()
            || !(parent.name().contains(&text) || spec.iter().any(|it| it.value == old.value))
    };
    let lost = lost.find_map(|own| {
        let old = before.iter().find(|old| old.path == own.path);
        let changed = old.filter(|old| old.value != own.value);
        let still_old = changed
            .filter(is_obsolete)
            .and_then(|old| theirs.iter().find(|(_, it)| old.shows_in(it)));
        let is_generic =
            matches!(own.key, "name" | "type" | "kind" | "key" | "value" | "port" | "path");
        // An unchanged field may differ from its namesake by design.
        let is_untouched = changed.is_none()
            && old.is_some()
            && edit.is_some_and(|it| !it.text("manager").contains("apply"));
        let may_compare = was_edited(own) && !is_generic && !is_untouched;
        let namesake = || {
            theirs.iter().find(|(child, it)| may_compare && own.is_namesake(it) && predates(child))
        };
        Some((own, own.shown(), still_old.or_else(namesake)?))
    });
    let removed = before.iter().filter(|old| old.value.is_string()).filter(is_obsolete);
    let mut removed = removed.filter(|old| !spec.iter().any(|own| own.path == old.path));
    let (own, now, (child, kept)) = lost.or_else(|| {
        removed.find_map(|old| {
            let is_left = |it: &Node| it.value == old.value && old.is_namesake(it);
            let left = theirs.iter().find(|(_, it)| is_left(it) && !parent.lags())?;
            // The removed value may be what the server fills in anyway.
            let is_default = old.key.ends_with("Policy") || ["type", "protocol"].contains(&old.key);
            (!is_default).then(|| (old, format!("no {}", old.path), left))
        })
    })?;
    let written = edited.filter(|_| predates(child));
    let finding =
        Finding::new(Code::ChildStale, format!("an edit of {} has not reached {child}", own.path))
            .quote(format!("{child} has {}", kept.shown()))
            .quote(format!("{parent} has {now}"))
            .quote_all(
                written.map(|it| format!("{child} was last written before the edit at {it}")),
            );
    Some(
        finding
            .fix(format!(
                "see in its controller's log why; if the edit was lost, repeat it: kubectl edit {}",
                child.id.arguments()
            ))
            .inferred(),
    )
}

/// The parent is not ready, its children are, and the controller keeps updating them.
pub(super) fn hot_loop<'a>(
    ask: &Inquiry<'a>,
    parent: &Object,
    children: &[&Object],
    controllers: &Controllers<'a>,
) -> Option<Finding> {
    let verbs = [
        "updat",
        "patch",
        "differ",
        "drift",
        "out of sync",
        "apply",
        "applied",
        "chang",
        "recreat",
        "replac",
    ];
    let is_update = |text: &str| {
        has_stem(text, &verbs)
            && !says(text, &["has been modified", "no change", "unchanged", "status"])
    };
    let events = ask.events(parent).into_iter().filter(|event| is_update(&event_line(event)));
    let events: Vec<_> = events.collect();
    let times = |event: &&Object| event.count("count").max(event.count("series.count")).max(1);
    let is_current = events.first().is_some_and(|event| ask.since(event.last_seen()) < 600);
    let mut lines = controllers.lines_about(ask, parent);
    lines.retain(|line| is_update(line));
    let repeated = if is_current && events.iter().map(times).sum::<i64>() >= REPEATS {
        event_line(events.first()?)
    } else if i64::try_from(lines.len()).is_ok_and(|count| count >= REPEATS) {
        log_line(lines.first()?)
    } else {
        let is_churning = |child: &&&Object| {
            let written = writes(child).filter_map(|entry| entry.time("time")).max();
            let edits = child.count("metadata.generation") - parent.count("metadata.generation");
            edits >= 2 * REPEATS && written.is_some() && ask.since(written) < PROPAGATION
        };
        let child = children.iter().find(is_churning)?;
        format!(
            "writes: {} {} is at generation {}",
            child.id.kind,
            child.name(),
            child.count("metadata.generation")
        )
    };
    let child = children.iter().find(|it| repeated.contains(&it.id.kind)).or(children.first())?;
    let differences: Vec<_> =
        children.iter().flat_map(|child| defaulted(parent, child)).take(6).collect();
    let summary = format!("its controller rewrites {child} without end, though that is ready");
    let finding = Finding::new(Code::ReconcileHotLoop, summary)
        .quote_all(&differences)
        .quote(format!("repeated {repeated}"));
    Some(match differences.as_slice() {
        [] => finding.fix("find the field that the controller takes for drift, in its log").inferred(),
        _ => finding.fix("write those values in the spec as the server stores them; the controller should compare with defaults applied"),
    })
}

/// Where a part of the spec that was copied into the child came back changed by the API server.
fn defaulted(parent: &Object, child: &Object) -> Vec<String> {
    let theirs = contents(child);
    let mut lines = Vec::new();
    for own in nodes(parent.at("spec"), "spec") {
        let mut namesakes = theirs.iter().filter(|it| it.key == own.key && it.value != own.value);
        if own.is_leaf() {
            let rewritten = namesakes
                .find(|it| own.shows_in(it) && !plain(it.value).contains(&plain(own.value)));
            lines.extend(
                rewritten
                    .map(|it| format!("the server stores {} as {}", own.shown(), plain(it.value))),
            );
            continue;
        }
        let shares_a_field =
            |it: &&Node| own.value.entries("").any(|(key, value)| it.value[key] == *value);
        let Some(copy) = namesakes.find(shares_a_field) else { continue };
        let added = copy.value.entries("").filter(|(key, _)| own.value[key].is_null());
        lines.extend(added.map(|(key, value)| {
            let node = Node { path: format!("{}.{key}", own.path), key, value };
            format!("{child} has {}, which the spec omits", node.shown())
        }));
    }
    lines
}
