//! Reports as text for a terminal.

use std::fmt::{self, Display, Formatter};

use candor_api::{Code, printable};

use crate::report::{Confidence, Finding, Report, State};

/// More than this many things that are merely waiting would bury the findings.
const WAITING_SHOWN: usize = 10;

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        if let Some(first) = self.path.first() {
            let state = match self.code {
                Code::CauseUnknown | Code::ImagePullSlow => "not ready",
                _ => "stuck",
            };
            write!(out, "{} is {state}: ", line(first))?;
        }
        let guess = if self.confidence == Confidence::Inferred { ", inferred" } else { "" };
        write!(out, "{}  [{}{guess}]\n\n", line(&self.summary), self.code)?;
        if !self.path.is_empty() {
            write!(out, "  {}", line(&self.path.join(" > ")))?;
            match self.subject.namespace.as_str() {
                "" => writeln!(out)?,
                namespace => writeln!(out, " (in {})", line(namespace))?,
            }
        }
        for evidence in &self.evidence {
            writeln!(out, "    {}", line(evidence))?;
        }
        write!(out, "\n  fix: {}", line(&self.fix))
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut paragraphs: Vec<_> = self.findings.iter().map(Finding::to_string).collect();
        if paragraphs.is_empty() {
            paragraphs.push(self.state.to_string());
        }
        let mut waiting = labelled("waiting", self.waiting.iter().take(WAITING_SHOWN));
        if let more @ 1.. = self.waiting.len().saturating_sub(WAITING_SHOWN) {
            waiting += &format!("\nwaiting: {more} more");
        }
        paragraphs.extend([waiting, labelled("not read", self.unread.iter())]);
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        out.write_str(&paragraphs.join("\n\n"))
    }
}

impl Display for State {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Asleep => "asleep",
            Self::Healthy => "healthy",
            Self::Progressing => "progressing",
            Self::Unknown => "unknown",
            Self::Stuck => "stuck",
        })
    }
}

fn labelled<'a>(label: &str, lines: impl Iterator<Item = &'a String>) -> String {
    lines.map(|text| format!("{label}: {}", line(text))).collect::<Vec<_>>().join("\n")
}

/// A newline from the cluster could otherwise forge a `fix:` line.
fn line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// A length of time as kubectl shows ages.
pub(crate) fn span(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{}s", seconds.max(0)),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
