//! A package index and archives. The cluster tests use this file too.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

/// Serves the files put in it. Paths under `/private` get 401, and unknown ones 404.
/// It serves nothing once it is dropped.
pub(crate) struct Server {
    pub(crate) url: String,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    pub(crate) fn start_on(host: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, files: Arc::default() };
        let files = Arc::downgrade(&server.files);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(files) = files.upgrade() else { return };
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                    continue;
                };
                let (status, body) = match files.lock().unwrap().get(path) {
                    Some(body) => ("200 OK", body.clone()),
                    None if path.starts_with("/private") => ("401 Unauthorized", Vec::new()),
                    None => ("404 Not Found", Vec::new()),
                };
                let kind = if path.ends_with('/') { "text/html" } else { "application/json" };
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
                     ETag: \"1\"\r\nLast-Modified: Tue, 01 Jan 2019 00:00:00 GMT\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        server
    }

    pub(crate) fn put(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.files.lock().unwrap().insert(path.into(), body.into());
    }

    /// A Python module whose `VALUE` is its name. `requires` holds `Requires-Dist` lines.
    pub(crate) fn publish_wheel(&self, name: &str, version: &str, requires: &str) {
        let file = format!("/{name}-{version}-py3-none-any.whl");
        self.put(&format!("/{name}/"), format!("<!DOCTYPE html><a href='{file}'>x</a>"));
        self.put(&file, wheel(name, version, requires, name));
    }

    /// Version 1.0.0 of an npm package that exports its name.
    pub(crate) fn publish_tarball(&self, name: &str) {
        self.publish_tarball_with(name, json!({}));
    }

    /// The same, with more fields in its `package.json`.
    pub(crate) fn publish_tarball_with(&self, name: &str, mut package: serde_json::Value) {
        let tarball = format!("{}/{name}.tgz", self.url);
        package["name"] = name.into();
        package["version"] = "1.0.0".into();
        package["dist"] = json!({"tarball": tarball});
        let files = [
            ("package/package.json", &*package.to_string()),
            ("package/index.js", &*format!("module.exports = '{name}'")),
        ];
        self.put(&format!("/{name}.tgz"), tar_gz(&files));
        let listing = json!({"name": name, "dist-tags": {}, "versions": {"1.0.0": package}});
        self.put(&format!("/{name}"), listing.to_string());
    }
}

pub(crate) fn wheel(name: &str, version: &str, requires: &str, value: &str) -> Vec<u8> {
    let info = |file| format!("{name}-{version}.dist-info/{file}");
    let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}");
    zip(&[
        (&format!("{name}.py"), &format!("VALUE = '{value}'")),
        (&info("METADATA"), &metadata),
        (&info("WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        (&info("RECORD"), ""),
    ])
}

pub(crate) fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub(crate) fn tar<W: Write>(files: &[(&str, &str)], writer: W) -> W {
    let mut archive = tar::Builder::new(writer);
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) fn tar_gz(files: &[(&str, &str)]) -> Vec<u8> {
    tar(files, flate2::write::GzEncoder::new(Vec::new(), Default::default())).finish().unwrap()
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
