//! `candor mirror` with no cluster. These are here for the tools and the rights that the lab has.
#![cfg(test)]

#[path = "../cli/mirror/support/mod.rs"]
#[expect(dead_code, reason = "the mirror's other tests use the rest")]
mod support;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use self::support::{Blob, Mirror, Registry, free_address};
use crate::harness::{binary, run, setting};

/// Writes an image for two platforms as an OCI layout, tagged `v1`.
fn write_image(folder: &Path) {
    fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
    let put = |kind: &str, blob: Blob| {
        fs::write(folder.join("blobs/sha256").join(blob.digest.hex()), &blob.bytes).unwrap();
        let media_type = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": media_type, "digest": blob.digest.to_string(), "size": blob.bytes.len()})
    };
    // Indented, so that writing it anew would change its digest.
    let put_json = |kind, document: Value| put(kind, Blob::new(format!("{document:#}")));
    let manifests = [("amd64", 3_000_000), ("arm64", 2_000_000)].map(|(architecture, size)| {
        let platform = json!({"os": "linux", "architecture": architecture});
        let config = put_json("config.v1+json", platform.clone());
        let layers = [size, 1000].map(|size| put("layer.v1.tar", Blob::of_size(size)));
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        let mut described = put_json("manifest.v1+json", manifest);
        described["platform"] = platform;
        described
    });
    let mut index = put_json("index.v1+json", json!({"schemaVersion": 2, "manifests": manifests}));
    index["annotations"] = json!({"org.opencontainers.image.ref.name": "v1"});
    let top = json!({"schemaVersion": 2, "manifests": [index]});
    fs::write(folder.join("index.json"), top.to_string()).unwrap();
    fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
}

fn blobs(layout: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let files = fs::read_dir(layout.join("blobs/sha256")).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

#[test]
fn skopeo_copies_a_multi_platform_image_with_its_digests_intact() {
    let (folder, registry) = (tempfile::tempdir().unwrap(), setting("REGISTRY"));
    let (host, path) = registry.split_once('/').unwrap();
    let copy = |from: &str, to: &str| {
        let flags = "--insecure-policy copy --all --preserve-digests --src-tls-verify=false --dest-tls-verify=false";
        run(Command::new("skopeo").args(flags.split(' ')).args([from, to]).current_dir(&folder))
            .ok();
    };
    write_image(&folder.path().join("original"));
    copy("oci:original:v1", &format!("docker://{registry}/platforms:v1"));
    let mut command = Command::new(binary());
    command.args(["mirror", "--upstream", &format!("{host}=http://{host}")]);
    let mirror = Mirror::run(free_address(), command);
    copy(&format!("docker://{}/{path}/platforms:v1", mirror.address), "oci:copy:v1");
    let [original, copied] = ["original", "copy"].map(|name| blobs(&folder.path().join(name)));
    assert!(original.len() == 8 && copied == original, "{:?}", copied.keys());
    assert_eq!(mirror.received("registry"), original.values().map(Vec::len).sum::<usize>());
}

#[test]
fn on_a_full_disk_it_evicts_and_passes_through_what_still_does_not_fit() {
    let [old, new, huge] = [3_000_000, 3_000_001, 9_000_000].map(Blob::of_size);
    let registry = Registry::with(&[&old, &new, &huge]);
    // The small disk exists for this process alone.
    let script = r#"mkdir store && mount -t tmpfs -o size=4m small store && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh", &binary(), "mirror"]);
    command.args(["--upstream", &registry.upstream()]);
    let mirror = Mirror::run(free_address(), command);
    [&old, &new, &huge, &new, &old].into_iter().for_each(|blob| mirror.pulls(blob));
    assert_eq!([&old, &new, &huge].map(|blob| registry.downloads(blob).len()), [2, 1, 1]);
    assert!(mirror.log().contains("No space left on device"));
}
