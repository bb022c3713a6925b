//! When a cause makes an object `Stalled`, at which Helm, Flux and Argo CD give up on it.
//!
//! The clock is the status field `cause`, so it outlives both the operator and the pods.

use std::time::Duration;

use candor_api::Code;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use crate::key::text;
use crate::plan::Cause;
use crate::status::{Health, condition};

const ANNOTATION: &str = "candor.run/stalled-after";
/// It covers four restarts of a container, and ends before Helm's and Flux's five minutes do.
const DEFAULT: SignedDuration = SignedDuration::from_mins(3);
/// The status fields that number an object's revisions.
const REVISIONS: [&str; 2] = ["revision", "latestVersion"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stall {
    pub(crate) holds: bool,
    /// The status field `cause`. It is null unless waiting may help.
    pub(crate) record: Value,
    /// How soon it will hold, if nothing changes.
    pub(crate) due_in: Option<Duration>,
}

/// `fields` are those that the plan gives the status.
pub(crate) fn judge(
    parent: &Value,
    fields: &Map<String, Value>,
    health: &Health,
    now: Timestamp,
) -> Stall {
    let earlier = Earlier::of(parent, fields);
    let (code, since, clears_by_itself, held) = match (health, earlier) {
        (Health::Ready, _) | (Health::Progressing(_), None) => return Stall::default(),
        (Health::Failing(cause), _) if is_final(cause) => {
            return Stall { holds: true, ..Stall::default() };
        }
        // A new pod shows no cause at first, which is no sign of a repair.
        (Health::Progressing(_), Some(Earlier { code, since, held })) => {
            (code, since, true, held && !is_absence(code))
        }
        (Health::Failing(cause), Some(Earlier { code, since, held }))
            if cause.code == code || !is_absence(code) =>
        {
            (cause.code, since, cause.clears_by_itself, held)
        }
        // What was missing has come, so whatever is next gets its own time.
        (Health::Failing(cause), _) => (cause.code, now, cause.clears_by_itself, false),
    };
    let left = patience(parent).unwrap_or(DEFAULT).saturating_sub(now.duration_since(since));
    let is_overdue = !left.is_positive();
    Stall {
        holds: is_overdue && (held || !clears_by_itself),
        record: json!({"code": code, "since": format!("{since:.0}"), "clearsByItself": clears_by_itself}),
        due_in: (!is_overdue && !clears_by_itself).then(|| left.unsigned_abs()),
    }
}

/// What to say of an annotation that is no time.
pub(crate) fn warning(parent: &Value) -> Option<String> {
    let written = parent["metadata"]["annotations"][ANNOTATION].as_str()?;
    patience(parent).is_none().then(|| {
        format!("{ANNOTATION} is {written:?}, so {DEFAULT:#} applies; write a time such as 10m")
    })
}

fn patience(parent: &Value) -> Option<SignedDuration> {
    let written = parent["metadata"]["annotations"][ANNOTATION].as_str()?;
    written.trim().parse().ok().filter(|time: &SignedDuration| !time.is_negative())
}

/// The clock that is running for this generation and revision.
struct Earlier {
    code: Code,
    since: Timestamp,
    held: bool,
}

impl Earlier {
    fn of(parent: &Value, fields: &Map<String, Value>) -> Option<Self> {
        let status = &parent["status"];
        let is_same = |field| fields.get(field).is_none_or(|number| *number == status[field]);
        let is_current = status["observedGeneration"] == parent["metadata"]["generation"]
            && REVISIONS.into_iter().all(is_same);
        is_current.then_some(Self {
            code: text(status, "/cause/code").parse().ok()?,
            since: text(status, "/cause/since").parse().ok()?,
            held: condition(status, "Stalled").is_some_and(|it| it["status"] == "True"),
        })
    }
}

/// Whether nothing that might arrive with the same change could mend it.
fn is_final(cause: &Cause) -> bool {
    cause.is_certain
        || matches!(
            cause.code,
            Code::InvalidSpec
                | Code::ChildRejected
                | Code::RegistryNotAllowed
                | Code::RolloutNotTriggered
                | Code::RolloutPaused
        )
}

/// Whether the cause is that an object is missing.
fn is_absence(code: Code) -> bool {
    matches!(
        code,
        Code::ConfigMissing
            | Code::FunctionMissing
            | Code::ServiceAccountMissing
            | Code::ClaimMissing
            | Code::ImageTriggerUnresolved
    )
}

#[cfg(test)]
mod tests {
    use Code::*;

    use super::*;

    fn lasting(code: Code) -> Health {
        Health::Failing(Cause::lasting(code, "", ""))
    }

    fn passing(code: Code) -> Health {
        Health::Failing(Cause { clears_by_itself: true, ..Cause::lasting(code, "", "") })
    }

    /// One look, by an operator that remembers nothing but the status.
    fn look(parent: &mut Value, revision: i64, health: &Health, second: i64) -> Stall {
        let fields = Map::from_iter([("revision".to_owned(), json!(revision))]);
        let stall = judge(parent, &fields, health, Timestamp::from_second(second).unwrap());
        let state = if stall.holds { "True" } else { "False" };
        parent["status"] = json!({
            "observedGeneration": parent["metadata"]["generation"], "revision": revision,
            "cause": stall.record, "conditions": [{"type": "Stalled", "status": state}],
        });
        stall
    }

    #[test]
    fn a_cause_stalls_only_when_waiting_cannot_help_or_has_not_helped() {
        let starting = Health::Progressing(String::new());
        let certain = Cause { is_certain: true, ..Cause::lasting(ApplicationCrashed, "", "") };
        let mut parent = json!({});
        for (what, second, [generation, revision], health, holds) in [
            ("a late database", 0, [1, 1], lasting(UpstreamUnavailable), false),
            ("a new pod", 100, [1, 1], starting.clone(), false),
            ("another cause", 179, [1, 1], lasting(ApplicationCrashed), false),
            ("the time is up", 180, [1, 1], lasting(UpstreamUnavailable), true),
            ("the pod is replaced", 190, [1, 1], starting.clone(), true),
            ("its first crash", 195, [1, 1], passing(ApplicationCrashed), true),
            ("an edit", 200, [2, 1], lasting(UpstreamUnavailable), false),
            ("a restart", 380, [2, 2], lasting(UpstreamUnavailable), false),
            ("it recovers", 400, [2, 2], Health::Ready, false),
            ("a missing Secret", 600, [2, 2], lasting(ConfigMissing), false),
            ("that stays missing", 780, [2, 2], lasting(ConfigMissing), true),
            ("and comes", 790, [2, 2], starting.clone(), false),
            ("before its database", 795, [2, 2], lasting(UpstreamUnavailable), false),
            ("a syntax error", 800, [3, 3], Health::Failing(certain), true),
            ("a retry", 801, [3, 3], starting, false),
            ("a mistake", 802, [4, 3], lasting(InvalidSpec), true),
            ("a slow pull", 803, [5, 4], passing(ImagePullSlow), false),
            ("however slow", 9000, [5, 4], passing(ImagePullSlow), false),
        ] {
            parent["metadata"]["generation"] = json!(generation);
            let stall = look(&mut parent, revision, &health, second);
            assert_eq!(stall.holds, holds, "{what}");
            assert_eq!(look(&mut parent, revision, &health, second), stall, "{what}");
        }
    }

    #[test]
    fn the_time_can_be_stated() {
        for (written, seconds, warns) in [
            ("10m", Some(600), false),
            ("0s", None, false),
            ("soon", Some(180), true),
            ("-5s", Some(180), true),
        ] {
            let mut parent = json!({"metadata": {"annotations": {ANNOTATION: written}}});
            let stall = look(&mut parent, 1, &lasting(FunctionMissing), 0);
            assert_eq!(stall.due_in, seconds.map(Duration::from_secs), "{written}");
            assert_eq!((stall.holds, warning(&parent).is_some()), (seconds.is_none(), warns));
        }
    }
}
