//! Real pip and npm, in pods that follow each other in one folder.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use candor_api::store::{IMAGE_VARIABLE, TOKEN_FILE_VARIABLE, URL_VARIABLE};
use candor_provision::{Interpreter, Notice, install};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use super::packages::{Server, until};
use super::{Running, SHOP};
use crate::claims::Turn;
use crate::shelf::parse;

const PASSWORD: &str = "correct-horse-battery";
const FETCHED: &str = "fetched requirements.txt from the cluster's store";
const STORED: &str = "put requirements.txt in the cluster's store";

struct Pods {
    root: tempfile::TempDir,
    interpreter: Interpreter,
    env: Vec<(String, String)>,
    log: Mutex<String>,
}

impl Pods {
    async fn new(runtime: &str, store: &str, index: &Server) -> Self {
        let interpreter = Interpreter::find(&runtime.parse().unwrap(), &drop).await.unwrap();
        let root = tempfile::tempdir().unwrap();
        let mut pods = Self { root, interpreter, env: Vec::new(), log: Mutex::default() };
        pods.write("token", SHOP);
        let index = index.url.replace("//", &format!("//me:{PASSWORD}@"));
        for (name, value) in [
            (URL_VARIABLE, store),
            (TOKEN_FILE_VARIABLE, pods.path("token").to_str().unwrap()),
            (IMAGE_VARIABLE, "stock:1"),
            ("PIP_INDEX_URL", &index),
            ("PIP_EXTRA_INDEX_URL", ""),
            ("PIP_FIND_LINKS", ""),
            ("PIP_CONFIG_FILE", pods.path("pip.conf").to_str().unwrap()),
            ("PIP_NO_CACHE_DIR", "1"),
            ("NPM_REGISTRY", &index),
            ("npm_config_cache", pods.path("cache/own").to_str().unwrap()),
            ("no_proxy", "127.0.0.1"),
        ] {
            pods.env.push((name.into(), value.into()));
        }
        pods
    }

    /// Python pods that need one package, and the index that has it.
    async fn python(store: &str) -> (Self, Server) {
        let index = Server::start();
        index.publish_wheel("far", "1", "");
        let pods = Self::new("python", store, &index).await;
        pods.write("code/requirements.txt", "far");
        (pods, index)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Installs into an empty cache, checks the log for `words`, and returns Python's path.
    async fn start(&self, words: &[&str]) -> Vec<PathBuf> {
        _ = fs::remove_dir_all(self.path("cache"));
        self.log.lock().unwrap().clear();
        let report = |notice: Notice| self.log.lock().unwrap().push_str(&format!("{notice:?}\n"));
        let (code, cache) = (self.path("code"), self.path("cache"));
        let installed = install(&self.interpreter, &code, &self.env, &cache, &report).await;
        let log = self.log.lock().unwrap();
        let installed = installed.unwrap_or_else(|error| panic!("{log}{error}"));
        assert!(words.iter().all(|word| log.contains(word)), "{words:?} are not all in\n{log}");
        assert!(!log.contains(PASSWORD) && !log.contains(SHOP), "{log}");
        installed.python_path().to_vec()
    }
}

fn holds_password(store: &Running) -> bool {
    String::from_utf8_lossy(&fs::read(store.only_file()).unwrap()).contains(PASSWORD)
}

#[tokio::test]
async fn a_later_python_pod_needs_no_index_and_no_compiling() {
    let store = Running::start().await;
    let (pods, index) = Pods::python(&store.url).await;
    let private = index.url.replace("//", &format!("//me:{PASSWORD}@"));
    pods.write(
        "code/requirements.txt",
        &format!("far @ {private}/far-1-py3-none-any.whl?key={PASSWORD}"),
    );
    let module = pods.start(&[STORED]).await[0].join("far.py");
    let written = module.metadata().unwrap().mtime();
    assert!(!holds_password(&store));

    drop(index);
    until(|| std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() > written.unsigned_abs() + 1).await;
    pods.start(&[FETCHED]).await;
    assert_eq!(fs::read_to_string(&module).unwrap(), "VALUE = 'far'");
    assert_eq!(module.metadata().unwrap().mtime(), written);
}

#[tokio::test]
async fn another_image_or_configuration_gets_another_entry() {
    let store = Running::start().await;
    let (mut pods, _index) = Pods::python(&store.url).await;
    pods.start(&[STORED]).await;
    pods.env.push((IMAGE_VARIABLE.into(), "stock:2".into()));
    pods.start(&[STORED]).await;
    pods.write("pip.conf", "[install]\npre = true\n");
    pods.start(&[STORED]).await;
    assert_eq!(store.files().len(), 3);
}

#[tokio::test]
async fn a_later_node_pod_gets_links_modes_and_what_scripts_made() {
    let (store, index) = (Running::start().await, Server::start());
    index.publish_tarball("far");
    let pods = Pods::new("nodejs", &store.url, &index).await;
    let script =
        json!({"postinstall": "echo module.exports = 42 > lib/index.js; chmod 750 lib/index.js"});
    let package = json!({"dependencies": {"far": "1", "near": "file:lib"}, "scripts": script});
    pods.write("code/package.json", &package.to_string());
    pods.write("code/.npmrc", &format!("//npm.example/:_authToken={PASSWORD}"));
    pods.write("code/lib/package.json", r#"{"name": "near", "version": "1.0.0"}"#);
    pods.write("code/lib/index.js", "module.exports = 'unbuilt'");
    pods.write("code/app.js", "console.log(require('far'), require('near'))");
    pods.start(&["put package.json"]).await;
    assert!(!holds_password(&store));

    drop(index);
    pods.start(&["fetched package.json"]).await;
    let output = Command::new(pods.interpreter.path()).arg(pods.path("code/app.js")).output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), "far 42\n");
    assert_eq!(
        pods.path("code/node_modules/near/index.js").metadata().unwrap().mode() & 0o777,
        0o750
    );
}

