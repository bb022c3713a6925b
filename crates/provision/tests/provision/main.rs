//! Runs real pip and npm against an index on loopback.
#![allow(clippy::unwrap_used, reason = "test helpers")]

mod install;
mod process_group;
mod storage;
mod support;
mod unpack;
