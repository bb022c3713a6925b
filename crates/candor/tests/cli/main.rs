//! Runs the binary as a user would.

mod init;
