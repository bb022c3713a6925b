//! Runs an installer, shows its progress, and gives up when it reaches no index.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::{Instant, sleep_until};

use super::Job;
use super::error::{Failure, InstallError};
use crate::diagnosis::{Cause, Diagnosis, Installer, diagnose, is_download, redact};
use crate::{Notice, ProcessGroup};

/// How long an installer may go without progress before we say so or, if it has downloaded
/// nothing and blames the network, stop it.
const PATIENCE: Duration = Duration::from_secs(20);
const KEPT_LINES: usize = 2000;
const MAX_LINE_BYTES: u64 = 16 << 10;
const PROGRESS: &[&str] = &[
    "Collecting ",
    "Processing ",
    "Downloading ",
    "Building wheel ",
    "Installing ",
    "npm http fetch GET 200 ",
    "added ",
];

pub(super) async fn run(
    job: &Job<'_>,
    subject: &'static str,
    installer: Installer,
    command: Command,
) -> Result<(), InstallError> {
    let diagnosis = match follow(job, installer, command).await {
        Ok(None) => return Ok(()),
        Ok(Some(diagnosis)) => diagnosis,
        Err(error) => {
            let is_missing = error.kind() == ErrorKind::NotFound;
            let cause = if is_missing { Cause::InstallerMissing } else { Cause::Unknown };
            Diagnosis { cause, package: None, lines: vec![format!("cannot be run: {error}")] }
        }
    };
    Err(Failure::Installer { subject, installer, diagnosis }.into())
}

/// Returns `None` on success.
async fn follow(
    job: &Job<'_>,
    installer: Installer,
    mut command: Command,
) -> io::Result<Option<Diagnosis>> {
    // One pipe for both streams keeps their lines in order.
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut output = BufReader::new(pipe::Receiver::from_owned_fd(reader.into())?);
    let mut group = ProcessGroup::spawn(command)?;

    let mut watch = Watch::new(installer, Instant::now());
    let mut line = Vec::new();
    let mut status = None;
    let mut is_open = true;
    while is_open || status.is_none() {
        let mut bounded = (&mut output).take(MAX_LINE_BYTES);
        let notice = tokio::select! {
            count = bounded.read_until(b'\n', &mut line), if is_open => {
                is_open = count? > 0;
                watch.line(&String::from_utf8_lossy(&std::mem::take(&mut line)), Instant::now())
            }
            exit = group.child().wait(), if status.is_none() => {
                status = Some(exit?);
                // What a script left running would hold the pipe open.
                group.kill();
                None
            }
            () = sleep_until(watch.deadline) => {
                if status.is_some() {
                    break;
                }
                if watch.is_hopeless() {
                    return Ok(Some(watch.diagnosis()));
                }
                Some(watch.still_waiting())
            }
        };
        notice.into_iter().for_each(job.report);
    }
    Ok(status.filter(|status| !status.success()).map(|status| {
        let mut diagnosis = watch.diagnosis();
        if diagnosis.cause == Cause::Unknown {
            diagnosis.lines.push(format!("({status})"));
        }
        diagnosis
    }))
}

/// What an installer's output has shown so far.
struct Watch {
    installer: Installer,
    lines: VecDeque<String>,
    deadline: Instant,
    has_downloaded: bool,
    /// Whether the latest line blames the network.
    is_retrying: bool,
    warned_of: Vec<Cause>,
}

impl Watch {
    fn new(installer: Installer, now: Instant) -> Self {
        Self {
            installer,
            lines: VecDeque::new(),
            deadline: now + PATIENCE,
            has_downloaded: false,
            is_retrying: false,
            warned_of: Vec::new(),
        }
    }

    fn line(&mut self, line: &str, now: Instant) -> Option<Notice> {
        let text = line.trim();
        if text.is_empty() {
            return None;
        }
        if self.lines.len() == KEPT_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line.trim_end().into());
        let installer = self.installer;
        let trouble = Cause::of_line(text).filter(|cause| cause.is_network());
        self.is_retrying = trouble.is_some();
        if let Some(cause) = trouble {
            let is_retry = text.contains("Retrying (") || text.contains(" attempt ");
            if !is_retry || self.warned_of.contains(&cause) {
                return None;
            }
            self.warned_of.push(cause);
            let (summary, text) = (cause.summary(), redact(text));
            return Some(Notice::Warning(format!(
                "{installer} is retrying, because {summary}: {text}"
            )));
        }
        self.deadline = now + PATIENCE;
        self.has_downloaded |= is_download(text);
        PROGRESS.iter().any(|start| text.starts_with(start)).then(|| {
            Notice::Progress(format!(
                "{installer}: {}",
                redact(text.trim_start_matches("npm http "))
            ))
        })
    }

    /// After one download the index is known to be there, and the installer's own limits apply:
    /// a retry of one package says nothing of another that is arriving slowly.
    fn is_hopeless(&self) -> bool {
        self.is_retrying && !self.has_downloaded
    }

    fn still_waiting(&mut self) -> Notice {
        self.deadline += PATIENCE;
        let last = self.lines.back().map_or("nothing".into(), |line| redact(line.trim()));
        Notice::Progress(format!("{} is still running; it last said: {last}", self.installer))
    }

    fn diagnosis(&mut self) -> Diagnosis {
        diagnose(&self.lines.make_contiguous().join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETRY: &str = "WARNING: Retrying (Retry(total=4)): Temporary failure in name resolution";

    #[test]
    fn retries_warn_once_and_buy_no_time() {
        let start = Instant::now();
        let mut watch = Watch::new(Installer::Pip, start);
        assert!(matches!(watch.line(RETRY, start + PATIENCE / 2), Some(Notice::Warning(_))));
        assert_eq!(watch.line(RETRY, start + PATIENCE / 2), None);
        assert_eq!(watch.deadline, start + PATIENCE);
        assert!(watch.is_hopeless());
    }

    #[test]
    fn silence_and_progress_are_never_cut_off() {
        for lines in [&[][..], &[RETRY, "Processing ./lib"], &["  Downloading a.whl", RETRY]] {
            let mut watch = Watch::new(Installer::Pip, Instant::now());
            for line in lines {
                watch.line(line, Instant::now());
            }
            assert!(!watch.is_hopeless(), "{lines:?}");
        }
    }
}
