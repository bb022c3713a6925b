//! One function on a port of its own, as its pod serves it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use candor_api::FunctionSpec;
use candor_provision::{Dependencies, Interpreter, cache_dir, install};
use jiff::Timestamp;
use tokio::net::TcpListener;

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

    pub async fn start(self) -> Result<Started, StartError> {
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
        let front =
            Arc::new(Front { function, log: self.log.clone(), last_stamp: AtomicI64::new(0) });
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
    log: Log,
    /// The second in which a call last arrived.
    last_stamp: AtomicI64,
}

impl Front {
    /// Dates what handlers print next, once a second at most. The Serverless plugin's
    /// `logs --startTime` looks for this form of time, which Kubeless's access log had.
    fn stamp_log(&self) {
        let now = Timestamp::now();
        if self.last_stamp.swap(now.as_second(), Ordering::Relaxed) != now.as_second() {
            self.log.progress(now.strftime("[%d/%b/%Y:%H:%M:%S +0000] called").to_string());
        }
    }
}

impl Responder for Front {
    async fn respond(&self, request: Request, peer: &str) -> Response {
        if Self::ROUTES.is_call(request.method().as_str(), request.uri().path()) {
            self.stamp_log();
        }
        self.function.respond(request, Mount::ROOT, &self.function.own_origins(), peer).await
    }
}
