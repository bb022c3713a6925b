//! What each request may and may not do.

use candor_api::store::DIGEST_HEADER;
use reqwest::{Method, RequestBuilder};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::packages::until;
use super::{CAPACITY, Running, SHOP};

impl Running {
    fn request(&self, method: Method, kind: &str, key: u8, token: &str) -> RequestBuilder {
        let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        client.request(method, format!("{}/v1/{kind}/{key:032x}", self.url)).bearer_auth(token)
    }

    async fn get(&self, key: u8, token: &str) -> Result<String, u16> {
        let response = self.request(Method::GET, "entries", key, token).send().await.unwrap();
        match response.status().as_u16() {
            200 => Ok(response.text().await.unwrap()),
            status => Err(status),
        }
    }

    async fn put(&self, key: u8, token: &str, content: &str) -> u16 {
        self.put_as(key, token, content, &hex::encode(Sha256::digest(content))).await
    }

    async fn put_as(&self, key: u8, token: &str, content: &str, digest: &str) -> u16 {
        let request =
            self.request(Method::PUT, "entries", key, token).header(DIGEST_HEADER, digest);
        request.body(content.to_owned()).send().await.unwrap().status().as_u16()
    }

    async fn claim(&self, token: &str) -> reqwest::Response {
        self.request(Method::POST, "claims", 1, token).send().await.unwrap()
    }

    /// Sends the head of an upload, and none of its body.
    async fn begin_upload(&self, size: u64) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).await.unwrap();
        let head = format!(
            "PUT /v1/entries/{0:032} HTTP/1.1\r\nhost: store\r\nauthorization: Bearer {SHOP}\r\n\
             {DIGEST_HEADER}: {0:064}\r\ncontent-length: {size}\r\n\r\n",
            1
        );
        stream.write_all(head.as_bytes()).await.unwrap();
        stream
    }
}

#[tokio::test]
async fn an_entry_is_written_once_and_is_one_accounts_alone() {
    let store = Running::start().await;
    assert_eq!(store.put(1, SHOP, "first").await, 201);
    assert_eq!(store.put(1, SHOP, &"second".repeat(300_000)).await, 409);
    for other in ["bank:default:2", "shop:till:3", "shop:default:4"] {
        assert_eq!(store.get(1, other).await, Err(404), "{other}");
        assert_eq!(store.put(1, other, "planted").await, 201, "{other}");
    }
    assert_eq!((store.get(1, "forged").await, store.put(2, "", "x").await), (Err(401), 401));
    assert_eq!(store.get(1, SHOP).await.unwrap(), "first");
    let metrics = store.store.metrics.text(&store.store.shelf).unwrap();
    assert!(metrics.contains(r#"requests_total{verb="put",code="201"} 4"#), "{metrics}");
}

#[tokio::test]
async fn a_wrong_oversized_or_abandoned_upload_leaves_nothing() {
    let store = Running::start().await;
    assert_eq!(store.put_as(1, SHOP, "altered", &"0".repeat(64)).await, 400);
    assert_eq!(store.put_as(1, SHOP, "x", "../x").await, 400);
    let mut status = [0; 12];
    let mut oversized = store.begin_upload(CAPACITY / 4 + 1).await;
    tokio::io::AsyncReadExt::read_exact(&mut oversized, &mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    let upload = store.begin_upload(5).await;
    until(|| store.files().len() == 1).await;
    assert_eq!((store.get(1, SHOP).await, store.put(1, SHOP, "rival").await), (Err(404), 409));
    drop(upload);
    until(|| store.store.shelf.ledger.lock().charged_bytes() == 0).await;
    assert!(store.files().is_empty());
    assert_eq!(store.put(1, SHOP, "whole").await, 201);
}

#[tokio::test]
async fn a_flood_stays_within_the_cap_and_a_restart_keeps_what_is_whole() {
    let store = Running::start().await;
    store.put(0, "bank:default:2", "rare").await;
    for key in 0..20 {
        assert_eq!(store.put(key, SHOP, "common").await, 201);
    }
    assert_eq!(store.files().len(), 8);

    std::fs::write(store.folder.path().join("_partial-of-a-killed-store"), "").unwrap();
    let store = Running::start_in(store.folder).await;
    assert_eq!(store.files().len(), 8);
    assert_eq!(store.get(0, "bank:default:2").await.unwrap(), "rare");
    assert_eq!(
        (store.get(0, SHOP).await, store.get(19, SHOP).await),
        (Err(404), Ok("common".into()))
    );
}

#[tokio::test]
async fn a_claim_holds_back_its_own_account_until_its_pod_hangs_up() {
    let store = Running::start().await;
    let (first, mut second) = (store.claim(SHOP).await, store.claim(SHOP).await);
    let stranger = store.claim("bank:default:2").await;
    assert_eq!([&first, &second, &stranger].map(|it| it.status().as_u16()), [201, 202, 201]);
    assert!(second.chunk().await.unwrap().is_some());
    drop(first);
    second.bytes().await.unwrap();
    assert_eq!(store.claim(SHOP).await.status(), 201);
}

#[tokio::test]
async fn one_namespace_cannot_take_every_place() {
    let store = Running::start().await;
    let mut callers = Vec::new();
    for _ in 0..crate::CONNECTIONS / 2 {
        callers.push(store.store.door.admit(SHOP).await.unwrap());
    }
    assert_eq!(
        (store.get(1, SHOP).await, store.get(1, "bank:default:2").await),
        (Err(429), Err(404))
    );
    callers.pop();
    assert_eq!(store.get(1, SHOP).await, Err(404));
}
