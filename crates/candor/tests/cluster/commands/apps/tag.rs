//! `tag`, and the streams that it writes.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::{fs, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::super::json_of;
use super::{assert_has, candor, config, push};
use crate::harness::{Namespace, registry_host, run, setting};

fn image_of<'a>(stream: &'a Value, tag: &str) -> Option<&'a str> {
    let found = stream["status"]["tags"].as_array()?.iter().find(|it| it["tag"] == tag)?;
    found["items"][0]["dockerImageReference"].as_str()
}

#[test]
fn a_trigger_follows_its_tag_and_neither_a_deploy_nor_the_tag_fights_an_undo() {
    let ns = Namespace::new();
    let image = format!("{}/{}/shop:latest", registry_host(), ns.name);
    let mut config = config("it");
    let from = json!({"kind": "ImageStreamTag", "name": "shop:live"});
    let params = json!({"automatic": true, "containerNames": ["web"], "from": from});
    config["spec"]["triggers"] = json!([{"type": "ImageChange", "imageChangeParams": params}]);
    config["spec"]["template"]["spec"]["containers"][0]["image"] = json!(" ");
    let stream = json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": {"name": "shop"}});
    ns.write("app/config.json", config.to_string());
    ns.write("app/stream.json", stream.to_string());
    candor(&ns, "deploy app").fails(1, &["ImageTriggerUnresolved", "candor tag"]);

    let tag = || candor(&ns, &format!("tag {image} shop:live"));
    let rolled_out = |revision: u32| {
        candor(&ns, &format!("rollout status shop --revision {revision}")).ok();
        json_of(&ns, &format!("rollout history shop --revision {revision} -o json"))["images"]["web"].take()
    };
    tag().fails(1, &["ImageNotFound", &image]);
    let first = push(&ns, &image, "oci");
    assert_eq!((tag().ok(), rolled_out(1)), (first.clone(), json!(first)));
    let second = push(&ns, &image, "v2s2");
    assert_ne!(first, second);
    candor(&ns, &format!("tag {image} shop:live --timeout 0")).ok();
    assert_eq!(rolled_out(2), second);

    candor(&ns, "rollout undo shop").ok();
    assert_eq!(rolled_out(3), first);
    assert_eq!(tag().ok(), second);
    candor(&ns, "deploy app").ok();
    assert_eq!(rolled_out(3), first);
    assert_eq!(ns.get("is/shop").unwrap()["spec"]["tags"][0]["from"]["name"], image);
}

