//! Names the root cause of a stuck Kubernetes workload.
//!
//! [`diagnose`] is a pure function of [`Evidence`]. A rule that misses something notes the need and
//! concludes what it can without it, so the same rules serve an operator that has only pods and
//! events, a saved snapshot, and a live cluster.

mod evidence;
mod gather;
mod inquiry;
mod json;
mod kinds;
mod logs;
mod object;
mod question;
mod redact;
mod render;
mod report;
mod rules;
mod snapshot;
mod trim;

pub use evidence::Evidence;
pub use inquiry::{config_maps_of, secrets_of};
pub use object::Subject;
pub use question::{Error, Question};
pub use redact::{Redactor, Secrets, is_secret as suggests_credential, redacted};
pub use report::{Finding, Report, State};

/// The reason of the Event in which a node's mirror tells a waiting container how far its image is.
pub const PULL_PROGRESS: &str = "PullProgress";

/// Explains `subject` from what is in `evidence`.
pub fn diagnose(evidence: &Evidence, subject: &Subject) -> Report {
    inquiry::Inquiry::new(evidence).about(subject)
}

/// Explains the message with which the API server refused a request, if a rule knows it: a missing
/// permission, a quota, a webhook, a policy or an invalid field. The finding has no subject or path.
pub fn refusal(message: &str) -> Option<Finding> {
    let nothing = Evidence::new(jiff::Timestamp::UNIX_EPOCH);
    rules::refusal::explain(&inquiry::Inquiry::new(&nothing), "", message)
}
