//! What each request is answered with. No header of a client's goes any further than here.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use candor_registry::{Descriptor, Digest, Image, Kind, MAX_MANIFEST_BYTES, Reference, Repository};
use http::header::{ACCEPT_RANGES, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use http::response::Builder;
use http::{Method, StatusCode};
use serde_json::json;
use tokio::time::timeout;

use super::body::Body;
use super::range::{self, Part};
use super::refusal::Refusal;
use super::{MAX_PASSING_THROUGH, Request, Response};
use crate::blobs::Unobtainable;
use crate::manifest::Manifest;
use crate::order::Rank;
use crate::peers::{Answer, HOLDINGS_ROUTE, RANK_HEADER};
use crate::transfer::Wanted;
use crate::{Node, blocking, metrics};

const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// For each of the two ways to a manifest. With the lookup, that is within containerd's 30 s.
const MANIFEST_LIMIT: Duration = Duration::from_secs(9);

type Outcome = Result<Response, Refusal>;

pub(super) async fn respond(node: &Arc<Node>, request: &Request) -> Response {
    route(node, request).await.unwrap_or_else(Response::from)
}

async fn route(node: &Arc<Node>, request: &Request) -> Outcome {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let reason = "a mirror only serves pulls; push to the registry itself";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "UNSUPPORTED", reason));
    }
    let path = request.uri().path();
    if let Some((repository, kind, reference)) = content_route(path) {
        let named = parameter(request, "ns");
        let first = node.registries.upstreams().first().map_or("", |upstream| upstream.name());
        let registry = named.as_deref().unwrap_or(first);
        let name = Repository::new(registry, repository)
            .and_then(|repository| Ok(Image { repository, reference: reference.parse()? }))
            .map_err(|error| Refusal::not_here(kind, error))?;
        let outcome = content(node, request, kind, &name).await;
        return outcome
            .map_err(|refusal| if named.is_some() { refusal.for_runtime(kind) } else { refusal });
    }
    if let Some(Ok(digest)) = path.strip_prefix(HOLDINGS_ROUTE).map(str::parse) {
        let under = parameter(request, "repository").map(|name| {
            let (registry, path) = name.split_once('/').unwrap_or_default();
            Repository::new(registry, path).map_err(|error| Refusal::not_here(Kind::Blob, error))
        });
        return match node.answer_for(&digest, under.transpose()?.as_ref()) {
            Answer::Holds(holding) => document(JSON, json!(holding).to_string()),
            Answer::Idle => {
                Ok(Builder::new().status(StatusCode::NO_CONTENT).body(Body::Omitted(0))?)
            }
            Answer::Absent => Err(Refusal::unavailable("fetching it has just failed")),
        };
    }
    match path {
        "/v2" | "/v2/" => {
            let head = Builder::new().header("docker-distribution-api-version", "registry/2.0");
            Ok(head.header(CONTENT_TYPE, JSON).body(Body::Bytes("{}".into()))?)
        }
        "/healthz" | "/readyz" => document("text/plain", "OK".into()),
        "/pulls" => document(JSON, json!({"pulls": node.progress.pulls()}).to_string()),
        "/metrics" => document(OPEN_METRICS, metrics::render(node).map_err(Refusal::unavailable)?),
        _ => {
            let reason =
                "a mirror serves manifests and blobs under /v2/, and /pulls, /metrics and /healthz";
            Err(Refusal::new(StatusCode::NOT_FOUND, "UNSUPPORTED", reason))
        }
    }
}

fn content_route(path: &str) -> Option<(&str, Kind, String)> {
    let (rest, reference) = path.strip_prefix("/v2/")?.rsplit_once('/')?;
    let (repository, route) = rest.rsplit_once('/')?;
    let kind = [Kind::Manifest, Kind::Blob].into_iter().find(|kind| kind.route() == route)?;
    // Some clients escape the colon of a digest.
    Some((repository, kind, reference.replace("%3A", ":").replace("%3a", ":")))
}

fn document(media_type: &str, text: String) -> Outcome {
    Ok(Builder::new().header(CONTENT_TYPE, media_type).body(Body::Bytes(text.into()))?)
}

async fn content(node: &Arc<Node>, request: &Request, kind: Kind, name: &Image) -> Outcome {
    let peer = header(request, RANK_HEADER).and_then(|rank| rank.parse().ok());
    if matches!(name.reference, Reference::Tag(_)) && (kind == Kind::Blob || peer.is_some()) {
        return Err(Refusal::not_here(kind, format!("{} is not a digest", name.reference)));
    }
    let found = node.look_up(kind, name).await.map_err(|error| Refusal::of(kind, &error))?;
    let Descriptor { digest, size, media_type } = found;
    if size == 0 && digest != Digest::of(b"") {
        return Err(Refusal::unavailable(format!("the registry says that {name} is empty")));
    }
    let wanted = Wanted { repository: name.repository.clone(), kind, digest, size };
    let head = Builder::new()
        .header("docker-content-digest", digest.to_string())
        .header("oci-namespace", name.repository.registry());
    if kind == Kind::Blob || peer.is_some() {
        return blob(node, request, head, wanted, peer).await;
    }
    let (manifest, body) = manifest(node, &wanted).await?;
    for (kind, children) in [(Kind::Manifest, &manifest.manifests), (Kind::Blob, &manifest.blobs)] {
        children.iter().for_each(|child| node.catalog.admit(kind, &name.repository, child));
    }
    node.progress.saw_manifest(name, digest, &manifest);
    Ok(head.header(CONTENT_TYPE, media_type.unwrap_or(manifest.media_type)).body(body)?)
}

