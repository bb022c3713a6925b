//! `candor mirror` between real sockets. Each node has a loopback address of its own.
#![cfg(test)]
#![cfg(target_os = "linux")]

mod access;
mod relay;
mod serving;
mod store;
mod support;
