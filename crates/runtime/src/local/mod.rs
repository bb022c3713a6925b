//! Many functions and models on one port, with triggers, replaceable while they serve.

mod browser;
mod cron;
mod hosted;
mod models;
mod routes;
mod scratch;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use candor_api::{CronJobTriggerSpec, FunctionSpec};
use candor_provision::{Interpreter, cache_dir, install, make_cache_private, unpack};
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::models::Models;
pub use self::models::{Files, Model, ModelError, Predictor, Supply};
pub use self::routes::{Access, Route};
use self::routes::{Front, Table, survivors};
use self::scratch::Scratch;
use crate::function::{Function, Launch, StartError};
use crate::log::Log;
use crate::metrics::Metrics;
use crate::server;

/// What to serve.
#[derive(Clone, Default, PartialEq)]
pub struct Plan {
    pub functions: Vec<Definition>,
    pub routes: Vec<Route>,
    pub schedules: Vec<CronJobTriggerSpec>,
}

#[derive(Clone, PartialEq)]
pub struct Definition {
    pub name: String,
    pub spec: FunctionSpec,
    /// Added to our own environment.
    pub env: Vec<(String, String)>,
}

/// What became of a function that was new in a plan, or had changed.
pub struct Change {
    pub name: String,
    /// After an error, the version that served before still does.
    pub outcome: Result<(), StartError>,
}

pub struct Site {
    port: u16,
    log_for: Box<dyn Fn(&str) -> Log + Send + Sync>,
    metrics: Arc<Metrics>,
    table: watch::Sender<Arc<Table>>,
    /// Kept so that a function that has not changed keeps its globals.
    serving: BTreeMap<String, (Definition, Arc<Function>)>,
    routes: Vec<Route>,
    schedules: Vec<CronJobTriggerSpec>,
    timers: cron::Timers,
    endings: JoinSet<()>,
    models: Models,
    scratch: Scratch,
}

impl Site {
    /// `log_for` gives the log of the function or unit with a given name.
    pub fn new(
        port: u16,
        log_for: impl Fn(&str) -> Log + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let log = log_for("candor");
        if let Err(error) = make_cache_private() {
            log.warning(format!(
                "cannot make the cache {} private: {error}; set CANDOR_CACHE_DIR to a folder of yours",
                cache_dir().display()
            ));
        }
        Ok(Self {
            scratch: Scratch::new(&std::env::temp_dir(), &log)?,
            port,
            log_for: Box::new(log_for),
            metrics: Metrics::new(),
            table: watch::Sender::default(),
            serving: BTreeMap::new(),
            routes: Vec::new(),
            schedules: Vec::new(),
            timers: cron::Timers::default(),
            endings: JoinSet::new(),
            models: Models::default(),
        })
    }

    /// Starts what is new in `plan`, then switches to it. Calls under way finish on the old code.
    ///
    /// If any start fails, no function is removed, since it may be the one that was renamed.
    /// Dropping the future stops what it was starting, and changes nothing.
    pub async fn apply(&mut self, plan: Plan) -> Vec<Change> {
        let is_serving = |wanted: &Definition| {
            self.serving.get(&wanted.name).is_some_and(|(had, _)| had == wanted)
        };
        let changed: Vec<_> = plan.functions.iter().filter(|wanted| !is_serving(wanted)).collect();
        let started = join_all(changed.iter().map(|definition| self.start(definition))).await;

        let has_left = |name: &str| plan.functions.iter().all(|wanted| wanted.name != name);
        let is_whole = started.iter().all(Result::is_ok);
        self.serving.retain(|name, _| !is_whole || !has_left(name));
        let changes = changed.into_iter().zip(started).map(|(definition, started)| {
            let outcome = started.map(|function| {
                self.endings.spawn(function.ended());
                self.serving
                    .insert(definition.name.clone(), (definition.clone(), Arc::new(function)));
            });
            Change { name: definition.name.clone(), outcome }
        });
        let changes = changes.collect();
        while self.endings.try_join_next().is_some() {}

        let is_running = |name: &str| self.serving.contains_key(name);
        // Survivors come first, to win over successors that are not running.
        self.routes = match is_whole {
            true => plan.routes,
            false => {
                [survivors(&self.routes, &plan.routes, has_left, is_running), plan.routes].concat()
            }
        };
        self.schedules.retain(|schedule| has_left(&schedule.function_name));
        self.schedules.extend(plan.schedules);
        self.schedules.retain(|schedule| is_running(&schedule.function_name));
        self.switch();
        changes
    }

    /// Does for models what [`Self::apply`] does for functions. It tells, by name, what became of
    /// each that was new or had changed.
    pub async fn apply_models(
        &mut self,
        models: Vec<Model>,
    ) -> Vec<(String, Result<(), ModelError>)> {
        self.models.apply(models, &self.log_for).await
    }

    pub fn served_models(&self) -> Vec<Model> {
        self.models.served()
    }

    /// The functions that are running, with their triggers.
    pub fn served(&self) -> Plan {
        let is_served = |route: &&Route| self.serving.contains_key(&route.trigger.function_name);
        Plan {
            functions: self.serving.values().map(|(definition, _)| definition.clone()).collect(),
            routes: self.routes.iter().filter(is_served).cloned().collect(),
            schedules: self.schedules.clone(),
        }
    }

    fn switch(&mut self) {
        let functions =
            self.serving.iter().map(|(name, (_, function))| (name.clone(), Arc::clone(function)));
        self.table.send_replace(Arc::new(Table::new(functions.collect(), self.routes.clone())));
        self.timers.set(self.schedules.iter().filter_map(|schedule| {
            let (_, function) = self.serving.get(&schedule.function_name)?;
            Some((schedule, Arc::clone(function), (self.log_for)(&schedule.function_name)))
        }));
    }

    /// Serves each plan as it is applied, until `stop` resolves and the last request is answered.
    pub fn serve<S: Future<Output = ()>>(
        &self,
        listener: TcpListener,
        allowed_hosts: Vec<String>,
        log: Log,
        stop: S,
    ) -> impl Future<Output = ()> + use<S> {
        let front = Arc::new(Front {
            table: self.table.subscribe(),
            hosted: self.models.hosted.subscribe(),
            metrics: Arc::clone(&self.metrics),
            allowed_hosts,
        });
        async move { server::serve(listener, front, &log, stop).await }
    }

    /// Lets scheduled calls finish, and waits until every worker is gone.
    pub async fn stop(mut self) {
        self.timers.stop().await;
        self.serving.clear();
        self.table.send_replace(Arc::default());
        self.models.stop().await;
        while self.endings.join_next().await.is_some() {}
    }

    /// Runs from a copy of the code, so that a worker that replaces another never sees a half-made edit.
    async fn start(
        &self,
        Definition { name, spec, env }: &Definition,
    ) -> Result<Function, StartError> {
        let log = (self.log_for)(name);
        let report = |notice| log.notice(notice);
        let scratch = self.scratch.subfolder()?;
        let code = scratch.path().join("code");
        unpack(spec, &code, &report).await?;
        let interpreter = Interpreter::find(&spec.runtime(), &report).await?;
        let dependencies = install(&interpreter, &code, env, &cache_dir(), &report).await?;
        let python_path = dependencies.python_path().to_vec();
        let env = [env.clone(), spec.contract(self.port, &code)].concat();
        let launch = Launch { spec, env, code, interpreter, python_path, scratch };
        launch.start(Arc::clone(&self.metrics), vec![("function", name.clone())], &log).await
    }
}
