//! Downloads an object, or all under a prefix, from S3 or Google Cloud Storage.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::path::Path as Key;
use object_store::{
    ClientOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    StaticCredentialProvider,
};

use super::remote::{Remote, Service};
use super::{Failure, MAX_FILES, REQUIREMENTS, Sink, has_requirements};
use crate::blocking;
use crate::unpack::download::{client, explain};

const CONCURRENCY: usize = 8;
/// Few and brief, so that the cause reaches the status soon. The kubelet tries again anyway.
const RETRIES: usize = 3;
const RETRY_PERIOD: Duration = Duration::from_secs(10);

pub(super) async fn download(
    remote: &Remote,
    bucket: &str,
    key: &str,
    folder: &Path,
) -> Result<(), Failure> {
    let key = Key::parse(key).map_err(|error| Failure::Address(error.to_string()))?;
    let client = blocking(client).await.map_err(|error| Failure::Web(explain(error)))?;
    let store = open(remote, bucket, Connector(client)).map_err(refused)?;
    let listed = store.list(Some(&key)).take(MAX_FILES + 1).try_collect::<Vec<_>>().await;
    let unlisted = match listed {
        Ok(objects) if objects.len() > MAX_FILES => return Err(Failure::TooManyFiles),
        Ok(objects) if objects.iter().any(|object| object.location != key) => {
            return save_all(&*store, &key, objects, folder).await;
        }
        Ok(_) => Failure::Empty,
        Err(error) => refused(error),
    };
    // It may be one object, which some keys may read though they may not list.
    let Some(name) = key.filename() else { return Err(unlisted) };
    match (store.get(&key).await, unlisted) {
        (Ok(object), _) => {
            save(object, folder, name).await?;
            if has_requirements(name) {
                save_requirements(&*store, &key, folder).await?;
            }
            Ok(())
        }
        (Err(error), Failure::Empty) if !is_absent(&error) => Err(refused(error)),
        (Err(_), unlisted) => Err(unlisted),
    }
}

async fn save_requirements(
    store: &dyn ObjectStore,
    model: &Key,
    folder: &Path,
) -> Result<(), Failure> {
    let mut parts: Vec<_> = model.parts().collect();
    parts.pop();
    parts.push(REQUIREMENTS.into());
    match store.get(&Key::from_iter(parts)).await {
        Ok(object) => save(object, folder, REQUIREMENTS).await,
        // Keys that may not list are refused a file that is absent.
        Err(object_store::Error::PermissionDenied { .. }) => Ok(()),
        Err(error) if is_absent(&error) => Ok(()),
        Err(error) => Err(refused(error)),
    }
}

async fn save_all(
    store: &dyn ObjectStore,
    prefix: &Key,
    objects: Vec<ObjectMeta>,
    folder: &Path,
) -> Result<(), Failure> {
    // Consoles mark a folder with an empty object whose key ends in a slash, which listing drops.
    let parents =
        objects.iter().flat_map(|object| Path::new(object.location.as_ref()).ancestors().skip(1));
    let parents: BTreeSet<_> = parents.map(Path::to_owned).collect();
    let is_file =
        |it: &ObjectMeta| it.size > 0 || !parents.contains(Path::new(it.location.as_ref()));
    let files: Vec<_> = objects.into_iter().filter(is_file).collect();
    let fetch = |object: ObjectMeta| async move {
        let Some(parts) = object.location.prefix_match(prefix) else {
            return Err(Failure::Escapes(object.location.as_ref().into()));
        };
        let name = Key::from_iter(parts);
        match store.get(&object.location).await {
            Ok(content) => save(content, folder, name.as_ref()).await,
            Err(error) if object.size == 0 && is_absent(&error) => Ok(()),
            Err(error) => Err(refused(error)),
        }
    };
    stream::iter(files).map(fetch).buffer_unordered(CONCURRENCY).try_collect().await
}

async fn save(object: GetResult, folder: &Path, name: &str) -> Result<(), Failure> {
    let mut sink = Sink::create(folder, name).await?;
    let mut chunks = object.into_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(refused)? {
        sink.write(&chunk).await?;
    }
    sink.finish().await
}

fn open(
    remote: &Remote,
    bucket: &str,
    http: Connector,
) -> object_store::Result<Box<dyn ObjectStore>> {
    let retry =
        RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_PERIOD, ..Default::default() };
    match remote.service {
        Service::S3 => {
            let mut builder = AmazonS3Builder::new().with_bucket_name(bucket);
            for (key, value) in &remote.settings {
                builder = builder.with_config(key.parse()?, value);
            }
            let builder = builder.with_skip_signature(remote.is_anonymous);
            Ok(Box::new(builder.with_retry(retry).with_http_connector(http).build()?))
        }
        Service::Google => {
            let mut builder = GoogleCloudStorageBuilder::new().with_bucket_name(bucket);
            for (key, value) in &remote.settings {
                builder = builder.with_config(key.parse()?, value);
            }
            if remote.is_anonymous {
                // Without any, the builder would read those of gcloud.
                let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
                builder = builder.with_skip_signature(true).with_credentials(Arc::new(none));
            }
            Ok(Box::new(builder.with_retry(retry).with_http_connector(http).build()?))
        }
    }
}

/// Gives stores our own client, which has root certificates and no limit on a download's duration.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn is_absent(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
}

fn refused(error: object_store::Error) -> Failure {
    let mut text = error.to_string();
    let root = std::iter::successors(error.source(), |&error| error.source()).last();
    if let Some(root) = root.map(ToString::to_string).filter(|root| !text.contains(root)) {
        text = format!("{root}: {text}");
    }
    Failure::Store(candor_api::printable(&crate::diagnosis::redact(&in_brief(&text))).into_owned())
}

/// Keeps only the code and message of a store's XML, since the rest can repeat a session token.
fn in_brief(text: &str) -> String {
    let element = |name| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let request = text.split('<').next().unwrap_or(text).trim_end_matches([':', ' ', '\n']);
    let brief = match (element("Code"), element("Message")) {
        (Some(code), Some(message)) => format!("{code}: {message} ({request})"),
        (Some(code), None) => format!("{code} ({request})"),
        (None, _) => request.to_owned(),
    };
    brief.replace('\n', " ")
}

#[cfg(test)]
mod tests {
    use super::in_brief;

    #[test]
    fn a_refusal_keeps_its_code_and_loses_the_signed_request() {
        let text = "GET /b: 403: <?xml?>\n<Error><Code>SignatureDoesNotMatch</Code><Message>No.</Message>\
                    <CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
        assert_eq!(in_brief(text), "SignatureDoesNotMatch: No. (GET /b: 403)");
    }
}
