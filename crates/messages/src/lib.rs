//! Calls functions with the messages of a broker.
//!
//! `pump` and `function` know of no broker. [`nats`] gives them a `Source` of messages, and another
//! broker would be another such module.

mod function;
mod isolation;
pub mod nats;
mod pump;
mod source;

use candor_api::LastWords;
use candor_api::messages::Delivery;

/// How a consumer is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Consuming(Delivery),
    /// It keeps trying.
    Troubled(LastWords),
}
