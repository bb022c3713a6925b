//! `candor run`, with real interpreters.

mod lifecycle;
mod node;
mod python;
mod server;
mod triggers;
mod workers;
