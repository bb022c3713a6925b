//! `candor pod nats`: the consumer of a NATSTrigger.
//!
//! It never exits over a broker's fault, since the kubelet's back-off would outlast the fault.

use std::fs;
use std::path::{Path, PathBuf};

use candor_api::Code;
use candor_api::messages::{Delivery, Subscription};
use candor_messages::State;
use candor_messages::nats::Consumer;
use serde_json::json;
use tokio::sync::Notify;

use super::graph::from_variable;
use super::{Fault, log, unless_stopped};
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

/// The file that holds what the operator was last told.
const REPORTED: &str = "reported";
/// The file that holds what is wrong, and is empty when nothing is.
const TROUBLE: &str = "trouble";

#[derive(clap::Args)]
pub(super) struct Nats {
    step: Step,

    /// Where the steps leave word for each other
    folder: PathBuf,

    /// A folder with the broker's credentials
    #[arg(long, env = "CANDOR_CREDENTIALS")]
    credentials: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Step {
    /// Report what the broker can promise, if it answers
    Survey,
    /// Call the functions. If the promise changes, report that and exit, to be started again
    Consume,
    /// Fail, saying why, unless messages are being consumed
    Ready,
}

impl Nats {
    pub(super) fn is_probe(&self) -> bool {
        self.step == Step::Ready
    }

    pub(super) fn probe(&self) -> Result<(), Failure> {
        match fs::read_to_string(self.folder.join(TROUBLE)) {
            Ok(trouble) if trouble.is_empty() => return Ok(()),
            Ok(trouble) => output::relay_data(trouble.as_bytes()),
            Err(error) => output::progress(format!("it has not started: {error}")),
        }
        Err(Failure::REPORTED)
    }

    pub(super) async fn run(&self, signals: &mut Signals, report_to: &Path) -> Result<(), Fault> {
        let subscription: Subscription = from_variable("CANDOR_SUBSCRIPTION")?;
        let credentials = self.credentials.as_deref();
        let consumer = Consumer { subscription: &subscription, credentials, log: log() };
        let news = match self.step {
            Step::Consume => self.consume(&consumer, signals).await?,
            // The next step meets the same trouble, and tells of it.
            _ => unless_stopped(async { Ok(consumer.survey().await.ok()) }, signals)
                .await
                .transpose()?
                .flatten(),
        };
        let Some(delivery) = news else { return Ok(()) };
        let report = json!(delivery).to_string();
        fs::write(report_to, &report).map_err(|error| unwritable(report_to, &error))?;
        self.leave(REPORTED, &report)
    }

    /// Gives the promise, if it stopped because that has changed.
    async fn consume(
        &self,
        consumer: &Consumer<'_>,
        signals: &mut Signals,
    ) -> Result<Option<Delivery>, Fault> {
        let reported = fs::read_to_string(self.folder.join(REPORTED)).ok();
        let reported = reported.and_then(|text| Delivery::from_report(&text));
        self.leave(TROUBLE, "it is connecting to the broker")?;
        let (done, mut outcome) = (Notify::new(), Ok(None));
        let stop = async {
            tokio::select! {
                () = signals.next() => {}
                () = done.notified() => {}
            }
        };
        let tell = |state: &State| {
            let next = match state {
                State::Troubled(words) => self.leave(TROUBLE, &words.to_string()).map(|()| None),
                State::Consuming(delivery) if Some(delivery) == reported.as_ref() => {
                    self.leave(TROUBLE, "").map(|()| None)
                }
                State::Consuming(delivery) => {
                    output::progress("restarting, to put that in the trigger's status");
                    self.leave(TROUBLE, "it is restarting").map(|()| Some(delivery.clone()))
                }
            };
            if !matches!(next, Ok(None)) {
                outcome = next;
                done.notify_one();
            }
        };
        consumer.run(stop, tell).await;
        outcome
    }

    /// Replaces the file whole, so that a probe never takes a half-written one for empty.
    fn leave(&self, name: &str, text: &str) -> Result<(), Fault> {
        let (draft, path) = (self.folder.join("draft"), self.folder.join(name));
        let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, &path));
        written.map_err(|error| unwritable(&path, &error))
    }
}

fn unwritable(path: &Path, error: &std::io::Error) -> Fault {
    let summary = format!("cannot write {}: {error}", path.display());
    Fault::new(Code::FileAccessDenied, summary, "check the node's disk")
}