#[test]
fn a_schedule_and_an_alias_follow_a_push_and_a_copy_does_not() {
    let ns = Namespace::new();
    let other = ns.another();
    let image = format!("{}/{}/base:1", registry_host(), ns.name);
    let first = push(&ns, &image, "oci");
    for line in [
        &format!("tag {image} base:polled --scheduled"),
        &format!("tag {image} base:once"),
        "tag base:polled app:alias --alias",
        "tag base:polled app:copy",
        &format!("tag base:polled {}/app:copy", other.name),
    ] {
        assert_eq!(candor(&ns, line).ok(), first, "{line}");
    }
    candor(&ns, &format!("tag base:polled {}/app:alias --alias", other.name))
        .fails(1, &["shared-namespaces"]);

    let second = push(&ns, &image, "v2s2");
    let app = ns.wait_for("is/app", "to follow", |app| image_of(app, "alias") == Some(&second));
    let base = ns.get("is/base").unwrap();
    assert_eq!([image_of(&app, "copy"), image_of(&base, "once")], [Some(&*first); 2]);

    candor(&ns, "tag -d app:copy").ok();
    ns.wait_for("is/app", "to lose the tag", |app| app["status"]["tagNames"] == "alias");
    candor(&ns, "tag -d app:copy").fails(1, &["has no tag copy"]);

    ns.kubectl(["patch", "is/app", "--type=merge", "-p", r#"{"spec":{"tags":7}}"#]).ok();
    let malformed = ns.wait_for("is/app", "to be refused", |app| {
        app["status"]["conditions"][0]["reason"] == "InvalidSpec"
    });
    assert_eq!(image_of(&malformed, "alias"), Some(&*second));
    // Polls have gone on meanwhile.
    assert_eq!(
        ns.get("is/base").unwrap()["metadata"]["resourceVersion"],
        base["metadata"]["resourceVersion"]
    );
}

#[test]
fn a_private_registry_takes_the_namespaces_pull_secret() {
    let ns = Namespace::new();
    let host = setting("PRIVATE_REGISTRY");
    let image = format!("{host}/{}/shop:1", ns.name);
    let pinned = push(&ns, &image, "oci");
    let tag = || candor(&ns, &format!("tag {image} shop:live"));
    tag().fails(1, &["ImagePullDenied", "no pull secret fits", "serviceaccount/default"]);

    for (name, password) in [("stale", "hunter2"), ("pull", "lab")] {
        let create = format!(
            "create secret docker-registry {name} --docker-server={host} --docker-username=lab --docker-password={password}"
        );
        ns.kubectl(create.split(' ')).ok();
    }
    ns.kubectl(["annotate", "is/shop", "candor.run/pull-secrets=stale,absent"]).ok();
    let denied = tag().fails(1, &["tried secret/stale; secret/absent does not exist"]);
    assert!(!denied.stderr.contains("hunter2"));

    // The operator tries again by itself.
    ns.wait_for("serviceaccount/default", "to exist", |_| true);
    ns.kubectl([
        "patch",
        "serviceaccount/default",
        "-p",
        r#"{"imagePullSecrets":[{"name":"pull"}]}"#,
    ])
    .ok();
    assert_eq!(image_of(&ns.wait_until_ready("is/shop"), "live"), Some(&*pinned));
}

#[test]
fn a_registry_that_is_not_allowed_hears_nothing() {
    let ns = Namespace::new();
    let listener = TcpListener::bind((setting("HOST"), 0)).unwrap();
    let image = format!("{}/shop:1", listener.local_addr().unwrap());
    candor(&ns, &format!("tag {image} shop:live"))
        .fails(1, &["RegistryNotAllowed", "allowed-registries"]);
    assert_has(&candor(&ns, "list is/shop").ok(), &["stuck", "RegistryNotAllowed"]);
    assert_eq!(candor(&ns, &format!("tag {image} shop:live --reference")).ok(), image);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_silent_registry_holds_up_no_other() {
    let ns = Namespace::new();
    let silent = crate::harness::silent_registry();
    // More than the operator looks at at once.
    let streams = (0..20).map(|n| {
        let tag = json!({"name": "1", "from": {"kind": "DockerImage", "name": format!("{silent}/app:{n}")}});
        json!({"apiVersion": "image.openshift.io/v1", "kind": "ImageStream", "metadata": {"name": format!("slow-{n}")}, "spec": {"tags": [tag]}})
    });
    ns.apply(
        &json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(streams)}).to_string(),
    );
    candor(&ns, &format!("tag {}/library/busybox quick:1", registry_host())).ok();
    let streams = ns.get("is").unwrap();
    let is_pending = |stream: &Value| stream["status"]["tags"][0]["pending"] == true;
    assert!(streams["items"].as_array().unwrap().iter().any(is_pending));
}

/// Answers every request with `digest`, under a certificate of its own. Gives its address and that.
fn serve_with_tls(ns: &Namespace, digest: &str) -> (String, String) {
    let host = setting("HOST");
    let make = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -keyout key.pem -out cert.pem \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{host}"
    );
    run(ns.command("openssl").args(make.split(' '))).ok();
    let pem = fs::read_to_string(ns.folder().join("cert.pem")).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_file(ns.folder().join("key.pem")).unwrap();
    #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a large C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind((host, 0)).unwrap());
    let address = listener.local_addr().unwrap().to_string();
    let answer = format!(
        "HTTP/1.1 200 OK\r\nDocker-Content-Digest: {digest}\r\nContent-Length: 2\r\nConnection: close\r\n\r\n"
    );
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            if BufReader::new(&mut tls).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                _ = tls.write_all(answer.as_bytes()).and_then(|()| tls.flush());
            }
        }
    });
    (address, pem)
}

#[test]
fn an_administrator_allows_a_registry_and_then_its_authority() {
    let ns = Namespace::exclusive();
    let digest = candor_api::checksum(b"{}");
    let (registry, pem) = serve_with_tls(&ns, &digest);
    let settings = "configmap/candor-config -n candor-system";
    let set = |data: Value| {
        let patch = json!({"data": data}).to_string();
        ns.kubectl(["patch", "--type=merge", "-p", &patch].into_iter().chain(settings.split(' ')))
            .ok()
    };
    let allowed = ns.get(settings).unwrap()["data"]["allowed-registries"].take();
    candor(&ns, &format!("tag {registry}/shop:1 shop:live")).fails(1, &["RegistryNotAllowed"]);

    set(json!({"allowed-registries": format!("{},{registry}", allowed.as_str().unwrap())}));
    ns.wait_for("is/shop", "to distrust the registry", |stream| {
        stream["status"]["conditions"][0]["message"].to_string().contains("registry-certificates")
    });
    set(json!({"registry-certificates": format!("\u{feff}{}", pem.replace('\n', "\r\n"))}));
    let stream = ns.wait_until_ready("is/shop");
    set(json!({"allowed-registries": allowed, "registry-certificates": null}));
    assert_eq!(image_of(&stream, "live"), Some(&*format!("{registry}/shop@{digest}")));
}
