//! How a command ends badly: the message and the exit code that scripts rely on.

use std::fmt::Display;
use std::process::ExitCode;

use crate::output;

#[derive(Debug)]
pub(crate) struct Failure {
    code: u8,
    /// What failed, on what, why, and what to do next. Absent when the command has said so itself.
    message: Option<String>,
}

impl Failure {
    /// The workload or its manifest is at fault, and the command has already shown how.
    pub(crate) const REPORTED: Self = Self { code: 1, message: None };

    /// The workload is not ready, for no known cause, and the command has already said so.
    pub(crate) const UNDECIDED: Self = Self { code: 3, message: None };

    /// The workload or its manifest is at fault.
    pub(crate) fn workload(message: impl Display) -> Self {
        Self { code: 1, message: Some(message.to_string()) }
    }

    /// Candor could not do its job: wrong usage, or something that it needs is out of reach.
    pub(crate) fn unable(message: impl Display) -> Self {
        Self { code: 2, message: Some(message.to_string()) }
    }

    /// For a failure that a command goes on after.
    pub(crate) fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    pub(crate) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            output::error(message);
        }
        ExitCode::from(self.code)
    }
}
