//! Picks the lines that matter out of a log.

/// A regular expression, compiled when first used.
macro_rules! pattern {
    ($source:expr) => {{
        #[expect(clippy::expect_used, reason = "the pattern is a constant")]
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($source).expect("a valid pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// The first group that took part in a match.
pub(crate) fn capture<'a>(pattern: &regex_lite::Regex, text: &'a str) -> Option<&'a str> {
    Some(pattern.captures(text)?.iter().skip(1).flatten().next()?.as_str())
}

/// Whether `text` has one of the lower-case phrases, in any case.
pub(crate) fn says(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// The runs of letters, digits, hyphens and underscores.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let between = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    text.split(between).filter(|word| !word.is_empty())
}

pub(crate) fn mentions(text: &str, word: &str) -> bool {
    words(text).any(|found| found == word) || (word.contains('.') && text.contains(word))
}

const TROUBLE: &[&str] = &[
    "error",
    "exception",
    "fatal",
    "panic",
    "fail",
    "cannot",
    "can't",
    "could not",
    "couldn't",
    "unable",
    "denied",
    "refused",
    "invalid",
    "missing",
    "not found",
    "no such",
    "unknown",
    "must ",
    "required",
    "not set",
    "timed out",
    "unsupported",
    "read-only",
    "in use",
    "bad address",
];
/// A program that says so went on after the trouble.
const SURVIVED: &[&str] =
    &["ignor", "continuing", "optional", "falling back", "fall back", "skipping", "non-fatal"];
/// An error that only reports the outcome of an earlier one.
const CONSEQUENCE: &[&str] = &[
    "timed out",
    "timeout",
    "deadline",
    "giving up",
    "gave up",
    "attempts",
    "retries",
    "exiting",
    "abort",
    "shutting down",
    "no matching distribution",
    "could not find a version",
    "complete log",
    "exit status",
    "exit code",
    "unreachable",
    "unavailable",
    "did not sync",
    "to sync",
    "failed to start",
    "startup failed",
    "could not start",
    "cannot start",
    "cannot continue",
];

/// The lines of one run's log, without blank ones and stack frames.
pub(crate) struct Log<'a>(Vec<&'a str>);

impl<'a> Log<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let frame = pattern!(r#"^\s+(at |File "|\.\.\. \d+ more|/\S+\.go:\d+)|^\s*[\^~{}\]]+\s*$"#);
        let mut lines = Vec::new();
        let mut in_python_frame = false;
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let is_source = in_python_frame && line.starts_with("    ");
            in_python_frame = line.trim_start().starts_with("File \"");
            if !is_source && !frame.is_match(line) {
                lines.push(line.trim_end());
            }
        }
        Self(lines)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last lines, the newest first.
    pub(crate) fn latest(&self, count: usize) -> impl Iterator<Item = &'a str> {
        self.0.iter().rev().take(count).map(|line| line.trim_start())
    }

    /// The lines that report trouble which the program did not shrug off, the newest first.
    fn troubles(&self) -> impl Iterator<Item = &'a str> {
        // Indented lines are the details of the error above them.
        let lines = self.0.iter().rev().filter(|line| !line.starts_with([' ', '\t']));
        lines.copied().filter(|line| says(line, TROUBLE) && !says(line, SURVIVED))
    }

    /// The lines that best say why the program ended, the most telling first.
    pub(crate) fn decisive(&self) -> Vec<&'a str> {
        let severe = pattern!(r"(?i:\b(fatal|panic|critical)\b)|\w*(Error|Exception)( \[\w+\])?: ");
        let own_error = |line: &&str| !says(line, CONSEQUENCE);
        let first = self.troubles().take(8).filter(own_error).find(|line| severe.is_match(line));
        let mut lines: Vec<_> = first.into_iter().chain(self.troubles().take(3)).collect();
        lines.extend(self.latest(if lines.is_empty() { 3 } else { 2 }));
        let mut seen = std::collections::HashSet::new();
        lines.retain(|line| seen.insert(*line) && !line.starts_with("Traceback"));
        lines
    }

    /// The line with one of these phrases, unless the program then died of something else.
    pub(crate) fn fatal(&self, phrases: &[&str]) -> Option<&'a str> {
        let is_it = |line: &&str| says(line, phrases) && !says(line, SURVIVED);
        let (position, line) = self.latest(usize::MAX).enumerate().find(|(_, line)| is_it(line))?;
        let last =
            self.troubles().next().filter(|last| self.latest(position).any(|it| it == *last));
        let is_aside = pattern!(r"(?i)\b(warn|warning|info|debug|notice)\b").is_match(line);
        let explains = |last| says(last, CONSEQUENCE) || (!is_aside && position <= 8);
        last.is_none_or(explains).then_some(line)
    }

    /// The addresses on which the program says that it serves, with the lines that say so.
    pub(crate) fn listening(&self) -> Vec<Listener<'a>> {
        let address = pattern!(r"(?i)([\w.\-]*|\[[:\w]*\]):(\d{2,5})\b|\bport[ =:(s)]+(\d{2,5})\b");
        let verb =
            pattern!(r"(?i)\b(listen\w*|serving|running (on|at)|bound to|started (on|at))\b");
        let listener = |line: &'a str| {
            let found = address.captures(line.get(verb.find(line)?.end()..)?)?;
            let port = found.get(2).or(found.get(3))?.as_str().parse().ok()?;
            Some(Listener {
                line,
                port,
                is_local: says(line, &["127.0.0.1", "localhost", "[::1]"]),
            })
        };
        let aside = |line: &&str| says(line, &["metrics", "debug", "admin", "pprof"]);
        let lines = self.0.iter().copied().filter(|line| !says(line, TROUBLE) && !aside(line));
        lines.filter_map(listener).collect()
    }
}

pub(crate) struct Listener<'a> {
    pub(crate) line: &'a str,
    pub(crate) port: i64,
    /// Whether only the pod itself can connect.
    pub(crate) is_local: bool,
}
