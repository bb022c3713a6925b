//! One module for each command.

mod check;
mod init;
mod run;

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a small working project
    Init(init::Init),
    /// Serve functions on this machine, and reload them on save
    Run(run::Run),
    /// Find the mistakes in manifests, without a cluster
    Check(check::Check),
}

impl Command {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Init(init) => init.run(),
            Self::Run(run) => run.run().await,
            Self::Check(check) => check.run(),
        }
    }
}
