use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use candor_provision::diagnosis::Cause;
use candor_provision::{Dependencies, InstallError, Interpreter, Notice, install, installed_pin};
use serde_json::json;

use crate::support::{Server, tar_gz, until, wheel};

struct Project {
    root: tempfile::TempDir,
    index: Server,
    interpreter: Interpreter,
    env: Vec<(String, String)>,
    notices: Mutex<Vec<Notice>>,
}

impl Project {
    async fn new(runtime: &str) -> Self {
        let (root, index) = (tempfile::tempdir().unwrap(), Server::start());
        let env = [
            ("PIP_INDEX_URL", index.url.as_str()),
            ("PIP_EXTRA_INDEX_URL", ""),
            ("PIP_FIND_LINKS", ""),
            ("PIP_CONFIG_FILE", "/dev/null"),
            ("PIP_NO_CACHE_DIR", "1"),
            ("PIP_RETRIES", "1"),
            ("NPM_REGISTRY", &index.url),
            ("npm_config_cache", root.path().join("npm").to_str().unwrap()),
            ("no_proxy", "127.0.0.1"),
        ]
        .map(|(name, value)| (name.into(), value.into()))
        .into();
        let interpreter = Interpreter::find(&runtime.parse().unwrap(), &drop).await.unwrap();
        Self { root, index, interpreter, env, notices: Mutex::default() }
    }

