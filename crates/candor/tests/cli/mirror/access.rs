//! What the mirror refuses to fetch, to serve and to pass on.

use std::io::Write;

use candor_registry::{Credentials, Error};

use super::support::{Blob, Mirror, Registry, Server, ask, free_address, reply};

/// `user:secret`
const PASSWORD: &str = "Basic dXNlcjpzZWNyZXQ=";

/// Gives the token that works to everyone, or only to the user.
fn realm_for(registry: &Registry, is_public: bool) -> Server {
    let realm = Server::start(free_address(), move |asked, stream| {
        let may = is_public || asked.header("authorization") == Some(PASSWORD);
        reply(
            stream,
            "200 OK",
            if may { r#"{"access_token": "ticket"}"# } else { r#"{"token": "none"}"# },
        )
    });
    registry.set(|state| state.realm = Some(format!("http://{}/token", realm.address)));
    realm
}

#[test]
fn one_anonymous_token_serves_a_whole_pull() {
    let blob = Blob::of_size(1000);
    let registry = Registry::with(&[&blob]);
    let (manifest, realm) = (registry.tag("v1", &[&blob]), realm_for(&registry, true));
    let mirror = Mirror::alone(&registry, &format!("--allow-host {}", realm.address));
    mirror.get("/v2/app/manifests/v1").is(&manifest);
    mirror.pulls(&blob);
    let [asked] = &realm.asked()[..] else { panic!("{:?}", realm.asked()) };
    assert!(asked.head[0].contains("?service=test&scope=repository%3Aapp%3Apull"), "{asked:?}");
}

#[test]
fn a_private_image_is_left_to_the_runtime_whose_credentials_go_nowhere() {
    let blob = Blob::of_size(1000);
    let registry = Registry::with(&[&blob]);
    registry.tag("v1", &[&blob]);
    let realm = realm_for(&registry, false);
    let mirror = Mirror::alone(&registry, &format!("--allow-host {}", realm.address));
    for (path, code) in
        [("/v2/app/manifests/v1", "MANIFEST_UNKNOWN"), (&blob.path(), "BLOB_UNKNOWN")]
    {
        for credentials in [PASSWORD, "Bearer ticket"] {
            let answer =
                ask(mirror.address, "GET", path, &[&format!("Authorization: {credentials}")]);
            assert_eq!((answer.status, answer.header("www-authenticate")), (404, ""));
            let text = answer.text();
            assert!(text.contains(code) && text.contains("only public images"), "{text}");
        }
    }
    let seen = format!("{:?} {:?} {}", registry.server.asked(), realm.asked(), mirror.log());
    assert!(!seen.contains(PASSWORD) && !seen.contains("ticket"), "{seen}");
}

#[test]
fn credentials_reach_no_peer() {
    let blob = Blob::of_size(1000);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<2>());
    let peer = Server::start(nodes[0], |_, stream| reply(stream, "204 No Content", ""));
    let mirror = Mirror::start(nodes[1], &registry, &nodes, "");
    ask(mirror.address, "GET", &blob.path(), &["Authorization: Bearer mine", "Cookie: mine"])
        .is(&blob);
    let seen = format!("{:?} {:?}", peer.asked(), registry.server.asked());
    assert!(
        peer.asked().iter().any(|asked| asked.path == blob.path()) && !seen.contains("mine"),
        "{seen}"
    );
}

#[test]
fn only_listed_registries_are_asked_and_a_blob_is_served_only_under_its_own_names() {
    let blob = Blob::of_size(1000);
    let (first, second, unlisted) =
        (Registry::with(&[]), Registry::with(&[&blob]), Registry::with(&[&blob]));
    let mirror = Mirror::alone(
        &first,
        &format!("--upstream b.example:443=http://{}", second.server.address),
    );
    let answer = mirror.get(&format!("{}?ns=b.example%3A443", blob.path()));
    assert_eq!(answer.header("oci-namespace"), "b.example:443");
    answer.is(&blob);
    for path in [
        blob.path(),
        format!("/v2/other/blobs/{}?ns=b.example:443", blob.digest),
        format!("{}?ns={}", blob.path(), unlisted.server.address),
        format!("/v2/other/../app/blobs/{}?ns=b.example:443", blob.digest),
        "/v2/app/blobs/latest".into(),
        "/v2/_catalog".into(),
    ] {
        assert_eq!(mirror.get(&path).status, 404, "{path}");
    }
    assert_eq!((first.server.asked().len(), unlisted.server.asked().len()), (1, 0));
}

