//! `candor pod`, with folders in place of a pod's volumes.

#![cfg(test)]

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Command;

use candor_api::{Code, FunctionSpec, LastWords};
use rustix::process::Signal;

use crate::run::server::{Project, Server};

const CANDOR: &str = env!("CARGO_BIN_EXE_candor");

struct Pod {
    volumes: Project,
    spec: FunctionSpec,
}

impl Pod {
    fn new(function: &str, deps: Option<&str>) -> Self {
        let volumes = Project::new(&[("function", function)]);
        deps.inspect(|deps| volumes.save("deps", deps));
        fs::create_dir(volumes.scratch("run")).unwrap();
        let spec = FunctionSpec {
            handler: "app.main".into(),
            runtime: "python3".into(),
            function: function.into(),
            deps: deps.map(Into::into),
            ..Default::default()
        };
        Self { volumes, spec }
    }

    /// As in a pod, the steps after `prepare` run its copy of the binary.
    fn step(&self, arguments: &[&str]) -> Command {
        let copy = self.volumes.scratch("run/candor");
        let mut command = Command::new(if copy.exists() { copy } else { CANDOR.into() });
        command.arg("pod").args(arguments).args(["--termination-log", "words"]);
        command.current_dir(self.volumes.scratch(""));
        command.envs(self.spec.contract(0, self.volumes.scratch("code")));
        command.env("CANDOR_CACHE_DIR", self.volumes.scratch("run/cache"));
        command
    }

    fn prepare(&self, revision: &str) -> Command {
        let mut command = self.step(&["prepare", "--content-type", "text", "--revision", revision]);
        command.args(["--source-dir", "project", "--run-dir", "run"]);
        command
    }

