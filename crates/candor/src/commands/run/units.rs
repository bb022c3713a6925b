//! Finds something on this machine to answer for each unit of a model.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use candor_api::Served;
use candor_api::model::{self, Graph, ModelUri, Node, Provider, SeldonDeployment};
use candor_manifest::is_ignored;
use candor_runtime::local::{Files, Model, Predictor, Supply};
use candor_runtime::model::{Cors, Settings};
use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::environment::{Source, Sources};
use super::watcher::{is_log, is_python};

const NATIVE_SERVERS: [&str; 3] = ["PYTHON_SERVER", "SKLEARN_SERVER", "XGBOOST_SERVER"];

/// One `--unit`.
#[derive(Clone)]
pub(super) struct UnitFlag {
    /// `NAME` or `PREDICTOR/NAME`.
    name: String,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Rest(String),
    Grpc(String),
    Python(PathBuf),
}

impl FromStr for UnitFlag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write NAME=http://HOST:PORT, NAME=grpc://HOST:PORT or NAME=FILE.py";
        let (name, place) =
            text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(FORMS)?;
        let authority = |rest: &str, default_port| {
            let authority: http::uri::Authority = rest.trim_end_matches('/').parse().ok()?;
            let has_port = authority.as_str() != authority.host();
            let port = if has_port { authority.port_u16() } else { default_port }?;
            (!rest.contains('@')).then(|| format!("{}:{port}", authority.host()))
        };
        let place = match place.split_once("://") {
            Some(("http", rest)) => authority(rest, Some(80)).map(Place::Rest),
            Some(("grpc", rest)) => authority(rest, None).map(Place::Grpc),
            None if place.ends_with(".py") => Some(Place::Python(place.into())),
            _ => None,
        };
        Ok(Self { name: name.to_owned(), place: place.ok_or(FORMS)? })
    }
}

/// Plans the models of the input.
pub(super) struct Units<'a> {
    sources: &'a Sources<'a>,
    flags: &'a [UnitFlag],
    pub(super) warnings: Vec<String>,
    /// The files and folders that models are loaded from.
    pub(super) paths: Vec<PathBuf>,
    /// Each way to name a unit in a flag.
    names: Vec<String>,
    problems: Vec<String>,
}

/// Where a unit stands in the input.
#[derive(Clone, Copy)]
struct Context<'a> {
    model: &'a SeldonDeployment,
    predictor: &'a model::Predictor,
    graph: &'a Graph,
    manifest: &'a Path,
}

impl<'a> Units<'a> {
    pub(super) fn new(sources: &'a Sources<'a>, flags: &'a [UnitFlag]) -> Self {
        let (warnings, paths, names, problems) = Default::default();
        Self { sources, flags, warnings, paths, names, problems }
    }

    /// An error tells of every unit that lacks something.
    pub(super) fn plan(&mut self) -> Result<Vec<Model>, String> {
        let documents = self.sources.0.iter();
        let models = documents.filter_map(|document| match &document.served {
            Some(Served::SeldonDeployment(model)) => Some(self.model(model, &document.origin)),
            _ => None,
        });
        let models = models.collect();
        for flag in self.flags.iter().filter(|flag| !self.names.contains(&flag.name)) {
            let known = if self.names.is_empty() { "none".into() } else { self.names.join(", ") };
            self.problems
                .push(format!("--unit {} names no unit; the input has {known}", flag.name));
        }
        if self.problems.is_empty() { Ok(models) } else { Err(self.problems.join("\n")) }
    }

    fn model(&mut self, model: &SeldonDeployment, manifest: &Path) -> Model {
        let (split, mut cors) = (model.split(), None);
        let predictors = model.spec.predictors.iter().map(|predictor| {
            let graph = model.graph(predictor);
            let context = Context { model, predictor, graph: &graph, manifest };
            let env = self.environment(model, &json!({"env": predictor.svc_orch_spec.env}));
            // Only the manifest can open a model to web pages. As on a splitter, the first counts.
            match Cors::read(|name| env.get(name).cloned()) {
                Ok(read) => cors = cors.take().or(read),
                Err(problem) => self.problems.push(problem),
            }
            self.warn_of_predictor(context, &env);
            let variable = |name: &str| env.get(name).cloned().or(std::env::var(name).ok());
            let units = graph.root.all().into_iter();
            let units = units.filter_map(|it| Some((it.name.clone(), self.supply(context, it)?)));
            let share = split.live.iter().chain(&split.shadow);
            Predictor {
                units: units.collect(),
                settings: Settings::read(variable),
                percent: share
                    .filter(|it| it.predictor == predictor.name)
                    .map(|it| it.percent)
                    .sum(),
                is_shadow: predictor.shadow,
                graph,
            }
        });
        Model {
            namespace: model.namespace().unwrap_or("default").to_owned(),
            name: model.name().to_owned(),
            predictors: predictors.collect(),
            cors,
        }
    }

