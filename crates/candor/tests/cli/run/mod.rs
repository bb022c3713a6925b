//! `candor run`, with real interpreters.

#![cfg(test)]

mod bottle;
mod graphs;
mod lifecycle;
mod node;
mod python;
mod reloads;
pub(crate) mod server;
mod triggers;
mod workers;
