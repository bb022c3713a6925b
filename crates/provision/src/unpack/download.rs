//! Fetches a function's source from a URL.

use std::time::Duration;

use reqwest::{Certificate, Client, Url};

use super::Failure;

const MAX_BYTES: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Applies to each read, so a slow download that makes progress is not cut off.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// An HTTP or HTTPS address, which displays without its credentials and query.
pub(super) struct Address(Url);

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self, Failure> {
        match Url::parse(text.trim()) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) => Err(Failure::Url("its scheme is neither http nor https".into())),
            Err(error) => Err(Failure::Url(error.to_string())),
        }
    }

    pub(super) async fn download(&self) -> Result<Vec<u8>, Failure> {
        let failed = |reason| Failure::Download { address: self.to_string(), reason };
        let broken = |error| failed(explain(error));
        let client = crate::blocking(client).await.map_err(broken)?;
        let mut response = client.get(self.0.clone()).send().await.map_err(broken)?;
        if !response.status().is_success() {
            return Err(failed(format!("the server answered {}", response.status())));
        }
        let too_large =
            || Failure::DownloadTooLarge { address: self.to_string(), limit: MAX_BYTES };
        if response.content_length().is_some_and(|length| length > MAX_BYTES as u64) {
            return Err(too_large());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > MAX_BYTES {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{}", self.0.origin().ascii_serialization(), self.0.path())
    }
}

pub(crate) fn client() -> reqwest::Result<Client> {
    // Node's slim images have no CA store, so the public roots are added to the system's.
    let roots =
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|der| Certificate::from_der(der));
    Client::builder()
        .tls_certs_merge(roots.collect::<Result<Vec<_>, _>>()?)
        .user_agent(concat!("candor/", env!("CARGO_PKG_VERSION")))
        // After a redirect, `Referer` would hand a signed query to the next host.
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .build()
}

pub(crate) fn explain(error: reqwest::Error) -> String {
    match (error.is_timeout(), error.is_connect()) {
        (true, true) => format!("no DNS answer or connection within {CONNECT_TIMEOUT:?}"),
        (true, false) => format!("the server sent nothing for {READ_TIMEOUT:?}"),
        (false, _) => causes(error),
    }
}

pub(crate) fn causes(error: reqwest::Error) -> String {
    crate::diagnosis::redact(&candor_api::causes(&error.without_url()))
}
