//! The requests to the store. None waits long for a store that is down or slow.

use std::io::Seek;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use candor_api::store::{DIGEST_HEADER, LIMIT_HEADER, LONGEST_CLAIM};
use futures::stream::try_unfold;
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::header::CONTENT_LENGTH;
use reqwest::redirect::Policy;
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::pack::Archive;
use super::{Trouble, store_failed};
use crate::cache::Key;
use crate::unpack::download::causes;

/// Includes the name's lookup. Dropped DNS packets cost this, and then the installer's 20 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that goes on must move `LEAST_BYTES` in each such time.
const PATIENCE: Duration = Duration::from_secs(5);
const LEAST_BYTES: u64 = 2 << 20;
const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Client {
    http: reqwest::Client,
    url: String,
    token_file: PathBuf,
    key: String,
}

/// An open answer, which stands for one pod's install.
pub(in crate::install) struct Claim(Response);

pub(super) enum Turn {
    Install(Claim),
    Wait(Claim),
}

/// The bytes that a request has sent or received since they were last looked at.
#[derive(Clone, Default)]
struct Pace(Arc<AtomicU64>);

impl Pace {
    fn count(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    async fn watch<T>(&self, work: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
        let mut work = pin!(work);
        loop {
            if let Ok(outcome) = timeout(PATIENCE, &mut work).await {
                return outcome;
            }
            match self.0.swap(0, Ordering::Relaxed) {
                0 => return Err(silent()),
                bytes @ ..LEAST_BYTES => {
                    return Err(store_failed(format!(
                        "it moved only {bytes} bytes in {PATIENCE:?}"
                    )));
                }
                _ => {}
            }
        }
    }
}

impl Client {
    pub(super) fn new(url: String, token_file: PathBuf, key: String) -> Result<Self, Trouble> {
        // The token is for the store alone, and not for a proxy or where a redirect leads.
        let http = reqwest::Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .build();
        Ok(Self { http: http.map_err(broken)?, url, token_file, key })
    }

    /// Moves on to an entry that also depends on `part`.
    pub(super) fn narrow(&mut self, part: &str) {
        let mut key = Key::default();
        key.add(&self.key).add(part);
        self.key = key.finish();
    }

    /// Fills `file` with the entry, if there is one, and returns it verified with its size.
    pub(super) async fn download(
        &self,
        file: std::fs::File,
    ) -> Result<Option<(std::fs::File, u64)>, Trouble> {
        let (request, pace) = (self.request(Method::GET, "entries").await?, Pace::default());
        pace.watch(async {
            let mut response = send(request, [StatusCode::OK, StatusCode::NOT_FOUND]).await?;
            if response.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            let (mut file, mut hash, mut size) = (File::from_std(file), Sha256::new(), 0);
            while let Some(chunk) = response.chunk().await.map_err(broken)? {
                file.write_all(&chunk).await?;
                hash.update(&chunk);
                pace.count(chunk.len());
                size += chunk.len() as u64;
            }
            if header(&response, DIGEST_HEADER) != hex::encode(hash.finalize()) {
                return Err(store_failed("its copy does not match its digest"));
            }
            file.flush().await?;
            let mut file = file.into_std().await;
            file.rewind()?;
            Ok(Some((file, size)))
        })
        .await
    }

    pub(super) async fn take_turn(&self) -> Result<Turn, Trouble> {
        let request = self.request(Method::POST, "claims").await?;
        let answers = [StatusCode::CREATED, StatusCode::ACCEPTED];
        let response = Pace::default().watch(send(request, answers)).await?;
        let turn =
            if response.status() == StatusCode::CREATED { Turn::Install } else { Turn::Wait };
        Ok(turn(Claim(response)))
    }

    /// How large the entry may be, or None if the store has it.
    pub(super) async fn room(&self) -> Result<Option<u64>, Trouble> {
        let request = self.request(Method::HEAD, "entries").await?;
        let answers = [StatusCode::OK, StatusCode::NOT_FOUND];
        let response = Pace::default().watch(send(request, answers)).await?;
        if response.status() == StatusCode::OK {
            return Ok(None);
        }
        let limit = header(&response, LIMIT_HEADER).parse();
        limit.map(Some).map_err(|_| store_failed("what answered 404 is not the store"))
    }

    /// False if another pod was first.
    pub(super) async fn upload(&self, archive: Archive) -> Result<bool, Trouble> {
        let pace = Pace::default();
        let start = (File::from_std(archive.file), pace.clone());
        let frames = try_unfold(start, |(mut file, pace)| async move {
            let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
            let count = file.read_buf(&mut chunk).await?;
            pace.count(count);
            std::io::Result::Ok((count > 0).then(|| (Frame::data(chunk.freeze()), (file, pace))))
        });
        let request = (self.request(Method::PUT, "entries").await?)
            .header(DIGEST_HEADER, archive.digest)
            .header(CONTENT_LENGTH, archive.size)
            .body(Body::wrap(StreamBody::new(frames)));
        let response =
            pace.watch(send(request, [StatusCode::CREATED, StatusCode::CONFLICT])).await?;
        Ok(response.status() == StatusCode::CREATED)
    }

    /// Reads the token each time, since the kubelet renews it during a long install.
    async fn request(&self, method: Method, kind: &str) -> Result<RequestBuilder, Trouble> {
        let Self { http, url, token_file, key } = self;
        let token = tokio::fs::read_to_string(token_file).await;
        let token =
            token.map_err(|error| Trouble::Pod(format!("cannot read {token_file:?}: {error}")))?;
        Ok(http.request(method, format!("{url}/v1/{kind}/{key}")).bearer_auth(token.trim()))
    }
}

impl Claim {
    /// Waits until the other pod has finished, has failed, or has had its time.
    pub(super) async fn over(mut self) -> Result<(), Trouble> {
        let heartbeats = async {
            loop {
                let beat = timeout(PATIENCE, self.0.chunk()).await.map_err(|_| silent())?;
                if beat.map_err(broken)?.is_none() {
                    return Ok(());
                }
            }
        };
        timeout(LONGEST_CLAIM, heartbeats).await.unwrap_or(Ok(()))
    }
}

async fn send(request: RequestBuilder, expected: [StatusCode; 2]) -> Result<Response, Trouble> {
    let mut response = request.send().await.map_err(broken)?;
    let status = response.status();
    if expected.contains(&status) {
        return Ok(response);
    }
    let reason = response.chunk().await.map_err(broken)?.unwrap_or_default();
    let answer = format!("it answered {status}: {}", String::from_utf8_lossy(&reason));
    Err(store_failed(answer.trim_end_matches([':', ' '])))
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn broken(error: reqwest::Error) -> Trouble {
    if error.is_connect() && error.is_timeout() {
        return store_failed(format!("no DNS answer or connection within {CONNECT_TIMEOUT:?}"));
    }
    store_failed(causes(error))
}

fn silent() -> Trouble {
    store_failed(format!("it sent nothing for {PATIENCE:?}"))
}
