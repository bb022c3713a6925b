use std::fs;
use std::sync::Mutex;

use base64::prelude::*;
use candor_api::{FunctionSpec, checksum};
use candor_provision::{Notice, unpack};

use crate::support::{Server, tar, tar_gz, zip};

const FILES: &[(&str, &str)] = &[("app.py", "code"), ("requirements.txt", "archived")];

fn spec(content_type: &str, function: impl Into<String>) -> FunctionSpec {
    // As the binary does when it starts. Another test may have been first.
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    FunctionSpec {
        handler: "app.main".into(),
        runtime: "python3.12".into(),
        function: function.into(),
        function_content_type: Some(content_type.into()),
        ..Default::default()
    }
}

async fn failure(spec: FunctionSpec) -> String {
    let dir = tempfile::tempdir().unwrap();
    let error = unpack(&spec, &dir.path().join("code"), &drop).await.unwrap_err();
    assert!(error.is_workload_fault());
    error.to_string()
}

#[tokio::test]
async fn every_content_type() {
    let server = Server::start();
    let bz2 = tar(FILES, bzip2::write::BzEncoder::new(Vec::new(), Default::default()));
    let xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0));
    for (suffix, bytes) in [
        ("", b"code".to_vec()),
        ("+zip", zip(FILES)),
        ("+compressedtar", tar_gz(FILES)),
        ("+compressedtar", bz2.finish().unwrap()),
        ("+compressedtar", tar(FILES, xz.unwrap()).finish().unwrap()),
    ] {
        server.put("/f", bytes.clone());
        let url = format!("{}/f", server.url);
        for (encoding, function) in [("base64", BASE64_STANDARD.encode(&bytes)), ("url", url)] {
            let mut spec = spec(&format!("{encoding}{suffix}"), function);
            spec.checksum = Some(checksum(&bytes));
            let dir = tempfile::tempdir().unwrap();
            unpack(&spec, dir.path(), &drop).await.unwrap();
            assert_eq!(fs::read(dir.path().join("app.py")).unwrap(), b"code");
            spec.checksum = Some(checksum(b"other"));
            assert!(failure(spec).await.contains("does not match its checksum"));
        }
    }
}

#[tokio::test]
async fn deps_against_the_archive() {
    for (content_type, deps, expected, warnings) in [
        ("base64+zip", "listed", "listed", 0),
        ("base64+zip", "", "archived", 1),
        ("base64+zip+deps", "", "archived", 0),
        ("base64+zip+deps", "listed", "archived", 1),
        ("text", "listed", "listed", 0),
    ] {
        let mut spec = spec(content_type, BASE64_STANDARD.encode(zip(FILES)));
        spec.deps = Some(deps.into());
        let (dir, notices) = (tempfile::tempdir().unwrap(), Mutex::<Vec<Notice>>::default());
        unpack(&spec, dir.path(), &|notice| notices.lock().unwrap().push(notice)).await.unwrap();
        assert_eq!(fs::read_to_string(dir.path().join("requirements.txt")).unwrap(), expected);
        assert_eq!(notices.lock().unwrap().len(), warnings, "{content_type} {deps}");
    }
}

#[tokio::test]
async fn bad_archives_are_refused() {
    let escaping = BASE64_STANDARD.encode(zip(&[("..\\x", "")]));
    assert!(failure(spec("base64+zip", escaping)).await.contains("outside"));
    let whole = tar_gz(FILES);
    let cut = BASE64_STANDARD.encode(&whole[..whole.len() - 4]);
    assert!(failure(spec("base64+compressedtar", cut)).await.contains("cannot read"));
}

#[tokio::test]
async fn download_errors_keep_secrets() {
    let server = Server::start();
    let url = server.url.replace("//", "//me:secret@") + "/gone?signature=secret";
    let message = failure(spec("url", url)).await;
    assert!(message.contains("/gone: the server answered 404"), "{message}");
    assert!(!message.contains("secret"), "{message}");
}
