//! Runs the binary as a user would.

mod check;
mod commands;
mod init;
mod pod;
mod run;
