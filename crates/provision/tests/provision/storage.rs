use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use candor_provision::fetch_model;

use crate::support::Server;

/// The files that arrive, as `name=content`, or else the message.
async fn fetch(uri: &str, env: &[(&str, &str)], base: &Path) -> Result<Vec<String>, String> {
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let env: BTreeMap<_, _> = env.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("models");
    let outcome = fetch_model(uri, &env, base, &folder, &|_| {}).await;
    assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1, "something left the folder");
    outcome.map_err(|error| error.to_string())?;
    let entries = walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().flatten();
    let describe = |path: &Path| {
        let name = path.strip_prefix(&folder).unwrap().display();
        format!("{name}={}", fs::read_to_string(path).unwrap())
    };
    Ok(entries.filter(|it| it.file_type().is_file()).map(|it| describe(it.path())).collect())
}

/// Reads from a store on loopback whose every listing has these keys. A file holds its own key.
async fn from_bucket(uri: &str, listed: &[&str], unlisted: &[&str]) -> Result<Vec<String>, String> {
    let server = Server::start();
    let entry = |key: &&str| {
        let size = if key.ends_with('/') { 0 } else { key.len() };
        format!(
            "<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2030-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let contents: String = listed.iter().map(entry).collect();
    server.put("/b", format!("<ListBucketResult>{contents}</ListBucketResult>"));
    for key in listed.iter().chain(unlisted) {
        server.put(&format!("/b/{}", key.replace(' ', "%20")), *key);
    }
    let env = [("AWS_ENDPOINT_URL", &*server.url), ("RCLONE_CONFIG_GS_ENDPOINT", &server.url)];
    fetch(uri, &env, Path::new("")).await
}

#[tokio::test]
async fn a_bucket_gives_a_prefix_or_one_object() {
    let keys = ["m/", "m/a b", "m/empty/", "m/sub/", "m/sub/c"];
    assert_eq!(from_bucket("s3://b/m/", &keys, &[]).await.unwrap(), ["a b=m/a b", "sub/c=m/sub/c"]);
    assert_eq!(from_bucket("s3:b/m/one", &[], &["m/one"]).await.unwrap(), ["one=m/one"]);
    assert_eq!(from_bucket("gs://b", &["one"], &[]).await.unwrap(), ["one=one"]);
}

#[tokio::test]
async fn a_bucket_that_gives_nothing_usable_says_why() {
    for (uri, keys, reason) in [
        ("s3://b/m", &[][..], "there are no files there"),
        ("s3://private/m", &[], "401 Unauthorized"),
        ("s3://b/m", &["m/../../out"], "\"..\""),
        ("s3://b/m", &["other/file"], "would lead outside"),
    ] {
        let message = from_bucket(uri, keys, &[]).await.unwrap_err();
        assert!(message.starts_with(&format!("cannot fetch the model from {uri}\n")), "{message}");
        assert!(message.contains(reason), "{message}");
    }
}

#[tokio::test]
async fn a_web_address_gives_one_file_and_keeps_its_query_secret() {
    let server = Server::start();
    server.put("/v1/my%20model.bst", "trees");
    let get = async |path| fetch(&format!("{}{path}", server.url), &[], Path::new("")).await;
    assert_eq!(get("/v1/my%20model.bst?token=hunter2").await.unwrap(), ["my model.bst=trees"]);
    let message = get("/private/m?token=hunter2").await.unwrap_err();
    assert!(message.contains("401") && !message.contains("hunter2"), "{message}");
    assert!(get("/v1/").await.unwrap_err().contains("must name one file"));
}

#[tokio::test]
async fn a_single_file_brings_the_requirements_beside_it() {
    let server = Server::start();
    for path in ["/v1/Model.py", "/v1/weights.onnx", "/v1/requirements.txt"] {
        server.put(path, "x");
    }
    let get = async |path| fetch(&format!("{}{path}", server.url), &[], Path::new("")).await;
    let both = ["Model.py=x", "requirements.txt=x"];
    assert_eq!(get("/v1/Model.py?token=t").await.unwrap(), both);
    assert_eq!(get("/v1/weights.onnx").await.unwrap(), ["weights.onnx=x"]);

    let base = tempfile::tempdir().unwrap();
    for name in ["Model.py", "other.py", "requirements.txt"] {
        fs::write(base.path().join(name), "x").unwrap();
    }
    assert_eq!(fetch("Model.py", &[], base.path()).await.unwrap(), both);

    let keys = ["m/a.pkl", "m/requirements.txt"];
    let stored = from_bucket("s3://b/m/a.pkl", &[], &keys).await.unwrap();
    assert_eq!(stored, ["a.pkl=m/a.pkl", "requirements.txt=m/requirements.txt"]);
}

#[tokio::test]
async fn a_path_is_copied_without_tooling() {
    let base = tempfile::tempdir().unwrap();
    for name in ["m/Model.py", "m/data/w", "m/env/pyvenv.cfg", "m/.git/HEAD"] {
        fs::create_dir_all(base.path().join(name).parent().unwrap()).unwrap();
        fs::write(base.path().join(name), "x").unwrap();
    }
    assert_eq!(fetch("./m", &[], base.path()).await.unwrap(), ["Model.py=x", "data/w=x"]);
    assert_eq!(fetch("m/data/w", &[], base.path()).await.unwrap(), ["w=x"]);
    assert!(fetch("gone", &[], base.path()).await.unwrap_err().contains("No such file"));
}