    fn code(&self) -> PathBuf {
        self.root.path().join("my code")
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.code().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    async fn install(&self) -> Result<Dependencies, InstallError> {
        let report = |notice| self.notices.lock().unwrap().push(notice);
        let cache = self.root.path().join("cache");
        install(&self.interpreter, &self.code(), &self.env, &cache, &report).await
    }

    fn installs(&self) -> usize {
        let is_start = |notice: &&Notice| matches!(notice, Notice::Progress(text) if text.starts_with("installing "));
        self.notices.lock().unwrap().iter().filter(is_start).count()
    }

    /// Installs, then runs a script of the code folder and returns what it prints.
    async fn run(&self, script: &str) -> String {
        let dependencies = self.install().await.map_err(|error| error.to_string()).unwrap();
        let output = Command::new(self.interpreter.path())
            .arg(self.code().join(script))
            .env("PYTHONPATH", std::env::join_paths(dependencies.python_path()).unwrap())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    async fn assert_fails(&self, cause: Cause, evidence: &str) {
        let error = self.install().await.unwrap_err();
        let message = error.to_string();
        assert_eq!(error.cause(), cause, "{message}");
        assert!(message.contains(evidence) && !message.contains("secret"), "{message}");
        assert!(error.is_workload_fault());
    }
}

#[tokio::test]
async fn a_missing_version_warns_once_and_a_retired_one_never() {
    let notices = Mutex::new(Vec::new());
    let report = |notice| notices.lock().unwrap().push(notice);
    for runtime in ["python3.99", "python3.99", "python2.7", "nodejs8"] {
        Interpreter::find(&runtime.parse().unwrap(), &report).await.unwrap();
    }
    let notices = notices.into_inner().unwrap();
    assert!(matches!(&notices[..], [Notice::Warning(text)] if text.contains("python3.99")));
}

#[tokio::test]
async fn pip_runs_once_for_each_content() {
    let project = Project::new("python").await;
    project.write("requirements.txt", "# nothing yet\n");
    assert!(project.install().await.unwrap().python_path().is_empty());

    project.index.publish_wheel("far", "1", "");
    project.write("app.py", "import far, near; print(far.VALUE, near.VALUE)");
    project.write("requirements.txt", "\u{feff}-r more/base.txt\r\n");
    project.write("more/base.txt", "far\n./near-1-py3-none-any.whl\n");
    project.write("near-1-py3-none-any.whl", wheel("near", "1", "", "old"));
    let (first, second) = tokio::join!(project.run("app.py"), project.run("app.py"));
    assert_eq!([first, second, project.run("app.py").await], ["far old"; 3]);
    assert_eq!(project.installs(), 1);

    project.write("near-1-py3-none-any.whl", wheel("near", "1", "", "new"));
    assert_eq!(project.run("app.py").await, "far new");
}

#[tokio::test]
async fn pip_failures_name_their_cause() {
    let project = Project::new("python").await;
    project.index.publish_wheel("far", "1", "");
    project.index.publish_wheel("picky", "1", "Requires-Dist: far>1\n");
    let backend = "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']";
    project.write("broken/pyproject.toml", backend);
    project.write("broken/b.py", "raise SystemExit('libfoo is missing')");
    let private = format!("far @ {}/private/far-1-py3-none-any.whl?key=secret", project.index.url);
    // A bound socket that does not listen refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let refusing = format!("-i http://me:secret@{}\nfar", closed.local_addr().unwrap());
    for (requirements, cause, evidence) in [
        ("far==2", Cause::NotFound, "from versions: 1"),
        ("far==1\npicky", Cause::Conflict, "far>1"),
        ("far=1", Cause::InvalidFile, "far=1"),
        ("./broken", Cause::Build, "libfoo is missing"),
        (&private, Cause::Auth, "401"),
        (&refusing, Cause::IndexUnreachable, "Retrying"),
    ] {
        project.write("requirements.txt", requirements);
        project.assert_fails(cause, evidence).await;
    }
}

#[tokio::test]
async fn npm_serves_es_modules_and_keeps_shipped_packages() {
    let project = Project::new("nodejs").await;
    project.index.publish_tarball("far");
    let package = json!({"dependencies": {"far": "1", "near": "file:lib"}});
    project.write("package.json", package.to_string());
    project.write("lib/package.json", r#"{"name": "near", "version": "1.0.0"}"#);
    project.write("lib/index.js", "module.exports = 'old'");
    project.write("app.mjs", "import a from 'far'; import b from 'near'; console.log(a, b)");
    assert_eq!([project.run("app.mjs").await, project.run("app.mjs").await], ["far old"; 2]);
    assert_eq!(project.installs(), 1);
    project.write("lib/index.js", "module.exports = 'new'");
    assert_eq!(project.run("app.mjs").await, "far new");

    fs::remove_file(project.code().join("node_modules")).unwrap();
    project.write("node_modules/far/index.js", "module.exports = 'shipped'");
    assert_eq!(project.run("app.mjs").await, "shipped new");
}

#[tokio::test]
async fn npm_failures_name_their_cause() {
    let project = Project::new("nodejs").await;
    project.index.publish_tarball("far");
    let script = json!({"postinstall": "echo libfoo is missing; exit 1"});
    project.index.publish_tarball_with("broken", json!({"scripts": script}));
    for (package, cause, evidence) in [
        (json!({"dependencies": {"far": "2"}}), Cause::NotFound, "version (far@2)\n"),
        (json!({"dependencies": {"@a/b": "1"}}), Cause::NotFound, "version (@a/b)\n"),
        (json!({"dependencies": {"private": "1"}}), Cause::Auth, "access (private)\n"),
        (json!({"dependencies": {"broken": "1"}}), Cause::Build, "build (broken)\n"),
        (json!({"dependencies": {"far": "1"}, "scripts": script}), Cause::Build, "libfoo"),
        (json!({"dependencies": {"a": "file:../a"}}), Cause::InvalidFile, "../a"),
        (json!({"dependencies": 3}), Cause::InvalidFile, "line 1"),
    ] {
        project.write("package.json", package.to_string());
        project.assert_fails(cause, evidence).await;
    }
}

/// Installs a package that needs `far`, and says whether that took the rules of npm 6.
async fn installs_far(project: &Project, mut package: serde_json::Value) -> bool {
    project.index.publish_tarball("far");
    package["dependencies"]["far"] = "1".into();
    project.write("package.json", package.to_string());
    project.write("app.js", "console.log(require('far'))");
    assert_eq!(project.run("app.js").await, "far", "{package}");
    let installs = project.installs();
    assert_eq!((project.run("app.js").await, project.installs()), ("far".into(), installs));
    let notices = std::mem::take(&mut *project.notices.lock().unwrap());
    notices.iter().any(|notice| matches!(notice, Notice::Warning(text) if text.contains("npm 6")))
}

#[tokio::test]
async fn npm_never_looks_for_development_packages() {
    let project = Project::new("nodejs").await;
    let tools = json!({"private": "1", "absent": "9", "far": "1", "outside": "file:../outside"});
    let local = json!({"name": "near", "version": "1.0.0", "devDependencies": tools});
    project.write("lib/package.json", local.to_string());
    let package = json!({
        "dependencies": {"near": "file:lib"},
        "optionalDependencies": [],
        "devDependencies": tools,
        "devEngines": {"runtime": {"name": "node", "version": "8"}},
        "engines": {"node": "8"},
    });
    assert!(!installs_far(&project, package).await);

    let pins = json!({"far": {"version": "1.0.0"}, "private": {"version": "1.0.0", "dev": true}});
    let lock = json!({"lockfileVersion": 1, "requires": true, "dependencies": pins});
    project.write("package-lock.json", lock.to_string());
    assert!(!installs_far(&project, json!({"devDependencies": {"private": "1"}})).await);
}

#[tokio::test]
async fn what_npm_6_installed_installs() {
    let project = Project::new("nodejs").await;
    project.index.publish_tarball_with("picky", json!({"peerDependencies": {"far": "2"}}));
    project.index.publish_tarball_with("lonely", json!({"peerDependencies": {"private": "1"}}));
    project.index.publish_tarball_with("old", json!({"engines": {"node": "8"}}));
    project.write(".npmrc", "engine-strict=true");
    for package in [
        json!({"dependencies": {"picky": "1", "lonely": "1"}}),
        json!({"dependencies": {"old": "1"}}),
        json!({"scripts": {"prepare": "husky-is-absent install"}}),
    ] {
        assert!(installs_far(&project, package.clone()).await, "{package}");
    }
    let gone = format!("{}/gone/far/-/far-1.0.0.tgz", project.index.url);
    let lock =
        format!("# yarn lockfile v1\n\nfar@1:\n  version \"1.0.0\"\n  resolved \"{gone}\"\n");
    project.write("yarn.lock", lock);
    assert!(installs_far(&project, json!({})).await);
}

#[tokio::test]
async fn npm_installs_the_peers_that_it_can() {
    let project = Project::new("nodejs").await;
    project.index.publish_tarball("peer");
    project.index.publish_tarball_with("plugin", json!({"peerDependencies": {"peer": "1"}}));
    assert!(!installs_far(&project, json!({"dependencies": {"plugin": "1"}})).await);
    assert!(project.code().join("node_modules/peer/index.js").exists());
}

#[tokio::test]
async fn an_interrupted_install_starts_again() {
    let mut project = Project::new("nodejs").await;
    project.index.publish_tarball("far");
    let flag = project.root.path().join("flag");
    project.env.push(("FLAG".into(), flag.to_str().unwrap().into()));
    let script = json!({"postinstall": r#"test -e "$FLAG" || { touch "$FLAG"; sleep 120; }"#});
    let package = json!({"dependencies": {"far": "1"}, "scripts": script});
    project.write("package.json", package.to_string());
    project.write("app.js", "console.log(require('far'))");
    tokio::select! {
        result = project.install() => panic!("not interrupted: {result:?}"),
        () = until(|| flag.exists()) => {}
    }
    assert_eq!(project.run("app.js").await, "far");
    assert_eq!(project.installs(), 2);
}

/// Installs as a revision's first pod, and returns what it would report.
async fn first_pod(project: &mut Project) -> candor_api::pin::Pin {
    let file = project.root.path().join("pin").to_str().unwrap().into();
    project.env.push((candor_api::pin::FILE_VARIABLE.into(), file));
    project.install().await.unwrap();
    installed_pin(&project.root.path().join("cache")).unwrap().unwrap()
}

fn become_later_pod(project: &Project, pin: &str) {
    fs::write(project.root.path().join("pin"), pin).unwrap();
    fs::remove_dir_all(project.root.path().join("cache")).unwrap();
    _ = fs::remove_dir_all(project.root.path().join("npm"));
}

#[tokio::test]
async fn pip_refuses_other_versions_than_a_pins_even_if_it_was_cut_short() {
    let mut project = Project::new("python").await;
    project.index.publish_wheel("far", "1", "");
    project.write("requirements.txt", "far");
    let pin = first_pod(&mut project).await.to_string();
    project.index.publish_wheel("far", "2", "");
    for (pin, evidence) in
        [(&pin[..], "does not offer far 1"), (&pin[..pin.len() - 12], "other versions")]
    {
        become_later_pod(&project, pin);
        let error = project.install().await.unwrap_err();
        assert!(error.is_change() && error.to_string().contains(evidence), "{error}");
    }
}

#[tokio::test]
async fn npm_installs_a_pins_versions_or_those_of_its_time() {
    let mut project = Project::new("nodejs").await;
    // `outer` needs the second major of `inner`, and the function the first under another name too.
    let publish = |project: &Project, name: &str, releases: &[(&str, &str)]| {
        let mut listing = json!({"name": name, "dist-tags": {}});
        for (version, year) in releases {
            let needs = if name == "outer" { json!({"inner": "2"}) } else { json!({}) };
            let path = format!("/{name}-{version}.tgz");
            let dist = json!({"tarball": format!("{}{path}", project.index.url)});
            let package =
                json!({"name": name, "version": version, "dependencies": needs, "dist": dist});
            project.index.put(&path, tar_gz(&[("package/package.json", &package.to_string())]));
            listing["versions"][version] = package;
            listing["time"][version] = json!(format!("{year}-01-01T00:00:00Z"));
        }
        project.index.put(&format!("/{name}"), listing.to_string());
    };
    let old = [("1.0.0", "2001"), ("2.0.0", "2001")];
    publish(&project, "inner", &old);
    publish(&project, "outer", &old);
    let needs = json!({"inner": "1", "outer": "1", "alias": "npm:inner@1"});
    project.write("package.json", json!({"dependencies": needs}).to_string());
    let paths = "['inner', 'outer', 'outer/node_modules/inner', 'alias']";
    let script =
        format!("console.log({paths}.map(it => require(it + '/package.json').version).join())");
    project.write("app.js", script);
    let pin = first_pod(&mut project).await.to_string();

    let new = [old, [("1.1.0", "2999"), ("2.1.0", "2999")]].concat();
    publish(&project, "inner", &new);
    publish(&project, "outer", &new);
    for pin in [&pin[..], &pin[..pin.len() - 12]] {
        become_later_pod(&project, pin);
        assert_eq!(project.run("app.js").await, "1.0.0,1.0.0,2.0.0,1.0.0");
        let warnings = project.notices.lock().unwrap().clone();
        assert!(!warnings.iter().any(|it| matches!(it, Notice::Warning(_))), "{warnings:?}");
    }
}
