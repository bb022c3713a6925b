//! Serves models: runs a predictor's graph, and shares calls among predictors.

pub(crate) mod exchange;