    fn supply(&mut self, context: Context, node: &Node) -> Option<Supply> {
        let Context { model, predictor, graph, .. } = context;
        let server = match &node.provider {
            Provider::Container => "a container",
            Provider::Server(server) => server,
            _ => return None,
        };
        let names = [format!("{}/{}", predictor.name, node.name), node.name.clone()];
        let flag = names.iter().find_map(|name| self.flags.iter().rfind(|it| it.name == *name));
        self.names.extend(names);
        let mut artifacts = None;
        let files = match flag.map(|flag| &flag.place) {
            Some(Place::Rest(authority)) => return Some(Supply::Rest(authority.clone())),
            Some(Place::Grpc(authority)) => return Some(Supply::Grpc(authority.clone())),
            Some(Place::Python(file)) => {
                artifacts = self.artifacts(context, node, file);
                Ok(self.here(file.clone()))
            }
            None if NATIVE_SERVERS.contains(&server) => self.stored(context, node),
            None => Err(format!("is {server}, which needs a cluster")),
        };
        let files = files.map_err(|problem| {
            self.problems.push(format!(
                "unit {name} of seldondeployment/{} {problem}; add --unit {name}=http://HOST:PORT or --unit {name}=FILE.py",
                model.name(),
                name = node.name
            ));
        });
        let mut env =
            self.environment(model, predictor.container(&node.name).unwrap_or(&json!({})));
        let unit = predictor.graph.all().into_iter().find(|unit| unit.name == node.name)?;
        self.warn_of_unit(context, unit);
        let parameters = (!unit.parameters.is_empty()).then(|| json!(unit.parameters).to_string());
        for (name, value) in [
            ("SELDON_DEPLOYMENT_ID", Some(graph.deployment.clone())),
            ("PREDICTOR_ID", Some(graph.predictor.clone())),
            ("PREDICTOR_LABELS", Some(predictor.labels_variable())),
            ("PREDICTIVE_UNIT_PARAMETERS", parameters),
        ] {
            if let Some(value) = value {
                env.entry(name.to_owned()).or_insert(value);
            }
        }
        Some(Supply::Native { files: files.ok()?, artifacts, env: env.into_iter().collect() })
    }

    /// What a predictor's pods would have on a cluster.
    fn warn_of_predictor(&mut self, context: Context, executor_env: &BTreeMap<String, String>) {
        let Context { model, predictor, .. } = context;
        let mut warn = |text: String| {
            self.warnings.push(format!("seldondeployment/{} runs here {text}", model.name()));
        };
        if predictor.replicas.or(model.spec.replicas).is_some_and(|count| count > 1) {
            warn("as one replica".to_owned());
        }
        let is_shared =
            |name: &str| name.starts_with("OTEL_") || name == "CANDOR_MAX_PAYLOAD_BYTES";
        for (name, value) in executor_env.iter().filter(|(name, _)| is_shared(name)) {
            if std::env::var(name).as_ref() != Ok(value) {
                warn(format!("without its {name}, which all models share here; export it"));
            }
        }
    }

