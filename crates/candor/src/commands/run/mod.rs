//! `candor run`: serves the input on this machine, and again after every save.

mod consumers;
mod environment;
mod plan;
mod units;
mod watcher;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use candor_manifest::Loaded;
use candor_runtime::local::{Access, Change, Model, Plan, Site};
use candor_runtime::model::prediction_path;
use candor_runtime::{Line, Log, listen};
use tokio::sync::oneshot;

use self::consumers::Consumers;
use self::plan::Planned;
use self::units::UnitFlag;
use self::watcher::Watcher;
use crate::failure::Failure;
use crate::input::Input;
use crate::output;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  candor run examples/python --listen 127.0.0.1:3000")]
pub(crate) struct Run {
    #[command(flatten)]
    input: Input,

    /// Where to serve. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = parse_address)]
    listen: SocketAddr,

    /// What answers for a model's unit: http://HOST:PORT, grpc://HOST:PORT or FILE.py
    #[arg(long = "unit", value_name = "[PREDICTOR/]NAME=URL|FILE")]
    units: Vec<UnitFlag>,

    /// A public host name to serve that no trigger has, such as a tunnel's. It may start with `*.`
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<String>,
}

impl Run {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let mut signals = Signals::listen()?.and_hangup()?;
        // Watching starts first, so that a save during a long install is not missed.
        let mut watcher = Watcher::new(&self.input.paths);
        let loaded = self.input.load()?;
        let (listener, address) = listen(self.listen).map_err(|error| {
            Failure::unable(format!(
                "cannot listen on {}: {error}; choose another address with --listen",
                self.listen
            ))
        })?;
        output::detach()?;
        let site = Site::new(address.port(), function_log).map_err(|error| {
            Failure::unable(format!(
                "cannot make a folder in {}: {error}; make room there, or set TMPDIR to another",
                std::env::temp_dir().display()
            ))
        })?;
        let mut session = Session {
            site,
            consumers: Consumers::default(),
            address,
            units: self.units,
            warned: BTreeSet::new(),
            announced: BTreeSet::new(),
            is_serving: false,
        };
        let started = tokio::select! {
            started = session.load(&self.input, Some(loaded), &mut watcher) => started,
            () = signals.next() => Err(Failure::unable("interrupted before everything had started")),
        };
        if let Err(failure) = started {
            session.site.stop().await;
            return Err(failure);
        }

        let (stop, stopped) = oneshot::channel::<()>();
        let stopped = async move { _ = stopped.await };
        let log = function_log("candor");
        let server = tokio::spawn(session.site.serve(listener, self.allowed_hosts, log, stopped));
        tokio::select! {
            () = session.reload_on_save(&self.input, watcher) => {}
            () = signals.next() => {}
        }
        output::progress("Finishing the calls under way. Interrupt again to stop at once.");
        let finish = async {
            session.consumers.stop().await;
            drop(stop);
            futures::future::join(server, session.site.stop()).await
        };
        tokio::select! {
            _ = finish => Ok(()),
            () = signals.again() => Err(Failure::unable("stopped with calls under way")),
        }
    }
}

struct Session {
    site: Site,
    consumers: Consumers,
    address: SocketAddr,
    units: Vec<UnitFlag>,
    /// The warnings and addresses of the last load, which a reload does not repeat.
    warned: BTreeSet<String>,
    announced: BTreeSet<String>,
    is_serving: bool,
}

impl Session {
    /// Applies the input, which is read unless it is given. A save meanwhile starts that afresh,
    /// so that an import that hangs cannot hold up its own repair.
    async fn load(
        &mut self,
        input: &Input,
        mut loaded: Option<Loaded>,
        watcher: &mut Watcher,
    ) -> Result<(), Failure> {
        loop {
            let loaded = match loaded.take() {
                Some(loaded) => loaded,
                None => tokio::select! {
                    loaded = reread(input.clone()) => loaded?,
                    file = watcher.changed() => {
                        mention(file);
                        continue;
                    }
                },
            };
            let planned = plan::plan(&loaded.documents, &self.units).map_err(Failure::workload)?;
            watcher.begin_load(&loaded, &planned.model_paths);
            tokio::select! {
                outcome = self.apply(planned) => {
                    watcher.end_load();
                    return outcome;
                }
                file = watcher.changed() => mention(file),
            }
        }
    }

