//! Reads manifests into typed objects, with the line of every mistake.
