//! Types a page's commands into a shell, as its reader would, and checks the output that it shows.
//!
//! Both suites use this. `cli` runs a page up to its first command for a cluster, and `cluster`
//! runs the rest, so no command goes untried.

pub(crate) mod page;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use self::page::{Step, has_lines, repository};

const PATIENCE: Duration = Duration::from_secs(120);
/// Where the pages say that `candor run` listens. It gets a free port instead.
const USUAL_ADDRESS: &str = "127.0.0.1:8080";

pub(crate) struct Reader {
    /// The working directory, with a copy of `examples`.
    pub(crate) folder: TempDir,
    /// Each text of the page, and what is typed or expected in its place.
    stand_ins: Vec<(String, String)>,
    kubeconfig: PathBuf,
    server: Option<Server>,
}

struct Server {
    process: Child,
    address: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Reader {
    pub(crate) fn new(binary: &str, kubeconfig: &Path, stand_ins: Vec<(String, String)>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(repository().join("examples")).arg(folder.path());
        assert!(copy.status().unwrap().success());
        fs::create_dir(folder.path().join("bin")).unwrap();
        symlink(binary, folder.path().join("bin/candor")).unwrap();
        // Without a terminal, curl would mix its progress into the answer.
        fs::write(folder.path().join(".curlrc"), "silent\nshow-error\nnoproxy = *\n").unwrap();
        Self { folder, stand_ins, kubeconfig: kubeconfig.into(), server: None }
    }

    pub(crate) fn follow(&mut self, step: &Step) {
        let line = self.adapted(&step.command);
        let line = line.replace("cargo run --", "candor");
        let is_variable = |word: &&str| word.contains('=');
        let words: Vec<_> = line.split_whitespace().skip_while(is_variable).collect();
        match words[..] {
            [] => self.await_server(step),
            ["candor", "run", ..] => {
                self.serve(&line);
                self.await_server(step);
            }
            // These only look, and what they show may take a moment to come.
            ["candor", "logs" | "why", ..] => patiently(|| self.run(&line, step)),
            ["candor" | "curl" | "echo" | "kubectl", ..] => {
                assert!(words[0] != "curl" || step.command.contains(USUAL_ADDRESS), "{line}");
                self.run(&line, step).unwrap_or_else(|failure| panic!("{failure}"));
            }
            _ => panic!("no test knows how to run `{line}`"),
        }
    }

    fn adapted(&self, text: &str) -> String {
        let address = self.server.as_ref().map_or(USUAL_ADDRESS, |server| &server.address);
        let text = text.replace(USUAL_ADDRESS, address);
        self.stand_ins.iter().fold(text, |text, (written, used)| text.replace(written, used))
    }

    fn check(&self, output: &str, step: &Step) -> Result<(), String> {
        let shown: Vec<_> = step.shown.iter().map(|line| self.adapted(line)).collect();
        let (command, lines) = (&step.command, shown.join("\n"));
        let failure = || format!("`{command}` should print:\n{lines}\n--- It printed:\n{output}");
        has_lines(output, &shown).then_some(()).ok_or_else(failure)
    }

    /// A shell that sees none of the user's own clusters, credentials or caches.
    fn shell(&self, line: &str, log: &str) -> Command {
        let home = self.folder.path();
        let log = File::create(home.join(log)).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(home).stdin(Stdio::null());
        shell.stdout(log.try_clone().unwrap()).stderr(log);
        shell.env("PATH", format!("{}/bin:{}", home.display(), env::var("PATH").unwrap()));
        shell.env("KUBECONFIG", &self.kubeconfig).env("CANDOR_CACHE_DIR", home.join("cache"));
        shell.envs(["CURL_HOME", "DOCKER_CONFIG", "TMPDIR"].map(|name| (name, home)));
        shell
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn run(&self, line: &str, step: &Step) -> Result<(), String> {
        let code = self.shell(line, "command.log").status().unwrap().code();
        let output = self.log("command.log");
        let expected = i32::from(step.shown.iter().any(|line| line.contains(" is stuck: ")));
        if code != Some(expected) {
            return Err(format!("`{line}` ended with {code:?}, not {expected}:\n{output}"));
        }
        self.check(&output, step)
    }

    /// Starts `candor run` in place of the last one.
    fn serve(&mut self, line: &str) {
        self.server = None;
        let exec = format!("exec env {line} --listen 127.0.0.1:0");
        let process = self.shell(&exec, "server.log").spawn().unwrap();
        let mut server = Server { process, address: String::new() };
        server.address = patiently(|| {
            let log = self.log("server.log");
            assert_eq!(server.process.try_wait().unwrap(), None, "`{line}` ended:\n{log}");
            let address = log.split_once("  http://").and_then(|(_, url)| url.split_once('/'));
            address.map(|(address, _)| address.to_owned()).ok_or_else(|| log.clone())
        });
        self.server = Some(server);
    }

    fn await_server(&self, step: &Step) {
        patiently(|| self.check(&self.log("server.log"), step));
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(state) => assert!(Instant::now() < deadline, "waited {PATIENCE:?}: {state}"),
        }
        thread::sleep(Duration::from_millis(200));
    }
}
