//! What an object's status says about its latest edit.

use std::fmt::{self, Display};

use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct State {
    #[serde(rename = "state")]
    pub(crate) phase: Phase,
    pub(crate) cause: Option<Cause>,
    /// Waiting cannot help.
    #[serde(skip)]
    pub(crate) is_final: bool,
    /// Waiting cannot help, or has not helped for as long as the object allows.
    #[serde(skip)]
    pub(crate) is_stalled: bool,
    pub(crate) url: Option<String>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    /// The operator has not looked at this generation.
    #[default]
    Pending,
    Progressing,
    /// It will not become ready until something else changes.
    Stuck,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Cause {
    pub(crate) code: String,
    pub(crate) message: String,
    pub(crate) fix: Option<String>,
}

impl State {
    pub(crate) fn of(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        if status["observedGeneration"].as_i64() < object.metadata.generation {
            return Self::default();
        }
        let condition = |name: &str| {
            let found = items(&status["conditions"]).iter().find(|found| found["type"] == name);
            found.unwrap_or(&Value::Null)
        };
        let ready = condition("Ready");
        let is_stalled = condition("Stalled")["status"] == "True";
        let is_lasting = is_stalled || status["cause"]["clearsByItself"] == false;
        let degraded = Some(condition("Degraded")).filter(|it| it["status"] == "True");
        let warnings = items(&status["warnings"]).iter().chain(degraded.map(|it| &it["message"]));
        let phase = if ready["status"] == "True" {
            Phase::Ready
        } else if is_lasting && ready["reason"] != "Progressing" {
            Phase::Stuck
        } else {
            Phase::Progressing
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let message = ready["message"].as_str().unwrap_or_default();
        let (message, fix) = message
            .rsplit_once("; fix: ")
            .map_or((message, None), |(message, fix)| (message, Some(fix.to_owned())));
        let code = text(&ready["reason"]).filter(|_| phase != Phase::Ready);
        Self {
            phase,
            cause: code.map(|code| Cause { code, message: message.to_owned(), fix }),
            is_final: is_stalled && status["cause"].is_null(),
            is_stalled,
            url: text(&status["url"]),
            warnings: warnings.filter_map(text).collect(),
        }
    }

    /// One line, without the fix.
    pub(crate) fn summary(&self) -> String {
        match (&self.cause, self.phase) {
            (Some(cause), _) if cause.code == "Progressing" => cause.message.clone(),
            (Some(cause), _) => format!("{}  [{}]", cause.message, cause.code),
            (None, Phase::Pending) => "the operator has not looked at it yet".to_owned(),
            (None, phase) => phase.to_string(),
        }
    }

    /// The summary, and the fix on a line of its own.
    pub(crate) fn explanation(&self) -> String {
        match self.cause.as_ref().and_then(|cause| cause.fix.as_ref()) {
            Some(fix) => format!("{}\n  fix: {fix}", self.summary()),
            None => self.summary(),
        }
    }
}

impl Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Progressing => "progressing",
            Self::Stuck => "stuck",
            Self::Ready => "ready",
        })
    }
}

/// The kind and name of everything that the operator made for an object.
pub(crate) fn children(object: &DynamicObject) -> impl Iterator<Item = (&str, &str)> {
    let children = items(&object.data["status"]["children"]).iter();
    children.filter_map(|child| Some((child["kind"].as_str()?, child["name"].as_str()?)))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(observed: i64, ready: &str, stalled: &str) -> State {
        let message = "it crashed: KeyError; fix: read the log";
        let conditions = json!([
            {"type": "Ready", "status": ready, "reason": "ApplicationCrashed", "message": message},
            {"type": "Stalled", "status": stalled},
        ]);
        let status = json!({"observedGeneration": observed, "conditions": conditions});
        let object = json!({"metadata": {"generation": 2}, "status": status});
        State::of(&serde_json::from_value(object).unwrap())
    }

    #[test]
    fn only_the_current_generations_conditions_count() {
        for (observed, ready, stalled, phase) in [
            (1, "True", "False", Phase::Pending),
            (1, "False", "True", Phase::Pending),
            (2, "False", "False", Phase::Progressing),
            (2, "False", "True", Phase::Stuck),
            (2, "True", "False", Phase::Ready),
        ] {
            assert_eq!(state(observed, ready, stalled).phase, phase);
        }
    }

    #[test]
    fn the_fix_gets_its_own_line() {
        assert_eq!(
            state(2, "False", "True").explanation(),
            "it crashed: KeyError  [ApplicationCrashed]\n  fix: read the log"
        );
    }
}
