//! The one place where an outcome becomes conditions.

use candor_api::printable;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::apply::Record;
use crate::context::Notice;
use crate::json::drop_nulls;
use crate::key::{items, text};
use crate::plan::{Cause, Condition};
use crate::stall::Stall;

pub(crate) const LONGEST_MESSAGE: usize = 4096;
const MOST_WARNINGS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    Ready,
    /// On its way, with what it waits for.
    Progressing(String),
    Failing(Cause),
}

pub(crate) struct Outcome {
    pub(crate) health: Health,
    pub(crate) stall: Stall,
    pub(crate) description: Description,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) warnings: Vec<String>,
    pub(crate) records: Vec<Record>,
}

/// What a kind says of itself, beyond what every kind says.
#[derive(Default)]
pub(crate) struct Description {
    pub(crate) fields: Value,
    /// Each with whether it holds.
    pub(crate) conditions: Vec<(&'static str, bool)>,
}

/// The status that `parent` should have. For an unchanged outcome, it is the one that it has.
pub(crate) fn status(parent: &Value, outcome: Outcome, now: Timestamp) -> Value {
    let (reason, message) = match &outcome.health {
        Health::Ready => ("Ready", ""),
        Health::Progressing(awaited) => ("Progressing", awaited.as_str()),
        Health::Failing(cause) => (cause.code.as_str(), cause.message.as_str()),
    };
    let holding = match outcome.health {
        Health::Ready => "Ready",
        _ if outcome.stall.holds => "Stalled",
        _ => "Reconciling",
    };
    let generation = &parent["metadata"]["generation"];
    let common = ["Ready", "Reconciling", "Stalled"].map(|kind| (kind, kind == holding));
    let conditions = common.into_iter().chain(outcome.description.conditions).map(|(kind, holds)| {
        let state = if holds { "True" } else { "False" };
        let unchanged = condition(&parent["status"], kind).filter(|earlier| earlier["status"] == state);
        let since = unchanged.map_or(json!(format!("{now:.0}")), |earlier| earlier["lastTransitionTime"].clone());
        let is_telling = kind == holding || kind == "Ready";
        // Between two pods no cause shows, and the one that stalled it stands.
        if let Some(earlier) = unchanged.filter(|_| holds && kind == "Stalled" && reason == "Progressing") {
            return earlier.clone();
        }
        json!({
            "type": kind, "status": state, "observedGeneration": generation, "lastTransitionTime": since,
            "reason": if holds && !is_telling { "Ready" } else { reason },
            "message": if is_telling { clipped(message, LONGEST_MESSAGE) } else { String::new() },
        })
    });

    // These carry the time of their last change too, as a Deployment's do.
    let own = outcome.conditions.iter().map(|own| {
        let state = own.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let message = clipped(own.message.as_deref().unwrap_or(message), LONGEST_MESSAGE);
        let earlier = condition(&parent["status"], own.kind).filter(|it| it["status"] == state);
        let same = earlier.filter(|it| it["reason"] == own.reason && it["message"] == message);
        let time = |of: Option<&Value>, field| {
            of.map_or(json!(format!("{now:.0}")), |it| it[field].clone())
        };
        json!({
            "type": own.kind, "status": state, "reason": own.reason, "message": message,
            "lastTransitionTime": time(earlier, "lastTransitionTime"),
            "lastUpdateTime": time(same, "lastUpdateTime"),
        })
    });

    let mut status = outcome.description.fields;
    status["cause"] = outcome.stall.record;
    drop_nulls(&mut status);
    status["observedGeneration"] = generation.clone();
    status["conditions"] = conditions.chain(own).collect();
    status["children"] = json!(outcome.records);
    // No pod is left to show these.
    if let Health::Failing(Cause { is_certain: true, evidence, .. }) = &outcome.health
        && !evidence.is_empty()
    {
        status["evidence"] = evidence.iter().map(|line| clipped(line, LONGEST_MESSAGE)).collect();
    }
    if !outcome.warnings.is_empty() {
        status["warnings"] = outcome
            .warnings
            .iter()
            .take(MOST_WARNINGS)
            .map(|warning| clipped(warning, LONGEST_MESSAGE))
            .collect();
    }
    status
}

/// The Events for a change of status: a new reason, and new warnings.
pub(crate) fn notices(earlier: &Value, status: &Value) -> Vec<Notice> {
    let reason_of = |status| condition(status, "Ready").map_or("", |ready| text(ready, "/reason"));
    let reason = reason_of(status);
    let change = match reason {
        _ if reason == reason_of(earlier) => None,
        "Progressing" => None,
        "Ready" => Some(Notice::normal(reason, "it is ready".to_owned())),
        _ => Some(Notice {
            is_warning: true,
            reason: reason.to_owned(),
            message: text(status, "/conditions/0/message").to_owned(),
        }),
    };
    let fresh = items(status, "/warnings")
        .iter()
        .filter(|warning| !items(earlier, "/warnings").contains(warning));
    let warnings = fresh.map(|warning| Notice {
        is_warning: true,
        reason: "SpecWarning".to_owned(),
        message: text(warning, "").to_owned(),
    });
    let degraded =
        condition(status, "Degraded").filter(|_| condition(earlier, "Degraded").is_none());
    let degraded = degraded.map(|it| Notice {
        is_warning: true,
        reason: text(it, "/reason").to_owned(),
        message: text(it, "/message").to_owned(),
    });
    change.into_iter().chain(degraded).chain(warnings).collect()
}

pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    items(status, "/conditions").iter().find(|condition| condition["type"] == kind)
}

