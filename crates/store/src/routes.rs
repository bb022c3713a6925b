//! Answers requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use candor_api::store::{DIGEST_HEADER, LIMIT_HEADER, LONGEST_CLAIM};
use futures::{Stream, StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Method, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::time::{sleep, timeout};

use crate::caller::Caller;
use crate::claims::Turn;
use crate::ledger::{Entry, Name};
use crate::refusal::Refusal;
use crate::shelf::next_chunk;
use crate::{Store, is_hex, metrics};

const KEY_DIGITS: usize = 32;
/// Tells a pod that waits that the store is still there.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Request = http::Request<Incoming>;
type Body = UnsyncBoxBody<Bytes, io::Error>;
type Response = http::Result<http::Response<Body>>;

#[derive(Clone, Copy)]
enum Verb {
    Get,
    Head,
    Put,
    Claim,
}

impl Verb {
    /// With the key that it applies to.
    fn of(request: &Request) -> Option<(Self, &str)> {
        let (kind, key) = request.uri().path().strip_prefix("/v1/")?.split_once('/')?;
        let verb = match (request.method(), kind) {
            (&Method::GET, "entries") => Self::Get,
            (&Method::HEAD, "entries") => Self::Head,
            (&Method::PUT, "entries") => Self::Put,
            (&Method::POST, "claims") => Self::Claim,
            _ => return None,
        };
        is_hex(key, KEY_DIGITS).then_some((verb, key))
    }

    fn label(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Head => "head",
            Self::Put => "put",
            Self::Claim => "claim",
        }
    }
}

impl Store {
    pub(crate) async fn answer(self: Arc<Self>, request: Request) -> Response {
        if request.uri().path() == "/metrics" {
            return match self.metrics.text(&self.shelf) {
                Ok(text) => head(StatusCode::OK)
                    .header(CONTENT_TYPE, metrics::CONTENT_TYPE)
                    .body(whole(text)),
                Err(error) => head(StatusCode::INTERNAL_SERVER_ERROR).body(whole(error)),
            };
        }
        let Some((verb, key)) = Verb::of(&request) else { return refuse(&Refusal::NoSuchRoute) };
        let key = key.to_owned();
        let response = self.serve_verb(verb, &key, request).await.unwrap_or_else(|refusal| {
            if refusal.status().is_server_error() {
                tracing::warn!("the store refused a request, as {refusal}");
            }
            refuse(&refusal)
        })?;
        self.metrics.count(verb.label(), response.status());
        Ok(response)
    }

    async fn serve_verb(
        &self,
        verb: Verb,
        key: &str,
        request: Request,
    ) -> Result<Response, Refusal> {
        let token = header(&request, AUTHORIZATION.as_str()).strip_prefix("Bearer ");
        let token = token.filter(|token| !token.is_empty()).ok_or(Refusal::Stranger)?;
        let caller = self.door.admit(token).await?;
        let name = caller.account.entry(key);
        match verb {
            Verb::Get | Verb::Head => self.get(&name, caller).await,
            Verb::Put => self.put(name, caller, request).await,
            Verb::Claim => Ok(self.claim(name, caller)),
        }
    }

    async fn get(&self, name: &Name, caller: Caller) -> Result<Response, Refusal> {
        let Some((entry, file)) = self.shelf.find(name).await? else {
            let limit = self.shelf.ledger.lock().entry_limit();
            return Ok(head(StatusCode::NOT_FOUND).header(LIMIT_HEADER, limit).body(whole("")));
        };
        let head = head(StatusCode::OK)
            .header(DIGEST_HEADER, &entry.digest)
            .header(CONTENT_LENGTH, entry.size);
        Ok(head.body(streamed(Arc::clone(&self.shelf).read(entry, file), caller)))
    }

    async fn put(&self, name: Name, caller: Caller, request: Request) -> Result<Response, Refusal> {
        let digest = header(&request, DIGEST_HEADER).to_owned();
        let mut body = request.into_body();
        let (Some(size), true) = (body.size_hint().exact(), is_hex(&digest, 64)) else {
            return Err(Refusal::Malformed("an upload must state its length and its digest"));
        };
        let written = self.shelf.write(&Entry { name, size, digest }, &mut body).await;
        if let Err(Refusal::Exists | Refusal::Full | Refusal::Disk(_)) = written {
            // Hanging up on a pod that is still sending would hide the answer from it.
            while next_chunk(&mut body).await?.is_some() {}
        }
        written?;
        let (namespace, account) = (&caller.account.namespace, &caller.account.name);
        tracing::info!(namespace, account, bytes = size, "stored an entry");
        Ok(head(StatusCode::CREATED).body(whole("")))
    }

    fn claim(&self, name: Name, caller: Caller) -> Response {
        if self.shelf.ledger.lock().get(&name).is_some() {
            return head(StatusCode::ACCEPTED).body(whole(""));
        }
        let turn = self.claims.take_turn(name);
        let status = match turn {
            Turn::Install { .. } => StatusCode::CREATED,
            Turn::Wait(_) => StatusCode::ACCEPTED,
        };
        let heartbeats = stream::repeat(()).then(|()| sleep(HEARTBEAT));
        let heartbeats = heartbeats.map(|()| Ok(Bytes::from_static(b".")));
        head(status)
            .body(streamed(heartbeats.take_until(timeout(LONGEST_CLAIM, turn.over())), caller))
    }
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn head(status: StatusCode) -> http::response::Builder {
    http::Response::builder().status(status)
}

fn refuse(refusal: &Refusal) -> Response {
    head(refusal.status()).body(whole(refusal))
}

fn whole(text: impl ToString) -> Body {
    Full::from(text.to_string()).map_err(|never| match never {}).boxed_unsync()
}

/// The caller keeps its place for as long as the body lasts.
fn streamed(
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    caller: Caller,
) -> Body {
    let frames = chunks.map(move |chunk| {
        let _inside = &caller;
        chunk.map(Frame::data)
    });
    StreamBody::new(frames).boxed_unsync()
}
