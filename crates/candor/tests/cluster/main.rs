//! Drives the built binary against a real cluster. `lab/test` runs these; see lab/README.md.
#![cfg(test)]

mod harness;
mod install;
