//! The activator's requests to the API server. An error says what failed, and why.

use std::time::Duration;

use candor_api::scaling::ACTIVATOR;
use candor_api::{Kind, causes};
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::core::Status;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::members::{Deployment, Member, Pod, Slice, resource};

const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const PAGE: u32 = 200;

pub(crate) struct Server(pub(crate) Client);

impl Server {
    /// With a `version`, it does nothing to a Deployment that has changed since.
    pub(crate) async fn scale(
        &self,
        namespace: &str,
        name: &str,
        replicas: u32,
        version: Option<&str>,
    ) -> Result<(), String> {
        let mut patch = json!({"spec": {"replicas": replicas}});
        if let Some(version) = version {
            patch["metadata"] = json!({"resourceVersion": version});
        }
        let (api, patch) = (self.api(namespace, &Deployment::resource()), Patch::Merge(patch));
        let params = PatchParams { field_manager: Some(ACTIVATOR.into()), ..Default::default() };
        let scaled = api.patch_scale(name, &params, &patch);
        send(format!("scale deployment/{name}"), scaled).await.map(drop)
    }

    /// None deletes it.
    pub(crate) async fn write_slice(
        &self,
        namespace: &str,
        name: &str,
        slice: Option<Value>,
    ) -> Result<(), String> {
        let api = self.api(namespace, &Slice::resource());
        let what = format!("write endpointslice/{name}");
        let Some(slice) = slice else {
            return send(what, api.delete(name, &DeleteParams::default())).await.map(drop);
        };
        let params = PatchParams::apply(ACTIVATOR).force();
        send(what, api.patch(name, &params, &Patch::Apply(slice))).await.map(drop)
    }

    /// Null if there is no such object.
    pub(crate) async fn get(
        &self,
        namespace: &str,
        kind: Kind,
        name: &str,
    ) -> Result<Value, String> {
        let names = kind.names();
        let api =
            self.api(namespace, &resource(names.group, names.version, names.kind, names.plural));
        send(format!("read {kind} {name}"), api.get(name)).await.map(|object| json!(object))
    }

    /// What `read` makes of each pod of the cluster with these fields.
    pub(crate) async fn pods<T>(
        &self,
        fields: &str,
        read: impl Fn(&Value) -> T,
    ) -> Result<Vec<T>, String> {
        let api = Api::<DynamicObject>::all_with(self.0.clone(), &Pod::resource());
        let (mut params, mut pods) = (ListParams::default().fields(fields).limit(PAGE), Vec::new());
        loop {
            let page = send("list pods".to_owned(), api.list(&params)).await?;
            let page = page.ok_or("cannot list pods: the API server does not serve them")?;
            pods.extend(page.items.iter().map(|pod| read(&json!(pod))));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(pods),
            }
        }
    }

    fn api(&self, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.0.clone(), namespace, resource)
    }
}

fn is_overtaken(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    matches!(status.code, 404 | 409) || causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// None if the object has changed or gone, which a watch is about to report.
async fn send<T>(
    what: String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, String> {
    match tokio::time::timeout(REQUEST_LIMIT, request).await {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err(kube::Error::Api(status))) if is_overtaken(&status) => Ok(None),
        Ok(Err(kube::Error::Api(status))) => Err(format!("cannot {what}: {}", status.message)),
        Ok(Err(error)) => Err(format!("cannot {what}: {}", causes(&error))),
        Err(_) => Err(format!("cannot {what}: the API server gave no answer in {REQUEST_LIMIT:?}")),
    }
}
