//! Starts models on this machine, and replaces those that change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candor_api::model::{Graph, Node};
use candor_provision::{FetchError, cache_dir, fetch_model};
use futures::future::{join_all, try_join_all};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::hosted::{Hosted, Served};
use crate::body::BodyLimit;
use crate::function::StartError;
use crate::log::Log;
use crate::model::executor::Executor;
use crate::model::link::{Link, Sizes};
use crate::model::reply::ReplyHeaders;
use crate::model::rest::payload_limit;
use crate::model::split::{Branch, Splitter};
use crate::model::{Cors, Settings, Telemetry};
use crate::native;

/// A SeldonDeployment, with something to answer for each of its units.
#[derive(Clone, PartialEq)]
pub struct Model {
    pub namespace: String,
    pub name: String,
    /// Without it, no web page may read its answers.
    pub cors: Option<Cors>,
    pub predictors: Vec<Predictor>,
}

#[derive(Clone, PartialEq)]
pub struct Predictor {
    pub graph: Graph,
    pub settings: Settings,
    pub percent: u8,
    pub is_shadow: bool,
    /// By name, for each unit that is not built in.
    pub units: BTreeMap<String, Supply>,
}

#[derive(Clone, PartialEq)]
pub enum Supply {
    /// At `host:port`.
    Rest(String),
    Grpc(String),
    /// In a worker of our own.
    Native {
        files: Files,
        /// What the class gets as its `model_uri`, where that is not its own folder.
        artifacts: Option<Files>,
        /// Added to our own environment.
        env: Vec<(String, String)>,
    },
}

#[derive(Clone, PartialEq)]
pub enum Files {
    /// A folder or a Python file. The model is loaded again when `stamp` changes.
    Here {
        path: PathBuf,
        stamp: u64,
    },
    Stored {
        uri: String,
        keys: BTreeMap<String, String>,
    },
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    #[error("unit {0}: {1}")]
    Start(String, StartError),
    #[error("unit {0}: {1}")]
    Fetch(String, FetchError),
    #[error("{0}")]
    Setting(String),
}

impl ModelError {
    /// Whether the model has to change, rather than the machine.
    pub fn is_workload_fault(&self) -> bool {
        !matches!(self, Self::Start(_, error) if !error.is_workload_fault())
    }
}

/// All that a worker is started from. It is kept for as long as this stays the same.
#[derive(Clone, PartialEq)]
struct Recipe {
    predictor: String,
    node: Node,
    supply: Supply,
}

type Workers = Vec<(Recipe, Arc<native::Model>)>;
type LogFor = dyn Fn(&str) -> Log + Send + Sync;

struct Running {
    model: Model,
    workers: Workers,
    served: Arc<Served>,
}

#[derive(Default)]
pub(super) struct Models {
    /// Without models, it is `None`.
    pub(super) hosted: watch::Sender<Option<Arc<Hosted>>>,
    running: Vec<Running>,
    /// Made with the first model.
    telemetry: Option<Arc<Telemetry>>,
    endings: JoinSet<()>,
}

impl Model {
    fn is(&self, other: &Self) -> bool {
        (&self.namespace, &self.name) == (&other.namespace, &other.name)
    }
}

impl Models {
    /// As for functions: a failed start removes nothing, and dropping the future changes nothing.
    pub(super) async fn apply(
        &mut self,
        wanted: Vec<Model>,
        log_for: &LogFor,
    ) -> Vec<(String, Result<(), ModelError>)> {
        let Some(first) = wanted.first() else {
            self.running.clear();
            self.hosted.send_replace(None);
            return Vec::new();
        };
        let (telemetry, limit) = match self.prepare(log_for) {
            Ok(prepared) => prepared,
            Err(text) => return vec![(first.name.clone(), Err(ModelError::Setting(text)))],
        };
        let before = |model: &Model| self.running.iter().find(|running| running.model.is(model));
        let is_new = |model: &&Model| before(model).is_none_or(|had| had.model != **model);
        let changed: Vec<_> = wanted.iter().filter(is_new).collect();
        let starts = changed.iter().map(|model| async {
            let kept = before(model).map_or(&[][..], |had| &had.workers);
            let workers = workers(model, kept, log_for).await?;
            let served = serve(model, &workers, &telemetry, limit).map_err(ModelError::Setting)?;
            Ok(Running { model: (*model).clone(), workers, served: Arc::new(served) })
        });
        let started: Vec<Result<_, ModelError>> = join_all(starts).await;

        if started.iter().all(Result::is_ok) {
            self.running.retain(|had| wanted.iter().any(|model| model.is(&had.model)));
        }
        let changes = changed.into_iter().zip(started).map(|(model, started)| {
            let outcome = started.map(|running| {
                running.workers.iter().for_each(|(_, it)| _ = self.endings.spawn(it.ended()));
                self.running.retain(|had| !had.model.is(model));
                self.running.push(running);
            });
            (model.name.clone(), outcome)
        });
        let changes = changes.collect();
        while self.endings.try_join_next().is_some() {}
        let served = self.running.iter().map(|running| Arc::clone(&running.served)).collect();
        self.hosted.send_replace(Some(Arc::new(Hosted::new(served, telemetry, limit))));
        changes
    }

    fn prepare(&mut self, log_for: &LogFor) -> Result<(Arc<Telemetry>, BodyLimit), String> {
        let telemetry = match self.telemetry.take() {
            Some(telemetry) => telemetry,
            None => Arc::new(Telemetry::traced(log_for("executor"))?),
        };
        Ok((Arc::clone(self.telemetry.insert(telemetry)), payload_limit()?))
    }

