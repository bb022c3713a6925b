//! Picks the lines that matter out of a log.

/// A regular expression, compiled when first used.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($source).expect("a valid pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// A log without its credentials, and without colours, whose codes would run into its words.
pub(crate) fn clean(log: &str) -> String {
    crate::redact::text(&pattern!(r"\x1b\[[\d;]*m").replace_all(log, "")).into_owned()
}

/// What is left of a line that repeats, which differs only in its time or count.
fn gist(line: &str) -> String {
    line.trim().replace(|c: char| c.is_ascii_digit(), "")
}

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
/// What goes wrong while a program winds down says nothing of why it does.
const SHUTDOWN: &[&str] =
    &["to stop", "stopping", "to close", "closing", "shutdown", "context cancel"];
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

fn is_aside(line: &str) -> bool {
    pattern!(r"(?i)\b(warn|warning|info|debug|notice)\b").is_match(line)
}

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

    /// Whether the last line is among the `count` before it, as when a program goes round in a loop.
    pub(crate) fn repeats_within(&self, count: usize) -> bool {
        let mut lines = self.latest(count + 1).map(gist);
        lines.next().is_some_and(|last| lines.any(|line| line == last))
    }

    /// The lines that report trouble which the program did not shrug off, the newest first.
    fn troubles(&self) -> impl DoubleEndedIterator<Item = &'a str> + Clone {
        // Indented lines are the details of the error above them.
        let lines = self.0.iter().rev().filter(|line| !line.starts_with([' ', '\t']));
        lines
            .copied()
            .filter(|line| says(line, TROUBLE) && !says(line, SURVIVED) && !says(line, SHUTDOWN))
    }

    /// The lines that best say why the program ended, the most telling first.
    pub(crate) fn decisive(&self) -> Vec<&'a str> {
        let severe = pattern!(r"(?i:\b(fatal|panic|critical)\b)|\w*(Error|Exception)( \[\w+\])?: ");
        let is_cause = |line: &&str| !says(line, CONSEQUENCE) && !is_aside(line);
        let mut causes = self.troubles().filter(is_cause);
        let worst = causes.clone().take(8).find(|line| severe.is_match(line));
        let mut lines: Vec<_> = worst.into_iter().chain(causes.clone().take(3)).collect();
        lines.extend(self.troubles().take(2));
        // The first error often sets off the rest, and details are indented below their error.
        lines.extend(causes.next_back());
        let details = self.0.iter().rev().take(20).filter(|line| line.starts_with([' ', '\t']));
        lines
            .extend(details.filter(|line| says(line, TROUBLE) && !line.contains("throw ")).take(2));
        lines.extend(self.latest(if lines.is_empty() { 5 } else { 3 }));
        let mut seen = std::collections::HashSet::new();
        let is_noise = pattern!(
            r"^(Traceback |During handling |The above exception |Node\.js v|goroutine \d|\[eval\])|throw "
        );
        lines.retain(|line| seen.insert(gist(line)) && !is_noise.is_match(line));
        lines
    }

    /// The line with one of these phrases, unless the program then died of something else.
    pub(crate) fn fatal(&self, phrases: &[&str]) -> Option<&'a str> {
        let is_it = |line: &&str| says(line, phrases) && !says(line, SURVIVED);
        let (position, line) = self.latest(usize::MAX).enumerate().find(|(_, line)| is_it(line))?;
        let last =
            self.troubles().next().filter(|last| self.latest(position).any(|it| it == *last));

        let explains = |last| says(last, CONSEQUENCE) || (!is_aside(line) && position <= 8);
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

#[cfg(test)]
mod tests {
    use super::Log;

    #[test]
    fn the_most_telling_line_comes_first() {
        for (log, expected) in [
            (
                "panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:9\nexit status 2",
                "panic: nil map",
            ),
            (
                "java.lang.IllegalStateException: no context\n\tat a.B(B.java:1)\nCaused by: java.io.IOException: no keystore\n\t... 9 more",
                "Caused by: java.io.IOException: no keystore",
            ),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 1\n    raise KeyError(x)\nKeyError: 'PIN'",
                "KeyError: 'PIN'",
            ),
            (
                "ERROR licence has expired: invalid\nERROR giving up",
                "ERROR licence has expired: invalid",
            ),
            ("one\ntwo", "two"),
        ] {
            assert_eq!(Log::new(log).decisive().first(), Some(&expected), "{log}");
        }
    }

    #[test]
    fn an_error_counts_unless_the_program_died_of_another() {
        for (log, counts) in [
            ("lookup db: no such host", true),
            ("WARN lookup db: no such host\nERROR giving up after 3 attempts", true),
            ("WARN lookup db: no such host\nfatal: PIN must be set", false),
            ("lookup db: no such host, continuing\ndone", false),
        ] {
            assert_eq!(Log::new(log).fatal(&["no such host"]).is_some(), counts, "{log}");
        }
    }

    #[test]
    fn servers_say_where_they_listen() {
        for (line, expected) in [
            ("12:30:45 Listening at: http://0.0.0.0:8000 (1)", Some((8000, false))),
            (" * Running on http://127.0.0.1:5000", Some((5000, true))),
            ("Tomcat started on port(s): 8080 (http)", Some((8080, false))),
            ("Serving HTTP on 0.0.0.0 port 9000", Some((9000, false))),
            ("metrics listening on :9090", None),
            ("listen tcp :80: bind: permission denied", None),
        ] {
            let found = Log::new(line).listening().first().map(|it| (it.port, it.is_local));
            assert_eq!(found, expected, "{line}");
        }
    }
}
