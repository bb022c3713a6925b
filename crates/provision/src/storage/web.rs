//! Downloads a model that is one file on a web server, and the requirements beside it.

use std::path::Path;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response, StatusCode, Url};

use super::{Failure, REQUIREMENTS, Sink, has_requirements};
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
    let client = blocking(client).await.map_err(broken)?;
    let response = client.get(url.clone()).send().await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(Failure::Web(format!("the server answered {}", response.status())));
    }
    save(response, folder, name).await?;
    if has_requirements(name) {
        download_requirements(&client, url, folder).await?;
    }
    Ok(())
}

/// The query stays, since it may hold a token for the whole folder.
async fn download_requirements(
    client: &Client,
    mut url: Url,
    folder: &Path,
) -> Result<(), Failure> {
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop().push(REQUIREMENTS);
    }
    let response = client.get(url).send().await.map_err(broken)?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(Failure::Web(format!("the server answered {status} for its {REQUIREMENTS}")));
    }
    // Stores refuse a file that is absent, and some sites have a page for every address.
    let content_type = response.headers().get(CONTENT_TYPE);
    if !status.is_success()
        || content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/html"))
    {
        return Ok(());
    }
    save(response, folder, REQUIREMENTS).await
}

async fn save(mut response: Response, folder: &Path, name: &str) -> Result<(), Failure> {
    let mut sink = Sink::create(folder, name).await?;
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        sink.write(&chunk).await?;
    }
    sink.finish().await
}

fn broken(error: reqwest::Error) -> Failure {
    Failure::Web(explain(error))
}
