//! One module for each command.

mod check;
mod init;
mod install;
mod pod;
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
    /// Install or upgrade the operator on a cluster
    Install(install::Install),
    /// Remove the operator, and keep the functions
    Uninstall(install::Uninstall),
    /// What the containers of a function run
    #[command(hide = true)]
    Pod(pod::Pod),
}

impl Command {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Init(init) => init.run(),
            Self::Pod(pod) => pod.run().await,
            Self::Run(run) => run.run().await,
            Self::Check(check) => check.run(),
            Self::Install(install) => install.run().await,
            Self::Uninstall(uninstall) => uninstall.run().await,
        }
    }
}
