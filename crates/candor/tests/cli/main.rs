//! Runs the binary as a user would.

mod check;
mod commands;
mod init;
mod mirror;
mod native;
mod pod;
mod run;
