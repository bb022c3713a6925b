//! Wakes sleeping workloads, where the activator cannot.

use candor_api::scaling::LABEL;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::failed;
use crate::failure::Failure;
use crate::output;

/// Gives a pod to each sleeping Deployment that is `chosen`. No namespace stands for all.
pub(crate) async fn wake(
    client: &Client,
    namespace: Option<&str>,
    chosen: impl Fn(&DynamicObject) -> bool,
) -> Result<(), Failure> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "Deployment"));
    let api = |namespace: Option<&str>| match namespace {
        Some(namespace) => {
            Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource)
        }
        None => Api::all_with(client.clone(), &resource),
    };
    let all = api(namespace).list(&ListParams::default().labels(LABEL)).await;
    let all = all.map_err(|error| failed("look for sleeping workloads", &error))?.items;
    for deployment in all.iter().filter(|it| it.data["spec"]["replicas"] == 0 && chosen(it)) {
        let (api, name) = (api(deployment.metadata.namespace.as_deref()), deployment.name_any());
        output::progress(format!("waking deployment/{name}"));
        let one = Patch::Merge(json!({"spec": {"replicas": 1}}));
        let scaled = api.patch_scale(&name, &PatchParams::default(), &one).await;
        scaled.map_err(|error| failed(format!("wake deployment/{name}"), &error))?;
    }
    Ok(())
}
