//! A SeldonDeployment: predictors, each a graph of units.

mod graph;

pub use self::graph::{
    Address, Graph, Node, PayloadLog, Protocol, Provider, Share, Split, UnitStep,
};
