//! Downloads a model that is one file on a web server.

use std::path::Path;

use reqwest::Url;

use super::{Failure, Sink};
use crate::blocking;
use crate::unpack::download::{client, explain};

pub(super) fn without_secrets(address: &str) -> String {
    Url::parse(address).map_or_else(
        |_| "its web address".to_owned(),
        |url| format!("{}{}", url.origin().ascii_serialization(), url.path()),
    )
}

pub(super) async fn download(address: &str, folder: &Path) -> Result<(), Failure> {
    let url = Url::parse(address).map_err(|error| Failure::Address(error.to_string()))?;
    let path = object_store::path::Path::from_url_path(url.path());
    let path = path.map_err(|error| Failure::Address(error.to_string()))?;
    let Some(name) = path.filename().filter(|_| !url.path().ends_with('/')) else {
        return Err(Failure::Address("a web address must name one file, not a folder".into()));
    };
    let broken = |error| Failure::Web(explain(error));
    let mut response =
        blocking(client).await.map_err(broken)?.get(url).send().await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(Failure::Web(format!("the server answered {}", response.status())));
    }
    let mut sink = Sink::create(folder, name).await?;
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        sink.write(&chunk).await?;
    }
    sink.finish().await
}
