//! A `candor run` of a project in a temporary folder.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Generous, since nothing that passes waits for it.
const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Project(TempDir);

impl Project {
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let project = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| project.save(name, text));
        project
    }

    /// A function `f` whose handler is `main` in `file`. `settings` are more of its keys.
    pub(crate) fn function(file: &str, code: &str, settings: &str) -> Self {
        let (module, ending) = file.split_once('.').unwrap();
        let runtime = if ending == "py" { "python3" } else { "nodejs" };
        let manifest = format!(
            "service: test\nprovider: {{name: kubeless, runtime: {runtime}}}\n\
             functions:\n  f: {{handler: {module}.main, {settings}}}\n"
        );
        Self::new(&[("serverless.yml", &manifest), (file, code)])
    }

    pub(crate) fn save(&self, name: &str, text: &str) {
        let file = self.0.path().join("project").join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(self.scratch("saving"), text).unwrap();
        fs::rename(self.scratch("saving"), file).unwrap();
    }

    /// A path outside the project, which handlers find under `$SCRATCH`.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self) -> Command {
        self.command_through(&[])
    }

    /// `wrapper` is a program with its arguments, which is to run the rest.
    pub(crate) fn command_through(&self, wrapper: &[&str]) -> Command {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_candor")]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command.args(["run", "project", "--listen", "127.0.0.1:0"]).current_dir(self.0.path());
        command
            .env("SCRATCH", self.0.path())
            .env("TMPDIR", self.0.path())
            .env("CANDOR_CACHE_DIR", self.scratch("cache"));
        command
    }

    /// The exit code and stderr of a run that does not start.
    pub(crate) fn fail(&self) -> (i32, String) {
        let output = self.command().output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    pub(crate) fn serve(self) -> Server {
        let log = fs::File::create(self.scratch("log")).unwrap();
        self.serve_logging_to(log.into())
    }

    pub(crate) fn serve_logging_to(self, log: Stdio) -> Server {
        let command = self.command();
        self.launch(command, log)
    }

    /// Serves by a [`Self::command`] that has been added to.
    pub(crate) fn serve_by(self, command: Command) -> Server {
        let log = fs::File::create(self.scratch("log")).unwrap();
        self.launch(command, log.into())
    }

    fn launch(self, mut command: Command, log: Stdio) -> Server {
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        // The pipe closes after one line, as it does for `candor run | head -1`.
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let mut server = Server::new(self, child);
        let line = line.unwrap_or_else(|| panic!("it did not start:\n{}", server.log())).unwrap();
        server.address = line.split('/').nth(3).unwrap().to_owned();
        server
    }
}

pub(crate) struct Server {
    pub(crate) project: Project,
    pub(crate) child: Child,
    pub(crate) address: String,
    agent: ureq::Agent,
}

pub(crate) struct Answer(ureq::http::Response<String>);

impl Answer {
    pub(crate) fn parts(&self) -> (u16, &str) {
        (self.0.status().as_u16(), self.0.body())
    }

    pub(crate) fn ok(&self) -> String {
        assert_eq!(self.parts().0, 200, "{}", self.0.body());
        self.0.body().clone()
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.0.headers().get(name).map_or("", |value| value.to_str().unwrap())
    }
}

impl Server {
    pub(crate) fn new(project: Project, child: Child) -> Self {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let agent = config.timeout_global(Some(PATIENCE)).build().into();
        Self { project, child, address: String::new(), agent }
    }

    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Answer {
        let mut request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = self.agent.run(request.body(body).unwrap());
        let (parts, mut body) =
            response.unwrap_or_else(|error| panic!("{error}\n{}", self.log())).into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_string().unwrap();
        Answer(ureq::http::Response::from_parts(parts, body))
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.request("GET", path, &[], "")
    }

    /// Calls the function `f` with a text.
    pub(crate) fn call(&self, text: &str) -> Answer {
        self.request("POST", "/functions/f", &[], text)
    }

    pub(crate) fn call_json(&self, json: &str) -> Answer {
        self.request("POST", "/functions/f", &[("content-type", "application/json")], json)
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.project.scratch("log")).unwrap_or_default()
    }

    pub(crate) fn await_log(&self, text: &str) {
        self.wait_until(text, || self.log().contains(text));
    }

    pub(crate) fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            assert!(Instant::now() < deadline, "gave up waiting for {what}\n{}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A zombie that nobody has collected yet counts as gone.
pub(crate) fn is_running(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    !matches!(state.trim_ascii().first(), None | Some(b'Z'))
}
