//! Reaches a Service or a pod through the API server.

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use kube::Client;
use kube::core::Status;

/// Requests `/` + `path` of `destination`, such as `services/orders:8080`: a POST if there is a body.
///
/// Whatever the destination answers is `Ok`, and the API server's own refusals are errors.
pub(crate) async fn proxy(
    client: &Client,
    destination: &str,
    path: &str,
    headers: HeaderMap,
    body: Option<Bytes>,
) -> kube::Result<Response<Bytes>> {
    let namespace = client.default_namespace();
    let mut request = Request::builder()
        .method(if body.is_some() { Method::POST } else { Method::GET })
        .uri(format!("/api/v1/namespaces/{namespace}/{destination}/proxy/{path}"))
        .body(body.unwrap_or_default().into())
        .map_err(kube::Error::HttpError)?;
    *request.headers_mut() = headers;
    let (head, body) = client.send(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    if !head.status.is_success()
        && let Ok(status) = serde_json::from_slice::<Status>(&body)
        && status.is_failure()
        && status.metadata.is_some()
    {
        return Err(kube::Error::Api(status.boxed()));
    }
    Ok(Response::from_parts(head, body))
}
