//! Picks the lines that matter out of a log.

mod signs;

pub(crate) use self::signs::Sign;

/// A regular expression, compiled when first used.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> =
            std::sync::LazyLock::new(|| regex_lite::Regex::new($source).expect("a valid pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// A [`pattern`] that matches any of these.
macro_rules! any_of {
    ($first:literal $(, $other:literal)* $(,)?) => {
        pattern!(concat!("(?:", $first, ")" $(, "|(?:", $other, ")")*))
    };
}
use any_of;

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

/// Whether one of the lower-case stems starts a word of `text`, or a part of a name in camel case.
pub(crate) fn has_stem(text: &str, stems: &[&str]) -> bool {
    let lower = text.to_ascii_lowercase();
    let starts_word = |(at, _): (usize, &str)| {
        let (before, rest) = text.split_at(at);
        !before.ends_with(char::is_alphabetic)
            || (before.ends_with(char::is_lowercase) && rest.starts_with(char::is_uppercase))
    };
    stems.iter().any(|stem| lower.match_indices(stem).any(starts_word))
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
    "still could not",
];

/// How many lines may come between an error and the end, or the next error, that it explains.
const NEAR: usize = 8;

/// The level is a word by itself, unlike that in `api.example.info` or `/var/log/debug.log`.
fn is_aside(line: &str) -> bool {
    pattern!(r"(?i)(^|[^\w./-])(warn|warning|info|debug|notice)($|[^\w./-])").is_match(line)
}

fn is_severe(line: &str) -> bool {
    pattern!(r"(?i:\b(fatal|panic|panicked|critical)\b)|\w*(Error|Exception)( \[\w+\])?: ")
        .is_match(line)
}

/// Indented lines are the details of the error above them.
fn is_detail(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

/// Whether a line reports trouble which the program did not shrug off.
fn is_trouble(line: &str) -> bool {
    says(line, TROUBLE) && !has_stem(line, SURVIVED) && !has_stem(line, SHUTDOWN)
}

fn may_follow_from_another(line: &str) -> bool {
    has_stem(line, CONSEQUENCE) || Sign::CannotConnect.is_in(line)
}

/// Whether these lines hold an error that ends a program by itself.
fn has_own_cause(lines: &[&str]) -> bool {
    // Python prints an error before the one that wraps it.
    let is_chained = lines.iter().any(|line| line.contains("he above exception"));
    let is_own = |line: &&str| {
        signs::is_mistake_in_code(line)
            || (is_severe(line)
                && is_trouble(line)
                && !is_chained
                && !may_follow_from_another(line))
    };
    lines.iter().any(is_own)
}

/// A line that tells why a program ended.
#[derive(Clone, Copy)]
pub(crate) struct Fatal<'a> {
    pub(crate) line: &'a str,
    /// The program may have survived it, and died of what it wrote afterwards.
    pub(crate) is_doubtful: bool,
}

/// The lines of one run's log, without blank ones, stack frames and the source that they quote.
pub(crate) struct Log<'a>(Vec<&'a str>);

impl<'a> Log<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let frame = any_of!(
            r#"^\s+(at |File "|from \S+:\d+|\.\.\. \d+ (more|common)|\S+\.go:\d+|\d+: \S+::\S)"#,
            r"^\s*[\^~{}\]]+\s*$",
            r"^#\d+ (/|\{main|\[internal)",
            r"^([Ss]tack (back)?trace:$|note: .*RUST_BACKTRACE|\(Background on this )",
            // Node repeats an error in parts.
            r"^Emitted 'error'|^\s+(errno: |syscall: |code: 'E[A-Z_]+')",
        );
        // Go names a function above its file, and Node quotes the source above a caret.
        let follows_source = pattern!(r"^\t\S+\.go:\d+|^\s*\^+\s*$");
        let mut all = text.lines().filter(|line| !line.trim().is_empty()).peekable();
        let (mut lines, mut in_python_frame) = (Vec::new(), false);
        while let Some(line) = all.next() {
            let is_python = in_python_frame && line.starts_with("    ");
            in_python_frame = is_python || line.trim_start().starts_with("File \"");
            let is_source = is_python || all.peek().is_some_and(|it| follows_source.is_match(it));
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
        self.0.iter().rev().copied().filter(|line| !is_detail(line) && is_trouble(line))
    }

    /// The lines that best say why the program ended, the most telling first.
    pub(crate) fn decisive(&self) -> Vec<&'a str> {
        let is_cause = |line: &&str| !has_stem(line, CONSEQUENCE) && !is_aside(line);
        let mut causes = self.troubles().filter(is_cause);
        let worst = causes.clone().take(8).find(|line| is_severe(line));
        let mut lines: Vec<_> = worst.into_iter().chain(causes.clone().take(3)).collect();
        lines.extend(self.troubles().take(2));
        // The first error often sets off the rest, and details are indented below their error.
        lines.extend(causes.next_back());
        let details = self.0.iter().rev().take(20).filter(|line| is_detail(line));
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

    /// The last line with this sign, and those after it that are not its details.
    fn last_with(&self, sign: Sign) -> Option<(&'a str, Vec<&'a str>)> {
        let at = self.0.iter().rposition(|line| sign.is_in(line) && !has_stem(line, SURVIVED))?;
        let later = self.0[at + 1..].iter().copied().filter(|line| !is_detail(line));
        Some((self.0[at].trim_start(), later.collect()))
    }

    /// Whether the program went on after this sign, and died of something else.
    pub(crate) fn outlived(&self, sign: Sign) -> bool {
        self.last_with(sign).is_some_and(|(_, later)| has_own_cause(&later))
    }

    /// The line with this sign, if that is what the program died of.
    pub(crate) fn fatal(&self, sign: Sign) -> Option<Fatal<'a>> {
        let (line, later) = self.last_with(sign).filter(|(_, later)| !has_own_cause(later))?;
        let quiet = later.iter().take_while(|it| !is_trouble(it)).count();
        let errors: Vec<_> = later.iter().filter(|it| is_trouble(it) && !is_aside(it)).collect();
        let are_outcomes = errors.iter().all(|it| has_stem(it, CONSEQUENCE));
        let is_doubtful = match errors.last() {
            _ if quiet > NEAR => return None,
            None if is_aside(line) && later.len() > 1 => return None,
            None => is_aside(line) || later.len() > NEAR / 2,
            // A program that retries warns each time, and then gives up.
            Some(_) if are_outcomes => {
                is_aside(line) && self.0.iter().filter(|it| sign.is_in(it)).count() < 2
            }
            Some(_) if is_aside(line) && !errors.iter().all(|it| may_follow_from_another(it)) => {
                return None;
            }
            Some(last) if later.len() > NEAR && !may_follow_from_another(last) => return None,
            Some(_) => true,
        };
        Some(Fatal { line, is_doubtful })
    }

    /// The addresses on which the program says that it serves, with the lines that say so.
    pub(crate) fn listening(&self) -> Vec<Listener<'a>> {
        // A host is never a bare number, as the hour in a time of day is.
        let address = pattern!(
            r"(?i)(?:^|[^\w:.-])([a-z][\w.-]*|\d+\.\d+\.\d+\.\d+|\[[:\w]*\]|::|\*|):(\d{2,5})\b|\bport[ =:(s)]+(\d{2,5})\b"
        );
        let verb =
            pattern!(r"(?i)\b(listen(ing|s)?|serving|running (on|at)|bound to|started (on|at))\b");
        let listener = |line: &'a str| {
            let rest = line.get(verb.find(line)?.end()..)?;
            let found = address.captures(rest)?;
            // A client listens too: to a queue, or for messages from its broker.
            let lead = rest.get(..=found.get(0)?.start())?;
            if pattern!(r"(?i)\b(from|to|via|queue|topic|channel)\b|\b(amqp|redis|nats)\w*:")
                .is_match(lead)
            {
                return None;
            }
            let port = found.get(2).or(found.get(3))?.as_str().parse().ok()?;
            let is_local = says(line, &["127.0.0.1", "localhost", "[::1]"]);
            Some(Listener { line, port, is_local })
        };
        let aside = |line: &&str| has_stem(line, &["metrics", "debug", "admin", "pprof"]);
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
    use super::{Log, Sign};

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
            assert_eq!(Log::new(log).fatal(Sign::LookupFailed).is_some(), counts, "{log}");
        }
    }

    #[test]
    fn servers_say_where_they_listen() {
        for (line, expected) in [
            ("12:30:45 Listening at: http://0.0.0.0:8000 (1)", Some((8000, false))),
            (" * Running on http://127.0.0.1:5000", Some((5000, true))),
            ("Tomcat started on port(s): 8080 (http)", Some((8080, false))),
            ("Serving HTTP on 0.0.0.0 port 9000", Some((9000, false))),
            ("listening on :::3000", Some((3000, false))),
            ("Now listening on: http://[::]:8080", Some((8080, false))),
            ("Listening on :8080", Some((8080, false))),
            ("Job started at 12:30:45", None),
            ("Running at 2026-01-02T12:30:45Z", None),
            ("Listening for orders from rabbitmq:5672", None),
            ("Listener connected, broker kafka:9092", None),
            ("metrics listening on :9090", None),
            ("listen tcp :80: bind: permission denied", None),
        ] {
            let found = Log::new(line).listening().first().map(|it| (it.port, it.is_local));
            assert_eq!(found, expected, "{line}");
        }
    }
}
