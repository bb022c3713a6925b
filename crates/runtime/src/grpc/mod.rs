//! gRPC for the Seldon and V2 protocols, straight on HTTP/2. Every method is unary, and a message
//! stays bytes until something has to read it.

mod client;
mod convert;
mod front;
mod json;
mod method;
mod seldon;
mod tensor;
#[cfg(test)]
mod tests;
mod v2;
mod wire;

pub(crate) use client::Client;
pub(crate) use convert::{Kind, chain, to_json, to_protobuf};
pub(crate) use front::{Front, is_grpc, with_trailers};
pub(crate) use wire::DEFAULT_LIMIT;
