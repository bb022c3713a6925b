//! Runs the binary as a user would.

mod check;
mod init;
mod pod;
mod run;
