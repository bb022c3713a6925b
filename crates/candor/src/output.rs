//! Everything that reaches the terminal. Results go to stdout and the rest to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use candor_api::printable;
use clap::builder::styling::{AnsiColor, Style};

use crate::failure::Failure;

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
    aside(AnsiColor::Yellow.on_default().bold(), "warning: ", text);
}

pub(crate) fn error(text: impl Display) {
    aside(AnsiColor::Red.on_default().bold(), "error: ", text);
}

fn aside(style: Style, label: &str, text: impl Display) {
    let line = format!("{style}{label}{style:#}{}\n", printable(&text.to_string()));
    // With stderr gone, nowhere is left to report that.
    let _ = anstream::stderr().write_all(line.as_bytes());
}
