//! Mirrors, and the registries and peers that tests set up around them.

mod http;
mod registry;

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use candor_registry::Digest;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) use self::http::{Answer, Asked, Server, ask, reply};
pub(crate) use self::registry::Registry;

/// Generous, since nothing that passes waits for it.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub(crate) fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// On a host that nothing else uses, so the port stays free.
pub(crate) fn free_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(256);
    let [.., high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let host = [127, 1 + (std::process::id() % 250) as u8, high, low];
    TcpListener::bind(SocketAddr::from((host, 0))).unwrap().local_addr().unwrap()
}

#[derive(Clone)]
pub(crate) struct Blob {
    pub(crate) bytes: Vec<u8>,
    pub(crate) digest: Digest,
}

impl Blob {
    pub(crate) fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { digest: Digest::of(&bytes), bytes }
    }

    /// The same for the same size, and with no short period that would hide a wrong offset.
    pub(crate) fn of_size(size: usize) -> Self {
        let page: Vec<_> = (0..10_007).map(|n: usize| ((n * n + size) % 251) as u8).collect();
        Self::new(&page.repeat(size / page.len() + 1)[..size])
    }

    pub(crate) fn path(&self) -> String {
        format!("/v2/app/blobs/{}", self.digest)
    }

    /// Free addresses, in the order in which they relay this blob.
    pub(crate) fn chain<const N: usize>(&self) -> [SocketAddr; N] {
        let mut nodes = std::array::from_fn(|_| free_address());
        nodes.sort_by_key(|node| Digest::of(format!("{} {node}", self.digest).as_bytes()));
        nodes
    }
}

pub(crate) struct Mirror {
    pub(crate) address: SocketAddr,
    command: Command,
    child: Child,
    folder: TempDir,
}

impl Mirror {
    pub(crate) fn alone(registry: &Registry, flags: &str) -> Self {
        Self::start(free_address(), registry, &[], flags)
    }

    pub(crate) fn start(
        address: SocketAddr,
        registry: &Registry,
        peers: &[SocketAddr],
        flags: &str,
    ) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_candor"));
        command
            .env_clear()
            .args(["mirror", "--upstream", &registry.upstream()])
            .args(flags.split_whitespace());
        command.args(peers.iter().map(|peer| format!("--peer={peer}")));
        Self::run(address, command)
    }

    /// `command` lacks only `--listen` and `--store`, which is `store` in its working folder.
    pub(crate) fn run(address: SocketAddr, mut command: Command) -> Self {
        let folder = TempDir::new().unwrap();
        command.args(["--listen", &address.to_string(), "--store", "store"]).current_dir(&folder);
        command.stderr(fs::File::create(folder.path().join("log")).unwrap());
        let mirror = Self { address, child: command.spawn().unwrap(), command, folder };
        until("the mirror to listen", || mirror.log().contains("listening"));
        mirror
    }

    /// With SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let starts = self.log().matches("listening").count();
        self.child = self.command.spawn().unwrap();
        until("the mirror to listen again", || self.log().matches("listening").count() > starts);
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        ask(self.address, "GET", path, &[])
    }

    #[track_caller]
    pub(crate) fn pulls(&self, blob: &Blob) {
        self.get(&blob.path()).is(blob);
    }

    pub(crate) fn progress(&self) -> Value {
        serde_json::from_str::<Value>(&self.get("/pulls").text()).unwrap()["pulls"].take()
    }

    /// By its name and labels after `candor_mirror_`.
    pub(crate) fn metric(&self, series: &str) -> usize {
        let (text, start) = (self.get("/metrics").text(), format!("candor_mirror_{series} "));
        text.lines()
            .find_map(|line| line.strip_prefix(&start))
            .map_or(0, |value| value.parse().unwrap())
    }

    pub(crate) fn received(&self, source: &str) -> usize {
        self.metric(&format!("received_bytes_total{{source=\"{source}\"}}"))
    }

    pub(crate) fn store(&self, part: &str) -> PathBuf {
        self.folder.path().join("store").join(part)
    }

    pub(crate) fn holds(&self, blob: &Blob) -> bool {
        self.store("blobs").join(blob.digest.hex()).exists()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// The peak of its resident memory, in bytes.
    pub(crate) fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }
}

impl Drop for Mirror {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failure")]
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.address, self.log());
        }
    }
}
