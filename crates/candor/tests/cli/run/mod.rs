//! `candor run`, with real interpreters.

#![cfg(test)]

mod bottle;
mod browsers;
mod callers;
mod graphs;
mod lifecycle;
mod node;
mod python;
mod python_threads;
mod reloads;
pub(crate) mod server;
mod triggers;
mod workers;