#[test]
fn an_outage_opens_a_blob_to_no_other_repository_nor_to_one_that_went_private() {
    let blob = Blob::of_size(1000);
    let (registry, nodes) = (Registry::with(&[&blob]), blob.chain::<2>());
    let [mut holder, peer] = nodes.map(|node| Mirror::start(node, &registry, &nodes, ""));
    holder.pulls(&blob);
    registry.set(|state| state.instead = Some("400 Bad Request".into()));
    for mirror in [&holder, &peer] {
        assert_eq!(mirror.get(&format!("/v2/other/blobs/{}", blob.digest)).status, 502);
    }
    for (answer, status) in [("503 Down", 200), ("403 Private", 404), ("503 Down", 502)] {
        registry.set(|state| state.instead = Some(answer.into()));
        holder.restart();
        let got = holder.get(&blob.path());
        assert_eq!((got.status, got.finish().is_some()), (status, true), "{answer}");
    }
    assert_eq!(peer.get(&blob.path()).status, 502);
}

#[test]
fn a_repository_that_is_wrong_about_a_blob_fails_no_others_pull() {
    let blob = Blob::of_size(1000);
    let registry = Registry::with(&[&blob]);
    let wrong = format!("/v2/other/blobs/{}", blob.digest);
    registry.set(|state| state.content.insert(wrong.clone(), Blob::of_size(5)));
    let mirror = Mirror::alone(&registry, "");
    assert_eq!(mirror.get(&wrong).finish(), None);
    mirror.pulls(&blob);
}

#[test]
fn realms_and_redirects_lead_to_no_private_host_that_is_not_allowed() {
    let private =
        Server::start(([127, 0, 0, 1], 0).into(), |_, stream| reply(stream, "200 OK", ""));
    let (registry, port) = (Registry::with(&[]), private.address.port());
    let mirror = Mirror::alone(&registry, "");
    let targets =
        ["http://127.0.0.1", "https://127.0.0.1", "http://localhost", "https://localhost"];
    for (number, target) in targets.map(|host| format!("{host}:{port}")).iter().enumerate() {
        for (way, status) in [
            ("realm", format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"{target}/t\"")),
            (
                "redirect",
                format!("307 Temporary Redirect\r\nLocation: {target}/b?signature=hidden"),
            ),
        ] {
            registry.set(|state| state.instead = Some(status));
            let text = mirror.get(&format!("/v2/app/manifests/{way}{number}")).text();
            assert!(text.contains(&format!("points to {target}, which is neither")), "{text}");
        }
    }
    assert!(private.asked().is_empty());
    assert!(mirror.log().contains("--allow-host") && !mirror.log().contains("hidden"));
}

#[test]
fn a_redirect_to_an_allowed_host_is_followed_without_the_token() {
    let blob = Blob::of_size(100_000);
    let bytes = blob.bytes.clone();
    let bucket = Server::start(free_address(), move |asked, stream| {
        asked.begin(stream, &bytes, "").and_then(|body| stream.write_all(body))
    });
    let (registry, address, target) = (Registry::with(&[]), free_address(), bucket.address);
    let front = Server::start(address, move |asked, stream| match asked.header("authorization") {
        _ if asked.path == "/token" => reply(stream, "200 OK", r#"{"token": "ticket"}"#),
        None => reply(
            stream,
            &format!("401 No\r\nWWW-Authenticate: Bearer realm=\"http://{address}/token\""),
            "",
        ),
        Some(_) => reply(stream, &format!("307 There\r\nLocation: http://{target}/object"), ""),
    });
    let flags =
        format!("--upstream front=http://{} --allow-host {}", front.address, bucket.address.ip());
    Mirror::alone(&registry, &flags).get(&format!("{}?ns=front", blob.path())).is(&blob);
    assert!(bucket.asked().iter().all(|asked| asked.header("authorization").is_none()));
}

#[tokio::test]
async fn a_token_that_was_got_with_credentials_serves_nobody_else() {
    let registry = Registry::with(&[]);
    let (manifest, realm) = (registry.tag("v1", &[]), realm_for(&registry, false));
    let client = registry.client(&[&realm]);
    let image = "test.example/app:v1".parse().unwrap();
    let user = Credentials { username: "user".into(), password: "secret".into() };
    for _ in 0..2 {
        assert_eq!(client.resolve(&image, Some(&user)).await.unwrap().digest, manifest.digest);
        assert!(matches!(client.resolve(&image, None).await, Err(Error::Denied { .. })));
    }
}