    /// What the container of a unit that runs in our own worker would have on a cluster.
    fn warn_of_unit(&mut self, Context { model, predictor, .. }: Context, unit: &model::Unit) {
        let Some(container) = predictor.container(&unit.name) else { return };
        let mut warn = |text: String| {
            let (unit, model) = (&unit.name, model.name());
            self.warnings.push(format!("unit {unit} of seldondeployment/{model} runs here {text}"));
        };
        let texts = |list: &str, key: &'static str| {
            container[list].as_array().into_iter().flatten().filter_map(move |it| it[key].as_str())
        };
        for path in texts("volumeMounts", "mountPath") {
            warn(format!("without its volume at {path}"));
        }
        // Of the others, the loader has said so.
        if !model.is_native(predictor, unit) {
            for name in texts("env", "name").filter(|name| model::is_ignored_natively(name)) {
                warn(format!("on Candor's own server, where {name} has no effect"));
            }
        }
    }

    /// The `modelUri` of a unit that a Python file stands in for.
    fn artifacts(&mut self, context: Context, node: &Node, file: &Path) -> Option<Files> {
        node.model_uri.as_ref()?;
        // A stand-in is often there to avoid the model, which may be large or out of reach.
        let mut sources = with_neighbours(file).into_iter().flat_map(std::fs::read_to_string);
        if !sources.any(|source| source.contains("model_uri")) {
            return None;
        }
        let problem = match self.stored(context, node) {
            Ok(Files::Here { path, .. }) if !path.exists() => {
                format!("has no model at {}", path.display())
            }
            Ok(files) => return Some(files),
            Err(problem) => problem,
        };
        self.warnings.push(format!(
            "unit {} {problem}, so its model_uri is the folder of {}",
            node.name,
            file.display()
        ));
        None
    }

    /// What a unit's `modelUri` leads to.
    fn stored(&mut self, context: Context, node: &Node) -> Result<Files, String> {
        let Context { model, predictor, manifest, .. } = context;
        let uri = node.model_uri.clone().ok_or("has no modelUri")?;
        match ModelUri::parse(&uri) {
            ModelUri::Path(path) => Ok(self.here(manifest.with_file_name("").join(path))),
            ModelUri::Claim { .. } | ModelUri::ConfigMap(_) => {
                Err(format!("is kept at {uri}, which needs a cluster"))
            }
            ModelUri::Web(_) | ModelUri::Remote { .. } => {
                let own = std::env::vars_os().filter_map(|(name, value)| {
                    Some((name.into_string().ok()?, value.into_string().ok()?))
                });
                let unit = predictor.graph.all().into_iter().find(|unit| unit.name == node.name);
                let secret = unit.and_then(|unit| unit.env_secret_ref_name.as_ref());
                let keys =
                    secret.map(|it| self.sources.data(Source::Secret, it, model.namespace()));
                let keys = keys.transpose().unwrap_or_else(|cause| {
                    self.warnings.push(format!(
                        "unit {} is fetched with the keys in your environment, as {cause}",
                        node.name
                    ));
                    None
                });
                Ok(Files::Stored { keys: keys.unwrap_or_else(|| own.collect()), uri })
            }
        }
    }

    fn here(&mut self, path: PathBuf) -> Files {
        let roots = with_neighbours(&path);
        let manifests: Vec<_> =
            self.sources.0.iter().flat_map(|it| it.origin.canonicalize()).collect();
        let mut stamp = DefaultHasher::new();
        for root in &roots {
            let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
            let entries =
                entries.filter_entry(|it| !it.path().strip_prefix(root).is_ok_and(is_ignored));
            // What cannot be read is the worker's to report.
            for file in entries.flatten().filter(|entry| entry.file_type().is_file()) {
                let is_manifest =
                    file.path().canonicalize().is_ok_and(|it| manifests.contains(&it));
                if let (Ok(about), false) = (file.metadata(), is_manifest || is_log(file.path())) {
                    (file.path(), about.len(), about.modified().ok()).hash(&mut stamp);
                }
            }
        }
        self.paths.extend(roots);
        Files::Here { path, stamp: stamp.finish() }
    }

    fn environment(
        &mut self,
        model: &SeldonDeployment,
        container: &Value,
    ) -> BTreeMap<String, String> {
        let mut warn =
            |text| self.warnings.push(format!("seldondeployment/{} {text}", model.name()));
        // The parser's own message could quote a secret.
        let container = Container::deserialize(container).unwrap_or_else(|_| {
            warn("runs here without the variables of a malformed container".to_owned());
            Container::default()
        });
        self.sources.environment(&model.metadata, &container, warn).into_iter().collect()
    }
}

/// A file comes with its requirements, and a Python file with those that it may import.
fn with_neighbours(path: &Path) -> Vec<PathBuf> {
    let (mut roots, folder) = (vec![path.to_owned()], Path::new(".").join(path).with_file_name(""));
    if is_python(path) || path.is_file() {
        roots.push(folder.join("requirements.txt"));
    }
    if is_python(path) {
        let neighbours = folder.read_dir().into_iter().flatten().flatten();
        roots.extend(neighbours.map(|entry| entry.path()).filter(|it| is_python(it)));
        roots.sort();
    }
    roots
}