    pub(super) fn served(&self) -> Vec<Model> {
        self.running.iter().map(|running| running.model.clone()).collect()
    }

    /// Waits until every worker is gone.
    pub(super) async fn stop(mut self) {
        self.running.clear();
        self.hosted.send_replace(None);
        while self.endings.join_next().await.is_some() {}
        if let Some(telemetry) = self.telemetry {
            telemetry.finish().await;
        }
    }
}

async fn workers(
    model: &Model,
    kept: &[(Recipe, Arc<native::Model>)],
    log_for: &LogFor,
) -> Result<Workers, ModelError> {
    let units = model.predictors.iter().flat_map(|predictor| {
        predictor.graph.root.all().into_iter().map(move |node| (predictor, node))
    });
    let starts = units.filter_map(|(Predictor { graph, units, .. }, node)| {
        let supply @ Supply::Native { files, artifacts, env } = units.get(&node.name)? else {
            return None;
        };
        let node = Node { children: Vec::new(), logger: None, address: None, ..node.clone() };
        let recipe = Recipe { predictor: graph.predictor.clone(), node, supply: supply.clone() };
        Some(async move {
            if let Some(same) = kept.iter().find(|(had, _)| *had == recipe) {
                return Ok(same.clone());
            }
            let log = log_for(&recipe.node.name);
            let worker =
                start(graph, &recipe.node, files, artifacts.as_ref(), env.clone(), &log).await?;
            Ok((recipe, Arc::new(worker)))
        })
    });
    try_join_all(starts).await
}

async fn start(
    graph: &Graph,
    node: &Node,
    files: &Files,
    artifacts: Option<&Files>,
    mut env: Vec<(String, String)>,
    log: &Log,
) -> Result<native::Model, ModelError> {
    let failed = |error| ModelError::Start(node.name.clone(), error);
    let (path, download) = fetch(node, files, log).await?;
    let mut downloads = vec![download];
    if let Some(artifacts) = artifacts {
        let (path, download) = fetch(node, artifacts, log).await?;
        let path = path.canonicalize().map_err(|error| failed(error.into()))?;
        // A cluster puts a lone file in a folder too.
        let folder = path.parent().filter(|_| path.is_file()).unwrap_or(&path);
        env.push(("CANDOR_MODEL_FOLDER".to_owned(), folder.display().to_string()));
        downloads.push(download);
    }
    let worker = native::Model::start(node, &path, graph.protocol, env, log).await;
    let worker = worker.map_err(failed)?;
    let ended = worker.ended();
    tokio::spawn(async move {
        ended.await;
        drop(downloads);
    });
    Ok(worker)
}

/// Where the files are, and the temporary folder if they had to be downloaded.
async fn fetch(
    node: &Node,
    files: &Files,
    log: &Log,
) -> Result<(PathBuf, Option<TempDir>), ModelError> {
    let (uri, keys) = match files {
        Files::Here { path, .. } => return Ok((path.clone(), None)),
        Files::Stored { uri, keys } => (uri, keys),
    };
    let folder = std::fs::create_dir_all(cache_dir())
        .and_then(|()| tempfile::tempdir_in(cache_dir().canonicalize()?))
        .map_err(|error| ModelError::Start(node.name.clone(), error.into()))?;
    fetch_model(uri, keys, Path::new(""), folder.path(), &|notice| log.notice(notice))
        .await
        .map_err(|error| ModelError::Fetch(node.name.clone(), error))?;
    Ok((folder.path().to_owned(), Some(folder)))
}

fn serve(
    model: &Model,
    workers: &Workers,
    telemetry: &Telemetry,
    limit: BodyLimit,
) -> Result<Served, String> {
    let (mut live, mut shadow) = (Vec::new(), None);
    for Predictor { graph, settings, percent, is_shadow, units } in &model.predictors {
        let sizes = Sizes { rest: limit, grpc: graph.grpc_max_message_size };
        let reach = |node: &Node| match units.get(&node.name) {
            Some(Supply::Rest(authority)) => Link::rest(authority, sizes),
            Some(Supply::Grpc(authority)) => Ok(Link::grpc(authority, sizes)),
            _ => (workers.iter())
                .find(|(it, _)| it.predictor == graph.predictor && it.node.name == node.name)
                .map(|(_, worker)| Link::native(Arc::clone(worker), graph, &node.name))
                .ok_or(format!("nothing answers for unit {}", node.name)),
        };
        let endpoint = Arc::new(Executor::new(graph, settings, telemetry, &reach)?);
        let branch = Branch { name: graph.predictor.clone(), percent: *percent, endpoint };
        match is_shadow {
            true => shadow = Some(branch),
            false => live.push(branch),
        }
    }
    let graphs = || model.predictors.iter().map(|predictor| &predictor.graph);
    Ok(Served {
        namespace: model.namespace.clone(),
        name: model.name.clone(),
        units: graphs().flat_map(|graph| graph.root.all()).map(|it| it.name.clone()).collect(),
        grpc_limit: graphs().find_map(|graph| graph.grpc_max_message_size),
        splitter: Splitter::new(live, shadow, &telemetry.metrics.of_deployment(&model.name))
            .replying_with(ReplyHeaders::new(&model.namespace, &model.name, model.cors.clone())?),
    })
}
