//! `candor pod`: what the containers that the operator makes run.

mod call;
mod contract;
mod fetch;
mod graph;
mod last_words;
mod model;
mod nats;
mod origin;
mod pin;
mod prepare;
mod reporting;
mod secrets;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use candor_api::pin::Pin;
use candor_api::{Code, LastWords, Origin};
use candor_runtime::pod::listen_everywhere;
use candor_runtime::{Line, Log};

use self::contract::Contract;
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Pod {
    #[command(subcommand)]
    step: Step,

    #[arg(long, global = true, hide = true, default_value = "/dev/termination-log")]
    termination_log: PathBuf,

    /// Do nothing if this file exists, and make it on success
    #[arg(long, global = true, hide = true)]
    once: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Put this binary and the function's code on the pod's volumes
    Prepare(prepare::Prepare),
    /// Install the function's dependencies
    Install(Contract),
    /// Serve the function
    Serve(Serve),
    /// Call a function once, as a cron trigger
    Call(call::Call),
    /// Call functions with the messages of a NATS subject
    Nats(nats::Nats),
    /// Put a model's files on the pod's volume
    Fetch(fetch::Fetch),
    /// Serve one unit of a graph with a server of Candor's own
    Model(model::Model),
    /// Run the graph of one of a model's predictors
    Execute(graph::Ports),
    /// Share a model's calls among its predictors
    Split(graph::Ports),
}

/// Why a step failed: in full for the log, and in brief for the pod's status.
struct Fault {
    message: String,
    words: Box<LastWords>,
    origin: Origin,
}

impl Pod {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        if let Step::Nats(nats) = &self.step
            && nats.is_probe()
        {
            return nats.probe();
        }
        if self.once.as_ref().is_some_and(|file| file.exists()) {
            output::progress("this step has finished before in this pod");
            return Ok(());
        }
        // A container's first process is deaf to the signals that it does not listen for.
        let mut signals = Signals::listen()?;
        output::detach()?;
        let report = |resolved: Result<Option<Pin>, Fault>| {
            resolved?.map_or(Ok(()), |pin| write(&self.termination_log, &pin.to_string()))
        };
        let outcome = match self.step {
            Step::Prepare(prepare) => unless_stopped(prepare.run(), &mut signals).await.map(report),
            Step::Install(contract) => {
                unless_stopped(install(contract), &mut signals).await.map(report)
            }
            Step::Call(call) => unless_stopped(call.run(), &mut signals).await,
            Step::Nats(nats) => Some(nats.run(&mut signals, &self.termination_log).await),
            Step::Execute(ports) => Some(ports.execute(&mut signals).await),
            Step::Split(ports) => Some(ports.split(&mut signals).await),
            Step::Model(model) if model.install_only => {
                unless_stopped(model.install(), &mut signals).await.map(report)
            }
            Step::Model(model) => Some(model.run(&mut signals).await),
            Step::Fetch(fetch) => unless_stopped(fetch.run(), &mut signals).await.map(report),
            Step::Serve(serve) => Some(serve.run(&mut signals).await),
        };
        let outcome = outcome.ok_or_else(|| Failure::unable("stopped before it had finished"))?;
        let outcome = outcome.and_then(|()| self.once.as_deref().map_or(Ok(()), note_finished));
        let Err(Fault { message, words, origin }) = outcome else { return Ok(()) };
        let last_words = last_words::message(*words) + origin.line();
        if let Err(error) = fs::write(&self.termination_log, last_words) {
            output::warning(format!("cannot write {}: {error}", self.termination_log.display()));
        }
        Err(Failure::workload(message))
    }
}

/// Synced, since it is after a node's crash that the step is run again.
fn note_finished(file: &Path) -> Result<(), Fault> {
    fs::File::create(file).and_then(|created| created.sync_all()).map_err(unwritable(file))
}

fn write(file: &Path, text: &str) -> Result<(), Fault> {
    fs::write(file, text).map_err(unwritable(file))
}

fn unwritable(file: &Path) -> impl FnOnce(std::io::Error) -> Fault {
    move |error| {
        Fault::new(
            Code::InitFailed,
            format!("cannot write {}: {error}", file.display()),
            "check that the volume is writable, and the node's free space",
        )
    }
}

async fn install(contract: Contract) -> Result<Option<Pin>, Fault> {
    pin::packages("function", contract.pod(log())?.install().await.map(drop))
}

#[derive(clap::Args)]
struct Serve {
    #[command(flatten)]
    contract: Contract,

    #[command(flatten)]
    cluster: reporting::Cluster,

    #[arg(long, env = "FUNC_PORT", default_value_t = 8080)]
    port: u16,

    /// Seconds to go on accepting calls after SIGTERM. Some gateways route to a pod until its
    /// readiness probe has failed, which takes 3, and then reload within 2
    #[arg(long, hide = true, default_value_t = 7)]
    linger: u64,
}

impl Serve {
    async fn run(self, signals: &mut Signals) -> Result<(), Fault> {
        let (listener, address) = listen_everywhere(self.port).map_err(|error| {
            let is_taken = error.kind() == ErrorKind::AddrInUse;
            Fault::new(
                if is_taken { Code::PortConflict } else { Code::ApplicationCrashed },
                format!("cannot listen on port {}: {error}", self.port),
                "give the function's Service a target port above 1023 that no other container uses",
            )
        })?;
        let start = async { Ok(self.contract.pod(log())?.start(self.cluster.reporting()).await?) };
        let Some(started) = unless_stopped(start, signals).await.transpose()? else {
            return Ok(());
        };
        output::progress(format!("serving on port {}", address.port()));
        started.serve(listener, signals.next(), Duration::from_secs(self.linger)).await;
        Ok(())
    }
}

async fn unless_stopped<T>(
    work: impl Future<Output = Result<T, Fault>>,
    signals: &mut Signals,
) -> Option<Result<T, Fault>> {
    tokio::select! {
        outcome = work => Some(outcome),
        () = signals.next() => None,
    }
}

fn log() -> Log {
    Log::new(|line| match line {
        Line::Printed { raw, .. } => output::relay_data(raw),
        Line::Progress(text) => output::progress(text),
        Line::Warning(text) => output::warning(text),
    })
}
