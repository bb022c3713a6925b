//! The pull side of the OCI distribution protocol.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, RANGE,
};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use crate::auth::{Credentials, Tokens};
use crate::download::{Download, read_whole};
use crate::error::{Error, Fault};
use crate::guard::Guard;
use crate::names::{Digest, Image, Reference, Repository};
use crate::upstream::{AllowedHost, Upstream};

/// What containerd accepts.
pub const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const LOOKUP_LIMIT: Duration = Duration::from_secs(10);
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

/// The two routes by which a registry serves content. An index is a manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Manifest,
    Blob,
}

impl Kind {
    /// Its part of `/v2/NAME/ROUTE/REFERENCE`.
    pub fn route(self) -> &'static str {
        match self {
            Self::Manifest => "manifests",
            Self::Blob => "blobs",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub media_type: Option<String>,
}

/// Clones share their connections and anonymous tokens.
#[derive(Clone)]
pub struct Client {
    guard: Arc<Guard>,
    tokens: Arc<Tokens>,
}

/// One thing to ask a registry for.
struct Question<'a> {
    url: Url,
    repository: &'a Repository,
    credentials: Option<&'a Credentials>,
    subject: String,
}

impl Client {
    /// Reads the system's CA store, so it is worth keeping. rustls needs its provider by now.
    pub fn new(upstreams: Vec<Upstream>, allowed: Vec<AllowedHost>) -> Result<Self, Error> {
        Self::trusting(upstreams, allowed, "")
    }

    /// As [`Self::new`], and listed hosts may also be vouched for by these certificates, in PEM.
    pub fn trusting(
        upstreams: Vec<Upstream>,
        allowed: Vec<AllowedHost>,
        authorities: &str,
    ) -> Result<Self, Error> {
        let guard = Guard::new(upstreams, allowed, authorities)?;
        Ok(Self { guard: Arc::new(guard), tokens: Arc::default() })
    }

    pub fn upstreams(&self) -> &[Upstream] {
        &self.guard.upstreams
    }

    /// The manifest or index that an image's name stands for now. Takes at most 10 s.
    pub async fn resolve(
        &self,
        image: &Image,
        credentials: Option<&Credentials>,
    ) -> Result<Descriptor, Error> {
        self.describe(Kind::Manifest, image, credentials).await
    }

    /// As [`Self::resolve`], for either kind of content.
    pub async fn describe(
        &self,
        kind: Kind,
        name: &Image,
        credentials: Option<&Credentials>,
    ) -> Result<Descriptor, Error> {
        let question = self.question(kind, name, credentials)?;
        let lookup = async {
            // Registries that limit pulls do not count a HEAD.
            let head = self.ask(Method::HEAD, &question, 0).await?;
            if !matches!(head.status().as_u16(), 405 | 501)
                && let Some(found) = described(succeeded(head)?.headers(), &name.reference)
            {
                return Ok(found);
            }
            let whole = succeeded(self.ask(Method::GET, &question, 0).await?)?;
            if let Some(found) = described(whole.headers(), &name.reference) {
                return Ok(found);
            }
            let media_type = media_type(whole.headers());
            let body = read_whole(whole, MAX_MANIFEST_BYTES).await?;
            let digest = match name.reference {
                Reference::Digest(digest) => digest,
                Reference::Tag(_) => Digest::of(&body),
            };
            Ok(Descriptor { digest, size: body.len() as u64, media_type })
        };
        let late = |_| Err(Fault::Unavailable(format!("no answer within {LOOKUP_LIMIT:?}")));
        let found = tokio::time::timeout(LOOKUP_LIMIT, lookup).await.unwrap_or_else(late);
        found.map_err(|fault| fault.about(&question.subject))
    }

    /// Starts to download what anyone may, from `offset` on.
    pub async fn download(&self, kind: Kind, name: &Image, offset: u64) -> Result<Download, Error> {
        let question = self.question(kind, name, None)?;
        let response = self.ask(Method::GET, &question, offset).await.and_then(succeeded);
        let download = response.and_then(|body| Download::new(body, offset, &question.subject));
        download.map_err(|fault| fault.about(&question.subject))
    }

    fn question<'a>(
        &self,
        kind: Kind,
        name: &'a Image,
        credentials: Option<&'a Credentials>,
    ) -> Result<Question<'a>, Error> {
        let Image { repository, reference } = name;
        let registry = repository.registry();
        let upstream = self.upstreams().iter().find(|upstream| upstream.name() == registry);
        let upstream = upstream.ok_or_else(|| Error::Unlisted { registry: registry.into() })?;
        let mut url = upstream.url.clone();
        url.set_path(&format!("/v2/{}/{}/{reference}", repository.path(), kind.route()));
        if upstream.is_stand_in() {
            url.query_pairs_mut().append_pair("ns", registry);
        }
        Ok(Question { url, repository, credentials, subject: name.to_string() })
    }

    async fn ask(
        &self,
        method: Method,
        question: &Question<'_>,
        offset: u64,
    ) -> Result<Response, Fault> {
        let Question { url, repository, credentials, .. } = question;
        let mut headers =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        let range = HeaderValue::try_from(format!("bytes={offset}-")).ok().filter(|_| offset > 0);
        headers.extend(range.map(|range| (RANGE, range)));
        // With an anonymous token, some registries answer 403 or 404 where a 401 would lead on.
        let token = self.tokens.anonymous(repository).filter(|_| credentials.is_none());
        headers.extend(token.map(|token| (AUTHORIZATION, token)));
        let response = self.guard.send(method.clone(), url.clone(), headers.clone()).await?;
        // The challenge of a host that was redirected to must not draw the credentials.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != url.origin()
        {
            return Ok(response);
        }
        let answer = self.tokens.answer(&self.guard, response.headers(), repository, *credentials);
        headers.insert(AUTHORIZATION, answer.await?);
        self.guard.send(method, url.clone(), headers).await
    }
}

fn succeeded(response: Response) -> Result<Response, Fault> {
    match response.status() {
        StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Fault::Denied),
        StatusCode::NOT_FOUND => Err(Fault::NotFound),
        status => Err(Fault::Unavailable(format!("it answered {status}"))),
    }
}

fn described(headers: &HeaderMap, reference: &Reference) -> Option<Descriptor> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let digest = match reference {
        Reference::Digest(digest) => *digest,
        Reference::Tag(_) => header("docker-content-digest")?.parse().ok()?,
    };
    let size = header(CONTENT_LENGTH.as_str())?.parse().ok()?;
    Some(Descriptor { digest, size, media_type: media_type(headers) })
}

fn media_type(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(CONTENT_TYPE)?.to_str().ok().filter(|text| text.len() <= 255)?.to_owned())
}
