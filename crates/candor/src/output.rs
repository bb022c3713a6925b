//! Everything that reaches the terminal. Results go to stdout and the rest to stderr.

mod queue;

use std::fmt::Display;
use std::io::{self, Write};

use candor_api::printable;
use clap::builder::styling::{AnsiColor, Style};
use parking_lot::Mutex;

use self::queue::Queue;
use crate::failure::Failure;

const WARNING: Style = AnsiColor::Yellow.on_default().bold();

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);

/// For servers: from here on, progress, warnings and errors never wait for their reader.
pub(crate) fn detach() -> Result<(), Failure> {
    let report_loss = |count| {
        let text = format!("{count} lines of this log were dropped, as nothing was reading it");
        write_aside(&line(WARNING, "warning: ", text));
    };
    let started = Queue::start(report_loss)
        .map_err(|error| Failure::unable(format!("cannot start the log's thread: {error}")))?;
    *QUEUE.lock() = Some(started);
    Ok(())
}

/// For what runs on a cluster: `tracing` writes one JSON object a line.
pub(crate) fn log_as_json() {
    let log = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    log.log_internal_errors(false).with_writer(std::io::stderr).init();
}

/// Waits a little for what [`detach`] has left unwritten. The process must end next.
pub(crate) fn flush() {
    let detached = QUEUE.lock().take();
    if let Some(detached) = detached {
        detached.flush();
    }
}

/// A [`result`] that keeps its place among a server's other lines, and never waits.
pub(crate) fn announce(text: String) {
    in_turn(move || _ = result(text).map_err(Failure::report));
}

/// Passes on a line that a handler printed. This waits for the reader, and so then does the handler.
pub(crate) fn relay(text: impl Display) {
    write_aside(&line(Style::new(), "", text));
}

/// Like [`relay`], but to standard output, byte for byte.
pub(crate) fn relay_data(bytes: &[u8]) {
    _ = data(bytes).map_err(Failure::report);
}

/// Writes a result for people to read, and ends the line.
pub(crate) fn result(text: impl Display) -> Result<(), Failure> {
    data(format!("{}\n", printable(&text.to_string())))
}

/// Writes a result for programs to read, byte for byte.
pub(crate) fn data(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        // A reader such as `head` may leave once it has enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unable(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn progress(text: impl Display) {
    aside(Style::new(), "", text);
}

pub(crate) fn warning(text: impl Display) {
    aside(WARNING, "warning: ", text);
}

pub(crate) fn error(text: impl Display) {
    aside(AnsiColor::Red.on_default().bold(), "error: ", text);
}

fn aside(style: Style, label: &str, text: impl Display) {
    let line = line(style, label, text);
    in_turn(move || write_aside(&line));
}

fn in_turn(write: impl FnOnce() + Send + 'static) {
    if let Some(queue) = &*QUEUE.lock() {
        return queue.push(write);
    }
    write();
}

fn line(style: Style, label: &str, text: impl Display) -> String {
    format!("{style}{label}{style:#}{}\n", printable(&text.to_string()))
}

fn write_aside(line: &str) {
    // With stderr gone, nowhere is left to report that.
    let _ = anstream::stderr().write_all(line.as_bytes());
}
