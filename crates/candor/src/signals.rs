//! The signals that ask a long-running command to stop.

use std::process::Command;

use futures::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::Failure;

pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl Signals {
    /// From here on, the signals no longer end the process.
    pub(crate) fn listen() -> Result<Self, Failure> {
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: None,
        })
    }

    /// Also takes the closing of the terminal as a request to stop, except under `nohup`.
    pub(crate) fn and_hangup(self) -> Result<Self, Failure> {
        // Safe Rust cannot ask whether a signal is ignored, but a child inherits the answer.
        let probe = Command::new("/bin/sh").args(["-c", "kill -HUP $$"]).output();
        let is_ignored = probe.is_ok_and(|probe| probe.status.success());
        let hangup = (!is_ignored).then(|| listen(SignalKind::hangup())).transpose()?;
        Ok(Self { hangup, ..self })
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => {}
        }
    }

    /// Waits for a second request. A hangup is none, since a closing terminal may send two.
    pub(crate) async fn again(&mut self) {
        self.hangup = None;
        self.next().await;
    }
}

fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::unable(format!("cannot listen for signals: {error}")))
}
