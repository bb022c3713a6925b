//! Puts a failure briefly enough for a termination message.

use candor_api::{Code, LastWords, Origin};
use candor_provision::FetchError;
use candor_provision::diagnosis::Cause;
use candor_runtime::StartError;

use super::{Fault, origin};

/// Enough for a traceback's last two frames.
const LINES_BEFORE_ERROR: usize = 4;

/// The termination message. The pod's status is read more widely than its log, and gets no secrets.
pub(super) fn message(mut words: LastWords) -> String {
    let hidden = super::secrets::of_this_container().redactor();
    for text in words.evidence.iter_mut().chain([&mut words.summary]) {
        hidden.hide_in(text);
        *text = candor_why::redacted(text, &[]);
    }
    words.to_string()
}

impl Fault {
    pub(super) fn new(code: Code, summary: String, fix: &str) -> Self {
        let message = format!("{summary}\n  hint: {fix}");
        let words = LastWords { code, summary, evidence: Vec::new(), fix: fix.to_owned() };
        Self { message, words: Box::new(words), origin: Origin::Unknown }
    }
}

impl From<StartError> for Fault {
    fn from(error: StartError) -> Self {
        Self::of_start("function", error)
    }
}

impl Fault {
    pub(super) fn of_start(workload: &str, error: StartError) -> Self {
        let message = format!("the {workload} cannot start: {error}");
        let origin = origin_of(&error);
        let words = match &error {
            StartError::Import { explanation, .. } | StartError::Load { explanation, .. }
                if origin::is_upstream(explanation, &error_line(explanation)) =>
            {
                LastWords {
                    code: Code::UpstreamUnavailable,
                    summary: format!("the {workload} cannot reach a service as it starts"),
                    evidence: error_first(explanation),
                    fix: "start that service, or correct its address; the pod keeps trying".into(),
                }
            }
            StartError::Import { handler, explanation } => LastWords {
                code: Code::ApplicationCrashed,
                summary: format!("the handler {handler} cannot be loaded"),
                evidence: error_first(explanation),
                fix: match origin {
                    Origin::Revision => "correct the code or its dependencies",
                    _ => "check the code, and the settings and services that it uses as it loads",
                }
                .to_owned()
                    + "; `candor run` loads it on your machine",
            },
            StartError::Load { what, explanation } => LastWords {
                code: Code::ApplicationCrashed,
                summary: format!("{what} cannot be loaded"),
                evidence: error_first(explanation),
                fix:
                    "correct the model or the unit's `parameters`, or list the versions that saved \
                      it in a requirements.txt beside it; `candor run` loads it on your machine"
                        .to_owned(),
            },
            StartError::Install(failure) => {
                let cause = failure.cause();
                let code = if cause == Cause::Dns { Code::DnsFailing } else { Code::InitFailed };
                let mut words = split(code, &error.to_string());
                words.evidence.sort_by_key(|line| Cause::of_line(line) != Some(cause));
                words
            }
            StartError::Setting { .. } | StartError::Unit { .. } => {
                split(Code::ApplicationCrashed, &message)
            }
            _ => split(Code::InitFailed, &error.to_string()),
        };
        let words = LastWords { fix: error.missing_package_fix().unwrap_or(words.fix), ..words };
        Self { message, words: Box::new(words), origin }
    }
}

fn origin_of(error: &StartError) -> Origin {
    match error {
        StartError::Load { what, explanation } if !what.starts_with("the class ") => {
            origin::of_saved_model(explanation, &error_line(explanation))
        }
        StartError::Import { explanation, .. } | StartError::Load { explanation, .. } => {
            origin::of_code(explanation, &error_line(explanation))
        }
        StartError::Unpack(error) if error.is_permanent() => Origin::Revision,
        StartError::Install(error) => match error.cause() {
            Cause::Conflict | Cause::InvalidFile => Origin::Revision,
            // A Secret may name the index.
            Cause::NotFound => Origin::RevisionOrConfig,
            _ => Origin::Unknown,
        },
        StartError::Setting { .. } | StartError::Unit { .. } => Origin::RevisionOrConfig,
        _ => Origin::Unknown,
    }
}

fn error_line(traceback: &str) -> String {
    error_first(traceback).into_iter().next().unwrap_or_default()
}

impl From<FetchError> for Fault {
    fn from(error: FetchError) -> Self {
        let message = error.to_string();
        Self {
            words: Box::new(split(Code::InitFailed, &message)),
            message,
            origin: Origin::Unknown,
        }
    }
}

/// Takes apart a message of the usual form: a line, then any details, then any hint.
fn split(code: Code, message: &str) -> LastWords {
    let (told, fix) = message.rsplit_once("\n  hint: ").unwrap_or((message, code.usual_fix()));
    let mut lines = told.lines().map(|line| line.trim().to_owned());
    let summary = lines.next().unwrap_or_default();
    LastWords { code, summary, evidence: lines.collect(), fix: fix.to_owned() }
}

/// The line of a traceback that names the error, and then those around it.
pub(super) fn error_first(traceback: &str) -> Vec<String> {
    let mut lines: Vec<_> = traceback.lines().filter(|line| !line.trim().is_empty()).collect();
    let names_error = |line: &&str| {
        let word = line.split([':', ' ']).next().unwrap_or_default();
        word.ends_with("Error") || word.ends_with("Exception")
    };
    let unindented = || lines.iter().rposition(|line| !line.starts_with(' '));
    let Some(at) = lines.iter().rposition(names_error).or_else(unindented) else {
        return Vec::new();
    };
    let around = at.saturating_sub(LINES_BEFORE_ERROR);
    lines[around..=at].rotate_right(1);
    lines[around..].iter().map(|line| line.trim().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_refuses_a_keyword_leads_to_the_parameters() {
        let explanation = "TypeError: got an unexpected keyword argument 'scael'".to_owned();
        let error = StartError::Load { what: "the class Model".into(), explanation };
        assert!(Fault::of_start("model", error).words.fix.contains("`parameters`"));
    }

    #[test]
    fn the_error_leads_in_either_language() {
        for (traceback, expected) in [
            ("Traceback:\n  a\n  b\n  c\n  d\nKeyError: 1\nmore\n", "KeyError: 1|a|b|c|d|more"),
            ("Error: boom\n    at handler.js:2\n", "Error: boom|at handler.js:2"),
            ("printed\n\nit stopped\n", "it stopped|printed"),
            ("", ""),
        ] {
            assert_eq!(error_first(traceback).join("|"), expected);
        }
    }
}
