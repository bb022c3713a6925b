//! `candor node`: the three containers that `install --mirror` runs on each node.
//!
//! `prepare` and `keep` are root, and change containerd's files. `mirror` faces the network, and
//! can touch only its store.

mod containerd;
mod disk;
mod hosts;
mod peers;
mod progress;
mod routes;
mod serve;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use candor_api::{Code, LastWords};
use candor_registry::Upstream;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use self::disk::Disk;
use self::routes::Routes;
use crate::failure::Failure;
use crate::output;
use crate::signals::Signals;

/// The name of the mirror's namespace, and of all its objects.
pub(super) const NAME: &str = "candor-mirror";
/// Where the containers find their volumes.
pub(super) const HOST: &str = "/host";
pub(super) const SHARED: &str = "/shared";
pub(super) const STORE: &str = "/store";

const HANDOVER: &str = "handover.json";
const RECHECK: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub(crate) enum Node {
    /// Check containerd's configuration, and point it at the mirror
    Prepare(Prepare),
    /// Keep it pointed there, and restore it on the way out
    Keep,
    /// Serve images, with peers from Kubernetes
    Mirror(serve::Serve),
}

#[derive(clap::Args)]
pub(crate) struct Prepare {
    #[arg(long)]
    containerd_config: PathBuf,

    #[arg(long)]
    port: u16,

    #[arg(long, env = "NODE_NAME")]
    node: String,

    /// NAME or NAME=URL. With none, the node is restored
    upstreams: Vec<String>,
}

/// What `prepare` found out, for the containers that follow it.
#[derive(Deserialize, Serialize)]
struct Handover {
    routes: Routes,
    /// Each with its URL.
    upstreams: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{summary}\n  hint: {fix}")]
struct Fault {
    summary: String,
    fix: String,
}

impl Node {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        let disk = Disk { root: HOST.into() };
        match self {
            Self::Prepare(prepare) => {
                prepare.run(&disk).map_err(|fault| fault.leave(&prepare.node))
            }
            Self::Keep => keep(&disk, &Handover::read()?.routes).await,
            Self::Mirror(serve) => serve.run(&Handover::read()?.upstreams).await,
        }
    }
}

impl Prepare {
    fn run(&self, disk: &Disk) -> Result<(), Fault> {
        let handover = self.plan(disk)?;
        enact(disk, &handover.routes)?;
        let file = Path::new(SHARED).join(HANDOVER);
        fs::write(&file, json!(handover).to_string()).map_err(|error| {
            Fault::new(format!("cannot write {}: {error}", file.display()), "delete the pod")
        })
    }

    fn plan(&self, disk: &Disk) -> Result<Handover, Fault> {
        let config = &self.containerd_config;
        let mut routes = Routes {
            home: config.parent().unwrap_or(config).to_owned(),
            folders: Vec::new(),
            registries: Vec::new(),
            mirror: format!("http://127.0.0.1:{}", self.port),
        };
        // Restoring must work whatever has become of the configuration.
        if !self.upstreams.is_empty() {
            routes.folders = containerd::hosts_folders(disk, config)?;
        }
        let mut upstreams = Vec::new();
        for text in &self.upstreams {
            let upstream = located(disk, &routes, text)?;
            routes.registries.push(upstream.name().to_owned());
            upstreams.push(upstream.to_string());
        }
        Ok(Handover { routes, upstreams })
    }
}

/// A bare name is fetched from where containerd would fetch it, so that no proxy is bypassed.
fn located(disk: &Disk, routes: &Routes, text: &str) -> Result<Upstream, Fault> {
    let fix = "name each registry to mirror, and its URL, with --mirror-upstream NAME=URL";
    let given = text.parse::<Upstream>().map_err(|error| Fault::new(error.to_string(), fix))?;
    let name = given.name();
    match routes.source(disk, name)?.filter(|_| !text.contains('=')) {
        None => Ok(given),
        Some(url) => format!("{name}={url}").parse().map_err(|_| {
            Fault::new(format!("the node pulls {name} from a URL with a path or a password"), fix)
        }),
    }
}

/// Whatever manages the node may rewrite its files at any time.
async fn keep(disk: &Disk, routes: &Routes) -> Result<(), Failure> {
    let mut signals = Signals::listen()?;
    if routes.registries.is_empty() {
        signals.next().await;
        return Ok(());
    }
    loop {
        if let Err(fault) = enact(disk, routes) {
            output::warning(fault);
        }
        if timeout(RECHECK, signals.next()).await.is_ok() {
            return enact(disk, &routes.withdrawn()).map_err(Failure::unable);
        }
    }
}

fn enact(disk: &Disk, routes: &Routes) -> Result<(), Fault> {
    for file in routes.enact(disk)? {
        output::progress(format!("changed {}", file.display()));
    }
    Ok(())
}

impl Handover {
    fn read() -> Result<Self, Failure> {
        let file = Path::new(SHARED).join(HANDOVER);
        let read = || Ok::<Self, std::io::Error>(serde_json::from_slice(&fs::read(&file)?)?);
        read().map_err(|error| {
            Failure::unable(format!(
                "cannot read {}: {error}\n  hint: this runs only in the pods of `candor install --mirror`",
                file.display()
            ))
        })
    }
}

impl Fault {
    fn new(summary: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { summary: summary.into(), fix: fix.into() }
    }

    /// Leaves it as the container's last words, which `install` and `why` quote.
    fn leave(self, node: &str) -> Failure {
        let failure = Failure::unable(&self);
        let Self { summary, fix } = self;
        let evidence = vec![format!("on the node {node}")];
        let words = LastWords { code: Code::InitFailed, summary, evidence, fix };
        if let Err(error) = fs::write("/dev/termination-log", words.to_string()) {
            output::warning(format!("cannot write the termination message: {error}"));
        }
        failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_alone_is_fetched_from_where_the_node_fetched_it() {
        let (_root, disk) = Disk::with(&[
            ("/c/config.toml", "plugins.cri.registry.config_path = '/c/d'"),
            ("/c/d/docker.io/hosts.toml", "[host.'http://proxy:5000/v2']"),
            ("/c/d/quay.io/hosts.toml", "server = 'https://harbor/v2/quay'"),
        ]);
        for (given, expected) in [
            ("docker.io", Ok("docker.io=http://proxy:5000")),
            ("docker.io=https://other", Ok("docker.io=https://other")),
            ("ghcr.io", Ok("ghcr.io=https://ghcr.io")),
            ("quay.io", Err("the node pulls quay.io from a URL with a path or a password")),
        ] {
            let (containerd_config, upstreams) = ("/c/config.toml".into(), vec![given.into()]);
            let planned =
                Prepare { containerd_config, port: 1, node: String::new(), upstreams }.plan(&disk);
            let planned = planned.map(|it| it.upstreams.concat()).map_err(|fault| fault.summary);
            assert_eq!(planned, expected.map(String::from).map_err(String::from));
        }
    }
}