/// Answers before the first byte is here, since only the size is needed.
async fn blob(
    node: &Arc<Node>,
    request: &Request,
    head: Builder,
    wanted: Wanted,
    peer: Option<Rank>,
) -> Outcome {
    let head = head.header(CONTENT_TYPE, "application/octet-stream").header(ACCEPT_RANGES, "bytes");
    let size = wanted.size;
    if request.method() == Method::HEAD || size == 0 {
        return Ok(head.body(Body::Omitted(size))?);
    }
    let (head, range) = match range::select(header(request, RANGE.as_str()), size) {
        Part::Whole => (head, 0..size),
        Part::Range(range) => {
            let text = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, text), range)
        }
        Part::Unsatisfiable => {
            let head = head.status(StatusCode::RANGE_NOT_SATISFIABLE);
            return Ok(head
                .header(CONTENT_RANGE, format!("bytes */{size}"))
                .body(Body::Omitted(0))?);
        }
    };
    let transfer = match node.obtain(&wanted).await {
        Ok(transfer) => transfer,
        Err(Unobtainable::Failed(reason)) => return Err(Refusal::unavailable(reason)),
        Err(Unobtainable::NoRoom(error)) => {
            tracing::warn!(blob = %wanted.name(), "cannot store or relay a blob: {error}; check --store-size and the disk");
            if peer.is_some() {
                return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, "UNAVAILABLE", error));
            }
            let turn = Arc::clone(&node.buffers.passing_through).try_acquire_owned();
            let _turn = turn.map_err(|_| {
                let crowd =
                    format!("{MAX_PASSING_THROUGH} answers are being passed through already");
                Refusal::unavailable(format!(
                    "cannot store {}: {error}, and {crowd}",
                    wanted.name()
                ))
            })?;
            return Ok(head.body(Body::Direct { node: Arc::clone(node), wanted, range, _turn })?);
        }
    };
    // Peers see to this themselves, unless they know this node by another address than it does.
    if peer.is_some_and(|theirs| theirs <= transfer.rank) && !transfer.needs_no_source().await {
        tracing::warn!("a peer ranks this node differently than it does itself; check --advertise");
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "UNAVAILABLE",
            "this node may be waiting for you",
        ));
    }
    let reading = peer.is_none().then(|| node.progress.reading(&wanted, transfer.meter()));
    let sent = node.metrics.sent_to(peer.is_some());
    Ok(head.body(Body::Blob { transfer, range, sent, _reading: reading })?)
}

/// Through the peers and the store like a blob, or else straight from the registry.
async fn manifest(node: &Arc<Node>, wanted: &Wanted) -> Result<(Manifest, Body), Refusal> {
    let (name, size) = (wanted.name(), wanted.size);
    if size > MAX_MANIFEST_BYTES {
        return Err(Refusal::unavailable(format!("{name} is over {MAX_MANIFEST_BYTES} bytes")));
    }
    match node.obtain(wanted).await {
        Ok(transfer) => {
            if let Ok(outcome) = timeout(MANIFEST_LIMIT, transfer.verified()).await {
                outcome.map_err(Refusal::unavailable)?;
                let _turn = node.buffers.manifests.acquire().await;
                let file = Arc::clone(&transfer.file);
                let read = blocking(move || {
                    let mut bytes = vec![0; size as usize];
                    file.read_exact_at(&mut bytes, 0).map(|()| Manifest::read(&bytes))
                });
                let unreadable = |error| {
                    Refusal::unavailable(format!("cannot read {name} from the store: {error}"))
                };
                let sent = node.metrics.sent_to(false);
                return Ok((
                    read.await.map_err(unreadable)?,
                    Body::Blob { transfer, range: 0..size, sent, _reading: None },
                ));
            }
            tracing::warn!(manifest = %name, "not here after {MANIFEST_LIMIT:?}; asking the registry");
        }
        Err(Unobtainable::Failed(reason)) => return Err(Refusal::unavailable(reason)),
        Err(Unobtainable::NoRoom(error)) => {
            tracing::warn!(manifest = %name, "cannot store a manifest: {error}; check --store-size and the disk");
        }
    }
    let direct = async {
        let (mut download, mut bytes) =
            (node.registries.download(wanted.kind, &name, 0).await?, Vec::new());
        while bytes.len() as u64 <= size
            && let Some(chunk) = download.chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    let late = |_| {
        Refusal::unavailable(format!("the registry did not send {name} within {MANIFEST_LIMIT:?}"))
    };
    let bytes = timeout(MANIFEST_LIMIT, direct).await.map_err(late)?;
    let bytes = bytes.map_err(|error| Refusal::of(wanted.kind, &error))?;
    if Digest::of(&bytes) != wanted.digest {
        return Err(Refusal::unavailable(format!("the registry sent other bytes for {name}")));
    }
    Ok((Manifest::read(&bytes), Body::Bytes(bytes.into())))
}

fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.into())
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}
