//! What a diagnosis concludes.

use std::collections::hash_map::{Entry, HashMap};

use candor_api::Code;
use serde::Serialize;

use crate::object::Subject;

/// Its `Display` is the text for a terminal, with control characters spelled out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub state: State,
    /// The root cause first. Empty when all is well.
    pub findings: Vec<Finding>,
    /// What is not ready, though nothing is known to be wrong with it.
    pub waiting: Vec<String>,
    /// What could not be read, and why.
    pub unread: Vec<String>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Scaled to zero or suspended, on purpose.
    Asleep,
    #[default]
    Healthy,
    Progressing,
    Unknown,
    Stuck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Confidence {
    Confirmed,
    Inferred,
}

/// One cause. Its `Display` is the text for a terminal, with control characters spelled out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub summary: String,
    /// The object in which the cause was found.
    pub(crate) subject: Subject,
    /// The way from the object that was asked about to the cause.
    pub(crate) path: Vec<String>,
    /// The most telling line first.
    pub evidence: Vec<String>,
    pub fix: String,
    pub(crate) confidence: Confidence,
    #[serde(skip)]
    transient: bool,
    #[serde(skip)]
    certain: bool,
}

/// Longer lines of evidence are cut.
const LINE_BYTES: usize = 1000;

impl Finding {
    /// Whether waiting may be enough, as for a slow pull or a node on its way.
    pub fn clears_by_itself(&self) -> bool {
        self.transient
    }

    /// Whether only another revision can mend it: no Secret, service, image or quota could.
    pub fn is_certain(&self) -> bool {
        self.certain
    }

    /// The most telling line. But for a pull's progress, it lasts as long as the cause.
    pub fn key_evidence(&self) -> Option<&str> {
        self.evidence.first().map(String::as_str)
    }

    pub(crate) fn new(code: Code, summary: impl Into<String>) -> Self {
        Self {
            code,
            summary: summary.into(),
            subject: Subject::default(),
            path: Vec::new(),
            evidence: Vec::new(),
            fix: code.usual_fix().to_owned(),
            confidence: Confidence::Confirmed,
            transient: false,
            certain: false,
        }
    }

    pub(crate) fn quote(mut self, text: impl AsRef<str>) -> Self {
        let text = crate::redact::text(text.as_ref());
        let mut line = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        if line.len() > LINE_BYTES {
            line.truncate(line.floor_char_boundary(LINE_BYTES));
            line.push_str("...");
        }
        if !line.is_empty() && !self.evidence.contains(&line) {
            self.evidence.push(line);
        }
        self
    }

    pub(crate) fn quote_all(self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        lines.into_iter().fold(self, Self::quote)
    }

    /// Adds what is wrong with something that this finding depends on.
    pub(crate) fn because(self, deeper: &Report) -> Self {
        let Some(cause) = deeper.findings.first() else { return self };
        let place = cause.path.first().map_or("", String::as_str);
        self.quote(format!("{place}: {} [{}]", cause.summary, cause.code))
            .quote_all(cause.evidence.iter().take(2))
    }

    pub(crate) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub(crate) fn inferred(self) -> Self {
        self.inferred_if(true)
    }

    pub(crate) fn inferred_if(self, guess: bool) -> Self {
        if guess { Self { confidence: Confidence::Inferred, ..self } } else { self }
    }

    pub(crate) fn certain_if(self, certain: bool) -> Self {
        Self { certain, ..self }
    }

    pub(crate) fn transient(self) -> Self {
        self.transient_if(true)
    }

    pub(crate) fn transient_if(self, transient: bool) -> Self {
        Self { transient: self.transient || transient, ..self }
    }
}

impl From<Finding> for Report {
    fn from(finding: Finding) -> Self {
        let state = match finding.code {
            Code::CauseUnknown => State::Unknown,
            Code::ImagePullSlow => State::Progressing,
            _ => State::Stuck,
        };
        Self { state, findings: vec![finding], ..Self::default() }
    }
}

/// The worst of the states, and all of the findings in their order.
impl<R: Into<Report>> FromIterator<R> for Report {
    fn from_iter<I: IntoIterator<Item = R>>(reports: I) -> Self {
        reports.into_iter().map(Into::into).reduce(Self::and).unwrap_or_default()
    }
}

impl Report {
    pub(crate) fn healthy() -> Self {
        Self::default()
    }

    pub(crate) fn asleep() -> Self {
        Self { state: State::Asleep, ..Self::default() }
    }

    pub(crate) fn progressing(what: impl Into<String>) -> Self {
        Self { state: State::Progressing, waiting: vec![what.into()], ..Self::default() }
    }

    pub(crate) fn unknown(what: impl Into<String>) -> Self {
        Self { state: State::Unknown, ..Self::progressing(what) }
    }

    pub(crate) fn is_well(&self) -> bool {
        self.state <= State::Healthy
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.state == State::Stuck
    }

    pub(crate) fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.state = self.state.max(other.state);
        self.findings.extend(other.findings);
        self.waiting.extend(other.waiting);
        self
    }

    /// Adds a line of evidence to every finding.
    pub(crate) fn noting(mut self, line: impl AsRef<str>) -> Self {
        self.findings = self.findings.into_iter().map(|found| found.quote(&line)).collect();
        self
    }

    /// Leaves one finding for each cause, and puts those without a cause last.
    pub(crate) fn merged(mut self) -> Self {
        let mut places = HashMap::new();
        let mut causes: Vec<(Finding, Vec<Subject>)> = Vec::new();
        for found in self.findings {
            let line = found.evidence.first().cloned();
            let cause = (found.subject.namespace.clone(), found.summary.clone(), line);
            match places.entry((found.code, cause)) {
                Entry::Vacant(place) => {
                    place.insert(causes.len());
                    causes.push((found, Vec::new()));
                }
                Entry::Occupied(place) => {
                    let first = causes.get_mut(*place.get());
                    if let Some((_, others)) = first.filter(|it| it.0.subject != found.subject) {
                        others.push(found.subject);
                    }
                }
            }
        }
        let merge = |(found, mut others): (Finding, Vec<Subject>)| {
            others.sort();
            others.dedup();
            match others.as_slice() {
                [] => found,
                [other] => found.quote(format!("the same holds for {other}")),
                [other, more @ ..] => {
                    found.quote(format!("the same holds for {other} and {} more", more.len()))
                }
            }
        };
        self.findings = causes.into_iter().map(merge).collect();
        self.findings.sort_by_key(|found| found.code == Code::CauseUnknown);
        self.waiting.sort();
        self.waiting.dedup();
        self
    }
}