#[tokio::test]
async fn what_must_not_or_cannot_be_shared_stays_in_the_pod() {
    let (store, index) = (Running::start().await, Server::start());
    index.publish_tarball("far");
    let pods = Pods::new("nodejs", &store.url, &index).await;
    for (script, reason) in [
        ("echo $NPM_REGISTRY > built", "holds a credential"),
        ("ln -s /etc built", "a link that leads outside"),
        ("head -c 3000000 /dev/zero > built", "larger than 2.0 MiB"),
    ] {
        let package = json!({"dependencies": {"far": "1"}, "scripts": {"postinstall": script}});
        pods.write("code/package.json", &package.to_string());
        pods.start(&["later pods will install package.json again", reason]).await;
    }
    assert!(store.files().is_empty());
}

#[tokio::test]
async fn a_lost_or_damaged_copy_is_installed_and_stored_again() {
    let store = Running::start().await;
    let (pods, _index) = Pods::python(&store.url).await;
    pods.start(&[STORED]).await;
    fs::remove_file(store.only_file()).unwrap();
    pods.start(&[STORED]).await;
    let mut archive = fs::read(store.only_file()).unwrap();
    archive[600] ^= 1;
    fs::write(store.only_file(), archive).unwrap();
    pods.start(&["does not match its digest", STORED]).await;
    pods.start(&[FETCHED]).await;
}

#[tokio::test]
async fn a_pod_waits_for_another_and_installs_if_that_one_fails() {
    let store = Running::start().await;
    let (pods, _index) = Pods::python(&store.url).await;
    pods.start(&[STORED]).await;
    let file = store.only_file();
    let entry = parse(file.file_name().unwrap().to_str().unwrap(), 0).unwrap();
    fs::remove_file(file).unwrap();

    let take_turn = || store.store.claims.take_turn(entry.name.clone());
    until(|| matches!(take_turn(), Turn::Install { .. })).await;
    let claim = take_turn();
    let other_pod = async {
        until(|| pods.log.lock().unwrap().contains("waiting for another pod")).await;
        assert!(!pods.log.lock().unwrap().contains("installing requirements.txt for"));
        drop(claim);
    };
    tokio::join!(pods.start(&[STORED]), other_pod);
}

/// Gives every request the same bytes, and then nothing more.
async fn impostor(answer: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut stream, _)) = listener.accept().await {
            _ = stream.read(&mut [0; 1024]).await;
            _ = stream.write_all(&answer).await;
            open.push(stream);
        }
    });
    url
}

fn entry_of(archive: &[u8]) -> Vec<u8> {
    let (size, digest) = (archive.len(), hex::encode(Sha256::digest(archive)));
    let head = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {size}\r\ncandor-sha256: {digest}\r\n\r\n"
    );
    [head.as_bytes(), archive].concat()
}

#[tokio::test]
async fn a_store_that_is_down_slow_or_wrong_costs_only_a_warning() {
    // A bound socket that does not listen refuses connections.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut escape = tar::Builder::new(Vec::new());
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    escape.append_link(&mut link.clone(), "left", "source").unwrap();
    escape.append_link(&mut link, "packages", "../..").unwrap();
    let cases = [
        (format!("http://{}", closed.local_addr().unwrap()), "refused"),
        (impostor(Vec::new()).await, "sent nothing for 5s"),
        (impostor(entry_of(&[0; 2048])[..1024].into()).await, "moved only"),
        (impostor(entry_of(&escape.into_inner().unwrap())).await, "could lead outside"),
    ];
    let runs = cases.iter().map(|(url, reason)| async move {
        let (pods, _index) = Pods::python(url).await;
        let path = pods.start(&["Warning(\"installing requirements.txt here", reason]).await;
        assert!(path[0].join("far.py").exists() && !path[0].with_file_name("left").exists());
    });
    futures::future::join_all(runs).await;
}
