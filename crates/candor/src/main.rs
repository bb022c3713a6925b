//! The command line: arguments, wiring and output.

mod cluster;
mod commands;
mod delivery;
mod failure;
mod format;
mod input;
mod output;
mod signals;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::failure::Failure;

/// Runs functions, models and apps on Kubernetes, and says why something is stuck.
#[derive(Parser)]
#[command(name = "candor", version)]
#[command(after_help = "\
Examples:
  candor init python hello && candor run hello
  candor install --registry registry.example.com/team
  candor deploy hello && candor call hello
  candor why

Exits with 0 on success, 1 if a workload or its manifest is at fault, and 2 if Candor could not do
its job. Results go to stdout, and progress to stderr.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

/// Not the hard limit itself, which can be a billion: some children try each possible descriptor.
const OPEN_FILES: u64 = 1 << 20;

fn main() -> ExitCode {
    let code = match run(Arguments::parse_from(arguments()).command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    };
    output::flush();
    code
}

/// Linked as `kubectl-why`, the binary is that plugin.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().is_some_and(|program| Path::new(program).ends_with("kubectl-why")) {
        arguments.splice(..1, ["kubectl".into(), "why".into()]);
    }
    arguments
}

fn run(command: Command) -> Result<(), Failure> {
    // This fails only when a provider is installed already, which is as good.
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Each connection and worker takes descriptors, and the usual soft limit is 256 or 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
        output::warning(format!("cannot raise the limit of open files: {error}; see `ulimit -n`"));
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::unable(format!("cannot start the I/O runtime: {error}")))?;
    let outcome = runtime.block_on(command.run());
    // A blocked name lookup must not delay the exit.
    runtime.shutdown_background();
    outcome
}