    fn prepared(self) -> Self {
        let output = self.prepare(&self.spec.revision()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        self
    }

    fn last_words(&self, command: &mut Command) -> LastWords {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        fs::read_to_string(self.volumes.scratch("words")).unwrap().parse().unwrap()
    }

    fn serve(self, linger: &str) -> Server {
        self.serve_with(linger, &[])
    }

    fn serve_with(self, linger: &str, variables: &[(&str, &str)]) -> Server {
        let file = |name| File::create(self.volumes.scratch(name)).unwrap();
        let mut command = self.step(&["serve", "--linger", linger]);
        command.envs(variables.iter().copied());
        command.env("CANDOR_INSTALLER_ENV", "{}").stdout(file("prints")).stderr(file("log"));
        let mut server = Server::new(self.volumes, command.spawn().unwrap());
        server.await_log("serving on port");
        server.address = format!("127.0.0.1:{}", server.log().split_whitespace().last().unwrap());
        server
    }
}

#[test]
fn a_prepared_function_serves_at_the_root_until_it_has_lingered() {
    let code = r#"
import os
def main(event, context):
    os.write(1, b"\x1b[1m\xff" + os.getcwd().encode() + b"/x\r\n")
    return event["extensions"]["request"].path + os.environ.get("CANDOR_INSTALLER_ENV", "")
"#;
    let pod = Pod::new(code, Some("# nothing")).prepared();
    assert!(pod.step(&["install"]).status().unwrap().success());
    let mut server = pod.serve("3");
    let answer = server.get("/a");
    assert_eq!((answer.parts(), answer.header("connection")), ((200, "/a"), ""));
    assert!(server.get("/metrics").ok().contains(r#"function_calls_total{method="GET"} 1"#));
    server.await_log(" +0000] called\n");
    let path = server.project.scratch("code/x");
    let printed = [b"\x1b[1m\xff", path.as_os_str().as_encoded_bytes(), b"\r\n"].concat();
    let prints = server.project.scratch("prints");
    server.wait_until("the print", || fs::read(&prints).unwrap() == printed);
    if TcpListener::bind("[::1]:0").is_ok() {
        server.address = server.address.replace("127.0.0.1", "[::1]");
        assert_eq!(server.get("/healthz").ok(), "OK");
    }

    server.signal(Signal::TERM);
    server.await_log("stopping in");
    assert_eq!(server.get("/healthz").parts().0, 503);
    let answer = server.get("/late");
    assert_eq!((answer.parts(), answer.header("connection")), ((200, "/late"), "close"));
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
}

const PROBE: (&str, &str) = ("user-agent", "kube-probe/1.34");

/// Asks as a kubelet does, and gives the answer at which its redirects end.
fn probe(server: &Server) -> (u16, String) {
    let ask = |url: &str| {
        let config = ureq::Agent::config_builder().max_redirects(0).proxy(None).build();
        ureq::Agent::from(config).get(url).header(PROBE.0, PROBE.1).call().unwrap()
    };
    let mut answer = ask(&format!("http://{}/healthz", server.address));
    if let Some(location) = answer.headers().get("location").cloned() {
        assert_eq!(answer.body_mut().read_to_string().unwrap(), "");
        answer = ask(location.to_str().unwrap());
    }
    (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap())
}

#[test]
fn failing_calls_are_logged_counted_and_told_to_the_kubelet_alone() {
    let python = "import os\ndef main(e, c):\n  assert e['data'], 'no ' + os.environ['DB']";
    let node = "exports.main = (e) => { if (e.data !== 'x') throw Error('no ' + process.env.DB) }";
    for (runtime, code, error) in [("python3", python, "AssertionError"), ("nodejs", node, "Error")]
    {
        let mut pod = Pod::new(code, None);
        pod.spec.runtime = runtime.into();
        let variables = [("CANDOR_NODE_IP", "127.0.0.1"), ("DB", "correct-horse")];
        let server = pod.prepared().serve_with("0", &variables);
        assert_eq!(probe(&server), (200, "OK".into()));
        assert_eq!(server.get("/a?token=hush").parts(), (500, "Internal Server Error"));
        assert_eq!(server.get("/healthz").ok(), "OK");
        let (status, report) = probe(&server);
        assert!(
            report.starts_with(&format!("every call fails\n> {error}: no REDACTED\n")),
            "{report}"
        );
        assert_eq!([status, probe(&server).0], [300, 200]);

        server.request("POST", "/", &[], "x").ok();
        assert_eq!(probe(&server), (300, "calls succeed".into()));
        let metrics = server.get("/metrics").ok();
        for code in [200, 500] {
            assert!(metrics.contains(&format!("function_responses_total{{code=\"{code}\"}} 1\n")));
        }
        server.await_log(" +0000] \"GET /a HTTP/1.1\" 500 21 ");
        assert!(!server.log().contains("hush") && !server.log().contains("healthz"));
    }
}

#[test]
fn a_probe_from_elsewhere_than_the_node_learns_no_error() {
    let pod = Pod::new("def main(e, c): os._exit(1)\nimport os", None).prepared();
    // The pod only compares this address with its callers'.
    let server = pod.serve_with("0", &[("CANDOR_NODE_IP", "127.0.0.2")]);
    assert_eq!(server.get("/").parts().0, 500);
    assert_eq!(probe(&server), (300, "every call fails".into()));
}

#[test]
fn stale_or_altered_code_is_not_prepared() {
    let pod = Pod::new("old", None);
    let words = pod.last_words(&mut pod.prepare("newer"));
    assert!(words.code == Code::InitFailed && words.summary.contains("is for newer"), "{words}");
    let checksum = candor_api::checksum(b"other");
    let words = pod.last_words(pod.prepare(&pod.spec.revision()).args(["--checksum", &checksum]));
    assert!(words.summary.contains("does not match its checksum"), "{words}");
    assert!(!pod.volumes.scratch("code/app.py").exists());
}

#[test]
fn a_failed_install_quotes_the_installer_which_has_its_own_settings() {
    let pod = Pod::new("", Some("${WANTED}==${VERSION}")).prepared();
    let settings = r#"{"PIP_NO_INDEX": "1", "WANTED": "absent", "VERSION": "1"}"#;
    let mut install = pod.step(&["install"]);
    let words = pod.last_words(install.env("CANDOR_INSTALLER_ENV", settings).env("VERSION", "2"));
    assert_eq!(words.code, Code::InitFailed);
    assert!(words.evidence[0].contains("absent==2"), "{words}");
}

#[test]
fn an_install_that_is_run_again_runs_nothing_that_the_function_left() {
    let pod = Pod::new("", Some("absent")).prepared();
    let install = || {
        let mut install = pod.step(&["install", "--once=finished"]);
        install.env("HOME", pod.volumes.scratch("home")).env("PIP_NO_INDEX", "1");
        install.output().unwrap().status.success()
    };
    let requirements = pod.volumes.scratch("code/requirements.txt");
    assert!(!install() && !install(), "a failure counts as no run");
    fs::write(&requirements, "").unwrap();
    assert!(install());

    let bait = pod.volumes.scratch("bait");
    std::os::unix::fs::symlink(&bait, pod.volumes.scratch("run/candor.partial")).unwrap();
    assert!(pod.prepare(&pod.spec.revision()).status().unwrap().success() && !bait.exists());
    assert_eq!(fs::read_to_string(requirements).unwrap(), "absent");
    assert!(install(), "pip ran again");
}

#[test]
fn a_failed_import_and_a_taken_port_are_named() {
    let pod = Pod::new("import absent", None).prepared();
    insta::assert_snapshot!(pod.last_words(&mut pod.step(&["serve"])), @r#"
    [ApplicationCrashed] the handler app.main cannot be loaded
    > ModuleNotFoundError: No module named 'absent'
    > Traceback (most recent call last):
    > File "app.py", line 1, in <module>
    > import absent
    fix: add the package that provides `absent` to requirements.txt, or correct the import
    "#);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let words = pod.last_words(pod.step(&["serve"]).env("FUNC_PORT", port));
    assert_eq!(words.code, Code::PortConflict);
}

#[test]
fn a_cron_call_succeeds_only_on_a_timely_2xx() {
    let code = r#"
import time
def main(event, context):
    asked = event["data"] or {}
    time.sleep(asked.get("sleep", 0))
    event["extensions"]["response"].status = asked.get("status", 200)
    return event["extensions"]["request"].method + " " + event["event-namespace"]
"#;
    let server = Pod::new(code, None).prepared().serve("0");
    let (job, url) = (Pod::new("", None), format!("http://{}", server.address));
    let call = |timeout, payload| {
        let mut command = job.step(&["call", &url, "--timeout", timeout]);
        command.env("CANDOR_PAYLOAD", payload);
        command
    };
    for (payload, method) in [("", "GET"), (r#"{"status": 201}"#, "POST")] {
        let output = call("60", payload).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout, format!("{method} cronjobtrigger.kubeless.io").as_bytes());
    }
    for (timeout, payload, expected) in [
        ("60", r#"{"status": 302}"#, "answered 302 Found"),
        ("0.2", r#"{"sleep": 60}"#, "no whole answer within 200ms"),
    ] {
        let words = job.last_words(&mut call(timeout, payload));
        assert!(words.summary.ends_with(expected), "{words}");
    }
}

#[test]
fn a_cron_call_is_not_repeated_for_a_redirect_that_leads_nowhere() {
    let nowhere = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let code = format!(
        "import bottle\ndef main(event, context):\n    bottle.redirect('http://{nowhere}/')\n"
    );
    let server = Pod::new(&code, None).prepared().serve("0");
    let (job, url) = (Pod::new("", None), format!("http://{}", server.address));
    let words = job.last_words(&mut job.step(&["call", &url, "--timeout", "60"]));
    assert!(words.summary.contains("refused"), "{words}");
    assert!(server.get("/metrics").ok().contains("function_calls_total{method=\"GET\"} 1\n"));
}
