//! What one of Candor's containers leaves as its termination message.

use std::fmt;
use std::str::FromStr;

use crate::{Code, printable};

/// A container's own diagnosis, in a form that both `kubectl describe` and the rules can read:
///
/// ```text
/// [DnsFailing] its dependencies cannot be installed, because DNS lookups fail
/// > Temporary failure in name resolution
/// fix: repair cluster DNS
/// ```
///
/// The text stays under the kubelet's 4 KiB: it holds the first six lines of evidence, and cuts
/// every line at 480 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastWords {
    pub code: Code,
    pub summary: String,
    /// The most telling line first.
    pub evidence: Vec<String>,
    pub fix: String,
}

/// Where a container knows its failure to lie. It is a last line after the [`LastWords`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Only another revision can mend it.
    Revision,
    /// The same, unless the container reads a Secret, a ConfigMap or a shared volume.
    RevisionOrConfig,
    Unknown,
}

impl Origin {
    pub const fn line(self) -> &'static str {
        match self {
            Self::Revision => "origin: this revision\n",
            Self::RevisionOrConfig => "origin: this revision, or its configuration\n",
            Self::Unknown => "",
        }
    }

    pub fn of(termination_message: &str) -> Self {
        let last = termination_message.lines().last();
        let is_stated = |origin: &Self| last == Some(origin.line().trim_end());
        let stated = [Self::Revision, Self::RevisionOrConfig].into_iter().find(is_stated);
        stated.unwrap_or(Self::Unknown)
    }
}

const EVIDENCE_LINES: usize = 6;
const LINE_BYTES: usize = 480;

impl fmt::Display for LastWords {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "[{}] {}", self.code, one_line(&self.summary))?;
        for line in self.evidence.iter().take(EVIDENCE_LINES) {
            writeln!(formatter, "> {}", one_line(line))?;
        }
        writeln!(formatter, "fix: {}", one_line(&self.fix))
    }
}

fn one_line(text: &str) -> String {
    let joined = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let mut line = printable(&joined).into_owned();
    if line.len() > LINE_BYTES {
        line.truncate(line.floor_char_boundary(LINE_BYTES - "...".len()));
        line.push_str("...");
    }
    line
}

#[derive(Debug, thiserror::Error)]
#[error("the termination message does not begin with a cause code in brackets")]
pub struct NotLastWords;

impl FromStr for LastWords {
    type Err = NotLastWords;

    fn from_str(text: &str) -> Result<Self, NotLastWords> {
        let mut lines = text.lines();
        let heading = lines.next().and_then(|line| line.strip_prefix('[')?.split_once("] "));
        let (code, summary) = heading.ok_or(NotLastWords)?;
        let code: Code = code.parse().map_err(|_| NotLastWords)?;
        let evidence = lines.clone().filter_map(|line| line.strip_prefix("> "));
        let evidence = evidence.map(str::to_owned).collect();
        let fix = lines.find_map(|line| line.strip_prefix("fix: ")).filter(|fix| !fix.is_empty());
        let fix = fix.unwrap_or(code.usual_fix()).to_owned();
        Ok(Self { code, summary: summary.to_owned(), evidence, fix })
    }
}

#[cfg(test)]
mod tests {
    use super::{Code, LastWords, Origin};

    fn words(text: &str, lines: usize) -> LastWords {
        let evidence = vec![text.to_owned(); lines];
        LastWords { code: Code::InitFailed, summary: text.into(), evidence, fix: text.into() }
    }

    #[test]
    fn they_are_read_as_written() {
        let written = words("fix: [x] > y origin: this revision", 2);
        for origin in [Origin::Revision, Origin::RevisionOrConfig, Origin::Unknown] {
            let text = written.to_string() + origin.line();
            assert_eq!((text.parse().ok(), Origin::of(&text)), (Some(written.clone()), origin));
        }
    }

    #[test]
    fn long_ones_fit_a_termination_message() {
        let text = words(&"é\n\u{1b}".repeat(5000), 100).to_string();
        let text = text + Origin::RevisionOrConfig.line();
        assert!(text.len() < 4096, "{}", text.len());
        assert_eq!(text.parse::<LastWords>().unwrap().evidence.len(), 6);
    }

    #[test]
    fn other_messages_are_not_mistaken_for_them() {
        for text in ["", "[ERROR] no database", "InitFailed: no"] {
            assert!(text.parse::<LastWords>().is_err(), "{text}");
        }
    }
}
