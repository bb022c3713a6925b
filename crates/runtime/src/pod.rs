//! One function on a port of its own, as its pod serves it.

mod access;
mod outcomes;
mod reporter;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use candor_api::FunctionSpec;
use candor_api::calls::TRIGGER_HEADER;
use candor_provision::{Dependencies, Interpreter, cache_dir, install};
use http::Method;
use tokio::net::TcpListener;

use self::access::AccessLog;
pub use self::reporter::Reporting;
use self::reporter::{Probe, Reporter};
use crate::function::{Function, Launch, Mount, StartError};
use crate::linger::Serving;
use crate::log::Log;
use crate::metrics::Metrics;
use crate::server::{self, Request, Responder, Response};

/// Holds settings for the installer alone, which may be credentials.
pub const INSTALLER_VARIABLE: &str = "CANDOR_INSTALLER_ENV";

/// A function whose code is on disk, and whose variables are in our own environment.
pub struct Pod {
    pub spec: FunctionSpec,
    pub code: PathBuf,
    pub installer_env: Vec<(String, String)>,
    pub log: Log,
}

/// A function that has been imported.
pub struct Started {
    front: Arc<Front>,
    log: Log,
}

impl Pod {
    /// Installs what the code needs and the cache lacks.
    pub async fn install(&self) -> Result<(Interpreter, Dependencies), StartError> {
        let report = |notice| self.log.notice(notice);
        let interpreter = Interpreter::find(&self.spec.runtime(), &report).await?;
        let dependencies =
            install(&interpreter, &self.code, &self.installer_env, &cache_dir(), &report).await?;
        Ok((interpreter, dependencies))
    }

    pub async fn start(self, reporting: Option<Reporting>) -> Result<Started, StartError> {
        let (interpreter, dependencies) = self.install().await?;
        // The cache is the one folder that is sure to be writable.
        let cache = std::path::absolute(cache_dir())?;
        std::fs::create_dir_all(&cache)?;
        let launch = Launch {
            spec: &self.spec,
            env: Vec::new(),
            code: self.code,
            interpreter,
            python_path: dependencies.python_path().to_vec(),
            scratch: tempfile::tempdir_in(cache.canonicalize()?)?,
        };
        let function = launch.start(Metrics::new(), Vec::new(), &self.log).await?;
        let reporter = reporting.and_then(|reporting| {
            let warn = |error| self.log.warning(format!("cannot report failing calls: {error}"));
            Reporter::start(reporting, &self.log).map_err(warn).ok()
        });
        let front =
            Arc::new(Front { function, access: AccessLog::new(self.log.clone()), reporter });
        Ok(Started { front, log: self.log })
    }
}

impl Started {
    /// Serves until `linger` after `stop`, since proxies learn late that a pod is leaving, and
    /// then until the last call has its answer.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()>,
        linger: Duration,
    ) {
        let Self { front, log } = self;
        let ended = front.function.ended();
        Serving { listeners: vec![listener], stop, linger, log }.run(front).await;
        ended.await;
    }
}

/// Listens on every address, of IPv6 too where the machine has it.
pub fn listen_everywhere(port: u16) -> io::Result<(TcpListener, SocketAddr)> {
    server::listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Err(error),
        _ => server::listen((Ipv4Addr::UNSPECIFIED, port).into()),
    })
}

struct Front {
    function: Function,
    access: AccessLog,
    reporter: Option<Arc<Reporter>>,
}

impl Front {
    async fn answer(&self, request: Request, peer: &str) -> Response {
        self.function.respond(request, Mount::ROOT, &self.function.own_origins(), peer).await
    }

    async fn call(&self, request: Request, peer: &str) -> Response {
        let entry = self.access.begin(&request, peer);
        // The front answers a browser's preflight itself, which says nothing of the handler.
        let reporter = self.reporter.as_ref().filter(|_| request.method() != Method::OPTIONS);
        let trigger = request.headers().get(TRIGGER_HEADER).cloned();
        let mut response = self.answer(request, peer).await;
        entry.end(&response);
        if let Some(reporter) = reporter {
            reporter.note(&mut response, trigger.as_ref());
        }
        response
    }

    async fn probe(&self, request: Request, peer: &str) -> Response {
        self.access.catch_up();
        let probe = Probe::of(request.headers());
        let response = self.answer(request, peer).await;
        let reporter = self.reporter.as_ref().filter(|_| response.status().is_success());
        reporter
            .zip(probe)
            .and_then(|(it, probe)| it.answer_probe(&probe, peer))
            .unwrap_or(response)
    }
}

impl Responder for Front {
    async fn respond(&self, request: Request, peer: &str) -> Response {
        match Self::ROUTES.is_call(request.method().as_str(), request.uri().path()) {
            true => self.call(request, peer).await,
            false => Box::pin(self.probe(request, peer)).await,
        }
    }
}
