//! Drives the built binary against a real cluster. `lab/test` runs these; see lab/README.md.
#![cfg(test)]

mod commands;
mod harness;
mod install;
mod manual;
mod messages;
mod mirror;
mod mirror_alone;
mod operator;
mod rollouts;
mod soak;
mod tools;
mod upgrade;
mod why;
