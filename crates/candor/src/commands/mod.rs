//! One module for each command.

use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self {}
    }
}
