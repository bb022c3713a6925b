//! Reads manifests into typed objects, with the line of every mistake.

mod archive;
mod diagnostic;
mod files;
mod loader;
mod models;
mod node;
mod serverless;
mod source;
mod yaml;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use candor_api::Served;

pub use diagnostic::Diagnostic;
pub use files::is_ignored;
pub use models::{MODEL_LABEL, ShipError, ship_models};

/// What the variables of a `serverless.yml` can refer to.
#[derive(Clone, Default)]
pub struct Options {
    /// For `${opt:KEY}`.
    pub parameters: BTreeMap<String, String>,
    /// For `${env:NAME}`.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// Complete, and fit to use, only if there are no errors.
    pub documents: Vec<Document>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Loaded {
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }
}

/// One Kubernetes object.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// What is sent to a cluster: without the fields that a server sets, and normalised if it is served.
    pub value: serde_json::Value,
    /// Present for a valid object of a served kind.
    pub served: Option<Served>,
    /// The `service` of the `serverless.yml` that the object was made from.
    pub project: Option<String>,
    /// The file that it came from, or `-`.
    pub origin: PathBuf,
}

/// A path could not be read. Mistakes in what was read are [`Diagnostic`]s instead.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct LoadError {
    path: PathBuf,
    cause: io::Error,
}

/// Loads files, folders and standard input (`-`).
pub fn load(paths: &[PathBuf], options: &Options) -> Result<Loaded, LoadError> {
    let mut loader = loader::Loader::new(options);
    paths.iter().try_for_each(|path| loader.path(path))?;
    Ok(loader.finish())
}
