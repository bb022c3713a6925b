//! How a function's pod tells the operator that its calls fail.
//!
//! The pod has no right to the API. It answers one of the kubelet's probes with a 3xx status,
//! which counts as a success and becomes an Event that holds the answer's body. The operator
//! confirms through a key of the function's ConfigMap, which the pod sees as a file.

use std::fmt;

use crate::printable;

/// The reason of those Events.
pub const EVENT_REASON: &str = "ProbeWarning";
/// Tells a pod the address of its node.
pub const NODE_VARIABLE: &str = "CANDOR_NODE_IP";
/// The key that a function's ConfigMap has while its status says that calls fail.
pub const FAILING_KEY: &str = "candor-failing";
/// The volume that holds that key. It is no part of a revision, nor of its configuration.
pub const STATUS_VOLUME: &str = "candor-status";
/// Where a pod mounts it.
pub const STATUS_FOLDER: &str = "/candor-status";
/// Names the CronJobTrigger that sent a call.
pub const TRIGGER_HEADER: &str = "candor-trigger";
/// On a trigger's Jobs and their pods. The value is the name of their CronJob.
pub const CRON_JOB_LABEL: &str = "candor.run/cron-job";

const LINES: usize = 6;
const LINE_BYTES: usize = 480;
const SUCCEEDING: &str = "calls succeed";
const FAILING: &str = "every call fails";
const RUN_FAILED: &str = "a call failed for cronjobtrigger/";

/// What a pod says of its calls. Of an error's lines, the most telling comes first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallReport {
    Succeeding,
    Failing { error: Vec<String> },
    RunFailed { trigger: String, error: Vec<String> },
}

impl CallReport {
    /// The report in an Event's message, which the kubelet begins with words of its own.
    pub fn in_event(message: &str) -> Option<Self> {
        let mut lines = message.lines();
        let heading = lines.next()?.rsplit_once(": ")?.1;
        let error = lines.filter_map(|line| Some(line.strip_prefix("> ")?.to_owned())).collect();
        Some(match heading {
            SUCCEEDING => Self::Succeeding,
            FAILING => Self::Failing { error },
            _ => Self::RunFailed { trigger: heading.strip_prefix(RUN_FAILED)?.to_owned(), error },
        })
    }
}

impl fmt::Display for CallReport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (heading, trigger, error) = match self {
            Self::Succeeding => (SUCCEEDING, "", &[][..]),
            Self::Failing { error } => (FAILING, "", &error[..]),
            Self::RunFailed { trigger, error } => (RUN_FAILED, trigger.as_str(), &error[..]),
        };
        write!(formatter, "{heading}{trigger}")?;
        for line in error.iter().flat_map(|text| text.lines()).take(LINES) {
            let line = printable(line);
            write!(formatter, "\n> {}", &line[..line.floor_char_boundary(LINE_BYTES)])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBELET: &str = "Readiness probe warning: Probe terminated redirects, Response body: ";

    #[test]
    fn a_report_is_read_back_from_the_kubelets_event() {
        let error = vec!["KeyError: calls succeed".to_owned(), "> app.py".to_owned()];
        for report in [
            CallReport::Succeeding,
            CallReport::Failing { error: error.clone() },
            CallReport::RunFailed { trigger: "nightly.2".into(), error },
        ] {
            for start in ["", "(combined from similar events): "] {
                let read = CallReport::in_event(&format!("{start}{KUBELET}{report}"));
                assert_eq!(read.as_ref(), Some(&report));
            }
        }
        assert_eq!(CallReport::in_event(&format!("{KUBELET}<a href=/login>")), None);
    }

    #[test]
    fn a_long_error_is_cut() {
        let report = CallReport::Failing { error: vec!["é\u{1b}".repeat(5000); 100] }.to_string();
        assert!(report.len() < 4096 && !report.contains('\u{1b}'), "{report}");
    }
}
