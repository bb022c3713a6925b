//! The kinds that Candor serves, with their defaults and validation.

mod text;

pub use text::printable;
