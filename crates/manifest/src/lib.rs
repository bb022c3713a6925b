//! Reads manifests into typed objects, with the line of every mistake.

mod archive;
mod diagnostic;
mod export;
mod files;
mod kustomize;
mod loader;
mod models;
mod node;
mod openshift;
mod parameter_file;
mod relations;
mod secrets;
mod serverless;
mod shape;
mod source;
mod template;
mod yaml;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candor_api::{Problem, Served};

pub use diagnostic::Diagnostic;
pub use export::is_history;
pub use files::is_ignored;
pub use models::{MODEL_LABEL, ShipError, ship_models};
pub use openshift::route::ROUTE_ANNOTATION;
pub use secrets::is_sensitive;
pub use template::{Holder, Template};

/// What the objects depend on, besides their files.
#[derive(Clone, Default)]
pub struct Options {
    /// For a Template, and for `${opt:KEY}` in a `serverless.yml`.
    pub parameters: BTreeMap<String, String>,
    /// More parameters, as `KEY=VALUE` lines. A later file wins, and `parameters` wins over all.
    pub parameter_files: Vec<PathBuf>,
    /// For `${env:NAME}`.
    pub environment: BTreeMap<String, String>,
    /// Those of [`Loaded::openshift_groups`] that the cluster serves itself. Their objects stay as they are.
    pub native_groups: BTreeSet<String>,
    /// For each of [`Loaded::templates`], values to use instead of generating new ones.
    pub kept_values: Vec<BTreeMap<String, String>>,
    /// A Route without a host of its own gets one in this domain.
    pub route_domain: Option<String>,
    /// Where objects that name no namespace will go, if that is known. It is part of such a host.
    pub namespace: Option<String>,
    /// Whether the objects are to be sent to a cluster, where more can be wrong with them.
    pub is_for_cluster: bool,
    /// The controller of each of the cluster's IngressClasses.
    pub ingress_controllers: BTreeMap<String, String>,
    /// Those of [`Loaded::absent_services`] that the cluster has.
    pub cluster_services: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// Complete, and fit to use, only if there are no errors.
    pub documents: Vec<Document>,
    pub diagnostics: Vec<Diagnostic>,
    pub templates: Vec<Template>,
    /// The API groups of OpenShift, all at `v1`, whose presence on the cluster would change the result.
    pub openshift_groups: BTreeSet<&'static str>,
    /// The namespace, if it is written, and the name of each Service that only a Route mentions.
    pub absent_services: BTreeSet<(Option<String>, String)>,
    /// What a Route may have given before and does not give now, with only its type and name.
    pub superseded: Vec<serde_json::Value>,
    /// Files and folders that the input refers to, which may lie outside of it.
    pub dependencies: Vec<PathBuf>,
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
    Reader::default().load(paths, options)
}

/// Loads the same input more than once. It reads each file only once, since a pipe allows no more.
#[derive(Default)]
pub struct Reader {
    files: HashMap<PathBuf, Arc<[u8]>>,
    kustomizations: HashMap<PathBuf, Result<kustomize::Built, Problem>>,
}

impl Reader {
    pub fn load(&mut self, paths: &[PathBuf], options: &Options) -> Result<Loaded, LoadError> {
        let mut loader = loader::Loader::new(self, options)?;
        paths.iter().try_for_each(|path| loader.path(path))?;
        Ok(loader.finish())
    }

    fn build(&mut self, file: &Path) -> Result<kustomize::Built, Problem> {
        self.kustomizations.entry(file.to_owned()).or_insert_with(|| kustomize::build(file)).clone()
    }

    fn read(&mut self, path: &Path) -> Result<Arc<[u8]>, LoadError> {
        if let Some(bytes) = self.files.get(path) {
            return Ok(Arc::clone(bytes));
        }
        let bytes = files::read(path, files::MAX_FILE)
            .map_err(|cause| LoadError { path: path.to_owned(), cause })?;
        Ok(Arc::clone(self.files.entry(path.to_owned()).or_insert(bytes.into())))
    }
}