/// Whether an object's condition is true.
pub(crate) fn is_true(object: &Value, kind: &str) -> bool {
    condition(&object["status"], kind).is_some_and(|found| found["status"] == "True")
}

/// Text for a status, an Event or the log: without credentials, safe for a terminal, and of at
/// most `longest` bytes.
pub(crate) fn clipped(message: &str, longest: usize) -> String {
    let message = candor_why::redacted(message, &[]);
    let message = printable(&message);
    if message.len() <= longest {
        return message.into_owned();
    }
    format!("{}...", &message[..message.floor_char_boundary(longest - 3)])
}

#[cfg(test)]
mod tests {
    use candor_api::Code;

    use super::*;

    fn advance(parent: &mut Value, health: Health, second: i64) -> Vec<String> {
        let now = Timestamp::from_second(second).unwrap();
        let outcome = Outcome {
            stall: crate::stall::judge(parent, &serde_json::Map::new(), &health, now),
            health,
            description: Description::default(),
            conditions: vec![],
            warnings: vec![],
            records: vec![],
        };
        let status = status(parent, outcome, now);
        let reasons =
            notices(&parent["status"], &status).into_iter().map(|notice| notice.reason).collect();
        parent["status"] = status;
        reasons
    }

    #[test]
    fn exactly_one_condition_holds_and_a_repeat_changes_nothing() {
        let lasting = Cause::lasting(Code::ImageNotFound, "no such tag", "correct it");
        let passing =
            Cause { code: Code::ImagePullSlow, clears_by_itself: true, ..lasting.clone() };
        let mut parent = json!({"metadata": {"generation": 3}});
        for (health, holding, events) in [
            (Health::Progressing("pods".into()), "Reconciling", &[][..]),
            (Health::Failing(passing), "Reconciling", &["ImagePullSlow"]),
            (Health::Failing(lasting.clone()), "Reconciling", &["ImageNotFound"]),
            (Health::Failing(Cause { is_certain: true, ..lasting }), "Stalled", &[]),
            (Health::Ready, "Ready", &["Ready"]),
        ] {
            assert_eq!(advance(&mut parent, health.clone(), 10), events);
            let true_ones =
                items(&parent, "/status/conditions").iter().filter(|each| each["status"] == "True");
            assert_eq!(true_ones.map(|each| &each["type"]).collect::<Vec<_>>(), [holding]);
            let before = parent.clone();
            assert!(advance(&mut parent, health, 99).is_empty());
            assert_eq!(parent, before);
        }
    }
}
