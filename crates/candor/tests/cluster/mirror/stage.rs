//! The lab's nodes and registry, for a test that changes them.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use candor_api::checksum;
use serde_json::{Value, json};

use crate::harness::{Ran, run, setting};

/// Its images are in the lab's registry, which only a node's `hosts.toml` can tell.
pub(super) const REGISTRY: &str = "registry.example.com";
pub(super) const HOSTS: &str = "/etc/containerd/certs.d";

pub(super) fn lab(line: &str) -> Ran {
    run(Command::new(setting("LAB")).args(line.split(' ')))
}

pub(super) fn on_node(node: u8, script: &str) -> Ran {
    run(Command::new(setting("LAB")).args(["node", &node.to_string(), "sh", "-ec", script]))
}

pub(super) fn address(node: u8) -> String {
    format!("10.90.0.{}", 10 + node)
}

pub(super) fn lab_folder() -> PathBuf {
    Path::new(&setting("KUBECONFIG")).with_file_name("")
}

pub(super) fn registry_url() -> String {
    format!("http://{}", setting("REGISTRY").split('/').next().unwrap())
}

pub(super) fn fetch(url: &str) -> Result<String, String> {
    let body = ureq::get(url).call().and_then(|mut answer| answer.body_mut().read_to_string());
    body.map_err(|error| format!("{url}: {error}"))
}

/// Every path, mode and byte of containerd's configuration, on both nodes.
pub(super) fn configuration() -> [String; 2] {
    let script =
        "cd /etc/containerd; find . -printf '%p %m %u\n' | sort; grep -r '' . | sort -st: -k1,1";
    [1, 2].map(|node| on_node(node, script).ok())
}

/// Undoes each change in reverse, however the test ends.
#[derive(Default)]
pub(super) struct Stage<'a> {
    undo: RefCell<Vec<Box<dyn FnOnce() -> Ran + 'a>>>,
}

impl<'a> Stage<'a> {
    pub(super) fn afterwards(&self, undo: impl FnOnce() -> Ran + 'a) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// Makes a folder below [`HOSTS`].
    pub(super) fn add_hosts(&self, node: u8, folder: &str, text: &str) {
        let folder = format!("{HOSTS}/{folder}");
        let write = format!("mkdir {folder}; cat >{folder}/hosts.toml <<'END'\n{text}\nEND");
        self.afterwards(move || on_node(node, &format!("rm -rf {folder}")));
        on_node(node, &write).ok();
    }

    /// An image that no node has: busybox, and then a layer of noise.
    pub(super) fn push(&self, repository: &str, megabytes: u64) -> Image {
        let mut noise = Vec::new();
        File::open("/dev/urandom")
            .unwrap()
            .take(megabytes * 1_000_000)
            .read_to_end(&mut noise)
            .unwrap();
        let busybox = fs::read("/bin/busybox").unwrap();
        let layers = [
            archive(&[("busybox", &busybox), ("index.html", repository.as_bytes())]),
            archive(&[("noise", &noise)]),
        ];
        let base = format!("{}/v2/{repository}", registry_url());
        let layers = layers.map(|layer| upload(&base, "layer.v1.tar", &layer));
        let digests = layers.each_ref().map(|layer| layer["digest"].as_str().unwrap().to_owned());
        let config = json!({
            "architecture": "amd64", "os": "linux",
            "config": {"Cmd": ["/busybox", "httpd", "-f", "-p", "8099", "-h", "/"]},
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        let config = upload(&base, "config.v1+json", config.to_string().as_bytes());
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest =
            json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers});
        ureq::put(format!("{base}/manifests/1"))
            .content_type(kind)
            .send(manifest.to_string())
            .unwrap();

        let remove = format!(
            "ctr -n k8s.io images ls | awk '$3 == \"{}\" {{print $1}}' | xargs -r ctr -n k8s.io images rm",
            checksum(manifest.to_string().as_bytes())
        );
        self.afterwards(move || {
            on_node(1, &remove);
            on_node(2, &remove)
        });
        Image { name: format!("{REGISTRY}/{repository}:1"), layers: digests }
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let steps: Vec<_> = self.undo.take().into_iter().rev().map(|undo| undo()).collect();
        // A second panic would abort the run, and hide the first.
        if !std::thread::panicking() {
            steps.into_iter().for_each(|step| drop(step.ok()));
        }
    }
}

pub(super) struct Image {
    pub(super) name: String,
    layers: [String; 2],
}

impl Image {
    /// For each layer, the clients to which the registry's log says that it was sent.
    pub(super) fn receivers(&self) -> [Vec<String>; 2] {
        let log = fs::read_to_string(lab_folder().join("logs/docker-registry.log")).unwrap();
        self.layers.each_ref().map(|digest| {
            let requests =
                log.lines().filter(|line| line.contains("\"GET /v2/") && line.contains(digest));
            let agents = requests.filter_map(|line| line.rsplit('"').nth(1)?.split('/').next());
            agents.map(String::from).collect()
        })
    }

    pub(super) fn pod(&self, name: &str, node: u8) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {
                "nodeName": format!("node{node}"), "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": self.name}],
            },
        })
    }
}

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Gives the blob's descriptor.
fn upload(repository: &str, kind: &str, blob: &[u8]) -> Value {
    let started = ureq::post(format!("{repository}/blobs/uploads/")).send_empty().unwrap();
    let (place, digest) = (started.headers()["location"].to_str().unwrap(), checksum(blob));
    ureq::put(format!("{place}&digest={digest}")).send(blob).unwrap();
    json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": blob.len()})
}