    async fn apply(&mut self, planned: Planned) -> Result<(), Failure> {
        news(&mut self.warned, planned.warnings).for_each(output::warning);

        let (mut failures, is_reload) = (Vec::new(), self.is_serving);
        let mut note = |what: String, outcome: Result<(), (bool, String)>| match outcome {
            Ok(()) if is_reload => output::progress(format!("Reloaded {what}")),
            Ok(()) => {}
            Err((is_workload_fault, error)) => {
                let failure = if is_workload_fault { Failure::workload } else { Failure::unable };
                failures.push(failure(format!("{what} cannot start: {error}")));
            }
        };
        for Change { name, outcome } in self.site.apply(planned.functions).await {
            let outcome = outcome.map_err(|error| (error.is_workload_fault(), error.to_string()));
            note(format!("function/{name}"), outcome);
        }
        for (name, outcome) in self.site.apply_models(planned.models).await {
            let outcome = outcome.map_err(|error| (error.is_workload_fault(), error.to_string()));
            note(format!("seldondeployment/{name}"), outcome);
        }
        if self.is_serving || failures.is_empty() {
            let served = self.site.served();
            let is_served = |name: &str| served.functions.iter().any(|it| it.name == name);
            self.consumers.apply(planned.consumers, is_served, self.address);
            let mut addresses = describe(&served, self.address);
            addresses.extend(self.site.served_models().iter().map(|it| locate(it, self.address)));
            news(&mut self.announced, addresses).for_each(output::announce);
            self.is_serving = true;
        }
        let last = failures.pop();
        failures.into_iter().for_each(|failure| _ = failure.report());
        last.map_or(Ok(()), Err)
    }

    async fn reload_on_save(&mut self, input: &Input, mut watcher: Watcher) {
        let mut outcome = Ok(());
        loop {
            mention(watcher.changed().await);
            let was_broken = outcome.is_err();
            outcome = self.load(input, None, &mut watcher).await.map_err(Failure::report);
            match outcome {
                Err(_) => output::warning("what ran before this save is still serving"),
                Ok(()) if was_broken => output::progress("The saved files are serving again."),
                Ok(()) => {}
            }
        }
    }
}

fn mention(changed: PathBuf) {
    output::progress(format!("{} changed", changed.display()));
}

/// Gives the lines that were not `said` last time, and remembers them all for the next.
fn news(said: &mut BTreeSet<String>, lines: Vec<String>) -> impl Iterator<Item = String> {
    let earlier = std::mem::replace(said, lines.iter().cloned().collect());
    lines.into_iter().filter(move |line| !earlier.contains(line))
}

/// Packs the project off the event loop, which is serving calls meanwhile.
async fn reread(input: Input) -> Result<Loaded, Failure> {
    tokio::task::spawn_blocking(move || input.load())
        .await
        .map_err(|error| Failure::unable(format!("cannot read the input again: {error}")))?
}

/// One line for each way to reach a function.
fn describe(plan: &Plan, address: SocketAddr) -> Vec<String> {
    let functions = plan
        .functions
        .iter()
        .map(|function| (&function.name, format!("http://{address}/functions/{}", function.name)));
    let routes = plan.routes.iter().filter_map(|route| {
        let note = match route.access {
            Access::Open => "",
            Access::Password(_) => " (with a password)",
            Access::Refused(_) => return None,
        };
        Some((
            &route.trigger.function_name,
            format!("http://{address}{}{note}", route.trigger.path()),
        ))
    });
    let schedules = plan.schedules.iter().map(|trigger| {
        let zone = trigger.time_zone.as_deref().unwrap_or("UTC");
        let note = if trigger.suspend { "suspended" } else { zone };
        (&trigger.function_name, format!("on the schedule \"{}\" ({note})", trigger.schedule))
    });
    let mut lines: Vec<_> = functions.chain(routes).chain(schedules).collect();
    lines.sort_by_key(|(name, _)| *name);
    lines.into_iter().map(|(name, way)| format!("function/{name}  {way}")).collect()
}

fn locate(Model { namespace, name, predictors, .. }: &Model, address: SocketAddr) -> String {
    let protocol = predictors.first().map(|it| it.graph.protocol).unwrap_or_default();
    let path = prediction_path(protocol);
    format!("seldondeployment/{name}  http://{address}/seldon/{namespace}/{name}{path}")
}

fn function_log(name: &str) -> Log {
    let name = name.to_owned();
    Log::new(move |line| match line {
        Line::Printed { text, .. } => output::relay(format_args!("{name} | {text}")),
        Line::Progress(text) => output::progress(format_args!("{name}: {text}")),
        Line::Warning(text) => output::warning(format_args!("{name}: {text}")),
    })
}

/// A bare port, with or without its colon, stays on loopback.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port =
        text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
    let address = port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    address
        .or_else(|_| text.parse())
        .map_err(|_| "write an IP address and a port, such as 0.0.0.0:8080".to_owned())
}
