//! What every cluster test uses. A test starts with `Namespace::new()`.

mod namespace;
#[path = "../../../../provision/tests/provision/support.rs"]
#[expect(dead_code, reason = "the installers' own tests use the rest")]
pub(crate) mod packages;

use std::fmt::{self, Debug};
use std::io::{Seek, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

pub(crate) use self::namespace::Namespace;

const PATIENCE: Duration = Duration::from_secs(120);

/// The variable `CANDOR_TEST_<name>`.
pub(crate) fn setting(name: &str) -> String {
    let name = format!("CANDOR_TEST_{name}");
    env::var(&name).unwrap_or_else(|_| panic!("{name} is not set: see lab/README.md"))
}

pub(crate) fn binary() -> String {
    env::var("CANDOR_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_candor").into())
}

/// One JSON line for every write to the API.
pub(crate) fn audit_log() -> PathBuf {
    setting("AUDIT_LOG").into()
}

/// Kills the API server, and returns once it is back. Needs `Namespace::exclusive`.
pub(crate) fn restart_api() {
    run(Command::new(setting("LAB")).arg("restart-api")).ok();
}

/// The pip and npm index that the cluster is set to use. It also serves any file `put` in it.
///
/// It starts with the wheel `greeting` and the npm package `greeting`. A wheel's
/// module has `VALUE = 'NAME'`, and an npm package exports its name.
pub(crate) fn index() -> &'static packages::Server {
    static INDEX: LazyLock<packages::Server> = LazyLock::new(|| {
        let index = packages::Server::start_on(&setting("HOST"));
        index.publish_wheel("greeting", "1.0.0", "");
        index.publish_tarball("greeting");
        index
    });
    &INDEX
}

/// The host and port of the registry that also answers for Docker Hub.
pub(crate) fn registry_host() -> String {
    setting("REGISTRY").split('/').next().unwrap().to_owned()
}

/// A registry that the operator may ask, and that never answers.
pub(crate) fn silent_registry() -> SocketAddr {
    static LISTENER: LazyLock<TcpListener> =
        LazyLock::new(|| TcpListener::bind((setting("HOST"), 0)).unwrap());
    LISTENER.local_addr().unwrap()
}

/// The arguments with which the suite installs Candor.
pub(crate) fn install_arguments() -> Vec<String> {
    let (registry, index) = (setting("REGISTRY"), &index().url);
    let private = env::var("CANDOR_TEST_PRIVATE_REGISTRY").ok();
    let hosts = [registry_host(), silent_registry().to_string()].into_iter().chain(private);
    let allowed = hosts.map(|host| format!("http://{host}")).collect::<Vec<_>>().join(",");
    let line = format!(
        "install --registry {registry} --plain-http --pip-index-url {index} --npm-registry {index} \
         --set runtime-image.python=python:3.12-slim --set runtime-image.nodejs=node:22-slim \
         --set allowed-registries={allowed} --set image-poll-seconds=1 \
         --unset pull-secret"
    );
    line.split(' ').map(String::from).collect()
}

/// How a command ended.
pub(crate) struct Ran {
    command: String,
    /// None if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    /// Asserts success, and gives stdout without the space around it.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout.trim().into()
    }

    /// Asserts the exit code, and that stderr holds each of `words`.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "stderr lacks {word:?}: {self:?}");
        }
        self
    }
}

impl Debug for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        write!(f, "`{command}` ended with {code:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

pub(crate) fn run(command: &mut Command) -> Ran {
    run_with_input(command, "")
}

pub(crate) fn run_with_input(command: &mut Command, input: &str) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("{line}: {error}"));
    Ran {
        command: line,
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// Retries until `attempt` gives `Ok`. Its `Err` describes the state, and the last one is printed.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(state) if started.elapsed() > PATIENCE => {
                panic!("waited {PATIENCE:?} for {what}. The last state:\n{state}")
            }
            Err(_) => thread::sleep(Duration::from_millis(300)),
        }
    }
}
