//! A registry that a test can hold up, break and make private.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex};

use candor_registry::Client;
use serde_json::json;

use super::{Asked, Blob, Server, free_address, reply};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

#[derive(Default)]
pub(crate) struct State {
    /// By path.
    pub(crate) content: HashMap<String, Blob>,
    /// A GET of a blob stops at this offset; at 0, before its head.
    pub(crate) gate: Option<usize>,
    /// A status, with any headers, in place of every answer.
    pub(crate) instead: Option<String>,
    /// Where it sends those who lack the token `ticket`.
    pub(crate) realm: Option<String>,
    /// It answers with no digest and ignores ranges.
    pub(crate) is_minimal: bool,
    /// The next GET of a blob breaks off here.
    pub(crate) cut: Option<usize>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) struct Registry {
    pub(crate) server: Server,
    shared: Arc<Shared>,
}

impl Registry {
    pub(crate) fn with(blobs: &[&Blob]) -> Self {
        let shared = Arc::new(Shared::default());
        let serving = Arc::clone(&shared);
        let server =
            Server::start(free_address(), move |asked, stream| serving.answer(asked, stream));
        let registry = Self { server, shared };
        registry.set(|state| {
            state.content.extend(blobs.iter().map(|&blob| (blob.path(), blob.clone())))
        });
        registry
    }

    pub(crate) fn upstream(&self) -> String {
        format!("test.example=http://{}", self.server.address)
    }

    pub(crate) fn client(&self, allowed: &[&Server]) -> Client {
        // This fails only when another test has installed it.
        #[expect(deprecated, reason = "the post-quantum provider needs aws-lc, a large C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let allowed = allowed.iter().map(|server| server.address.to_string().parse().unwrap());
        Client::new(vec![self.upstream().parse().unwrap()], allowed.collect()).unwrap()
    }

    pub(crate) fn set<T>(&self, change: impl FnOnce(&mut State) -> T) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }

    /// Makes `app:TAG` an image of these layers, and returns its manifest.
    pub(crate) fn tag(&self, tag: &str, layers: &[&Blob]) -> Blob {
        let describe =
            |blob: &&Blob| json!({"digest": blob.digest.to_string(), "size": blob.bytes.len()});
        let layers: Vec<_> = layers.iter().map(describe).collect();
        let manifest =
            Blob::new(format!("{:#}\n", json!({"mediaType": MANIFEST_TYPE, "layers": layers})));
        for name in [tag.into(), manifest.digest.to_string()] {
            self.set(|state| {
                state.content.insert(format!("/v2/app/manifests/{name}"), manifest.clone())
            });
        }
        manifest
    }

    /// The offset of each download of this blob or manifest.
    pub(crate) fn downloads(&self, blob: &Blob) -> Vec<usize> {
        let is_it =
            |asked: &&Asked| asked.method == "GET" && asked.path.ends_with(&blob.digest.hex());
        self.server.asked().iter().filter(is_it).map(Asked::offset).collect()
    }
}

impl Shared {
    fn answer(&self, asked: &Asked, stream: &mut TcpStream) -> io::Result<()> {
        let mut state = self.state.lock().unwrap();
        if let Some(status) = &state.instead {
            return reply(stream, status, "");
        }
        if let Some(realm) =
            state.realm.as_ref().filter(|_| asked.header("authorization") != Some("Bearer ticket"))
        {
            let challenge = format!("WWW-Authenticate: Bearer realm=\"{realm}\",service=\"test\"");
            return reply(stream, &format!("401 Unauthorized\r\n{challenge}"), "");
        }
        let Some(blob) = state.content.get(&asked.path).cloned() else {
            return reply(stream, "404 Not Found", "");
        };
        let (mut asked, mut more) = (asked.clone(), format!("Content-Type: {MANIFEST_TYPE}\r\n"));
        if state.is_minimal {
            asked.head.clear();
        } else {
            more += &format!("Docker-Content-Digest: {}\r\n", blob.digest);
        }
        let is_download = asked.method == "GET" && asked.path.contains("/blobs/");
        let cut = state.cut.take_if(|_| is_download);
        drop(state);
        if !is_download {
            return asked.begin(stream, &blob.bytes, &more).and_then(|body| stream.write_all(body));
        }
        self.gate_after(0);
        asked.begin(stream, &blob.bytes, &more)?;
        let (mut offset, end) = (asked.offset(), cut.unwrap_or(blob.bytes.len()));
        while offset < end {
            let next = self.gate_after(offset).min(end);
            stream.write_all(&blob.bytes[offset..next])?;
            offset = next;
        }
        Ok(())
    }

    fn gate_after(&self, offset: usize) -> usize {
        let is_shut = |state: &mut State| state.gate.is_some_and(|gate| gate <= offset);
        self.changed
            .wait_while(self.state.lock().unwrap(), is_shut)
            .unwrap()
            .gate
            .unwrap_or(usize::MAX)
    }
}
