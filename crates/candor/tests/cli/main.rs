//! Runs the binary as a user would.

mod architecture;
mod check;
mod commands;
mod init;
mod manual;
mod mirror;
mod native;
mod pod;
mod run;
mod schedule;
